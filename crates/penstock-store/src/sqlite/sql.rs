//! Cached statements, and the contract's enums as columns.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, ToSql};

use crate::rows::numbered_enums;
use crate::{LifecycleEvent, Line, Priority, Role, Status, Stop, StoreError};

pub(super) trait Sql {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;

    fn one<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row<'_>) -> Result<T>) -> Result<T>;

    /// Stops after `count` rows. Unlike a bound LIMIT, it takes any `usize`.
    fn at_most<T>(
        &self,
        count: usize,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>>;

    fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        self.at_most(usize::MAX, sql, params, read)
    }

    fn first<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row<'_>) -> Result<T>) -> Result<Option<T>> {
        self.one(sql, params, read).optional()
    }
}

impl Sql for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare_cached(sql)?.execute(params)
    }

    fn one<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row<'_>) -> Result<T>) -> Result<T> {
        self.prepare_cached(sql)?.query_row(params, read)
    }

    fn at_most<T>(
        &self,
        count: usize,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_map(params, read)?.take(count).collect()
    }
}

/// Reads a row of one column.
pub(super) fn only<T: FromSql>(row: &Row<'_>) -> Result<T> {
    row.get(0)
}

/// Reads a row as a tuple.
pub(super) fn tuple<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>>(row: &Row<'_>) -> Result<T> {
    row.try_into()
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(error.into())
    }
}

macro_rules! numbered {
    ($($name:ty = $all:expr;)*) => {$(
        impl ToSql for $name {
            fn to_sql(&self, target: Assign<'_>) -> Result<()> {
                (*self as i64).to_sql(target)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                let number = value.as_i64()?;
                $all.into_iter().find(|it| *it as i64 == number).ok_or(FromSqlError::OutOfRange(number))
            }
        }
    )*};
}

numbered_enums!(numbered);
