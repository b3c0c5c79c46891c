//! Runs one loaded instance: turn the machine, commit, act, and again.
//!
//! The commit comes before the actions. So a result is on disk before anything that follows from it acts, and
//! after a crash only the actions in flight run again.

mod bounding;
mod children;
mod flights;
mod idling;
mod logging;
mod permits;
mod saving;
mod transacting;

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use flights::{Flights, Landing};
use futures_util::FutureExt;
use logging::log_leaving;
use penstock_flow::machine::{Effects, Ledger, Machine, Progress, Ticket};
use penstock_flow::pace::{self, Abandoned};
use penstock_flow::{Fault, Standard, Timestamp, Value};
use penstock_store::{Claimed, Next, Start, Topic};
use transacting::is_sql;

use super::handle::{Change, Gone, InstanceHandle, Then, Verdict};
use crate::actions::panic_message;
use crate::encoding::unseal;
use crate::error::Error;
use crate::instance::InstanceId;
use crate::settings::Policy;

/// How many tasks begin in one turn. Between turns, a busy loop can be stopped or paused.
const BUDGET: usize = 256;
/// How often an instance that holds its actions back looks whether it still must.
const HOLD_PERIOD: Duration = Duration::from_millis(10);
const STORE_RETRY: Duration = Duration::from_secs(1);

type Last = (Change, Next);

/// Why a driver stops short.
enum Halt {
    Gone,
    /// The instance cannot go on, and stays at its last checkpoint.
    Broken(String),
    /// It is past a limit, and faults at its last checkpoint.
    Excess(String),
}

impl From<Gone> for Halt {
    fn from(_: Gone) -> Self {
        Self::Gone
    }
}

pub(super) async fn begin(mut handle: InstanceHandle, machine: Machine) {
    let flow = machine.flow().clone();
    let last = loop {
        let last = guarded(Driver::new(&mut handle, machine.clone()).run()).await;
        // A first turn that would take long is abandoned, so that its caller is answered. It has done nothing yet.
        if !(handle.is_unwritten() && matches!(last, Ok((Change { state: None, .. }, Next::Release)))) {
            break last;
        } else if let Err(gone) = handle.save(Change::default(), Then::Run).await {
            break Err(gone);
        }
    };
    log_leaving(&handle, Some(&flow), &last);
    handle.leave(last);
}

pub(super) async fn resume(mut handle: InstanceHandle, claimed: Claimed) {
    let mut known = None;
    let resuming = async {
        if claimed.is_suspect && !Box::pin(handle.await_trial()).await? {
            return Ok((Change::default(), Next::Release));
        }
        let flow = match handle.host.flows.by_digest(claimed.definition).await {
            Ok(flow) => flow,
            Err(Error::Store(error)) => {
                tracing::warn!("{error}");
                tokio::time::sleep(STORE_RETRY).await;
                return Ok((Change::default(), Next::Release));
            }
            Err(error) => return Err(Halt::Broken(error.to_string())),
        };
        known = Some(flow.clone());
        let damaged = |error| Halt::Broken(format!("its input is damaged: {error}"));
        let input = Value::from_stored(&claimed.input).map_err(damaged)?;
        let origin = claimed.lineage.origin.as_deref().map(serde_json::from_str).transpose();
        let origin = origin.map_err(|error| Halt::Broken(format!("its origin is damaged: {error}")))?;
        let machine = handle.host.actions.machine(flow, claimed.id, input).with_origin(origin.unwrap_or_default());
        let mut driver = Driver::new(&mut handle, machine);
        // It is compressed.
        let size = claimed.parts.iter().map(|part| 8 * part.1.len()).sum();
        pace::heavy(size, || driver.restore(claimed)).map_err(Halt::Broken)?;
        driver.run().await
    };
    let last = guarded(resuming).await;
    log_leaving(&handle, known.as_deref(), &last);
    handle.leave(last);
}

/// Whatever goes wrong with one instance suspends that instance alone.
async fn guarded(work: impl Future<Output = Result<Last, Halt>>) -> Result<Last, Gone> {
    let reason = match AssertUnwindSafe(work).catch_unwind().await {
        Ok(Ok(last)) => return Ok(last),
        Ok(Err(Halt::Gone)) => return Err(Gone),
        Ok(Err(Halt::Broken(reason))) => reason,
        Ok(Err(Halt::Excess(detail))) => {
            return Ok((Change::default(), Next::Fault { error: to_json(&Standard::Runtime.fault(detail)) }));
        }
        Err(panic) if panic.is::<Abandoned>() => return Ok((Change::default(), Next::Release)),
        Err(panic) => format!("the engine panicked: {}", panic_message(&*panic)),
    };
    let fault = Standard::Runtime.fault(reason).with_title("The instance cannot go on");
    Ok((Change::default(), Next::Suspend { error: to_json(&fault) }))
}

fn to_json(fault: &Fault) -> String {
    serde_json::to_string(fault).expect("a fault is only text and numbers")
}

