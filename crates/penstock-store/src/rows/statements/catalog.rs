//! Definitions, the catalog that lists them, patterns and tokens.

use uuid::Uuid;

use crate::rows::{fields, statements};
use crate::{Digest, LifecycleEvent, Micros, Role};

fields! {
    struct Listed {
        version: String,
        rank: Vec<u8>,
        definition: i64,
        is_withdrawn: bool,
    }

    #[derive(Default)]
    struct FlowRow {
        promoted: Option<String>,
        is_disabled: bool,
        /// An operator has paused its schedule. It counts only while the flow is disabled, or has no schedule.
        is_paused: bool,
        /// The last run of a schedule that it no longer has. A later schedule must not overlap that run either.
        last_run: Option<Uuid>,
    }
}

statements! {
    fn revision() -> i64 = "SELECT coalesce(max(revision), 0) FROM ps_flows";
    fn flow(flow: &str) -> FlowRow = "SELECT promoted, is_disabled, is_paused, last_run FROM ps_flows WHERE flow = @flow";
    fn delete_flow(flow: &str) -> () = "DELETE FROM ps_flows WHERE flow = @flow";
    fn add_flow(flow: &str, row: &FlowRow) -> () =
        "INSERT INTO ps_flows (flow, promoted, is_disabled, is_paused, last_run)
         VALUES (@flow, @promoted, $is_disabled, $is_paused, $last_run)";
    /// Gives a row if the flow is disabled.
    fn pause_if_disabled(flow: &str, is_paused: bool) -> bool =
        "UPDATE ps_flows SET is_paused = $is_paused WHERE flow = @flow AND is_disabled RETURNING is_paused";
    /// The instances that have not ended, and those that events are about to start.
    fn count_live(flow: &str) -> usize = "SELECT
        (SELECT count(*) FROM ps_definitions d CROSS JOIN (VALUES (0), (1), (2), (3)) statuses CROSS JOIN (VALUES (0), (1), (2)) levels
         CROSS JOIN ps_instances i {^INDEXED BY ps_instances_by_kind}
         WHERE d.flow = @flow AND i.status = statuses.column1 AND i.priority = levels.column1 AND i.definition = d.id)
        + (SELECT count(*) FROM ps_pending_triggers
           WHERE lifecycle_event IS NULL AND definition IN (SELECT id FROM ps_definitions WHERE flow = @flow))";
    fn if_live(id: Uuid) -> Uuid = "SELECT id FROM ps_instances WHERE id = $id AND status < 4";
    fn versions(flow: &str) -> Listed = "SELECT version, rank, definition, is_withdrawn FROM ps_catalog WHERE flow = @flow";
    fn definition_id(digest: Digest) -> i64 = "SELECT id FROM ps_definitions WHERE digest = $digest";
    fn definition_and_needs(digest: Digest) -> (i64, i64) = "SELECT id, needs FROM ps_definitions WHERE digest = $digest";
    /// `names` is a JSON array, here and in the next.
    fn needs_id(namespace: &str, names: &str) -> i64 =
        "SELECT id FROM ps_needs WHERE namespace = @namespace AND names = {ps_names(@names)^$names}";
    fn add_needs(namespace: &str, names: &str) -> i64 =
        "INSERT INTO ps_needs (namespace, names) VALUES (@namespace, {ps_names(@names)^$names}) RETURNING id";
    /// The set that has one more name than `needs`, here and in the next.
    fn wider_needs_id(needs: i64, name: &str) -> i64 = "SELECT n.id FROM ps_needs old, ps_needs n
        WHERE old.id = $needs AND n.namespace = old.namespace AND n.names = {old.names || $name^json_insert(old.names, '$[#]', $name)}";
    fn add_wider_needs(needs: i64, name: &str) -> i64 = "INSERT INTO ps_needs (namespace, names)
        SELECT namespace, {names || $name^json_insert(names, '$[#]', $name)} FROM ps_needs WHERE id = $needs RETURNING id";
    fn add_definition(digest: Digest, flow: &str, version: &str, needs: i64, source: &str, confined_to: Option<&str>, format: u32) -> i64 =
        "INSERT INTO ps_definitions (digest, flow, version, needs, source, confined_to, format)
         VALUES ($digest, @flow, @version, $needs, $source, @confined_to, $format) RETURNING id";
    fn is_confined(definition: i64) -> bool = "SELECT confined_to IS NOT NULL FROM ps_definitions WHERE id = $definition";
    fn unlist(flow: &str, version: &str) -> () = "DELETE FROM ps_catalog WHERE flow = @flow AND version = @version";
    fn list(flow: &str, version: &str, rank: &[u8], definition: i64, directory: Option<&str>, now: Micros) -> () =
        "INSERT INTO ps_catalog (flow, version, rank, definition, directory, deployed_at)
         VALUES (@flow, @version, $rank, $definition, $directory, $now)";
    fn set_withdrawn(flow: &str, version: &str, is_withdrawn: bool) -> () =
        "UPDATE ps_catalog SET is_withdrawn = $is_withdrawn WHERE flow = @flow AND version = @version";
    fn set_directory(flow: &str, version: &str, directory: &str) -> () =
        "UPDATE ps_catalog SET directory = $directory WHERE flow = @flow AND version = @version";
    fn watch(event: LifecycleEvent) -> () = "INSERT INTO ps_watched (lifecycle_event) VALUES ($event) ON CONFLICT DO NOTHING";
    /// The definition is 0 for a pattern of flows as code.
    fn add_pattern(definition: i64, pattern: &str, format: u32) -> () =
        "INSERT INTO ps_patterns (definition, pattern, format) VALUES ($definition, $pattern, $format) ON CONFLICT DO NOTHING";
    fn add_limit(name: &str) -> () = "INSERT INTO ps_limits (name) VALUES (@name) ON CONFLICT DO NOTHING";

    /// None while many triggers are pending, since the next statement reads all of those.
    fn due_for_check(now: Micros, most: usize) -> (i64, bool) = "SELECT id, is_unused FROM ps_definitions
        WHERE check_at <= $now AND NOT EXISTS (SELECT 1 FROM ps_pending_triggers LIMIT 1 OFFSET 100) ORDER BY check_at LIMIT $most";
    fn is_used(definition: i64) -> bool = "SELECT EXISTS (SELECT 1 FROM ps_catalog WHERE flow = d.flow AND definition = d.id)
            OR EXISTS (SELECT 1 FROM ps_pending_triggers WHERE definition = d.id)
            OR EXISTS (SELECT 1 FROM ps_schedules WHERE flow = d.flow AND definition = d.id)
            OR EXISTS (SELECT 1 FROM (VALUES (0), (1), (2), (3), (4), (5), (6)) statuses, (VALUES (0), (1), (2)) levels
                       WHERE EXISTS (SELECT 1 FROM ps_instances {^INDEXED BY ps_instances_by_kind}
                                     WHERE status = statuses.column1 AND priority = levels.column1 AND definition = d.id {OFFSET 0}))
        FROM ps_definitions d WHERE id = $definition";
    fn check_later(definition: i64, check_at: Micros, is_unused: bool) -> () =
        "UPDATE ps_definitions SET check_at = {greatest^max}(check_at, $check_at), is_unused = $is_unused WHERE id = $definition";
    fn delete_definition(definition: i64) -> () = "DELETE FROM ps_definitions WHERE id = $definition";
    fn delete_patterns(definition: i64) -> () = "DELETE FROM ps_patterns WHERE definition = $definition";
    /// Those with no rule and no pause, whose names are in no definition.
    fn unused_limits() -> String = "SELECT name FROM ps_limits WHERE concurrency IS NULL AND rate_count IS NULL AND NOT is_paused
        AND configured IS NULL AND NOT EXISTS (SELECT 1 FROM ps_permits WHERE ps_permits.name = ps_limits.name {OFFSET 0})
        AND NOT EXISTS (SELECT 1 FROM ps_definitions WHERE {strpos(lower(encode(source, 'escape'))^instr(lower(source)}, name) > 0)";
    fn delete_limit(name: &str) -> () = "DELETE FROM ps_limits WHERE name = @name";

    fn add_token(name: &str, role: Role, pools: &str, namespaces: Option<&str>, hash: Digest, created_at: Micros, expires_at: Option<Micros>) -> Role =
        "INSERT INTO ps_tokens (name, role, pools, namespaces, hash, created_at, expires_at)
         VALUES ($name, $role, $pools, @namespaces, $hash, $created_at, $expires_at) ON CONFLICT DO NOTHING RETURNING role";
    fn remove_token(name: &str) -> Role = "DELETE FROM ps_tokens WHERE name = $name RETURNING role";
}
