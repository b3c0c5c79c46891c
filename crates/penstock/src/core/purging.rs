//! When a host purges. A backlog goes at full speed while the host has nothing else to write, and otherwise a little
//! faster than new records come, so that flows keep their rate.

use std::time::Duration;

use penstock_store::{Batch, Checkpoint, Next, Purge};
use tokio::time::Instant;

/// The longest gap between the pieces of a backlog.
const GAP: Duration = Duration::from_millis(50);

pub(crate) struct Purging {
    /// The earliest time for the next piece.
    at: Instant,
    busy_until: Instant,
    backlog: Option<Backlog>,
}

/// In rows, as a store counts them.
#[derive(Clone, Copy, Default)]
struct Backlog {
    /// What it has yet to make up for.
    owed: usize,
    /// What is worth a piece.
    least: usize,
}

/// The rows that a batch adds, and that will have to be purged.
fn rows(batch: &Batch) -> usize {
    let of_checkpoint = |it: &Checkpoint| {
        let has_ended = !matches!(it.next, Next::Hold(_) | Next::Release | Next::Preempt);
        (it.events.len() + usize::from(has_ended)) * Purge::ROWS_PER_ITEM
            + usize::from(it.history.is_some())
            + it.consumed.len()
    };
    batch.checkpoints.iter().map(of_checkpoint).sum::<usize>()
        + (batch.submissions.len() + batch.events.len()) * Purge::ROWS_PER_ITEM
}

impl Purging {
    pub fn new(now: Instant) -> Self {
        Self { at: now, busy_until: now, backlog: None }
    }

    /// The size of the piece that is due, if one is.
    pub fn piece(&mut self, now: Instant, least: usize) -> Option<usize> {
        let Some(backlog) = &mut self.backlog else { return (self.at <= now).then_some(least) };
        backlog.least = least * Purge::ROWS_PER_ITEM;
        (self.at <= now).then(|| least.max(backlog.owed / Purge::ROWS_PER_ITEM))
    }

    /// When a backlog calls for a batch of its own.
    pub fn wake_at(&self) -> Option<Instant> {
        self.backlog.map(|_| self.at)
    }

    pub fn record(&mut self, batch: &Batch, has_more: bool, now: Instant, next_poll: Instant) {
        if !(batch.checkpoints.is_empty() && batch.starts.is_empty() && batch.submissions.is_empty()) {
            self.busy_until = now + GAP;
        }
        if let Some(purge) = batch.purge {
            let purged = purge.piece * Purge::ROWS_PER_ITEM;
            let Backlog { owed, least } = self.backlog.unwrap_or(Backlog { owed: 0, least: purged });
            self.backlog = has_more.then_some(Backlog { owed: owed.saturating_sub(purged), least });
            self.at = if has_more { self.busy_until } else { next_poll };
        }
        if let Some(backlog) = &mut self.backlog {
            backlog.owed += (rows(batch) * 9).div_ceil(8);
            if backlog.owed >= backlog.least {
                self.at = now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rows of an endless backlog that go in a second, beside a batch of so many steps each millisecond.
    fn purged_beside(steps: usize, least: usize) -> usize {
        let (began, mut purged) = (Instant::now(), 0);
        let mut purging = Purging::new(began);
        let step = Checkpoint { history: Some(Vec::new()), ..Checkpoint::new(uuid::Uuid::nil(), 0, Next::Release) };
        for now in (0..1000).map(|ms| began + Duration::from_millis(ms)) {
            let purge =
                purging.piece(now, least).map(|piece| Purge { ended: None, faulted: None, events: None, piece });
            let batch = Batch { purge, checkpoints: vec![step.clone(); steps], ..Batch::default() };
            purging.record(&batch, true, now, now + Duration::from_secs(5));
            purged += purge.map_or(0, |it| it.piece * Purge::ROWS_PER_ITEM);
        }
        purged
    }

    #[test]
    fn a_backlog_shrinks_under_any_load_and_goes_at_full_speed_under_none() {
        assert_eq!(purged_beside(0, 64), 1000 * 64 * Purge::ROWS_PER_ITEM);
        for (steps, least) in [(40, 64), (40, 8), (4000, 8)] {
            assert!((1100 * steps..=1200 * steps).contains(&purged_beside(steps, least)), "{steps}");
        }
    }
}
