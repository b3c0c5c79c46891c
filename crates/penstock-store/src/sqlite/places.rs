//! Moves an instance between its places: a host, the queue, a timer, suspension, and its end.

use rusqlite::{Connection, Result, params};

use super::sql::{Sql, only, tuple};
use crate::{Claimed, HostId, Line, Micros, NEVER, Status, Stop};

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

/// `place` orders its line. Instances with the same place go in the order of their starts.
pub(super) fn enqueue(
    db: &Connection,
    seq: Seq,
    home: Option<HostId>,
    line: Line,
    place: Micros,
    now: Micros,
) -> Result<()> {
    db.run(
        "INSERT INTO ps_queue (instance, needs, home, priority, line, place, queued_at)
         SELECT i.seq, d.needs, ?5, i.priority, ?2, ?3, ?4
         FROM ps_instances i JOIN ps_definitions d ON d.id = i.definition WHERE i.seq = ?1",
        params![seq, line, place, now, home.unwrap_or(0)],
    )
    .map(drop)
}

/// Puts an instance that is nowhere where it belongs: at its timer if it is idle, else in the queue.
pub(super) fn make_ready(db: &Connection, seq: Seq, now: Micros, entry: Entry) -> Result<Status> {
    // Mail may have landed since its host last looked, and it is then not idle.
    let wake_at: Option<Option<Micros>> = db.first(
        "SELECT iif(EXISTS (
                  SELECT 1 FROM ps_letters INDEXED BY ps_letters_waiting
                  WHERE instance = ?1 AND is_consumed = 0 AND position > mail_seen), NULL, wake_at)
         FROM ps_checkpoints WHERE instance = ?1",
        [seq],
        only,
    )?;
    match wake_at {
        Some(Some(NEVER)) => return set_status(db, seq, Status::Waiting),
        Some(Some(due)) if due > now || entry == Entry::ByTimer => {
            db.run("INSERT INTO ps_timers (instance, due_at) VALUES (?1, ?2)", [seq, due])?;
            return set_status(db, seq, Status::Waiting);
        }
        Some(due) => {
            enqueue(db, seq, None, Line::Resumed, if entry == Entry::AtHead { HEAD } else { due.unwrap_or(now) }, now)?
        }
        None => enqueue(db, seq, None, Line::New, HEAD, now)?,
    }
    set_status(db, seq, Status::Pending)
}

/// Takes it from its host, and gives the stop that was ordered, if any.
pub(super) fn unlock(db: &Connection, seq: Seq) -> Result<Option<Stop>> {
    db.run("UPDATE ps_checkpoints SET owner = NULL WHERE instance = ?1", [seq])?;
    let stop = db.first("SELECT stop FROM ps_orders WHERE instance = ?1", [seq], only)?;
    if stop.is_some() {
        db.run("DELETE FROM ps_orders WHERE instance = ?1", [seq])?;
    }
    Ok(stop.flatten())
}

/// An order outlives the host that was to carry it out, because every release passes through here.
pub(super) fn release(db: &Connection, seq: Seq, now: Micros, entry: Entry) -> Result<Status> {
    match unlock(db, seq)? {
        Some(ordered) => stop(db, seq, ordered, now),
        None => make_ready(db, seq, now, entry),
    }
}

/// Takes it from its host, faulted or suspended, unless its cancellation was ordered.
pub(super) fn halt(db: &Connection, seq: Seq, status: Status, error: &str, now: Micros) -> Result<Status> {
    match unlock(db, seq)? {
        Some(Stop::Cancel | Stop::Abort) => stop(db, seq, Stop::Cancel, now),
        _ => conclude(db, seq, status, Some(error), now),
    }
}

/// Stops an instance that is nowhere.
pub(super) fn stop(db: &Connection, seq: Seq, stop: Stop, now: Micros) -> Result<Status> {
    match stop {
        Stop::Suspend => set_status(db, seq, Status::Suspended),
        Stop::Cancel | Stop::Abort => conclude(db, seq, Status::Cancelled, None, now),
    }
}

/// Gives an instance its outcome, and drops its state unless it may yet go on.
pub(super) fn conclude(
    db: &Connection,
    seq: Seq,
    status: Status,
    outcome: Option<&str>,
    now: Micros,
) -> Result<Status> {
    if matches!(status, Status::Completed | Status::Cancelled) {
        drop_state(db, seq)?;
    }
    db.run(
        "UPDATE ps_instances SET status = ?2, outcome = ?3, finished_at = ?4 WHERE seq = ?1",
        params![seq, status, outcome, status.has_ended().then_some(now)],
    )?;
    Ok(status)
}

/// Removes all that only an instance that may go on has use for.
pub(super) fn drop_state(db: &Connection, seq: Seq) -> Result<()> {
    db.run("DELETE FROM ps_checkpoints WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_parts WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_subscriptions WHERE instance = ?1", [seq])?;
    db.run("DELETE FROM ps_letters WHERE instance = ?1 AND is_consumed = 0", [seq])?;
    db.run("DELETE FROM ps_orders WHERE instance = ?1", [seq]).map(drop)
}

/// Gives a host an instance that is queued or at its timer.
pub(super) fn lock(db: &Connection, seq: Seq, host: HostId, now: Micros) -> Result<Claimed> {
    super::mail::hasten(db, seq, i64::MAX, now)?;
    remove(db, seq)?;
    db.run(
        "UPDATE ps_instances SET status = ?2, started_at = coalesce(started_at, ?3) WHERE seq = ?1",
        params![seq, Status::Running, now],
    )?;
    db.run(
        "INSERT INTO ps_checkpoints (instance, owner, revision) VALUES (?1, ?2, 0)
         ON CONFLICT DO UPDATE SET owner = ?2, revision = revision + 1",
        [seq, host],
    )?;
    let (id, revision, definition, priority, input, snapshot, has_mail) = db.one(
        "SELECT i.id, c.revision, d.digest, i.priority, n.input, c.snapshot,
                EXISTS (SELECT 1 FROM ps_letters INDEXED BY ps_letters_waiting WHERE instance = ?1 AND is_consumed = 0)
         FROM ps_instances i
         JOIN ps_checkpoints c ON c.instance = i.seq
         JOIN ps_inputs n ON n.instance = i.seq
         JOIN ps_definitions d ON d.id = i.definition
         WHERE i.seq = ?1",
        [seq],
        tuple,
    )?;
    let parts = db.all("SELECT number, part FROM ps_parts WHERE instance = ?1 ORDER BY number", [seq], tuple)?;
    Ok(Claimed { id, revision, definition, priority, input, snapshot, parts, has_mail })
}
