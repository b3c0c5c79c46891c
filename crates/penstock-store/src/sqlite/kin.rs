//! What passes between a parent and the children that it awaits. The depth of children bounds the recursion.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::commands;
use super::mail::Office;
use super::places::Seq;
use super::sql::{Sql, only, tuple};
use crate::{CHILD_ENDED, Command, Event, Micros, Priority, Status, Stop};

/// Only once, even if the child is retried.
pub(super) fn tell_parent(db: &Connection, seq: Seq, status: Status, outcome: Option<&str>, now: Micros) -> Result<()> {
    let sql = "SELECT id, (SELECT seq FROM ps_instances WHERE id = i.parent AND status NOT IN (?2, ?3))
               FROM ps_instances i WHERE seq = ?1 AND is_awaited";
    let found = db.first(sql, params![seq, Status::Completed, Status::Cancelled], tuple)?;
    let Some((id, parent)): Option<(Uuid, Option<Seq>)> = found else { return Ok(()) };
    db.run("UPDATE ps_instances SET is_awaited = 0 WHERE seq = ?1", [seq])?;
    let Some(parent) = parent else { return Ok(()) };
    let ((kind, source), outcome) = (CHILD_ENDED, outcome.unwrap_or("null"));
    let field = if status == Status::Completed { "output" } else { "error" };
    let head = format!(r#""specversion":"1.0","type":"{kind}","source":"{source}","id":"{id}","subject":"{id}""#);
    let json = format!(r#"{{{head},"data":{{"status":"{status}","{field}":{outcome}}}}}"#);
    let event = Event { source: source.to_owned(), id: id.to_string(), kind: kind.to_owned(), json, raw: None };
    let office = Office::new(db, None, now);
    office.hand(parent, office.store(&event, false)?).map(drop)
}

pub(super) fn abandon(db: &Connection, parent: Uuid, child: Uuid, now: Micros) -> Result<()> {
    let sql = "SELECT id FROM ps_instances WHERE id = ?1 AND +parent = ?2 AND is_awaited";
    command(db, db.all(sql, [child, parent], only)?, Command::Stop(Stop::Cancel), now)
}

/// For a parent that is about to be cancelled, and that no letter of theirs must wake.
pub(super) fn stop_children(db: &Connection, seq: Seq, stop: Stop, now: Micros) -> Result<()> {
    let sql = "UPDATE ps_instances SET is_awaited = 0
               WHERE parent = (SELECT id FROM ps_instances WHERE seq = ?1) AND is_awaited RETURNING id";
    command(db, db.all(sql, [seq], only)?, Command::Stop(stop), now)
}

pub(super) fn raise_children(db: &Connection, parent: Uuid, priority: Priority, now: Micros) -> Result<()> {
    let sql = "SELECT id FROM ps_instances WHERE parent = ?1 AND is_awaited AND priority > ?2";
    command(db, db.all(sql, params![parent, priority], only)?, Command::SetPriority(priority), now)
}

fn command(db: &Connection, children: Vec<Uuid>, command: Command, now: Micros) -> Result<()> {
    children.into_iter().try_for_each(|child| commands::apply(db, child, command, now).map(drop))
}
