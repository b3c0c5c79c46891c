-- Stores events, and delivers them to inboxes by topic.

-- The number of the latest event, even if that has been purged.
CREATE FUNCTION ps_last_event() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT last_value * is_called::int FROM ps_event_numbers);
END $$;

CREATE FUNCTION ps_notify(a ps_actor, owner bigint, seqs bigint[], kind int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ps_notifications SELECT owner, unnest(seqs), kind ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM ps_wake(a, owner);
    END IF;
END $$;

-- Gives the position of the last message, unless the instances have had this event.
CREATE FUNCTION ps_deliver(a ps_actor, seqs bigint[], delivered bigint, direct bool, sent_at bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    holder record;
    last bigint;
BEGIN
    FOR holder IN
        WITH messages AS (
            INSERT INTO ps_inbox (instance, event, is_direct, at) SELECT unnest(seqs), delivered, direct, sent_at
            ON CONFLICT DO NOTHING RETURNING instance, position
        )
        SELECT c.owner, max(l.position) AS last, array_agg(l.instance) FILTER (
            WHERE c.owner IS NOT NULL
               OR (c.inbox_seen < l.position AND (SELECT status FROM ps_instances WHERE seq = l.instance) = 2)) AS seqs
        FROM messages l
        LEFT JOIN LATERAL (SELECT owner, inbox_seen FROM ps_checkpoints WHERE instance = l.instance LIMIT 1) c ON true
        GROUP BY 1
    LOOP
        last := greatest(last, holder.last);
        IF holder.owner IS NOT NULL THEN
            PERFORM ps_notify(a, holder.owner, holder.seqs, 1);
        ELSIF holder.seqs IS NOT NULL THEN
            DELETE FROM ps_timers WHERE instance = ANY (holder.seqs);
            PERFORM ps_make_ready(a, holder.seqs, 'in turn');
        END IF;
    END LOOP;
    RETURN last;
END $$;

-- Delivers out of turn the broadcasts, of events before `before`, that have yet to reach these instances. It is done
-- before anything else happens to them, so that no later event, timeout or end of a subscription overtakes those.
CREATE FUNCTION ps_deliver_owed(a ps_actor, seqs bigint[], before bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    owed record;
BEGIN
    IF NOT EXISTS (SELECT FROM ps_broadcasts) THEN
        RETURN;
    END IF;
    FOR owed IN
        SELECT b.event, b.at, array_agg(s.instance) AS seqs
        FROM ps_subscriptions s, LATERAL (SELECT * FROM ps_broadcasts WHERE topic = s.topic AND priority = s.priority OFFSET 0) b
        WHERE s.instance + 0 = ANY (seqs) AND (b.event >= before) IS NOT TRUE AND s.since < b.horizon AND b.reached < s.instance
        GROUP BY 1, 2 ORDER BY 1
    LOOP
        PERFORM ps_deliver(a, owed.seqs, owed.event, false, owed.at);
    END LOOP;
END $$;

-- Delivers to the listeners after `b.reached`, counts them, and gives the last of them if there may be more. It takes
-- two more than it is allowed, so that an event with a lone listener is never put off.
CREATE FUNCTION ps_fan_out(a ps_actor, b ps_broadcasts, allowance int, OUT listeners int, OUT reached bigint)
LANGUAGE plpgsql AS $$
DECLARE
    seqs bigint[];
BEGIN
    SELECT count(*), CASE WHEN count(*) = allowance + 2 THEN max(instance) END,
           array_agg(instance) FILTER (WHERE (since >= b.horizon) IS NOT TRUE)
    INTO listeners, reached, seqs
    FROM (SELECT instance, since FROM ps_subscriptions
          WHERE topic = b.topic AND priority = b.priority AND instance > b.reached
          ORDER BY instance LIMIT allowance + 2) next_ones;
    IF seqs IS NOT NULL THEN
        PERFORM ps_deliver_owed(a, seqs, b.event);
        PERFORM ps_deliver(a, seqs, b.event, false, b.at);
    END IF;
END $$;

-- Goes on with the broadcasts that are unfinished, within each level the oldest first.
CREATE FUNCTION ps_catch_up(a ps_actor, budget ps_budget, INOUT deliveries_left int[]) LANGUAGE plpgsql AS $$
DECLARE
    b ps_broadcasts;
    allowance int;
    fan_out record;
BEGIN
    FOR level IN 0..2 LOOP
        LOOP
            allowance := budget.total - budget.kept[level + 1];
            SELECT * INTO b FROM ps_broadcasts WHERE priority + 0 = level AND allowance > 0 ORDER BY seq + 0 LIMIT 1;
            EXIT WHEN NOT FOUND;
            fan_out := ps_fan_out(a, b, allowance);
            budget.total := budget.total - greatest(1, least(fan_out.listeners, allowance));
            deliveries_left[level + 1] := greatest(0, deliveries_left[level + 1] - fan_out.listeners);
            IF fan_out.reached IS NULL THEN
                DELETE FROM ps_broadcasts WHERE seq = b.seq;
            ELSE
                UPDATE ps_broadcasts SET reached = fan_out.reached WHERE seq = b.seq;
            END IF;
        END LOOP;
    END LOOP;
END $$;

-- The stored event with this source and id: its number, whether it is published, and whether it is this one.
CREATE FUNCTION ps_find_event(p ps_submission, blobs bytea[], OUT number bigint, OUT was_published bool, OUT is_same bool)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT seq, is_published, event = blobs[p.event] INTO number, was_published, is_same
    FROM ps_events WHERE sha256(id) = sha256(blobs[p.id]) AND sha256(source) = sha256(blobs[p.source]);
END $$;

CREATE FUNCTION ps_store_event(a ps_actor, p ps_submission, blobs bytea[], OUT number bigint) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ps_events (source, id, type, is_published, received_at, kept_from, event, raw)
    VALUES (blobs[p.source], blobs[p.id], blobs[p.type], p.addressee IS NULL, a.now, a.now, blobs[p.event], blobs[p.raw])
    RETURNING seq INTO number;
END $$;

CREATE FUNCTION ps_publish(a ps_actor, p ps_submission, blobs bytea[], OUT answer json, INOUT deliveries_left int[])
LANGUAGE plpgsql AS $$
DECLARE
    known record := ps_find_event(p, blobs);
    b ps_broadcasts;
    audience record;
    listeners int;
    last bigint;
BEGIN
    answer := json_build_object('published', (known.was_published OR NOT known.is_same) IS TRUE);
    IF known.was_published OR NOT known.is_same THEN
        RETURN;
    ELSIF known.number IS NOT NULL THEN
        UPDATE ps_events SET is_published = true WHERE seq = known.number;
    END IF;
    b.event := coalesce(known.number, ps_store_event(a, p, blobs));
    b.at := a.now;
    b.reached := 0;
    IF p.retained <> '{}' THEN
        INSERT INTO ps_topics SELECT unnest(p.retained), b.event ON CONFLICT DO NOTHING;
    END IF;
    PERFORM ps_trigger(a, p, blobs, b.event);
    FOR audience IN
        SELECT t.topic, level FROM unnest(p.topics) WITH ORDINALITY t (topic, at), generate_series(0, 2) level,
            LATERAL (SELECT FROM ps_subscriptions s WHERE s.topic = t.topic AND priority = level LIMIT 1) listened
        ORDER BY t.at, level
    LOOP
        b.topic := audience.topic;
        b.priority := audience.level;
        -- It must not overtake an earlier event of its topic.
        IF EXISTS (SELECT FROM ps_broadcasts WHERE topic = b.topic AND priority = b.priority) THEN
            last := 0;
        ELSE
            SELECT * INTO listeners, last FROM ps_fan_out(a, b, deliveries_left[b.priority + 1]);
            deliveries_left[b.priority + 1] := greatest(0, deliveries_left[b.priority + 1] - listeners);
        END IF;
        IF last IS NOT NULL THEN
            INSERT INTO ps_broadcasts (topic, priority, event, horizon, at, reached)
            VALUES (b.topic, b.priority, b.event, ps_last_event(), a.now, last);
            PERFORM ps_wake(a, NULL);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION ps_send(a ps_actor, p ps_submission, blobs bytea[], max_inbox bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    known record := ps_find_event(p, blobs);
    target record;
    message bigint;
BEGIN
    SELECT seq, status INTO target FROM ps_instances WHERE id = p.addressee;
    IF NOT FOUND THEN
        IF NOT EXISTS (SELECT FROM ps_outcomes WHERE id = p.addressee) THEN
            RETURN to_json('not_found'::text);
        END IF;
        RETURN CASE WHEN known.number IS NULL THEN '{"refused": 6}' ELSE '{"sent": [true, 0]}' END;
    END IF;
    -- The very same event may go to another instance too.
    SELECT position INTO message FROM ps_inbox WHERE instance = target.seq AND event = known.number;
    IF FOUND OR NOT known.is_same THEN
        RETURN json_build_object('sent', json_build_array(true, coalesce(message, 0)));
    ELSIF target.status IN (4, 6) THEN
        RETURN json_build_object('refused', target.status);
    ELSIF (SELECT count(*) FROM ps_inbox WHERE instance = target.seq AND NOT is_consumed) >= max_inbox THEN
        RETURN to_json('inbox_full'::text);
    END IF;
    known.number := coalesce(known.number, ps_store_event(a, p, blobs));
    PERFORM ps_deliver_owed(a, ARRAY[target.seq], NULL);
    message := ps_deliver(a, ARRAY[target.seq], known.number, true, a.now);
    RETURN json_build_object('sent', json_build_array(false, coalesce(message, 0)));
END $$;

-- Without `replaces` it only adds, because the stored snapshot may still need the others.
CREATE FUNCTION ps_subscribe(a ps_actor, listener bigint, topics uuid[], takes_earlier uuid[], replaces bool) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old uuid[] := ARRAY(SELECT topic FROM ps_subscriptions WHERE instance + 0 = listener);
    early bigint;
BEGIN
    IF old <> '{}' THEN
        PERFORM ps_deliver_owed(a, ARRAY[listener], NULL);
        DELETE FROM ps_subscriptions WHERE replaces AND instance + 0 = listener AND topic <> ALL (topics);
    END IF;
    IF topics <@ old THEN
        RETURN;
    END IF;
    INSERT INTO ps_subscriptions (topic, instance, since, priority)
    SELECT topic, listener, ps_last_event(), (SELECT priority FROM ps_instances WHERE seq = listener)
    FROM unnest(topics) topic WHERE topic <> ALL (old) ON CONFLICT DO NOTHING;
    FOR early IN
        SELECT t.event FROM unnest(takes_earlier) new (topic), LATERAL (
            SELECT event FROM ps_topics
            WHERE (topic, event) > (new.topic, (SELECT after_event FROM ps_instances WHERE seq = listener))
              AND topic <= new.topic OFFSET 0) t
        WHERE new.topic <> ALL (old) ORDER BY 1
    LOOP
        -- The lock keeps a purge, which shares our turn, from removing the event meanwhile.
        PERFORM FROM ps_events WHERE seq = early FOR KEY SHARE;
        IF FOUND THEN
            PERFORM ps_deliver(a, ARRAY[listener], early, false, a.now);
        END IF;
    END LOOP;
END $$;
