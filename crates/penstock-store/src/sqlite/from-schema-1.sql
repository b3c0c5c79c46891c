-- Migrates schema 1 to the one in schema.sql.

-- Without this, SQLite refuses a rename while any view of the user's is invalid.
PRAGMA writable_schema = ON;
ALTER TABLE ps_letters RENAME TO ps_inbox;
ALTER TABLE ps_orders RENAME TO ps_pending_commands;
ALTER TABLE ps_errands RENAME TO ps_pending_triggers;
ALTER TABLE ps_pending_triggers RENAME milestone TO lifecycle_event;
ALTER TABLE ps_watched RENAME milestone TO lifecycle_event;
ALTER TABLE ps_checkpoints RENAME mail_seen TO inbox_seen;
ALTER TABLE ps_limits RENAME call_at TO grant_at;
ALTER TABLE ps_permits RENAME called_at TO granted_at;
ALTER TABLE ps_permits RENAME is_brief TO is_action_scoped;
PRAGMA writable_schema = OFF;
DROP INDEX ps_letters_waiting;
DROP INDEX ps_letters_by_event;
DROP INDEX ps_permits_called;
CREATE INDEX ps_inbox_waiting ON ps_inbox (instance) WHERE NOT is_consumed;
CREATE INDEX ps_inbox_by_event ON ps_inbox (event, is_consumed);
CREATE INDEX ps_permits_granted ON ps_permits (name, granted_at) WHERE granted_at IS NOT NULL;

-- By this default, the instances of schema 1 keep their idempotency keys.
ALTER TABLE ps_instances ADD origin TEXT DEFAULT '{"is_from_format_1":true,"is_repeatable":true}';
ALTER TABLE ps_instances ADD looks_back INTEGER NOT NULL DEFAULT 0;
UPDATE ps_instances SET looks_back = 1
WHERE status NOT IN (4, 6) AND definition IN (SELECT id FROM ps_definitions WHERE instr(source, 'correlate'));
CREATE INDEX ps_instances_looking_back ON ps_instances (after_event) WHERE looks_back AND status NOT IN (4, 6);
ALTER TABLE ps_instances ADD is_exclusive INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ps_instances ADD key_seed BLOB;
CREATE INDEX ps_instances_replaceable ON ps_instances (key_seed) WHERE key_seed IS NOT NULL AND status = 5;
ALTER TABLE ps_instances ADD is_replaced INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ps_instances ADD has_reported_fault INTEGER NOT NULL DEFAULT 0;

ALTER TABLE ps_inbox ADD is_start INTEGER NOT NULL DEFAULT 0;

ALTER TABLE ps_pending_triggers ADD event INTEGER;
UPDATE ps_pending_triggers SET event = (SELECT seq FROM ps_events e WHERE e.kept_from = at AND e.event = body) WHERE lifecycle_event IS NULL;
CREATE INDEX ps_pending_triggers_by_event ON ps_pending_triggers (event) WHERE event IS NOT NULL;

ALTER TABLE ps_timers ADD priority INTEGER NOT NULL DEFAULT 1;
DROP INDEX ps_timers_in_order;
UPDATE ps_timers SET priority = (SELECT priority FROM ps_instances WHERE seq = instance);
CREATE INDEX ps_timers_in_order ON ps_timers (priority, due_at);

CREATE TABLE ps_copy AS SELECT topic, priority, instance, since FROM ps_subscriptions JOIN ps_instances ON seq = instance;
DROP TABLE ps_subscriptions;
CREATE TABLE ps_subscriptions (
    topic    BLOB    NOT NULL,
    priority INTEGER NOT NULL,
    instance INTEGER NOT NULL,
    since    INTEGER NOT NULL,  -- the latest event when it was made
    PRIMARY KEY (topic, priority, instance)
) STRICT, WITHOUT ROWID;
INSERT INTO ps_subscriptions SELECT * FROM ps_copy;
DROP TABLE ps_copy;
CREATE UNIQUE INDEX ps_subscriptions_by_instance ON ps_subscriptions (instance, topic);

