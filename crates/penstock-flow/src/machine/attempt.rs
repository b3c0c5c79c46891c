//! Runs a call that has a pool: asks the host to store an attempt, and waits for the message that tells how it ended.
//!
//! Unlike another action, an attempt outlives the machine that asked for it. Each snapshot lists the attempts that the
//! instance still awaits, and the store withdraws the others. So a timeout, a fault or an operator's command needs no
//! path of its own to cancel one.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mend::walk;
use super::scope::{Scope, Visit};
use super::state::{Body, Pending, Root};
use super::task::Done;
use super::{Effects, Machine, Polled, Turn};
use crate::action::Action;
use crate::definition::model::{ActionCall, Kind};
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};
use crate::time::Timestamp;

/// A call for the host to store, in the commit of the next snapshot.
#[derive(Debug, Clone, PartialEq)]
pub struct Attempt {
    /// Never used twice in one instance.
    pub number: u64,
    pub pool: Arc<str>,
    pub function: Arc<str>,
    /// That of its task.
    pub limit: Option<Arc<str>>,
    /// The JSON Pointer of its task.
    pub task: Arc<str>,
    pub idempotency_key: String,
    /// That of the nearest `try` task that retries, or 1.
    pub try_number: u32,
    pub input: Value,
    /// Its input must not be stored. [`Machine::attempt_input`] gives it again.
    pub has_secrets: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AttemptState {
    pub number: u64,
    /// What it was given, for the history.
    pub sent: Value,
    /// It is abandoned, and a clean-up waits for its function to end.
    pub is_stopping: bool,
    /// The `data` of the message that told how it ended.
    pub ending: Option<Value>,
}

/// The `data` of the message that gives an attempt's result. It hides secrets in an error, since the message is stored.
pub fn attempt_ending(result: Result<Value, Fault>) -> Value {
    match result.map_err(|fault| fault.shortened().redacted()) {
        Ok(output) => Value::object([("status", "completed".into()), ("output", output)]),
        Err(fault) => {
            let pause = fault.retry_after.map(|pause| u64::try_from(pause.as_millis()).unwrap_or(u64::MAX));
            let fields = [("status", "faulted".into()), ("error", fault.to_value())];
            Value::object(fields.into_iter().chain(pause.map(|millis| ("retry_after", millis.into()))))
        }
    }
}

/// The store itself sends the statuses `crashed` and `cancelled`.
fn status(ending: &Value) -> &str {
    ending.get("status").and_then(Value::as_str).unwrap_or_default()
}

fn outcome(ending: &Value) -> Result<Value, Fault> {
    match status(ending) {
        "completed" => Ok(ending.get("output").cloned().unwrap_or_default()),
        "crashed" => {
            let detail = "three runners in a row died or fell silent while they ran it";
            Err(Standard::Runtime.fault(detail).with_title("The function may be killing its runners"))
        }
        _ => {
            let error = ending.get("error").and_then(|error| serde_json::from_str::<Fault>(&error.to_json()).ok());
            let fault = error.unwrap_or_else(|| Standard::Runtime.fault("the call was cancelled before it ended"));
            let millis = ending.get("retry_after").and_then(|it| u64::try_from(it.as_number()?.as_int()?).ok());
            Err(Fault { retry_after: millis.map(Duration::from_millis), ..fault }.redacted())
        }
    }
}

impl Pending {
    /// Takes in how an attempt ended, if it is this one's.
    pub fn end_attempt(&mut self, number: u64, ending: impl FnOnce() -> Value) {
        if let Some(attempt) = self.attempt.as_mut().filter(|attempt| attempt.number == number) {
            attempt.ending.get_or_insert_with(ending);
        }
    }

