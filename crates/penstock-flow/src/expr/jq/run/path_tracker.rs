//! Where in its input a result was found. `path`, `del` and the assignments ask for that, and nothing else pays for it.

use std::rc::Rc;

use super::{Done, Out};
use crate::expr::jq::meter;
use crate::expr::value::Value;

/// Travels with each result: a [`Trail`] where paths are wanted, and otherwise `()`.
pub(super) trait PathTracker: Clone {
    /// Whether `value` is the one at the tracked path, and not one that was computed on the way.
    fn is_at(&self, value: &Value) -> bool;

    /// The tracker for `part`, which is under `key`.
    fn child(&self, key: impl FnOnce() -> Value, part: &Value) -> Self;

    /// Gives `out` the results of `compute`, which are new values.
    fn computing(self, out: Out<'_, Self>, compute: impl FnOnce(Out<'_, ()>) -> Done) -> Done;
}

impl PathTracker for () {
    fn is_at(&self, _: &Value) -> bool {
        true
    }

    fn child(&self, _: impl FnOnce() -> Value, _: &Value) {}

    fn computing(self, out: Out<'_, ()>, compute: impl FnOnce(Out<'_, ()>) -> Done) -> Done {
        compute(out)
    }
}

#[derive(Clone)]
pub(super) struct Trail {
    last: Option<Rc<Step>>,
    length: usize,
    found: Value,
    /// A number has no address, so only this tells a computed one from the one that was found.
    has_computed: bool,
}

struct Step {
    key: Value,
    before: Option<Rc<Step>>,
}

impl Trail {
    pub fn at_root(root: &Value) -> Self {
        Self { last: None, length: 0, found: root.clone(), has_computed: false }
    }

    pub fn keys(&self) -> Vec<Value> {
        let steps = std::iter::successors(self.last.as_deref(), |step| step.before.as_deref());
        let mut keys = Vec::from_iter(steps.map(|step| step.key.clone()));
        keys.reverse();
        meter::charge(keys.len() / 4);
        keys
    }
}

impl PathTracker for Trail {
    fn is_at(&self, value: &Value) -> bool {
        match value.address() {
            Some(address) => self.found.address() == Some(address),
            None => *value == self.found && !(self.has_computed && matches!(value, Value::Number(_))),
        }
    }

    fn child(&self, key: impl FnOnce() -> Value, part: &Value) -> Self {
        meter::check_path_length(self.length + 1);
        let last = Some(Rc::new(Step { key: key(), before: self.last.clone() }));
        Self { last, length: self.length + 1, found: part.clone(), has_computed: false }
    }

    fn computing(self, out: Out<'_, Self>, compute: impl FnOnce(Out<'_, ()>) -> Done) -> Done {
        compute(&mut |value, ()| out(value, Self { has_computed: true, ..self.clone() }))
    }
}