-- An event has a broadcast for each level of listeners that it has yet to reach.
ALTER TABLE ps_broadcasts ADD priority INTEGER NOT NULL DEFAULT 1;
INSERT INTO ps_broadcasts (topic, event, horizon, at, reached, priority)
SELECT topic, event, horizon, at, reached, level FROM ps_broadcasts, (SELECT 0 AS level UNION SELECT 2) ORDER BY seq;
DROP INDEX ps_broadcasts_by_topic;
CREATE INDEX ps_broadcasts_by_topic ON ps_broadcasts (topic, priority, event);
CREATE INDEX ps_broadcasts_in_order ON ps_broadcasts (priority);

ALTER TABLE ps_schedules ADD priority INTEGER NOT NULL DEFAULT 1;
ALTER TABLE ps_pending_triggers ADD priority INTEGER NOT NULL DEFAULT 1;
CREATE INDEX ps_pending_triggers_in_order ON ps_pending_triggers (priority);
CREATE INDEX ps_pending_triggers_by_instance ON ps_pending_triggers (instance) WHERE instance IS NOT NULL;

ALTER TABLE ps_checkpoints ADD version INTEGER NOT NULL DEFAULT 0;
DROP INDEX ps_instances_by_end;
CREATE INDEX ps_instances_by_end ON ps_instances (CAST(status = 5 AS int), finished_at) WHERE finished_at IS NOT NULL;

-- No host lives during a migration, so none needs to be told of anything.
DELETE FROM ps_pending_commands WHERE stop IS NULL;
DROP TABLE ps_notices;
CREATE TABLE ps_notifications (
    owner    INTEGER NOT NULL,
    instance INTEGER NOT NULL,
    kind     INTEGER NOT NULL,
    version  INTEGER NOT NULL,
    PRIMARY KEY (owner, instance, kind, version)
) STRICT, WITHOUT ROWID;

-- `waiting_for` is a MessagePack array of arrays, each of which begins with a task's pointer. Only a lone pointer of up
-- to 255 bytes, with no escapes, is taken from it. Any other instance matches every search until its next snapshot.
ALTER TABLE ps_checkpoints ADD tasks TEXT;
WITH lengths (header, size) AS MATERIALIZED (
    SELECT unhex('A0'), 0 UNION ALL SELECT unhex(printf('%02X', 161 + size)), size + 1 FROM lengths WHERE size < 31
), longer (header, size) AS MATERIALIZED (
    SELECT unhex('D920'), 32 UNION ALL SELECT unhex(printf('D9%02X', size + 1)), size + 1 FROM longer WHERE size < 255
)
UPDATE ps_checkpoints SET tasks = coalesce((
    SELECT CAST(pointer AS TEXT) || ' ' FROM (SELECT coalesce(
        (SELECT substr(waiting_for, 4, size) FROM lengths WHERE header = substr(waiting_for, 3, 1)),
        (SELECT substr(waiting_for, 5, size) FROM longer WHERE header = substr(waiting_for, 3, 2))) AS pointer)
    WHERE substr(waiting_for, 1, 1) = x'91' AND NOT instr(pointer, x'7e') AND NOT instr(pointer, x'00')), '*')
WHERE length(waiting_for) > 1;
DROP INDEX ps_instances_by_kind;
ALTER TABLE ps_instances ADD tasks TEXT NOT NULL DEFAULT '';
UPDATE ps_instances SET tasks = iif(status = 1, '*', coalesce((SELECT tasks FROM ps_checkpoints WHERE instance = seq), ''))
WHERE seq IN (SELECT instance FROM ps_checkpoints);
CREATE INDEX ps_instances_by_kind ON ps_instances (status, priority, definition, tasks);

ALTER TABLE ps_definitions ADD check_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ps_definitions ADD is_unused INTEGER NOT NULL DEFAULT 0;
CREATE INDEX ps_definitions_to_check ON ps_definitions (check_at);
CREATE TABLE ps_copy AS SELECT id, pattern FROM ps_patterns;
DROP TABLE ps_patterns;
CREATE TABLE ps_patterns (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    pattern    TEXT NOT NULL,
    definition INTEGER,  -- null for one from schema 1, and 0 for one of flows as code; those are never pruned
    -- The events up to this one came before it, and have yet to be kept under its topics. For a definition's pattern it is
    -- null until an instance migrates there.
    unrouted_to INTEGER,
    UNIQUE (definition, pattern)
) STRICT;
INSERT INTO ps_patterns (id, pattern) SELECT * FROM ps_copy;
DROP TABLE ps_copy;

