//! Writes the difference between a record and its rows. Permits are written with their limit, in `permits.rs`, and
//! attempts in `attempts.rs`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;

use uuid::Uuid;

use super::locks::{Lock, Locks, Mode};
use super::record::{Record, UNPLACED};
use super::transition::Unwritten;
use crate::lookups::cause_of;
use crate::rows::statements::attempts::AttemptRow;
use crate::rows::statements::instances::{self, Identity};
use crate::rows::statements::limits::PermitRow;
use crate::rows::statements::queue::{self, Lane, QueueEntry};
use crate::rows::statements::{Seq, admissions, events, hosts, journal};
use crate::rows::{Backend, Outcome, Pipeline, Writes};
use crate::{Checkpoint, ERROR_LABEL, Line, PARENT_LABEL, Priority, Start, State, Status, namespace_of};

/// No piece of history is smaller.
const SMALLEST_PIECE_BYTES: usize = 32;

enum Rows<'a> {
    /// It has none yet.
    New(&'a Start),
    Stored(Box<Record>),
    Deleted,
}

pub(super) struct Entry<'a> {
    pub record: Record,
    pub unwritten: Unwritten<'a>,
    /// One whose snapshot, history and consumed messages have yet to be written.
    pub checkpoint: Option<&'a Checkpoint>,
    pub stored_permits: Vec<PermitRow>,
    pub stored_attempts: BTreeMap<u64, AttemptRow>,
    rows: Rows<'a>,
    /// This transaction has given its checkpoint's row a new version.
    is_versioned: bool,
}

impl<'a> Entry<'a> {
    pub fn new(record: Record, start: Option<&'a Start>) -> Self {
        let rows = start.map_or_else(|| Rows::Stored(record.clone().into()), Rows::New);
        let (stored_permits, stored_attempts) = (record.permits.clone(), record.attempts.clone());
        Self {
            record,
            unwritten: Unwritten::default(),
            checkpoint: None,
            stored_permits,
            stored_attempts,
            rows,
            is_versioned: false,
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.unwritten.is_deleted
    }

    pub fn mark_purged(&mut self) {
        (self.rows, self.unwritten.is_deleted) = (Rows::Deleted, true);
        (self.record.attempts, self.stored_attempts) = Default::default();
    }
}

/// Tells whether any instance has joined the queue.
pub(super) async fn write<B: Backend>(
    db: &mut Pipeline<'_, B>,
    locks: &mut Locks,
    entries: &mut BTreeMap<Uuid, Box<Entry<'_>>>,
    changed: BTreeSet<Uuid>,
) -> Outcome<bool> {
    if changed.is_empty() {
        return Ok(false);
    }
    let mut changed =
        Vec::from_iter(entries.iter_mut().filter(|(id, _)| changed.contains(id)).map(|(_, entry)| &mut **entry));
    give_turns(db, &mut changed).await?;
    // New instances go last and by key, so that no two transactions each wait for a key of the other's.
    changed.sort_by_cached_key(|entry| {
        let identity = &entry.record.identity;
        matches!(entry.rows, Rows::New(_)).then(|| (identity.key.clone(), identity.flow.clone(), identity.seq))
    });
    let (mut writes, mut has_queued) = (Writes::default(), false);
    for entry in changed {
        writes.begin_instance();
        let is_new = matches!(entry.rows, Rows::New(_));
        let stored = match std::mem::replace(&mut entry.rows, Rows::Deleted) {
            Rows::Deleted => continue,
            Rows::New(start) => {
                insert(&mut writes, entry, start);
                Record::new(entry.record.identity.clone(), entry.record.progress.clone()).into()
            }
            Rows::Stored(stored) => stored,
        };
        let has_new_needs = stored.identity.needs != entry.record.identity.needs;
        has_queued |= entry.record.queued.is_some() && (has_new_needs || stored.queued != entry.record.queued);
        for new in entry.record.subscriptions.iter().filter(|new| !stored.subscriptions.contains(new)) {
            locks.take(Lock::Topic(new.topic), Mode::Exclusive, db);
        }
        if !is_new {
            update_own_row(&mut writes, entry, &stored);
        }
        if let Some(start) = entry.unwritten.merged.take() {
            replace_start(&mut writes, &entry.record, start);
        }
        update_other_rows::<B>(&mut writes, entry, stored);
    }
    db.send_writes(writes);
    Ok(has_queued)
}

/// Gives each new entry of the keyed line the round after its key's last, or after the one that is being served.
async fn give_turns<B: Backend>(db: &mut Pipeline<'_, B>, changed: &mut [&mut Entry<'_>]) -> Outcome<()> {
    let records = changed.iter_mut().map(|entry| &mut entry.record);
    let mut unplaced = Vec::from_iter(records.filter_map(|Record { identity, queued, .. }| {
        Some((&*identity, queued.as_mut().filter(|entry| entry.place == UNPLACED)?))
    }));
    if unplaced.is_empty() {
        return Ok(());
    }
    unplaced.sort_by_key(|(identity, _)| identity.seq);
    let (lanes, mut answers, mut last_places) = (db.send(queue::lanes(None)), BTreeMap::new(), HashMap::new());
    let key_of = |identity: &Identity, entry: &QueueEntry| {
        (namespace_of(&identity.flow), identity.fairness.clone(), entry.priority as u8, entry.is_child)
    };
    for (identity, entry) in &unplaced {
        answers.entry(key_of(identity, entry)).or_insert_with_key(|(namespace, fairness, ..)| {
            db.send(queue::last_place_of_key(namespace, fairness.as_deref(), entry.priority, entry.is_child))
        });
    }
    for (key, answer) in answers {
        last_places.insert(key, db.first(answer).await?.flatten().unwrap_or(0));
    }
    // All find the same round being served, so that the first of them gains no turn.
    let lanes = db.rows(lanes).await?;
    for (identity, entry) in unplaced {
        let last = last_places.entry(key_of(identity, entry)).or_default();
        *last = round_being_served(&lanes, identity, entry.priority).max(*last) + identity.stride();
        entry.place = *last;
    }
    Ok(())
}

