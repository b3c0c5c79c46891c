//! Runs a flow as code: one long attempt on a runner, and beside it the requests that the function has begun.
//!
//! The steps are in the store's journal, and never reach the machine. A request, such as a sleep or a child, comes as a
//! message. It runs as the task that a flow in YAML would have for it, and its outcome is added to the journal.

pub mod journal;
mod request;
mod rerun;
mod undo;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

pub use request::Prerequisite;
use request::{CodeRequest, Stage};
use serde::{Deserialize, Serialize};
use undo::CodeUndo;
use uuid::Uuid;

use super::attempt::{each_pending, outcome, status};
use super::cleanup::{Abandonment, CANCELLED, Unwound};
use super::mend::Choice;
use super::place::{Place, Step};
use super::scope::{Scope, Visit, within_limits};
use super::state::{Body, ChildState, Deadline, Frame, Pending};
use super::task::Done;
use super::{Effects, Machine, Polled, Turn};
use crate::definition::model::{ActionCall, Kind, Name, Task};
use crate::definition::names::is_named;
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};

pub(super) const NO_STEP_INPUT: &str = "a step of a flow as code has no input of its own that could be replaced";

/// A retry continues a faulted child, and a cancel cancels it, if it is among the last so many that have faulted.
const REMEMBERED_CHILDREN: usize = 1000;
/// A `listen` can give back its event until a later request begins, and after that if it is among the last so many.
const REMEMBERED_EVENTS: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CodeState {
    pub requests: Vec<CodeRequest>,
    /// The id of the call whose error faulted the instance.
    failed_call: Option<Name>,
    /// The function may have begun, and has raised no error, so it has handlers that a cancel must run.
    is_under_way: bool,
    is_told_of_cancel: bool,
    faulted_children: VecDeque<FaultedChild>,
    taken_events: VecDeque<TakenEvent>,
    /// Those whose `listen` had lost a race that the machine did not yet know of. The next equal `listen` gets one.
    returned_events: Vec<TakenEvent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undo: Option<CodeUndo>,
}

#[derive(Clone, Serialize, Deserialize)]
struct TakenEvent {
    id: Name,
    filter: Value,
    output: Value,
}

#[derive(Clone, Serialize, Deserialize)]
struct FaultedChild {
    call: Name,
    flow: String,
    id: Uuid,
    /// As in its request. Its replacement's keys depend on it.
    redone: u64,
}

fn keep_last<T>(items: &mut VecDeque<T>, most: usize) {
    items.drain(..items.len().saturating_sub(most));
}

impl CodeState {
    /// Takes in an entry that begins or abandons a request.
    pub fn receive(&mut self, entry: &Value) {
        let Some(id) = entry.get("id").and_then(Value::as_str) else { return };
        let open = self.requests.iter_mut().find(|it| &*it.id == id && it.stage != Stage::Abandoned);
        match (entry.get("begin"), open) {
            (Some(begin), None) => self.requests.push(CodeRequest::new(id.into(), begin.clone())),
            (Some(_), Some(_)) => {}
            (None, Some(request)) => request.stage = Stage::Abandoned,
            // Its outcome came first, and so the function has the event.
            (None, None) if entry.get("error").is_some() => {}
            (None, None) => {
                let taken = self.taken_events.iter().rposition(|event| &*event.id == id);
                self.returned_events.extend(taken.and_then(|at| self.taken_events.remove(at)));
            }
        }
    }

    /// Visits its values, other than those in its requests' slots.
    pub fn values(&mut self, visit: &mut dyn FnMut(&mut Value)) {
        for request in &mut self.requests {
            visit(&mut request.begin);
        }
        for event in self.taken_events.iter_mut().chain(&mut self.returned_events) {
            visit(&mut event.filter);
            visit(&mut event.output);
        }
    }

    /// Whether a cancel has the function to run, or a faulted child to cancel.
    pub fn has_cleanup(&self) -> bool {
        self.is_under_way || self.has_undos() || !self.faulted_children.is_empty()
    }

    pub fn has_undos(&self) -> bool {
        self.undo.is_some()
    }

    fn abandon_all(&mut self) {
        for request in &mut self.requests {
            request.stage = Stage::Abandoned;
        }
    }

