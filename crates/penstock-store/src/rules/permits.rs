//! Serves the lines of the limits that a batch has touched: gives new permits their places, grants, and lets hosts take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::attempts::{self, Which};
use super::limits::{MAX_SKEW, RESERVATION, adjust, grant_time};
use super::locks::{Lock, Mode};
use super::record::{HELD, UNPLACED};
use super::transition::{Facts, Input};
use super::unit::Unit;
use crate::rows::statements::attempts::count_waiting_under;
use crate::rows::statements::limits::{self, LimitRow, PermitRow, Usage};
use crate::rows::{Answer, Backend, Call, Outcome};
use crate::{Budget, NotificationKind, Priority, key_bounds, limit_of_key};

/// How many keys of limits one maintenance serves because their time has come.
const DUE_KEYS: usize = 64;

/// Limits and their keys, each with the instances of the batch that have business with it.
type Concerned = BTreeMap<Arc<str>, BTreeSet<Uuid>>;

/// Those of which some instance's permits have changed.
fn touched<B>(unit: &Unit<'_, B>) -> Concerned {
    // An instance's permits are in the order of their numbers.
    let lacks = |all: &[PermitRow], permit: &PermitRow| {
        !all.binary_search_by_key(&permit.number, |it| it.number).is_ok_and(|at| all[at] == *permit)
    };
    let mut names = Concerned::new();
    for (id, entry) in unit.entries.iter().filter(|(_, entry)| entry.record.permits != entry.stored_permits) {
        let (new, old) = (&entry.record.permits, &entry.stored_permits);
        for permit in new.iter().filter(|it| lacks(old, it)).chain(old.iter().filter(|it| lacks(new, it))) {
            names.entry(permit.name.clone()).or_default().insert(*id);
        }
    }
    names
}

/// `takers` have workers, and take their permits that are granted. Gives the numbers of those.
pub(super) async fn serve<B: Backend>(
    unit: &mut Unit<'_, B>,
    mut due: Vec<Arc<str>>,
    takers: &[Uuid],
) -> Outcome<Vec<(Uuid, u64)>> {
    let mut names = touched(unit);
    attempts::write(unit, Which::All).await?;
    due.extend(unit.handed_out.iter().cloned());
    if unit.batch.maintenance {
        due.extend(due_keys(unit).await?);
    }
    for name in due.into_iter().chain(unit.batch.adjustments.iter().map(|(name, _)| name.as_str().into())) {
        names.entry(name).or_default();
    }
    for record in takers.iter().filter_map(|id| unit.record(*id)) {
        for permit in record.permits.iter().filter(|permit| !permit.is_held()) {
            names.entry(permit.name.clone()).or_default().insert(record.identity.id);
        }
    }
    // Whole limits go first, so that their keys are served by the rules that this batch sets.
    let (keys, whole): (Concerned, Concerned) = names.into_iter().partition(|(name, _)| limit_of_key(name).is_some());
    let mut taken = Vec::new();
    for (name, instances) in whole {
        unit.write().await?;
        taken.extend(Line { unit, name: &name, instances }.serve(takers).await?);
    }
    if !keys.is_empty() {
        taken.extend(Box::pin(serve_keys(unit, keys, takers)).await?);
    }
    for id in takers {
        if unit.record(*id).is_some_and(|record| !record.permits.iter().any(PermitRow::is_granted)) {
            unit.notifications.remove(&(*id, Some(NotificationKind::Granted)));
        }
    }
    taken.sort_by_cached_key(|(id, number)| (takers.iter().position(|taker| taker == id), *number));
    Ok(taken)
}

