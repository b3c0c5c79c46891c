//! The completed tasks that have an undo, in the order in which they completed.
//!
//! The entries are the leaves of a tree of short arrays. Adding or removing one copies only the arrays above it, so a
//! snapshot finds the rest already stored, however long the log is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::definition::model::Name;
use crate::expr::value::Value;
use crate::machine::counts::Counts;

/// The scope that every entry is in.
pub(in crate::machine) const WHOLE_FLOW: Uuid = Uuid::nil();

/// Each level of the tree takes so many bits of a position.
const BITS: u32 = 4;

/// A task of the definition that has entries, or once had.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::machine) struct LoggedTask {
    pub pointer: Arc<str>,
    /// The names that lead to the task within its function, by which a migration finds it.
    pub names: String,
    /// The key of its undo in [`crate::definition::model::Flow::undos`].
    pub undo: Name,
    pub entries: u64,
}

pub(super) struct Entry {
    /// Its task's place in [`UndoLog::tasks`].
    pub task: usize,
    /// The task's own key, which is the same for each repeat of one run of the task.
    pub run: Uuid,
    /// What the keys of the undo derive from. A repeat that has sent other stated keys is another effect, with another seed.
    pub seed: Uuid,
    /// The same for this work and for the work that is done again in its place.
    pub lineage: Uuid,
    /// As in [`super::Inside::Undoable`].
    pub stated_keys: Counts,
    /// The scopes of the `try` tasks around it.
    pub scopes: Vec<Uuid>,
    pub input: Value,
    pub output: Value,
    /// How many entries had been noted once this work first was. It is 0 for one from a rerun's original.
    pub number: u64,
}

impl Entry {
    fn to_value(&self, number: u64) -> Value {
        let text = |id: &Uuid| Value::from(id.simple().to_string());
        let scopes = Value::array(self.scopes.iter().map(text));
        let [run, seed, lineage] = [&self.run, &self.seed, &self.lineage].map(text);
        let stated_keys = self.stated_keys.tree.clone().unwrap_or_default();
        Value::array([
            self.task.into(),
            run,
            seed,
            lineage,
            stated_keys,
            scopes,
            self.input.clone(),
            self.output.clone(),
            number.into(),
        ])
    }

    fn from_value(value: &Value) -> Option<Self> {
        let [task, run, seed, lineage, stated_keys, scopes, input, output, number] = value.as_array()? else {
            return None;
        };
        let id = |text: &Value| text.as_str()?.parse().ok();
        Some(Self {
            task: task.as_number()?.as_int()?.try_into().ok()?,
            run: id(run)?,
            seed: id(seed)?,
            lineage: id(lineage)?,
            stated_keys: Counts { tree: (!matches!(stated_keys, Value::Null)).then(|| stated_keys.clone()) },
            scopes: scopes.as_array()?.iter().map(id).collect::<Option<_>>()?,
            input: input.clone(),
            output: output.clone(),
            number: number.as_number()?.as_int()?.try_into().ok()?,
        })
    }

    fn all_scopes(&self) -> impl Iterator<Item = Uuid> {
        self.scopes.iter().copied().chain([WHOLE_FLOW])
    }
}

/// The positions of the entries.
#[derive(Default)]
struct Index {
    by_run_and_seed: BTreeMap<(Uuid, Uuid), u64>,
    by_scope: BTreeSet<(Uuid, u64)>,
}

impl Index {
    fn add(&mut self, entry: &Entry, position: u64) {
        self.by_run_and_seed.insert((entry.run, entry.seed), position);
        self.by_scope.extend(entry.all_scopes().map(|scope| (scope, position)));
    }

