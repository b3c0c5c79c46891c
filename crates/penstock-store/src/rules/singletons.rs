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
use crate::rows::statements::admissions::{self, Member};
use crate::rows::{Backend, Outcome};
use crate::{Command, Commanded, OnConflict, Stop};

/// The places of those that go next lie between [`TURN`] and the others', in the order of their starts.
const NEXT: i64 = i64::MIN / 2;
/// A line is longer than this only if an earlier version of the flow let its instances queue. The rest then keep their places.
const MOST_CANCELLED: usize = 256;

const SKIPPED: &str =
    runtime_error!("Skipped", "when it was due, another instance with its singleton key was under way");
const AWAITED_BY_HOLDER: &str = runtime_error!(
    "It could never begin",
    "an instance that awaits it has the same singleton key, so each would wait for the other"
);

/// Locks the keys, and gives the last member of each line that has any.
pub(super) async fn last_members<B: Backend>(
    unit: &mut Unit<'_, B>,
    keys: BTreeSet<Arc<str>>,
) -> Outcome<BTreeMap<Arc<str>, Member>> {
    keys.iter().for_each(|key| unit.lock(Lock::StartKey(key), Mode::Exclusive));
    unit.write().await?;
    let members = unit.db.read_each(keys.iter().map(|key| admissions::last_member(key)).collect()).await?;
    Ok(keys.into_iter().zip(members).filter_map(|(key, mut last)| Some((key, last.pop()?))).collect())
}

impl Member {
    /// Whether a start that this is the last member before is skipped. A flow may start its own successor as it ends.
    pub fn stands_for(&self, parent: Option<Uuid>) -> bool {
        !self.is_cancelling && Some(self.id) != parent
    }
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
    keys.extend(joined.iter().cloned());
    let mut last_members = last_members(unit, joined).await?;
    for (id, key) in joiners {
        if let Some(member) = join(unit, id, &key, last_members.get(&key)).await?
            && last_members.get(&key).is_none_or(|last| last.place < member.place)
        {
            last_members.insert(key, member);
        }
    }
    give_turns(unit, keys).await
}

/// `None` if it does not join after all.
async fn join<B: Backend>(
    unit: &mut Unit<'_, B>,
    id: Uuid,
    key: &str,
    last: Option<&Member>,
) -> Outcome<Option<Member>> {
    let record = unit.record(id).filter(|record| !record.progress.status.has_ended() && record.line().is_none());
    let Some((record, admission)) = record.and_then(|it| Some((it, it.admission.as_ref()?))) else { return Ok(None) };
    let (seq, parent, priority) = (record.identity.seq, record.identity.parent, record.progress.priority);
    let (on_conflict, is_cancelling) = (admission.on_conflict, record.run.as_ref().is_some_and(|run| run.cancelling));
    let dismissal = match last {
        Some(_) if is_awaited_from_line(unit, id, key).await? => Some(AWAITED_BY_HOLDER),
        Some(last) if on_conflict == OnConflict::Skip && last.stands_for(parent) => Some(SKIPPED),
        _ => None,
    };
    if let Some(reason) = dismissal {
        unit.transition(id, Input::Dismissed(reason), Facts::default());
        unit.cancelled.push(id);
        return Ok(None);
    } else if on_conflict == OnConflict::Cancel && last.is_some() {
        cancel_members(unit, key, parent).await?;
    }
    let place = if on_conflict == OnConflict::GoNext { NEXT + seq } else { last.map_or(0, |it| it.place.max(0)) + 1 };
    unit.transition(id, Input::Placed(place), Facts::default());
    Ok(Some(Member { id, place, priority, is_cancelling }))
}

async fn is_awaited_from_line<B: Backend>(unit: &mut Unit<'_, B>, mut id: Uuid, key: &str) -> Outcome<bool> {
    while let Some(parent) = unit.record(id).filter(|it| it.progress.is_awaited).and_then(|it| it.identity.parent) {
        unit.load(vec![parent]).await?;
        if unit.record(parent).and_then(|record| record.line()).is_some_and(|line| **line == *key) {
            return Ok(true);
        }
        id = parent;
    }
    Ok(false)
}

async fn cancel_members<B: Backend>(unit: &mut Unit<'_, B>, key: &str, spared: Option<Uuid>) -> Outcome<()> {
    unit.write().await?;
    let members = unit.db.read(admissions::first_members(key, MOST_CANCELLED)).await?;
    let ids = Vec::from_iter(members.iter().filter(|member| member.stands_for(spared)).map(|member| member.id));
    unit.load(ids.clone()).await?;
    for id in ids {
        if messages::apply(unit, id, Input::Command(Command::Stop(Stop::Cancel))).await? == Commanded::Done {
            unit.cancelled.push(id);
        }
    }
    Ok(())
}

async fn give_turns<B: Backend>(unit: &mut Unit<'_, B>, keys: BTreeSet<Arc<str>>) -> Outcome<()> {
    keys.iter().for_each(|key| unit.lock(Lock::StartKey(key), Mode::Exclusive));
    unit.write().await?;
    let levels = unit.db.send_all(keys.iter().map(|key| admissions::highest_level(key)));
    let heads = unit.db.read_each(keys.iter().map(|key| admissions::first_members(key, 1)).collect()).await?;
    let mut changes = Vec::new();
    for (mut head, level) in heads.into_iter().zip(levels) {
        let Some((head, level)) = head.pop().zip(unit.db.first(level).await?) else { continue };
        changes.extend((level != head.priority).then_some((head.id, Input::Command(Command::SetPriority(level)))));
        changes.extend((head.place != TURN).then_some((head.id, Input::Placed(TURN))));
    }
    unit.has_given_turns |= !changes.is_empty();
    unit.load(changes.iter().map(|(id, _)| *id).collect()).await?;
    for (id, input) in changes {
        messages::apply(unit, id, input).await?;
    }
    Ok(())
}
