//! A loaded instance's hold on its host: what it may do next, and how its changes reach the outbox.
//!
//! A worker is given up together with the checkpoint that frees it, so the claim for the next instance rides in
//! the same batch.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_flow::Timestamp;
use penstock_store::{
    Batch, Checkpoint, Claimed, Line, Lineage, NEVER, Next, Priority, SqlError, Start, Started, Status, Stop,
    Transaction,
};
use tokio::sync::{OwnedMutexGuard, oneshot};
use uuid::Uuid;

use super::core::{Core, Loaded, Phase};
use super::lanes::OwnLane;
use super::outbox::{AfterCheckpoint, Reply};
use super::waiters::Ending;
use super::{Host, HostMode};
use crate::insight::marks::{Marks, Transition};
use crate::scheduler::Class;

/// The instance is no longer this driver's.
#[derive(Debug)]
pub(super) struct Gone;

/// Each is sterner than the one before. None but the first lets an action start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Go,
    /// Pause when no action is in flight.
    Yield,
    /// The lease may have lapsed.
    Hold,
    /// Leave when no action is in flight.
    Drain,
    /// As `Drain`, and begin no task.
    Suspend,
    /// As `Suspend`, even inside a zone.
    Stop,
    /// As `Stop`, to be cancelled.
    Cancel,
    /// Leave now.
    Abort,
}

/// What a checkpoint saves. The handle says whose it is, and what comes next.
pub(super) type Change = Checkpoint;

/// What an instance does after a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    Run,
    /// Run, unless more urgent work wants its worker.
    RunOrPause,
    Idle,
}

pub(super) struct InstanceHandle {
    pub host: Arc<Host>,
    pub id: Uuid,
    pub is_quick: bool,
    pub lineage: Lineage,
    /// Its leaving may reach other instances. That is assumed until its flow is known.
    pub needs_lock: bool,
    pub lane: Arc<OwnLane>,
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
    fn new(host: &Arc<Host>, core: &mut Core, id: Uuid, priority: Priority, is_quick: bool) -> Self {
        let (waker, status) = (core.load(id, priority, is_quick), Status::Running);
        let (lineage, start, starter) = Default::default();
        Self {
            host: host.clone(),
            id,
            is_quick,
            lineage,
            needs_lock: true,
            lane: OwnLane { host: host.clone(), id, waker, is_unwritten: false.into() }.into(),
            marks: Marks::default(),
            is_unstarted: is_quick,
            revision: 0,
            status,
            start,
            starter,
            trial: None,
        }
    }

    pub fn quick(host: &Arc<Host>, core: &mut Core, id: Uuid, priority: Priority, lineage: Lineage) -> Self {
        Self { lineage, ..Self::new(host, core, id, priority, true) }
    }

    pub fn stored(host: &Arc<Host>, core: &mut Core, claimed: &Claimed) -> Self {
        core.counts.loads += 1;
        let mut handle = Self::new(host, core, claimed.id, claimed.priority, false);
        if claimed.revision > 0 {
            handle.mark(Transition::Loaded);
        }
        let status = if claimed.is_suspect { Status::Waiting } else { Status::Running };
        Self { status, revision: claimed.revision, lineage: claimed.lineage.clone(), ..handle }
    }

