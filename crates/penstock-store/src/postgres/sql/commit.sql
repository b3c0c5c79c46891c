-- Applies a batch in one call, so a host that stalls or dies holds no lock, and a pooler needs no session.
--
-- One advisory lock orders the batches of all hosts. A batch that touches only what its host holds, or what it can take
-- with SKIP LOCKED, shares that lock. One that reaches instances which others may hold (an event, a command, a
-- child's end, a permit, a takeover) has it alone. Every statement after the lock sees all that was committed before it, so a publish and a
-- subscription cannot miss each other, and messages and events commit in the order of their numbers.
--
-- Plans are made once, perhaps while the tables are empty, and must hold when they are full. So a join is written as
-- LATERAL with a LIMIT, or as `= ANY (ARRAY[x])`: either leaves the planner only a look-up for each row.

CREATE FUNCTION ps_take_turn(alone bool) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'Penstock needs READ COMMITTED; run: ALTER ROLE % SET default_transaction_isolation = ''read committed''',
            quote_ident(session_user);
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF alone THEN
        PERFORM pg_advisory_xact_lock(1349407604, 'ps_version'::regclass::oid::int);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(1349407604, 'ps_version'::regclass::oid::int);
    END IF;
END $$;

-- Gives for each checkpoint the number of its instance, or null if its owner or revision did not match.
CREATE FUNCTION ps_save(a ps_actor, checkpoints ps_checkpoint[], blobs bytea[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    seqs bigint[];
    any_changed bool;
    any_long bool;
BEGIN
    WITH given AS MATERIALIZED (
        SELECT x.*, i.seq, (x.next = 'hold' AND x.status <> i.status) OR x.priority IS NOT NULL OR x.next = 'preempt' AS is_changed
        FROM unnest(checkpoints) WITH ORDINALITY x,
             LATERAL (SELECT seq, status FROM ps_instances WHERE id = x.id LIMIT 1) i
    ), saved AS (
        UPDATE ps_checkpoints c
        SET revision = c.revision + 1,
            snapshot = coalesce(blobs[x.snapshot], c.snapshot),
            waiting_for = coalesce(blobs[x.waiting_for], c.waiting_for),
            wake_at = CASE WHEN x.snapshot IS NULL THEN c.wake_at ELSE x.wake_at END,
            catches = CASE WHEN x.snapshot IS NULL THEN c.catches ELSE x.catches IS TRUE END,
            crashes = CASE WHEN x.snapshot IS NULL THEN c.crashes ELSE 0 END,
            inbox_seen = coalesce(x.inbox_seen, c.inbox_seen),
            recorded = c.recorded + coalesce(length(blobs[x.history]), 0)
        FROM given x
        WHERE c.instance = ANY (ARRAY[x.seq]) AND (c.owner = a.host) IS TRUE AND c.revision = x.revision
        RETURNING x.ordinality, x.seq, c.revision, c.recorded, x.history, x.is_changed, c.recorded > x.max_history AS is_long
    ), history AS (
        INSERT INTO ps_history SELECT seq, revision, recorded, blobs[history] FROM saved WHERE history IS NOT NULL
    )
    SELECT array_agg(seq ORDER BY ordinality), bool_or(is_changed), bool_or(is_long) INTO seqs, any_changed, any_long FROM (
        SELECT DISTINCT ON (ordinality) * FROM (
            SELECT ordinality, seq, is_changed, is_long FROM saved
            UNION ALL SELECT generate_subscripts(checkpoints, 1), NULL, NULL, NULL) both_kinds
        ORDER BY ordinality, seq) each_one;
    -- These are rare, and a statement costs much to set up even if it touches no row.
    IF any_long THEN
        -- No piece is under 32 bytes.
        DELETE FROM ps_history WHERE ctid = ANY (ARRAY(
            SELECT h.ctid FROM unnest(checkpoints) WITH ORDINALITY x,
                LATERAL (SELECT instance, recorded FROM ps_checkpoints WHERE instance = seqs[x.ordinality] LIMIT 1) c,
                LATERAL (SELECT ctid, upto FROM ps_history WHERE instance = c.instance
                         ORDER BY position LIMIT 2 + length(blobs[x.history]) / 32) h
            WHERE x.history IS NOT NULL AND c.recorded > x.max_history AND h.upto <= c.recorded - x.max_history));
    END IF;
    IF any_changed THEN
        UPDATE ps_instances i
        SET status = CASE WHEN x.next = 'hold' THEN x.status ELSE i.status END, priority = coalesce(x.priority, i.priority),
            preemptions = i.preemptions + (x.next = 'preempt')::int
        FROM unnest(checkpoints) WITH ORDINALITY x
        WHERE i.seq = ANY (ARRAY[seqs[x.ordinality]])
          AND ((x.next = 'hold' AND x.status <> i.status) OR x.priority IS NOT NULL OR x.next = 'preempt');
    END IF;
    RETURN seqs;
END $$;

-- Its parts, its inbox and its subscriptions.
CREATE FUNCTION ps_save_extra(a ps_actor, seq bigint, x ps_extra, blobs bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF x.drops_all_parts THEN
        DELETE FROM ps_parts WHERE instance = seq;
    ELSIF x.dropped_parts <> '{}' THEN
        DELETE FROM ps_parts WHERE instance = seq AND number = ANY (x.dropped_parts);
    END IF;
    IF x.parts <> '{}' THEN
        INSERT INTO ps_parts SELECT seq, p.number, blobs[p.part] FROM unnest(x.numbers, x.parts) p (number, part)
        ON CONFLICT (instance, number) DO UPDATE SET part = excluded.part;
    END IF;
    IF x.consumed <> '{}' THEN
        UPDATE ps_inbox SET is_consumed = true WHERE instance = seq AND NOT is_consumed AND position = ANY (x.consumed);
    END IF;
    IF x.declined <> '{}' THEN
        DELETE FROM ps_inbox WHERE instance = seq AND NOT is_consumed AND position = ANY (x.declined);
    END IF;
    IF x.topics IS NOT NULL THEN
        PERFORM ps_subscribe(a, seq, x.topics, x.takes_earlier, x.has_state);
    END IF;
END $$;

-- Its children and its permits.
CREATE FUNCTION ps_reach_others(a ps_actor, seq bigint, x ps_extra, blobs bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    asked ps_child_command;
    seeds uuid[];
BEGIN
    IF x.children <> '{}' THEN
        PERFORM ps_start((NULL, a.now, a.notifies), x.children, blobs);
        seeds := ARRAY(SELECT key_seed FROM unnest(x.children));
        UPDATE ps_instances SET is_replaced = true WHERE key_seed = ANY (seeds) AND status + 0 = 5;
        UPDATE ps_instances SET is_replaced = true WHERE id = ANY (seeds) AND status + 0 = 5;
    END IF;
    FOREACH asked IN ARRAY x.child_commands LOOP
        PERFORM ps_command_child(a, seq, asked);
    END LOOP;
    IF x.origin IS NOT NULL THEN
        UPDATE ps_instances i SET origin = blobs[x.origin] WHERE i.seq = ps_reach_others.seq;
    END IF;
    IF x.takes IS NOT NULL THEN
        PERFORM ps_change_permits(a, seq, x.added, x.dropped, x.has_state);
    END IF;
END $$;

-- Moves instances that a host holds to one kind of next place, and gives the status of each. Those that can affect each
-- other, through a pending stop or as parent and child, go one at a time.
CREATE FUNCTION ps_move(a ps_actor, seqs bigint[], next text, ending int, outcomes bytea[]) RETURNS smallint[]
LANGUAGE plpgsql AS $$
DECLARE
    statuses smallint[];
BEGIN
    IF cardinality(seqs) > 1 AND (
        EXISTS (SELECT FROM ps_pending_commands WHERE instance = ANY (seqs) AND stop IS NOT NULL)
        OR ending >= 4 AND (SELECT array_agg(id) && array_agg(parent) FROM ps_instances WHERE seq = ANY (seqs)))
    THEN
        FOR at IN 1..cardinality(seqs) LOOP
            statuses := statuses || ps_move(a, seqs[at:at], next, ending, outcomes[at:at]);
        END LOOP;
        RETURN statuses;
    END IF;
    CASE next
        WHEN 'release' THEN PERFORM ps_release(a, seqs, 'in turn');
        WHEN 'preempt' THEN PERFORM ps_release(a, seqs, 'at head');
        WHEN 'leave' THEN PERFORM ps_release(a, seqs, 'by timer');
        WHEN 'halt' THEN PERFORM ps_halt(a, seqs, ending, outcomes);
        WHEN 'conclude' THEN PERFORM ps_conclude(a, seqs, ending, outcomes);
        WHEN 'vanish' THEN PERFORM ps_vanish(a, seqs, outcomes);
    END CASE;
    IF next IN ('conclude', 'vanish') THEN
        RETURN array_fill(ending, ARRAY[cardinality(seqs)]);
    END IF;
    RETURN ARRAY(SELECT (SELECT status FROM ps_instances WHERE seq = moved) FROM unnest(seqs) moved);
END $$;

-- Moves each saved instance to its next place, and gives for each checkpoint the status that came of it.
CREATE FUNCTION ps_move_on(a ps_actor, checkpoints ps_checkpoint[], seqs bigint[], blobs bytea[]) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    kind record;
    moved smallint[];
    statuses smallint[] := ARRAY(
        SELECT CASE WHEN seqs[x.ordinality] IS NOT NULL THEN x.status END FROM unnest(checkpoints) WITH ORDINALITY x);
BEGIN
    FOR kind IN
        SELECT x.next, x.status, array_agg(x.ordinality ORDER BY x.ordinality) AS numbers,
               array_agg(seqs[x.ordinality] ORDER BY x.ordinality) AS seqs,
               array_agg(blobs[x.outcome] ORDER BY x.ordinality) AS outcomes
        FROM unnest(checkpoints) WITH ORDINALITY x
        WHERE x.next <> 'hold' AND seqs[x.ordinality] IS NOT NULL GROUP BY 1, 2 ORDER BY min(x.ordinality)
    LOOP
        moved := ps_move(a, kind.seqs, kind.next, kind.status, kind.outcomes);
        FOR at IN 1..cardinality(moved) LOOP
            statuses[kind.numbers[at]] := moved[at];
        END LOOP;
    END LOOP;
    RETURN to_json(statuses);
END $$;

-- The receipt stays small, with only the numbers of what was claimed. The server sends it before it commits, and must
-- not be left waiting, with its lock, for a host that has stopped reading.
CREATE FUNCTION ps_commit(wire jsonb, blobs bytea[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    g ps_batch := jsonb_populate_record(NULL::ps_batch, wire);
    a ps_actor := g.actor;
    me ps_hosts;
    alone bool := g.reaches_others;
    -- By level: how many more listeners the batch's own events may reach at once.
    deliveries_left int[] := array_fill((g.budget).total, '{3}');
    extra ps_extra;
    submission ps_submission;
    job ps_job;
    taken json[];
    seqs bigint[];
    lanes ps_lane[];
    has_revoked bool := false;
    has_more_to_purge bool := false;
    answer json;
    submissions json[];
    starts json; checkpoints json; commands json; adoptions json; claims json; queue_poll json;
    receipt text;
BEGIN
    IF g.maintenance AND NOT alone THEN
        alone := EXISTS (SELECT FROM ps_broadcasts) OR EXISTS (SELECT FROM ps_limits WHERE grant_at <= a.now)
              OR ps_overpaced(a) <> '{}' OR (NOT g.spares_hosts AND ps_dead_hosts(a.host) <> '{}');
    END IF;
    PERFORM ps_take_turn(alone);
    SELECT * INTO me FROM ps_hosts WHERE id = a.host;
    IF ps_schema_version() > g.version THEN
        RETURN json_build_object('too_new', ps_schema_version());
    ELSIF a.host IS NOT NULL AND me.id IS NULL THEN
        RETURN to_json('lease_lost'::text);
    ELSIF g.number <= me.settled THEN
        RAISE 'this batch was given up';
    ELSIF g.last_pattern IS NOT NULL THEN
        IF EXISTS (SELECT FROM ps_patterns WHERE id > g.last_pattern) THEN
            RETURN to_json('new_patterns'::text);
        END IF;
    END IF;

    IF g.maintenance THEN
        IF alone THEN
            has_revoked := NOT g.spares_hosts AND ps_revoke(a, ps_dead_hosts(a.host), true);
            UPDATE ps_limits SET paced_to = a.now, grant_at = 0 WHERE name = ANY (ps_overpaced(a));
            deliveries_left := ps_catch_up(a, g.budget, deliveries_left);
        END IF;
        PERFORM ps_fire_timers(a, g.budget);
    END IF;
    IF g.renews THEN
        UPDATE ps_hosts SET expires_at = ps_clock() + lease WHERE id = a.host;
        DELETE FROM ps_receipts WHERE host = a.host AND number < g.number;
    END IF;
    IF (g.purge).piece IS NOT NULL THEN
        has_more_to_purge := ps_purge(a, g.purge);
    END IF;
    IF g.starts <> '{}' THEN
        starts := ps_start(a, g.starts, blobs);
    END IF;
    IF g.checkpoints <> '{}' THEN
        seqs := ps_save(a, g.checkpoints, blobs);
    END IF;
    FOREACH extra IN ARRAY g.extras LOOP
        CONTINUE WHEN seqs[extra.checkpoint] IS NULL;
        PERFORM ps_save_extra(a, seqs[extra.checkpoint], extra, blobs);
    END LOOP;
    FOREACH submission IN ARRAY g.emits LOOP
        CONTINUE WHEN seqs[submission.checkpoint] IS NULL;
        SELECT * INTO answer, deliveries_left FROM ps_publish(a, submission, blobs, deliveries_left);
    END LOOP;
    FOREACH extra IN ARRAY g.extras LOOP
        CONTINUE WHEN seqs[extra.checkpoint] IS NULL;
        PERFORM ps_reach_others(a, seqs[extra.checkpoint], extra, blobs);
    END LOOP;
    IF g.checkpoints <> '{}' THEN
        checkpoints := ps_move_on(a, g.checkpoints, seqs, blobs);
    END IF;
    FOREACH submission IN ARRAY g.submissions LOOP
        IF submission.addressee IS NOT NULL THEN
            answer := ps_send(a, submission, blobs, g.max_inbox);
        ELSE
            SELECT * INTO answer, deliveries_left FROM ps_publish(a, submission, blobs, deliveries_left);
        END IF;
        submissions := submissions || answer;
    END LOOP;
    IF g.commands <> '{}' THEN
        SELECT json_agg(ps_command(a, c.id, c.verb, c.argument)) INTO commands FROM unnest(g.commands) c;
    END IF;
    IF alone THEN
        FOREACH job IN ARRAY g.jobs LOOP
            deliveries_left := ps_do_job(a, job, blobs, deliveries_left);
        END LOOP;
        PERFORM ps_pause(a, it) FROM unnest(g.pauses) it;
        PERFORM ps_adjust(a, it) FROM unnest(g.adjustments) it;
        PERFORM ps_grant(a, g.weights);
        FOREACH extra IN ARRAY g.extras LOOP
            CONTINUE WHEN extra.takes IS NOT TRUE OR seqs[extra.checkpoint] IS NULL;
            taken := taken || json_build_array(extra.checkpoint, ps_take(a, seqs[extra.checkpoint]));
        END LOOP;
        IF taken IS NOT NULL THEN
            PERFORM ps_grant(a, g.weights);
        END IF;
    END IF;
    IF g.adoptions <> '{}' THEN
        SELECT json_agg(ps_adopt(a, me, id)) INTO adoptions FROM unnest(g.adoptions) id;
    END IF;
    IF g.claims <> '{}' OR g.queue_poll IS NOT NULL THEN
        lanes := ps_lanes(me);
        SELECT json_agg(ps_claim(a, lanes, c.priority, c.line, c.count)) INTO claims FROM unnest(g.claims) c;
    END IF;
    IF g.queue_poll IS NOT NULL THEN
        queue_poll := ps_poll_queue(a, lanes, g.queue_poll);
    END IF;

    receipt := json_build_object('receipt', json_build_object(
        'starts', starts, 'checkpoints', checkpoints, 'submissions', submissions, 'commands', commands, 'adoptions', adoptions,
        'claims', claims, 'queue_poll', queue_poll, 'has_revoked', has_revoked, 'has_more_to_purge', has_more_to_purge,
        'taken', taken, 'next_job', ps_next_job()));
    -- A batch that wrote nothing needs no flush, and is as good as never sent.
    IF g.number IS NOT NULL AND a.host IS NOT NULL AND pg_current_xact_id_if_assigned() IS NOT NULL THEN
        INSERT INTO ps_receipts VALUES (a.host, g.number, receipt);
    END IF;
    RETURN receipt;
END $$;

-- A batch whose sender gave up on it may still be on its way. Once this has had its turn, that one has committed or
-- never will.
CREATE FUNCTION ps_resolve_doubt(sender bigint, doubted bigint) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ps_take_turn(true);
    UPDATE ps_hosts SET settled = greatest(settled, doubted) WHERE id = sender;
    IF NOT FOUND THEN
        RETURN to_json('lease_lost'::text);
    END IF;
    RETURN (SELECT receipt FROM ps_receipts WHERE host = sender AND number = doubted);
END $$;
