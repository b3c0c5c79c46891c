//! A host's lease: until when it may act, when it renews, and when it may declare another host dead.
//!
//! All times are monotonic and count from when a request was sent, so the host's view of its lease ends before the
//! store's does, whatever the clocks say.

use std::time::Duration;

use penstock_store::HostId;
use tokio::time::Instant;

/// How many renewal periods a lease lasts.
const PERIODS: u32 = 3;
/// So that a peer's lease is not looked at just before it runs out.
const EXPIRY_MARGIN: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Lease {
    period: Duration,
    /// The host's id in the store, and the time from which another host may have ended its lease.
    held: Option<(HostId, Instant)>,
    renew_at: Instant,
    spares_peers_until: Instant,
    peer_expiry: Option<Instant>,
}

impl Lease {
    pub fn new(period: Duration, now: Instant) -> Self {
        Self { period, held: None, renew_at: now, spares_peers_until: now, peer_expiry: None }
    }

    pub fn duration(&self) -> Duration {
        self.period * PERIODS
    }

    /// `None` unless the host has joined. The lease may have run out all the same.
    pub fn host(&self) -> Option<HostId> {
        self.held.map(|(host, _)| host)
    }

    pub fn is_valid(&self, now: Instant) -> bool {
        self.held.is_some_and(|(_, until)| now < until)
    }

    pub fn renew_at(&self) -> Instant {
        self.renew_at
    }

    /// When the first of the other hosts may be declared dead.
    pub fn peer_expiry(&self) -> Option<Instant> {
        self.peer_expiry
    }

    /// A host whose own renewal was late declares no other dead, since the database may have stalled.
    pub fn spares_peers(&self, now: Instant) -> bool {
        now < self.spares_peers_until
    }

    pub fn acquire(&mut self, host: HostId, asked_at: Instant) {
        self.held = Some((host, asked_at + self.duration()));
        self.renew_at = asked_at + self.period;
    }

    pub fn give_up(&mut self) -> Option<HostId> {
        self.held.take().map(|(host, _)| host)
    }

    /// After any commit. `renewed_at` is when its batch was sent, if that renewed the lease.
    pub fn note_commit(&mut self, renewed_at: Option<Instant>, now: Instant) {
        if self.held.is_some_and(|(_, until)| until < now + self.period) {
            self.spares_peers_until = now + self.duration() + self.period;
        }
        if let Some(sent_at) = renewed_at {
            self.renew_at = sent_at + self.period;
            self.held = self.host().map(|host| (host, sent_at + self.duration()));
        }
    }

    /// `left` is how soon the first of the other hosts' leases runs out, if there are others.
    pub fn note_peers(&mut self, left: Option<Duration>, now: Instant) {
        self.peer_expiry = left.map(|left| (now + left + EXPIRY_MARGIN).max(self.spares_peers_until));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined() -> (Lease, impl Fn(u64) -> Instant) {
        let began = Instant::now();
        let mut lease = Lease::new(Duration::from_secs(10), began);
        lease.acquire(1, began);
        (lease, move |seconds| began + Duration::from_secs(seconds))
    }

    #[test]
    fn a_renewal_counts_from_when_it_was_sent() {
        let (mut lease, at) = joined();
        lease.note_commit(Some(at(10)), at(15));
        assert_eq!((lease.renew_at(), lease.is_valid(at(39)), lease.is_valid(at(40))), (at(20), true, false));
        assert!(!lease.spares_peers(at(15)));
    }

    #[test]
    fn after_a_late_renewal_peers_get_a_whole_lease_to_renew_in() {
        let (mut lease, at) = joined();
        lease.note_commit(Some(at(10)), at(25));
        lease.note_peers(Some(Duration::ZERO), at(25));
        assert_eq!((lease.spares_peers(at(64)), lease.peer_expiry()), (true, Some(at(65))));
    }

    #[test]
    fn a_late_renewal_does_not_bring_back_a_lease_that_was_given_up() {
        let (mut lease, at) = joined();
        assert_eq!(lease.give_up(), Some(1));
        lease.note_commit(Some(at(1)), at(2));
        assert!(!lease.is_valid(at(2)));
    }
}
