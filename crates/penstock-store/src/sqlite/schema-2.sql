-- From schema 1 to schema 2. Each default is what the rows of schema 1 need; new rows state their own values.

-- `origin` is JSON that only the engine reads. An older instance keeps the idempotency keys that it has.
ALTER TABLE ps_instances ADD origin TEXT DEFAULT '{"is_from_format_1":true,"is_repeatable":true}';
-- It may take an event from before its `listen`, so those after `after_event` are kept while it lives.
ALTER TABLE ps_instances ADD looks_back INTEGER NOT NULL DEFAULT 1;
CREATE INDEX ps_instances_looking_back ON ps_instances (after_event) WHERE looks_back AND status NOT IN (4, 6);
-- A schedule started it whose runs must not overlap.
ALTER TABLE ps_instances ADD is_exclusive INTEGER NOT NULL DEFAULT 0;

-- The event started the instance. Such a letter is consumed from the first.
ALTER TABLE ps_letters ADD is_start INTEGER NOT NULL DEFAULT 0;

-- The number of the event that starts the flow.
ALTER TABLE ps_errands ADD event INTEGER;
UPDATE ps_errands SET event = (SELECT seq FROM ps_events e WHERE e.kept_from = at AND e.event = body) WHERE milestone IS NULL;
CREATE INDEX ps_errands_by_event ON ps_errands (event) WHERE event IS NOT NULL;
