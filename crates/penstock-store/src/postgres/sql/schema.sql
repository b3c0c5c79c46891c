-- The tables mean what those of the SQLite store do, and its schema.sql explains them. What differs:
--   Text that a user may have written is bytea, because text cannot hold NUL.
--   Text of any length is indexed by its hash, because an index entry must fit in a third of a page.
--   A step updates no indexed column of ps_checkpoints, and that table's pages are left partly empty. So the new row
--   goes on the same page (a HOT update), the indexes are not touched, and the old row is reclaimed without a vacuum.
--   Tables that rows only pass through are vacuumed after a number of changes, however large they are.
--   A column that is in two indexes is `x + 0` in the second, and a statement chooses between them by its spelling. On
--   an empty table the planner finds both as cheap, and might go on reading the whole of the wrong one.
-- Statuses: 0 pending, 1 running, 2 waiting, 3 suspended, 4 cancelled, 5 faulted, 6 completed.
-- Priorities: 0 high, 1 medium, 2 low. Lines: 0 resumed, 1 new, 2 keyed. Stops: 0 suspend, 1 cancel, 2 abort.
-- Notifications: 0 wanted, 1 message, 2 granted, 3 command. Lifecycle events: 0 started, 1 resumed, and from 3 as the statuses.

CREATE TABLE ps_version (version int NOT NULL);
INSERT INTO ps_version VALUES (0);

-- The transactions of flows' SQL lock this table, so that one of them can have a turn alone.
CREATE TABLE ps_transaction_lock ();

CREATE TABLE ps_hosts (
    id             bigint  PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name           text    NOT NULL,
    offers         bytea[] NOT NULL,
    workers        bigint  NOT NULL,
    lease          bigint  NOT NULL,
    delegate_after bigint  NOT NULL,
    takes_oldest   bool    NOT NULL,
    demotes        bool    NOT NULL,
    joined_at      bigint  NOT NULL,
    expires_at     bigint  NOT NULL,
    settled        bigint  NOT NULL DEFAULT 0,  -- no batch up to this number may commit any more
    last_batch     bigint  NOT NULL DEFAULT 0,  -- the number of its last that wrote anything
    version        text    NOT NULL DEFAULT '',
    format         bigint  NOT NULL DEFAULT 1
) WITH (fillfactor = 20);

CREATE TABLE ps_needs (
    id    int     PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    names bytea[] NOT NULL,
    namespace text NOT NULL DEFAULT '' COLLATE "C"
);

CREATE TABLE ps_definitions (
    id      int   PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    digest  bytea NOT NULL UNIQUE,
    flow    text  NOT NULL COLLATE "C",
    version text  NOT NULL COLLATE "C",
    needs   int   NOT NULL,
    source  bytea NOT NULL,
    check_at  bigint NOT NULL DEFAULT 0,
    is_unused bool   NOT NULL DEFAULT false,
    confined_to text COLLATE "C",
    format    bigint NOT NULL DEFAULT 1
);
CREATE INDEX ps_definitions_to_check ON ps_definitions (check_at);

CREATE TABLE ps_catalog (
    revision    bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    flow        text   NOT NULL COLLATE "C",
    version     text   NOT NULL COLLATE "C",
    rank        bytea  NOT NULL,
    definition  int    NOT NULL,
    deployed_at bigint NOT NULL,
    directory   bytea,
    is_withdrawn bool  NOT NULL DEFAULT false
);
CREATE INDEX ps_catalog_by_flow ON ps_catalog (flow);

CREATE TABLE ps_flows (
    revision    bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    flow        text   COLLATE "C" NOT NULL UNIQUE,
    promoted    text   COLLATE "C",
    is_disabled bool   NOT NULL,
    is_paused   bool   NOT NULL,
    last_run    uuid
);

