-- Hosts and their leases, and what they deploy.

CREATE FUNCTION ps_clock() RETURNS bigint LANGUAGE sql AS $$
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
$$;

-- Wakes one host, or with null all, but never the actor's. The payload is only a host's number. Commits that notify
-- queue for one lock in the whole server, so a lone host sends nothing.
CREATE FUNCTION ps_wake(a ps_actor, whom bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF a.notifies AND (whom IS NULL OR whom IS DISTINCT FROM a.host) THEN
        PERFORM pg_notify(current_schema, id::text) FROM ps_hosts
        WHERE id IS DISTINCT FROM a.host AND (whom IS NULL OR id = whom);
    END IF;
END $$;

CREATE FUNCTION ps_join(
    notifies bool, name text, offers bytea[], workers bigint, lease bigint, delegate_after bigint, takes_oldest bool,
    demotes bool) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now bigint := ps_clock();
    joined bigint;
BEGIN
    PERFORM ps_take_turn(false);
    INSERT INTO ps_hosts (name, offers, workers, lease, delegate_after, takes_oldest, demotes, joined_at, expires_at)
    VALUES (name, offers, workers, lease, delegate_after, takes_oldest, demotes, now, now + lease)
    RETURNING id INTO joined;
    PERFORM ps_wake((joined, now, notifies), NULL);
    RETURN joined;
END $$;

-- No host could renew while the server was down, so each has a whole lease from its start.
CREATE FUNCTION ps_lapses_at(host ps_hosts) RETURNS bigint LANGUAGE sql AS $$
    SELECT greatest(host.expires_at, (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint + host.lease)
$$;

-- An asker that has itself missed a renewal finds none: the server may have stalled, and kept them all from theirs.
CREATE FUNCTION ps_dead_hosts(asker bigint) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM ps_hosts h WHERE ps_lapses_at(h) <= ps_clock() AND id IS DISTINCT FROM asker
           AND NOT EXISTS (SELECT FROM ps_hosts WHERE id = asker AND expires_at - lease / 3 < ps_clock()));
END $$;

-- Tells whether there was any. Timers go by the time of a host that finds others dead; for one that leaves, none is due.
CREATE FUNCTION ps_revoke(a ps_actor, hosts bigint[], have_died bool) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    crash_loop bigint[];
    others bigint[];
BEGIN
    DELETE FROM ps_hosts WHERE id = ANY (hosts);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM ps_receipts WHERE host = ANY (hosts);
    UPDATE ps_checkpoints SET crashes = crashes + 1
    WHERE have_died AND owner = ANY (hosts) AND (SELECT status FROM ps_instances WHERE seq = instance) = 1;
    SELECT array_agg(instance ORDER BY instance) FILTER (WHERE crashes >= ps_max_crashes()),
           array_agg(instance ORDER BY instance) FILTER (WHERE crashes < ps_max_crashes())
    INTO crash_loop, others FROM ps_checkpoints WHERE owner = ANY (hosts);
    PERFORM ps_move(a, crash_loop, 'halt', 3, ARRAY(SELECT ps_crash_loop() FROM unnest(crash_loop)));
    PERFORM ps_move(a, others, CASE WHEN have_died THEN 'release' ELSE 'leave' END, NULL, NULL);
    DELETE FROM ps_notifications WHERE owner = ANY (hosts);
    PERFORM ps_wake(a, NULL);
    RETURN true;
END $$;

CREATE FUNCTION ps_leave(host bigint, notifies bool) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_take_turn(true);
    RETURN ps_revoke((host, ps_clock(), notifies), ARRAY[host], false);
END $$;

CREATE FUNCTION ps_catalog_revision() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(max(revision), 0) FROM ps_catalog);
END $$;

CREATE FUNCTION ps_deploy(
    new_digest bytea, new_flow text, new_version text, new_source bytea, new_needs bytea[], listing text, now bigint,
    new_rank bytea, watches smallint[], new_trigger bytea, first_at bigint, new_rest bigint, topics uuid[], level smallint)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    listed bytea;
    is_new bool;
BEGIN
    PERFORM ps_take_turn(true);
    SELECT (SELECT digest FROM ps_definitions WHERE id = c.definition) INTO listed
    FROM ps_catalog c WHERE c.flow = new_flow AND c.version = new_version;
    IF listed = new_digest THEN
        RETURN 'unchanged';
    ELSIF listed IS NOT NULL AND listing = 'add' THEN
        RETURN 'conflict';
    END IF;
    INSERT INTO ps_needs (names) SELECT new_needs WHERE NOT EXISTS (SELECT FROM ps_needs WHERE names = new_needs);
    INSERT INTO ps_definitions (digest, flow, version, needs, source)
    SELECT new_digest, new_flow, new_version, id, new_source FROM ps_needs
    WHERE names = new_needs AND NOT EXISTS (SELECT FROM ps_definitions WHERE digest = new_digest);
    is_new := FOUND;
    INSERT INTO ps_watched SELECT unnest(watches) ON CONFLICT DO NOTHING;
    IF listing = 'unlisted' THEN
        RETURN CASE WHEN is_new THEN 'created' ELSE 'unchanged' END;
    END IF;
    DELETE FROM ps_catalog WHERE flow = new_flow AND version = new_version;
    INSERT INTO ps_catalog (flow, version, definition, deployed_at, rank)
    SELECT flow, version, id, now, new_rank FROM ps_definitions WHERE digest = new_digest;
    IF NOT EXISTS (SELECT FROM ps_catalog WHERE flow = new_flow AND rank > new_rank) THEN
        PERFORM ps_set_schedule(new_flow, new_digest, new_trigger, first_at, new_rest, topics, level, now);
    END IF;
    RETURN CASE WHEN listed IS NULL THEN 'created' ELSE 'replaced' END;
END $$;

CREATE FUNCTION ps_add_patterns(patterns bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_take_turn(true);
    INSERT INTO ps_patterns (pattern) SELECT unnest(patterns) ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION ps_add_token(name bytea, role smallint, hash bytea, created_at bigint) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_take_turn(false);
    INSERT INTO ps_tokens VALUES (name, role, hash, created_at) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

CREATE FUNCTION ps_remove_token(removed bytea) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_take_turn(false);
    DELETE FROM ps_tokens WHERE name = removed;
    RETURN FOUND;
END $$;
