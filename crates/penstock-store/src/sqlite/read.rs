//! Reads instances and events for those who ask about them.

use rusqlite::types::Value;
use rusqlite::{Connection, Result, Row, ToSql, params, params_from_iter};
use uuid::Uuid;

use super::backend::cell;
use super::sql::{Sql, only, tuple};
use crate::namespaces::sql::{flow_in, has_any_of};
use crate::rows::Cell;
use crate::rows::reads::Argument;
use crate::{Delivery, Event, EventFilter, EventRecord, Filter, HeldBack, Message, PAGE_BYTES, Record, Status};

const COLUMNS: &str = "
    SELECT i.id, i.seq, i.flow, d.version, d.digest, i.key, i.status, i.priority, h.name, c.waiting_for,
           i.preemptions, i.outcome, i.created_at, i.started_at, i.finished_at, coalesce(c.inbox_seen, 0),
           i.parent, i.fairness, i.labels, c.cancelling IS 1, (SELECT stop FROM ps_pending_commands WHERE instance = i.seq),
           i.is_replaced, i.origin, c.migration, a.start_at, a.debounce, a.singleton,
           (SELECT (SELECT id FROM ps_instances WHERE seq = holder.instance) FROM ps_admissions holder
            WHERE holder.singleton = a.singleton AND holder.place IS NOT NULL AND holder.place < a.place ORDER BY holder.place LIMIT 1),
           i.is_awaited OR i.has_reported_fault AND NOT i.is_replaced";
const JOINS: &str = "
    CROSS JOIN ps_definitions d ON d.id = i.definition
    LEFT JOIN ps_checkpoints c ON c.instance = i.seq
    LEFT JOIN ps_admissions a ON a.instance = i.seq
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
        inbox_seen: row.get(15)?,
        parent: row.get(16)?,
        fairness_key: row.get(17)?,
        labels: row.get(18)?,
        is_cancelling: row.get(19)?,
        pending_stop: row.get(20)?,
        is_replaced: row.get(21)?,
        is_awaited: row.get(28)?,
        origin: row.get(22)?,
        migration: row.get(23)?,
        held_back: HeldBack {
            start_at: row.get(24)?,
            debounce_key: row.get(25)?,
            singleton_key: row.get(26)?,
            behind: row.get(27)?,
        },
    })
}

pub(super) fn instance(db: &Connection, id: Uuid) -> Result<Option<Record>> {
    db.first(&format!("{COLUMNS} FROM ps_instances i {JOINS} WHERE i.id = ?1"), [id], record)
}

pub(super) fn outcome(db: &Connection, id: Uuid) -> Result<Option<Record>> {
    db.first(
        "SELECT o.id, 0, d.flow, d.version, d.digest, o.key, ?2, o.priority, NULL, NULL,
                o.preemptions, o.outcome, o.created_at, o.started_at, o.finished_at, 0, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL,
                NULL, NULL, NULL, NULL, 0
         FROM ps_outcomes o CROSS JOIN ps_definitions d ON d.id = o.definition WHERE o.id = ?1",
        params![id, Status::Completed],
        record,
    )
}

fn given<T: ToSql>(value: &Option<T>) -> Option<&dyn ToSql> {
    value.as_ref().map(|value| value as &dyn ToSql)
}

/// Only the conditions in use are written, so that SQLite can choose an index by them.
fn select<'a>(from: &str, conditions: &[(&str, Option<&'a dyn ToSql>)]) -> (String, Vec<&'a dyn ToSql>) {
    let used = conditions.iter().filter_map(|(condition, value)| Some((format!(" AND {condition}"), (*value)?)));
    let (conditions, values): (String, _) = used.unzip();
    (format!("{from} WHERE true{conditions}"), values)
}

pub(super) fn instances(db: &Connection, filter: &Filter) -> Result<Vec<Record>> {
    let (db, sql) = (db.unchecked_transaction()?, format!("{COLUMNS} FROM ps_instances i {JOINS} WHERE i.seq = ?1"));
    super::listing::newest(&db, filter)?.into_iter().map(|seq| db.one(&sql, [seq], record)).collect()
}

pub(super) fn ids_ending_in(db: &Connection, end: [u8; 4]) -> Result<Vec<(i64, Uuid)>> {
    db.all("SELECT seq, id FROM ps_instances WHERE substr(id, -4) = ?1", [end], tuple)
}

