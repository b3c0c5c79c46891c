//! Runners, and the attempts that wait for them or that they have.

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

use super::Seq;
use super::limits::LimitRow;
use super::queue::unlocked;
use crate::rows::{fields, statements};
use crate::{AttemptStatus, Exchange, Micros, Priority};

fields! {
    /// A row of `ps_attempts`, less what only its runner needs.
    struct AttemptRow {
        number: u64,
        status: AttemptStatus,
        priority: Priority,
        place: i64,
        runner: Option<Arc<str>>,
        sequence: i64,
        secret: Option<Uuid>,
        crashes: u32,
        is_stopping: bool,
        stops_at: Option<Micros>,
        stops_on_cancel: bool,
        /// Only for a flow as code: the length of its journal.
        journal: Option<u64>,
        saved: u64,
        is_yielding: bool,
        /// When it was made, or a flow as code last joined its line.
        asked_at: Micros,
        pool: Arc<str>,
        function: Arc<str>,
        limit_name: Option<Arc<str>>,
        namespace: Arc<str>,
        is_confined: bool,
        span: Option<u64>,
        /// When it was last handed out.
        given_at: Micros,
    }

    /// An attempt that a runner has.
    struct Lent {
        instance: Seq,
        number: u64,
        secret: Uuid,
        sequence: i64,
        priority: Priority,
        crashes: u32,
        is_stopping: bool,
        stops_at: Option<Micros>,
        journal: Option<u64>,
        is_yielding: bool,
    }

    struct CallRow {
        task: Arc<str>,
        idempotency_key: String,
        try_number: u32,
        input: Option<String>,
        progress: Option<String>,
        hides_secret: bool,
    }
}

/// The waiting attempts that agree in these are a line. A runner can take all of a line's attempts, or none.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct LineKey {
    pub pool: Arc<str>,
    pub limit: Option<Arc<str>>,
    pub priority: Priority,
    pub is_suspect: bool,
    pub namespace: Arc<str>,
    pub is_confined: bool,
    pub function: Arc<str>,
}

/// The pool comes first, so that its lines are side by side in the index.
impl fmt::Display for LineKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pool, limit, priority, is_suspect, namespace, is_confined, function } = self;
        let (limit, suspect, confined) =
            (limit.as_deref().unwrap_or_default(), u8::from(*is_suspect), u8::from(*is_confined));
        write!(f, "{pool} {limit} {priority} {suspect} {namespace} {confined} {function}")
    }
}

impl LineKey {
    pub fn parse(text: &str) -> Option<Self> {
        let [pool, limit, priority, suspect, namespace, confined, function] = Vec::from_iter(text.splitn(7, ' '))[..]
        else {
            return None;
        };
        Some(Self {
            pool: pool.into(),
            limit: Some(limit).filter(|it| !it.is_empty()).map(Arc::from),
            priority: priority.parse().ok()?,
            is_suspect: suspect == "1",
            namespace: namespace.into(),
            is_confined: confined == "1",
            function: function.into(),
        })
    }

    pub fn is_offered_by(&self, runner: &Exchange) -> bool {
        self.pool == runner.pool
            && runner.functions.contains(&*self.function)
            && crate::serves(runner.namespaces.as_ref(), &self.namespace, self.is_confined)
    }

    /// The texts of a pool's lines lie between these two.
    pub fn bounds(pool: &str) -> [String; 2] {
        [format!("{pool} "), format!("{pool}!")]
    }
}

