//! jq's `+`, `-`, `*`, `/` and `%`.

use std::collections::BTreeSet;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};
use std::sync::Arc;

use jaq_core::{Error, ValR};

use super::meter::{self, admit};
use super::owned;
use crate::value::{Number, Object, Value};

fn refuse(left: &Value, right: &Value, verb: &str) -> ValR<Value> {
    Err(Error::str(format_args!("{} and {} cannot be {verb}", left.describe(), right.describe())))
}

const BY_ZERO: &str = "divided because the divisor is zero";

impl Add for Value {
    type Output = ValR<Self>;

    fn add(self, other: Self) -> ValR<Self> {
        match (self, other) {
            (Self::Null, value) | (value, Self::Null) => Ok(value),
            (Self::Number(a), Self::Number(b)) => Ok(a.combine(&b, i128::checked_add, Add::add).into()),
            (Self::String(a), Self::String(b)) => Ok(meter::text(a.len() + b.len(), || [&*a, &*b].concat())),
            (Self::Array(a), Self::Array(b)) => {
                meter::fit(a.size().saturating_add(b.size()));
                meter::charge(b.len());
                // What it copies is a small part of the array.
                meter::charge(a.len().div_ceil(128));
                let mut joined = a.reopened();
                b.iter().for_each(|item| joined.push(item.clone()));
                Ok(admit(joined))
            }
            (Self::Object(a), Self::Object(b)) => {
                meter::charge(b.len());
                let mut merged = owned(a, |object| object.len());
                b.iter().for_each(|(key, value)| merged.insert(key.clone(), value.clone()));
                Ok(admit(merged))
            }
            (a, b) => refuse(&a, &b, "added"),
        }
    }
}

impl Sub for Value {
    type Output = ValR<Self>;

    fn sub(self, other: Self) -> ValR<Self> {
        match (&self, &other) {
            (Self::Number(a), Self::Number(b)) => Ok(a.combine(b, i128::checked_sub, Sub::sub).into()),
            (Self::Array(a), Self::Array(b)) => {
                meter::charge(a.len().saturating_add(b.len()));
                let unwanted = BTreeSet::from_iter(b.iter());
                Ok(a.iter().filter(|item| !unwanted.contains(item)).cloned().collect())
            }
            _ => refuse(&self, &other, "subtracted"),
        }
    }
}

impl Mul for Value {
    type Output = ValR<Self>;

    fn mul(self, other: Self) -> ValR<Self> {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => Ok(a.combine(&b, i128::checked_mul, Mul::mul).into()),
            (Self::String(text), Self::Number(times)) | (Self::Number(times), Self::String(text)) => {
                Ok(repeat(&text, times))
            }
            (Self::Object(a), Self::Object(b)) => Ok(admit(merge_deeply(a, &b))),
            (a, b) => refuse(&a, &b, "multiplied"),
        }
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
    let mut merged = owned(base, |object| object.len());
    for (key, value) in over.iter() {
        let value = match (merged.get(key), value) {
            (Some(Value::Object(a)), Value::Object(b)) => merge_deeply(a.clone(), b).into(),
            _ => value.clone(),
        };
        merged.insert(key.clone(), value);
    }
    merged
}

impl Div for Value {
    type Output = ValR<Self>;

    fn div(self, other: Self) -> ValR<Self> {
        match (&self, &other) {
            (Self::Number(_), Self::Number(b)) if b.as_f64() == 0.0 => refuse(&self, &other, BY_ZERO),
            (Self::Number(a), Self::Number(b)) => Ok(a.combine(b, divide_exactly, Div::div).into()),
            (Self::String(text), Self::String(separator)) => Ok(split(text, separator)),
            _ => refuse(&self, &other, "divided"),
        }
    }
}

fn divide_exactly(a: i128, b: i128) -> Option<i128> {
    (a.checked_rem(b)? == 0).then(|| a / b)
}

fn split(text: &str, separator: &str) -> Value {
    meter::touch(text.len());
    if text.is_empty() || separator.is_empty() {
        text.chars().map(|letter| Value::from(letter.to_string())).collect()
    } else {
        text.split(separator).map(admit).collect()
    }
}

impl Rem for Value {
    type Output = ValR<Self>;

    fn rem(self, other: Self) -> ValR<Self> {
        match (&self, &other) {
            (Self::Number(a), Self::Number(b)) => match a.truncated().checked_rem(b.truncated()) {
                Some(remainder) => Ok(Number::from_int(remainder).into()),
                None => refuse(&self, &other, BY_ZERO),
            },
            _ => refuse(&self, &other, "divided"),
        }
    }
}

impl Neg for Value {
    type Output = ValR<Self>;

    fn neg(self) -> ValR<Self> {
        match self {
            Self::Number(number) => Ok(admit(number.negated())),
            _ => Err(Error::str(format_args!("{} cannot be negated", self.describe()))),
        }
    }
}
