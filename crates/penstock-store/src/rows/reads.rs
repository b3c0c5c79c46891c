//! Reads that are one statement, the same on both databases, and that take no lock.

use std::vec::IntoIter;

use uuid::Uuid;

use super::statements::attempts::LineKey;
use super::{Cell, Decode};
use crate::namespaces::sql;
use crate::rules::HELD;
use crate::tasks::ANY_TASKS;
use crate::{
    AttemptBacklog, AttemptRecord, AuditEntry, AuditFilter, Backlog, Digest, ERROR_LABEL, Filter, Grouping,
    JournalPage, KeyUsage, KindCount, LimitLine, LimitRecord, Micros, Namespaces, OperationFilter, OperationRecord,
    Priority, Rate, Result, Rule, RunnerRecord, SHOWN, Status, StoreError, StoredState, Token, key_bounds, key_of_line,
    parse_runner_key,
};

pub(crate) enum Argument {
    Int(i64),
    Id(Uuid),
    /// For a column that is `text` on PostgreSQL.
    Name(String),
    /// For one that is `bytea` there.
    Text(String),
}

/// The parameters are `$1`, `$2` and so on, and first appear in that order.
pub(crate) struct Read<T> {
    pub sql: String,
    pub arguments: Vec<Argument>,
    decode: fn(Vec<IntoIter<Cell>>) -> Option<T>,
}

impl<T> Read<T> {
    pub fn finish(&self, rows: Vec<Vec<Cell>>) -> Result<T> {
        let decoded = (self.decode)(rows.into_iter().map(Vec::into_iter).collect());
        decoded.ok_or_else(|| StoreError::Unavailable("a row does not have the expected form".into()))
    }
}

pub(crate) fn catalog_revision() -> Read<i64> {
    let sql = "SELECT coalesce(max(revision), 0) FROM ps_flows".to_owned();
    Read { sql, arguments: Vec::new(), decode: |mut rows| Decode::decode(rows.first_mut()?) }
}

/// It is one statement so that all is of the same checkpoint. Each row has a tag, two numbers and two values.
pub(crate) fn state(id: Uuid) -> Read<Option<StoredState>> {
    const SEQ: &str = "(SELECT seq FROM ps_instances WHERE id = $1)";
    let sql = format!(
        "SELECT 0, status, 0, (SELECT digest FROM ps_definitions d WHERE d.id = definition), origin FROM ps_instances WHERE id = $1
         UNION ALL SELECT 1, 0, 0, input, (SELECT labels FROM ps_instances WHERE seq = instance) FROM ps_inputs WHERE instance = {SEQ}
         UNION ALL SELECT 2, revision, CASE WHEN owner IS NULL THEN 0 ELSE 1 END + CASE WHEN cancelling THEN 2 ELSE 0 END,
                          snapshot, migration FROM ps_checkpoints WHERE instance = {SEQ}
         UNION ALL SELECT 3, number, 0, part, NULL FROM ps_parts WHERE instance = {SEQ}
         UNION ALL SELECT 4, number, coalesce(granted_at, 0), NULL, NULL FROM ps_permits WHERE instance = {SEQ}"
    );
    Read {
        sql,
        arguments: vec![Argument::Id(id)],
        decode: |rows| if rows.is_empty() { Some(None) } else { state_of(rows).map(Some) },
    }
}