pub(super) fn ended(db: &Connection, ids: Vec<Uuid>) -> Result<Vec<Uuid>> {
    let status = |id| db.first("SELECT status FROM ps_instances WHERE id = ?1", [id], only);
    let ended = |id| status(id).map(|status| status.is_none_or(Status::has_ended).then_some(id)).transpose();
    ids.into_iter().filter_map(ended).collect()
}

pub(super) fn input(db: &Connection, id: Uuid) -> Result<Option<String>> {
    db.first("SELECT input FROM ps_inputs WHERE instance = (SELECT seq FROM ps_instances WHERE id = ?1)", [id], only)
}

pub(super) fn cells(db: &Connection, sql: &str, arguments: &[Argument]) -> Result<Vec<Vec<Cell>>> {
    let value = |argument: &Argument| match argument {
        Argument::Int(number) => Value::Integer(*number),
        Argument::Id(id) => Value::Blob(id.as_bytes().to_vec()),
        Argument::Name(text) | Argument::Text(text) => Value::Text(text.clone()),
    };
    let row = |row: &Row<'_>| {
        (0..row.as_ref().column_count()).map(|at| row.get_ref(at).map(|it| cell(it).unwrap_or(Cell::Null))).collect()
    };
    db.all(sql, params_from_iter(arguments.iter().map(value)), row)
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

pub(super) fn events(db: &Connection, filter: &EventFilter) -> Result<Vec<EventRecord>> {
    let (sql, values) = select(
        &format!(
            "SELECT * FROM (SELECT seq, source, id, type, event, raw, received_at, is_published, audience FROM ps_events WHERE {})",
            has_any_of("audience", filter.namespaces.as_ref())
        ),
        &[
            (if filter.id.is_some() { "+type = ?" } else { "type = ?" }, given(&filter.kind)),
            ("substr(source, iif(audience LIKE ',%', length(audience) + 1, 0) + 1) = ?", given(&filter.source)),
            ("id = ?", given(&filter.id)),
            ("seq < ?", given(&filter.before)),
        ],
    );
    let is_visible = flow_in("flow", filter.namespaces.as_ref());
    db.at_most(filter.limit, &(sql + " ORDER BY seq DESC"), values.as_slice(), |row| {
        let (position, source, id, kind, json, raw, received_at, is_published, audience) = tuple(row)?;
        let sql = &format!(
            "SELECT id, is_consumed, is_start, is_dropped, deleted_id IS NOT NULL FROM (
                 SELECT coalesce(i.id, deleted_id) AS id, coalesce(i.flow, deleted_flow) AS flow, l.*
                 FROM ps_inbox l LEFT JOIN ps_instances i ON i.seq = l.instance WHERE l.event = ?1)
             WHERE id IS NOT NULL AND {is_visible}"
        );
        let delivery = |(instance, is_consumed, is_start, is_dropped, is_deleted): (_, bool, _, bool, _)| {
            Delivery { instance, is_consumed: is_consumed && !is_dropped, is_start, is_dropped, is_deleted }
        };
        let deliveries = db.at_most(filter.deliveries, sql, [position], |row| tuple(row).map(delivery))?;
        let sql = &format!(
            "SELECT flow FROM ps_pending_triggers CROSS JOIN ps_definitions d ON d.id = definition WHERE event = ?1 AND {is_visible}"
        );
        Ok(EventRecord {
            position,
            event: Event { source, id, kind, json, raw, ..Event::default() }.with_stored_audience(audience),
            received_at,
            is_published,
            deliveries,
            starting: db.all(sql, [position], only)?,
        })
    })
}

pub(super) fn messages(db: &Connection, id: Uuid, after: i64, limit: usize) -> Result<Vec<Message>> {
    let mut statement = db.prepare_cached(
        "SELECT l.position, e.event, e.raw, l.at, l.is_direct, l.event
         FROM ps_inbox l INDEXED BY ps_inbox_waiting CROSS JOIN ps_events e ON e.seq = l.event
         WHERE l.instance = (SELECT seq FROM ps_instances WHERE id = ?1) AND NOT l.is_consumed AND l.position > ?2
         ORDER BY l.position",
    )?;
    let (mut rows, mut messages, mut bytes) = (statement.query(params![id, after])?, Vec::new(), 0);
    while let Some(row) = rows.next()?.filter(|_| messages.len() < limit && bytes < PAGE_BYTES) {
        let (position, json, raw, at, is_direct, number): (_, String, _, _, _, _) = tuple(row)?;
        bytes += json.len();
        messages.push(Message { position, number, json, raw, at, is_direct });
    }
    Ok(messages)
}
