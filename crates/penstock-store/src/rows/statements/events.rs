//! Events, subscriptions, broadcasts and inboxes.

use uuid::Uuid;

use super::Seq;
use crate::rows::{Guard, fields, statements};
use crate::{Micros, Priority, Topic};

fields! {
    struct StoredEvent {
        number: i64,
        is_published: bool,
        json: String,
    }

    struct PartlyRouted {
        number: i64,
        routed_to: Vec<u8>,
        last_pattern: i64,
        received_at: Micros,
        source: String,
        id: String,
        kind: String,
        json: String,
        raw: Option<Vec<u8>>,
        audience: Option<String>,
    }

    struct Subscription {
        topic: Topic,
        priority: Priority,
        /// The latest event when it was made.
        since: i64,
    }

    struct WaitingMessage {
        position: i64,
        number: i64,
        at: Micros,
        is_direct: bool,
        /// `None` if its event is large.
        json: Option<String>,
        raw: Option<Vec<u8>>,
    }

    /// An event on its way to the listeners of one topic and level.
    struct Broadcast {
        topic: Topic,
        priority: Priority,
        event: i64,
        /// It is for the subscriptions that are older than this event.
        horizon: i64,
        at: Micros,
        /// The last instance that it has been delivered to.
        reached: Seq,
    }
}