    fn add_all(&mut self, node: &Value, height: u32, position: u64) {
        match height.checked_sub(1) {
            None => {
                if let Some(entry) = Entry::from_value(node) {
                    self.add(&entry, position);
                }
            }
            Some(below) => {
                for (at, node) in (0..1 << BITS).zip(node.as_array().unwrap_or_default()) {
                    self.add_all(node, below, position << BITS | at);
                }
            }
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(in crate::machine) struct UndoLog {
    pub tree: Value,
    /// The position of the next entry.
    next: u64,
    pub tasks: Vec<LoggedTask>,
    /// Built when it is first needed.
    #[serde(skip)]
    index: Option<Index>,
}

/// Leaves out the index, since every snapshot and transaction clones the state.
impl Clone for UndoLog {
    fn clone(&self) -> Self {
        Self { tree: self.tree.clone(), next: self.next, tasks: self.tasks.clone(), index: None }
    }
}

/// The height of a tree with so many positions.
fn height(positions: u64) -> u32 {
    (u64::BITS - positions.saturating_sub(1).leading_zeros()).div_ceil(BITS)
}

/// Gives the node with another leaf at a position, and the leaf that was there. Null stands for no entries.
fn replaced(node: &Value, height: u32, position: u64, leaf: Value) -> (Value, Value) {
    let Some(below) = height.checked_sub(1) else { return (leaf, node.clone()) };
    let at = (position >> (BITS * below)) as usize % (1 << BITS);
    let mut nodes = node.as_array().unwrap_or_default().to_vec();
    nodes.resize(nodes.len().max(at + 1), Value::Null);
    let old;
    (nodes[at], old) = replaced(&nodes[at], below, position, leaf);
    while nodes.pop_if(|last| matches!(last, Value::Null)).is_some() {}
    (if nodes.is_empty() { Value::Null } else { Value::array(nodes) }, old)
}

impl UndoLog {
    pub fn is_empty(&self) -> bool {
        matches!(self.tree, Value::Null)
    }

    /// The place in [`Self::tasks`] of the one with this pointer and this undo, which is added if need be.
    pub(super) fn task(&mut self, pointer: Arc<str>, undo: &Name, names: impl FnOnce() -> String) -> usize {
        self.tasks.iter().position(|task| task.pointer == pointer && task.undo == *undo).unwrap_or_else(|| {
            self.tasks.push(LoggedTask { pointer, names: names(), undo: undo.clone(), entries: 0 });
            self.tasks.len() - 1
        })
    }

    /// Adds an entry at the end. A repeat, as in a retry, replaces the earlier entry for the same effect.
    pub(super) fn add(&mut self, entry: &Entry) {
        let earlier = self.index().by_run_and_seed.get(&(entry.run, entry.seed)).copied();
        let number = earlier.and_then(|at| self.replace(at, Value::Null)).map_or(entry.number, |it| it.number);
        let position = self.next;
        self.next = position.saturating_add(1);
        if height(self.next) > height(position) {
            self.tree = Value::array([std::mem::take(&mut self.tree)]);
        }
        self.replace(position, entry.to_value(number));
        self.index().add(entry, position);
        if let Some(task) = self.tasks.get_mut(entry.task) {
            task.entries = task.entries.saturating_add(1);
        }
    }

    /// Whether adding the entry would replace another.
    pub(super) fn has_effect_of(&mut self, entry: &Entry) -> bool {
        self.index().by_run_and_seed.contains_key(&(entry.run, entry.seed))
    }

    /// Makes the last entry of a run the last of all. False if that run has none.
    pub(super) fn move_to_end(&mut self, run: Uuid) -> bool {
        let Some(entry) = self.remove_run(run) else { return false };
        self.add(&entry);
        true
    }

    /// Removes the last entry of a run.
    pub(super) fn remove_run(&mut self, run: Uuid) -> Option<Entry> {
        let of_run = self.index().by_run_and_seed.range((run, Uuid::nil())..=(run, Uuid::max()));
        let position = of_run.map(|(_, position)| *position).max()?;
        self.replace(position, Value::Null)
    }

    /// Removes the last entry of a scope, and gives it with its task.
    pub(super) fn take_last(&mut self, scope: Uuid) -> Option<(Entry, LoggedTask)> {
        let &(_, position) = self.index().by_scope.range((scope, 0)..=(scope, u64::MAX)).next_back()?;
        let entry = self.replace(position, Value::Null)?;
        let task = self.tasks.get(entry.task)?.clone();
        if self.is_empty() {
            *self = Self::default();
        }
        Some((entry, task))
    }

    /// Gives the entry that was at this position, and forgets it.
    fn replace(&mut self, position: u64, leaf: Value) -> Option<Entry> {
        let old;
        (self.tree, old) = replaced(&self.tree, height(self.next), position, leaf);
        let (old, index) = (Entry::from_value(&old)?, self.index());
        index.by_run_and_seed.remove(&(old.run, old.seed));
        for scope in old.all_scopes() {
            index.by_scope.remove(&(scope, position));
        }
        if let Some(task) = self.tasks.get_mut(old.task) {
            task.entries = task.entries.saturating_sub(1);
        }
        Some(old)
    }

    fn index(&mut self) -> &mut Index {
        self.index.get_or_insert_with(|| {
            let mut index = Index::default();
            index.add_all(&self.tree, height(self.next), 0);
            index
        })
    }
}