ALTER TABLE ps_catalog ADD directory TEXT;
CREATE TABLE ps_flows (
    revision    INTEGER PRIMARY KEY AUTOINCREMENT,
    flow        TEXT    NOT NULL UNIQUE,
    promoted    TEXT,
    is_disabled INTEGER NOT NULL,
    is_paused   INTEGER NOT NULL,
    last_run    BLOB
) STRICT;
-- In format 1, starts and schedules used the highest version, even if that was a prerelease.
INSERT INTO ps_flows (flow, promoted, is_disabled, is_paused)
SELECT flow, (SELECT version FROM ps_catalog c WHERE c.flow = f.flow ORDER BY rank DESC LIMIT 1), false, false
FROM (SELECT DISTINCT flow FROM ps_catalog) f;

ALTER TABLE ps_catalog ADD is_withdrawn INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ps_checkpoints ADD migration TEXT;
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

ALTER TABLE ps_tokens ADD pools TEXT NOT NULL DEFAULT '';
ALTER TABLE ps_tokens ADD expires_at INTEGER;
ALTER TABLE ps_limits ADD handed_out_to INTEGER NOT NULL DEFAULT 0;
CREATE TABLE ps_attempts (
    instance        INTEGER NOT NULL,
    number          INTEGER NOT NULL,
    status          INTEGER NOT NULL,
    priority        INTEGER NOT NULL,
    place           INTEGER NOT NULL,
    line            TEXT,
    fairness        TEXT,
    runner          TEXT,
    sequence        INTEGER NOT NULL,
    secret          BLOB,
    crashes         INTEGER NOT NULL,
    is_stopping     INTEGER NOT NULL,
    stops_at        INTEGER,
    stops_on_cancel INTEGER NOT NULL,
    journal         INTEGER,
    saved           INTEGER NOT NULL,
    is_yielding     INTEGER NOT NULL,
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
    input           TEXT,
    progress        TEXT,
    hides_secret    INTEGER NOT NULL DEFAULT 0,
    UNIQUE (instance, number)
) STRICT;
CREATE INDEX ps_attempts_in_order ON ps_attempts (line, place, instance, number) WHERE line IS NOT NULL;
CREATE INDEX ps_attempts_by_fairness ON ps_attempts (fairness, line, place) WHERE fairness IS NOT NULL;
CREATE INDEX ps_attempts_by_runner ON ps_attempts (runner) WHERE runner IS NOT NULL;

CREATE TABLE ps_journal (
    instance INTEGER NOT NULL,
    position INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    entry    TEXT    NOT NULL,
    UNIQUE (instance, position)
) STRICT;

