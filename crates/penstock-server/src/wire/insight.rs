//! Explanations, timelines, activity and advice.

use std::collections::BTreeMap;

use penstock::{Fault, Priority};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::Level;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// One line.
    pub summary: String,
    /// Empty for an instance that has completed or was cancelled.
    pub reasons: Vec<Reason>,
}

/// A field that does not apply is left out.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Reason {
    /// `queued`, `no_host`, `action`, `retry`, `timer`, `event`, `child`, `limit`, `runner`, `running`, `waiting`,
    /// `start`, `debounce`, `singleton`, `cancelling`, `suspended` or `faulted`.
    pub kind: String,
    /// The task's JSON Pointer. It is empty for what concerns the whole instance.
    pub task: String,
    pub text: String,
    /// Counted from 1: the attempt that is under way, or due next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub last_error: Option<Fault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_at: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<ExpectedEvent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// That of the limit, or of the flow's `singleton` or `debounce`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The instance whose turn it is at that singleton key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Level>)]
    pub level: Option<Priority>,
    /// How many of its level are before it in the queue, counted up to 10,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ahead: Option<u64>,
    /// How many are queued at higher levels, counted as far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub above: Option<u64>,
    /// Whether some host has workers and all that its flow needs; for a call that waits, whether some runner offers its function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runnable: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ExpectedEvent {
    /// As the filter has it. Null if it takes any type.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// What else the filter asks of it, such as its `source` or `subject`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = Object)]
    pub attributes: BTreeMap<String, Box<RawValue>>,
    #[schema(value_type = Object)]
    pub correlations: BTreeMap<String, Box<RawValue>>,
    /// For each correlation, the expression that reads it from an event.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub read_from: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    /// In order. Between a fault and its retry there is none.
    pub spans: Vec<Span>,
    /// Only a flow as code has these. They are in the order that they ended.
    pub steps: Vec<TimelineStep>,
    /// It covers only the first 10,000 checkpoints, or about as many steps.
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TimelineStep {
    pub name: String,
    /// As in the history, as is the next.
    pub kind: String,
    pub status: String,
    pub from: String,
    pub to: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Span {
    /// `queued`, `running`, `waiting`, `preempted` or `suspended`.
    pub kind: String,
    pub from: String,
    pub to: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Activity {
    pub step_seconds: u64,
    /// The steps that have ended, the oldest first. One with no sample is left out.
    pub points: Vec<Point>,
    /// The last sample, of about two seconds.
    pub latest: Option<Point>,
    pub workers: Workers,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Point {
    /// The end of its step.
    pub at: String,
    pub levels: Readings,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Readings {
    pub high: Reading,
    pub medium: Reading,
    pub low: Reading,
}

/// The first three are of all hosts, and the greatest in the step. The rest are what this host did in it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reading {
    pub queued: u64,
    pub running: u64,
    pub oldest_wait_seconds: f64,
    pub started: u64,
    pub completed: u64,
    pub faulted: u64,
    pub preemptions: u64,
}

/// This host's.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Workers {
    pub total: usize,
    pub busy: usize,
    /// Those of the total that take from the queue.
    pub background: usize,
    pub background_busy: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub advice: Vec<Advice>,
    /// The codes of what would have been given, if it were not silenced.
    pub silenced: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    pub code: String,
    pub title: String,
    pub evidence: String,
    pub remedy: String,
    /// Null if it concerns no one flow.
    pub flow: Option<String>,
}
