//! Applies a command: at once to an instance that no host holds, and otherwise by leaving it pending for its host.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::places::{self, Entry, Seq};
use super::sql::{Sql, only, tuple};
use super::{children, jobs, permits};
use crate::{Command, Commanded, HostId, LifecycleEvent, Micros, NotificationKind, Status, Stop};

pub(super) fn apply(db: &Connection, id: Uuid, command: Command, now: Micros) -> Result<Commanded> {
    let found = db.first(
        "SELECT i.seq, i.status, c.owner, o.stop, c.cancelling IS 1 FROM ps_instances i
         LEFT JOIN ps_checkpoints c ON c.instance = i.seq
         LEFT JOIN ps_pending_commands o ON o.instance = i.seq
         WHERE i.id = ?1",
        [id],
        tuple,
    )?;
    let Some((seq, status, owner, pending_stop, is_cancelling)): Option<(
        Seq,
        Status,
        Option<HostId>,
        Option<Stop>,
        _,
    )> = found
    else {
        return Ok(Commanded::NotFound);
    };
    let is_held = owner.is_some();
    let is_replaced =
        status == Status::Faulted && db.one("SELECT is_replaced FROM ps_instances WHERE seq = ?1", [seq], only)?;
    let command = match command {
        Command::Retry if is_replaced => return Ok(Commanded::Replaced),
        // Its handlers would undo what its replacement has taken over.
        Command::Stop(Stop::Cancel) if is_replaced => Command::Stop(Stop::Abort),
        other => other,
    };
    let leave_pending = |stop: Option<Stop>| {
        db.run("INSERT OR REPLACE INTO ps_pending_commands (instance, stop) VALUES (?1, ?2)", params![seq, stop])?;
        Ok(Commanded::Pending)
    };
    match (command, status) {
        (Command::Delete, _) if status.has_ended() => super::purge::delete(db, seq)?,
        (Command::HandOver, _) => {
            if let Some(owner) = owner {
                return super::events::notify(db, owner, seq, NotificationKind::Wanted).map(|()| Commanded::Pending);
            }
        }
        (Command::Stop(Stop::Cancel | Stop::Abort), Status::Cancelled) => {}
        (Command::Stop(Stop::Cancel), _) if pending_stop == Some(Stop::Abort) => return Ok(Commanded::Pending),
        (Command::Stop(Stop::Cancel), _)
            if is_cancelling && !matches!(status, Status::Suspended | Status::Faulted) && pending_stop.is_none() =>
        {
            return Ok(Commanded::Pending);
        }
        (Command::Stop(Stop::Suspend) | Command::Resume, _)
            if pending_stop.is_some_and(|stop| stop != Stop::Suspend) =>
        {
            return Ok(Commanded::Refused(Status::Cancelled));
        }
        (Command::Stop(stop), _) if is_held => return leave_pending(Some(stop)),
        (Command::Stop(Stop::Suspend), Status::Suspended) => {}
        // A faulted instance can be given up, and may have handlers to run and children that go on.
        (Command::Stop(stop @ (Stop::Cancel | Stop::Abort)), Status::Faulted) => {
            let sql = "UPDATE ps_instances SET finished_at = NULL, halts = concat(halts, '0:', ?2, ' ') WHERE seq = ?1";
            db.run(sql, [seq, now])?;
            if places::stop(db, seq, stop, now)? == Status::Pending {
                return Ok(Commanded::Pending);
            }
        }
        (Command::Stop(stop), _) if !status.has_ended() => {
            places::remove(db, seq)?;
            if places::stop(db, seq, stop, now)? == Status::Pending {
                return Ok(Commanded::Pending);
            }
        }
        (Command::Resume, _) if pending_stop.is_some() => return leave_pending(None),
        (Command::Resume, Status::Suspended) | (Command::Retry, Status::Faulted) => {
            if command == Command::Retry
                && let Some(other) = jobs::resume_run(db, seq)?
            {
                return Ok(Commanded::Overlaps(other));
            }
            let sql = "UPDATE ps_instances SET outcome = NULL, finished_at = NULL, halts = concat(halts, '0:', ?2, ' ')
                       WHERE seq = ?1";
            db.run(sql, [seq, now])?;
            db.run("UPDATE ps_checkpoints SET crashes = 0 WHERE instance = ?1", [seq])?;
            jobs::note(db, seq, LifecycleEvent::Resumed, now)?;
            places::make_ready(db, seq, now, Entry::InTurn)?;
        }
        // A faulted instance may be given the level at which it is to be retried.
        (Command::SetPriority(priority), _) if !status.has_ended() || status == Status::Faulted => {
            db.run("UPDATE ps_instances SET priority = ?2 WHERE seq = ?1", params![seq, priority])?;
            places::change_level(db, seq, priority)?;
            permits::change_level(db, seq, priority)?;
            super::events::change_level(db, seq, priority, now)?;
            children::raise_children(db, id, priority, now)?;
            if is_held {
                return leave_pending(pending_stop);
            }
        }
        _ => return Ok(Commanded::Refused(status)),
    }
    Ok(Commanded::Done)
}
