//! Applies operators' changes to instances' states, and what any checkpoint changes of its instance's definition and labels.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::inbox::{self, Delivery, Route};
use super::transition::{Facts, Input, Message};
use super::unit::Unit;
use super::{journal, messages, starts, subscriptions};
use crate::lookups::TAKEN_OVER_LABEL;
use crate::rows::statements::{attempts, catalog, events, instances};
use crate::rows::{Backend, Outcome, Writes};
use crate::{
    Amendment, CHILD_ENDED, Checkpoint, Command, Commanded, Start, Started, Status, Stop, StoreError, stored_labels,
};

fn is_as_read<B: Backend>(unit: &Unit<'_, B>, checkpoint: &Checkpoint, status: Status) -> bool {
    unit.record(checkpoint.id).is_some_and(|it| it.progress.status == status && it.is_unheld_at(checkpoint.revision))
}

/// The first of an instance's awaited children that a cancel would have clean up.
async fn child_with_cleanup<B: Backend>(unit: &mut Unit<'_, B>, parent: Uuid) -> Outcome<Option<Uuid>> {
    let mut children = unit.db.read(instances::awaited_children(parent)).await?;
    children.sort_unstable();
    unit.load_at(children.clone()).await?;
    let calls = children.iter().map(|seq| instances::family_has_cleanup(*seq, CHILD_ENDED.0, CHILD_ENDED.1)).collect();
    let found =
        children.into_iter().zip(unit.db.read_each(calls).await?.concat()).find(|(_, has_cleanup)| *has_cleanup);
    Ok(found.and_then(|(seq, _)| Some(unit.record_at(seq)?.identity.id)))
}

/// For each amendment, the start that it makes, or else its answer. That is `None` if its original has changed, or may by
/// an earlier amendment.
async fn new_instances<'a, B: Backend>(unit: &mut Unit<'a, B>) -> Outcome<Vec<Result<&'a Start, Option<Commanded>>>> {
    let (amendments, mut named, mut starts) = (&unit.batch.amendments, BTreeSet::new(), Vec::new());
    unit.load(amendments.iter().filter_map(Amendment::original).map(|it| it.id).collect()).await?;
    for amendment in amendments {
        let is_current =
            |original: &Checkpoint| !named.contains(&original.id) && is_as_read(unit, original, Status::Faulted);
        starts.push(match amendment {
            Amendment::Create { start, original: None, .. } => Ok(&**start),
            Amendment::Create { start, original: Some(original), replaces_children, .. } if is_current(original) => {
                let child = if *replaces_children { child_with_cleanup(unit, original.id).await? } else { None };
                child.map_or(Ok(&**start), |child| Err(Some(Commanded::ChildHasCleanup(child))))
            }
            _ => Err(None),
        });
        named.extend([amendment.id()].into_iter().chain(amendment.original().map(|it| it.id)));
    }
    Ok(starts)
}

/// Gives an answer for each, or `None` if its instance has changed since it was read.
pub(super) async fn apply<'a, B: Backend>(unit: &mut Unit<'a, B>) -> Outcome<Vec<Option<Commanded>>> {
    let (amendments, mut answers, mut saved, mut taken_over) =
        (&unit.batch.amendments, Vec::new(), Vec::new(), Vec::new());
    if amendments.is_empty() {
        return Ok(answers);
    }
    unit.write().await?;
    let new = new_instances(unit).await?;
    let started = starts::ask(unit, new.iter().flatten().copied().collect()).create_all(unit, None).await?;
    let mut started = started.into_iter();
    unit.load(amendments.iter().map(Amendment::id).collect()).await?;
    for (amendment, start) in amendments.iter().zip(new) {
        let (id, record) = (amendment.id(), unit.record(amendment.id()));
        let (answer, checkpoints) = match amendment {
            Amendment::Create { checkpoint, original, replaces_children, .. } => match start.map(|_| started.next()) {
                Ok(Some(Started::Created)) => {
                    taken_over.extend(original.as_ref().map(|original| (original.id, id, *replaces_children)));
                    (Some(Commanded::Done), [Some(checkpoint), original.as_ref()])
                }
                Ok(Some(Started::Exists(_))) => (Some(Commanded::Done), [None; 2]),
                Ok(_) => (None, [None; 2]),
                Err(answer) => (answer, [None; 2]),
            },
            Amendment::Rewrite { checkpoint, status, retries } if is_as_read(unit, checkpoint, *status) => {
                let retry = Input::Command(Command::Retry);
                let answer = if *retries { messages::apply(unit, id, retry).await? } else { Commanded::Done };
                (Some(answer), [(answer == Commanded::Done).then_some(checkpoint), None])
            }
            Amendment::Rewrite { .. } => (None, [None; 2]),
            Amendment::AskHost { migration, .. } => {
                let is_held = record.is_some_and(|record| record.owner().is_some());
                (is_held.then(|| unit.transition(id, Input::AskToMigrate(migration), Facts::default())), [None; 2])
            }
        };
        for checkpoint in checkpoints.into_iter().flatten() {
            let Some(entry) = unit.entry(checkpoint.id) else { continue };
            entry.checkpoint = Some(checkpoint);
            unit.transition(checkpoint.id, Input::Save(checkpoint), Facts::default());
            saved.push(&**checkpoint);
        }
        answers.push(answer);
    }
    change_definitions(unit, &saved).await?;
    change_labels(unit, &saved).await?;
    journal::add_from_checkpoints(unit, &saved).await?;
    subscriptions::apply(unit, &saved).await?;
    for checkpoint in &saved {
        unit.transition(checkpoint.id, Input::Amended, Facts::default());
    }
    for (original, rerun, replaces_children) in taken_over {
        take_over(unit, original, rerun).await?;
        unit.outbox.extend(replaces_children.then_some((original, Message::StopChildren(Stop::Cancel))));
    }
    messages::command_children(unit, &saved).await.map(|()| answers)
}