/// All the keys are read in one round trip. Only one at which permits must wait needs more.
async fn serve_keys<B: Backend>(unit: &mut Unit<'_, B>, keys: Concerned, takers: &[Uuid]) -> Outcome<Vec<(Uuid, u64)>> {
    unit.write().await?;
    let ask = |(name, instances): (Arc<str>, _)| {
        let mut line = Line { unit, name: &name, instances };
        let limit = line.lock_and_ask();
        line.write();
        let (usage, calls) = (line.usage(), count_waiting_under(&name, Priority::Low, 1));
        let (instances, usage, calls) = (line.instances, unit.db.send(usage), unit.db.send(calls));
        (name, instances, limit, usage, calls)
    };
    let (asked, mut taken, mut crowded) = (Vec::from_iter(keys.into_iter().map(ask)), Vec::new(), Vec::new());
    for (name, instances, limit, usage, calls) in asked {
        let (limit, usage) = (unit.db.first(limit).await?.unwrap_or_default(), unit.db.one(usage).await?);
        let has_waiters = usage.waiting_level.is_some() || unit.db.one(calls).await? > 0 && limit.burst().is_some();
        let mut line = Line { unit, name: &name, instances };
        match if has_waiters { None } else { line.serve_unopposed(limit, usage, takers) } {
            Some(permits) => taken.extend(permits),
            None => crowded.push((line.instances, name)),
        }
    }
    for (instances, name) in crowded {
        unit.write().await?;
        taken.extend(Line { unit, name: &name, instances }.serve(takers).await?);
    }
    Ok(taken)
}

/// Those that may have room for a waiter, and those whose rates a clock that was ahead has charged.
async fn due_keys<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<Vec<Arc<str>>> {
    let (most, now) = (if unit.batch.is_urgent { DUE_KEYS / 8 } else { DUE_KEYS }, unit.now);
    let mut budget = Budget::new(most, unit.batch.weights);
    let ahead = unit.db.send(limits::keys_served_after(now.saturating_add(MAX_SKEW), most));
    let calls = Priority::ALL.map(|level| limits::due_keys(level, now, budget.allowance(level)));
    let (by_level, mut due) = (unit.db.read_each(calls.into()).await?, unit.db.rows(ahead).await?);
    for (level, mut names) in Priority::ALL.into_iter().zip(by_level) {
        names.truncate(budget.allowance(level));
        budget.spend(names.len());
        due.extend(names);
    }
    Ok(due)
}

/// For a host that leaves: its permits go back, and the next maintenance of any host grants others.
pub(super) async fn return_only<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<()> {
    for (name, instances) in touched(unit) {
        let mut line = Line { unit, name: &name, instances };
        let limit = line.lock_and_read().await?;
        line.write();
        // A key that has no waiter after all is put right by that maintenance.
        if let Some(limit) = limit {
            line.put(&LimitRow { grant_at: Some(0), ..limit }, Some(Priority::High));
        }
    }
    Ok(())
}

/// The line of a limit, or of one of its keys.
struct Line<'u, 'a, B> {
    unit: &'u mut Unit<'a, B>,
    name: &'u str,
    /// Those whose permits here may change.
    instances: BTreeSet<Uuid>,
}

impl<B: Backend> Line<'_, '_, B> {
    async fn serve(&mut self, takers: &[Uuid]) -> Outcome<Vec<(Uuid, u64)>> {
        let (batch, name) = (self.unit.batch, self.name);
        let adjustments = Vec::from_iter(batch.adjustments.iter().filter(|it| it.0 == name).map(|it| it.1));
        let is_key = limit_of_key(name).is_some();
        if adjustments.is_empty()
            && !is_key
            && let Some(taken) = self.serve_at_once(takers).await?
        {
            return Ok(taken);
        }
        let stored = self.lock_and_read().await?;
        let mut limit = stored.clone();
        adjustments.iter().for_each(|adjustment| adjust(&mut limit, *adjustment));
        self.unit.wakes_all |= limit != stored;
        if let Some((old, new)) = stored.as_ref().zip(limit.as_ref()).filter(|(old, new)| old != new) {
            let [after, before] = key_bounds(name);
            self.unit.db.send(limits::wake_keys(&after, &before, new.gap() - old.gap()));
        }
        self.write();
        self.give_turns().await?;
        let Some(mut limit) = limit else {
            self.write();
            return Ok(Vec::new());
        };
        limit.correct_pace(self.unit.now);
        if self.unit.handed_out.remove(name) {
            limit.charge_late(self.unit.now);
        }
        let usage = self.grant(&mut limit).await?;
        let (granted, mut waiting_level) = (self.granted_to(takers), usage.waiting_level);
        let taken = self.take(&mut limit, usage, &granted);
        if !granted.is_empty() {
            waiting_level = self.grant(&mut limit).await?.waiting_level;
        }
        self.write();
        if is_key || Some(&limit) != stored.as_ref() {
            self.put(&limit, waiting_level);
        }
        Ok(taken)
    }

