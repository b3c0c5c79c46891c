//! Puts an instance inside tasks that it has not begun in the usual way: after a migration, in a rerun, and in the later
//! attempts of a `try` that either has put it in.

use super::Turn;
use super::place::{Place, Step};
use super::scope::{Scope, Visit};
use super::state::{Attempts, Body, Cursor, Frame, Phase, Slot};
use super::task::mismatch;
use crate::definition::model::{Kind, Task, Tasks};
use crate::expr::value::Value;
use crate::fault::Fault;

impl Turn<'_> {
    /// The frame of a `do`, a `try` or a function's call that a migration or a rerun puts an instance inside. The caller
    /// sets the position in it. `input.from` is applied only if the input `is_own`, and not that of a task further in.
    pub(super) fn enter(
        &mut self,
        task: &Task,
        raw_input: &Value,
        is_own: bool,
        place: &Place<'_>,
    ) -> Result<Frame, Fault> {
        let visit = Visit { task, place, raw_input, started_at: self.now };
        let input = if is_own {
            Scope::of_task(self, visit, raw_input).read_input(&task.input, raw_input)?
        } else {
            raw_input.clone()
        };
        let (outer, mut frame) = (self.enter_undoable(task, None), Frame::new(self.now, input.clone(), Body::Unbegun));
        let begun = self.deadline_and_seed(visit, &input);
        self.leave_undoable(outer, Some(&mut frame));
        let (deadline, key_seed) = begun?;
        let visit = Visit { place: &place.inside(Step::Keyed(key_seed)), ..visit };
        let body = match &task.kind {
            Kind::Try(guarded) => Body::Try(super::recovery::begin(&Scope::of_task(self, visit, &input), guarded)?),
            Kind::Call { .. } => Body::Call(Slot::new(Value::Null)),
            _ => Body::Do(Cursor::ended(Value::Null)),
        };
        let wanted = Scope::of_task(self, visit, &input).wanted(&task.limit)?;
        Ok(Frame { deadline, key_seed, permit: self.permit(wanted, false), body, ..frame })
    }

    /// A position that leads where this one does, with the deadlines, permits and retry counts of tasks that begin now.
    pub(super) fn enter_again(&mut self, tasks: &Tasks, position: &Cursor, place: &Place<'_>) -> Result<Cursor, Fault> {
        let task = position.task.as_ref().and_then(|name| tasks.by_name.get(name)).ok_or_else(mismatch)?;
        Ok(Cursor { slot: self.enter_slot_again(task, &position.slot, place)?, ..position.clone() })
    }

    fn enter_slot_again(&mut self, task: &Task, slot: &Slot, place: &Place<'_>) -> Result<Slot, Fault> {
        let Some(earlier) = &slot.frame else { return Ok(slot.clone()) };
        let place = place.inside(Step::Task { name: &task.name, visit: 0 });
        let mut frame = self.enter(task, &earlier.input, false, &place)?;
        frame.extensions.clone_from(&earlier.extensions);
        let inside = place.inside(Step::Keyed(frame.key_seed));
        match (&task.kind, &earlier.body, &mut frame.body) {
            (Kind::Do(tasks), Body::Do(position), Body::Do(cursor)) => {
                *cursor = self.enter_again(tasks, position, &inside)?;
            }
            (
                Kind::Try(guarded),
                Body::Try(Attempts { phase: Phase::Trying { cursor, .. }, .. }),
                Body::Try(attempts),
            ) => {
                let cursor =
                    self.enter_again(&guarded.tasks, cursor, &inside.inside(attempts.attempt_step(guarded)))?;
                attempts.begin_at(guarded, cursor);
            }
            (
                Kind::Try(guarded),
                Body::Try(Attempts { phase: Phase::Handling { cursor, error }, .. }),
                Body::Try(attempts),
            ) => {
                let (handler, handling) =
                    (guarded.handler.as_ref().ok_or_else(mismatch)?, inside.inside(attempts.handler_step()));
                let cursor = self.enter_again(
                    handler,
                    cursor,
                    &handling.inside(Step::Handler { variable: &guarded.variable, error }),
                )?;
                attempts.phase = Phase::Handling { cursor, error: error.clone() };
            }
            (Kind::Call { function, .. }, Body::Call(earlier), Body::Call(slot)) => {
                let function = self.flow.functions.get(function).ok_or_else(mismatch)?;
                *slot = self.enter_slot_again(
                    function,
                    earlier,
                    &inside.inside(Step::Call { pointer: &place.pointer(task) }),
                )?;
            }
            _ => return Err(mismatch()),
        }
        Ok(Slot { input: slot.input.clone(), frame: Some(frame.into()) })
    }
}
