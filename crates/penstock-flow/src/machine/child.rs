//! Runs `run.workflow`: asks the host for a child, and waits for the message that tells how it ended.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::arguments::unfit;
use super::cleanup::{Abandonment, Unwound};
use super::keys::{Origin, hash_of};
use super::rerun::TAKEN_OVER;
use super::scope::{Scope, Visit};
use super::state::{Body, ChildState, RetriedChild};
use super::task::Done;
use super::{Machine, Polled, Turn};
use crate::definition::load::is_identifier;
use crate::definition::model::{ChildCall, Template};
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};
use crate::time::Timestamp;

/// An instance for the host to start, in the commit of the next snapshot.
#[derive(Debug, Clone, PartialEq)]
pub struct Child {
    pub id: Uuid,
    /// As `namespace/name`.
    pub flow: String,
    /// `None` for the newest.
    pub version: Option<String>,
    pub input: Value,
    pub is_awaited: bool,
    /// The JSON Pointer of the task that starts it.
    pub task: Arc<str>,
    /// That of its task, if the instance is traced.
    pub span: Option<u64>,
    pub origin: Origin,
}

/// One visit of a task that starts a child.
struct ChildTask {
    key: Uuid,
    pointer: Arc<str>,
    is_repeatable: bool,
}

impl ChildState {
    fn id(&self) -> Option<Uuid> {
        match *self {
            Self::Running(id) | Self::Cancelling(id) | Self::Faulted(id) => Some(id),
            Self::Retried(id, _) | Self::Ended(id, _) => Some(id),
            Self::Unstarted => None,
        }
    }

    /// The child whose next message it wants.
    pub fn awaited(&self) -> Option<Uuid> {
        self.id().filter(|_| !matches!(self, Self::Ended(..)))
    }

    /// The child, unless that is known to have ended.
    pub fn running(&self) -> Option<Uuid> {
        self.awaited().filter(|_| !matches!(self, Self::Faulted(_)))
    }

    /// Takes in a message of this time, if it is from this child.
    pub fn end(&mut self, child: Uuid, at: Timestamp, data: impl FnOnce() -> Value) {
        if self.awaited() == Some(child) {
            let (data, is_before_retry) = (data(), matches!(*self, Self::Retried(_, retried_at) if at <= retried_at));
            *self = if is_before_retry && status(&data) == "faulted" {
                Self::Faulted(child)
            } else {
                Self::Ended(child, data)
            };
        }
    }
}

/// How a message says that a child ended: `completed`, `faulted` or `cancelled`; `missing` if the store no longer has
/// the child, and `refused` if the host did not start it.
fn status(data: &Value) -> &str {
    data.get("status").and_then(Value::as_str).unwrap_or_default()
}

impl Machine {
    /// For a child that the host cannot start. Its task raises the error at the next turn.
    pub fn refuse_child(&mut self, child: Uuid, fault: &Fault) {
        let Some(root) = &mut self.state.root else { return };
        root.cursor.slot.bodies(&mut |body| {
            if let Body::Child(state) = body {
                let data = || Value::object([("status", "refused".into()), ("error", fault.to_value())]);
                state.end(child, Timestamp::MAX, data);
            }
        });
    }

    /// For children that the host leaves to another. Their tasks ask for them again at the next turn.
    pub fn withhold_children(&mut self, children: &[Uuid]) {
        let Some(root) = &mut self.state.root else { return };
        root.cursor.slot.bodies(&mut |body| {
            if let Body::Child(state) = body
                && state.awaited().is_some_and(|id| children.contains(&id))
            {
                *state = ChildState::Unstarted;
            }
        });
    }
}

fn outcome(id: Uuid, data: &Value, pointer: &str) -> Result<Value, Fault> {
    let error = || serde_json::from_str::<Fault>(&data.get("error")?.to_json()).ok();
    let failed = |how: &str| Standard::Runtime.fault(format!("the child instance {id} {how}"));
    match status(data) {
        "completed" => Ok(data.get("output").cloned().unwrap_or_default()),
        "cancelled" => Err(failed("was cancelled").with_title("Child cancelled")),
        _ => {
            let fault = error().unwrap_or_else(|| failed("ended with no outcome that can be read"));
            // As for a function, a pointer goes on from the calling task's.
            let instance = fault.instance.map(|it| if it.starts_with('/') { format!("{pointer}{it}") } else { it });
            Err(Fault { instance, ..fault }.redacted())
        }
    }
}

impl Scope<'_> {
    fn identifier(&self, template: &Template, what: &str) -> Result<String, Fault> {
        let value = self.value(template)?;
        let text = value.as_str().filter(|text| is_identifier(text));
        text.map(str::to_owned).ok_or_else(|| unfit(what, "letters, digits and inner hyphens", &value))
    }

    fn version(&self, template: &Template) -> Result<Option<String>, Fault> {
        match self.value(template)? {
            Value::Null => Ok(None),
            Value::String(text) if text.eq_ignore_ascii_case("latest") => Ok(None),
            Value::String(text) if semver::Version::parse(&text).is_ok() => Ok(Some(text.to_string())),
            other => Err(unfit("`version`", "`latest` or like '1.0.0'", &other)),
        }
    }
}

