//! What a schedule does when it is due.

use std::time::Duration;

use penstock_flow::definition::schedule::{self, CatchUp, Trigger};
use penstock_flow::{Schedule, Timestamp};
use penstock_store::Overlap;

/// A run is missed if it came due before the host was up, or is later than this.
const MAX_LATENESS: Duration = Duration::from_secs(60);
/// How far the clocks of hosts may differ before a schedule is taken to have been set by a wrong one.
pub(crate) const MAX_SKEW: Duration = Duration::from_secs(60);

pub(crate) struct Firing {
    /// The time that its run stands for, if it makes one.
    pub run_for: Option<Timestamp>,
    pub next_at: Option<Timestamp>,
    pub overlap: Overlap,
}

pub(crate) fn overlap(schedule: &Schedule) -> Overlap {
    match schedule.overlap {
        schedule::Overlap::Skip => Overlap::Skip,
        schedule::Overlap::Allow => Overlap::Allow,
        schedule::Overlap::Cancel => Overlap::Cancel,
    }
}

/// For a schedule that counts from `anchor`, and has been `due` since that time.
pub(crate) fn fire(
    schedule: &Schedule,
    anchor: Timestamp,
    due: Timestamp,
    last_run_at: Option<Timestamp>,
    up_since: Timestamp,
    now: Timestamp,
) -> Firing {
    let is_missed = |time: Timestamp| time < up_since || now.since(time) > MAX_LATENESS;
    // A schedule that was deployed under a clock that was ahead counts from its last run until that time comes.
    let anchor = anchor.min(due);
    let (next_after, overlap) = (|time| schedule.next_after(anchor, time), overlap(schedule));
    let latest = || schedule.latest_until(anchor, due, now).unwrap_or(due);
    match (&schedule.trigger, schedule.catch_up) {
        (Trigger::After(_), _) => Firing { run_for: Some(due), next_at: None, overlap: Overlap::Wait },
        // Missed runs are made one after another, or all but the first would be skipped. So are those that came due
        // while earlier ones were being made up for.
        (_, CatchUp::All) if overlap == Overlap::Skip && (is_missed(due) || last_run_at >= Some(due)) => {
            Firing { run_for: Some(due), next_at: next_after(due), overlap: Overlap::Wait }
        }
        (_, CatchUp::All) => Firing { run_for: Some(due), next_at: next_after(due), overlap },
        (_, CatchUp::Latest) => Firing { run_for: Some(latest()), next_at: next_after(now), overlap },
        (_, CatchUp::None) => {
            Firing { run_for: Some(latest()).filter(|latest| !is_missed(*latest)), next_at: next_after(now), overlap }
        }
    }
}

/// When a schedule should be due, if a clock that was ahead has left it due later than it can be.
pub(crate) fn corrected_due(
    schedule: &Schedule,
    anchor: Timestamp,
    due: Timestamp,
    now: Timestamp,
) -> Option<Timestamp> {
    let next_after = |time| match schedule.trigger {
        Trigger::After(rest) => Some(time + rest),
        _ => schedule.next_after(anchor.min(time), time),
    };
    next_after(now).filter(|_| next_after(now + MAX_SKEW).is_some_and(|latest| due > latest))
}
