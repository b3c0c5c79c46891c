//! What a host's tasks share: the loaded instances, the scheduler and the batcher.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use penstock_flow::{Timestamp, Value};
use penstock_store::{AttemptToken, Notification, NotificationKind, PendingCommand, Priority, QueuePoll, Stop};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use uuid::Uuid;

use super::waiters::Waiters;
use crate::core::batcher::Batcher;
use crate::core::instance::Signals;
use crate::core::lease::Lease;
use crate::core::metrics::{Counts, Metrics};
use crate::core::residency::{Demand, IdleSet};
use crate::core::runner_leases::GivenTokens;
use crate::core::scheduler::Scheduler;
use crate::error::Error;
use crate::settings::Settings;

/// A host only ever moves down this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// No action starts, and those in flight may end.
    Draining,
    /// Actions in flight are dropped.
    Evicting,
    Closed,
}

pub(super) struct Loaded {
    /// Wakes its driver. It also tells this load of the instance from an earlier one whose driver lingers.
    pub waker: Arc<Notify>,
    pub priority: Priority,
    /// In lower case. It is empty until its driver knows its flow.
    pub namespace: Arc<str>,
    pub stop: Option<Stop>,
    pub is_quick: bool,
    /// What its driver has yet to be told.
    pub signals: Signals,
    pub demand: Demand,
    /// While it is idle, the position up to which it has looked at its inbox.
    pub idle_after: Option<i64>,
}

pub(super) struct HostState {
    pub phase: Phase,
    pub lease: Lease,
    /// Why the last batch failed, if it did.
    pub outage: Option<String>,
    /// Other hosts may be running what callers here wait for.
    pub has_peers: bool,
    pub scheduler: Scheduler,
    pub batcher: Batcher,
    pub waiters: Waiters,
    /// The instances that it takes whenever they are free.
    pub own: BTreeSet<Uuid>,
    /// The operations that a task here sees to.
    pub operations: BTreeSet<Uuid>,
    /// With a fixed hasher, so that a simulation can be repeated. No caller chooses an id.
    pub loaded: HashMap<Uuid, Loaded, foldhash::fast::FixedState>,
    pub quick: usize,
    /// The instances for which callers wait with an event, and how to tell them of a change.
    pub waiting_senders: BTreeMap<Uuid, Arc<Notify>>,
    pub given_tokens: GivenTokens,
    /// The instances that have been given runners' results, and whose checkpoints the next batch waits for.
    pub expected: BTreeSet<Uuid>,
    pub counts: Counts,
    pub metrics: Metrics,
    idle: IdleSet,
    /// Kept up only once the host drains.
    is_empty: watch::Sender<bool>,
}

impl HostState {
    pub fn new(settings: &Settings) -> Self {
        Self {
            phase: Phase::Open,
            lease: Lease::new(settings.persistence.lock_renewal_period, Instant::now()),
            outage: None,
            has_peers: true,
            scheduler: Scheduler::new(settings.queue.clone()),
            batcher: Batcher::default(),
            waiters: Waiters::default(),
            own: BTreeSet::new(),
            operations: BTreeSet::new(),
            loaded: HashMap::default(),
            quick: 0,
            waiting_senders: BTreeMap::new(),
            given_tokens: GivenTokens::new(settings.runner_lease),
            expected: BTreeSet::new(),
            counts: Counts::default(),
            metrics: Metrics::default(),
            idle: IdleSet::new(settings.persistence.max_loaded),
            is_empty: watch::Sender::new(false),
        }
    }

    pub fn has_work(&self) -> bool {
        !self.batcher.is_empty() || self.scheduler.has_claims() || self.phase == Phase::Closed
    }

    /// By its own monotonic clock, and so even if the store cannot be reached.
    pub fn has_lease(&self) -> bool {
        self.lease.is_valid(Instant::now())
    }

    /// Refuses a request at once if the store has been out for a whole lease. It might otherwise wait for a timeout.
    pub fn check_store(&self) -> Result<(), Error> {
        let outage = self.outage.as_ref().filter(|_| self.lease.host().is_some() && !self.has_lease());
        outage.map_or(Ok(()), |cause| Err(Error::Store(cause.clone().into())))
    }

    /// Whether it may load more stored instances.
    pub fn can_hold(&self) -> bool {
        self.phase == Phase::Open && self.lease.host().is_some()
    }

    pub fn load(&mut self, id: Uuid, priority: Priority, is_quick: bool) -> Arc<Notify> {
        let waker = Arc::new(Notify::new());
        self.quick += usize::from(is_quick);
        let (namespace, stop, signals, demand, idle_after) = Default::default();
        let loaded = Loaded { waker: waker.clone(), priority, namespace, stop, is_quick, signals, demand, idle_after };
        self.loaded.insert(id, loaded);
        waker
    }

