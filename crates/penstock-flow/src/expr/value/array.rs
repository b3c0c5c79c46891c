//! Arrays that know their size and depth, and that a loop can append to in linear time.

use std::cmp::Ordering;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::Value;
use super::collections::Extent;

/// From this size an array that is shared is appended to without a copy.
const BLOCK: usize = 4 << 10;

/// A loop that collects appends to an array that the task's input still holds. Copying that at every pass would take
/// quadratic time, so such an array shares its beginning with the one that it came from.
#[derive(Default)]
pub struct Array {
    /// Arrays whose items come before its own.
    blocks: Option<Arc<Blocks>>,
    items: Vec<Value>,
    /// With blocks, all its items, once they have been asked for.
    joined: OnceLock<Box<[Value]>>,
    extent: Extent,
}

struct Blocks {
    /// An array of arrays, none of which has blocks itself.
    arrays: Value,
    len: usize,
    extent: Extent,
}

impl Clone for Array {
    fn clone(&self) -> Self {
        Self { blocks: None, items: self.to_vec(), joined: OnceLock::new(), extent: self.extent }
    }
}

impl Array {
    /// `None` unless `arrays` is as [`Self::pieces`] gives it.
    pub(crate) fn from_pieces(arrays: Value, items: Vec<Value>) -> Option<Self> {
        let (mut len, mut extent) = (0, Extent::default());
        for block in arrays.as_array()? {
            let Value::Array(block) = block else { return None };
            len += block.blocks.is_none().then(|| block.len())?;
            extent.add(block.extent);
        }
        let mut array = Self { blocks: Some(Blocks { arrays, len, extent }.into()), extent, ..Self::default() };
        items.into_iter().for_each(|item| array.push(item));
        Some(array)
    }

    /// If it has blocks: the array of them, and the items that follow.
    pub(crate) fn pieces(&self) -> Option<(&Value, &[Value])> {
        self.blocks.as_ref().map(|blocks| (&blocks.arrays, self.items.as_slice()))
    }

    /// Its equal, to be appended to, at a cost that hardly depends on its length.
    pub(crate) fn reopened(self: Arc<Self>) -> Self {
        let shared = match Arc::try_unwrap(self) {
            Ok(array) => return array,
            Err(shared) => shared,
        };
        let Self { blocks, items, extent, .. } = &*shared;
        if extent.size - blocks.as_ref().map_or(0, |blocks| blocks.extent.size) < BLOCK {
            return Self { blocks: blocks.clone(), items: items.clone(), joined: OnceLock::new(), extent: *extent };
        }
        let arrays = match blocks {
            None => Value::array([Value::Array(shared.clone())]),
            Some(blocks) => {
                let earlier = blocks.arrays.as_array().unwrap_or_default().iter().cloned();
                Value::array(earlier.chain([Value::array(items.iter().cloned())]))
            }
        };
        let blocks = Blocks { arrays, len: shared.len(), extent: *extent };
        Self { blocks: Some(blocks.into()), extent: *extent, ..Self::default() }
    }

    #[expect(clippy::len_without_is_empty, reason = "the slice has that")]
    pub fn len(&self) -> usize {
        self.blocks.as_ref().map_or(0, |blocks| blocks.len) + self.items.len()
    }

    fn without_blocks(self) -> Self {
        if self.blocks.is_some() { self.clone() } else { self }
    }

    pub(super) fn extent(&self) -> Extent {
        self.extent
    }

    /// The summed size of its items.
    pub fn size(&self) -> usize {
        self.extent.size
    }

    pub fn push(&mut self, item: Value) {
        self.extent.add(Extent::of(&item));
        self.items.push(item);
        self.joined.take();
    }

    /// Replaces the item at `index` with what `change` makes of it.
    /// The item is moved out meanwhile, so that an unshared one can be changed in place.
    pub fn update<E>(mut self, index: usize, change: impl FnOnce(Value) -> Result<Value, E>) -> Result<Self, E> {
        self = self.without_blocks();
        while self.items.len() <= index {
            self.push(Value::Null);
        }
        let old = Extent::of(&self.items[index]);
        self.items[index] = change(std::mem::take(&mut self.items[index]))?;
        self.extent.replace(old, Extent::of(&self.items[index]), self.items.iter());
        Ok(self)
    }
}

impl Deref for Array {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        let Some(blocks) = &self.blocks else { return &self.items };
        self.joined.get_or_init(|| {
            crate::expr::jq::meter::charge(self.len() / 8);
            let arrays = blocks.arrays.as_array().unwrap_or_default().iter().filter_map(Value::as_array);
            arrays.flatten().chain(&self.items).cloned().collect()
        })
    }
}

impl FromIterator<Value> for Array {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        let (items, mut extent) = (Vec::from_iter(items), Extent::default());
        items.iter().for_each(|item| extent.add(Extent::of(item)));
        Self { items, extent, ..Self::default() }
    }
}

impl IntoIterator for Array {
    type Item = Value;
    type IntoIter = std::vec::IntoIter<Value>;

    fn into_iter(self) -> Self::IntoIter {
        self.without_blocks().items.into_iter()
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Array {}

impl Ord for Array {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl PartialOrd for Array {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
