//! Starts, instances and their histories.

use std::collections::BTreeMap;

use penstock::{Fault, Priority, Status};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{Attempt, Level, Phase, given, time};

pub(crate) fn raw(json: penstock::Json) -> Option<Box<RawValue>> {
    serde_json::value::to_raw_value(&json).ok()
}

#[derive(Debug, Default, Clone, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Start {
    /// `namespace/name`, for its promoted version, or `namespace/name@version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow: Option<String>,
    /// Instead of `flow`: the text of a flow to run without deploying it. Needs the `deploy` role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// Any JSON value. Left out, it is `{}`.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub input: Option<Box<RawValue>>,
    /// With the same key and input, a repeated start gives the same instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Level>)]
    pub priority: Option<Priority>,
    /// Instances that differ in it take turns. It replaces the flow's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fairness_key: Option<String>,
    /// Its fairness key gets this many turns for each of a key with weight 1. It replaces the flow's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 1000)]
    pub fairness_weight: Option<u16>,
    /// In RFC 3339. The instance is stored now, and waits until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_at: Option<String>,
    /// A CloudEvent for the instance's inbox. If the key is known, it goes to that instance, and the input is not used.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub event: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// Store nothing. The reply is then all that is ever told of the instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quick: Option<bool>,
    /// Hold the reply until the instance ends or this much time is up, as in `30s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
    /// The W3C trace that its HTTP calls are part of. It replaces the request's header of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// The `tracestate` that goes with `traceparent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", try_from = "String")]
