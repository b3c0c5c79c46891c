-- Schedules and pending triggers: how they come about, and how a host's answer to one is applied.

-- With no trigger, the flow has no schedule.
CREATE FUNCTION ps_set_schedule(
    of_flow text, of_digest bytea, new_trigger bytea, first_at bigint, new_rest bigint, topics uuid[], level smallint,
    now bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM ps_triggers WHERE flow = of_flow;
    IF new_trigger IS NULL THEN
        DELETE FROM ps_schedules WHERE flow = of_flow;
        RETURN;
    END IF;
    INSERT INTO ps_schedules AS s (flow, definition, trigger, rest, since, due_at, priority)
    SELECT flow, id, new_trigger, new_rest, now, first_at, level FROM ps_definitions WHERE digest = of_digest
    ON CONFLICT (flow) DO UPDATE
    SET definition = excluded.definition, trigger = new_trigger, rest = new_rest, priority = level, is_put_off = false,
        since = CASE WHEN s.trigger = new_trigger THEN s.since ELSE now END,
        due_at = CASE WHEN s.trigger = new_trigger THEN s.due_at ELSE first_at END;
    INSERT INTO ps_triggers SELECT unnest(topics), of_flow ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION ps_pause(a ps_actor, p ps_pause) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE ps_schedules SET is_paused = p.is_paused, due_at = coalesce(p.due_at, due_at), is_put_off = false
    WHERE flow = p.flow AND is_paused <> p.is_paused;
    PERFORM ps_wake(a, NULL);
END $$;

-- Leaves pending triggers if some flow listens for the lifecycle event. An instance starts only while it has no `started_at`.
-- Each joins its instance's earlier ones at their level, so that a change of level cannot reorder them.
CREATE FUNCTION ps_note(a ps_actor, seqs bigint[], reached int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM ps_watched WHERE lifecycle_event = reached) THEN
        INSERT INTO ps_pending_triggers (at, definition, lifecycle_event, instance, key, body, priority)
        SELECT a.now, definition, reached, id, key, CASE WHEN status <> 6 THEN outcome END,
               coalesce((SELECT priority FROM ps_pending_triggers WHERE instance = i.id LIMIT 1), priority)
        FROM unnest(seqs) WITH ORDINALITY x (seq, at), LATERAL (SELECT * FROM ps_instances WHERE seq = x.seq LIMIT 1) i
        WHERE NOT is_quiet AND (reached > 0 OR started_at IS NULL) ORDER BY x.at;
    END IF;
END $$;

-- Leaves a pending trigger for each flow that the event starts.
CREATE FUNCTION ps_trigger(a ps_actor, p ps_submission, blobs bytea[], event_number bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ps_pending_triggers (at, definition, body, raw, event, priority)
    SELECT a.now, s.definition, blobs[p.event], blobs[p.raw], event_number, s.priority
    FROM (SELECT DISTINCT flow FROM ps_triggers WHERE topic = ANY (p.topics)) t,
         LATERAL (SELECT definition, priority FROM ps_schedules WHERE flow = t.flow AND NOT is_paused LIMIT 1) s
    ORDER BY s.definition;
    IF FOUND THEN
        PERFORM ps_wake(a, NULL);
    END IF;
END $$;

-- For a faulted instance that is about to be retried. If its schedule allows one run at a time, this makes it that run,
-- or gives the other that is under way.
CREATE FUNCTION ps_resume_run(retried uuid, OUT other uuid) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE ps_schedules SET running = coalesce(running, retried)
    WHERE flow = (SELECT flow FROM ps_instances WHERE id = retried AND is_exclusive)
    RETURNING nullif(running, retried) INTO other;
END $$;

CREATE FUNCTION ps_do_job(a ps_actor, c ps_job, blobs bytea[], INOUT deliveries_left int[]) LANGUAGE plpgsql AS $$
DECLARE
    last uuid := (SELECT running FROM ps_schedules WHERE flow = c.flow);
    puts_off bool := last IS NOT NULL AND c.overlap = 3;
    started_by bigint;
    started bigint;
BEGIN
    IF c.pending_trigger IS NOT NULL THEN
        DELETE FROM ps_pending_triggers WHERE number = c.pending_trigger RETURNING event INTO started_by;
    ELSE
        UPDATE ps_schedules SET due_at = CASE WHEN puts_off THEN due_at ELSE c.next_at END, is_put_off = puts_off
        WHERE flow = c.flow AND definition = (SELECT id FROM ps_definitions WHERE digest = blobs[c.definition])
          AND due_at + 0 = c.due_at AND NOT is_paused;
    END IF;
    IF NOT FOUND OR puts_off THEN
        RETURN;
    ELSIF (c.submission).event IS NOT NULL THEN
        deliveries_left := (ps_publish(a, c.submission, blobs, deliveries_left)).deliveries_left;
    END IF;
    IF (c.start).id IS NULL THEN
        RETURN;
    ELSIF last IS NOT NULL AND c.overlap = 1 THEN
        UPDATE ps_schedules SET skipped = skipped + 1 WHERE flow = c.flow;
        RETURN;
    ELSIF last IS NOT NULL AND c.overlap = 2 THEN
        PERFORM ps_command(a, last, 'stop', 1::smallint);
    END IF;
    PERFORM ps_start((NULL, a.now, a.notifies), ARRAY[c.start], blobs);
    -- The events that followed the one that started it count as if it had existed since.
    UPDATE ps_instances SET after_event = coalesce(started_by, after_event), is_exclusive = c.overlap <> 0
    WHERE id = (c.start).id RETURNING seq INTO started;
    INSERT INTO ps_inbox (instance, event, is_direct, is_consumed, is_start, at)
    SELECT started, seq, false, true, true, a.now FROM ps_events WHERE seq = started_by AND started IS NOT NULL;
    UPDATE ps_schedules SET running = (c.start).id, last_run = (c.start).id, last_at = a.now,
        priority = CASE WHEN definition = (SELECT id FROM ps_definitions WHERE digest = blobs[(c.start).definition])
                        THEN (c.start).priority ELSE priority END
    WHERE flow = c.flow;
END $$;

CREATE FUNCTION ps_next_job() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN least(
        (SELECT 0 FROM ps_pending_triggers ORDER BY number LIMIT 1),
        (SELECT due_at FROM ps_schedules WHERE NOT is_paused AND NOT is_put_off ORDER BY due_at LIMIT 1));
END $$;
