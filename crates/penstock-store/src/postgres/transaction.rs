//! Runs a flow's SQL on a connection of its own, and commits it together with a batch.
//!
//! A serializable transaction reads from one snapshot, and so would its batch. That is sound while the batch stays with its
//! own instance, whose row cannot be locked if it has changed since. Any other batch needs [`Isolation::Alone`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Oid;

use super::backend::Nested;
use super::listen::Waker;
use super::pool::{Failure, Object, Pool};
use super::session::Session;
use super::statement;
use crate::rules::{self, Memory, Work};
use crate::transaction::several_statements;
use crate::{Batch, Isolation, Param, Receipt, SqlError, StoreError, Transaction};

/// A role that is named as our schema would have that on its path, and a flow's tables would be made there.
const PATH_WITHOUT_OURS: &str = "
    SELECT set_config('search_path', array_to_string(ARRAY(
        SELECT quote_ident(name) FROM unnest(current_schemas(false)) name WHERE name <> '{schema}'), ','), true)";

/// Whatever a statement reads, writes or refers to, however indirectly, it holds a lock on afterwards. A predicate lock
/// does not count, since it outlasts a statement that was rolled back, and even its transaction.
const HAS_TOUCHED_OURS: &str = "
    SELECT EXISTS (SELECT FROM pg_catalog.pg_locks
                   WHERE pid = pg_backend_pid() AND locktype <> 'advisory' AND (relation = ANY ($1) OR objid = ANY ($1))
                     AND mode <> 'SIReadLock' AND (relation IS DISTINCT FROM $1[1] OR mode = 'AccessExclusiveLock'))
        OR to_regnamespace('\"{schema}\"') IS NULL";

/// The first is the table that transactions lock as they begin.
const OURS: &str = "
    SELECT '\"{schema}\".ps_transaction_lock'::regclass::oid || ARRAY(
        SELECT '\"{schema}\"'::regnamespace::oid UNION ALL
        SELECT objid FROM pg_depend
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = '\"{schema}\"'::regnamespace UNION ALL
        SELECT oid FROM pg_class WHERE relnamespace = '\"{schema}\"'::regnamespace AND relkind = 'i')";

/// A query that has written through a function must not commit beside a transaction that runs alone. It cannot wait for
/// that one, which may be waiting for its rows.
const LOCK_IF_WRITTEN: &str = "
    DO $$ BEGIN
        IF txid_current_if_assigned() IS NOT NULL THEN LOCK \"{schema}\".ps_transaction_lock IN ROW SHARE MODE NOWAIT; END IF;
    END $$";

struct Open {
    /// `None` once the transaction has ended.
    client: Option<Object>,
    pool: Pool,
    /// Our schema, and all that is in it.
    ours: Vec<Oid>,
    deadline: Instant,
    isolation: Isolation,
    memory: Arc<Memory>,
    waker: Waker,
}

/// The lock is on a table, because the `SELECT` that takes an advisory lock would fix the snapshot before it waits.
fn opening(isolation: Isolation) -> String {
    let lock = |mode| format!("LOCK \"{{schema}}\".ps_transaction_lock IN {mode} MODE");
    match isolation {
        Isolation::Query => "BEGIN ISOLATION LEVEL READ COMMITTED".to_owned(),
        Isolation::Statement => format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", lock("ROW SHARE")),
        Isolation::Serializable => format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {}", lock("ROW SHARE")),
        Isolation::Alone => format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", lock("EXCLUSIVE")),
    }
}

