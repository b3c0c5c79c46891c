//! When a host purges. A backlog goes at full speed while the host has nothing else to write, and otherwise takes a small
//! share of its time, so that flows keep their rate through a peak. Under a load that lasts, it would then never end. So
//! once it has grown by [`MAX_OWED`], it goes a little faster than new records come.

use std::time::Duration;

use penstock_store::{Batch, Checkpoint, Next, Purge};
use tokio::time::Instant;

/// A host that has written nothing else for this long is idle.
const GAP: Duration = Duration::from_millis(50);
/// A busy host waits so many times as long as a piece took.
const PAUSE_FACTOR: u32 = 14;
/// In rows. It is about 75,000 instances of ten steps.
const MAX_OWED: usize = 2_000_000;
/// So many overdue items are worth a piece at once.
const OVERDUE_PIECE: usize = 32;

pub(crate) struct Purging {
    /// The earliest time for the next piece, unless the host is idle and has a backlog.
    at: Instant,
    busy_until: Instant,
    /// With a backlog: the rows that have been added since it began, and that it has yet to make up for.
    owed: Option<usize>,
}

/// The rows that a batch adds, and that will have to be purged.
fn rows(batch: &Batch) -> usize {
    let of_checkpoint = |it: &Checkpoint| {
        let has_ended = !matches!(it.next, Next::Hold(_) | Next::Release | Next::Preempt | Next::LeaveToNewer);
        (it.events.len() + usize::from(has_ended)) * Purge::ROWS_PER_ITEM
            + usize::from(it.history.is_some())
            + it.consumed.len()
    };
    batch.checkpoints.iter().map(of_checkpoint).sum::<usize>()
        + (batch.submissions.len() + batch.events.len()) * Purge::ROWS_PER_ITEM
        + batch.audit.len()
}

impl Purging {
    pub fn new(now: Instant) -> Self {
        Self { at: now, busy_until: now, owed: None }
    }

    /// The size of the piece that is due, if one is.
    pub fn piece(&self, now: Instant, least: usize) -> Option<usize> {
        (self.wake_at().unwrap_or(self.at) <= now).then(|| least.max(self.overdue()))
    }

    /// The items by which it is further behind than it may be.
    fn overdue(&self) -> usize {
        self.owed.unwrap_or(0).saturating_sub(MAX_OWED) / Purge::ROWS_PER_ITEM
    }

    /// When a backlog calls for a batch of its own.
    pub fn wake_at(&self) -> Option<Instant> {
        self.owed.map(|_| self.at.min(self.busy_until))
    }

    /// `sent_at` is when the batch left, and `now` when its receipt came.
    pub fn record(&mut self, batch: &Batch, has_more: bool, [sent_at, now]: [Instant; 2], next_poll: Instant) {
        if !(batch.checkpoints.is_empty() && batch.starts.is_empty() && batch.submissions.is_empty()) {
            self.busy_until = now + GAP;
        }
        if let Some(purge) = batch.purge {
            self.owed = has_more.then(|| self.owed.unwrap_or(0).saturating_sub(purge.piece * Purge::ROWS_PER_ITEM));
            self.at = if has_more { now + (now - sent_at) * PAUSE_FACTOR } else { next_poll };
        }
        if let Some(owed) = &mut self.owed {
            *owed += (rows(batch) * 9).div_ceil(8);
        }
        if self.overdue() >= OVERDUE_PIECE {
            self.at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rows of an endless backlog that go in each second, beside batches of so many steps that take a millisecond.
    fn purged_beside(steps: usize, least: usize, seconds: u64) -> Vec<usize> {
        let (began, mut purged) = (Instant::now(), vec![0; seconds as usize]);
        let mut purging = Purging::new(began);
        let step = Checkpoint { history: Some(Vec::new()), ..Checkpoint::new(uuid::Uuid::nil(), 0, Next::Release) };
        let mut batch = Batch { checkpoints: vec![step; steps], ..Batch::default() };
        for ms in 0..1000 * seconds {
            let [sent_at, now] = [ms, ms + 1].map(|ms| began + Duration::from_millis(ms));
            let piece = purging.piece(sent_at, least);
            batch.purge = piece.map(|piece| Purge { audit: None, ended: None, faulted: None, events: None, piece });
            purging.record(&batch, true, [sent_at, now], now + Duration::from_secs(5));
            purged[ms as usize / 1000] += piece.unwrap_or(0) * Purge::ROWS_PER_ITEM;
        }
        purged
    }

    #[test]
    fn a_backlog_goes_at_full_speed_on_an_idle_host() {
        assert_eq!(purged_beside(0, 64, 1), [1000 * 64 * Purge::ROWS_PER_ITEM]);
    }

    #[test]
    fn a_backlog_takes_one_batch_in_fifteen_during_a_peak_and_shrinks_under_a_load_that_lasts() {
        for (steps, least) in [(400, 64), (400, 8)] {
            let purged = purged_beside(steps, least, 8);
            assert_eq!(purged[0], 1000usize.div_ceil(15) * least * Purge::ROWS_PER_ITEM);
            assert!((1100 * steps..=1200 * steps).contains(&purged[7]), "{purged:?}");
        }
    }
}
