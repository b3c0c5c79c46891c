-- A group, as wire.rs sends it. A field of type int that stands for bytes is an index into the group's blobs.
CREATE TYPE ps_start AS (
    id uuid, definition int, catalog bigint, key int, input int, priority smallint, created_at bigint, claimed bool);
CREATE TYPE ps_checkpoint AS (
    id uuid, revision bigint, snapshot int, waiting_for int, wake_at bigint, history int, mail_seen bigint,
    priority smallint, next text, status smallint, outcome int);
-- What few checkpoints have. `checkpoint` counts from 1.
CREATE TYPE ps_extra AS (
    checkpoint int, drops_all_parts bool, dropped_parts bigint[], numbers bigint[], parts int[],
    consumed bigint[], declined bigint[], topics uuid[], takes_earlier uuid[], replaces bool);
CREATE TYPE ps_post AS (
    checkpoint int, addressee uuid, source int, id int, type int, event int, raw int, topics uuid[], retained uuid[]);
CREATE TYPE ps_command AS (id uuid, verb text, argument smallint);
CREATE TYPE ps_claim AS (priority smallint, line smallint, count bigint);
CREATE TYPE ps_purge AS (ended bigint, faulted bigint, events bigint, piece int);
-- Who is at work, by which clock, and whether it wakes others.
CREATE TYPE ps_actor AS (host bigint, now bigint, notifies bool);
CREATE TYPE ps_group AS (
    version int, actor ps_actor, number bigint, renews bool, upkeep bool, spares_hosts bool, purge ps_purge,
    last_pattern bigint, starts ps_start[], checkpoints ps_checkpoint[], extras ps_extra[], posts ps_post[],
    commands ps_command[], adoptions uuid[], claims ps_claim[], survey bigint);
