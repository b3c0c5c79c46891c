//! Moves an instance's state from one version of its flow to another.
//!
//! The state is taken apart along each region's wrappers, and put together again along those that lead to the same task
//! in the new version (`regions.rs`). What a task worked out as it began is worked out again where its definition has
//! changed (`frames.rs`). A task that has moved keeps its idempotency keys (`routes.rs`, `keys.rs`). `order.rs`
//! finds the tasks that have moved past the instance.

mod alignment;
mod check;
mod frames;
mod keys;
mod listens;
mod matching;
mod order;
mod regions;
mod routes;
mod undo;
mod visits;

use std::sync::Arc;

pub use check::Standing;
pub(super) use matching::renamings;
pub use matching::{Conflict, Versions, check_map, unknown_task};
use order::Surroundings;

use super::aliases::{Aliases, Trail};
use super::keys::Keys;
use super::place::Place;
use super::scope::Scope;
use super::state::{Cursor, Root};
use super::{Effects, Machine, Turn};
use crate::definition::model::Flow;
use crate::time::Timestamp;

struct Migration<'m, 't> {
    versions: Versions<'m>,
    /// Of the new version. It has the aliases that have been made so far.
    turn: &'m mut Turn<'t>,
    old_aliases: &'m Aliases,
    /// The old pointers of the tasks that have work to undo.
    undoable: Vec<Arc<str>>,
    surroundings: Surroundings<'m>,
    conflicts: Vec<Conflict>,
}

/// Where a list or a task is in each version.
#[derive(Clone, Copy)]
struct Places<'a> {
    old: &'a Trail,
    new: &'a Place<'a>,
}

impl Migration<'_, '_> {
    fn old_keys(&self) -> Keys<'_> {
        Keys { aliases: self.old_aliases, ..self.turn.keys() }
    }

    fn root(&mut self, root: &mut Root, has_begun: bool) {
        let Versions { old, new, .. } = self.versions;
        let scope = Scope::of_flow(self.turn, &root.input);
        match frames::deadline(&scope, (&old.timeout, &new.timeout), root.deadline, self.turn.started_at) {
            Ok(deadline) => root.deadline = deadline,
            Err(fault) => self.conflicts.push(frames::unworkable("timeout", &new.version, &fault)),
        }
        let old_path = self.old_keys().trail(&Place::ROOT);
        let Cursor { task, slot, visits } = &root.cursor;
        let first = old.tasks.by_name.values().next().filter(|first| task.as_ref() == Some(&first.name));
        if first.is_some_and(|first| !self.versions.is_mapped(first))
            && !has_begun
            && slot.frame.is_none()
            && visits.is_empty()
        {
            // It has done nothing yet, as when it waits for its flow's limit, so it leaves out nothing of the new version.
            root.cursor = Cursor::start(&new.tasks, slot.input.clone());
        } else {
            self.list(&old.tasks, &new.tasks, &mut root.cursor, Places { old: &old_path, new: &Place::ROOT });
        }
        let is_acting = root.cursor.slot.has_action_in_flight();
        let wanted = Scope::of_flow(self.turn, self.turn.flow_input).wanted(&new.limit);
        self.permit(&mut root.permit, ("limit", wanted), false, is_acting);
    }
}

fn is_lower(version: &str, other: &str) -> bool {
    semver::Version::parse(version)
        .is_ok_and(|version| semver::Version::parse(other).is_ok_and(|other| version < other))
}

impl Machine {
    /// For an instance that comes from this version, or that runs again one that had it.
    pub(super) fn note_version_left(&mut self, earlier: &Flow) {
        let highest = self.state.left_version.take().filter(|left| is_lower(&earlier.version, left));
        let highest = highest.unwrap_or_else(|| earlier.version.clone());
        self.state.left_version = is_lower(&self.flow.version, &highest).then_some(highest);
    }

    /// An instance that an operator has moved back does not return by itself to the version that it left.
    pub fn may_follow(&self, to: &Flow) -> bool {
        self.state.left_version.as_ref().is_none_or(|left| is_lower(left, &to.version))
    }

    /// The same instance in another version. Its actions in flight go on, and their results are the new version's.
    /// It must be in no zone.
    pub fn migrated(&self, new: Arc<Flow>, map: &[(String, String)], now: Timestamp) -> Result<Self, Vec<Conflict>> {
        if new.is_code != self.flow.is_code && self.state.root.is_some() {
            let problem = "one of the versions is written as code, and the other in YAML".to_owned();
            let remedy = "let the instance end in its own version".to_owned();
            return Err(vec![Conflict { task: String::new(), problem, remedy }]);
        }
        let mut moved = Self { flow: new.clone(), raising_task: None, ..self.clone() };
        let (old_aliases, versions) = (&self.state.aliases, Versions { old: &self.flow, new: &new, map });
        moved.state.aliases = routes::aliases(versions, old_aliases);
        moved.note_version_left(&self.flow);
        // It needs the aliases all the same: under `checkpoint: manual` it may have acted before a crash.
        if moved.state.root.is_none() {
            return Ok(moved);
        }
        let mut conflicts = moved.in_turn(now, &mut Effects::default(), |turn, root| {
            let mut migration = {
                let (undoable, surroundings, conflicts) = Default::default();
                Migration { versions, turn, old_aliases, undoable, surroundings, conflicts }
            };
            if let Some(root) = root {
                migration.undo_state(root);
                migration.unfinished_listens();
                migration.root(root, self.state.has_begun || self.state.faulted);
            }
            migration.conflicts
        });
        // The passes of a parallel loop have the same conflicts.
        conflicts.sort_unstable();
        conflicts.dedup();
        if conflicts.is_empty() { Ok(moved) } else { Err(conflicts) }
    }
}