    /// For an abandoned call. Tells whether it has been withdrawn with no result.
    pub fn stop_attempt(&mut self, effects: &mut Effects) -> bool {
        let Some(attempt) = &mut self.attempt else { return false };
        effects.persists |= !std::mem::replace(&mut attempt.is_stopping, true);
        attempt.ending.as_ref().is_some_and(|ending| status(ending) == "cancelled")
    }
}

impl Turn<'_> {
    pub(super) fn poll_attempt(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        call: &ActionCall,
        pending: &mut Pending,
    ) -> Polled<Done> {
        if let Some(ending) = pending.attempt.take_if(|it| it.ending.is_some()).and_then(|it| it.ending) {
            (pending.may_be_sent, self.outlook.actions) = (false, self.outlook.actions - 1);
            return Ok(Some(outcome(&ending)?.into()));
        }
        self.outlook.awaits_outcome = true;
        if pending.attempt.is_some() && !self.refresh {
            return Ok(None);
        }
        let scope = Scope::of_action(self, visit, input, pending);
        let (action, idempotency_key) = scope.keyed_action(visit, call)?;
        let sent = scope.sent(call, &action, &idempotency_key);
        // An expression can turn a secret into text that no search would find. It shows by changing with the secret.
        let masked = || Scope { masks_secrets: true, ..scope }.action(call).ok();
        let has_secrets = !self.flow.secrets.is_empty() && masked().as_ref() != Some(&action);
        let (Some((pool, _)), Action::Function { name: function, input }) = (call.pooled(), action) else {
            return Err(super::task::mismatch());
        };
        *self.attempts += 1;
        let number = *self.attempts;
        pending.attempt = Some(AttemptState { number, sent, is_stopping: false, ending: None }.into());
        (pending.may_be_sent, self.effects.persists) = (true, true);
        self.effects.attempts.push(Attempt {
            number,
            pool: pool.clone(),
            function,
            limit: visit.task.limit.clone(),
            task: visit.place.pointer(visit.task),
            idempotency_key,
            try_number: visit.place.attempt().unwrap_or(1),
            input,
            has_secrets,
        });
        Ok(None)
    }
}

fn each_pending(root: &mut Option<Root>, mut visit: impl FnMut(&mut Pending)) {
    if let Some(root) = root {
        root.cursor.slot.bodies(&mut |body| {
            if let Body::Action(pending) = body {
                visit(pending);
            }
        });
    }
}

impl Machine {
    /// The numbers of the attempts that it awaits, in order, and for each whether its function is to stop.
    pub fn attempts(&mut self) -> Vec<(u64, bool)> {
        let mut awaited = Vec::new();
        if self.state.attempts > 0 && !self.state.faulted {
            each_pending(&mut self.state.root, |pending| {
                awaited.extend(pending.attempt.iter().map(|attempt| (attempt.number, attempt.is_stopping)));
            });
        }
        awaited.sort_unstable();
        awaited
    }

    /// Takes in how an attempt ended, ahead of the message that would say so.
    pub fn end_attempt(&mut self, number: u64, ending: &Value) {
        each_pending(&mut self.state.root, |pending| pending.end_attempt(number, || ending.clone()));
    }

    /// Works out an attempt's input again. `None` if the instance no longer awaits that attempt.
    pub fn attempt_input(&mut self, number: u64, now: Timestamp) -> Option<Result<Value, Fault>> {
        let (flow, mut found) = (self.flow.clone(), None);
        self.in_turn(now, &mut Effects::default(), |turn, root| {
            walk(&flow, root.as_mut()?, |_, task, slot, place| {
                if let (Kind::Action { call: ActionCall::Function { with, .. }, .. }, Some(frame)) =
                    (&task.kind, &slot.frame)
                    && let Body::Action(pending) = &frame.body
                    && pending.attempt.as_ref().is_some_and(|attempt| attempt.number == number)
                {
                    let visit = Visit { task, place, raw_input: &slot.input, started_at: frame.started_at };
                    found = Some(Scope::of_action(turn, visit, &frame.input, pending).value(with));
                }
            });
            found.take()
        })
    }
}
