//! Keeps the store's list of an instance's permits in step with what its machine wants, and takes those that are granted.

use std::collections::BTreeSet;

use penstock_store::{Permit, Permits};

use super::{Driver, Halt};
use crate::host::handle::Then;

impl Driver<'_> {
    fn has_limits(&self) -> bool {
        !self.machine.flow().limits.is_empty()
    }

    /// After a load.
    pub(super) fn recall_permits(&mut self, stored: &[(u64, bool)]) {
        for (number, is_held) in stored.iter().copied() {
            self.machine.recall_permit(number, is_held);
            self.permits.insert(number);
            self.is_granted |= !is_held;
        }
    }

    pub(super) fn is_granted(&mut self) -> bool {
        self.is_granted |= self.has_limits() && self.handle.take(|loaded| &mut loaded.is_granted);
        self.is_granted
    }

    pub(super) fn has_permit_news(&mut self) -> bool {
        self.machine.permits().iter().map(|permit| permit.number).collect::<BTreeSet<_>>() != self.permits
    }

    /// A permit that is new may be granted at once, and then costs no commit but this one.
    pub(super) fn may_take_permits(&mut self) -> bool {
        self.is_granted() || self.machine.permits().iter().any(|permit| !self.permits.contains(&permit.number))
    }

    /// It takes it that the change will be stored.
    pub(super) fn permit_change(&mut self) -> Option<Permits> {
        let wanted = self.machine.permits();
        let stored = std::mem::replace(&mut self.permits, wanted.iter().map(|permit| permit.number).collect());
        let added = wanted.into_iter().filter(|permit| !stored.contains(&permit.number));
        let added = added.map(|it| Permit {
            number: it.number,
            limit: it.limit.to_string(),
            is_action_scoped: it.is_action_scoped,
        });
        (stored != self.permits).then(|| Permits {
            added: added.collect(),
            dropped: stored.difference(&self.permits).copied().collect(),
            takes: false,
        })
    }

    pub(super) async fn take_permits(&mut self) -> Result<(), Halt> {
        let mut note = self.note();
        note.permits.get_or_insert_default().takes = true;
        self.is_granted = false;
        self.handle.save(note, Then::Run).await?;
        // The store no longer has it as idle.
        (self.restored, self.is_dirty) = (None, true);
        for permit in self.handle.take(|loaded| &mut loaded.taken) {
            self.machine.hold(permit);
            // A pause before it is used would waste it.
            self.has_advanced = false;
        }
        Ok(())
    }
}
