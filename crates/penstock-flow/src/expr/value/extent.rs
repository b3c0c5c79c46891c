//! The size and depth that arrays and objects keep exact through every change.

use super::Value;

/// The summed size and the greatest depth of a collection's contents.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub size: usize,
    pub depth: usize,
}

impl Extent {
    /// Far above any limit, and low enough that sums of shared parts cannot overflow.
    const CEILING: usize = usize::MAX / 4;

    pub fn of(value: &Value) -> Self {
        Self { size: value.size(), depth: value.depth() }
    }

    pub fn add(&mut self, other: Self) {
        self.size = (self.size + other.size).min(Self::CEILING);
        self.depth = self.depth.max(other.depth);
    }

    /// With `new` in the place of `old`. `values` is all that the collection now holds, and is read only if the deepest
    /// value may have gone. It begins at the end, so that rewriting the items in order stays linear.
    pub fn replaced<'a>(mut self, old: Self, new: Self, values: impl Iterator<Item = &'a Value>) -> Self {
        self.size = self.size.saturating_sub(old.size);
        if new.depth < old.depth && old.depth == self.depth {
            self.depth = 0;
            for value in values {
                self.depth = self.depth.max(value.depth());
                if self.depth == old.depth {
                    break;
                }
            }
        }
        self.add(new);
        self
    }
}
