//! What a host's tasks share: the loaded instances, the scheduler and the outbox.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use penstock_flow::Timestamp;
use penstock_store::{HostId, Notification, NotificationKind, PendingCommand, Priority, QueuePoll, Stop};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use uuid::Uuid;

use super::metrics::Metrics;
use super::outbox::Outbox;
use super::waiters::Waiters;
use crate::error::Error;
use crate::scheduler::Scheduler;
use crate::settings::Queue;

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

#[derive(Debug, Clone, Copy)]
pub(super) struct Lease {
    pub host: HostId,
    /// From this time another host may have ended it.
    pub until: Instant,
}

pub(super) struct Loaded {
    /// Wakes its driver. It also tells this load of the instance from an earlier one whose driver lingers.
    pub waker: Arc<Notify>,
    pub priority: Priority,
    pub stop: Option<Stop>,
    pub is_quick: bool,
    pub has_messages: bool,
    /// Another host has asked for it.
    pub is_wanted: bool,
    /// One of its permits is granted.
    pub is_granted: bool,
    /// The permits that its last checkpoint took.
    pub taken: Vec<u64>,
    /// Its memory is needed.
    pub is_evicted: bool,
    pub idle: Option<Idle>,
}

#[derive(Clone, Copy)]
pub(super) struct Idle {
    pub inbox_seen: i64,
    /// Its place among the sleepers.
    place: u64,
}

/// What a host has done since it opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Snapshots written.
    pub saves: u64,
    /// Instances read from the store.
    pub loads: u64,
    /// Looks for due timers.
    pub polls: u64,
}

/// What a loaded instance takes beside its data: its task, its frames and its places in these maps.
const OVERHEAD: usize = 6 << 10;

pub(super) struct Core {
    pub phase: Phase,
    pub lease: Option<Lease>,
    /// Why the last batch failed, if it did.
    pub outage: Option<String>,
    /// Other hosts may be running what callers here wait for.
    pub has_peers: bool,
    pub scheduler: Scheduler,
    pub outbox: Outbox,
    pub waiters: Waiters,
    /// The instances that it takes whenever they are free.
    pub own: BTreeSet<Uuid>,
    /// With a fixed hasher, so that a simulation can be repeated. No caller chooses an id.
    pub loaded: HashMap<Uuid, Loaded, BuildHasherDefault<DefaultHasher>>,
    pub quick: usize,
    /// The instances for which callers wait with an event, and how to tell them of a change.
    pub visits: BTreeMap<Uuid, Arc<Notify>>,
    pub counts: Counts,
    pub metrics: Metrics,
    /// The idle instances that may be unloaded, the longest idle first, with their sizes.
    sleepers: BTreeMap<u64, (Uuid, usize)>,
    sleeping_bytes: usize,
    dozes: u64,
    /// Kept up only once the host drains.
    is_empty: watch::Sender<bool>,
}

impl Core {
    pub fn new(rules: Queue) -> Self {
        Self {
            phase: Phase::Open,
            lease: None,
            outage: None,
            has_peers: true,
            scheduler: Scheduler::new(rules),
            outbox: Outbox::default(),
            waiters: Waiters::default(),
            own: BTreeSet::new(),
            loaded: HashMap::default(),
            quick: 0,
            visits: BTreeMap::new(),
            counts: Counts::default(),
            metrics: Metrics::default(),
            sleepers: BTreeMap::new(),
            sleeping_bytes: 0,
            dozes: 0,
            is_empty: watch::Sender::new(false),
        }
    }

    pub fn has_work(&self) -> bool {
        !self.outbox.is_empty() || self.scheduler.has_claims() || self.phase == Phase::Closed
    }

    /// By its own monotonic clock, and so even if the store cannot be reached.
    pub fn has_lease(&self) -> bool {
        self.lease.is_some_and(|lease| Instant::now() < lease.until)
    }

    /// Refuses a request at once if the store has been out for a whole lease. It might otherwise wait for a timeout.
    pub fn check_store(&self) -> Result<(), Error> {
        let outage = self.outage.as_ref().filter(|_| self.lease.is_some() && !self.has_lease());
        outage.map_or(Ok(()), |cause| Err(Error::Store(cause.clone().into())))
    }

    /// Whether it may load more stored instances.
    pub fn can_hold(&self) -> bool {
        self.phase == Phase::Open && self.lease.is_some()
    }