    fn lock_and_ask(&mut self) -> Answer<LimitRow> {
        let Some(limit) = limit_of_key(self.name) else {
            self.unit.lock(Lock::Limit(self.name), Mode::Exclusive);
            return self.unit.db.send(limits::get(self.name));
        };
        self.unit.lock(Lock::LimitKey(self.name), Mode::Exclusive);
        self.unit.lock(Lock::Limit(limit), Mode::Shared);
        self.unit.db.send(limits::get_key(limit, self.name))
    }

    async fn lock_and_read(&mut self) -> Outcome<Option<LimitRow>> {
        let answer = self.lock_and_ask();
        // A limit is pruned only while it has no rule, so a key of one that is gone has none.
        Ok(self.unit.db.first(answer).await?.or_else(|| limit_of_key(self.name).map(|_| LimitRow::default())))
    }

    /// For a key at which nothing waits. `None`, with nothing changed, unless there is room for all that is asked of it.
    fn serve_unopposed(&mut self, mut limit: LimitRow, usage: Usage, takers: &[Uuid]) -> Option<Vec<(Uuid, u64)>> {
        let (now, unplaced) = (self.unit.now, self.unplaced());
        limit.correct_pace(now);
        if self.unit.handed_out.contains(self.name) {
            limit.charge_late(now);
        }
        let has_room = limit.room(usage.held, now) >= usage.granted + unplaced.len() as i64;
        let asks_nothing = unplaced.is_empty() && usage.granted == 0;
        if !(has_room || asks_nothing) || unplaced.iter().any(|(_, permit)| permit.granted_at.is_some()) {
            return None;
        }
        let taken = self.grant_and_take(&mut limit, usage, unplaced, takers);
        limit.grant_at = None;
        self.put(&limit, None);
        Some(taken)
    }

    /// A key has a row only while it has waiters, or its rate is spent.
    fn put(&mut self, limit: &LimitRow, waiting_level: Option<Priority>) {
        let (name, now) = (self.name, self.unit.now);
        self.unit.db.send(match limit_of_key(name) {
            None => limits::put(name, limit),
            Some(_) if waiting_level.is_none() && limit.paced_to <= now => limits::delete_key(name),
            Some(_) => limits::put_key(name, limit, waiting_level, now),
        });
    }

    /// Whether a key's calls of this level or above wait for a runner with their permits. More permits would let them all
    /// start at once.
    async fn waits_for_runners(&mut self, limit: &LimitRow, level: Priority) -> Outcome<bool> {
        let Some(burst) = limit.burst().filter(|_| limit_of_key(self.name).is_some()) else { return Ok(false) };
        Ok(self.unit.db.read_one(count_waiting_under(self.name, level, burst)).await? >= burst)
    }

    /// While the limit is far from full, every permit is granted as it is asked for, and hosts do not wait for each other.
    async fn serve_at_once(&mut self, takers: &[Uuid]) -> Outcome<Option<Vec<(Uuid, u64)>>> {
        self.unit.lock(Lock::Limit(self.name), Mode::Shared);
        let (limit, usage) = (self.unit.db.send(limits::get(self.name)), self.unit.db.send(self.usage()));
        let (limit, usage) = (self.unit.db.first(limit).await?, self.unit.db.one(usage).await?);
        let unplaced = self.unplaced();
        let asked = unplaced.len() + self.granted_to(takers).len();
        let Some(mut limit) = limit.filter(|limit| limit.is_far_from_full(&usage, asked)) else { return Ok(None) };
        Ok(Some(self.grant_and_take(&mut limit, usage, unplaced, takers)))
    }