struct Driver<'a> {
    handle: &'a mut InstanceHandle,
    policy: Policy,
    machine: Machine,
    effects: Effects,
    flights: Flights,
    /// Those that go with its next snapshot.
    children: Vec<Start>,
    /// The numbers of the permits that the store has for it, and whether one of them may be granted.
    permits: BTreeSet<u64>,
    is_granted: bool,
    /// What the store has of it: its parts, its subscriptions, and until the first checkpoint its snapshot.
    ledger: Ledger,
    subscribed: Vec<(Topic, bool)>,
    restored: Option<Vec<u8>>,
    /// The store may have parts, or subscriptions, beyond those.
    has_stray_parts: bool,
    has_stray_topics: bool,
    /// How many times in a row a statement of its transaction was interrupted.
    interruptions: u8,
    /// The store may have messages that it has not read.
    has_messages: bool,
    /// Its state may differ from its snapshot.
    is_dirty: bool,
    /// A result was taken in, or an action was asked for, that must be on disk before it goes on.
    has_unsaved_work: bool,
    /// It has got somewhere since it got its worker. Until then it is not paused, or it might never advance.
    has_advanced: bool,
    /// A zone in which it has done something that a checkpoint would lose.
    entered_zone: Option<Ticket>,
    /// The most bytes that it can have gained since it was last weighed.
    growth: usize,
}

impl<'a> Driver<'a> {
    fn new(handle: &'a mut InstanceHandle, machine: Machine) -> Self {
        let flow = machine.flow();
        // A parent that has been told of its fault may await it again.
        let may_be_awaited = handle.lineage.parent.is_some() && machine.origin().is_repeatable();
        handle.needs_lock = may_be_awaited || flow.awaits_children() || !flow.limits.is_empty();
        Self {
            policy: handle.host.settings.persistence.policy_for(machine.flow().residency),
            effects: Effects::default(),
            flights: Flights::default(),
            children: Vec::new(),
            permits: BTreeSet::new(),
            is_granted: false,
            ledger: Ledger::default(),
            subscribed: Vec::new(),
            restored: None,
            has_stray_parts: false,
            has_stray_topics: false,
            interruptions: 0,
            has_messages: false,
            is_dirty: false,
            has_unsaved_work: handle.is_unwritten(),
            has_advanced: false,
            entered_zone: None,
            growth: 0,
            machine,
            handle,
        }
    }

    fn restore(&mut self, claimed: Claimed) -> Result<(), String> {
        if let Some(snapshot) = &claimed.snapshot {
            let parts = claimed.parts.iter().map(|(number, part)| Ok((*number, unseal(part)?)));
            let parts = parts.collect::<Result<Vec<_>, String>>()?;
            self.ledger = self.machine.restore(&unseal(snapshot)?, &parts).map_err(|error| error.to_string())?;
            (self.subscribed, self.growth) = (self.machine.topics(), self.machine.size());
            self.own_children();
        }
        self.recall_permits(&claimed.permits);
        if claimed.is_cancelling {
            self.machine.cancel();
        }
        (self.restored, self.has_messages) = (claimed.snapshot, claimed.has_messages);
        self.has_stray_topics = !self.machine.flow().patterns.is_empty();
        Ok(())
    }

    async fn run(&mut self) -> Result<Last, Halt> {
        if !self.worker().await? {
            return Ok((Change::default(), Next::Release));
        }
        let (mut landing, mut ended, mut deadline) = (None, None, None);
        loop {
            self.read_inbox().await?;
            let now = self.handle.host.clock.now();
            if deadline.is_some_and(|at| at <= now)
                && ended.is_none()
                && !self.handle.is_quick
                && self.machine.awaits_messages()
            {
                Box::pin(self.fetch_messages_on_its_way()).await?;
            }
            let verdict = self.verdict()?;
            if verdict == Verdict::Cancel {
                self.machine.expect_cancel();
            }
            // A draining host still lets it finish what needs no action.
            let budget = if verdict > Verdict::Drain { 0 } else { BUDGET };
            let progress = ended.take().unwrap_or_else(|| self.turn(landing.take(), budget, now));
            if !matches!(progress, Progress::Completed(_)) {
                self.check_limits()?;
            }
            // Boxed, as is all that most instances never do, so that they are not as large.
            let has_refused = !self.effects.children.is_empty() && Box::pin(self.prepare_children()).await?;
            let (is_runnable, until) = match progress {
                Progress::Completed(_) if self.machine.is_cancelling() => return Ok((self.last(), Next::Cancel)),
                Progress::Completed(output) => return Ok(self.complete(&output)),
                Progress::Faulted(fault) => return Ok((self.change(None)?, Next::Fault { error: to_json(&fault) })),
                _ if has_refused => continue,
                Progress::Runnable { deadline } => (true, deadline),
                Progress::Blocked { until } => (false, until),
            };
            deadline = until;
            // The turn may have left a zone, or entered one.
            let verdict = if self.entered_zone.is_some() { self.verdict()? } else { verdict };
            let (is_leaving, is_safe_point) = (verdict >= Verdict::Drain, self.flights.is_empty());
            // Results and messages that are already in share one checkpoint.
            landing = self.flights.landed();
            if landing.is_some() || (!is_runnable && !is_leaving && !self.must_save() && self.wants_messages()) {
                continue;
            }
            if matches!(verdict, Verdict::Go | Verdict::Hold) && self.may_take_permits() {
                Box::pin(self.take_permits()).await?;
                continue;
            }
            let is_idle = is_safe_point && !is_runnable && self.effects.starts.is_empty();
            if verdict == Verdict::Abort || (is_leaving && is_safe_point) {
                self.machine.mark_requests(&self.effects, false);
                return Ok((self.change(is_idle.then_some(until))?, Next::Release));
            } else if is_idle {
                match self.idle(until).await? {
                    Some(last) => return Ok(last),
                    None => continue,
                }
            }
            let may_pause = is_safe_point && self.has_advanced && !self.is_bound();
            let then = if may_pause { Then::RunOrPause } else { Then::Run };
            // The verdict is read again, because a demand for the worker is put off until the instance has advanced.
            let is_wanted = may_pause && self.verdict()? == Verdict::Yield;
            self.save_running(is_runnable, then, is_wanted).await?;
            if let Some(request) = self.launch()? {
                let progress = Box::pin(self.transact(request)).await?;
                ended = progress.filter(|it| matches!(it, Progress::Completed(_) | Progress::Faulted(_)));
            } else if is_runnable && !is_leaving {
                self.handle.host.lanes.give_way(self.handle.priority()?).await;
            } else if is_leaving || !(self.wants_messages() || verdict == Verdict::Go && self.is_granted()) {
                landing = self.wait(until).await;
            }
        }
    }

