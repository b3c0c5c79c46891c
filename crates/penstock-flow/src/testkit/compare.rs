//! Where what happened differs from what a test expects.

use std::time::Duration;

use serde::Serialize;

use super::world::{Ending, World};
use super::{Call, Expected};
use crate::expr::value::Value;
use crate::fault::is_same_kind;
use crate::time::format_duration;

const MAX_DIFFERENCES: usize = 20;

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// From `expect`, as in `output.lines[0]`.
    pub path: String,
    /// `None` where that side has nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actual: Option<Value>,
}

#[derive(Default)]
struct Differences(Vec<Difference>);

impl Differences {
    fn add(&mut self, path: &str, expected: Option<&Value>, actual: Option<&Value>) {
        if expected != actual && self.0.len() < MAX_DIFFERENCES {
            self.0.push(Difference { path: path.to_owned(), expected: expected.cloned(), actual: actual.cloned() });
        }
    }

    /// With `is_subset`, an object may have more keys than are expected.
    fn compare(&mut self, path: &str, expected: Option<&Value>, actual: Option<&Value>, is_subset: bool) {
        match (expected, actual) {
            (Some(Value::Object(expected)), Some(Value::Object(actual))) => {
                let others = actual.keys().filter(|key| !is_subset && !expected.contains_key(key));
                for key in expected.keys().chain(others) {
                    self.compare(&format!("{path}.{key}"), expected.get(key), actual.get(key), is_subset);
                }
            }
            (Some(Value::Array(expected)), Some(Value::Array(actual))) => {
                for at in 0..expected.len().max(actual.len()) {
                    self.compare(&format!("{path}[{at}]"), expected.get(at), actual.get(at), is_subset);
                }
            }
            (Some(Value::Null), None) if is_subset => {}
            _ => self.add(path, expected, actual),
        }
    }

    fn time(&mut self, path: &str, expected: Option<Duration>, actual: Option<Duration>) {
        if let [Some(expected), actual] = [expected, actual].map(|it| it.map(format_duration).map(Value::from)) {
            self.add(path, Some(&expected), actual.as_ref());
        }
    }

    fn calls(&mut self, expected: &[Call], actual: &[Call]) {
        let [wanted, made] =
            [expected, actual].map(|calls| Value::array(calls.iter().map(|it| it.task.clone().into())));
        self.add("calls", Some(&wanted), Some(&made));
        for (at, (expected, actual)) in expected.iter().zip(actual).take_while(|it| it.0.task == it.1.task).enumerate()
        {
            let path = format!("calls[{at}].{}", expected.task);
            self.time(&format!("{path}.at"), expected.at, actual.at);
            if let Some(with) = &expected.with {
                let with = if actual.sends_text { as_sent(with) } else { with.clone() };
                self.compare(&format!("{path}.with"), Some(&with), actual.with.as_ref(), true);
            }
        }
    }
}

fn as_sent(with: &Value) -> Value {
    fn text(value: &Value, levels: usize) -> Value {
        match value {
            Value::Null => Value::Null,
            Value::Array(items) if levels > 0 => Value::array(items.iter().map(|item| text(item, 0))),
            Value::Object(fields) if levels > 1 => Value::object(fields.iter().map(|it| (it.0.clone(), text(it.1, 1)))),
            other => other.to_text().into(),
        }
    }
    let Some(fields) = with.as_object() else { return with.clone() };
    Value::object(fields.iter().map(|(key, value)| {
        let sent = match &**key {
            "method" => value.to_text().to_lowercase().into(),
            "query" | "headers" | "environment" | "arguments" => text(value, 2),
            "stdin" => text(value, 0),
            _ => value.clone(),
        };
        (key.clone(), sent)
    }))
}

pub(super) fn all(expected: &Expected, ending: &Ending, world: &World<'_>) -> Vec<Difference> {
    let mut found = Differences::default();
    let (status, output, fault) = match ending {
        Ending::Completed(output) => ("completed", Some(output), None),
        Ending::Faulted(fault) => ("faulted", None, Some(fault)),
        Ending::Cancelled => ("cancelled", None, None),
        Ending::Waiting => ("waiting", None, None),
    };
    found.add("status", Some(&expected.status.into()), Some(&status.into()));
    if expected.output.is_some() && output.is_some() {
        found.compare("output", expected.output.as_ref(), output, false);
    }
    if let Some(mut fault) = fault.filter(|_| expected.error.is_some() || expected.status != status).cloned() {
        let kind = expected.error.as_ref().and_then(|error| error.get("type")?.as_str());
        if let Some(kind) = kind.filter(|kind| is_same_kind(kind, &fault.kind)) {
            fault.kind = kind.to_owned();
        }
        found.compare("error", expected.error.as_ref(), Some(&fault.to_value()), true);
    }
    expected.calls.iter().for_each(|calls| found.calls(calls, &world.calls));
    if let Some(events) = &expected.events {
        found.compare("events", Some(events), Some(&Value::array(world.emitted.iter().cloned())), true);
    }
    if let Some(starts) = &expected.starts {
        let ended_at = (!matches!(ending, Ending::Waiting)).then_some(world.elapsed);
        found.compare("starts", Some(starts), Some(&world.beginning.fates(ended_at)), false);
    }
    found.time("elapsed", expected.elapsed, Some(world.elapsed));
    found.0
}
