-- A batch, as wire.rs sends it. A field of type int that stands for bytes is an index into the batch's blobs.
CREATE TYPE ps_start AS (
    id uuid, definition int, catalog bigint, key int, input int, priority smallint, created_at bigint, claimed bool,
    line smallint, parent uuid, depth smallint, is_awaited bool, is_quiet bool, fairness int, labels int,
    label_names int[], label_values int[], trace text, origin int, looks_back bool, key_seed uuid);
CREATE TYPE ps_checkpoint AS (
    id uuid, revision bigint, snapshot int, waiting_for int, wake_at bigint, history int, inbox_seen bigint,
    priority smallint, next text, status smallint, outcome int, max_history bigint, catches bool);
CREATE TYPE ps_permit AS (number bigint, name text, is_action_scoped bool);
-- A child's command is 0 continue, 1 cancel or 2 cancel promptly.
CREATE TYPE ps_child_command AS (id uuid, command smallint);
-- What few checkpoints have. `checkpoint` counts from 1.
CREATE TYPE ps_extra AS (
    checkpoint int, drops_all_parts bool, dropped_parts bigint[], numbers bigint[], parts int[],
    consumed bigint[], declined bigint[], topics uuid[], takes_earlier uuid[], has_state bool,
    children ps_start[], child_commands ps_child_command[], origin int, added ps_permit[], dropped bigint[], takes bool);
CREATE TYPE ps_submission AS (
    checkpoint int, addressee uuid, source int, id int, type int, event int, raw int, topics uuid[], retained uuid[]);
CREATE TYPE ps_command AS (id uuid, verb text, argument smallint);
-- An overlap is 0 allow, 1 skip, 2 cancel or 3 wait.
CREATE TYPE ps_job AS (
    pending_trigger bigint, definition int, due_at bigint, next_at bigint, flow text, submission ps_submission, start ps_start, overlap smallint);
CREATE TYPE ps_pause AS (flow text, is_paused bool, due_at bigint);
CREATE TYPE ps_adjustment AS (
    name text, is_paused bool, sets_concurrency bool, concurrency bigint, sets_rate bool, rate_count bigint, rate_per bigint,
    configured text, replaces bool);
CREATE TYPE ps_claim AS (priority smallint, line smallint, count bigint);
CREATE TYPE ps_purge AS (ended bigint, faulted bigint, events bigint, piece int);
-- As `Budget` in budget.rs.
CREATE TYPE ps_budget AS (total int, kept int[]);
-- Who is at work, by which clock, and whether it wakes others.
CREATE TYPE ps_actor AS (host bigint, now bigint, notifies bool);
CREATE TYPE ps_batch AS (
    version int, actor ps_actor, number bigint, renews bool, maintenance bool, spares_hosts bool, purge ps_purge,
    last_pattern bigint, starts ps_start[], checkpoints ps_checkpoint[], extras ps_extra[], emits ps_submission[],
    submissions ps_submission[],
    commands ps_command[], jobs ps_job[], pauses ps_pause[], adjustments ps_adjustment[], weights bigint[],
    budget ps_budget, reaches_others bool, adoptions uuid[], claims ps_claim[], max_inbox bigint, queue_poll bigint);
