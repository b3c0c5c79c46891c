//! Runners, their pools, and the exchange by which they are served.

use std::collections::BTreeMap;

use penstock::{AttemptStatus, Priority};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::instances::raw;
use super::{AttemptPhase, FlowNews, FlowReport, Level, Pause, Waiting, given, time};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Runners {
    pub runners: Vec<Runner>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Runner {
    pub id: String,
    pub pool: String,
    /// Those of its token, if that is confined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    pub functions: Vec<String>,
    pub slots: usize,
    /// How many of its slots are in use, also by functions that have been told to stop.
    pub running: usize,
    /// When it last sent a request.
    pub seen_at: String,
}

impl From<penstock::Runner> for Runner {
    fn from(
        penstock::Runner { id, pool, namespaces, functions, slots, running, seen_at, .. }: penstock::Runner,
    ) -> Self {
        Self { id, pool, namespaces, functions, slots, running, seen_at: time(seen_at) }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub name: String,
    pub runners: usize,
    /// Of all its runners together, as is the next.
    pub slots: usize,
    pub running: usize,
    pub waiting: Waiting,
    pub oldest_waiting_at: Option<String>,
    /// The functions for which calls wait and that no runner offers, each with the number of those calls.
    pub unserved: BTreeMap<String, u64>,
}

impl From<penstock::Pool> for Pool {
    fn from(pool: penstock::Pool) -> Self {
        let penstock::Pool { name, runners, slots, running, waiting: [high, medium, low], unserved, .. } = pool;
        let (waiting, oldest_waiting_at) = (Waiting { high, medium, low }, pool.oldest_waiting_at.map(time));
        Self { name, runners, slots, running, waiting, oldest_waiting_at, unserved }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub pool: String,
    pub function: String,
    #[schema(value_type = AttemptPhase)]
    pub status: AttemptStatus,
    /// The id of the runner that has it.
    pub runner: Option<String>,
    /// What its function last reported.
    #[schema(value_type = Value)]
    pub progress: Option<Box<RawValue>>,
}

impl From<penstock::Attempt> for Attempt {
    fn from(penstock::Attempt { pool, function, status, runner, progress, .. }: penstock::Attempt) -> Self {
        Self { pool, function, status, runner, progress: progress.and_then(raw) }
    }
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncRequest {
    pub pool: String,
    pub functions: Vec<String>,
    pub slots: usize,
    /// How many more attempts it could start now.
    pub free: usize,
    /// 1 in the runner's first request, and higher in each later one.
    pub sequence: u64,
    /// The lowest `sequence` whose reply it has yet to take in. The default is this request's.
    pub awaiting: Option<u64>,
    /// The tokens of the attempts that it has, other than those in `results`.
    #[serde(default)]
    pub held: Vec<String>,
    /// Those of them whose cancels it has been told of.
    #[serde(default)]
    pub cancelled: Vec<String>,
    #[serde(default)]
    pub progress: Vec<AttemptProgress>,
    #[serde(default)]
    pub results: Vec<AttemptResult>,
    #[serde(default)]
    pub flows: Vec<FlowReport>,
    /// False asks for an answer at once.
    pub wait: Option<bool>,
    /// It is the runner's last request.
    #[serde(default)]
    pub leaving: bool,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AttemptProgress {
    pub token: String,
    #[schema(value_type = Value)]
    pub value: Box<RawValue>,
}

/// It has one of `output`, `error`, `deferred` and `pause`.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AttemptResult {
    pub token: String,
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Value, required = false)]
    pub output: Option<Box<RawValue>>,
    #[schema(value_type = Option<AttemptError>)]
    pub error: Option<Box<RawValue>>,
    #[serde(default)]
    pub deferred: bool,
    pub pause: Option<Pause>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AttemptError {
    /// A URI, or the short name of a standard error. The default is `runtime`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub status: Option<u16>,
    pub title: Option<String>,
    pub detail: Option<String>,
    pub traceback: Option<String>,
    /// The seconds that a retry should wait at least.
    pub retry_after: Option<f64>,
    /// In a flow as code, the id of the call that it came from.
    pub step: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SyncReply {
    pub attempts: Vec<Assignment>,
    /// The tokens of the attempts whose functions are to stop.
    pub cancels: Vec<String>,
    pub refused: Vec<Refusal>,
    pub flows: Vec<FlowNews>,
    /// The seconds of silence after which the runner counts as dead.
    pub lease: f64,
    /// The most bytes that a request may have.
    pub max_request: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Assignment {
    pub token: String,
    pub function: String,
    #[schema(value_type = Value)]
    pub input: penstock::Json,
    pub idempotency_key: String,
    /// 1 at first, and higher after a retry or a runner's death.
    pub attempt: u32,
    #[schema(value_type = Value)]
    pub last_progress: Option<penstock::Json>,
    #[schema(value_type = Level)]
    pub priority: Priority,
    pub instance: String,
    /// The JSON Pointer of the task that calls.
    pub task: String,
    /// Only for a flow as code: the length of its journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<u64>,
    /// The W3C trace context for the calls that the function makes, if its instance is in a trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
}

impl From<penstock::Assignment> for Assignment {
    fn from(it: penstock::Assignment) -> Self {
        let penstock::Assignment {
            token,
            function,
            input,
            idempotency_key,
            attempt,
            last_progress,
            priority,
            task,
            ..
        } = it;
        Self {
            token,
            function,
            input,
            idempotency_key,
            attempt,
            last_progress,
            priority,
            instance: it.instance.to_string(),
            journal: it.journal,
            traceparent: it.traceparent,
            tracestate: it.tracestate,
            task,
        }
    }
}

/// A result, or progress, that was not taken.
#[derive(Debug, Serialize, ToSchema)]
pub struct Refusal {
    pub token: String,
    pub reason: String,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Completion {
    /// The default is null.
    #[schema(value_type = Value, required = false)]
    pub output: Option<Box<RawValue>>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AttemptFailure {
    pub error: AttemptError,
}
