//! Stores events, and delivers them to inboxes by topic.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::places::{self, Seq};
use super::sql::{Sql, only, tuple};
use crate::{
    Budget, Event, HostId, Line, Message, Micros, Notification, NotificationKind, PAGE_BYTES, Priority, Router, Status,
    Submission, Submitted, Topic,
};

/// Handles the events of one batch.
pub(super) struct EventDispatcher<'a> {
    db: &'a Connection,
    router: Option<&'a dyn Router>,
    now: Micros,
    has_learnt: bool,
    budget: Budget,
    /// By priority, as a number: how many more listeners the batch's own events may reach at once.
    deliveries_left: [usize; 3],
}

/// The number of the latest event, even if that has been purged.
pub(super) fn last_event(db: &Connection) -> Result<i64> {
    Ok(db.first("SELECT seq FROM sqlite_sequence WHERE name = 'ps_events'", [], only)?.unwrap_or(0))
}

impl<'a> EventDispatcher<'a> {
    pub fn new(db: &'a Connection, router: Option<&'a dyn Router>, budget: Budget, now: Micros) -> Self {
        Self { db, router, now, has_learnt: false, budget, deliveries_left: [budget.left; 3] }
    }

    /// The stored event with this source and id: its number, whether it is published, and whether it is this one.
    fn find(&self, event: &Event) -> Result<Option<(i64, bool, bool)>> {
        let sql = "SELECT seq, is_published, event = ?3 FROM ps_events WHERE source = ?1 AND id = ?2";
        self.db.first(sql, [&event.source, &event.id, &event.json], tuple)
    }

    pub fn submission(&mut self, Submission { event, to }: &Submission, max_inbox: usize) -> Result<Submitted> {
        match to {
            Some(to) => self.send(event, *to, max_inbox),
            None => Ok(Submitted::Published { is_duplicate: !self.publish(event)? }),
        }
    }

    fn send(&self, event: &Event, to: Uuid, max_inbox: usize) -> Result<Submitted> {
        let db = self.db;
        let found = db.first("SELECT seq, status FROM ps_instances WHERE id = ?1", [to], tuple)?;
        let (known, dropped) = (self.find(event)?, Submitted::Sent { is_duplicate: true, position: 0 });
        let Some((seq, status)): Option<(Seq, Status)> = found else {
            return Ok(match db.one("SELECT EXISTS (SELECT 1 FROM ps_outcomes WHERE id = ?1)", [to], only)? {
                true if known.is_some() => dropped,
                true => Submitted::Refused(Status::Completed),
                false => Submitted::NotFound,
            });
        };
        // The very same event may go to another instance too.
        let (known, is_another) = (known.map(|known| known.0), known.is_some_and(|known| !known.2));
        let sql = "SELECT position FROM ps_inbox WHERE instance = ?1 AND event = ?2";
        if let Some(position) = db.first(sql, params![seq, known], only)? {
            return Ok(Submitted::Sent { is_duplicate: true, position });
        } else if is_another {
            return Ok(dropped);
        } else if matches!(status, Status::Completed | Status::Cancelled) {
            return Ok(Submitted::Refused(status));
        }
        let sql = "SELECT count(*) FROM ps_inbox INDEXED BY ps_inbox_waiting WHERE instance = ?1 AND is_consumed = 0";
        if db.one(sql, [seq], only::<usize>)? >= max_inbox {
            return Ok(Submitted::InboxFull);
        }
        let position = hand(db, seq, known.map_or_else(|| store(db, event, false, self.now), Ok)?, self.now)?;
        Ok(Submitted::Sent { is_duplicate: false, position })
    }

