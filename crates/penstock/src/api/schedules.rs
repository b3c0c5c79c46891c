//! Showing and pausing schedules, and asking for their runs.

use std::sync::Arc;
use std::time::SystemTime;

use penstock_store::{Priority, ScheduleRecord};

use super::engine::Engine;
use super::instance::time;
use super::start::Start;
use crate::error::Error;
use crate::id::InstanceId;
use crate::runtime::Host;

/// The schedule of a deployed flow.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Schedule {
    /// As `namespace/name`.
    pub flow: String,
    /// The promoted version, which is the one that it starts.
    pub version: String,
    /// In words.
    pub trigger: String,
    /// It starts nothing.
    pub is_paused: bool,
    /// `None` while it is paused, or waits for an event or for the end of its last run.
    pub next_at: Option<SystemTime>,
    /// The instance that it started last.
    pub last_instance: Option<InstanceId>,
    /// When it started that.
    pub last_at: Option<SystemTime>,
    /// How many runs it has left out because the last had not ended.
    pub skipped: u64,
}

/// The run that stands for one of a schedule's times.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ScheduledRun {
    /// That time.
    pub scheduled_at: SystemTime,
    /// Its instance.
    pub id: InstanceId,
    /// False if the schedule, or an earlier backfill, had made it.
    pub is_new: bool,
}

fn schedule(record: ScheduleRecord) -> Schedule {
    Schedule {
        flow: record.flow,
        version: record.version,
        trigger: record.trigger,
        is_paused: record.is_paused,
        next_at: record.due_at.filter(|_| !record.is_paused && !record.is_put_off).map(time),
        last_instance: record.last_run.map(|run| InstanceId(run.0)),
        last_at: record.last_run.map(|run| time(run.1)),
        skipped: record.skipped,
    }
}

/// The schedules of deployed flows. [`Engine::schedules`] gives it.
pub struct Schedules<'a>(&'a Arc<Host>);

impl Schedules<'_> {
    /// By flow.
    pub async fn list(&self) -> Result<Vec<Schedule>, Error> {
        Ok(self.0.schedules().await?.into_iter().map(schedule).collect())
    }

    /// That of the flow `namespace/name`.
    pub async fn get(&self, flow: &str) -> Result<Schedule, Error> {
        self.0.schedule(flow).await.map(schedule)
    }

    /// Prepares a run of a flow's schedule for the present time, even if that is paused. Awaiting it makes the start.
    pub async fn trigger(&self, flow: &str) -> Result<Start, Error> {
        let (input, occasion) = self.0.triggered_run(flow).await?;
        Ok(Start::of_schedule(self.0.clone(), flow, input, occasion))
    }

    /// The first and the last moment of a date, such as `2026-01-31`, in the time zone of a flow's schedule.
    /// `None` if the text is not a date.
    pub async fn day(&self, flow: &str, date: &str) -> Result<Option<[SystemTime; 2]>, Error> {
        Ok(self.0.timed_schedule(flow).await?.0.day(date).map(|ends| ends.map(Into::into)))
    }

    /// Makes a run for each of a schedule's past times from `from` up to `to`, both included, unless it has one.
    /// Gives them all, the earliest first. With a `key`, only the runs that were made under that key count.
    pub async fn backfill(
        &self,
        flow: &str,
        from: SystemTime,
        to: SystemTime,
        priority: Priority,
        key: Option<&str>,
    ) -> Result<Vec<ScheduledRun>, Error> {
        let runs = self.0.backfill(flow, [from.into(), to.into()], priority, key).await?.into_iter();
        Ok(runs
            .map(|(at, run)| ScheduledRun {
                scheduled_at: at.into(),
                id: InstanceId(run.id),
                is_new: run.new.is_some(),
            })
            .collect())
    }

    /// Keeps a flow's schedule from starting runs.
    pub async fn pause(&self, flow: &str) -> Result<(), Error> {
        self.0.pause_schedule(flow, true).await
    }

    /// Lets it go on from now. What came due during the pause is not made up for.
    pub async fn resume(&self, flow: &str) -> Result<(), Error> {
        self.0.pause_schedule(flow, false).await
    }
}

impl Engine {
    /// The schedules of deployed flows.
    pub fn schedules(&self) -> Schedules<'_> {
        Schedules(self.host())
    }
}
