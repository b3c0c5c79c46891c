//! jq's operators.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::errors::{Outcome, refuse, refuse_both};
use super::meter::{self, account_for, owned};
use crate::expr::value::{Array, Number, Object, Value};

pub(super) fn is_nan(value: &Value) -> bool {
    matches!(value, Value::Number(number) if number.as_f64().is_nan())
}

/// NaN equals nothing, not even itself.
pub(super) fn is_equal(left: &Value, right: &Value) -> bool {
    left == right && !is_nan(left)
}

/// NaN is below every number, even itself.
pub(super) fn compare(left: &Value, right: &Value) -> Ordering {
    left.cmp(right).then(if is_nan(left) { Ordering::Less } else { Ordering::Equal })
}

pub(super) fn sum(a: &Number, b: &Number) -> Number {
    a.combine(b, i128::checked_add, |a, b| a + b)
}

pub(super) fn add(left: Value, right: Value) -> Outcome {
    match (left, right) {
        (Value::Null, value) | (value, Value::Null) => Ok(value),
        (Value::Number(a), Value::Number(b)) => Ok(sum(&a, &b).into()),
        (Value::String(a), Value::String(b)) if a.is_cheap_to_append_to() => {
            meter::charge_bytes(b.len());
            Ok(account_for(Value::String(a.appended(&b))))
        }
        (Value::String(a), Value::String(b)) => Ok(meter::text(a.len() + b.len(), || [&*a, &*b].concat())),
        (Value::Array(a), Value::Array(b)) => {
            meter::check_size(a.size().saturating_add(b.size()));
            meter::charge(b.len());
            // A tree is slower to add to and to read, and pays only if it saves copying far more than is added.
            let is_tree_better = a.len() > 8 * b.len();
            let mut joined = if is_tree_better { a.reopened() } else { owned(a, Array::len).into_iter().collect() };
            b.iter().for_each(|item| joined.push(item.clone()));
            Ok(account_for(joined))
        }
        (Value::Object(a), Value::Object(b)) => {
            meter::charge(b.len());
            let mut merged = a.reopened();
            b.iter().for_each(|(key, value)| merged.insert(key.clone(), value.clone()));
            Ok(account_for(merged))
        }
        (a, b) => refuse_both(&a, &b, "cannot be added"),
    }
}

/// As `+` does, without a copy of the text so far.
pub(super) fn append(text: &mut String, more: &Value) -> Outcome<()> {
    match more {
        Value::Null => {}
        Value::String(more) => {
            meter::charge_bytes(more.len());
            meter::check_size(text.len() + more.len());
            text.push_str(more);
        }
        _ => return refuse_both(&account_for(text.as_str()), more, "cannot be added"),
    }
    Ok(())
}

pub(super) fn subtract(left: Value, right: Value) -> Outcome {
    match (&left, &right) {
        (Value::Number(a), Value::Number(b)) => Ok(a.combine(b, i128::checked_sub, |a, b| a - b).into()),
        (Value::Array(a), Value::Array(b)) => {
            meter::charge(a.len().saturating_add(b.len()));
            let unwanted = BTreeSet::from_iter(b.iter());
            Ok(a.iter().filter(|item| !unwanted.contains(item)).cloned().collect())
        }
        _ => refuse_both(&left, &right, "cannot be subtracted"),
    }
}

pub(super) fn multiply(left: Value, right: Value) -> Outcome {
    match (left, right) {
        (Value::Number(a), Value::Number(b)) => Ok(a.combine(&b, i128::checked_mul, |a, b| a * b).into()),
        (Value::String(text), Value::Number(times)) | (Value::Number(times), Value::String(text)) => {
            Ok(repeat(&text, times))
        }
        (Value::Object(a), Value::Object(b)) => Ok(account_for(merge_deeply(a, &b))),
        (a, b) => refuse_both(&a, &b, "cannot be multiplied"),
    }
}

fn repeat(text: &str, times: Number) -> Value {
    if times < Number::from_int(0) {
        return Value::Null;
    }
    let times = times.as_f64() as usize;
    meter::text(text.len().saturating_mul(times), || text.repeat(times))
}

fn merge_deeply(base: Arc<Object>, over: &Object) -> Object {
    meter::charge(over.len());
    let mut merged = base.reopened();
    for (key, value) in over.iter() {
        let value = match (merged.get(key), value) {
            (Some(Value::Object(a)), Value::Object(b)) => merge_deeply(a.clone(), b).into(),
            _ => value.clone(),
        };
        merged.insert(key.clone(), value);
    }
    merged
}

pub(super) fn divide(left: Value, right: Value) -> Outcome {
    match (&left, &right) {
        (Value::Number(_), Value::Number(b)) if b.as_f64() == 0.0 => {
            refuse_both(&left, &right, "cannot be divided because the divisor is zero")
        }
        (Value::Number(a), Value::Number(b)) => Ok(a.combine(b, divide_exactly, |a, b| a / b).into()),
        (Value::String(text), Value::String(separator)) => Ok(split(text, separator)),
        _ => refuse_both(&left, &right, "cannot be divided"),
    }
}

fn divide_exactly(a: i128, b: i128) -> Option<i128> {
    (a.checked_rem(b)? == 0).then(|| a / b)
}

pub(super) fn split(text: &str, separator: &str) -> Value {
    meter::charge_bytes(text.len() + separator.len());
    if text.is_empty() || separator.is_empty() {
        text.chars().map(|letter| Value::from(letter.to_string())).collect()
    } else {
        text.split(separator).map(account_for).collect()
    }
}

pub(super) fn remainder(left: Value, right: Value) -> Outcome {
    match (&left, &right) {
        (Value::Number(_), Value::Number(_)) if is_nan(&left) || is_nan(&right) => Ok(f64::NAN.into()),
        (Value::Number(a), Value::Number(b)) => match b.truncated() {
            0 => refuse_both(&left, &right, "cannot be divided (remainder) because the divisor is zero"),
            divisor => Ok(Number::from_int(a.truncated().wrapping_rem(divisor)).into()),
        },
        _ => refuse_both(&left, &right, "cannot be divided (remainder)"),
    }
}

pub(super) fn negate(value: Value) -> Outcome {
    match value {
        Value::Number(number) => Ok(account_for(number.negated())),
        _ => refuse(&value, "cannot be negated"),
    }
}
