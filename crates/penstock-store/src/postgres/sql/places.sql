-- Moves instances between their places: a host, the queue, a timer, suspension, and their end.

-- Takes them from the queue or from their timers.
CREATE FUNCTION ps_remove(seqs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM ps_queue WHERE instance = ANY (seqs);
    DELETE FROM ps_timers WHERE instance = ANY (seqs);
END $$;

-- Puts instances that are nowhere where they belong: at their timers if they are idle, else in the queue.
-- `entry` is 'in turn', 'at head', or 'by timer', which leaves even a timer that is due to be fired.
CREATE FUNCTION ps_make_ready(a ps_actor, seqs bigint[], entry text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    never CONSTANT bigint := 9223372036854775807;
    has_queued bool;
    keyed bigint[];
BEGIN
    WITH ready AS MATERIALIZED (
        SELECT i.seq, i.needs, i.priority, i.status, c.due, c.instance IS NULL AS is_new,
               c.instance IS NULL AND i.fairness IS NOT NULL AS is_keyed,
               (c.due = never OR c.due > a.now OR (entry = 'by timer' AND c.due IS NOT NULL)) IS TRUE AS sleeps
        FROM ps_instances i LEFT JOIN LATERAL (
            -- Messages may have landed, or a permit been granted, since its host last looked, and it is then not idle.
            SELECT instance, CASE WHEN NOT EXISTS (
                SELECT FROM ps_inbox l WHERE l.instance = i.seq AND NOT l.is_consumed AND l.position > inbox_seen OFFSET 0
            ) AND NOT EXISTS (
                SELECT FROM ps_permits p WHERE p.instance = i.seq AND p.granted_at + 0 < ps_held() OFFSET 0
            ) THEN wake_at END AS due
            FROM ps_checkpoints WHERE instance = i.seq LIMIT 1) c ON true
        WHERE i.seq = ANY (seqs)
    ), timed AS (
        INSERT INTO ps_timers SELECT seq, due, priority FROM ready WHERE sleeps AND due <> never
    ), queued AS (
        INSERT INTO ps_queue (instance, needs, home, priority, line, place, queued_at, is_child)
        SELECT seq, needs, 0, priority, is_new::int,
               CASE WHEN is_new OR entry = 'at head' THEN 0 ELSE coalesce(due, a.now) END, a.now, false
        FROM ready WHERE NOT sleeps AND NOT is_keyed
    ), shown AS (
        UPDATE ps_instances i SET status = 2 * r.sleeps::int FROM ready r
        WHERE i.seq = ANY (ARRAY[r.seq]) AND r.status <> 2 * r.sleeps::int
    )
    SELECT bool_or(NOT sleeps), array_agg(seq) FILTER (WHERE is_keyed) INTO has_queued, keyed FROM ready;
    IF has_queued THEN
        PERFORM ps_enqueue_keyed(0, keyed, a.now);
        PERFORM ps_wake(a, NULL);
    END IF;
END $$;

-- Takes them from their host, and carries out their pending stops, from `least_stop` up. Gives the others.
CREATE FUNCTION ps_unlock(a ps_actor, seqs bigint[], least_stop int) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    pending_stop ps_pending_commands;
BEGIN
    PERFORM ps_give_back(seqs, 'held briefly');
    FOR pending_stop IN DELETE FROM ps_pending_commands WHERE instance = ANY (seqs) RETURNING * LOOP
        CONTINUE WHEN (pending_stop.stop >= least_stop) IS NOT TRUE;
        UPDATE ps_checkpoints SET owner = NULL WHERE instance = pending_stop.instance;
        PERFORM ps_stop(a, pending_stop.instance, pending_stop.stop);
        seqs := array_remove(seqs, pending_stop.instance);
    END LOOP;
    RETURN seqs;
END $$;

-- A pending command outlives the host that was to carry it out, because every release passes through here.
CREATE FUNCTION ps_release(a ps_actor, seqs bigint[], entry text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    seqs := ps_unlock(a, seqs, 0);
    UPDATE ps_checkpoints SET owner = NULL WHERE instance = ANY (seqs);
    PERFORM ps_make_ready(a, seqs, entry);
END $$;

-- Takes them from their host, faulted or suspended, unless their cancellation is pending.
CREATE FUNCTION ps_halt(a ps_actor, seqs bigint[], status int, errors bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    others bigint[] := ps_unlock(a, seqs, 1);
BEGIN
    UPDATE ps_checkpoints SET owner = NULL WHERE instance = ANY (others);
    SELECT array_agg(x.seq), array_agg(x.error) INTO seqs, errors
    FROM unnest(seqs, errors) x (seq, error) WHERE x.seq = ANY (others);
    PERFORM ps_conclude(a, seqs, status, errors);
END $$;

-- Stops an instance that is nowhere. One that has something to clean up is queued for that, and gives false.
CREATE FUNCTION ps_stop(a ps_actor, stopped bigint, stop smallint) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    IF stop = 1 AND ps_has_cleanup(stopped) THEN
        UPDATE ps_checkpoints SET cancelling = true, wake_at = NULL, crashes = 0 WHERE instance = stopped;
        UPDATE ps_instances SET outcome = NULL WHERE seq = stopped;
        PERFORM ps_make_ready(a, ARRAY[stopped], 'in turn');
        RETURN false;
    END IF;
    -- It ends first, so that no message of its children wakes it.
    PERFORM ps_conclude(a, ARRAY[stopped], CASE WHEN stop = 0 THEN 3 ELSE 4 END, NULL);
    IF stop > 0 THEN
        PERFORM ps_stop_children(a, stopped, stop);
        PERFORM ps_wake(a, NULL);
    END IF;
    RETURN true;
END $$;

-- Gives them their outcomes, tells whom it concerns, and drops their state unless they may yet go on.
CREATE FUNCTION ps_conclude(a ps_actor, seqs bigint[], ending int, outcomes bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[];
    awaited bigint[];
BEGIN
    IF ending IN (4, 6) THEN
        PERFORM ps_drop_state(seqs);
    ELSE
        PERFORM ps_give_back(seqs, CASE WHEN ending = 3 THEN 'not held' ELSE 'all' END);
    END IF;
    WITH concluded AS (
        UPDATE ps_instances i SET status = ending, outcome = x.outcome, finished_at = CASE WHEN ending >= 4 THEN a.now END,
                                  halts = CASE WHEN ending IN (3, 5) THEN concat(halts, ending, ':', a.now, ' ') ELSE halts END
        FROM unnest(seqs, outcomes) WITH ORDINALITY x (seq, outcome, at) WHERE i.seq = ANY (ARRAY[x.seq])
        RETURNING i.seq, x.at, id, is_awaited, has_reported_fault
    )
    -- A parent is told of a fault once, unless it asks again. It is also told when that child later completes or is
    -- cancelled, since the child may be deleted before the parent asks.
    SELECT array_agg(id), array_agg(seq ORDER BY at) FILTER (WHERE is_awaited OR (has_reported_fault AND ending <> 5))
    INTO ids, awaited FROM concluded;
    PERFORM ps_note(a, seqs, ending);
    IF ending >= 4 THEN
        UPDATE ps_schedules SET running = NULL, is_put_off = false, due_at = coalesce(a.now + rest, due_at)
        WHERE running = ANY (ids);
        PERFORM ps_report(a, it, NULL) FROM unnest(awaited) it;
    END IF;
END $$;

-- Removes all that only an instance that may go on has use for.
CREATE FUNCTION ps_drop_state(seqs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM ps_checkpoints WHERE instance = ANY (seqs);
    DELETE FROM ps_parts WHERE instance = ANY (seqs);
    PERFORM ps_give_back(seqs, 'all');
    DELETE FROM ps_subscriptions WHERE instance + 0 = ANY (seqs);
    DELETE FROM ps_inbox WHERE instance = ANY (seqs) AND NOT is_consumed;
    DELETE FROM ps_pending_commands WHERE instance = ANY (seqs);
END $$;

-- Gives the actor instances that are queued or at their timers. Those in `demoted` become medium.
-- A suspect comes as waiting.
CREATE FUNCTION ps_lock(a ps_actor, seqs bigint[], demoted bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_deliver_owed(a, seqs, NULL);
    PERFORM ps_remove(seqs);
    PERFORM ps_note(a, seqs, 0);
    UPDATE ps_instances
    SET status = CASE WHEN (SELECT crashes FROM ps_checkpoints WHERE instance = seq) + 1 >= ps_max_crashes() THEN 2 ELSE 1 END,
        started_at = coalesce(started_at, a.now), priority = CASE WHEN seq = ANY (demoted) THEN 1 ELSE priority END
    WHERE seq = ANY (seqs);
    INSERT INTO ps_checkpoints AS c (instance, owner, revision) SELECT unnest(seqs), a.host, 0
    ON CONFLICT (instance) DO UPDATE SET owner = a.host, revision = c.revision + 1;
END $$;
