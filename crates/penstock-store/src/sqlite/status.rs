//! Reads how the queue and the schedules stand.

use std::path::Path;

use rusqlite::{Connection, Result, Row, params};

use super::sql::{Sql, only, tuple};
use crate::namespaces::sql::{definition_in, needs_in};
use crate::{
    Backlog, Namespaces, Overview, PAGE_BYTES, PendingTrigger, Priority, Purpose, SHOWN, ScheduleRecord, Status,
    TriggerFilter,
};

fn backlog(row: &Row<'_>) -> Result<Backlog> {
    tuple(row).map(|(fairness_key, count)| Backlog { fairness_key, count })
}

pub(super) fn overview(db: &Connection, store: &Path, namespaces: Option<&Namespaces>) -> Result<Overview> {
    let background_workers = super::hosts::alive(db, store)?.iter().map(|host| host.background_workers).sum();
    let (queued, running) = (needs_in(namespaces), definition_in(namespaces));
    let sql = format!(
        "SELECT fairness, count(*) FROM ps_queue WHERE fairness IS NOT NULL AND {queued} GROUP BY 1 ORDER BY 2 DESC, 1"
    );
    let deepest = db.at_most(SHOWN, &sql, [], backlog)?;
    let mut overview = Overview { background_workers, deepest, ..Overview::default() };
    for priority in Priority::ALL {
        let level = &mut overview.levels[priority as usize];
        let sql = format!("SELECT count(*), min(queued_at) FROM ps_queue WHERE priority = ?1 AND {queued}");
        (level.queued, level.oldest) = db.one(&sql, [priority], tuple)?;
        let sql = format!("SELECT count(*) FROM ps_instances WHERE status = ?1 AND priority = ?2 AND {running}");
        level.running = db.one(&sql, params![Status::Running, priority], only)?;
    }
    Ok(overview)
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

pub(super) fn pending_triggers(db: &Connection, filter: &TriggerFilter) -> Result<Vec<PendingTrigger>> {
    let TriggerFilter { level, namespace, after, limit } = filter.clone();
    let first =
        if namespace.is_some() { "namespace = ?3 AND priority + 0 = ?1" } else { "?3 IS NULL AND priority = ?1" };
    let mut statement = db.prepare_cached(&format!(
        "SELECT number, at, flow, version, digest, lifecycle_event, instance, key, body, raw
         FROM ps_pending_triggers CROSS JOIN ps_definitions d ON d.id = definition WHERE {first} AND number > ?2 ORDER BY number"
    ))?;
    let (mut rows, mut pending_triggers, mut bytes) = (statement.query((level, after, namespace))?, Vec::new(), 0);
    while let Some(row) = rows.next()?.filter(|_| pending_triggers.len() < limit && bytes < PAGE_BYTES) {
        let (number, at, flow, version, definition, lifecycle_event, instance, key, body, raw) = tuple(row)?;
        bytes += Option::as_ref(&body).map_or(0, String::len);
        let purpose = match Option::zip(lifecycle_event, instance) {
            Some((lifecycle_event, instance)) => Purpose::Announce { lifecycle_event, instance, key, error: body },
            None => Purpose::Start { event: body.unwrap_or_default(), raw, unique_id: key },
        };
        pending_triggers.push(PendingTrigger { number, at, flow, version, definition, purpose });
    }
    Ok(pending_triggers)
}
