//! Moves an instance between its places: a host, the queue, a timer, suspension, and its end.

use rusqlite::{Connection, Result, params};

use super::sql::{Sql, only, tuple};
use super::{children, jobs, permits, queue};
use crate::{Claimed, HostId, LifecycleEvent, Line, Lineage, MAX_CRASHES, Micros, NEVER, Priority, Status, Stop};

/// An instance's row number.
pub(super) type Seq = i64;

/// A place in line that is before every time.
const HEAD: Micros = 0;

/// How an instance that has run before returns to the queue.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    InTurn,
    AtHead,
    /// In turn, but if it has a timer, then only when that is fired.
    ByTimer,
}

/// Takes it from the queue or from its timer.
pub(super) fn remove(db: &Connection, seq: Seq) -> Result<()> {
    db.run("DELETE FROM ps_queue WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_timers WHERE instance = ?1", [seq]).map(drop)
}

pub(super) fn set_status(db: &Connection, seq: Seq, status: Status) -> Result<Status> {
    db.run("UPDATE ps_instances SET status = ?2 WHERE seq = ?1 AND status <> ?2", params![seq, status])?;
    Ok(status)
}

/// `place` orders its line. Those with one place go in the order of their starts.
pub(super) fn enqueue(
    db: &Connection,
    seq: Seq,
    home: Option<HostId>,
    line: Line,
    place: Micros,
    now: Micros,
) -> Result<()> {
    db.run(
        "INSERT INTO ps_queue (instance, needs, home, priority, line, place, queued_at, fairness, is_child)
         SELECT i.seq, d.needs, ?5, i.priority, ?2, ?3, ?4, iif(?6, i.fairness, NULL), i.is_awaited
         FROM ps_instances i JOIN ps_definitions d ON d.id = i.definition WHERE i.seq = ?1",
        params![seq, line, place, now, home.unwrap_or(0), line == Line::Keyed],
    )
    .map(drop)
}

/// Moves it among the timers or within the queue, if it is there. The instance must already have the new level.
pub(super) fn change_level(db: &Connection, seq: Seq, priority: Priority) -> Result<()> {
    db.run("UPDATE ps_timers SET priority = ?2 WHERE instance = ?1", params![seq, priority])?;
    let sql = "SELECT line, place FROM ps_queue WHERE instance = ?1 AND priority <> ?2";
    let Some((line, place)): Option<(Line, _)> = db.first(sql, params![seq, priority], tuple)? else { return Ok(()) };
    let place = if line == Line::Keyed { queue::next_turn(db, seq)? } else { place };
    db.run("UPDATE ps_queue SET priority = ?2, place = ?3 WHERE instance = ?1", params![seq, priority, place]).map(drop)
}

/// Puts an instance that is nowhere where it belongs: at its timer if it is idle, else in the queue.
pub(super) fn make_ready(db: &Connection, seq: Seq, now: Micros, entry: Entry) -> Result<Status> {
    // Messages may have landed, or a permit been granted, since its host last looked, and it is then not idle.
    let wake_at: Option<Option<Micros>> = db.first(
        "SELECT iif(EXISTS (
                  SELECT 1 FROM ps_inbox INDEXED BY ps_inbox_waiting
                  WHERE instance = ?1 AND is_consumed = 0 AND position > inbox_seen
                ) OR EXISTS (SELECT 1 FROM ps_permits WHERE instance = ?1 AND granted_at < ?2), NULL, wake_at)
         FROM ps_checkpoints WHERE instance = ?1",
        [seq, permits::HELD],
        only,
    )?;
    match wake_at {
        Some(Some(NEVER)) => return set_status(db, seq, Status::Waiting),
        Some(Some(due)) if due > now || entry == Entry::ByTimer => {
            let sql = "INSERT INTO ps_timers (instance, due_at, priority) SELECT seq, ?2, priority FROM ps_instances WHERE seq = ?1";
            db.run(sql, [seq, due])?;
            return set_status(db, seq, Status::Waiting);
        }
        Some(due) => {
            enqueue(db, seq, None, Line::Resumed, if entry == Entry::AtHead { HEAD } else { due.unwrap_or(now) }, now)?
        }
        None => {
            let is_keyed = db.one("SELECT fairness IS NOT NULL FROM ps_instances WHERE seq = ?1", [seq], only)?;
            let (line, place) = if is_keyed { (Line::Keyed, queue::next_turn(db, seq)?) } else { (Line::New, HEAD) };
            enqueue(db, seq, None, line, place, now)?
        }
    }
    set_status(db, seq, Status::Pending)
}

/// Takes it from its host, and gives its pending stop, if any.
pub(super) fn unlock(db: &Connection, seq: Seq) -> Result<Option<Stop>> {
    db.run("UPDATE ps_checkpoints SET owner = NULL WHERE instance = ?1", [seq])?;
    permits::give_back(db, seq, permits::Which::ActionScoped)?;
    let stop = db.first("SELECT stop FROM ps_pending_commands WHERE instance = ?1", [seq], only)?;
    if stop.is_some() {
        db.run("DELETE FROM ps_pending_commands WHERE instance = ?1", [seq])?;
    }
    Ok(stop.flatten())
}

/// A pending command outlives the host that was to carry it out, because every release passes through here.
pub(super) fn release(db: &Connection, seq: Seq, now: Micros, entry: Entry) -> Result<Status> {
    match unlock(db, seq)? {
        Some(pending_stop) => stop(db, seq, pending_stop, now),
        None => make_ready(db, seq, now, entry),
    }
}