    /// The function's error has the id of its call where others have a pointer.
    fn note_failure(&mut self, fault: Fault) -> Fault {
        self.failed_call = fault.instance.as_deref().filter(|id| journal::check_id(id).is_ok()).map(Name::from);
        Fault { instance: self.failed_call.as_deref().map(|id| journal::pointer(id).to_string()), ..fault }
    }
}

impl Effects {
    fn add_entry(&mut self, entry: Value) {
        self.journal.push(entry);
        self.persists = true;
    }
}

impl Turn<'_> {
    /// For a function that has yet to begin. Its journal is given what the function can ask about its start.
    fn new_code_state(&mut self) -> CodeState {
        if let Some(at) = self.origin.scheduled_at {
            self.effects.add_entry(Value::object([("scheduled_at", at.to_string().into())]));
        }
        CodeState::default()
    }

    pub(super) fn poll_code(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        call: &ActionCall,
        pending: &mut Pending,
    ) -> Polled<Done> {
        pending.code.get_or_insert_with(|| self.new_code_state().into());
        self.drop_ending_before_cancel(pending);
        let has_cleaned_up = self.is_cancelling
            && pending.ending().is_some_and(|ending| {
                status(ending) == "cancelled" || outcome(ending).is_err_and(|fault| fault.kind == CANCELLED)
            });
        let has_returned = has_cleaned_up || pending.ending().is_some_and(|ending| status(ending) == "completed");
        let code = pending.code.get_or_insert_default();
        if has_returned {
            code.abandon_all();
        } else if self.refresh {
            self.retry_calls(code);
        }
        self.poll_requests(code, visit.place)?;
        if has_returned && !code.requests.is_empty() {
            return Ok(None);
        } else if has_cleaned_up {
            return Ok(Some(Value::Null.into()));
        }
        let has_raised = pending.ending().is_some_and(|ending| status(ending) == "faulted");
        let polled = self.poll_attempt(visit, input, call, pending);
        let code = pending.code.get_or_insert_default();
        code.is_under_way = !has_raised;
        polled.map_err(|fault| code.note_failure(fault))
    }

    /// The function is told of the cancel through its journal, and goes on until it has cleaned up.
    pub(super) fn unwind_code(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        call: &ActionCall,
        pending: &mut Pending,
    ) -> Result<Unwound, Fault> {
        let code = pending.code.get_or_insert_default();
        if !code.is_told_of_cancel {
            self.recall_faulted_children(code, |_| true);
        }
        if !(code.is_under_way || code.is_told_of_cancel) {
            // The function has faulted. Only its undos go on, and the one that failed is tried again.
            let is_undo = |id: &str| id.starts_with(journal::UNDO);
            if let Some(id) = code.failed_call.take().filter(|id| is_undo(id)) {
                self.effects.add_entry(journal::retry(&id));
            }
            for request in code.requests.iter_mut().filter(|request| !is_undo(&request.id)) {
                request.stage = Stage::Abandoned;
            }
            self.poll_requests(code, visit.place)?;
            if code.requests.iter().any(|request| request.stage == Stage::Abandoned) {
                return Ok(Unwound::Pending);
            }
            let Some(undo) = &mut code.undo else { return Ok(Unwound::Dropped) };
            undo.is_run_again = true;
        }
        if !std::mem::replace(&mut code.is_told_of_cancel, true) {
            self.effects.add_entry(Value::object([("cancel", true.into())]));
        }
        pending.stop_attempt(self.effects);
        let polled = self.poll_action(visit, input, call, pending).inspect_err(|_| self.is_uncatchable = true)?;
        Ok(if polled.is_some() { Unwound::Dropped } else { Unwound::Pending })
    }

    /// A fault has given back every permit, so the steps that had one must ask again too.
    fn retry_calls(&mut self, code: &mut CodeState) {
        let permits = code.requests.extract_if(.., |request| request.limit().is_some()).map(|request| request.id);
        for id in permits {
            self.effects.add_entry(journal::retry(&id));
        }
        let restart = code.undo.as_mut().and_then(|undo| undo.restart.take()).filter(|_| !self.is_cancelling);
        match (code.failed_call.take(), restart) {
            (failed, Some(kept)) => self.effects.add_entry(journal::restart(failed.as_deref(), kept)),
            (Some(failed), None) => self.effects.add_entry(journal::retry(&failed)),
            (None, None) => {}
        }
    }

    /// The newest `listen` is offered an event first, since an older one may have lost a race and not been abandoned.
    fn poll_requests(&mut self, code: &mut CodeState, place: &Place<'_>) -> Result<(), Fault> {
        self.begin_undo_requests(code);
        let (mut requests, branch) = (std::mem::take(&mut code.requests), place.inside(Step::Branch));
        let (listens, others): (Vec<_>, Vec<_>) = requests.iter_mut().partition(|request| request.filter().is_some());
        let mut in_order =
            others.into_iter().filter(|request| request.stops().is_none()).chain(listens.into_iter().rev());
        // A child that is started again waits for the one before it to clean up, since its keys depend on what that undoes.
        let mut cleaning_up = HashSet::new();
        let polled = in_order.try_for_each(|request| {
            if !(request.stage == Stage::New && cleaning_up.contains(&request.id)) {
                self.poll_request(request, code, &branch)?;
            }
            cleaning_up.extend((request.is_unwanted() && request.slot.frame.is_some()).then(|| request.id.clone()));
            Ok(())
        });
        drop(in_order);
        code.requests = requests;
        self.end_stops(code);
        code.requests.retain(|it| !it.is_unwanted() || it.slot.frame.is_some() || it.stops().is_some());
        polled
    }

    /// Only the failed clean-up of a child is an error here. Any other is the request's outcome.
    fn poll_request(
        &mut self,
        request: &mut CodeRequest,
        code: &mut CodeState,
        outer: &Place<'_>,
    ) -> Result<(), Fault> {
        let (id, task) = (request.id.clone(), request.task());
        // A child that is run again after its undo gets new keys.
        let place = outer.inside(Step::Task { name: &id, visit: request.redone().max(self.times_undone(&id)) });
        let ended = match (request.stage, &task) {
            (Stage::Abandoned | Stage::Stopping | Stage::HoldsPermit, _) => None,
            (_, Err(problem)) => Some(Err(Standard::Configuration.fault(problem.clone()))),
            (_, Ok(task)) => self.run_request(request, task, code, &place).transpose(),
        };
        if let Some(ended) = ended {
            let holds_permit = ended.is_ok() && request.limit().is_some();
            request.stage = if holds_permit { Stage::HoldsPermit } else { Stage::Abandoned };
            self.effects.add_entry(journal::outcome(&id, ended));
        }
        match task {
            Ok(task) if request.stage == Stage::Stopping => {
                let how = Abandonment { is_cancel: true, precedes_handler: true, ..Abandonment::default() };
                if let Unwound::Completed(output) = self.unwind_task(&task, &mut request.slot, &place, how)? {
                    self.effects.add_entry(journal::outcome(&id, Ok(output)));
                }
            }
            _ if request.stage != Stage::Abandoned => {}
            Ok(task) if request.limit().is_none() => {
                let how = Abandonment { precedes_handler: self.is_cancelling, ..Abandonment::default() };
                self.unwind_task(&task, &mut request.slot, &place, how)?;
            }
            _ => request.slot.frame = None,
        }
        Ok(())
    }

    fn run_request(
        &mut self,
        request: &mut CodeRequest,
        task: &Task,
        code: &mut CodeState,
        place: &Place<'_>,
    ) -> Polled<Value> {
        let filter = request.filter();
        let returned = code.returned_events.iter().position(|event| Some(&event.filter) == filter.as_ref());
        if std::mem::replace(&mut request.stage, Stage::Open) == Stage::New {
            self.begin_request(request, task, code, place)?;
        }
        let output = if let Some(at) = returned {
            code.returned_events.remove(at).output
        } else if request.limit().is_some() {
            self.outlook.tasks += 1;
            let is_held = request.slot.frame.as_mut().is_some_and(|frame| self.admit(&mut frame.permit).is_some());
            return Ok(is_held.then_some(Value::Null));
        } else {
            let is_skipped = request.slot.frame.as_ref().is_some_and(|frame| matches!(frame.body, Body::Skipped(_)));
            let polled = self.poll_task(task, &mut request.slot, place);
            if let Some(Frame { body: Body::Child(ChildState::Faulted(child)), .. }) = request.slot.frame.as_deref() {
                let flow = request.of_child("flow").map(Value::to_text).unwrap_or_default();
                code.faulted_children.push_back(FaultedChild {
                    call: request.id.clone(),
                    flow,
                    id: *child,
                    redone: request.redone(),
                });
                keep_last(&mut code.faulted_children, REMEMBERED_CHILDREN);
            }
            let Some(finished) = polled? else { return Ok(None) };
            match task.kind {
                Kind::Set(_) => Value::Null,
                // A `listen` task outputs a list of events.
                Kind::Listen(_) if !is_skipped => {
                    finished.output.as_array().and_then(<[_]>::first).cloned().unwrap_or_default()
                }
                _ => finished.output,
            }
        };
        if let Some(filter) = filter {
            code.taken_events.push_back(TakenEvent { id: request.id.clone(), filter, output: output.clone() });
        }
        Ok(Some(output))
    }

    /// Gives a request the frame that its task would not make by itself: for a permit, or for a child that is continued.
    fn begin_request(
        &mut self,
        request: &mut CodeRequest,
        task: &Task,
        code: &mut CodeState,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        self.effects.prerequisites.extend(request.prerequisite(task).map(|it| (request.id.clone(), it)));
        if request.of_child("undoable").is_some_and(Value::is_truthy) {
            code.undo.get_or_insert_default();
        }
        keep_last(&mut code.taken_events, REMEMBERED_EVENTS);
        let faulted = code.faulted_children.iter().position(|child| child.call == request.id);
        let body = match (&task.kind, faulted.and_then(|at| code.faulted_children.remove(at))) {
            (Kind::Child(_), Some(child)) => Body::Child(ChildState::Faulted(child.id)),
            _ if task.limit.is_some() => Body::Unbegun,
            _ => return Ok(()),
        };
        let visit = Visit { task, place, raw_input: &Value::Null, started_at: self.now };
        let span = Scope::of_task(self, visit, &Value::Null).optional_duration(&task.timeout)?;
        let deadline = span.map(|span| Deadline::new(self.now, span));
        let wanted = Scope::of_task(self, visit, &Value::Null).wanted(&task.limit)?;
        let permit = self.permit(wanted, false);
        request.slot.frame = Some(Frame { deadline, permit, ..Frame::new(self.now, Value::Null, body) }.into());
        Ok(())
    }
}

