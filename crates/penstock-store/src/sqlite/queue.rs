//! Takes from the queue and looks at its heads. Each read stops after a few rows of an index, however long the queue.

use std::collections::HashMap;

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::places::{self, Entry, Seq};
use super::sql::{Sql, only, tuple};
use crate::{Budget, Claim, Claimed, HostId, Line, Micros, PendingCommand, Priority, QueuePoll, Status};

/// Only so many, so that a backlog after downtime does not hold up other changes.
pub(super) fn fire_timers(db: &Connection, mut budget: Budget, now: Micros) -> Result<()> {
    let sql = "SELECT instance FROM ps_timers WHERE priority = ?1 AND due_at <= ?2 ORDER BY due_at, instance";
    for level in Priority::ALL {
        for seq in db.at_most(budget.allowance(level), sql, params![level, now], only)? {
            budget.spend(1);
            places::remove(db, seq)?;
            places::make_ready(db, seq, now, Entry::InTurn)?;
        }
    }
    Ok(())
}

const NEXT_TIMER: &str =
    "SELECT min((SELECT min(due_at) FROM ps_timers WHERE priority = column1)) FROM (VALUES (0), (1), (2))";

/// The lanes that are not empty.
pub(super) fn lanes(db: &Connection) -> Result<Vec<LaneKey>> {
    let sql = "SELECT needs, home, priority, line FROM ps_queue WHERE (needs, home, priority, line) >= (?1, ?2, ?3, ?4)
               ORDER BY needs, home, priority, line";
    let (mut lanes, mut from) = (Vec::new(), [0; 4]);
    while let Some(key) = db.first(sql, from, tuple::<LaneKey>)? {
        from = [key.0, key.1, key.2 as i64, key.3 as i64 + 1];
        lanes.push(key);
    }
    Ok(lanes)
}

/// The round of the keyed line that is being served, by needs and level, as each was when it was first asked for.
#[derive(Default)]
pub(super) struct Rounds(HashMap<(i64, Priority), i64>);

impl Rounds {
    /// That is the first among those with the instance's needs, since a lane that no host can run falls ever further behind.
    pub fn of(&mut self, db: &Connection, seq: Seq) -> Result<i64> {
        let sql = "SELECT d.needs, i.priority FROM ps_instances i JOIN ps_definitions d ON d.id = i.definition WHERE i.seq = ?1";
        let key @ (needs, priority) = db.one(sql, [seq], tuple)?;
        if let Some(round) = self.0.get(&key) {
            return Ok(*round);
        }
        let (mut alike, mut others) = (Vec::new(), Vec::new());
        for lane in lanes(db)?.into_iter().filter(|lane| (lane.2, lane.3) == (priority, Line::Keyed)) {
            let sql = "SELECT min(place) FROM ps_queue WHERE needs = ?1 AND home = ?2 AND priority = ?3 AND line = ?4";
            if lane.0 == needs { &mut alike } else { &mut others }.push(db.one(sql, lane, only::<i64>)?);
        }
        Ok(*self.0.entry(key).or_insert(alike.into_iter().min().or(others.into_iter().max()).unwrap_or(0)))
    }
}

/// An instance's place in the keyed line: the round after its key's last, or after `round`.
pub(super) fn turn_after(db: &Connection, seq: Seq, round: i64) -> Result<i64> {
    let sql = "SELECT (SELECT max(place) FROM ps_queue
                       WHERE fairness = i.fairness AND priority = i.priority AND is_child = i.is_awaited)
               FROM ps_instances i WHERE i.seq = ?1";
    Ok(db.one(sql, [seq], only::<Option<i64>>)?.unwrap_or(0).max(round) + 1)
}

pub(super) fn next_turn(db: &Connection, seq: Seq) -> Result<i64> {
    turn_after(db, seq, Rounds::default().of(db, seq)?)
}

/// The part of the queue that one host can run.
pub(super) struct Queue<'a> {
    db: &'a Connection,
    host: HostId,
    needs: Vec<i64>,
    lanes: Vec<Lane>,
}

/// Its needs and its home come first.
type LaneKey = (i64, HostId, Priority, Line);

/// A lane that is not empty, as one host sees it.
struct Lane {
    key: LaneKey,
    /// The level at which the host finds it.
    level: Priority,
    is_demoted: bool,
    /// For how long another host keeps its instances.
    kept_for: Option<Micros>,
}

/// The place and number of an instance, and whether taking it makes it medium.
type Head = (Micros, Seq, bool);

fn needs_met(db: &Connection, host: HostId) -> Result<Vec<i64>> {
    let sql = "SELECT n.id FROM ps_needs n, ps_hosts h WHERE h.id = ?1 AND NOT EXISTS
                 (SELECT 1 FROM json_each(n.names) WHERE value NOT IN (SELECT value FROM json_each(h.offers)))";
    db.all(sql, [host], only)
}

impl<'a> Queue<'a> {
    pub fn of(db: &'a Connection, host: HostId) -> Result<Self> {
        let mut queue = Self { db, host, needs: needs_met(db, host)?, lanes: Vec::new() };
        for key in lanes(db)? {
            if queue.needs.contains(&key.0) {
                queue.lanes.push(queue.lane(key)?);
            }
        }
        Ok(queue)
    }

