//! Limits, and the permits in their lines.

use std::sync::Arc;

use super::Seq;
use crate::rows::{fields, statements};
use crate::{Micros, Priority};

fields! {
    #[derive(Default)]
    struct LimitRow {
        is_paused: bool,
        concurrency: Option<u32>,
        rate_count: Option<u32>,
        rate_per: Option<Micros>,
        configured: Option<String>,
        paced_to: Micros,
        /// A JSON array.
        debts: String,
        grant_at: Option<Micros>,
    }

    struct PermitRow {
        number: u64,
        name: Arc<str>,
        is_action_scoped: bool,
        priority: Priority,
        place: i64,
        asked_at: Micros,
        granted_at: Option<Micros>,
    }

    struct Usage {
        held: i64,
        /// Granted, and yet to be taken.
        granted: i64,
        /// Those of the granted for which room is still kept; those of them that are high; and the earliest.
        reserved: i64,
        reserved_for_high: i64,
        first_reserved_at: Option<Micros>,
        /// The highest at which any waits.
        waiting_level: Option<Priority>,
        hosts: i64,
    }
}

statements! {
    fn get(name: &str) -> LimitRow =
        "SELECT is_paused, concurrency, rate_count, rate_per, configured, paced_to, debts, grant_at FROM ps_limits WHERE name = @name";
    fn put(name: &str, limit: &LimitRow) -> () =
        "INSERT INTO ps_limits (name, is_paused, concurrency, rate_count, rate_per, configured, paced_to, debts, grant_at)
         VALUES (@name, $is_paused, $concurrency, $rate_count, $rate_per, @configured, $paced_to, @debts, $grant_at)
         ON CONFLICT (name) DO UPDATE SET is_paused = excluded.is_paused, concurrency = excluded.concurrency, rate_count = excluded.rate_count,
             rate_per = excluded.rate_per, configured = excluded.configured, paced_to = excluded.paced_to, debts = excluded.debts,
             grant_at = excluded.grant_at";
    /// Those that may have room for a waiter, or whose rate is spent more than a permit beyond `latest_pace`.
    fn due(now: Micros, latest_pace: Micros) -> Arc<str> =
        "SELECT name FROM ps_limits WHERE grant_at <= $now OR paced_to > $latest_pace + rate_per / rate_count";

    /// The rule of a limit, with the state of one of its keys.
    fn get_key(limit: &str, name: &str) -> LimitRow =
        "SELECT l.is_paused, l.concurrency, l.rate_count, l.rate_per, l.configured, coalesce(k.paced_to, 0), coalesce(k.debts, ''), k.grant_at
         FROM ps_limits l LEFT JOIN ps_limit_keys k ON k.name = @name WHERE l.name = @limit";
    fn put_key(name: &str, limit: &LimitRow, priority: Option<Priority>, now: Micros) -> () =
        "INSERT INTO ps_limit_keys (name, paced_to, debts, grant_at, priority, served_at) VALUES (@name, $paced_to, @debts, $grant_at, $priority, $now)
         ON CONFLICT (name) DO UPDATE SET paced_to = excluded.paced_to, debts = excluded.debts, grant_at = excluded.grant_at,
             priority = excluded.priority, served_at = excluded.served_at";
    fn delete_key(name: &str) -> () = "DELETE FROM ps_limit_keys WHERE name = @name";
    /// For the keys of a limit whose rule has changed.
    fn wake_keys(after: &str, before: &str, pace_change: Micros) -> () =
        "UPDATE ps_limit_keys SET paced_to = paced_to + $pace_change, grant_at = CASE WHEN priority IS NOT NULL THEN 0 END
         WHERE name > @after AND name < @before AND ($pace_change <> 0 OR priority IS NOT NULL)";
    fn due_keys(priority: Priority, now: Micros, most: usize) -> Arc<str> =
        "SELECT name FROM ps_limit_keys WHERE priority = $priority AND grant_at <= $now ORDER BY grant_at LIMIT $most";
    fn keys_served_after(time: Micros, most: usize) -> Arc<str> =
        "SELECT name FROM ps_limit_keys WHERE served_at > $time ORDER BY served_at LIMIT $most";
    fn lock_idle_keys(now: Micros, most: usize) -> String = "SELECT name FROM ps_limit_keys {^INDEXED BY ps_limit_keys_idle}
        WHERE priority IS NULL AND paced_to <= $now ORDER BY paced_to LIMIT $most {FOR UPDATE SKIP LOCKED}";

    fn usage(name: &str, reserved_after: Micros, held: Micros) -> Usage = "SELECT
            count(*) FILTER (WHERE granted_at = $held), count(*) FILTER (WHERE granted_at < $held),
            count(*) FILTER (WHERE granted_at > $reserved_after AND granted_at < $held),
            (SELECT count(*) FROM ps_permits WHERE name = @name AND granted_at > $reserved_after AND granted_at < $held AND priority + 0 = 0),
            min(granted_at) FILTER (WHERE granted_at > $reserved_after AND granted_at < $held),
            (SELECT priority FROM ps_permits WHERE name = @name AND granted_at IS NULL ORDER BY priority LIMIT 1),
            (SELECT count(*) FROM ps_hosts)
        FROM ps_permits WHERE name = @name AND granted_at IS NOT NULL";
    /// Each with its place and its number.
    fn waiters(name: &str, priority: Priority, most: usize) -> (i64, Seq, u64) = "SELECT place, instance, number FROM ps_permits
        WHERE name = @name AND priority = $priority AND granted_at IS NULL ORDER BY place, instance {+ 0}, number {+ 0} LIMIT $most";
    fn last_place_of_key(name: &str, fairness: &str, priority: Priority) -> i64 =
        "SELECT place {+ 0} FROM ps_permits {^INDEXED BY ps_permits_by_fairness}
         WHERE name {|| ''} = @name {COLLATE \"C\"} AND fairness = $fairness AND priority {+ 0} = $priority AND granted_at IS NULL
         ORDER BY place {+ 0} DESC LIMIT 1";

    fn permits(seq: Seq) -> PermitRow =
        "SELECT number, name, is_action_scoped, priority, place, asked_at, granted_at FROM ps_permits WHERE instance = $seq ORDER BY number";
    fn put_permit(seq: Seq, permit: &PermitRow, fairness: &str) -> () =
        "INSERT INTO ps_permits (instance, number, name, is_action_scoped, priority, place, asked_at, granted_at, fairness)
         VALUES ($seq, $number, @name, $is_action_scoped, $priority, $place, $asked_at, $granted_at, $fairness)
         ON CONFLICT (instance, number) DO UPDATE SET name = excluded.name, is_action_scoped = excluded.is_action_scoped,
             priority = excluded.priority, place = excluded.place, asked_at = excluded.asked_at, granted_at = excluded.granted_at";
    fn delete_permit(seq: Seq, name: &str, number: u64) -> () =
        "DELETE FROM ps_permits WHERE instance = $seq AND number = $number AND name || '' = @name";
}
