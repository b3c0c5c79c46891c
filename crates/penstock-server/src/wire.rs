//! The bodies of requests and replies. Times are RFC 3339, in microseconds.

use std::time::SystemTime;

use penstock::internal::Role;
use penstock::{Diagnostic, Fault, Priority, Status};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// Stands for an enum of words in the OpenAPI document.
macro_rules! word_schemas {
    ($($name:ident = $words:ident),*) => {$(
        pub(crate) struct $name;

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some($words::ALL.map($words::as_str))).into()
            }
        }

        impl ToSchema for $name {}
    )*};
}

word_schemas!(Level = Priority, Phase = Status, TokenRole = Role);

pub(crate) fn time(time: SystemTime) -> String {
    format!("{:.6}", jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX))
}

fn raw(json: penstock::Json) -> Option<Box<RawValue>> {
    RawValue::from_string(json.to_string()).ok()
}

/// Tells a `null` that was given from a field that was left out.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// An RFC 9457 problem.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    #[serde(flatten)]
    pub more: Box<ProblemDetails>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ProblemDetails {
    /// For a flow that does not load: its errors and advice, with lines and columns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub diagnostics: Vec<Diagnostic>,
    /// For a batch: the first start or event that was refused, counted from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    /// For a batch that was started in part: the id of each start, or null where it was refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub started: Vec<Option<String>>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Start {
    /// `namespace/name`, for its highest version, or `namespace/name@version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow: Option<String>,
    /// Instead of `flow`: the text of a flow to run without deploying it. Needs the `admin` role.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// Store nothing. The reply is then all that is ever told of the instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quick: Option<bool>,
    /// Hold the reply until the instance ends or this much time is up, as in `30s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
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
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Wait {
    /// The task's JSON Pointer.
    pub task: String,
    /// `action`, `event`, `timer` or `retry`.
    pub kind: String,
    pub until: Option<String>,
}

pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

impl From<penstock::Instance> for Instance {
    fn from(it: penstock::Instance) -> Self {
        let wait = |it: penstock::Wait| Wait { task: it.task, kind: it.kind.to_owned(), until: it.until.map(time) };
        Self {
            id: it.id.to_string(),
            digest: hex(&penstock::internal::definition(&it)),
            flow: it.flow,
            version: it.version,
            key: it.key,
            status: it.status,
            priority: it.priority,
            host: it.host,
            waiting_for: it.waiting_for.into_iter().map(wait).collect(),
            preemptions: it.preemptions,
            output: it.output.and_then(raw),
            error: it.error,
            created_at: time(it.created_at),
            started_at: it.started_at.map(time),
            finished_at: it.finished_at.map(time),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Started {
    /// In the order of the starts.
    pub instances: Vec<Instance>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Instances {
    pub instances: Vec<Instance>,
    pub next_cursor: Option<String>,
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
    /// The task's JSON Pointer.
    pub task: String,
    pub kind: String,
    /// `completed`, `skipped`, `faulted`, `cancelled` or `retrying`.
    pub status: String,
    /// Kept only if it is small and the task has no subtasks.
    #[schema(value_type = Value)]
    pub output: Option<Box<RawValue>>,
    #[schema(value_type = Option<Object>)]
    pub error: Option<Fault>,
    pub retry_at: Option<String>,
    pub started_at: String,
    pub finished_at: String,
}

impl From<penstock::HistoryEntry> for HistoryEntry {
    fn from(it: penstock::HistoryEntry) -> Self {
        Self {
            task: it.task,
            kind: it.kind,
            status: it.status.to_owned(),
            output: it.output.and_then(raw),
            error: it.error,
            retry_at: it.retry_at.map(time),
            started_at: time(it.started_at),
            finished_at: time(it.finished_at),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    /// In the order that they were given.
    pub events: Vec<AcceptedEvent>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AcceptedEvent {
    pub id: String,
    pub source: String,
    /// An event with its source and id came before, so it was dropped.
    pub duplicate: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Events {
    pub events: Vec<Event>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub id: String,
    pub source: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub received_at: String,
    /// False if it was only sent to instances.
    pub published: bool,
    /// The first 100 of the instances that it was delivered to.
    pub matched: Vec<Delivery>,
    pub more_matched: bool,
    /// The whole CloudEvent.
    #[schema(value_type = Object)]
    pub event: Box<RawValue>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub instance: String,
    /// Whether a checkpoint includes its effect.
    pub consumed: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Deployment {
    pub flow: String,
    pub version: String,
    /// False if this version was already deployed with the same content.
    pub changed: bool,
    #[schema(value_type = Vec<Object>)]
    pub advice: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Flows {
    pub flows: Vec<FlowVersion>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FlowVersion {
    pub flow: String,
    pub version: String,
    pub digest: String,
    pub deployed_at: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Flow {
    #[serde(flatten)]
    pub chosen: FlowVersion,
    /// From the lowest to the highest.
    pub versions: Vec<String>,
    /// What a host must offer to run it: `shell`, `sql` or `function:NAME`.
    pub needs: Vec<String>,
    /// The file as it was deployed.
    pub source: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    /// From high to low.
    pub levels: Vec<QueueLevel>,
    /// Of all hosts together.
    pub background_workers: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueLevel {
    #[schema(value_type = Level)]
    pub priority: Priority,
    pub queued: u64,
    pub running: u64,
    /// When the stored instance that has waited longest joined the queue.
    pub oldest_queued_at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Hosts {
    pub hosts: Vec<Host>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub name: String,
    /// How many of its workers take from the queue.
    pub background_workers: usize,
    pub offers: Vec<String>,
    /// How many instances it holds.
    pub loaded: u64,
    pub joined_at: String,
    /// When it is taken for dead, unless it renews its lease.
    pub lease_expires_at: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Config {
    pub settings: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    #[schema(value_type = TokenRole)]
    pub role: Role,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    #[schema(value_type = TokenRole)]
    pub role: Role,
    pub created_at: String,
    /// The secret. Only the reply that creates it has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Tokens {
    pub tokens: Vec<Token>,
}
