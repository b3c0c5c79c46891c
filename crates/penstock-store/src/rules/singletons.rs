//! Keeps the line of each singleton key, in which one instance at a time has its turn.
//!
//! An instance joins when it is ready to run, and leaves when it ends, by a fault too. The one whose turn it is gets the
//! level of the highest that waits, so that high work does not wait behind a low backlog by way of its key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::locks::{Lock, Mode};
use super::messages;
use super::record::TURN;
use super::transition::{Facts, Input, runtime_error};
use super::unit::Unit;
use crate::rows::statements::{admissions, instances};
use crate::rows::{Backend, Outcome};
use crate::{Command, Commanded, OnConflict, Stop};

/// The places of those that give way lie past this, in the order of their starts.
const GIVING_WAY: i64 = i64::MAX / 2;
/// More than this many wait only if they were retried or rerun, or an earlier version of the flow let them queue. The rest then
/// keep their places.
const MOST_CANCELLED: usize = 256;

const SKIPPED: &str =
    runtime_error!("Skipped", "when it was due, another instance with its singleton key was under way");
const AWAITED_BY_HOLDER: &str = runtime_error!(
    "It could never begin",
    "an instance that awaits it has its singleton key, or is waited for by the one that has, so each would wait for the other"
);

/// What a newcomer must know of a line.
#[derive(Default)]
struct LineState {
    /// That of the last member that does not give way.
    last_place: Option<i64>,
    has_uncancelled: bool,
}

async fn lock<B: Backend>(unit: &mut Unit<'_, B>, keys: &BTreeSet<Arc<str>>) -> Outcome<()> {
    keys.iter().for_each(|key| unit.lock(Lock::StartKey(key), Mode::Exclusive));
    unit.write().await
}

/// Locks the keys, and gives for each its first member that is not being cancelled. That one stands for a start that is skipped.
pub(super) async fn under_way<B: Backend>(
    unit: &mut Unit<'_, B>,
    keys: BTreeSet<Arc<str>>,
) -> Outcome<BTreeMap<Arc<str>, Uuid>> {
    lock(unit, &keys).await?;
    let calls = keys.iter().map(|key| admissions::uncancelled_before(key, i64::MAX, 1));
    let members = unit.db.read_each(calls.collect()).await?;
    Ok(keys.into_iter().zip(members).filter_map(|(key, mut first)| Some((key, first.pop()?.id))).collect())
}

/// `joiners` are in the order of their arrival.
pub(super) async fn serve<B: Backend>(
    unit: &mut Unit<'_, B>,
    joiners: Vec<Uuid>,
    mut keys: BTreeSet<Arc<str>>,
) -> Outcome<()> {
    let key_of = |id: Uuid| Some((id, unit.record(id)?.admission.as_ref()?.singleton.clone()?));
    let joiners = Vec::from_iter(joiners.into_iter().filter_map(key_of));
    let joined = BTreeSet::from_iter(joiners.iter().map(|(_, key)| key.clone()));
    lock(unit, &joined).await?;
    let last_members = unit.db.send_all(joined.iter().map(|key| admissions::last_member_before(key, GIVING_WAY)));
    let (under_way, mut lines) = (under_way(unit, joined.clone()).await?, BTreeMap::new());
    for (key, last) in joined.iter().zip(last_members) {
        let last_place = unit.db.first(last).await?.map(|member| member.place);
        lines.insert(key.clone(), LineState { last_place, has_uncancelled: under_way.contains_key(key) });
    }
    for (id, key) in joiners {
        join(unit, id, &key, lines.entry(key.clone()).or_default()).await?;
    }
    keys.extend(joined);
    admit_first_members(unit, keys).await
}

async fn join<B: Backend>(unit: &mut Unit<'_, B>, id: Uuid, key: &str, line: &mut LineState) -> Outcome<()> {
    let record = unit.record(id).filter(|it| !it.progress.status.has_ended() && it.joined_key().is_none());
    let Some((record, admission)) = record.and_then(|it| Some((it, it.admission.as_ref()?))) else { return Ok(()) };
    let (seq, on_conflict) = (record.identity.seq, admission.on_conflict);
    let is_cancelling = record.run.as_ref().is_some_and(|run| run.cancelling);
    let dismissal = match on_conflict {
        _ if line.last_place.is_some() && would_deadlock(unit, id, key, on_conflict).await? => Some(AWAITED_BY_HOLDER),
        OnConflict::Skip if line.has_uncancelled => Some(SKIPPED),
        _ => None,
    };
    if let Some(reason) = dismissal {
        unit.transition(id, Input::Dismissed(reason), Facts::default());
        unit.cancelled.push(id);
        return Ok(());
    } else if on_conflict == OnConflict::Cancel && line.has_uncancelled {
        cancel_members(unit, key).await?;
    }
    let place = match on_conflict {
        OnConflict::GiveWay => GIVING_WAY + seq,
        _ => *line.last_place.insert(line.last_place.unwrap_or(0).max(0) + 1),
    };
    line.has_uncancelled |= !is_cancelling;
    unit.transition(id, Input::Placed(place), Facts::default());
    Ok(())
}

