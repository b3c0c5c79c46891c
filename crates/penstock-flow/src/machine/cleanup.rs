//! Unwinds work that is abandoned: by a cancel, a lost race, an `end`, or an error that is caught further out.
//!
//! This walk takes the place of the usual one for the abandoned frames, and drops each once all below it are gone.
//! A `try` with `catchCancel` first lets the actions in flight inside it end, and then runs its handler, whose tasks
//! are polled as usual. An error from this walk is a clean-up that failed: it faults the instance, and a retry goes on
//! with the walk.

use super::Turn;
use super::history::Outcome;
use super::place::{Place, Step};
use super::scope::Visit;
use super::state::{Attempts, Body, Branch, Cursor, Deadline, Exit, Frame, Pass, Pending, Phase, Sequel, Slot, Spread};
use crate::fault::Fault;
use crate::model::{ActionCall, Kind, Task, Tasks, Then, Try};
use crate::value::Value;

const CANCELLED: &str = "urn:penstock:cancelled";

/// How the frames at hand are abandoned. The default is for a lost race.
#[derive(Clone, Copy, Default)]
pub(super) struct Abandonment {
    /// The whole instance is cancelled. Its host has already let the actions in flight end.
    pub is_cancel: bool,
    /// A handler or a retry follows that must not overtake the children's own clean-up.
    pub awaits_children: bool,
    /// A `catchCancel` handler follows, which must see what the actions in flight have done.
    pub awaits_actions: bool,
    /// A time limit around the frames has run out, so their actions are dropped at once.
    pub is_overdue: bool,
}

impl Abandonment {
    pub const CANCEL: Self = Self { is_cancel: true, awaits_children: true, awaits_actions: false, is_overdue: false };

    /// For what is inside a `try`, if that goes on to clean up.
    pub fn inside_try(self, cleans_up: bool) -> Self {
        let awaits_actions = self.awaits_actions || (cleans_up && !self.is_cancel);
        Self { awaits_children: self.awaits_children || cleans_up, awaits_actions, ..self }
    }
}

pub(super) enum Unwound {
    Pending,
    Dropped,
    /// An action in flight has ended with this output. The tasks that end with it still apply their `export`, from
    /// which a handler learns what to undo.
    Completed(Value),
    /// An action in flight has ended with this error, which no handler sees.
    Failed(Fault),
}

impl Unwound {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending)
    }

    /// For a task that does not end merely because a subtask has.
    fn without_output(self) -> Self {
        if self.is_pending() { Self::Pending } else { Self::Dropped }
    }
}

type Unwinding = Result<Unwound, Fault>;

/// The `$error` of a handler whose `try` is abandoned.
pub(super) fn cancellation(visit: Visit<'_>, is_cancel: bool) -> Value {
    let detail = if is_cancel { "the instance was cancelled" } else { "the flow went on without this task" };
    let fault = Fault::new(CANCELLED, 499).with_title("Cancelled").with_detail(detail);
    Fault { instance: Some(visit.place.pointer(visit.task).to_string()), ..fault }.to_value()
}

