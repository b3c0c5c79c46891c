//! Changes what instances listen to, and gives a new subscription the earlier events that it asks for.
//!
//! Those can be very many. The checkpoint is then deferred: each batch delivers a page of them, and the one that delivers
//! the last saves it. Its instance waits for that, as for any commit, while others go on.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::inbox::{self, Delivery, Route};
use super::locks::{Lock, Mode};
use super::unit::Unit;
use crate::rows::statements::events::{self, Subscription};
use crate::rows::statements::hosts;
use crate::rows::{Answer, Backend, Failure, Outcome};
use crate::{Checkpoint, Deferral, Micros, Topic};

/// A checkpoint is never deferred for so few earlier events.
const SMALLEST_PAGE: usize = 4;

/// An event that was sent to an instance keeps its number when it is later published, so a deferred checkpoint may have
/// passed that number. Such an event is retained under this topic as well as under its own.
pub(super) fn published_late(topic: Topic) -> Topic {
    topic.map(|byte| !byte)
}

/// The topics of a checkpoint that its instance has no subscription to, each with whether it takes earlier events.
fn new_topics<B: Backend>(unit: &Unit<'_, B>, checkpoint: &Checkpoint) -> Vec<(Topic, bool)> {
    let Some(record) = unit.record(checkpoint.id) else { return Vec::new() };
    let is_new = |(topic, _): &(Topic, bool)| record.subscriptions.iter().all(|old| old.topic != *topic);
    checkpoint.topics.iter().flatten().copied().filter(is_new).collect()
}

/// The read of the earlier events that one checkpoint asks for.
struct LookBack {
    id: Uuid,
    answers: Vec<Answer<(i64, Option<Micros>)>>,
}

impl LookBack {
    /// It locks the new topics, so that no event of theirs is under way with a lower number than those it finds.
    fn ask<B: Backend>(unit: &mut Unit<'_, B>, checkpoint: &Checkpoint, topics: &[(Topic, bool)], most: usize) -> Self {
        let Some(record) = unit.record(checkpoint.id) else { return Self { id: checkpoint.id, answers: Vec::new() } };
        let (seq, since_creation, mut calls) = (record.identity.seq, record.identity.after_event, Vec::new());
        for &(topic, takes_earlier) in topics {
            unit.lock(Lock::Topic(topic), Mode::Exclusive);
            match checkpoint.deferral {
                _ if !takes_earlier => {}
                None => calls.push(events::retained(topic, since_creation, seq, most)),
                Some(Deferral { reached, .. }) => calls.extend([
                    events::retained(topic, reached, seq, most),
                    events::retained(published_late(topic), since_creation, seq, most),
                ]),
            }
        }
        let answers = unit.db.send_all(calls);
        Self { id: checkpoint.id, answers }
    }

    /// In the order of the events. Each counts from when it came, so that it wins against a deadline however late it is read.
    async fn deliveries<B: Backend>(self, unit: &mut Unit<'_, B>) -> Outcome<Vec<Delivery>> {
        let mut found = BTreeMap::new();
        for answer in self.answers {
            found.extend(unit.db.rows(answer).await?);
        }
        let Some(to) = unit.record(self.id).map(|record| record.identity.seq) else { return Ok(Vec::new()) };
        let at = |came: Option<Micros>| came.map_or(unit.now, |came| came.min(unit.now));
        Ok(found
            .into_iter()
            .map(|(event, came)| Delivery { to, event, at: at(came), route: Route::LookBack })
            .collect())
    }
}

/// How many earlier events a batch delivers to each of so many instances.
fn page<B>(unit: &Unit<'_, B>, instances: usize) -> usize {
    (unit.batch.budget().left / instances.max(1)).max(SMALLEST_PAGE)
}

fn is_known_to_be_long<B>(unit: &Unit<'_, B>, checkpoint: &Checkpoint) -> bool {
    checkpoint.deferral.is_some() || unit.locks.long_look_backs.contains(&checkpoint.id)
}

