-- From schema 1 to schema 2.

-- `origin` is JSON that only the engine reads. The default is for the rows of schema 1, which keep their
-- idempotency keys by it.
ALTER TABLE ps_instances ADD origin TEXT DEFAULT '{"is_from_format_1":true,"is_repeatable":true}';
-- It may take an event from before its `listen`, so those after `after_event` are kept while it lives.
ALTER TABLE ps_instances ADD looks_back INTEGER NOT NULL DEFAULT 0;
UPDATE ps_instances SET looks_back = 1
WHERE status NOT IN (4, 6) AND definition IN (SELECT id FROM ps_definitions WHERE instr(source, 'correlate'));
CREATE INDEX ps_instances_looking_back ON ps_instances (after_event) WHERE looks_back AND status NOT IN (4, 6);
-- A schedule started it whose runs must not overlap.
ALTER TABLE ps_instances ADD is_exclusive INTEGER NOT NULL DEFAULT 0;
-- Of a child: what it shares with the children that its parent's retries start in its place.
ALTER TABLE ps_instances ADD key_seed BLOB;
CREATE INDEX ps_instances_replaceable ON ps_instances (key_seed) WHERE key_seed IS NOT NULL AND status = 5;
-- It had faulted, and another child has taken over its work. So it is not retried, and a cancel runs no handler.
ALTER TABLE ps_instances ADD is_replaced INTEGER NOT NULL DEFAULT 0;
-- Its parent was told that it faulted, and may await it again.
ALTER TABLE ps_instances ADD has_reported_fault INTEGER NOT NULL DEFAULT 0;

-- The event started the instance. Such a letter is consumed from the first.
ALTER TABLE ps_letters ADD is_start INTEGER NOT NULL DEFAULT 0;

-- The number of the event that starts the flow.
ALTER TABLE ps_errands ADD event INTEGER;
UPDATE ps_errands SET event = (SELECT seq FROM ps_events e WHERE e.kept_from = at AND e.event = body) WHERE milestone IS NULL;
CREATE INDEX ps_errands_by_event ON ps_errands (event) WHERE event IS NOT NULL;

-- Timers, deliveries and errands are worked off by level.
ALTER TABLE ps_timers ADD priority INTEGER NOT NULL DEFAULT 1;
DROP INDEX ps_timers_in_order;
UPDATE ps_timers SET priority = (SELECT priority FROM ps_instances WHERE seq = instance);
CREATE INDEX ps_timers_in_order ON ps_timers (priority, due_at);

-- The table is copied, because SQLite refuses a rename while any view of the user's is invalid.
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

-- The level of its runs. Each run sets it too, since only the engine can read it from a definition.
ALTER TABLE ps_schedules ADD priority INTEGER NOT NULL DEFAULT 1;
ALTER TABLE ps_errands ADD priority INTEGER NOT NULL DEFAULT 1;
CREATE INDEX ps_errands_in_order ON ps_errands (priority);
CREATE INDEX ps_errands_by_instance ON ps_errands (instance) WHERE instance IS NOT NULL;
