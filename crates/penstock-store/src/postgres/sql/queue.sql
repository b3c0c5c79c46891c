-- Takes from the queue and looks at its heads. Each read stops after a few rows of an index, however long the queue.

-- A lane that is not empty, as one host sees it: at which level, and for how long another host keeps its instances.
CREATE TYPE ps_lane AS (
    needs int, home bigint, priority smallint, line smallint, level smallint, is_demoted bool, kept_for bigint);

-- Only so many, so that a backlog after downtime does not hold up other changes.
CREATE FUNCTION ps_fire_timers(a ps_actor, budget ps_budget) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    seqs bigint[] := '{}';
BEGIN
    FOR level IN 0..2 LOOP
        seqs := seqs || ARRAY(
            SELECT instance FROM ps_timers WHERE priority = level AND due_at <= a.now ORDER BY due_at, instance + 0
            LIMIT budget.total - cardinality(seqs) - budget.kept[level + 1] FOR UPDATE SKIP LOCKED);
    END LOOP;
    IF seqs <> '{}' THEN
        DELETE FROM ps_timers WHERE instance = ANY (seqs);
        PERFORM ps_make_ready(a, seqs, 'in turn');
    END IF;
END $$;

CREATE FUNCTION ps_lanes(me ps_hosts) RETURNS ps_lane[] LANGUAGE plpgsql AS $$
DECLARE
    lane ps_lane := (0, 0, 0, -1, NULL, NULL, NULL);
    lanes ps_lane[] := '{}';
    needed bytea[];
BEGIN
    LOOP
        SELECT q.needs, q.home, q.priority, q.line, q.priority, false, NULL INTO lane FROM ps_queue q
        WHERE (q.needs, q.home, q.priority, q.line) >= (lane.needs, lane.home, lane.priority, (lane.line + 1)::smallint)
        ORDER BY q.needs, q.home, q.priority, q.line LIMIT 1;
        EXIT WHEN NOT FOUND;
        SELECT names INTO needed FROM ps_needs WHERE id = lane.needs;
        CONTINUE WHEN (needed <@ me.offers) IS NOT TRUE;
        IF lane.home NOT IN (0, me.id) THEN
            lane.level := CASE WHEN me.takes_oldest THEN 1 ELSE lane.priority END;
            lane.is_demoted := me.demotes;
            lane.kept_for := (SELECT delegate_after FROM ps_hosts WHERE id = lane.home AND workers > 0 AND needed <@ offers);
        END IF;
        lanes := lanes || lane;
    END LOOP;
    RETURN lanes;
END $$;

