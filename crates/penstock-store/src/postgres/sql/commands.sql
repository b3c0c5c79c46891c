-- Applies a command: at once to an instance that no host holds, and otherwise by leaving it pending for its host.

CREATE FUNCTION ps_add_pending_command(a ps_actor, seq bigint, owner bigint, pending_stop smallint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ps_pending_commands VALUES (seq, pending_stop) ON CONFLICT (instance) DO UPDATE SET stop = pending_stop;
    PERFORM ps_wake(a, owner);
    RETURN '"pending"';
END $$;

-- `argument` is a stop or a priority.
CREATE FUNCTION ps_command(a ps_actor, target uuid, verb text, argument smallint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    it record;
    seqs bigint[];
    other_run uuid;
BEGIN
    SELECT seq, status, status >= 4 AS has_ended, status = 5 AND is_replaced AS is_replaced,
           (SELECT owner FROM ps_checkpoints WHERE instance = seq) AS owner,
           (SELECT stop FROM ps_pending_commands WHERE instance = seq) AS pending_stop,
           (SELECT cancelling FROM ps_checkpoints WHERE instance = seq) AS is_cancelling
    INTO it FROM ps_instances WHERE id = target;
    seqs := ARRAY[it.seq];
    IF it.is_replaced AND verb = 'stop' AND argument = 1 THEN
        -- Its handlers would undo what its replacement has taken over.
        argument := 2;
    END IF;
    IF NOT FOUND THEN
        RETURN '"not_found"';
    ELSIF verb = 'retry' AND it.is_replaced THEN
        RETURN '"replaced"';
    ELSIF verb = 'delete' AND it.has_ended THEN
        PERFORM ps_delete(seqs);
    ELSIF verb = 'hand_over' THEN
        IF it.owner IS NOT NULL THEN
            PERFORM ps_notify(a, it.owner, seqs, 0);
            RETURN '"pending"';
        END IF;
    ELSIF verb = 'stop' AND argument > 0 AND it.status = 4 THEN
        NULL;
    ELSIF verb = 'stop' AND argument = 1 AND (it.pending_stop = 2 OR (it.is_cancelling AND it.status NOT IN (3, 5) AND it.pending_stop IS NULL)) THEN
        RETURN '"pending"';
    ELSIF ((verb = 'stop' AND argument = 0) OR verb = 'resume') AND it.pending_stop > 0 THEN
        RETURN '{"refused": 4}';
    ELSIF verb = 'stop' AND it.owner IS NOT NULL THEN
        RETURN ps_add_pending_command(a, it.seq, it.owner, argument);
    ELSIF verb = 'stop' AND argument = 0 AND it.status = 3 THEN
        NULL;
    ELSIF verb = 'stop' AND (NOT it.has_ended OR (argument > 0 AND it.status = 5)) THEN
        -- A faulted instance can be given up, and may have handlers to run and children that go on.
        UPDATE ps_instances SET finished_at = NULL, halts = concat(halts, '0:', a.now, ' ') WHERE seq = it.seq AND status = 5;
        PERFORM ps_remove(seqs);
        IF NOT ps_stop(a, it.seq, argument) THEN
            RETURN '"pending"';
        END IF;
    ELSIF verb = 'resume' AND it.pending_stop IS NOT NULL THEN
        RETURN ps_add_pending_command(a, it.seq, it.owner, NULL);
    ELSIF (verb = 'resume' AND it.status = 3) OR (verb = 'retry' AND it.status = 5) THEN
        other_run := CASE WHEN verb = 'retry' THEN ps_resume_run(target) END;
        IF other_run IS NOT NULL THEN
            RETURN json_build_object('overlaps', other_run);
        END IF;
        UPDATE ps_instances SET outcome = NULL, finished_at = NULL, halts = concat(halts, '0:', a.now, ' ') WHERE seq = it.seq;
        UPDATE ps_checkpoints SET crashes = 0 WHERE instance = it.seq;
        PERFORM ps_note(a, seqs, 1);
        PERFORM ps_make_ready(a, seqs, 'in turn');
        PERFORM ps_wake(a, NULL);
    ELSIF verb = 'set_priority' AND it.status NOT IN (4, 6) THEN
        UPDATE ps_instances SET priority = argument WHERE seq = it.seq;
        UPDATE ps_queue
        SET priority = argument,
            place = CASE WHEN line = 2 THEN ps_next_turn(ps_round(needs, argument), fairness, argument, is_child) ELSE place END
        WHERE instance = it.seq AND priority <> argument;
        UPDATE ps_timers SET priority = argument WHERE instance = it.seq;
        PERFORM ps_move_permits(it.seq, argument);
        -- The broadcasts of its new level may already have passed it.
        PERFORM ps_deliver_owed(a, seqs, NULL);
        UPDATE ps_subscriptions SET priority = argument WHERE instance + 0 = it.seq;
        PERFORM ps_raise_children(a, target, argument);
        IF it.owner IS NOT NULL THEN
            RETURN ps_add_pending_command(a, it.seq, it.owner, it.pending_stop);
        END IF;
        PERFORM ps_wake(a, NULL);
    ELSE
        RETURN json_build_object('refused', it.status);
    END IF;
    RETURN '"done"';
END $$;
