//! Unwinds a cancelled instance. This walk takes the place of the usual one, and so checks no deadline on its way.
//!
//! It drops each frame once all below it are gone. A `try` with `catchCancel` first runs its handler, in which
//! tasks are polled as ever. Each function here says whether its part of the tree is gone.

use super::Turn;
use super::history::Outcome;
use super::place::{Place, Step};
use super::scope::Visit;
use super::state::{Body, Branch, Cursor, Frame, Pass, Phase, Slot, Spread};
use crate::fault::Fault;
use crate::model::{Kind, Loop, Name, Task, Tasks, Try};
use crate::value::Value;

/// The phase in which a `try` begins to handle a cancel.
pub(super) fn handling(visit: Visit<'_>, input: &Value, handler: &Tasks) -> Phase {
    let fault = Fault::new("urn:penstock:cancelled", 499).with_title("Cancelled");
    let instance = Some(visit.place.pointer(visit.task).to_string());
    let error = Fault { instance, ..fault.with_detail("the instance was cancelled") }.to_value();
    Phase::Handling { cursor: Cursor::start(handler, input.clone()), error }
}

impl Turn<'_> {
    pub(super) fn unwind_list(&mut self, tasks: &Tasks, cursor: &mut Cursor, place: &Place<'_>) -> bool {
        let Some(task) = cursor.task.as_ref().and_then(|name| tasks.by_name.get(name)) else { return true };
        let visit = cursor.visits.get(&task.name).copied().unwrap_or(0);
        self.unwind_task(task, &mut cursor.slot, &place.inside(Step::Task { name: &task.name, visit }))
    }

    fn unwind_task(&mut self, task: &Task, slot: &mut Slot, place: &Place<'_>) -> bool {
        let Some(frame) = &mut slot.frame else { return true };
        let visit = Visit { task, place, raw_input: &slot.input, started_at: frame.started_at };
        self.waive(&mut frame.permit);
        let outcome = match self.unwind_body(visit, frame) {
            Ok(false) => return false,
            Ok(true) => Outcome::Cancelled,
            Err(fault) => Outcome::Faulted(fault.to_value()),
        };
        self.effects.release(frame);
        self.record(visit, outcome);
        slot.frame = None;
        true
    }

    fn unwind_body(&mut self, visit: Visit<'_>, frame: &mut Frame) -> Result<bool, Fault> {
        let place = visit.place;
        Ok(match (&visit.task.kind, &mut frame.body) {
            (_, Body::Hooks(hooks)) => (hooks.current(self.flow))
                .is_none_or(|(tasks, step)| self.unwind_list(tasks, &mut hooks.cursor, &place.inside(step))),
            (Kind::Try(guarded), Body::Try(attempts)) => {
                self.unwind_try(visit, &frame.input, guarded, &mut attempts.phase)?
            }
            (Kind::Do(tasks), Body::Do(cursor)) => self.unwind_list(tasks, cursor, place),
            (Kind::Zone { tasks, .. }, Body::Zone { run: Some(run) }) => {
                if let Some(zone) = self.zone.take_if(|zone| zone.ticket == run.ticket).filter(|it| it.is_transaction) {
                    *self.context = zone.context;
                }
                self.unwind_list(tasks, &mut run.cursor, place)
            }
            (Kind::For(each), Body::For(Pass { items, index, cursor })) => {
                self.unwind_pass(each, items, *index, cursor, place)
            }
            (Kind::For(each), Body::Spread(Spread { items, passes, .. })) => {
                let (inside, share) = (place.inside(Step::Branch), self.budget.div_ceil(passes.len().max(1)));
                passes.retain_mut(|(index, cursor)| {
                    self.stands_still(&inside, Some(&cursor.slot))
                        || !self.with_share(share, |turn| turn.unwind_pass(each, items, *index, cursor, &inside))
                });
                passes.is_empty()
            }
            (Kind::Fork { branches, .. }, Body::Fork(states)) => self.unwind_fork(branches, states, place),
            (Kind::Listen(listen), Body::Listen(state)) => {
                state.is_done = true;
                state.handling.as_mut().is_none_or(|(item, cursor)| {
                    let step = Step::Pass { names: (&listen.each.item, &listen.each.at), index: state.count, item };
                    self.unwind_list(&listen.each.tasks, cursor, &place.inside(step))
                })
            }
            (Kind::Call { function, .. }, Body::Call(slot)) => {
                self.flow.functions.get(function).is_none_or(|function| {
                    let pointer = place.pointer(visit.task);
                    let call = place.inside(Step::Call { pointer: &pointer });
                    self.unwind_task(function, slot, &call.inside(Step::Task { name: &function.name, visit: 0 }))
                })
            }
            (Kind::Child(call), Body::Child(child)) if call.is_awaited => self.unwind_child(child),
            _ => true,
        })
    }

    fn unwind_pass(
        &mut self,
        each: &Loop,
        items: &Value,
        index: usize,
        cursor: &mut Cursor,
        place: &Place<'_>,
    ) -> bool {
        items.as_array().and_then(|items| items.get(index)).is_none_or(|item| {
            let place = place.inside(Step::Pass { names: (&each.each, &each.at), index, item });
            self.unwind_list(&each.tasks, cursor, &place)
        })
    }

    fn unwind_fork(&mut self, branches: &Tasks, states: &mut Vec<(Name, Branch)>, place: &Place<'_>) -> bool {
        let (inside, share) = (place.inside(Step::Branch), self.budget.div_ceil(states.len().max(1)));
        states.retain_mut(|(name, state)| {
            let (Branch::Running(slot), Some(task)) = (state, branches.by_name.get(name)) else { return false };
            let place = inside.inside(Step::Task { name, visit: 0 });
            self.stands_still(&inside, Some(slot)) || !self.with_share(share, |it| it.unwind_task(task, slot, &place))
        });
        states.is_empty()
    }

    /// A handler that was already under way for an error runs to its end, and not a second time.
    fn unwind_try(&mut self, visit: Visit<'_>, input: &Value, guarded: &Try, phase: &mut Phase) -> Result<bool, Fault> {
        if let Phase::Trying { cursor, .. } = phase
            && !self.unwind_list(&guarded.tasks, cursor, visit.place)
        {
            return Ok(false);
        }
        let Some(handler) = &guarded.handler else { return Ok(true) };
        if guarded.catches_cancel && !matches!(phase, Phase::Handling { .. }) {
            *phase = handling(visit, input, handler);
        }
        let Phase::Handling { cursor, error } = phase else { return Ok(true) };
        let place = visit.place.inside(Step::Handler { variable: &guarded.variable, error });
        if !guarded.catches_cancel {
            return Ok(self.unwind_list(handler, cursor, &place));
        }
        let outlook = self.outlook;
        let polled = self.poll_list(handler, cursor, &place);
        polled.and_then(|done| self.check_unfinished().map(|()| done.is_some())).inspect_err(|_| {
            self.outlook = outlook;
            self.abandon_list(handler, cursor, visit.place);
        })
    }
}
