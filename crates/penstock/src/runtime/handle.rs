//! A driver's handle on its host: what its instance may do next, and how its changes reach the batcher.
//!
//! A worker is given up together with the checkpoint that frees it, so the claim for the next instance rides in
//! the same batch.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_flow::Timestamp;
use penstock_flow::machine::Machine;
use penstock_store::{
    Batch, Checkpoint, Claimed, Line, Lineage, NEVER, Next, Observation, Observed, Priority, SqlError, Start, Started,
    Status, Stop, Transaction, namespace_of,
};
use tokio::sync::{OwnedMutexGuard, oneshot};
use uuid::Uuid;

use super::catalog::name_of;
use super::long_work::InstanceLane;
use super::state::{HostState, Loaded, Phase};
use super::{Host, HostMode};
use crate::core::change::Change;
use crate::core::ending::Ending;
use crate::core::instance::{Directive, HostView, Then};
use crate::core::metrics::made_at;
use crate::core::replies::{AfterCheckpoint, Reply};
use crate::core::residency::Demand;
use crate::core::scheduler::Class;
use crate::insight::marks::{Marks, Transition};
use crate::telemetry::{TaskReport, Trace};

/// The instance is no longer this driver's.
#[derive(Debug)]
pub(super) struct Gone;

pub(super) struct InstanceHandle {
    pub host: Arc<Host>,
    pub id: Uuid,
    pub is_quick: bool,
    pub lineage: Lineage,
    /// The name of its flow, and its place in a trace if this host exports spans. Both are set with its machine.
    flow: Arc<str>,
    pub trace: Option<Arc<Trace>>,
    /// Its leaving may reach other instances. That is assumed until its flow is known.
    pub may_reach_others: bool,
    pub calls_runners: bool,
    pub lane: Arc<InstanceLane>,
    marks: Marks,
    /// A quick run that has yet to get its first worker.
    is_unstarted: bool,
    /// As the store has them.
    revision: u64,
    status: Status,
    /// Goes with the first checkpoint, so that the two cost one commit.
    start: Option<Box<(Start, Reply<Started>)>>,
    starter: Option<oneshot::Sender<Ending>>,
    /// Keeps other suspects from running until it has saved a snapshot, or is idle.
    trial: Option<OwnedMutexGuard<()>>,
}

impl InstanceHandle {
    fn new(host: &Arc<Host>, state: &mut HostState, id: Uuid, priority: Priority, is_quick: bool) -> Self {
        let (waker, status) = (state.load(id, priority, is_quick), Status::Running);
        let (lineage, flow, trace, start, starter) = Default::default();
        Self {
            host: host.clone(),
            id,
            is_quick,
            lineage,
            flow,
            trace,
            may_reach_others: true,
            calls_runners: false,
            lane: InstanceLane { host: host.clone(), id, waker, is_unwritten: false.into() }.into(),
            marks: Marks::default(),
            is_unstarted: is_quick,
            revision: 0,
            status,
            start,
            starter,
            trial: None,
        }
    }

    pub fn quick(
        host: &Arc<Host>,
        state: &mut HostState,
        id: Uuid,
        namespace: Arc<str>,
        priority: Priority,
        lineage: Lineage,
    ) -> Self {
        let handle = Self { lineage, ..Self::new(host, state, id, priority, true) };
        state.loaded.entry(id).and_modify(|loaded| loaded.namespace = namespace);
        handle
    }

    pub fn stored(host: &Arc<Host>, state: &mut HostState, claimed: &Claimed) -> Self {
        state.counts.loads += 1;
        let mut handle = Self::new(host, state, claimed.id, claimed.priority, false);
        if claimed.revision > 0 {
            handle.mark(Transition::Loaded);
        }
        let status = if claimed.is_suspect { Status::Waiting } else { Status::Running };
        Self { status, revision: claimed.revision, lineage: claimed.lineage.clone(), ..handle }
    }

