//! Callers who wait for an instance to end. This host's own commits tell them; what other hosts do, they read.

use std::collections::HashMap;
use std::time::Duration;

use penstock_store::{Next, Record, Status};
use tokio::sync::watch;
use uuid::Uuid;

use super::Host;
use crate::error::Error;
use crate::instance::InstanceId;

/// The gaps between a waiter's reads while other hosts write. They grow, so that long waits cost little.
const FIRST_GAP: Duration = Duration::from_millis(1);
const LONGEST_GAP: Duration = Duration::from_millis(250);

/// The output and the error are JSON.
#[derive(Debug, Clone)]
pub(crate) enum Ending {
    Completed(String),
    Faulted(String),
    Cancelled,
}

impl Ending {
    /// `status` is the store's answer: an order to cancel may have come first.
    pub(super) fn of(status: Status, next: Next) -> Option<Self> {
        match (status, next) {
            (Status::Cancelled, _) => Some(Self::Cancelled),
            (_, Next::Complete { output } | Next::Vanish { output }) => Some(Self::Completed(output)),
            (_, Next::Fault { error }) => Some(Self::Faulted(error)),
            _ => None,
        }
    }

    fn recorded(record: Record) -> Option<Self> {
        match record.status {
            Status::Cancelled => Some(Self::Cancelled),
            Status::Completed => record.outcome.map(Self::Completed),
            Status::Faulted => record.outcome.map(Self::Faulted),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Waiters(HashMap<Uuid, watch::Sender<Option<Ending>>>);

struct Waiter<'a> {
    host: &'a Host,
    id: Uuid,
    ending: Option<watch::Receiver<Option<Ending>>>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let waiters = &mut self.host.core.lock().waiters.0;
        self.ending = None;
        if waiters.get(&self.id).is_some_and(watch::Sender::is_closed) {
            waiters.remove(&self.id);
        }
    }
}

impl Host {
    pub(super) fn announce(&self, id: Uuid, ending: &Ending) {
        let waiters = self.core.lock().waiters.0.remove(&id);
        waiters.map(|waiters| waiters.send(Some(ending.clone())));
    }

    /// An instance as it is stored, or as it was if it has just been deleted on completion.
    pub async fn record(&self, id: Uuid) -> Result<Record, Error> {
        match self.store.instance(id).await? {
            Some(record) => Ok(record),
            None => self.store.outcome(id).await?.ok_or(Error::InstanceNotFound(InstanceId(id))),
        }
    }

    pub async fn ending(&self, id: Uuid) -> Result<Ending, Error> {
        // It listens before it reads, so that an ending between the two is not missed.
        let ending = self.core.lock().waiters.0.entry(id).or_default().subscribe();
        let mut waiter = Waiter { host: self, id, ending: None };
        let ending = waiter.ending.insert(ending);
        let (mut elsewhere, mut has_left, mut gap) = (self.elsewhere.subscribe(), self.has_left.subscribe(), FIRST_GAP);
        loop {
            let is_loaded = self.core.lock().loaded.contains_key(&id);
            if !is_loaded {
                let record = self.record(id).await?;
                if let Some(ending) = Ending::recorded(record) {
                    return Ok(ending);
                }
            }
            tokio::select! {
                biased;
                _ = ending.changed() => return ending.borrow().clone().ok_or(Error::Closed),
                _ = has_left.wait_for(|has_left| *has_left) => return Err(Error::Closed),
                () = async {
                    _ = elsewhere.changed().await;
                    tokio::time::sleep(gap).await;
                    elsewhere.mark_unchanged();
                } => gap = LONGEST_GAP.min(gap * 2),
            }
        }
    }
}
