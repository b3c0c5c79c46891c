//! One attempt at a batch: its transaction, the records that it has read, and the messages that it has yet to carry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use uuid::Uuid;

use super::locks::{Lock, Locks, Mode};
use super::observing::Before;
use super::record::Record;
use super::transition::{Facts, Input, Message, transition};
use super::writing::{self, Entry};
use crate::rows::statements::hosts::{self, Context};
use crate::rows::statements::instances::{self, InstanceRow};
use crate::rows::statements::schedules::{self, ScheduleRow};
use crate::rows::statements::{Seq, attempts, events, limits, locks};
use crate::rows::{Answer, Backend, Call, Failure, Outcome, Pipeline};
use crate::{
    Audience, Batch, Commanded, Digest, HostId, LifecycleEvent, Micros, NotificationKind, Observation, RunnerWork,
    Start,
};

enum Known<T> {
    Unasked,
    Asked(Answer<T>),
    Read(T),
}

pub(super) struct Unit<'a, B> {
    pub db: Pipeline<'a, B>,
    pub batch: &'a Batch,
    pub now: Micros,
    pub locks: &'a mut Locks,
    context: Known<Context>,
    /// The context's `watched`, as remembered. The guard `must_be_as_remembered` checks it.
    pub assumed_watched: Option<i64>,
    /// Each is locked, or is guarded by its first write.
    pub entries: BTreeMap<Uuid, Box<Entry<'a>>>,
    ids: HashMap<Seq, Uuid>,
    changed: BTreeSet<Uuid>,
    /// With their senders.
    pub outbox: Vec<(Uuid, Message<'a>)>,
    /// For the hosts of these instances. With no kind, it tells of a command.
    pub notifications: BTreeSet<(Uuid, Option<NotificationKind>)>,
    /// Those that it has locked and read, by flow, each with the digest of its definition.
    pub schedules: BTreeMap<Arc<str>, Option<(ScheduleRow, Digest)>>,
    pub changed_schedules: BTreeSet<Arc<str>>,
    /// It has left work that any host might do.
    pub wakes_all: bool,
    pub wakes: BTreeSet<HostId>,
    pub runner_work: RunnerWork,
    /// The keys of limits of which an attempt has stopped waiting for a runner.
    pub handed_out: BTreeSet<Arc<str>>,
    /// The instances that a singleton key has cancelled.
    pub cancelled: Vec<Uuid>,
    /// A singleton key has let another instance run.
    pub has_admitted: bool,
    /// Those of the published events that it has stored or read, by number.
    pub audiences: BTreeMap<i64, Audience>,
    pub observations: Vec<Observation>,
    /// The starts, by their places in the batch, that gave their instances an event that was new to them.
    pub starts_with_new_events: BTreeSet<usize>,
}

impl<'a, B: Backend> Unit<'a, B> {
    pub fn new(backend: &'a mut B, batch: &'a Batch, locks: &'a mut Locks) -> Self {
        let (entries, ids, changed, outbox, notifications, schedules, wakes_all, wakes) = Default::default();
        let (db, now, context) = (Pipeline::new(backend), batch.now, Known::Unasked);
        Self {
            db,
            batch,
            now,
            locks,
            context,
            assumed_watched: None,
            entries,
            ids,
            changed,
            outbox,
            notifications,
            schedules,
            changed_schedules: BTreeSet::new(),
            wakes_all,
            wakes,
            runner_work: RunnerWork::default(),
            handed_out: BTreeSet::new(),
            cancelled: Vec::new(),
            has_admitted: false,
            audiences: BTreeMap::new(),
            observations: Vec::new(),
            starts_with_new_events: BTreeSet::new(),
        }
    }

    pub fn lock(&mut self, lock: Lock<'_>, mode: Mode) {
        self.locks.take(lock, mode, &mut self.db);
    }

    /// Lets the context come with the next round trip.
    pub fn ask_for_context(&mut self) {
        if matches!(self.context, Known::Unasked) {
            self.context = Known::Asked(self.db.send(hosts::context(self.batch.host)));
        }
    }

    /// As it was early in the transaction, and as this transaction has changed it since.
    pub async fn context(&mut self) -> Outcome<&mut Context> {
        self.ask_for_context();
        if !matches!(self.context, Known::Read(_))
            && let Known::Asked(answer) = std::mem::replace(&mut self.context, Known::Unasked)
        {
            self.context = Known::Read(self.db.one(answer).await?);
        }
        if let Known::Read(context) = &mut self.context { Ok(context) } else { Err(Failure::Conflict) }
    }

    /// Whether any flow listens for a lifecycle event.
    pub async fn is_watched(&mut self, event: LifecycleEvent) -> Outcome<bool> {
        let watched = if let Some(watched) = self.assumed_watched { watched } else { self.context().await?.watched };
        Ok(watched & 1 << event as u8 != 0)
    }

    pub fn watched_if_read(&self) -> Option<i64> {
        if let Known::Read(context) = &self.context { Some(context.watched) } else { None }
    }

    /// `None` if it is not loaded, or has been deleted.
    pub fn record(&self, id: Uuid) -> Option<&Record> {
        self.entries.get(&id).filter(|entry| !entry.is_deleted()).map(|entry| &entry.record)
    }

    pub fn record_at(&self, seq: Seq) -> Option<&Record> {
        self.record(*self.ids.get(&seq)?)
    }

