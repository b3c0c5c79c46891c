//! Applies a group. A change is checked before any of it is written, so a refusal needs no rollback.

use std::path::Path;

use rusqlite::{Connection, Result, params};

use super::mail::{self, Office};
use super::places::{self, Entry, Seq};
use super::queue::{self, Queue};
use super::sql::{Sql, only, tuple};
use super::{catalog, commands, hosts, purge};
use crate::{Checkpoint, Group, HostId, Line, Micros, Next, Receipt, Start, Started, State, Status};

/// Gives the hosts that it revoked too.
pub(super) fn apply(db: &Connection, store: &Path, group: &Group) -> crate::Result<(Receipt, Vec<HostId>)> {
    let Group { host, now, .. } = *group;
    if let Some(host) = host {
        hosts::check_lease(db, host, group.renew_lease)?;
    }
    let (mut revoked, mut office) = (Vec::new(), Office::new(db, group.router.as_deref(), now));
    if group.upkeep {
        for dead in hosts::dead(db, store)?.into_iter().filter(|dead| Some(*dead) != host && !group.spares_hosts) {
            hosts::revoke(db, dead, Some(now))?;
            revoked.push(dead);
        }
        office.catch_up()?;
        queue::fire_timers(db, now)?;
    }
    let has_more_to_purge = group.purge.map_or(Ok(false), |it| purge::piece(db, &it, now))?;
    let latest = if group.starts.is_empty() { (0, 0) } else { (catalog::revision(db)?, mail::last_event(db)?) };
    let mut receipt = Receipt { has_revoked: !revoked.is_empty(), has_more_to_purge, ..Receipt::default() };
    receipt.starts = group.starts.iter().map(|it| start(db, it, host, latest)).collect::<Result<_>>()?;
    receipt.checkpoints =
        group.checkpoints.iter().map(|it| checkpoint(db, it, host, now, &mut office)).collect::<Result<_>>()?;
    group.events.iter().try_for_each(|event| office.publish(event).map(drop))?;
    receipt.posts = group.posts.iter().map(|post| office.post(post)).collect::<Result<_>>()?;
    receipt.commands =
        group.commands.iter().map(|(id, it)| commands::apply(db, *id, *it, now)).collect::<Result<_>>()?;
    if group.survey.is_some() || !group.claims.is_empty() || !group.adoptions.is_empty() {
        let queue = Queue::of(db, host.unwrap_or_default())?;
        receipt.adoptions = group.adoptions.iter().map(|id| queue.adopt(*id, now)).collect::<Result<_>>()?;
        receipt.claims = group.claims.iter().map(|claim| queue.claim(*claim, now)).collect::<Result<_>>()?;
        receipt.survey = group.survey.map(|count| queue.survey(count, now)).transpose()?;
    }
    Ok((receipt, revoked))
}

fn start(db: &Connection, start: &Start, host: Option<HostId>, (catalog, last_event): (i64, i64)) -> Result<Started> {
    let definition = db.first("SELECT id, flow FROM ps_definitions WHERE digest = ?1", [start.definition], tuple)?;
    let Some((definition, flow)): Option<(i64, String)> = definition else { return Ok(Started::Stale) };
    if start.catalog.is_some_and(|chosen_by| chosen_by != catalog) {
        return Ok(Started::Stale);
    }
    let owner = host.filter(|_| start.claimed);
    let status = if owner.is_some() { Status::Running } else { Status::Pending };
    let inserted = db.run(
        "INSERT OR IGNORE INTO ps_instances
           (id, definition, flow, key, status, priority, created_at, started_at, after_event)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
        params![
            start.id,
            definition,
            flow,
            start.key,
            status,
            start.priority,
            start.created_at,
            owner.and(Some(start.created_at)),
            last_event
        ],
    )?;
    if inserted == 0 {
        let sql = "SELECT id FROM ps_instances WHERE key = ?1 AND flow = ?2";
        return Ok(Started::Exists(db.first(sql, params![start.key, flow], only)?.unwrap_or(start.id)));
    }
    let seq = db.last_insert_rowid();
    db.run("INSERT INTO ps_inputs (instance, input) VALUES (?1, ?2)", params![seq, start.input])?;
    match owner {
        Some(owner) => {
            _ = db.run("INSERT INTO ps_checkpoints (instance, owner, revision) VALUES (?1, ?2, 0)", [seq, owner])?
        }
        None => places::enqueue(db, seq, host, Line::New, 0, start.created_at)?,
    }
    Ok(Started::Created)
}