fn state_of(rows: Vec<IntoIter<Cell>>) -> Option<StoredState> {
    let (definition, input, origin, labels, revision, is_held, is_cancelling, snapshot, parts, permits, migration) =
        Default::default();
    let status = Status::Pending;
    let mut state = StoredState {
        status,
        definition,
        input,
        origin,
        labels,
        revision,
        is_held,
        is_cancelling,
        snapshot,
        parts,
        permits,
        migration,
    };
    for row in &mut { rows } {
        match i64::decode(row)? {
            0 => (state.status, _, state.definition, state.origin) = <(_, i64, Digest, _)>::decode(row)?,
            1 => (_, _, state.input, state.labels) = <(i64, i64, _, _)>::decode(row)?,
            2 => {
                let flags: i64;
                (state.revision, flags, state.snapshot, state.migration) = Decode::decode(row)?;
                (state.is_held, state.is_cancelling) = (flags & 1 != 0, flags & 2 != 0);
            }
            3 => state.parts.push(<(_, i64, _)>::decode(row).map(|(number, _, part)| (number, part))?),
            _ => state.permits.push(<(_, i64)>::decode(row).map(|(number, granted_at)| (number, granted_at == HELD))?),
        }
    }
    state.parts.sort_unstable_by_key(|part| part.0);
    Some(state)
}

/// The conditions of a filter on `ps_instances i`, other than its task.
fn conditions(filter: &Filter) -> (String, Vec<Argument>) {
    let (mut sql, mut arguments) = (sql::definition_in(filter.namespaces.as_ref()), Vec::new());
    let mut add = |condition: &str, values: Vec<Argument>| {
        sql += &format!(" AND {condition}");
        for value in values {
            arguments.push(value);
            sql = sql.replacen('?', &format!("${}", arguments.len()), 1);
        }
    };
    // No flow or version has a NUL, and PostgreSQL would refuse to look for one.
    let name = |name: &String| Argument::Name(name.replace('\0', " "));
    let numbers = [
        ("status = ?", filter.status.map(|it| it as i64)),
        ("priority = ?", filter.priority.map(|it| it as i64)),
        ("seq < ?", filter.before),
    ];
    let numbers =
        numbers.into_iter().chain(filter.times()).map(|(condition, value)| (condition, value.map(Argument::Int)));
    let texts = [
        ("definition IN (SELECT id FROM ps_definitions WHERE flow = ?)", filter.flow.as_ref().map(name)),
        ("definition IN (SELECT id FROM ps_definitions WHERE version = ?)", filter.version.as_ref().map(name)),
        ("key = ?", filter.key.clone().map(Argument::Text)),
    ];
    for (condition, value) in numbers.chain(texts).filter_map(|(condition, value)| Some((condition, value?))) {
        add(condition, vec![value]);
    }
    for (name, value) in filter.labels.iter().cloned() {
        let condition = "seq IN (SELECT instance FROM ps_labels WHERE name = ? AND value = ?)";
        add(condition, vec![Argument::Text(name), Argument::Text(value)]);
    }
    if let Some(positions) = &filter.positions {
        add(&format!("seq IN (0{})", String::from_iter(positions.iter().map(|it| format!(", {it}")))), Vec::new());
    }
    if filter.is_suspending {
        add("seq IN (SELECT instance FROM ps_pending_commands WHERE stop = 0)", Vec::new());
    }
    (sql, arguments)
}

/// Errors may all differ, so only this many groups are counted by them.
const MOST_ERRORS: usize = 1000;

