//! A count for each of many ids, such as how often each task has been undone.
//!
//! The counts are the leaves of a tree of small values. Changing one copies only the nodes above it, so a snapshot finds
//! the rest already stored, however many there are.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::expr::value::Value;

/// Each level of the tree takes so many bits of an id. Ids are hashes, so the tree stays even.
const BITS: u32 = 2;
const BRANCHES: usize = 1 << BITS;
const LEAF_CAPACITY: usize = 8;

/// A node is an array of nodes, or a leaf: an object whose keys are the ids, in order. So equal counts make equal trees.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Counts {
    pub tree: Option<Value>,
}

fn branch_of(id: Uuid, depth: u32) -> usize {
    id.as_u128().rotate_right(BITS * depth) as usize % BRANCHES
}

fn count_of(value: &Value) -> Option<u32> {
    value.as_number()?.as_int()?.try_into().ok()
}

fn gather(node: &Value, entries: &mut Vec<(Uuid, u32)>) {
    if let Some(leaf) = node.as_object() {
        entries.extend(leaf.iter().filter_map(|(id, count)| Some((id.parse().ok()?, count_of(count)?))));
    }
    for branch in node.as_array().unwrap_or_default() {
        gather(branch, entries);
    }
}

fn node_of(entries: &[(Uuid, u32)], depth: u32) -> Value {
    if entries.len() <= LEAF_CAPACITY {
        return Value::object(entries.iter().map(|(id, count)| (id.to_string(), u64::from(*count).into())));
    }
    let part = |branch| Vec::from_iter(entries.iter().copied().filter(|entry| branch_of(entry.0, depth) == branch));
    Value::array((0..BRANCHES).map(|branch| node_of(&part(branch), depth + 1)))
}

fn with_count(node: &Value, depth: u32, id: Uuid, count: u32) -> Value {
    if let Some(branches) = node.as_array().filter(|branches| branches.len() == BRANCHES) {
        let (mut branches, at) = (branches.to_vec(), branch_of(id, depth));
        branches[at] = with_count(&branches[at], depth + 1, id, count);
        return Value::array(branches);
    }
    let mut entries = Vec::new();
    gather(node, &mut entries);
    entries.retain(|entry| entry.0 != id);
    entries.push((id, count));
    entries.sort_unstable();
    node_of(&entries, depth)
}

impl Counts {
    pub fn is_empty(&self) -> bool {
        self.tree.is_none()
    }

    pub fn get(&self, id: Uuid) -> Option<u32> {
        let (mut node, mut depth) = (self.tree.as_ref()?, 0);
        while let Some(branches) = node.as_array() {
            (node, depth) = (branches.get(branch_of(id, depth))?, depth + 1);
        }
        count_of(node.get(&id.to_string())?)
    }

    pub fn set(&mut self, id: Uuid, count: u32) {
        if self.get(id) != Some(count) {
            self.tree = Some(with_count(&self.tree.take().unwrap_or_default(), 0, id, count));
        }
    }

    /// Gives the count from before.
    pub fn increment(&mut self, id: Uuid) -> u32 {
        let before = self.get(id).unwrap_or(0);
        self.set(id, before.saturating_add(1));
        before
    }

    /// Keeps the higher of the two counts for each id.
    pub fn raise_to(&mut self, other: &Self) {
        for (id, count) in other.entries() {
            self.set(id, self.get(id).map_or(count, |own| own.max(count)));
        }
    }

    pub fn entries(&self) -> Vec<(Uuid, u32)> {
        let mut entries = Vec::new();
        if let Some(tree) = &self.tree {
            gather(tree, &mut entries);
        }
        entries
    }
}