/// Takes it from its host, faulted or suspended, unless its cancellation is pending.
pub(super) fn halt(db: &Connection, seq: Seq, status: Status, error: &str, now: Micros) -> Result<Status> {
    match unlock(db, seq)? {
        Some(pending_stop @ (Stop::Cancel | Stop::Abort)) => stop(db, seq, pending_stop, now),
        _ => conclude(db, seq, status, Some(error), now),
    }
}

/// Stops an instance that is nowhere. One that has something to clean up is queued for that.
pub(super) fn stop(db: &Connection, seq: Seq, stop: Stop, now: Micros) -> Result<Status> {
    let sql = "UPDATE ps_checkpoints SET cancelling = 1, wake_at = NULL, crashes = 0 WHERE instance = ?1";
    match stop {
        Stop::Suspend => conclude(db, seq, Status::Suspended, None, now),
        Stop::Cancel if children::has_cleanup(db, seq)? => {
            db.run(sql, [seq])?;
            db.run("UPDATE ps_instances SET outcome = NULL WHERE seq = ?1", [seq])?;
            make_ready(db, seq, now, Entry::InTurn)
        }
        Stop::Cancel | Stop::Abort => {
            // It ends first, so that no message of its children wakes it.
            conclude(db, seq, Status::Cancelled, None, now)?;
            children::stop_children(db, seq, stop, now).map(|()| Status::Cancelled)
        }
    }
}

/// Gives an instance its outcome, tells whom it concerns, and drops its state unless it may yet go on.
pub(super) fn conclude(
    db: &Connection,
    seq: Seq,
    status: Status,
    outcome: Option<&str>,
    now: Micros,
) -> Result<Status> {
    db.run(
        "UPDATE ps_instances SET status = ?2, outcome = ?3, finished_at = ?4,
                                 halts = iif(?2 IN (3, 5), concat(halts, ?2, ':', ?5, ' '), halts) WHERE seq = ?1",
        params![seq, status, outcome, status.has_ended().then_some(now), now],
    )?;
    let lifecycle_event = match status {
        Status::Suspended => permits::give_back(db, seq, permits::Which::NotHeld).map(|()| LifecycleEvent::Suspended),
        Status::Faulted => permits::give_back(db, seq, permits::Which::All).map(|()| LifecycleEvent::Faulted),
        Status::Cancelled => drop_state(db, seq).map(|()| LifecycleEvent::Cancelled),
        _ => drop_state(db, seq).map(|()| LifecycleEvent::Completed),
    }?;
    jobs::note(db, seq, lifecycle_event, now)?;
    if status.has_ended() {
        jobs::end_run(db, seq, now)?;
        children::tell_parent(db, seq, now)?;
    }
    Ok(status)
}

/// Removes all that only an instance that may go on has use for.
pub(super) fn drop_state(db: &Connection, seq: Seq) -> Result<()> {
    db.run("DELETE FROM ps_checkpoints WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_parts WHERE instance = ?1", [seq])?;
    permits::give_back(db, seq, permits::Which::All)?;
    db.run("DELETE FROM ps_subscriptions WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_inbox WHERE instance = ?1 AND is_consumed = 0", [seq])?;
    db.run("DELETE FROM ps_pending_commands WHERE instance = ?1", [seq]).map(drop)
}

/// Gives a host an instance that is queued or at its timer.
pub(super) fn lock(db: &Connection, seq: Seq, host: HostId, now: Micros) -> Result<Claimed> {
    super::events::deliver_owed(db, seq, i64::MAX, now)?;
    remove(db, seq)?;
    if db.one("SELECT started_at IS NULL FROM ps_instances WHERE seq = ?1", [seq], only)? {
        jobs::note(db, seq, LifecycleEvent::Started, now)?;
    }
    db.run(
        "INSERT INTO ps_checkpoints (instance, owner, revision) VALUES (?1, ?2, 0)
         ON CONFLICT DO UPDATE SET owner = ?2, revision = revision + 1",
        [seq, host],
    )?;
    let sql = "SELECT crashes + 1 >= ?2 FROM ps_checkpoints WHERE instance = ?1";
    let is_suspect = db.one(sql, params![seq, MAX_CRASHES], only)?;
    db.run(
        "UPDATE ps_instances SET status = ?2, started_at = coalesce(started_at, ?3) WHERE seq = ?1",
        params![seq, if is_suspect { Status::Waiting } else { Status::Running }, now],
    )?;
    let (id, revision, definition, priority, input, snapshot, is_cancelling, has_messages) = db.one(
        "SELECT i.id, c.revision, d.digest, i.priority, n.input, c.snapshot, c.cancelling,
                EXISTS (SELECT 1 FROM ps_inbox INDEXED BY ps_inbox_waiting WHERE instance = ?1 AND is_consumed = 0)
         FROM ps_instances i
         JOIN ps_checkpoints c ON c.instance = i.seq
         JOIN ps_inputs n ON n.instance = i.seq
         JOIN ps_definitions d ON d.id = i.definition
         WHERE i.seq = ?1",
        [seq],
        tuple,
    )?;
    let parts = db.all("SELECT number, part FROM ps_parts WHERE instance = ?1 ORDER BY number", [seq], tuple)?;
    let sql = "SELECT parent, depth, is_awaited, is_quiet, fairness, trace, origin FROM ps_instances WHERE seq = ?1";
    let (parent, depth, is_awaited, is_quiet, fairness_key, trace, origin) = db.one(sql, [seq], tuple)?;
    let lineage = Lineage { parent, depth, is_awaited, is_quiet, fairness_key, trace, origin };
    let permits = permits::of(db, seq)?;
    Ok(Claimed {
        id,
        revision,
        definition,
        priority,
        input,
        snapshot,
        parts,
        has_messages,
        lineage,
        is_cancelling,
        is_suspect,
        permits,
    })
}
