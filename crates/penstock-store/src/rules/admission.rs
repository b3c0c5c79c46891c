//! Finds the earlier instance that stands for a start: by an alias, a debounce key, or a singleton key that skips.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use uuid::Uuid;

use super::locks::{Lock, Mode};
use super::singletons;
use super::unit::Unit;
use crate::rows::statements::admissions;
use crate::rows::{Backend, Outcome};
use crate::{Admission, Micros, OnConflict, Start};

/// What the store has under the keys of some starts, kept up as those are made in their order.
#[derive(Default)]
pub(super) struct Earlier<'a> {
    aliases: HashMap<&'a str, Uuid>,
    debounced: HashMap<&'a str, Uuid>,
    under_way: BTreeMap<Arc<str>, Uuid>,
}

/// The singleton key by which a start may be skipped now. An awaited child is always made, so that its parent hears of it.
fn skipping_key(start: &Start, now: Micros) -> Option<&str> {
    let Admission { singleton, start_at, .. } = start.admission.as_deref()?;
    let (key, on_conflict) = singleton.as_ref()?;
    let is_due = start_at.is_none_or(|at| at <= now);
    (*on_conflict == OnConflict::Skip && is_due && !start.lineage.is_awaited).then_some(key)
}

/// Whether its parent has its singleton key. It then queues, or a flow could not start its own successor.
pub(super) fn is_successor<B: Backend>(unit: &Unit<'_, B>, start: &Start) -> bool {
    let own = start.admission.as_ref().and_then(|admission| admission.singleton.as_ref());
    let of_parent = start.lineage.parent.and_then(|parent| unit.record(parent)?.joined_key());
    own.zip(of_parent).is_some_and(|((own, _), of_parent)| **own == **of_parent)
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
        let mut this = Self { under_way: singletons::under_way(unit, skipping).await?, ..Self::default() };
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

    /// The instance that waits for this start's burst to end. One that is due takes no more input. Nor does one that an
    /// operator has mended in another version, since its snapshot would be lost.
    pub fn debounced<B: Backend>(&self, unit: &Unit<'_, B>, start: &Start, definition: i64) -> Option<Uuid> {
        let id = *self.debounced.get(start.admission.as_ref()?.debounce.as_ref()?.key.as_str())?;
        let record = unit.record(id).filter(|it| it.run.is_none() || it.identity.definition == definition)?;
        record.admission.as_ref()?.start_at.is_some_and(|at| at > unit.now).then_some(id)
    }

    pub fn under_way<B: Backend>(&self, unit: &Unit<'_, B>, start: &Start) -> Option<Uuid> {
        self.under_way.get(skipping_key(start, unit.now)?).copied().filter(|_| !is_successor(unit, start))
    }

    /// Notes the instance that stands for a start.
    pub fn note<B: Backend>(&mut self, unit: &mut Unit<'_, B>, start: &'a Start, id: Uuid) {
        let Some(Admission { alias, debounce, start_at, .. }) = start.admission.as_deref() else { return };
        // A schedule's time that is skipped has had no run, so a backfill must still make one.
        let is_skipped = id != start.id && debounce.is_none();
        if let Some(alias) = alias.as_ref().filter(|alias| alias.input.is_some() || !is_skipped) {
            self.aliases.insert(&alias.name, id);
            unit.db.send(admissions::put_alias(
                &alias.name,
                id,
                alias.input,
                unit.now.saturating_add(alias.extra_life),
            ));
        }
        self.debounced.extend(debounce.as_ref().map(|debounce| (debounce.key.as_str(), id)));
        if let Some(key) = skipping_key(start, unit.now) {
            self.under_way.entry(key.into()).or_insert(id);
        }
        // Any host may have to fire its timer.
        unit.wakes_all |= start_at.is_some();
    }
}