    /// There must be room for all of `unplaced`.
    fn grant_and_take(
        &mut self,
        limit: &mut LimitRow,
        usage: Usage,
        unplaced: Vec<(Uuid, PermitRow)>,
        takers: &[Uuid],
    ) -> Vec<(Uuid, u64)> {
        for (id, permit) in unplaced {
            self.change(id, permit.number, |permit| permit.place = 0);
            if permit.granted_at.is_none() {
                let at = grant_time(permit.priority, self.unit.now);
                self.unit.transition(id, Input::Granted { number: permit.number, at }, Facts::default());
            }
        }
        let taken = self.take(limit, usage, &self.granted_to(takers));
        self.write();
        taken
    }

    fn usage(&self) -> Call<Usage> {
        limits::usage(self.name, self.unit.now - RESERVATION, HELD)
    }

    fn change(&mut self, id: Uuid, number: u64, change: impl FnOnce(&mut PermitRow)) {
        if let Some(permit) =
            self.unit.entry(id).and_then(|it| it.record.permits.iter_mut().find(|it| it.number == number))
        {
            change(permit);
        }
    }

    /// In the order in which their instances were started.
    fn unplaced(&self) -> Vec<(Uuid, PermitRow)> {
        let mut records = Vec::from_iter(self.instances.iter().filter_map(|id| self.unit.record(*id)));
        records.sort_by_key(|record| record.identity.seq);
        let permits = records.into_iter().flat_map(|it| it.permits.iter().map(|permit| (it.identity.id, permit)));
        permits
            .filter(|(_, it)| *it.name == *self.name && it.place == UNPLACED)
            .map(|(id, it)| (id, it.clone()))
            .collect()
    }

    fn granted_to(&self, takers: &[Uuid]) -> Vec<(Uuid, PermitRow)> {
        let records = takers.iter().filter(|id| self.instances.contains(id)).filter_map(|id| self.unit.record(*id));
        let permits = records.flat_map(|it| it.permits.iter().map(|permit| (it.identity.id, permit)));
        permits.filter(|(_, it)| *it.name == *self.name && it.is_granted()).map(|(id, it)| (id, it.clone())).collect()
    }

    /// Writes the permits that have changed and have their places.
    fn write(&mut self) {
        let (Unit { entries, db, .. }, name) = (&mut *self.unit, self.name);
        for id in &self.instances {
            let Some(entry) = entries.get_mut(id) else { continue };
            let (identity, permits) = (&entry.record.identity, &entry.record.permits);
            let is_gone = |old: &mut PermitRow| {
                *old.name == *name && permits.iter().all(|new| (new.number, &new.name) != (old.number, &old.name))
            };
            db.send_all(
                entry
                    .stored_permits
                    .extract_if(.., is_gone)
                    .map(|old| limits::delete_permit(identity.seq, name, old.number)),
            );
            for permit in permits.iter().filter(|it| *it.name == *name && it.place != UNPLACED) {
                match entry.stored_permits.binary_search_by_key(&permit.number, |old| old.number) {
                    Ok(at) if entry.stored_permits[at] == *permit => continue,
                    Ok(at) => entry.stored_permits[at] = permit.clone(),
                    Err(at) => entry.stored_permits.insert(at, permit.clone()),
                }
                db.send(limits::put_permit(identity.seq, permit, identity.fairness.as_deref().unwrap_or_default()));
            }
        }
    }

