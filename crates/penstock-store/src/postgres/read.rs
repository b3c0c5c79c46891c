//! Reads, each of one statement and with no lock.

use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use uuid::Uuid;

use super::pool::{Param, Pool, count, param};
use super::values::{Hash, Number, Text};
use crate::namespaces::sql::{flow_in, has_any_of};
use crate::rows::Cell;
use crate::rows::reads::Argument;
use crate::{
    Definition, Delivery, Digest, Event, EventFilter, EventRecord, Filter, HeldBack, Message, Namespaces, PAGE_BYTES,
    Priority, Record, Result, Status, Stop, Version,
};

const COLUMNS: &str = "
    SELECT i.id, i.seq, i.flow, d.version, d.digest, i.key, i.status, i.priority,
           (SELECT name FROM ps_hosts WHERE id = c.owner), c.waiting_for,
           i.preemptions, i.outcome, i.created_at, i.started_at, i.finished_at, coalesce(c.inbox_seen, 0),
           i.parent, i.fairness, i.labels, c.cancelling IS TRUE, (SELECT stop FROM ps_pending_commands WHERE instance = i.seq),
           i.is_replaced, i.origin, c.migration, a.start_at, a.debounce, a.singleton,
           (SELECT (SELECT id FROM ps_instances WHERE seq = holder.instance) FROM ps_admissions holder
            WHERE holder.singleton = a.singleton AND holder.place IS NOT NULL AND holder.place < a.place ORDER BY holder.place LIMIT 1),
           i.is_awaited OR i.has_reported_fault AND NOT i.is_replaced";
const JOINS: &str = "
    CROSS JOIN LATERAL (SELECT version, digest FROM ps_definitions WHERE id = i.definition LIMIT 1) d
    LEFT JOIN LATERAL (SELECT owner, waiting_for, inbox_seen, cancelling, migration FROM ps_checkpoints
                       WHERE instance = i.seq LIMIT 1) c ON true
    LEFT JOIN LATERAL (SELECT start_at, debounce, singleton, place FROM ps_admissions WHERE instance = i.seq LIMIT 1) a ON true";

fn optional_text(row: &Row, index: usize) -> Result<Option<String>> {
    Ok(row.try_get::<_, Option<Text>>(index)?.map(|text| text.0))
}

pub(super) fn text(row: &Row, index: usize) -> Result<String> {
    Ok(row.try_get::<_, Text>(index)?.0)
}

pub(super) fn texts(row: &Row, index: usize) -> Result<Vec<String>> {
    Ok(row.try_get::<_, Vec<Text>>(index)?.into_iter().map(|text| text.0).collect())
}

fn record(row: &Row) -> Result<Record> {
    Ok(Record {
        id: row.try_get(0)?,
        position: row.try_get(1)?,
        flow: row.try_get(2)?,
        version: row.try_get(3)?,
        definition: row.try_get::<_, Hash>(4)?.0,
        key: optional_text(row, 5)?,
        status: row.try_get::<_, Number<Status>>(6)?.0,
        priority: row.try_get::<_, Number<Priority>>(7)?.0,
        host: row.try_get(8)?,
        waiting_for: row.try_get::<_, Option<_>>(9)?.unwrap_or_default(),
        preemptions: row.try_get::<_, i32>(10)?.unsigned_abs(),
        outcome: optional_text(row, 11)?,
        created_at: row.try_get(12)?,
        started_at: row.try_get(13)?,
        finished_at: row.try_get(14)?,
        inbox_seen: row.try_get(15)?,
        parent: row.try_get(16)?,
        fairness_key: optional_text(row, 17)?,
        labels: optional_text(row, 18)?,
        is_cancelling: row.try_get(19)?,
        pending_stop: row.try_get::<_, Option<Number<Stop>>>(20)?.map(|stop| stop.0),
        is_replaced: row.try_get(21)?,
        is_awaited: row.try_get(28)?,
        origin: optional_text(row, 22)?,
        migration: optional_text(row, 23)?,
        held_back: HeldBack {
            start_at: row.try_get(24)?,
            debounce_key: optional_text(row, 25)?,
            singleton_key: optional_text(row, 26)?,
            behind: row.try_get(27)?,
        },
    })
}

pub(super) async fn instance(pool: &Pool, id: Uuid) -> Result<Option<Record>> {
    Ok(pool.read(&format!("{COLUMNS} FROM ps_instances i {JOINS} WHERE i.id = $1"), &[param(&id)], record).await?.pop())
}

