//! The queue and the timers. Each read stops after a few rows of an index, however long the queue.

use std::sync::Arc;

use super::Seq;
use crate::rows::{fields, statements};
use crate::{HostId, Line, Micros, Priority};

/// Whether the host `h` offers all of some needs.
macro_rules! meets {
    ($needs:literal) => {
        concat!(
            "{(SELECT names <@ h.offers^(SELECT NOT EXISTS (SELECT 1 FROM json_each(names) WHERE value NOT IN (SELECT value FROM json_each(h.offers)))}
              FROM ps_needs n WHERE n.id = ", $needs, ")"
        )
    };
}

pub(super) use meets;

fields! {
    struct QueueEntry {
        /// The host that accepted the start, or 0.
        home: HostId,
        priority: Priority,
        line: Line,
        /// Orders its line. Those with one place go in the order of their starts.
        place: i64,
        queued_at: Micros,
        is_child: bool,
    }

    /// The rows of the queue that agree in these.
    struct LaneKey {
        needs: i64,
        home: HostId,
        priority: Priority,
        line: Line,
    }

    /// A lane that is not empty.
    struct Lane {
        key: LaneKey,
        /// That of its needs.
        namespace: Arc<str>,
        first_place: i64,
        /// The asking host can run its instances.
        is_runnable: bool,
        /// For how long its home keeps them, if that host lives and can run them.
        kept_for: Option<Micros>,
    }

    /// Of the first rows of a lane.
    struct Heads {
        free: usize,
        first_free_place: Option<i64>,
        oldest: Option<Micros>,
    }

    struct Outlook {
        next_timer: Option<Micros>,
        next_grant: Option<Micros>,
        catalog: i64,
        /// A broadcast is unfinished, or an event has yet to be routed by this format.
        has_deliveries: bool,
        has_runners: bool,
    }
}

macro_rules! lane {
    () => {
        "FROM ps_queue WHERE needs = $needs AND home = $home AND priority = $priority AND line = $line ORDER BY place, instance {+ 0}"
    };
}

/// Joins `q` to its instance's lock, and leaves out the rows of those that another transaction has locked.
macro_rules! unlocked {
    () => {
        "{, LATERAL (SELECT FROM ps_instances WHERE seq = q.instance FOR NO KEY UPDATE SKIP LOCKED) unlocked}"
    };
}

pub(super) use unlocked;

