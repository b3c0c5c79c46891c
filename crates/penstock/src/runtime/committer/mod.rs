//! Carries changes to the store, one batch at a time, and keeps the lease.
//!
//! No timer holds a batch back: a lone change leaves at once, and under load batches grow by themselves. Only after a
//! slow commit, and with no urgent work, does a batch wait for the checkpoints that are still coming in. One with runners'
//! results also waits a moment for the checkpoints that follow from them, which saves each of those instances a commit.

mod failure;
mod isolation;
mod receipt;

use std::sync::Arc;
use std::time::Duration;

use penstock_flow::Timestamp;
use penstock_store::{Delegation, NewHost, Purge, StoreError};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::dispatcher::Jobs;
use super::state::{HostState, Phase};
use super::{Host, HostMode};
use crate::core::backoff::Backoff;
use crate::core::batcher::piece;
use crate::core::precedence::Precedence;
use crate::core::purging::Purging;
use crate::core::splitting::Part;
use crate::runtime::catalog::need_name;

/// After a commit slower than this, wait briefly so that the next batch is fuller.
const SLOW_COMMIT: Duration = Duration::from_millis(2);
/// How long runners' results wait for the checkpoints that follow from them.
const EXPECTED_WAIT: Duration = Duration::from_millis(2);
/// Every instance that a batch claims makes that batch and the next take longer. So while there is urgent work, the lower
/// levels claim their workers a few at a time.
const CLAIMS_WHILE_URGENT: usize = 12;

struct Committer {
    host: Arc<Host>,
    /// The latest that it next looks for due timers.
    poll_at: Instant,
    purging: Purging,
    precedence: Precedence,
    /// Its last maintenance left due timers or deliveries for later.
    has_backlog: bool,
    next_timer: Option<Timestamp>,
    /// When the held requests of runners are to go to the store again.
    next_hand_out: Option<Timestamp>,
    batches: i64,
    /// As in [`penstock_store::Batch`].
    claimed_before: [[usize; 3]; 3],
    /// The time of day of its last batch.
    last_now: Timestamp,
    /// Whether it runs in a task of its own yet.
    is_detached: bool,
    /// While the store keeps failing.
    retries: Option<Backoff>,
}

/// The first batch is committed before this returns, so that no start overtakes what was already queued.
pub(super) async fn start(host: &Arc<Host>) -> Result<(), StoreError> {
    let now = Instant::now();
    let mut committer = Committer {
        host: host.clone(),
        poll_at: now,
        purging: Purging::new(now),
        precedence: Precedence::default(),
        has_backlog: false,
        next_timer: None,
        next_hand_out: None,
        batches: 0,
        claimed_before: Default::default(),
        last_now: host.clock.now(),
        is_detached: false,
        retries: None,
    };
    // A command that only reads should not wait for the store's writer.
    if host.mode != HostMode::Client || host.store.has_dead_hosts().await? {
        host.update(|state| state.batcher.wants_maintenance = true);
        committer.join().await?;
        committer.send().await?;
    }
    let host = host.clone();
    tokio::spawn(async move {
        // In a task of their own, since a commit may keep this one's thread.
        let mut watchers = JoinSet::new();
        watchers.spawn(watch(host.clone()));
        committer.is_detached = true;
        committer.run().await;
        watchers.shutdown().await;
        if let Some(id) = host.update(|state| state.lease.give_up())
            && let Err(error) = host.store.leave(id).await
        {
            tracing::warn!("{error}; this host's instances will be free when its lease runs out");
        }
        host.has_left.send_replace(true);
    });
    Ok(())
}

async fn watch(host: Arc<Host>) {
    tokio::select! {
        biased;
        () = watch_other_processes(&host) => {}
        () = host.look_for_endings() => {}
        () = finish_upgrade(&host), if host.mode == HostMode::Serve => {}
        () = host.do_jobs(Jobs::HighTriggers), if host.mode == HostMode::Serve => {}
        () = host.do_jobs(Jobs::Others), if host.mode == HostMode::Serve => {}
        () = host.adopt_operations(), if host.mode == HostMode::Serve => {}
        () = host.watch_runners(), if host.mode == HostMode::Serve => {}
        () = host.keep_schedules_in_time(), if host.mode == HostMode::Serve => {}
    }
}

