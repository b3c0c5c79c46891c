-- An instance that has not ended is in exactly one of four places:
--   held by a host      its checkpoint has an owner
--   queued              a row in ps_queue
--   idle and unloaded   a row in ps_timers, unless it waits only for events, children, permits or a singleton key
--   suspended           none of these
-- What changes at every step (ps_checkpoints) is kept apart from what is large or indexed
-- (ps_inputs, ps_instances), so that a step dirties few pages.
-- A set of namespaces is written `,billing,shop,`.
-- Times are microseconds since the Unix epoch. Statuses, priorities, lines, stops and the like are their enums' numbers.

CREATE TABLE ps_hosts (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    name           TEXT    NOT NULL,
    offers         TEXT    NOT NULL,  -- a JSON array of names
    workers        INTEGER NOT NULL,
    lease          INTEGER NOT NULL,
    delegate_after INTEGER NOT NULL,
    takes_oldest   INTEGER NOT NULL,
    demotes        INTEGER NOT NULL,
    joined_at      INTEGER NOT NULL,
    expires_at     INTEGER NOT NULL,
    version        TEXT    NOT NULL DEFAULT '',
    format         INTEGER NOT NULL DEFAULT 1
) STRICT;

-- Each distinct set of functions and permissions that some definition of a namespace needs. The queue and the timers are
-- indexed by these, so that namespaces can take turns.
CREATE TABLE ps_needs (
    id        INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,  -- in lower case
    names     TEXT NOT NULL,  -- a JSON array
    UNIQUE (namespace, names)
) STRICT;

CREATE TABLE ps_definitions (
    id      INTEGER PRIMARY KEY,
    digest  BLOB    NOT NULL UNIQUE,
    flow    TEXT    NOT NULL,
    version TEXT    NOT NULL,
    needs   INTEGER NOT NULL,
    source  TEXT    NOT NULL,
    check_at  INTEGER NOT NULL DEFAULT 0,  -- when a purge next looks whether anything refers to it
    is_unused INTEGER NOT NULL DEFAULT 0,  -- nothing did at the last look, so nothing may start it
    confined_to TEXT,                      -- the namespaces of the token that deployed it, if that had any
    format    INTEGER NOT NULL DEFAULT 1   -- of the build that stored it
) STRICT;
CREATE INDEX ps_definitions_to_check ON ps_definitions (check_at);

CREATE TABLE ps_catalog (
    revision    INTEGER PRIMARY KEY AUTOINCREMENT,
    flow        TEXT    NOT NULL,
    version     TEXT    NOT NULL,
    rank        BLOB    NOT NULL,  -- sorts as its version does
    definition  INTEGER NOT NULL,
    deployed_at INTEGER NOT NULL,
    directory   TEXT,              -- the served directory that it came from
    is_withdrawn INTEGER NOT NULL DEFAULT 0,  -- its flow has left that directory
    UNIQUE (flow, version)
) STRICT;

-- A flow's row is made anew with each change to it or to its versions, and stays when it is deleted. So the highest
-- revision here is that of the whole catalog.
CREATE TABLE ps_flows (
    revision    INTEGER PRIMARY KEY AUTOINCREMENT,
    flow        TEXT    NOT NULL UNIQUE,
    promoted    TEXT,
    is_disabled INTEGER NOT NULL,
    is_paused   INTEGER NOT NULL,
    last_run    BLOB
) STRICT;

