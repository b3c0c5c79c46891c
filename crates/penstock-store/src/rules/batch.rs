//! Applies a batch in one transaction, stage by stage, and again if another transaction gets in its way.

use std::collections::{BTreeSet, HashMap};

use uuid::Uuid;

use super::attempts::{self, Which};
use super::broadcasts::{self, Allowances};
use super::hosts::{self, Untold};
use super::limits::MAX_SKEW;
use super::locks::{Lock, Locks, Mode};
use super::memory::{Memory, Remembered};
use super::queue::{self, Lanes};
use super::transition::{Facts, Input};
use super::unit::Unit;
use super::{
    amendments, audit, commands, events, inbox, jobs, journal, messages, newer_hosts, permits, purge, runners,
    schedules, starts, subscriptions,
};
use crate::rows::statements::{self, Seq, instances};
use crate::rows::{Backend, Failure, Outcome, Pipeline};
use crate::{
    Batch, Checkpoint, Claimed, Deferral, Exchange, Exchanged, HostId, Micros, Next, Priority, Receipt, StoreError,
};

/// Each attempt waits for the locks that those before it missed, so few are ever needed.
const MAX_ATTEMPTS: usize = 100;

#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    Batch(&'a Batch),
    /// Ends a host's lease and releases what it holds.
    Leave(HostId),
}

#[derive(Clone, Default)]
pub(crate) struct Applied {
    /// What it has claimed lacks its bodies until [`read_bodies`] adds them.
    pub receipt: Receipt,
    claimed: HashMap<Uuid, Seq>,
    pub revoked: Vec<HostId>,
    /// The other hosts that may have something to do: all, or these.
    pub wakes_all: bool,
    pub wakes: Vec<HostId>,
    /// It has read or changed more than one instance, or something that instances share, such as a topic or a limit.
    pub needs_latest_commits: bool,
    /// The commit got no answer, for this reason. The rest is what came of the batch if it was committed.
    pub doubt: Option<String>,
}

pub(crate) async fn apply<B: Backend>(backend: &mut B, memory: &Memory, work: Work<'_>) -> Result<Applied, StoreError> {
    let (nothing, mut locks) = (Batch::default(), Locks::default());
    let batch = if let Work::Batch(batch) = work { batch } else { &nothing };
    let mut remembered = memory.take_for(batch);
    for _ in 0..MAX_ATTEMPTS {
        let is_optimistic = remembered.is_some();
        let mut unit = Unit::new(&mut *backend, batch, &mut locks);
        let outcome = match work {
            Work::Batch(_) => run(&mut unit, remembered.take()).await,
            Work::Leave(host) => leave(&mut unit, host).await,
        };
        let outcome = match outcome {
            Ok((applied, outdated)) => finish(&mut unit, applied).await.map(|applied| (applied, outdated)),
            Err(failure) => Err(failure),
        };
        match outcome {
            Ok((applied, outdated)) => {
                let records = std::mem::take(&mut unit.entries).into_values().map(|entry| entry.record);
                memory.update(batch.host.filter(|_| applied.doubt.is_none()), records, &outdated);
                if let Some(watched) = unit.watched_if_read() {
                    memory.note_watched(watched);
                }
                return Ok(applied);
            }
            Err(Failure::Conflict) => backend.restart().await?,
            Err(Failure::LockTimeout) if is_optimistic => backend.restart().await?,
            Err(failure) => {
                let error = StoreError::from(failure);
                if let (StoreError::LeaseLost, Some(host)) = (&error, batch.host) {
                    memory.forget_host(host);
                }
                return Err(error);
            }
        }
    }
    Err(Failure::Conflict.into())
}

/// What a batch has done, and the instances whose remembered records it found to be out of date.
type Done = (Applied, Vec<Uuid>);

async fn leave<B: Backend>(unit: &mut Unit<'_, B>, host: HostId) -> Outcome<Done> {
    unit.locks.add(Lock::Host(host), Mode::Exclusive);
    unit.locks.wait_for_named(&mut unit.db);
    unit.wait_and_load(unit.locks.instances.clone()).await?;
    unit.now = unit.db.read_one(statements::hosts::clock()).await?;
    hosts::revoke(unit, host, Input::HostLeft).await?;
    unit.write().await?;
    permits::return_only(unit).await?;
    Ok((Applied { revoked: vec![host], ..Applied::default() }, Vec::new()))
}