impl Turn<'_> {
    pub(super) fn unwind_list(
        &mut self,
        tasks: &Tasks,
        cursor: &mut Cursor,
        place: &Place<'_>,
        how: Abandonment,
    ) -> Unwinding {
        let Some((index, name, task)) = cursor.task.as_ref().and_then(|name| tasks.by_name.get_full(name)) else {
            return Ok(Unwound::Dropped);
        };
        let place = place.inside(Step::Task { name, visit: cursor.visits.get(name).copied().unwrap_or(0) });
        let unwound = self.unwind_task(task, &mut cursor.slot, &place, how)?;
        let is_last = task.then == Then::Exit || (task.then == Then::Continue && index + 1 == tasks.by_name.len());
        Ok(if is_last { unwound } else { unwound.without_output() })
    }

    fn unwind_task(&mut self, task: &Task, slot: &mut Slot, place: &Place<'_>, how: Abandonment) -> Unwinding {
        let Some(frame) = &mut slot.frame else { return Ok(Unwound::Dropped) };
        let (outlook, was_timed) = (self.outlook, self.is_timed);
        let place = &place.inside(Step::Keyed(frame.key_seed));
        let visit = Visit { task, place, raw_input: &slot.input, started_at: frame.started_at };
        let how = self.under_deadline(how, &mut frame.deadline);
        let unwound = self.unwind_body(visit, frame, how);
        self.is_timed = was_timed;
        let finished = match unwound {
            Ok(Unwound::Pending) => return Ok(Unwound::Pending),
            Ok(Unwound::Dropped) => None,
            Ok(Unwound::Completed(raw)) => Some(self.conclude(visit, &frame.input, raw.into())),
            Ok(Unwound::Failed(fault)) => Some(Err(fault)),
            Err(mut fault) => {
                self.record_fault(visit, &mut fault);
                return Err(fault);
            }
        };
        self.effects.cancel_request(frame);
        let has_failed = frame.failed;
        (self.outlook, slot.frame) = (outlook, None);
        match finished {
            Some(Ok(finished)) => {
                self.record(visit, Outcome::completed(task, &finished.output));
                return Ok(Unwound::Completed(finished.output));
            }
            Some(Err(mut fault)) => self.record_fault(visit, &mut fault),
            None if has_failed => {}
            None => self.record(visit, Outcome::Cancelled),
        }
        Ok(Unwound::Dropped)
    }

    /// A time limit still bounds the wait for the actions inside it.
    fn under_deadline(&mut self, how: Abandonment, deadline: &mut Option<Deadline>) -> Abandonment {
        let is_overdue = how.is_overdue || (!how.is_cancel && self.is_past(deadline));
        Abandonment { is_overdue, ..how }
    }

    fn unwind_body(&mut self, visit: Visit<'_>, frame: &mut Frame, how: Abandonment) -> Unwinding {
        let (place, Frame { input, body, permit, .. }) = (visit.place, frame);
        if let (Kind::Action { call, .. }, Body::Action(pending)) = (&visit.task.kind, &mut *body)
            && how.awaits_actions
            && !how.is_overdue
            && self.may_be_in_flight(call, pending)
        {
            let Some(refresh) = self.admit(permit).filter(|_| !self.stands_still(place, None)) else {
                return Ok(Unwound::Pending);
            };
            let outer = std::mem::replace(&mut self.refresh, refresh);
            let polled = self.poll_action(visit, input, call, pending);
            self.refresh = outer;
            return Ok(
                polled.map_or_else(Unwound::Failed, |it| it.map_or(Unwound::Pending, |it| Unwound::Completed(it.data)))
            );
        }
        self.waive(permit);
        match (&visit.task.kind, body) {
            (_, Body::Hooks(hooks)) => match hooks.current(self.flow) {
                Some((tasks, step)) => {
                    self.unwind_list(tasks, &mut hooks.cursor, &place.inside(step), how).map(Unwound::without_output)
                }
                None => Ok(Unwound::Dropped),
            },
            (Kind::Try(guarded), Body::Try(state)) => self.unwind_try(visit, input, guarded, state, how),
            (Kind::Do(tasks), Body::Do(cursor)) => self.unwind_list(tasks, cursor, place, how),
            (Kind::Zone { tasks, .. }, Body::Zone { run: Some(run) }) => {
                let zone = self.zone.take_if(|zone| how.is_cancel && zone.ticket == run.ticket);
                if let Some(zone) = zone.filter(|zone| zone.is_transaction) {
                    *self.context = zone.context;
                }
                let how = Abandonment { awaits_actions: false, ..how };
                self.unwind_list(tasks, &mut run.cursor, &place.inside(Step::Zone), how)
            }
            (Kind::For(each), Body::For(Pass { items, index, cursor, ids })) => {
                let Some(pass) = Step::pass(each, items, ids, *index) else { return Ok(Unwound::Dropped) };
                self.unwind_list(&each.tasks, cursor, &place.inside(pass), how).map(Unwound::without_output)
            }
            (Kind::Listen(listen), Body::Listen(state)) => {
                state.is_done = true;
                let Some((pass, cursor)) = state.pass(listen) else { return Ok(Unwound::Dropped) };
                self.unwind_list(&listen.each.tasks, cursor, &place.inside(pass), how).map(Unwound::without_output)
            }
            (Kind::Call { function, .. }, Body::Call(slot)) => {
                let Some(function) = self.flow.functions.get(function) else { return Ok(Unwound::Dropped) };
                let pointer = place.pointer(visit.task);
                let call = place.inside(Step::Call { pointer: &pointer });
                self.unwind_task(function, slot, &call.inside(Step::Task { name: &function.name, visit: 0 }), how)
            }
            (Kind::Child(call), Body::Child(child)) => self.unwind_child(visit, call, child, how),
            (_, body) => self.unwind_branches(visit, body, how),
        }
    }

    /// SQL commits with a checkpoint, so it has either ended or done nothing.
    fn may_be_in_flight(&self, call: &ActionCall, pending: &Pending) -> bool {
        let has_started = |ticket| self.effects.starts.iter().all(|request| request.ticket != ticket);
        !matches!(call, ActionCall::Sql { .. }) && (pending.is_restored || pending.ticket.is_some_and(has_started))
    }

    /// Unwinds the branches of a fork, or the passes of a parallel loop, side by side.
    pub(super) fn unwind_branches(&mut self, visit: Visit<'_>, body: &mut Body, how: Abandonment) -> Unwinding {
        let inside = visit.place.inside(Step::Branch);
        match (&visit.task.kind, body) {
            (Kind::For(each), Body::Spread(Spread { items, passes, ids, .. })) => {
                self.unwind_each(passes, |turn, (index, cursor)| match Step::pass(each, items, ids, *index) {
                    Some(pass) => turn.unwind_list(&each.tasks, cursor, &inside.inside(pass), how),
                    None => Ok(Unwound::Dropped),
                })
            }
            (Kind::Fork { branches, .. }, Body::Fork(states)) => {
                self.unwind_each(states, |turn, (name, state)| match (branches.by_name.get(name), state) {
                    (Some(task), Branch::Running(slot)) => {
                        turn.unwind_task(task, slot, &inside.inside(Step::Task { name, visit: 0 }), how)
                    }
                    _ => Ok(Unwound::Dropped),
                })
            }
            _ => Ok(Unwound::Dropped),
        }
    }

    fn unwind_each<T>(&mut self, all: &mut Vec<T>, unwind: impl Fn(&mut Self, &mut T) -> Unwinding) -> Unwinding {
        let (share, mut failure) = (self.budget.div_ceil(all.len().max(1)), None);
        all.retain_mut(|one| {
            if failure.is_some() {
                return true;
            }
            match self.with_share(share, |turn| unwind(turn, one)) {
                Ok(unwound) => unwound.is_pending(),
                Err(fault) => failure.replace(fault).is_none(),
            }
        });
        failure.map_or(Ok(if all.is_empty() { Unwound::Dropped } else { Unwound::Pending }), Err)
    }

    /// Unwinds the list of a `try`, if that is under way.
    pub(super) fn unwind_attempt(
        &mut self,
        visit: Visit<'_>,
        guarded: &Try,
        state: &mut Attempts,
        how: Abandonment,
    ) -> Unwinding {
        let (place, outlook, was_timed) =
            (visit.place.inside(state.attempt_step(guarded)), self.outlook, self.is_timed);
        let Phase::Trying { cursor, deadline } = &mut state.phase else { return Ok(Unwound::Dropped) };
        let how = self.under_deadline(how, deadline);
        let unwound = self.unwind_list(&guarded.tasks, cursor, &place, how);
        self.is_timed = was_timed;
        if !matches!(unwound, Ok(Unwound::Pending)) {
            self.outlook = outlook;
        }
        unwound
    }

    /// A handler that was already under way for an error runs to its end, and not a second time.
    fn unwind_try(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        guarded: &Try,
        state: &mut Attempts,
        how: Abandonment,
    ) -> Unwinding {
        let cleans_up = guarded.catches_cancel && state.exit.is_none_or(|exit| exit == Exit::Raised && how.is_cancel);
        if !matches!(state.phase, Phase::Handling { .. }) {
            let unwound = self.unwind_attempt(visit, guarded, state, how.inside_try(cleans_up))?;
            if unwound.is_pending() || !cleans_up {
                return Ok(if state.sequel.is_some() { unwound.without_output() } else { unwound });
            }
            let error = match state.sequel.take() {
                Some(Sequel::Handle { error }) => error,
                _ => cancellation(visit, how.is_cancel),
            };
            self.begin_handler(visit, input, guarded, state, error);
        }
        let inside = visit.place.inside(state.handler_step());
        let (Some(handler), Phase::Handling { cursor, error }) = (&guarded.handler, &mut state.phase) else {
            return Ok(Unwound::Dropped);
        };
        let place = inside.inside(Step::Handler { variable: &guarded.variable, error });
        if cleans_up {
            let outlook = self.outlook;
            match self.poll_cleanup(handler, cursor, &place) {
                Err(fault) if self.is_end_of_handler(&fault, error) => {
                    (self.outlook, self.raised_at, state.exit) = (outlook, None, Some(Exit::CleanedUp));
                }
                polled => {
                    self.has_failed_cleanup |= polled.is_err();
                    return polled;
                }
            }
        }
        self.unwind_list(handler, cursor, &place, how).map(Unwound::without_output)
    }

    /// No time limit around a clean-up applies to it, and a cancel does not interrupt it.
    fn poll_cleanup(&mut self, handler: &Tasks, cursor: &mut Cursor, place: &Place<'_>) -> Unwinding {
        if self.stands_still(place, Some(&cursor.slot)) {
            return Ok(Unwound::Pending);
        }
        let outer = (std::mem::take(&mut self.is_timed), std::mem::take(&mut self.is_settling));
        let polled = self.poll_list(handler, cursor, place);
        (self.is_timed, self.is_settling) = outer;
        let done = polled?;
        self.check_unfinished()?;
        Ok(if done.is_some() { Unwound::Dropped } else { Unwound::Pending })
    }

    /// A handler that raises its own error again has not failed. Nor has one for an error, if an operator sends the
    /// instance on from the `raise` at which it faulted.
    fn is_end_of_handler(&self, fault: &Fault, error: &Value) -> bool {
        let kind = error.get("type").and_then(Value::as_str);
        let is_own = kind == Some(&fault.kind) && error.get("status") == Some(&u64::from(fault.status).into());
        self.raised_at.is_some() && !self.has_failed_cleanup && (is_own || (self.refresh && kind != Some(CANCELLED)))
    }
}
