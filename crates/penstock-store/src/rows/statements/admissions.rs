//! What keeps instances from the queue, and the aliases of starts.

use std::sync::Arc;

use uuid::Uuid;

use super::Seq;
use crate::rows::{fields, statements};
use crate::{Digest, Micros, OnConflict, Priority};

fields! {
    struct AdmissionRow {
        on_conflict: OnConflict,
        start_at: Option<Micros>,
        debounce: Option<Arc<str>>,
        latest_at: Option<Micros>,
        singleton: Option<Arc<str>>,
        /// While it is in the line of its singleton key.
        place: Option<i64>,
    }

    /// An instance in the line of a singleton key.
    struct Member {
        id: Uuid,
        place: i64,
        priority: Priority,
        on_conflict: OnConflict,
    }
}

macro_rules! members {
    ($rest:literal) => {
        concat!(
            "SELECT (SELECT id FROM ps_instances WHERE seq = a.instance), place, priority, on_conflict
             FROM ps_admissions a {^INDEXED BY ps_admissions_in_order} WHERE singleton = $key AND place IS NOT NULL ",
            $rest
        )
    };
}

statements! {
    fn insert(seq: Seq, admission: &AdmissionRow, priority: Priority) -> () =
        "INSERT INTO ps_admissions (instance, on_conflict, start_at, debounce, latest_at, singleton, place, priority)
         VALUES (#seq, $on_conflict, $start_at, $debounce, $latest_at, $singleton, $place, $priority)";
    fn delete(seq: Seq) -> () = "DELETE FROM ps_admissions WHERE instance = #seq";
    fn debounced(key: &str, now: Micros) -> Uuid = "SELECT (SELECT id FROM ps_instances WHERE seq = a.instance)
        FROM ps_admissions a WHERE debounce = $key AND start_at > $now ORDER BY start_at DESC LIMIT 1";
    fn first_member(key: &str) -> Member = members!("ORDER BY place LIMIT 1");
    fn last_member_before(key: &str, end: i64) -> Member = members!("AND place < $end ORDER BY place DESC LIMIT 1");
    fn uncancelled_before(key: &str, end: i64, most: usize) -> Member = members!("AND place < $end
        AND NOT coalesce((SELECT cancelling FROM ps_checkpoints WHERE instance = a.instance), false)
        AND NOT coalesce((SELECT stop > 0 FROM ps_pending_commands WHERE instance = a.instance), false) ORDER BY place LIMIT $most");
    fn highest_level(key: &str) -> Priority = "SELECT priority FROM ps_admissions {^INDEXED BY ps_admissions_by_level}
        WHERE singleton {|| ''} = $key AND place {+ 0} IS NOT NULL ORDER BY priority LIMIT 1";

    fn alias(name: &str) -> Uuid = "SELECT instance FROM ps_aliases a
        WHERE name = $name AND (input IS NULL OR EXISTS (SELECT 1 FROM ps_instances WHERE id = a.instance {OFFSET 0}))";
    fn put_alias(name: &str, instance: Uuid, input: Option<Digest>, kept_from: Micros) -> () =
        "INSERT INTO ps_aliases (name, instance, input, kept_from) VALUES ($name, $instance, $input, $kept_from)
         ON CONFLICT (name) DO UPDATE SET instance = excluded.instance, input = excluded.input, kept_from = excluded.kept_from";
    fn delete_aliases_of(instance: Uuid) -> () = "DELETE FROM ps_aliases WHERE instance = $instance";
    /// Each with whether its instance is still stored.
    fn lock_old_aliases(before: Micros, most: usize) -> (String, bool) =
        "SELECT name, EXISTS (SELECT 1 FROM ps_instances WHERE id = a.instance {OFFSET 0}) FROM ps_aliases a
         WHERE kept_from < $before ORDER BY kept_from LIMIT $most {FOR UPDATE SKIP LOCKED}";
    fn keep_alias(name: &str, now: Micros) -> () = "UPDATE ps_aliases SET kept_from = $now WHERE name = $name";
    fn delete_alias(name: &str) -> () = "DELETE FROM ps_aliases WHERE name = $name";
}
