//! Showing and pausing schedules.

use std::time::SystemTime;

use penstock_store::ScheduleRecord;

use super::engine::Engine;
use super::instance::time;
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
pub struct Schedules<'a>(&'a Host);

impl Schedules<'_> {
    /// By flow.
    pub async fn list(&self) -> Result<Vec<Schedule>, Error> {
        Ok(self.0.store.schedules().await?.into_iter().map(schedule).collect())
    }

    /// That of the flow `namespace/name`.
    pub async fn get(&self, flow: &str) -> Result<Schedule, Error> {
        self.0.schedule(flow).await.map(schedule)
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
