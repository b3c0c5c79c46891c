//! Carries over the `listen` tasks that a retry is going to continue.

use super::Migration;
use super::matching::{Conflict, LATER, Versions};
use super::undo::is_successor;
use crate::definition::model::{Kind, Task};
use crate::definition::names::every_task;

/// Whether the new task has the old one's key, and means the same by its state.
fn continues(old: &Task, new: &Task) -> bool {
    let (Kind::Listen(before), Kind::Listen(after)) = (&old.kind, &new.kind) else { return false };
    let has_same_filters = (before.wanted, before.filters.len()) == (after.wanted, after.filters.len())
        && before.filters.iter().zip(&after.filters).all(|(one, other)| one.is_same(other));
    // A task that has moved keeps its key only for the sake of the tasks inside it.
    has_same_filters && (old.names() == new.names() || !before.each.tasks.by_name.is_empty())
}

fn successor<'f>(versions: Versions<'f>, names: &str) -> Option<&'f Task> {
    let old = every_task(versions.old).into_iter().find(|task| task.names() == names)?;
    every_task(versions.new).into_iter().find(|new| is_successor(versions, old, new) && continues(old, new))
}

impl Migration<'_, '_> {
    pub(super) fn unfinished_listens(&mut self) {
        let (versions, conflicts) = (self.versions, &mut self.conflicts);
        self.turn.unfinished_listens.retain(|_, kept| {
            let (found, names) = (successor(versions, &kept.names), &kept.names);
            if found.is_none() && kept.has_taken_any() {
                let version = &versions.new.version;
                let problem = format!("`{names}` has events to go on with after its retry, and has another name or other filters in {version}");
                conflicts.push(Conflict::new(names.clone(), problem, format!("leave it as it was, {LATER}")));
            }
            found.inspect(|new| kept.names = new.names()).is_some()
        });
    }
}