/// Whether a batch only saves or completes instances. Such a batch reads nothing if their records are remembered.
fn only_saves(batch: &Batch) -> bool {
    let only_saves = |it: &Checkpoint| {
        let is_simple = matches!(it.next, Next::Hold(_) | Next::Complete { .. } | Next::Vanish { .. });
        let has_attempts = it.state.as_ref().is_some_and(|state| !state.attempts.is_empty());
        is_simple && !has_attempts && it.topics.is_none() && it.children.is_empty() && it.journal.is_empty()
    };
    let has_upkeep =
        batch.maintenance || batch.purge.is_some() || batch.queue_poll.is_some() || !batch.claims.is_empty();
    !has_upkeep && !batch.reaches_others() && batch.starts.is_empty() && batch.checkpoints.iter().all(only_saves)
}

async fn run<B: Backend>(unit: &mut Unit<'_, B>, remembered: Option<Remembered>) -> Outcome<Done> {
    let (batch, mut applied) = (unit.batch, Applied::default());
    if let Some(host) = batch.host {
        unit.locks.add(Lock::Host(host), Mode::Shared);
    }
    if batch.publishes() {
        unit.locks.add(Lock::Routing, Mode::Shared);
    }
    unit.locks.wait_for_named(&mut unit.db);
    let is_optimistic = remembered.is_some();
    let skips_reads = is_optimistic && only_saves(batch);
    let lease = match (batch.host, &remembered) {
        (Some(host), Some(Remembered { watched, .. })) if skips_reads => {
            unit.db.send(statements::hosts::must_be_as_remembered(host, batch.number, *watched));
            unit.assumed_watched = Some(*watched);
            None
        }
        (host, _) => host.map(|host| unit.db.send(statements::hosts::may_commit(host, batch.number))),
    };
    // These reads share the first round trip.
    if !skips_reads {
        unit.ask_for_context();
    }
    let asked = starts::ask(unit, batch.starts.iter().collect());
    let leases = (batch.maintenance && !batch.spares_hosts).then(|| unit.db.send(statements::hosts::leases()));
    let may_grant = batch.maintenance || batch.reaches_others();
    let due_limits = may_grant.then(|| {
        unit.db.send(statements::limits::due(batch.now, batch.now.saturating_add(MAX_SKEW).min(Micros::MAX / 2)))
    });
    match remembered {
        Some(Remembered { records, .. }) => {
            records.into_iter().for_each(|record| unit.add(record, None));
            // Their rows are locked by being written, in no fixed order, so waiting for one might be a deadlock.
            unit.db.send_all(B::IS_SERVER.then(statements::locks::stop_waiting));
        }
        None => {
            let ids = batch.checkpoints.iter().map(|checkpoint| checkpoint.id);
            unit.wait_and_load(BTreeSet::from_iter(ids.chain(unit.locks.instances.iter().copied()))).await?;
        }
    }
    if let Some(answer) = lease {
        match unit.db.first(answer).await? {
            None => return Err(StoreError::LeaseLost.into()),
            Some(false) => return Err(StoreError::Unavailable("this batch was given up".into()).into()),
            Some(true) => {}
        }
    }

    if !skips_reads {
        unit.context().await?;
    }

    let (receipt, mut allowances) = (&mut applied.receipt, Allowances::new(batch.budget()));
    receipt.starts = asked.accept(unit, &mut allowances).await?;
    receipt.deferred = subscriptions::defer(unit).await?;
    let saved = save(unit, &receipt.deferred);
    amendments::change_definitions(unit, &saved).await?;
    amendments::change_labels(unit, &saved).await?;
    journal::add_from_checkpoints(unit, &saved).await?;
    inbox::find_newest_again(unit, &saved).await?;
    if let Some(leases) = leases {
        applied.revoked = hosts::revoke_dead(unit, leases).await?;
        receipt.has_revoked = !applied.revoked.is_empty();
    }
    if batch.maintenance {
        broadcasts::catch_up(unit, &mut allowances).await?;
        if newer_hosts::may_have_left_events() {
            // Boxed, so that other batches do not pay for the size of this future.
            Box::pin(newer_hosts::route_left_events(unit, &mut allowances)).await?;
        }
        queue::fire_timers(unit).await?;
    }
    if let Some(piece) = &batch.purge {
        receipt.has_more_to_purge = purge::piece(unit, piece).await?;
    }
    subscriptions::apply(unit, &saved).await?;
    let emitted = saved.iter().flat_map(|checkpoint| &checkpoint.events).map(|event| (event, None)).collect();
    events::submit(unit, emitted, &mut allowances).await?;
    messages::start_children(unit, &saved).await?;
    messages::command_children(unit, &saved).await?;
    receipt.checkpoints = move_on(unit, &saved).await?;

    let of_quick_runs = batch.events.iter().map(|event| (event, None));
    let submissions = of_quick_runs.chain(batch.submissions.iter().map(|it| (&it.event, it.to))).collect();
    receipt.submissions = events::submit(unit, submissions, &mut allowances).await?.split_off(batch.events.len());
    receipt.commands = commands::apply(unit).await?;
    receipt.amendments = amendments::apply(unit).await?;
    jobs::apply(unit, &batch.jobs, &mut allowances).await?;
    schedules::pause(unit, &batch.pauses).await?;
    messages::carry(unit).await?;
    runners::serve(unit, receipt).await?;
    // The remembered records of an overtaken request have not been written, and so not been checked.
    let is_unchecked = |(exchange, answer): (&Exchange, &Exchanged)| answer.is_overtaken && exchange.has_entries();
    if is_optimistic && batch.exchanges.iter().zip(&receipt.exchanges).any(is_unchecked) {
        return Err(Failure::Conflict);
    }

    let due_limits = if let Some(answer) = due_limits { unit.db.rows(answer).await? } else { Vec::new() };
    let takers =
        Vec::from_iter(saved.iter().filter(|it| it.permits.as_ref().is_some_and(|it| it.takes)).map(|it| it.id));
    receipt.taken = permits::serve(unit, due_limits, &takers).await?;
    audit::add_for_batch(unit, receipt);
    let outdated = take_work(unit, &mut applied).await?;
    if let Some(host) = batch.host.filter(|_| batch.renew_lease) {
        unit.db.send(statements::hosts::renew(host));
    }
    Ok((applied, outdated))
}

