//! Takes from the queue and looks at its heads. Each read stops after a few rows of an index, however long the queue.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::places::{self, Entry, Seq};
use super::sql::{Sql, only, tuple};
use crate::{Claim, Claimed, HostId, Line, Micros, Order, Priority, Status, Survey};

/// How many due timers one group queues, so that a backlog after downtime does not hold up other changes.
const TIMERS_PER_GROUP: usize = 256;

pub(super) fn fire_timers(db: &Connection, now: Micros) -> Result<()> {
    let sql = "SELECT instance FROM ps_timers WHERE due_at <= ?1 ORDER BY due_at";
    for seq in db.at_most(TIMERS_PER_GROUP, sql, [now], only)? {
        places::remove(db, seq)?;
        places::make_ready(db, seq, now, Entry::InTurn)?;
    }
    Ok(())
}

/// The part of the queue that one host can run.
pub(super) struct Queue<'a> {
    db: &'a Connection,
    host: HostId,
    needs: Vec<i64>,
}

impl<'a> Queue<'a> {
    pub fn of(db: &'a Connection, host: HostId) -> Result<Self> {
        let needs = db.all(
            "SELECT n.id FROM ps_needs n, ps_hosts h WHERE h.id = ?1 AND NOT EXISTS
               (SELECT 1 FROM json_each(n.names) WHERE value NOT IN (SELECT value FROM json_each(h.offers)))",
            [host],
            only,
        )?;
        Ok(Self { db, host, needs })
    }

    /// The first `count` of a line, with their places.
    fn heads(&self, Claim { priority, line, count }: Claim) -> Result<Vec<(Micros, Seq)>> {
        let mut heads = Vec::new();
        for needs in &self.needs {
            let sql = "SELECT place, instance FROM ps_queue WHERE needs = ?1 AND priority = ?2 AND line = ?3
                       ORDER BY place, instance";
            heads.extend(self.db.at_most(count, sql, params![needs, priority, line], tuple::<(Micros, Seq)>)?);
        }
        heads.sort_unstable();
        heads.truncate(count);
        Ok(heads)
    }

    pub fn claim(&self, claim: Claim, now: Micros) -> Result<Vec<Claimed>> {
        self.heads(claim)?.into_iter().map(|(_, seq)| places::lock(self.db, seq, self.host, now)).collect()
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

    pub fn survey(&self, count: usize) -> Result<Survey> {
        let mut survey = Survey {
            next_timer: self.db.one("SELECT min(due_at) FROM ps_timers", [], only)?,
            catalog: super::catalog::revision(self.db)?,
            has_broadcasts: self.db.one("SELECT EXISTS (SELECT 1 FROM ps_broadcasts)", [], only)?,
            orders: self.orders()?,
            notices: super::mail::take_notices(self.db, self.host)?,
            ..Survey::default()
        };
        for priority in Priority::ALL {
            for line in Line::ALL {
                let heads = self.heads(Claim { priority, line, count: count.max(1) })?;
                survey.backlog[priority as usize][line as usize] = heads.len().min(count);
                if line == Line::Resumed {
                    survey.resumed_since[priority as usize] = heads.first().map(|head| head.0);
                }
            }
        }
        Ok(survey)
    }

    fn orders(&self) -> Result<Vec<Order>> {
        let orders: Vec<(Seq, _, _, _)> = self.db.all(
            "SELECT o.instance, i.id, o.stop, i.priority FROM ps_orders o
             CROSS JOIN ps_checkpoints c ON c.instance = o.instance
             CROSS JOIN ps_instances i ON i.seq = o.instance
             WHERE c.owner = ?1",
            [self.host],
            tuple,
        )?;
        let deliver = |(seq, id, stop, priority)| {
            self.db.run("DELETE FROM ps_orders WHERE instance = ?1 AND stop IS NULL", [seq])?;
            Ok(Order { id, stop, priority })
        };
        orders.into_iter().map(deliver).collect()
    }
}
