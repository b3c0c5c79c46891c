-- Listings, none of which reads the instances that do not match.

CREATE TYPE ps_kind AS (status smallint, priority smallint, definition int, tasks bytea);

-- The kinds that are stored and that match all that is not null. It skips from one kind to the next.
CREATE FUNCTION ps_kinds(
    of_namespaces text, of_flow text, of_version text, of_status smallint, of_priority smallint, of_tasks bytea, not_status smallint)
RETURNS ps_kind[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE kinds AS (
            (SELECT status, priority, definition, tasks FROM ps_instances ORDER BY 1, 2, 3, 4 LIMIT 1)
            UNION ALL
            SELECT next.* FROM kinds k, LATERAL (
                SELECT status, priority, definition, tasks FROM ps_instances
                WHERE (status, priority, definition, tasks) >= (k.status, k.priority, k.definition, k.tasks || '\x00'::bytea)
                ORDER BY 1, 2, 3, 4 LIMIT 1) next
        )
        SELECT (status, priority, definition, tasks)::ps_kind FROM kinds
        WHERE (status <> of_status OR status = not_status OR priority <> of_priority OR tasks <> '*' AND tasks NOT LIKE of_tasks ESCAPE ''
               OR (SELECT flow <> of_flow OR version <> of_version
                          OR strpos(of_namespaces, ',' || lower(split_part(flow, '/', 1)) || ',') = 0
                   FROM ps_definitions WHERE id = definition)) IS NOT TRUE);
END $$;

-- The numbers of the newest instances of those kinds. It reads at most `most` of each.
CREATE FUNCTION ps_newest(
    of_namespaces text, of_flow text, of_version text, of_status smallint, of_priority smallint, of_tasks bytea, not_status smallint,
    before bigint, most bigint)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT i.seq FROM unnest(ps_kinds(of_namespaces, of_flow, of_version, of_status, of_priority, of_tasks, not_status)) k, LATERAL (
            SELECT seq FROM ps_instances
            WHERE status = k.status AND priority = k.priority AND definition = k.definition AND tasks = k.tasks
              AND seq + 0 < coalesce(before, 9223372036854775807)
            ORDER BY seq + 0 DESC LIMIT most) i
        ORDER BY 1 DESC LIMIT most);
END $$;

-- As ps_newest, for instances that also have all these labels. Each condition seeks its newest instance at or before
-- the one that the last found, until all agree. So the rarest sets the pace, whatever the planner believes.
CREATE FUNCTION ps_newest_labelled(
    of_namespaces text, of_flow text, of_version text, of_status smallint, of_priority smallint, of_tasks bytea, not_status smallint,
    before bigint, names bytea[], label_values bytea[], most bigint) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    matches bigint[] := '{}';
    newest bigint := coalesce(before, 9223372036854775807) - 1;
    candidate bigint;
    has_kind bool := num_nonnulls(of_namespaces, of_flow, of_version, of_status, of_priority, of_tasks) > 0;
    kinds ps_kind[] := CASE WHEN has_kind THEN ps_kinds(of_namespaces, of_flow, of_version, of_status, of_priority, of_tasks, not_status) END;
BEGIN
    WHILE cardinality(matches) < most AND newest IS NOT NULL LOOP
        candidate := newest;
        FOR at IN 1..cardinality(names) LOOP
            newest := (SELECT instance FROM ps_labels WHERE name = names[at] AND value = label_values[at] AND instance <= newest
                       ORDER BY instance DESC LIMIT 1);
        END LOOP;
        -- The instance's own row tells at less cost than a search of every kind.
        IF has_kind AND NOT EXISTS (
            SELECT FROM ps_instances WHERE seq = newest AND (status, priority, definition, tasks)::ps_kind = ANY (kinds))
        THEN
            SELECT max(i.seq) INTO newest FROM unnest(kinds) k, LATERAL (
                SELECT seq FROM ps_instances
                WHERE status = k.status AND priority = k.priority AND definition = k.definition AND tasks = k.tasks AND seq + 0 <= newest
                ORDER BY seq + 0 DESC LIMIT 1) i;
        END IF;
        IF newest = candidate THEN
            matches := matches || newest;
            newest := newest - 1;
        END IF;
    END LOOP;
    RETURN matches;
END $$;
