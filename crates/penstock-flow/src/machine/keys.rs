//! Idempotency keys: repeating an action repeats its key, and a different action never reuses one.
//!
//! A key is a hash of the instance and of the way from the root to the task. Services have seen these keys, so the
//! derivation must never change.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::aliases::Aliases;
use super::arguments::unfit;
use super::counts::Counts;
use super::place::{Place, Step};
use super::scope::Scope;
use super::{Machine, Turn};
use crate::definition::model::{Flow, Task, Template};
use crate::expr::value::Value;
use crate::fault::Fault;
use crate::time::Timestamp;

/// The longest `idempotencyKey`, in bytes. Payment services commonly take no more.
const MAX_STATED_KEY: usize = 255;

/// What an instance is started with besides its input. A store keeps it as JSON, and hands a child's back to its
/// parent, which starts the child's replacement from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The time that a scheduled run stands for.
    pub(super) scheduled_at: Option<Timestamp>,
    /// Stands in for the instance's id in its keys, so that an instance which takes its place repeats them.
    pub(super) key_seed: Option<Uuid>,
    /// It was stored in format 1. Its keys tell the passes of loops apart by position, and its long numbers were rounded.
    pub(super) is_from_format_1: bool,
    /// A parent may start this instance again, and then needs to know what it has undone.
    pub(super) is_repeatable: bool,
    /// By the key of a `catchCancel` try: how often its handler has run. A repeat of that try gets new keys.
    pub(super) cleanups: Counts,
    /// By the key of a task that has an undo: how often it has been undone.
    pub(super) undone_runs: Counts,
    /// By a task and a key that it states: how often what was done under that key has been undone. Any later pass or
    /// visit may state the key again, so these are never forgotten.
    pub(super) retired_keys: Counts,
    /// By the key of a task that starts a child: what its children ended with, if that bears on the next one's keys.
    pub(super) children: BTreeMap<Uuid, Origin>,
    /// Why its start was refused, if that had no caller to tell. The instance then only faults with this reason.
    pub(super) refusal: Option<String>,
    /// Stands in for the instance's id in its events' ids, so that they are the same if it is made again after a restore.
    /// A child's replacement has one of its own.
    pub(super) event_seed: Option<Uuid>,
    /// The limits whose permits its ancestors hold while they await it.
    pub(super) outer_limits: Vec<Arc<str>>,
    /// The instance that this one runs again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rerun_of: Option<Uuid>,
}

impl Origin {
    pub fn scheduled(at: Timestamp) -> Self {
        Self { scheduled_at: Some(at), ..Self::default() }
    }

    /// For a run of `flow` that a store makes by itself, and so makes again after it is restored from a backup. Its keys
    /// and its events' ids derive from `cause`, which must be that of no other run of the flow.
    pub fn caused_by(self, flow: &Flow, cause: impl IntoIterator<Item = Value>) -> Self {
        let seed = Some(hash_of([&*flow.namespace, &flow.name].map(Value::from).into_iter().chain(cause)));
        Self { key_seed: seed, event_seed: seed, ..self }
    }

    pub fn scheduled_at(&self) -> Option<Timestamp> {
        self.scheduled_at
    }

    pub fn refused(self, reason: String) -> Self {
        Self { refusal: Some(reason), ..self }
    }

    /// For an instance that runs again the one that has this origin and this id. It shares none of that one's keys.
    pub fn for_rerun(&self, id: Uuid) -> Self {
        Self { scheduled_at: self.scheduled_at, rerun_of: Some(id), ..Self::default() }
    }

    /// A limit that `flow` names, and whose permits could all be held by instances that await its runs.
    pub fn limit_inside_itself(&self, flow: &Flow) -> Option<&str> {
        self.outer_limits.iter().find(|limit| flow.limits.contains(*limit)).map(|limit| &**limit)
    }

    /// What the default ids of its events begin with, for the instance with this id.
    pub(super) fn event_seed(&self, id: Uuid) -> Uuid {
        self.event_seed.unwrap_or(id)
    }

    pub fn rerun_of(&self) -> Option<Uuid> {
        self.rerun_of
    }

    /// What a child shares with those that it replaces, and with those that replace it.
    pub fn key_seed(&self) -> Option<Uuid> {
        self.key_seed
    }

    /// Whether a parent awaits this instance, or once did.
    pub fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    /// Whether a replacement of this instance must not repeat all its keys.
    pub fn has_cleanups(&self) -> bool {
        !(self.cleanups.is_empty()
            && self.undone_runs.is_empty()
            && self.retired_keys.is_empty()
            && self.children.is_empty())
    }

    /// Takes in what a child has ended with. An earlier child of the same task may end after it, having undone less.
    pub(super) fn add_child(&mut self, task: Uuid, mut child: Self) {
        if let Some(other) = self.children.remove(&task) {
            child.cleanups.raise_to(&other.cleanups);
            child.undone_runs.raise_to(&other.undone_runs);
            child.retired_keys.raise_to(&other.retired_keys);
            other.children.into_iter().for_each(|(task, grandchild)| child.add_child(task, grandchild));
        }
        self.children.insert(task, child);
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its maps have only ids for keys")
    }
}

/// Tells a pass of a loop from the others.
#[derive(Clone, Copy)]
pub(super) enum PassId<'a> {
    Item(&'a ItemIds, &'a [Value]),
    /// Of the event that a `foreach` handles. A snapshot of format 1 has none.
    Event(Option<Uuid>),
}

/// For each item of a loop, a hash of its value and of its count among equal items. A list that is fetched again may
/// have lost or gained items, so a position would give one item another's key.
#[derive(Clone, Default)]
pub(super) struct ItemIds(Arc<OnceLock<Vec<Uuid>>>);

