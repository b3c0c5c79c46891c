//! The variables and filter arguments that a term can see, as a list that closures share.

use std::rc::Rc;

use crate::expr::jq::meter;
use crate::expr::jq::tree::Id;
use crate::expr::value::Value;

#[derive(Clone, Default)]
pub(super) struct Bindings(Option<Rc<Frame>>);

struct Frame {
    bound: Bound,
    outer: Bindings,
    has_only_single_filters: bool,
}

enum Bound {
    Value(Value),
    Filter(Id, Bindings),
}

impl Bindings {
    pub fn with_value(&self, value: Value) -> Self {
        self.with(Bound::Value(value), true)
    }

    /// `is_single` says that the filter has at most one result.
    pub fn with_filter(&self, filter: Id, bindings: &Self, is_single: bool) -> Self {
        self.with(Bound::Filter(filter, bindings.clone()), is_single)
    }

    fn with(&self, bound: Bound, is_single: bool) -> Self {
        let has_only_single_filters = is_single && self.has_only_single_filters();
        Self(Some(Rc::new(Frame { bound, outer: self.clone(), has_only_single_filters })))
    }

    pub fn has_only_single_filters(&self) -> bool {
        self.0.as_ref().is_none_or(|frame| frame.has_only_single_filters)
    }

    /// The bindings without the innermost `depth` of them.
    pub fn back(&self, depth: usize) -> &Self {
        if depth >= 32 {
            meter::charge(depth / 32);
        }
        (0..depth).fold(self, |bindings, _| bindings.0.as_ref().map_or(bindings, |frame| &frame.outer))
    }

    fn bound(&self, depth: usize) -> Option<&Bound> {
        self.back(depth).0.as_ref().map(|frame| &frame.bound)
    }

    pub fn value(&self, depth: usize) -> Value {
        let Some(Bound::Value(value)) = self.bound(depth) else { unreachable!("the parser saw a variable here") };
        value.clone()
    }

    pub fn filter(&self, depth: usize) -> (Id, Self) {
        let Some(Bound::Filter(id, bindings)) = self.bound(depth) else { unreachable!("the parser saw a filter here") };
        (*id, bindings.clone())
    }
}

/// In a loop, because a long pattern makes a list that is too long to drop by recursion.
impl Drop for Frame {
    fn drop(&mut self) {
        let mut outer = self.outer.0.take();
        while let Some(mut frame) = outer.and_then(Rc::into_inner) {
            outer = frame.outer.0.take();
        }
    }
}