/// Gives the checkpoints whose instances the host holds at their revisions.
fn save<'a, B: Backend>(unit: &mut Unit<'a, B>, deferred: &[(Uuid, Deferral)]) -> Vec<&'a Checkpoint> {
    let (batch, mut saved) = (unit.batch, Vec::new());
    for checkpoint in batch.checkpoints.iter().filter(|it| deferred.iter().all(|(id, _)| *id != it.id)) {
        let entry = unit.entry(checkpoint.id).filter(|entry| entry.record.is_held_at(batch.host, checkpoint.revision));
        if let Some(entry) = entry {
            entry.checkpoint = Some(checkpoint);
            unit.transition(checkpoint.id, Input::Save(checkpoint), Facts::default());
            saved.push(checkpoint);
        }
    }
    saved
}

/// Gives the status that came of each of the batch's checkpoints, or `None` if it was not saved.
async fn move_on<'a, B: Backend>(
    unit: &mut Unit<'a, B>,
    saved: &[&'a Checkpoint],
) -> Outcome<Vec<Option<crate::Status>>> {
    let (mut saved, mut statuses) = (saved.iter().peekable(), Vec::new());
    for checkpoint in &unit.batch.checkpoints {
        if saved.next_if(|it| std::ptr::eq(**it, checkpoint)).is_none() {
            statuses.push(None);
            continue;
        }
        if checkpoint.next == Next::LeaveToNewer {
            newer_hosts::leave_instance(unit, checkpoint.id).await?;
        }
        if !matches!(checkpoint.next, Next::Hold(_)) {
            messages::apply(unit, checkpoint.id, Input::Move(&checkpoint.next)).await?;
        }
        statuses.push(unit.entries.get(&checkpoint.id).map(|entry| entry.record.progress.status));
    }
    messages::carry(unit).await.map(|()| statuses)
}

/// Adoptions, claims, and the poll. Gives the instances that the poll shows other batches to have changed.
async fn take_work<B: Backend>(unit: &mut Unit<'_, B>, applied: &mut Applied) -> Outcome<Vec<Uuid>> {
    let (batch, Applied { receipt, claimed, .. }) = (unit.batch, applied);
    let host = batch.host.unwrap_or_default();
    let adopted = queue::adopt(unit, host, &batch.adoptions).await?;
    let lanes =
        if batch.claims.is_empty() && batch.queue_poll.is_none() { None } else { Some(Lanes::read(unit).await?) };
    let taken = if let Some(lanes) = &lanes { lanes.claim(unit, host, &batch.claims).await? } else { Vec::new() };
    messages::carry(unit).await?;
    let mut describe = |id| {
        let (seq, instance) = queue::claimed(unit, id)?;
        claimed.insert(id, seq);
        Some(instance)
    };
    receipt.adoptions = adopted.into_iter().map(|id| describe(id?)).collect();
    receipt.claims = taken.into_iter().map(|ids| ids.into_iter().filter_map(&mut describe).collect()).collect();
    let Some((lanes, depth)) = lanes.zip(batch.queue_poll) else { return Ok(Vec::new()) };
    unit.write().await?;
    let untold = Untold::ask(unit, host);
    let mut poll = lanes.poll(unit, depth).await?;
    let outdated = untold.tell(unit, &mut poll).await?;
    receipt.queue_poll = Some(poll);
    Ok(outdated)
}

