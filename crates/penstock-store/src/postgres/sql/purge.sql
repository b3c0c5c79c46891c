-- Removes instances and events.

CREATE FUNCTION ps_delete(seqs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_drop_state(seqs);
    DELETE FROM ps_inbox WHERE instance = ANY (seqs);
    DELETE FROM ps_history WHERE instance = ANY (seqs);
    DELETE FROM ps_labels WHERE instance + 0 = ANY (seqs);
    DELETE FROM ps_inputs WHERE instance = ANY (seqs);
    DELETE FROM ps_instances WHERE seq = ANY (seqs);
END $$;

-- Deletes instances as they complete, and leaves their outcomes for those who wait on other hosts.
CREATE FUNCTION ps_vanish(a ps_actor, seqs bigint[], outputs bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_conclude(a, seqs, 6, outputs);
    INSERT INTO ps_outcomes (id, definition, key, priority, preemptions, created_at, started_at, finished_at, outcome)
    SELECT id, definition, key, priority, preemptions, created_at, started_at, a.now, x.output
    FROM unnest(seqs, outputs) x (seq, output), LATERAL (SELECT * FROM ps_instances WHERE seq = x.seq LIMIT 1) i;
    PERFORM ps_delete(seqs);
END $$;

-- Removes one piece of what is past its time, and tells whether more is. One host purges at a time. An instance's
-- history, or an event's messages, can be very many rows, so the piece is counted in rows: 16 for each item.
CREATE FUNCTION ps_purge(a ps_actor, p ps_purge) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    rows_left int := greatest(p.piece, 1) * 16;
    removed int;
    is_faulted bool;
    seqs bigint[];
    awaited bigint[];
    wanted_after bigint;
BEGIN
    IF NOT pg_try_advisory_xact_lock(1349407605, 'ps_version'::regclass::oid::int) THEN
        RETURN false;
    END IF;
    DELETE FROM ps_outcomes
    WHERE id = ANY (ARRAY(SELECT id FROM ps_outcomes WHERE finished_at < a.now - 60000000 LIMIT rows_left));
    GET DIAGNOSTICS removed = ROW_COUNT;
    rows_left := rows_left - removed;

    FOREACH is_faulted IN ARRAY '{false, true}'::bool[] LOOP
        seqs := ARRAY(
            SELECT seq FROM ps_instances
            WHERE (status = 5)::int = is_faulted::int AND finished_at < CASE WHEN is_faulted THEN p.faulted ELSE p.ended END
            ORDER BY finished_at LIMIT (rows_left + 15) / 16);
        CONTINUE WHEN seqs = '{}';
        DELETE FROM ps_history WHERE ctid = ANY (ARRAY(SELECT ctid FROM ps_history WHERE instance = ANY (seqs) LIMIT rows_left));
        GET DIAGNOSTICS removed = ROW_COUNT;
        seqs := ARRAY(SELECT s FROM unnest(seqs) s WHERE NOT EXISTS (SELECT FROM ps_history WHERE instance = s OFFSET 0));
        PERFORM ps_delete(seqs);
        rows_left := greatest(0, rows_left - removed - cardinality(seqs) * 16);
    END LOOP;

    seqs := ARRAY(
        SELECT seq FROM ps_events WHERE kept_from < p.events ORDER BY kept_from LIMIT (rows_left + 15) / 16
        FOR UPDATE SKIP LOCKED);
    IF seqs <> '{}' THEN
        wanted_after := least(
            (SELECT event FROM ps_pending_triggers WHERE event IS NOT NULL ORDER BY event LIMIT 1),
            (SELECT after_event FROM ps_instances WHERE looks_back AND status NOT IN (4, 6) ORDER BY after_event LIMIT 1));
        DELETE FROM ps_topics WHERE event + 0 = ANY (seqs) AND (event > wanted_after) IS NOT TRUE;
        -- An event stays that an instance has yet to take, or may yet ask for. It is looked at again after as long again.
        awaited := ARRAY(
            SELECT s FROM unnest(seqs) s
            WHERE EXISTS (SELECT FROM ps_inbox WHERE event + 0 = s AND is_consumed::int = 0 OFFSET 0)
               OR EXISTS (SELECT FROM ps_topics WHERE event + 0 = s OFFSET 0)
               OR EXISTS (SELECT FROM ps_broadcasts WHERE event = s));
        UPDATE ps_events SET kept_from = a.now WHERE seq = ANY (awaited);
        DELETE FROM ps_inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM ps_inbox WHERE event + 0 = ANY (ARRAY(SELECT unnest(seqs) EXCEPT SELECT unnest(awaited)))
            LIMIT rows_left));
        GET DIAGNOSTICS removed = ROW_COUNT;
        DELETE FROM ps_events e
        WHERE seq = ANY (seqs) AND seq <> ALL (awaited) AND NOT EXISTS (SELECT FROM ps_inbox WHERE event + 0 = e.seq OFFSET 0);
        rows_left := greatest(0, rows_left - removed - cardinality(seqs) * 16);
    END IF;
    RETURN rows_left = 0;
END $$;