/// That is the first among the lanes with these needs, since a lane that no host can run falls ever further behind.
/// Each namespace has rounds of its own.
fn round_being_served(lanes: &[Lane], identity: &Identity, level: Priority) -> i64 {
    let own = (&*namespace_of(&identity.flow), level, Line::Keyed);
    let keyed = || lanes.iter().filter(|lane| (&*lane.namespace, lane.key.priority, lane.key.line) == own);
    let alike = keyed().filter(|lane| lane.key.needs == identity.needs).map(|lane| lane.first_place).min();
    alike.or_else(|| keyed().map(|lane| lane.first_place).max()).unwrap_or(0)
}

fn insert(writes: &mut Writes, entry: &mut Entry<'_>, start: &Start) {
    let (Record { identity, progress, .. }, unwritten) = (&entry.record, &mut entry.unwritten);
    let (halts, labels) = (take(&mut unwritten.halts), start.labels_as_json());
    let (halts, outcome) = (Some(halts.as_str()).filter(|it| !it.is_empty()), unwritten.outcome.flatten());
    writes.add(instances::insert(
        identity,
        progress,
        entry.record.listed_tasks(),
        start.lineage.depth,
        labels.as_deref(),
        start.looks_back,
        start.key_seed,
        halts,
        outcome,
    ));
    add_data(writes, identity, start);
    writes.add_all(unwritten.is_deleted.then(|| instances::delete(identity.seq)));
}

fn add_data(writes: &mut Writes, &Identity { seq, parent, .. }: &Identity, start: &Start) {
    writes.add(instances::add_input(seq, &start.input));
    writes.add_all(start.labels.iter().map(|(name, value)| instances::add_label(seq, name, value)));
    writes.add_all(parent.map(|id| instances::add_label(seq, PARENT_LABEL, &id.simple().to_string())));
}

