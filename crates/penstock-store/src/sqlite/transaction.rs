//! Runs a flow's SQL on the store's own writer, which one thread holds from the beginning to the end.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use rusqlite::types::{Value as Column, ValueRef};
use rusqlite::{Connection, ErrorCode, Statement, TransactionBehavior};
use serde_json::Value;
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::backend::Writer;
use super::guard::{Guard, forbidden};
use super::sql::Sql;
use super::{Shared, blobs};
use crate::rules::{self, Applied, Memory, Work};
use crate::transaction::{MAX_RESULT, Rows, blob, check_count, several_statements, too_large};
use crate::{Batch, Param, Receipt, SqlError, StoreError, Transaction};

type Reply<T> = oneshot::Sender<Result<T, SqlError>>;

enum Job {
    Execute(String, Vec<Param>, Reply<String>),
    Commit(Box<Batch>, Reply<Receipt>),
}

struct Open(mpsc::Sender<Job>);

/// The time limit counts from when it has the writer.
pub(super) async fn begin(
    shared: Arc<Shared>,
    turn: OwnedMutexGuard<()>,
    limit: Duration,
) -> crate::Result<Box<dyn Transaction>> {
    let ((jobs, received), (begun, has_begun)) = (mpsc::channel(), oneshot::channel());
    tokio::task::spawn_blocking(move || {
        let (_turn, mut db) = (turn, shared.writer.lock());
        match db.transaction_with_behavior(TransactionBehavior::Immediate) {
            Ok(transaction) => _ = begun.send(Ok(())).map(|()| serve(transaction, &shared, limit, &received)),
            Err(error) => _ = begun.send(Err(error)),
        }
    });
    has_begun.await.map_err(|error| StoreError::Unavailable(error.into()))??;
    Ok(Box::new(Open(jobs)))
}

fn serve(db: rusqlite::Transaction<'_>, shared: &Shared, limit: Duration, jobs: &mpsc::Receiver<Job>) {
    let deadline = Instant::now() + limit;
    while let Ok(job) = jobs.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        match job {
            _ if Instant::now() >= deadline => return,
            Job::Commit(batch, reply) => return drop(reply.send(finish(db, shared, &batch))),
            Job::Execute(query, params, reply) => {
                let result = atomically(&db, || execute(&db, &shared.guard, deadline, &query, &params));
                let goes_on = matches!(result, Ok(_) | Err(SqlError::Statement(_)));
                if reply.send(result).is_err() || !goes_on {
                    return;
                }
            }
        }
    }
}

/// A statement that fails leaves nothing, even under `OR FAIL`.
fn atomically(db: &Connection, statement: impl FnOnce() -> Result<String, SqlError>) -> Result<String, SqlError> {
    let step = |sql| db.run(sql, []).map_err(|error| SqlError::RolledBack(error.to_string()));
    step("SAVEPOINT statement")?;
    let result = match statement() {
        // As after `ON CONFLICT ROLLBACK`, or a full disk.
        Err(SqlError::Statement(cause)) if db.is_autocommit() => return Err(SqlError::RolledBack(cause)),
        Err(SqlError::Statement(cause)) => step("ROLLBACK TO statement").map(|_| Err(SqlError::Statement(cause)))?,
        other => Ok(other?),
    };
    step("RELEASE statement")?;
    result
}

fn finish(db: rusqlite::Transaction<'_>, shared: &Shared, batch: &Batch) -> Result<Receipt, SqlError> {
    shared.memory.forget(batch);
    match Writer::new(&db, &shared.path)
        .run(async |writer| rules::apply(writer, &Memory::default(), Work::Batch(batch)).await)
    {
        Ok(Applied { receipt, .. }) if receipt.checkpoints.iter().all(Option::is_some) => {
            db.commit().map(|()| receipt).map_err(|error| match error.sqlite_error_code() {
                // One of the flow's own, which it had deferred.
                Some(ErrorCode::ConstraintViolation) => SqlError::RolledBack(error.to_string()),
                _ => SqlError::Unavailable(error.to_string()),
            })
        }
        Ok(_) => Err(SqlError::NotHeld),
        Err(error) => Err(error.into()),
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let code = match &error {
            rusqlite::Error::SqlInputError { error, .. } => Some(error.code),
            other => other.sqlite_error_code(),
        };
        Self::Statement(match (code, error) {
            (Some(ErrorCode::OperationInterrupted), _) => return Self::TimedOut,
            (Some(ErrorCode::AuthorizationForStatementDenied), _) => return forbidden(),
            (_, rusqlite::Error::MultipleStatement) => return several_statements(),
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, other) => other.to_string(),
        })
    }
}

