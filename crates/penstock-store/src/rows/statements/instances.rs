//! An instance's own rows.

use std::sync::Arc;

use uuid::Uuid;

use super::Seq;
use super::admissions::AdmissionRow;
use super::queue::{QueueEntry, meets};
use crate::rows::{Guard, fields, statements};
use crate::{Digest, HostId, Micros, Priority, Status, Stop};

fields! {
    /// What is fixed when an instance is created. Only a migration, or a debounced start that it stands for, changes any of it.
    struct Identity {
        seq: Seq,
        id: Uuid,
        definition: i64,
        needs: i64,
        flow: Arc<str>,
        key: Option<Arc<str>>,
        fairness: Option<Arc<str>>,
        fairness_weight: Option<u16>,
        parent: Option<Uuid>,
        created_at: Micros,
        /// It may take the events after this one.
        after_event: i64,
        is_quiet: bool,
        is_exclusive: bool,
        trace: Option<Arc<str>>,
    }

    /// The columns of `ps_instances` that change.
    struct Progress {
        status: Status,
        priority: Priority,
        preemptions: i64,
        started_at: Option<Micros>,
        finished_at: Option<Micros>,
        is_awaited: bool,
        is_replaced: bool,
        has_reported_fault: bool,
        origin: Option<Arc<str>>,
        retried_at: Option<Micros>,
    }

    /// A row of `ps_checkpoints`, less its snapshot.
    #[derive(Default)]
    struct Run {
        revision: u64,
        version: i64,
        owner: Option<HostId>,
        crashes: i64,
        recorded: usize,
        wake_at: Option<Micros>,
        inbox_seen: i64,
        catches: bool,
        cancelling: bool,
        /// The text of its snapshot's [`crate::Tasks`].
        tasks: Option<Arc<str>>,
        /// The migration that its host, or its next, is to carry out.
        migration: Option<Arc<str>>,
        open_spans: Option<Vec<u8>>,
    }

    /// What tells one state of a checkpoint's row from another.
    struct Stamp {
        old_revision: u64,
        old_version: i64,
        old_owner: Option<HostId>,
    }

    struct InstanceRow {
        identity: Identity,
        progress: Progress,
        run: Option<Run>,
        queued: Option<QueueEntry>,
        admission: Option<AdmissionRow>,
        timer: Option<Micros>,
        pending_stop: Option<Stop>,
        newest_message: i64,
        is_last_run: bool,
        has_permits: bool,
        has_subscriptions: bool,
        has_attempts: bool,
    }

    /// What the store has that bears on a start.
    struct StartTarget {
        definition: i64,
        needs: i64,
        flow: Arc<str>,
        /// The instance that has its key or its id.
        existing: Option<Uuid>,
    }

    /// What a host needs of an instance beside its record.
    struct Body {
        digest: Digest,
        input: String,
        snapshot: Option<Vec<u8>>,
        depth: u16,
    }
}

impl Run {
    pub fn stamp(&self) -> Stamp {
        Stamp { old_revision: self.revision, old_version: self.version, old_owner: self.owner }
    }
}

macro_rules! instance_where {
    ($condition:literal) => {
        concat!(
            "SELECT i.seq, i.id, i.definition, coalesce(i.own_needs, (SELECT needs FROM ps_definitions d WHERE d.id = i.definition)), i.flow, i.key,
                    i.fairness, i.fairness_weight, i.parent, i.created_at, i.after_event, i.is_quiet, i.is_exclusive, i.trace,
                    i.status, i.priority, i.preemptions, i.started_at, i.finished_at, i.is_awaited, i.is_replaced,
                    i.has_reported_fault, i.origin, i.retried_at,
                    c.revision, c.version, c.owner, c.crashes, c.recorded, c.wake_at, c.inbox_seen, c.catches, c.cancelling, c.tasks, c.migration,
                    c.open_spans,
                    q.home, q.priority, q.line, q.place, q.queued_at, q.is_child,
                    a.on_conflict, a.start_at, a.debounce, a.latest_at, a.singleton, a.place,
                    (SELECT due_at FROM ps_timers WHERE instance = i.seq),
                    (SELECT stop FROM ps_pending_commands WHERE instance = i.seq),
                    coalesce((SELECT position FROM ps_inbox {^INDEXED BY ps_inbox_waiting}
                              WHERE instance = i.seq AND NOT is_consumed ORDER BY position DESC LIMIT 1), 0),
                    EXISTS (SELECT 1 FROM ps_schedules WHERE running = i.id {OFFSET 0}),
                    EXISTS (SELECT 1 FROM ps_permits WHERE instance = i.seq {OFFSET 0}),
                    EXISTS (SELECT 1 FROM ps_subscriptions WHERE instance {+ 0} = i.seq {OFFSET 0}),
                    EXISTS (SELECT 1 FROM ps_attempts WHERE instance = i.seq {OFFSET 0})
             FROM ps_instances i
             LEFT JOIN {LATERAL (SELECT * FROM ps_checkpoints WHERE instance = i.seq LIMIT 1) c ON true^ps_checkpoints c ON c.instance = i.seq}
             LEFT JOIN {LATERAL (SELECT * FROM ps_queue WHERE instance = i.seq LIMIT 1) q ON true^ps_queue q ON q.instance = i.seq}
             LEFT JOIN {LATERAL (SELECT * FROM ps_admissions WHERE instance = i.seq LIMIT 1) a ON true^ps_admissions a ON a.instance = i.seq}
             WHERE ",
            $condition
        )
    };
}

