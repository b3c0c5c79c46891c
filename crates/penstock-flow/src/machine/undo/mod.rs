//! Notes each completed task that has an undo, and runs those undos, the last first.
//!
//! A *scope* is what is undone together: the tasks inside one `try`, or the whole flow. Its frames are unwound first. An
//! undo then runs as a task of its own in the scope's cursor, which has ended, so it needs no other path to be saved,
//! shown, retried or skipped. Nothing abandons an undo that has begun.

mod log;
mod restart;

use std::sync::Arc;
use std::time::Duration;

use log::Entry;
pub(super) use log::{UndoLog, WHOLE_FLOW};
pub(super) use restart::{RestartPoint, has_work_under_way};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Turn;
use super::cleanup::{Abandonment, Unwound};
use super::keys::hash_of;
use super::place::{Place, Step};
use super::scope::Visit;
use super::state::{Attempts, Body, Cursor, Deadline, Frame, Slot};
use super::task::mismatch;
use crate::definition::model::{Name, Task};
use crate::expr::value::Value;
use crate::fault::Fault;

/// How long a task that has an undo may still settle after a time limit around it has run out.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct UndoState {
    pub log: UndoLog,
    /// How many undos are under way. Their entries have left the log.
    running: u32,
    /// Under `onFault: undo`.
    pub restart_point: Option<RestartPoint>,
    /// The restart point is up to date, so tasks that leave work to undo may begin.
    may_begin: bool,
    /// The JSON of the error with which it faults once all is undone.
    fault: Option<String>,
    /// It has faulted with all undone, and stands at its restart point.
    pub is_undone: bool,
}

impl UndoState {
    pub fn has_work(&self) -> bool {
        !self.log.is_empty() || self.running > 0
    }

    pub fn is_rolling_back(&self) -> bool {
        self.fault.is_some()
    }
}

/// An undo that is under way.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Undoing {
    /// That of the task which it undoes, and `/undo`.
    pub pointer: Arc<str>,
    /// As in [`log::LoggedTask`].
    pub names: String,
    pub undo: Name,
    /// What its idempotency keys derive from.
    pub seed: Uuid,
    pub slot: Slot,
}

impl Cursor {
    pub fn undoing(&self) -> Option<&Undoing> {
        if let Body::Undoing(undoing) = &self.slot.frame.as_ref()?.body { Some(undoing) } else { None }
    }

    pub fn undoing_mut(&mut self) -> Option<&mut Undoing> {
        if let Body::Undoing(undoing) = &mut self.slot.frame.as_mut()?.body { Some(undoing) } else { None }
    }
}

impl Undoing {
    /// Calls `visit` with its slot, and with the place that its task is in.
    pub fn enter<T>(&mut self, scope: &Place<'_>, visit: impl FnOnce(&mut Slot, &Place<'_>) -> T) -> T {
        let undo = scope.inside(Step::Undo { seed: self.seed });
        visit(&mut self.slot, &undo.inside(Step::Call { pointer: &self.pointer }))
    }
}

