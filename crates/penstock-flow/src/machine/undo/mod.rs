//! Notes each completed task that has an undo, and runs those undos, the last first.
//!
//! A *scope* is what is undone together: the tasks inside one `try`, or the whole flow. Its frames are unwound first. An
//! undo then runs as a task of its own in the scope's cursor, which has ended, so it needs no other path to be saved,
//! shown, retried or skipped. Nothing abandons an undo that has begun.

mod events;
mod keys;
mod log;
mod reruns;
mod restart;
mod settle;

use std::sync::Arc;

pub(super) use keys::Inside;
use log::Entry;
pub(super) use log::{UndoLog, WHOLE_FLOW};
pub(super) use reruns::OpenScope;
pub(super) use restart::{RestartPoint, has_work_under_way};
use serde::{Deserialize, Serialize};
pub(super) use settle::Undoable;
use uuid::Uuid;

use super::Turn;
use super::cleanup::Unwound;
use super::counts::Counts;
use super::keys::hash_of;
use super::place::{Place, Step};
use super::scope::Visit;
use super::state::{Attempts, Body, Cursor, Frame, Slot};
use super::task::mismatch;
use crate::definition::model::{Name, Task};
use crate::expr::value::Value;
use crate::fault::Fault;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct UndoState {
    pub log: UndoLog,
    /// How many undos are under way. Their entries have left the log.
    running: u32,
    /// Under `onFault: undo`.
    pub restart_point: Option<RestartPoint>,
    pub events: events::TakenEvents,
    pub stage: Stage,
    /// The origin's `cleanups` and `undone_runs` as the last roll-back left them. The work that they count may lie ahead.
    pub counts_at_roll_back: [Counts; 2],
    /// How many entries the log has been given.
    pub noted: u64,
}

/// Where an instance with `onFault: undo` stands.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) enum Stage {
    /// With nothing to undo, a task that may leave something must wait for a new restart point.
    #[default]
    Running,
    /// The restart point is up to date, so such a task may begin.
    AtRestartPoint,
    /// `fault` is the JSON of the error with which the instance faults once its undos have ended.
    RollingBack { fault: String, has_skipped_undo: bool },
    /// The instance has faulted after its undos, and stands at its restart point.
    Undone { has_skipped_undo: bool },
}

impl UndoState {
    pub fn has_work(&self) -> bool {
        !self.log.is_empty() || self.running > 0
    }

    pub fn is_rolling_back(&self) -> bool {
        matches!(self.stage, Stage::RollingBack { .. })
    }
}

