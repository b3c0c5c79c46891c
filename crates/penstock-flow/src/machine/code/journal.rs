//! The entries of the journal of a flow as code. `docs/runner-protocol.md` has their forms.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::expr::value::{Number, Value};
use crate::fault::{Fault, Standard};
use crate::machine::history::{Entry, MAX_RESULT, Outcome};
use crate::time::Timestamp;

/// Before a call's id, it makes the id of the step that undoes that call.
pub(super) const UNDO: &str = "undo:";
const MAX_NAME: usize = 200;
/// For the count and a part's suffix.
const MAX_REST: usize = 100;

pub(super) fn check_id(id: &str) -> Result<(), String> {
    let is_fit = id.rsplit_once('#').is_some_and(|(name, rest)| {
        (1..=MAX_NAME).contains(&name.len()) && rest.len() <= MAX_REST && count(id).is_some()
    });
    match is_fit && !id.contains(char::is_control) {
        true => Ok(()),
        false => Err(format!("an `id` must be a name of 1 to {MAX_NAME} bytes on one line, `#` and a count")),
    }
}

pub(super) fn name(id: &str) -> &str {
    id.rsplit_once('#').map_or(id, |(name, _)| name)
}

/// The id of the call that an id names, or names a part of.
pub(in crate::machine) fn call_of(id: &str) -> &str {
    let after_name = id.get(name(id).len() + 1..).unwrap_or_default();
    &id[..id.len() - after_name.trim_start_matches(|it: char| it.is_ascii_digit()).len()]
}

pub(super) fn count(id: &str) -> Option<u64> {
    call_of(id).rsplit_once('#')?.1.parse().ok()
}

/// Calls have pointers as tasks do, so that listings, histories and commands know them by their names.
pub(super) fn pointer(id: &str) -> Arc<str> {
    format!("/do/0/{}", name(id).replace('~', "~0").replace('/', "~1")).into()
}

fn outcome_field(outcome: Result<Value, Fault>) -> (&'static str, Value) {
    outcome.map_or_else(|fault| ("error", fault.shortened().redacted().to_value()), |output| ("output", output))
}

pub(super) fn outcome(id: &str, outcome: Result<Value, Fault>) -> Value {
    Value::object([("id", id.into()), outcome_field(outcome)])
}

pub(super) fn retry(id: &str) -> Value {
    Value::object([("retry", id.into())])
}

/// A retry after which only the calls count that had ended within the first `kept` entries.
pub(super) fn restart(failed_call: Option<&str>, kept: u64) -> Value {
    Value::object([("retry", failed_call.map(Value::from).unwrap_or_default()), ("from", kept.into())])
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sent<'a> {
    id: String,
    took: Option<f64>,
    retry_in: Option<f64>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    output: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    begin: Option<&'a RawValue>,
    #[serde(default)]
    abandon: bool,
}

fn even_null<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<&'a RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

/// Gives a runner's entry as it is to be stored, and whether it begins or abandons a request.
/// An output, an error or a request that cannot be taken fails its call, since sending it again would not help.
pub fn from_runner(json: &str) -> Result<(String, bool), String> {
    let sent: Sent<'_> = serde_json::from_str(json).map_err(|problem| problem.to_string())?;
    check_id(&sent.id)?;
    let unfit = |what: &str, problem: String| {
        Standard::Runtime.fault(format!("the {what} of `{}` cannot be taken: {problem}", name(&sent.id)))
    };
    let read =
        |what, json: &RawValue| Value::from_json(json.get().as_bytes()).map_err(|it| unfit(what, it.to_string()));
    let error = sent.error.map(|error| Fault::reported(error.get()).unwrap_or_else(|it| unfit("error", it)));
    let seconds = |key, seconds: f64| (key, Value::Number(Number::from_float(seconds.max(0.0))));
    let mut fields = vec![("id", sent.id.as_str().into())];
    match (sent.took, sent.output, error, sent.begin, sent.abandon) {
        (Some(took), Some(output), None, None, false) => {
            fields.extend([seconds("took", took), outcome_field(read("result", output))]);
        }
        (Some(took), None, Some(error), None, false) => {
            fields.extend([seconds("took", took), outcome_field(Err(error))]);
            fields.extend(sent.retry_in.map(|pause| seconds("retry_in", pause)));
        }
        (None, None, None, Some(begin), false) => match read("request", begin) {
            Ok(begin) => fields.push(("begin", begin)),
            Err(fault) => return Ok((outcome(&sent.id, Err(fault)).to_json(), false)),
        },
        (None, None, error, None, true) => {
            fields.push(("abandon", true.into()));
            fields.extend(error.map(|error| outcome_field(Err(error))));
        }
        _ => return Err("it must have `took` with an `output` or an `error`, or `begin`, or `abandon`".to_owned()),
    }
    Ok((Value::object(fields).to_json(), sent.took.is_none()))
}

/// What the history shows for an entry that was saved at this time, if it is that of a step.
pub fn step_in_history(json: &str, at: Timestamp) -> Option<Entry> {
    let entry = Value::from_stored(json).ok()?;
    let seconds = |key| Some(Duration::try_from_secs_f64(entry.get(key)?.as_number()?.as_f64()).unwrap_or_default());
    let (took, task) = (seconds("took")?, pointer(entry.get("id")?.as_str()?));
    let outcome = match (entry.get("error").cloned(), seconds("retry_in")) {
        (Some(error), Some(pause)) => Outcome::Retrying { at: at + pause, error },
        (Some(error), None) => Outcome::Faulted(error),
        (None, _) => entry
            .get("output")
            .filter(|it| it.size() <= MAX_RESULT)
            .cloned()
            .map_or(Outcome::Completed, Outcome::Output),
    };
    Some(Entry { task, kind: "step".into(), started_at: at.before(took), finished_at: at, outcome, sent: None })
}