impl ItemIds {
    fn get(&self, items: &[Value], index: usize) -> Option<Uuid> {
        let hash_all = || {
            let mut counts = HashMap::<Uuid, u64>::new();
            let id_of = |item: &Value| {
                let mut hash = Sha256::new();
                item.hash_into(&mut hash);
                let count = counts.entry(finish(hash.clone())).or_default();
                *count += 1;
                finish(hash.chain_update(count.to_le_bytes()))
            };
            items.iter().map(id_of).collect()
        };
        self.0
            .get_or_init(|| crate::expr::pace::heavy(items.iter().map(Value::size).sum(), hash_all))
            .get(index)
            .copied()
    }
}

fn finish(hash: Sha256) -> Uuid {
    let digest = hash.finalize();
    uuid::Builder::from_custom_bytes(std::array::from_fn(|at| digest[at])).into_uuid()
}

pub(super) fn hash_of(parts: impl IntoIterator<Item = Value>) -> Uuid {
    let mut hash = Sha256::new();
    Value::array(parts).hash_into(&mut hash);
    finish(hash)
}

pub(super) fn event_id(event: &Value) -> Uuid {
    hash_of(["source", "id"].map(|name| event.get(name).cloned().unwrap_or_default()))
}

/// What a key is the hash of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct KeyPath {
    seed: Uuid,
    /// The innermost first.
    steps: Vec<u8>,
}

impl KeyPath {
    pub fn key(&self) -> Uuid {
        finish(Sha256::new_with_prefix(self.seed).chain_update(&self.steps))
    }

    /// One that no task has had.
    pub fn renewed(&self) -> Self {
        Self { seed: self.key(), steps: b"renewed".to_vec() }
    }

    fn with(mut self, tag: u8, number: u64, name: &[u8]) -> Self {
        let (length, outer) = ((name.len() as u64).to_le_bytes(), self.steps.len());
        [&[tag], &number.to_le_bytes()[..], &length, name].iter().for_each(|bytes| self.steps.extend_from_slice(bytes));
        self.steps.rotate_left(outer);
        self
    }
}

/// What one instance's keys derive from.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub id: Uuid,
    pub origin: &'a Origin,
    pub aliases: &'a Aliases,
}

impl Keys<'_> {
    pub fn root(self) -> KeyPath {
        KeyPath { seed: self.origin.key_seed.unwrap_or(self.id), steps: Vec::with_capacity(64) }
    }

    fn path(self, place: &Place<'_>) -> KeyPath {
        if !self.aliases.is_empty() {
            return self.trail(place).path;
        }
        self.extended(place.parent().map_or_else(|| self.root(), |parent| self.path(parent)), place.step())
    }

    pub fn extended(self, path: KeyPath, step: Step<'_>) -> KeyPath {
        match step {
            Step::Task { name, visit } => path.with(b't', visit, name.as_bytes()),
            Step::Pass { index, id, .. } => match self.pass_id(id, index) {
                Some(id) => path.with(b'i', 0, id.as_bytes()),
                None => path.with(b'p', index as u64, &[]),
            },
            Step::Try { cleanups: count @ 1.., .. } => path.with(b'c', count.into(), &[]),
            Step::Handler { .. } => path.with(b'h', 0, &[]),
            Step::Extension { number, is_after } => path.with(if is_after { b'a' } else { b'b' }, number as u64, &[]),
            Step::Keyed(Some(seed)) | Step::Undo { seed } => KeyPath { seed, steps: Vec::new() },
            Step::Root | Step::Branch | Step::Zone | Step::Call { .. } | Step::Try { .. } | Step::Keyed(None) => path,
        }
    }

    fn pass_id(self, pass: PassId<'_>, index: usize) -> Option<Uuid> {
        match pass {
            _ if self.origin.is_from_format_1 => None,
            PassId::Item(ids, items) => ids.get(items, index),
            PassId::Event(id) => id,
        }
    }
}

impl Machine {
    /// Whether an event's id is one that only this instance can have made.
    pub fn has_made_id(&self, event_id: &str) -> bool {
        event_id.starts_with(&self.state.origin.event_seed(self.id).to_string())
    }
}

impl Turn<'_> {
    pub(super) fn keys(&self) -> Keys<'_> {
        Keys { id: self.id, origin: self.origin, aliases: self.aliases }
    }

    pub(super) fn key(&self, place: &Place<'_>) -> Uuid {
        self.keys().path(place).key()
    }

    /// Whether the task at this place may be run again from its beginning, under the same key.
    pub(super) fn is_repeatable(&self, place: &Place<'_>) -> bool {
        self.origin.is_repeatable || self.flow.undoes_on_fault || place.attempt().is_some()
    }
}

impl Scope<'_> {
    /// The value of a task's `idempotencyKey`.
    pub fn stated_key(&self, template: &Template) -> Result<String, Fault> {
        let value = self.value(template)?;
        let text = matches!(value, Value::String(_) | Value::Number(_)).then(|| value.to_text());
        // A server strips the spaces around a header's value, which would make two keys one.
        let is_fit = |text: &String| {
            (1..=MAX_STATED_KEY).contains(&text.len()) && !text.contains(char::is_control) && text.trim() == text
        };
        let expected = format!("text of 1 to {MAX_STATED_KEY} bytes, on one line and with no space at either end");
        text.filter(is_fit).ok_or_else(|| unfit("`idempotencyKey`", &expected, &value))
    }

    /// What the keys of all actions within a task derive from, if that task states a key. The names keep two tasks
    /// apart that state the same one, such as an order's id.
    pub fn key_seed(&self, task: &Task, template: &Template) -> Result<Uuid, Fault> {
        let flow = self.turn.flow;
        Ok(hash_of([&*flow.namespace, &flow.name, &task.name, &self.stated_key(template)?].map(Value::from)))
    }
}
