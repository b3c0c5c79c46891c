-- Migrates schemas 1 and 2, which have the same tables, to the one in schema.sql.

CREATE TABLE ps_transaction_lock ();

ALTER TABLE ps_letters RENAME TO ps_inbox;
ALTER TABLE ps_orders RENAME TO ps_pending_commands;
ALTER TABLE ps_notices RENAME TO ps_notifications;
ALTER TABLE ps_errands RENAME TO ps_pending_triggers;
ALTER TABLE ps_notifications RENAME news TO kind;
ALTER TABLE ps_pending_triggers RENAME milestone TO lifecycle_event;
ALTER TABLE ps_watched RENAME milestone TO lifecycle_event;
ALTER TABLE ps_checkpoints RENAME mail_seen TO inbox_seen;
ALTER TABLE ps_limits RENAME call_at TO grant_at;
ALTER TABLE ps_permits RENAME called_at TO granted_at;
ALTER TABLE ps_permits RENAME is_brief TO is_action_scoped;
ALTER INDEX ps_letters_waiting RENAME TO ps_inbox_waiting;
ALTER INDEX ps_letters_by_event RENAME TO ps_inbox_by_event;
ALTER INDEX ps_permits_called RENAME TO ps_permits_granted;
ALTER INDEX ps_letters_pkey RENAME TO ps_inbox_pkey;
ALTER INDEX ps_orders_pkey RENAME TO ps_pending_commands_pkey;
ALTER INDEX ps_errands_pkey RENAME TO ps_pending_triggers_pkey;

ALTER TABLE ps_instances
    DROP needs,
    ADD origin       bytea DEFAULT '{"is_from_format_1":true,"is_repeatable":true}',
    ADD looks_back   bool NOT NULL DEFAULT false,
    ADD is_exclusive bool NOT NULL DEFAULT false,
    ADD key_seed     uuid,
    ADD is_replaced  bool NOT NULL DEFAULT false,
    ADD has_reported_fault bool NOT NULL DEFAULT false;
UPDATE ps_instances SET looks_back = true
WHERE status NOT IN (4, 6) AND definition IN (SELECT id FROM ps_definitions WHERE position('correlate' IN source) > 0);
CREATE INDEX ps_instances_replaceable ON ps_instances (key_seed) WHERE key_seed IS NOT NULL AND status + 0 = 5;
CREATE INDEX ps_instances_looking_back ON ps_instances (after_event) WHERE looks_back AND status NOT IN (4, 6);

ALTER TABLE ps_inbox ADD is_start bool NOT NULL DEFAULT false;

ALTER TABLE ps_pending_triggers ADD event bigint;
UPDATE ps_pending_triggers SET event = (SELECT min(seq) FROM ps_events e WHERE e.kept_from = at AND e.event = body) WHERE lifecycle_event IS NULL;
CREATE INDEX ps_pending_triggers_by_event ON ps_pending_triggers (event) WHERE event IS NOT NULL;

ALTER TABLE ps_timers ADD priority smallint NOT NULL DEFAULT 1;
DROP INDEX ps_timers_in_order;
UPDATE ps_timers t SET priority = i.priority FROM ps_instances i WHERE i.seq = t.instance AND i.priority <> 1;
CREATE INDEX ps_timers_in_order ON ps_timers (priority, due_at, (instance + 0));

ALTER TABLE ps_subscriptions ADD priority smallint NOT NULL DEFAULT 1, DROP CONSTRAINT ps_subscriptions_pkey;
UPDATE ps_subscriptions s SET priority = i.priority FROM ps_instances i WHERE i.seq = s.instance AND i.priority <> 1;
ALTER TABLE ps_subscriptions ADD PRIMARY KEY (topic, priority, instance);

ALTER TABLE ps_broadcasts ADD priority smallint NOT NULL DEFAULT 1;
INSERT INTO ps_broadcasts (topic, event, horizon, at, reached, priority)
SELECT topic, event, horizon, at, reached, level FROM ps_broadcasts, unnest('{0, 2}'::smallint[]) level ORDER BY seq;
DROP INDEX ps_broadcasts_by_topic;
CREATE INDEX ps_broadcasts_by_topic ON ps_broadcasts (topic, priority, event);
CREATE INDEX ps_broadcasts_in_order ON ps_broadcasts ((priority + 0), (seq + 0));