/// An undo that is under way.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Undoing {
    /// The pointer of the task that is undone, followed by `/undo`.
    pub pointer: Arc<str>,
    /// As in [`log::LoggedTask`].
    pub names: String,
    pub undo: Name,
    /// What its idempotency keys derive from.
    pub seed: Uuid,
    /// As in [`Entry`].
    lineage: Uuid,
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
    /// The task's undo, unless the task is part of a clean-up, which is not itself undone.
    fn undo_of<'t>(&self, task: &'t Task) -> Option<&'t Name> {
        task.undo.as_ref().filter(|_| !self.is_cleaning_up)
    }

    /// Gives a `try` task its scope. That is the same in each attempt of a `try` further out.
    pub(super) fn open_scope(&self, visit: Visit<'_>, state: &mut Attempts) {
        if state.scope.is_none() && !self.flow.undos.is_empty() && !self.is_cleaning_up {
            state.scope = Some(hash_of(["scope".into(), self.key(visit.place).to_string().into()]));
        }
    }

    /// For a task that has taken effect, while the walk is inside that task.
    pub(super) fn note_undo(&mut self, visit: Visit<'_>, input: &Value, output: &Value) {
        let (Some(undo), Inside::Undoable(stated_keys)) = (self.undo_of(visit.task), &self.inside) else { return };
        let entry = self.entry(visit, stated_keys.clone());
        let UndoState { log, noted, .. } = &mut **self.undo.get_or_insert_default();
        *noted = noted.saturating_add(1);
        if !entry.stated_keys.is_empty() && self.origin.rerun_of.is_some() {
            log.remove_run(reruns::run_by_output(&visit.task.names(), output));
        }
        let task = log.task(visit.place.pointer(visit.task), undo, || visit.task.names());
        log.add(&Entry { task, input: input.clone(), output: output.clone(), number: *noted, ..entry });
    }

    /// For a call that a service has accepted, but whose reply cannot be read. An earlier reply to it serves the undo better.
    pub(super) fn note_undo_without_output(&mut self, visit: Visit<'_>, input: &Value) {
        let Inside::Undoable(stated_keys) = &self.inside else { return };
        let entry = self.entry(visit, stated_keys.clone());
        if !self.undo.as_deref_mut().is_some_and(|state| state.log.has_effect_of(&entry)) {
            self.note_undo(visit, input, &Value::Null);
        }
    }

    /// For a task that an operator ends, with this output or with none. `frame` is the one that the task had.
    pub(super) fn note_skip(&mut self, visit: Visit<'_>, frame: Option<&Frame>, input: &Value, output: Option<&Value>) {
        let is_in_undo = visit.place.steps().any(|step| matches!(step, Step::Undo { .. }));
        match (output, self.undo.as_deref_mut().map(|state| &mut state.stage)) {
            (None, Some(Stage::RollingBack { has_skipped_undo, .. })) => *has_skipped_undo |= is_in_undo,
            (Some(output), _) if !is_in_undo && visit.task.undo.is_some() => {
                // A retry repeats the skip without a frame, and so without the keys that the first entry has.
                let run = self.key(visit.place);
                if frame.is_some() || !self.undo.get_or_insert_default().log.move_to_end(run) {
                    let outer = self.enter_undoable(visit.task, frame);
                    self.note_undo(visit, input, output);
                    self.leave_undoable(outer, None);
                }
            }
            _ => {}
        }
    }

    /// Runs the undos of a scope whose frames have been unwound. `place` is that of the scope's list.
    pub(super) fn undo_scope(&mut self, scope: Uuid, cursor: &mut Cursor, place: &Place<'_>) -> Result<Unwound, Fault> {
        loop {
            if cursor.undoing().is_none() {
                self.begin_undo(scope, cursor, place);
            }
            let Some(undoing) = cursor.undoing_mut() else { return Ok(Unwound::Dropped) };
            let task = self.flow.undos.get(&undoing.undo);
            let inside = Inside::Undo { seed: undoing.seed, lineage: undoing.lineage };
            let polled = undoing.enter(place, |slot, place| {
                let task = task.ok_or_else(mismatch)?;
                let place = place.inside(Step::Task { name: &task.name, visit: 0 });
                match self.stands_still(&place, Some(slot)) {
                    true => Ok(Unwound::Pending),
                    false => self.clean_up(inside, |turn| turn.poll_task(task, slot, &place)),
                }
            });
            self.is_uncatchable |= polled.is_err();
            if polled?.is_pending() {
                return Ok(Unwound::Pending);
            }
            cursor.slot.frame = None;
            if let Some(state) = self.undo.as_deref_mut() {
                state.running = state.running.saturating_sub(1);
            }
        }
    }

    fn begin_undo(&mut self, scope: Uuid, cursor: &mut Cursor, place: &Place<'_>) {
        let Some(state) = self.undo.as_deref_mut() else { return };
        let Some((entry, task)) = state.log.take_last(scope) else { return };
        state.running = state.running.saturating_add(1);
        self.bookmark_undo(entry.number, task.pointer.clone());
        // `place` is inside the scope's own `try`, which has given up.
        self.retire_keys(&entry, self.is_repeatable(place.parent().unwrap_or(place)));
        let undoing = Undoing {
            pointer: format!("{}/undo", task.pointer).into(),
            names: task.names,
            undo: task.undo,
            seed: entry.seed,
            lineage: entry.lineage,
            slot: Slot::new(Value::object([("input", entry.input), ("output", entry.output)])),
        };
        *cursor = Cursor::ended(Value::Null);
        cursor.slot.frame = Some(Frame::new(self.now, Value::Null, Body::Undoing(undoing.into())).into());
    }
}
