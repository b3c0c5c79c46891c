//! Runs one loaded instance: turn the machine, commit, act, and again.
//!
//! The commit comes before the actions. So a result is on disk before anything that follows from it acts, and
//! after a crash only the actions in flight run again.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use penstock_flow::machine::{Effects, Machine, Progress};
use penstock_flow::{Fault, Standard, Timestamp, Value};
use penstock_store::{Claimed, Event, Next, State};
use serde::Serialize;

use super::Duty;
use super::flights::{Flights, Landing};
use super::seat::{Change, Gone, Seat, Then, Verdict};
use crate::actions::panic_message;
use crate::error::Error;
use crate::instance::InstanceId;

/// How many tasks begin in one turn. Between turns, a busy loop can be stopped or paused.
const BUDGET: usize = 256;
/// A loop that never acts is checkpointed after this many tasks, so that its history does not pile up in memory.
const MAX_UNSAVED: usize = 4096;
const MAX_SNAPSHOT: usize = 256 << 20;
/// How often an instance that holds its actions back looks whether it still must.
const HOLD_PERIOD: Duration = Duration::from_millis(10);
const STORE_RETRY: Duration = Duration::from_secs(1);

type Last = (Change, Next);

/// Why a driver stops short.
enum Halt {
    Gone,
    /// The instance cannot go on, and stays at its last checkpoint.
    Broken(String),
}

impl From<Gone> for Halt {
    fn from(_: Gone) -> Self {
        Self::Gone
    }
}

pub(super) async fn begin(mut seat: Seat, machine: Machine) {
    let last = guarded(Driver::new(&mut seat, machine, None).run()).await;
    seat.leave(last);
}

pub(super) async fn resume(mut seat: Seat, claimed: Claimed) {
    let resuming = async {
        let flow = match seat.host.flows.by_digest(claimed.definition).await {
            Ok(flow) => flow,
            Err(Error::Store(error)) => {
                tracing::warn!("{error}");
                tokio::time::sleep(STORE_RETRY).await;
                return Ok((Change::default(), Next::Release));
            }
            Err(error) => return Err(Halt::Broken(error.to_string())),
        };
        let Claimed { id, input, snapshot, .. } = claimed;
        let damaged = |error| Halt::Broken(format!("its input is damaged: {error}"));
        let input = Value::from_json(input.as_bytes()).map_err(damaged)?;
        let machine = match &snapshot {
            Some(bytes) => Machine::restore(flow, id, input, bytes).map_err(|error| Halt::Broken(error.to_string()))?,
            None => Machine::new(flow, id, input),
        };
        Driver::new(&mut seat, machine, snapshot).run().await
    };
    let last = guarded(resuming).await;
    seat.leave(last);
}

/// Whatever goes wrong with one instance suspends that instance alone.
async fn guarded(work: impl Future<Output = Result<Last, Halt>>) -> Result<Last, Gone> {
    let reason = match AssertUnwindSafe(work).catch_unwind().await {
        Ok(Ok(last)) => return Ok(last),
        Ok(Err(Halt::Gone)) => return Err(Gone),
        Ok(Err(Halt::Broken(reason))) => reason,
        Err(panic) => format!("the engine panicked: {}", panic_message(&*panic)),
    };
    let fault = Standard::Runtime.fault(reason).with_title("The instance cannot go on");
    Ok((Change::default(), Next::Suspend { error: to_json(&fault) }))
}

fn to_json(fault: &Fault) -> String {
    serde_json::to_string(fault).expect("a fault is only text and numbers")
}

fn encode(data: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(data).expect("plain data always encodes into memory")
}

fn event(event: Value) -> Event {
    let attribute = |name| event.get(name).map(Value::to_text).unwrap_or_default();
    Event { source: attribute("source"), id: attribute("id"), kind: attribute("type"), json: event.to_json() }
}

struct Driver<'a> {
    seat: &'a mut Seat,
    machine: Machine,
    effects: Effects,
    flights: Flights,
    /// The snapshot that it was restored from, until the first checkpoint.
    restored: Option<Vec<u8>>,
    /// A result was taken in, or an action was asked for, since the last checkpoint.
    must_save: bool,
    /// It has got somewhere since it got its worker. Until then it is not paused, or it might never advance.
    has_advanced: bool,
}

impl<'a> Driver<'a> {
    fn new(seat: &'a mut Seat, machine: Machine, restored: Option<Vec<u8>>) -> Self {
        let (effects, flights, must_save) = (Effects::default(), Flights::default(), seat.is_unwritten());
        Self { seat, machine, effects, flights, restored, must_save, has_advanced: false }
    }

