//! A loaded instance's hold on its host: what it may do next, and how its changes reach the outbox.
//!
//! A worker is given up together with the checkpoint that frees it, so the claim for the next instance rides in
//! the same group.

use std::sync::Arc;

use penstock_store::{Checkpoint, Event, Line, Next, Priority, Start, Started, State, Status, Stop};
use tokio::sync::{Notify, oneshot};
use uuid::Uuid;

use super::Host;
use super::core::{Core, Loaded, Phase};
use super::outbox::{AfterCheckpoint, Reply};
use super::waiters::Ending;

/// The instance is no longer this driver's.
#[derive(Debug)]
pub(super) struct Gone;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Go,
    /// Start no action, because the lease may have lapsed.
    Hold,
    /// Start no action, and pause when none is in flight.
    Yield,
    /// Leave when no action is in flight.
    Stop,
    /// Leave now.
    Abort,
}

/// What a checkpoint saves.
#[derive(Default)]
pub(super) struct Change {
    pub state: Option<State>,
    pub history: Option<Vec<u8>>,
    pub events: Vec<Event>,
}

/// What an instance does after a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    Run,
    /// Run, unless more urgent work wants its worker.
    RunOrPause,
    Idle,
}

pub(super) struct Seat {
    pub host: Arc<Host>,
    pub id: Uuid,
    pub is_quick: bool,
    bell: Arc<Notify>,
    revision: u64,
    /// Goes with the first checkpoint, so that the two cost one commit.
    start: Option<(Start, Reply<Started>)>,
    starter: Option<oneshot::Sender<Ending>>,
}

impl Seat {
    fn new(host: &Arc<Host>, core: &mut Core, id: Uuid, priority: Priority, is_quick: bool) -> Self {
        let bell = core.load(id, priority, is_quick);
        Self { host: host.clone(), id, is_quick, bell, revision: 0, start: None, starter: None }
    }

    pub fn quick(host: &Arc<Host>, core: &mut Core, id: Uuid, priority: Priority) -> Self {
        Self::new(host, core, id, priority, true)
    }

    pub fn stored(host: &Arc<Host>, core: &mut Core, id: Uuid, priority: Priority, revision: u64) -> Self {
        Self { revision, ..Self::new(host, core, id, priority, false) }
    }

    pub fn starting(host: &Arc<Host>, core: &mut Core, start: Start, reply: Reply<Started>) -> Self {
        let seat = Self::new(host, core, start.id, start.priority, false);
        Self { start: Some((start, reply)), ..seat }
    }

    pub fn ending(&mut self) -> oneshot::Receiver<Ending> {
        let (starter, ending) = oneshot::channel();
        self.starter = Some(starter);
        ending
    }

    pub fn is_unwritten(&self) -> bool {
        self.start.is_some()
    }

    /// Returns when the verdict or the worker may have changed.
    pub async fn rung(&self) {
        self.bell.notified().await;
    }

    fn loaded<'a>(&self, core: &'a mut Core) -> Result<&'a mut Loaded, Gone> {
        core.loaded.get_mut(&self.id).filter(|loaded| Arc::ptr_eq(&loaded.bell, &self.bell)).ok_or(Gone)
    }

    pub fn verdict(&self) -> Result<Verdict, Gone> {
        let core = &mut *self.host.core.lock();
        Ok(match (self.loaded(core)?.stop, core.phase) {
            (Some(Stop::Abort), _) | (_, Phase::Evicting | Phase::Closed) => Verdict::Abort,
            (Some(_), _) | (_, Phase::Draining) => Verdict::Stop,
            _ if !self.is_quick && !core.has_lease() => Verdict::Hold,
            _ if core.scheduler.wanted_by(self.id, self.host.clock.now()).is_some() => Verdict::Yield,
            _ => Verdict::Go,
        })
    }

    pub fn is_stopping(&self) -> Result<bool, Gone> {
        Ok(matches!(self.verdict()?, Verdict::Stop | Verdict::Abort))
    }

    /// Takes a place among those that resume.
    pub fn ask_for_worker(&self) -> Result<(), Gone> {
        self.host.update(|core| {
            let priority = self.loaded(core)?.priority;
            let class = self.host.class(self.is_quick);
            core.scheduler.wait(self.id, priority, class, Line::Resumed, self.host.clock.now());
            Ok(())
        })
    }

    /// False if it must stop first.
    pub async fn worker(&self) -> Result<bool, Gone> {
        while !self.is_stopping()? {
            if self.host.core.lock().scheduler.has_worker(self.id) {
                return Ok(true);
            }
            self.rung().await;
        }
        Ok(false)
    }

    /// Returns when the change is on disk. An instance that is paused here is gone.
    pub async fn save(&mut self, change: Change, then: Then) -> Result<(), Gone> {
        let (host, (told, landed)) = (self.host.clone(), oneshot::channel());
        let now = host.clock.now();
        host.update(|core| {
            self.loaded(core)?;
            if then == Then::RunOrPause && core.scheduler.preempt(self.id, now) {
                self.depart(core, change, Next::Preempt);
                return Err(Gone);
            }
            let status = if then == Then::Idle { Status::Waiting } else { Status::Running };
            self.hand_in(core, change, Next::Hold(status), AfterCheckpoint::Continue(told));
            if then == Then::Idle {
                core.scheduler.release(self.id, now);
            }
            Ok(())
        })?;
        landed.await.map_err(|_| Gone)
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
        let after = AfterCheckpoint::Leave(self.starter.take());
        self.hand_in(core, change, next, after);
        core.unload(self.id, self.host.clock.now());
    }

    fn hand_in(&mut self, core: &mut Core, change: Change, next: Next, after: AfterCheckpoint) {
        let Change { state, history, events } = change;
        if self.is_quick {
            core.outbox.events.extend(events);
            return match (after, next) {
                (AfterCheckpoint::Continue(driver), _) => _ = driver.send(()),
                (AfterCheckpoint::Leave(Some(starter)), Next::Complete { output }) => {
                    _ = starter.send(Ending::Completed(output));
                }
                (AfterCheckpoint::Leave(Some(starter)), Next::Fault { error } | Next::Suspend { error }) => {
                    _ = starter.send(Ending::Faulted(error));
                }
                (AfterCheckpoint::Leave(_), _) => {}
            };
        }
        let pauses = matches!(next, Next::Hold(Status::Waiting) | Next::Release | Next::Preempt);
        let priority = (pauses && !self.host.settings.queue.keep_priority).then_some(Priority::Medium);
        if let (Some(priority), Ok(loaded)) = (priority, self.loaded(core)) {
            loaded.priority = priority;
        }
        if let Some((start, reply)) = self.start.take() {
            core.outbox.start(start, reply);
        }
        let checkpoint = Checkpoint { id: self.id, revision: self.revision, state, history, events, priority, next };
        core.outbox.checkpoint(checkpoint, after);
        self.revision += 1;
    }
}