fn replace_start(writes: &mut Writes, Record { identity, .. }: &Record, start: &Start) {
    writes.add(instances::replace_start(identity, start.labels_as_json().as_deref()));
    writes.add(instances::set_definition(identity.seq, identity.definition, start.looks_back));
    writes.add_all([instances::delete_input(identity.seq), instances::delete_labels(identity.seq)]);
    add_data(writes, identity, start);
}

fn update_own_row(writes: &mut Writes, entry: &mut Entry<'_>, stored: &Record) {
    let (record, outcome, halts) = (&entry.record, entry.unwritten.outcome, take(&mut entry.unwritten.halts));
    let (seq, tasks) = (record.identity.seq, record.listed_tasks());
    let has_changed = record.progress != stored.progress || tasks != stored.listed_tasks();
    if record.identity.definition != stored.identity.definition {
        writes.add(instances::set_definition(seq, record.identity.definition, entry.unwritten.looks_back));
    } else if record.identity.needs != stored.identity.needs {
        writes.add(instances::set_own_needs(seq, record.identity.needs));
    }
    if entry.is_deleted() {
        writes.add(instances::delete(seq));
    } else if has_changed || outcome.is_some() || !halts.is_empty() {
        writes.add(instances::update(seq, &record.progress, tasks, Some(&halts), outcome.is_some(), outcome.flatten()));
    }
}

fn update_other_rows<B: Backend>(writes: &mut Writes, entry: &mut Entry<'_>, mut stored: Box<Record>) {
    let (seq, checkpoint) = (entry.record.identity.seq, entry.checkpoint.take());
    let outcome = entry.unwritten.outcome.take();
    write_run(writes, entry, &stored, checkpoint.and_then(|it| it.state.as_ref()));
    let record = &entry.record;
    if let Some(checkpoint) = checkpoint.filter(|_| !entry.is_deleted()) {
        write_checkpoint(
            writes,
            seq,
            checkpoint,
            stored.run.as_ref().map_or(0, |run| run.recorded),
            record.run.is_some(),
        );
    }
    if take(&mut entry.unwritten.drops_messages) {
        writes.add(events::drop_waiting(seq));
    }
    if let Some(outcome) = outcome {
        let [was_faulted, is_faulted] = [&*stored, record].map(|it| it.progress.status == Status::Faulted);
        writes.add_all(was_faulted.then(|| instances::delete_label_named(seq, ERROR_LABEL)));
        let cause = outcome.filter(|_| is_faulted).map(cause_of);
        writes.add_all(cause.map(|cause| instances::add_label(seq, ERROR_LABEL, &cause)));
    }
    write_places(writes, record, &stored);
    for old in stored.subscriptions.iter().filter(|old| !record.subscriptions.contains(old)) {
        writes.add(events::unsubscribe(seq, old.topic, old.priority));
    }
    for new in record.subscriptions.iter().filter(|new| !stored.subscriptions.contains(new)) {
        writes.add(events::subscribe(seq, new));
    }
    if !entry.is_deleted() {
        Record::clone_from(&mut stored, record);
        entry.rows = Rows::Stored(stored);
        return;
    }
    delete_data::<B>(writes, seq, record.identity.id, &record.identity.flow);
    if let Some(output) = outcome.flatten().filter(|_| entry.unwritten.leaves_outcome) {
        writes.add(instances::add_outcome(&record.identity, &record.progress, output));
    } else {
        writes.add(admissions::delete_aliases_of(record.identity.id));
    }
}

/// What an instance has until it is deleted, beside its own row.
pub(super) fn delete_data<B: Backend>(writes: &mut Writes, seq: Seq, id: Uuid, flow: &str) {
    writes.add(events::detach_inbox(seq, id, flow));
    writes.add_all(
        [instances::delete_history, instances::delete_labels, instances::delete_input, journal::delete_all]
            .map(|it| it(seq)),
    );
    // SQLite may give its number to the next instance.
    writes.add_all((!B::IS_SERVER).then(|| hosts::remove_notifications_about(seq)));
}