pub(crate) fn counts(filter: &Filter, Grouping { by_task, by_error }: Grouping) -> Read<Vec<KindCount>> {
    let (conditions, arguments) = match filter.status {
        // Few of the instances with a status have ended lately, so the index of ends must lead, and not that of kinds.
        Some(status) if filter.finished[0].is_some() && filter.flow.is_none() => {
            let (others, arguments) = conditions(&Filter { status: None, priority: None, ..filter.clone() });
            let level = filter.priority.map(|it| format!("AND priority + 0 = {}", it as u8)).unwrap_or_default();
            let (status, has_faulted) = (status as u8, u8::from(status == Status::Faulted));
            (
                format!("{others} AND CAST(status = 5 AS int) = {has_faulted} AND status + 0 = {status} {level}"),
                arguments,
            )
        }
        _ => conditions(filter),
    };
    let (from, error) = match by_error {
        true => (
            format!(
                "FROM ps_labels l CROSS JOIN ps_instances i WHERE l.name = '{ERROR_LABEL}' AND seq = l.instance AND"
            ),
            "l.value",
        ),
        false => ("FROM ps_instances i WHERE".to_owned(), "tasks"),
    };
    let grouped = |more: &str| {
        format!(
            "SELECT status, definition, count(*) AS size, min(seq) AS sample, {error} AS error {from} {conditions} {more}
             GROUP BY status, priority, definition, tasks{}",
            if by_error { ", l.value" } else { "" }
        )
    };
    // The kind of a running instance does not tell its tasks, so each of those is read.
    let kinds = match by_task {
        true => {
            let known = grouped(&format!("AND tasks <> '{ANY_TASKS}'"));
            format!(
                "{known} UNION ALL SELECT status, definition, 1, seq, {error} {from} {conditions} AND tasks = '{ANY_TASKS}'"
            )
        }
        false => grouped(""),
    };
    let (error, largest) = if by_error {
        ("k.error", format!("ORDER BY k.size DESC LIMIT {MOST_ERRORS}"))
    } else {
        ("NULL", String::new())
    };
    let sql = format!(
        "SELECT k.status, d.flow, d.version, k.size, d.digest, (SELECT waiting_for FROM ps_checkpoints WHERE instance = k.sample), {error}
         FROM ({kinds}) k CROSS JOIN ps_definitions d WHERE d.id = k.definition {largest}"
    );
    Read { sql, arguments, decode: |rows| rows.into_iter().map(kind_count).collect() }
}

fn kind_count(mut row: IntoIter<Cell>) -> Option<KindCount> {
    let ((status, flow, version, count), definition, waiting_for, error) =
        <((_, _, _, _), _, Option<_>, _)>::decode(&mut row)?;
    Some(KindCount { status, flow, version, definition, count, waiting_for: waiting_for.unwrap_or_default(), error })
}

/// The newest first.
pub(crate) fn operations(filter: OperationFilter) -> Read<Vec<OperationRecord>> {
    let (condition, id) = match filter {
        OperationFilter::Id(id) => ("id = $1", Some(Argument::Id(id))),
        OperationFilter::Unfinished => ("finished_at IS NULL", None),
        OperationFilter::All => ("true", None),
    };
    let sql = format!(
        "SELECT id, request, progress, revision, held_until, is_stopped, created_at, finished_at
         FROM ps_operations WHERE {condition} ORDER BY seq DESC"
    );
    Read { sql, arguments: id.into_iter().collect(), decode: |rows| rows.into_iter().map(operation).collect() }
}

fn operation(mut row: IntoIter<Cell>) -> Option<OperationRecord> {
    let ((id, request, progress, revision), (held_until, is_stopped, created_at, finished_at)) =
        Decode::decode(&mut row)?;
    Some(OperationRecord { id, request, progress, revision, held_until, is_stopped, created_at, finished_at })
}

pub(crate) fn alias(name: String) -> Read<Option<(Uuid, Option<Digest>)>> {
    let sql = "SELECT instance, input FROM ps_aliases WHERE name = $1 AND EXISTS (SELECT 1 FROM ps_instances WHERE id = instance)";
    Read {
        sql: sql.to_owned(),
        arguments: vec![Argument::Text(name)],
        decode: |mut rows| rows.first_mut().map_or(Some(None), |row| Decode::decode(row).map(Some)),
    }
}

/// Without their lines.
pub(crate) fn limits() -> Read<Vec<LimitRecord>> {
    fn limit(mut row: IntoIter<Cell>) -> Option<LimitRecord> {
        let (name, is_paused, concurrency, rate) = <(_, _, _, Option<(_, _)>)>::decode(&mut row)?;
        let rule = Rule { concurrency, rate: rate.map(|(count, per)| Rate { count, per }) };
        Some(LimitRecord { name, rule, is_paused, line: LimitLine::default() })
    }
    let sql = "SELECT name, is_paused, concurrency, rate_count, rate_per FROM ps_limits ORDER BY name".to_owned();
    Read { sql, arguments: Vec::new(), decode: |rows| rows.into_iter().map(limit).collect() }
}

