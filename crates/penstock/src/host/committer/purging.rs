//! When a host purges. A backlog goes at full speed while the host has nothing else to write, and otherwise a little
//! faster than new records come, so that flows keep their rate.

use std::time::Duration;

use penstock_store::{Checkpoint, Group, Next};
use tokio::time::Instant;

/// The longest gap between the pieces of a backlog.
const GAP: Duration = Duration::from_millis(50);
/// How many are purged from a backlog for each that is added.
const GAIN: f64 = 1.125;

pub(super) struct Purging {
    /// The earliest time for the next piece.
    at: Instant,
    busy_until: Instant,
    /// While there is a backlog: the size of the last piece, and how many it has yet to make up for.
    backlog: Option<(f64, f64)>,
}

impl Purging {
    pub fn new(now: Instant) -> Self {
        Self { at: now, busy_until: now, backlog: None }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.at <= now
    }

    /// When a backlog calls for a group of its own.
    pub fn wake_at(&self) -> Option<Instant> {
        self.backlog.map(|_| self.at)
    }

    pub fn land(&mut self, group: &Group, has_more: bool, now: Instant, next_poll: Instant) {
        if !(group.checkpoints.is_empty() && group.starts.is_empty() && group.posts.is_empty()) {
            self.busy_until = now + GAP;
        }
        if let Some(purge) = group.purge {
            let (piece, owed) = (purge.piece as f64, self.backlog.map_or(0.0, |it| it.1));
            self.backlog = has_more.then_some((piece, (owed - piece).max(0.0)));
            self.at = if has_more { self.busy_until } else { next_poll };
        }
        if let Some((piece, owed)) = &mut self.backlog {
            let has_ended = |it: &Checkpoint| !matches!(it.next, Next::Hold(_) | Next::Release | Next::Preempt);
            let added = group.checkpoints.iter().map(|it| it.events.len() + usize::from(has_ended(it)));
            *owed += GAIN * (added.sum::<usize>() + group.posts.len() + group.events.len()) as f64;
            if owed >= piece {
                self.at = now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use penstock_store::Purge;

    use super::*;

    /// How many of an endless backlog go in a second, with a group each millisecond.
    fn purged_beside(endings: usize) -> usize {
        let (began, mut purged) = (Instant::now(), 0);
        let mut purging = Purging::new(began);
        for now in (0..1000).map(|ms| began + Duration::from_millis(ms)) {
            let purge = purging.is_due(now).then_some(Purge { ended: None, faulted: None, events: None, piece: 64 });
            let checkpoints = vec![Checkpoint::new(uuid::Uuid::nil(), 0, Next::Cancel); endings];
            purging.land(&Group { purge, checkpoints, ..Group::default() }, true, now, now + Duration::from_secs(5));
            purged += purge.map_or(0, |it| it.piece);
        }
        purged
    }

    #[test]
    fn a_backlog_shrinks_under_any_load_and_goes_at_full_speed_under_none() {
        assert_eq!(purged_beside(0), 64_000);
        for endings in [1, 4, 40] {
            assert!((1100 * endings..=1300 * endings).contains(&purged_beside(endings)), "{endings}");
        }
    }
}
