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
