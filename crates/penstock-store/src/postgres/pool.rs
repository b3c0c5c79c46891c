//! Connections, and statements that leave nothing in a session: each is unnamed, typed, and names its schema.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use deadpool::Runtime;
use deadpool::managed::PoolError;
use futures_util::future::try_join3;
use tokio_postgres::Row;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};

use super::connect::Connector;
use super::session::Sessions;
use crate::{PostgresOptions, Result, StoreError};

/// How much longer a statement may take for each byte that it sends: a second for each megabyte.
const TIME_PER_BYTE: Duration = Duration::from_micros(1);

/// A session that goes back to its pool when it is dropped.
pub(super) type Object = deadpool::managed::Object<Sessions>;

pub(super) type Param<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) fn param<T: ToSql + Sync>(value: &T) -> Param<'_> {
    let scalars = [Type::BOOL, Type::INT2, Type::INT8, Type::TEXT, Type::BYTEA, Type::UUID];
    let mut types =
        scalars.into_iter().chain([Type::INT2_ARRAY, Type::INT8_ARRAY, Type::BYTEA_ARRAY, Type::UUID_ARRAY]);
    (value, types.find(T::accepts).unwrap_or(Type::UNKNOWN))
}

/// A driver's error as one line. Its own text says only "db error" or "error connecting to server".
#[derive(Debug)]
pub(super) struct Failure(pub tokio_postgres::Error);

impl Error for Failure {}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.0.as_db_error(), self.0.source()) {
            (Some(error), _) => {
                let parts = [Some(error.message()), error.detail(), error.hint()];
                f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
            }
            (None, Some(cause)) => write!(f, "{}: {cause}", self.0),
            (None, None) => self.0.fmt(f),
        }
    }
}

impl Failure {
    /// Whether the answer was an error that ends a statement, and not one that ends the connection.
    pub fn is_statement_error(&self) -> bool {
        self.0.as_db_error().is_some_and(|it| it.parsed_severity() == Some(Severity::Error))
    }

    /// Whether the server itself refused a statement of the engine's. A pooler that has lost it uses class 08.
    pub fn is_refusal(&self) -> bool {
        self.is_statement_error() && !self.0.code().is_some_and(|state| state.code().starts_with("08"))
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Unavailable(Failure(error).into())
    }
}

pub(super) fn count(count: usize) -> i64 {
    count.min(crate::rows::LARGEST_COUNT) as i64
}

pub(super) fn doubt(error: StoreError) -> StoreError {
    match error {
        StoreError::Unavailable(cause) => StoreError::InDoubt(cause),
        other => other,
    }
}

#[derive(Clone)]
pub(super) struct Pool {
    connections: deadpool::managed::Pool<Sessions>,
    pub schema: Arc<str>,
    pub timeout: Duration,
}

impl Pool {
    pub fn new(connector: &Arc<Connector>, options: &PostgresOptions, size: usize) -> Result<Self> {
        let connections = deadpool::managed::Pool::builder(Sessions(connector.clone())).max_size(size);
        let connections = connections.runtime(Runtime::Tokio1).wait_timeout(Some(options.timeout));
        let connections = connections.build().map_err(|error| StoreError::Unavailable(error.into()))?;
        Ok(Self { connections, schema: options.schema.as_str().into(), timeout: options.timeout })
    }

    pub async fn get(&self) -> Result<Object> {
        self.connections.get().await.map_err(|error| match error {
            PoolError::Backend(cause) => StoreError::Unavailable(cause.into()),
            PoolError::Timeout(_) => StoreError::Unavailable("no connection could be had in time".into()),
            other => StoreError::Unavailable(other.to_string().into()),
        })
    }

    /// Puts the schema before each of our names.
    pub fn qualify(&self, sql: &str) -> String {
        sql.replace(" ps_", &format!(" \"{}\".ps_", self.schema))
    }

    /// Waits for the answer to some statements, which are in doubt if none comes. `size` is about how many bytes they send.
    pub async fn answer<T>(
        &self,
        size: usize,
        sent: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let limit = self.timeout + TIME_PER_BYTE * u32::try_from(size).unwrap_or(u32::MAX);
        let cause = match tokio::time::timeout(limit, sent).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => match Failure(error) {
                failure if failure.is_refusal() && !failure.0.code().is_some_and(is_demoted) => {
                    return Err(StoreError::Unavailable(failure.into()));
                }
                failure => failure.into(),
            },
            Err(_) => format!("no answer in {limit:.1?} (`postgres.timeout`)").into(),
        };
        // What ended one connection has most likely ended the idle ones too.
        self.connections.retain(|_, _| false);
        Err(StoreError::InDoubt(cause))
    }

    pub async fn read<T>(&self, sql: &str, params: &[Param<'_>], read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        let (client, sql) = (self.get().await?, self.qualify(sql));
        let rows = self.answer(0, client.query_typed(&sql, params)).await;
        Self::finish_read(client, rows, read)
    }

    /// For the first rows of a backlog. One can grow much faster than the server's statistics, and a planner that believes
    /// it to be small would read and sort the whole of it.
    pub async fn read_by_index<T>(
        &self,
        sql: &str,
        params: &[Param<'_>],
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        const BEGIN: &str =
            "BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off";
        let (client, sql) = (self.get().await?, self.qualify(sql));
        let sent =
            try_join3(client.batch_execute(BEGIN), client.query_typed(&sql, params), client.batch_execute("COMMIT"));
        let rows = self.answer(0, sent).await.map(|((), rows, ())| rows);
        Self::finish_read(client, rows, read)
    }

    fn finish_read<T>(client: Object, rows: Result<Vec<Row>>, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        if let Err(StoreError::InDoubt(_)) = rows {
            drop(Object::take(client));
        }
        rows.map_err(changed_nothing)?.iter().map(read).collect()
    }

    /// Reads one value.
    pub async fn one<T: FromSqlOwned>(&self, sql: &str) -> Result<T> {
        let value = self.read(sql, &[], |row| Ok(row.try_get(0)?)).await?.pop();
        value.ok_or_else(|| StoreError::Unavailable("the answer has no row".into()))
    }
}

pub(super) fn changed_nothing(error: StoreError) -> StoreError {
    match error {
        StoreError::InDoubt(cause) => StoreError::Unavailable(cause),
        other => other,
    }
}

/// After a failover, a connection may lead to a server that is now a standby.
fn is_demoted(state: &SqlState) -> bool {
    *state == SqlState::READ_ONLY_SQL_TRANSACTION
}