    async fn run(mut self) -> Result<Last, Halt> {
        if !self.seat.worker().await? {
            return Ok((Change::default(), Next::Release));
        }
        let mut landing = None;
        loop {
            let verdict = self.verdict()?;
            let is_stopping = matches!(verdict, Verdict::Stop | Verdict::Abort);
            let (is_runnable, until) = match self.turn(landing.take(), if is_stopping { 0 } else { BUDGET }) {
                Progress::Completed(output) => return Ok((self.record(), Next::Complete { output: output.to_json() })),
                Progress::Faulted(fault) => return Ok((self.change(None)?, Next::Fault { error: to_json(&fault) })),
                Progress::Runnable { deadline } => (true, deadline),
                Progress::Blocked { until } => (false, until),
            };
            // Results that are already in share one checkpoint.
            landing = self.flights.landed();
            if landing.is_some() {
                continue;
            }
            let is_safe_point = self.flights.is_empty();
            let is_idle = is_safe_point && !is_runnable && self.effects.starts.is_empty();
            if verdict == Verdict::Abort || (is_stopping && is_safe_point) {
                return Ok((self.change(until.filter(|_| is_idle))?, Next::Release));
            } else if is_idle {
                if !self.idle(until).await? {
                    return Ok((Change::default(), Next::Release));
                }
                continue;
            }
            let may_pause = is_safe_point && self.has_advanced;
            if self.has_news(is_runnable) || (may_pause && verdict == Verdict::Yield) {
                self.save(if may_pause { Then::RunOrPause } else { Then::Run }).await?;
            }
            self.launch()?;
            if is_runnable && !is_stopping {
                tokio::task::yield_now().await;
            } else {
                landing = self.wait(until).await;
            }
        }
    }

    fn verdict(&self) -> Result<Verdict, Gone> {
        self.seat.verdict().map(|verdict| match verdict {
            Verdict::Yield if !self.has_advanced => Verdict::Go,
            other => other,
        })
    }

    fn turn(&mut self, landing: Option<Landing>, budget: usize) -> Progress {
        let (has_result, asked) = (landing.is_some(), self.effects.starts.last().map(|request| request.ticket));
        let progress = self.machine.advance(self.seat.host.clock.now(), landing, budget, &mut self.effects);
        self.effects.cancels.drain(..).for_each(|ticket| self.flights.cancel(ticket));
        self.must_save |= has_result || self.effects.starts.last().map(|request| request.ticket) != asked;
        self.has_advanced |= has_result || matches!(progress, Progress::Runnable { .. });
        progress
    }

    fn has_news(&self, is_runnable: bool) -> bool {
        let Effects { history, events, .. } = &self.effects;
        self.must_save || !events.is_empty() || history.len() >= if is_runnable { MAX_UNSAVED } else { 1 }
    }

    /// The history and the events since the last checkpoint.
    fn record(&mut self) -> Change {
        let Effects { history, events, .. } = &mut self.effects;
        let entries = (!history.is_empty() && !self.seat.is_quick).then(|| encode(history));
        history.clear();
        Change { state: None, history: entries, events: events.drain(..).map(event).collect() }
    }

    fn change(&mut self, wake_at: Option<Timestamp>) -> Result<Change, Halt> {
        self.must_save = false;
        if self.seat.is_quick {
            return Ok(self.record());
        }
        let snapshot = self.machine.snapshot();
        if snapshot.len() > MAX_SNAPSHOT {
            return Err(Halt::Broken(format!("its state is larger than the limit of {} MiB", MAX_SNAPSHOT >> 20)));
        }
        let waiting_for = encode(&self.machine.activities());
        let state = State { snapshot, waiting_for, wake_at: wake_at.map(Timestamp::as_micros) };
        Ok(Change { state: Some(state), ..self.record() })
    }

    async fn save(&mut self, then: Then) -> Result<(), Halt> {
        let change = self.change(None)?;
        // An instance that was paused before an action comes back asking for just that action.
        let is_stored = self.restored.take().is_some_and(|stored| {
            change.history.is_none() && change.state.as_ref().is_some_and(|state| state.snapshot == stored)
        });
        if !is_stored || then != Then::Run {
            self.seat.save(change, then).await?;
        }
        Ok(())
    }

    fn launch(&mut self) -> Result<(), Gone> {
        if !self.effects.starts.is_empty() && self.verdict()? == Verdict::Go {
            let (host, id) = (&self.seat.host, InstanceId(self.seat.id));
            self.effects.starts.drain(..).for_each(|request| self.flights.launch(host, id, request));
        }
        Ok(())
    }

    async fn wait(&mut self, until: Option<Timestamp>) -> Option<Landing> {
        let is_holding = !self.effects.starts.is_empty();
        if is_holding && self.flights.is_empty() && self.verdict().is_ok_and(|verdict| verdict == Verdict::Yield) {
            // The demand came during the commit, and this is still a safe point.
            return None;
        }
        tokio::select! {
            biased;
            landing = self.flights.next() => Some(landing),
            () = self.seat.rung() => None,
            () = self.seat.host.clock.sleep_until(until) => None,
            () = async { tokio::time::sleep(HOLD_PERIOD).await }, if is_holding => None,
        }
    }

    /// Waits without a worker. False if it must leave memory before it has one again.
    async fn idle(&mut self, until: Option<Timestamp>) -> Result<bool, Halt> {
        let change = self.change(until)?;
        self.seat.save(change, Then::Idle).await?;
        (self.restored, self.has_advanced) = (None, false);
        let host = &self.seat.host;
        let may_unload = host.duty == Duty::Serve && !self.seat.is_quick;
        let unload_at = host.settings.time_to_unload.filter(|_| may_unload).map(|span| host.clock.now() + span);
        loop {
            if self.seat.is_stopping()? {
                return Ok(false);
            }
            tokio::select! {
                biased;
                () = host.clock.sleep_until(until) => break,
                () = host.clock.sleep_until(unload_at) => return Ok(false),
                () = self.seat.rung() => {}
            }
        }
        self.seat.ask_for_worker()?;
        // Its row says that it waits, until a checkpoint says otherwise.
        self.must_save = true;
        Ok(self.seat.worker().await?)
    }
}
