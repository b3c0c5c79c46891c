-- What passes between a parent and the children that it awaits. The depth of children bounds the recursion.

CREATE FUNCTION ps_send_to_parent(a ps_actor, parent_id uuid, child_id uuid, data bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    addressee bigint := (SELECT seq FROM ps_instances WHERE id = parent_id AND status + 0 NOT IN (4, 6));
    event_id text := child_id || '-end-' || ps_last_event();
    stored bigint;
BEGIN
    IF addressee IS NULL THEN
        RETURN;
    END IF;
    INSERT INTO ps_events (source, id, type, is_published, received_at, kept_from, event)
    VALUES (ps_own_source()::bytea, event_id::bytea, ps_child_ended()::bytea, false, a.now, a.now, convert_to(format(
        '{"specversion":"1.0","type":"%s","source":"%s","id":"%s","subject":"%s","data":',
        ps_child_ended(), ps_own_source(), event_id, child_id), 'UTF8') || data || '}'::bytea)
    RETURNING seq INTO stored;
    PERFORM ps_deliver_owed(a, ARRAY[addressee], NULL);
    PERFORM ps_deliver(a, ARRAY[addressee], stored, true, a.now);
END $$;

-- Tells a child's parent how the child stands, or that it has the status `told`.
CREATE FUNCTION ps_report(a ps_actor, child bigint, told int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    it ps_instances;
    is_cancelling bool := (SELECT cancelling FROM ps_checkpoints WHERE instance = child) IS TRUE;
BEGIN
    UPDATE ps_instances SET is_awaited = false, has_reported_fault = status = 5 WHERE seq = child RETURNING * INTO it;
    told := coalesce(told, it.status);
    PERFORM ps_send_to_parent(a, it.parent, it.id,
        convert_to(format('{"status":"%s","%s":', ('{cancelled, faulted, completed}'::text[])[told - 3],
                          CASE WHEN told = 6 THEN 'output' ELSE 'error' END), 'UTF8')
        || coalesce(it.outcome, 'null') || ',"origin":'::bytea || coalesce(it.origin, 'null')
        || convert_to(format(',"cancelling":%s}', is_cancelling::text), 'UTF8'));
END $$;

-- Whether a cancel must run the instance: it or a child that it awaits, at any depth, has a handler for that, or has yet
-- to read how a child of its own ended.
CREATE FUNCTION ps_has_cleanup(root bigint) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        WITH RECURSIVE family AS (
            SELECT seq, id FROM ps_instances WHERE seq = root
            UNION ALL
            SELECT c.* FROM family f, LATERAL (SELECT seq, id FROM ps_instances WHERE parent = f.id AND is_awaited OFFSET 0) c)
        SELECT FROM family f, LATERAL (SELECT catches FROM ps_checkpoints WHERE instance = f.seq LIMIT 1) saved
        WHERE catches OR EXISTS (
            SELECT FROM ps_inbox l WHERE l.instance = f.seq AND NOT is_consumed AND is_direct AND (
                SELECT type = ps_child_ended()::bytea AND source = ps_own_source()::bytea FROM ps_events WHERE seq = l.event)
            OFFSET 0));
END $$;

CREATE FUNCTION ps_command_all(a ps_actor, children uuid[], verb text, argument smallint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    child uuid;
BEGIN
    FOREACH child IN ARRAY coalesce(children, '{}') LOOP
        PERFORM ps_command(a, child, verb, argument);
    END LOOP;
END $$;

CREATE FUNCTION ps_command_child(a ps_actor, of_parent bigint, asked ps_child_command) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    own_id uuid := (SELECT id FROM ps_instances WHERE seq = of_parent);
    child record;
BEGIN
    UPDATE ps_instances SET is_awaited = true WHERE id = asked.id AND (parent = own_id) IS TRUE AND NOT is_replaced
    RETURNING seq, status INTO child;
    IF NOT FOUND THEN
        PERFORM ps_send_to_parent(a, own_id, asked.id, '{"status":"missing"}');
    ELSIF child.status IN (4, 6) THEN
        PERFORM ps_report(a, child.seq, NULL);
    ELSIF asked.command > 0 THEN
        PERFORM ps_command(a, asked.id, 'stop', 1::smallint);
        IF asked.command = 2 AND (SELECT is_awaited FROM ps_instances WHERE seq = child.seq) AND NOT ps_has_cleanup(child.seq) THEN
            PERFORM ps_report(a, child.seq, 4);
        END IF;
    ELSIF child.status = 5 THEN
        PERFORM ps_command(a, asked.id, 'retry', NULL);
    END IF;
END $$;

-- For a parent that has been cancelled without running.
CREATE FUNCTION ps_stop_children(a ps_actor, of_parent bigint, stop smallint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    own_id uuid := (SELECT id FROM ps_instances WHERE seq = of_parent);
    children uuid[];
BEGIN
    WITH let_go AS (UPDATE ps_instances SET is_awaited = false WHERE parent = own_id AND is_awaited RETURNING seq, id)
    SELECT array_agg(id ORDER BY seq) INTO children FROM let_go;
    PERFORM ps_command_all(a, children, 'stop', stop);
END $$;

CREATE FUNCTION ps_raise_children(a ps_actor, own_id uuid, level smallint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    children uuid[] := ARRAY(SELECT id FROM ps_instances WHERE parent = own_id AND is_awaited AND priority > level ORDER BY seq + 0);
BEGIN
    PERFORM ps_command_all(a, children, 'set_priority', level);
END $$;
