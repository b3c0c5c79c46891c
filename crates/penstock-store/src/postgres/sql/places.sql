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
BEGIN
    WITH ready AS MATERIALIZED (
        SELECT i.seq, i.needs, i.priority, i.status, c.due, c.instance IS NULL AS is_new,
               (c.due = never OR c.due > a.now OR (entry = 'by timer' AND c.due IS NOT NULL)) IS TRUE AS sleeps
        FROM ps_instances i LEFT JOIN LATERAL (
            -- Mail may have landed since its host last looked, and it is then not idle.
            SELECT instance, CASE WHEN NOT EXISTS (
                SELECT FROM ps_letters l WHERE l.instance = i.seq AND NOT l.is_consumed AND l.position > mail_seen OFFSET 0
            ) THEN wake_at END AS due
            FROM ps_checkpoints WHERE instance = i.seq LIMIT 1) c ON true
        WHERE i.seq = ANY (seqs)
    ), timed AS (
        INSERT INTO ps_timers SELECT seq, due FROM ready WHERE sleeps AND due <> never
    ), queued AS (
        INSERT INTO ps_queue (instance, needs, home, priority, line, place, queued_at)
        SELECT seq, needs, 0, priority, is_new::int,
               CASE WHEN is_new OR entry = 'at head' THEN 0 ELSE coalesce(due, a.now) END, a.now
        FROM ready WHERE NOT sleeps
    ), shown AS (
        UPDATE ps_instances i SET status = 2 * r.sleeps::int FROM ready r
        WHERE i.seq = ANY (ARRAY[r.seq]) AND r.status <> 2 * r.sleeps::int
    )
    SELECT bool_or(NOT sleeps) INTO has_queued FROM ready;
    IF has_queued THEN
        PERFORM ps_wake(a, NULL);
    END IF;
END $$;

-- Takes them from their host, and gives those for which a stop was ordered.
CREATE FUNCTION ps_unlock(seqs bigint[], OUT suspended bigint[], OUT cancelled bigint[]) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE ps_checkpoints SET owner = NULL WHERE instance = ANY (seqs);
    WITH orders AS (DELETE FROM ps_orders WHERE instance = ANY (seqs) RETURNING *)
    SELECT array_agg(instance) FILTER (WHERE stop = 0), array_agg(instance) FILTER (WHERE stop > 0)
    INTO suspended, cancelled FROM orders;
END $$;

-- An order outlives the host that was to carry it out, because every release passes through here.
CREATE FUNCTION ps_release(a ps_actor, seqs bigint[], entry text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ordered record := ps_unlock(seqs);
BEGIN
    IF ordered.suspended || ordered.cancelled IS NOT NULL THEN
        UPDATE ps_instances SET status = 3 WHERE seq = ANY (ordered.suspended);
        PERFORM ps_conclude(a, ordered.cancelled, 4, NULL);
        seqs := ARRAY(SELECT unnest(seqs) EXCEPT SELECT unnest(ordered.suspended || ordered.cancelled));
    END IF;
    PERFORM ps_make_ready(a, seqs, entry);
END $$;

-- Takes them from their host, faulted or suspended, unless their cancellation was ordered.
CREATE FUNCTION ps_halt(a ps_actor, seqs bigint[], status int, errors bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ordered record := ps_unlock(seqs);
BEGIN
    IF ordered.cancelled IS NOT NULL THEN
        PERFORM ps_conclude(a, ordered.cancelled, 4, NULL);
        SELECT array_agg(x.seq), array_agg(x.error) INTO seqs, errors
        FROM unnest(seqs, errors) x (seq, error) WHERE x.seq <> ALL (ordered.cancelled);
    END IF;
    PERFORM ps_conclude(a, seqs, status, errors);
END $$;

-- Gives them their outcomes, and drops their state unless they may yet go on.
CREATE FUNCTION ps_conclude(a ps_actor, seqs bigint[], ending int, outcomes bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF ending IN (4, 6) THEN
        PERFORM ps_drop_state(seqs);
    END IF;
    UPDATE ps_instances i SET status = ending, outcome = x.outcome, finished_at = CASE WHEN ending >= 4 THEN a.now END
    FROM unnest(seqs, outcomes) x (seq, outcome) WHERE i.seq = ANY (ARRAY[x.seq]);
END $$;

-- Removes all that only an instance that may go on has use for.
CREATE FUNCTION ps_drop_state(seqs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM ps_checkpoints WHERE instance = ANY (seqs);
    DELETE FROM ps_parts WHERE instance = ANY (seqs);
    DELETE FROM ps_subscriptions WHERE instance + 0 = ANY (seqs);
    DELETE FROM ps_letters WHERE instance = ANY (seqs) AND NOT is_consumed;
    DELETE FROM ps_orders WHERE instance = ANY (seqs);
END $$;

-- Gives the actor instances that are queued or at their timers. Those in `demoted` become medium.
CREATE FUNCTION ps_lock(a ps_actor, seqs bigint[], demoted bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_hasten(a, seqs, NULL);
    PERFORM ps_remove(seqs);
    UPDATE ps_instances
    SET status = 1, started_at = coalesce(started_at, a.now), priority = CASE WHEN seq = ANY (demoted) THEN 1 ELSE priority END
    WHERE seq = ANY (seqs);
    INSERT INTO ps_checkpoints AS c (instance, owner, revision) SELECT unnest(seqs), a.host, 0
    ON CONFLICT (instance) DO UPDATE SET owner = a.host, revision = c.revision + 1;
END $$;