impl Machine {
    fn with_code(&mut self, mut change: impl FnMut(&mut CodeState)) {
        each_pending(&mut self.state.root, |pending| pending.code.iter_mut().for_each(|code| change(code)));
    }

    /// For a request whose prerequisite the host cannot meet. It ends with this error, unless it has ended already.
    pub fn refuse_request(&mut self, id: &str, fault: &Fault, effects: &mut Effects) {
        self.with_code(|code| {
            for request in code.requests.extract_if(.., |it| &*it.id == id && it.stage == Stage::Open) {
                effects.add_entry(journal::outcome(&request.id, Err(fault.clone())));
            }
        });
    }

    /// If an operator means the call at which a flow as code has faulted: gives it this outcome, and gives its pointer.
    pub(super) fn skip_failed_call(
        &mut self,
        choice: Choice<'_>,
        output: Option<&Value>,
        effects: &mut Effects,
    ) -> Result<Option<Arc<str>>, String> {
        if !self.flow.is_code || choice.failed_at.is_none() {
            return Ok(None);
        }
        let output = within_limits(output.cloned().unwrap_or_default()).map_err(|fault| fault.to_string())?;
        let is_meant = |id: &mut Name| choice.name.is_none_or(|it| it == &**id || is_named(&journal::pointer(id), it));
        let (mut failed, mut is_undone) = (None, false);
        self.with_code(|code| {
            is_undone = code.is_undone();
            failed = code.failed_call.take_if(is_meant);
            // The operator answers for the work of a child that is skipped.
            code.faulted_children.retain(|child| Some(&child.call) != failed.as_ref());
        });
        if is_undone {
            return Err(
                "its work has been undone, so it has no step to skip; a retry begins at the first undone one".into()
            );
        }
        match (failed, choice.name) {
            (Some(id), _) => {
                effects.add_entry(journal::retry(&id));
                effects.add_entry(journal::outcome(&id, Ok(output)));
                Ok(Some(journal::pointer(&id)))
            }
            (None, Some(_)) => Ok(None),
            (None, None) => {
                Err("its error came from no step, so there is none to skip; mend the code, and retry".into())
            }
        }
    }
}
