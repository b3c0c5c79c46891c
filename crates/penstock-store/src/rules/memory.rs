//! What a store remembers from one batch to the next.
//!
//! A host seldom needs to read the records of the instances that it holds, since it wrote them last. Whoever else changes
//! one gives its checkpoint's row a new version, and the host's next write of that row then fails as a guard.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;
use uuid::Uuid;

use super::batch::{Applied, Work};
use super::journal;
use super::record::Record;
use crate::{Batch, HostId, StoreError};

/// What a batch's first attempt takes on trust.
pub(super) struct Remembered {
    pub records: Vec<Record>,
    pub watched: i64,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// The lifecycle events that flows listened for when that was last read.
    watched: AtomicI64,
    held: Mutex<HashMap<Uuid, Record>>,
    /// For each host, its last batch whose receipt it did not get, with that batch's number.
    doubted: Mutex<HashMap<HostId, (i64, Applied)>>,
}

impl Memory {
    /// The records for a batch's checkpoints, if it has all but those of the batch's own starts, and those for the steps of
    /// flows as code. It forgets them either way.
    pub(super) fn take_for(&self, batch: &Batch) -> Option<Remembered> {
        let (held, mut records) = (&mut *self.held.lock(), Vec::with_capacity(batch.checkpoints.len()));
        let mut has_all = true;
        for checkpoint in &batch.checkpoints {
            match held.remove(&checkpoint.id) {
                Some(record) if record.is_held_at(batch.host, checkpoint.revision) => records.push(record),
                _ => has_all &= checkpoint.revision == 0 && batch.starts.iter().any(|start| start.id == checkpoint.id),
            }
        }
        // Only a record that is sure to change is taken on trust, since it is checked by being written.
        let fresh = batch.exchanges.iter().filter(|exchange| !exchange.is_repeat);
        for report in fresh.flat_map(|exchange| &exchange.flows).filter(|report| !report.entries.is_empty()) {
            let record = held.remove(&report.token.instance).filter(|record| record.owner() == batch.host);
            records.extend(record.filter(|record| journal::is_next(record, report)));
        }
        has_all.then(|| Remembered { records, watched: self.watched.load(Relaxed) })
    }

    pub(super) fn note_watched(&self, watched: i64) {
        self.watched.store(watched, Relaxed);
    }

    /// After a commit.
    pub(super) fn update(&self, host: Option<HostId>, records: impl Iterator<Item = Record>, outdated: &[Uuid]) {
        let held = &mut *self.held.lock();
        for record in records {
            match record.owner() {
                Some(_) if record.owner() == host => held.insert(record.identity.id, record),
                _ => held.remove(&record.identity.id),
            };
        }
        for id in outdated {
            held.remove(id);
        }
    }

    pub fn forget(&self, batch: &Batch) {
        self.take_for(batch);
    }

    pub fn forget_host(&self, host: HostId) {
        self.held.lock().retain(|_, record| record.owner() != Some(host));
        self.doubted.lock().remove(&host);
    }

    /// Keeps what came of a batch for when its host asks again, and gives the error that tells it to.
    pub fn keep_doubted(&self, work: Work<'_>, applied: Applied, cause: StoreError) -> StoreError {
        if let Work::Batch(Batch { host: Some(host), number: Some(number), .. }) = work {
            self.doubted.lock().insert(*host, (*number, applied));
        }
        match cause {
            StoreError::Unavailable(cause) | StoreError::Refused(cause) | StoreError::InDoubt(cause) => {
                StoreError::InDoubt(cause)
            }
            other => other,
        }
    }

    pub fn doubted(&self, batch: &Batch) -> Option<Applied> {
        let doubted = self.doubted.lock();
        doubted
            .get(&batch.host?)
            .filter(|(number, _)| Some(*number) == batch.number)
            .map(|(_, applied)| applied.clone())
    }
}