    /// False for a duplicate.
    pub fn publish(&mut self, event: &Event) -> Result<bool> {
        let db = self.db;
        let seq = match self.find(event)? {
            Some((_, true, _) | (_, _, false)) => return Ok(false),
            Some((seq, ..)) => db.run("UPDATE ps_events SET is_published = 1 WHERE seq = ?1", [seq]).map(|_| seq)?,
            None => store(db, event, true, self.now)?,
        };
        let Some(router) = self.router else { return Ok(true) };
        if !std::mem::replace(&mut self.has_learnt, true) {
            let sql = "SELECT id, pattern FROM ps_patterns WHERE id > ?1 ORDER BY id";
            db.all(sql, [router.last_pattern()], tuple)?
                .into_iter()
                .for_each(|(id, pattern)| router.learn(id, pattern));
        }
        let topics = router.topics(event, self.now);
        super::jobs::trigger(db, (seq, event), topics.iter().map(|topic| topic.0), self.now)?;
        for (topic, is_retained) in topics {
            if is_retained {
                db.run("INSERT OR IGNORE INTO ps_topics (topic, event) VALUES (?1, ?2)", params![topic, seq])?;
            }
            let sql = "SELECT column1 FROM (VALUES (0), (1), (2))
                       WHERE EXISTS (SELECT 1 FROM ps_subscriptions WHERE topic = ?1 AND priority = column1)";
            for level in db.all(sql, [topic], only)? {
                self.begin(Broadcast { topic, level, event: seq, horizon: i64::MAX, at: self.now })?;
            }
        }
        Ok(true)
    }

    /// Delivers what the batch has room for, and stores the broadcast if that is not all.
    fn begin(&mut self, broadcast @ Broadcast { topic, level, event, .. }: Broadcast) -> Result<()> {
        // It must not overtake an earlier event of its topic.
        let sql = "SELECT EXISTS (SELECT 1 FROM ps_broadcasts WHERE topic = ?1 AND priority = ?2)";
        let reached = match self.db.one(sql, params![topic, level], only)? {
            true => Some(0),
            false => self.fan_out(broadcast, 0, self.deliveries_left[level as usize])?,
        };
        let Some(reached) = reached else { return Ok(()) };
        let sql =
            "INSERT INTO ps_broadcasts (topic, priority, event, horizon, at, reached) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        self.db.run(sql, params![topic, level, event, last_event(self.db)?, self.now, reached]).map(drop)
    }

    /// Delivers to the listeners after `reached`, and gives the last of them if there may be more.
    fn fan_out(&mut self, broadcast: Broadcast, reached: Seq, allowance: usize) -> Result<Option<Seq>> {
        // Two more than it is allowed, so that an event with a lone listener is never put off.
        let (most, level) = (allowance + 2, broadcast.level);
        let sql = "SELECT instance, since FROM ps_subscriptions
                   WHERE topic = ?1 AND priority = ?2 AND instance > ?3 ORDER BY instance";
        let listeners: Vec<(Seq, i64)> = self.db.at_most(most, sql, params![broadcast.topic, level, reached], tuple)?;
        let left = &mut self.deliveries_left[level as usize];
        *left = left.saturating_sub(listeners.len());
        self.budget.spend(listeners.len().clamp(1, allowance.max(1)));
        for (seq, _) in listeners.iter().filter(|(_, since)| *since < broadcast.horizon) {
            deliver_owed(self.db, *seq, broadcast.event, self.now)?;
            deliver(self.db, *seq, broadcast.event, false, (broadcast.at, self.now))?;
        }
        Ok(listeners.last().filter(|_| listeners.len() == most).map(|last| last.0))
    }

    /// Goes on with the broadcasts that are unfinished, within each level the oldest first.
    pub fn catch_up(&mut self) -> Result<()> {
        let sql = "SELECT seq, topic, event, horizon, at, reached FROM ps_broadcasts WHERE priority = ?1 ORDER BY seq";
        for level in Priority::ALL {
            while let allowance @ 1.. = self.budget.allowance(level)
                && let Some((seq, topic, event, horizon, at, reached)) = self.db.first(sql, [level], tuple)?
            {
                match self.fan_out(Broadcast { topic, level, event, horizon, at }, reached, allowance)? {
                    Some(reached) => {
                        self.db.run("UPDATE ps_broadcasts SET reached = ?2 WHERE seq = ?1", [seq, reached])
                    }
                    None => self.db.run("DELETE FROM ps_broadcasts WHERE seq = ?1", [seq]),
                }?;
            }
        }
        Ok(())
    }