/// Any change to an instance that a host holds gives this row a new version, which tells the host that its copy is old.
fn write_run(writes: &mut Writes, entry: &mut Entry<'_>, stored: &Record, state: Option<&State>) {
    let (seq, has_changed) = (stored.identity.seq, entry.record != *stored);
    let (snapshot, waiting_for) = state.map(|it| (&it.snapshot[..], &it.waiting_for[..])).unzip();
    match (&stored.run, &mut entry.record.run) {
        (None, None) => {}
        (None, Some(run)) => writes.add(instances::insert_run(seq, run, snapshot, waiting_for)),
        (Some(old), None) => {
            writes.add(instances::delete_run(seq, &old.stamp()));
            writes.add(instances::delete_parts(seq));
        }
        (Some(old), Some(run)) if old == run && (run.owner.is_none() || entry.is_versioned || !has_changed) => return,
        (Some(old), Some(run)) => {
            run.version += 1;
            let update = if run.owner == old.owner { instances::update_run } else { instances::move_run };
            writes.add(update(seq, &old.stamp(), run, snapshot, waiting_for));
        }
    }
    entry.is_versioned = true;
}

/// `recorded` is the size of all the history that it had before. Parts are of no use to an instance that has ended.
fn write_checkpoint(writes: &mut Writes, seq: Seq, checkpoint: &Checkpoint, recorded: usize, goes_on: bool) {
    if let Some(entries) = &checkpoint.history {
        let upto = recorded + entries.len();
        writes.add(instances::add_history(seq, checkpoint.revision + 1, upto, entries));
        if let Some(dropped) = checkpoint.max_history.and_then(|most| upto.checked_sub(most)) {
            writes.add(instances::trim_history(seq, 2 + entries.len() / SMALLEST_PIECE_BYTES, dropped));
        }
    }
    if let Some(state) = checkpoint.state.as_ref().filter(|_| goes_on) {
        writes.add_all(state.drops_all_parts.then(|| instances::delete_parts(seq)));
        writes.add_all(state.dropped_parts.iter().map(|number| instances::delete_part(seq, *number)));
        writes.add_all(state.parts.iter().map(|(number, part)| instances::put_part(seq, *number, part)));
    }
    // A consumed message stays as a marker. A declined one goes, as if it had never matched.
    writes.add_all(checkpoint.consumed.iter().map(|position| events::consume(seq, *position)));
    writes.add_all(checkpoint.declined.iter().map(|position| events::decline(seq, *position)));
}

/// Its queue entry, its admission, its timer and its pending stop.
fn write_places(writes: &mut Writes, record: &Record, stored: &Record) {
    let Record { identity, progress, queued, admission, timer, pending_stop, .. } = record;
    if (queued, identity.needs) != (&stored.queued, stored.identity.needs) {
        writes.add_all(stored.queued.as_ref().map(|_| queue::dequeue(identity.seq)));
        let fairness = |line| identity.fairness.as_deref().filter(|_| line == Line::Keyed);
        writes.add_all(
            queued.as_ref().map(|entry| queue::enqueue(identity.seq, identity.needs, entry, fairness(entry.line))),
        );
    }
    if (admission, progress.priority) != (&stored.admission, stored.progress.priority) {
        writes.add_all(stored.admission.as_ref().map(|_| admissions::delete(identity.seq)));
        writes.add_all(admission.as_ref().map(|row| admissions::insert(identity.seq, row, progress.priority)));
    }
    if (*timer, progress.priority, identity.needs) != (stored.timer, stored.progress.priority, stored.identity.needs) {
        writes.add_all(stored.timer.map(|_| queue::delete_timer(identity.seq)));
        writes.add_all(timer.map(|due| queue::add_timer(identity.seq, due, progress.priority, identity.needs)));
    }
    if *pending_stop != stored.pending_stop {
        writes.add(
            pending_stop
                .map_or_else(|| instances::delete_stop(identity.seq), |stop| instances::put_stop(identity.seq, stop)),
        );
    }
}
