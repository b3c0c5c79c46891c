//! The stages of one task: `if`, input, its body, output, export, and where the flow goes next.

use uuid::Uuid;

use super::arguments::unfit;
use super::cleanup::Abandonment;
use super::history::Outcome;
use super::place::{Place, Step};
use super::scope::{Scope, Visit, within_limits};
use super::state::{Body, Branch, ChildState, Cursor, Deadline, Frame, Hooks, Pass, Pending, Slot, Spread};
use super::{Polled, Request, Ticket, Turn};
use crate::action::{Action, is_unreadable};
use crate::definition::model::{ActionCall, Flow, Kind, Task, Then};
use crate::definition::tags::tag_text;
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};
use crate::redact::hide_in_data;

/// Only a function that calls itself can get here. The walk recurses, and so does the snapshot's decoder.
const MAX_NESTING: usize = 64;

/// So many steps of jq cost as much of a turn's budget as a task does.
const STEPS_PER_TASK: usize = 256;

/// A task that has ended.
pub(super) struct Finished {
    pub output: Value,
    pub then: Then,
    pub skipped: bool,
}

/// The raw output of a task's body.
pub(super) struct Done {
    pub data: Value,
    /// Overrides the task's own `then`.
    pub then: Option<Then>,
}

impl From<Value> for Done {
    fn from(data: Value) -> Self {
        Self { data, then: None }
    }
}

#[expect(clippy::large_enum_variant, reason = "it is never stored, and a box would cost each task an allocation")]
pub(super) enum Begun {
    Done(Done),
    Running(Body),
}

/// Only a damaged store can pair a snapshot with another definition.
pub(super) fn mismatch() -> Fault {
    Standard::Runtime.fault("the instance's saved state does not fit its definition")
}

/// An error in the output of such a task rolls it back. Nothing takes back what any other task has done.
fn is_transaction(task: &Task) -> bool {
    matches!(task.kind, Kind::Zone { is_transaction: true, .. } | Kind::Action { call: ActionCall::Sql { .. }, .. })
}

/// Whether the task in `slot` is one action that runs on a host, or a call of a function that is.
fn is_host_action(flow: &Flow, task: &Task, slot: &Slot) -> bool {
    match (&task.kind, slot.frame.as_deref().map(|frame| &frame.body)) {
        (Kind::Action { call, .. }, Some(Body::Action(_))) => !matches!(call, ActionCall::Function { .. }),
        (Kind::Call { function, .. }, Some(Body::Call(slot))) => {
            flow.functions.get(function).is_some_and(|task| is_host_action(flow, task, slot))
        }
        _ => false,
    }
}