    /// Without `replaces` it only adds, because the stored snapshot may still need the others.
    pub fn subscribe(&self, seq: Seq, topics: &[(Topic, bool)], replaces: bool) -> Result<()> {
        let db = self.db;
        let old: Vec<Topic> = db.all("SELECT topic FROM ps_subscriptions WHERE instance = ?1", [seq], only)?;
        if !old.is_empty() {
            deliver_owed(db, seq, i64::MAX, self.now)?;
        }
        for topic in old.iter().filter(|old| replaces && topics.iter().all(|new| new.0 != **old)) {
            db.run("DELETE FROM ps_subscriptions WHERE topic = ?1 AND instance = ?2", params![topic, seq])?;
        }
        let mut early = Vec::<i64>::new();
        for (topic, takes_earlier) in topics.iter().filter(|new| !old.contains(&new.0)) {
            let sql = "INSERT OR IGNORE INTO ps_subscriptions (topic, instance, since, priority)
                       SELECT ?1, seq, ?3, priority FROM ps_instances WHERE seq = ?2";
            db.run(sql, params![topic, seq, last_event(db)?])?;
            if *takes_earlier {
                let sql = "SELECT event FROM ps_topics
                           WHERE topic = ?1 AND event > (SELECT after_event FROM ps_instances WHERE seq = ?2)";
                early.extend(db.all(sql, params![topic, seq], only::<i64>)?);
            }
        }
        early.sort_unstable();
        early.into_iter().try_for_each(|event| deliver(db, seq, event, false, (self.now, self.now)).map(drop))
    }
}

pub(super) fn store(db: &Connection, event: &Event, is_published: bool, now: Micros) -> Result<i64> {
    db.run(
        "INSERT INTO ps_events (source, id, type, is_published, received_at, kept_from, event, raw)
             VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7)",
        params![event.source, event.id, event.kind, is_published, now, event.json, event.raw],
    )?;
    Ok(db.last_insert_rowid())
}

/// Puts a stored event in one instance's inbox, and gives the message's position.
pub(super) fn hand(db: &Connection, seq: Seq, event: i64, now: Micros) -> Result<i64> {
    deliver_owed(db, seq, i64::MAX, now)?;
    Ok(deliver(db, seq, event, true, (now, now))?.unwrap_or_default())
}

/// Moves its subscriptions to another level, whose broadcasts may already have passed it.
pub(super) fn change_level(db: &Connection, seq: Seq, priority: Priority, now: Micros) -> Result<()> {
    deliver_owed(db, seq, i64::MAX, now)?;
    db.run("UPDATE ps_subscriptions SET priority = ?2 WHERE instance = ?1", params![seq, priority]).map(drop)
}

/// An event on its way to the listeners of one topic and level.
#[derive(Clone, Copy)]
struct Broadcast {
    topic: Topic,
    level: Priority,
    event: i64,
    /// It is for the subscriptions that are older than this event.
    horizon: i64,
    at: Micros,
}

/// Delivers out of turn the broadcasts, of events before `event`, that have yet to reach an instance. It is done before
/// anything else happens to it, so that no later event, timeout or end of a subscription overtakes them.
pub(super) fn deliver_owed(db: &Connection, seq: Seq, event: i64, now: Micros) -> Result<()> {
    let sql = "SELECT b.event, b.at FROM ps_subscriptions s
               CROSS JOIN ps_broadcasts b INDEXED BY ps_broadcasts_by_topic ON b.topic = s.topic AND b.priority = s.priority
               WHERE s.instance = ?1 AND b.event < ?2 AND s.since < b.horizon AND b.reached < ?1";
    let mut owed: Vec<(i64, Micros)> = db.all(sql, [seq, event], tuple)?;
    owed.sort_unstable();
    owed.into_iter().try_for_each(|(event, at)| deliver(db, seq, event, false, (at, now)).map(drop))
}