/// Gives the store this build's format as soon as the last older host has left. It never returns.
async fn finish_upgrade(host: &Host) {
    let format = penstock_store::format();
    while host.store.format() < format {
        match host.store.finish_upgrade().await {
            Ok(()) if host.store.format() == format => {
                tracing::info!("the upgrade has finished: the store has format {format}")
            }
            Ok(()) => {}
            Err(error) => tracing::warn!("the upgrade of the store must wait: {error}"),
        }
        tokio::time::sleep(host.settings.persistence.lock_renewal_period).await;
    }
    std::future::pending().await
}

async fn watch_other_processes(host: &Host) {
    loop {
        host.store.changed().await;
        host.elsewhere.send_replace(());
        host.look_again();
    }
}

impl Committer {
    async fn run(&mut self) {
        loop {
            self.wait_for_work().await;
            self.wait_for_expected().await;
            let is_last = self.host.update(|state| state.phase == Phase::Closed && state.batcher.is_empty());
            if is_last {
                return;
            }
            // Starts and commands need no lease, so they go out even if it cannot join.
            let joined = self.join().await;
            match self.send().await.and(joined) {
                Ok(()) => self.recover(),
                Err(error) if self.back_off(&error).await => {}
                Err(_) => return self.host.update(|state| state.batcher = Default::default()),
            }
        }
    }

    fn maintenance_at(&self, state: &HostState) -> Instant {
        [state.lease.peer_expiry(), self.purging.wake_at()].into_iter().flatten().fold(self.poll_at, Instant::min)
    }

    async fn wait_for_work(&self) {
        let idle_until =
            |state: &HostState| (!state.has_work()).then(|| state.lease.renew_at().min(self.maintenance_at(state)));
        loop {
            let Some(until) = idle_until(&self.host.state.lock()) else { return };
            tokio::select! {
                biased;
                () = self.host.work.notified() => {}
                () = sleep_until(until), if self.host.mode != HostMode::Client => return,
                () = self.host.clock.sleep_until(self.next_timer.into_iter().chain(self.next_hand_out).min()) => return,
            }
        }
    }

    async fn wait_for_expected(&self) {
        let until = Instant::now() + EXPECTED_WAIT;
        while !self.host.state.lock().expected.is_empty() {
            if timeout_at(until, self.host.work.notified()).await.is_err() {
                self.host.state.lock().expected.clear();
            }
        }
    }

    async fn join(&mut self) -> Result<(), StoreError> {
        let Host { mode, settings, .. } = &*self.host;
        if *mode == HostMode::Client
            || self.host.update(|state| state.lease.host().is_some() || state.phase > Phase::Open)
        {
            return Ok(());
        }
        let (asked_at, lease) = (Instant::now(), self.host.state.lock().lease.duration());
        let joining = NewHost {
            name: self.host.name.clone(),
            offers: self.host.actions.offers().iter().map(need_name).collect(),
            background_workers: if *mode == HostMode::Serve { settings.queue.background_workers } else { 0 },
            lease,
            delegation: Delegation {
                after: settings.queue.delegate_after,
                takes_oldest: settings.queue.takes_oldest,
                demotes: !settings.queue.keep_priority,
            },
        };
        let host = self.host.store.join(joining).await?;
        self.host.update(|state| state.lease.acquire(host, asked_at));
        Ok(())
    }

