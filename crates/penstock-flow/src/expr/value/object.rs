//! Objects in which a change costs what it changes.
//!
//! An object with many keys that is changed while it is shared is not copied. The changes go in a layer over it, which is
//! copied instead. When that has grown, another layer goes over it, and layers of like size are merged. So there are few
//! layers, and each change is copied only a few times.

use std::mem::take;
use std::sync::{Arc, OnceLock};

use super::entries::Entries;
use super::extent::Extent;
use super::{NODE_SIZE, Value};
use crate::expr::jq::meter;

/// The most changes or keys that are copied for one more change.
const WIDTH: usize = 32;
/// A layer is merged into one that is not so many times as large.
const GROWTH: usize = 4;
/// Far more than any object needs. It bounds the recursion on a damaged snapshot.
const MAX_LAYERS: usize = 64;

/// Keeps its keys in the order of their first insertion, which equality ignores.
#[derive(Clone, Default)]
pub struct Object {
    /// All its entries or, in a layer, those that are set there.
    own: Entries,
    layer: Option<Box<Layer>>,
    extent: Extent,
}

struct Layer {
    base: Arc<Object>,
    /// The keys that were taken from the base. One that was set again since has a new place in the order.
    removed: Entries,
    len: usize,
    /// Of the entries that its bases hold, and that it has replaced or removed.
    superseded: Extent,
    /// All its entries, once they have been asked for together.
    joined: OnceLock<Entries>,
}

impl Clone for Layer {
    fn clone(&self) -> Self {
        Self { base: self.base.clone(), removed: self.removed.clone(), joined: OnceLock::new(), ..*self }
    }
}

fn entry_extent(key: &str, value: &Value) -> Extent {
    Extent { size: NODE_SIZE + key.len() + value.size(), depth: value.depth() }
}

impl Object {
    fn over(base: Arc<Self>) -> Self {
        let (len, superseded, extent) = (base.len(), base.superseded(), base.extent);
        let layer = Layer { base, removed: Entries::default(), len, superseded, joined: OnceLock::new() };
        Self { own: Entries::default(), layer: Some(layer.into()), extent }
    }

    fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |object| Some(&object.layer.as_ref()?.base))
    }

    fn removed(&self) -> &[(Arc<str>, Value)] {
        self.layer.as_ref().map_or(&[], |layer| layer.removed.list())
    }

    fn superseded(&self) -> Extent {
        self.layer.as_ref().map(|layer| layer.superseded).unwrap_or_default()
    }

    fn own_count(&self) -> usize {
        self.own.list().len() + self.removed().len()
    }

    /// Drops the layers if they keep much that the object no longer has. Limits go by an object's size and depth, so what
    /// it keeps must be far smaller than that, and no deeper.
    pub(super) fn compacted(self) -> Self {
        let Extent { size, depth } = self.superseded();
        if size <= self.size() / 4 && depth <= self.extent.depth {
            return self;
        }
        Self { own: self.join(), layer: None, extent: self.extent }
    }

    /// An equal object that can be changed. On average its cost does not depend on the number of keys.
    pub(crate) fn reopened(self: Arc<Self>) -> Self {
        let mut top = match Arc::try_unwrap(self) {
            Ok(object) => return object,
            Err(shared) if shared.own_count() <= WIDTH => {
                meter::charge(shared.own_count() / 8);
                return Self::clone(&shared);
            }
            Err(shared) => shared,
        };
        while let Some(layer) = top.layer.as_ref().filter(|it| it.base.own_count() < GROWTH * top.own_count()) {
            meter::charge(layer.base.own_count() / 8 + top.own_count());
            let mut merged = Self::clone(&layer.base);
            merged.remove_all(top.removed().iter().map(|(key, _)| key.clone()));
            for (key, value) in top.own.list() {
                merged.insert(key.clone(), value.clone());
            }
            top = merged.into();
        }
        Self::over(top)
    }

    /// Of a layer: its base, an array of the keys that it has removed, and then each of its own keys followed by its value.
    pub(super) fn as_layer(&self) -> Option<Vec<Value>> {
        let base = Value::Object(self.layer.as_ref()?.base.clone());
        let removed = Value::array(self.removed().iter().map(|(key, _)| key.clone().into()));
        Some([base, removed].into_iter().chain(self.own_pairs()).collect())
    }

    /// The reverse of [`Self::as_layer`]. It gives `None` for values of another shape.
    pub(super) fn from_layer(values: &[Value]) -> Option<Self> {
        let [Value::Object(base), Value::Array(removed), own @ ..] = values else { return None };
        let mut object = Some(Self::over(base.clone())).filter(|it| it.layers().count() <= MAX_LAYERS)?;
        object.remove_all(removed.iter().filter_map(Value::as_str).map(Arc::from));
        object.with_pairs(own)
    }

    pub(super) fn own_pairs(&self) -> impl Iterator<Item = Value> {
        self.own.list().iter().flat_map(|(key, value)| [key.clone().into(), value.clone()])
    }

    pub(super) fn with_pairs(mut self, keys_and_values: &[Value]) -> Option<Self> {
        for pair in keys_and_values.chunks(2) {
            let [Value::String(key), value] = pair else { return None };
            self.insert(key.shared(), value.clone());
        }
        Some(self)
    }

    /// What it holds in memory: its own entries, its base, and the number of entries that it has copied out of that.
    pub(super) fn held(&self) -> (&Entries, Option<Value>, usize) {
        let base = self.layer.as_ref().map(|layer| Value::Object(layer.base.clone()));
        let joined = self.layer.as_ref().and_then(|layer| layer.joined.get()).map_or(0, |it| it.list().len());
        (&self.own, base, joined)
    }

    fn join(&self) -> Entries {
        let Some(layer) = &self.layer else {
            meter::charge(self.len() / 8);
            return self.own.clone();
        };
        meter::charge(self.own_count() / 4);
        let mut entries = layer.base.join();
        if !self.removed().is_empty() {
            entries.retain(|key| layer.removed.get(key).is_none());
        }
        for (key, value) in self.own.list() {
            entries.insert(key.clone(), value.clone());
        }
        entries
    }

    fn entries(&self) -> &Entries {
        self.layer.as_ref().map_or(&self.own, |layer| layer.joined.get_or_init(|| self.join()))
    }

    pub(super) fn extent(&self) -> Extent {
        self.extent
    }

    /// The summed size of its keys and values.
    pub(crate) fn size(&self) -> usize {
        self.extent.size
    }

    pub fn len(&self) -> usize {
        self.layer.as_ref().map_or(self.own.list().len(), |layer| layer.len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.own.get(key).or_else(|| self.get_from_base(key))
    }

    fn get_from_base(&self, key: &str) -> Option<&Value> {
        self.layer.as_ref().filter(|layer| layer.removed.get(key).is_none())?.base.get(key)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Arc<str>, &Value)> + ExactSizeIterator + Clone {
        self.entries().list().iter().map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Arc<str>> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// Accounts for entries that have changed, gone or come. Those that are not there have no extent.
    fn note_change(&mut self, old: Extent, new: Extent, len: usize) {
        let keys = self.layers().flat_map(|layer| layer.own.list().iter().rev()).inspect(|_| meter::charge(1));
        self.extent = self.extent.replaced(old, new, keys.filter_map(|(key, _)| self.get(key)));
        if let Some(layer) = &mut self.layer {
            (layer.len, layer.joined) = (len, OnceLock::new());
        }
    }

    /// Notes that the base's entry for a key no longer counts, and gives its value.
    fn supersede(&mut self, key: &str) -> Option<Value> {
        let old = self.get_from_base(key)?.clone();
        self.layer.as_mut()?.superseded.add(entry_extent(key, &old));
        Some(old)
    }

    pub fn insert(&mut self, key: Arc<str>, value: Value) {
        let (new, key_size, len) = (entry_extent(&key, &value), NODE_SIZE + key.len(), self.len());
        let in_base = if self.layer.is_some() && self.own.get(&key).is_none() { self.supersede(&key) } else { None };
        let old = self.own.insert(key, value).or(in_base).as_ref().map(Extent::of);
        let old = old.map(|old| Extent { size: key_size + old.size, ..old });
        self.note_change(old.unwrap_or_default(), new, len + usize::from(old.is_none()));
    }

    /// As [`super::Array::update`]. A missing key is read as null.
    pub fn update<E>(&mut self, key: &Arc<str>, change: &mut dyn FnMut(Value) -> Result<Value, E>) -> Result<(), E> {
        let Some(slot) = self.own.get_mut(key) else {
            let new = change(self.get_from_base(key).cloned().unwrap_or_default())?;
            self.insert(key.clone(), new);
            return Ok(());
        };
        let old = entry_extent(key, slot);
        *slot = change(take(slot))?;
        let new = entry_extent(key, slot);
        self.note_change(old, new, self.len());
        Ok(())
    }

    pub(crate) fn remove_all(&mut self, keys: impl Iterator<Item = Arc<str>>) {
        let (mut gone, mut has_own, len) = (Entries::default(), false, self.len());
        for key in keys {
            let Some(value) = self.get(&key).cloned() else { continue };
            let is_own = self.own.get(&key).is_some();
            if !is_own {
                self.supersede(&key);
            }
            if let Some(layer) = self.layer.as_mut().filter(|layer| layer.base.contains_key(&key)) {
                layer.removed.insert(key.clone(), Value::Null);
            }
            has_own |= is_own;
            gone.insert(key, value);
        }
        if has_own {
            meter::charge(self.own.list().len() / 8);
            self.own.retain(|key| gone.get(key).is_none());
        }
        let mut old = Extent::default();
        for (key, value) in gone.list() {
            old.add(entry_extent(key, value));
        }
        self.note_change(old, Extent::default(), len - gone.list().len());
    }

    fn touch_keys(&self) {
        meter::charge_bytes(self.keys().map(|key| key.len()).sum());
    }

    pub(crate) fn sorted(&self) -> Vec<(&Arc<str>, &Value)> {
        self.touch_keys();
        let mut entries = Vec::from_iter(self.iter());
        entries.sort_unstable_by_key(|entry| entry.0);
        entries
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
    type IntoIter = std::vec::IntoIter<(Arc<str>, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        let entries = if self.layer.is_some() { self.join() } else { self.own };
        entries.into_list().into_iter()
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        if self.len() != other.len() {
            return false;
        }
        self.touch_keys();
        self.iter().all(|(key, value)| other.get(key) == Some(value))
    }
}

impl Eq for Object {}
