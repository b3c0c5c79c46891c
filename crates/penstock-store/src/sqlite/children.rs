//! What passes between a parent and the children that it awaits. The depth of children bounds the recursion.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::commands;
use super::events::{self, last_event};
use super::places::Seq;
use super::sql::{Sql, only, tuple};
use crate::{CHILD_ENDED, ChildCommand, Command, Event, Micros, Priority, Status, Stop};

/// A parent is told of a fault once, unless it asks again. It is also told when that child later completes or is
/// cancelled, since the child may be deleted before the parent asks.
pub(super) fn tell_parent(db: &Connection, seq: Seq, now: Micros) -> Result<()> {
    let sql = "SELECT is_awaited OR (has_reported_fault AND status <> ?2) FROM ps_instances WHERE seq = ?1";
    if db.one(sql, params![seq, Status::Faulted], only)? { report(db, seq, None, now) } else { Ok(()) }
}

/// Whether a cancel must run the instance: it or a child that it awaits, at any depth, has a handler for that, or has
/// yet to read how a child of its own ended.
pub(super) fn has_cleanup(db: &Connection, seq: Seq) -> Result<bool> {
    db.one(
        "WITH RECURSIVE family (seq, id) AS (
             SELECT seq, id FROM ps_instances WHERE seq = ?1
             UNION ALL SELECT c.seq, c.id FROM family f CROSS JOIN ps_instances c WHERE c.parent = f.id AND c.is_awaited)
         SELECT EXISTS (SELECT 1 FROM family f CROSS JOIN ps_checkpoints ON instance = f.seq WHERE catches OR EXISTS (
             SELECT 1 FROM ps_inbox l INDEXED BY ps_inbox_waiting CROSS JOIN ps_events e ON e.seq = l.event
             WHERE l.instance = f.seq AND is_consumed = 0 AND is_direct AND e.type = ?2 AND e.source = ?3))",
        params![seq, CHILD_ENDED.0, CHILD_ENDED.1],
        only,
    )
}

/// Tells a child's parent how the child stands, or that it has the status `told`.
fn report(db: &Connection, seq: Seq, told: Option<Status>, now: Micros) -> Result<()> {
    let sql = "UPDATE ps_instances SET is_awaited = 0, has_reported_fault = status = 5 WHERE seq = ?1
               RETURNING id, parent, status, coalesce(outcome, 'null'), coalesce(origin, 'null'),
                         (SELECT cancelling FROM ps_checkpoints WHERE instance = ?1) IS 1";
    let (id, parent, status, outcome, origin, is_cancelling): (_, _, Status, String, String, bool) =
        db.one(sql, [seq], tuple)?;
    let status = told.unwrap_or(status);
    let field = if status == Status::Completed { "output" } else { "error" };
    let data = format!(r#"{{"status":"{status}","{field}":{outcome},"origin":{origin},"cancelling":{is_cancelling}}}"#);
    send(db, parent, id, &data, now)
}

fn send(db: &Connection, parent: Uuid, child: Uuid, data: &str, now: Micros) -> Result<()> {
    let sql = "SELECT seq FROM ps_instances WHERE id = ?1 AND status NOT IN (?2, ?3)";
    let Some(parent) = db.first(sql, params![parent, Status::Completed, Status::Cancelled], only)? else {
        return Ok(());
    };
    let ((kind, source), id) = (CHILD_ENDED, format!("{child}-end-{}", last_event(db)?));
    let head = format!(r#""specversion":"1.0","type":"{kind}","source":"{source}","id":"{id}","subject":"{child}""#);
    let json = format!(r#"{{{head},"data":{data}}}"#);
    let event = Event { source: source.to_owned(), id, kind: kind.to_owned(), json, raw: None };
    events::hand(db, parent, events::store(db, &event, false, now)?, now).map(drop)
}

pub(super) fn command_child(
    db: &Connection,
    parent: Uuid,
    child: Uuid,
    asked: ChildCommand,
    now: Micros,
) -> Result<()> {
    let sql = "UPDATE ps_instances SET is_awaited = 1 WHERE id = ?1 AND +parent = ?2 AND NOT is_replaced RETURNING seq, status";
    let Some((seq, status)) = db.first(sql, [child, parent], tuple)? else {
        return send(db, parent, child, r#"{"status":"missing"}"#, now);
    };
    match (asked, status) {
        (_, Status::Completed | Status::Cancelled) => return report(db, seq, None, now),
        (ChildCommand::Continue, Status::Faulted) => _ = commands::apply(db, child, Command::Retry, now)?,
        (ChildCommand::Continue, _) => {}
        _ => _ = commands::apply(db, child, Command::Stop(Stop::Cancel), now)?,
    }
    let is_awaited = || db.one("SELECT is_awaited FROM ps_instances WHERE seq = ?1", [seq], only);
    if asked == ChildCommand::CancelPromptly && is_awaited()? && !has_cleanup(db, seq)? {
        report(db, seq, Some(Status::Cancelled), now)?;
    }
    Ok(())
}

/// For a parent that has been cancelled without running.
pub(super) fn stop_children(db: &Connection, seq: Seq, stop: Stop, now: Micros) -> Result<()> {
    let sql = "UPDATE ps_instances SET is_awaited = 0
               WHERE parent = (SELECT id FROM ps_instances WHERE seq = ?1) AND is_awaited RETURNING seq, id";
    let mut children: Vec<(Seq, Uuid)> = db.all(sql, [seq], tuple)?;
    children.sort_unstable();
    command(db, children.into_iter().map(|child| child.1).collect(), Command::Stop(stop), now)
}

pub(super) fn raise_children(db: &Connection, parent: Uuid, priority: Priority, now: Micros) -> Result<()> {
    let sql = "SELECT id FROM ps_instances WHERE parent = ?1 AND is_awaited AND priority > ?2 ORDER BY seq";
    command(db, db.all(sql, params![parent, priority], only)?, Command::SetPriority(priority), now)
}

fn command(db: &Connection, children: Vec<Uuid>, command: Command, now: Micros) -> Result<()> {
    children.into_iter().try_for_each(|child| commands::apply(db, child, command, now).map(drop))
}
