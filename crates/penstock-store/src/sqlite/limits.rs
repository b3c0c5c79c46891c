//! Limits: their rules, who is granted a permit next, and whether a permit may be taken.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::permits::{HELD, mark_for_granting};
use super::places::{self, Entry, Seq};
use super::sql::{Sql, only, tuple};
use super::{events, read};
use crate::{
    Adjustment, GRANTS_PER_BATCH, HostId, LEEWAY, LimitRecord, MAX_SKEW, Micros, NotificationKind, Priority,
    RESERVATION, Rate, Rule, SHOWN, Status,
};

struct Limit {
    rule: Rule,
    is_paused: bool,
    paced_to: Micros,
}

fn limit(db: &Connection, name: &str) -> Result<Limit> {
    let sql = "SELECT concurrency, rate_count, rate_per, is_paused, paced_to FROM ps_limits WHERE name = ?1";
    let (concurrency, count, per, is_paused, paced_to) = db.one(sql, [name], tuple)?;
    let rate = Option::zip(count, per).map(|(count, per)| Rate { count, per });
    Ok(Limit { rule: Rule { concurrency, rate }, is_paused, paced_to })
}

fn held(db: &Connection, name: &str) -> Result<i64> {
    db.one("SELECT count(*) FROM ps_permits WHERE name = ?1 AND granted_at = ?2", params![name, HELD], only)
}

impl Limit {
    /// How many more its concurrency allows now, and how many its rate does.
    fn room(&self, db: &Connection, name: &str, now: Micros) -> Result<(i64, i64)> {
        let free = self.rule.concurrency.map(|most| held(db, name).map(|held| i64::from(most) - held)).transpose()?;
        let tokens = self.rule.rate.map(|rate| (now + LEEWAY - self.paced_to.max(now)).div_euclid(rate.gap()) + 1);
        Ok(if self.is_paused { (0, 0) } else { (free.unwrap_or(i64::MAX), tokens.unwrap_or(i64::MAX)) })
    }
}

pub(super) fn adjust(db: &Connection, name: &str, adjustment: Adjustment) -> Result<()> {
    let (change, configured) = match adjustment {
        Adjustment::Pause(is_paused) => {
            let sql = "UPDATE ps_limits SET is_paused = ?2, grant_at = 0 WHERE name = ?1";
            return db.run(sql, params![name, is_paused]).map(drop);
        }
        Adjustment::Set(change) => (change, None),
        Adjustment::Configure(rule) | Adjustment::Introduce(rule) => (rule.into(), Some(rule.signature())),
    };
    let is_new = db.run("INSERT OR IGNORE INTO ps_limits (name) VALUES (?1)", [name])? > 0;
    if !is_new && matches!(adjustment, Adjustment::Introduce(_)) {
        return Ok(());
    }
    let Limit { rule, paced_to, .. } = limit(db, name)?;
    let (concurrency, rate) = (change.concurrency.unwrap_or(rule.concurrency), change.rate.unwrap_or(rule.rate));
    // A new rate counts from the last permit, so that a change gives out none of its own.
    let paced_to =
        rule.rate.zip(rate).filter(|_| paced_to > 0).map_or(0, |(old, new)| paced_to - old.gap() + new.gap());
    let (count, per) = rate.map(|rate| (rate.count, rate.per)).unzip();
    db.run(
        "UPDATE ps_limits SET concurrency = ?2, rate_count = ?3, rate_per = ?4, configured = coalesce(?5, configured),
             paced_to = ?6, grant_at = 0
         WHERE name = ?1 AND (?5 IS NULL OR configured IS NOT ?5)",
        params![name, concurrency, count, per, configured, paced_to],
    )
    .map(drop)
}

/// Undoes what a clock that was ahead has done to rates.
pub(super) fn correct_paces(db: &Connection, now: Micros) -> Result<()> {
    let sql = "UPDATE ps_limits SET paced_to = ?1, grant_at = 0 WHERE paced_to > ?1 + rate_per / rate_count + ?2";
    db.run(sql, [now, MAX_SKEW]).map(drop)
}

/// Grants as many permits as there is room for, at every limit that may have some.
pub(super) fn grant(db: &Connection, weights: [u64; 3], now: Micros) -> Result<()> {
    for (name, debts) in
        db.all("SELECT name, debts FROM ps_limits WHERE grant_at <= ?1", [now], tuple::<(String, String)>)?
    {
        let limit = limit(db, &name)?;
        let (free, tokens) = limit.room(db, &name, now)?;
        let sql =
            "SELECT count(*), min(granted_at) FROM ps_permits WHERE name = ?1 AND granted_at > ?2 AND granted_at < ?3";
        let (mut reserved, first): (i64, Option<Micros>) =
            db.one(sql, params![name, now - RESERVATION, HELD], tuple)?;
        let mut debts: [u64; 3] = serde_json::from_str(&debts).unwrap_or_default();
        let (room, mut heads) = (free.min(tokens), heads(db, &name)?);
        let until = room.min(reserved + GRANTS_PER_BATCH);
        while reserved < until {
            let Some((seq, number)) = choose(&heads, &mut debts, weights) else { break };
            db.run("UPDATE ps_permits SET granted_at = ?3 WHERE instance = ?1 AND number = ?2", [seq, number, now])?;
            wake(db, seq, now)?;
            (reserved, heads) = (reserved + 1, self::heads(db, &name)?);
        }
        let lapse = (reserved > 0).then(|| first.unwrap_or(now) + RESERVATION);
        let next_token = limit.rule.rate.map(|rate| limit.paced_to.max(now) + reserved * rate.gap() - LEEWAY);
        let more = (reserved < free).then(|| next_token.unwrap_or(now));
        let grant_at = lapse.into_iter().chain(more).min().filter(|_| !limit.is_paused && heads != [None; 3]);
        let sql = "UPDATE ps_limits SET debts = ?2, grant_at = ?3 WHERE name = ?1";
        db.run(sql, params![name, serde_json::Value::from(&debts[..]).to_string(), grant_at])?;
    }
    Ok(())
}