statements! {
    fn enqueue(seq: Seq, needs: i64, entry: &QueueEntry, fairness: Option<&str>) -> () =
        "INSERT INTO ps_queue (instance, needs, home, priority, line, place, queued_at, is_child, fairness)
         VALUES (#seq, $needs, $home, $priority, $line, $place, $queued_at, $is_child, $fairness)";
    fn dequeue(seq: Seq) -> () = "DELETE FROM ps_queue WHERE instance = #seq";
    /// It skips through the index from one lane to the next.
    fn lanes(host: Option<HostId>) -> Lane = concat!(
        "WITH RECURSIVE heads (instance) AS (
             SELECT (SELECT instance FROM ps_queue ORDER BY needs, home, priority, line, place LIMIT 1)
             UNION ALL
             SELECT (SELECT (SELECT n.instance FROM ps_queue n
                             WHERE (n.needs, n.home, n.priority, n.line) >= (+q.needs, +q.home, +q.priority, q.line + 1)
                             ORDER BY n.needs, n.home, n.priority, n.line, n.place LIMIT 1)
                     FROM ps_queue q WHERE q.instance = heads.instance)
             FROM heads WHERE instance IS NOT NULL)
         SELECT q.needs, q.home, q.priority, q.line, (SELECT namespace FROM ps_needs WHERE id = q.needs), q.place,
                coalesce((SELECT ", meets!("q.needs"), " FROM ps_hosts h WHERE h.id = $host), false),
                (SELECT delegate_after FROM ps_hosts h WHERE h.id = q.home AND workers > 0 AND ", meets!("q.needs"), ")
         FROM heads CROSS JOIN {LATERAL (SELECT * FROM ps_queue WHERE instance = heads.instance LIMIT 1) q^ps_queue q ON q.instance = heads.instance}");
    /// Whether the host finds the starts of other hosts in its medium line, and whether it makes them medium.
    fn delegation(host: Option<HostId>) -> (bool, bool) = "SELECT takes_oldest, demotes FROM ps_hosts WHERE id = $host";
    /// A row is free if it was queued by `free_until`.
    fn heads(lane: &LaneKey, free_until: Micros, most: usize) -> Heads = concat!(
        "SELECT count(*) FILTER (WHERE queued_at <= $free_until), min(place) FILTER (WHERE queued_at <= $free_until), min(queued_at)
         FROM (SELECT place, queued_at ", lane!(), " LIMIT $most) first_rows");
    /// Locks the first free instances among `window` rows, and gives their places.
    fn lock_heads(lane: &LaneKey, free_until: Micros, window: usize, most: usize) -> (i64, Seq) = concat!(
        "SELECT q.place, q.instance FROM (SELECT place, instance, queued_at ", lane!(), " LIMIT $window) q ", unlocked!(),
        " WHERE q.queued_at <= $free_until LIMIT $most");
    fn last_place_of_key(namespace: &str, fairness: Option<&str>, priority: Priority, is_child: bool) -> Option<i64> =
        "SELECT max((SELECT place {+ 0} FROM ps_queue {^INDEXED BY ps_queue_by_fairness}
                     WHERE fairness = $fairness AND needs {+ 0} = n.id AND priority {+ 0} = $priority AND is_child = $is_child
                     ORDER BY place {+ 0} DESC LIMIT 1))
         FROM ps_needs n WHERE namespace = @namespace";

    fn add_timer(seq: Seq, due_at: Micros, priority: Priority, needs: i64) -> () =
        "INSERT INTO ps_timers (instance, due_at, priority, needs) VALUES (#seq, $due_at, $priority, $needs)";
    fn delete_timer(seq: Seq) -> () = "DELETE FROM ps_timers WHERE instance = #seq";
    fn lock_due_timers(priority: Priority, now: Micros, most: usize) -> Seq = concat!(
        "SELECT q.instance FROM (SELECT instance FROM ps_timers WHERE priority = $priority AND due_at <= $now
                                 ORDER BY due_at, instance {+ 0 OFFSET 0^LIMIT $most}) q ", unlocked!(), " LIMIT $most");
    /// The needs that have a due timer, each with its namespace.
    fn needs_with_due_timers(priority: Priority, now: Micros) -> (i64, Arc<str>) = "SELECT id, namespace FROM ps_needs n
        WHERE (SELECT due_at {+ 0} FROM ps_timers WHERE needs = n.id AND priority {+ 0} = $priority ORDER BY due_at {+ 0} LIMIT 1) <= $now
        ORDER BY namespace, id";
    fn lock_due_timers_of(needs: i64, priority: Priority, now: Micros, most: usize) -> Seq = concat!(
        "SELECT q.instance FROM (SELECT instance FROM ps_timers WHERE needs = $needs AND priority {+ 0} = $priority AND due_at {+ 0} <= $now
                                 ORDER BY due_at {+ 0}, instance {+ 0 OFFSET 0^LIMIT $most}) q ", unlocked!(), " LIMIT $most");

    fn outlook(format: u32) -> Outlook = "SELECT
        (SELECT min((SELECT due_at FROM ps_timers WHERE priority = levels.column1 ORDER BY due_at LIMIT 1)) FROM (VALUES (0), (1), (2)) levels),
        (SELECT min(grant_at) FROM (SELECT grant_at FROM ps_limits UNION ALL
             SELECT (SELECT grant_at FROM ps_limit_keys WHERE priority = levels.column1 AND grant_at IS NOT NULL ORDER BY grant_at LIMIT 1)
             FROM (VALUES (0), (1), (2)) levels) grants),
        (SELECT coalesce(max(revision), 0) FROM ps_flows),
        EXISTS (SELECT 1 FROM ps_broadcasts) OR EXISTS (SELECT 1 FROM ps_events WHERE routed_by < $format),
        EXISTS (SELECT 1 FROM ps_runners)";
}
