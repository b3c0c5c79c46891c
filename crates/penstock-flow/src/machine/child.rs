//! Runs `run.workflow`: asks the host for a child, and waits for the message that tells how it ended.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::arguments::unfit;
use super::cleanup::{Abandonment, Unwound};
use super::keys::Origin;
use super::scope::{Scope, Visit};
use super::state::{Body, ChildState};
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

impl ChildState {
    /// The child whose next message it wants.
    pub fn awaited(&self) -> Option<Uuid> {
        match *self {
            Self::Running(id) | Self::Cancelling(id) | Self::Faulted(id) | Self::Retried(id, _) => Some(id),
            Self::Unstarted | Self::Ended(..) => None,
        }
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
            self.remember_child(visit, id, &data);
            let has_faulted = status(&data) == "faulted";
            *state = if has_faulted { ChildState::Faulted(id) } else { ChildState::Unstarted };
            if !(has_faulted && self.refresh) && status(&data) != "missing" {
                return Ok(Some(outcome(id, &data, &visit.place.pointer(visit.task))?.into()));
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
    fn remember_child(&mut self, visit: Visit<'_>, id: Uuid, data: &Value) {
        // An operator's retry replaces a child too, if that is cancelled or has been deleted.
        if !self.is_repeatable(visit.place) && status(data) == "completed" {
            return;
        }
        let origin = data.get("origin").and_then(|origin| serde_json::from_str::<Origin>(&origin.to_json()).ok());
        if let Some(origin) = origin.filter(|origin| origin.has_cleanups() || origin.key_seed.is_none()) {
            let origin = Origin { key_seed: origin.key_seed.or(Some(id)), ..origin };
            self.origin.children.insert(self.key(visit.place), origin);
        }
    }

    /// Cancels a child that is no longer wanted. Nothing that follows may overtake the child's own clean-up, so that is
    /// waited for, and its failure is the parent's too.
    pub(super) fn unwind_child(
        &mut self,
        visit: Visit<'_>,
        call: &ChildCall,
        state: &mut ChildState,
        how: Abandonment,
    ) -> Result<Unwound, Fault> {
        let unstarted = self.effects.children.iter().position(|child| Some(child.id) == state.awaited());
        let id = match (state.clone(), unstarted) {
            (_, Some(unstarted)) => {
                self.effects.children.remove(unstarted);
                return Ok(Unwound::Dropped);
            }
            _ if !call.is_awaited => return Ok(Unwound::Dropped),
            (ChildState::Running(id) | ChildState::Retried(id, _), _) => id,
            // Otherwise it is the child's error that was caught, and the child stays as it is for an operator to see.
            (ChildState::Faulted(id), _) if how.is_cancel => id,
            (ChildState::Unstarted | ChildState::Faulted(_), _) => return Ok(Unwound::Dropped),
            (ChildState::Cancelling(_), _) => {
                self.outlook.awaits_outcome = true;
                return Ok(Unwound::Pending);
            }
            (ChildState::Ended(id, data), _) => {
                self.remember_child(visit, id, &data);
                if status(&data) == "completed" && how.precedes_handler {
                    return Ok(Unwound::Completed(data.get("output").cloned().unwrap_or_default()));
                } else if status(&data) != "faulted" {
                    return Ok(Unwound::Dropped);
                } else if data.get("cancelling").is_some_and(Value::is_truthy) {
                    (*state, self.has_failed_cleanup) = (ChildState::Running(id), true);
                    return outcome(id, &data, &visit.place.pointer(visit.task)).map(Unwound::Completed);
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
        let (hash, millis) = (hash.finalize(), self.now.as_micros().unsigned_abs() / 1000);
        Ok(Child {
            id: uuid::Builder::from_unix_timestamp_millis(millis, &std::array::from_fn(|at| hash[at])).into_uuid(),
            flow: format!("{namespace}/{name}"),
            version: scope.version(&call.version)?,
            input: scope.value(&call.input)?,
            is_awaited: call.is_awaited,
            task: visit.place.pointer(visit.task),
            span: self.span_id(visit),
            origin: self.origin.children.get(&key).cloned().unwrap_or_else(first),
        })
    }
}
