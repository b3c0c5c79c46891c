//! What a schedule does when it is due, and pausing one.

use std::time::Duration;

use penstock_flow::schedule::{self, CatchUp, Trigger};
use penstock_flow::suggest::did_you_mean;
use penstock_flow::{Schedule, Timestamp};
use penstock_store::{Batch, Cause, Overlap, Pause, ScheduleRecord, SystemJob};

use super::Host;
use crate::error::Error;

/// A run is missed if it came due before the host was up, or is later than this.
const MAX_LATENESS: Duration = Duration::from_secs(60);
/// How far the clocks of hosts may differ before a schedule is taken to have been set by a wrong one.
const MAX_SKEW: Duration = Duration::from_secs(60);

pub(super) struct Firing {
    /// The time that its run stands for, if it makes one.
    pub run_for: Option<Timestamp>,
    pub next_at: Option<Timestamp>,
    pub overlap: Overlap,
}

pub(super) fn overlap(schedule: &Schedule) -> Overlap {
    match schedule.overlap {
        schedule::Overlap::Skip => Overlap::Skip,
        schedule::Overlap::Allow => Overlap::Allow,
        schedule::Overlap::Cancel => Overlap::Cancel,
    }
}

/// For a schedule that counts from `anchor`, and has been `due` since that time.
pub(super) fn fire(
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
fn corrected_due(schedule: &Schedule, anchor: Timestamp, due: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let next_after = |time| match schedule.trigger {
        Trigger::After(rest) => Some(time + rest),
        _ => schedule.next_after(anchor.min(time), time),
    };
    next_after(now).filter(|_| next_after(now + MAX_SKEW).is_some_and(|latest| due > latest))
}

impl Host {
    /// Looks at the schedules when the host starts, and again whenever a clock may have been ahead.
    pub(super) async fn keep_schedules_in_time(&self) {
        loop {
            match self.correct_schedules().await {
                Ok(()) => self.clock_was_ahead.notified().await,
                Err(_) => tokio::time::sleep(MAX_SKEW).await,
            }
        }
    }

    async fn correct_schedules(&self) -> Result<(), Error> {
        let (mut jobs, now) = (Vec::new(), self.clock.now());
        for ScheduleRecord { flow, definition, since, due_at, .. } in self.store.schedules().await? {
            let Some(at) = due_at.filter(|at| *at > (now + MAX_SKEW).as_micros()) else { continue };
            let (anchor, due) = (Timestamp::from_micros(since), Timestamp::from_micros(at));
            let compiled = self.flows.by_digest(definition).await?;
            if let Some(next) = compiled.schedule.as_ref().and_then(|it| corrected_due(it, anchor, due, now)) {
                let cause = Cause::Due { definition, at, next_at: Some(next.as_micros()) };
                jobs.push(SystemJob { cause, flow, event: None, start: None, overlap: Overlap::Allow });
            }
        }
        if !jobs.is_empty() {
            self.commit_aside(Batch { jobs, ..Batch::default() }).await?;
        }
        Ok(())
    }

    /// What came due during a pause is not made up for.
    pub async fn pause_schedule(&self, flow: &str, is_paused: bool) -> Result<(), Error> {
        let schedules = self.store.schedules().await?;
        let Some(record) = schedules.iter().find(|it| it.flow == flow) else {
            let help = did_you_mean(flow, schedules.iter().map(|it| it.flow.as_str()));
            let help = help.map(|help| format!("; {help}")).unwrap_or_default();
            return Err(Error::NotFound(format!("no deployed flow `{flow}` has a schedule{help}")));
        };
        let compiled = self.flows.by_digest(record.definition).await?;
        let next = |schedule: &Schedule| schedule.next_after(Timestamp::from_micros(record.since), self.clock.now());
        let due_at = compiled.schedule.as_ref().and_then(next).filter(|_| !is_paused).map(Timestamp::as_micros);
        let pauses = vec![Pause { flow: flow.to_owned(), is_paused, due_at }];
        Ok(self.commit_aside(Batch { pauses, ..Batch::default() }).await?)
    }
}
