//! Locks, which only PostgreSQL needs. Each is held until the transaction ends.

use uuid::Uuid;

use super::Seq;
use crate::rows::statements;

/// Gives the instance if it was locked, and whether its checkpoint was too.
macro_rules! lock_instance {
    ($condition:literal, $skip:literal) => {
        concat!(
            "SELECT i.seq, c.instance IS NOT NULL FROM (SELECT seq FROM ps_instances WHERE ",
            $condition,
            " FOR NO KEY UPDATE ",
            $skip,
            ") i LEFT JOIN LATERAL (SELECT instance FROM ps_checkpoints WHERE instance = i.seq FOR NO KEY UPDATE ",
            $skip,
            ") c ON true"
        )
    };
}

statements! {
    /// The id of a table keeps the locks of one store apart from those of others in the same database.
    fn wait(key: i64, is_exclusive: bool) -> () = "SELECT CASE
        WHEN $is_exclusive THEN pg_advisory_xact_lock('ps_version'::regclass::oid::int, $key::int)
        ELSE pg_advisory_xact_lock_shared('ps_version'::regclass::oid::int, $key::int) END";
    fn attempt(key: i64, is_exclusive: bool) -> bool = "SELECT CASE
        WHEN $is_exclusive THEN pg_try_advisory_xact_lock('ps_version'::regclass::oid::int, $key::int)
        ELSE pg_try_advisory_xact_lock_shared('ps_version'::regclass::oid::int, $key::int) END";
    /// From now on, the transaction fails if it waits for a lock for more than a moment.
    fn stop_waiting() -> () = "SELECT set_config('lock_timeout', '10ms', true)";
    /// Ends this role's sessions that share the lock.
    fn end_sharers(key: i64) -> () = "SELECT pg_terminate_backend(pid) FROM pg_locks l
        WHERE locktype = 'advisory' AND mode = 'ShareLock' AND granted AND classid = 'ps_version'::regclass::oid AND objid = $key::oid
          AND objsubid = 2 AND pid <> pg_backend_pid()
          AND EXISTS (SELECT FROM pg_stat_activity a WHERE a.pid = l.pid AND usename = current_user AND datname = current_database())";
    fn wait_for_instance(id: Uuid) -> (Seq, bool) = lock_instance!("id = $id", "");
    fn attempt_instance(id: Uuid) -> (Seq, bool) = lock_instance!("id = $id", "SKIP LOCKED");
    fn attempt_instance_at(seq: Seq) -> (Seq, bool) = lock_instance!("seq = $seq", "SKIP LOCKED");
}
