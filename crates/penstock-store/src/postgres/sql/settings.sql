-- The functions that hosts call carry their own settings, so nothing rests on a session. Those of the planner keep a
-- plan that was made on empty tables from scanning them once they are full.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{exchange, newest, newest_labelled}'::text[] LOOP
        EXECUTE format(
            'ALTER FUNCTION %I SET search_path = %I, pg_temp SET jit = off
             SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
             SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off
             SET max_parallel_workers_per_gather = 0', 'ps_' || name, current_schema);
    END LOOP;
END $$;
