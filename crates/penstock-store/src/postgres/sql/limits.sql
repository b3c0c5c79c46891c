-- Limits: their rules, who is granted a permit next, and whether a permit may be taken.

-- Between two permits. It is rounded up, so the rate is never exceeded.
CREATE FUNCTION ps_gap(l ps_limits) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT (l.rate_per + l.rate_count - 1) / l.rate_count
$$;

-- How many more its concurrency allows now, and how many its rate does. Null is no bound.
CREATE FUNCTION ps_room(a ps_actor, l ps_limits, OUT free bigint, OUT tokens bigint) LANGUAGE plpgsql AS $$
BEGIN
    IF l.is_paused THEN
        free := 0;
    ELSIF l.concurrency IS NOT NULL THEN
        free := l.concurrency - (SELECT count(*) FROM ps_permits WHERE name = l.name AND granted_at = ps_held());
    END IF;
    tokens := floor((a.now + ps_leeway() - greatest(l.paced_to, a.now))::numeric / ps_gap(l)) + 1;
END $$;

CREATE FUNCTION ps_adjust(a ps_actor, x ps_adjustment) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was ps_limits;
    l ps_limits;
BEGIN
    IF x.is_paused IS NOT NULL THEN
        UPDATE ps_limits SET is_paused = x.is_paused, grant_at = 0 WHERE name = x.name;
    ELSE
        INSERT INTO ps_limits (name) VALUES (x.name) ON CONFLICT DO NOTHING;
        IF NOT (FOUND OR x.replaces) THEN
            RETURN;
        END IF;
        SELECT * INTO was FROM ps_limits WHERE name = x.name;
        l := was;
        IF x.sets_concurrency THEN
            l.concurrency := x.concurrency;
        END IF;
        IF x.sets_rate THEN
            l.rate_count := x.rate_count;
            l.rate_per := x.rate_per;
        END IF;
        UPDATE ps_limits
        SET concurrency = l.concurrency, rate_count = l.rate_count, rate_per = l.rate_per, grant_at = 0,
            configured = coalesce(x.configured, was.configured),
            -- A new rate counts from the last permit, so that a change gives out none of its own.
            paced_to = coalesce(nullif(was.paced_to, 0) - ps_gap(was) + ps_gap(l), 0)
        WHERE name = x.name AND (x.configured = was.configured) IS NOT TRUE;
    END IF;
    IF FOUND THEN
        PERFORM ps_wake(a, NULL);
    END IF;
END $$;

-- The limits whose rates were charged by a clock that was ahead.
CREATE FUNCTION ps_overpaced(a ps_actor) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT name FROM ps_limits WHERE paced_to > a.now + rate_per / rate_count + ps_max_skew());
END $$;

-- The first that waits at the level with the least debt, and the higher on a tie: stride scheduling, as for workers.
CREATE FUNCTION ps_next_waiter(l ps_limits) RETURNS ps_permits LANGUAGE plpgsql AS $$
DECLARE
    head ps_permits;
BEGIN
    SELECT p.* INTO head FROM generate_series(0, 2) level, LATERAL (
        SELECT * FROM ps_permits WHERE name = l.name AND priority = level AND granted_at IS NULL
        ORDER BY place, instance + 0, number + 0 LIMIT 1) p
    ORDER BY l.debts[level + 1], level LIMIT 1;
    RETURN head;
END $$;

-- Grants as many permits as there is room for, at every limit that may have some.
CREATE FUNCTION ps_grant(a ps_actor, weights bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    l ps_limits;
    room record;
    head ps_permits;
    holder record;
    reserved bigint;
    first bigint;
    most bigint;
    least_debt bigint;
    granted bigint[];
BEGIN
    FOR l IN SELECT * FROM ps_limits WHERE grant_at <= a.now LOOP
        room := ps_room(a, l);
        SELECT count(*), min(granted_at) INTO reserved, first FROM ps_permits
        WHERE name = l.name AND granted_at > a.now - ps_reservation() AND granted_at < ps_held();
        most := least(room.free, room.tokens, reserved + ps_grants_per_batch());
        LOOP
            head := ps_next_waiter(l);
            EXIT WHEN head.instance IS NULL OR reserved >= most;
            least_debt := l.debts[head.priority + 1];
            l.debts := ARRAY(SELECT greatest(0, debt - least_debt) FROM unnest(l.debts) debt);
            l.debts[head.priority + 1] := weights[1] * weights[2] * weights[3] / weights[head.priority + 1];
            UPDATE ps_permits SET granted_at = a.now WHERE instance = head.instance AND number = head.number;
            granted := granted || head.instance;
            reserved := reserved + 1;
        END LOOP;
        UPDATE ps_limits SET debts = l.debts, grant_at = CASE WHEN head.instance IS NOT NULL AND NOT l.is_paused THEN least(
            CASE WHEN reserved > 0 THEN coalesce(first, a.now) + ps_reservation() END,
            CASE WHEN (reserved >= room.free) IS NOT TRUE
                 THEN coalesce(greatest(l.paced_to, a.now) + reserved * ps_gap(l) - ps_leeway(), a.now) END) END
        WHERE name = l.name;
    END LOOP;
    FOR holder IN
        SELECT owner, array_agg(instance) AS seqs FROM ps_checkpoints
        WHERE instance = ANY (granted) AND (owner + 0 > 0 OR (SELECT status FROM ps_instances WHERE seq = instance) = 2)
        GROUP BY 1
    LOOP
        IF holder.owner IS NOT NULL THEN
            PERFORM ps_notify(a, holder.owner, holder.seqs, 2);
        ELSE
            DELETE FROM ps_timers WHERE instance = ANY (holder.seqs);
            PERFORM ps_make_ready(a, holder.seqs, 'in turn');
        END IF;
    END LOOP;
END $$;

-- Gives the numbers of the granted permits for which there is still room. The others go back to their places.
CREATE FUNCTION ps_take(a ps_actor, taker bigint) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    permit ps_permits;
    l ps_limits;
    room record;
    has_room bool;
    taken bigint[] := '{}';
BEGIN
    FOR permit IN SELECT * FROM ps_permits WHERE instance = taker AND granted_at + 0 < ps_held() ORDER BY number LOOP
        SELECT * INTO l FROM ps_limits WHERE name = permit.name;
        room := ps_room(a, l);
        has_room := least(room.free, room.tokens, 1) > 0;
        UPDATE ps_permits SET granted_at = CASE WHEN has_room THEN ps_held() END
        WHERE instance = taker AND number = permit.number;
        IF has_room THEN
            taken := taken || permit.number;
            l.paced_to := coalesce(greatest(l.paced_to, a.now) + ps_gap(l), l.paced_to);
        END IF;
        UPDATE ps_limits SET paced_to = l.paced_to, grant_at = 0 WHERE name = l.name;
    END LOOP;
    DELETE FROM ps_notifications WHERE (owner, instance, kind) = (a.host, taker, 2);
    RETURN taken;
END $$;
