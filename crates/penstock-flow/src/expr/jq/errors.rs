//! The errors that an expression raises. `catch` makes a value of one, so they are worded as jq words them.

use std::fmt::Display;

use super::meter::account_for;
use crate::expr::value::Value;

/// An error is any value, and most often a message.
pub(super) type Outcome<T = Value> = Result<T, Value>;

pub(super) fn fail<T>(message: impl Display) -> Outcome<T> {
    Err(account_for(message.to_string()))
}

pub(super) fn refuse<T>(value: &Value, problem: &str) -> Outcome<T> {
    fail(format_args!("{} {problem}", described(value)))
}

pub(super) fn refuse_both<T>(left: &Value, right: &Value, problem: &str) -> Outcome<T> {
    fail(format_args!("{} and {} {problem}", described(left), described(right)))
}

/// As in `string ("abc")`.
pub(super) fn described(value: &Value) -> String {
    format!("{} ({})", value.type_name(), shown(value))
}

/// The value's JSON, cut where jq cuts it.
pub(super) fn shown(value: &Value) -> String {
    const LONGEST: usize = 29;
    let ending = match value {
        Value::String(_) => "...\"",
        Value::Array(_) => "...]",
        Value::Object(_) => "...}",
        _ => "...",
    };
    value.shortened(LONGEST, LONGEST - ending.len(), ending)
}
