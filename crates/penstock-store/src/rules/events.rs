//! Stores events: each once, whether it is published, sent to one instance, or both.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use uuid::Uuid;

use super::broadcasts::{Allowances, Audiences};
use super::inbox::{self, Delivery, Route};
use super::locks::{Lock, Mode};
use super::subscriptions::published_late;
use super::unit::Unit;
use crate::lookups::TAKEN_OVER_LABEL;
use crate::rows::statements::events::{self, Broadcast};
use crate::rows::statements::{Seq, instances, schedules};
use crate::rows::{Backend, Outcome};
use crate::{Event, EventKey, MAX_INBOX, Micros, Pattern, Priority, Router, Status, Submitted, Topic, namespace_of};

/// An event, and the instance that it is sent to. With none, it is published.
pub(super) type Addressed<'e> = (&'e Event, Option<Uuid>);

/// The stored event with some source and id.
struct Known<'e> {
    number: i64,
    is_published: bool,
    json: Cow<'e, str>,
}

/// A message that an instance has, or is about to have by the delivery at an index.
#[derive(Clone, Copy)]
enum Had {
    Position(i64),
    Planned(usize),
}

enum Reply {
    Ready(Submitted),
    Sent { is_duplicate: bool, message: Had },
}

/// What the store had that bears on some events, kept up as they are handled in their order.
pub(super) struct Dispatcher<'e> {
    known: HashMap<EventKey<'e>, Known<'e>>,
    /// A number for each event that may be new.
    numbers: std::iter::Peekable<std::vec::IntoIter<i64>>,
    audiences: Audiences,
    /// The definitions that each topic starts, with their levels, their flows, and whether they are confined.
    triggers: BTreeMap<Topic, Vec<(i64, Priority, String, bool)>>,
    waiting: HashMap<Seq, usize>,
    messages: HashMap<(Seq, i64), Had>,
    /// The addressees that were deleted as they completed.
    vanished: BTreeSet<Uuid>,
    /// The addressees whose work a rerun has taken over, each with that rerun.
    taken_over: HashMap<Uuid, Uuid>,
    planned: Vec<Delivery>,
    has_broadcasts: bool,
    last_event: i64,
}

pub(super) async fn submit<B: Backend>(
    unit: &mut Unit<'_, B>,
    submissions: Vec<Addressed<'_>>,
    allowances: &mut Allowances,
) -> Outcome<Vec<Submitted>> {
    if submissions.is_empty() {
        return Ok(Vec::new());
    }
    let topics = route(unit, &submissions).await?;
    let mut dispatcher = Dispatcher::read(unit, &submissions, &topics, allowances).await?;
    let mut replies = Vec::new();
    for ((event, to), topics) in submissions.into_iter().zip(&topics) {
        replies.push(match to {
            Some(to) => dispatcher.send(unit, event, to),
            None => Reply::Ready(Submitted::Published {
                is_duplicate: !dispatcher.publish(unit, event, topics, allowances),
            }),
        });
    }
    let positions = dispatcher.deliver(unit).await?;
    let answer = |reply| match reply {
        Reply::Ready(submitted) => submitted,
        Reply::Sent { is_duplicate, message: Had::Position(position) } => Submitted::Sent { is_duplicate, position },
        Reply::Sent { is_duplicate, message: Had::Planned(index) } => Submitted::Sent {
            is_duplicate: is_duplicate || positions[index].is_none(),
            position: positions[index].unwrap_or(0),
        },
    };
    Ok(replies.into_iter().map(answer).collect())
}

/// As `ps_events.routed_to` has them.
pub(super) fn joined(topics: &[(Topic, bool)]) -> Vec<u8> {
    topics.iter().flat_map(|(topic, _)| *topic).collect()
}

pub(super) async fn stored_patterns<B: Backend>(unit: &mut Unit<'_, B>, after: i64) -> Outcome<Vec<Pattern>> {
    let pattern = |(number, text, format, confined_flow): (_, _, _, Option<String>)| Pattern {
        number,
        text,
        format,
        confined_in: confined_flow.as_deref().map(namespace_of),
    };
    Ok(unit.db.read(events::patterns(after)).await?.into_iter().map(pattern).collect())
}

/// The batch's router, once it has learnt the store's patterns.
pub(super) async fn updated_router<'a, B: Backend>(unit: &mut Unit<'a, B>) -> Outcome<Option<&'a dyn Router>> {
    let Some(router) = unit.batch.router.as_deref() else { return Ok(None) };
    if unit.context().await?.last_pattern > router.last_pattern() {
        stored_patterns(unit, router.last_pattern()).await?.into_iter().for_each(|pattern| router.learn(pattern));
    }
    Ok(Some(router))
}