/// Each row has a tag, three numbers, an instance, a fairness key and the name of a line.
pub(crate) fn limit_line(name: &str) -> Read<LimitLine> {
    const OWN: &str = "FROM ps_permits WHERE name >= $1 AND name < $2 AND (name = $1 OR name > $3)";
    let sql = format!(
        "WITH permits AS (SELECT * {OWN} AND granted_at IS NULL UNION ALL SELECT * {OWN} AND granted_at IS NOT NULL),
              waiters AS (SELECT * FROM permits WHERE granted_at IS NULL)
         SELECT * FROM (SELECT 0, priority, place, instance, (SELECT id FROM ps_instances WHERE seq = instance), fairness, name
                        FROM (SELECT * FROM waiters ORDER BY priority, place, instance LIMIT {SHOWN}) first_rows) heads
         UNION ALL SELECT 1, priority, count(*), min(asked_at), NULL, NULL, NULL FROM permits
                   WHERE granted_at IS DISTINCT FROM {HELD} GROUP BY priority
         UNION ALL SELECT 2, 0, count(*), 0, NULL, NULL, NULL FROM permits WHERE granted_at = {HELD}
         UNION ALL SELECT 3, 0, -size, 0, NULL, fairness, NULL FROM (SELECT fairness, count(*) AS size FROM waiters
                   WHERE fairness > '' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {SHOWN}) deepest
         UNION ALL SELECT 4, 0, held - size, -held, NULL, NULL, name FROM (
                   SELECT name, count(*) AS size, count(*) FILTER (WHERE granted_at = {HELD}) AS held FROM permits WHERE name > $3
                   GROUP BY 1 ORDER BY count(*) FILTER (WHERE granted_at IS DISTINCT FROM {HELD}) DESC, 3 DESC, 1 LIMIT {SHOWN}) busiest
         ORDER BY 1, 2, 3, 4, 6, 7"
    );
    let [after, before] = key_bounds(name);
    Read { sql, arguments: [name.to_owned(), before, after].map(Argument::Name).into(), decode: line_of }
}

/// A count is negative where the greatest is to come first.
fn line_of(rows: Vec<IntoIter<Cell>>) -> Option<LimitLine> {
    let mut line = LimitLine::default();
    for mut row in rows {
        let ((tag, level, first, second), id, fairness, name) =
            <((i64, Priority, i64, i64), Option<Uuid>, Option<String>, Option<String>)>::decode(&mut row)?;
        let count = first.unsigned_abs();
        match tag {
            0 => line.waiters.extend(id),
            1 => {
                line.waiting[level as usize] = count;
                line.oldest = line.oldest.into_iter().chain([second]).min();
            }
            2 => line.held = count,
            3 => line.deepest.push(Backlog { fairness_key: fairness?, count }),
            _ => line.keys.push(KeyUsage { key: key_of_line(&name?)?, held: second.unsigned_abs(), waiting: count }),
        }
    }
    Some(line)
}

pub(crate) fn tokens() -> Read<Vec<Token>> {
    fn token(mut row: IntoIter<Cell>) -> Option<Token> {
        let (pools, namespaces, (name, role, hash), (created_at, expires_at)) =
            <(String, Option<String>, _, _)>::decode(&mut row)?;
        let (pools, namespaces) =
            (pools.split_whitespace().map(str::to_owned).collect(), namespaces.as_deref().map(Namespaces::from_stored));
        Some(Token { name, role, pools, namespaces, hash, created_at, expires_at })
    }
    let sql =
        "SELECT pools, namespaces, name, role, hash, created_at, expires_at FROM ps_tokens ORDER BY name".to_owned();
    Read { sql, arguments: Vec::new(), decode: |rows| rows.into_iter().map(token).collect() }
}