ALTER TABLE ps_schedules ADD priority smallint NOT NULL DEFAULT 1;
ALTER TABLE ps_pending_triggers ADD priority smallint NOT NULL DEFAULT 1;
CREATE INDEX ps_pending_triggers_in_order ON ps_pending_triggers (priority, (number + 0));
CREATE INDEX ps_pending_triggers_by_instance ON ps_pending_triggers (instance) WHERE instance IS NOT NULL;

DROP TABLE ps_receipts;
ALTER TABLE ps_hosts ADD last_batch bigint NOT NULL DEFAULT 0;
ALTER TABLE ps_checkpoints ADD version bigint NOT NULL DEFAULT 0;
ALTER TABLE ps_notifications
    ADD version bigint NOT NULL DEFAULT 0, DROP CONSTRAINT ps_notices_pkey, ADD PRIMARY KEY (owner, instance, kind, version);
DELETE FROM ps_pending_commands WHERE stop IS NULL;
ALTER TABLE ps_limits ALTER debts DROP DEFAULT, ALTER debts TYPE text USING to_json(debts), ALTER debts SET DEFAULT '[0,0,0]';

-- `waiting_for` is a MessagePack array of arrays, each of which begins with a task's pointer. Only a lone pointer of up
-- to 255 bytes, with no escapes, is taken from it. Any other instance matches every search until its next snapshot.
ALTER TABLE ps_checkpoints ADD tasks bytea;
UPDATE ps_checkpoints SET tasks = coalesce((
    SELECT pointer || ' ' FROM (SELECT CASE
        WHEN get_byte(waiting_for, 2) BETWEEN 160 AND 191 THEN substr(waiting_for, 4, get_byte(waiting_for, 2) - 160)
        WHEN get_byte(waiting_for, 2) = 217 THEN substr(waiting_for, 5, get_byte(waiting_for, 3)) END) found (pointer)
    WHERE get_byte(waiting_for, 0) = 145 AND position('~' IN pointer) = 0), '*')
WHERE length(waiting_for) > 3;
DROP INDEX ps_instances_by_kind;
ALTER TABLE ps_instances ADD tasks bytea NOT NULL DEFAULT '';
UPDATE ps_instances i SET tasks = CASE WHEN status = 1 THEN '*' ELSE coalesce(c.tasks, '') END
FROM ps_checkpoints c WHERE c.instance = i.seq;
CREATE INDEX ps_instances_by_kind ON ps_instances (status, priority, definition, tasks, (seq + 0));

ALTER TABLE ps_definitions ADD check_at bigint NOT NULL DEFAULT 0, ADD is_unused bool NOT NULL DEFAULT false;
CREATE INDEX ps_definitions_to_check ON ps_definitions (check_at);
ALTER TABLE ps_patterns ADD definition int, ADD unrouted_to bigint;
DROP INDEX ps_patterns_once;
CREATE UNIQUE INDEX ps_patterns_once ON ps_patterns (definition, sha256(pattern));

ALTER TABLE ps_catalog ADD directory bytea;
CREATE TABLE ps_flows (
    revision    bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    flow        text   COLLATE "C" NOT NULL UNIQUE,
    promoted    text   COLLATE "C",
    is_disabled bool   NOT NULL,
    is_paused   bool   NOT NULL,
    last_run    uuid
);
-- In format 1, starts and schedules used the highest version, even if that was a prerelease.
INSERT INTO ps_flows (flow, promoted, is_disabled, is_paused)
SELECT flow, (SELECT version FROM ps_catalog c WHERE c.flow = f.flow ORDER BY rank DESC LIMIT 1), false, false
FROM (SELECT DISTINCT flow FROM ps_catalog) f;

ALTER TABLE ps_catalog ADD is_withdrawn bool NOT NULL DEFAULT false;
ALTER TABLE ps_checkpoints ADD migration bytea;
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

ALTER TABLE ps_tokens ADD pools bytea NOT NULL DEFAULT '', ADD expires_at bigint;
ALTER TABLE ps_limits ADD handed_out_to bigint NOT NULL DEFAULT 0;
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
) WITH (autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_scale_factor = 0, vacuum_index_cleanup = on, vacuum_truncate = false);
CREATE INDEX ps_attempts_in_order ON ps_attempts (line, place, (instance + 0), (number + 0)) WHERE line IS NOT NULL;
CREATE INDEX ps_attempts_by_fairness ON ps_attempts (fairness, sha256(line), (place + 0)) WHERE fairness IS NOT NULL;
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
) WITH (autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_scale_factor = 0, vacuum_index_cleanup = on, vacuum_truncate = false);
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
) WITH (autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_scale_factor = 0, vacuum_index_cleanup = on, vacuum_truncate = false);
CREATE INDEX ps_limit_keys_in_order ON ps_limit_keys (priority, grant_at) WHERE grant_at IS NOT NULL;
CREATE INDEX ps_limit_keys_idle ON ps_limit_keys (paced_to) WHERE priority IS NULL;
CREATE INDEX ps_limit_keys_by_time ON ps_limit_keys (served_at);