pub(super) async fn outcome(pool: &Pool, id: Uuid) -> Result<Option<Record>> {
    let sql = "SELECT o.id, 0::bigint, d.flow, d.version, d.digest, o.key, 6::smallint, o.priority, NULL, NULL::bytea,
                      o.preemptions, o.outcome, o.created_at, o.started_at, o.finished_at, 0::bigint,
                      NULL::uuid, NULL::bytea, NULL::bytea, false, NULL::smallint, false, NULL::bytea, NULL::bytea,
                      NULL::bigint, NULL::bytea, NULL::bytea, NULL::uuid, false
               FROM ps_outcomes o JOIN ps_definitions d ON d.id = o.definition WHERE o.id = $1";
    Ok(pool.read(sql, &[param(&id)], record).await?.pop())
}

fn given<T: ToSql + Sync>(value: &Option<T>) -> Option<Param<'_>> {
    value.as_ref().map(param)
}

/// Only the conditions in use are written, so that the planner can choose an index by them.
fn select<'a>(from: &str, conditions: Vec<(&str, Option<Param<'a>>)>) -> (String, Vec<Param<'a>>) {
    let used = conditions.into_iter().filter_map(|(condition, value)| Some((condition, value?)));
    let numbered =
        used.zip(1..).map(|((it, value), number)| (format!(" AND {}", it.replace('?', &format!("${number}"))), value));
    let (conditions, values): (String, _) = numbered.unzip();
    (format!("{from} WHERE true{conditions}"), values)
}

/// No flow or version has a NUL, and the server would refuse to look for one.
fn has_nul(name: &Option<String>) -> bool {
    name.as_ref().is_some_and(|name| name.contains('\0'))
}

/// The instances `i`, numbered `n`, that a function of `listing.sql` finds.
pub(super) fn newest(function: &str, arguments: &str, limit: usize) -> String {
    format!(
        "(SELECT unnest(it) FROM {function}({arguments}, {}) it) numbers (n)
         CROSS JOIN LATERAL (SELECT * FROM ps_instances WHERE seq = n LIMIT 1) i",
        count(limit)
    )
}

pub(super) async fn instances(pool: &Pool, filter: &Filter) -> Result<Vec<Record>> {
    if has_nul(&filter.flow) || has_nul(&filter.version) {
        return Ok(Vec::new());
    }
    let key = filter.key.as_ref().map(String::as_bytes);
    let (status, priority) = (filter.status.map(|it| it as i16), filter.priority.map(|it| it as i16));
    let labels = Vec::from_iter(filter.labels.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()]));
    let times = filter.times();
    // The index to read by, and the column that it has in order.
    let (from, seq) = if key.is_some() || filter.positions.is_some() {
        ("ps_instances i", "i.seq + 0")
    } else if filter.is_suspending {
        (
            "ps_pending_commands o CROSS JOIN LATERAL (SELECT * FROM ps_instances WHERE seq = o.instance LIMIT 1) i",
            "o.instance",
        )
    } else if (filter.has_kind() || !labels.is_empty()) && times.iter().all(|(_, time)| time.is_none()) {
        let Filter { flow, version, before, .. } = filter;
        let (names, values): (Vec<_>, Vec<_>) = labels.iter().map(|[name, value]| (*name, *value)).unzip();
        let tasks = filter.task.as_deref().map(|task| crate::tasks::pattern(task).into_bytes());
        let excluded = filter.excludes_faulted().then_some(Status::Faulted as i16);
        let namespaces = filter.namespaces.as_ref().map(Namespaces::as_stored);
        let mut params = vec![param(&namespaces), param(flow), param(version), param(&status), param(&priority)];
        params.extend([param(&tasks), param(&excluded), param(before)]);
        let found = if labels.is_empty() {
            newest("ps_newest", "$1, $2, $3, $4, $5, $6, $7, $8", filter.limit)
        } else {
            params.extend([param(&names), param(&values)]);
            newest("ps_newest_labelled", "$1, $2, $3, $4, $5, $6, $7, $8, $9, $10", filter.limit)
        };
        return pool.read(&format!("{COLUMNS} FROM {found} {JOINS} ORDER BY n DESC"), &params, record).await;
    } else {
        ("ps_instances i", "i.seq")
    };
    let before = format!("{seq} < ?");
    let stop = filter.is_suspending.then_some(Stop::Suspend as i16);
    let mut conditions = vec![
        ("(SELECT stop FROM ps_pending_commands WHERE instance = i.seq) = ?", given(&stop)),
        ("i.flow = ?", given(&filter.flow)),
        ("d.version = ?", given(&filter.version)),
        ("i.key = ?", given(&key)),
        ("i.seq = ANY (?)", given(&filter.positions)),
        ("i.status = ?", given(&status)),
        ("i.priority = ?", given(&priority)),
        (&*before, given(&filter.before)),
    ];
    conditions.extend(times.iter().map(|(condition, time)| (*condition, given(time))));
    for label in &labels {
        let halves = ["EXISTS (SELECT FROM ps_labels WHERE instance = i.seq AND name = ?", "value = ?)"];
        conditions.extend(halves.into_iter().zip(label.each_ref().map(|text| Some(param(text)))));
    }
    let (sql, values) = select(&format!("{COLUMNS} FROM {from} {JOINS}"), conditions);
    let is_visible = flow_in("i.flow", filter.namespaces.as_ref());
    pool.read(&format!("{sql} AND {is_visible} ORDER BY {seq} DESC LIMIT {}", count(filter.limit)), &values, record)
        .await
}

