//! Reads how the queue, the limits and the schedules stand.

use std::path::Path;

use rusqlite::{Connection, Result, Row, params};

use super::sql::{Sql, only, tuple};
use crate::rules::HELD;
use crate::{
    Backlog, LimitRecord, Micros, Overview, PAGE_BYTES, PendingTrigger, Priority, Purpose, Rate, Rule, SHOWN,
    ScheduleRecord, Status,
};

fn backlog(row: &Row<'_>) -> Result<Backlog> {
    tuple(row).map(|(fairness_key, count)| Backlog { fairness_key, count })
}

pub(super) fn overview(db: &Connection, store: &Path) -> Result<Overview> {
    let background_workers = super::hosts::alive(db, store)?.iter().map(|host| host.background_workers).sum();
    let sql = "SELECT fairness, count(*) FROM ps_queue WHERE fairness IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1";
    let deepest = db.at_most(SHOWN, sql, [], backlog)?;
    let mut overview = Overview { background_workers, deepest, ..Overview::default() };
    for priority in Priority::ALL {
        let level = &mut overview.levels[priority as usize];
        let sql = "SELECT count(*), min(queued_at) FROM ps_queue WHERE priority = ?1";
        (level.queued, level.oldest) = db.one(sql, [priority], tuple)?;
        let sql = "SELECT count(*) FROM ps_instances WHERE status = ?1 AND priority = ?2";
        level.running = db.one(sql, params![Status::Running, priority], only)?;
    }
    Ok(overview)
}

pub(super) fn limits(db: &Connection, counts: bool) -> Result<Vec<LimitRecord>> {
    db.all("SELECT name, concurrency, rate_count, rate_per, is_paused FROM ps_limits ORDER BY name", [], |row| {
        let (name, concurrency, count, per, is_paused) = tuple(row)?;
        let rule = Rule { concurrency, rate: Option::zip(count, per).map(|(count, per)| Rate { count, per }) };
        let (held, waiting, oldest, waiters, deepest) = Default::default();
        let mut record = LimitRecord { name, rule, is_paused, held, waiting, oldest, waiters, deepest };
        if counts { count_line(db, &mut record).map(|()| record) } else { Ok(record) }
    })
}

fn count_line(db: &Connection, record: &mut LimitRecord) -> Result<()> {
    let name = &record.name;
    record.held =
        db.one("SELECT count(*) FROM ps_permits WHERE name = ?1 AND granted_at = ?2", params![name, HELD], only)?;
    let sql = "SELECT priority, count(*), min(asked_at) FROM (
                   SELECT * FROM ps_permits WHERE name = ?1 AND granted_at IS NULL
                   UNION ALL SELECT * FROM ps_permits WHERE name = ?1 AND granted_at < ?2) GROUP BY 1";
    for (priority, count, oldest) in db.all(sql, params![name, HELD], tuple::<(Priority, _, Micros)>)? {
        record.waiting[priority as usize] = count;
        record.oldest = Some(record.oldest.map_or(oldest, |known| known.min(oldest)));
    }
    let sql = "SELECT (SELECT id FROM ps_instances WHERE seq = instance) FROM ps_permits
               WHERE name = ?1 AND granted_at IS NULL ORDER BY priority, place, instance";
    record.waiters = db.at_most(SHOWN, sql, [name], only)?;
    let sql = "SELECT fairness, count(*) FROM ps_permits WHERE name = ?1 AND granted_at IS NULL AND fairness > ''
               GROUP BY 1 ORDER BY 2 DESC, 1";
    record.deepest = db.at_most(SHOWN, sql, [name], backlog)?;
    Ok(())
}

pub(super) fn schedules(db: &Connection) -> Result<Vec<ScheduleRecord>> {
    let sql =
        "SELECT s.flow, version, digest, trigger, is_paused, since, due_at, is_put_off, last_run, last_at, skipped
               FROM ps_schedules s JOIN ps_definitions d ON d.id = definition ORDER BY 1";
    db.all(sql, [], |row| {
        let (flow, version, definition, trigger, is_paused, since, due_at, is_put_off, run, at, skipped) = tuple(row)?;
        let last_run = Option::zip(run, at);
        Ok(ScheduleRecord {
            flow,
            version,
            definition,
            trigger,
            is_paused,
            since,
            due_at,
            is_put_off,
            last_run,
            skipped,
        })
    })
}

pub(super) fn pending_triggers(
    db: &Connection,
    level: Priority,
    after: i64,
    limit: usize,
) -> Result<Vec<PendingTrigger>> {
    let mut statement = db.prepare_cached(
        "SELECT number, at, flow, version, digest, lifecycle_event, instance, key, body, raw
         FROM ps_pending_triggers CROSS JOIN ps_definitions d ON d.id = definition
         WHERE priority = ?1 AND number > ?2 ORDER BY number",
    )?;
    let (mut rows, mut pending_triggers, mut bytes) = (statement.query((level, after))?, Vec::new(), 0);
    while let Some(row) = rows.next()?.filter(|_| pending_triggers.len() < limit && bytes < PAGE_BYTES) {
        let (number, at, flow, version, definition, lifecycle_event, instance, key, body, raw) = tuple(row)?;
        bytes += Option::as_ref(&body).map_or(0, String::len);
        let purpose = match Option::zip(lifecycle_event, instance) {
            Some((lifecycle_event, instance)) => Purpose::Announce { lifecycle_event, instance, key, error: body },
            None => Purpose::Start { event: body.unwrap_or_default(), raw },
        };
        pending_triggers.push(PendingTrigger { number, at, flow, version, definition, purpose });
    }
    Ok(pending_triggers)
}
