//! Carries over what an instance has to undo. Each entry gets the undo that its task has in the new version.

use std::cmp::Reverse;
use std::sync::Arc;

use super::alignment::shared;
use super::matching::{Conflict, LATER, Located, Versions, wrapped};
use super::regions::Move;
use super::{Migration, Places};
use crate::definition::model::{Name, Task};
use crate::definition::names::every_task;
use crate::machine::place::Step;
use crate::machine::state::Root;
use crate::machine::undo::{Undoing, has_work_under_way};

impl Migration<'_, '_> {
    /// Comes before the instance's own position moves.
    pub(super) fn undo_state(&mut self, root: &Root) {
        let Some(mut state) = self.turn.undo.take() else { return };
        for task in state.log.tasks.iter_mut().filter(|task| task.entries > 0) {
            self.undoable.push(task.pointer.clone());
            self.conflicts
                .extend(self.versions.follow_task(&mut task.pointer, "", &mut task.names, &mut task.undo).err());
        }
        let new = self.versions.new;
        let has_work = state.has_work() || has_work_under_way(self.versions.old, &root.cursor);
        if !(state.is_rolling_back() || (new.undoes_on_fault && has_work)) {
            state.restart_point = None;
        } else if let Some(point) = &mut state.restart_point {
            self.root(&mut point.root, true);
        } else if state.has_work() {
            self.conflicts.push(self.versions.added_undo_on_fault());
        }
        *self.turn.undo = Some(state);
    }

    /// An entry keeps the scopes that it completed in, so its task must not move into or out of a `try` that is under way.
    /// `old` is the task whose frame the `try` takes over, if any.
    pub(super) fn check_scope(&mut self, it: &Move<'_, '_>, old: Option<&Task>, new: &Task) {
        let is_in = |task: &Located<'_>, wrapper: &Task| task.wrappers.iter().any(|it| std::ptr::eq(*it, wrapper));
        for task in it.olds.iter().filter(|old| wrapped(old.task).is_none() || old.task.undo.is_some()) {
            // The entries of the very task at which the instance stands are from its earlier runs, outside this `try`.
            let (own, is_standing) = (&*task.task.pointer, std::ptr::eq(task.task, it.standing.task));
            let is_work =
                |pointer: &Arc<str>| pointer.contains(&format!("{own}/")) || !is_standing && pointer.ends_with(own);
            let has_work = self.undoable.iter().any(is_work);
            let was_in = old.is_some_and(|old| is_in(task, old));
            let found = has_work.then(|| self.versions.find(task, it.olds, it.news).ok()).flatten();
            if !own.is_empty() && found.is_some_and(|found| is_in(found.target, new) != was_in) {
                let way = if was_in { "out of" } else { "into" };
                let problem = format_args!("may have to be undone, and has moved {way} the `try` task `{}`", new.name);
                self.conflicts.push(Conflict::at(task.task, problem, format!("leave it where it was, {LATER}")));
            }
        }
    }

    pub(super) fn undoing(&mut self, undoing: &mut Undoing, places: Places<'_>) {
        let (versions, before) = (self.versions, undoing.undo.clone());
        self.conflicts
            .extend(versions.follow_task(&mut undoing.pointer, "/undo", &mut undoing.names, &mut undoing.undo).err());
        let Some((old, new)) = versions.old.undos.get(&before).zip(versions.new.undos.get(&undoing.undo)) else {
            return;
        };
        if before == undoing.undo {
            let steps = [Step::Undo { seed: undoing.seed }, Step::Call { pointer: "" }];
            let path = self.inside(places.old, &steps);
            undoing.enter(places.new, |slot, place| {
                self.function(old, new, slot, None, Places { old: &path, new: place })
            });
        } else if undoing.slot.is_waiting_to_retry() {
            undoing.slot.frame = None;
        } else {
            let problem =
                format!("the undo of `{}` is under way, and is another in {}", undoing.names, versions.new.version);
            self.conflicts.push(Conflict::new(undoing.names.clone(), problem, format!("keep its function, {LATER}")));
        }
    }
}

impl Versions<'_> {
    pub(in crate::machine) fn added_undo_on_fault(self) -> Conflict {
        let problem = format!("it has work to undo from before {} set `onFault: undo`", self.new.version);
        let remedy = "keep `onFault` as it was, or let the instance end in its own version".to_owned();
        Conflict::new(String::new(), problem, remedy)
    }

    /// A task that is gone, or that no longer has an undo, keeps its function if some other task has that as its undo.
    pub(in crate::machine) fn follow_task(
        self,
        pointer: &mut Arc<str>,
        suffix: &str,
        names: &mut String,
        undo: &mut Name,
    ) -> Result<(), Conflict> {
        let old = every_task(self.old).into_iter().find(|task| task.undo.is_some() && task.names() == *names);
        let mut found = every_task(self.new);
        found.retain(|new| new.undo.is_some() && old.is_some_and(|old| is_successor(self, old, new)));
        if found.len() > 1 {
            found.retain(|new| new.names() == *names);
        }
        if let (Some(old), [new]) = (old, &found[..]) {
            if let Some(prefix) = pointer.strip_suffix(&format!("{}{suffix}", old.pointer)) {
                *pointer = format!("{prefix}{}{suffix}", new.pointer).into();
            }
            (*names, *undo) = (new.names(), new.undo.clone().unwrap_or_default());
        } else if !self.new.undos.contains_key(undo) {
            let problem = format!("`{names}` may have to be undone, and has no `undo` in {}", self.new.version);
            let remedy = format!("keep its `undo`; if it was renamed, add `--map {names}=NEW`");
            return Err(Conflict::new(names.clone(), problem, remedy));
        }
        Ok(())
    }
}

/// Whether `new` has the name of `old`, and is more like that than like any other old task of its name.
pub(super) fn is_successor(versions: Versions<'_>, old: &Task, new: &Task) -> bool {
    let likeness = |task: &Task| {
        let names = [task.names(), new.names()];
        let [from, to] = names.each_ref().map(|names| Vec::from_iter(names.rsplit('/').skip(1)));
        let (kept, changed) = shared(from.len(), to.len(), |one, other| from[one] == to[other]);
        (kept, Reverse(changed), task.undo == new.undo)
    };
    let is_rival = |other: &&Task| versions.is_rival(old, other, new) && other.names() != old.names();
    versions.is_same_name(old, new)
        && every_task(versions.old).into_iter().filter(is_rival).all(|rival| likeness(rival) < likeness(old))
}