statements! {
    /// The lock keeps a purge from removing it meanwhile.
    fn find(source: &str, id: &str) -> StoredEvent = "SELECT seq, is_published, event FROM ps_events
        WHERE {sha256(id) = sha256($id) AND sha256(source) = sha256($source) FOR KEY SHARE^id = $id AND source = $source}";
    fn new_numbers(count: usize) -> i64 = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $count)
        SELECT {nextval('ps_event_numbers')^n + coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'ps_events'), 0)} FROM numbers";
    /// It fails if another transaction has just stored the same event.
    fn insert(number: i64, source: &str, id: &str, kind: &str, json: &str, raw: Option<&[u8]>, audience: Option<&str>,
              is_published: bool, now: Micros) -> Guard =
        "INSERT INTO ps_events (seq, source, id, type, event, raw, audience, is_published, received_at, kept_from)
         VALUES ($number, $source, $id, $kind, $json, $raw, @audience, $is_published, $now, $now) ON CONFLICT DO NOTHING";
    fn audience(number: i64) -> Option<String> = "SELECT audience FROM ps_events WHERE seq = $number";
    fn mark_published(number: i64) -> Guard = "UPDATE ps_events SET is_published = true WHERE seq = $number AND NOT is_published";
    fn set_routed_by(number: i64, format: Option<u32>, topics: Option<&[u8]>, last_pattern: i64) -> () =
        "UPDATE ps_events SET routed_by = $format, routed_to = $topics, last_pattern = $last_pattern WHERE seq = $number";
    /// Those that only hosts of earlier formats have routed.
    fn lock_partly_routed(format: u32, most: usize) -> PartlyRouted =
        "SELECT seq, routed_to, last_pattern, received_at, source, id, type, event, raw, audience FROM ps_events {^INDEXED BY ps_events_partly_routed}
         WHERE routed_by < $format ORDER BY routed_by, seq LIMIT $most {FOR NO KEY UPDATE SKIP LOCKED}";
    fn patterns(after: i64) -> (i64, String, u32, Option<String>) =
        "SELECT id, pattern, format, (SELECT flow FROM ps_definitions d WHERE d.id = p.definition AND confined_to IS NOT NULL)
         FROM ps_patterns p WHERE id > $after ORDER BY id";
    fn retain(topic: Topic, event: i64) -> () = "INSERT INTO ps_topics (topic, event) VALUES ($topic, $event) ON CONFLICT DO NOTHING";
    /// Those that the instance has not had, each with the time at which it came.
    fn retained(topic: Topic, after: i64, seq: Seq, most: usize) -> (i64, Option<Micros>) =
        "SELECT t.event, (SELECT received_at FROM ps_events WHERE seq = t.event) FROM ps_topics t
         WHERE {(topic, event) > ($topic, $after) AND topic <= $topic^topic = $topic AND event > $after}
           AND NOT EXISTS (SELECT 1 FROM ps_inbox m WHERE m.instance = $seq AND m.event = t.event {OFFSET 0}) ORDER BY topic, event LIMIT $most";

    fn subscriptions(seq: Seq) -> Subscription =
        "SELECT topic, priority, since FROM ps_subscriptions WHERE instance {+ 0} = $seq";
    fn subscribe(seq: Seq, subscription: &Subscription) -> () =
        "INSERT INTO ps_subscriptions (instance, topic, priority, since) VALUES (#seq, $topic, $priority, $since)";
    fn unsubscribe(seq: Seq, topic: Topic, priority: Priority) -> () =
        "DELETE FROM ps_subscriptions WHERE topic = $topic AND priority = $priority AND instance = $seq";
    fn listeners(topic: Topic, priority: Priority, after: Seq, most: usize) -> Seq =
        "SELECT instance FROM ps_subscriptions WHERE topic = $topic AND priority = $priority AND instance > $after ORDER BY instance LIMIT $most";

    fn add_broadcast(broadcast: &Broadcast) -> () =
        "INSERT INTO ps_broadcasts (topic, priority, event, horizon, at, reached) VALUES ($topic, $priority, $event, $horizon, $at, $reached)";
    fn oldest_broadcasts(priority: Priority, most: usize) -> (i64, Broadcast) =
        "SELECT seq, topic, priority, event, horizon, at, reached FROM ps_broadcasts WHERE priority {+ 0} = $priority ORDER BY seq {+ 0} LIMIT $most";
    fn has_broadcasts(topic: Topic, priority: Priority) -> bool =
        "SELECT EXISTS (SELECT 1 FROM ps_broadcasts WHERE topic = $topic AND priority = $priority)";
    /// Those of events before `before` that have yet to reach the instance `seq`.
    fn unfinished_broadcasts(topic: Topic, priority: Priority, before: i64, seq: Seq) -> Broadcast =
        "SELECT topic, priority, event, horizon, at, reached FROM ps_broadcasts
         WHERE topic = $topic AND priority = $priority AND event < $before AND reached < $seq ORDER BY event";
    fn advance_broadcast(number: i64, reached: Seq) -> () = "UPDATE ps_broadcasts SET reached = $reached WHERE seq = $number";
    fn delete_broadcast(number: i64) -> () = "DELETE FROM ps_broadcasts WHERE seq = $number";

    /// Gives the message's position, unless the instance has had this event.
    fn deliver(seq: Seq, event: i64, is_direct: bool, is_late: bool, at: Micros) -> i64 =
        "INSERT INTO ps_inbox (instance, event, is_direct, is_late, at) VALUES ($seq, $event, $is_direct, $is_late, $at)
         ON CONFLICT DO NOTHING RETURNING position";
    fn mark_start(seq: Seq, event: i64, at: Micros) -> () = "INSERT INTO ps_inbox (instance, event, is_direct, is_consumed, is_start, at)
        SELECT $seq, seq, false, true, true, $at FROM ps_events WHERE seq = $event";
    fn position(seq: Seq, event: i64) -> i64 = "SELECT position FROM ps_inbox WHERE instance = $seq AND event = $event";
    fn count_waiting(seq: Seq, most: usize) -> usize = "SELECT count(*) FROM (
        SELECT 1 FROM ps_inbox {^INDEXED BY ps_inbox_waiting} WHERE instance = $seq AND NOT is_consumed LIMIT $most) waiting";
    fn newest_waiting(seq: Seq) -> i64 =
        "SELECT position FROM ps_inbox {^INDEXED BY ps_inbox_waiting} WHERE instance = $seq AND NOT is_consumed ORDER BY position DESC LIMIT 1";
    fn first_waiting(seq: Seq, most: usize, most_bytes: usize) -> WaitingMessage = "SELECT position, m.event, at, is_direct, e.event, e.raw
        FROM (SELECT position, at, is_direct, event FROM ps_inbox {^INDEXED BY ps_inbox_waiting}
              WHERE instance = $seq AND NOT is_consumed ORDER BY position LIMIT $most) m
        LEFT JOIN ps_events e ON e.seq = m.event AND octet_length(e.event) + coalesce(octet_length(e.raw), 0) <= $most_bytes
        ORDER BY position";
    /// Each with its event, when it came, and whether it was sent directly. It leaves out what `sender` has sent directly.
    fn waiting_except_from(seq: Seq, sender: &str) -> (i64, Micros, bool) = "SELECT event, at, is_direct
        FROM ps_inbox m {^INDEXED BY ps_inbox_waiting} WHERE instance = $seq AND NOT is_consumed
          AND NOT (is_direct AND (SELECT source FROM ps_events e WHERE e.seq = m.event) = $sender) ORDER BY position";
    fn consume(seq: Seq, position: i64) -> () =
        "UPDATE ps_inbox SET is_consumed = true WHERE instance = $seq AND NOT is_consumed AND position = $position";
    fn decline(seq: Seq, position: i64) -> () = "DELETE FROM ps_inbox WHERE instance = $seq AND NOT is_consumed AND position = $position";
    fn drop_waiting(seq: Seq) -> () = "UPDATE ps_inbox SET is_consumed = true, is_dropped = true WHERE instance = $seq AND NOT is_consumed";
    /// For an instance that is deleted, whose number may be used again. The messages go when their events do.
    fn detach_inbox(seq: Seq, id: Uuid, flow: &str) -> () = "UPDATE ps_inbox
        SET instance = -position, deleted_id = $id, deleted_flow = @flow, is_dropped = is_dropped OR NOT is_consumed, is_consumed = true
        WHERE instance = #seq";
}
