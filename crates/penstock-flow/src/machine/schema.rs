//! Checks a task's data against its JSON Schema.

use crate::fault::{Fault, Standard};
use crate::model::Stage;
use crate::value::Value;

pub(super) fn validate(stage: &Stage, data: &Value, what: &str) -> Result<(), Fault> {
    let Some(schema) = &stage.schema else { return Ok(()) };
    // A copy in another form, and then a walk of it, cost more than a plain read.
    crate::pace::heavy(data.size().saturating_mul(4), || check(schema, data, what))
}

fn check(schema: &jsonschema::Validator, data: &Value, what: &str) -> Result<(), Fault> {
    let json = serde_json::to_value(data).map_err(|error| Standard::Validation.fault(error.to_string()))?;
    schema.validate(&json).map_err(|error| {
        let path = error.instance_path().to_string();
        let at = if path.is_empty() { "its root" } else { &path };
        let quoted = serde::Deserialize::deserialize(&**error.instance()).map(|value: Value| value.preview());
        let problem = error.masked_with(quoted.unwrap_or_default());
        Standard::Validation.fault(format!("the {what} does not fit its schema at {at}: {problem}"))
    })
}
