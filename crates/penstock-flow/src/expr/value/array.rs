//! Arrays in which a change costs what it changes.
//!
//! A loop changes an array that the task's input still holds, and a copy at every pass would take quadratic time. So a
//! long array that is changed while it is shared becomes a tree of blocks, and shares all those that stay the same.

use std::cmp::Ordering;
use std::mem::take;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use super::Value;
use super::extent::Extent;
use crate::expr::bounds::Bounds;
use crate::expr::jq::meter;

/// The most items or blocks that are copied for a change.
const WIDTH: usize = 32;
/// Far more than any array needs. It bounds the recursion on a damaged snapshot.
const MAX_HEIGHT: usize = 64;

#[derive(Clone, Default)]
pub struct Array {
    /// Its items or, in a tree, its blocks: arrays that together have its items.
    nodes: Vec<Value>,
    tree: Option<Box<Tree>>,
    extent: Extent,
}

struct Tree {
    len: usize,
    height: usize,
    /// All its items, once they have been asked for together.
    joined: OnceLock<Vec<Value>>,
}

impl Clone for Tree {
    fn clone(&self) -> Self {
        Self { joined: OnceLock::new(), ..*self }
    }
}

fn block(node: &Value) -> Option<&Array> {
    if let Value::Array(block) = node { Some(block) } else { None }
}

/// A block that can be changed. A long one that is shared is first divided, so that only one part of it is copied at the next.
fn block_mut(node: &mut Value) -> Option<&mut Array> {
    let Value::Array(block) = node else { return None };
    if Arc::strong_count(block) > 1 && block.nodes.len() > WIDTH {
        *block = block.divided().into();
    }
    Some(Arc::make_mut(block))
}

/// The part of a range that is in a block of `len` items from `start`, counted from the block's first item.
fn overlap(range: &Range<usize>, start: usize, len: usize) -> Range<usize> {
    range.start.saturating_sub(start).min(len)..range.end.saturating_sub(start).min(len)
}

impl Array {
    fn of_blocks(nodes: Vec<Value>) -> Self {
        let (mut len, mut height, mut extent) = (0usize, 1, Extent::default());
        for block in nodes.iter().filter_map(block) {
            (len, height) = (len.saturating_add(block.len()), height.max(block.height() + 1));
            extent.add(block.extent);
        }
        Self { nodes, tree: Some(Tree { len, height, joined: OnceLock::new() }.into()), extent }
    }

    /// The reverse of [`Self::blocks`]. It gives `None` for values that no array has as its blocks.
    pub(super) fn from_blocks(mut blocks: Vec<Value>) -> Option<Self> {
        blocks.retain(|node| block(node).is_none_or(|block| !block.is_empty()));
        let array = blocks.iter().all(|node| block(node).is_some()).then(|| Self::of_blocks(blocks))?;
        // The pieces of a text weigh more than the text.
        let is_possible = array.height() <= MAX_HEIGHT && array.size() <= 2 * Bounds::HIGHEST.value;
        is_possible.then(|| if array.nodes.len() > WIDTH { array.divided() } else { array })
    }

    pub(super) fn blocks(&self) -> Option<&[Value]> {
        self.tree.is_some().then_some(&self.nodes)
    }

    /// What it holds in memory: its items or blocks, and the number of items that it has copied out of those.
    pub(super) fn held(&self) -> (&[Value], usize) {
        (&self.nodes, self.tree.as_ref().and_then(|tree| tree.joined.get()).map_or(0, Vec::len))
    }

    /// An equal tree, in which no array has more than [`WIDTH`] of its nodes.
    fn divided(&self) -> Self {
        meter::charge(self.nodes.len() / 8);
        let of = |nodes: &[Value]| match self.tree {
            Some(_) => Self::of_blocks(nodes.to_vec()),
            None => nodes.iter().cloned().collect(),
        };
        let whole = Self::of_blocks(self.nodes.chunks(WIDTH).map(|nodes| of(nodes).into()).collect());
        if whole.nodes.len() > WIDTH { whole.divided() } else { whole }
    }

    /// An equal array that can be changed. Its cost does not depend on the length.
    pub(crate) fn reopened(self: Arc<Self>) -> Self {
        Arc::try_unwrap(self).unwrap_or_else(|shared| {
            meter::charge(shared.nodes.len().min(WIDTH) / 8);
            if shared.nodes.len() > WIDTH { Self::of_blocks(vec![Value::Array(shared)]) } else { Self::clone(&shared) }
        })
    }

    pub fn len(&self) -> usize {
        self.tree.as_ref().map_or(self.nodes.len(), |tree| tree.len)
    }