    fn gather(&mut self, state: &mut HostState) -> Part {
        let now = self.host.clock.now();
        if now < std::mem::replace(&mut self.last_now, now) {
            self.host.clock_was_ahead.notify_one();
        }
        let is_urgent = state.scheduler.has_urgent_work(now);
        let has_high_work = state.scheduler.has_high_claims() || is_urgent && state.batcher.may_have_high_work();
        let skips_backlog = self.precedence.skips_backlog(has_high_work);
        let (mut batch, mut replies, changes_queue) = state.batcher.take(is_urgent, skips_backlog);
        batch.router = Some(self.host.router.clone());
        batch.host = state.lease.host();
        batch.weights = self.host.settings.queue.weights;
        batch.is_urgent = is_urgent;
        batch.may_defer = true;
        batch.max_inbox = Some(self.host.settings.max.inbox);
        batch.may_block = self.is_detached;
        batch.spares_hosts = state.lease.spares_peers(Instant::now());
        batch.now = now.as_micros();
        batch.renew_lease = state.lease.renew_at() <= Instant::now();
        let is_host = self.host.mode != HostMode::Client;
        batch.maintenance |=
            is_host && self.maintenance_at(state) <= Instant::now() || self.next_timer.is_some_and(|due| due <= now);
        state.batcher.wants_maintenance = skips_backlog && self.has_backlog && std::mem::take(&mut batch.maintenance);
        // Maintenance follows any change by another process, which may have been to an attempt.
        if self.next_hand_out.take_if(|due| *due <= now).is_some() || batch.maintenance || !batch.adjustments.is_empty()
        {
            state.batcher.exchanges.wake_all();
        }
        (batch.exchanges, replies.exchanges) = state.batcher.exchanges.take(&batch.checkpoints);
        let changes_queue = changes_queue || batch.concerns_runners();
        state.counts.polls += u64::from(batch.maintenance);
        if let Some(piece) =
            self.purging.piece(Instant::now(), piece(is_urgent)).filter(|_| batch.maintenance && is_host)
        {
            let rules = &self.host.settings.persistence;
            let before = |span: Option<Duration>| batch.now.checked_sub(span?.as_micros().try_into().ok()?);
            let [ended, faulted, events, audit] =
                [rules.retain, rules.retain_faulted, rules.retain_events, rules.retain_audit].map(before);
            batch.purge = Some(Purge { ended, faulted, events, audit, piece });
        }
        batch.claims = state.scheduler.take_claims(match (skips_backlog, is_urgent) {
            (true, _) => 0,
            (false, true) => CLAIMS_WHILE_URGENT,
            (false, false) => usize::MAX,
        });
        batch.claimed_before = self.claimed_before;
        for claim in &batch.claims {
            let claimed = &mut self.claimed_before[claim.priority as usize][claim.line as usize];
            *claimed = claimed.wrapping_add(claim.count);
        }
        if batch.host.is_some() && (changes_queue || batch.maintenance || batch.renew_lease || !batch.claims.is_empty())
        {
            batch.queue_poll = Some(if self.host.mode == HostMode::Serve { state.scheduler.poll_depth() } else { 0 });
            let is_missing = |id: &_| state.can_hold() && !state.loaded.contains_key(id);
            let awaited = state.waiting_senders.keys().filter(|_| state.scheduler.can_serve_a_sender());
            batch.adoptions = state.own.iter().chain(awaited).copied().filter(is_missing).collect();
        }
        (batch, replies)
    }

    /// Sends one batch and acts on its receipt. A batch that was not applied comes back.
    async fn commit(&mut self, (mut batch, mut replies): Part) -> Result<(), Box<(Part, StoreError)>> {
        self.batches += 1;
        (batch.number, batch.audit) = (Some(self.batches), replies.audit());
        let (batch, sent_at) = (Arc::new(batch), Instant::now());
        let outcome = match self.host.store.commit(batch.clone()).await {
            Err(doubt @ StoreError::InDoubt(_)) if batch.host.is_some() => {
                self.resolve_doubt(&batch, &mut replies, doubt).await
            }
            outcome => outcome,
        };
        let batch = Arc::unwrap_or_clone(batch);
        match outcome {
            Ok(receipt) => self.apply_receipt(batch, replies, receipt, sent_at).await,
            Err(error) => return Err(Box::new(((batch, replies), error))),
        }
        Ok(())
    }

    async fn send(&mut self) -> Result<(), StoreError> {
        let (host, sent_at) = (self.host.clone(), Instant::now());
        let part = self.gather(&mut host.state.lock());
        let is_crowded = part.0.checkpoints.len() > 1;
        match self.commit(part).await.map_err(|failed| *failed) {
            Ok(()) => {}
            Err((part, refusal @ StoreError::Refused(_))) => return Box::pin(self.isolate(part, refusal)).await,
            Err((part, error)) if error.is_disk_full() => return Err(Box::pin(self.make_room(part, error)).await),
            Err(((batch, replies), error)) => return Err(self.fail(batch, replies, error).await),
        }
        let took = sent_at.elapsed();
        if is_crowded && took > SLOW_COMMIT {
            self.wait_for_checkpoints(Instant::now() + took / 2).await;
        }
        Ok(())
    }

    /// Lets the instances that were just answered hand in their next checkpoints, for as long as they keep coming.
    /// They would otherwise split into two batches that take turns, and pay for twice the commits.
    async fn wait_for_checkpoints(&self, until: Instant) {
        let mut seen = None;
        while Instant::now() < until {
            let handed_in = {
                let state = self.host.state.lock();
                (!state.scheduler.has_urgent_work(self.host.clock.now())).then(|| state.batcher.checkpoints())
            };
            if handed_in <= std::mem::replace(&mut seen, handed_in) {
                break;
            }
            tokio::task::yield_now().await;
        }
    }
}
