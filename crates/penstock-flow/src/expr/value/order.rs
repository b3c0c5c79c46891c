//! Equality and jq's order. Within an expression both count as work, since a loop may compare large values.

use std::cmp::Ordering;

use super::{Object, Value};
use crate::expr::jq::meter;

impl Value {
    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Bool(false) => 1,
            Self::Bool(true) => 2,
            Self::Number(_) => 3,
            Self::String(_) => 4,
            Self::Array(_) => 5,
            Self::Object(_) => 6,
        }
    }
}

/// For one level: the contents are charged as they are reached.
fn charge(a: &Value, b: &Value) {
    match (a, b) {
        (Value::String(a), Value::String(b)) => meter::charge_bytes(a.len().min(b.len())),
        (Value::Array(a), Value::Array(b)) => meter::charge(1 + a.len().min(b.len()) / 8),
        (Value::Object(a), Value::Object(b)) => meter::charge(1 + a.len().min(b.len()) / 4),
        _ => {}
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        charge(self, other);
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a == b,
            (Self::String(a), Self::String(b)) => a.len() == b.len() && **a == **b,
            (Self::Array(a), Self::Array(b)) => a == b,
            (Self::Object(a), Self::Object(b)) => a == b,
            _ => self.rank() == other.rank(),
        }
    }
}

impl Eq for Value {}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        charge(self, other);
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.cmp(b),
            (Self::String(a), Self::String(b)) => (**a).cmp(b),
            (Self::Array(a), Self::Array(b)) => a.cmp(b),
            (Self::Object(a), Self::Object(b)) => a.cmp(b),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Object {
    fn cmp(&self, other: &Self) -> Ordering {
        // A comparison with `{}` must not sort the other's keys.
        if self.is_empty() || other.is_empty() {
            return self.len().cmp(&other.len());
        }
        meter::charge(self.len().max(other.len()) / 4);
        let (ours, theirs) = (self.sorted(), other.sorted());
        let by_keys = ours.iter().map(|entry| entry.0).cmp(theirs.iter().map(|entry| entry.0));
        by_keys.then_with(|| ours.iter().map(|entry| entry.1).cmp(theirs.iter().map(|entry| entry.1)))
    }
}

impl PartialOrd for Object {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
