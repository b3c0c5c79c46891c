//! Removes a piece of the instances, events and audit entries that are past their time.
//!
//! An instance's history or journal, or an event's messages, can be very many rows. So a piece is counted in rows.

use super::locks::Lock;
use super::pruning;
use super::unit::Unit;
use super::writing::delete_data;
use crate::rows::statements::{admissions, attempts, audit, instances, journal, limits, purge};
use crate::rows::{Backend, Outcome, Writes};
use crate::{Micros, Purge};

/// How long a caller has to read the outcome of an instance that was deleted as it completed.
const OUTCOME_LIFE: Micros = 60_000_000;
/// An alias is kept at least this long, and for its `extra_life`, even if its instance is deleted sooner.
const ALIAS_LIFE: Micros = 7 * 24 * 3_600_000_000;
const ROWS_PER_ITEM: usize = Purge::ROWS_PER_ITEM;

/// Tells whether more is past its time.
pub(super) async fn piece<B: Backend>(unit: &mut Unit<'_, B>, purge: &Purge) -> Outcome<bool> {
    unit.write().await?;
    if !Lock::Purge.is_won(&mut unit.db).await? {
        return Ok(false);
    }
    let mut rows_left = purge.piece.max(1) * ROWS_PER_ITEM;
    let outcomes = unit.db.read(purge::old_outcomes(unit.now - OUTCOME_LIFE, rows_left)).await?;
    rows_left -= outcomes.len();
    unit.db.send_all(outcomes.into_iter().map(purge::delete_outcome));
    let idle_keys = unit.db.read(limits::lock_idle_keys(unit.now, rows_left)).await?;
    rows_left -= idle_keys.len();
    unit.db.send_all(idle_keys.iter().map(|name| limits::delete_key(name)));
    for (has_faulted, before) in [(false, purge.ended), (true, purge.faulted)] {
        if let Some(before) = before.filter(|_| rows_left > 0) {
            rows_left = remove_instances(unit, has_faulted, before, rows_left).await?;
        }
    }
    if let Some(before) = purge.events.filter(|_| rows_left > 0) {
        rows_left = remove_events(unit, before, rows_left).await?;
    }
    if let Some(before) = purge.audit.filter(|_| rows_left > 0) {
        rows_left = remove_audit_entries(unit, before, rows_left).await?;
    }
    if rows_left > 0 {
        rows_left =
            remove_aliases(unit, purge.ended.unwrap_or(Micros::MAX).min(unit.now - ALIAS_LIFE), rows_left).await?;
    }
    Ok(rows_left == 0 || pruning::piece(unit, rows_left.div_ceil(ROWS_PER_ITEM)).await?)
}

/// Gives the rows that are left, as does the next.
async fn remove_instances<B: Backend>(
    unit: &mut Unit<'_, B>,
    has_faulted: bool,
    before: Micros,
    mut rows_left: usize,
) -> Outcome<usize> {
    let ended = unit.db.read(purge::lock_ended(has_faulted, before, rows_left.div_ceil(ROWS_PER_ITEM))).await?;
    let seqs = Vec::from_iter(ended.iter().map(|(seq, ..)| *seq));
    let calls = seqs.iter().map(|seq| purge::count_history(*seq, rows_left)).collect();
    let (mut writes, journals) = (Writes::default(), unit.db.send_all(seqs.iter().copied().map(journal::length)));
    for (((seq, id, flow), pieces), length) in
        ended.into_iter().zip(unit.db.read_each(calls).await?.concat()).zip(journals)
    {
        let entries = unit.db.first(length).await?.unwrap_or(0);
        let pieces = pieces.saturating_add(usize::try_from(entries).unwrap_or(usize::MAX));
        writes.begin_instance();
        if pieces >= rows_left {
            writes.add(instances::trim_history(seq, rows_left, usize::MAX));
            writes.add(journal::delete_after(seq, entries.saturating_sub(rows_left as u64)));
            rows_left = 0;
            break;
        }
        writes.add(instances::delete(seq));
        delete_data::<B>(&mut writes, seq, id, &flow);
        if has_faulted {
            writes.add_all(
                [
                    purge::delete_checkpoint,
                    instances::delete_parts,
                    purge::delete_subscriptions,
                    attempts::delete_all,
                    admissions::delete,
                ]
                .map(|it| it(seq)),
            );
        }
        unit.forget(seq);
        rows_left = rows_left.saturating_sub(pieces + ROWS_PER_ITEM);
    }
    unit.db.send_writes(writes);
    Ok(rows_left)
}

/// Entries are in the order of their times, but for the differences between hosts' clocks.
async fn remove_audit_entries<B: Backend>(unit: &mut Unit<'_, B>, before: Micros, rows_left: usize) -> Outcome<usize> {
    let mut oldest = unit.db.read(audit::oldest(rows_left)).await?;
    oldest.retain(|(_, at)| *at < before);
    unit.db.send_all(oldest.iter().map(|(seq, _)| audit::delete(*seq)));
    Ok(rows_left - oldest.len())
}

/// One whose instance is still stored is looked at again after as long again.
async fn remove_aliases<B: Backend>(unit: &mut Unit<'_, B>, before: Micros, rows_left: usize) -> Outcome<usize> {
    let (aliases, now) = (unit.db.read(admissions::lock_old_aliases(before, rows_left)).await?, unit.now);
    let change = |(name, is_used): &(String, bool)| {
        if *is_used { admissions::keep_alias(name, now) } else { admissions::delete_alias(name) }
    };
    unit.db.send_all(aliases.iter().map(change));
    Ok(rows_left - aliases.len())
}

/// An event stays that an instance has yet to take, or may yet ask for, or that a newer host has yet to route.
/// It is looked at again after as long again.
async fn remove_events<B: Backend>(unit: &mut Unit<'_, B>, before: Micros, mut rows_left: usize) -> Outcome<usize> {
    let events = unit.db.read(purge::lock_old_events(before, rows_left.div_ceil(ROWS_PER_ITEM))).await?;
    if events.is_empty() {
        return Ok(rows_left);
    }
    let uses = unit.db.send_all(events.iter().map(|event| purge::event_use(*event, rows_left)));
    let (of_starts, of_instances) = unit.db.read_one(purge::look_backs()).await?;
    let wanted_after = of_starts.into_iter().chain(of_instances).min();
    for (event, answer) in events.into_iter().zip(uses) {
        let used = unit.db.one(answer).await?;
        let is_wanted = used.is_retained && wanted_after.is_some_and(|after| after < event);
        unit.db.send_all((used.is_retained && !is_wanted).then(|| purge::delete_topics(event)));
        if is_wanted || used.is_awaited {
            unit.db.send(purge::keep_event(event, unit.now));
        } else {
            unit.db.send_all((used.messages > 0).then(|| purge::delete_messages(event, rows_left)));
            if used.messages >= rows_left {
                return Ok(0);
            }
            unit.db.send(purge::delete_event(event));
            rows_left -= used.messages;
        }
        rows_left = rows_left.saturating_sub(ROWS_PER_ITEM);
    }
    Ok(rows_left)
}
