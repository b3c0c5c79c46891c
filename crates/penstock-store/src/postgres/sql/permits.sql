-- An instance's permits: their places in line, and their return. A limit whose `grant_at` is 0 has its line looked at
-- before the batch ends.

-- The round after its key's last, or after the one that is being served.
CREATE FUNCTION ps_permit_turn(of_limit text, key bytea, level smallint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN 1 + greatest(0,
        (SELECT place FROM ps_permits WHERE name = of_limit AND priority = level AND granted_at IS NULL ORDER BY place LIMIT 1),
        (SELECT place + 0 FROM ps_permits
         WHERE name || '' = of_limit COLLATE "C" AND fairness = key AND priority + 0 = level AND granted_at IS NULL
         ORDER BY place + 0 DESC LIMIT 1));
END $$;

CREATE FUNCTION ps_change_permits(a ps_actor, owner_seq bigint, added ps_permit[], dropped bigint[], has_state bool)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    it record;
    permit ps_permit;
    names text[];
BEGIN
    WITH gone AS (DELETE FROM ps_permits WHERE instance = owner_seq AND number = ANY (dropped) RETURNING name)
    SELECT array_agg(name) INTO names FROM gone;
    SELECT priority, coalesce(fairness, '') AS fairness INTO it FROM ps_instances WHERE seq = owner_seq;
    FOREACH permit IN ARRAY added LOOP
        INSERT INTO ps_permits (instance, number, name, is_action_scoped, priority, fairness, place, asked_at)
        VALUES (owner_seq, permit.number, permit.name, permit.is_action_scoped, it.priority, it.fairness,
                ps_permit_turn(permit.name, it.fairness, it.priority), a.now)
        ON CONFLICT DO NOTHING;
        names := names || permit.name;
    END LOOP;
    UPDATE ps_limits SET grant_at = 0 WHERE name = ANY (names) AND grant_at IS DISTINCT FROM 0;
    UPDATE ps_checkpoints SET wake_at = NULL WHERE instance = owner_seq AND NOT has_state AND wake_at IS NOT NULL;
END $$;

-- `which` is 'all', 'held briefly' or 'not held'. Their snapshots still want them, so they must run, and ask again,
-- before they sleep.
CREATE FUNCTION ps_give_back(seqs bigint[], which text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    names text[];
    waiters bigint[];
BEGIN
    IF NOT EXISTS (SELECT FROM ps_permits WHERE instance = ANY (seqs)) THEN
        RETURN;
    END IF;
    WITH gone AS (
        DELETE FROM ps_permits
        WHERE instance = ANY (seqs) AND CASE which
            WHEN 'held briefly' THEN is_action_scoped AND granted_at + 0 = ps_held()
            WHEN 'not held' THEN granted_at IS DISTINCT FROM ps_held()
            ELSE true END
        RETURNING *
    )
    SELECT array_agg(name), array_agg(instance) FILTER (WHERE granted_at IS DISTINCT FROM ps_held()) INTO names, waiters FROM gone;
    IF names IS NOT NULL THEN
        UPDATE ps_limits SET grant_at = 0 WHERE name = ANY (names) AND grant_at IS DISTINCT FROM 0;
        UPDATE ps_checkpoints SET wake_at = NULL WHERE instance = ANY (waiters);
    END IF;
END $$;

CREATE FUNCTION ps_move_permits(owner_seq bigint, level smallint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    it ps_permits;
BEGIN
    FOR it IN SELECT * FROM ps_permits WHERE instance = owner_seq AND priority <> level ORDER BY number LOOP
        UPDATE ps_permits SET priority = level, place = ps_permit_turn(it.name, it.fairness, level)
        WHERE instance = owner_seq AND number = it.number;
    END LOOP;
END $$;