fn save_parts(db: &Connection, seq: Seq, state: &State) -> Result<()> {
    if state.drops_all_parts {
        db.run("DELETE FROM ps_parts WHERE instance = ?1", [seq])?;
    }
    for number in &state.dropped_parts {
        db.run("DELETE FROM ps_parts WHERE instance = ?1 AND number = ?2", params![seq, number])?;
    }
    let sql = "INSERT OR REPLACE INTO ps_parts (instance, number, part) VALUES (?1, ?2, ?3)";
    state.parts.iter().try_for_each(|(number, part)| db.run(sql, params![seq, number, part]).map(drop))
}

fn checkpoint(
    db: &Connection,
    checkpoint: &Checkpoint,
    host: Option<HostId>,
    now: Micros,
    office: &mut Office<'_>,
) -> Result<Option<Status>> {
    let Checkpoint { id, revision, .. } = *checkpoint;
    let found = db.first("SELECT seq, status FROM ps_instances WHERE id = ?1", [id], tuple)?;
    let Some((seq, status)): Option<(Seq, Status)> = found else { return Ok(None) };
    let is_held = match &checkpoint.state {
        Some(state) => db.run(
            "UPDATE ps_checkpoints SET revision = revision + 1, crashes = 0, wake_at = ?4, waiting_for = ?5, snapshot = ?6
             WHERE instance = ?1 AND owner = ?2 AND revision = ?3",
            params![seq, host, revision, state.wake_at, state.waiting_for, state.snapshot],
        ),
        None => db.run(
            "UPDATE ps_checkpoints SET revision = revision + 1 WHERE instance = ?1 AND owner = ?2 AND revision = ?3",
            params![seq, host, revision],
        ),
    }? == 1;
    if !is_held {
        return Ok(None);
    }
    if let Some(entries) = &checkpoint.history {
        db.run("INSERT INTO ps_history (instance, entries) VALUES (?1, ?2)", params![seq, entries])?;
    }
    if let Some(state) = &checkpoint.state {
        save_parts(db, seq, state)?;
    }
    mail::settle(db, seq, &checkpoint.consumed, &checkpoint.declined)?;
    if let Some(position) = checkpoint.mail_seen {
        db.run("UPDATE ps_checkpoints SET mail_seen = ?2 WHERE instance = ?1", [seq, position])?;
    }
    if let Some(topics) = &checkpoint.topics {
        office.subscribe(seq, topics, checkpoint.state.is_some())?;
    }
    checkpoint.events.iter().try_for_each(|event| office.publish(event).map(drop))?;
    if let Some(priority) = checkpoint.priority {
        db.run("UPDATE ps_instances SET priority = ?2 WHERE seq = ?1", params![seq, priority])?;
    }
    match &checkpoint.next {
        Next::Hold(held) if *held == status => Ok(status),
        Next::Hold(held) => places::set_status(db, seq, *held),
        Next::Release => places::release(db, seq, now, Entry::InTurn),
        Next::Preempt => {
            db.run("UPDATE ps_instances SET preemptions = preemptions + 1 WHERE seq = ?1", [seq])?;
            places::release(db, seq, now, Entry::AtHead)
        }
        Next::Suspend { error } => places::halt(db, seq, Status::Suspended, error, now),
        Next::Fault { error } => places::halt(db, seq, Status::Faulted, error, now),
        Next::Complete { output } => places::conclude(db, seq, Status::Completed, Some(output), now),
        Next::Vanish { output } => purge::vanish(db, seq, output, now),
    }
    .map(Some)
}
