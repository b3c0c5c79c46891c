//! What a host has done since it opened, counted as its batches land.

use std::time::Duration;

use penstock_flow::Timestamp;
use penstock_store::{Batch, Next, Priority, Receipt, Started, Status};
use uuid::Uuid;

use crate::core::replies::{AfterCheckpoint, Replies};

/// An instance's id tells when it was made, to the millisecond.
pub(crate) fn made_at(id: Uuid) -> Option<Timestamp> {
    let (seconds, nanos) = id.get_timestamp()?.to_unix();
    Some(Timestamp::MIN + Duration::new(seconds, nanos))
}

/// What a host has done since it opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Snapshots written.
    pub saves: u64,
    /// Instances read from the store.
    pub loads: u64,
    /// Looks for due timers.
    pub polls: u64,
}

/// At one level.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Done {
    /// Those that got their first worker.
    pub started: u64,
    pub completed: u64,
    pub faulted: u64,
    pub preemptions: u64,
}

impl Done {
    pub(crate) fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            started: combine(self.started, other.started),
            completed: combine(self.completed, other.completed),
            faulted: combine(self.faulted, other.faulted),
            preemptions: combine(self.preemptions, other.preemptions),
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Histogram {
    /// For each bound, those that are over the one before and up to it; and last, those over all.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub seconds: f64,
}

impl Histogram {
    pub const BOUNDS: [f64; 14] =
        [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 3600.0];

    pub(crate) fn add(&mut self, span: Duration) {
        let seconds = span.as_secs_f64();
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.seconds += seconds;
    }
}

/// Each array is by priority, as a number.
#[derive(Debug, Clone, Copy, Default)]
pub struct Metrics {
    pub done: [Done; 3],
    /// From a start to its first worker.
    pub start_delays: [Histogram; 3],
    pub commits: Histogram,
}

impl Metrics {
    pub(crate) fn start(&mut self, level: Priority, delay: Duration) {
        self.done[level as usize].started += 1;
        self.start_delays[level as usize].add(delay);
    }

    pub(crate) fn start_late(&mut self, level: Priority, id: Uuid, now: Timestamp) {
        self.start(level, now.since(made_at(id).unwrap_or(now)));
    }

    pub(crate) fn leave(&mut self, level: Priority, next: &Next) {
        let done = &mut self.done[level as usize];
        match next {
            Next::Complete { .. } | Next::Vanish { .. } => done.completed += 1,
            Next::Fault { .. } => done.faulted += 1,
            Next::Preempt => done.preemptions += 1,
            _ => {}
        }
    }

    /// Only what the store took counts: a start with a known key may run a turn before it is refused.
    pub(crate) fn record(&mut self, batch: &Batch, replies: &Replies, receipt: &Receipt, took: Duration) {
        self.commits.add(took);
        for (start, _) in
            batch.starts.iter().zip(&receipt.starts).filter(|it| it.0.claimed && *it.1 == Started::Created)
        {
            self.start(start.priority, Duration::ZERO);
        }
        let claimed = receipt.claims.iter().flatten().chain(receipt.adoptions.iter().flatten());
        for first in claimed.filter(|claimed| claimed.revision == 0) {
            self.start_late(first.priority, first.id, Timestamp::from_micros(batch.now));
        }
        for ((checkpoint, status), after) in
            batch.checkpoints.iter().zip(&receipt.checkpoints).zip(&replies.checkpoints)
        {
            if let AfterCheckpoint::Leave(_, level, _) = after
                && status.is_some_and(|status| status != Status::Cancelled)
            {
                self.leave(*level, &checkpoint.next);
            }
        }
    }
}

/// How one host stands.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub metrics: Metrics,
    pub counts: Counts,
    pub workers: usize,
    pub background_workers: usize,
    /// Of all its workers, and of those for the background.
    pub busy: usize,
    pub background_busy: usize,
    pub loaded: usize,
}
