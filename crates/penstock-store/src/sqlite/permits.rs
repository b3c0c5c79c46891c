//! An instance's permits: their places in line, and their return.

use rusqlite::{Connection, Result, params};

use super::places::Seq;
use super::sql::{Sql, only, tuple};
use crate::{Micros, Permit, Permits, Priority};

/// The `granted_at` of a permit that is held.
pub(super) const HELD: Micros = Micros::MAX;

#[derive(Clone, Copy)]
pub(super) enum Which {
    All,
    ActionScoped,
    NotHeld,
}

/// Their numbers, and whether each is held.
pub(super) fn of(db: &Connection, seq: Seq) -> Result<Vec<(u64, bool)>> {
    db.all("SELECT number, granted_at IS ?2 FROM ps_permits WHERE instance = ?1 ORDER BY number", [seq, HELD], tuple)
}

/// Has the limit's line looked at before the batch ends.
pub(super) fn mark_for_granting(db: &Connection, name: &str) -> Result<()> {
    db.run("UPDATE ps_limits SET grant_at = 0 WHERE name = ?1 AND grant_at IS NOT 0", [name]).map(drop)
}

/// The round after its key's last, or after the one that is being served.
fn next_turn(db: &Connection, name: &str, fairness: &str, priority: Priority) -> Result<i64> {
    db.one(
        "SELECT 1 + max(
             coalesce((SELECT min(place) FROM ps_permits WHERE name = ?1 AND priority = ?3 AND granted_at IS NULL), 0),
             coalesce((SELECT max(place) FROM ps_permits INDEXED BY ps_permits_by_fairness
                       WHERE name = ?1 AND fairness = ?2 AND priority = ?3 AND granted_at IS NULL), 0))",
        params![name, fairness, priority],
        only,
    )
}

fn remove(db: &Connection, seq: Seq, number: u64) -> Result<()> {
    let sql = "DELETE FROM ps_permits WHERE instance = ?1 AND number = ?2 RETURNING name";
    db.all(sql, params![seq, number], only::<String>)?.iter().try_for_each(|name| mark_for_granting(db, name))
}

fn clear_wake_time(db: &Connection, seq: Seq) -> Result<()> {
    db.run("UPDATE ps_checkpoints SET wake_at = NULL WHERE instance = ?1 AND wake_at IS NOT NULL", [seq]).map(drop)
}

pub(super) fn change(db: &Connection, seq: Seq, change: &Permits, has_state: bool, now: Micros) -> Result<()> {
    change.dropped.iter().try_for_each(|number| remove(db, seq, *number))?;
    let (priority, fairness): (Priority, String) =
        db.one("SELECT priority, coalesce(fairness, '') FROM ps_instances WHERE seq = ?1", [seq], tuple)?;
    for Permit { number, limit, is_action_scoped } in &change.added {
        db.run(
            "INSERT OR IGNORE INTO ps_permits (instance, number, name, is_action_scoped, priority, fairness, place, asked_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            params![seq, number, limit, is_action_scoped, priority, fairness, next_turn(db, limit, &fairness, priority)?, now],
        )?;
        mark_for_granting(db, limit)?;
    }
    if has_state { Ok(()) } else { clear_wake_time(db, seq) }
}

/// Its snapshot still wants them, so it must run, and ask again, before it sleeps.
pub(super) fn give_back(db: &Connection, seq: Seq, which: Which) -> Result<()> {
    let sql = "SELECT number, granted_at IS ?2, is_action_scoped FROM ps_permits WHERE instance = ?1";
    for (number, is_held, is_action_scoped) in db.all(sql, [seq, HELD], tuple::<(u64, bool, bool)>)? {
        let is_meant = match which {
            Which::All => true,
            Which::ActionScoped => is_held && is_action_scoped,
            Which::NotHeld => !is_held,
        };
        if is_meant {
            remove(db, seq, number)?;
        }
        if is_meant && !is_held {
            clear_wake_time(db, seq)?;
        }
    }
    Ok(())
}

pub(super) fn change_level(db: &Connection, seq: Seq, priority: Priority) -> Result<()> {
    let sql = "SELECT number, name, fairness FROM ps_permits WHERE instance = ?1 AND priority <> ?2 ORDER BY number";
    for (number, name, fairness) in db.all(sql, params![seq, priority], tuple::<(u64, String, String)>)? {
        let sql = "UPDATE ps_permits SET priority = ?3, place = ?4 WHERE instance = ?1 AND number = ?2";
        db.run(sql, params![seq, number, priority, next_turn(db, &name, &fairness, priority)?])?;
    }
    Ok(())
}
