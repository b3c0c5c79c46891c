//! Schedules and pending triggers: how they come about, and how a host's answer to one is applied.

use std::collections::BTreeSet;

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::commands;
use super::events::EventDispatcher;
use super::places::Seq;
use super::sql::{Sql, only, tuple};
use crate::{
    Cause, Command, Definition, Event, LifecycleEvent, Micros, Overlap, PAGE_BYTES, Pause, PendingTrigger, Priority,
    Purpose, SchedulePlan, ScheduleRecord, Status, Stop, SystemJob, Topic,
};

pub(super) fn set_schedule(
    db: &Connection,
    of: &Definition,
    schedule: Option<&SchedulePlan>,
    now: Micros,
) -> Result<()> {
    db.run("DELETE FROM ps_triggers WHERE flow = ?1", [&of.flow])?;
    let Some(SchedulePlan { priority, trigger, first_at, rest, topics }) = schedule else {
        return db.run("DELETE FROM ps_schedules WHERE flow = ?1", [&of.flow]).map(drop);
    };
    db.run(
        "INSERT INTO ps_schedules (flow, definition, trigger, rest, since, due_at, priority)
         SELECT flow, id, ?2, ?3, ?4, ?5, ?6 FROM ps_definitions WHERE digest = ?1
         ON CONFLICT DO UPDATE SET definition = excluded.definition, trigger = ?2, rest = ?3, priority = ?6,
             since = iif(trigger = ?2, since, ?4), due_at = iif(trigger = ?2, due_at, ?5), is_put_off = 0",
        params![of.digest, trigger, rest, now, first_at, priority],
    )?;
    let sql = "INSERT OR IGNORE INTO ps_triggers (topic, flow) VALUES (?1, ?2)";
    topics.iter().try_for_each(|topic| db.run(sql, params![topic, of.flow]).map(drop))
}

pub(super) fn pause(db: &Connection, pause: &Pause) -> Result<()> {
    let sql = "UPDATE ps_schedules SET is_paused = ?2, due_at = coalesce(?3, due_at), is_put_off = 0
               WHERE flow = ?1 AND is_paused <> ?2";
    db.run(sql, params![pause.flow, pause.is_paused, pause.due_at]).map(drop)
}

/// Leaves a pending trigger if some flow listens for the lifecycle event. It joins the instance's earlier ones at their level, so
/// that a change of level cannot reorder them.
pub(super) fn note(db: &Connection, seq: Seq, lifecycle_event: LifecycleEvent, now: Micros) -> Result<()> {
    if !db.one(
        "SELECT EXISTS (SELECT 1 FROM ps_watched WHERE lifecycle_event = ?1)",
        [lifecycle_event],
        only::<bool>,
    )? {
        return Ok(());
    }
    db.run(
        "INSERT INTO ps_pending_triggers (at, definition, lifecycle_event, instance, key, body, priority)
         SELECT ?3, definition, ?2, id, key, iif(status = ?4, NULL, outcome),
                coalesce((SELECT priority FROM ps_pending_triggers WHERE instance = i.id), priority)
         FROM ps_instances i WHERE seq = ?1 AND NOT is_quiet",
        params![seq, lifecycle_event, now, Status::Completed],
    )
    .map(drop)
}

/// Leaves a pending trigger for each flow that the event starts.
pub(super) fn trigger(
    db: &Connection,
    (seq, event): (i64, &Event),
    topics: impl Iterator<Item = Topic>,
    now: Micros,
) -> Result<()> {
    let mut definitions = BTreeSet::<(i64, i64)>::new();
    for topic in topics {
        let sql = "SELECT definition, priority FROM ps_triggers JOIN ps_schedules USING (flow) WHERE topic = ?1 AND NOT is_paused";
        definitions.extend(db.all(sql, [topic], tuple::<(i64, i64)>)?);
    }
    let sql =
        "INSERT INTO ps_pending_triggers (at, definition, priority, body, raw, event) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
    for (definition, priority) in definitions {
        db.run(sql, params![now, definition, priority, event.json, event.raw, seq])?;
    }
    Ok(())
}