/// Before any checkpoint is saved: defers each that has more than a page of earlier events left, and delivers that page.
pub(super) async fn defer<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<Vec<(Uuid, Deferral)>> {
    let (batch, mut deferred, mut planned) = (unit.batch, Vec::new(), Vec::new());
    let held = |it: &Checkpoint| unit.record(it.id).filter(|record| record.is_held_at(batch.host, it.revision));
    let long = batch.checkpoints.iter().filter(|it| is_known_to_be_long(unit, it));
    let long = Vec::from_iter(long.filter_map(|it| Some((it, held(it)?.identity.seq))));
    let (first_page, mut asked) = (page(unit, long.len()), Vec::new());
    for (checkpoint, seq) in long {
        // A new subscription may want an event that the old one declined.
        unit.db.send_all(checkpoint.declined.iter().map(|position| events::decline(seq, *position)));
        let deferral = checkpoint.deferral.unwrap_or_default();
        let page = first_page << deferral.round.saturating_sub(1).min(20);
        let new = new_topics(unit, checkpoint);
        asked.push((LookBack::ask(unit, checkpoint, &new, page + 1), deferral, page));
    }
    for (look_back, mut deferral, page) in asked {
        let (id, deliveries) = (look_back.id, look_back.deliveries(unit).await?);
        if deliveries.len() > page {
            // Events of other teams are found and not delivered. Those that were published late are found by every page.
            let is_stuck = deliveries[page - 1].event <= deferral.reached;
            deferral.reached = deferral.reached.max(deliveries[page - 1].event);
            if is_stuck || deferral.reached >= deferral.round_ends_at {
                (deferral.round, deferral.round_ends_at) = (deferral.round + 1, unit.context().await?.last_event);
            }
            deferred.push((id, deferral));
            planned.extend(&deliveries[..page]);
        }
    }
    inbox::insert(unit, planned).await.map(|_| deferred)
}

/// For checkpoints that have been saved.
pub(super) async fn apply<B: Backend>(unit: &mut Unit<'_, B>, saved: &[&Checkpoint]) -> Outcome<()> {
    let changing = Vec::from_iter(saved.iter().filter_map(|it| Some((*it, it.topics.as_ref()?))));
    let seqs = Vec::from_iter(changing.iter().filter_map(|(it, _)| unit.record(it.id)).map(|it| it.identity.seq));
    inbox::deliver_owed(unit, &seqs).await?;
    // The reads below leave out what an inbox has, so it must first lose the messages that were declined.
    if changing.iter().any(|(it, _)| !it.declined.is_empty()) {
        unit.write().await?;
    }
    let (page, mut added, mut look_backs) = (page(unit, changing.len()), Vec::new(), Vec::new());
    for (checkpoint, topics) in changing {
        let most = if unit.batch.may_defer && !is_known_to_be_long(unit, checkpoint) { page } else { usize::MAX - 1 };
        let new = new_topics(unit, checkpoint);
        look_backs.push((LookBack::ask(unit, checkpoint, &new, most + 1), most));
        added.extend(new.into_iter().map(|(topic, _)| (checkpoint.id, topic)));
        // Without a snapshot it only adds, because the stored one may still need the others.
        if let Some(entry) = unit.entry(checkpoint.id).filter(|_| checkpoint.state.is_some()) {
            entry.record.subscriptions.retain(|old| topics.iter().any(|new| new.0 == old.topic));
        }
    }
    if added.is_empty() {
        return Ok(());
    }
    // It is read afresh, under the locks of the topics.
    let since = unit.db.read_one(hosts::context(None)).await?.last_event;
    for (id, topic) in added {
        let Some(record) = unit.entry(id).map(|entry| &mut entry.record) else { continue };
        if record.subscriptions.iter().all(|old| old.topic != topic) {
            record.subscriptions.push(Subscription { topic, priority: record.progress.priority, since });
        }
    }
    let (mut planned, mut too_long) = (Vec::new(), BTreeSet::new());
    for (look_back, most) in look_backs {
        let (id, deliveries) = (look_back.id, look_back.deliveries(unit).await?);
        too_long.extend((deliveries.len() > most).then_some(id));
        planned.extend(deliveries);
    }
    if !too_long.is_empty() {
        // The batch is run again, and `defer` then takes these.
        unit.locks.long_look_backs.extend(too_long);
        return Err(Failure::Conflict);
    }
    inbox::insert(unit, planned).await.map(drop)
}
