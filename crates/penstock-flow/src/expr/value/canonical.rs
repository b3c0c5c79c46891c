//! The forms of a value from which stored hashes are derived. Stores hold those hashes, so these must never change.
//!
//! Stores of format 1 were written when every number was an integer of 64 bits or a double. A number that such a
//! double prints as keeps the form that it had then, however it is spelt now: `0.50` is `0.5`, and `1.0` is `1`.

use sha2::{Digest, Sha256};

use super::{Number, Value};

impl Number {
    /// The same value without needless digits.
    pub fn canonical(&self) -> Self {
        let rounded = self.rounded();
        if rounded == *self {
            return rounded;
        }
        self.decimal().and_then(|exact| Self::parse(&exact.to_string())).unwrap_or(rounded)
    }

    /// As [`Self::canonical`], except that an integer of 64 bits has one form even where a double is equal to it.
    pub(crate) fn hashed(&self) -> Self {
        let integer = self.with_integer_spelling();
        if integer.as_literal().is_none() { integer } else { self.canonical() }
    }

    /// Whether it is a double beyond the integers of 64 bits, and so may be a longer integer that was rounded.
    fn has_lost_digits(&self) -> bool {
        self.as_literal().is_none() && self.as_int().is_none() && self.as_f64().abs() >= i64::MAX as f64
    }
}

impl Value {
    /// The JSON that identifies a definition or a filter.
    pub fn to_canonical_json(&self) -> String {
        self.map_numbers(&Number::canonical).to_json()
    }

    /// Equal values hash alike, whatever the order of their keys and the spelling of their numbers.
    pub(crate) fn hash_into(&self, hash: &mut Sha256) {
        self.hash_with(Number::hashed, hash);
    }

    /// The hash that it has in a store of format 1, where its numbers were rounded.
    pub fn hash_rounded_into(&self, hash: &mut Sha256) {
        self.hash_with(Number::rounded, hash);
    }

    fn hash_with(&self, form: fn(&Number) -> Number, hash: &mut Sha256) {
        match self {
            Self::Array(items) => {
                hash.update("[");
                items.iter().for_each(|item| item.hash_with(form, hash));
            }
            Self::Object(object) => {
                hash.update("{");
                for (key, value) in object.sorted() {
                    Self::from(key.clone()).hash_with(form, hash);
                    value.hash_with(form, hash);
                }
            }
            Self::Number(number) => hash.update(form(number).to_string()),
            scalar => hash.update(scalar.to_json()),
        }
        hash.update(";");
    }

    /// Whether an instance of format 1 that expects this correlation value takes an event with `found`.
    ///
    /// They must be equal, unless the instance holds an id that was rounded before it was stored. No event has that
    /// id, so the instance takes one that rounds to it, as it would have when it was stored.
    pub fn correlates_with(&self, found: &Self) -> bool {
        match (self, found) {
            (Self::Number(ours), Self::Number(theirs)) if ours.has_lost_digits() => {
                ours == theirs || *ours == theirs.rounded()
            }
            (Self::Array(ours), Self::Array(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs.iter()).all(|(a, b)| a.correlates_with(b))
            }
            (Self::Object(ours), Self::Object(theirs)) => {
                ours.len() == theirs.len()
                    && ours.iter().all(|(key, a)| theirs.get(key).is_some_and(|b| a.correlates_with(b)))
            }
            _ => self == found,
        }
    }
}