/// The topics of each event that is published, each with whether a later subscription may ask for the event.
async fn route<B: Backend>(unit: &mut Unit<'_, B>, submissions: &[Addressed<'_>]) -> Outcome<Vec<Vec<(Topic, bool)>>> {
    let router = if submissions.iter().any(|(_, to)| to.is_none()) { updated_router(unit).await? } else { None };
    let topics = |(event, to): &Addressed<'_>| Some(router.filter(|_| to.is_none())?.topics(event, unit.now));
    Ok(submissions.iter().map(|submission| topics(submission).unwrap_or_default()).collect())
}

pub(super) fn store<B: Backend>(unit: &mut Unit<'_, B>, number: i64, event: &Event, is_published: bool) {
    let (Event { id, kind, json, raw, .. }, source, audience) =
        (event, event.stored_source(), event.audience.to_stored());
    unit.db.send(events::insert(
        number,
        &source,
        id,
        kind,
        json,
        raw.as_deref(),
        audience.as_deref(),
        is_published,
        unit.now,
    ));
    unit.audiences.extend(is_published.then(|| (number, event.audience.clone())));
}

impl<'e> Dispatcher<'e> {
    pub async fn read<B: Backend>(
        unit: &mut Unit<'_, B>,
        submissions: &[Addressed<'e>],
        topics: &[Vec<(Topic, bool)>],
        allowances: &Allowances,
    ) -> Outcome<Self> {
        let addressees = BTreeSet::from_iter(submissions.iter().filter_map(|(_, to)| *to));
        unit.load(addressees.iter().copied().collect()).await?;
        unit.write().await?;
        let topics = BTreeSet::from_iter(topics.iter().flatten().map(|(topic, _)| *topic));
        for topic in &topics {
            unit.lock(Lock::Topic(*topic), Mode::Shared);
        }
        // Under the topics' locks, so that each number is after that of every subscription that it must reach.
        let numbers = unit.db.send(events::new_numbers(submissions.len() + 1));
        let found =
            unit.db.send_all(submissions.iter().map(|(event, _)| events::find(&event.stored_source(), &event.id)));
        let started = unit.db.send_all(topics.iter().map(|topic| schedules::started_by(*topic)));
        let (most, mut counts, mut outcomes) = (unit.batch.max_inbox.unwrap_or(MAX_INBOX), Vec::new(), Vec::new());
        let mut reruns = Vec::new();
        for id in addressees {
            let Some(record) = unit.record(id) else {
                outcomes.push((id, unit.db.send(instances::has_outcome(id))));
                continue;
            };
            let (seq, is_faulted) = (record.identity.seq, record.progress.status == Status::Faulted);
            reruns.extend(is_faulted.then(|| (id, unit.db.send(instances::label_named(seq, TAKEN_OVER_LABEL)))));
            counts.push((seq, unit.db.send(events::count_waiting(seq, most))));
        }
        let (known, triggers, waiting, messages, vanished, planned, has_broadcasts, last_event) = Default::default();
        let audiences = Audiences::read(unit, &topics, allowances).await?;
        let numbers = unit.db.rows(numbers).await?.into_iter().peekable();
        let mut this = Self {
            known,
            numbers,
            audiences,
            triggers,
            waiting,
            messages,
            vanished,
            taken_over: HashMap::new(),
            planned,
            has_broadcasts,
            last_event,
        };
        for (topic, answer) in topics.into_iter().zip(started) {
            this.triggers.insert(topic, unit.db.rows(answer).await?);
        }
        for (seq, answer) in counts {
            this.waiting.insert(seq, unit.db.one(answer).await?);
        }
        for (id, answer) in outcomes {
            this.vanished.extend(unit.db.one(answer).await?.then_some(id));
        }
        for (id, answer) in reruns {
            this.taken_over.extend(unit.db.first(answer).await?.and_then(|rerun| Some((id, rerun.parse().ok()?))));
        }
        let mut positions = Vec::new();
        for ((event, to), answer) in submissions.iter().copied().zip(found) {
            let Some(stored) = unit.db.first(answer).await? else { continue };
            if let Some(seq) = to.and_then(|id| unit.record(id)).map(|record| record.identity.seq) {
                positions.push(((seq, stored.number), unit.db.send(events::position(seq, stored.number))));
            }
            let known = Known { number: stored.number, is_published: stored.is_published, json: stored.json.into() };
            this.known.insert(event.key(), known);
        }
        for (key, answer) in positions {
            this.messages.extend(unit.db.first(answer).await?.map(|position| (key, Had::Position(position))));
        }
        Ok(this)
    }

    /// Gives the position of each planned message that was new to its instance.
    pub async fn deliver<B: Backend>(self, unit: &mut Unit<'_, B>) -> Outcome<Vec<Option<i64>>> {
        let context = unit.context().await?;
        context.has_broadcasts |= self.has_broadcasts;
        context.last_event = context.last_event.max(self.last_event);
        inbox::deliver(unit, self.planned).await
    }

    pub fn next_number(&mut self) -> i64 {
        self.numbers.peek().copied().unwrap_or_default()
    }

    fn store<B: Backend>(&mut self, unit: &mut Unit<'_, B>, event: &'e Event, is_published: bool) -> i64 {
        let number = self.numbers.next().unwrap_or_default();
        store(unit, number, event, is_published);
        self.known.insert(event.key(), Known { number, is_published, json: event.json.as_str().into() });
        self.last_event = number;
        number
    }

    fn send<B: Backend>(&mut self, unit: &mut Unit<'_, B>, event: &'e Event, to: Uuid) -> Reply {
        let known = self.known.get(&event.key());
        let dropped = Reply::Ready(Submitted::Sent { is_duplicate: true, position: 0 });
        let Some((seq, status)) = unit.record(to).map(|record| (record.identity.seq, record.progress.status)) else {
            return match (self.vanished.contains(&to), known) {
                (true, Some(_)) => dropped,
                (true, None) => Reply::Ready(Submitted::Refused(Status::Completed)),
                (false, _) => Reply::Ready(Submitted::NotFound),
            };
        };
        // The very same event may go to another instance too.
        let (number, is_another) = (known.map(|it| it.number), known.is_some_and(|it| !event.is_same_as(&it.json)));
        let waiting = self.waiting.entry(seq).or_default();
        if let Some(message) = number.and_then(|number| self.messages.get(&(seq, number))) {
            return Reply::Sent { is_duplicate: true, message: *message };
        } else if is_another {
            return dropped;
        } else if matches!(status, Status::Completed | Status::Cancelled) {
            return Reply::Ready(Submitted::Refused(status));
        } else if let Some(rerun) = self.taken_over.get(&to) {
            return Reply::Ready(Submitted::TakenOver(*rerun));
        } else if *waiting >= unit.batch.max_inbox.unwrap_or(MAX_INBOX) {
            return Reply::Ready(Submitted::InboxFull);
        }
        *waiting += 1;
        let (number, message) =
            (number.unwrap_or_else(|| self.store(unit, event, false)), Had::Planned(self.planned.len()));
        self.planned.push(Delivery { to: seq, event: number, at: unit.now, route: Route::Direct });
        self.messages.insert((seq, number), message);
        Reply::Sent { is_duplicate: false, message }
    }

    /// False for a duplicate.
    fn publish<B: Backend>(
        &mut self,
        unit: &mut Unit<'_, B>,
        event: &'e Event,
        topics: &[(Topic, bool)],
        allowances: &mut Allowances,
    ) -> bool {
        // It reaches the subscriptions that are older than the next new event.
        let horizon = self.next_number();
        let was_sent = self.known.contains_key(&event.key());
        let number = match self.known.get_mut(&event.key()) {
            Some(known) if known.is_published || !event.is_same_as(&known.json) => return false,
            Some(known) => {
                known.is_published = true;
                unit.db.send(events::mark_published(known.number));
                known.number
            }
            None => self.store(unit, event, true),
        };
        if let Some(router) = unit.batch.router.as_ref().filter(|router| router.lacks_patterns()) {
            unit.db.send(events::set_routed_by(
                number,
                Some(crate::format()),
                Some(&joined(topics)),
                router.last_pattern(),
            ));
            unit.wakes_all = true;
        }
        self.start_flows(unit, event, number, topics);
        for (topic, is_retained) in topics.iter().copied() {
            unit.db.send_all((is_retained && was_sent).then(|| events::retain(published_late(topic), number)));
            self.broadcast(unit, (number, unit.now), (topic, is_retained), horizon, allowances);
        }
        true
    }

    pub fn start_flows<B: Backend>(
        &self,
        unit: &mut Unit<'_, B>,
        event: &Event,
        number: i64,
        topics: &[(Topic, bool)],
    ) {
        let started = topics.iter().filter_map(|(topic, _)| self.triggers.get(topic)).flatten();
        let started = started.filter(|(_, _, flow, is_confined)| event.audience.includes(flow, *is_confined));
        for (definition, (level, flow)) in
            BTreeMap::from_iter(started.map(|(id, level, flow, _)| (*id, (*level, flow))))
        {
            unit.db.send(schedules::add_event_trigger(
                definition,
                &namespace_of(flow),
                level,
                number,
                event.has_unique_id.then_some(&event.id),
                &event.json,
                event.raw.as_deref(),
                unit.now,
            ));
            unit.wakes_all = true;
        }
    }

    /// `at` is when the event was received. It reaches the subscriptions that are older than the event `horizon`.
    pub fn broadcast<B: Backend>(
        &mut self,
        unit: &mut Unit<'_, B>,
        (event, at): (i64, Micros),
        (topic, is_retained): (Topic, bool),
        horizon: i64,
        allowances: &mut Allowances,
    ) {
        unit.db.send_all(is_retained.then(|| events::retain(topic, event)));
        for priority in Priority::ALL {
            let broadcast = Broadcast { topic, priority, event, horizon, at, reached: 0 };
            if let Some(unfinished) = self.audiences.begin(broadcast, allowances, &mut self.planned) {
                unit.db.send(events::add_broadcast(&unfinished));
                (self.has_broadcasts, unit.wakes_all) = (true, true);
            }
        }
    }
}