/// Whether an instance would wait at this key for one that awaits it: directly, or by way of the children of the key's holder.
async fn would_deadlock<B: Backend>(
    unit: &mut Unit<'_, B>,
    mut id: Uuid,
    key: &str,
    on_conflict: OnConflict,
) -> Outcome<bool> {
    let mut of_ancestors = BTreeSet::new();
    while let Some(parent) = unit.record(id).filter(|it| it.progress.is_awaited).and_then(|it| it.identity.parent) {
        unit.load(vec![parent]).await?;
        of_ancestors.extend(unit.record(parent).and_then(|record| record.joined_key()).cloned());
        id = parent;
    }
    if of_ancestors.is_empty() {
        return Ok(false);
    }
    let (mut keys, mut seen) = (vec![Arc::<str>::from(key)], BTreeSet::new());
    while let Some(key) = keys.pop() {
        if of_ancestors.contains(&key) {
            return Ok(true);
        } else if on_conflict != OnConflict::Cancel && seen.insert(key.clone()) {
            keys.extend(keys_awaited_by_holder(unit, &key).await?);
        }
    }
    Ok(false)
}

/// The keys at which the awaited children of a key's holder wait, and those of the children's children.
async fn keys_awaited_by_holder<B: Backend>(unit: &mut Unit<'_, B>, key: &str) -> Outcome<Vec<Arc<str>>> {
    unit.write().await?;
    let mut parents = Vec::from_iter(unit.db.read(admissions::first_member(key)).await?.pop().map(|holder| holder.id));
    // On PostgreSQL this locks the holder, so that two children that join at once cannot miss each other.
    unit.load(parents.clone()).await?;
    let mut keys = Vec::new();
    while !parents.is_empty() {
        let children = unit.db.read_each(parents.drain(..).map(instances::awaited_children).collect()).await?.concat();
        unit.load_at(children.clone()).await?;
        for child in children.into_iter().filter_map(|seq| unit.record_at(seq)) {
            keys.extend(
                child
                    .joined_key()
                    .filter(|_| child.admission.as_ref().is_some_and(|it| it.place != Some(TURN)))
                    .cloned(),
            );
            parents.push(child.identity.id);
        }
    }
    Ok(keys)
}

async fn cancel_members<B: Backend>(unit: &mut Unit<'_, B>, key: &str) -> Outcome<()> {
    unit.write().await?;
    let members = unit.db.read(admissions::uncancelled_before(key, GIVING_WAY, MOST_CANCELLED)).await?;
    let ids = Vec::from_iter(members.iter().filter(|it| it.on_conflict != OnConflict::GiveWay).map(|member| member.id));
    unit.load(ids.clone()).await?;
    for id in ids {
        if messages::apply(unit, id, Input::Command(Command::Stop(Stop::Cancel))).await? == Commanded::Done {
            unit.cancelled.push(id);
        }
    }
    Ok(())
}

async fn admit_first_members<B: Backend>(unit: &mut Unit<'_, B>, keys: BTreeSet<Arc<str>>) -> Outcome<()> {
    lock(unit, &keys).await?;
    let levels = unit.db.send_all(keys.iter().map(|key| admissions::highest_level(key)));
    let heads = unit.db.read_each(keys.iter().map(|key| admissions::first_member(key)).collect()).await?;
    let mut changes = Vec::new();
    for (mut head, level) in heads.into_iter().zip(levels) {
        let Some((head, level)) = head.pop().zip(unit.db.first(level).await?) else { continue };
        changes.extend((level != head.priority).then_some((head.id, Input::Command(Command::SetPriority(level)))));
        changes.extend((head.place != TURN).then_some((head.id, Input::Placed(TURN))));
    }
    unit.has_admitted |= !changes.is_empty();
    unit.load(changes.iter().map(|(id, _)| *id).collect()).await?;
    for (id, input) in changes {
        messages::apply(unit, id, input).await?;
    }
    Ok(())
}
