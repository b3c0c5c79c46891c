//! How the queue and the hosts stand.

use std::time::SystemTime;

use penstock_store::Priority;

use super::engine::Engine;
use super::instance::time;
use super::limits::{Backlog, backlogs};
use crate::error::Error;

/// What waits and what runs, on all hosts.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Queue {
    /// From high to low.
    pub levels: Vec<QueueLevel>,
    /// Of all live hosts together.
    pub background_workers: usize,
    /// The ten fairness keys with the most in the queue.
    pub deepest: Vec<Backlog>,
}

/// The instances of one level.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct QueueLevel {
    /// The level.
    pub priority: Priority,
    /// How many wait for a worker.
    pub queued: u64,
    /// How many hold one.
    pub running: u64,
    /// When the one that has waited longest joined the queue.
    pub oldest_queued_at: Option<SystemTime>,
}

/// A host that holds a lease on the store.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HostStatus {
    /// Its machine and its process.
    pub name: String,
    /// That of its release of Penstock.
    pub version: String,
    /// The latest format of a store that it reads.
    pub format: u32,
    /// How many of its workers take from the queue.
    pub background_workers: usize,
    /// Its permissions and functions: `shell`, `script`, `sql` or `function:NAME`.
    pub offers: Vec<String>,
    /// How many instances it holds.
    pub loaded: u64,
    /// By the database's clock.
    pub joined_at: SystemTime,
    /// By the database's clock, unless it renews its lease.
    pub lease_expires_at: SystemTime,
}

impl Engine {
    /// It counts the whole queue, so its cost grows with that.
    pub async fn queue(&self) -> Result<Queue, Error> {
        let overview = self.host().overview().await?;
        let levels = Priority::ALL.into_iter().zip(overview.levels).map(|(priority, level)| QueueLevel {
            priority,
            queued: level.queued,
            running: level.running,
            oldest_queued_at: level.oldest.map(time),
        });
        Ok(Queue {
            levels: levels.collect(),
            background_workers: overview.background_workers,
            deepest: backlogs(overview.deepest),
        })
    }

    /// The live hosts of this store, the oldest first.
    pub async fn hosts(&self) -> Result<Vec<HostStatus>, Error> {
        let hosts = self.host().store.hosts().await?.into_iter().map(|it| HostStatus {
            name: it.name,
            version: it.version,
            format: it.format,
            background_workers: it.background_workers,
            offers: it.offers,
            loaded: it.loaded,
            joined_at: time(it.joined_at),
            lease_expires_at: time(it.expires_at),
        });
        Ok(hosts.collect())
    }

    /// The format that the store is written in. During an upgrade, that is the format of the older hosts.
    pub fn format(&self) -> u32 {
        self.host().store.format()
    }

    /// Fails while this host cannot write to its store, and once it is shutting down.
    pub fn readiness(&self) -> Result<(), Error> {
        self.host().readiness()
    }
}