fn execute(
    db: &Connection,
    guard: &Guard,
    deadline: Instant,
    query: &str,
    params: &[Param],
) -> Result<String, SqlError> {
    let texts = Vec::from_iter((1..).zip(params).filter(|it| matches!(it.1, Param::Text(_))).map(|it| it.0));
    let blobs = if texts.is_empty() { Vec::new() } else { blobs::parameters(db, query, &texts)? };
    guard.run(db, deadline, || {
        let (mut statement, before) = (db.prepare(query)?, db.total_changes());
        bind(&mut statement, params, &blobs)?;
        let rows = read(&mut statement)?;
        let affected = if db.total_changes() == before { 0 } else { db.changes() };
        Ok(rows.finish(affected))
    })
}

/// SQLite numbers `$2` by where it first stands, and a flow means the second parameter.
fn bind(statement: &mut Statement<'_>, params: &[Param], blobs: &[usize]) -> Result<(), SqlError> {
    let mut highest = 0;
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index).map_or_else(|| format!("?{index}"), str::to_owned);
        let number = blobs::number(&name);
        let Some((number, param)) = number.and_then(|number| Some((number, params.get(number.checked_sub(1)?)?)))
        else {
            let problem = format!("the query uses `{name}`, and `params` has {}; write $1, $2 and so on", params.len());
            return Err(SqlError::Statement(problem));
        };
        highest = highest.max(number);
        let value = match param {
            Param::Text(text) if blobs.contains(&number) => blob(text)?.into(),
            other => column(other)?,
        };
        statement.raw_bind_parameter(index, value)?;
    }
    check_count(params.len(), highest)
}

fn column(param: &Param) -> Result<Column, SqlError> {
    Ok(match param {
        Param::Null => Column::Null,
        Param::Bool(flag) => (*flag).into(),
        Param::Number { int: Some(int), .. } => (*int).into(),
        Param::Number { float: Some(float), .. } => (*float).into(),
        // Binding its text would not help: a column with a numeric type rounds that too.
        Param::Number { text, .. } => {
            return Err(SqlError::Statement(format!(
                "SQLite would round a number that is too large or has too many digits; pass it with `tostring`, \
                 for a TEXT column: {text}"
            )));
        }
        Param::Text(text) | Param::Array { json: text, .. } | Param::Json(text) => text.clone().into(),
    })
}

fn read(statement: &mut Statement<'_>) -> Result<Rows, SqlError> {
    let (mut output, columns) = (Rows::new(statement.column_names())?, statement.column_count());
    // SQLite keeps a boolean as 1 or 0, and both of those are true in an expression.
    let names_boolean = |kind: &str| ["bool", "boolean"].iter().any(|name| kind.eq_ignore_ascii_case(name));
    let is_boolean = Vec::from_iter(statement.columns().map(|it| it.decl_type().is_some_and(names_boolean)));
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        let cell = |index: usize| {
            Ok(match row.get_ref(index)? {
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) if bytes.len() > MAX_RESULT => return Err(too_large()),
                ValueRef::Null => Value::Null,
                ValueRef::Integer(flag @ (0 | 1)) if is_boolean[index] => (flag == 1).into(),
                ValueRef::Integer(int) => int.into(),
                // As PostgreSQL gives a double that is whole: `2`, and not `2.0`.
                ValueRef::Real(float) if float.fract() == 0.0 && float.abs() < 1e15 => (float as i64).into(),
                ValueRef::Real(float) => float.into(),
                ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
                ValueRef::Blob(bytes) => BASE64_STANDARD.encode(bytes).into(),
            })
        };
        output.push((0..columns).map(cell).collect::<Result<Vec<Value>, _>>()?)?;
    }
    Ok(output)
}

impl Open {
    /// The thread leaves without a word only when its time is up.
    async fn ask<T>(&mut self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, SqlError> {
        let (reply, answer) = oneshot::channel();
        _ = self.0.send(job(reply));
        answer.await.unwrap_or(Err(SqlError::TimedOut))
    }
}

#[async_trait]
impl Transaction for Open {
    async fn execute(&mut self, query: String, params: Vec<Param>) -> Result<String, SqlError> {
        self.ask(|reply| Job::Execute(query, params, reply)).await
    }

    async fn commit(mut self: Box<Self>, batch: Batch) -> Result<Receipt, SqlError> {
        self.ask(|reply| Job::Commit(batch.into(), reply)).await
    }
}
