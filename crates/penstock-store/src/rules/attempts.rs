//! Gives attempts their places in line, and writes the difference between them and their rows.
//!
//! They are written apart from the rest of a record. So one that is handed out in the batch that makes it never joins a line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::record::UNPLACED;
use super::transition::is_suspect_attempt;
use super::unit::Unit;
use super::writing::Entry;
use crate::rows::statements::attempts::{self, AttemptRow, LineKey};
use crate::rows::{Backend, Outcome, Writes};
use crate::{AttemptCall, AttemptStatus, HandOut, Observed, RunnerWork, limit_of_key};

impl AttemptRow {
    /// The one that it is in, if it waits.
    pub fn line(&self) -> Option<LineKey> {
        (self.status == AttemptStatus::Waiting).then(|| LineKey {
            pool: self.pool.clone(),
            // A line for each key would be too many. `permits.rs` keeps those attempts from piling up instead.
            limit: self.limit_name.clone().filter(|name| limit_of_key(name).is_none()),
            priority: self.priority,
            is_suspect: is_suspect_attempt(self.crashes),
            namespace: self.namespace.clone(),
            is_confined: self.is_confined,
            function: self.function.clone(),
        })
    }

    /// The handing out that has ended between this row and `new`, if one has, and it has a span.
    fn returned(&self, new: Option<&Self>) -> Option<Box<HandOut>> {
        let is_out = |it: &Self| matches!(it.status, AttemptStatus::Running | AttemptStatus::Deferred);
        let is_still_out = new.is_some_and(|new| is_out(new) && new.secret == self.secret);
        let task_span = self.span.filter(|_| is_out(self) && !is_still_out)?;
        Some(Box::new(HandOut {
            task_span,
            secret: self.secret?,
            pool: self.pool.clone(),
            function: self.function.clone(),
            asked_at: self.asked_at,
            given_at: self.given_at,
            has_crashed: new.is_some_and(|new| new.crashes > self.crashes),
        }))
    }
}

/// Gives each new attempt the round after its key's last, or after the one that is being served.
pub(super) async fn give_turns<B: Backend>(unit: &mut Unit<'_, B>) -> Outcome<()> {
    let mut unplaced = Vec::new();
    for record in unit.entries.values().map(|entry| &entry.record) {
        let identity = &record.identity;
        for attempt in record.attempts.values().filter(|attempt| attempt.place == UNPLACED) {
            let key = attempt.line().map(|line| (line.to_string(), identity.fairness.clone().unwrap_or_default()));
            unplaced.extend(key.map(|key| (identity.seq, attempt.number, identity.id, key, identity.stride())));
        }
    }
    unplaced.sort_unstable();
    let keys = BTreeSet::<&(String, Arc<str>)>::from_iter(unplaced.iter().map(|it| &it.3));
    let lines = BTreeSet::from_iter(keys.iter().map(|(line, _)| line));
    let of_lines = unit.db.send_all(lines.iter().map(|line| attempts::first_place(line)));
    let of_keys = unit.db.send_all(keys.iter().map(|(line, key)| attempts::last_place_of_key(line, key)));
    let (mut rounds, mut last_places) = (BTreeMap::new(), BTreeMap::new());
    for (line, answer) in lines.into_iter().zip(of_lines) {
        rounds.insert(line, unit.db.first(answer).await?.unwrap_or(0));
    }
    for (key, answer) in keys.into_iter().zip(of_keys) {
        last_places.insert(key, unit.db.first(answer).await?.unwrap_or(0));
    }
    for (_, number, id, key, stride) in &unplaced {
        let last = last_places.entry(key).or_default();
        *last = rounds.get(&key.0).map_or(0, |round| *round).max(*last) + stride;
        if let Some(attempt) = unit.entry(*id).and_then(|entry| entry.record.attempts.get_mut(number)) {
            attempt.place = *last;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Which {
    /// Only those that have rows.
    Stored,
    All,
}

pub(super) async fn write<B: Backend>(unit: &mut Unit<'_, B>, which: Which) -> Outcome<()> {
    give_turns(unit).await?;
    let mut writes = Writes::default();
    for entry in unit.entries.values_mut().filter(|entry| entry.record.attempts != entry.stored_attempts) {
        let has_left_line = |old: &&AttemptRow| {
            let new = entry.record.attempts.get(&old.number);
            old.status == AttemptStatus::Waiting && new.is_none_or(|new| new.status != old.status)
        };
        let limits = entry.stored_attempts.values().filter(has_left_line).filter_map(|old| old.limit_name.clone());
        unit.handed_out.extend(limits.filter(|name| limit_of_key(name).is_some()));
        let returned =
            entry.stored_attempts.values().filter_map(|old| old.returned(entry.record.attempts.get(&old.number)));
        unit.observations.extend(returned.map(|it| entry.record.observation(Observed::Returned(it))));
        writes.begin_instance();
        write_entry(entry, which, &mut writes, &mut unit.runner_work);
    }
    unit.db.send_writes(writes);
    unit.wakes_all |= !(unit.runner_work.pools.is_empty() && unit.runner_work.news_for.is_empty());
    Ok(())
}

fn write_entry(entry: &mut Entry<'_>, which: Which, writes: &mut Writes, work: &mut RunnerWork) {
    let Entry { record, stored_attempts: stored, unwritten, .. } = entry;
    let seq = record.identity.seq;
    stored.retain(|number, old| {
        let is_gone = !record.attempts.contains_key(number);
        if is_gone {
            writes.add(attempts::delete(seq, *number));
            work.news_for.extend(old.runner.clone());
        }
        !is_gone
    });
    for attempt in record.attempts.values() {
        let old = stored.get(&attempt.number);
        if old == Some(attempt) || old.is_none() && which == Which::Stored {
            continue;
        }
        let line = attempt.line().map(|line| line.to_string());
        let fairness = line.as_ref().map(|_| record.identity.fairness.as_deref().unwrap_or_default());
        if old.is_some() {
            writes.add(attempts::update(seq, attempt, line.as_deref(), fairness));
        } else if let Some(new) = unwritten.new_attempts.remove(&attempt.number) {
            let AttemptCall { task, idempotency_key: key, try_number, input } = &new.call;
            writes.add(attempts::insert(
                seq,
                attempt,
                line.as_deref(),
                fairness,
                task,
                key,
                *try_number,
                input.as_deref(),
            ));
        }
        work.pools.extend(line.map(|_| attempt.pool.clone()));
        work.news_for.extend(attempt.runner.clone().filter(|_| attempt.is_stopping));
        stored.insert(attempt.number, attempt.clone());
    }
}
