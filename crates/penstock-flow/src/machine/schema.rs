//! Checks a task's data against its JSON Schema.

use std::collections::BTreeSet;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;

use crate::definition::model::Stage;
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};

pub(super) fn validate(stage: &Stage, data: &Value, what: &str) -> Result<(), Fault> {
    let Some(schema) = &stage.schema else { return Ok(()) };
    // A copy in another form, and then a walk of it, cost more than a plain read.
    crate::expr::pace::heavy(data.size().saturating_mul(4), || check(schema, data, what))
}

/// The validator's numbers are integers of 64 bits and doubles, so it is given a rounded copy of the data.
fn check(schema: &jsonschema::Validator, data: &Value, what: &str) -> Result<(), Fault> {
    let rounded = data.map_numbers(&|number| {
        let integer = number.with_integer_spelling();
        if integer.as_literal().is_none() { integer } else { number.rounded() }
    });
    let json = serde_json::to_value(rounded).map_err(|error| Standard::Validation.fault(error.to_string()))?;
    let error = match schema.validate(&json) {
        Ok(()) => None,
        Err(error) if is_from_rounding(&error, data) => {
            schema.iter_errors(&json).find(|it| !is_from_rounding(it, data))
        }
        Err(error) => Some(error),
    };
    let Some(error) = error else { return Ok(()) };
    let path = error.instance_path().to_string();
    let at = if path.is_empty() { "its root" } else { &path };
    let problem = error.masked_with(subject(&error, data).map(Value::preview).unwrap_or_default());
    Err(Standard::Validation.fault(format!("the {what} does not fit its schema at {at}: {problem}")))
}

/// Whether it complains of repeated items that differ in the data, as two long ids may.
fn is_from_rounding(error: &ValidationError<'_>, data: &Value) -> bool {
    let are_unique = |items: &[Value]| BTreeSet::from_iter(items).len() == items.len();
    matches!(error.kind(), ValidationErrorKind::UniqueItems)
        && subject(error, data).and_then(Value::as_array).is_some_and(are_unique)
}

/// The part of the data that an error is about.
fn subject<'a>(error: &ValidationError<'_>, data: &'a Value) -> Option<&'a Value> {
    error.instance_path().as_str().split('/').skip(1).try_fold(data, |value, step| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(&step.replace("~1", "/").replace("~0", "~")),
    })
}