impl Turn<'_> {
    /// Moves the task in `slot` as far as it goes. `place` is that of the task itself.
    pub(super) fn poll_task(&mut self, task: &Task, slot: &mut Slot, place: &Place<'_>) -> Polled<Finished> {
        let outlook = self.outlook;
        self.outlook.tasks += 1;
        if slot.frame.is_none() && !self.spend() {
            return Ok(None);
        }
        if slot.frame.is_none() {
            self.repeat_mend(task, slot, place)?;
            self.bookmark(task, &slot.input, place);
        }
        let started_at = slot.frame.as_ref().map_or(self.now, |frame| frame.started_at);
        let visit = Visit { task, place, raw_input: &slot.input, started_at };
        let held_transaction = self.focus().is_some_and(|zone| slot.is_in(zone));
        if let Some(frame) = slot.frame.as_mut().filter(|it| self.refresh && matches!(it.body, Body::Action(_))) {
            frame.retried_at = Some(self.now);
        }
        let retried_at = slot.frame.as_ref().and_then(|frame| frame.retried_at);
        let sent = slot.frame.as_ref().and_then(|frame| frame.sent());
        let is_skipped = slot.frame.as_ref().is_some_and(|frame| matches!(frame.body, Body::Skipped(_)));
        let outer = self.enter_undoable(task, slot.frame.as_deref());
        let mut polled = self.run_stages(visit, &mut slot.frame);
        self.leave_undoable(outer, slot.frame.as_deref_mut());
        let visit = Visit { started_at: retried_at.unwrap_or(started_at), ..visit };
        self.budget = self.budget.saturating_sub(crate::expr::jq::take_spent() / STEPS_PER_TASK);
        if !matches!(polled, Ok(None)) {
            (self.outlook, self.sent) = (outlook, sent);
        }
        match &mut polled {
            Ok(None) => {}
            Ok(Some(finished)) if finished.skipped || is_skipped => self.record(visit, Outcome::Skipped),
            Ok(Some(finished)) => self.record(visit, Outcome::completed(task, &finished.output)),
            Err(fault) => {
                // The error has left the block, so what it exported goes with its rows.
                if let Some(zone) = self.zone.as_ref().filter(|_| held_transaction && !self.has_committed) {
                    *self.context = zone.context.clone();
                }
                self.record_fault(visit, fault);
            }
        }
        slot.frame.iter_mut().for_each(|frame| frame.failed = polled.is_err());
        polled
    }

    fn run_stages(&mut self, visit: Visit<'_>, slot: &mut Option<Box<Frame>>) -> Polled<Finished> {
        let Visit { task, raw_input, .. } = visit;
        let frame = match slot {
            Some(frame) => frame,
            None => {
                let scope = Scope::of_task(self, visit, raw_input);
                if let Some(condition) = &task.condition
                    && !scope.test(condition, raw_input)?
                {
                    return Ok(Some(Finished { output: raw_input.clone(), then: Then::Continue, skipped: true }));
                }
                let input = scope.read_input(&task.input, raw_input)?;
                if self.awaits_restart_point(task) {
                    return Ok(None);
                }
                let (deadline, key_seed) = self.deadline_and_seed(visit, &input)?;
                let wanted = Scope::of_task(self, visit, &input).wanted(&task.limit)?;
                let opened = if task.limit.is_some() {
                    (Begun::Running(Body::Unbegun), Vec::new())
                } else {
                    self.open(visit, &input, key_seed)?
                };
                let (body, extensions) = match opened {
                    (Begun::Done(done), _) => return self.finish(visit, &input, done).map(Some),
                    (Begun::Running(body), extensions) => (body, extensions),
                };
                let permit = self.permit(wanted, task.kind.acts_on_host());
                slot.insert(Box::new(Frame {
                    deadline,
                    extensions,
                    permit,
                    key_seed,
                    ..Frame::new(self.now, input, body)
                }))
            }
        };
        if let Body::Skipped(output) = &mut frame.body {
            let finished = Finished { output: std::mem::take(output), then: task.then.clone(), skipped: false };
            *slot = None;
            return Ok(Some(finished));
        }
        // A fork that was decided in time is not late because its other branches clean up.
        if self.is_past(&mut frame.deadline) && frame.decided.is_none() {
            let (deadline, mut own) = (frame.deadline, Slot { input: Value::Null, frame: slot.take() });
            let fault = self.timed_out("the task", &deadline, &None, &mut own);
            *slot = own.frame;
            return Err(fault);
        }
        let Some(refresh) = self.admit(&mut frame.permit) else { return Ok(None) };
        let mut done = None;
        if let Body::Unbegun = frame.body {
            if !self.spend() {
                return Ok(None);
            }
            // An action's arguments read the time of its start, which must not be from before the wait.
            frame.started_at = self.now;
            match self.open(Visit { started_at: self.now, ..visit }, &frame.input, frame.key_seed)? {
                (Begun::Done(at_once), _) => done = Some(at_once),
                (Begun::Running(body), extensions) => (frame.body, frame.extensions) = (body, extensions),
            }
        }
        let place = &visit.place.inside(Step::Keyed(frame.key_seed));
        let visit = Visit { started_at: frame.started_at, place, ..visit };
        // A migration may have taken away its last extension.
        let is_extended = !frame.extensions.is_empty() || matches!(frame.body, Body::Hooks(_));
        let outer = std::mem::replace(&mut self.refresh, refresh);
        let outer_key = std::mem::replace(&mut self.limit_key, frame.permit.as_ref().and_then(|it| it.key.clone()));
        let outer_limits = self.task_limits.len();
        self.task_limits.extend(task.limit.iter().map(|limit| limit.name.clone()));
        let polled = match done {
            Some(done) => Ok(Some(done)),
            None if is_extended => self.poll_extended(visit, frame),
            None => self.poll_body(visit, frame),
        };
        (self.refresh, self.limit_key) = (outer, outer_key);
        self.task_limits.truncate(outer_limits);
        let Some(done) = polled? else { return Ok(None) };
        // Events cannot be had again, and an extended body has had its effect. So these keep their results, in case
        // `output` fails and is retried.
        if is_extended || matches!(frame.body, Body::Listen(_)) {
            let finished = self.conclude(visit, &frame.input, done)?;
            *slot = None;
            return Ok(Some(finished));
        }
        let input = std::mem::take(&mut frame.input);
        *slot = None;
        self.finish(visit, &input, done).map(Some)
    }

    pub(super) fn deadline_and_seed(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
    ) -> Result<(Option<Deadline>, Option<Uuid>), Fault> {
        let (scope, task) = (Scope::of_task(self, visit, input), visit.task);
        let deadline = scope.optional_duration(&task.timeout)?.map(|span| Deadline::new(self.now, span));
        let stated_key = task.key.as_ref().filter(|_| !matches!(task.kind, Kind::Action { .. }));
        let stated_seed = stated_key.map(|template| scope.key_seed(task, template)).transpose()?;
        Ok((deadline, self.seed_after_undo(visit, stated_seed)))
    }

    /// As [`Self::begin`], unless extensions come first. Also gives their numbers.
    fn open(&mut self, visit: Visit<'_>, input: &Value, key_seed: Option<Uuid>) -> Result<(Begun, Vec<usize>), Fault> {
        let visit = Visit { place: &visit.place.inside(Step::Keyed(key_seed)), ..visit };
        let extensions = super::extension::applying(&Scope::of_task(self, visit, input), visit.task)?;
        let begun = match extensions.is_empty() {
            true => self.begin(visit, input)?,
            false => Begun::Running(Body::Hooks(Hooks::before(self.flow, &extensions, input))),
        };
        Ok((begun, extensions))
    }

    /// Runs a task that ends at once, or makes the first state of one that does not.
    pub(super) fn begin(&mut self, visit: Visit<'_>, input: &Value) -> Result<Begun, Fault> {
        let begun = begin(&Scope::of_task(self, visit, input), visit.task);
        if matches!(visit.task.kind, Kind::Raise(_)) {
            self.raising_task = Some(visit.place.pointer(visit.task));
        }
        begun
    }

    /// A fork or a parallel loop that ends early gives its result once its other branches have cleaned up.
    pub(super) fn poll_body(&mut self, visit: Visit<'_>, frame: &mut Frame) -> Polled<Done> {
        if frame.decided.is_none() {
            let outlook = self.outlook;
            let polled = self.poll_kind(visit, &frame.input, &mut frame.body);
            frame.sent = self.sent.take().or(frame.sent.take());
            match polled? {
                Some(done) if matches!(frame.body, Body::Fork(_) | Body::Spread(_)) => {
                    (self.outlook, frame.decided) = (outlook, Some((done.data, done.then)));
                }
                polled => return Ok(polled),
            }
        }
        let how = self.under_deadline(Abandonment::default(), &mut frame.deadline);
        let is_pending = self.unwind_branches(visit, &mut frame.body, how)?.is_pending();
        Ok(frame.decided.take_if(|_| !is_pending).map(|(data, then)| Done { data, then }))
    }

    fn poll_kind(&mut self, visit: Visit<'_>, input: &Value, body: &mut Body) -> Polled<Done> {
        match (&visit.task.kind, body) {
            (Kind::Wait(_), Body::Wait(until)) => Ok(self.is_over(*until).then(|| input.clone().into())),
            (Kind::Action { call, .. }, Body::Action(pending)) => self.poll_action(visit, input, call, pending),
            (Kind::Listen(listen), Body::Listen(state)) => self.poll_listen(visit, input, listen, state),
            (Kind::Zone { tasks, is_transaction }, Body::Zone { run }) => {
                self.poll_zone(visit, input, (tasks, *is_transaction), run)
            }
            (Kind::Do(tasks), Body::Do(cursor)) => self.poll_list(tasks, cursor, visit.place),
            (Kind::For(each), Body::For(pass)) => self.poll_for(visit, input, each, pass),
            (Kind::For(each), Body::Spread(spread)) => self.poll_spread(visit, input, each, spread),
            (Kind::Child(call), Body::Child(child)) => self.poll_child(visit, input, call, child),
            (Kind::Fork { branches, compete }, Body::Fork(states)) => {
                self.poll_fork(visit, input, branches, *compete, states)
            }
            (Kind::Try(guarded), Body::Try(attempts)) => self.poll_try(visit, input, guarded, attempts),
            (Kind::Call { function, .. }, Body::Call(slot)) => {
                let function = self.flow.functions.get(function).ok_or_else(mismatch)?;
                let pointer = visit.place.pointer(visit.task);
                let call = visit.place.inside(Step::Call { pointer: &pointer });
                let place = call.inside(Step::Task { name: &function.name, visit: 0 });
                let polled = self.poll_task(function, slot, &place);
                if polled.as_ref().is_err_and(is_unreadable) && is_host_action(self.flow, function, slot) {
                    self.note_undo_without_output(visit, input);
                }
                Ok(polled?.map(|finished| finished.output.into()))
            }
            _ => Err(mismatch()),
        }
    }

    pub(super) fn poll_action(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        call: &ActionCall,
        pending: &mut Pending,
    ) -> Polled<Done> {
        self.outlook.actions += 1;
        if self.flow.is_code {
            return self.poll_code(visit, input, call, pending);
        }
        // A migration may have given a pool to an action that is in flight on the host.
        if pending.attempt.is_some() || call.pooled().is_some() && (pending.ticket.is_none() || self.refresh) {
            pending.ticket = None;
            return self.poll_attempt(visit, input, call, pending);
        }
        let Some(ticket) = pending.ticket.filter(|_| !self.refresh) else {
            let (action, key) = self.keyed_action(visit, input, call, pending)?;
            self.sent = Some(Scope::of_action(self, visit, input, pending).sent(call, &action, &key));
            let ticket = *pending.ticket.insert(self.ticket());
            pending.is_first_request = !std::mem::replace(&mut pending.may_be_sent, true);
            self.request(visit, ticket, action, key);
            return Ok(None);
        };
        let Some((_, result)) = self.result.take_if(|result| result.0 == ticket) else { return Ok(None) };
        (pending.ticket, pending.may_be_sent, self.outlook.actions) = (None, false, self.outlook.actions - 1);
        if !matches!(call, ActionCall::Function { .. }) && result.as_ref().is_err_and(is_unreadable) {
            self.note_undo_without_output(visit, input);
        }
        let output = result.map_err(Fault::redacted)?;
        let is_detached = call.process().is_some_and(|process| process.output.is_none());
        Ok(Some(if is_detached { input.clone() } else { output }.into()))
    }

    /// What an action sends, with its idempotency key.
    pub(super) fn keyed_action(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        call: &ActionCall,
        pending: &Pending,
    ) -> Result<(Action, String), Fault> {
        let scope = Scope::of_action(self, visit, input, pending);
        let mut action = scope.action(call)?;
        let key = match visit.task.key.as_ref().map(|template| scope.stated_key(template)).transpose()? {
            Some(stated) => self.use_stated_key(visit.place, &stated).map_or(stated, |new| new.to_string()),
            None => self.key(visit.place).to_string(),
        };
        self.renew_key_header(visit.place, &mut action);
        Ok((action, key))
    }

    pub(super) fn request(&mut self, visit: Visit<'_>, ticket: Ticket, action: Action, idempotency_key: String) {
        let (task, span) = (visit.place.pointer(visit.task), self.span_id(visit));
        self.effects.starts.push(Request { ticket, idempotency_key, task, span, action });
    }

    fn finish(&mut self, visit: Visit<'_>, input: &Value, done: Done) -> Result<Finished, Fault> {
        let raw = self.checked_output(visit, input, done.data.clone())?;
        self.publish(visit.task, &raw);
        let finished = self.conclude(visit, input, done)?;
        self.ask_for_commit(visit);
        Ok(finished)
    }

    /// A task whose raw output is too large to keep has taken effect all the same, so its undo runs without that output.
    pub(super) fn checked_output(&mut self, visit: Visit<'_>, input: &Value, raw: Value) -> Result<Value, Fault> {
        let checked = within_limits(raw);
        if checked.is_err() && !is_transaction(visit.task) {
            self.note_undo(visit, input, &Value::Null);
        }
        checked
    }

    pub(super) fn publish(&mut self, task: &Task, raw: &Value) {
        if let Kind::Emit(_) = task.kind {
            *self.emitted = self.emitted.saturating_add(1);
            self.effects.events.push(raw.clone());
        }
    }

    /// `output` and `export`.
    pub(super) fn conclude(&mut self, visit: Visit<'_>, input: &Value, done: Done) -> Result<Finished, Fault> {
        let (task, raw) = (visit.task, self.checked_output(visit, input, done.data)?);
        let scope = Scope { output: Some(&raw), raw_output: Some(&raw), ..Scope::of_task(self, visit, input) };
        let output = scope.write_output(&task.output, &raw);
        let exported = output.as_ref().map_or(Ok(()), |output| self.export(visit, input, &raw, output));
        if !is_transaction(task) || (output.is_ok() && exported.is_ok()) {
            self.note_undo(visit, input, output.as_ref().unwrap_or(&raw));
        }
        let output = exported.and(output)?;
        Ok(Finished { output, then: done.then.unwrap_or_else(|| task.then.clone()), skipped: false })
    }

    /// `export` and `labels`, both or neither.
    pub(super) fn export(&mut self, visit: Visit<'_>, input: &Value, raw: &Value, output: &Value) -> Result<(), Fault> {
        let scope = Scope { output: Some(output), raw_output: Some(raw), ..Scope::of_task(self, visit, input) };
        let context = scope.export(&visit.task.export, output)?;
        let scope = Scope { context: context.as_ref().unwrap_or(scope.context), ..scope };
        let mut labels = Vec::new();
        for (name, template) in &visit.task.labels {
            let text = tag_text(&format!("the label `{name}`"), &scope.render(template, output)?);
            labels.push((name, text.map_err(|problem| Standard::Expression.fault(problem))?));
        }
        if let Some(context) = context {
            *self.context = context;
        }
        labels.into_iter().for_each(|(name, text)| self.set_label(name, text.as_deref().map(hide_in_data)));
        Ok(())
    }

    pub(super) fn set_label(&mut self, name: &str, value: Option<String>) {
        self.bookmark_label(name, value.as_deref());
        self.effects.labels.insert(name.to_owned(), value);
    }

    pub(super) fn ask_for_commit(&mut self, visit: Visit<'_>) {
        match visit.task.kind {
            Kind::Persist => self.effects.persists = true,
            Kind::Zone { is_transaction: true, .. } => self.has_committed = true,
            Kind::Action { call: ActionCall::Sql { .. }, .. } => self.has_committed |= !visit.place.is_in_zone(),
            _ => {}
        }
    }
}