pub(crate) fn runners() -> Read<Vec<RunnerRecord>> {
    fn runner(mut row: IntoIter<Cell>) -> Option<RunnerRecord> {
        let (key, functions, (slots, running), (lease, sequence, seen_at)) =
            <(String, String, _, _)>::decode(&mut row)?;
        let (pool, id, namespaces) = parse_runner_key(&key)?;
        let functions = functions.lines().map(str::to_owned).collect();
        Some(RunnerRecord { pool, id, namespaces, functions, slots, running, lease, sequence, seen_at })
    }
    let sql =
        "SELECT key, functions, slots, stopping + (SELECT count(*) FROM ps_attempts WHERE runner = key), lease, sequence,
               seen_at FROM ps_runners ORDER BY key";
    Read { sql: sql.to_owned(), arguments: Vec::new(), decode: |rows| rows.into_iter().map(runner).collect() }
}

pub(crate) fn attempts(id: Uuid) -> Read<Vec<AttemptRecord>> {
    fn attempt(mut row: IntoIter<Cell>) -> Option<AttemptRecord> {
        let (
            (key, secret),
            (namespace, is_confined),
            (number, pool, function, status),
            (crashes, is_stopping, asked_at, progress),
        ) = <((Option<String>, _), _, _, _)>::decode(&mut row)?;
        let runner = key.and_then(|key| Some(parse_runner_key(&key)?.1));
        Some(AttemptRecord {
            namespace,
            is_confined,
            number,
            pool,
            function,
            status,
            runner,
            secret,
            crashes,
            is_stopping,
            asked_at,
            progress,
        })
    }
    let sql = "SELECT runner, secret, namespace, is_confined, number, pool, function, status, crashes, is_stopping, asked_at, progress FROM ps_attempts
               WHERE instance = (SELECT seq FROM ps_instances WHERE id = $1) ORDER BY number";
    Read {
        sql: sql.to_owned(),
        arguments: vec![Argument::Id(id)],
        decode: |rows| rows.into_iter().map(attempt).collect(),
    }
}

/// It skips through the index from one line to the next.
pub(crate) fn attempt_backlogs(cap: u32) -> Read<Vec<AttemptBacklog>> {
    fn backlog(mut row: IntoIter<Cell>) -> Option<AttemptBacklog> {
        let (line, count, first_asked_at) = <(String, _, _)>::decode(&mut row)?;
        let LineKey { pool, function, priority, namespace, is_confined, .. } = LineKey::parse(&line)?;
        Some(AttemptBacklog { pool, function, priority, namespace, is_confined, count, first_asked_at })
    }
    let sql = "WITH RECURSIVE lines (name) AS (
                   SELECT (SELECT line FROM ps_attempts WHERE line IS NOT NULL ORDER BY line LIMIT 1)
                   UNION ALL SELECT (SELECT line FROM ps_attempts WHERE line > name ORDER BY line LIMIT 1) FROM lines WHERE name IS NOT NULL)
               SELECT name, (SELECT count(*) FROM (SELECT 1 FROM ps_attempts WHERE line = name LIMIT $1) counted),
                      (SELECT asked_at FROM ps_attempts WHERE line = name ORDER BY place LIMIT 1)
               FROM lines WHERE name IS NOT NULL";
    let arguments = vec![Argument::Int(cap.into())];
    Read { sql: sql.to_owned(), arguments, decode: |rows| rows.into_iter().map(backlog).collect() }
}

