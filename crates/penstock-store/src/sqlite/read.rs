//! Reads instances and events for those who ask about them.

use std::path::Path;

use rusqlite::{Connection, Result, Row, ToSql, params};
use uuid::Uuid;

use super::sql::{Sql, only, tuple};
use crate::{Event, Filter, Overview, Priority, Record, Status};

const RECORDS: &str = "
    SELECT i.id, i.seq, i.flow, d.version, d.digest, i.key, i.status, i.priority, h.name, c.waiting_for,
           i.preemptions, i.outcome, i.created_at, i.started_at, i.finished_at
    FROM ps_instances i
    CROSS JOIN ps_definitions d ON d.id = i.definition
    LEFT JOIN ps_checkpoints c ON c.instance = i.seq
    LEFT JOIN ps_hosts h ON h.id = c.owner";

fn record(row: &Row<'_>) -> Result<Record> {
    Ok(Record {
        id: row.get(0)?,
        position: row.get(1)?,
        flow: row.get(2)?,
        version: row.get(3)?,
        definition: row.get(4)?,
        key: row.get(5)?,
        status: row.get(6)?,
        priority: row.get(7)?,
        host: row.get(8)?,
        waiting_for: row.get::<_, Option<_>>(9)?.unwrap_or_default(),
        preemptions: row.get(10)?,
        outcome: row.get(11)?,
        created_at: row.get(12)?,
        started_at: row.get(13)?,
        finished_at: row.get(14)?,
    })
}

pub(super) fn instance(db: &Connection, id: Uuid) -> Result<Option<Record>> {
    db.first(&format!("{RECORDS} WHERE i.id = ?1"), [id], record)
}

pub(super) fn instances(db: &Connection, filter: &Filter) -> Result<Vec<Record>> {
    fn given<T: ToSql>(value: &Option<T>) -> Option<&dyn ToSql> {
        value.as_ref().map(|value| value as &dyn ToSql)
    }
    // The `+` keeps SQLite from walking a whole status in order when a key leads to a few rows.
    let status = if filter.key.is_some() { "+i.status = ?" } else { "i.status = ?" };
    // Only the conditions in use are written, so that SQLite can choose an index by them.
    let conditions = [
        ("i.flow = ?", given(&filter.flow)),
        ("d.version = ?", given(&filter.version)),
        ("i.key = ?", given(&filter.key)),
        (status, given(&filter.status)),
        ("i.priority = ?", given(&filter.priority)),
        ("i.seq < ?", given(&filter.before)),
    ];
    let (mut sql, mut values) = (format!("{RECORDS} WHERE true"), Vec::new());
    for (condition, value) in conditions.into_iter().filter_map(|(condition, value)| Some((condition, value?))) {
        sql.extend([" AND ", condition]);
        values.push(value);
    }
    db.at_most(filter.limit, &(sql + " ORDER BY i.seq DESC"), values.as_slice(), record)
}

pub(super) fn input(db: &Connection, id: Uuid) -> Result<Option<String>> {
    db.first("SELECT input FROM ps_inputs WHERE instance = (SELECT seq FROM ps_instances WHERE id = ?1)", [id], only)
}

pub(super) fn history(db: &Connection, id: Uuid, after: i64, limit: usize) -> Result<Vec<(i64, Vec<u8>)>> {
    db.at_most(
        limit,
        "SELECT position, entries FROM ps_history
         WHERE instance = (SELECT seq FROM ps_instances WHERE id = ?1) AND position > ?2 ORDER BY position",
        params![id, after],
        tuple,
    )
}

pub(super) fn events(db: &Connection, limit: usize) -> Result<Vec<Event>> {
    db.at_most(limit, "SELECT source, id, type, event FROM ps_events ORDER BY seq DESC", [], |row| {
        tuple(row).map(|(source, id, kind, json)| Event { source, id, kind, json })
    })
}

pub(super) fn overview(db: &Connection, store: &Path) -> Result<Overview> {
    let background_workers = super::hosts::alive(db, store)?.iter().map(|host| host.background_workers).sum();
    let mut overview = Overview { background_workers, ..Overview::default() };
    for priority in Priority::ALL {
        let level = &mut overview.levels[priority as usize];
        let sql =
            "SELECT count(*), min(queued_at) FROM ps_queue WHERE needs IN (SELECT id FROM ps_needs) AND priority = ?1";
        (level.queued, level.oldest) = db.one(sql, [priority], tuple)?;
        let sql = "SELECT count(*) FROM ps_instances WHERE status = ?1 AND priority = ?2";
        level.running = db.one(sql, params![Status::Running, priority], only)?;
    }
    Ok(overview)
}