/// The original will never take another event. So the rerun gets those that wait for it, and later ones are refused.
async fn take_over<B: Backend>(unit: &mut Unit<'_, B>, original: Uuid, rerun: Uuid) -> Outcome<()> {
    let [Some(from), Some(to)] = [original, rerun].map(|id| Some(unit.record(id)?.identity.seq)) else { return Ok(()) };
    unit.db.send(instances::add_label(from, TAKEN_OVER_LABEL, &rerun.simple().to_string()));
    inbox::deliver_owed(unit, &[from]).await?;
    let waiting = unit.db.read(events::waiting_except_from(from, CHILD_ENDED.1)).await?;
    let copy =
        |(event, at, is_direct)| Delivery { to, event, at, route: if is_direct { Route::Direct } else { Route::Owed } };
    inbox::insert(unit, waiting.into_iter().map(copy).collect()).await.map(drop)
}

/// For checkpoints that have been saved.
pub(super) async fn change_definitions<B: Backend>(unit: &mut Unit<'_, B>, saved: &[&Checkpoint]) -> Outcome<()> {
    let moved = Vec::from_iter(saved.iter().filter_map(|it| Some((it.id, it.definition?))));
    let digests = BTreeSet::from_iter(moved.iter().map(|(_, new)| new.digest));
    if digests.is_empty() {
        return Ok(());
    }
    let found = unit.db.read_each(digests.iter().copied().map(catalog::definition_and_needs).collect()).await?;
    let found = BTreeMap::from_iter(digests.into_iter().zip(found));
    for (id, new) in moved {
        let missing = || StoreError::Refused("the definition that it was to move to is not stored".into());
        let (definition, needs) = found.get(&new.digest).and_then(|rows| rows.first().copied()).ok_or_else(missing)?;
        unit.transition(id, Input::Migrated { definition, needs, looks_back: new.looks_back }, Facts::default());
        // A call that is handed out from now on gets the new version's arguments.
        let calling = unit.record(id).filter(|record| !record.attempts.is_empty()).map(|record| record.identity.seq);
        unit.db.send_all(calling.map(attempts::forget_inputs));
    }
    Ok(())
}

/// For checkpoints that have been saved.
pub(super) async fn change_labels<B: Backend>(unit: &mut Unit<'_, B>, saved: &[&Checkpoint]) -> Outcome<()> {
    let changing = saved.iter().filter(|it| !it.labels.is_empty());
    let changing = Vec::from_iter(changing.filter_map(|it| Some((unit.record(it.id)?.identity.seq, &it.labels))));
    if changing.is_empty() {
        return Ok(());
    }
    unit.write().await?;
    let stored = unit.db.read_each(changing.iter().map(|(seq, _)| instances::labels(*seq)).collect()).await?;
    let mut writes = Writes::default();
    for ((seq, changes), stored) in changing.into_iter().zip(stored) {
        let old = stored_labels(stored.first().and_then(Option::as_deref));
        let mut new = old.clone();
        writes.begin_instance();
        for (name, value) in changes.iter().filter(|(name, value)| old.get(*name) != value.as_ref()) {
            writes.add_all(new.remove(name).map(|old| instances::delete_label(seq, name, &old)));
            writes.add_all(value.as_ref().map(|value| instances::add_label(seq, name, value)));
            new.extend(value.clone().map(|value| (name.clone(), value)));
        }
        if new != old {
            let json = (!new.is_empty()).then(|| serde_json::Value::from_iter(new).to_string());
            writes.add(instances::set_labels(seq, json.as_deref()));
        }
    }
    unit.db.send_writes(writes);
    Ok(())
}