-- The round of the keyed line that is being served: the first among those with these needs, since a lane that no host
-- can run falls ever further behind.
CREATE FUNCTION ps_round(wanted_needs int, level smallint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    lane record;
    alike bigint;
    others bigint;
BEGIN
    SELECT 0 AS needs, 0::bigint AS home, 0::smallint AS priority, -1::smallint AS line, 0::bigint AS place INTO lane;
    LOOP
        SELECT q.needs, q.home, q.priority, q.line, q.place INTO lane FROM ps_queue q
        WHERE (q.needs, q.home, q.priority, q.line) >= (lane.needs, lane.home, lane.priority, (lane.line + 1)::smallint)
        ORDER BY q.needs, q.home, q.priority, q.line, q.place LIMIT 1;
        EXIT WHEN NOT FOUND;
        CONTINUE WHEN lane.priority <> level OR lane.line <> 2;
        alike := least(alike, CASE WHEN lane.needs = wanted_needs THEN lane.place END);
        others := greatest(others, lane.place);
    END LOOP;
    RETURN coalesce(alike, others, 0);
END $$;

-- A place in the keyed line: the round after its key's last, or after the one that is being served.
CREATE FUNCTION ps_next_turn(round bigint, key bytea, level smallint, of_child bool) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN 1 + greatest(round, (
        SELECT place + 0 FROM ps_queue WHERE fairness = key AND priority + 0 = level AND is_child = of_child
        ORDER BY place + 0 DESC LIMIT 1));
END $$;

-- They all find the same round being served. With no time given, each has been queued since it was created.
CREATE FUNCTION ps_enqueue_keyed(at_home bigint, seqs bigint[], since bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF seqs IS NULL THEN
        RETURN;
    END IF;
    WITH new AS MATERIALIZED (
        SELECT seq, needs, priority, fairness, is_awaited, created_at,
               row_number() OVER (PARTITION BY priority, fairness, is_awaited ORDER BY seq) - 1 AS before
        FROM ps_instances WHERE seq = ANY (seqs)
    ), rounds AS MATERIALIZED (
        SELECT needs, priority, ps_round(needs, priority) AS round FROM new GROUP BY 1, 2
    ), turns AS MATERIALIZED (
        SELECT new.*, CASE WHEN before = 0 THEN ps_next_turn(round, fairness, priority, is_awaited) ELSE round + 1 END AS earliest
        FROM new JOIN rounds USING (needs, priority)
    )
    INSERT INTO ps_queue (instance, needs, home, priority, line, place, queued_at, fairness, is_child)
    SELECT seq, needs, at_home, priority, 2,
           before + max(earliest - before) OVER (PARTITION BY priority, fairness, is_awaited ORDER BY seq),
           coalesce(since, created_at), fairness, is_awaited
    FROM turns;
END $$;

CREATE FUNCTION ps_claim(a ps_actor, lanes ps_lane[], wanted_level int, wanted_line int, wanted bigint) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    seqs bigint[];
    demoted bigint[];
BEGIN
    SELECT array_agg(instance), array_agg(instance) FILTER (WHERE is_demoted) INTO seqs, demoted FROM (
        SELECT q.instance, l.is_demoted FROM unnest(lanes) l, LATERAL (
            -- A head that is still kept ends the search before any row is locked.
            SELECT queued_at FROM ps_queue
            WHERE (needs, home, priority, line) = (l.needs, l.home, l.priority, l.line) ORDER BY place, instance + 0 LIMIT 1
        ) head, LATERAL (
            SELECT instance, place, queued_at FROM ps_queue
            WHERE (needs, home, priority, line) = (l.needs, l.home, l.priority, l.line)
              AND (head.queued_at + l.kept_for > a.now) IS NOT TRUE
            ORDER BY place, instance + 0 LIMIT wanted FOR UPDATE SKIP LOCKED
        ) q
        WHERE l.level = wanted_level AND l.line = wanted_line AND (q.queued_at + l.kept_for > a.now) IS NOT TRUE
        ORDER BY q.place, q.instance LIMIT wanted) heads;
    IF seqs IS NOT NULL THEN
        PERFORM ps_lock(a, seqs, demoted);
    END IF;
    RETURN coalesce(seqs, '{}');
END $$;

CREATE FUNCTION ps_adopt(a ps_actor, me ps_hosts, wanted uuid) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    free bigint := (
        SELECT seq FROM ps_instances i
        WHERE id = wanted AND status + 0 IN (0, 2)
          AND (SELECT owner FROM ps_checkpoints WHERE instance = seq) IS NULL
          AND (SELECT names FROM ps_needs n WHERE n.id = i.needs) <@ me.offers);
BEGIN
    IF free IS NOT NULL THEN
        PERFORM ps_lock(a, ARRAY[free], NULL);
    END IF;
    RETURN free;
END $$;

CREATE FUNCTION ps_poll_queue(a ps_actor, lanes ps_lane[], depth bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    heads json;
    commands json;
    notifications json;
BEGIN
    IF lanes <> '{}' THEN
        SELECT json_agg(json_build_array(l.level, l.line, h.free, h.place, h.free_at)) INTO heads
        FROM unnest(lanes) l, LATERAL (
            SELECT count(*) FILTER (WHERE (free_at > a.now) IS NOT TRUE) AS free, min(place) AS place,
                   (array_agg(free_at))[1] AS free_at
            FROM (SELECT place, queued_at + l.kept_for AS free_at FROM ps_queue
                  WHERE (needs, home, priority, line) = (l.needs, l.home, l.priority, l.line)
                  ORDER BY place, instance + 0 LIMIT greatest(depth, 1)) first_rows) h;
    END IF;
    WITH mine AS MATERIALIZED (
        SELECT o.instance, o.stop FROM ps_pending_commands o
        WHERE (SELECT owner FROM ps_checkpoints c WHERE c.instance = o.instance) = a.host LIMIT 512
    ), told AS (
        DELETE FROM ps_pending_commands WHERE instance = ANY (ARRAY(SELECT instance FROM mine WHERE stop IS NULL))
    )
    SELECT json_agg((SELECT json_build_array(id, mine.stop, priority) FROM ps_instances WHERE seq = mine.instance))
    INTO commands FROM mine;
    WITH told AS (
        DELETE FROM ps_notifications WHERE ctid = ANY (ARRAY(SELECT ctid FROM ps_notifications WHERE owner = a.host LIMIT 512))
        RETURNING instance, kind
    )
    SELECT json_agg(json_build_array((SELECT id FROM ps_instances WHERE seq = instance), kind)) INTO notifications FROM told;
    RETURN json_build_object(
        'heads', heads, 'commands', commands, 'notifications', notifications, 'catalog', ps_catalog_revision(),
        'next_timer', (SELECT min((SELECT due_at FROM ps_timers WHERE priority = level ORDER BY due_at LIMIT 1))
                       FROM generate_series(0, 2) level),
        'next_grant', (SELECT min(grant_at) FROM ps_limits),
        'next_lapse', (SELECT min(ps_lapses_at(h)) - ps_clock() FROM ps_hosts h WHERE id <> a.host),
        'is_behind', EXISTS (SELECT FROM ps_broadcasts) OR json_array_length(notifications) = 512 IS TRUE);
END $$;
