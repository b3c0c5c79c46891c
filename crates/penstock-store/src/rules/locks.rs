//! What a transaction locks on PostgreSQL, and how it avoids deadlock.
//!
//! A transaction waits only at its beginning, for locks in one fixed order. Later it only tries a lock. If that fails, it
//! is rolled back and begins again, with that lock among those that it waits for. A first attempt, which trusts
//! the records that it remembers, waits only a moment for any instance. No lock covers the whole store.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::rows::statements::locks;
use crate::rows::{Backend, Outcome, Pipeline};
use crate::{HostId, Topic};

/// Topics share this many locks, and so do runners and the keys of starts and of limits, so that a large batch does not fill the server's table of locks.
const SHARED_LOCKS: u32 = 1024;

#[derive(Clone, Copy)]
pub(super) enum Lock<'a> {
    /// Shared by its batches. Whoever ends its lease, or resolves a doubt, has it alone.
    Host(HostId),
    /// Deploys take turns.
    Catalog,
    /// One host at a time goes on with the unfinished broadcasts, and one purges.
    Broadcasts,
    Purge,
    /// Shared by publishers. A subscriber has it alone, so that it and an event cannot miss each other.
    Topic(Topic),
    /// A flow's schedule and its pending triggers.
    Schedule(&'a str),
    /// It is shared while the limit is far from full, and by those who serve its keys.
    Limit(&'a str),
    /// By its key. Two hosts may have requests of one runner.
    Runner(&'a str),
    /// Shared by the batches that publish. Whoever adds a pattern outside a deploy has it alone, so that each event is
    /// either stored before that pattern or routed by it.
    Routing,
    /// A singleton key, a debounce key or an alias.
    StartKey(&'a str),
    LimitKey(&'a str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Shared,
    Exclusive,
}

impl Lock<'_> {
    /// Every host must work out the same key, and keys give the order of waiting.
    fn key(self) -> i64 {
        let hash =
            |bytes: &[u8]| bytes.iter().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add((*byte).into()));
        let (kind, number) = match self {
            Self::Host(host) => (0, host as u32),
            Self::Catalog => (1, 0),
            Self::Broadcasts => (2, 0),
            Self::Purge => (3, 0),
            Self::Topic(topic) => (4, hash(&topic) % SHARED_LOCKS),
            Self::Schedule(flow) => (5, hash(flow.as_bytes())),
            Self::Limit(name) => (6, hash(name.as_bytes())),
            Self::Runner(key) => (7, hash(key.as_bytes()) % SHARED_LOCKS),
            Self::Routing => (8, 0),
            Self::StartKey(key) => (9, hash(key.as_bytes()) % SHARED_LOCKS),
            Self::LimitKey(name) => (10, hash(name.as_bytes()) % SHARED_LOCKS),
        };
        kind << 24 | i64::from(number % (1 << 24))
    }

    /// Only for the beginning of a transaction.
    pub fn wait<B: Backend>(self, mode: Mode, db: &mut Pipeline<'_, B>) {
        if B::IS_SERVER {
            db.send(locks::wait(self.key(), mode == Mode::Exclusive));
        }
    }

    /// The server's own time limits do not end a transaction whose client fell silent in the middle of a message.
    pub fn end_sharers<B: Backend>(self, db: &mut Pipeline<'_, B>) {
        db.send(locks::end_sharers(self.key()));
    }

    /// For work that can be left to whoever has the lock.
    pub async fn is_won<B: Backend>(self, db: &mut Pipeline<'_, B>) -> Outcome<bool> {
        if B::IS_SERVER { db.read_one(locks::attempt(self.key(), true)).await } else { Ok(true) }
    }
}

/// What one batch has needed, over all its attempts.
#[derive(Default)]
pub(super) struct Locks {
    named: BTreeMap<i64, Mode>,
    /// Those that another transaction had locked.
    pub instances: BTreeSet<Uuid>,
    /// Those whose checkpoints have turned out to ask for many earlier events.
    pub long_look_backs: BTreeSet<Uuid>,
}

impl Locks {
    /// Notes a lock for the next attempt, and tells whether this one lacks it.
    pub fn add(&mut self, lock: Lock<'_>, mode: Mode) -> bool {
        let is_new = self.named.get(&lock.key()).is_none_or(|held| *held < mode);
        if is_new {
            self.named.insert(lock.key(), mode);
        }
        is_new
    }

    pub fn has_more_than(&self, lock: Option<Lock<'_>>) -> bool {
        self.named.keys().any(|key| Some(*key) != lock.map(Lock::key))
    }

    pub fn wait_for_named<B: Backend>(&self, db: &mut Pipeline<'_, B>) {
        if B::IS_SERVER {
            db.send_all(self.named.iter().map(|(key, mode)| locks::wait(*key, *mode == Mode::Exclusive)));
        }
    }

    /// If another transaction has it, the next read is a conflict.
    pub fn take<B: Backend>(&mut self, lock: Lock<'_>, mode: Mode, db: &mut Pipeline<'_, B>) {
        if B::IS_SERVER && self.add(lock, mode) {
            db.expect(locks::attempt(lock.key(), mode == Mode::Exclusive));
        }
    }
}