/// For an instance that has ended, and may have been a schedule's last run.
pub(super) fn end_run(db: &Connection, seq: Seq, now: Micros) -> Result<()> {
    let sql = "UPDATE ps_schedules SET running = NULL, is_put_off = 0, due_at = coalesce(?2 + rest, due_at)
               WHERE running = (SELECT id FROM ps_instances WHERE seq = ?1)";
    db.run(sql, [seq, now]).map(drop)
}

/// For a faulted instance that is about to be retried. If its schedule allows one run at a time, this makes it that
/// run, or gives the other that is under way.
pub(super) fn resume_run(db: &Connection, seq: Seq) -> Result<Option<Uuid>> {
    let sql = "UPDATE ps_schedules SET running = coalesce(running, (SELECT id FROM ps_instances WHERE seq = ?1))
               WHERE flow = (SELECT flow FROM ps_instances WHERE seq = ?1 AND is_exclusive)
               RETURNING nullif(running, (SELECT id FROM ps_instances WHERE seq = ?1))";
    Ok(db.first(sql, [seq], only)?.flatten())
}

pub(super) fn apply(db: &Connection, job: &SystemJob, dispatcher: &mut EventDispatcher<'_>, now: Micros) -> Result<()> {
    let SystemJob { cause, flow, event, start, overlap } = job;
    let running = db.first("SELECT running FROM ps_schedules WHERE flow = ?1", [flow], only::<Option<Uuid>>)?.flatten();
    let is_put_off = running.is_some() && *overlap == Overlap::Wait;
    let mut started_by = None;
    let stands = match *cause {
        Cause::PendingTrigger(number) => {
            let sql = "DELETE FROM ps_pending_triggers WHERE number = ?1 RETURNING event";
            let pending_trigger = db.first(sql, [number], only::<Option<i64>>)?;
            started_by = pending_trigger.flatten();
            Ok(pending_trigger.iter().len())
        }
        Cause::Due { definition, at, next_at } => db.run(
            "UPDATE ps_schedules SET due_at = iif(?5, due_at, ?4), is_put_off = ?5
             WHERE flow = ?1 AND definition = (SELECT id FROM ps_definitions WHERE digest = ?2) AND due_at = ?3
               AND NOT is_paused",
            params![flow, definition, at, next_at, is_put_off],
        ),
    }? == 1;
    if !stands || is_put_off {
        return Ok(());
    }
    event.iter().try_for_each(|event| dispatcher.publish(event).map(drop))?;
    let Some(start) = start else { return Ok(()) };
    match (running, overlap) {
        (Some(_), Overlap::Skip) => {
            return db.run("UPDATE ps_schedules SET skipped = skipped + 1 WHERE flow = ?1", [flow]).map(drop);
        }
        (Some(last), Overlap::Cancel) => _ = commands::apply(db, last, Command::Stop(Stop::Cancel), now)?,
        _ => {}
    }
    super::starts::insert(db, std::slice::from_ref(start), None)?;
    // The events that followed the one that started it count as if it had existed since.
    let sql = "UPDATE ps_instances SET after_event = coalesce(?2, after_event), is_exclusive = ?3 WHERE id = ?1";
    db.run(sql, params![start.id, started_by, *overlap != Overlap::Allow])?;
    db.run(
        "INSERT INTO ps_inbox (instance, event, is_direct, is_consumed, is_start, at)
         SELECT i.seq, e.seq, 0, 1, 1, ?3 FROM ps_instances i, ps_events e WHERE i.id = ?1 AND e.seq = ?2",
        params![start.id, started_by, now],
    )?;
    let sql = "UPDATE ps_schedules SET running = ?2, last_run = ?2, last_at = ?3,
                   priority = iif(definition = (SELECT id FROM ps_definitions WHERE digest = ?4), ?5, priority)
               WHERE flow = ?1";
    db.run(sql, params![flow, start.id, now, start.definition, start.priority]).map(drop)
}

pub(super) fn next(db: &Connection) -> Result<Option<Micros>> {
    let sql = "SELECT iif(EXISTS (SELECT 1 FROM ps_pending_triggers), 0,
                          (SELECT min(due_at) FROM ps_schedules WHERE NOT is_paused AND NOT is_put_off))";
    db.one(sql, [], only)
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
