//! Unwinds work that is abandoned: by a cancel, a lost race, an `end`, or an error that is caught further out.
//!
//! This walk takes the place of the usual one for the abandoned frames, and drops each once all below it are gone.
//! A `try` with `catchCancel` first lets the actions in flight inside it end, and then runs its handler, whose tasks
//! are polled as usual. The undos of the tasks inside a `try` come before its handler. An error from this walk is a
//! clean-up that failed: it faults the instance, and a retry goes on with the walk.

use uuid::Uuid;

use super::history::Outcome;
use super::place::{Place, Step};
use super::scope::Visit;
use super::state::{
    AfterCleanup, Attempts, Body, Branch, Cursor, Deadline, Exit, Frame, Pass, Pending, Phase, Slot, Spread,
};
use super::undo::Inside;
use super::{Polled, Turn};
use crate::definition::model::{ActionCall, Kind, Task, Tasks, Then, Try};
use crate::expr::value::Value;
use crate::fault::Fault;

pub(super) const CANCELLED: &str = "urn:penstock:cancelled";

/// How the frames at hand are abandoned. The default is for a lost race.
#[derive(Clone, Copy, Default)]
pub(super) struct Abandonment {
    /// The whole instance is cancelled, or is undone after a fault.
    pub is_cancel: bool,
    /// A `catchCancel` handler or an undo may follow, which must see what the actions and children in flight have done.
    pub precedes_handler: bool,
    /// A time limit around the frames has run out, so their actions are dropped at once.
    pub is_overdue: bool,
    /// They are an attempt of the `try` with this key, which goes on to retry.
    pub retried_by: Option<Uuid>,
    /// The key of the `try` that keeps their unfinished `listen` tasks: that one, or one whose handler may yet raise an
    /// error for an outer `try` to retry.
    pub keeps_listens: Option<Uuid>,
}