CREATE TABLE ps_runners (
    key       TEXT PRIMARY KEY,
    functions TEXT    NOT NULL,
    slots     INTEGER NOT NULL,
    stopping  INTEGER NOT NULL,
    lease     INTEGER NOT NULL,
    sequence  INTEGER NOT NULL,
    hand_out  TEXT    NOT NULL,
    seen_at   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE ps_admissions (
    instance    INTEGER PRIMARY KEY,
    on_conflict INTEGER NOT NULL,
    priority    INTEGER NOT NULL,
    start_at    INTEGER,
    debounce    TEXT,
    latest_at   INTEGER,
    singleton   TEXT,
    place       INTEGER
) STRICT;
CREATE INDEX ps_admissions_by_debounce ON ps_admissions (debounce, start_at) WHERE debounce IS NOT NULL;
CREATE INDEX ps_admissions_in_order ON ps_admissions (singleton, place) WHERE place IS NOT NULL;
CREATE INDEX ps_admissions_by_level ON ps_admissions (singleton, priority) WHERE place IS NOT NULL;

CREATE TABLE ps_aliases (
    name      TEXT PRIMARY KEY,
    instance  BLOB    NOT NULL,
    input     BLOB,
    kept_from INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX ps_aliases_by_instance ON ps_aliases (instance);
CREATE INDEX ps_aliases_by_age ON ps_aliases (kept_from);

CREATE TABLE ps_limit_keys (
    name      TEXT PRIMARY KEY,
    paced_to  INTEGER NOT NULL,
    debts     TEXT    NOT NULL,
    grant_at  INTEGER,
    priority  INTEGER,
    served_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX ps_limit_keys_in_order ON ps_limit_keys (priority, grant_at) WHERE grant_at IS NOT NULL;
CREATE INDEX ps_limit_keys_idle ON ps_limit_keys (paced_to) WHERE priority IS NULL;
CREATE INDEX ps_limit_keys_by_time ON ps_limit_keys (served_at);
CREATE INDEX ps_attempts_by_limit ON ps_attempts (limit_name, priority) WHERE limit_name IS NOT NULL AND status = 0;

ALTER TABLE ps_instances ADD fairness_weight INTEGER;
-- A round of the fairness keys has room for the turns of keys that have weights.
UPDATE ps_queue SET place = place * 1000000 WHERE line = 2;
UPDATE ps_permits SET place = place * 1000000;

ALTER TABLE ps_instances ADD retried_at INTEGER;
ALTER TABLE ps_checkpoints ADD open_spans BLOB;
ALTER TABLE ps_definitions ADD confined_to TEXT;
ALTER TABLE ps_events ADD audience TEXT;
ALTER TABLE ps_tokens ADD namespaces TEXT;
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

-- Each namespace gets needs of its own.
CREATE TABLE ps_copy AS SELECT d.id, lower(substr(flow, 1, instr(flow, '/') - 1)) AS namespace, names
FROM ps_definitions d JOIN ps_needs n ON n.id = d.needs;
DROP TABLE ps_needs;
CREATE TABLE ps_needs (
    id        INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,  -- in lower case
    names     TEXT NOT NULL,  -- a JSON array
    UNIQUE (namespace, names)
) STRICT;
INSERT INTO ps_needs (namespace, names) SELECT DISTINCT namespace, names FROM ps_copy;
UPDATE ps_definitions SET needs = n.id FROM ps_copy c JOIN ps_needs n USING (namespace, names) WHERE c.id = ps_definitions.id;
DROP TABLE ps_copy;
DROP INDEX ps_queue_by_fairness;
UPDATE ps_queue SET needs = (SELECT d.needs FROM ps_instances i JOIN ps_definitions d ON d.id = i.definition WHERE seq = instance);
CREATE INDEX ps_queue_by_fairness ON ps_queue (fairness, needs, priority, is_child, place) WHERE fairness IS NOT NULL;
ALTER TABLE ps_timers ADD needs INTEGER NOT NULL DEFAULT 0;
UPDATE ps_timers SET needs = (SELECT d.needs FROM ps_instances i JOIN ps_definitions d ON d.id = i.definition WHERE seq = instance);
CREATE INDEX ps_timers_by_needs ON ps_timers (needs, priority, due_at);
ALTER TABLE ps_pending_triggers ADD namespace TEXT NOT NULL DEFAULT '';
UPDATE ps_pending_triggers SET namespace = (SELECT n.namespace FROM ps_definitions d JOIN ps_needs n ON n.id = d.needs WHERE d.id = definition);
CREATE INDEX ps_pending_triggers_by_namespace ON ps_pending_triggers (namespace, priority + 0);

ALTER TABLE ps_hosts ADD version TEXT NOT NULL DEFAULT '';
ALTER TABLE ps_hosts ADD format INTEGER NOT NULL DEFAULT 1;
ALTER TABLE ps_definitions ADD format INTEGER NOT NULL DEFAULT 1;
ALTER TABLE ps_patterns ADD format INTEGER NOT NULL DEFAULT 1;
ALTER TABLE ps_instances ADD own_needs INTEGER;
ALTER TABLE ps_events ADD routed_by INTEGER;
ALTER TABLE ps_events ADD routed_to BLOB;
ALTER TABLE ps_events ADD last_pattern INTEGER;
CREATE INDEX ps_events_partly_routed ON ps_events (routed_by) WHERE routed_by IS NOT NULL;

ALTER TABLE ps_inbox ADD is_dropped INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ps_inbox ADD deleted_id BLOB;
ALTER TABLE ps_inbox ADD deleted_flow TEXT;
ALTER TABLE ps_inbox ADD is_late INTEGER NOT NULL DEFAULT 0;
CREATE INDEX ps_inbox_late ON ps_inbox (instance, event) WHERE is_late AND NOT is_consumed;
INSERT INTO ps_labels (name, value, instance) SELECT '$parent', lower(hex(parent)), seq FROM ps_instances WHERE parent IS NOT NULL;
