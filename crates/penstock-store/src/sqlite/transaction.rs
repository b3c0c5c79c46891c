//! Runs a flow's SQL on the store's own writer, which one thread holds from the beginning to the end.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::{Value as Column, ValueRef};
use rusqlite::{Connection, ErrorCode, Statement, TransactionBehavior};
use serde_json::Value;
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::sql::{Sql, only};
use super::{Shared, commit};
use crate::transaction::{MAX_RESULT, Rows, check_count, several_statements, too_large};
use crate::{Group, Param, Receipt, SqlError, StoreError, Transaction};

/// How many of SQLite's steps pass between two looks at the clock.
const STEPS: i32 = 1000;

type Reply<T> = oneshot::Sender<Result<T, SqlError>>;

enum Job {
    Execute(String, Vec<Param>, Reply<String>),
    Commit(Box<Group>, Reply<Receipt>),
}

struct Open(mpsc::Sender<Job>);

/// While a flow's statement runs, its deadline.
pub(super) type Watch = Arc<Mutex<Option<Instant>>>;

/// Installed for good and switched by the watch, because installing it discards every compiled statement.
pub(super) fn guard(db: &mut Connection) -> rusqlite::Result<Watch> {
    let watch = Watch::default();
    let (for_time, for_rights) = (watch.clone(), watch.clone());
    db.progress_handler(STEPS, Some(move || for_time.lock().is_some_and(|deadline| Instant::now() >= deadline)))?;
    db.authorizer(Some(move |context: AuthContext<'_>| {
        if for_rights.lock().is_none() || is_allowed(&context) { Authorization::Allow } else { Authorization::Deny }
    }))?;
    Ok(watch)
}

fn is_allowed(context: &AuthContext<'_>) -> bool {
    use AuthAction::*;
    let is_theirs = |name: &str| !name.to_ascii_lowercase().starts_with("ps_");
    match context.action {
        Select | Recursive | Function { .. } => true,
        Read { table_name: name, .. } => is_theirs(name),
        // A temporary table could stand in for one of ours.
        _ if context.database_name == Some("temp") => false,
        Insert { table_name: name }
        | Update { table_name: name, .. }
        | Delete { table_name: name }
        | CreateTable { table_name: name }
        | DropTable { table_name: name }
        | AlterTable { table_name: name, .. }
        | CreateView { view_name: name }
        | DropView { view_name: name }
        | Analyze { table_name: name }
        | Reindex { index_name: name } => is_theirs(name),
        CreateIndex { index_name: name, table_name }
        | DropIndex { index_name: name, table_name }
        | CreateTrigger { trigger_name: name, table_name }
        | DropTrigger { trigger_name: name, table_name } => is_theirs(name) && is_theirs(table_name),
        _ => false,
    }
}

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
            Job::Commit(group, reply) => return drop(reply.send(finish(db, shared, &group))),
            Job::Execute(query, params, reply) => {
                let result = atomically(&db, || guarded(&shared.watch, deadline, || execute(&db, &query, &params)));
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
    let schema = || db.one("PRAGMA schema_version", [], only::<i64>);
    let before = schema()?;
    let checked = |output| if schema()? != before && refers_to_engine(db)? { Err(forbidden()) } else { Ok(output) };
    let result = match statement().and_then(checked) {
        // As after `ON CONFLICT ROLLBACK`, or a full disk.
        Err(SqlError::Statement(cause)) if db.is_autocommit() => return Err(SqlError::RolledBack(cause)),
        Err(SqlError::Statement(cause)) => step("ROLLBACK TO statement").map(|_| Err(SqlError::Statement(cause)))?,
        other => Ok(other?),
    };
    step("RELEASE statement")?;
    result
}

/// The guard is not told of foreign keys, and one that names a table of ours could keep us from deleting.
fn refers_to_engine(db: &Connection) -> rusqlite::Result<bool> {
    let sql = r#"SELECT EXISTS (SELECT 1 FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
                 WHERE s.type = 'table' AND lower(k."table") GLOB 'ps_*')"#;
    db.one(sql, [], only)
}

fn forbidden() -> SqlError {
    SqlError::Statement(FORBIDDEN.to_owned())
}

struct Guarding<'a>(&'a Watch);

impl Drop for Guarding<'_> {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}

fn guarded<T>(watch: &Watch, deadline: Instant, work: impl FnOnce() -> T) -> T {
    *watch.lock() = Some(deadline);
    let _guarding = Guarding(watch);
    work()
}

fn finish(db: rusqlite::Transaction<'_>, shared: &Shared, group: &Group) -> Result<Receipt, SqlError> {
    match commit::apply(&db, &shared.path, group) {
        Ok((receipt, _)) if receipt.checkpoints.iter().all(Option::is_some) => {
            db.commit().map(|()| receipt).map_err(|error| SqlError::RolledBack(error.to_string()))
        }
        Ok(_) | Err(StoreError::LeaseLost) => Err(SqlError::NotHeld),
        Err(error) => Err(SqlError::RolledBack(error.to_string())),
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
            (Some(ErrorCode::AuthorizationForStatementDenied), _) => FORBIDDEN.to_owned(),
            (_, rusqlite::Error::MultipleStatement) => return several_statements(),
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, other) => other.to_string(),
        })
    }
}

const FORBIDDEN: &str = "this is not allowed: a flow's SQL cannot touch the engine's tables (`ps_*`), control the \
    transaction, or use PRAGMA, ATTACH, or temporary or virtual tables";

fn execute(db: &Connection, query: &str, params: &[Param]) -> Result<String, SqlError> {
    // It numbers our hosts and letters too. The guard must let SQLite itself reach it, for DROP TABLE.
    if query.to_ascii_lowercase().contains("sqlite_sequence") {
        return Err(forbidden());
    }
    let (mut statement, before) = (db.prepare(query)?, db.total_changes());
    bind(&mut statement, params)?;
    let rows = read(&mut statement)?;
    let affected = if db.total_changes() == before { 0 } else { db.changes() };
    Ok(rows.finish(affected))
}

/// SQLite numbers `$2` by where it first stands, and a flow means the second parameter.
fn bind(statement: &mut Statement<'_>, params: &[Param]) -> Result<(), SqlError> {
    let mut highest = 0;
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index).map_or_else(|| format!("?{index}"), str::to_owned);
        let number = name.strip_prefix(['$', '?']).and_then(|digits| digits.parse::<usize>().ok());
        let Some((number, param)) = number.and_then(|number| Some((number, params.get(number.checked_sub(1)?)?)))
        else {
            let problem = format!("the query uses `{name}`, and `params` has {}; write $1, $2 and so on", params.len());
            return Err(SqlError::Statement(problem));
        };
        highest = highest.max(number);
        statement.raw_bind_parameter(index, column(param)?)?;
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
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        let cell = |index| {
            Ok(match row.get_ref(index)? {
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) if bytes.len() > MAX_RESULT => return Err(too_large()),
                ValueRef::Null => Value::Null,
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

    async fn commit(mut self: Box<Self>, group: Group) -> Result<Receipt, SqlError> {
        self.ask(|reply| Job::Commit(group.into(), reply)).await
    }
}