    /// Gives each new permit the round after its key's last, or after the one that is being served.
    async fn give_turns(&mut self) -> Outcome<()> {
        let unplaced = self.unplaced();
        if unplaced.is_empty() {
            return Ok(());
        }
        let key_of = |(id, permit): &(Uuid, PermitRow)| {
            (
                self.unit.record(*id).and_then(|it| it.identity.fairness.clone()).unwrap_or_default(),
                permit.priority as usize,
            )
        };
        let keys = Vec::from_iter(unplaced.iter().map(key_of));
        let distinct = BTreeSet::from_iter(keys.iter().cloned());
        let call = |(key, level): &(Arc<str>, usize)| limits::last_place_of_key(self.name, key, Priority::ALL[*level]);
        let answers = self.unit.db.send_all(distinct.iter().map(call));
        let heads =
            self.unit.db.read_each(Priority::ALL.map(|level| limits::waiters(self.name, level, 1)).into()).await?;
        let mut rounds = Vec::from_iter(heads.iter().map(|head| head.first().map(|(place, ..)| *place)));
        let mut last_places = BTreeMap::new();
        for (key, answer) in distinct.into_iter().zip(answers) {
            last_places.insert(key, self.unit.db.first(answer).await?.unwrap_or(0));
        }
        for ((id, permit), key) in unplaced.into_iter().zip(keys) {
            let (round, last) = (&mut rounds[key.1], last_places.entry(key).or_default());
            let place = round.unwrap_or(0).max(*last) + self.unit.record(id).map_or(1, |it| it.identity.stride());
            if permit.granted_at.is_none() {
                (*last, *round) = (place, round.or(Some(place)));
            }
            self.change(id, permit.number, |permit| permit.place = place);
        }
        Ok(())
    }

    /// Grants as many permits as there is room for, and gives the usage after that.
    async fn grant(&mut self, limit: &mut LimitRow) -> Outcome<Usage> {
        self.write();
        let (now, usage) = (self.unit.now, self.usage());
        let mut usage = self.unit.db.read_one(usage).await?;
        if let Some(level) = usage.waiting_level
            && self.waits_for_runners(limit, level).await?
        {
            limit.grant_at = None;
            return Ok(usage);
        }
        if let count @ 1.. = limit.grantable(&usage, now)
            && usage.waiting_level.is_some()
        {
            let calls = Priority::ALL.map(|level| limits::waiters(self.name, level, count + 1));
            let mut lines = Vec::from_iter(self.unit.db.read_each(calls.into()).await?.into_iter().map(Vec::into_iter));
            let levels = limit.choose(std::array::from_fn(|level| lines[level].len()), count, self.unit.batch.weights);
            let chosen =
                Vec::from_iter(levels.into_iter().filter_map(|level| Some((level, lines[level as usize].next()?))));
            self.unit.load_at(chosen.iter().map(|(_, (_, seq, _))| *seq).collect()).await?;
            for (level, (_, seq, number)) in chosen {
                let (Some(record), at) = (self.unit.record_at(seq), grant_time(level, now)) else { continue };
                let id = record.identity.id;
                self.instances.insert(id);
                self.unit.transition(id, Input::Granted { number, at }, Facts::default());
                usage.reserved += 1;
                usage.reserved_for_high += i64::from(level == Priority::High);
                usage.first_reserved_at = Some(usage.first_reserved_at.unwrap_or(at).min(at));
            }
            usage.waiting_level = Priority::ALL.into_iter().find(|level| lines[*level as usize].len() > 0);
        }
        limit.grant_at = limit.next_grant(&usage, now);
        Ok(usage)
    }

    /// Gives the granted permits for which there is still room. The others go back to their places.
    fn take(&mut self, limit: &mut LimitRow, mut usage: Usage, granted: &[(Uuid, PermitRow)]) -> Vec<(Uuid, u64)> {
        let (now, mut taken) = (self.unit.now, Vec::new());
        for (id, permit) in granted {
            let is_high = permit.priority == Priority::High;
            usage.reserved_for_high -= i64::from(is_high && permit.granted_at > Some(now - RESERVATION));
            let has_room = limit.room(usage.held, now) > if is_high { 0 } else { usage.reserved_for_high.max(0) };
            self.change(*id, permit.number, |permit| permit.granted_at = has_room.then_some(HELD));
            if has_room {
                usage.held += 1;
                limit.charge(now);
                taken.push((*id, permit.number));
            }
        }
        taken
    }
}
