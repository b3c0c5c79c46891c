//! Measures the queue and samples instances, reading a bounded number of rows.

use tokio_postgres::Row;
use uuid::Uuid;

use super::pool::{Pool, count, param};
use super::values::Number;
use crate::namespaces::sql::{definition_in, needs_in};
use crate::{HEADS, LAST_PIECES, Level, Namespaces, Priority, Result, Standing, Status, Summary};

/// Skips through the index from one lane to the next.
const LANES: &str = "
    WITH RECURSIVE lanes AS (
        (SELECT needs, home, priority, line FROM ps_queue ORDER BY 1, 2, 3, 4 LIMIT 1)
        UNION ALL
        SELECT following.* FROM lanes l, LATERAL (
            SELECT needs, home, priority, line FROM ps_queue
            WHERE (needs, home, priority, line) >= (l.needs, l.home, l.priority, (l.line + 1)::smallint)
            ORDER BY 1, 2, 3, 4 LIMIT 1) following)";
const LANE: &str = "FROM ps_queue WHERE (needs, home, priority, line) = (l.needs, l.home, l.priority, l.line)
                    ORDER BY place, instance + 0 LIMIT";

pub(super) async fn depths(pool: &Pool, cap: u32, namespaces: Option<&Namespaces>) -> Result<[Level; 3]> {
    let (queued, running) = (needs_in(namespaces), definition_in(namespaces));
    let sql = format!(
        "{LANES}
         SELECT least(coalesce(q.count, 0), {cap})::bigint, coalesce(r.count, 0), q.oldest FROM generate_series(0, 2) level
         LEFT JOIN (SELECT priority, sum((SELECT count(*) FROM (SELECT {LANE} {cap}) counted)) AS count,
                           min((SELECT min(queued_at) FROM (SELECT queued_at {LANE} {HEADS}) heads)) AS oldest
                    FROM lanes l WHERE {queued} GROUP BY 1) q ON q.priority = level
         LEFT JOIN (SELECT priority, count(*) FROM ps_instances WHERE status = 1 AND {running} GROUP BY 1) r ON r.priority = level
         ORDER BY level"
    );
    let read = |row: &Row| {
        let [queued, running] = [row.try_get(0)?, row.try_get(1)?].map(i64::unsigned_abs);
        Ok(Level { queued, running, oldest: row.try_get(2)? })
    };
    Ok(pool.read_by_index(&sql, &[], read).await?.try_into().unwrap_or_default())
}

pub(super) async fn standing(pool: &Pool, id: Uuid, cap: u32) -> Result<Standing> {
    let sql = format!(
        "{LANES}
         SELECT i.halts, own.queued_at,
                ARRAY(SELECT entries FROM ps_history WHERE instance = i.seq ORDER BY position DESC LIMIT {LAST_PIECES}),
                (SELECT least(count(*), {cap}) FROM lanes l, LATERAL (SELECT place, instance {LANE} {cap}) other
                 WHERE l.priority = own.priority AND l.line IN (0, own.line)
                   AND (SELECT namespace FROM ps_needs WHERE id = l.needs) = (SELECT namespace FROM ps_needs WHERE id = own.needs)
                   AND (l.line <> own.line OR (other.place, other.instance) < (own.place, own.instance))),
                coalesce((SELECT names FROM ps_needs WHERE id = i.own_needs), '{{}}')
         FROM ps_instances i LEFT JOIN LATERAL (SELECT * FROM ps_queue WHERE instance = i.seq LIMIT 1) own ON true
         WHERE i.id = $1"
    );
    let read = |row: &Row| {
        let (halts, ahead) = (crate::halts(row.try_get(0)?), row.try_get::<_, i64>(3)?.unsigned_abs());
        Ok(Standing {
            halts,
            queued_at: row.try_get(1)?,
            last_pieces: row.try_get(2)?,
            ahead,
            own_needs: super::read::texts(row, 4)?,
        })
    };
    Ok(pool.read_by_index(&sql, &[param(&id)], read).await?.pop().unwrap_or_default())
}

pub(super) async fn summaries(pool: &Pool, status: Option<Status>, limit: usize) -> Result<Vec<Summary>> {
    let of_status = |it: Status| {
        super::read::newest(
            "ps_newest",
            &format!("NULL, NULL, NULL, {}::smallint, NULL, NULL, NULL, NULL", it as u8),
            limit,
        )
    };
    let instances = status.map_or("ps_instances".to_owned(), of_status);
    let sql = format!(
        "SELECT id, flow, status, priority, preemptions, created_at, finished_at,
                coalesce((SELECT length(snapshot) FROM ps_checkpoints WHERE instance = seq), 0)
                + coalesce((SELECT sum(length(part)) FROM ps_parts WHERE instance = seq), 0)
         FROM {instances} ORDER BY seq DESC LIMIT {}",
        count(limit)
    );
    let read = |row: &Row| {
        Ok(Summary {
            id: row.try_get(0)?,
            flow: row.try_get(1)?,
            status: row.try_get::<_, Number<Status>>(2)?.0,
            priority: row.try_get::<_, Number<Priority>>(3)?.0,
            preemptions: row.try_get::<_, i32>(4)?.unsigned_abs(),
            created_at: row.try_get(5)?,
            finished_at: row.try_get(6)?,
            bytes: row.try_get::<_, i64>(7)?.unsigned_abs(),
        })
    };
    pool.read(&sql, &[], read).await
}
