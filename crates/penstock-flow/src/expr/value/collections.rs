//! Objects, and the size and depth that they and arrays keep exact through every change.

use std::ops::Deref;
use std::sync::Arc;

use indexmap::IndexMap;

use super::{NODE_SIZE, Value};
use crate::expr::jq::meter;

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

    /// Accounts for `old` having left, where `now` is all that the collection holds.
    fn remove<'a>(&mut self, old: Self, now: impl DoubleEndedIterator<Item = &'a Value>) {
        self.size = self.size.saturating_sub(old.size);
        if old.depth == self.depth {
            self.depth = 0;
            // From the end and with an early exit, so that rewriting the items in order stays linear.
            for value in now.rev() {
                self.depth = self.depth.max(value.depth());
                if self.depth == old.depth {
                    break;
                }
            }
        }
    }

    pub fn replace<'a>(&mut self, old: Self, new: Self, now: impl DoubleEndedIterator<Item = &'a Value>) {
        if new.depth < old.depth {
            self.remove(old, now);
        } else {
            self.size = self.size.saturating_sub(old.size);
        }
        self.add(new);
    }
}

/// Keeps its keys in the order of their first insertion, which equality ignores.
#[derive(Clone, Default)]
pub struct Object {
    entries: IndexMap<Arc<str>, Value>,
    extent: Extent,
}

impl Object {
    pub(super) fn extent(&self) -> Extent {
        self.extent
    }

    /// The summed size of its keys and values.
    pub(crate) fn size(&self) -> usize {
        self.extent.size
    }

    pub fn insert(&mut self, key: Arc<str>, value: Value) {
        meter::charge_bytes(key.len());
        let (key_size, new) = (NODE_SIZE + key.len(), Extent::of(&value));
        match self.entries.insert(key, value) {
            Some(old) => self.extent.replace(Extent::of(&old), new, self.entries.values()),
            None => self.extent.add(Extent { size: key_size + new.size, ..new }),
        }
    }

    /// As [`Array::update`]. A missing key is read as null.
    pub fn update<E>(mut self, key: &Arc<str>, change: impl FnOnce(Value) -> Result<Value, E>) -> Result<Self, E> {
        meter::charge_bytes(key.len());
        let Some(slot) = self.entries.get_mut(key) else {
            self.insert(key.clone(), change(Value::Null)?);
            return Ok(self);
        };
        let old = Extent::of(slot);
        *slot = change(std::mem::take(slot))?;
        self.extent.replace(old, Extent::of(slot), self.entries.values());
        Ok(self)
    }

    fn touch_keys(&self) {
        meter::charge_bytes(self.entries.keys().map(|key| key.len()).sum());
    }

    pub(crate) fn sorted(&self) -> Vec<(&Arc<str>, &Value)> {
        self.touch_keys();
        let mut entries = Vec::from_iter(&self.entries);
        entries.sort_unstable_by_key(|entry| entry.0);
        entries
    }
}

impl Deref for Object {
    type Target = IndexMap<Arc<str>, Value>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl FromIterator<(Arc<str>, Value)> for Object {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, Value)>>(entries: I) -> Self {
        let mut object = Self::default();
        entries.into_iter().for_each(|(key, value)| object.insert(key, value));
        object
    }
}

impl IntoIterator for Object {
    type Item = (Arc<str>, Value);
    type IntoIter = indexmap::map::IntoIter<Arc<str>, Value>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        if self.len() == other.len() {
            self.touch_keys();
        }
        self.entries == other.entries
    }
}

impl Eq for Object {}
