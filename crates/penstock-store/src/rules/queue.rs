//! Fires timers, claims instances for a host, and tells it what else waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::inbox;
use super::record::Record;
use super::transition::{Facts, Input, is_suspect};
use super::unit::Unit;
use crate::rows::statements::queue::{self, Heads, LaneKey};
use crate::rows::statements::{Seq, hosts, instances};
use crate::rows::{Backend, Outcome};
use crate::{Claim, Claimed, HostId, Line, Lineage, Micros, Priority, QueuePoll};

/// How many rows of a lane a claim passes over because other hosts are claiming them.
pub(super) const SKIPPED_ROWS: usize = 4096;

/// Only so many, so that a backlog after downtime does not hold up other changes.
pub(super) async fn fire_timers<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<()> {
    unit.write().await?;
    let (mut budget, now, mut due) = (unit.batch.budget(), unit.now, Vec::new());
    let calls = Priority::ALL.map(|level| queue::lock_due_timers(level, now, budget.allowance(level)));
    for (level, mut seqs) in Priority::ALL.into_iter().zip(unit.db.read_each(calls.into()).await?) {
        let allowance = budget.allowance(level);
        seqs.truncate(allowance);
        if allowance > 0 && seqs.len() == allowance {
            seqs = shared_among_namespaces(unit, level, allowance).await?.unwrap_or(seqs);
        }
        budget.spend(seqs.len());
        due.extend(seqs);
    }
    unit.load_at(due.clone()).await?;
    for seq in due {
        if let Some(record) = unit.record_at(seq).filter(|record| record.timer.is_some_and(|at| at <= now)) {
            unit.transition(record.identity.id, Input::TimerDue, Facts::default());
        }
    }
    Ok(())
}

/// For a level that has more due timers than a batch fires. `None` if they are all of one namespace.
async fn shared_among_namespaces<B: Backend>(
    unit: &mut Unit<'_, B>,
    level: Priority,
    allowance: usize,
) -> Outcome<Option<Vec<Seq>>> {
    let (now, due) = (unit.now, unit.db.read(queue::needs_with_due_timers(level, unit.now)).await?);
    if due.windows(2).all(|pair| pair[0].1 == pair[1].1) {
        return Ok(None);
    }
    let mut sets = BTreeMap::<_, usize>::new();
    due.iter().for_each(|(_, namespace)| *sets.entry(namespace).or_default() += 1);
    // A namespace may have several sets of needs, which then divide its share.
    let share = |namespace| allowance.div_ceil(sets.len() * sets.get(namespace).unwrap_or(&1));
    let calls =
        due.iter().map(|(needs, namespace)| queue::lock_due_timers_of(*needs, level, now, share(namespace))).collect();
    Ok(Some(unit.db.read_each(calls).await?.concat()))
}

/// Takes these instances out of turn, if the host can run them and no host holds them.
pub(super) async fn adopt<B: Backend>(
    unit: &mut Unit<'_, B>,
    host: HostId,
    ids: &[Uuid],
) -> Outcome<Vec<Option<Uuid>>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    unit.write().await?;
    let calls = ids.iter().map(|id| instances::free_with_needs_met(*id, host)).collect();
    let free = unit.db.read_each(calls).await?;
    unit.load_at(free.concat()).await?;
    deliver_owed_to_free(unit, free.concat()).await?;
    let mut take = |seq: Seq| {
        let id = unit.record_at(seq).filter(|record| record.is_free())?.identity.id;
        unit.transition(id, Input::Claim { host, is_demoted: false }, Facts::default());
        Some(id)
    };
    Ok(free.into_iter().map(|seq| take(*seq.first()?)).collect())
}

/// Another host may have claimed or stopped an instance between its being found and its lock.
async fn deliver_owed_to_free<B: Backend>(unit: &mut Unit<'_, B>, mut seqs: Vec<Seq>) -> Outcome<()> {
    seqs.retain(|seq| unit.record_at(*seq).is_some_and(Record::is_free));
    inbox::deliver_owed(unit, &seqs).await
}

