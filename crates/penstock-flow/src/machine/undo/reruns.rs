//! Shares what a faulted instance has to undo with its rerun. The rerun builds on the work from before its first task
//! began, so it gets those undos, and a cancel of the original leaves that work in place.

use std::collections::HashMap;

use uuid::Uuid;

use super::log::{Entry, LoggedTask};
use super::{UndoLog, WHOLE_FLOW};
use crate::definition::names::task_name;
use crate::expr::value::Value;
use crate::machine::Machine;
use crate::machine::bookmarks::Beginning;
use crate::machine::keys::hash_of;
use crate::machine::mend::walk;
use crate::machine::migration::{Conflict, Versions};
use crate::machine::state::{Body, Exit, Frame, Phase};

/// The undo scope of a `try` in whose list a rerun begins.
pub(in crate::machine) struct OpenScope {
    /// The names that lead to the `try`.
    pub names: String,
    pub scope: Uuid,
}

/// A task that states its key may send the same one in the rerun. If it gets the same output, it has had no new effect,
/// so its new entry replaces the one from the original.
pub(super) fn run_by_output(names: &str, output: &Value) -> Uuid {
    hash_of([names.into(), output.clone()])
}

impl UndoLog {
    fn add_of(&mut self, task: &LoggedTask, entry: Entry) {
        let task = self.task(task.pointer.clone(), &task.undo, || task.names.clone());
        self.add(&Entry { task, ..entry });
    }
}

impl Machine {
    /// For the original of a rerun. `began` is how the rerun's first task began here. If it never did, the rerun builds on
    /// all the work. If this fails, neither machine is in a state to go on.
    pub(in crate::machine) fn share_undos(
        &mut self,
        rerun: &mut Self,
        versions: Versions<'_>,
        began: Option<&Beginning>,
        open_scopes: &[OpenScope],
    ) -> Result<(), Conflict> {
        // The clean-up of a task that the rerun has joined halfway would reverse work that the rerun builds on.
        let is_joined = |pointer: &str| began.is_none_or(|began| began.follows_tasks_in(pointer));
        let mut log = self.state.undo.as_mut().map(|state| std::mem::take(&mut state.log)).unwrap_or_default();
        let (entries, mut tasks) = (Vec::from_iter(std::iter::from_fn(|| log.take_last(WHOLE_FLOW))), HashMap::new());
        for (mut entry, task) in entries.into_iter().rev() {
            let is_earlier = began.is_none_or(|began| entry.number <= began.undos);
            if !is_earlier && is_joined(&task.pointer) {
                // The rerun notes the undo of this task anew when it ends it.
                continue;
            } else if !is_earlier && entry.stated_keys.is_empty() {
                self.state.undo.get_or_insert_default().log.add_of(&task, entry);
                continue;
            } else if versions.new.undoes_on_fault {
                return Err(versions.added_undo_on_fault());
            }
            let follow = || {
                let mut moved = task.clone();
                versions.follow_task(&mut moved.pointer, "", &mut moved.names, &mut moved.undo).map(|()| moved)
            };
            let moved = tasks.entry(entry.task).or_insert_with(follow).clone()?;
            if !is_earlier {
                entry.run = run_by_output(&moved.names, &entry.output);
            }
            let names = task_name(&moved.pointer);
            let is_around = |it: &&OpenScope| names.strip_prefix(&it.names).is_some_and(|rest| rest.starts_with('/'));
            let scopes = open_scopes.iter().filter(is_around).map(|it| it.scope).collect();
            rerun.state.undo.get_or_insert_default().log.add_of(&moved, Entry { scopes, number: 0, ..entry });
        }
        let Some(root) = &mut self.state.root else { return Ok(()) };
        walk(versions.old, root, |_, task, slot, place| {
            if let Some(Frame { body: Body::Try(attempts), .. }) = slot.frame.as_deref_mut()
                && !matches!(attempts.phase, Phase::Handling { .. })
                && is_joined(&place.pointer(task))
            {
                attempts.exit = Some(Exit::CleanedUp);
            }
        });
        Ok(())
    }
}