    pub fn load(&mut self, id: Uuid, priority: Priority, is_quick: bool) -> Arc<Notify> {
        let waker = Arc::new(Notify::new());
        self.quick += usize::from(is_quick);
        let (stop, idle, has_messages, is_wanted, is_granted, taken, is_evicted) = Default::default();
        let loaded = Loaded {
            waker: waker.clone(),
            priority,
            stop,
            is_quick,
            has_messages,
            is_wanted,
            is_granted,
            taken,
            is_evicted,
            idle,
        };
        self.loaded.insert(id, loaded);
        waker
    }

    /// Forgets an instance and frees its worker.
    pub fn unload(&mut self, id: Uuid, now: Timestamp) {
        self.wake(id);
        self.visits.get(&id).inspect(|visit| visit.notify_waiters());
        if let Some(loaded) = self.loaded.remove(&id) {
            self.quick -= usize::from(loaded.is_quick);
            loaded.waker.notify_one();
        }
        self.scheduler.release(id, now);
        if self.phase > Phase::Open {
            self.is_empty.send_replace(self.loaded.is_empty());
        }
    }

    /// Notes that an instance is idle, and asks the longest idle to leave while they take more than `max_bytes`.
    pub fn doze(&mut self, id: Uuid, inbox_seen: i64, size: Option<usize>, max_bytes: usize) {
        self.dozes += 1;
        self.loaded.entry(id).and_modify(|loaded| loaded.idle = Some(Idle { inbox_seen, place: self.dozes }));
        self.visits.get(&id).inspect(|visit| visit.notify_waiters());
        if let Some(size) = size {
            self.sleepers.insert(self.dozes, (id, size + OVERHEAD));
            self.sleeping_bytes += size + OVERHEAD;
        }
        while self.sleeping_bytes > max_bytes {
            let Some((_, (id, size))) = self.sleepers.pop_first() else { break };
            self.sleeping_bytes -= size;
            self.loaded.entry(id).and_modify(|loaded| loaded.is_evicted = true);
            self.notify(id);
        }
    }

    /// Notes that an instance is no longer idle.
    pub fn wake(&mut self, id: Uuid) {
        let Some(loaded) = self.loaded.get_mut(&id) else { return };
        loaded.is_evicted = false;
        let sleeper = loaded.idle.take().and_then(|idle| self.sleepers.remove(&idle.place));
        self.sleeping_bytes -= sleeper.map_or(0, |(_, size)| size);
    }

    pub fn notify(&self, id: Uuid) {
        self.loaded.get(&id).inspect(|loaded| loaded.waker.notify_one());
    }

    pub fn wake_granted(&mut self) {
        self.scheduler.take_granted().into_iter().for_each(|id| self.notify(id));
    }

    pub fn note(&mut self, notification: Notification) {
        let Some(loaded) = self.loaded.get_mut(&notification.id) else { return };
        match notification.kind {
            NotificationKind::Message => loaded.has_messages = true,
            NotificationKind::Wanted => loaded.is_wanted = true,
            NotificationKind::Granted => loaded.is_granted = true,
        }
        loaded.waker.notify_one();
    }

    pub fn take_command(&mut self, order: PendingCommand, now: Timestamp) {
        let Some(loaded) = self.loaded.get_mut(&order.id) else { return };
        loaded.priority = order.priority;
        if std::mem::replace(&mut loaded.stop, order.stop) != order.stop {
            loaded.waker.notify_one();
        }
        self.scheduler.set_level(order.id, order.priority, now);
    }

    /// Stops claiming, until a queue poll says otherwise.
    pub fn ignore_queue(&mut self, now: Timestamp) {
        for claim in self.scheduler.take_claims() {
            self.scheduler.claimed(claim, [], now);
        }
        self.scheduler.polled(&QueuePoll::default(), now);
    }

    /// Other hosts may now have its instances, so nothing that it did with them since counts.
    pub fn lose_lease(&mut self, now: Timestamp) {
        self.lease = None;
        self.ignore_queue(now);
        self.outbox.drop_checkpoints();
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
        }
        self.loaded.values().for_each(|loaded| loaded.waker.notify_one());
        self.is_empty.send_replace(self.loaded.is_empty());
        self.is_empty.subscribe()
    }
}