impl<'a> Scope<'a> {
    /// The time and the context are those of the action's first request, so that one key has one set of arguments.
    pub(super) fn of_action(turn: &'a Turn<'a>, visit: Visit<'a>, input: &'a Value, pending: &'a Pending) -> Self {
        let scope = Self::of_task(turn, visit, input);
        Self { now: visit.started_at, context: pending.context.as_ref().unwrap_or(scope.context), ..scope }
    }
}

fn begin(scope: &Scope<'_>, task: &Task) -> Result<Begun, Fault> {
    let input = || scope.input.clone();
    if task.kind.has_subtasks() && scope.place.depth() >= MAX_NESTING {
        let detail = format!("tasks are nested deeper than the limit of {MAX_NESTING}; does a function call itself?");
        return Err(Standard::Runtime.fault(detail));
    }
    Ok(Begun::Running(match &task.kind {
        Kind::Set(template) => return Ok(Begun::Done(scope.value(template)?.into())),
        Kind::Emit(with) => return Ok(Begun::Done(scope.event(with, scope.turn.emitted.saturating_add(1))?.into())),
        Kind::Persist => return Ok(Begun::Done(input().into())),
        Kind::Raise(error) => return Err(scope.error(error)?.redacted()),
        Kind::Switch { cases, default } => {
            let matched = cases.iter().find_map(|(when, then)| {
                scope.test(when, scope.input).map(|is_true| is_true.then_some(then)).transpose()
            });
            return Ok(Begun::Done(Done { data: input(), then: matched.transpose()?.or(default.as_ref()).cloned() }));
        }
        Kind::Wait(span) => Body::Wait(scope.now + scope.duration(span)?),
        Kind::Listen(listen) => Body::Listen(super::listen::begin(scope, listen)?),
        Kind::Child(_) => Body::Child(ChildState::Unstarted),
        Kind::Zone { .. } => Body::Zone { run: None },
        Kind::Do(tasks) => Body::Do(Cursor::start(tasks, input())),
        Kind::For(each) => match scope.value(&each.items)? {
            items @ Value::Array(_) if each.concurrency.is_some() => Body::Spread(Spread {
                items,
                next: 0,
                passes: Vec::new(),
                gathered: Vec::new(),
                ids: Default::default(),
            }),
            items @ Value::Array(_) => {
                Body::For(Pass { items, index: 0, cursor: Cursor::ended(input()), ids: Default::default() })
            }
            other => return Err(unfit("`for.in`", "an array", &other)),
        },
        Kind::Fork { branches, .. } => Body::Fork(
            branches.by_name.keys().map(|name| (name.clone(), Branch::Running(Slot::new(input())))).collect(),
        ),
        Kind::Try(guarded) => Body::Try(super::recovery::begin(scope, guarded)?),
        Kind::Call { with, .. } => Body::Call(Slot::new(scope.value(with)?)),
        Kind::Action { reads_context, .. } => {
            let context = (*reads_context && scope.place.is_in_branch()).then(|| scope.context.clone());
            Body::Action(Pending { context, ..Pending::default() })
        }
    }))
}