/// A lane that is not empty and that a host can run, as that host sees it.
struct Lane {
    key: LaneKey,
    namespace: Arc<str>,
    /// The level at which the host finds it.
    level: Priority,
    is_demoted: bool,
    /// For how long another host keeps its instances.
    kept_for: Option<Micros>,
}

impl Lane {
    /// The rows that were queued by then are free to take.
    fn free_until(&self, now: Micros) -> Micros {
        self.kept_for.map_or(Micros::MAX, |span| now - span)
    }
}

/// Merges the heads of several namespaces, one from each in turn. `turn` tells which begins.
fn in_turns<T: Ord>(mut namespaces: Vec<Vec<T>>, turn: usize) -> Vec<T> {
    namespaces.retain(|heads| !heads.is_empty());
    let first = turn.checked_rem(namespaces.len()).unwrap_or(0);
    namespaces.rotate_left(first);
    let mut merged = Vec::new();
    for mut heads in namespaces {
        heads.sort_unstable();
        merged.extend(heads.into_iter().enumerate());
    }
    merged.sort_by_key(|(round, _)| *round);
    merged.into_iter().map(|(_, head)| head).collect()
}

/// The part of the queue that one host can run.
pub(super) struct Lanes(Vec<Lane>);

impl Lanes {
    pub async fn read<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<Self> {
        unit.write().await?;
        let host = unit.batch.host;
        let (lanes, delegation) = (unit.db.send(queue::lanes(host)), unit.db.send(queue::delegation(host)));
        let (takes_oldest, demotes) = unit.db.first(delegation).await?.unwrap_or_default();
        let seen = |lane: queue::Lane| {
            let is_delegated = lane.key.home != 0 && Some(lane.key.home) != host;
            let level = if is_delegated && takes_oldest { Priority::Medium } else { lane.key.priority };
            Lane {
                key: lane.key,
                namespace: lane.namespace,
                level,
                is_demoted: is_delegated && demotes,
                kept_for: lane.kept_for.filter(|_| is_delegated),
            }
        };
        Ok(Self(unit.db.rows(lanes).await?.into_iter().filter(|lane| lane.is_runnable).map(seen).collect()))
    }

    pub async fn claim<B: Backend>(
        &self,
        unit: &mut Unit<'_, B>,
        host: HostId,
        claims: &[Claim],
    ) -> Outcome<Vec<Vec<Uuid>>> {
        let wanted = |level, line| {
            claims.iter().filter(|it| (it.priority, it.line) == (level, line)).map(|it| it.count).sum::<usize>()
        };
        let mut asked = Vec::new();
        for lane in &self.0 {
            let most @ 1.. = wanted(lane.level, lane.key.line) else { continue };
            let window = if lane.kept_for.is_some() { most } else { most.saturating_add(SKIPPED_ROWS) };
            asked.push((lane, unit.db.send(queue::lock_heads(&lane.key, lane.free_until(unit.now), window, most))));
        }
        let mut lines = BTreeMap::<_, BTreeMap<&str, Vec<_>>>::new();
        for (lane, answer) in asked {
            let heads = unit.db.rows(answer).await?.into_iter().map(|(place, seq)| (place, seq, lane.is_demoted));
            let line = lines.entry((lane.level as usize, lane.key.line as usize)).or_default();
            line.entry(&lane.namespace).or_default().extend(heads);
        }
        let in_order = |((level, line), heads): ((usize, usize), BTreeMap<_, _>)| {
            ((level, line), in_turns(heads.into_values().collect(), unit.batch.claimed_before[level][line]))
        };
        let mut lines = BTreeMap::from_iter(lines.into_iter().map(in_order));
        let mut heads_of = |claim: &Claim| {
            let line = lines.entry((claim.priority as usize, claim.line as usize)).or_default();
            Vec::from_iter(line.drain(..claim.count.min(line.len())))
        };
        let chosen = Vec::from_iter(claims.iter().map(&mut heads_of));
        let seqs = Vec::from_iter(chosen.iter().flatten().map(|(_, seq, _)| *seq));
        unit.load_at(seqs.clone()).await?;
        deliver_owed_to_free(unit, seqs).await?;
        // Another host may have claimed one between the read of its lane and its lock.
        let mut take = |(_, seq, is_demoted)| {
            let id = unit.record_at(seq).filter(|record| record.queued.is_some())?.identity.id;
            unit.transition(id, Input::Claim { host, is_demoted }, Facts::default());
            Some(id)
        };
        Ok(chosen.into_iter().map(|heads| heads.into_iter().filter_map(&mut take).collect()).collect())
    }

