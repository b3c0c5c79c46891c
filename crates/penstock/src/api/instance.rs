//! What the engine tells of an instance.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::SystemTime;

use penstock_flow::machine::{self, Activity, Awaited, Origin, Outcome};
use penstock_flow::{Fault, Standard, Timestamp, Value, task_name};
use penstock_store::{HeldBack, Micros, Priority, Record, Status, Stop};

use crate::api::json::Json;
use crate::core::admission::own_key;
use crate::error::Error;
use crate::id::InstanceId;
use crate::runtime::MigrationRequest;

impl FromStr for InstanceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.trim().parse().map(Self).map_err(|_| {
            Error::InvalidRequest(format!(
                "`{text}` is not the id of an instance; a listing's filter `id` finds one by the end of its id"
            ))
        })
    }
}

/// One run of a flow, as of its last checkpoint.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Instance {
    /// Its id.
    pub id: InstanceId,
    /// Its flow, as `namespace/name`.
    pub flow: String,
    /// The version of its flow.
    pub version: String,
    /// The key that it was started with.
    pub key: Option<String>,
    /// Where it is in its life.
    pub status: Status,
    /// Its level as it now stands.
    pub priority: Priority,
    /// The host that has it loaded.
    pub host: Option<String>,
    /// The tasks at which it waits.
    pub waiting_for: Vec<Wait>,
    /// How often it was paused for more urgent work.
    pub preemptions: u32,
    /// Its result, once it has completed.
    pub output: Option<Json>,
    /// The error that faulted it, or for which the engine suspended or cancelled it.
    pub error: Option<Fault>,
    /// When it was accepted.
    pub created_at: SystemTime,
    /// When it is to begin, while it waits for that time.
    pub start_at: Option<SystemTime>,
    /// The time that it stands for, if it is a run of a schedule.
    pub scheduled_at: Option<SystemTime>,
    /// When it first got a worker.
    pub started_at: Option<SystemTime>,
    /// When it ended.
    pub finished_at: Option<SystemTime>,
    /// The instance that started it as a child.
    pub parent: Option<InstanceId>,
    /// The instance that it runs again.
    pub rerun_of: Option<InstanceId>,
    /// The version that its host has been asked to move it to, and has yet to.
    pub migrating_to: Option<String>,
    /// The key under which it takes turns with others.
    pub fairness_key: Option<String>,
    /// As its flow worked them out from its input, and as its tasks have changed them.
    pub labels: BTreeMap<String, String>,
    /// It was cancelled, and its actions in flight or its `catchCancel` handlers have yet to end.
    pub is_cancelling: bool,
    /// It was suspended, and its actions in flight or its no-persist zone have yet to end.
    pub is_suspending: bool,
    /// Identifies the content of its flow, as in [`FlowVersion`](crate::FlowVersion).
    pub digest: [u8; 32],
}

/// A task at which an instance waits.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// The task's JSON Pointer. It is empty for what the whole flow waits for.
    pub task: String,
    /// `action`, `event`, `timer`, `retry`, `child`, `limit` or `runner`; or before it may run, `start`, `debounce` or `singleton`.
    pub kind: &'static str,
    /// When its task began.
    pub since: Option<SystemTime>,
    /// When the timer, the next attempt or the start is due.
    pub until: Option<SystemTime>,
    /// The child that it awaits.
    pub child: Option<InstanceId>,
    /// The limit whose permit it awaits.
    pub limit: Option<String>,
    /// The key of that limit, or of its flow's `singleton` or `debounce`.
    pub key: Option<String>,
    /// The instance whose turn it is at that singleton key.
    pub behind: Option<InstanceId>,
    /// The pool whose runner it awaits.
    pub pool: Option<String>,
}

/// A task that has ended, a failed attempt of a `try` task, or an operator's command.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The task's JSON Pointer. It is empty for a command.
    pub task: String,
    /// The type of the task, such as `set`, `http`, `shell`, `function` or `step`, or the name of the command.
    pub kind: String,
    /// `completed`, `skipped`, `faulted`, `cancelled` or `retrying`.
    pub status: &'static str,
    /// `None` unless it completed, and also if the output was not kept: it is large, or that of a subtask.
    pub output: Option<Json>,
    /// What an action was given, without credentials or secrets.
    pub sent: Option<Json>,
    /// Who gave the command.
    pub actor: Option<String>,
    /// Why.
    pub reason: Option<String>,
    /// What the command did, or why it could not.
    pub detail: Option<String>,
    /// Why it faulted, or is retrying.
    pub error: Option<Fault>,
    /// When the next attempt is due.
    pub retry_at: Option<SystemTime>,
    /// When the task began.
    pub started_at: SystemTime,
    /// When it, or this attempt, ended.
    pub finished_at: SystemTime,
}

/// A part of a long list.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Page<T> {
    /// Its items.
    pub items: Vec<T>,
    /// Where the next part begins, if there is one.
    pub next_cursor: Option<String>,
}

pub(crate) fn activities(waiting_for: &[u8]) -> Vec<Activity> {
    rmp_serde::from_slice(waiting_for).unwrap_or_default()
}

/// Their names, each once.
pub(crate) fn waiting_tasks(waiting_for: &[u8]) -> Vec<String> {
    let names = activities(waiting_for).into_iter().map(|it| task_name(&it.task)).filter(|name| !name.is_empty());
    BTreeSet::from_iter(names).into_iter().collect()
}

/// When the last of an instance's pauses before a retry ends, if it is in any.
pub(crate) fn retry_pause(record: &Record) -> Option<Timestamp> {
    let until = |it: Activity| if let Awaited::Retry(until) = it.awaited { Some(until) } else { None };
    activities(&record.waiting_for).into_iter().filter_map(until).max().filter(|_| !record.status.has_ended())
}