CREATE SEQUENCE ps_instance_numbers;
CREATE TABLE ps_instances (
    seq         bigint   PRIMARY KEY,
    id          uuid     NOT NULL UNIQUE,
    after_event bigint   NOT NULL,
    created_at  bigint   NOT NULL,
    started_at  bigint,
    finished_at bigint,
    definition  int      NOT NULL,
    preemptions int      NOT NULL DEFAULT 0,
    status      smallint NOT NULL,
    priority    smallint NOT NULL,
    depth       smallint NOT NULL,
    is_awaited  bool     NOT NULL,
    is_quiet    bool     NOT NULL,
    parent      uuid,
    flow        text     NOT NULL COLLATE "C",
    key         bytea,
    fairness    bytea,
    labels      bytea,
    trace       text,
    halts       text,
    outcome     bytea,
    origin      bytea,
    looks_back   bool NOT NULL DEFAULT false,
    is_exclusive bool NOT NULL DEFAULT false,
    key_seed     uuid,
    is_replaced  bool NOT NULL DEFAULT false,
    has_reported_fault bool NOT NULL DEFAULT false,
    tasks        bytea NOT NULL DEFAULT '',
    fairness_weight smallint,
    retried_at   bigint,
    own_needs    int
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX ps_instances_replaceable ON ps_instances (key_seed) WHERE key_seed IS NOT NULL AND status + 0 = 5;
CREATE INDEX ps_instances_looking_back ON ps_instances (after_event) WHERE looks_back AND status NOT IN (4, 6);
CREATE INDEX ps_instances_by_parent ON ps_instances (parent) WHERE is_awaited;
CREATE UNIQUE INDEX ps_instances_by_key ON ps_instances (key, flow) WHERE key IS NOT NULL;
CREATE INDEX ps_instances_by_kind ON ps_instances (status, priority, definition, tasks, (seq + 0));
CREATE INDEX ps_instances_by_end ON ps_instances (((status = 5)::int), finished_at) WHERE finished_at IS NOT NULL;

CREATE TABLE ps_labels (
    instance bigint NOT NULL,
    name     bytea  NOT NULL,
    value    bytea  NOT NULL,
    PRIMARY KEY (name, value, instance)
);
CREATE INDEX ps_labels_by_instance ON ps_labels ((instance + 0));

CREATE TABLE ps_outcomes (
    id          uuid     PRIMARY KEY,
    created_at  bigint   NOT NULL,
    started_at  bigint,
    finished_at bigint   NOT NULL,
    definition  int      NOT NULL,
    preemptions int      NOT NULL,
    priority    smallint NOT NULL,
    key         bytea,
    outcome     bytea    NOT NULL
);
CREATE INDEX ps_outcomes_by_end ON ps_outcomes (finished_at);

CREATE TABLE ps_inputs (
    instance bigint PRIMARY KEY,
    input    bytea  NOT NULL
);

CREATE TABLE ps_checkpoints (
    instance    bigint PRIMARY KEY,
    owner       bigint,
    revision    bigint NOT NULL,
    wake_at     bigint,
    inbox_seen   bigint NOT NULL DEFAULT 0,
    recorded    bigint NOT NULL DEFAULT 0,
    crashes     int    NOT NULL DEFAULT 0,
    catches     bool   NOT NULL DEFAULT false,
    cancelling  bool   NOT NULL DEFAULT false,
    waiting_for bytea,
    snapshot    bytea,
    version     bigint NOT NULL DEFAULT 0,
    tasks       bytea,
    migration   bytea,
    open_spans  bytea
) WITH (fillfactor = 50);
CREATE INDEX ps_checkpoints_by_owner ON ps_checkpoints (owner) WHERE owner IS NOT NULL;

CREATE TABLE ps_parts (
    instance bigint NOT NULL,
    number   bigint NOT NULL,
    part     bytea  NOT NULL,
    PRIMARY KEY (instance, number)
);

CREATE TABLE ps_queue (
    instance  bigint   PRIMARY KEY,
    home      bigint   NOT NULL,
    place     bigint   NOT NULL,
    queued_at bigint   NOT NULL,
    needs     int      NOT NULL,
    priority  smallint NOT NULL,
    line      smallint NOT NULL,
    is_child  bool     NOT NULL,
    fairness  bytea
);
CREATE INDEX ps_queue_by_fairness ON ps_queue (fairness, (needs + 0), (priority + 0), is_child, (place + 0)) WHERE fairness IS NOT NULL;
CREATE INDEX ps_queue_in_order ON ps_queue (needs, home, priority, line, place, (instance + 0));

CREATE TABLE ps_timers (
    instance bigint PRIMARY KEY,
    due_at   bigint NOT NULL,
    priority smallint NOT NULL DEFAULT 1,
    needs    int    NOT NULL DEFAULT 0
);
CREATE INDEX ps_timers_by_needs ON ps_timers (needs, (priority + 0), (due_at + 0), (instance + 0));
CREATE INDEX ps_timers_in_order ON ps_timers (priority, due_at, (instance + 0));

CREATE TABLE ps_pending_commands (
    instance bigint PRIMARY KEY,
    stop     smallint
);

CREATE TABLE ps_history (
    instance bigint NOT NULL,
    position bigint NOT NULL,  -- the revision that its checkpoint made
    upto     bigint NOT NULL,  -- what its checkpoint made `recorded`
    entries  bytea  NOT NULL,
    PRIMARY KEY (instance, position)
);

CREATE SEQUENCE ps_event_numbers;
CREATE TABLE ps_events (
    seq          bigint PRIMARY KEY DEFAULT nextval('ps_event_numbers'),
    received_at  bigint NOT NULL,
    kept_from    bigint NOT NULL,
    is_published bool   NOT NULL,
    source       bytea  NOT NULL,
    id           bytea  NOT NULL,
    type         bytea  NOT NULL,
    event        bytea  NOT NULL,
    raw          bytea,
    audience     text   COLLATE "C",
    routed_by    int,
    routed_to    bytea,
    last_pattern bigint
);
CREATE INDEX ps_events_partly_routed ON ps_events (routed_by) WHERE routed_by IS NOT NULL;
CREATE UNIQUE INDEX ps_events_by_id ON ps_events (sha256(id), sha256(source));
CREATE INDEX ps_events_by_type ON ps_events (sha256(type), (seq + 0));
CREATE INDEX ps_events_by_age ON ps_events (kept_from);

CREATE TABLE ps_patterns (
    id      bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    pattern bytea  NOT NULL,
    definition int,
    unrouted_to bigint,
    format  int    NOT NULL DEFAULT 1
);
CREATE UNIQUE INDEX ps_patterns_once ON ps_patterns (definition, sha256(pattern));

CREATE TABLE ps_subscriptions (
    topic    uuid   NOT NULL,
    instance bigint NOT NULL,
    since    bigint NOT NULL,
    priority smallint NOT NULL DEFAULT 1,
    PRIMARY KEY (topic, priority, instance)
);
CREATE INDEX ps_subscriptions_by_instance ON ps_subscriptions ((instance + 0));

CREATE TABLE ps_topics (
    topic uuid   NOT NULL,
    event bigint NOT NULL,
    PRIMARY KEY (topic, event)
);
CREATE INDEX ps_topics_by_event ON ps_topics ((event + 0));

CREATE TABLE ps_broadcasts (
    seq     bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    topic   uuid   NOT NULL,
    event   bigint NOT NULL,
    horizon bigint NOT NULL,
    at      bigint NOT NULL,
    reached bigint NOT NULL,
    priority smallint NOT NULL DEFAULT 1
);
CREATE INDEX ps_broadcasts_by_topic ON ps_broadcasts (topic, priority, event);
CREATE INDEX ps_broadcasts_in_order ON ps_broadcasts ((priority + 0), (seq + 0));

CREATE TABLE ps_inbox (
    position    bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    instance    bigint NOT NULL,
    event       bigint NOT NULL,
    at          bigint NOT NULL,
    is_direct   bool   NOT NULL,
    is_consumed bool   NOT NULL DEFAULT false,
    is_start    bool   NOT NULL DEFAULT false,
    is_dropped  bool   NOT NULL DEFAULT false,
    deleted_id  uuid,
    deleted_flow text  COLLATE "C",
    is_late     bool   NOT NULL DEFAULT false,
    PRIMARY KEY (instance, event)
);
CREATE INDEX ps_inbox_waiting ON ps_inbox (instance, position) WHERE NOT is_consumed;
CREATE INDEX ps_inbox_late ON ps_inbox (instance, event) WHERE is_late AND NOT is_consumed;
CREATE INDEX ps_inbox_by_event ON ps_inbox ((event + 0), (is_consumed::int));

CREATE TABLE ps_notifications (
    owner    bigint   NOT NULL,
    instance bigint   NOT NULL,
    kind     smallint NOT NULL,
    version  bigint   NOT NULL DEFAULT 0,
    PRIMARY KEY (owner, instance, kind, version)
);

CREATE TABLE ps_schedules (
    flow       text   PRIMARY KEY COLLATE "C",
    definition int    NOT NULL,
    trigger    bytea  NOT NULL,
    rest       bigint,
    since      bigint NOT NULL,
    due_at     bigint,
    is_paused  bool   NOT NULL DEFAULT false,
    is_put_off bool   NOT NULL DEFAULT false,
    running    uuid,
    last_run   uuid,
    last_at    bigint,
    skipped    bigint NOT NULL DEFAULT 0,
    priority   smallint NOT NULL DEFAULT 1
);
CREATE INDEX ps_schedules_in_order ON ps_schedules (due_at) WHERE NOT is_paused AND NOT is_put_off;
CREATE INDEX ps_schedules_by_run ON ps_schedules (running);

CREATE TABLE ps_triggers (
    topic uuid NOT NULL,
    flow  text NOT NULL COLLATE "C",
    PRIMARY KEY (topic, flow)
);

CREATE TABLE ps_watched (lifecycle_event smallint PRIMARY KEY);

CREATE TABLE ps_pending_triggers (
    number     bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    at         bigint NOT NULL,
    definition int    NOT NULL,
    lifecycle_event  smallint,
    instance   uuid,
    key        bytea,
    body       bytea,
    raw        bytea,
    event      bigint,
    priority   smallint NOT NULL DEFAULT 1,
    namespace  text   NOT NULL DEFAULT '' COLLATE "C"
);
CREATE INDEX ps_pending_triggers_by_namespace ON ps_pending_triggers (namespace, (priority + 0), number);
CREATE INDEX ps_pending_triggers_by_event ON ps_pending_triggers (event) WHERE event IS NOT NULL;
CREATE INDEX ps_pending_triggers_in_order ON ps_pending_triggers (priority, (number + 0));
CREATE INDEX ps_pending_triggers_by_instance ON ps_pending_triggers (instance) WHERE instance IS NOT NULL;

CREATE TABLE ps_limits (
    name        text     PRIMARY KEY COLLATE "C",
    concurrency bigint,
    rate_count  bigint,
    rate_per    bigint,
    configured  text,
    is_paused   bool     NOT NULL DEFAULT false,
    paced_to    bigint   NOT NULL DEFAULT 0,
    debts       text     NOT NULL DEFAULT '[0,0,0]',
    grant_at     bigint,  -- not indexed, since it changes at every permit and the rows are few
    handed_out_to bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

CREATE TABLE ps_permits (
    instance  bigint   NOT NULL,
    number    bigint   NOT NULL,
    place     bigint   NOT NULL,
    asked_at  bigint   NOT NULL,
    granted_at bigint,
    priority  smallint NOT NULL,
    is_action_scoped  bool     NOT NULL,
    name      text     NOT NULL COLLATE "C",
    fairness  bytea    NOT NULL,
    PRIMARY KEY (instance, number)
);
CREATE INDEX ps_permits_in_order ON ps_permits (name, priority, place, (instance + 0), (number + 0)) WHERE granted_at IS NULL;
CREATE INDEX ps_permits_by_fairness ON ps_permits ((name || ''), fairness, (priority + 0), (place + 0)) WHERE granted_at IS NULL;
CREATE INDEX ps_permits_granted ON ps_permits (name, granted_at) WHERE granted_at IS NOT NULL;

CREATE TABLE ps_tokens (
    name       bytea    PRIMARY KEY,
    role       smallint NOT NULL,
    hash       bytea    NOT NULL,
    created_at bigint   NOT NULL,
    pools      bytea    NOT NULL DEFAULT '',
    expires_at bigint,
    namespaces text     COLLATE "C"
);

CREATE TABLE ps_operations (
    seq         bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    id          uuid   NOT NULL UNIQUE,
    request     bytea  NOT NULL,
    progress    bytea  NOT NULL,
    revision    bigint NOT NULL DEFAULT 0,
    held_until  bigint NOT NULL,
    is_stopped  bool   NOT NULL DEFAULT false,
    created_at  bigint NOT NULL,
    finished_at bigint
);

CREATE TABLE ps_attempts (
    instance        bigint   NOT NULL,
    number          bigint   NOT NULL,
    place           bigint   NOT NULL,
    sequence        bigint   NOT NULL,
    asked_at        bigint   NOT NULL,
    try_number      bigint   NOT NULL,
    saved           bigint   NOT NULL,
    journal         bigint,
    stops_at        bigint,
    given_at        bigint   NOT NULL,
    span            bigint,
    status          smallint NOT NULL,
    priority        smallint NOT NULL,
    crashes         smallint NOT NULL,
    is_stopping     bool     NOT NULL,
    stops_on_cancel bool     NOT NULL,
    is_yielding     bool     NOT NULL,
    is_confined     bool     NOT NULL,
    secret          uuid,
    line            bytea,
    fairness        bytea,
    runner          bytea,
    pool            bytea    NOT NULL,
    function        bytea    NOT NULL,
    limit_name      bytea,
    namespace       bytea    NOT NULL,
    task            bytea    NOT NULL,
    idempotency_key bytea    NOT NULL,
    input           bytea,
    progress        bytea,
    hides_secret    bool     NOT NULL DEFAULT false,
    PRIMARY KEY (instance, number)
);
CREATE INDEX ps_attempts_in_order ON ps_attempts (line, place, (instance + 0), (number + 0)) WHERE line IS NOT NULL;
CREATE INDEX ps_attempts_by_fairness ON ps_attempts (fairness, sha256(line), (place + 0)) WHERE fairness IS NOT NULL;
CREATE INDEX ps_attempts_by_limit ON ps_attempts (limit_name, priority) WHERE limit_name IS NOT NULL AND status = 0;
CREATE INDEX ps_attempts_by_runner ON ps_attempts (runner) WHERE runner IS NOT NULL;

CREATE TABLE ps_journal (
    instance bigint NOT NULL,
    position bigint NOT NULL,
    at       bigint NOT NULL,
    entry    bytea  NOT NULL,
    PRIMARY KEY (instance, position)
);

CREATE TABLE ps_runners (
    key       bytea  PRIMARY KEY,
    functions bytea  NOT NULL,
    slots     bigint NOT NULL,
    stopping  bigint NOT NULL,
    lease     bigint NOT NULL,
    sequence  bigint NOT NULL,
    hand_out  bytea  NOT NULL,
    seen_at   bigint NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE ps_admissions (
    instance    bigint   PRIMARY KEY,
    start_at    bigint,
    latest_at   bigint,
    place       bigint,
    on_conflict smallint NOT NULL,
    priority    smallint NOT NULL,
    debounce    bytea,
    singleton   bytea
);
CREATE INDEX ps_admissions_by_debounce ON ps_admissions (debounce, start_at) WHERE debounce IS NOT NULL;
CREATE INDEX ps_admissions_in_order ON ps_admissions (singleton, place) WHERE place IS NOT NULL;
CREATE INDEX ps_admissions_by_level ON ps_admissions ((singleton || ''), priority) WHERE place + 0 IS NOT NULL;

CREATE TABLE ps_aliases (
    name      bytea  PRIMARY KEY,
    instance  uuid   NOT NULL,
    kept_from bigint NOT NULL,
    input     bytea
);
CREATE INDEX ps_aliases_by_instance ON ps_aliases (instance);
CREATE INDEX ps_aliases_by_age ON ps_aliases (kept_from);

CREATE TABLE ps_limit_keys (
    name      text     PRIMARY KEY COLLATE "C",
    paced_to  bigint   NOT NULL,
    served_at bigint   NOT NULL,
    grant_at  bigint,
    priority  smallint,
    debts     text     NOT NULL
);
CREATE INDEX ps_limit_keys_in_order ON ps_limit_keys (priority, grant_at) WHERE grant_at IS NOT NULL;
CREATE INDEX ps_limit_keys_idle ON ps_limit_keys (paced_to) WHERE priority IS NULL;
CREATE INDEX ps_limit_keys_by_time ON ps_limit_keys (served_at);

CREATE TABLE ps_audit (
    seq        bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    at         bigint NOT NULL,
    actor      bytea  NOT NULL,
    action     bytea  NOT NULL,
    target     bytea  NOT NULL,
    flow       bytea,
    detail     bytea,
    reason     bytea,
    namespaces text   COLLATE "C"
);
CREATE INDEX ps_audit_by_target ON ps_audit (target, seq);

-- Snapshots and parts come compressed.
ALTER TABLE ps_checkpoints ALTER snapshot SET STORAGE EXTERNAL;
ALTER TABLE ps_parts ALTER part SET STORAGE EXTERNAL;

-- Truncating a table would lock it, and so stop every host for a moment.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY
        '{checkpoints, queue, timers, pending_commands, notifications, subscriptions, broadcasts, pending_triggers,
          permits, attempts, admissions, limit_keys}'::text[]
    LOOP
        EXECUTE format(
            'ALTER TABLE %I SET (autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_scale_factor = 0,
                                 vacuum_index_cleanup = on, vacuum_truncate = false)', 'ps_' || name);
    END LOOP;
END $$;
