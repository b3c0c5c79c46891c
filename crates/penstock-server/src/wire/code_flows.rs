//! What a runner registers of its flows as code, and the entries of their journals that it exchanges.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    pub pool: String,
    pub flows: Vec<CodeFlow>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CodeFlow {
    /// As `namespace/name`.
    pub flow: String,
    pub version: String,
    pub priority: Option<String>,
    /// A JSON Schema.
    #[schema(value_type = Option<Object>)]
    pub input_schema: Option<Box<RawValue>>,
    /// An expression on the input, as is each label.
    pub fairness_key: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub labels: Option<Box<RawValue>>,
    /// A number, or an expression on the input.
    #[schema(value_type = Value, required = false)]
    pub fairness_weight: Option<Box<RawValue>>,
    /// For the whole flow: a limit's name, or its `name` and a `key`.
    #[schema(value_type = Value, required = false)]
    pub limit: Option<Box<RawValue>>,
    /// `keep` or `undo`. The runner carries it out.
    pub on_fault: Option<String>,
    /// Its `key` and `on_conflict`.
    #[schema(value_type = Option<Object>)]
    pub singleton: Option<Box<RawValue>>,
    /// Its `key`, `for` and `at_most`.
    #[schema(value_type = Option<Object>)]
    pub debounce: Option<Box<RawValue>>,
    /// The keys of a flow's `schedule`, and of its options.
    #[schema(value_type = Option<Object>)]
    pub schedule: Option<Box<RawValue>>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FlowReport {
    pub token: String,
    /// How many of the journal's entries the runner has.
    pub seen: u64,
    /// How many entries it has sent under this token before these.
    #[serde(default)]
    pub saved: u64,
    #[serde(default)]
    #[schema(value_type = Vec<Object>)]
    pub entries: Vec<Box<RawValue>>,
}

impl From<FlowReport> for penstock::FlowReport {
    fn from(FlowReport { token, seen, saved, entries }: FlowReport) -> Self {
        let mut report = Self::default();
        (report.token, report.seen, report.saved) = (token, seen, saved);
        report.entries = entries.into_iter().map(|entry| Box::<str>::from(entry).into()).collect();
        report
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FlowNews {
    pub token: String,
    /// How many of the journal's entries come before these.
    pub after: u64,
    #[schema(value_type = Vec<Object>)]
    pub entries: Vec<penstock::Json>,
    /// That of the whole journal.
    pub length: u64,
    /// The flow is to give up its slot once its steps in flight are saved.
    #[serde(rename = "yield")]
    pub must_yield: bool,
}

impl From<penstock::FlowNews> for FlowNews {
    fn from(penstock::FlowNews { token, after, entries, length, must_yield, .. }: penstock::FlowNews) -> Self {
        Self { token, after, entries, length, must_yield }
    }
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    /// With the request's `seen`, the flow waits until its journal grows. Without, it returns to the head of its line.
    pub seen: Option<u64>,
}
