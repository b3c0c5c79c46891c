-- From schema 2 to schema 3. The SQLite store's schema-2.sql explains the columns.

ALTER TABLE ps_instances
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

ALTER TABLE ps_letters ADD is_start bool NOT NULL DEFAULT false;

ALTER TABLE ps_errands ADD event bigint;
UPDATE ps_errands SET event = (SELECT min(seq) FROM ps_events e WHERE e.kept_from = at AND e.event = body) WHERE milestone IS NULL;
CREATE INDEX ps_errands_by_event ON ps_errands (event) WHERE event IS NOT NULL;