    pub fn starting(host: &Arc<Host>, state: &mut HostState, start: Start, reply: Reply<Started>) -> Self {
        let handle = Self::new(host, state, start.id, start.priority, false);
        handle.lane.is_unwritten.store(true, Ordering::Relaxed);
        Self { lineage: start.lineage.clone(), start: Some((start, reply).into()), ..handle }
    }

    /// Learns the instance's flow, and gives its machine the span that its tasks' spans are under.
    pub fn adopt(&mut self, machine: Machine) -> Machine {
        let Lineage { trace, retried_at, .. } = &self.lineage;
        self.trace = self.host.telemetry.trace(self.id, trace.as_deref(), *retried_at).map(Arc::new);
        self.flow = name_of(machine.flow()).into();
        let namespace = namespace_of(&self.flow).into();
        if let Ok(loaded) = self.loaded(&mut self.host.state.lock()) {
            loaded.namespace = namespace;
        }
        machine.with_span(self.trace.as_ref().filter(|trace| trace.is_sampled).map(|trace| trace.span))
    }

    /// For what a span calls or starts. A host that exports no spans passes on the context that the instance was given.
    pub fn trace_context(&self, span: Option<u64>) -> Option<String> {
        self.trace.as_ref().map(|trace| trace.context(span)).or_else(|| self.lineage.trace.clone())
    }

    fn report_of(&self, change: &mut Change) -> Option<TaskReport> {
        change.take_task_ends().map(|ends| TaskReport { flow: self.flow.clone(), trace: self.trace.clone(), ends })
    }

    /// The store observes the others.
    fn observe_quick_run(&self, priority: Priority, what: Observed) {
        let (id, flow, now) = (self.id, self.flow.clone(), self.host.clock.now());
        let (trace, created_at) =
            (self.lineage.trace.as_deref().map(Into::into), made_at(id).unwrap_or(now).as_micros());
        self.host.telemetry.observe(Observation { id, flow, priority, trace, retried_at: None, created_at, what }, now);
    }

    fn mark(&mut self, transition: Transition) {
        if !self.is_quick {
            self.marks.note(self.host.clock.now(), transition);
        }
    }

    pub fn ending(&mut self) -> oneshot::Receiver<Ending> {
        let (starter, ending) = oneshot::channel();
        self.starter = Some(starter);
        ending
    }

    pub fn is_unwritten(&self) -> bool {
        self.start.is_some()
    }

    /// Returns when its view of the host may have changed, or it may have got a worker.
    pub async fn notified(&self) {
        self.lane.waker.notified().await;
    }