/// Gives the message's position, unless the instance has had this event.
fn deliver(db: &Connection, seq: Seq, event: i64, is_direct: bool, (at, now): (Micros, Micros)) -> Result<Option<i64>> {
    let sql = "INSERT OR IGNORE INTO ps_inbox (instance, event, is_direct, at) VALUES (?1, ?2, ?3, ?4)";
    if db.run(sql, params![seq, event, is_direct, at])? == 0 {
        return Ok(None);
    }
    let position = db.last_insert_rowid();
    let (status, owner, listens): (Status, Option<HostId>, bool) = db.one(
        "SELECT i.status, c.owner, coalesce(c.inbox_seen, 0) < ?2
         FROM ps_instances i LEFT JOIN ps_checkpoints c ON c.instance = i.seq WHERE i.seq = ?1",
        [seq, position],
        tuple,
    )?;
    match owner {
        Some(owner) => notify(db, owner, seq, NotificationKind::Message)?,
        None if status == Status::Waiting && listens => {
            places::remove(db, seq)?;
            places::enqueue(db, seq, None, Line::Resumed, now, now)?;
            places::set_status(db, seq, Status::Pending)?;
        }
        None => {}
    }
    Ok(Some(position))
}

pub(super) fn notify(db: &Connection, owner: HostId, seq: Seq, kind: NotificationKind) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO ps_notifications (owner, instance, kind) VALUES (?1, ?2, ?3)";
    db.run(sql, params![owner, seq, kind]).map(drop)
}

pub(super) fn take_notifications(db: &Connection, host: HostId) -> Result<Vec<Notification>> {
    let sql =
        "SELECT i.id, n.kind FROM ps_notifications n LEFT JOIN ps_instances i ON i.seq = n.instance WHERE n.owner = ?1";
    let notifications: Vec<(Option<Uuid>, NotificationKind)> = db.all(sql, [host], tuple)?;
    if !notifications.is_empty() {
        db.run("DELETE FROM ps_notifications WHERE owner = ?1", [host])?;
    }
    Ok(notifications.into_iter().filter_map(|(id, kind)| Some(Notification { id: id?, kind })).collect())
}

/// A consumed message stays as a marker. A declined one goes, as if it had never matched.
pub(super) fn settle(db: &Connection, seq: Seq, consumed: &[i64], declined: &[i64]) -> Result<()> {
    for position in consumed {
        db.run("UPDATE ps_inbox SET is_consumed = 1 WHERE position = ?1 AND instance = ?2", [*position, seq])?;
    }
    for position in declined {
        db.run("DELETE FROM ps_inbox WHERE position = ?1 AND instance = ?2", [*position, seq])?;
    }
    Ok(())
}

pub(super) fn messages(db: &Connection, id: Uuid, after: i64, limit: usize) -> Result<Vec<Message>> {
    let mut statement = db.prepare_cached(
        "SELECT l.position, e.event, e.raw, l.at, l.is_direct
         FROM ps_inbox l INDEXED BY ps_inbox_waiting CROSS JOIN ps_events e ON e.seq = l.event
         WHERE l.instance = (SELECT seq FROM ps_instances WHERE id = ?1) AND l.is_consumed = 0 AND l.position > ?2
         ORDER BY l.position",
    )?;
    let (mut rows, mut messages, mut bytes) = (statement.query(params![id, after])?, Vec::new(), 0);
    while let Some(row) = rows.next()?.filter(|_| messages.len() < limit && bytes < PAGE_BYTES) {
        let (position, json, raw, at, is_direct): (_, String, _, _, _) = tuple(row)?;
        bytes += json.len();
        messages.push(Message { position, json, raw, at, is_direct });
    }
    Ok(messages)
}
