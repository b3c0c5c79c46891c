-- Stores new instances.

-- Gives for each start true if it was created, the id that has its key, or null if it is stale.
CREATE FUNCTION ps_start(a ps_actor, starts ps_start[], blobs bytea[]) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    latest_catalog bigint := ps_catalog_revision();
    latest_event bigint := ps_last_event();
    created bigint[];
    has_queued bool;
    keyed bigint[];
    answers json;
BEGIN
    WITH given AS MATERIALIZED (
        SELECT s.*, nextval('ps_instance_numbers') AS seq, d.id AS definition_id, d.flow, d.needs,
               s.claimed AND a.host IS NOT NULL AS is_held
        FROM unnest(starts) WITH ORDINALITY s,
             LATERAL (SELECT id, flow, needs FROM ps_definitions WHERE digest = blobs[s.definition] LIMIT 1) d
        WHERE s.catalog IS NULL OR s.catalog = latest_catalog
    ), inserted AS (
        -- In the order of their keys, so that two hosts cannot each wait for a key of the other's.
        INSERT INTO ps_instances (seq, id, definition, needs, flow, key, status, priority, created_at, started_at, after_event,
                                  parent, depth, is_awaited, is_quiet, fairness, labels, trace, origin, looks_back, key_seed)
        SELECT seq, id, definition_id, needs, flow, blobs[key], is_held::int, priority, created_at,
               CASE WHEN is_held THEN created_at END, latest_event,
               parent, coalesce(depth, 0), is_awaited IS TRUE, is_quiet IS TRUE, blobs[fairness], blobs[labels], trace,
               blobs[origin], looks_back IS TRUE, key_seed
        FROM given ORDER BY blobs[key], flow, seq
        ON CONFLICT DO NOTHING RETURNING seq
    ), new AS MATERIALIZED (
        SELECT * FROM given WHERE seq = ANY (ARRAY(SELECT seq FROM inserted))
    ), inputs AS (
        INSERT INTO ps_inputs SELECT seq, blobs[input] FROM new
    ), labelled AS (
        INSERT INTO ps_labels SELECT seq, blobs[l.name], blobs[l.value] FROM new, unnest(label_names, label_values) l (name, value)
    ), announced AS (
        INSERT INTO ps_pending_triggers (at, definition, lifecycle_event, instance, key, priority)
        SELECT created_at, definition_id, 0, id, blobs[key], priority FROM new
        WHERE is_held AND is_quiet IS NOT TRUE AND EXISTS (SELECT FROM ps_watched WHERE lifecycle_event = 0) ORDER BY seq
    ), locked AS (
        INSERT INTO ps_checkpoints (instance, owner, revision) SELECT seq, a.host, 0 FROM new WHERE is_held
    ), queued AS (
        INSERT INTO ps_queue (instance, needs, home, priority, line, place, queued_at, is_child)
        SELECT seq, needs, coalesce(a.host, 0), priority, line, CASE WHEN line = 0 THEN created_at ELSE 0 END, created_at, false
        FROM new WHERE NOT is_held AND line < 2
    )
    SELECT array_agg(ordinality), bool_or(NOT is_held), array_agg(seq) FILTER (WHERE NOT is_held AND line = 2)
    INTO created, has_queued, keyed FROM new;
    IF has_queued THEN
        PERFORM ps_enqueue_keyed(coalesce(a.host, 0), keyed, NULL);
        PERFORM ps_wake(a, NULL);
    END IF;
    -- A statement of its own, to see a key that another host committed meanwhile.
    SELECT json_agg(CASE
        WHEN s.ordinality = ANY (created) THEN to_json(true)
        WHEN s.catalog IS NULL OR s.catalog = latest_catalog THEN (
            SELECT to_json(coalesce((SELECT id FROM ps_instances WHERE key = blobs[s.key] AND flow || '' = d.flow), s.id))
            FROM ps_definitions d WHERE d.digest = blobs[s.definition])
        END) INTO answers
    FROM unnest(starts) WITH ORDINALITY s;
    RETURN answers;
END $$;
