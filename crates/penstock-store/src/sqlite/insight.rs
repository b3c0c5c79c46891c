//! Measures the queue and samples instances, reading a bounded number of rows.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::sql::{Sql, only, tuple};
use crate::namespaces::sql::definition_in;
use crate::rows::statements::Seq;
use crate::{Filter, HEADS, HostId, LAST_PIECES, Level, Line, Micros, Namespaces, Priority, Standing, Status, Summary};

const LANE: &str =
    "FROM ps_queue WHERE needs = ?1 AND home = ?2 AND priority = ?3 AND line = ?4 ORDER BY place, instance LIMIT ?5";

/// Its needs and its home come first.
type LaneKey = (i64, HostId, Priority, Line);

/// The lanes of these namespaces that are not empty.
fn lanes(db: &Connection, namespaces: Option<&Namespaces>) -> Result<Vec<LaneKey>> {
    let sql = "SELECT needs, home, priority, line FROM ps_queue WHERE (needs, home, priority, line) >= (?1, ?2, ?3, ?4)
               ORDER BY needs, home, priority, line";
    let (mut lanes, mut from) = (Vec::new(), [0; 4]);
    while let Some(key) = db.first(sql, from, tuple::<LaneKey>)? {
        from = [key.0, key.1, key.2 as i64, key.3 as i64 + 1];
        let namespace = || db.one("SELECT namespace FROM ps_needs WHERE id = ?1", [key.0], only::<String>);
        let is_wanted = namespaces.map_or(Ok(true), |all| namespace().map(|own| all.contains(&own)))?;
        lanes.extend(is_wanted.then_some(key));
    }
    Ok(lanes)
}

pub(super) fn depths(db: &Connection, cap: u32, namespaces: Option<&Namespaces>) -> Result<[Level; 3]> {
    let mut levels = [Level::default(); 3];
    for (needs, home, priority, line) in lanes(db, namespaces)? {
        let level = &mut levels[priority as usize];
        let sql = format!("SELECT count(*) FROM (SELECT 1 {LANE})");
        level.queued +=
            db.one(&sql, params![needs, home, priority, line, u64::from(cap) - level.queued], only::<u64>)?;
        let sql = format!("SELECT min(queued_at) FROM (SELECT queued_at {LANE})");
        let oldest: Option<Micros> = db.one(&sql, params![needs, home, priority, line, HEADS], only)?;
        level.oldest = level.oldest.into_iter().chain(oldest).min();
    }
    let sql = format!(
        "SELECT priority, count(*) FROM ps_instances WHERE status = ?1 AND {} GROUP BY 1",
        definition_in(namespaces)
    );
    for (priority, running) in db.all(&sql, [Status::Running], tuple::<(Priority, _)>)? {
        levels[priority as usize].running = running;
    }
    Ok(levels)
}

pub(super) fn standing(db: &Connection, id: Uuid, cap: u32) -> Result<Standing> {
    let found = db.first("SELECT seq, halts, flow FROM ps_instances WHERE id = ?1", [id], tuple)?;
    let Some((seq, halts, flow)): Option<(Seq, _, String)> = found else { return Ok(Standing::default()) };
    let sql = "SELECT entries FROM ps_history WHERE instance = ?1 ORDER BY position DESC";
    let last_pieces = db.at_most(LAST_PIECES, sql, [seq], only)?;
    let sql = "SELECT value FROM ps_instances, ps_needs n, json_each(n.names) WHERE seq = ?1 AND n.id = own_needs";
    let own_needs = db.all(sql, [seq], only)?;
    let mut standing = Standing { halts: crate::halts(halts), last_pieces, own_needs, ..Standing::default() };
    let queued = db.first("SELECT priority, line, place, queued_at FROM ps_queue WHERE instance = ?1", [seq], tuple)?;
    let Some((level, own_line, place, queued_at)): Option<(Priority, Line, i64, _)> = queued else {
        return Ok(standing);
    };
    standing.queued_at = Some(queued_at);
    for (needs, home, priority, line) in lanes(db, Some(&Namespaces::of_flow(&flow)))? {
        if priority == level && [own_line, Line::Resumed].contains(&line) {
            let sql =
                format!("SELECT count(*) FROM (SELECT place, instance {LANE}) WHERE (place, instance) < (?6, ?7)");
            let (left, place) = (u64::from(cap) - standing.ahead, if line == own_line { place } else { i64::MAX });
            standing.ahead += db.one(&sql, params![needs, home, priority, line, left, place, seq], only::<u64>)?;
        }
    }
    Ok(standing)
}

pub(super) fn summaries(db: &Connection, status: Option<Status>, count: usize) -> Result<Vec<Summary>> {
    let sql = "SELECT id, flow, status, priority, preemptions, created_at, finished_at,
                      coalesce((SELECT length(snapshot) FROM ps_checkpoints WHERE instance = seq), 0)
                      + coalesce((SELECT sum(length(part)) FROM ps_parts WHERE instance = seq), 0)
               FROM ps_instances WHERE seq = ?1";
    let db = db.unchecked_transaction()?;
    let summary = |seq| {
        let (id, flow, status, priority, preemptions, created_at, finished_at, bytes) = db.one(sql, [seq], tuple)?;
        Ok(Summary { id, flow, status, priority, preemptions, created_at, finished_at, bytes })
    };
    super::listing::newest(&db, &Filter { status, limit: count, ..Filter::default() })?
        .into_iter()
        .map(summary)
        .collect()
}