impl Turn<'_> {
    /// What a clean-up does is not itself undone.
    fn undo_of<'t>(&self, task: &'t Task) -> Option<&'t Name> {
        task.undo.as_ref().filter(|_| !self.is_cleaning_up)
    }

    /// For the walk's way into a task. Its caller restores `is_undoable` and `time_limit`.
    pub(super) fn enter_undoable(&mut self, task: &Task) {
        if self.undo_of(task).is_some() {
            (self.is_undoable, self.time_limit) = (true, self.time_limit.map(|limit| limit + GRACE));
        }
    }

    /// How an abandoned task is unwound, given how those around it are. It must become known whether one that has an
    /// undo has taken effect, unless a retry is going to repeat it.
    pub(super) fn settle_for_undo(&self, task: &Task, frame: &mut Frame, how: Abandonment) -> Abandonment {
        if self.undo_of(task).is_none() || (how.is_overdue && how.precedes_retry) {
            return how;
        }
        let grace = Deadline::new(self.now, GRACE);
        if how.is_overdue && frame.deadline.is_none_or(|own| own.at > grace.at) {
            frame.deadline = Some(grace);
        }
        Abandonment { precedes_handler: true, is_overdue: false, ..how }
    }

    /// Gives a `try` task its scope. That is the same in each attempt of a `try` further out.
    pub(super) fn open_scope(&self, visit: Visit<'_>, state: &mut Attempts) {
        if state.scope.is_none() && !self.flow.undos.is_empty() && !self.is_cleaning_up {
            state.scope = Some(hash_of(["scope".into(), self.key(visit.place).to_string().into()]));
        }
    }

    /// What takes the place of a key if the task at this place is done again after its undo.
    pub(super) fn key_after_undo(&self, place: &Place<'_>, key: impl FnOnce() -> String) -> Option<Uuid> {
        let count = |scope| self.origin.cleanups.get(&scope).copied().map_or(0, u64::from);
        let counts = [count(WHOLE_FLOW), place.scopes().map(count).sum()];
        (counts != [0, 0]).then(|| hash_of([key().into(), counts[0].into(), counts[1].into()]))
    }

    /// The seed of the keys within a task, given the one that its `idempotencyKey` makes.
    pub(super) fn seed_after_undo(&self, visit: Visit<'_>, stated: Option<Uuid>) -> Option<Uuid> {
        let key = || stated.unwrap_or_else(|| self.key(visit.place)).to_string();
        self.undo_of(visit.task).and_then(|_| self.key_after_undo(visit.place, key)).or(stated)
    }

    /// For a task that has taken effect.
    pub(super) fn note_undo(&mut self, visit: Visit<'_>, input: &Value, output: &Value) {
        let Some(undo) = self.undo_of(visit.task) else { return };
        let place = visit.place.of_task();
        let key = self.key(place);
        let key = self.key_after_undo(place, || key.to_string()).unwrap_or(key);
        let log = &mut self.undo.get_or_insert_default().log;
        let task = log.task(place.pointer(visit.task), undo, || visit.task.names());
        log.add(&Entry { task, key, scopes: place.scopes().collect(), input: input.clone(), output: output.clone() });
    }

    /// Runs the undos of a scope whose frames have been unwound. `place` is that of the scope's list.
    pub(super) fn undo_scope(&mut self, scope: Uuid, cursor: &mut Cursor, place: &Place<'_>) -> Result<Unwound, Fault> {
        loop {
            if cursor.undoing().is_none() {
                self.begin_undo(scope, cursor, place);
            }
            let Some(undoing) = cursor.undoing_mut() else { return Ok(Unwound::Dropped) };
            let task = self.flow.undos.get(&undoing.undo);
            let polled = undoing.enter(place, |slot, place| {
                let task = task.ok_or_else(mismatch)?;
                let place = place.inside(Step::Task { name: &task.name, visit: 0 });
                match self.stands_still(&place, Some(slot)) {
                    true => Ok(Unwound::Pending),
                    false => self.clean_up(|turn| turn.poll_task(task, slot, &place)),
                }
            });
            if polled.inspect_err(|_| self.has_failed_cleanup = true)?.is_pending() {
                return Ok(Unwound::Pending);
            }
            cursor.slot.frame = None;
            self.undo.iter_mut().for_each(|state| state.running = state.running.saturating_sub(1));
        }
    }

    fn begin_undo(&mut self, scope: Uuid, cursor: &mut Cursor, place: &Place<'_>) {
        let Some(state) = self.undo.as_deref_mut() else { return };
        let Some((Entry { key, input, output, .. }, task)) = state.log.take_last(scope) else { return };
        state.running = state.running.saturating_add(1);
        // `place` is inside the scope's own `try`, which has given up.
        if self.origin.is_repeatable || place.parent().is_some_and(|outer| outer.attempt().is_some()) {
            self.count_undo(scope);
        }
        let undoing = Undoing {
            pointer: format!("{}/undo", task.pointer).into(),
            names: task.names,
            undo: task.undo,
            seed: hash_of(["undo".into(), key.to_string().into()]),
            slot: Slot::new(Value::object([("input", input), ("output", output)])),
        };
        *cursor = Cursor::ended(Value::Null);
        cursor.slot.frame = Some(Frame::new(self.now, Value::Null, Body::Undoing(undoing.into())).into());
    }

    /// Gives new keys to the tasks in a scope that have an undo.
    pub(super) fn count_undo(&mut self, scope: Uuid) {
        let count = self.origin.cleanups.entry(scope).or_default();
        *count = count.saturating_add(1);
    }
}
