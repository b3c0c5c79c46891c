//! Limits and schedules, which an operator can pause.

use penstock::Priority;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Level, given, time};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Limits {
    pub limits: Vec<Limit>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Limit {
    pub name: String,
    pub concurrency: Option<u32>,
    /// As in `50/s`.
    pub rate: Option<String>,
    pub paused: bool,
    /// How many permits are in use.
    pub held: u64,
    /// How many are waited for.
    pub waiting: Waiting,
    pub oldest_waiting_at: Option<String>,
    /// The ids of the first ten instances in its line, by level.
    pub waiters: Vec<String>,
    /// The ten fairness keys with the most in its line.
    pub deepest: Vec<Backlog>,
    /// If flows give it a `key`: the ten keys with the most waiters. The counts above are of all keys together.
    pub keys: Vec<LimitKey>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LimitKey {
    pub key: String,
    pub held: u64,
    pub waiting: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub high: u64,
    pub medium: u64,
    pub low: u64,
}

impl Waiting {
    pub fn total(&self) -> u64 {
        self.high + self.medium + self.low
    }
}

impl From<penstock::Limit> for Limit {
    fn from(it: penstock::Limit) -> Self {
        let [high, medium, low] = it.waiting;
        Self {
            name: it.name,
            concurrency: it.concurrency,
            rate: it.rate,
            paused: it.is_paused,
            held: it.held,
            waiting: Waiting { high, medium, low },
            oldest_waiting_at: it.oldest_waiting_at.map(time),
            waiters: it.waiters.iter().map(ToString::to_string).collect(),
            deepest: it.deepest.into_iter().map(Into::into).collect(),
            keys: it.keys.into_iter().map(|it| LimitKey { key: it.key, held: it.held, waiting: it.waiting }).collect(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Backlog {
    pub fairness_key: String,
    pub count: u64,
}

impl From<penstock::Backlog> for Backlog {
    fn from(it: penstock::Backlog) -> Self {
        Self { fairness_key: it.fairness_key, count: it.count }
    }
}

/// A field that is left out stays as it is, and `null` lifts it.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitChange {
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub concurrency: Option<Option<u32>>,
    /// As in `50/s`, `600/m` or `5/10s`.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub rate: Option<Option<String>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedules {
    pub schedules: Vec<Schedule>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub flow: String,
    /// The promoted version, which is the one that it starts.
    pub version: String,
    /// In words.
    pub trigger: String,
    pub paused: bool,
    /// Null while it is paused, or waits for an event or for the end of its last run.
    pub next_at: Option<String>,
    /// The id of the instance that it started last.
    pub last_instance: Option<String>,
    pub last_at: Option<String>,
    /// How many runs it has left out because the last had not ended.
    pub skipped: u64,
}

impl From<penstock::Schedule> for Schedule {
    fn from(it: penstock::Schedule) -> Self {
        Self {
            flow: it.flow,
            version: it.version,
            trigger: it.trigger,
            paused: it.is_paused,
            next_at: it.next_at.map(time),
            last_instance: it.last_instance.map(|id| id.to_string()),
            last_at: it.last_at.map(time),
            skipped: it.skipped,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    /// By default the flow's own.
    #[schema(value_type = Option<Level>)]
    pub priority: Option<Priority>,
    /// With the same key, a repeated request gives the same instance.
    pub key: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Backfill {
    /// A time with its zone, a date in the schedule's zone, or a duration before now. A run is made for it too, and for `to`.
    pub from: String,
    /// By default now. A date includes all of that day.
    pub to: Option<String>,
    /// By default low.
    #[schema(value_type = Option<Level>)]
    pub priority: Option<Priority>,
    /// Runs each time again, unless it has had a run under this key. A run's start key is `KEY:TIME`.
    pub key: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Backfilled {
    /// How many of the runs are new.
    pub started: usize,
    /// One for each of the schedule's times in the range, the earliest first.
    pub runs: Vec<ScheduledRun>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ScheduledRun {
    pub scheduled_at: String,
    pub id: String,
    /// False if the schedule, or an earlier backfill, had made it.
    pub new: bool,
}

impl From<Vec<penstock::ScheduledRun>> for Backfilled {
    fn from(runs: Vec<penstock::ScheduledRun>) -> Self {
        let run = |it: &penstock::ScheduledRun| ScheduledRun {
            scheduled_at: time(it.scheduled_at),
            id: it.id.to_string(),
            new: it.is_new,
        };
        Self { started: runs.iter().filter(|it| it.is_new).count(), runs: runs.iter().map(run).collect() }
    }
}