pub(super) async fn ids_ending_in(pool: &Pool, end: [u8; 4]) -> Result<Vec<(i64, Uuid)>> {
    let sql = "SELECT seq, id FROM ps_instances WHERE substr(uuid_send(id), 13) = $1";
    pool.read(sql, &[param(&&end[..])], |row| Ok((row.try_get(0)?, row.try_get(1)?))).await
}

pub(super) async fn ended(pool: &Pool, ids: Vec<Uuid>) -> Result<Vec<Uuid>> {
    let sql = "SELECT x FROM unnest($1) x WHERE ((SELECT status FROM ps_instances WHERE id = x) < 4) IS NOT TRUE";
    pool.read(sql, &[param(&ids)], |row| Ok(row.try_get(0)?)).await
}

pub(super) async fn input(pool: &Pool, id: Uuid) -> Result<Option<String>> {
    let sql = "SELECT input FROM ps_inputs WHERE instance = (SELECT seq FROM ps_instances WHERE id = $1)";
    Ok(pool.read(sql, &[param(&id)], |row| text(row, 0)).await?.pop())
}

pub(super) async fn cells(pool: &Pool, sql: &str, arguments: &[Argument]) -> Result<Vec<Vec<Cell>>> {
    let bytes =
        Vec::from_iter(arguments.iter().map(|it| if let Argument::Text(text) = it { text.as_bytes() } else { &[] }));
    let params = arguments.iter().zip(&bytes).map(|(argument, bytes)| match argument {
        Argument::Int(number) => param(number),
        Argument::Id(id) => param(id),
        Argument::Name(name) => param(name),
        Argument::Text(_) => param(bytes),
    });
    pool.read(sql, &Vec::from_iter(params), |row| (0..row.len()).map(|at| Ok(row.try_get(at)?)).collect()).await
}

pub(super) async fn history(pool: &Pool, id: Uuid, after: i64, limit: usize) -> Result<Vec<(i64, Vec<u8>)>> {
    let sql = "SELECT position, entries FROM ps_history
               WHERE instance = (SELECT seq FROM ps_instances WHERE id = $1) AND position > $2 ORDER BY position LIMIT $3";
    pool.read_by_index(sql, &[param(&id), param(&after), param(&count(limit))], |row| {
        Ok((row.try_get(0)?, row.try_get(1)?))
    })
    .await
}

pub(super) async fn messages(pool: &Pool, id: Uuid, after: i64, limit: usize) -> Result<Vec<Message>> {
    let sql = "SELECT position, event, raw, at, is_direct, number FROM (
                   SELECT l.position, e.event, e.raw, l.at, l.is_direct, l.event AS number,
                          sum(length(e.event)) OVER (ORDER BY l.position) - length(e.event) AS bytes_before
                   FROM (SELECT * FROM ps_inbox
                         WHERE instance = (SELECT seq FROM ps_instances WHERE id = $1) AND NOT is_consumed AND position > $2
                         ORDER BY position LIMIT $3) l,
                        LATERAL (SELECT event, raw FROM ps_events WHERE seq = l.event LIMIT 1) e) page
               WHERE bytes_before < $4 ORDER BY position";
    let read = |row: &Row| {
        let (position, json, raw) = (row.try_get(0)?, text(row, 1)?, row.try_get(2)?);
        Ok(Message { position, number: row.try_get(5)?, json, raw, at: row.try_get(3)?, is_direct: row.try_get(4)? })
    };
    pool.read_by_index(sql, &[param(&id), param(&after), param(&count(limit)), param(&count(PAGE_BYTES))], read).await
}

