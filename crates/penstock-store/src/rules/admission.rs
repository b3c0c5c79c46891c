//! Finds the earlier instance that stands for a start: by an alias, a debounce key, or a singleton key that skips.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use uuid::Uuid;

use super::locks::{Lock, Mode};
use super::singletons;
use super::unit::Unit;
use crate::rows::statements::admissions::{self, Member};
use crate::rows::{Backend, Outcome};
use crate::{Admission, Micros, OnConflict, Start};

/// What the store has under the keys of some starts, kept up as those are made in their order.
#[derive(Default)]
pub(super) struct Earlier<'a> {
    aliases: HashMap<&'a str, Uuid>,
    debounced: HashMap<&'a str, Uuid>,
    last_members: BTreeMap<Arc<str>, Member>,
}

/// The singleton key by which a start may be skipped now. An awaited child is always made, so that its parent hears of it.
fn skipping_key(start: &Start, now: Micros) -> Option<&str> {
    let Admission { singleton, start_at, .. } = start.admission.as_deref()?;
    let (key, on_conflict) = singleton.as_ref()?;
    let is_due = start_at.is_none_or(|at| at <= now);
    (*on_conflict == OnConflict::Skip && is_due && !start.lineage.is_awaited).then_some(key)
}

impl<'a> Earlier<'a> {
    pub async fn read<B: Backend>(unit: &mut Unit<'a, B>, starts: Vec<&'a Start>) -> Outcome<Self> {
        let (admissions, now) = (|| starts.iter().filter_map(|start| start.admission.as_deref()), unit.now);
        let aliases = BTreeSet::from_iter(admissions().filter_map(|it| Some(it.alias.as_ref()?.name.as_str())));
        let bursts = BTreeSet::from_iter(admissions().filter_map(|it| Some(it.debounce.as_ref()?.key.as_str())));
        aliases.iter().chain(&bursts).for_each(|key| unit.lock(Lock::StartKey(key), Mode::Exclusive));
        unit.write().await?;
        let of_aliases = unit.db.send_all(aliases.iter().map(|name| admissions::alias(name)));
        let of_bursts = unit.db.send_all(bursts.iter().map(|key| admissions::debounced(key, now)));
        let skipping = starts.iter().filter_map(|start| skipping_key(start, now)).map(Arc::from).collect();
        let mut this = Self { last_members: singletons::last_members(unit, skipping).await?, ..Self::default() };
        for (name, answer) in aliases.into_iter().zip(of_aliases) {
            this.aliases.extend(unit.db.first(answer).await?.map(|id| (name, id)));
        }
        for (key, answer) in bursts.into_iter().zip(of_bursts) {
            this.debounced.extend(unit.db.first(answer).await?.map(|id| (key, id)));
        }
        unit.load(this.debounced.values().copied().collect()).await?;
        Ok(this)
    }

    pub fn with_alias(&self, start: &Start) -> Option<Uuid> {
        self.aliases.get(start.admission.as_ref()?.alias.as_ref()?.name.as_str()).copied()
    }

    /// Its time may have come since it was found, and an operator's change has given it a state that must keep its input.
    pub fn debounced<B: Backend>(&self, unit: &Unit<'_, B>, start: &Start) -> Option<Uuid> {
        let id = *self.debounced.get(start.admission.as_ref()?.debounce.as_ref()?.key.as_str())?;
        let record = unit.record(id).filter(|record| record.run.is_none())?;
        record.admission.as_ref()?.start_at.is_some_and(|at| at > unit.now).then_some(id)
    }

    pub fn under_way(&self, start: &Start, now: Micros) -> Option<Uuid> {
        let last = self.last_members.get(skipping_key(start, now)?)?;
        last.stands_for(start.lineage.parent).then_some(last.id)
    }

    /// Notes the instance that stands for a start.
    pub fn note<B: Backend>(&mut self, unit: &mut Unit<'_, B>, start: &'a Start, id: Uuid) {
        let Some(Admission { alias, debounce, start_at, .. }) = start.admission.as_deref() else { return };
        if let Some(alias) = alias {
            self.aliases.insert(&alias.name, id);
            unit.db.send(admissions::put_alias(&alias.name, id, alias.input, unit.now));
        }
        self.debounced.extend(debounce.as_ref().map(|debounce| (debounce.key.as_str(), id)));
        let member = Member { id, place: 0, priority: start.priority, is_cancelling: false };
        self.last_members.extend(skipping_key(start, unit.now).map(|key| (key.into(), member)));
        // Any host may have to fire its timer.
        unit.wakes_all |= start_at.is_some();
    }
}
