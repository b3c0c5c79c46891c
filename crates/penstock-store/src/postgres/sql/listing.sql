-- The numbers of the newest instances that match all that is not null. It skips through the kinds that are stored, and
-- reads at most `most` of each that matches.
CREATE FUNCTION ps_newest(of_flow text, of_version text, of_status smallint, of_priority smallint, before bigint, most bigint)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE kinds AS (
            (SELECT status, priority, definition FROM ps_instances ORDER BY 1, 2, 3 LIMIT 1)
            UNION ALL
            SELECT next.* FROM kinds k, LATERAL (
                SELECT status, priority, definition FROM ps_instances
                WHERE (status, priority, definition) >= (k.status, k.priority, k.definition + 1) ORDER BY 1, 2, 3 LIMIT 1) next
        ), matching AS MATERIALIZED (
            SELECT * FROM kinds
            WHERE (status <> of_status OR priority <> of_priority
                   OR (SELECT flow <> of_flow OR version <> of_version FROM ps_definitions WHERE id = definition)) IS NOT TRUE
        )
        SELECT i.seq FROM matching k, LATERAL (
            SELECT seq FROM ps_instances
            WHERE status = k.status AND priority = k.priority AND definition = k.definition
              AND seq + 0 < coalesce(before, 9223372036854775807)
            ORDER BY seq + 0 DESC LIMIT most) i
        ORDER BY 1 DESC LIMIT most);
END $$;