    /// The slice has this too, but would first join the blocks.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn height(&self) -> usize {
        self.tree.as_ref().map_or(0, |tree| tree.height)
    }

    pub(super) fn extent(&self) -> Extent {
        self.extent
    }

    /// The summed size of its items.
    pub fn size(&self) -> usize {
        self.extent.size
    }

    /// In a tree: the block that has an item, and the item's index there.
    fn locate(&self, mut index: usize) -> Option<(usize, usize)> {
        for (at, block) in self.nodes.iter().filter_map(block).enumerate() {
            match index.checked_sub(block.len()) {
                Some(later) => index = later,
                None => return Some((at, index)),
            }
        }
        None
    }

    pub fn item(&self, index: usize) -> Option<&Value> {
        if self.tree.is_none() {
            return self.nodes.get(index);
        }
        self.locate(index).and_then(|(at, index)| block(&self.nodes[at])?.item(index))
    }

    /// Gives the items within a range in order, a run at a time, and keeps no copy of them.
    pub(super) fn for_runs(&self, range: Range<usize>, visit: &mut impl FnMut(&[Value])) {
        let Some(blocks) = self.blocks() else { return visit(&self.nodes[range]) };
        let mut start = 0;
        for block in blocks.iter().filter_map(block) {
            let within = overlap(&range, start, block.len());
            start += block.len();
            if !within.is_empty() {
                block.for_runs(within, visit);
            }
        }
    }

    fn copy_of(&self, range: Range<usize>) -> Vec<Value> {
        meter::charge(range.len() / 8);
        let mut items = Vec::with_capacity(range.len());
        self.for_runs(range, &mut |run| items.extend_from_slice(run));
        items
    }

    pub fn push(&mut self, item: Value) {
        if let Some(next) = self.try_push(item) {
            *self = Self::of_blocks(vec![take(self).into(), next]);
        }
    }

    /// A tree that is full gives the item back, in a block that is to follow it.
    fn try_push(&mut self, item: Value) -> Option<Value> {
        let added = Extent::of(&item);
        let Some(tree) = &mut self.tree else {
            self.nodes.push(item);
            self.extent.add(added);
            return None;
        };
        let has_room = |last: &&mut Value| block(last).is_some_and(|it| it.tree.is_some() || it.len() < WIDTH);
        let next = match self.nodes.last_mut().filter(has_room).and_then(block_mut) {
            Some(last) => last.try_push(item),
            None => Some(Value::array([item])),
        };
        if let Some(next) = next {
            // The last block grows as high as the others before another follows it, which keeps the tree balanced.
            match self.nodes.pop_if(|last| block(last).is_some_and(|last| last.height() + 1 < tree.height)) {
                Some(last) => self.nodes.push(Self::of_blocks(vec![last, next]).into()),
                None if self.nodes.len() < WIDTH => self.nodes.push(next),
                None => return Some(next),
            }
        }
        (tree.len, tree.joined) = (tree.len + 1, OnceLock::new());
        self.extent.add(added);
        None
    }

    /// Replaces the item at `index` with what `change` makes of it.
    /// The item is moved out meanwhile, so that an unshared one can be changed in place.
    pub fn update<E>(&mut self, index: usize, change: &mut dyn FnMut(Value) -> Result<Value, E>) -> Result<(), E> {
        while self.len() <= index {
            self.push(Value::Null);
        }
        if self.tree.is_none() {
            let old = Extent::of(&self.nodes[index]);
            self.nodes[index] = change(take(&mut self.nodes[index]))?;
            self.extent = self.extent.replaced(old, Extent::of(&self.nodes[index]), self.nodes.iter().rev());
        } else if let Some((at, index)) = self.locate(index) {
            block_mut(&mut self.nodes[at]).map_or(Ok(()), |block| block.update(index, change))?;
            *self = Self::of_blocks(take(&mut self.nodes));
        }
        Ok(())
    }

    /// The range must be within the array, here and in [`Self::slice`].
    pub(crate) fn remove(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        } else if self.tree.is_none() {
            meter::charge(self.nodes.len() / 8);
            self.nodes.drain(range);
            return *self = take(&mut self.nodes).into_iter().collect();
        }
        let mut start = 0;
        self.nodes.retain_mut(|node| {
            let len = block(node).map_or(0, Self::len);
            let within = overlap(&range, start, len);
            start += len;
            let stays = within.len() < len;
            if let Some(block) = Some(node).filter(|_| stays && !within.is_empty()).and_then(block_mut) {
                block.remove(within);
            }
            stays
        });
        *self = match &self.nodes[..] {
            [Value::Array(only)] if only.nodes.len() <= WIDTH => Self::clone(only),
            _ => Self::of_blocks(take(&mut self.nodes)),
        };
    }

    pub(crate) fn slice(self: Arc<Self>, range: Range<usize>) -> Self {
        let len = self.len();
        if range.len() <= WIDTH.max(len / 2) {
            return self.copy_of(range).into_iter().collect();
        }
        let mut slice = self.reopened();
        slice.remove(range.end..len);
        slice.remove(0..range.start);
        slice
    }
}

impl Deref for Array {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        let Some(tree) = &self.tree else { return &self.nodes };
        if let [Value::Array(only)] = &self.nodes[..] {
            return only;
        }
        tree.joined.get_or_init(|| self.copy_of(0..tree.len))
    }
}

impl FromIterator<Value> for Array {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        let (nodes, mut extent) = (Vec::from_iter(items), Extent::default());
        nodes.iter().for_each(|item| extent.add(Extent::of(item)));
        Self { nodes, tree: None, extent }
    }
}

impl IntoIterator for Array {
    type Item = Value;
    type IntoIter = std::vec::IntoIter<Value>;

    fn into_iter(self) -> Self::IntoIter {
        let items = if self.tree.is_some() { self.to_vec() } else { self.nodes };
        items.into_iter()
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && **self == **other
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