CREATE INDEX ps_attempts_by_limit ON ps_attempts (limit_name, priority) WHERE limit_name IS NOT NULL AND status = 0;

ALTER TABLE ps_instances ADD fairness_weight smallint;
-- A round of the fairness keys has room for the turns of keys that have weights.
UPDATE ps_queue SET place = place * 1000000 WHERE line = 2;
UPDATE ps_permits SET place = place * 1000000;

ALTER TABLE ps_instances ADD retried_at bigint;
ALTER TABLE ps_checkpoints ADD open_spans bytea;
ALTER TABLE ps_definitions ADD confined_to text COLLATE "C";
ALTER TABLE ps_events ADD audience text COLLATE "C";
ALTER TABLE ps_tokens ADD namespaces text COLLATE "C";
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

-- Each namespace gets needs of its own.
ALTER TABLE ps_needs ADD namespace text NOT NULL DEFAULT '' COLLATE "C";
INSERT INTO ps_needs (namespace, names)
SELECT DISTINCT lower(split_part(flow, '/', 1)), names FROM ps_definitions d JOIN ps_needs n ON n.id = d.needs;
UPDATE ps_definitions d SET needs = own.id FROM ps_needs shared JOIN ps_needs own ON own.names = shared.names
WHERE shared.id = d.needs AND own.namespace = lower(split_part(d.flow, '/', 1));
DELETE FROM ps_needs WHERE namespace = '';
DROP INDEX ps_queue_by_fairness;
UPDATE ps_queue q SET needs = d.needs FROM ps_instances i JOIN ps_definitions d ON d.id = i.definition WHERE i.seq = q.instance;
CREATE INDEX ps_queue_by_fairness ON ps_queue (fairness, (needs + 0), (priority + 0), is_child, (place + 0)) WHERE fairness IS NOT NULL;
ALTER TABLE ps_timers ADD needs int NOT NULL DEFAULT 0;
UPDATE ps_timers t SET needs = d.needs FROM ps_instances i JOIN ps_definitions d ON d.id = i.definition WHERE i.seq = t.instance;
CREATE INDEX ps_timers_by_needs ON ps_timers (needs, (priority + 0), (due_at + 0), (instance + 0));
ALTER TABLE ps_pending_triggers ADD namespace text NOT NULL DEFAULT '' COLLATE "C";
UPDATE ps_pending_triggers t SET namespace = n.namespace FROM ps_definitions d JOIN ps_needs n ON n.id = d.needs WHERE d.id = t.definition;
CREATE INDEX ps_pending_triggers_by_namespace ON ps_pending_triggers (namespace, (priority + 0), number);

ALTER TABLE ps_hosts ADD version text NOT NULL DEFAULT '', ADD format bigint NOT NULL DEFAULT 1;
ALTER TABLE ps_definitions ADD format bigint NOT NULL DEFAULT 1;
ALTER TABLE ps_patterns ADD format int NOT NULL DEFAULT 1;
ALTER TABLE ps_instances ADD own_needs int;
ALTER TABLE ps_events ADD routed_by int, ADD routed_to bytea, ADD last_pattern bigint;
CREATE INDEX ps_events_partly_routed ON ps_events (routed_by) WHERE routed_by IS NOT NULL;

ALTER TABLE ps_inbox ADD is_dropped bool NOT NULL DEFAULT false, ADD deleted_id uuid, ADD deleted_flow text COLLATE "C",
    ADD is_late bool NOT NULL DEFAULT false;
CREATE INDEX ps_inbox_late ON ps_inbox (instance, event) WHERE is_late AND NOT is_consumed;
INSERT INTO ps_labels (name, value, instance)
SELECT '$parent', convert_to(replace(parent::text, '-', ''), 'UTF8'), seq FROM ps_instances WHERE parent IS NOT NULL;