    pub fn starting(host: &Arc<Host>, core: &mut Core, start: Start, reply: Reply<Started>) -> Self {
        let handle = Self::new(host, core, start.id, start.priority, false);
        handle.lane.is_unwritten.store(true, Ordering::Relaxed);
        Self { lineage: start.lineage.clone(), start: Some((start, reply).into()), ..handle }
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

    pub fn is_shown_idle(&self) -> bool {
        self.status == Status::Waiting
    }

    /// Returns when the verdict, the worker or the messages may have changed.
    pub async fn notified(&self) {
        self.lane.waker.notified().await;
    }

    fn loaded<'a>(&self, core: &'a mut Core) -> Result<&'a mut Loaded, Gone> {
        core.loaded.get_mut(&self.id).filter(|loaded| Arc::ptr_eq(&loaded.waker, &self.lane.waker)).ok_or(Gone)
    }

    /// Also tells whether the lease lets it act.
    pub fn verdict(&self) -> Result<(Verdict, bool), Gone> {
        let core = &mut *self.host.core.lock();
        let verdict = match (self.loaded(core)?.stop, core.phase) {
            (Some(Stop::Abort), _) | (_, Phase::Evicting | Phase::Closed) => Verdict::Abort,
            (Some(Stop::Cancel), _) => Verdict::Cancel,
            (Some(_), Phase::Draining) => Verdict::Stop,
            (Some(Stop::Suspend), _) => Verdict::Suspend,
            (None, Phase::Draining) => Verdict::Drain,
            _ if core.scheduler.wanted_by(self.id, self.host.clock.now()).is_some() => Verdict::Yield,
            _ => Verdict::Go,
        };
        Ok((verdict, self.is_quick || core.has_lease()))
    }

    /// Takes what the host has noted for it since it last looked.
    pub fn take<T: Default>(&self, news: fn(&mut Loaded) -> &mut T) -> T {
        self.loaded(&mut self.host.core.lock()).map(|loaded| std::mem::take(news(loaded))).unwrap_or_default()
    }

    pub fn priority(&self) -> Result<Priority, Gone> {
        Ok(self.loaded(&mut self.host.core.lock())?.priority)
    }

    /// A host that runs only what it started runs their children too.
    pub fn own(&self, children: impl Iterator<Item = Uuid>) {
        if self.host.mode == HostMode::Own {
            self.host.update(|core| children.for_each(|child| core.outbox.wants_maintenance |= core.own.insert(child)));
        }
    }

    /// A caller waits for it to deal with an event.
    pub fn is_visited(&self) -> bool {
        self.host.core.lock().visits.contains_key(&self.id)
    }

    /// Whether it should leave memory now that it is idle. `hands_over` unless its time to unload is never.
    pub fn must_leave(&self, hands_over: bool, is_overdue: bool) -> bool {
        let core = &mut *self.host.core.lock();
        let is_asked = self.loaded(core).is_ok_and(|it| it.is_evicted || (it.is_wanted && hands_over));
        (is_asked || is_overdue) && !core.visits.contains_key(&self.id)
    }

    /// Says that it is idle. With a size, it may be asked to leave for the sake of memory.
    pub fn doze(&self, inbox_seen: i64, size: Option<usize>) -> Result<(), Gone> {
        let core = &mut *self.host.core.lock();
        self.loaded(core)?;
        core.doze(self.id, inbox_seen, size, self.host.settings.persistence.max_loaded);
        Ok(())
    }

    /// Tells whether it has one. If not, it has a place among those that resume, and is rung at its turn.
    pub fn ask_for_worker(&mut self) -> Result<bool, Gone> {
        self.host.clone().update(|core| {
            let (priority, now) = (self.loaded(core)?.priority, self.host.clock.now());
            if !core.scheduler.knows(self.id) {
                core.wake(self.id);
                if !(core.visits.contains_key(&self.id)
                    && core.scheduler.admit(self.id, priority, Class::Foreground, now))
                {
                    core.scheduler.wait(self.id, priority, self.host.class(self.is_quick), Line::Resumed, now);
                }
            }
            let has_worker = core.scheduler.has_worker(self.id);
            if !(has_worker && self.marks.has_worker()) {
                self.mark(if has_worker { Transition::Woken } else { Transition::Queued });
            }
            if has_worker && std::mem::take(&mut self.is_unstarted) {
                core.metrics.start_late(priority, self.id, now);
            }
            Ok(has_worker)
        })
    }

    /// For an instance that was running on several hosts as they died: waits, with no worker, until no other such
    /// instance runs here. If this host dies too, only one of them is then blamed. False if it must leave first.
    pub async fn await_trial(&mut self) -> Result<bool, Gone> {
        self.save(Change::default(), Then::Idle).await?;
        let mut turn = std::pin::pin!(self.host.trials.clone().lock_owned());
        while self.verdict()?.0 < Verdict::Drain {
            if self.trial.is_some() && self.ask_for_worker()? {
                return self.save(Change::default(), Then::Run).await.map(|()| true);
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
    pub async fn save(&mut self, change: Change, then: Then) -> Result<(), Gone> {
        let (host, (told, landed)) = (self.host.clone(), oneshot::channel());
        let (now, status) = (host.clock.now(), if then == Then::Idle { Status::Waiting } else { Status::Running });
        let ends_trial = change.state.is_some() || then == Then::Idle;
        host.update(|core| {
            self.loaded(core)?;
            if then == Then::RunOrPause && core.scheduler.preempt(self.id, now) {
                self.depart(core, change, Next::Preempt);
                return Err(Gone);
            }
            let is_empty = matches!(change, Change { state: None, history: None, topics: None, permits: None, .. })
                && !(self.is_quick || self.is_unwritten());
            if std::mem::replace(&mut self.status, status) == status && is_empty && host.settings.queue.keep_priority {
                if then == Then::Idle && self.marks.has_worker() {
                    self.mark(Transition::Idle(None));
                }
                _ = told.send(());
            } else {
                self.hand_in(core, change, Next::Hold(status), AfterCheckpoint::Continue(told));
            }
            if then == Then::Idle {
                core.scheduler.release(self.id, now);
            }
            Ok(())
        })?;
        landed.await.map_err(|_| Gone)?;
        self.trial.take_if(|_| ends_trial);
        Ok(())
    }

    /// Commits a transaction with its checkpoint, outside any other batch.
    pub async fn commit(&mut self, transaction: Box<dyn Transaction>, change: Change) -> Result<(), SqlError> {
        let (host, may_bring_messages) =
            (self.host.clone(), change.topics.is_some() || !change.events.is_empty() || self.needs_lock);
        let batch = Batch {
            host: host.core.lock().lease.map(|lease| lease.host),
            now: host.clock.now().as_micros(),
            router: Some(host.router.clone()),
            weights: host.settings.queue.weights,
            checkpoints: vec![self.checkpoint(change, None, Next::Hold(Status::Running))],
            ..Batch::default()
        };
        match transaction.commit(batch).await {
            Err(SqlError::InDoubt(cause)) if self.is_unmoved().await? => return Err(SqlError::Unavailable(cause)),
            Ok(_) | Err(SqlError::InDoubt(_)) => {}
            Err(error) => return Err(error),
        }
        (self.revision, self.status, self.trial) = (self.revision + 1, Status::Running, None);
        host.update(|core| {
            core.counts.saves += 1;
            core.outbox.wants_maintenance |= may_bring_messages;
        });
        Ok(())
    }

    /// Settles a transaction's commit by an empty checkpoint at the same revision. Only one of the two can stand.
    async fn is_unmoved(&mut self) -> Result<bool, SqlError> {
        let (told, stands) = oneshot::channel();
        let probe = self.checkpoint(Change::default(), None, Next::Hold(self.status));
        self.host.update(|core| {
            self.loaded(core).is_ok().then(|| core.outbox.checkpoint(probe, AfterCheckpoint::Probe(told)))
        });
        let stands = stands.await.map_err(|_| SqlError::NotHeld)?;
        self.revision += u64::from(stands);
        Ok(stands)
    }

    /// With no last change, it only forgets the instance.
    pub fn leave(mut self, last: Result<(Change, Next), Gone>) {
        self.host.clone().update(|core| match (self.loaded(core), last) {
            (Ok(_), Ok((change, next))) => self.depart(core, change, next),
            (Ok(_), Err(Gone)) => core.unload(self.id, self.host.clock.now()),
            (Err(Gone), _) => {}
        });
    }

    fn depart(&mut self, core: &mut Core, change: Change, next: Next) {
        let level = self.loaded(core).map_or(Priority::Medium, |loaded| loaded.priority);
        if self.is_quick {
            core.metrics.leave(level, &next);
        }
        let after = AfterCheckpoint::Leave(self.starter.take(), level);
        self.hand_in(core, change, next, after);
        core.unload(self.id, self.host.clock.now());
    }

    fn checkpoint(&self, change: Change, priority: Option<Priority>, next: Next) -> Checkpoint {
        let needs_lock = self.needs_lock && !matches!(next, Next::Hold(_));
        Checkpoint { id: self.id, revision: self.revision, priority, next, needs_lock, ..change }
    }

    /// Marks go with a checkpoint that saves something, or that is its last on this host.
    fn add_marks(&mut self, core: &mut Core, change: &mut Change, next: &Next) {
        let wake_at = change.state.as_ref().and_then(|state| state.wake_at);
        let until = wake_at.filter(|at| *at != NEVER).map(Timestamp::from_micros);
        match next {
            _ if !self.marks.has_worker() => {}
            Next::Preempt => self.mark(Transition::Preempted),
            Next::Hold(Status::Waiting) => self.mark(Transition::Idle(until)),
            Next::Release if wake_at.is_some() => self.mark(Transition::Idle(until)),
            // The store notes when it carries out a stop.
            Next::Release if self.loaded(core).is_ok_and(|loaded| loaded.stop.is_none()) => {
                self.mark(Transition::Queued)
            }
            _ => {}
        }
        if change.history.is_some() || change.state.is_some() || !matches!(next, Next::Hold(_)) {
            self.marks.append_to(&mut change.history);
        }
    }

    fn hand_in(&mut self, core: &mut Core, mut change: Change, next: Next, after: AfterCheckpoint) {
        if self.is_quick {
            let ending = match next {
                Next::Complete { output } => Some(Ending::Completed(output)),
                Next::Fault { error } | Next::Suspend { error } => Some(Ending::Faulted(error)),
                _ => self.loaded(core).ok().and_then(|loaded| loaded.stop).map(|_| Ending::Cancelled),
            };
            let (driver, starter) = match after {
                AfterCheckpoint::Continue(driver) => (Some(driver), None),
                AfterCheckpoint::Leave(starter, _) => (None, starter),
                AfterCheckpoint::Probe(_) => (None, None),
            };
            core.outbox.emit(change.events, driver);
            if let Some((starter, ending)) = starter.zip(ending) {
                _ = starter.send(ending);
            }
            return;
        }
        self.add_marks(core, &mut change, &next);
        let pauses = matches!(next, Next::Hold(Status::Waiting) | Next::Release | Next::Preempt);
        let priority = (pauses && !self.host.settings.queue.keep_priority).then_some(Priority::Medium);
        if let (Some(priority), Ok(loaded)) = (priority, self.loaded(core)) {
            loaded.priority = priority;
        }
        if let Some(start) = self.start.take() {
            self.lane.is_unwritten.store(false, Ordering::Relaxed);
            core.outbox.start(start.0, start.1);
        }
        core.counts.saves += u64::from(change.state.is_some());
        core.outbox.checkpoint(self.checkpoint(change, priority, next), after);
        self.revision += 1;
    }
}