impl Turn<'_> {
    pub(super) fn poll_child(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        call: &ChildCall,
        state: &mut ChildState,
    ) -> Polled<Done> {
        if let ChildState::Ended(id, data) = &*state {
            let (id, data) = (*id, data.clone());
            self.remember_child(&self.child_task(visit), id, &data);
            let has_faulted = status(&data) == "faulted";
            *state = if has_faulted { ChildState::Faulted(id) } else { ChildState::Unstarted };
            if !(has_faulted && self.refresh) && status(&data) != "missing" {
                let ended = outcome(id, &data, &visit.place.pointer(visit.task));
                // No `try` may catch this, since its retry would start a child that repeats the rerun's work.
                self.is_uncatchable |= !self.flow.is_code && ended.as_ref().is_err_and(|it| it.kind == TAKEN_OVER);
                return Ok(Some(ended?.into()));
            }
        }
        match *state {
            ChildState::Unstarted => {
                let child = self.child(visit, input, call)?;
                (*state, *self.children) = (ChildState::Running(child.id), self.children.saturating_add(1));
                self.effects.children.push(child);
            }
            ChildState::Faulted(id) => {
                self.effects.continued.push(id);
                *state = ChildState::Running(id);
            }
            ChildState::Running(id) | ChildState::Retried(id, _) if self.refresh => {
                *state = ChildState::Retried(id, self.now)
            }
            _ => {}
        }
        // Until the host has taken it, it may be refused.
        let is_taken =
            || !self.effects.children.iter().any(|child| matches!(*state, ChildState::Running(id) if id == child.id));
        let is_done = !call.is_awaited && is_taken();
        self.outlook.yielded |= !call.is_awaited && !is_done;
        self.outlook.awaits_outcome |= call.is_awaited;
        Ok(is_done.then(|| input.clone().into()))
    }

    /// Notes what an ended child has undone, for the keys of a child that takes its place.
    fn remember_child(&mut self, task: &ChildTask, id: Uuid, data: &Value) {
        if status(data) == "completed" {
            self.faulted_children.remove(&task.key);
        }
        // An operator's retry replaces a child too, if that is cancelled or has been deleted.
        if !task.is_repeatable && status(data) == "completed" {
            return;
        }
        let origin = data.get("origin").and_then(|origin| serde_json::from_str::<Origin>(&origin.to_json()).ok());
        if let Some(origin) = origin.filter(|origin| origin.has_cleanups() || origin.key_seed.is_none()) {
            let origin = Origin { key_seed: origin.key_seed.or(Some(id)), ..origin };
            self.origin.add_child(task.key, origin);
        }
    }

    fn child_task(&self, visit: Visit<'_>) -> ChildTask {
        let (key, pointer) = (self.key(visit.place), visit.place.pointer(visit.task));
        ChildTask { key, pointer, is_repeatable: self.is_repeatable(visit.place) }
    }

    pub(super) fn unwind_child(
        &mut self,
        visit: Visit<'_>,
        call: &ChildCall,
        state: &mut ChildState,
        how: Abandonment,
    ) -> Result<Unwound, Fault> {
        if let Some(unstarted) = self.effects.children.iter().position(|child| Some(child.id) == state.awaited()) {
            self.effects.children.remove(unstarted);
            return Ok(Unwound::Dropped);
        }
        if call.is_awaited { self.cancel_child(&self.child_task(visit), state, how) } else { Ok(Unwound::Dropped) }
    }

    /// For a `try` whose attempt is over. Of the faulted children that its retries have yet to replace, a cancel cancels
    /// each, and a retry further out takes each over. Otherwise they stay as they are, for an operator to see.
    pub(super) fn unwind_faulted_children(&mut self, visit: Visit<'_>, how: Abandonment) -> Result<Unwound, Fault> {
        if self.faulted_children.is_empty() {
            return Ok(Unwound::Dropped);
        }
        let own_key = self.key(visit.place);
        let is_own = |child: &RetriedChild| child.retried_by == own_key;
        if how.is_cancel {
            return self.cancel_faulted_children(is_own, how);
        } else if let Some(outer) = how.retried_by {
            self.faulted_children.values_mut().filter(|it| is_own(it)).for_each(|child| child.retried_by = outer);
        } else {
            self.faulted_children.retain(|_, child| !is_own(child));
        }
        Ok(Unwound::Dropped)
    }

    pub(super) fn cancel_faulted_children(
        &mut self,
        is_chosen: impl Fn(&RetriedChild) -> bool,
        how: Abandonment,
    ) -> Result<Unwound, Fault> {
        let chosen = Vec::from_iter(self.faulted_children.iter().filter(|it| is_chosen(it.1)).map(|it| *it.0));
        let mut unwound = Unwound::Dropped;
        for key in chosen {
            let Some(mut child) = self.faulted_children.remove(&key) else { continue };
            let cancelled = self.cancel_in_turn(key, &mut child, how);
            if !cancelled.as_ref().is_ok_and(|it| !it.is_pending()) {
                self.faulted_children.insert(key, child);
                unwound = cancelled?;
            }
        }
        Ok(unwound)
    }

    /// The children of one task share their idempotency keys, so they clean up one at a time, the latest first.
    fn cancel_in_turn(&mut self, key: Uuid, child: &mut RetriedChild, how: Abandonment) -> Result<Unwound, Fault> {
        let task = ChildTask { key, pointer: child.pointer.clone(), is_repeatable: true };
        loop {
            let first = self.effects.abandoned.len();
            let unwound = self.cancel_child(&task, &mut child.state, how)?;
            self.effects.replaced.extend(&self.effects.abandoned[first..]);
            match child.earlier.pop_if(|_| !unwound.is_pending()) {
                Some(id) => child.state = ChildState::Faulted(id),
                None => return Ok(unwound),
            }
        }
    }

    fn keep_for_retry(&mut self, task: &ChildTask, id: Uuid, retried_by: Uuid) {
        let earlier = self.faulted_children.remove(&task.key).map_or_else(Vec::new, |mut kept| {
            kept.earlier.extend(kept.state.id().filter(|latest| *latest != id));
            kept.earlier
        });
        let child = RetriedChild { retried_by, pointer: task.pointer.clone(), state: ChildState::Faulted(id), earlier };
        self.faulted_children.insert(task.key, child);
    }

    /// Cancels a child that is no longer wanted. Nothing that follows may overtake the child's own clean-up, so that is
    /// waited for, and its failure is the parent's too.
    fn cancel_child(&mut self, task: &ChildTask, state: &mut ChildState, how: Abandonment) -> Result<Unwound, Fault> {
        let id = match state.clone() {
            ChildState::Running(id) | ChildState::Retried(id, _) => id,
            ChildState::Faulted(id) if how.is_cancel => id,
            // The child's error was caught, and the child stays as it is for an operator to see.
            ChildState::Faulted(id) => {
                if let Some(retried_by) = how.retried_by {
                    self.keep_for_retry(task, id, retried_by);
                }
                return Ok(Unwound::Dropped);
            }
            ChildState::Unstarted => return Ok(Unwound::Dropped),
            ChildState::Cancelling(_) => {
                self.outlook.awaits_outcome = true;
                return Ok(Unwound::Pending);
            }
            ChildState::Ended(id, data) => {
                self.remember_child(task, id, &data);
                if status(&data) == "completed" && how.precedes_handler {
                    return Ok(Unwound::Completed(data.get("output").cloned().unwrap_or_default()));
                } else if status(&data) != "faulted" {
                    return Ok(Unwound::Dropped);
                } else if data.get("cancelling").is_some_and(Value::is_truthy) {
                    (*state, self.is_uncatchable) = (ChildState::Running(id), true);
                    return outcome(id, &data, &task.pointer).map(Unwound::Completed);
                }
                id
            }
        };
        self.effects.continued.retain(|continued| *continued != id);
        self.effects.abandoned.push(id);
        if how.is_overdue || !(how.precedes_handler || how.is_cancel) {
            self.effects.hurried.push(id);
        }
        (*state, self.outlook.awaits_outcome) = (ChildState::Cancelling(id), true);
        Ok(Unwound::Pending)
    }

    fn child(&self, visit: Visit<'_>, input: &Value, call: &ChildCall) -> Result<Child, Fault> {
        let scope = Scope::of_task(self, visit, input);
        let (namespace, name) =
            (scope.identifier(&call.namespace, "`namespace`")?, scope.identifier(&call.name, "`name`")?);
        let (key, hash) = (
            self.key(visit.place),
            Sha256::new_with_prefix(self.id)
                .chain_update(self.children.to_le_bytes())
                .chain_update(visit.place.pointer(visit.task).as_bytes()),
        );
        let first = || Origin { key_seed: Some(key), is_repeatable: call.is_awaited, ..Origin::default() };
        let event_seed = Some(hash_of([format!("{} {} {key}", self.origin.event_seed(self.id), self.children).into()]));
        let held = self.origin.outer_limits.iter().chain(self.flow.limit.iter().map(|limit| &limit.name));
        let outer_limits = held.chain(&self.task_limits).filter(|_| call.is_awaited).cloned().collect();
        let (hash, millis) = (hash.finalize(), self.now.as_micros().unsigned_abs() / 1000);
        Ok(Child {
            id: uuid::Builder::from_unix_timestamp_millis(millis, &std::array::from_fn(|at| hash[at])).into_uuid(),
            flow: format!("{namespace}/{name}"),
            version: scope.version(&call.version)?,
            input: scope.value(&call.input)?,
            is_awaited: call.is_awaited,
            task: visit.place.pointer(visit.task),
            span: self.span_id(visit),
            origin: Origin {
                event_seed,
                outer_limits,
                ..self.origin.children.get(&key).cloned().unwrap_or_else(first)
            },
        })
    }
}