pub(super) async fn events(pool: &Pool, filter: &EventFilter) -> Result<Vec<EventRecord>> {
    let [kind, source, id] = [&filter.kind, &filter.source, &filter.id].map(|it| it.as_ref().map(String::as_bytes));
    let is_visible = flow_in("flow", filter.namespaces.as_ref());
    let from = format!(
        "SELECT seq, source, id, type, event, raw, received_at, is_published, d.ids, d.consumed, d.starts,
                ARRAY(SELECT flow FROM ps_pending_triggers r, LATERAL (SELECT flow FROM ps_definitions WHERE id = definition LIMIT 1) f
                      WHERE r.event = e.seq AND {is_visible}), audience, d.dropped, d.deleted
         FROM ps_events e, LATERAL (
             SELECT coalesce(array_agg(id), '{{}}') AS ids, coalesce(array_agg(is_consumed), '{{}}') AS consumed,
                    coalesce(array_agg(is_start), '{{}}') AS starts, coalesce(array_agg(is_dropped), '{{}}') AS dropped,
                    coalesce(array_agg(deleted_id IS NOT NULL), '{{}}') AS deleted FROM (
                 SELECT id, is_consumed AND NOT is_dropped AS is_consumed, is_start, is_dropped, deleted_id
                 FROM ps_inbox l, LATERAL (SELECT deleted_id AS id, deleted_flow AS flow WHERE deleted_id IS NOT NULL
                                           UNION ALL SELECT id, flow FROM ps_instances WHERE seq = l.instance LIMIT 1) i
                 WHERE l.event + 0 = e.seq AND {is_visible} LIMIT {}) deliveries) d",
        count(filter.deliveries)
    );
    let seq = if kind.is_some() { "seq + 0" } else { "seq" };
    let before = format!("{seq} < ?");
    let conditions = vec![
        ("sha256(type) = sha256(?)", given(&kind)),
        ("substr(source, CASE WHEN audience LIKE ',%' THEN length(audience) + 1 ELSE 0 END + 1) = ?", given(&source)),
        ("sha256(id) = sha256(?)", given(&id)),
        (&before, given(&filter.before)),
    ];
    let (sql, values) = select(&from, conditions);
    let read = |row: &Row| {
        let (source, id, kind, json) = (text(row, 1)?, text(row, 2)?, text(row, 3)?, text(row, 4)?);
        let flags = |index| row.try_get::<_, Vec<bool>>(index);
        let [consumed, starts, dropped, deleted] = [flags(9)?, flags(10)?, flags(13)?, flags(14)?];
        let deliveries = row.try_get::<_, Vec<Uuid>>(8)?.into_iter().enumerate();
        // The arrays are of the same rows.
        let delivery = |(at, instance): (usize, _)| Delivery {
            instance,
            is_consumed: consumed[at],
            is_start: starts[at],
            is_dropped: dropped[at],
            is_deleted: deleted[at],
        };
        Ok(EventRecord {
            position: row.try_get(0)?,
            event: Event { source, id, kind, json, raw: row.try_get(5)?, ..Event::default() }
                .with_stored_audience(row.try_get(12)?),
            received_at: row.try_get(6)?,
            is_published: row.try_get(7)?,
            deliveries: deliveries.map(delivery).collect(),
            starting: row.try_get(11)?,
        })
    };
    let is_theirs = has_any_of("audience", filter.namespaces.as_ref());
    pool.read(&format!("{sql} AND {is_theirs} ORDER BY {seq} DESC LIMIT {}", count(filter.limit)), &values, read).await
}

pub(super) async fn definition(pool: &Pool, digest: Digest) -> Result<Option<Definition>> {
    let sql = "SELECT flow, version, source, names, confined_to, format FROM ps_definitions d JOIN ps_needs n ON n.id = d.needs WHERE digest = $1";
    let read = |row: &Row| {
        let (flow, version) = (row.try_get(0)?, row.try_get(1)?);
        let confined_to = row.try_get::<_, Option<&str>>(4)?.map(Namespaces::from_stored);
        let format = row.try_get::<_, i64>(5)? as u32;
        Ok(Definition { digest, flow, version, source: text(row, 2)?, needs: texts(row, 3)?, confined_to, format })
    };
    Ok(pool.read(sql, &[param(&&digest[..])], read).await?.pop())
}

pub(super) async fn versions(pool: &Pool, flow: Option<String>) -> Result<Vec<Version>> {
    let sql = "SELECT c.flow, c.version, d.digest, c.deployed_at, c.directory, c.version IS NOT DISTINCT FROM f.promoted, f.is_disabled, c.is_withdrawn
               FROM ps_catalog c JOIN ps_definitions d ON d.id = c.definition JOIN ps_flows f ON f.flow = c.flow
               WHERE $1 IS NULL OR c.flow = $1 ORDER BY c.flow, c.revision";
    let read = |row: &Row| {
        Ok(Version {
            flow: row.try_get(0)?,
            version: row.try_get(1)?,
            digest: row.try_get::<_, Hash>(2)?.0,
            deployed_at: row.try_get(3)?,
            directory: optional_text(row, 4)?,
            is_promoted: row.try_get(5)?,
            is_disabled: row.try_get(6)?,
            is_withdrawn: row.try_get(7)?,
        })
    };
    if has_nul(&flow) { Ok(Vec::new()) } else { pool.read(sql, &[param(&flow)], read).await }
}