    fn complete(&mut self, output: &Value) -> Last {
        let output = output.to_json();
        let deletes = self.policy.deletes_on_completion && !self.handle.is_quick;
        (self.last(), if deletes { Next::Vanish { output } } else { Next::Complete { output } })
    }

    /// Whether it is inside a zone, and not just at its beginning.
    fn is_bound(&self) -> bool {
        self.entered_zone.is_some() && self.entered_zone == self.machine.zone()
    }

    fn verdict(&self) -> Result<Verdict, Gone> {
        let (verdict, has_lease) = self.handle.verdict()?;
        let is_put_off = match verdict {
            Verdict::Yield => !self.has_advanced || self.is_bound(),
            Verdict::Suspend => self.is_bound(),
            _ => false,
        };
        Ok(if is_put_off { Verdict::Go } else { verdict }.max(if has_lease { Verdict::Go } else { Verdict::Hold }))
    }

    /// False if it must leave before it has one.
    async fn worker(&mut self) -> Result<bool, Gone> {
        while self.verdict()? < Verdict::Drain {
            if self.handle.ask_for_worker()? {
                return Ok(true);
            } else if self.handle.host.settings.queue.background_workers == 0 {
                break;
            }
            self.handle.notified().await;
        }
        Ok(false)
    }

    fn turn(&mut self, landing: Option<Landing>, budget: usize, now: Timestamp) -> Progress {
        // A transaction brings its own checkpoint.
        let last_action = |effects: &Effects| effects.starts.iter().rfind(|it| !is_sql(it)).map(|it| it.ticket);
        let (has_result, asked, zone) = (landing.is_some(), last_action(&self.effects), self.machine.zone());
        let progress = self.advance(landing, budget, now);
        self.effects.cancels.drain(..).for_each(|ticket| self.flights.cancel(ticket));
        let is_running_on = matches!(progress, Progress::Runnable { .. }) && self.machine.zone().is_none();
        self.has_advanced |= has_result || is_running_on;
        if zone.is_none() || zone != self.machine.zone() {
            self.is_dirty = true;
            self.has_unsaved_work |= !self.policy.is_manual && (has_result || last_action(&self.effects) != asked);
        } else if self.effects.starts.is_empty() {
            self.entered_zone = zone;
        }
        progress
    }

    /// Starts the actions that it may, and gives the first request that opens a transaction.
    fn launch(&mut self) -> Result<Option<penstock_flow::machine::Request>, Gone> {
        if self.effects.starts.is_empty() || self.verdict()? != Verdict::Go {
            return Ok(None);
        }
        let (host, id, starts) = (&self.handle.host, InstanceId(self.handle.id), &mut self.effects.starts);
        for mut request in starts.extract_if(.., |it| !is_sql(it)) {
            self.handle.lineage.trace.iter().for_each(|context| crate::trace::pass_on(context, &mut request.action));
            self.flights.launch(host, id, request);
        }
        self.entered_zone = self.machine.zone();
        Ok((!starts.is_empty()).then(|| starts.remove(0)))
    }

    async fn wait(&mut self, until: Option<Timestamp>) -> Option<Landing> {
        let is_holding = !self.effects.starts.is_empty() || self.is_granted;
        if is_holding && self.flights.is_empty() && self.verdict().is_ok_and(|verdict| verdict == Verdict::Yield) {
            // The demand came during the commit, and this is still a safe point.
            return None;
        }
        tokio::select! {
            biased;
            landing = self.flights.next() => Some(landing),
            () = self.handle.notified() => None,
            () = self.handle.host.clock.sleep_until(until) => None,
            () = async { tokio::time::sleep(HOLD_PERIOD).await }, if is_holding => None,
        }
    }
}
