//! Runs a call that has a pool: asks the host to store an attempt, and waits for the message that tells how it ended.
//!
//! Unlike another action, an attempt outlives the machine that asked for it. Each snapshot lists the attempts that the
//! instance still awaits, and the store withdraws the others. So a timeout, a fault or an operator's command needs no
//! path of its own to cancel one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mend::walk;
use super::place::Step;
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
    /// No other call of its instance has it. One that a fault has withdrawn is asked for again under the same number.
    pub number: u64,
    pub pool: Arc<str>,
    pub function: Arc<str>,
    /// That of its task.
    pub limit: Option<Arc<str>>,
    pub limit_key: Option<Arc<str>>,
    /// The JSON Pointer of its task.
    pub task: Arc<str>,
    /// That of its task, if the instance is traced.
    pub span: Option<u64>,
    pub idempotency_key: String,
    /// That of the nearest `try` task that retries, or 1.
    pub try_number: u32,
    pub input: Value,
    /// Its input must not be stored. [`Machine::attempt_inputs`] gives it again.
    pub has_secrets: bool,
    /// It runs a flow as code.
    pub is_flow: bool,
}

/// An attempt that a snapshot still awaits. It says when the store can stop the function without waiting for a worker.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AwaitedAttempt {
    pub number: u64,
    /// Its function is to stop now.
    pub is_stopping: bool,
    /// When a time limit around it runs out.
    pub stops_at: Option<Timestamp>,
    /// It has no undo and is no part of a clean-up, so a cancel of its instance stops it.
    pub stops_on_cancel: bool,
    /// It is to end now if no runner has been given it, and otherwise to go on.
    pub ends_if_unsent: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AttemptState {
    pub number: u64,
    /// What it was given, for the history.
    pub sent: Value,
    /// It is abandoned, and a clean-up waits for its function to end.
    pub is_stopping: bool,
    pub stops_at: Option<Timestamp>,
    pub stops_on_cancel: bool,
    /// The instance has faulted since, so the store no longer has it, unless it is deferred. Its result may still wait
    /// in the inbox.
    pub is_withdrawn: bool,
    /// A time limit around it had run out by that fault.
    pub has_timed_out: bool,
    /// The `data` of the message that told how it ended.
    pub ending: Option<Value>,
    /// An earlier attempt of the same call may have reached a runner.
    pub is_repeat: bool,
    /// It has an undo and is abandoned, so it need not run unless it has begun.
    pub ends_if_unsent: bool,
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

/// The store itself sends the statuses `crashed`, `cancelled` and `unsent`.
pub(super) fn status(ending: &Value) -> &str {
    ending.get("status").and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn outcome(ending: &Value) -> Result<Value, Fault> {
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

    pub fn ending(&self) -> Option<&Value> {
        self.attempt.as_ref()?.ending.as_ref()
    }

    /// For an abandoned call. Tells whether it has been withdrawn with no result.
    pub fn stop_attempt(&mut self, effects: &mut Effects) -> bool {
        let Some(attempt) = &mut self.attempt else { return false };
        effects.persists |= !std::mem::replace(&mut attempt.is_stopping, true);
        attempt.ending.as_ref().is_some_and(|ending| status(ending) == "cancelled")
    }

    /// For an abandoned call that has an undo. Tells whether it has ended without ever reaching a runner.
    pub fn end_attempt_if_unsent(&mut self, effects: &mut Effects) -> bool {
        let Some(attempt) = self.attempt.as_mut().filter(|attempt| !attempt.is_repeat) else { return false };
        effects.persists |= !std::mem::replace(&mut attempt.ends_if_unsent, true);
        attempt.ending.as_ref().is_some_and(|ending| status(ending) == "unsent")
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
        // The store has stopped it for a cancel that is on its way, or by a time limit that has been moved since.
        let is_stopped_early = |it: &AttemptState| {
            !it.is_stopping && matches!(it.ending.as_ref().map(status), Some("cancelled" | "unsent"))
        };
        if pending.attempt.as_deref().is_some_and(is_stopped_early) {
            if self.is_settling {
                return Ok(None);
            }
            pending.attempt = None;
        }
        if let Some(ending) = pending.attempt.take_if(|it| it.ending.is_some()).and_then(|it| it.ending) {
            (pending.may_be_sent, self.outlook.actions) = (false, self.outlook.actions - 1);
            // Only in a flow as code can an error name a step.
            let own = |fault: Fault| Fault { instance: fault.instance.filter(|_| self.flow.is_code), ..fault };
            return Ok(Some(outcome(&ending).map_err(own)?.into()));
        }
        self.outlook.awaits_outcome = true;
        let is_in_handler = visit.place.steps().any(|step| matches!(step, Step::Handler { .. }));
        let outlasts_cancel = is_in_handler || self.is_cleaning_up || self.is_undoable() || self.flow.is_code;
        let (stops_at, stops_on_cancel) = (self.time_limit, !outlasts_cancel);
        if let Some(attempt) = pending.attempt.as_mut().filter(|attempt| !attempt.is_withdrawn) {
            (attempt.stops_at, attempt.stops_on_cancel) = (stops_at, stops_on_cancel);
            return Ok(None);
        }
        let (action, idempotency_key) = self.keyed_action(visit, input, call, pending)?;
        let scope = Scope::of_action(self, visit, input, pending);
        let sent = scope.sent(call, &action, &idempotency_key);
        // An expression can turn a secret into text that no search would find. It shows by changing with the secret.
        let masked = || Scope { masks_secrets: true, ..scope }.action(call).ok();
        let has_secrets = !self.flow.secrets.is_empty() && masked().as_ref() != Some(&action);
        let (Some((pool, _)), Action::Function { name: function, input }) = (call.pooled(), action) else {
            return Err(super::task::mismatch());
        };
        *self.attempts += u64::from(pending.attempt.is_none());
        let number = pending.attempt.as_ref().map_or(*self.attempts, |withdrawn| withdrawn.number);
        let (is_stopping, is_withdrawn, has_timed_out, ending) = (false, false, false, None);
        let (is_repeat, ends_if_unsent) = (pending.may_be_sent, false);
        pending.attempt = Some(
            AttemptState {
                number,
                sent,
                is_stopping,
                stops_at,
                stops_on_cancel,
                is_withdrawn,
                has_timed_out,
                ending,
                is_repeat,
                ends_if_unsent,
            }
            .into(),
        );
        (pending.may_be_sent, self.effects.persists) = (true, true);
        self.effects.attempts.push(Attempt {
            number,
            pool: pool.clone(),
            function,
            limit: visit.task.limit.as_ref().map(|limit| limit.name.clone()),
            limit_key: self.limit_key.clone(),
            task: visit.place.pointer(visit.task),
            span: self.span_id(visit),
            idempotency_key,
            try_number: visit.place.attempt().unwrap_or(1),
            input,
            has_secrets,
            is_flow: self.flow.is_code,
        });
        Ok(None)
    }
}

pub(super) fn each_pending(root: &mut Option<Root>, mut visit: impl FnMut(&mut Pending)) {
    if let Some(root) = root {
        root.cursor.slot.bodies(&mut |body| {
            if let Body::Action(pending) = body {
                visit(pending);
            }
        });
    }
}

impl Machine {
    /// In the order of their numbers.
    pub fn attempts(&mut self) -> Vec<AwaitedAttempt> {
        let mut awaited = Vec::new();
        if self.state.attempts > 0 {
            each_pending(&mut self.state.root, |pending| {
                let open = pending.attempt.as_deref().filter(|it| !it.is_withdrawn && it.ending.is_none());
                awaited.extend(open.map(
                    |&AttemptState { number, is_stopping, stops_at, stops_on_cancel, ends_if_unsent, .. }| {
                        AwaitedAttempt { number, is_stopping, stops_at, stops_on_cancel, ends_if_unsent }
                    },
                ));
            });
        }
        awaited.sort_unstable_by_key(|attempt| attempt.number);
        awaited
    }

    /// The numbers of those that a fault has withdrawn, and that a retry asks for again. The store keeps one that is
    /// deferred, since its token has been given away.
    pub fn withdrawn_attempts(&mut self) -> Vec<u64> {
        let mut numbers = Vec::new();
        if self.state.attempts > 0 && self.refusal_after_rerun().is_none() {
            each_pending(&mut self.state.root, |pending| {
                let is_wanted = |it: &&AttemptState| it.is_withdrawn && !it.has_timed_out && !it.is_stopping;
                numbers.extend(pending.attempt.as_deref().filter(is_wanted).map(|attempt| attempt.number));
            });
        }
        numbers
    }

    /// For an instance that has faulted.
    pub(super) fn withdraw_attempts(&mut self, now: Timestamp) {
        each_pending(&mut self.state.root, |pending| {
            if let Some(attempt) = pending.attempt.as_mut().filter(|attempt| !attempt.is_withdrawn) {
                (attempt.is_withdrawn, attempt.has_timed_out) = (true, attempt.stops_at.is_some_and(|at| at <= now));
            }
        });
    }

    /// Takes in how an attempt ended, ahead of the message that would say so.
    pub fn end_attempt(&mut self, number: u64, ending: &Value) {
        each_pending(&mut self.state.root, |pending| pending.end_attempt(number, || ending.clone()));
    }

    /// Works out again the inputs of those of these attempts that it still awaits.
    pub fn attempt_inputs(&mut self, numbers: &[u64], now: Timestamp) -> HashMap<u64, Result<Value, Fault>> {
        let (flow, mut inputs) = (self.flow.clone(), HashMap::new());
        self.in_turn(now, &mut Effects::default(), |turn, root| {
            let Some(root) = root else { return };
            walk(&flow, root, |_, task, slot, place| {
                if let (Kind::Action { call: ActionCall::Function { with, .. }, .. }, Some(frame)) =
                    (&task.kind, &slot.frame)
                    && let Body::Action(pending) = &frame.body
                    && let Some(attempt) = pending.attempt.as_ref().filter(|it| numbers.contains(&it.number))
                {
                    let visit = Visit { task, place, raw_input: &slot.input, started_at: frame.started_at };
                    inputs.insert(attempt.number, Scope::of_action(turn, visit, &frame.input, pending).value(with));
                }
            });
        });
        inputs
    }
}
