-- The functions that hosts call carry their own settings, so nothing rests on a session. Those of the planner keep a
-- plan that was made on empty tables from scanning them once they are full.
DO $$
DECLARE
    name text;
BEGIN
    FOR name IN
        SELECT proname FROM pg_proc
        WHERE pronamespace = current_schema::regnamespace AND proname ~ '^ps_(exchange|newest)' AND proconfig IS NULL
    LOOP
        EXECUTE format(
            'ALTER FUNCTION %I SET search_path = %I, pg_temp SET jit = off
             SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
             SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off
             SET max_parallel_workers_per_gather = 0', name, current_schema);
    END LOOP;
END $$;