    fn loaded<'a>(&self, state: &'a mut HostState) -> Result<&'a mut Loaded, Gone> {
        state.loaded.get_mut(&self.id).filter(|loaded| Arc::ptr_eq(&loaded.waker, &self.lane.waker)).ok_or(Gone)
    }

    fn directive_in(&self, state: &mut HostState) -> Result<Directive, Gone> {
        Ok(match (self.loaded(state)?.stop, state.phase) {
            (Some(Stop::Abort), _) | (_, Phase::Evicting | Phase::Closed) => Directive::Abort,
            (Some(Stop::Cancel), _) => Directive::Cancel,
            (Some(_), Phase::Draining) => Directive::Stop,
            (Some(Stop::Suspend), _) => Directive::Suspend,
            (None, Phase::Draining) => Directive::Drain,
            _ if state.scheduler.wanted_by(self.id, self.host.clock.now()).is_some() => Directive::Yield,
            _ => Directive::Go,
        })
    }

    pub fn directive(&self) -> Result<Directive, Gone> {
        self.directive_in(&mut self.host.state.lock())
    }

    /// Takes the signals that have come since the last view.
    pub fn view(&self) -> Result<HostView, Gone> {
        let state = &mut *self.host.state.lock();
        let (directive, may_act) = (self.directive_in(state)?, self.is_quick || state.has_lease());
        let has_waiting_sender = state.waiting_senders.contains_key(&self.id);
        let loaded = self.loaded(state)?;
        let demand = Demand { has_waiting_sender, ..loaded.demand };
        Ok(HostView { directive, may_act, demand, signals: std::mem::take(&mut loaded.signals) })
    }

    pub fn priority(&self) -> Result<Priority, Gone> {
        Ok(self.loaded(&mut self.host.state.lock())?.priority)
    }

    /// A host that runs only what it started runs their children too.
    pub fn own(&self, children: impl Iterator<Item = Uuid>) {
        if self.host.mode == HostMode::Own {
            self.host
                .update(|state| children.for_each(|child| state.batcher.wants_maintenance |= state.own.insert(child)));
        }
    }

    /// With a size, it may be asked to leave for the sake of memory.
    pub fn mark_idle(&self, inbox_seen: i64, size: Option<usize>) -> Result<(), Gone> {
        let state = &mut *self.host.state.lock();
        self.loaded(state)?;
        state.mark_idle(self.id, inbox_seen, size);
        Ok(())
    }

    /// Tells whether it has one. If not, it has a place among those that resume, and is notified at its turn.
    pub fn ask_for_worker(&mut self) -> Result<bool, Gone> {
        self.host.clone().update(|state| {
            let (priority, now) = (self.loaded(state)?.priority, self.host.clock.now());
            if !state.scheduler.knows(self.id) {
                state.mark_busy(self.id);
                if !(state.waiting_senders.contains_key(&self.id)
                    && state.scheduler.admit(self.id, priority, Class::Foreground, now))
                {
                    let namespace = self.loaded(state)?.namespace.clone();
                    state.scheduler.wait(
                        self.id,
                        namespace,
                        priority,
                        self.host.class(self.is_quick),
                        Line::Resumed,
                        now,
                    );
                }
            }
            let has_worker = state.scheduler.has_worker(self.id);
            if !has_worker {
                state.expected.remove(&self.id);
            }
            if !(has_worker && self.marks.has_worker()) {
                self.mark(if has_worker { Transition::Woken } else { Transition::Queued });
            }
            if has_worker && std::mem::take(&mut self.is_unstarted) {
                state.metrics.start_late(priority, self.id, now);
                self.observe_quick_run(priority, Observed::Started);
            }
            Ok(has_worker)
        })
    }

    /// For an instance that was running on several hosts as they died: waits, with no worker, until no other such
    /// instance runs here. If this host dies too, only one of them is then blamed. False if it must leave first.
    pub async fn await_trial(&mut self) -> Result<bool, Gone> {
        self.save(Change::Status, Then::Idle).await?;
        let mut turn = std::pin::pin!(self.host.trials.clone().lock_owned());
        while self.directive()? < Directive::Drain {
            if self.trial.is_some() && self.ask_for_worker()? {
                return self.save(Change::Status, Then::Run).await.map(|()| true);
            }
            tokio::select! {
                biased;
                trial = &mut turn, if self.trial.is_none() => self.trial = Some(trial),
                () = self.lane.waker.notified() => {}
            }
        }
        Ok(false)
    }

    /// Returns when the change is on disk. An instance that is paused here is gone.
    pub async fn save(&mut self, mut change: Change, then: Then) -> Result<(), Gone> {
        let (host, (told, committed)) = (self.host.clone(), oneshot::channel());
        let (now, status) = (host.clock.now(), if then == Then::Idle { Status::Waiting } else { Status::Running });
        let (mut report, change) = (self.report_of(&mut change), self.checkpoint_of(change));
        let ends_trial = change.state.is_some() || then == Then::Idle;
        host.update(|state| {
            self.loaded(state)?;
            state.expected.remove(&self.id);
            if then == Then::RunOrPause && state.scheduler.preempt(self.id, now) {
                self.depart(state, change, Next::Preempt, report.take());
                return Err(Gone);
            }
            let is_empty = matches!(change, Checkpoint { state: None, history: None, topics: None, permits: None, .. })
                && !(self.is_quick || self.is_unwritten());
            if std::mem::replace(&mut self.status, status) == status && is_empty && host.settings.queue.keep_priority {
                if then == Then::Idle && self.marks.has_worker() {
                    self.mark(Transition::Idle(None));
                }
                _ = told.send(());
            } else {
                self.hand_in(state, change, Next::Hold(status), AfterCheckpoint::Continue(told));
            }
            if then == Then::Idle {
                state.scheduler.release(self.id, now);
            }
            Ok(())
        })?;
        committed.await.map_err(|_| Gone)?;
        self.trial.take_if(|_| ends_trial);
        report.into_iter().for_each(|report| host.telemetry.report(report));
        Ok(())
    }

    /// Commits a transaction with its checkpoint, outside any other batch.
    pub async fn commit(&mut self, transaction: Box<dyn Transaction>, mut change: Change) -> Result<(), SqlError> {
        let (report, change) = (self.report_of(&mut change), self.checkpoint_of(change));
        let has_messages = change.topics.is_some() || !change.events.is_empty();
        let (host, may_bring_messages) =
            (self.host.clone(), has_messages || self.may_reach_others || self.calls_runners);
        let batch = Batch {
            host: host.state.lock().lease.host(),
            now: host.clock.now().as_micros(),
            router: Some(host.router.clone()),
            weights: host.settings.queue.weights,
            max_inbox: Some(host.settings.max.inbox),
            checkpoints: vec![self.checkpoint(change, None, Next::Hold(Status::Running))],
            ..Batch::default()
        };
        match transaction.commit(batch).await {
            Err(SqlError::InDoubt(cause)) if self.is_unmoved().await? => return Err(SqlError::Unavailable(cause)),
            Ok(receipt) => receipt.observations.into_iter().for_each(|it| host.telemetry.observe(it, host.clock.now())),
            Err(SqlError::InDoubt(_)) => {}
            Err(error) => return Err(error),
        }
        (self.revision, self.status, self.trial) = (self.revision + 1, Status::Running, None);
        report.into_iter().for_each(|report| host.telemetry.report(report));
        host.update(|state| {
            state.counts.saves += 1;
            state.batcher.wants_maintenance |= may_bring_messages;
        });
        Ok(())
    }

    /// Settles a transaction's commit by an empty checkpoint at the same revision. Only one of the two can stand.
    async fn is_unmoved(&mut self) -> Result<bool, SqlError> {
        let (told, stands) = oneshot::channel();
        let probe = self.checkpoint(Checkpoint::default(), None, Next::Hold(self.status));
        self.host.update(|state| {
            self.loaded(state).is_ok().then(|| state.batcher.checkpoint(probe, AfterCheckpoint::Probe(told)))
        });
        let stands = stands.await.map_err(|_| SqlError::NotHeld)?;
        self.revision += u64::from(stands);
        Ok(stands)
    }

    /// With no last change, it only forgets the instance.
    pub fn leave(mut self, last: Result<(Change, Next), Gone>) {
        self.host.clone().update(|state| match (self.loaded(state), last) {
            (Ok(_), Ok((mut change, next))) => {
                let report = self.report_of(&mut change);
                self.depart(state, self.checkpoint_of(change), next, report);
            }
            (Ok(_), Err(Gone)) => state.unload(self.id, self.host.clock.now()),
            (Err(Gone), _) => {}
        });
    }

    fn depart(&mut self, state: &mut HostState, change: Checkpoint, next: Next, mut report: Option<TaskReport>) {
        let level = self.loaded(state).map_or(Priority::Medium, |loaded| loaded.priority);
        if self.is_quick {
            state.metrics.leave(level, &next);
            report.take().into_iter().for_each(|report| self.host.telemetry.report(report));
            let status = match next {
                Next::Complete { .. } => Status::Completed,
                Next::Fault { .. } | Next::Suspend { .. } => Status::Faulted,
                _ => Status::Cancelled,
            };
            self.observe_quick_run(level, Observed::Ended { status, had_ended: false, open_spans: None });
        }
        let after = AfterCheckpoint::Leave(self.starter.take(), level, report.map(Box::new));
        self.hand_in(state, change, next, after);
        state.unload(self.id, self.host.clock.now());
    }

    fn checkpoint_of(&self, change: Change) -> Checkpoint {
        let checkpoint = Checkpoint::from(change);
        Checkpoint { max_history: checkpoint.history.as_ref().map(|_| self.host.settings.max.history), ..checkpoint }
    }

    fn checkpoint(&self, change: Checkpoint, priority: Option<Priority>, next: Next) -> Checkpoint {
        let may_reach_others = self.may_reach_others && !matches!(next, Next::Hold(_));
        Checkpoint { id: self.id, revision: self.revision, priority, next, may_reach_others, ..change }
    }

    /// Marks go with a checkpoint that saves something, or that is its last on this host.
    fn add_marks(&mut self, state: &mut HostState, change: &mut Checkpoint, next: &Next) {
        let wake_at = change.state.as_ref().and_then(|state| state.wake_at);
        let until = wake_at.filter(|at| *at != NEVER).map(Timestamp::from_micros);
        match next {
            _ if !self.marks.has_worker() => {}
            Next::Preempt => self.mark(Transition::Preempted),
            Next::Hold(Status::Waiting) => self.mark(Transition::Idle(until)),
            Next::Release | Next::LeaveToNewer if wake_at.is_some() => self.mark(Transition::Idle(until)),
            // The store notes when it carries out a stop.
            Next::Release | Next::LeaveToNewer if self.loaded(state).is_ok_and(|loaded| loaded.stop.is_none()) => {
                self.mark(Transition::Queued)
            }
            _ => {}
        }
        if change.history.is_some() || change.state.is_some() || !matches!(next, Next::Hold(_)) {
            self.marks.append_to(&mut change.history);
        }
    }

    fn hand_in(&mut self, state: &mut HostState, mut change: Checkpoint, next: Next, after: AfterCheckpoint) {
        if self.is_quick {
            let ending = match next {
                Next::Complete { output } => Some(Ending::Completed(output)),
                Next::Fault { error } | Next::Suspend { error } => Some(Ending::Faulted(error)),
                _ => self.loaded(state).ok().and_then(|loaded| loaded.stop).map(|_| Ending::Cancelled),
            };
            let (driver, starter) = match after {
                AfterCheckpoint::Continue(driver) => (Some(driver), None),
                AfterCheckpoint::Leave(starter, ..) => (None, starter),
                AfterCheckpoint::Probe(_) => (None, None),
            };
            state.batcher.emit(change.events, driver);
            if let Some((starter, ending)) = starter.zip(ending) {
                _ = starter.send(ending);
            }
            return;
        }
        self.add_marks(state, &mut change, &next);
        let pauses = matches!(next, Next::Hold(Status::Waiting) | Next::Release | Next::LeaveToNewer | Next::Preempt);
        let priority = (pauses && !self.host.settings.queue.keep_priority).then_some(Priority::Medium);
        if let (Some(priority), Ok(loaded)) = (priority, self.loaded(state)) {
            loaded.priority = priority;
        }
        if let Some(start) = self.start.take() {
            self.lane.is_unwritten.store(false, Ordering::Relaxed);
            state.batcher.start_claimed(start.0, start.1);
        }
        state.counts.saves += u64::from(change.state.is_some());
        state.batcher.checkpoint(self.checkpoint(change, priority, next), after);
        self.revision += 1;
    }
}
