//! All that the rules know of one instance. Its input, snapshot, history and outcome are only written.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::rows::statements::admissions::AdmissionRow;
use crate::rows::statements::attempts::AttemptRow;
use crate::rows::statements::events::Subscription;
use crate::rows::statements::instances::{Identity, InstanceRow, Progress, Run};
use crate::rows::statements::limits::PermitRow;
use crate::rows::statements::queue::QueueEntry;
use crate::tasks::ANY_TASKS;
use crate::{HostId, Micros, Status, Stop};

/// The `place` of a queue entry, a permit or an attempt that has yet to be given its turn among the fairness keys.
pub(super) const UNPLACED: i64 = -1;
/// How far apart the places of one fairness key are, if its weight is 1.
const ROUND: i64 = 1_000_000;
/// The `place` of the instance whose turn it is at a singleton key.
pub(super) const TURN: i64 = i64::MIN;
/// The `granted_at` of a permit that is held.
pub(crate) const HELD: Micros = Micros::MAX;

/// An instance that has not ended is held by a host, queued, idle, or suspended. An idle one may have a timer.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Record {
    pub identity: Identity,
    pub progress: Progress,
    /// From its first claim until it is completed or cancelled.
    pub run: Option<Run>,
    pub queued: Option<QueueEntry>,
    /// Until its time has come, or while it has a singleton key and may yet run.
    pub admission: Option<AdmissionRow>,
    pub timer: Option<Micros>,
    /// The stop that its host has yet to carry out.
    pub pending_stop: Option<Stop>,
    /// No message that waits in its inbox has a later position. It is 0 if none waits.
    pub newest_message: i64,
    /// Its schedule may count it as the run that is under way.
    pub is_last_run: bool,
    pub permits: Vec<PermitRow>,
    pub subscriptions: Vec<Subscription>,
    /// By number.
    pub attempts: BTreeMap<u64, AttemptRow>,
}

impl Record {
    pub fn new(identity: Identity, progress: Progress) -> Self {
        let (run, queued, timer, pending_stop, newest_message, is_last_run, permits, subscriptions, attempts) =
            Default::default();
        Self {
            identity,
            progress,
            run,
            queued,
            admission: None,
            timer,
            pending_stop,
            newest_message,
            is_last_run,
            permits,
            subscriptions,
            attempts,
        }
    }

    /// Its permits, subscriptions and attempts are read apart.
    pub fn of(
        InstanceRow {
            identity,
            progress,
            run,
            queued,
            admission,
            timer,
            pending_stop,
            newest_message,
            is_last_run,
            ..
        }: InstanceRow,
    ) -> Self {
        Self {
            run,
            queued,
            admission,
            timer,
            pending_stop,
            newest_message,
            is_last_run,
            ..Self::new(identity, progress)
        }
    }

    pub fn owner(&self) -> Option<HostId> {
        self.run.as_ref()?.owner
    }

    /// The tasks by which listings find it.
    pub fn listed_tasks(&self) -> &str {
        let of_snapshot = self.run.as_ref().and_then(|run| run.tasks.as_deref()).unwrap_or_default();
        if self.progress.status == Status::Running { ANY_TASKS } else { of_snapshot }
    }

    /// A host may claim it.
    pub fn is_free(&self) -> bool {
        let is_admitted = self.admission.as_ref().is_none_or(|admission| admission.place == Some(TURN));
        self.owner().is_none() && is_admitted && matches!(self.progress.status, Status::Pending | Status::Waiting)
    }

    /// The singleton key in whose line it is.
    pub fn joined_key(&self) -> Option<&Arc<str>> {
        self.admission.as_ref().filter(|admission| admission.place.is_some())?.singleton.as_ref()
    }

    /// One that was never claimed has revision 0.
    pub fn is_unheld_at(&self, revision: u64) -> bool {
        self.owner().is_none() && self.run.as_ref().map_or(0, |run| run.revision) == revision
    }

    pub fn is_held_at(&self, host: Option<HostId>, revision: u64) -> bool {
        self.run.as_ref().is_some_and(|run| host.is_some() && run.owner == host && run.revision == revision)
    }
}

impl Identity {
    /// How far its place in a line is behind the last of its fairness key.
    pub fn stride(&self) -> i64 {
        ROUND / i64::from(self.fairness_weight.unwrap_or(1).max(1))
    }
}

impl PermitRow {
    pub fn is_held(&self) -> bool {
        self.granted_at == Some(HELD)
    }

    /// There is room for it, and its instance has yet to take it.
    pub fn is_granted(&self) -> bool {
        self.granted_at.is_some_and(|at| at != HELD)
    }
}