impl Abandonment {
    /// For what is inside a `try`, if that goes on to clean up.
    pub fn inside_try(self, cleans_up: bool) -> Self {
        Self { precedes_handler: self.precedes_handler || cleans_up, ..self }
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

    pub(super) fn unwind_task(
        &mut self,
        task: &Task,
        slot: &mut Slot,
        place: &Place<'_>,
        how: Abandonment,
    ) -> Unwinding {
        if let Some(unwound) = self.run_on(task, slot, place, how)? {
            return Ok(unwound);
        }
        let Some(frame) = &mut slot.frame else { return Ok(Unwound::Dropped) };
        let (outlook, outer) = (self.outlook, self.enter_undoable(task, Some(frame)));
        let place = &place.inside(Step::Keyed(frame.key_seed));
        let visit = Visit { task, place, raw_input: &slot.input, started_at: frame.started_at };
        let how = self.settle_for_undo(task, frame, how);
        let how = self.under_deadline(how, &mut frame.deadline);
        let unwound = self.unwind_body(visit, frame, how);
        let unwound = match unwound {
            Ok(Unwound::Completed(raw)) => Ok(match self.conclude(visit, &frame.input, raw.into()) {
                Ok(finished) => Unwound::Completed(finished.output),
                Err(fault) => Unwound::Failed(fault),
            }),
            other => other,
        };
        self.leave_undoable(outer, Some(frame));
        let finished = match unwound {
            Ok(Unwound::Pending) => return Ok(Unwound::Pending),
            Ok(Unwound::Dropped) => None,
            Ok(Unwound::Completed(output)) => Some(Ok(output)),
            Ok(Unwound::Failed(fault)) => Some(Err(fault)),
            Err(mut fault) => {
                self.record_fault(visit, &mut fault);
                return Err(fault);
            }
        };
        self.effects.cancel_request(frame);
        let has_failed = frame.failed;
        self.sent = frame.sent().filter(|_| !has_failed);
        (self.outlook, slot.frame) = (outlook, None);
        match finished {
            Some(Ok(output)) => {
                self.record(visit, Outcome::completed(task, &output));
                return Ok(Unwound::Completed(output));
            }
            Some(Err(mut fault)) => self.record_fault(visit, &mut fault),
            None if has_failed => {}
            None => self.record(visit, Outcome::Cancelled),
        }
        Ok(Unwound::Dropped)
    }

    /// A time limit still bounds the wait for the actions inside it.
    pub(super) fn under_deadline(&mut self, how: Abandonment, deadline: &mut Option<Deadline>) -> Abandonment {
        let is_overdue = how.is_overdue || self.is_past(deadline);
        Abandonment { is_overdue, ..how }
    }

    fn unwind_body(&mut self, visit: Visit<'_>, frame: &mut Frame, how: Abandonment) -> Unwinding {
        let (place, Frame { input, body, permit, failed, sent, .. }) = (visit.place, frame);
        if let (Kind::Action { call, .. }, Body::Action(pending)) = (&visit.task.kind, &mut *body)
            && self.flow.is_code
        {
            return self.unwind_code(visit, input, call, pending);
        }
        if let (Kind::Action { call, .. }, Body::Action(pending)) = (&visit.task.kind, &mut *body)
            && (how.precedes_handler || how.is_cancel && self.flow.singleton.is_some() && pending.attempt.is_some())
            && !(how.is_overdue || *failed)
            && self.may_be_in_flight(call, pending)
        {
            // A runner's function can be told to stop, so the clean-up need not wait for all of its work. One
            // that has an undo is not told, since it might stop after it has taken effect.
            let may_stop = !self.is_undoable();
            let stop = if may_stop { Pending::stop_attempt } else { Pending::end_attempt_if_unsent };
            if stop(pending, self.effects) {
                return Ok(Unwound::Dropped);
            }
            let Some(refresh) = self.admit(permit).filter(|_| !self.stands_still(place, None)) else {
                return Ok(Unwound::Pending);
            };
            let outer = std::mem::replace(&mut self.refresh, refresh);
            *sent = pending.attempt.as_ref().map(|attempt| attempt.sent.clone()).or(sent.take());
            let polled = self.poll_action(visit, input, call, pending);
            self.refresh = outer;
            if may_stop {
                pending.stop_attempt(self.effects);
            }
            *sent = self.sent.take().or(sent.take());
            return Ok(
                polled.map_or_else(Unwound::Failed, |it| it.map_or(Unwound::Pending, |it| Unwound::Completed(it.data)))
            );
        }
        self.waive(permit);
        match (&visit.task.kind, body) {
            (_, Body::Hooks(hooks)) => {
                if let Some((tasks, step)) = hooks.current(self.flow)
                    && self.unwind_list(tasks, &mut hooks.cursor, &place.inside(step), how)?.is_pending()
                {
                    return Ok(Unwound::Pending);
                }
                // The task's own body may have ended before the lists of its extensions.
                let done =
                    hooks.done.take().filter(|_| how.precedes_handler && (!*failed || visit.task.undo.is_some()));
                Ok(done.map_or(Unwound::Dropped, |(output, _)| Unwound::Completed(output)))
            }
            (Kind::Try(guarded), Body::Try(state)) => self.unwind_try(visit, input, guarded, state, how),
            (Kind::Do(tasks), Body::Do(cursor)) => self.unwind_list(tasks, cursor, place, how),
            (Kind::Zone { tasks, .. }, Body::Zone { run: Some(run) }) => {
                let zone = self.zone.take_if(|zone| how.is_cancel && zone.ticket == run.ticket);
                if let Some(zone) = zone.filter(|zone| zone.is_transaction) {
                    *self.context = zone.context;
                }
                self.unwind_list(tasks, &mut run.cursor, &place.inside(Step::Zone), how)
            }
            (Kind::For(each), Body::For(Pass { items, index, cursor, ids })) => {
                let Some(pass) = Step::pass(each, items, ids, *index) else { return Ok(Unwound::Dropped) };
                self.unwind_list(&each.tasks, cursor, &place.inside(pass), how).map(Unwound::without_output)
            }
            (Kind::Listen(listen), Body::Listen(state)) => {
                self.keep_listen(visit, listen, state, how);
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
        let is_unstarted = || self.effects.starts.iter().any(|request| Some(request.ticket) == pending.ticket);
        !matches!(call, ActionCall::Sql { .. }) && pending.may_be_sent && !(pending.is_first_request && is_unstarted())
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

    /// Unwinds the list of a `try`, if that is under way. Its completed tasks are then undone if it `cleans_up`, or has
    /// caught an error and does not retry.
    pub(super) fn unwind_attempt(
        &mut self,
        visit: Visit<'_>,
        guarded: &Try,
        state: &mut Attempts,
        how: Abandonment,
        cleans_up: bool,
    ) -> Unwinding {
        self.open_scope(visit, state);
        if cleans_up && state.scope.is_some() && matches!(state.phase, Phase::BackingOff { .. }) {
            // The attempts before the pause may have left work to undo, and an undo runs in an attempt's cursor.
            state.phase = Phase::Trying { cursor: Cursor::ended(Value::Null), deadline: None };
        }
        let has_given_up = matches!(state.after_cleanup, Some(AfterCleanup::Handle { .. } | AfterCleanup::Finish));
        let (place, outlook, outer_limit) =
            (visit.place.inside(state.attempt_step(guarded)), self.outlook, self.time_limit);
        let Phase::Trying { cursor, deadline } = &mut state.phase else {
            return self.unwind_faulted_children(visit, how);
        };
        let how = self.under_deadline(how, deadline);
        let scope = state.scope.filter(|_| cleans_up || has_given_up || cursor.undoing().is_some());
        let unwound = match self.unwind_list(&guarded.tasks, cursor, &place, how) {
            Ok(Unwound::Dropped) => self.unwind_faulted_children(visit, how),
            other => other,
        };
        let unwound = unwound.and_then(|unwound| match scope {
            Some(scope) if !unwound.is_pending() => self.undo_scope(scope, cursor, &place),
            _ => Ok(unwound),
        });
        self.time_limit = outer_limit;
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
        let how = Abandonment { keeps_listens: how.keeps_listens.filter(|_| !cleans_up), ..how };
        self.pass_on_listens(visit, how.keeps_listens);
        let was_handling = matches!(state.phase, Phase::Handling { .. });
        // An operator who sends the instance on from a `raise` has seen its error, and it would only come again. Under
        // `onFault: undo`, it is the error with which the instance is going to fault.
        let is_error_known =
            was_handling && (self.refresh || (self.is_rolling_back() && state.exit == Some(Exit::Raised)));
        if !was_handling {
            let unwound = self.unwind_attempt(visit, guarded, state, how.inside_try(cleans_up), cleans_up)?;
            if unwound.is_pending() || !cleans_up {
                return Ok(if state.after_cleanup.is_some() { unwound.without_output() } else { unwound });
            }
            let error = match state.after_cleanup.take() {
                Some(AfterCleanup::Handle { error }) => error,
                _ => cancellation(visit, how.is_cancel && self.is_cancelling),
            };
            state.begin_handler(guarded, input, error);
        }
        let inside = visit.place.inside(state.handler_step());
        let (Some(handler), Phase::Handling { cursor, error }) = (&guarded.handler, &mut state.phase) else {
            return Ok(Unwound::Dropped);
        };
        let place = inside.inside(Step::Handler { variable: &guarded.variable, error });
        if cleans_up {
            let outlook = self.outlook;
            match self.poll_cleanup(handler, cursor, &place) {
                Ok(Unwound::Pending) => return Ok(Unwound::Pending),
                Ok(_) => {}
                Err(fault) if self.is_raised() && (self.is_same_error(&fault, error) || is_error_known) => {
                    (self.outlook, self.raising_task) = (outlook, None);
                }
                Err(fault) => {
                    self.is_uncatchable = true;
                    return Err(fault);
                }
            }
            state.exit = Some(Exit::CleanedUp);
            self.note_cleanup(visit, state.cleanups);
        }
        self.unwind_list(handler, cursor, &place, how).map(Unwound::without_output)
    }

    fn poll_cleanup(&mut self, handler: &Tasks, cursor: &mut Cursor, place: &Place<'_>) -> Unwinding {
        if self.stands_still(place, Some(&cursor.slot)) {
            return Ok(Unwound::Pending);
        }
        self.clean_up(Inside::Nothing, |turn| turn.poll_list(handler, cursor, place))
    }

    /// Polls a handler or an undo. Neither the abandoned tasks' time limits nor a cancel interrupt it, so its calls need
    /// the host's limit.
    pub(super) fn clean_up<T>(&mut self, inside: Inside, poll: impl FnOnce(&mut Self) -> Polled<T>) -> Unwinding {
        let outer = (self.time_limit, self.is_settling, std::mem::take(&mut self.inside), self.is_cleaning_up);
        (self.time_limit, self.is_settling, self.inside, self.is_cleaning_up) = (None, false, inside, true);
        let polled = poll(self);
        (self.time_limit, self.is_settling, self.inside, self.is_cleaning_up) = outer;
        let done = polled?;
        self.check_unfinished()?;
        Ok(if done.is_some() { Unwound::Dropped } else { Unwound::Pending })
    }

    /// Whether the error under way comes from a `raise` task, and so is what the author meant to happen.
    pub(super) fn is_raised(&self) -> bool {
        self.raising_task.is_some() && !self.is_uncatchable
    }

    /// Whether a `raise` task has raised a handler's `$error` again, whole or from its type and status.
    fn is_same_error(&self, fault: &Fault, error: &Value) -> bool {
        let (text, instance) = (|name| error.get(name).and_then(Value::as_str), fault.instance.as_deref());
        text("type") == Some(&fault.kind)
            && error.get("status") == Some(&u64::from(fault.status).into())
            && (instance == text("instance") || instance == self.raising_task.as_deref())
    }

    /// A `catchCancel` handler has ended, so a repeat of its `try` is new work. `earlier` counts its runs before this.
    pub(super) fn note_cleanup(&mut self, visit: Visit<'_>, earlier: u32) {
        self.bookmark_cleanup(visit.place.pointer(visit.task));
        if self.is_repeatable(visit.place) {
            self.origin.cleanups.set(self.key(visit.place), earlier.saturating_add(1));
        }
    }
}