/// Up to 1,000 entries. It ends early with the one that takes it past 4 MiB.
pub(crate) fn journal(id: Uuid, after: u64) -> Read<JournalPage> {
    fn page(rows: Vec<IntoIter<Cell>>) -> Option<JournalPage> {
        let mut page = JournalPage::default();
        for mut row in rows {
            let (position, length, at, entry) = <(i64, i64, _, _)>::decode(&mut row)?;
            page.entries.push((at, entry));
            page.has_more = position < length;
        }
        Some(page)
    }
    const OWN: &str = "FROM ps_journal WHERE instance = (SELECT seq FROM ps_instances WHERE id = $1)";
    let sql = format!(
        "SELECT position, (SELECT max(position) {OWN}), at, entry {OWN} AND position > $2 AND position <= (SELECT max(position) FROM (
             SELECT position, sum(octet_length(entry)) OVER (ORDER BY position) - octet_length(entry) AS earlier
             {OWN} AND position > $2 AND position <= $3) sizes WHERE earlier < 4194304)
         ORDER BY position"
    );
    let after = i64::try_from(after).unwrap_or(i64::MAX);
    Read {
        sql,
        arguments: vec![Argument::Id(id), Argument::Int(after), Argument::Int(after.saturating_add(1000))],
        decode: page,
    }
}

pub(crate) fn earliest_late_event(id: Uuid, after: i64) -> Read<Option<(i64, Micros)>> {
    let sql = "SELECT event, at FROM ps_inbox WHERE instance = (SELECT seq FROM ps_instances WHERE id = $1)
               AND is_late AND NOT is_consumed AND position + 0 > $2 ORDER BY event LIMIT 1";
    let decode = |mut rows: Vec<_>| rows.first_mut().map_or(Some(None), |row| Decode::decode(row).map(Some));
    Read { sql: sql.to_owned(), arguments: vec![Argument::Id(id), Argument::Int(after)], decode }
}

pub(crate) fn triggered_namespaces(level: Priority) -> Read<Vec<String>> {
    let sql = "SELECT namespace FROM (SELECT DISTINCT namespace FROM ps_needs) n
               WHERE (SELECT number FROM ps_pending_triggers t WHERE t.namespace = n.namespace AND priority + 0 = $1
                      ORDER BY number LIMIT 1) IS NOT NULL ORDER BY 1";
    let decode = |mut rows: Vec<_>| rows.iter_mut().map(String::decode).collect();
    Read { sql: sql.to_owned(), arguments: vec![Argument::Int(level as i64)], decode }
}

/// The newest first.
pub(crate) fn audit(filter: AuditFilter) -> Read<Vec<(i64, AuditEntry)>> {
    fn entry(mut row: IntoIter<Cell>) -> Option<(i64, AuditEntry)> {
        let ((seq, at), (actor, action, target), (flow, detail, reason), namespaces) =
            <(_, _, _, Option<String>)>::decode(&mut row)?;
        let namespaces = namespaces.as_deref().map(Namespaces::from_stored);
        Some((seq, AuditEntry { at, actor, action, target, flow, detail, reason, namespaces }))
    }
    let AuditFilter { actor, action, target, flow, namespaces, at: [from, until], before, limit } = filter;
    let texts = [("actor =", actor), ("action =", action), ("target =", target), ("flow =", flow)];
    let numbers = [("at >=", from), ("at <", until), ("seq <", before)];
    let texts = texts.into_iter().filter_map(|(test, value)| Some((test, Argument::Text(value?))));
    let numbers = numbers.into_iter().filter_map(|(test, value)| Some((test, Argument::Int(value?))));
    let numbered =
        texts.chain(numbers).zip(1..).map(|((test, value), number)| (format!(" AND {test} ${number}"), value));
    let (conditions, arguments): (String, _) = numbered.unzip();
    let sql = format!(
        "SELECT seq, at, actor, action, target, flow, detail, reason, namespaces FROM ps_audit
         WHERE {}{conditions} ORDER BY seq DESC LIMIT {limit}",
        sql::has_only("namespaces", namespaces.as_ref())
    );
    Read { sql, arguments, decode: |rows| rows.into_iter().map(entry).collect() }
}
