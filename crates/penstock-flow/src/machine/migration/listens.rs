//! Carries over the `listen` tasks that a retry is going to continue.

use super::Migration;
use super::matching::{Conflict, LATER, Versions};
use super::undo::is_successor;
use crate::definition::model::{Kind, Task};
use crate::definition::names::every_task;

fn has_same_filters(old: &Task, new: &Task) -> bool {
    let (Kind::Listen(old), Kind::Listen(new)) = (&old.kind, &new.kind) else { return false };
    (old.wanted, old.filters.len()) == (new.wanted, new.filters.len())
        && old.filters.iter().zip(&new.filters).all(|(one, other)| one.is_same(other))
}

fn successor<'f>(versions: Versions<'f>, names: &str) -> Option<&'f Task> {
    let old = every_task(versions.old).into_iter().find(|task| task.names() == names)?;
    every_task(versions.new).into_iter().find(|new| is_successor(versions, old, new) && has_same_filters(old, new))
}

fn lost_events(names: &str, version: &str) -> Conflict {
    let problem = format!(
        "`{names}` has events to go on with after its retry, and has another name or other filters in {version}"
    );
    let remedy = format!("keep its filters, and add `--map {names}=NEW` if it was renamed, {LATER}");
    Conflict::new(names.to_owned(), problem, remedy)
}

impl Migration<'_, '_> {
    pub(super) fn unfinished_listens(&mut self) {
        let (versions, conflicts) = (self.versions, &mut self.conflicts);
        self.turn.unfinished_listens.retain(|_, kept| {
            let found = successor(versions, &kept.names);
            match found {
                Some(new) => kept.names = new.names(),
                None if kept.has_taken_any() => conflicts.push(lost_events(&kept.names, &versions.new.version)),
                None => {}
            }
            found.is_some()
        });
    }
}