pub(crate) fn labels_of(record: &Record) -> BTreeMap<String, String> {
    penstock_store::stored_labels(record.labels.as_deref())
}

pub(crate) fn time(micros: Micros) -> SystemTime {
    Timestamp::from_micros(micros).into()
}

/// A stored error. One that cannot be read still shows as an error.
pub(crate) fn fault(json: &str) -> Fault {
    serde_json::from_str(json).unwrap_or_else(|_| Standard::Runtime.fault(json))
}

impl From<Record> for Instance {
    fn from(record: Record) -> Self {
        let (is_completed, labels) = (record.status == Status::Completed, labels_of(&record));
        let origin = record.origin.and_then(|origin| serde_json::from_str::<Origin>(&origin).ok());
        let migration = record.migration.and_then(|request| serde_json::from_str::<MigrationRequest>(&request).ok());
        Self {
            id: InstanceId(record.id),
            flow: record.flow,
            version: record.version,
            key: record.key,
            status: record.status,
            priority: record.priority,
            host: record.host,
            waiting_for: held_back(&record.held_back)
                .map_or_else(|| waits(activities(&record.waiting_for)), |it| vec![it]),
            preemptions: record.preemptions,
            error: record.outcome.as_deref().filter(|_| !is_completed).map(fault),
            output: record.outcome.filter(|_| is_completed).map(Json),
            created_at: time(record.created_at),
            start_at: record.held_back.start_at.map(time),
            scheduled_at: origin.as_ref().and_then(Origin::scheduled_at).map(Into::into),
            started_at: record.started_at.map(time),
            finished_at: record.finished_at.map(time),
            parent: record.parent.map(InstanceId),
            rerun_of: origin.and_then(|origin| origin.rerun_of()).map(InstanceId),
            migrating_to: migration.map(|request| request.version),
            fairness_key: record.fairness_key,
            labels,
            is_cancelling: record.is_cancelling || matches!(record.pending_stop, Some(Stop::Cancel | Stop::Abort)),
            is_suspending: record.pending_stop == Some(Stop::Suspend),
            digest: record.definition,
        }
    }
}

/// A flow as code has its attempt all its life, so that is shown only when nothing else is.
fn waits(mut activities: Vec<Activity>) -> Vec<Wait> {
    if activities.len() > 1 {
        activities.retain(|activity| !matches!(activity.awaited, Awaited::Attempt { is_flow: true, .. }));
    }
    activities.into_iter().filter_map(wait).collect()
}

impl Wait {
    fn new(task: &str, kind: &'static str) -> Self {
        let (since, until, child, limit, key, behind, pool) = Default::default();
        Self { task: task.to_owned(), kind, since, until, child, limit, key, behind, pool }
    }
}

fn held_back(HeldBack { start_at, debounce_key, singleton_key, behind }: &HeldBack) -> Option<Wait> {
    let key = |stored: &Option<String>| stored.as_deref().and_then(own_key);
    if let Some(at) = start_at {
        let kind = if debounce_key.is_some() { "debounce" } else { "start" };
        return Some(Wait { until: Some(time(*at)), key: key(debounce_key), ..Wait::new("", kind) });
    }
    Some(Wait { behind: Some(InstanceId((*behind)?)), key: key(singleton_key), ..Wait::new("", "singleton") })
}

fn wait(activity: Activity) -> Option<Wait> {
    let wait = |kind| Wait { since: activity.started_at.map(Into::into), ..Wait::new(&activity.task, kind) };
    let key = activity.limit_key.as_deref().map(str::to_owned);
    Some(match activity.awaited {
        Awaited::Raise | Awaited::Failure | Awaited::Undone | Awaited::PartlyUndone => return None,
        Awaited::Action => wait("action"),
        Awaited::Event => wait("event"),
        Awaited::Child(id) => Wait { child: Some(InstanceId(id)), ..wait("child") },
        Awaited::Limit(name) => Wait { limit: Some(name.to_string()), key, ..wait("limit") },
        Awaited::Attempt { pool, .. } => Wait { pool: Some(pool.to_string()), ..wait("runner") },
        Awaited::Timer(until) => Wait { until: Some(until.into()), ..wait("timer") },
        Awaited::Retry(until) => Wait { until: Some(until.into()), ..wait("retry") },
    })
}

pub(crate) fn history_entry(entry: machine::Entry) -> HistoryEntry {
    let error = |error: Value| Some(fault(&error.to_json()));
    let (mut actor, mut reason, mut detail) = (None, None, None);
    let (status, output, error, retry_at) = match entry.outcome {
        Outcome::Output(output) => ("completed", Some(Json(output.to_json())), None, None),
        Outcome::Completed => ("completed", None, None, None),
        Outcome::Command { actor: who, reason: why, detail: what, has_failed } => {
            (actor, reason, detail) = (Some(who), why, Some(what));
            (if has_failed { "faulted" } else { "completed" }, None, None, None)
        }
        Outcome::Skipped => ("skipped", None, None, None),
        Outcome::Cancelled => ("cancelled", None, None, None),
        Outcome::Faulted(cause) => ("faulted", None, error(cause), None),
        Outcome::Retrying { at, error: cause } => ("retrying", None, error(cause), Some(at.into())),
    };
    let (started_at, finished_at) = (entry.started_at.into(), entry.finished_at.into());
    HistoryEntry {
        task: entry.task.to_string(),
        kind: entry.kind.into(),
        status,
        output,
        sent: entry.sent.map(|sent| Json(sent.to_json())),
        actor,
        reason,
        detail,
        error,
        retry_at,
        started_at,
        finished_at,
    }
}
