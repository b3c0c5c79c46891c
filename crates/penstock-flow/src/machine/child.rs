//! Runs `run.workflow`: asks the host for a child, and waits for the letter that tells how it ended.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::arguments::unfit;
use super::scope::{Scope, Visit};
use super::state::{Body, Offspring};
use super::task::Done;
use super::{Machine, Polled, Turn};
use crate::fault::{Fault, Standard};
use crate::load::is_identifier;
use crate::model::{ChildCall, Template};
use crate::value::Value;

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
}

impl Offspring {
    /// If this is that child.
    pub fn end(&mut self, child: Uuid, data: impl FnOnce() -> Value) {
        if matches!(*self, Self::Running(id) | Self::Cancelling(id) if id == child) {
            *self = Self::Ended(child, data());
        }
    }
}

impl Machine {
    /// For a child that the host cannot start. Its task raises the error at the next turn.
    pub fn refuse_child(&mut self, child: Uuid, fault: &Fault) {
        let Some(root) = &mut self.state.root else { return };
        root.cursor.slot.bodies(&mut |body| {
            if let Body::Child(offspring) = body {
                offspring.end(child, || Value::object([("status", "faulted".into()), ("error", fault.to_value())]));
            }
        });
    }
}

fn outcome(id: Uuid, data: &Value, pointer: &str) -> Result<Value, Fault> {
    let error = || serde_json::from_str::<Fault>(&data.get("error")?.to_json()).ok();
    let failed = |how: &str| Standard::Runtime.fault(format!("the child instance {id} {how}"));
    match data.get("status").and_then(Value::as_str) {
        Some("completed") => Ok(data.get("output").cloned().unwrap_or_default()),
        Some("cancelled") => Err(failed("was cancelled").with_title("Child cancelled")),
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
        state: &mut Offspring,
    ) -> Polled<Done> {
        match state {
            Offspring::Unstarted => {
                let child = self.child(visit, input, call)?;
                (*state, *self.children) = (Offspring::Running(child.id), self.children.saturating_add(1));
                self.effects.children.push(child);
            }
            Offspring::Running(_) | Offspring::Cancelling(_) => {}
            Offspring::Ended(id, data) => {
                let outcome = outcome(*id, data, &visit.place.pointer(visit.task));
                // If this faults the instance, a retry starts another child.
                *state = Offspring::Unstarted;
                return Ok(Some(outcome?.into()));
            }
        }
        // Until the host has taken it, it may be refused.
        let is_taken =
            || !self.effects.children.iter().any(|child| matches!(*state, Offspring::Running(id) if id == child.id));
        let is_done = !call.is_awaited && is_taken();
        self.outlook.yielded |= !call.is_awaited && !is_done;
        self.outlook.awaits_child |= call.is_awaited;
        Ok(is_done.then(|| input.clone().into()))
    }

    /// Tells whether it is gone. It is waited for, so that its handlers for the cancel run before its parent's.
    pub(super) fn unwind_child(&mut self, state: &mut Offspring) -> bool {
        match *state {
            Offspring::Running(id) if self.effects.children.iter().all(|child| child.id != id) => {
                self.effects.abandoned.push(id);
                *state = Offspring::Cancelling(id);
            }
            Offspring::Cancelling(_) => {}
            _ => return true,
        }
        self.outlook.awaits_child = true;
        false
    }

    fn child(&self, visit: Visit<'_>, input: &Value, call: &ChildCall) -> Result<Child, Fault> {
        let scope = Scope::of_task(self, visit, input);
        let (namespace, name) =
            (scope.identifier(&call.namespace, "`namespace`")?, scope.identifier(&call.name, "`name`")?);
        // The key alone is the same on a retry.
        let hash = Sha256::new_with_prefix(visit.place.key(self.id)).chain_update(self.children.to_le_bytes());
        let (hash, millis) = (hash.finalize(), self.now.as_micros().unsigned_abs() / 1000);
        Ok(Child {
            id: uuid::Builder::from_unix_timestamp_millis(millis, &std::array::from_fn(|at| hash[at])).into_uuid(),
            flow: format!("{namespace}/{name}"),
            version: scope.version(&call.version)?,
            input: scope.value(&call.input)?,
            is_awaited: call.is_awaited,
            task: visit.place.pointer(visit.task),
        })
    }
}
