//! What is past its time.

use uuid::Uuid;

use super::Seq;
use crate::Micros;
use crate::rows::{fields, statements};

fields! {
    /// What still refers to an event.
    struct EventUse {
        /// It is kept under a topic, for a later subscription.
        is_retained: bool,
        /// It waits in an inbox, or is being broadcast.
        is_awaited: bool,
        messages: usize,
    }
}

statements! {
    fn old_outcomes(before: Micros, most: usize) -> Uuid = "SELECT id FROM ps_outcomes WHERE finished_at < $before ORDER BY finished_at LIMIT $most";
    fn delete_outcome(id: Uuid) -> () = "DELETE FROM ps_outcomes WHERE id = $id";
    fn lock_ended(has_faulted: bool, before: Micros, most: usize) -> (Seq, Uuid, String) =
        "SELECT seq, id, flow FROM ps_instances {^INDEXED BY ps_instances_by_end}
        WHERE CAST(status = 5 AS int) = CAST($has_faulted AS int) AND finished_at < $before ORDER BY finished_at LIMIT $most {FOR UPDATE SKIP LOCKED}";
    fn count_history(seq: Seq, most: usize) -> usize =
        "SELECT count(*) FROM (SELECT 1 FROM ps_history WHERE instance = $seq LIMIT $most) pieces";
    fn delete_checkpoint(seq: Seq) -> () = "DELETE FROM ps_checkpoints WHERE instance = #seq";
    fn delete_subscriptions(seq: Seq) -> () = "DELETE FROM ps_subscriptions WHERE instance {+ 0} = #seq";

    fn lock_old_events(before: Micros, most: usize) -> i64 =
        "SELECT seq FROM ps_events WHERE kept_from < $before ORDER BY kept_from LIMIT $most {FOR UPDATE SKIP LOCKED}";
    /// The earliest events after which a pending start, and a live instance, may ask for others.
    fn look_backs() -> (Option<i64>, Option<i64>) = "SELECT
        (SELECT event FROM ps_pending_triggers WHERE event IS NOT NULL ORDER BY event LIMIT 1),
        (SELECT after_event FROM ps_instances {^INDEXED BY ps_instances_looking_back}
         WHERE looks_back AND status NOT IN (4, 6) ORDER BY after_event LIMIT 1)";
    fn event_use(event: i64, most: usize) -> EventUse = "SELECT
        EXISTS (SELECT 1 FROM ps_topics WHERE event {+ 0} = $event {OFFSET 0}),
        EXISTS (SELECT 1 FROM ps_inbox WHERE event {+ 0} = $event AND is_consumed{::int} = 0 {OFFSET 0})
            OR EXISTS (SELECT 1 FROM ps_broadcasts WHERE event = $event {OFFSET 0})
            OR EXISTS (SELECT 1 FROM ps_events e WHERE seq = $event AND routed_by IS NOT NULL
                       AND EXISTS (SELECT 1 FROM ps_patterns WHERE format > e.routed_by {OFFSET 0})),
        (SELECT count(*) FROM (SELECT 1 FROM ps_inbox WHERE event {+ 0} = $event LIMIT $most) messages)";
    fn delete_topics(event: i64) -> () = "DELETE FROM ps_topics WHERE event {+ 0} = $event";
    fn keep_event(event: i64, now: Micros) -> () = "UPDATE ps_events SET kept_from = $now WHERE seq = $event";
    fn delete_messages(event: i64, most: usize) -> () = "DELETE FROM ps_inbox
        WHERE {ctid = ANY (ARRAY(SELECT ctid^position IN (SELECT position} FROM ps_inbox WHERE event {+ 0} = $event LIMIT $most){)}";
    fn delete_event(event: i64) -> () = "DELETE FROM ps_events WHERE seq = $event";
}
