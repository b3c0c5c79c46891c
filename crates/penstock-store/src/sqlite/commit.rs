//! Applies a group. A change is checked before any of it is written, so a refusal needs no rollback.

use std::path::Path;

use rusqlite::{Connection, Result, params};

use super::mail::{self, Office};
use super::places::{self, Entry, Seq};
use super::queue::{self, Queue};
use super::sql::{Sql, tuple};
use super::starts::Intake;
use super::{chores, commands, hosts, kin, limits, permits, purge};
use crate::{Checkpoint, Group, HostId, Micros, Next, Receipt, State, Status};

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
    let mut intake = Intake::new(db);
    let mut receipt = Receipt { has_revoked: !revoked.is_empty(), has_more_to_purge, ..Receipt::default() };
    receipt.starts = group.starts.iter().map(|it| intake.start(it, host)).collect::<Result<_>>()?;
    receipt.checkpoints =
        group.checkpoints.iter().map(|it| checkpoint(db, it, host, now, &mut office)).collect::<Result<_>>()?;
    group.events.iter().try_for_each(|event| office.publish(event).map(drop))?;
    let max_inbox = group.max_inbox.unwrap_or(crate::MAX_INBOX);
    receipt.posts = group.posts.iter().map(|post| office.post(post, max_inbox)).collect::<Result<_>>()?;
    receipt.commands =
        group.commands.iter().map(|(id, it)| commands::apply(db, *id, *it, now)).collect::<Result<_>>()?;
    group.chores.iter().try_for_each(|chore| chores::apply(db, chore, &mut office, now))?;
    group.pauses.iter().try_for_each(|pause| chores::pause(db, pause))?;
    group.adjustments.iter().try_for_each(|(name, it)| limits::adjust(db, name, *it))?;
    limits::call(db, group.weights, now)?;
    for (checkpoint, status) in group.checkpoints.iter().zip(&receipt.checkpoints) {
        if status.is_some() && checkpoint.permits.as_ref().is_some_and(|it| it.takes) {
            receipt.taken.extend(limits::take(db, checkpoint.id, now)?.into_iter().map(|it| (checkpoint.id, it)));
            limits::call(db, group.weights, now)?;
        }
    }
    receipt.next_chore = chores::next(db)?;
    if group.survey.is_some() || !group.claims.is_empty() || !group.adoptions.is_empty() {
        let queue = Queue::of(db, host.unwrap_or_default())?;
        receipt.adoptions = group.adoptions.iter().map(|id| queue.adopt(*id, now)).collect::<Result<_>>()?;
        receipt.claims = group.claims.iter().map(|claim| queue.claim(*claim, now)).collect::<Result<_>>()?;
        receipt.survey = group.survey.map(|count| queue.survey(count, now)).transpose()?;
    }
    Ok((receipt, revoked))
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

fn checkpoint(
    db: &Connection,
    checkpoint: &Checkpoint,
    host: Option<HostId>,
    now: Micros,
    office: &mut Office<'_>,
) -> Result<Option<Status>> {
    let Checkpoint { id, revision, .. } = *checkpoint;
    let sql = "SELECT seq, status, recorded FROM ps_instances CROSS JOIN ps_checkpoints ON instance = seq
               WHERE id = ?1 AND owner = ?2 AND revision = ?3";
    let held: Option<(Seq, Status, usize)> = db.first(sql, params![id, host, revision], tuple)?;
    let Some((seq, status, recorded)) = held else { return Ok(None) };
    let recorded = recorded + checkpoint.history.as_ref().map_or(0, Vec::len);
    match &checkpoint.state {
        Some(state) => db.run(
            "UPDATE ps_checkpoints SET revision = revision + 1, recorded = ?2, crashes = 0, wake_at = ?3, waiting_for = ?4,
                                       snapshot = ?5, catches = ?6
             WHERE instance = ?1",
            params![seq, recorded, state.wake_at, state.waiting_for, state.snapshot, state.catches_cancel],
        ),
        None => db.run(
            "UPDATE ps_checkpoints SET revision = revision + 1, recorded = ?2 WHERE instance = ?1",
            params![seq, recorded],
        ),
    }?;
    if let Some(entries) = &checkpoint.history {
        add_history(db, seq, entries, recorded, checkpoint.max_history)?;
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
    let mut intake = Intake::new(db);
    checkpoint.children.iter().try_for_each(|child| intake.start(child, None).map(drop))?;
    for (child, command) in &checkpoint.child_commands {
        kin::command_child(db, id, *child, *command, now)?;
    }
    if let Some(origin) = &checkpoint.origin {
        db.run("UPDATE ps_instances SET origin = ?2 WHERE seq = ?1", params![seq, origin])?;
    }
    if let Some(change) = &checkpoint.permits {
        permits::change(db, seq, change, checkpoint.state.is_some(), now)?;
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
        Next::Cancel => places::conclude(db, seq, Status::Cancelled, None, now),
        Next::Vanish { output } => purge::vanish(db, seq, output, now),
    }
    .map(Some)
}