pub enum Mode {
    Background,
    Foreground,
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match word.trim().to_ascii_lowercase().as_str() {
            "background" => Ok(Self::Background),
            "foreground" => Ok(Self::Foreground),
            _ => Err(format!("`{word}` is not one of: background, foreground")),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    #[schema(max_items = 1000)]
    pub starts: Vec<Start>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Change {
    #[schema(value_type = Level)]
    pub priority: Priority,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Instance {
    pub id: String,
    /// `namespace/name`.
    pub flow: String,
    pub version: String,
    /// The SHA-256 of its flow's content, in hex.
    pub digest: String,
    pub key: Option<String>,
    #[schema(value_type = Phase)]
    pub status: Status,
    #[schema(value_type = Level)]
    pub priority: Priority,
    /// Null unless a host has it loaded.
    pub host: Option<String>,
    pub waiting_for: Vec<Wait>,
    pub preemptions: u32,
    #[schema(value_type = Value)]
    pub output: Option<Box<RawValue>>,
    #[schema(value_type = Option<Object>)]
    pub error: Option<Fault>,
    pub created_at: String,
    /// When it is to begin, while it waits for that time.
    pub start_at: Option<String>,
    /// The time that it stands for, if it is a run of a schedule.
    pub scheduled_at: Option<String>,
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
    /// The instance that started it as a child.
    pub parent: Option<String>,
    /// The instance that it runs again.
    pub rerun_of: Option<String>,
    /// The version that its host has been asked to move it to, and has yet to.
    pub migrating_to: Option<String>,
    pub fairness_key: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// It was cancelled, and its actions in flight or its `catchCancel` handlers have yet to end.
    pub cancelling: bool,
    /// It was suspended, and its actions in flight or its no-persist zone have yet to end.
    pub suspending: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Wait {
    /// The task's JSON Pointer. It is empty for what the whole flow waits for.
    pub task: String,
    /// `action`, `event`, `timer`, `retry`, `child`, `limit` or `runner`; or before it may run, `start`, `debounce` or `singleton`.
    pub kind: String,
    /// When its task began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    pub until: Option<String>,
    /// The id of the child that it awaits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub child: Option<String>,
    /// The limit whose permit it awaits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// The key of that limit, or of its flow's `singleton` or `debounce`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The id of the instance whose turn it is at that singleton key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<String>,
    /// The pool whose runner it awaits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
}

impl From<penstock::Wait> for Wait {
    fn from(it: penstock::Wait) -> Self {
        let (until, [child, behind]) = (it.until.map(time), [it.child, it.behind].map(|id| Some(id?.to_string())));
        Self {
            task: it.task,
            kind: it.kind.to_owned(),
            since: it.since.map(time),
            until,
            child,
            limit: it.limit,
            key: it.key,
            behind,
            pool: it.pool,
        }
    }
}

impl From<penstock::Instance> for Instance {
    fn from(it: penstock::Instance) -> Self {
        Self {
            id: it.id.to_string(),
            digest: hex::encode(it.digest),
            flow: it.flow,
            version: it.version,
            key: it.key,
            status: it.status,
            priority: it.priority,
            host: it.host,
            waiting_for: it.waiting_for.into_iter().map(Into::into).collect(),
            preemptions: it.preemptions,
            output: it.output.and_then(raw),
            error: it.error,
            created_at: time(it.created_at),
            start_at: it.start_at.map(time),
            scheduled_at: it.scheduled_at.map(time),
            started_at: it.started_at.map(time),
            finished_at: it.finished_at.map(time),
            parent: it.parent.map(|id| id.to_string()),
            rerun_of: it.rerun_of.map(|id| id.to_string()),
            migrating_to: it.migrating_to,
            fairness_key: it.fairness_key,
            labels: it.labels,
            cancelling: it.is_cancelling,
            suspending: it.is_suspending,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Started {
    /// In the order of the starts.
    pub instances: Vec<Instance>,
    /// The starts, counted from 0, that made no instance, because an earlier one stands for them.
    pub known: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Instances {
    pub instances: Vec<Instance>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Count {
    pub count: u64,
    /// With `group_by`: how many are in each group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<BTreeMap<String, u64>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// In the order that the tasks ended.
    pub history: Vec<HistoryEntry>,
    /// Null once a page is empty.
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct HistoryEntry {
    /// The task's JSON Pointer. It is empty for an operator's command, whose name is the `kind`.
    pub task: String,
    pub kind: String,
    /// `completed`, `skipped`, `faulted`, `cancelled` or `retrying`.
    pub status: String,
    /// Null unless the task completed. Left out if it was not kept.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    pub output: Option<Box<RawValue>>,
    /// The task had an output that the history does not keep: it is large, or that of a subtask.
    pub output_omitted: bool,
    /// What an action was given, without credentials or secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    pub sent: Option<Box<RawValue>>,
    /// Who gave the command: the name of a token, `local`, `library` or `follow`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the command did, or why it could not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub error: Option<Fault>,
    pub retry_at: Option<String>,
    pub started_at: String,
    pub finished_at: String,
}

impl From<penstock::HistoryEntry> for HistoryEntry {
    fn from(it: penstock::HistoryEntry) -> Self {
        let is_completed = it.status == "completed" && it.actor.is_none();
        Self {
            task: it.task,
            kind: it.kind,
            status: it.status.to_owned(),
            output_omitted: is_completed && it.output.is_none(),
            output: if is_completed { it.output.and_then(raw) } else { Some(RawValue::NULL.to_owned()) },
            sent: it.sent.and_then(raw),
            actor: it.actor,
            reason: it.reason,
            detail: it.detail,
            error: it.error,
            retry_at: it.retry_at.map(time),
            started_at: time(it.started_at),
            finished_at: time(it.finished_at),
        }
    }
}

/// An instance's data as of its last checkpoint, with the host's secrets hidden.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct InstanceState {
    /// Null once it has completed or been cancelled.
    #[schema(value_type = Value)]
    pub context: Option<Box<RawValue>>,
    /// Those under way. Each comes before the task that it is in.
    pub tasks: Vec<TaskState>,
    /// The completed tasks whose undos have not begun. It is left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undoable: Vec<Undoable>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Undoable {
    /// Its JSON Pointer.
    pub task: String,
    /// How many of its runs a cancel would undo.
    pub count: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskState {
    /// Its JSON Pointer.
    pub task: String,
    /// After `input.from`. It is left out if it would take the inputs of all the tasks past 4 MiB.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    pub input: Option<Box<RawValue>>,
    /// Null unless it is a loop.
    pub progress: Option<Progress>,
    /// Only a call that awaits a runner has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    /// The passes that have ended.
    pub done: usize,
    pub total: usize,
}

impl From<penstock::State> for InstanceState {
    fn from(state: penstock::State) -> Self {
        let task = |it: penstock::TaskState| TaskState {
            task: it.task,
            input: it.input.and_then(raw),
            progress: it.progress.map(|it| Progress { done: it.done, total: it.total }),
            attempt: it.attempt.map(Into::into),
        };
        let undoable = state.undoable.into_iter().map(|it| Undoable { task: it.task, count: it.count }).collect();
        Self { context: state.context.and_then(raw), tasks: state.tasks.into_iter().map(task).collect(), undoable }
    }
}