CREATE TABLE ps_instances (
    seq         INTEGER PRIMARY KEY,
    id          BLOB    NOT NULL UNIQUE,
    definition  INTEGER NOT NULL,
    flow        TEXT    NOT NULL,
    key         TEXT,
    status      INTEGER NOT NULL,
    priority    INTEGER NOT NULL,
    preemptions INTEGER NOT NULL DEFAULT 0,
    after_event INTEGER NOT NULL,  -- the latest event when it was created
    created_at  INTEGER NOT NULL,
    started_at  INTEGER,
    finished_at INTEGER,
    parent      BLOB,
    depth       INTEGER NOT NULL,
    is_awaited  INTEGER NOT NULL,  -- until its parent is told how it ended
    is_quiet    INTEGER NOT NULL,
    fairness    TEXT,
    labels      TEXT,              -- a JSON object
    trace       TEXT,
    halts       TEXT,              -- `status:time ` for each suspension, fault or wait for admission, and `0:time ` when that ended
    outcome     TEXT,
    origin      TEXT,              -- JSON that only the engine reads
    looks_back   INTEGER NOT NULL DEFAULT 0,  -- it may take events from before a `listen`, so they are kept while it lives
    is_exclusive INTEGER NOT NULL DEFAULT 0,  -- a schedule started it whose runs must not overlap
    key_seed     BLOB,                        -- of a child: shared with those that its parent's retries start in its place
    is_replaced  INTEGER NOT NULL DEFAULT 0,  -- it faulted, and another child has taken over its work
    has_reported_fault INTEGER NOT NULL DEFAULT 0,  -- its parent was told that it faulted, and may await it again
    tasks        TEXT NOT NULL DEFAULT '',    -- those of its checkpoint, or `*` while it runs; see tasks.rs
    fairness_weight INTEGER,
    retried_at   INTEGER,                     -- when it last went on after a fault
    own_needs    INTEGER                      -- in place of its definition's, once a host has left it to newer ones
) STRICT;
CREATE INDEX ps_instances_looking_back ON ps_instances (after_event) WHERE looks_back AND status NOT IN (4, 6);
CREATE INDEX ps_instances_replaceable ON ps_instances (key_seed) WHERE key_seed IS NOT NULL AND status = 5;
CREATE INDEX ps_instances_by_parent ON ps_instances (parent) WHERE is_awaited;
CREATE UNIQUE INDEX ps_instances_by_key ON ps_instances (key, flow) WHERE key IS NOT NULL;
CREATE INDEX ps_instances_by_kind ON ps_instances (status, priority, definition, tasks);
CREATE INDEX ps_instances_by_end ON ps_instances (CAST(status = 5 AS int), finished_at) WHERE finished_at IS NOT NULL;

-- The names that begin with `$` are the engine's; see lookups.rs.
CREATE TABLE ps_labels (
    name     TEXT    NOT NULL,
    value    TEXT    NOT NULL,
    instance INTEGER NOT NULL,
    PRIMARY KEY (name, value, instance)
) STRICT, WITHOUT ROWID;
CREATE INDEX ps_labels_by_instance ON ps_labels (instance);

-- For a minute, what is left of an instance that was deleted as it completed.
CREATE TABLE ps_outcomes (
    seq         INTEGER PRIMARY KEY,
    id          BLOB    NOT NULL UNIQUE,
    definition  INTEGER NOT NULL,
    key         TEXT,
    priority    INTEGER NOT NULL,
    preemptions INTEGER NOT NULL,
    created_at  INTEGER NOT NULL,
    started_at  INTEGER,
    finished_at INTEGER NOT NULL,
    outcome     TEXT    NOT NULL
) STRICT;
CREATE INDEX ps_outcomes_by_end ON ps_outcomes (finished_at);

CREATE TABLE ps_inputs (
    instance INTEGER PRIMARY KEY,
    input    TEXT NOT NULL
) STRICT;

-- From an instance's first claim until it is completed or cancelled. A faulted one keeps its row, for `retry`.
CREATE TABLE ps_checkpoints (
    instance    INTEGER PRIMARY KEY,
    owner       INTEGER,
    revision    INTEGER NOT NULL,
    crashes     INTEGER NOT NULL DEFAULT 0,  -- hosts that have died running it since its last snapshot
    recorded    INTEGER NOT NULL DEFAULT 0,  -- the bytes of all the history that it has had
    wake_at     INTEGER,
    inbox_seen  INTEGER NOT NULL DEFAULT 0,  -- the snapshot has no use for the messages up to this position
    catches     INTEGER NOT NULL DEFAULT 0,  -- the snapshot has a handler for a cancel
    cancelling  INTEGER NOT NULL DEFAULT 0,
    waiting_for BLOB,
    snapshot    BLOB,
    version     INTEGER NOT NULL DEFAULT 0,  -- grows with every change to a held instance, whoever makes it
    tasks       TEXT,
    migration   TEXT,                        -- the one that its host, or its next, is to carry out
    open_spans  BLOB                         -- of a traced instance's tasks under way
) STRICT;
CREATE INDEX ps_checkpoints_by_owner ON ps_checkpoints (owner) WHERE owner IS NOT NULL;

