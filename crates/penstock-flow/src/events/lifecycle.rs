//! The DSL's events for the life of an instance.

use crate::expr::value::Value;
use crate::machine::OWN_SOURCE;
use crate::time::Timestamp;

/// Begin the types of all the DSL's lifecycle events, those that are not published too.
pub(crate) const FAMILIES: [&str; 2] = ["io.serverlessworkflow.workflow.", "io.serverlessworkflow.task."];

pub const TYPES: [&str; 6] = [
    "io.serverlessworkflow.workflow.started.v1",
    "io.serverlessworkflow.workflow.resumed.v1",
    "io.serverlessworkflow.workflow.suspended.v1",
    "io.serverlessworkflow.workflow.cancelled.v1",
    "io.serverlessworkflow.workflow.faulted.v1",
    "io.serverlessworkflow.workflow.completed.v1",
];

pub struct Announcement<'a> {
    /// One of [`TYPES`].
    pub kind: &'a str,
    /// Tells it from every other.
    pub number: i64,
    pub at: Timestamp,
    /// `namespace/name`.
    pub flow: &'a str,
    pub version: &'a str,
    pub instance: String,
    pub key: Option<String>,
    pub error: Option<Value>,
}

impl Announcement<'_> {
    pub fn into_event(self) -> Value {
        let Self { kind, number, at, flow, version, instance, key, error } = self;
        let ((namespace, name), time) = (flow.split_once('/').unwrap_or_default(), Value::from(at.to_string()));
        let definition = [("name", name), ("namespace", namespace), ("version", version)];
        let time_field = format!("{}At", kind.rsplit('.').nth(1).unwrap_or_default());
        let data = [
            ("name", format!("{name}-{instance}.{namespace}").into()),
            ("definition", Value::object(definition.map(|(key, text)| (key, text.into())))),
            (&time_field, time.clone()),
            ("flow", flow.into()),
            ("instance", instance.as_str().into()),
            ("key", key.map(Value::from).unwrap_or_default()),
        ];
        Value::object([
            ("specversion", "1.0".into()),
            ("id", format!("{instance}-{number}").into()),
            ("source", OWN_SOURCE.into()),
            ("type", kind.into()),
            ("subject", instance.into()),
            ("time", time),
            ("data", Value::object(data.into_iter().chain(error.map(|error| ("error", error))))),
        ])
    }
}
