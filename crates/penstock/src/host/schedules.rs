//! What a schedule does when it is due, and pausing one.

use std::time::Duration;

use penstock_flow::schedule::{self, CatchUp, Trigger};
use penstock_flow::suggest::did_you_mean;
use penstock_flow::{Schedule, Timestamp};
use penstock_store::{Group, Overlap, Pause};

use super::Host;
use crate::error::Error;

/// A run is missed if it came due before the host was up, or is later than this.
const MAX_LATENESS: Duration = Duration::from_secs(60);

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

impl Host {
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
        Ok(self.commit_aside(Group { pauses, ..Group::default() }).await?)
    }
}