statements! {
    fn of_instance(seq: Seq) -> AttemptRow = "SELECT number, status, priority, place, runner, sequence, secret, crashes, is_stopping,
        stops_at, stops_on_cancel, journal, saved, is_yielding, asked_at, pool, function, limit_name, namespace, is_confined, span, given_at
        FROM ps_attempts WHERE instance = $seq";
    fn insert(seq: Seq, attempt: &AttemptRow, line: Option<&str>, fairness: Option<&str>,
              task: &str, idempotency_key: &str, try_number: u32, input: Option<&str>) -> () =
        "INSERT INTO ps_attempts (instance, number, status, priority, place, line, fairness, runner, sequence, secret, crashes, is_stopping,
             stops_at, stops_on_cancel, journal, saved, is_yielding, asked_at, pool, function, limit_name, namespace, is_confined, span, given_at,
             task, idempotency_key, try_number, input)
         VALUES (#seq, $number, $status, $priority, $place, $line, $fairness, $runner, $sequence, $secret, $crashes, $is_stopping,
             $stops_at, $stops_on_cancel, $journal, $saved, $is_yielding, $asked_at, $pool, $function, $limit_name, $namespace, $is_confined,
             $span, $given_at, $task, $idempotency_key, $try_number, $input)";
    fn update(seq: Seq, attempt: &AttemptRow, line: Option<&str>, fairness: Option<&str>) -> () =
        "UPDATE ps_attempts SET status = $status, priority = $priority, place = $place, line = $line, fairness = $fairness, runner = $runner,
             sequence = $sequence, secret = $secret, crashes = $crashes, is_stopping = $is_stopping, stops_at = $stops_at,
             stops_on_cancel = $stops_on_cancel, journal = $journal, saved = $saved, is_yielding = $is_yielding, asked_at = $asked_at, given_at = $given_at
         WHERE instance = #seq AND number = $number";
    fn forget_inputs(seq: Seq) -> () = "UPDATE ps_attempts SET input = NULL WHERE instance = $seq";
    fn delete(seq: Seq, number: u64) -> () = "DELETE FROM ps_attempts WHERE instance = #seq AND number = $number";
    fn delete_all(seq: Seq) -> () = "DELETE FROM ps_attempts WHERE instance = #seq";
    fn set_progress(seq: Seq, number: u64, progress: &str, hides_secret: bool) -> () =
        "UPDATE ps_attempts SET progress = $progress, hides_secret = $hides_secret WHERE instance = $seq AND number = $number";
    fn call(seq: Seq, number: u64) -> CallRow =
        "SELECT task, idempotency_key, try_number, input, progress, hides_secret FROM ps_attempts WHERE instance = $seq AND number = $number";

    /// It skips through the index from one line to the next.
    fn lines(after: &str, before: &str) -> String = "WITH RECURSIVE lines (name) AS (
            SELECT (SELECT line FROM ps_attempts WHERE line > $after ORDER BY line LIMIT 1)
            UNION ALL SELECT (SELECT line FROM ps_attempts WHERE line > name ORDER BY line LIMIT 1) FROM lines WHERE name < $before)
        SELECT name FROM lines WHERE name < $before";
    fn count_line(line: &str, most: usize) -> usize = "SELECT count(*) FROM (SELECT 1 FROM ps_attempts WHERE line = $line LIMIT $most) waiting";
    fn count_waiting_under(limit: &str, lowest: Priority, most: usize) -> usize =
        "SELECT count(*) FROM (SELECT 1 FROM ps_attempts WHERE limit_name = $limit AND priority <= $lowest AND status = 0 LIMIT $most) waiting";
    fn first_place(line: &str) -> i64 = "SELECT place FROM ps_attempts WHERE line = $line ORDER BY place LIMIT 1";
    fn last_place_of_key(line: &str, fairness: &str) -> i64 = "SELECT place {+ 0} FROM ps_attempts {^INDEXED BY ps_attempts_by_fairness}
        WHERE fairness = $fairness AND {sha256(line) = sha256($line)^line = $line} ORDER BY place {+ 0} DESC LIMIT 1";
    /// Locks the instances of the first attempts among `window`. Each comes with its place.
    fn lock_heads(line: &str, window: usize, most: usize) -> (i64, Seq, u64) = concat!(
        "SELECT q.place, q.instance, q.number FROM (SELECT place, instance, number FROM ps_attempts WHERE line = $line
         ORDER BY place, instance {+ 0}, number {+ 0} LIMIT $window) q ", unlocked!(), " LIMIT $most");
    /// A limit as it holds for handing out. Its concurrency is left out, since each attempt has its permit.
    fn limit(name: &str) -> LimitRow =
        "SELECT is_paused, CAST(NULL AS bigint), rate_count, rate_per, configured, handed_out_to, debts, grant_at FROM ps_limits WHERE name = @name";
    fn set_pace(name: &str, paced_to: Micros) -> () = "UPDATE ps_limits SET handed_out_to = $paced_to WHERE name = @name";

    fn lent_to(key: &str) -> Lent =
        "SELECT instance, number, secret, sequence, priority, crashes, is_stopping, stops_at, journal, is_yielding
         FROM ps_attempts WHERE runner = $key";
    /// Its last `sequence`, and what it keeps between hand-outs.
    fn runner(key: &str) -> (i64, String) = "SELECT sequence, hand_out FROM ps_runners WHERE key = $key";
    fn put_runner(key: &str, functions: &str, slots: usize, stopping: usize, lease: Micros, sequence: i64, hand_out: &str, now: Micros) -> () =
        "INSERT INTO ps_runners (key, functions, slots, stopping, lease, sequence, hand_out, seen_at)
         VALUES ($key, $functions, $slots, $stopping, $lease, $sequence, $hand_out, $now)
         ON CONFLICT (key) DO UPDATE SET functions = excluded.functions, slots = excluded.slots, stopping = excluded.stopping, lease = excluded.lease,
             sequence = excluded.sequence, hand_out = excluded.hand_out, seen_at = excluded.seen_at";
    fn delete_runner(key: &str) -> () = "DELETE FROM ps_runners WHERE key = $key";
}
