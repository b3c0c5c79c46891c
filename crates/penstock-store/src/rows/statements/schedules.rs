//! Schedules, the topics that start flows, and pending triggers.

use uuid::Uuid;

use super::instances::Identity;
use crate::rows::{fields, statements};
use crate::{Digest, LifecycleEvent, Micros, Priority, Topic};

fields! {
    struct ScheduleRow {
        definition: i64,
        trigger: String,
        priority: Priority,
        rest: Option<Micros>,
        since: Micros,
        due_at: Option<Micros>,
        is_paused: bool,
        is_put_off: bool,
        running: Option<Uuid>,
        last_run: Option<Uuid>,
        last_at: Option<Micros>,
        skipped: i64,
    }
}

statements! {
    /// With the digest of its definition.
    fn get(flow: &str) -> (ScheduleRow, Digest) = "SELECT definition, trigger, priority, rest, since, due_at, is_paused, is_put_off,
            running, last_run, last_at, skipped, (SELECT digest FROM ps_definitions WHERE id = definition)
        FROM ps_schedules WHERE flow = @flow";
    fn put(flow: &str, schedule: &ScheduleRow) -> () =
        "INSERT INTO ps_schedules (flow, definition, trigger, priority, rest, since, due_at, is_paused, is_put_off, running, last_run, last_at, skipped)
         VALUES (@flow, $definition, $trigger, $priority, $rest, $since, $due_at, $is_paused, $is_put_off, $running, $last_run, $last_at, $skipped)
         ON CONFLICT (flow) DO UPDATE SET definition = excluded.definition, trigger = excluded.trigger, priority = excluded.priority,
             rest = excluded.rest, since = excluded.since, due_at = excluded.due_at, is_paused = excluded.is_paused,
             is_put_off = excluded.is_put_off, running = excluded.running, last_run = excluded.last_run, last_at = excluded.last_at,
             skipped = excluded.skipped";
    fn delete(flow: &str) -> () = "DELETE FROM ps_schedules WHERE flow = @flow";
    fn add_topic(flow: &str, topic: Topic) -> () = "INSERT INTO ps_triggers (topic, flow) VALUES ($topic, @flow) ON CONFLICT DO NOTHING";
    fn delete_topics(flow: &str) -> () = "DELETE FROM ps_triggers WHERE flow = @flow";
    /// The definition and level of each schedule that the topic starts, and that is not paused; its flow, and whether that is confined.
    fn started_by(topic: Topic) -> (i64, Priority, String, bool) = "SELECT s.definition, s.priority, s.flow,
            (SELECT confined_to IS NOT NULL FROM ps_definitions WHERE id = s.definition) FROM ps_triggers t CROSS JOIN
            {LATERAL (SELECT * FROM ps_schedules WHERE flow = t.flow LIMIT 1) s^ps_schedules s ON s.flow = t.flow}
        WHERE t.topic = $topic AND NOT s.is_paused";

    fn add_event_trigger(definition: i64, namespace: &str, priority: Priority, event: i64, unique_id: Option<&str>, json: &str,
                         raw: Option<&[u8]>, now: Micros) -> () =
        "INSERT INTO ps_pending_triggers (definition, namespace, priority, event, key, body, raw, at)
         VALUES ($definition, @namespace, $priority, $event, $unique_id, $json, $raw, $now)";
    fn level_of_pending_triggers(instance: Uuid) -> Priority = "SELECT priority FROM ps_pending_triggers WHERE instance = $instance LIMIT 1";
    fn add_lifecycle_trigger(instance: &Identity, namespace: &str, event: LifecycleEvent, priority: Priority, error: Option<&str>, at: Micros) -> () =
        "INSERT INTO ps_pending_triggers (definition, namespace, priority, lifecycle_event, instance, key, body, at)
         VALUES ($definition, @namespace, $priority, $event, $id, $key, $error, $at)";
    /// Gives the event that it was for.
    fn take_trigger(number: i64) -> Option<i64> = "DELETE FROM ps_pending_triggers WHERE number = $number RETURNING event";
    /// When a schedule is next due, and the highest level that has a pending trigger.
    fn next_job() -> (Option<Micros>, Option<Priority>) = "SELECT
        (SELECT min(due_at) FROM ps_schedules WHERE NOT is_paused AND NOT is_put_off), (SELECT min(priority) FROM ps_pending_triggers)";
}