/// The first that waits at each level, as its instance and number.
fn heads(db: &Connection, name: &str) -> Result<[Option<(Seq, i64)>; 3]> {
    let sql = "SELECT instance, number FROM ps_permits WHERE name = ?1 AND priority = ?2 AND granted_at IS NULL
               ORDER BY place, instance, number";
    let [high, medium, low] = Priority::ALL.map(|level| db.first(sql, params![name, level], tuple));
    Ok([high?, medium?, low?])
}

/// Stride scheduling, as for workers: the level with the least debt goes, and the higher on a tie.
fn choose<T: Copy>(heads: &[Option<T>; 3], debts: &mut [u64; 3], weights: [u64; 3]) -> Option<T> {
    let level = (0..3).filter(|level| heads[*level].is_some()).min_by_key(|level| debts[*level])?;
    let (weights, least) = (weights.map(|weight| weight.max(1)), debts[level]);
    *debts = debts.map(|debt| debt.saturating_sub(least));
    debts[level] = weights.iter().product::<u64>() / weights[level];
    heads[level]
}

fn wake(db: &Connection, seq: Seq, now: Micros) -> Result<()> {
    let sql = "SELECT status, (SELECT owner FROM ps_checkpoints WHERE instance = seq) FROM ps_instances WHERE seq = ?1";
    match db.one(sql, [seq], tuple::<(Status, Option<HostId>)>)? {
        (_, Some(owner)) => events::notify(db, owner, seq, NotificationKind::Granted),
        (Status::Waiting, None) => {
            places::remove(db, seq)?;
            places::make_ready(db, seq, now, Entry::InTurn).map(drop)
        }
        _ => Ok(()),
    }
}

/// Gives the numbers of the granted permits for which there is still room. The others go back to their places.
pub(super) fn take(db: &Connection, id: Uuid, now: Micros) -> Result<Vec<u64>> {
    let sql = "SELECT instance, number, name FROM ps_permits
               WHERE instance = (SELECT seq FROM ps_instances WHERE id = ?1) AND granted_at < ?2 ORDER BY number";
    let mut taken = Vec::new();
    for (seq, number, name) in db.all(sql, params![id, HELD], tuple::<(Seq, u64, String)>)? {
        let limit = limit(db, &name)?;
        let (free, tokens) = limit.room(db, &name, now)?;
        let has_room = free.min(tokens) > 0;
        let sql = "UPDATE ps_permits SET granted_at = ?3 WHERE instance = ?1 AND number = ?2";
        db.run(sql, params![seq, number, has_room.then_some(HELD)])?;
        if let Some(rate) = limit.rule.rate.filter(|_| has_room) {
            let paced_to = limit.paced_to.max(now) + rate.gap();
            db.run("UPDATE ps_limits SET paced_to = ?2 WHERE name = ?1", params![name, paced_to])?;
        }
        let sql = "DELETE FROM ps_notifications
                   WHERE owner = (SELECT owner FROM ps_checkpoints WHERE instance = ?1) AND instance = ?1 AND kind = ?2";
        db.run(sql, params![seq, NotificationKind::Granted])?;
        mark_for_granting(db, &name)?;
        taken.extend(has_room.then_some(number));
    }
    Ok(taken)
}

pub(super) fn list(db: &Connection, counts: bool) -> Result<Vec<LimitRecord>> {
    let record = |name: String| {
        let Limit { rule, is_paused, .. } = limit(db, &name)?;
        let (held, waiting, oldest, waiters, deepest) = Default::default();
        let mut record = LimitRecord { name, rule, is_paused, held, waiting, oldest, waiters, deepest };
        if counts { count(db, &mut record).map(|()| record) } else { Ok(record) }
    };
    db.all("SELECT name FROM ps_limits ORDER BY name", [], only)?.into_iter().map(record).collect()
}

fn count(db: &Connection, record: &mut LimitRecord) -> Result<()> {
    let name = &record.name;
    record.held = held(db, name)?.unsigned_abs();
    let sql = "SELECT priority, count(*), min(asked_at) FROM (
                   SELECT * FROM ps_permits WHERE name = ?1 AND granted_at IS NULL
                   UNION ALL SELECT * FROM ps_permits WHERE name = ?1 AND granted_at < ?2) GROUP BY 1";
    for (priority, count, oldest) in db.all(sql, params![name, HELD], tuple::<(Priority, _, Micros)>)? {
        record.waiting[priority as usize] = count;
        record.oldest = Some(record.oldest.map_or(oldest, |known| known.min(oldest)));
    }
    let sql = "SELECT (SELECT id FROM ps_instances WHERE seq = instance) FROM ps_permits
               WHERE name = ?1 AND granted_at IS NULL ORDER BY priority, place, instance";
    record.waiters = db.at_most(SHOWN, sql, [name], only)?;
    let sql = "SELECT fairness, count(*) FROM ps_permits WHERE name = ?1 AND granted_at IS NULL AND fairness > ''
               GROUP BY 1 ORDER BY 2 DESC, 1";
    record.deepest = db.at_most(SHOWN, sql, [name], read::backlog)?;
    Ok(())
}
