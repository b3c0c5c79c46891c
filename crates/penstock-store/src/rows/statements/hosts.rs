//! Hosts, their leases, and what they have yet to be told.

use uuid::Uuid;

use super::Seq;
use crate::rows::{Guard, fields, statements};
use crate::{HostId, Micros, Priority, Stop};

/// The database's clock. Every host of a SQLite file is on one machine.
macro_rules! clock {
    () => {
        "{ps_clock()^CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000}"
    };
}

/// No host could renew while the server was down, so each has a whole lease from its start.
macro_rules! lease_end {
    () => {
        "{greatest(expires_at, (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint + lease)^expires_at}"
    };
}

fields! {
    /// What most batches need to know of the store as a whole.
    struct Context {
        catalog: i64,
        /// The number of the latest event, even if that has been purged.
        last_event: i64,
        last_pattern: i64,
        /// A bit for each lifecycle event that some flow listens for.
        watched: i64,
        has_broadcasts: bool,
        /// Another host than the batch's has a lease.
        has_peers: bool,
    }

    struct Lease {
        host: HostId,
        duration: Micros,
        /// How much of it is left, by the database's clock.
        left: Micros,
    }

    struct StoredNotification {
        instance: Seq,
        kind: i64,
        version: i64,
    }

    /// An instance that a host holds.
    struct Held {
        id: Uuid,
        priority: Priority,
        stop: Option<Stop>,
    }
}

statements! {
    fn clock() -> Micros = concat!("SELECT ", clock!());
    fn context(host: Option<HostId>) -> Context = "SELECT
        (SELECT coalesce(max(revision), 0) FROM ps_flows),
        {(SELECT last_value * is_called::int FROM ps_event_numbers)^coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'ps_events'), 0)},
        (SELECT coalesce(max(id), 0) FROM ps_patterns),
        (SELECT coalesce(sum(1 << lifecycle_event), 0) FROM ps_watched),
        EXISTS (SELECT 1 FROM ps_broadcasts), EXISTS (SELECT 1 FROM ps_hosts WHERE id IS DISTINCT FROM $host)";
    /// `offers` is a JSON array.
    fn join(name: &str, version: &str, format: u32, offers: &str, workers: usize, lease: Micros, delegate_after: Micros, takes_oldest: bool,
            demotes: bool) -> HostId = concat!(
        "INSERT INTO ps_hosts (name, version, format, offers, workers, lease, delegate_after, takes_oldest, demotes, joined_at, expires_at)
         VALUES (@name, @version, $format, {ps_names(@offers)^$offers}, $workers, $lease, $delegate_after, $takes_oldest, $demotes, ",
         clock!(), ", $lease + ", clock!(), ") RETURNING id");
    fn remove(host: HostId) -> () = "DELETE FROM ps_hosts WHERE id = $host";
    /// A lease that has run out stands until another host ends it. A batch that was given up may not commit late.
    fn may_commit(host: HostId, batch: Option<i64>) -> bool =
        "SELECT {(settled >= $batch) IS NOT TRUE^true} FROM ps_hosts WHERE id = $host";
    /// The host may commit, and flows listen for just these lifecycle events.
    fn must_be_as_remembered(host: HostId, batch: Option<i64>, watched: i64) -> Guard = "SELECT 1 FROM ps_hosts
        WHERE id = $host {AND (settled >= $batch) IS NOT TRUE} AND (SELECT coalesce(sum(1 << lifecycle_event), 0) FROM ps_watched) = $watched";
    fn renew(host: HostId) -> () = concat!("UPDATE ps_hosts SET expires_at = lease + ", clock!(), " WHERE id = $host");
    fn leases() -> Lease = concat!("SELECT id, lease, ", lease_end!(), " - ", clock!(), " FROM ps_hosts ORDER BY id");
    fn held_by(host: HostId) -> Seq = "SELECT instance FROM ps_checkpoints WHERE owner = $host";

    /// Only on PostgreSQL, as is the next.
    fn mark_batch(host: HostId, batch: i64) -> () = "UPDATE ps_hosts SET last_batch = $batch WHERE id = $host";
    /// Gives the last batch that has committed.
    fn give_up_batch(host: HostId, batch: i64) -> i64 =
        "UPDATE ps_hosts SET settled = greatest(settled, $batch) WHERE id = $host RETURNING last_batch";

    fn add_notification(host: HostId, notification: &StoredNotification) -> () =
        "INSERT INTO ps_notifications (owner, instance, kind, version) VALUES ($host, $instance, $kind, $version) ON CONFLICT DO NOTHING";
    fn notifications(host: HostId, most: usize) -> (StoredNotification, Option<Held>) = "SELECT n.instance, n.kind, n.version,
            (SELECT id FROM ps_instances WHERE seq = n.instance AND (SELECT owner FROM ps_checkpoints WHERE instance = seq) = $host),
            (SELECT priority FROM ps_instances WHERE seq = n.instance), (SELECT stop FROM ps_pending_commands WHERE instance = n.instance)
        FROM ps_notifications n WHERE owner = $host ORDER BY n.instance, n.kind LIMIT $most";
    fn remove_notification(host: HostId, notification: &StoredNotification) -> () =
        "DELETE FROM ps_notifications WHERE owner = $host AND instance = $instance AND kind = $kind AND version = $version";
    fn remove_notifications(host: HostId) -> () = "DELETE FROM ps_notifications WHERE owner = $host";
    fn remove_notifications_about(seq: Seq) -> () = "DELETE FROM ps_notifications WHERE owner IN (SELECT id FROM ps_hosts) AND instance = $seq";
    fn pending_stops(host: HostId) -> Held =
        "SELECT (SELECT id FROM ps_instances WHERE seq = o.instance), (SELECT priority FROM ps_instances WHERE seq = o.instance), stop
         FROM ps_pending_commands o WHERE (SELECT owner FROM ps_checkpoints c WHERE c.instance = o.instance) = $host ORDER BY instance";
}
