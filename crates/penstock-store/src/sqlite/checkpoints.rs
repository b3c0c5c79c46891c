//! Applies a batch's checkpoints, in the stages that [`Batch::checkpoints`] lists.

use std::mem::discriminant;

use rusqlite::{Connection, Result, params};

use super::events::{self, EventDispatcher};
use super::places::{self, Entry, Seq};
use super::sql::{Sql, tuple};
use super::{children, permits, purge, starts};
use crate::{Batch, Checkpoint, HostId, Micros, Next, State, Status};

/// Gives the status that each instance now has, or `None` if its owner or revision did not match.
pub(super) fn apply(
    db: &Connection,
    batch: &Batch,
    dispatcher: &mut EventDispatcher<'_>,
) -> Result<Vec<Option<Status>>> {
    let mut saved = Vec::new();
    for (index, checkpoint) in batch.checkpoints.iter().enumerate() {
        saved.extend(save(db, checkpoint, batch.host)?.map(|seq| (index, seq, checkpoint)));
    }
    for &(_, seq, checkpoint) in &saved {
        events::settle(db, seq, &checkpoint.consumed, &checkpoint.declined)?;
        if let Some(topics) = &checkpoint.topics {
            dispatcher.subscribe(seq, topics, checkpoint.state.is_some())?;
        }
    }
    for event in saved.iter().flat_map(|(.., checkpoint)| &checkpoint.events) {
        dispatcher.publish(event)?;
    }
    for &(_, seq, checkpoint) in &saved {
        reach_others(db, seq, checkpoint, batch.now)?;
    }
    let mut statuses = vec![None; batch.checkpoints.len()];
    while let Some(kind) = saved.first().map(|(.., checkpoint)| discriminant(&checkpoint.next)) {
        for (index, seq, checkpoint) in saved.extract_if(.., |(.., it)| discriminant(&it.next) == kind) {
            statuses[index] = Some(move_on(db, seq, &checkpoint.next, batch.now)?);
        }
    }
    Ok(statuses)
}

/// Writes what concerns only the instance itself, if the host holds it at that revision.
fn save(db: &Connection, checkpoint: &Checkpoint, host: Option<HostId>) -> Result<Option<Seq>> {
    let Checkpoint { id, revision, inbox_seen, .. } = *checkpoint;
    let sql = "SELECT seq, status, recorded FROM ps_instances CROSS JOIN ps_checkpoints ON instance = seq
               WHERE id = ?1 AND owner = ?2 AND revision = ?3";
    let held: Option<(Seq, Status, usize)> = db.first(sql, params![id, host, revision], tuple)?;
    let Some((seq, status, recorded)) = held else { return Ok(None) };
    let recorded = recorded + checkpoint.history.as_ref().map_or(0, Vec::len);
    match &checkpoint.state {
        Some(state) => db.run(
            "UPDATE ps_checkpoints SET revision = revision + 1, recorded = ?2, inbox_seen = coalesce(?3, inbox_seen),
                                       crashes = 0, wake_at = ?4, waiting_for = ?5, snapshot = ?6, catches = ?7
             WHERE instance = ?1",
            params![seq, recorded, inbox_seen, state.wake_at, state.waiting_for, state.snapshot, state.catches_cancel],
        ),
        None => db.run(
            "UPDATE ps_checkpoints SET revision = revision + 1, recorded = ?2, inbox_seen = coalesce(?3, inbox_seen)
             WHERE instance = ?1",
            params![seq, recorded, inbox_seen],
        ),
    }?;
    if let Some(entries) = &checkpoint.history {
        add_history(db, seq, entries, recorded, checkpoint.max_history)?;
    }
    if let Some(state) = &checkpoint.state {
        save_parts(db, seq, state)?;
    }
    if let Some(priority) = checkpoint.priority {
        db.run("UPDATE ps_instances SET priority = ?2 WHERE seq = ?1", params![seq, priority])?;
    }
    match checkpoint.next {
        Next::Hold(held) if held != status => _ = places::set_status(db, seq, held)?,
        Next::Preempt => _ = db.run("UPDATE ps_instances SET preemptions = preemptions + 1 WHERE seq = ?1", [seq])?,
        _ => {}
    }
    Ok(Some(seq))
}

fn add_history(db: &Connection, seq: Seq, entries: &[u8], upto: usize, most: Option<usize>) -> Result<()> {
    db.run("INSERT INTO ps_history (instance, upto, entries) VALUES (?1, ?2, ?3)", params![seq, upto, entries])?;
    let Some(dropped) = most.and_then(|most| upto.checked_sub(most)) else { return Ok(()) };
    // No piece is under 32 bytes.
    let sql = "SELECT position, upto FROM ps_history WHERE instance = ?1 ORDER BY position";
    let oldest: Vec<(i64, usize)> = db.at_most(2 + entries.len() / 32, sql, [seq], tuple)?;
    let Some((last, _)) = oldest.into_iter().rfind(|piece| piece.1 <= dropped) else { return Ok(()) };
    db.run("DELETE FROM ps_history WHERE instance = ?1 AND position <= ?2", [seq, last]).map(drop)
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

/// Its children and its permits.
fn reach_others(db: &Connection, seq: Seq, checkpoint: &Checkpoint, now: Micros) -> Result<()> {
    starts::insert(db, &checkpoint.children, None)?;
    for (child, command) in &checkpoint.child_commands {
        children::command_child(db, checkpoint.id, *child, *command, now)?;
    }
    if let Some(origin) = &checkpoint.origin {
        db.run("UPDATE ps_instances SET origin = ?2 WHERE seq = ?1", params![seq, origin])?;
    }
    if let Some(change) = &checkpoint.permits {
        permits::change(db, seq, change, checkpoint.state.is_some(), now)?;
    }
    Ok(())
}

fn move_on(db: &Connection, seq: Seq, next: &Next, now: Micros) -> Result<Status> {
    match next {
        Next::Hold(status) => Ok(*status),
        Next::Release => places::release(db, seq, now, Entry::InTurn),
        Next::Preempt => places::release(db, seq, now, Entry::AtHead),
        Next::Suspend { error } => places::halt(db, seq, Status::Suspended, error, now),
        Next::Fault { error } => places::halt(db, seq, Status::Faulted, error, now),
        Next::Complete { output } => places::conclude(db, seq, Status::Completed, Some(output), now),
        Next::Cancel => places::conclude(db, seq, Status::Cancelled, None, now),
        Next::Vanish { output } => purge::vanish(db, seq, output, now),
    }
}
