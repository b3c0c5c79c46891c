//! Data on its way between a flow and a Rust type.

use std::fmt;

use penstock_flow::expr::pace;
use penstock_flow::expr::value::Number;
use penstock_flow::{Environment, Value, redact};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::error::Error;

/// A value from a flow, as JSON text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Json(pub(crate) String);

impl Json {
    /// For stored data that a flow may have copied a secret into.
    pub(super) fn without_secrets(stored: String, environment: &Environment) -> Self {
        let Some(redactor) = environment.redactor() else { return Self(stored) };
        let hidden = pace::heavy(stored.len(), || {
            let value = Value::from_stored(&stored).ok()?;
            Some(redact::during(Some(redactor), || redact::hide_in_value(&value))).filter(|it| *it != value)
        });
        Self(hidden.map_or(stored, |value| value.to_json()))
    }

    /// Its compact text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads it as a Rust type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        parse(&self.0).map_err(Error::WrongType)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// With `serde_json`, it is written as the value that it holds.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serde_json::from_str::<&RawValue>(&self.0) {
            Ok(raw) => raw.serialize(serializer),
            // `serde_json` reads no object that begins with the key that it reserves, but it does write one.
            Err(_) => Value::from_stored(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer),
        }
    }
}

/// A type gets each number as it was written, unless it needs an integer where the data has `1.0` or `1e3`.
pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    // Tracking the path costs an allocation for each key, so it is done only to describe an error.
    serde_json::from_str(json).or_else(|_| parse_as_written(json)).or_else(|problem| {
        let respelt = Value::from_stored(json).map(|value| value.map_numbers(&Number::with_integer_spelling).to_json());
        respelt.ok().filter(|respelt| respelt != json).map_or(Err(problem), |respelt| parse_as_written(&respelt))
    })
}

/// An error names the field, and not a place in text that the user never saw.
fn parse_as_written<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        let message = error.to_string();
        message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message).to_owned()
    })
}

/// Through JSON text, so that the limits on values apply.
pub(crate) fn to_value(data: &impl Serialize) -> serde_json::Result<Value> {
    Value::from_json(&serde_json::to_vec(data)?)
}