async fn finish<B: Backend>(unit: &mut Unit<'_, B>, mut applied: Applied) -> Outcome<Applied> {
    attempts::write(unit, Which::All).await?;
    (applied.receipt.cancelled, applied.receipt.has_admitted) =
        (std::mem::take(&mut unit.cancelled), unit.has_admitted);
    applied.receipt.runner_work = std::mem::take(&mut unit.runner_work);
    applied.receipt.observations = std::mem::take(&mut unit.observations);
    applied.receipt.observations.sort_by_key(|observation| observation.id);
    unit.write().await?;
    hosts::store_notifications(unit);
    if B::IS_SERVER {
        applied.needs_latest_commits =
            unit.entries.len() > 1 || unit.locks.has_more_than(unit.batch.host.map(Lock::Host));
        applied.wakes = unit.wakes.iter().copied().filter(|host| Some(*host) != unit.batch.host).collect();
        applied.wakes_all = unit.wakes_all && unit.context().await?.has_peers;
        // A batch that writes nothing needs no flush, and is as good as never sent.
        let marked = unit.batch.host.zip(unit.batch.number).filter(|_| unit.db.has_written());
        unit.db.send_all(marked.map(|(host, number)| statements::hosts::mark_batch(host, number)));
    }
    let next_job = unit.db.send(statements::schedules::next_job());
    let (due_at, highest_trigger) = match unit.db.finish().await {
        Ok(()) => unit.db.one(next_job).await?,
        Err(Failure::Store(StoreError::InDoubt(cause))) => {
            applied.doubt = Some(cause.to_string());
            // What is pending is not known, so the host must look.
            (None, Some(Priority::High))
        }
        Err(failure) => return Err(failure),
    };
    applied.receipt.next_job = highest_trigger.map(|_| 0).or(due_at);
    applied.receipt.has_high_triggers = highest_trigger == Some(Priority::High);
    Ok(applied)
}

/// Adds the inputs, snapshots and messages of what a batch has claimed. These can be large, so they are read after the commit.
/// An instance that another host has taken over since is still given. Its checkpoints will be refused.
pub(crate) async fn read_bodies<B: Backend>(backend: &mut B, applied: &mut Applied) -> Outcome<()> {
    let (Applied { receipt, claimed, .. }, mut db) = (applied, Pipeline::new(backend));
    if claimed.is_empty() {
        return Ok(());
    }
    let all: Vec<&mut Claimed> =
        receipt.claims.iter_mut().flatten().chain(receipt.adoptions.iter_mut().flatten()).collect();
    let seqs = Vec::from_iter(all.iter().map(|instance| claimed.get(&instance.id).copied().unwrap_or_default()));
    let bodies = db.send_all(seqs.iter().copied().map(instances::body));
    let (parts, mut gone) = (db.send_all(seqs.iter().copied().map(instances::parts)), BTreeSet::new());
    let inboxes =
        all.iter().zip(seqs).map(|(instance, seq)| instance.has_messages.then(|| inbox::ask_if_small(&mut db, seq)));
    let inboxes = Vec::from_iter(inboxes);
    db.finish().await?;
    for ((instance, inbox), (body, parts)) in all.into_iter().zip(inboxes).zip(bodies.into_iter().zip(parts)) {
        if let Some(answer) = inbox {
            instance.messages = inbox::complete_inbox(db.rows(answer).await?);
        }
        let Some(body) = db.first(body).await? else {
            gone.insert(instance.id);
            continue;
        };
        (instance.definition, instance.input, instance.snapshot) = (body.digest, body.input, body.snapshot);
        (instance.lineage.depth, instance.parts) = (body.depth, db.rows(parts).await?);
    }
    receipt.claims.iter_mut().for_each(|claim| claim.retain(|instance| !gone.contains(&instance.id)));
    receipt.adoptions.iter_mut().for_each(|adoption| _ = adoption.take_if(|instance| gone.contains(&instance.id)));
    Ok(())
}

/// Tells whether a host's batch was committed. If it was not, it now never will be.
pub(crate) async fn resolve_doubt<B: Backend>(backend: &mut B, host: HostId, number: i64) -> Outcome<bool> {
    let mut db = Pipeline::new(backend);
    Lock::Host(host).wait(Mode::Exclusive, &mut db);
    let last = db.send(statements::hosts::give_up_batch(host, number));
    db.finish().await?;
    Ok(db.first(last).await?.ok_or(StoreError::LeaseLost)? == number)
}
