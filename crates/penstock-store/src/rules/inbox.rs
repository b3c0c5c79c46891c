//! Puts events in inboxes.
//!
//! A broadcast reaches its listeners over many batches. Before anything else happens to one of them, it gets the events
//! that it is owed, so that no later event, timeout or end of a subscription overtakes those.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::audience;
use super::record::Record;
use super::transition::{Facts, Input};
use super::unit::Unit;
use crate::rows::statements::Seq;
use crate::rows::statements::events::{self, Broadcast, Subscription, WaitingMessage};
use crate::rows::{Answer, Backend, Outcome, Pipeline};
use crate::{Checkpoint, MAX_INBOX, Message, Micros, Priority, Status, Topic};

const FEW_MESSAGES: usize = 8;
const SMALL_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(super) struct Delivery {
    pub to: Seq,
    pub event: i64,
    pub at: Micros,
    pub route: Route,
}

impl Delivery {
    fn follows_events_before(&self) -> i64 {
        if self.route == Route::Direct { i64::MAX } else { self.event }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// It is addressed to the instance.
    Direct,
    /// It is for a subscription to the topic that is older than the event `horizon`.
    Topic { topic: Topic, horizon: i64 },
    /// A broadcast that has yet to reach the instance owes it.
    Owed,
    /// A new subscription has asked for it, and it was published before that.
    LookBack,
}

fn is_reached_by(subscription: &Subscription, topic: Topic, horizon: i64) -> bool {
    subscription.topic == topic && subscription.since < horizon
}

/// The unfinished broadcasts to the topics and levels of some instances.
struct Unfinished(BTreeMap<(Topic, u8), Vec<Broadcast>>);

impl Unfinished {
    /// Only those of events before `before`.
    async fn read<B: Backend>(unit: &mut Unit<'_, B>, seqs: &[Seq], before: i64) -> Outcome<Self> {
        let subscriptions = seqs.iter().filter_map(|seq| unit.record_at(*seq)).flat_map(|record| &record.subscriptions);
        let mut keys = BTreeSet::from_iter(subscriptions.map(|it| (it.topic, it.priority as u8)));
        if !keys.is_empty() && !unit.context().await?.has_broadcasts {
            keys.clear();
        }
        let last = seqs.iter().copied().max().unwrap_or(0);
        let call = |(topic, level): &(Topic, u8)| {
            events::unfinished_broadcasts(*topic, Priority::ALL[usize::from(*level)], before, last)
        };
        let calls = keys.iter().map(call).collect();
        Ok(Self(keys.into_iter().zip(unit.db.read_each(calls).await?).collect()))
    }

