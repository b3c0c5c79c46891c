//! Whether an idle instance stays in memory, is saved, or is unloaded.

use std::collections::{BTreeMap, HashMap};

use penstock_flow::Timestamp;
use uuid::Uuid;

use crate::settings::Policy;

/// What a loaded instance takes beside its data: its task, its frames and its entries in the host's maps.
const OVERHEAD_BYTES: usize = 14 << 10;

/// What others want of a loaded instance.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Demand {
    /// A caller on this host waits for it to deal with an event.
    pub has_waiting_sender: bool,
    /// Its memory is needed, or an operator is to change its stored state.
    pub is_evicted: bool,
    /// Another host has asked for it.
    pub is_wanted_elsewhere: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Decision {
    /// Until this time, or until the demand changes.
    Keep(Option<Timestamp>),
    Save,
    Unload,
}

/// The times of one instance, counted from when it became idle.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Residency {
    pub may_unload: bool,
    save_at: Option<Timestamp>,
    unload_at: Option<Timestamp>,
}

impl Residency {
    pub fn new(policy: &Policy, may_unload: bool, now: Timestamp) -> Self {
        let unload_at = policy.time_to_unload.filter(|_| may_unload).map(|span| now + span);
        Self { may_unload, save_at: policy.time_to_persist.map(|span| now + span), unload_at }
    }

    pub fn decide(&self, demand: Demand, has_unsaved_state: bool, now: Timestamp) -> Decision {
        let is_overdue = self.unload_at.is_some_and(|at| at <= now);
        // An instance whose time to unload is `never` is not handed over.
        let is_asked = demand.is_evicted || demand.is_wanted_elsewhere && self.unload_at.is_some();
        let save_at = self.save_at.filter(|_| has_unsaved_state);
        if self.may_unload && (is_overdue || is_asked) && !demand.has_waiting_sender {
            Decision::Unload
        } else if save_at.is_some_and(|at| at <= now) {
            Decision::Save
        } else {
            Decision::Keep(save_at.into_iter().chain(self.unload_at.filter(|_| !is_overdue)).min())
        }
    }
}

/// The idle instances of a host that may be unloaded, which together may take only so much memory.
pub(crate) struct IdleSet {
    max_bytes: usize,
    bytes: usize,
    /// With their sizes, the longest idle first.
    by_age: BTreeMap<u64, (Uuid, usize)>,
    ages: HashMap<Uuid, u64>,
    added: u64,
}

impl IdleSet {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, bytes: 0, by_age: BTreeMap::new(), ages: HashMap::new(), added: 0 }
    }

    /// Gives those that must leave to make room, which are no longer in the set.
    pub fn add(&mut self, id: Uuid, size: usize) -> Vec<Uuid> {
        self.remove(id);
        self.added += 1;
        self.ages.insert(id, self.added);
        self.by_age.insert(self.added, (id, size + OVERHEAD_BYTES));
        self.bytes += size + OVERHEAD_BYTES;
        let mut evicted = Vec::new();
        while let Some(&(oldest, _)) = self.by_age.values().next().filter(|_| self.bytes > self.max_bytes) {
            self.remove(oldest);
            evicted.push(oldest);
        }
        evicted
    }

    pub fn remove(&mut self, id: Uuid) {
        if let Some((_, size)) = self.ages.remove(&id).and_then(|age| self.by_age.remove(&age)) {
            self.bytes -= size;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp::MIN + Duration::from_secs(seconds)
    }

    fn residency(time_to_persist: u64, time_to_unload: Option<u64>) -> Residency {
        let [time_to_persist, time_to_unload] =
            [Some(time_to_persist), time_to_unload].map(|it| it.map(Duration::from_secs));
        Residency::new(
            &Policy { is_manual: false, time_to_persist, time_to_unload, deletes_on_completion: false },
            true,
            at(0),
        )
    }

    #[test]
    fn an_idle_instance_is_saved_and_then_unloaded() {
        let decide = |is_unsaved, now| residency(1, Some(5)).decide(Demand::default(), is_unsaved, at(now));
        assert_eq!(
            [decide(true, 0), decide(true, 1), decide(false, 1), decide(false, 5)],
            [Decision::Keep(Some(at(1))), Decision::Save, Decision::Keep(Some(at(5))), Decision::Unload]
        );
    }

    #[test]
    fn a_waiting_sender_keeps_it_and_only_a_lack_of_memory_overrules_never() {
        let pinned = Demand { has_waiting_sender: true, is_evicted: true, ..Demand::default() };
        assert_eq!(residency(0, Some(5)).decide(pinned, false, at(9)), Decision::Keep(None));
        let wanted = Demand { is_wanted_elsewhere: true, ..Demand::default() };
        assert_eq!(residency(0, None).decide(wanted, false, at(9)), Decision::Keep(None));
        assert_eq!(residency(0, None).decide(Demand { is_evicted: true, ..wanted }, false, at(9)), Decision::Unload);
    }

    #[test]
    fn the_longest_idle_are_evicted_first() {
        let ([a, b, c, d], mut set) = ([1, 2, 3, 4].map(Uuid::from_u128), IdleSet::new(3 * OVERHEAD_BYTES));
        assert!([a, b, c].into_iter().all(|id| set.add(id, 0).is_empty()));
        set.remove(a);
        assert_eq!(set.add(a, 0), [] as [Uuid; 0]);
        assert_eq!(set.add(d, 1), [b, c]);
    }
}
