//! Runners' leases as one host sees them: which have surely not lapsed, and which have.
//!
//! No clock is compared with another's. A runner is silent when this host has read the store for nearly a whole lease, and has
//! found no new request of it. So the time for which the database or all hosts were down counts against no runner.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use penstock_store::{AttemptToken, Exchange, Exchanged, RunnerRecord};
use tokio::time::Instant;

/// How often in a lease a host reads the runners.
pub(crate) const LOOKS_PER_LEASE: u32 = 10;

/// For each runner's key: its last `sequence`, and for how long that has been seen.
#[derive(Default)]
pub(crate) struct Silences(BTreeMap<Arc<str>, (i64, Duration)>);

impl Silences {
    /// `period` has passed since the last look. Gives the keys of those that are to be taken for dead, with their `sequence`.
    pub fn look(&mut self, runners: &[RunnerRecord], period: Duration) -> Vec<(Arc<str>, i64)> {
        let (before, mut dead) = (std::mem::take(&mut self.0), Vec::new());
        for runner in runners {
            let known = before.get(&runner.key()).filter(|(sequence, _)| *sequence == runner.sequence);
            let silence = known.map_or(Duration::ZERO, |(_, silence)| *silence + period);
            let lease = Duration::from_micros(runner.lease.unsigned_abs());
            // Its last request may have come up to a period before it was first seen.
            if silence >= lease - lease / LOOKS_PER_LEASE {
                dead.push((runner.key(), runner.sequence));
            }
            self.0.insert(runner.key(), (runner.sequence, silence));
        }
        dead
    }
}

struct Served {
    /// When the batch with its last request was sent.
    renewed_at: Instant,
    /// The highest `sequence` that has come to this host.
    sequence: i64,
    /// Each with the `sequence` of the request whose reply had it.
    tokens: HashMap<AttemptToken, i64>,
}

/// The tokens that this host has given to runners whose leases it has renewed ever since, so that none has been superseded.
///
/// A result with such a token may go to its instance before the store has seen it. The instance's next checkpoint then shares
/// a commit with the result.
pub(crate) struct GivenTokens {
    /// Well within the lease.
    trusted_for: Duration,
    runners: BTreeMap<Arc<str>, Served>,
}

impl GivenTokens {
    pub fn new(lease: Duration) -> Self {
        Self { trusted_for: lease / 2, runners: BTreeMap::new() }
    }

    pub fn note(&mut self, exchange: &Exchange, answer: &Exchanged, [sent_at, now]: [Instant; 2]) {
        let key = exchange.key();
        if answer.is_overtaken {
            return;
        } else if !exchange.is_repeat {
            let held = HashSet::<_>::from_iter(exchange.held.iter().map(|(token, _)| token));
            let unbroken = self.runners.remove(&key).filter(|it| now < it.renewed_at + self.trusted_for);
            let (sequence, mut tokens) = unbroken.map(|it| (it.sequence, it.tokens)).unwrap_or_default();
            tokens.retain(|token, sequence| held.contains(token) || *sequence >= exchange.awaiting);
            let served = Served { renewed_at: sent_at, sequence: sequence.max(exchange.sequence), tokens };
            self.runners.extend((!exchange.is_leaving).then(|| (key.clone(), served)));
        }
        if let Some(served) = self.runners.get_mut(&key) {
            served.tokens.extend(answer.assigned.iter().map(|it| (it.token, exchange.sequence)));
            served.tokens.retain(|token, _| !answer.cancels.contains(token));
        }
    }

    /// A request that is missing or late may have given back any token, perhaps through another host.
    pub fn note_arrival(&mut self, key: &str, sequence: i64) {
        let Some(served) = self.runners.get_mut(key) else { return };
        if sequence - 1 != served.sequence {
            served.tokens.clear();
        }
        served.sequence = served.sequence.max(sequence);
    }

    /// For a token whose attempt someone other than its runner ends.
    pub fn forget(&mut self, token: &AttemptToken) {
        for served in self.runners.values_mut() {
            served.tokens.remove(token);
        }
    }

    /// True only once for a token.
    pub fn take(&mut self, key: &str, token: &AttemptToken, now: Instant) -> bool {
        let served = self.runners.get_mut(key).filter(|it| now < it.renewed_at + self.trusted_for);
        served.is_some_and(|served| served.tokens.remove(token).is_some())
    }

    pub fn forget_lapsed(&mut self, now: Instant) {
        self.runners.retain(|_, served| now < served.renewed_at + self.trusted_for);
    }
}

#[cfg(test)]
mod tests {
    use penstock_store::{Assigned, AttemptCall, Priority};
    use uuid::Uuid;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_runner_is_dead_after_nine_looks_without_a_new_request() {
        let (pool, id, functions) = ("images".to_owned(), "a".to_owned(), Vec::new());
        let first = RunnerRecord {
            namespaces: None,
            pool,
            id,
            functions,
            slots: 1,
            running: 0,
            lease: 10_000_000,
            sequence: 1,
            seen_at: 0,
        };
        let (second, mut silences) = (RunnerRecord { sequence: 2, ..first.clone() }, Silences::default());
        for runner in [&first, &second] {
            assert!((0..9).all(|_| silences.look(std::slice::from_ref(runner), SECOND).is_empty()));
        }
        assert_eq!(silences.look(&[second], SECOND), [("images a".into(), 2)]);
    }

    #[test]
    fn a_token_is_not_trusted_after_a_gap_in_its_runners_requests() {
        let (began, token) = (Instant::now(), AttemptToken { instance: Uuid::nil(), number: 1, secret: Uuid::max() });
        let call = AttemptCall { task: "".into(), idempotency_key: String::new(), try_number: 1, input: None };
        let assigned = Assigned {
            trace: None,
            has_span: false,
            token,
            function: "f".into(),
            priority: Priority::Low,
            crashes: 0,
            call,
            progress: None,
            journal: None,
        };
        let is_trusted_after = |gap: u32| {
            let (mut tokens, later) = (GivenTokens::new(10 * SECOND), began + gap * SECOND);
            tokens.note(
                &Exchange::default(),
                &Exchanged { assigned: vec![assigned.clone()], ..Exchanged::default() },
                [began; 2],
            );
            let next = Exchange { sequence: 1, awaiting: 1, held: vec![(token, false)], ..Exchange::default() };
            tokens.note(&next, &Exchanged::default(), [later; 2]);
            tokens.take(&next.key(), &token, later)
        };
        assert_eq!([4, 6].map(is_trusted_after), [true, false]);
    }
}
