//! Reads how the queue, the hosts and the schedules stand.

use tokio_postgres::Row;

use super::pool::{Pool, count, param};
use super::read::{text, texts};
use super::values::{Hash, Number, Text};
use crate::namespaces::sql::{definition_in, needs_in};
use crate::{
    Backlog, HostRecord, Level, LifecycleEvent, Namespaces, Overview, PAGE_BYTES, PendingTrigger, Purpose, Result,
    SHOWN, ScheduleRecord, TriggerFilter,
};

fn backlog(row: &Row) -> Result<Backlog> {
    Ok(Backlog { fairness_key: text(row, 0)?, count: row.try_get::<_, i64>(1)?.unsigned_abs() })
}

pub(super) async fn overview(pool: &Pool, namespaces: Option<&Namespaces>) -> Result<Overview> {
    let background_workers = hosts(pool).await?.iter().map(|host| host.background_workers).sum();
    let (queued, running) = (needs_in(namespaces), definition_in(namespaces));
    let sql = &format!("SELECT coalesce(q.count, 0), coalesce(r.count, 0), q.min FROM generate_series(0, 2) level
               LEFT JOIN (SELECT priority, count(*), min(queued_at) FROM ps_queue WHERE {queued} GROUP BY 1) q ON q.priority = level
               LEFT JOIN (SELECT priority, count(*) FROM ps_instances WHERE status = 1 AND {running} GROUP BY 1) r ON r.priority = level
               ORDER BY level");
    let read = |row: &Row| {
        let [queued, running] = [row.try_get(0)?, row.try_get(1)?].map(i64::unsigned_abs);
        Ok(Level { queued, running, oldest: row.try_get(2)? })
    };
    let levels = pool.read(sql, &[], read).await?.try_into().unwrap_or_default();
    let sql = format!(
        "SELECT fairness, count(*) FROM ps_queue WHERE fairness IS NOT NULL AND {queued} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {SHOWN}"
    );
    Ok(Overview { levels, background_workers, deepest: pool.read(&sql, &[], backlog).await? })
}

pub(super) async fn hosts(pool: &Pool) -> Result<Vec<HostRecord>> {
    let sql =
        "SELECT name, offers, workers, joined_at, expires_at, (SELECT count(*) FROM ps_checkpoints WHERE owner = id), version, format
               FROM ps_hosts WHERE expires_at > ps_clock() ORDER BY id";
    let read = |row: &Row| {
        Ok(HostRecord {
            name: row.try_get(0)?,
            version: row.try_get(6)?,
            format: row.try_get::<_, i64>(7)? as u32,
            offers: texts(row, 1)?,
            background_workers: row.try_get::<_, i64>(2)? as usize,
            joined_at: row.try_get(3)?,
            expires_at: row.try_get(4)?,
            loaded: row.try_get::<_, i64>(5)?.unsigned_abs(),
        })
    };
    pool.read(sql, &[], read).await
}

pub(super) async fn schedules(pool: &Pool) -> Result<Vec<ScheduleRecord>> {
    let sql =
        "SELECT s.flow, version, digest, trigger, is_paused, since, due_at, is_put_off, last_run, last_at, skipped
               FROM ps_schedules s JOIN ps_definitions d ON d.id = definition ORDER BY 1";
    let read = |row: &Row| {
        Ok(ScheduleRecord {
            flow: row.try_get(0)?,
            version: row.try_get(1)?,
            definition: row.try_get::<_, Hash>(2)?.0,
            trigger: text(row, 3)?,
            is_paused: row.try_get(4)?,
            since: row.try_get(5)?,
            due_at: row.try_get(6)?,
            is_put_off: row.try_get(7)?,
            last_run: Option::zip(row.try_get(8)?, row.try_get(9)?),
            skipped: row.try_get::<_, i64>(10)?.unsigned_abs(),
        })
    };
    pool.read(sql, &[], read).await
}

pub(super) async fn pending_triggers(pool: &Pool, filter: &TriggerFilter) -> Result<Vec<PendingTrigger>> {
    let TriggerFilter { level, namespace, after, limit } = filter.clone();
    let first = match namespace {
        Some(_) => "namespace = $5 AND priority + 0 = $3 AND number > $4 ORDER BY number",
        None => "$5 IS NULL AND priority = $3 AND number + 0 > $4 ORDER BY number + 0",
    };
    let sql = &format!(
        "SELECT number, at, flow, version, digest, lifecycle_event, instance, key, body, raw FROM (
             SELECT *, sum(length(body)) OVER (ORDER BY number) - length(body) AS bytes_before
             FROM (SELECT * FROM ps_pending_triggers WHERE {first} LIMIT $1) first_rows) e,
             LATERAL (SELECT flow, version, digest FROM ps_definitions WHERE id = e.definition LIMIT 1) d
         WHERE (bytes_before >= $2) IS NOT TRUE ORDER BY number"
    );
    let read = |row: &Row| {
        let [key, body] = [row.try_get(7)?, row.try_get(8)?].map(|text: Option<Text>| text.map(|text| text.0));
        let purpose = match row.try_get::<_, Option<Number<LifecycleEvent>>>(5)? {
            Some(Number(lifecycle_event)) => {
                Purpose::Announce { lifecycle_event, instance: row.try_get(6)?, key, error: body }
            }
            None => Purpose::Start { event: body.unwrap_or_default(), raw: row.try_get(9)?, unique_id: key },
        };
        let (number, at, flow, version) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
        Ok(PendingTrigger { number, at, flow, version, definition: row.try_get::<_, Hash>(4)?.0, purpose })
    };
    pool.read_by_index(
        sql,
        &[param(&count(limit)), param(&count(PAGE_BYTES)), param(&(level as i16)), param(&after), param(&namespace)],
        read,
    )
    .await
}
