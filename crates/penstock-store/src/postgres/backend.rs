//! Runs the rules' statements in a transaction: one of its own, or the one of a flow's SQL.

use futures_util::future::try_join3;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Row};

use super::exchange::{self, Arguments, IN_TRANSACTION, MAX_LOCK_WAIT_MS, needs_transaction};
use super::open::version;
use super::pool::{self, Object, Pool};
use crate::StoreError;
use crate::rows::{Backend, Cell, Failure, Outcome, Request};

/// Other hosts may be waiting for a transaction's locks, so the server ends one whose host has stalled for this long.
const MAX_IDLE_MS: u32 = 2000;

fn settings() -> String {
    format!(
        "SET LOCAL {IN_TRANSACTION} = true; SET LOCAL idle_in_transaction_session_timeout = {MAX_IDLE_MS};
         SET LOCAL lock_timeout = {MAX_LOCK_WAIT_MS}"
    )
}

/// Sends one call between two scripts, all in one round trip. With `commits`, the last of those ends the transaction.
async fn call(
    pool: &Pool,
    client: &Client,
    [before, after]: [Option<&str>; 2],
    (is_alone, arguments): (bool, &Arguments),
    commits: bool,
) -> Outcome<Vec<Row>> {
    let script = async |sql: Option<&str>| if let Some(sql) = sql { client.batch_execute(sql).await } else { Ok(()) };
    let (sql, params) = (pool.qualify(&exchange::call(is_alone)), arguments.params());
    match pool
        .answer(arguments.size(), try_join3(script(before), client.query_typed(&sql, &params), script(after)))
        .await
    {
        Ok(((), rows, ())) => Ok(rows),
        Err(StoreError::InDoubt(cause)) if !commits => Err(StoreError::Unavailable(cause).into()),
        // The upgrade to the next version drops this one's function.
        Err(StoreError::Unavailable(cause)) if has_code(&*cause, &SqlState::UNDEFINED_FUNCTION) => {
            Err(StoreError::SchemaTooNew { found: version() + 1, supported: version() }.into())
        }
        Err(error) => Err(classify(error)),
    }
}

fn has_code(cause: &(dyn std::error::Error + 'static), code: &SqlState) -> bool {
    cause.downcast_ref().and_then(|it: &pool::Failure| it.0.code()) == Some(code)
}

pub(crate) fn is_disk_full(cause: &(dyn std::error::Error + 'static)) -> bool {
    has_code(cause, &SqlState::DISK_FULL)
}

pub(super) fn classify(error: StoreError) -> Failure {
    const CAUSED_BY_DATA: [&str; 5] = ["21", "22", "23", "54", "P0"];
    let StoreError::Unavailable(cause) = error else { return error.into() };
    let Some(refusal) = cause.downcast_ref().and_then(|it: &pool::Failure| it.0.as_db_error()) else {
        return StoreError::Unavailable(cause).into();
    };
    match refusal.code() {
        &SqlState::T_R_SERIALIZATION_FAILURE | &SqlState::T_R_DEADLOCK_DETECTED => Failure::Conflict,
        &SqlState::LOCK_NOT_AVAILABLE => Failure::LockTimeout,
        state if CAUSED_BY_DATA.iter().any(|class| state.code().starts_with(class)) => {
            StoreError::Refused(cause).into()
        }
        _ => StoreError::Unavailable(cause).into(),
    }
}

/// Begins a transaction with its first exchange, and commits it with its last.
pub(super) struct Standalone<'a> {
    pool: &'a Pool,
    /// While a transaction may be open on it.
    session: Option<Object>,
    has_sent_commit: bool,
}

impl<'a> Standalone<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        Self { pool, session: None, has_sent_commit: false }
    }
}

impl Backend for Standalone<'_> {
    const IS_SERVER: bool = true;

    async fn exchange(&mut self, requests: Vec<Request>, is_last: bool) -> Outcome<Vec<Vec<Cell>>> {
        let (pool, arguments, is_first) = (self.pool, Arguments::new(requests), self.session.is_none());
        let session = match self.session.take() {
            Some(session) => session,
            None => Box::pin(pool.get()).await?,
        };
        let (session, mut rows) = (self.session.insert(session), None);
        self.has_sent_commit = is_last;
        if is_first && is_last {
            let answer = call(pool, session, [None, None], (true, &arguments), true).await?;
            rows = Some(answer).filter(|rows| !needs_transaction(rows));
        }
        let rows = match rows {
            Some(rows) => rows,
            None => {
                let begin = is_first.then(|| format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", settings()));
                call(pool, session, [begin.as_deref(), is_last.then_some("COMMIT")], (false, &arguments), is_last)
                    .await?
            }
        };
        let answers = arguments.answers(&rows).map_err(|error| if is_last { pool::doubt(error) } else { error })?;
        self.session.take_if(|_| is_last);
        Ok(answers)
    }

    async fn restart(&mut self) -> Result<(), StoreError> {
        if let Some(session) = &self.session {
            // A COMMIT that follows a conflict rolls back, and there is then only its answer to wait for.
            let script = if self.has_sent_commit { "" } else { "ROLLBACK" };
            self.pool.answer(0, session.batch_execute(script)).await.map_err(pool::changed_nothing)?;
        }
        self.session = None;
        Ok(())
    }
}

/// Closing the connection rolls back.
impl Drop for Standalone<'_> {
    fn drop(&mut self) {
        self.session.take().map(Object::take);
    }
}

/// Works within a transaction that its caller has begun, and will end.
pub(super) struct Nested<'a> {
    pool: &'a Pool,
    client: &'a Client,
    /// What comes before its next call.
    script: Option<String>,
    /// The transaction reads from one snapshot, so a batch that conflicts would do so again.
    has_snapshot: bool,
    /// It has given up for that reason.
    pub has_conflicted: bool,
}

impl<'a> Nested<'a> {
    pub fn new(pool: &'a Pool, client: &'a Client, has_snapshot: bool) -> Self {
        let script = Some(format!("SET LOCAL statement_timeout = 0; {}; SAVEPOINT batch", settings()));
        Self { pool, client, script, has_snapshot, has_conflicted: false }
    }
}

impl Backend for Nested<'_> {
    const IS_SERVER: bool = true;

    async fn exchange(&mut self, requests: Vec<Request>, _: bool) -> Outcome<Vec<Vec<Cell>>> {
        let (script, arguments) = (self.script.take(), Arguments::new(requests));
        Ok(arguments
            .answers(&call(self.pool, self.client, [script.as_deref(), None], (false, &arguments), false).await?)?)
    }

    async fn restart(&mut self) -> Result<(), StoreError> {
        if self.has_snapshot {
            self.has_conflicted = true;
            return Err(Failure::Conflict.into());
        }
        self.script.get_or_insert_with(|| "ROLLBACK TO batch".to_owned());
        Ok(())
    }
}
