-- What passes between a parent and the children that it awaits. The depth of children bounds the recursion.

-- Only once, even if the child is retried.
CREATE FUNCTION ps_tell_parent(a ps_actor, child bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    it ps_instances;
    addressee bigint;
    envelope bytea;
    stored bigint;
BEGIN
    UPDATE ps_instances SET is_awaited = false WHERE seq = child RETURNING * INTO it;
    SELECT seq INTO addressee FROM ps_instances WHERE id = it.parent AND status + 0 NOT IN (4, 6);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    envelope := convert_to(format(
        '{"specversion":"1.0","type":"%1$s","source":"%2$s","id":"%3$s","subject":"%3$s","data":{"status":"%4$s","%5$s":',
        ps_child_ended(), ps_own_source(), it.id, ('{cancelled, faulted, completed}'::text[])[it.status - 3],
        CASE WHEN it.status = 6 THEN 'output' ELSE 'error' END), 'UTF8') || coalesce(it.outcome, 'null') || '}}'::bytea;
    INSERT INTO ps_events (source, id, type, is_published, received_at, kept_from, event)
    VALUES (ps_own_source()::bytea, it.id::text::bytea, ps_child_ended()::bytea, false, a.now, a.now, envelope)
    RETURNING seq INTO stored;
    PERFORM ps_hasten(a, ARRAY[addressee], NULL);
    PERFORM ps_deliver(a, ARRAY[addressee], stored, true, a.now);
END $$;

CREATE FUNCTION ps_command_all(a ps_actor, children uuid[], verb text, argument smallint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    child uuid;
BEGIN
    FOREACH child IN ARRAY coalesce(children, '{}') LOOP
        PERFORM ps_command(a, child, verb, argument);
    END LOOP;
END $$;

CREATE FUNCTION ps_abandon(a ps_actor, of_parent bigint, children uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    own_id uuid := (SELECT id FROM ps_instances WHERE seq = of_parent);
BEGIN
    children := ARRAY(
        SELECT child FROM unnest(children) child WHERE (SELECT is_awaited AND parent = own_id FROM ps_instances WHERE id = child));
    PERFORM ps_command_all(a, children, 'stop', 1::smallint);
END $$;

-- For a parent that is about to be cancelled, and that no letter of theirs must wake.
CREATE FUNCTION ps_stop_children(a ps_actor, of_parent bigint, stop smallint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    own_id uuid := (SELECT id FROM ps_instances WHERE seq = of_parent);
    children uuid[];
BEGIN
    WITH let_go AS (UPDATE ps_instances SET is_awaited = false WHERE parent = own_id AND is_awaited RETURNING id)
    SELECT array_agg(id) INTO children FROM let_go;
    PERFORM ps_command_all(a, children, 'stop', stop);
END $$;

CREATE FUNCTION ps_raise_children(a ps_actor, own_id uuid, level smallint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    children uuid[] := ARRAY(SELECT id FROM ps_instances WHERE parent = own_id AND is_awaited AND priority > level);
BEGIN
    PERFORM ps_command_all(a, children, 'set_priority', level);
END $$;