    /// Forgets an instance and frees its worker.
    pub fn unload(&mut self, id: Uuid, now: Timestamp) {
        self.mark_busy(id);
        self.notify_senders(id);
        self.expected.remove(&id);
        if let Some(loaded) = self.loaded.remove(&id) {
            self.quick -= usize::from(loaded.is_quick);
            loaded.waker.notify_one();
        }
        self.scheduler.release(id, now);
        if self.phase > Phase::Open {
            self.is_empty.send_replace(self.loaded.is_empty());
        }
    }

    /// With a size, the instance may be unloaded for the sake of memory.
    pub fn mark_idle(&mut self, id: Uuid, inbox_seen: i64, size: Option<usize>) {
        self.loaded.entry(id).and_modify(|loaded| loaded.idle_after = Some(inbox_seen));
        self.notify_senders(id);
        for evicted in size.map(|size| self.idle.add(id, size)).unwrap_or_default() {
            self.loaded.entry(evicted).and_modify(|loaded| loaded.demand.is_evicted = true);
            self.notify(evicted);
        }
    }

    pub fn mark_busy(&mut self, id: Uuid) {
        if let Some(loaded) = self.loaded.get_mut(&id).filter(|loaded| loaded.idle_after.is_some()) {
            (loaded.idle_after, loaded.demand.is_evicted) = (None, false);
            self.idle.remove(id);
        }
    }

    fn notify_senders(&self, id: Uuid) {
        if let Some(senders) = self.waiting_senders.get(&id) {
            senders.notify_waiters();
        }
    }

    pub fn notify(&self, id: Uuid) {
        if let Some(loaded) = self.loaded.get(&id) {
            loaded.waker.notify_one();
        }
    }

    pub fn wake_granted(&mut self) {
        self.scheduler.take_granted().into_iter().for_each(|id| self.notify(id));
    }

    pub fn note(&mut self, notification: Notification) {
        let Some(loaded) = self.loaded.get_mut(&notification.id) else { return };
        match notification.kind {
            NotificationKind::Message => loaded.signals.has_messages = true,
            NotificationKind::Wanted => loaded.demand.is_wanted_elsewhere = true,
            NotificationKind::Evicted => loaded.demand.is_evicted = true,
            NotificationKind::Migration => loaded.signals.has_migration = true,
            NotificationKind::Granted => loaded.signals.has_grant = true,
        }
        loaded.waker.notify_one();
    }

    /// Gives a loaded instance the ending of one of its attempts, ahead of the store. False if it is not loaded.
    pub fn end_attempt(&mut self, token: &AttemptToken, ending: Value) -> bool {
        let Some(loaded) = self.loaded.get_mut(&token.instance) else { return false };
        loaded.signals.ended_attempts.push((token.number, ending));
        loaded.waker.notify_one();
        // One that is busy may be waiting for that very batch.
        self.expected.extend(loaded.idle_after.map(|_| token.instance));
        true
    }

    pub fn take_command(&mut self, command: PendingCommand, now: Timestamp) {
        let Some(loaded) = self.loaded.get_mut(&command.id) else { return };
        loaded.priority = command.priority;
        if std::mem::replace(&mut loaded.stop, command.stop) != command.stop {
            loaded.waker.notify_one();
        }
        self.scheduler.set_level(command.id, command.priority, now);
    }

    /// Stops claiming, until a queue poll says otherwise.
    pub fn ignore_queue(&mut self, now: Timestamp) {
        for claim in self.scheduler.take_claims(usize::MAX) {
            self.scheduler.claimed(claim, [], now);
        }
        self.scheduler.polled(&QueuePoll::default(), now);
    }

    /// Other hosts may now have its instances, so nothing that it did with them since counts.
    pub fn lose_lease(&mut self, now: Timestamp) {
        self.lease.give_up();
        self.ignore_queue(now);
        self.batcher.drop_checkpoints();
        self.unload_all(|loaded| !loaded.is_quick, now);
    }

    fn unload_all(&mut self, which: impl Fn(&Loaded) -> bool, now: Timestamp) {
        let ids: Vec<Uuid> = self.loaded.iter().filter(|(_, loaded)| which(loaded)).map(|(id, _)| *id).collect();
        ids.into_iter().for_each(|id| self.unload(id, now));
    }

    /// Gives a way to wait until nothing is loaded.
    pub fn enter(&mut self, phase: Phase, now: Timestamp) -> watch::Receiver<bool> {
        self.phase = self.phase.max(phase);
        self.ignore_queue(now);
        if self.phase == Phase::Closed {
            self.unload_all(|_| true, now);
            self.batcher.exchanges.close(Instant::now());
        }
        self.loaded.values().for_each(|loaded| loaded.waker.notify_one());
        self.is_empty.send_replace(self.loaded.is_empty());
        self.is_empty.subscribe()
    }
}
