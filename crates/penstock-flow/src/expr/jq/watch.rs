//! Notices when an expression asks one object, its `$secrets`, for a key that is not there.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::expr::value::Value;

thread_local! {
    static WATCHED: Cell<Option<usize>> = const { Cell::new(None) };
    static MISSED: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// Also gives the first key that `evaluate` missed.
pub(crate) fn watching<T>(object: &Value, evaluate: impl FnOnce() -> T) -> (T, Option<Arc<str>>) {
    // An evaluation that was abandoned may have left one.
    MISSED.take();
    WATCHED.set(object.address());
    let result = evaluate();
    WATCHED.set(None);
    (result, MISSED.take())
}

pub(super) fn miss(object: &Value, key: &str) -> Value {
    if WATCHED.get() == object.address() {
        MISSED.with_borrow_mut(|missed| _ = missed.get_or_insert_with(|| key.into()));
    }
    Value::Null
}