/// Every write of a checkpoint's row is a guard, since the host may know the row only from its own last write.
macro_rules! update_run {
    ($more:literal) => {
        concat!(
            "UPDATE ps_checkpoints SET revision = $revision, version = $version, crashes = $crashes, recorded = $recorded,
                 wake_at = $wake_at, inbox_seen = $inbox_seen, catches = $catches, cancelling = $cancelling, tasks = $tasks,
                 migration = $migration, open_spans = $open_spans,
                 snapshot = coalesce($snapshot, snapshot), waiting_for = coalesce($waiting_for, waiting_for)",
            $more,
            " WHERE instance = #seq AND revision = $old_revision AND version = $old_version AND owner IS NOT DISTINCT FROM $old_owner"
        )
    };
}

statements! {
    fn by_id(id: Uuid) -> InstanceRow = instance_where!("i.id = $id");
    fn by_seq(seq: Seq) -> InstanceRow = instance_where!("i.seq = $seq");
    fn outcome(seq: Seq) -> Option<String> = "SELECT outcome FROM ps_instances WHERE seq = $seq";
    fn body(seq: Seq) -> Body = "SELECT (SELECT digest FROM ps_definitions d WHERE d.id = i.definition),
            (SELECT input FROM ps_inputs WHERE instance = seq), (SELECT snapshot FROM ps_checkpoints WHERE instance = seq), depth
        FROM ps_instances i WHERE seq = $seq";
    fn parts(seq: Seq) -> (u64, Vec<u8>) = "SELECT number, part FROM ps_parts WHERE instance = $seq ORDER BY number";
    fn awaited_children(parent: Uuid) -> Seq = "SELECT seq FROM ps_instances WHERE parent = $parent AND is_awaited";
    /// Whether it or an awaited child, at any depth, has a handler for a cancel, or an unread message of this kind.
    fn family_has_cleanup(seq: Seq, kind: &str, source: &str) -> bool = "WITH RECURSIVE family (seq, id) AS (
            SELECT seq, id FROM ps_instances WHERE seq = $seq
            UNION ALL SELECT c.seq, c.id FROM family f CROSS JOIN
                {LATERAL (SELECT seq, id FROM ps_instances WHERE parent = f.id AND is_awaited OFFSET 0) c^ps_instances c WHERE c.parent = f.id AND c.is_awaited})
        SELECT EXISTS (SELECT 1 FROM family f WHERE (SELECT catches OR EXISTS (
                SELECT 1 FROM ps_inbox m {^INDEXED BY ps_inbox_waiting} WHERE m.instance = f.seq AND NOT is_consumed AND is_direct
                   AND (SELECT type = $kind AND source = $source FROM ps_events e WHERE e.seq = m.event) {OFFSET 0})
            FROM ps_checkpoints WHERE instance = f.seq))";
    fn faulted_with_seed(seed: Uuid) -> Seq =
        "SELECT seq FROM ps_instances {^INDEXED BY ps_instances_replaceable} WHERE key_seed = $seed AND status {+ 0} = 5
         UNION ALL SELECT seq FROM ps_instances WHERE id = $seed AND status + 0 = 5";
    fn free_with_needs_met(id: Uuid, host: HostId) -> Seq = concat!(
        "SELECT seq FROM ps_instances i WHERE id = $id AND status + 0 IN (0, 2)
            AND (SELECT owner FROM ps_checkpoints WHERE instance = seq) IS NULL
            AND (SELECT ", meets!("coalesce(i.own_needs, (SELECT needs FROM ps_definitions d WHERE d.id = i.definition))"), " FROM ps_hosts h WHERE h.id = $host)");

    fn start_target(digest: Digest, id: Uuid, key: Option<&str>) -> StartTarget = "SELECT d.id, d.needs, d.flow, coalesce(
            (SELECT id FROM ps_instances WHERE key = $key AND flow {|| ''} = d.flow), (SELECT id FROM ps_instances WHERE id = $id),
            (SELECT id FROM ps_instances WHERE id =
                (SELECT instance FROM ps_aliases WHERE name = {convert_to(d.flow || ' ', 'UTF8')^d.flow || ' '} || $key)))
        FROM ps_definitions d WHERE digest = $digest AND NOT is_unused";
    fn new_numbers(count: usize) -> Seq = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $count)
        SELECT {nextval('ps_instance_numbers')^n + (SELECT coalesce(max(seq), 0) FROM ps_instances)} FROM numbers";
    /// It fails if another transaction has just taken its key.
    fn insert(identity: &Identity, progress: &Progress, tasks: &str, depth: u16, labels: Option<&str>, looks_back: bool,
              key_seed: Option<Uuid>, halts: Option<&str>, outcome: Option<&str>) -> Guard =
        "INSERT INTO ps_instances (seq, id, definition, flow, key, fairness, fairness_weight, parent, created_at, after_event, is_quiet, is_exclusive,
             status, priority, preemptions, started_at, finished_at, is_awaited, is_replaced, has_reported_fault, origin,
             tasks, depth, labels, trace, looks_back, key_seed, halts, outcome)
         VALUES (#seq, $id, $definition, @flow, $key, $fairness, $fairness_weight, $parent, $created_at, $after_event, $is_quiet, $is_exclusive,
             $status, $priority, $preemptions, $started_at, $finished_at, $is_awaited, $is_replaced, $has_reported_fault, $origin,
             $tasks, $depth, $labels, @trace, $looks_back, $key_seed, @halts, $outcome) ON CONFLICT DO NOTHING";
    fn add_input(seq: Seq, input: &str) -> () = "INSERT INTO ps_inputs (instance, input) VALUES (#seq, $input)";
    fn replace_start(identity: &Identity, labels: Option<&str>) -> () =
        "UPDATE ps_instances SET fairness = $fairness, fairness_weight = $fairness_weight, labels = $labels, trace = @trace WHERE seq = $seq";
    fn add_label(seq: Seq, name: &str, value: &str) -> () = "INSERT INTO ps_labels (instance, name, value) VALUES (#seq, $name, $value)";
    fn label_named(seq: Seq, name: &str) -> String = "SELECT value FROM ps_labels WHERE instance {+ 0} = $seq AND name || '' = $name";
    fn labels(seq: Seq) -> Option<String> = "SELECT labels FROM ps_instances WHERE seq = $seq";
    fn version_and_labels(seq: Seq) -> (String, Option<String>) =
        "SELECT (SELECT version FROM ps_definitions d WHERE d.id = definition), labels FROM ps_instances WHERE seq = $seq";
    fn set_labels(seq: Seq, labels: Option<&str>) -> () = "UPDATE ps_instances SET labels = $labels WHERE seq = #seq";
    fn delete_label(seq: Seq, name: &str, value: &str) -> () = "DELETE FROM ps_labels WHERE name = $name AND value = $value AND instance = $seq";
    fn delete_label_named(seq: Seq, name: &str) -> () = "DELETE FROM ps_labels WHERE instance {+ 0} = #seq AND name || '' = $name";
    fn set_definition(seq: Seq, definition: i64, looks_back: bool) -> () =
        "UPDATE ps_instances SET definition = $definition, looks_back = $looks_back, own_needs = NULL WHERE seq = #seq";
    fn set_own_needs(seq: Seq, needs: i64) -> () = "UPDATE ps_instances SET own_needs = $needs WHERE seq = #seq";
    /// `halts` is added to those that it has.
    fn update(seq: Seq, progress: &Progress, tasks: &str, halts: Option<&str>, sets_outcome: bool, outcome: Option<&str>) -> () =
        "UPDATE ps_instances SET status = $status, priority = $priority, preemptions = $preemptions, started_at = $started_at,
             finished_at = $finished_at, is_awaited = $is_awaited, is_replaced = $is_replaced, has_reported_fault = $has_reported_fault,
             origin = $origin, retried_at = $retried_at, tasks = $tasks, halts = nullif(concat(halts, @halts), ''), outcome = CASE WHEN $sets_outcome THEN $outcome ELSE outcome END
         WHERE seq = #seq";
    fn delete(seq: Seq) -> () = "DELETE FROM ps_instances WHERE seq = #seq";
    fn delete_input(seq: Seq) -> () = "DELETE FROM ps_inputs WHERE instance = #seq";
    fn delete_labels(seq: Seq) -> () = "DELETE FROM ps_labels WHERE instance {+ 0} = #seq";

    fn insert_run(seq: Seq, run: &Run, snapshot: Option<&[u8]>, waiting_for: Option<&[u8]>) -> () =
        "INSERT INTO ps_checkpoints (instance, revision, version, owner, crashes, recorded, wake_at, inbox_seen, catches, cancelling, tasks, migration,
             open_spans, snapshot, waiting_for)
         VALUES (#seq, $revision, $version, $owner, $crashes, $recorded, $wake_at, $inbox_seen, $catches, $cancelling, $tasks, $migration,
             $open_spans, $snapshot, $waiting_for)";
    /// It leaves the owner out, since SQLite would write that index even for the same value.
    fn update_run(seq: Seq, old: &Stamp, run: &Run, snapshot: Option<&[u8]>, waiting_for: Option<&[u8]>) -> Guard =
        update_run!("");
    fn move_run(seq: Seq, old: &Stamp, run: &Run, snapshot: Option<&[u8]>, waiting_for: Option<&[u8]>) -> Guard =
        update_run!(", owner = $owner");
    fn delete_run(seq: Seq, old: &Stamp) -> Guard =
        "DELETE FROM ps_checkpoints WHERE instance = #seq AND revision = $old_revision AND version = $old_version AND owner IS NOT DISTINCT FROM $old_owner";

    fn put_part(seq: Seq, number: u64, part: &[u8]) -> () = "INSERT INTO ps_parts (instance, number, part) VALUES ($seq, $number, $part)
        ON CONFLICT (instance, number) DO UPDATE SET part = excluded.part";
    fn delete_part(seq: Seq, number: u64) -> () = "DELETE FROM ps_parts WHERE instance = $seq AND number = $number";
    fn delete_parts(seq: Seq) -> () = "DELETE FROM ps_parts WHERE instance = #seq";

    fn add_history(seq: Seq, revision: u64, upto: usize, entries: &[u8]) -> () =
        "INSERT INTO ps_history (instance, {position,} upto, entries) VALUES (#seq, {$revision,} $upto, $entries)";
    /// Of its oldest `most` pieces, deletes those that end within its first `bytes`.
    fn trim_history(seq: Seq, most: usize, bytes: usize) -> () = "DELETE FROM ps_history WHERE instance = $seq AND position <= (
        SELECT max(position) FROM (SELECT position, upto FROM ps_history WHERE instance = $seq ORDER BY position LIMIT $most) oldest
        WHERE upto <= $bytes)";
    fn delete_history(seq: Seq) -> () = "DELETE FROM ps_history WHERE instance = #seq";

    fn put_stop(seq: Seq, stop: Stop) -> () =
        "INSERT INTO ps_pending_commands (instance, stop) VALUES ($seq, $stop) ON CONFLICT (instance) DO UPDATE SET stop = excluded.stop";
    fn delete_stop(seq: Seq) -> () = "DELETE FROM ps_pending_commands WHERE instance = $seq";

    fn add_outcome(identity: &Identity, progress: &Progress, output: &str) -> () =
        "INSERT INTO ps_outcomes (id, definition, key, priority, preemptions, created_at, started_at, finished_at, outcome)
         VALUES ($id, $definition, $key, $priority, $preemptions, $created_at, $started_at, $finished_at, $output)";
    fn has_outcome(id: Uuid) -> bool = "SELECT EXISTS (SELECT 1 FROM ps_outcomes WHERE id = $id)";
}