/// The time limit counts from when it has a connection, and its turn.
pub(super) async fn begin(
    flows: Pool,
    limit: Duration,
    isolation: Isolation,
    memory: Arc<Memory>,
    waker: Waker,
) -> crate::Result<Box<dyn Transaction>> {
    let (client, pool) = (Some(flows.get().await?), flows.clone());
    let mut open = Open { client, pool, ours: Vec::new(), deadline: Instant::now(), isolation, memory, waker };
    // The server ends it too, in case this host stalls or dies with a flow's rows locked.
    let limit_ms = limit.as_millis().clamp(1, i32::MAX as u128 / 2) + 100;
    if let Some(client) = &open.client {
        let start = format!(
            "{}; SET LOCAL idle_in_transaction_session_timeout = {limit_ms}; {}; {}",
            open.named(&opening(isolation)),
            open.named(PATH_WITHOUT_OURS),
            client.restoring_sql()
        );
        let ours = open.named(OURS);
        let begun = timeout(flows.timeout.saturating_add(limit), async {
            tokio::try_join!(client.batch_execute(&start), client.query_typed_one(&ours, &[]))
        });
        open.ours = begun.await.map_err(|_| StoreError::Unavailable("it does not answer".into()))??.1.try_get(0)?;
    }
    open.deadline = Instant::now() + limit;
    Ok(Box::new(open))
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let failure = Failure(error);
        match failure.0.code() {
            Some(&SqlState::QUERY_CANCELED | &SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT) => Self::TimedOut,
            Some(&SqlState::T_R_SERIALIZATION_FAILURE) => Self::Conflict(failure.to_string()),
            Some(&SqlState::T_R_DEADLOCK_DETECTED) => Self::Interrupted(failure.to_string()),
            Some(&SqlState::SYNTAX_ERROR) if failure.to_string().contains("multiple commands") => several_statements(),
            // A foreign server's lost connection has the same code as a pooler's. Only after the first does the
            // server take the rollback that follows.
            _ if failure.is_statement_error() => Self::Statement(failure.to_string()),
            _ => Self::Interrupted(failure.to_string()),
        }
    }
}

/// For a statement of the engine's own, whose failure is not the flow's.
fn interrupted(error: tokio_postgres::Error) -> SqlError {
    match error.into() {
        SqlError::Statement(cause) => SqlError::Interrupted(cause),
        other => other,
    }
}

impl Open {
    fn named(&self, sql: &str) -> String {
        sql.replace("{schema}", &self.pool.schema)
    }

    fn has_snapshot(&self) -> bool {
        self.isolation == Isolation::Serializable
    }

    /// Without a snapshot there is nothing to conflict, so a function or a foreign server has raised that error.
    fn own_error(&self, error: SqlError) -> SqlError {
        match error {
            SqlError::Conflict(cause) if !self.has_snapshot() => SqlError::Statement(cause),
            other => other,
        }
    }

    fn time_left(&self) -> Result<(&Client, u128), SqlError> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let client = self.client.as_ref().filter(|_| !left.is_zero()).ok_or(SqlError::TimedOut)?;
        Ok((client, left.as_millis().clamp(1, i32::MAX as u128)))
    }

    /// A statement that fails, or that has touched the engine's tables, leaves nothing.
    async fn atomically(&self, query: &str, params: &[Param]) -> Result<String, SqlError> {
        let (client, left) = self.time_left()?;
        statement::check(query)?;
        client
            .batch_execute(&format!("SET LOCAL statement_timeout = {left}; SAVEPOINT statement"))
            .await
            .map_err(interrupted)?;
        let guarded = async {
            let output = statement::run(client, query, params).await?;
            let ours = [(&self.ours as _, tokio_postgres::types::Type::OID_ARRAY)];
            let has_touched = client.query_typed_one(&self.named(HAS_TOUCHED_OURS), &ours).await?.try_get(0)?;
            if has_touched { Err(statement::forbidden()) } else { Ok(output) }
        };
        let result = guarded.await.map_err(|error| self.own_error(error));
        match &result {
            Ok(_) => client.batch_execute("RELEASE statement").await.map_err(interrupted)?,
            Err(SqlError::Statement(_)) => {
                client.batch_execute("ROLLBACK TO statement; RELEASE statement").await.map_err(interrupted)?
            }
            Err(_) => {}
        }
        result
    }

    /// A pooler that has lost its server reports an error too, and then closes the connection.
    async fn is_connected(&self) -> bool {
        let Some(client) = &self.client else { return false };
        matches!(timeout(self.pool.timeout, client.batch_execute("")).await, Ok(Ok(())))
    }
}