    /// For a change that is to be written.
    pub fn entry(&mut self, id: Uuid) -> Option<&mut Entry<'a>> {
        let entry = self.entries.get_mut(&id).filter(|entry| !entry.is_deleted())?;
        self.changed.insert(id);
        Some(entry)
    }

    /// With the start that creates it, if it is new.
    pub fn add(&mut self, record: Record, start: Option<&'a Start>) {
        self.ids.insert(record.identity.seq, record.identity.id);
        self.entries.insert(record.identity.id, Entry::new(record, start).into());
    }

    /// For an instance whose rows have been deleted without its record.
    pub fn forget(&mut self, seq: Seq) {
        if let Some(entry) = self.ids.get(&seq).and_then(|id| self.entries.get_mut(id)) {
            entry.mark_purged();
        }
    }

    pub fn highest_seq(&self) -> Seq {
        self.ids.keys().copied().max().unwrap_or(0)
    }

    pub fn transition(&mut self, id: Uuid, input: Input<'a>, facts: Facts) -> Commanded {
        let now = self.now;
        let Some(Entry { record, unwritten, .. }) = self.entry(id) else { return Commanded::NotFound };
        let before = Before::of(record, input);
        let (answer, messages) = transition(record, unwritten, input, facts, now);
        if let Some(entry) = self.entries.get(&id) {
            before.compare(&entry.record, &mut self.observations);
        }
        for message in messages {
            match message {
                Message::Notify(kind) => _ = self.notifications.insert((id, Some(kind))),
                Message::NotifyOfCommand => _ = self.notifications.insert((id, None)),
                other => self.outbox.push((id, other)),
            }
        }
        answer
    }

    /// Writes the records and schedules that have changed, so that later reads see them.
    pub async fn write(&mut self) -> Outcome<()> {
        for flow in std::mem::take(&mut self.changed_schedules) {
            let row = self.schedules.get(&flow).and_then(Option::as_ref);
            self.db.send_all(row.map(|(schedule, _)| schedules::put(&flow, schedule)));
        }
        let changed = std::mem::take(&mut self.changed);
        self.wakes_all |= writing::write(&mut self.db, self.locks, &mut self.entries, changed).await?;
        Ok(())
    }

    /// Only for the beginning of a transaction.
    pub async fn wait_and_load(&mut self, ids: BTreeSet<Uuid>) -> Outcome<()> {
        let calls = ids.into_iter().map(|id| (locks::wait_for_instance(id), instances::by_id(id)));
        self.lock_and_read(calls.collect(), &[]).await
    }

    pub async fn load(&mut self, ids: Vec<Uuid>) -> Outcome<()> {
        let missing = BTreeSet::from_iter(ids.into_iter().filter(|id| !self.entries.contains_key(id)));
        let calls = missing.into_iter().map(|id| (locks::attempt_instance(id), instances::by_id(id)));
        self.lock_and_read(calls.collect(), &[]).await
    }

    pub async fn load_at(&mut self, seqs: Vec<Seq>) -> Outcome<()> {
        let missing = Vec::from_iter(BTreeSet::from_iter(seqs.into_iter().filter(|seq| !self.ids.contains_key(seq))));
        let calls = missing.iter().map(|seq| (locks::attempt_instance_at(*seq), instances::by_seq(*seq)));
        self.lock_and_read(calls.collect(), if B::IS_SERVER { &missing } else { &[] }).await
    }

    /// The subscriptions of `seqs` are read before it is known whether they have any, which saves a round trip.
    async fn lock_and_read(&mut self, calls: Vec<Loading>, seqs: &[Seq]) -> Outcome<()> {
        if calls.is_empty() {
            return Ok(());
        }
        self.write().await?;
        let (lock_calls, read_calls): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let lock_answers = if B::IS_SERVER { self.db.send_all(lock_calls) } else { Vec::new() };
        let mut subscriptions =
            HashMap::from_iter(seqs.iter().map(|seq| (*seq, self.db.send(events::subscriptions(*seq)))));
        let rows = Vec::from_iter(self.db.read_each(read_calls).await?.into_iter().flatten());
        let mut locked = HashMap::new();
        for answer in lock_answers {
            locked.extend(self.db.rows(answer).await?);
        }
        let is_locked = |row: &&InstanceRow| locked.get(&row.identity.seq).is_some_and(|run| *run || row.run.is_none());
        let unlocked =
            Vec::from_iter(rows.iter().filter(|row| B::IS_SERVER && !is_locked(row)).map(|row| row.identity.id));
        if !unlocked.is_empty() {
            self.locks.instances.extend(unlocked);
            return Err(Failure::Conflict);
        }
        let seqs_with = |has: fn(&InstanceRow) -> bool| {
            Vec::from_iter(rows.iter().filter(|row| has(row)).map(|row| row.identity.seq))
        };
        let mut permits =
            self.db.send_all(seqs_with(|row| row.has_permits).into_iter().map(limits::permits)).into_iter();
        let mut attempts =
            self.db.send_all(seqs_with(|row| row.has_attempts).into_iter().map(attempts::of_instance)).into_iter();
        for seq in seqs_with(|row| row.has_subscriptions) {
            subscriptions.entry(seq).or_insert_with(|| self.db.send(events::subscriptions(seq)));
        }
        for row in rows {
            let (has_permits, has_attempts, mut record) = (row.has_permits, row.has_attempts, Record::of(row));
            if has_attempts && let Some(answer) = attempts.next() {
                record.attempts = self.db.rows(answer).await?.into_iter().map(|it| (it.number, it)).collect();
            }
            if has_permits && let Some(answer) = permits.next() {
                record.permits = self.db.rows(answer).await?;
            }
            if let Some(answer) = subscriptions.remove(&record.identity.seq) {
                record.subscriptions = self.db.rows(answer).await?;
            }
            self.add(record, None);
        }
        Ok(())
    }
}

/// The calls that lock one instance, and that then read it.
type Loading = (Call<(Seq, bool)>, Call<InstanceRow>);
