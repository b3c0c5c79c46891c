//! How much of what expressions have made is still in memory.
//!
//! A value has no hook for when it is dropped. So each large one is noted by a weak reference, and those that are
//! left are weighed whenever enough steps have passed to have made the limit's worth.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use crate::expr::value::{Array, Literal, Object, Pieces, Text, Value, weight};

/// A smaller value counts only as a part of a larger one.
const NOTED: usize = 512;

enum Made {
    Number(Weak<Literal>),
    Text(Weak<str>),
    Pieces(Weak<Pieces>),
    Array(Weak<Array>),
    Object(Weak<Object>),
}

impl Made {
    fn value(&self) -> Option<Value> {
        match self {
            Self::Number(literal) => literal.upgrade().map(|literal| Value::Number(literal.into())),
            Self::Text(text) => text.upgrade().map(Value::from),
            Self::Pieces(text) => text.upgrade().map(|text| Value::String(Text::Pieces(text))),
            Self::Array(array) => array.upgrade().map(Value::Array),
            Self::Object(object) => object.upgrade().map(Value::Object),
        }
    }
}

#[derive(Default)]
struct Notes {
    made: Vec<Made>,
    /// A weak reference keeps a string's bytes from being freed, so the dead are cleared out once this grows.
    pinned: usize,
}

thread_local! {
    static NOTES: RefCell<Notes> = RefCell::default();
    /// The bytes in collections that are still being filled.
    static UNFINISHED: Cell<usize> = const { Cell::new(0) };
}

/// False if it is too small.
pub(super) fn note(value: &Value) -> bool {
    let (made, pinned) = match value {
        _ if value.size() < NOTED => return false,
        Value::Number(number) => match number.as_literal() {
            Some(literal) => (Made::Number(Arc::downgrade(literal)), NOTED),
            None => return false,
        },
        Value::String(Text::Whole(text)) => (Made::Text(Arc::downgrade(text)), text.len()),
        Value::String(Text::Pieces(text)) => (Made::Pieces(Arc::downgrade(text)), NOTED),
        Value::Array(array) => (Made::Array(Arc::downgrade(array)), NOTED),
        Value::Object(object) => (Made::Object(Arc::downgrade(object)), NOTED),
        _ => return false,
    };
    NOTES.with_borrow_mut(|notes| {
        notes.made.push(made);
        notes.pinned += pinned;
        if notes.pinned > (1 << 20) + notes.made.len() * NOTED / 4 {
            notes.made.retain(|made| made.value().is_some());
            notes.pinned = 0;
        }
    });
    true
}

pub(super) fn total() -> usize {
    let values: Vec<Value> = NOTES.with_borrow(|notes| notes.made.iter().filter_map(Made::value).collect());
    weight(&values) + UNFINISHED.get()
}

pub(super) fn forget() {
    NOTES.take();
}

/// Counts a collection while it is filled.
#[derive(Default)]
pub(super) struct Filling(usize);

impl Filling {
    pub fn add(&mut self, item: &Value) {
        let size = if item.size() < NOTED { item.size() } else { Value::Null.size() };
        self.0 += size;
        UNFINISHED.set(UNFINISHED.get() + size);
    }
}

impl Drop for Filling {
    fn drop(&mut self) {
        UNFINISHED.set(UNFINISHED.get() - self.0);
    }
}