    /// It counts each line up to `depth`.
    pub async fn poll<B: Backend>(&self, unit: &mut Unit<'_, B>, depth: usize) -> Outcome<QueuePoll> {
        unit.write().await?;
        let now = unit.now;
        let answers =
            unit.db.send_all(self.0.iter().map(|lane| queue::heads(&lane.key, lane.free_until(now), depth.max(1))));
        let (outlook, leases) = (unit.db.send(queue::outlook(crate::format())), unit.db.send(hosts::leases()));
        let (outlook, leases) = (unit.db.one(outlook).await?, unit.db.rows(leases).await?);
        let others = leases.iter().filter(|lease| Some(lease.host) != unit.batch.host);
        let mut poll = QueuePoll {
            next_timer: outlook.next_timer,
            next_grant: outlook.next_grant,
            next_lapse: others.map(|lease| Duration::from_micros(lease.left.max(0).unsigned_abs())).min(),
            is_behind: outlook.has_deliveries,
            catalog: outlook.catalog,
            has_runners: outlook.has_runners,
            ..QueuePoll::default()
        };
        let earliest = |known: Option<Micros>, new: Option<Micros>| known.into_iter().chain(new).min();
        for (lane, answer) in self.0.iter().zip(answers) {
            let (Heads { free, first_free_place, oldest }, level) = (unit.db.one(answer).await?, lane.level as usize);
            let count = &mut poll.backlog[level][lane.key.line as usize];
            *count = depth.min(*count + free);
            if free == 0 {
                poll.next_delegation =
                    earliest(poll.next_delegation, oldest.zip(lane.kept_for).map(|(at, span)| at + span));
            } else if lane.key.line == Line::Resumed {
                poll.resumed_since[level] = earliest(poll.resumed_since[level], first_free_place);
                poll.resuming[level].insert(lane.namespace.clone());
            }
        }
        Ok(poll)
    }
}

/// What the record has of an instance that has been claimed, with its row number. [`super::read_bodies`] adds the rest.
pub(super) fn claimed<B: Backend>(unit: &Unit<'_, B>, id: Uuid) -> Option<(Seq, Claimed)> {
    let record = unit.record(id)?;
    let (identity, progress, run) = (&record.identity, &record.progress, record.run.as_ref()?);
    let lineage = Lineage {
        parent: identity.parent,
        is_awaited: progress.is_awaited,
        is_quiet: identity.is_quiet,
        fairness_key: identity.fairness.as_deref().map(str::to_owned),
        fairness_weight: identity.fairness_weight,
        trace: identity.trace.as_deref().map(str::to_owned),
        retried_at: progress.retried_at,
        origin: progress.origin.as_deref().map(str::to_owned),
        ..Lineage::default()
    };
    let (definition, input, snapshot, parts) = Default::default();
    let claimed = Claimed {
        id,
        revision: run.revision,
        definition,
        priority: progress.priority,
        input,
        snapshot,
        parts,
        has_messages: record.newest_message > 0,
        messages: None,
        lineage,
        is_cancelling: run.cancelling,
        has_migration: run.migration.is_some(),
        is_suspect: is_suspect(run),
        permits: record.permits.iter().map(|permit| (permit.number, permit.is_held())).collect(),
    };
    Some((identity.seq, claimed))
}
