//! Shares what a faulted instance has to undo with its rerun. The rerun builds on the work from before its first task
//! began, so it gets those undos, and a cancel of the original leaves that work in place.

use std::collections::HashMap;

use uuid::Uuid;

use super::log::{Entry, LoggedTask};
use super::{UndoLog, WHOLE_FLOW};
use crate::definition::model::Task;
use crate::definition::names::{every_task, task_name};
use crate::machine::Machine;
use crate::machine::bookmarks::Beginning;
use crate::machine::mend::walk;
use crate::machine::migration::{Conflict, Versions};
use crate::machine::state::{Body, Exit, Frame, Phase};

/// A task inside which a rerun begins.
pub(in crate::machine) struct Entered<'f> {
    pub task: &'f Task,
    /// The names that lead to it.
    pub names: String,
    /// Of a `try` in whose list the rerun begins.
    pub scope: Option<Uuid>,
    /// The rerun leaves out some of the tasks inside it.
    pub is_partly_done: bool,
}

fn is_inside(names: &str, outer: &str) -> bool {
    names.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'))
}

impl UndoLog {
    fn add_of(&mut self, task: &LoggedTask, entry: Entry) {
        let task = self.task(task.pointer.clone(), &task.undo, || task.names.clone());
        self.add(&Entry { task, ..entry });
    }
}

impl Machine {
    /// For the original of a rerun that begins at the task with these names. `began` is how that task began here, if it did.
    /// If this fails, neither machine is in a state to go on.
    pub(in crate::machine) fn share_undos(
        &mut self,
        rerun: &mut Self,
        versions: Versions<'_>,
        (names, began): (&str, Option<&Beginning>),
        entered: &[Entered<'_>],
    ) -> Result<(), Conflict> {
        let own_names = began.and_then(|it| it.pointer.as_deref()).map_or_else(|| names.to_owned(), task_name);
        // The clean-up of such a task would reverse work that the rerun builds on. The rerun has a clean-up of its own for it.
        let is_joined = |task: &Task, pointer: &str| {
            is_inside(&own_names, &task_name(pointer))
                && entered.iter().any(|it| it.is_partly_done && versions.is_same_name(task, it.task))
        };
        let mut log = self.state.undo.as_mut().map(|state| std::mem::take(&mut state.log)).unwrap_or_default();
        let (entries, mut tasks) = (Vec::from_iter(std::iter::from_fn(|| log.take_last(WHOLE_FLOW))), HashMap::new());
        for (entry, task) in entries.into_iter().rev() {
            let (is_around, moved) = tasks.entry(entry.task).or_insert_with(|| {
                let is_around =
                    every_task(versions.old).iter().any(|it| it.names() == task.names && is_joined(it, &task.pointer));
                let mut moved = task.clone();
                let followed = versions.follow_task(&mut moved.pointer, "", &mut moved.names, &mut moved.undo);
                (is_around, followed.map(|()| moved))
            });
            if began.is_none_or(|began| entry.number <= began.undos) {
                let moved =
                    if versions.new.undoes_on_fault { Err(versions.added_undo_on_fault()) } else { moved.clone() }?;
                let names = task_name(&moved.pointer);
                let scopes =
                    entered.iter().filter(|it| is_inside(&names, &it.names)).filter_map(|it| it.scope).collect();
                rerun.state.undo.get_or_insert_default().log.add_of(&moved, Entry { scopes, number: 0, ..entry });
            } else if !*is_around {
                self.state.undo.get_or_insert_default().log.add_of(&task, entry);
            }
        }
        let Some(root) = &mut self.state.root else { return Ok(()) };
        walk(versions.old, root, |_, task, slot, place| {
            if let Some(Frame { body: Body::Try(attempts), .. }) = slot.frame.as_deref_mut()
                && !matches!(attempts.phase, Phase::Handling { .. })
                && is_joined(task, &place.pointer(task))
            {
                attempts.exit = Some(Exit::CleanedUp);
            }
        });
        Ok(())
    }
}
