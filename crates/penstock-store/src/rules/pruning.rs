//! Removes the definitions that nothing refers to, with their patterns, and the limits that do nothing.
//!
//! A start takes no lock on its definition. So a definition goes in two steps: one check finds it unused, which makes
//! starts of it stale, and a later check, which would see any start that was under way, deletes it.

use super::locks::{Lock, Mode};
use super::unit::Unit;
use crate::Micros;
use crate::rows::statements::catalog;
use crate::rows::{Backend, Call, Outcome};

/// A host goes on starting a definition that has been replaced until its next poll, which comes far sooner than this.
const CHECK_PERIOD: Micros = 3_600_000_000;

/// Counts a definition as used, and puts its next check off. It has just been deployed, run or replaced.
pub(super) fn keep(definition: i64, now: Micros) -> Call<()> {
    catalog::check_later(definition, now.saturating_add(CHECK_PERIOD), false)
}

/// Checks up to `most` definitions, and tells whether there may be more.
pub(super) async fn piece<B: Backend>(unit: &mut Unit<'_, B>, most: usize) -> Outcome<bool> {
    let now = unit.now;
    if unit.db.read(catalog::due_for_check(now, 1)).await?.is_empty() || !Lock::Catalog.is_won(&mut unit.db).await? {
        return Ok(false);
    }
    let due = unit.db.read(catalog::due_for_check(now, most)).await?;
    let uses = unit.db.read_each(due.iter().map(|(id, _)| catalog::is_used(*id)).collect()).await?;
    for (&(id, was_unused), is_used) in due.iter().zip(uses.concat()) {
        if was_unused && !is_used {
            unit.db.send_all([catalog::delete_patterns(id), catalog::delete_definition(id)]);
        } else {
            unit.db.send(catalog::check_later(id, now.saturating_add(CHECK_PERIOD), !is_used));
        }
    }
    let names = unit.db.read(catalog::unused_limits()).await?;
    if !names.is_empty() {
        names.iter().for_each(|name| unit.lock(Lock::Limit(name), Mode::Exclusive));
        // One may have been given a rule before it was locked.
        let still_unused = unit.db.read(catalog::unused_limits()).await?;
        unit.db
            .send_all(names.iter().filter(|name| still_unused.contains(name)).map(|name| catalog::delete_limit(name)));
    }
    Ok(due.len() == most)
}
