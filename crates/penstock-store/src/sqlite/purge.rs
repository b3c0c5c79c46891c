//! Removes instances and events. SQLite gives the pages that they free to whatever is written next.

use rusqlite::{Connection, Result, params};

use super::places::{self, Seq};
use super::sql::{Sql, only};
use crate::{Micros, Purge, Status};

/// How long a caller has to read the outcome of an instance that was deleted as it completed.
const OUTCOME_LIFE: Micros = 60_000_000;
const ROWS_PER_ITEM: usize = Purge::ROWS_PER_ITEM;

pub(super) fn delete(db: &Connection, seq: Seq) -> Result<()> {
    places::drop_state(db, seq)?;
    db.run("DELETE FROM ps_inbox WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_history WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_labels WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_inputs WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_instances WHERE seq = ?1", [seq]).map(drop)
}

/// Deletes an instance as it completes, and leaves its outcome for those who wait on other hosts.
pub(super) fn vanish(db: &Connection, seq: Seq, output: &str, now: Micros) -> Result<Status> {
    places::conclude(db, seq, Status::Completed, Some(output), now)?;
    db.run(
        "INSERT INTO ps_outcomes (id, definition, key, priority, preemptions, created_at, started_at, finished_at, outcome)
         SELECT id, definition, key, priority, preemptions, created_at, started_at, ?2, ?3 FROM ps_instances WHERE seq = ?1",
        params![seq, now, output],
    )?;
    delete(db, seq).map(|()| Status::Completed)
}

/// Removes one piece of what is past its time, and tells whether more is.
pub(super) fn piece(db: &Connection, purge: &Purge, now: Micros) -> Result<bool> {
    let mut sweep = Sweep { db, rows_left: purge.piece.max(1) * ROWS_PER_ITEM };
    let sql = "SELECT seq FROM ps_outcomes WHERE finished_at < ?1";
    sweep.rows(sql, "DELETE FROM ps_outcomes WHERE seq = ?1", now - OUTCOME_LIFE)?;
    for (status, before) in
        [(Status::Completed, purge.ended), (Status::Cancelled, purge.ended), (Status::Faulted, purge.faulted)]
    {
        let sql = "SELECT seq FROM ps_instances INDEXED BY ps_instances_by_end WHERE status = ?1 AND finished_at < ?2";
        for seq in db.at_most(sweep.rows_left.div_ceil(ROWS_PER_ITEM), sql, params![status, before], only)? {
            let history = "SELECT position FROM ps_history WHERE instance = ?1";
            if sweep.rows(history, "DELETE FROM ps_history WHERE position = ?1", seq)? {
                delete(db, seq)?;
                sweep.rows_left = sweep.rows_left.saturating_sub(ROWS_PER_ITEM);
            }
        }
    }
    let sql = "SELECT seq FROM ps_events WHERE kept_from < ?1 ORDER BY kept_from";
    for seq in db.at_most(sweep.rows_left.div_ceil(ROWS_PER_ITEM), sql, [purge.events], only)? {
        sweep.event(seq, now)?;
    }
    Ok(sweep.rows_left == 0)
}

struct Sweep<'a> {
    db: &'a Connection,
    rows_left: usize,
}

impl Sweep<'_> {
    /// Deletes the rows that `find` gives, and tells whether that was all of them.
    fn rows(&mut self, find: &str, delete: &str, of: i64) -> Result<bool> {
        for row in self.db.at_most(self.rows_left, find, [of], only::<i64>)? {
            self.db.run(delete, [row])?;
            self.rows_left -= 1;
        }
        Ok(self.rows_left > 0)
    }

    /// An event stays that an instance has yet to take, or may yet ask for. It is looked at again after as long again.
    fn event(&mut self, seq: i64, now: Micros) -> Result<()> {
        let is_wanted = self.db.one(
            "SELECT EXISTS (SELECT 1 FROM ps_topics WHERE event = ?1)
                AND (EXISTS (SELECT 1 FROM ps_pending_triggers WHERE event < ?1)
                     OR EXISTS (SELECT 1 FROM ps_instances INDEXED BY ps_instances_looking_back
                                WHERE looks_back AND status NOT IN (4, 6) AND after_event < ?1))",
            [seq],
            only::<bool>,
        )?;
        if !is_wanted {
            self.db.run("DELETE FROM ps_topics WHERE event = ?1", [seq])?;
        }
        let is_awaited = self.db.one(
            "SELECT EXISTS (SELECT 1 FROM ps_inbox WHERE event = ?1 AND is_consumed = 0)
                 OR EXISTS (SELECT 1 FROM ps_broadcasts WHERE event = ?1)",
            [seq],
            only,
        )?;
        let markers = "SELECT position FROM ps_inbox WHERE event = ?1";
        if is_wanted || is_awaited {
            self.db.run("UPDATE ps_events SET kept_from = ?2 WHERE seq = ?1", [seq, now])?;
        } else if self.rows(markers, "DELETE FROM ps_inbox WHERE position = ?1", seq)? {
            self.db.run("DELETE FROM ps_events WHERE seq = ?1", [seq])?;
        }
        self.rows_left = self.rows_left.saturating_sub(ROWS_PER_ITEM);
        Ok(())
    }
}
