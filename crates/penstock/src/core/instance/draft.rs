//! An instance's stored state while an operator changes it, away from any host's worker.

use penstock_flow::Timestamp;
use penstock_flow::machine::{Effects, Machine};
use penstock_store::{Checkpoint, Status, StoredState};
use uuid::Uuid;

use super::protocol::Migration;
use super::rules::Rules;
use super::working_copy::{PastLimit, Saved, Unsaved, WorkingCopy};
use crate::encoding::Unreadable;

pub(crate) struct Draft(WorkingCopy);

impl Draft {
    pub fn new(machine: Machine, rules: Rules) -> Self {
        Self(WorkingCopy::new(machine, rules, Unsaved::Nothing))
    }

    pub fn restore(machine: Machine, rules: Rules, stored: &StoredState) -> Result<Self, Unreadable> {
        let StoredState { snapshot, parts, permits, is_cancelling, .. } = stored;
        let mut draft = Self::new(machine, rules);
        draft
            .0
            .restore(Saved { snapshot: snapshot.clone(), parts, permits, is_cancelling: *is_cancelling })
            .map(|()| draft)
    }

    pub fn parts(&mut self) -> (&mut Machine, &mut Effects) {
        (&mut self.0.machine, &mut self.0.effects)
    }

    pub fn migrate(&mut self, migration: Migration) {
        self.0.migrate(migration);
    }

    /// For an instance with this revision and status. The error says which limit it has passed.
    pub fn into_checkpoint(
        mut self,
        id: Uuid,
        revision: u64,
        status: Status,
        now: Timestamp,
    ) -> Result<Checkpoint, String> {
        let is_stopped = matches!(status, Status::Suspended | Status::Faulted);
        let idle_until = if is_stopped { None } else { self.0.machine.idle_until(now) };
        let (change, _) = self.0.snapshot(idle_until).map_err(|PastLimit(detail)| detail)?;
        let mut checkpoint = Checkpoint { id, revision, ..change.into() };
        // A stopped instance has no place in a limit's line. It asks for one when it runs.
        if let Some(permits) = checkpoint.permits.as_mut().filter(|_| is_stopped) {
            permits.added.clear();
        }
        Ok(checkpoint)
    }
}