    fn lane(&self, key @ (needs, home, priority, _): LaneKey) -> Result<Lane> {
        if home == 0 || home == self.host {
            return Ok(Lane { key, level: priority, is_demoted: false, kept_for: None });
        }
        let sql = "SELECT takes_oldest, demotes, (SELECT delegate_after FROM ps_hosts WHERE id = ?2 AND workers > 0)
                   FROM ps_hosts WHERE id = ?1";
        let (takes_oldest, is_demoted, kept_for): (_, _, Option<_>) = self.db.one(sql, [self.host, home], tuple)?;
        let can_run = kept_for.is_some() && needs_met(self.db, home)?.contains(&needs);
        let level = if takes_oldest { Priority::Medium } else { priority };
        Ok(Lane { key, level, is_demoted, kept_for: kept_for.filter(|_| can_run) })
    }

    /// The first `count` of a line, and when next a lane that is wholly kept begins to be delegated.
    fn heads(&self, Claim { priority, line, count }: Claim, now: Micros) -> Result<(Vec<Head>, Option<Micros>)> {
        let (mut heads, mut delegations) = (Vec::new(), Vec::new());
        for lane in self.lanes.iter().filter(|lane| lane.level == priority && lane.key.3 == line) {
            let sql = "SELECT place, instance, queued_at FROM ps_queue
                       WHERE needs = ?1 AND home = ?2 AND priority = ?3 AND line = ?4 ORDER BY place, instance";
            let rows: Vec<(Micros, Seq, Micros)> = self.db.at_most(count, sql, lane.key, tuple)?;
            let (free_at, before) = (|queued_at| lane.kept_for.map(|span| queued_at + span), heads.len());
            heads.extend(rows.iter().filter(|it| free_at(it.2) <= Some(now)).map(|it| (it.0, it.1, lane.is_demoted)));
            if heads.len() == before {
                delegations.extend(rows.iter().filter_map(|it| free_at(it.2)));
            }
        }
        heads.sort_unstable();
        heads.truncate(count);
        Ok((heads, delegations.into_iter().min()))
    }

    pub fn claim(&self, claim: Claim, now: Micros) -> Result<Vec<Claimed>> {
        let take = |(_, seq, is_demoted)| {
            if is_demoted {
                self.db.run("UPDATE ps_instances SET priority = ?2 WHERE seq = ?1", params![seq, Priority::Medium])?;
            }
            places::lock(self.db, seq, self.host, now)
        };
        self.heads(claim, now)?.0.into_iter().map(take).collect()
    }

    pub fn adopt(&self, id: Uuid, now: Micros) -> Result<Option<Claimed>> {
        let free: Option<(Seq, i64)> = self.db.first(
            "SELECT i.seq, d.needs FROM ps_instances i
             JOIN ps_definitions d ON d.id = i.definition
             LEFT JOIN ps_checkpoints c ON c.instance = i.seq
             WHERE i.id = ?1 AND i.status IN (?2, ?3) AND c.owner IS NULL",
            params![id, Status::Pending, Status::Waiting],
            tuple,
        )?;
        let runnable = free.filter(|(_, needs)| self.needs.contains(needs));
        runnable.map(|(seq, _)| places::lock(self.db, seq, self.host, now)).transpose()
    }

    pub fn queue_poll(&self, count: usize, now: Micros) -> Result<QueuePoll> {
        let mut queue_poll = QueuePoll {
            next_timer: self.db.one(NEXT_TIMER, [], only)?,
            next_grant: self.db.one("SELECT min(grant_at) FROM ps_limits", [], only)?,
            next_lapse: super::hosts::next_lapse(self.db, self.host)?,
            catalog: super::catalog::revision(self.db)?,
            is_behind: self.db.one("SELECT EXISTS (SELECT 1 FROM ps_broadcasts)", [], only)?,
            commands: self.pending_commands()?,
            notifications: super::events::take_notifications(self.db, self.host)?,
            ..QueuePoll::default()
        };
        for priority in Priority::ALL {
            for line in Line::ALL {
                let (heads, delegation) = self.heads(Claim { priority, line, count: count.max(1) }, now)?;
                queue_poll.next_delegation = queue_poll.next_delegation.into_iter().chain(delegation).min();
                queue_poll.backlog[priority as usize][line as usize] = heads.len().min(count);
                if line == Line::Resumed {
                    queue_poll.resumed_since[priority as usize] = heads.first().map(|head| head.0);
                }
            }
        }
        Ok(queue_poll)
    }

    fn pending_commands(&self) -> Result<Vec<PendingCommand>> {
        let commands: Vec<(Seq, _, _, _)> = self.db.all(
            "SELECT o.instance, i.id, o.stop, i.priority FROM ps_pending_commands o
             CROSS JOIN ps_checkpoints c ON c.instance = o.instance
             CROSS JOIN ps_instances i ON i.seq = o.instance
             WHERE c.owner = ?1",
            [self.host],
            tuple,
        )?;
        let deliver = |(seq, id, stop, priority)| {
            self.db.run("DELETE FROM ps_pending_commands WHERE instance = ?1 AND stop IS NULL", [seq])?;
            Ok(PendingCommand { id, stop, priority })
        };
        commands.into_iter().map(deliver).collect()
    }
}
