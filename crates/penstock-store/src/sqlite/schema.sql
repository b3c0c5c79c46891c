-- An instance that has not ended is in exactly one of four places:
--   held by a host      its checkpoint has an owner
--   queued              a row in ps_queue
--   idle and unloaded   a row in ps_timers
--   suspended           none of these
-- What changes at every step (ps_checkpoints) is kept apart from what is large or indexed
-- (ps_inputs, ps_instances), so that a step dirties few pages.
-- Times are microseconds since the Unix epoch. Statuses, priorities, lines and stops are their enums' numbers.

CREATE TABLE ps_hosts (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    name       TEXT    NOT NULL,
    offers     TEXT    NOT NULL,  -- a JSON array of names
    workers    INTEGER NOT NULL,
    lease      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

-- Each distinct set of functions and permissions that some definition needs.
CREATE TABLE ps_needs (
    id    INTEGER PRIMARY KEY,
    names TEXT NOT NULL UNIQUE  -- a JSON array
) STRICT;

CREATE TABLE ps_definitions (
    id      INTEGER PRIMARY KEY,
    digest  BLOB    NOT NULL UNIQUE,
    flow    TEXT    NOT NULL,
    version TEXT    NOT NULL,
    needs   INTEGER NOT NULL,
    source  TEXT    NOT NULL
) STRICT;

CREATE TABLE ps_catalog (
    revision    INTEGER PRIMARY KEY AUTOINCREMENT,
    flow        TEXT    NOT NULL,
    version     TEXT    NOT NULL,
    definition  INTEGER NOT NULL,
    deployed_at INTEGER NOT NULL,
    UNIQUE (flow, version)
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
    created_at  INTEGER NOT NULL,
    started_at  INTEGER,
    finished_at INTEGER,
    outcome     TEXT
) STRICT;
CREATE UNIQUE INDEX ps_instances_by_key ON ps_instances (key, flow) WHERE key IS NOT NULL;
CREATE INDEX ps_instances_by_flow ON ps_instances (flow);
CREATE INDEX ps_instances_by_status ON ps_instances (status);

CREATE TABLE ps_inputs (
    instance INTEGER PRIMARY KEY,
    input    TEXT NOT NULL
) STRICT;

-- From an instance's first claim until it is completed or cancelled. A faulted one keeps its row, for `retry`.
CREATE TABLE ps_checkpoints (
    instance    INTEGER PRIMARY KEY,
    owner       INTEGER,
    revision    INTEGER NOT NULL,
    wake_at     INTEGER,
    waiting_for BLOB,
    snapshot    BLOB
) STRICT;
CREATE INDEX ps_checkpoints_by_owner ON ps_checkpoints (owner) WHERE owner IS NOT NULL;

CREATE TABLE ps_queue (
    instance  INTEGER PRIMARY KEY,
    needs     INTEGER NOT NULL,
    priority  INTEGER NOT NULL,
    line      INTEGER NOT NULL,
    place     INTEGER NOT NULL,
    queued_at INTEGER NOT NULL
) STRICT;
CREATE INDEX ps_queue_in_order ON ps_queue (needs, priority, line, place);

CREATE TABLE ps_timers (
    instance INTEGER PRIMARY KEY,
    due_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX ps_timers_in_order ON ps_timers (due_at);

-- Commands that wait for the host that holds their instance.
CREATE TABLE ps_orders (
    instance INTEGER PRIMARY KEY,
    stop     INTEGER
) STRICT;

-- A row for each checkpoint, and not for each task.
CREATE TABLE ps_history (
    position INTEGER PRIMARY KEY,
    instance INTEGER NOT NULL,
    entries  BLOB    NOT NULL
) STRICT;
CREATE INDEX ps_history_by_instance ON ps_history (instance);

CREATE TABLE ps_events (
    seq          INTEGER PRIMARY KEY,
    source       TEXT    NOT NULL,
    id           TEXT    NOT NULL,
    type         TEXT    NOT NULL,
    published_at INTEGER NOT NULL,
    event        TEXT    NOT NULL,
    UNIQUE (source, id)
) STRICT;

CREATE TABLE ps_tokens (
    name       TEXT PRIMARY KEY,
    role       INTEGER NOT NULL,
    hash       BLOB    NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;