    /// Those of events before `before`, in order.
    fn owed_to(&self, record: &Record, before: i64) -> Vec<Delivery> {
        let (to, mut owed) = (record.identity.seq, Vec::new());
        for subscription in &record.subscriptions {
            let broadcasts = self.0.get(&(subscription.topic, subscription.priority as u8)).into_iter().flatten();
            let is_owed = |it: &&Broadcast| it.reached < to && is_reached_by(subscription, it.topic, it.horizon);
            let delivery = |it: &Broadcast| Delivery { to, event: it.event, at: it.at, route: Route::Owed };
            owed.extend(broadcasts.take_while(|it| it.event < before).filter(is_owed).map(delivery));
        }
        owed.sort_by_key(|delivery| delivery.event);
        owed
    }
}

/// A message that a checkpoint has taken, but not counted as seen, must not keep its instance from going idle.
pub(super) async fn find_newest_again<B: Backend>(unit: &mut Unit<'_, B>, saved: &[&Checkpoint]) -> Outcome<()> {
    let outdated = |checkpoint: &&Checkpoint| {
        let record = unit.record(checkpoint.id)?;
        let is_taken = checkpoint.consumed.iter().chain(&checkpoint.declined).any(|it| *it == record.newest_message);
        let is_unseen = record.run.as_ref()?.inbox_seen < record.newest_message;
        (is_taken && is_unseen && !checkpoint.next.is_final()).then_some((checkpoint.id, record.identity.seq))
    };
    let (ids, seqs): (Vec<_>, Vec<_>) = saved.iter().filter_map(outdated).unzip();
    if ids.is_empty() {
        return Ok(());
    }
    unit.write().await?;
    for (id, newest) in
        ids.into_iter().zip(unit.db.read_each(seqs.into_iter().map(events::newest_waiting).collect()).await?)
    {
        if let Some(entry) = unit.entry(id) {
            entry.record.newest_message = newest.first().copied().unwrap_or(0);
        }
    }
    Ok(())
}

/// For instances that are loaded.
pub(super) async fn deliver_owed<B: Backend>(unit: &mut Unit<'_, B>, seqs: &[Seq]) -> Outcome<()> {
    let unfinished = Unfinished::read(unit, seqs, i64::MAX).await?;
    let records = seqs.iter().filter_map(|seq| unit.record_at(*seq));
    let owed = records.flat_map(|record| unfinished.owed_to(record, i64::MAX)).collect();
    insert(unit, owed).await.map(drop)
}

/// Gives the position of each message, unless its instance has had the event or is not to have it.
pub(super) async fn deliver<B: Backend>(
    unit: &mut Unit<'_, B>,
    deliveries: Vec<Delivery>,
) -> Outcome<Vec<Option<i64>>> {
    let seqs = Vec::from_iter(deliveries.iter().map(|delivery| delivery.to));
    unit.load_at(seqs.clone()).await?;
    let unfinished =
        Unfinished::read(unit, &seqs, deliveries.iter().map(Delivery::follows_events_before).max().unwrap_or(0))
            .await?;
    let (mut planned, mut indexes, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for delivery in deliveries {
        let listens = |record: &&Record| match delivery.route {
            Route::Topic { topic, horizon } => record.subscriptions.iter().any(|it| is_reached_by(it, topic, horizon)),
            Route::Direct | Route::Owed | Route::LookBack => true,
        };
        indexes.push(unit.record_at(delivery.to).filter(listens).map(|record| {
            let before = delivery.follows_events_before();
            planned.extend(unfinished.owed_to(record, before).into_iter().filter(|it| seen.insert((it.to, it.event))));
            planned.push(delivery);
            planned.len() - 1
        }));
    }
    let positions = insert(unit, planned).await?;
    Ok(indexes.into_iter().map(|index| positions[index?]).collect())
}

pub(super) async fn insert<B: Backend>(unit: &mut Unit<'_, B>, deliveries: Vec<Delivery>) -> Outcome<Vec<Option<i64>>> {
    if deliveries.is_empty() {
        return Ok(Vec::new());
    }
    unit.write().await?;
    let admitted = audience::admitted(unit, &deliveries).await?;
    let wanted =
        Vec::from_iter(deliveries.iter().zip(&admitted).filter(|(_, is_admitted)| **is_admitted).map(|(it, _)| *it));
    let (excess, mut answers) = (excess_of_stopped(unit, &wanted).await?, Vec::new());
    for (Delivery { to, event, at, route }, is_admitted) in deliveries.into_iter().zip(admitted) {
        let fits = is_admitted && (route == Route::Direct || !excess.contains(&(to, event)));
        let deliver = || events::deliver(to, event, route == Route::Direct, route == Route::LookBack, at);
        answers.push((to, fits.then(|| unit.db.send(deliver()))));
    }
    let overflowing = BTreeSet::from_iter(excess.into_iter().map(|(to, _)| to));
    let mut inputs = Vec::new();
    let mut positions = Vec::new();
    for (to, answer) in answers {
        let position = if let Some(answer) = answer { unit.db.first(answer).await? } else { None };
        inputs.extend(position.map(|position| (to, Input::Delivered(position))));
        positions.push(position);
    }
    for (to, input) in inputs.into_iter().chain(overflowing.into_iter().map(|to| (to, Input::InboxOverflow))) {
        if let Some(id) = unit.record_at(to).map(|record| record.identity.id) {
            unit.transition(id, input, Facts::default());
        }
    }
    Ok(positions)
}

/// The receivers and events for which there is no room. Only those that are suspended or faulted are checked, since one
/// that runs checks its inbox itself.
async fn excess_of_stopped<B: Backend>(
    unit: &mut Unit<'_, B>,
    deliveries: &[Delivery],
) -> Outcome<BTreeSet<(Seq, i64)>> {
    let most = unit.batch.max_inbox.unwrap_or(MAX_INBOX);
    let is_stopped =
        |seq| unit.record_at(seq).is_some_and(|it| matches!(it.progress.status, Status::Suspended | Status::Faulted));
    let published = deliveries.iter().filter(|it| it.route != Route::Direct && is_stopped(it.to));
    let candidates = BTreeSet::from_iter(published.map(|it| (it.to, it.event)));
    let receivers = BTreeSet::from_iter(candidates.iter().map(|(to, _)| *to));
    let positions = unit.db.send_all(candidates.iter().map(|(to, event)| events::position(*to, *event)));
    let counts = unit.db.read_each(receivers.iter().map(|seq| events::count_waiting(*seq, most)).collect()).await?;
    let (mut waiting, mut excess) = (BTreeMap::from_iter(receivers.into_iter().zip(counts.concat())), BTreeSet::new());
    for ((to, event), position) in candidates.into_iter().zip(positions) {
        if unit.db.first(position).await?.is_none() {
            let count = waiting.entry(to).or_default();
            *count += 1;
            excess.extend((*count > most).then_some((to, event)));
        }
    }
    Ok(excess)
}

/// Lets a claim bring a small inbox with it, which spares the instance a read of its own.
pub(super) fn ask_if_small<B: Backend>(db: &mut Pipeline<'_, B>, seq: Seq) -> Answer<WaitingMessage> {
    db.send(events::first_waiting(seq, FEW_MESSAGES + 1, SMALL_MESSAGE_BYTES))
}

/// The messages in the answer to [`ask_if_small`], unless that lacks any.
pub(super) fn complete_inbox(rows: Vec<WaitingMessage>) -> Option<Vec<Message>> {
    let message = |WaitingMessage { position, number, at, is_direct, json, raw }| {
        Some(Message { position, number, json: json?, raw, at, is_direct })
    };
    if rows.len() > FEW_MESSAGES { None } else { rows.into_iter().map(message).collect() }
}