#[async_trait]
impl Transaction for Open {
    async fn execute(&mut self, query: String, params: Vec<Param>) -> Result<String, SqlError> {
        let result =
            timeout_at(self.deadline, self.atomically(&query, &params)).await.unwrap_or(Err(SqlError::TimedOut));
        if !matches!(result, Ok(_) | Err(SqlError::Statement(_))) {
            self.client.take().map(Object::take);
        }
        result
    }

    async fn commit(mut self: Box<Self>, batch: Batch) -> Result<Receipt, SqlError> {
        let (left, deadline) = (self.time_left()?.1, self.deadline);
        let (limit, silence) = (self.pool.timeout, || "the server does not answer".to_owned());
        // Deferred checks may wait for others, so they come before the batch takes any lock.
        let checks = format!("SET LOCAL statement_timeout = {left}; SET CONSTRAINTS ALL IMMEDIATE");
        let is_query = self.isolation == Isolation::Query;
        let lock = if is_query { self.named(LOCK_IF_WRITTEN) } else { String::new() };
        let after = format!("SET LOCAL idle_in_transaction_session_timeout = {left}; {lock}");
        let session = self.client.as_mut().ok_or(SqlError::TimedOut)?;
        let checked = timeout_at(deadline, session.reset(&checks, &after)).await.map_err(|_| SqlError::TimedOut)?;
        if is_query && checked.as_ref().is_err_and(|error| error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE)) {
            return Err(SqlError::Conflict("it has written beside a transaction that runs alone".to_owned()));
        }
        match checked.map_err(|error| self.own_error(error.into())) {
            Err(SqlError::Statement(cause)) if self.is_connected().await => return Err(SqlError::RolledBack(cause)),
            Err(SqlError::Statement(cause)) => return Err(SqlError::Interrupted(cause)),
            other => other?,
        }

        let client = self.client.as_ref().ok_or(SqlError::TimedOut)?;
        self.memory.forget(&batch);
        let mut nested = Nested::new(&self.pool, client, self.has_snapshot());
        let applied = match rules::apply(&mut nested, &Memory::default(), Work::Batch(&batch)).await {
            Ok(applied) if self.has_snapshot() && applied.needs_latest_commits => return Err(SqlError::MustRunAlone),
            Err(error) if nested.has_conflicted => return Err(SqlError::Conflict(error.to_string())),
            applied => applied?,
        };
        if applied.receipt.checkpoints.contains(&None) {
            return Err(SqlError::NotHeld);
        }
        let committed =
            timeout(limit, client.batch_execute("COMMIT")).await.map_err(|_| SqlError::InDoubt(silence()))?;
        if let Err(failure) = committed.map_err(Failure) {
            if self.has_snapshot() && failure.0.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) {
                return Err(failure.0.into());
            }
            // A foreign server commits first, and may refuse.
            let is_refused = failure.is_statement_error() && self.is_connected().await;
            let cause = failure.to_string();
            return Err(if is_refused { SqlError::RolledBack(cause) } else { SqlError::InDoubt(cause) });
        }
        self.client = None;
        self.waker.wake(&self.pool, batch.host, applied.wakes_all, &applied.wakes).await;
        Ok(applied.receipt)
    }
}

/// A connection goes back to its pool only once it is out of the transaction. If it does not, closing it rolls back.
struct Unclean(Option<Object>);

impl Drop for Unclean {
    fn drop(&mut self) {
        self.0.take().map(Object::take);
    }
}

/// A rollback leaves advisory locks and prepared statements. The chained transaction keeps a pooler on the same session
/// until those are gone too.
async fn roll_back(session: &mut Session) -> Result<(), tokio_postgres::Error> {
    session.reset("ROLLBACK AND CHAIN", "").await?;
    session.batch_execute("ROLLBACK").await
}

impl Drop for Open {
    fn drop(&mut self) {
        let (mut unclean, limit) = (Unclean(self.client.take()), self.pool.timeout);
        let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| unclean.0.is_some()) else { return };
        runtime.spawn(async move {
            if let Some(session) = &mut unclean.0
                && let Ok(Ok(())) = timeout(limit, roll_back(session)).await
            {
                drop(unclean.0.take());
            }
            drop(unclean);
        });
    }
}