-- The large values that snapshots name.
CREATE TABLE ps_parts (
    instance INTEGER NOT NULL,
    number   INTEGER NOT NULL,
    part     BLOB    NOT NULL,
    UNIQUE (instance, number)
) STRICT;

-- The rows that agree in needs, home, priority and line are a lane.
CREATE TABLE ps_queue (
    instance  INTEGER PRIMARY KEY,
    needs     INTEGER NOT NULL,
    home      INTEGER NOT NULL,  -- the host that accepted the start, or 0
    priority  INTEGER NOT NULL,
    line      INTEGER NOT NULL,
    place     INTEGER NOT NULL,
    queued_at INTEGER NOT NULL,
    fairness  TEXT,              -- in the keyed line
    is_child  INTEGER NOT NULL   -- a key's awaited children take turns with its other starts
) STRICT;
CREATE INDEX ps_queue_by_fairness ON ps_queue (fairness, needs, priority, is_child, place) WHERE fairness IS NOT NULL;
CREATE INDEX ps_queue_in_order ON ps_queue (needs, home, priority, line, place);

CREATE TABLE ps_timers (
    instance INTEGER PRIMARY KEY,
    due_at   INTEGER NOT NULL,
    priority INTEGER NOT NULL DEFAULT 1,
    needs    INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX ps_timers_in_order ON ps_timers (priority, due_at);
CREATE INDEX ps_timers_by_needs ON ps_timers (needs, priority, due_at);

-- Commands that wait for the host that holds their instance.
CREATE TABLE ps_pending_commands (
    instance INTEGER PRIMARY KEY,
    stop     INTEGER
) STRICT;

-- A row for each checkpoint, and not for each task.
CREATE TABLE ps_history (
    position INTEGER PRIMARY KEY,
    instance INTEGER NOT NULL,
    upto     INTEGER NOT NULL,  -- the bytes of all its instance's pieces, up to its own end
    entries  BLOB    NOT NULL
) STRICT;
CREATE INDEX ps_history_by_instance ON ps_history (instance);

CREATE TABLE ps_events (
    seq          INTEGER PRIMARY KEY AUTOINCREMENT,
    source       TEXT    NOT NULL,
    id           TEXT    NOT NULL,
    type         TEXT    NOT NULL,
    is_published INTEGER NOT NULL,
    received_at  INTEGER NOT NULL,
    kept_from    INTEGER NOT NULL,  -- its retention counts from here
    event        TEXT    NOT NULL,
    raw          BLOB,
    audience     TEXT,  -- see `Audience`; unless it begins with `*`, the source begins with it and a line break
    routed_by    INTEGER,  -- the format of a host that could not compile every pattern; a later one tries the rest
    routed_to    BLOB,     -- the topics that it has been taken to meanwhile
    last_pattern INTEGER,  -- the last that was stored before it
    UNIQUE (id, source)
) STRICT;
CREATE INDEX ps_events_partly_routed ON ps_events (routed_by) WHERE routed_by IS NOT NULL;
CREATE INDEX ps_events_by_type ON ps_events (type);
CREATE INDEX ps_events_by_age ON ps_events (kept_from);

-- From these a router works out an event's topics.
CREATE TABLE ps_patterns (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    pattern    TEXT NOT NULL,
    definition INTEGER,  -- null for one from schema 1, and 0 for one of flows as code; those are never pruned
    -- The events up to this one came before it, and have yet to be kept under its topics. For a definition's pattern it is
    -- null until an instance migrates there.
    unrouted_to INTEGER,
    format     INTEGER NOT NULL DEFAULT 1,  -- of the build that stored it
    UNIQUE (definition, pattern)
) STRICT;

CREATE TABLE ps_subscriptions (
    topic    BLOB    NOT NULL,
    priority INTEGER NOT NULL,
    instance INTEGER NOT NULL,
    since    INTEGER NOT NULL,  -- the latest event when it was made
    PRIMARY KEY (topic, priority, instance)
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX ps_subscriptions_by_instance ON ps_subscriptions (instance, topic);

-- The retained events that a later subscription may ask for.
CREATE TABLE ps_topics (
    topic BLOB    NOT NULL,
    event INTEGER NOT NULL,
    PRIMARY KEY (topic, event)
) STRICT, WITHOUT ROWID;
CREATE INDEX ps_topics_by_event ON ps_topics (event);

-- Events that have yet to reach all the listeners of a topic at one level.
CREATE TABLE ps_broadcasts (
    seq      INTEGER PRIMARY KEY,
    topic    BLOB    NOT NULL,
    event    INTEGER NOT NULL,
    horizon  INTEGER NOT NULL,  -- it is for the subscriptions that are older than this event
    at       INTEGER NOT NULL,
    reached  INTEGER NOT NULL,  -- the last instance that it has been delivered to
    priority INTEGER NOT NULL DEFAULT 1
) STRICT;
CREATE INDEX ps_broadcasts_by_topic ON ps_broadcasts (topic, priority, event);
CREATE INDEX ps_broadcasts_in_order ON ps_broadcasts (priority);

-- Deliveries. One that is consumed stays for as long as its event, so that it is not made again, and so that
-- a listing can tell what became of the event.
CREATE TABLE ps_inbox (
    position    INTEGER PRIMARY KEY AUTOINCREMENT,
    instance    INTEGER NOT NULL,
    event       INTEGER NOT NULL,
    is_direct   INTEGER NOT NULL,
    is_consumed INTEGER NOT NULL DEFAULT 0,
    at          INTEGER NOT NULL,
    is_start    INTEGER NOT NULL DEFAULT 0,  -- the event started the instance, and counts as consumed
    is_dropped  INTEGER NOT NULL DEFAULT 0,  -- the instance ended without taking it, and it counts as consumed
    deleted_id  BLOB,                        -- of a deleted instance, as is the next; `instance` is then `-position`
    deleted_flow TEXT,
    is_late     INTEGER NOT NULL DEFAULT 0,  -- a look-back found it, so its position may be after those of later events
    UNIQUE (instance, event)
) STRICT;
CREATE INDEX ps_inbox_waiting ON ps_inbox (instance) WHERE NOT is_consumed;
CREATE INDEX ps_inbox_late ON ps_inbox (instance, event) WHERE is_late AND NOT is_consumed;
CREATE INDEX ps_inbox_by_event ON ps_inbox (event, is_consumed);

-- What hosts have yet to be told of the instances that they hold.
CREATE TABLE ps_notifications (
    owner    INTEGER NOT NULL,
    instance INTEGER NOT NULL,
    kind     INTEGER NOT NULL,
    version  INTEGER NOT NULL,
    PRIMARY KEY (owner, instance, kind, version)
) STRICT, WITHOUT ROWID;

-- Of the promoted version of each flow, if that has one.
CREATE TABLE ps_schedules (
    flow       TEXT PRIMARY KEY,
    definition INTEGER NOT NULL,
    trigger    TEXT    NOT NULL,
    rest       INTEGER,
    since      INTEGER NOT NULL,
    due_at     INTEGER,
    is_paused  INTEGER NOT NULL DEFAULT 0,
    is_put_off INTEGER NOT NULL DEFAULT 0,
    running    BLOB,  -- its last run, until that has ended
    last_run   BLOB,
    last_at    INTEGER,
    skipped    INTEGER NOT NULL DEFAULT 0,
    priority   INTEGER NOT NULL DEFAULT 1  -- of its runs
) STRICT;
CREATE INDEX ps_schedules_in_order ON ps_schedules (due_at) WHERE NOT is_paused AND NOT is_put_off;
CREATE INDEX ps_schedules_by_run ON ps_schedules (running);

CREATE TABLE ps_triggers (
    topic BLOB NOT NULL,
    flow  TEXT NOT NULL,
    PRIMARY KEY (topic, flow)
) STRICT, WITHOUT ROWID;

CREATE TABLE ps_watched (lifecycle_event INTEGER PRIMARY KEY) STRICT;

-- With a lifecycle event, one to announce, and the body is its error. Without, the body is an event that starts the flow,
-- and the key is that event's id if no other can ever have it.
CREATE TABLE ps_pending_triggers (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    at         INTEGER NOT NULL,
    definition INTEGER NOT NULL,
    lifecycle_event INTEGER,
    instance   BLOB,
    key        TEXT,
    body       TEXT,
    raw        BLOB,
    event      INTEGER,  -- the number of the event that starts the flow
    priority   INTEGER NOT NULL DEFAULT 1,
    namespace  TEXT    NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX ps_pending_triggers_by_namespace ON ps_pending_triggers (namespace, priority + 0);
CREATE INDEX ps_pending_triggers_by_event ON ps_pending_triggers (event) WHERE event IS NOT NULL;
CREATE INDEX ps_pending_triggers_in_order ON ps_pending_triggers (priority);
CREATE INDEX ps_pending_triggers_by_instance ON ps_pending_triggers (instance) WHERE instance IS NOT NULL;

CREATE TABLE ps_limits (
    name        TEXT PRIMARY KEY,
    concurrency INTEGER,
    rate_count  INTEGER,
    rate_per    INTEGER,
    configured  TEXT,                        -- the rule that settings last gave it
    is_paused   INTEGER NOT NULL DEFAULT 0,
    paced_to    INTEGER NOT NULL DEFAULT 0,  -- its rate is spent up to this time
    debts       TEXT    NOT NULL DEFAULT '[0,0,0]',  -- how far each level is ahead of its share
    grant_at    INTEGER,                     -- when it may next have room for a waiter
    handed_out_to INTEGER NOT NULL DEFAULT 0  -- as `paced_to`, for handing attempts to runners
) STRICT;
CREATE INDEX ps_limits_in_order ON ps_limits (grant_at);

CREATE TABLE ps_permits (
    instance         INTEGER NOT NULL,
    number           INTEGER NOT NULL,
    name             TEXT    NOT NULL,
    is_action_scoped INTEGER NOT NULL,
    priority         INTEGER NOT NULL,
    fairness         TEXT    NOT NULL,
    place            INTEGER NOT NULL,
    asked_at         INTEGER NOT NULL,
    granted_at       INTEGER,  -- null while it waits, and the greatest number once it is held
    PRIMARY KEY (instance, number)
) STRICT, WITHOUT ROWID;
CREATE INDEX ps_permits_in_order ON ps_permits (name, priority, place) WHERE granted_at IS NULL;
CREATE INDEX ps_permits_by_fairness ON ps_permits (name, fairness, priority, place) WHERE granted_at IS NULL;
CREATE INDEX ps_permits_granted ON ps_permits (name, granted_at) WHERE granted_at IS NOT NULL;

CREATE TABLE ps_tokens (
    name       TEXT PRIMARY KEY,
    role       INTEGER NOT NULL,
    hash       BLOB    NOT NULL,
    created_at INTEGER NOT NULL,
    pools      TEXT    NOT NULL DEFAULT '', -- with spaces between them
    expires_at INTEGER,
    namespaces TEXT
) STRICT;

-- Commands on many instances. The request and the progress are JSON that only the engine reads.
CREATE TABLE ps_operations (
    seq         INTEGER PRIMARY KEY,
    id          BLOB    NOT NULL UNIQUE,
    request     TEXT    NOT NULL,
    progress    TEXT    NOT NULL,
    revision    INTEGER NOT NULL DEFAULT 0,
    held_until  INTEGER NOT NULL,
    is_stopped  INTEGER NOT NULL DEFAULT 0,
    created_at  INTEGER NOT NULL,
    finished_at INTEGER
) STRICT;

-- Calls that wait for a runner, or that one has. Times are by the hosts' clocks.
CREATE TABLE ps_attempts (
    instance        INTEGER NOT NULL,
    number          INTEGER NOT NULL,
    status          INTEGER NOT NULL,
    priority        INTEGER NOT NULL,
    place           INTEGER NOT NULL,
    line            TEXT,              -- while it waits, as is the next; see `LineKey`
    fairness        TEXT,
    runner          TEXT,              -- while it runs
    sequence        INTEGER NOT NULL,  -- that of the runner's request whose reply had it
    secret          BLOB,              -- of its token
    crashes         INTEGER NOT NULL,  -- runners that have died with it
    is_stopping     INTEGER NOT NULL,
    stops_at        INTEGER,           -- when a time limit around its call runs out
    stops_on_cancel INTEGER NOT NULL,
    journal         INTEGER,           -- only for a flow as code: the length of its journal
    saved           INTEGER NOT NULL,  -- the entries that have come under its token
    is_yielding     INTEGER NOT NULL,  -- it has been told to give its slot to higher work
    asked_at        INTEGER NOT NULL,
    pool            TEXT    NOT NULL,
    function        TEXT    NOT NULL,
    limit_name      TEXT,
    namespace       TEXT    NOT NULL,
    is_confined     INTEGER NOT NULL,
    span            INTEGER,
    given_at        INTEGER NOT NULL,
    task            TEXT    NOT NULL,
    idempotency_key TEXT    NOT NULL,
    try_number      INTEGER NOT NULL,
    input           TEXT,              -- null if it is large or has secrets
    progress        TEXT,
    hides_secret    INTEGER NOT NULL DEFAULT 0,  -- its progress does, so no function can go on from that
    UNIQUE (instance, number)
) STRICT;
CREATE INDEX ps_attempts_in_order ON ps_attempts (line, place, instance, number) WHERE line IS NOT NULL;
CREATE INDEX ps_attempts_by_fairness ON ps_attempts (fairness, line, place) WHERE fairness IS NOT NULL;
CREATE INDEX ps_attempts_by_limit ON ps_attempts (limit_name, priority) WHERE limit_name IS NOT NULL AND status = 0;
CREATE INDEX ps_attempts_by_runner ON ps_attempts (runner) WHERE runner IS NOT NULL;

-- What each flow as code has done. It stays for as long as its instance does.
CREATE TABLE ps_journal (
    instance INTEGER NOT NULL,
    position INTEGER NOT NULL,  -- from 1
    at       INTEGER NOT NULL,
    entry    TEXT    NOT NULL,
    UNIQUE (instance, position)
) STRICT;

CREATE TABLE ps_runners (
    key       TEXT PRIMARY KEY,  -- its pool, a space, its id, and its token's namespaces
    functions TEXT    NOT NULL,  -- one on each line
    slots     INTEGER NOT NULL,
    stopping  INTEGER NOT NULL,  -- the slots of functions whose attempts are gone, and that have yet to end
    lease     INTEGER NOT NULL,
    sequence  INTEGER NOT NULL,  -- that of its last request
    hand_out  TEXT    NOT NULL,  -- JSON that tells which level and line it serves next, and what its last replies held
    seen_at   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- What keeps an instance from the queue: its time, or its turn at a singleton key. The keys begin with the flow's name.
CREATE TABLE ps_admissions (
    instance    INTEGER PRIMARY KEY,
    on_conflict INTEGER NOT NULL,
    priority    INTEGER NOT NULL,
    start_at    INTEGER,  -- until that time has come, as are the next two
    debounce    TEXT,
    latest_at   INTEGER,
    singleton   TEXT,
    place       INTEGER   -- while it is in that key's line; the least of all numbers once it has its turn
) STRICT;
CREATE INDEX ps_admissions_by_debounce ON ps_admissions (debounce, start_at) WHERE debounce IS NOT NULL;
CREATE INDEX ps_admissions_in_order ON ps_admissions (singleton, place) WHERE place IS NOT NULL;
CREATE INDEX ps_admissions_by_level ON ps_admissions (singleton, priority) WHERE place IS NOT NULL;

-- The keys of starts that another instance stands for, and the times for which schedules have made runs.
CREATE TABLE ps_aliases (
    name      TEXT PRIMARY KEY,
    instance  BLOB    NOT NULL,
    input     BLOB,
    kept_from INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX ps_aliases_by_instance ON ps_aliases (instance);
CREATE INDEX ps_aliases_by_age ON ps_aliases (kept_from);

-- As in ps_limits, for each key of a limit that has waiters or has spent its rate. Its permits have this name too.
CREATE TABLE ps_limit_keys (
    name      TEXT PRIMARY KEY,
    paced_to  INTEGER NOT NULL,
    debts     TEXT    NOT NULL,
    grant_at  INTEGER,
    priority  INTEGER,  -- the highest that waits
    served_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX ps_limit_keys_in_order ON ps_limit_keys (priority, grant_at) WHERE grant_at IS NOT NULL;
CREATE INDEX ps_limit_keys_idle ON ps_limit_keys (paced_to) WHERE priority IS NULL;
CREATE INDEX ps_limit_keys_by_time ON ps_limit_keys (served_at);

-- Who changed what through the API.
CREATE TABLE ps_audit (
    seq        INTEGER PRIMARY KEY,
    at         INTEGER NOT NULL,
    actor      TEXT    NOT NULL,
    action     TEXT    NOT NULL,
    target     TEXT    NOT NULL,
    flow       TEXT,
    detail     TEXT,
    reason     TEXT,
    namespaces TEXT
) STRICT;
CREATE INDEX ps_audit_by_target ON ps_audit (target);
