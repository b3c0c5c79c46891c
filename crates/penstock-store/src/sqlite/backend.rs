//! Runs the rules' statements on the writer.

use std::path::Path;
use std::task::{Context, Poll, Waker};

use rusqlite::types::{Assign, Null, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql};

use super::sql::Sql;
use super::{hosts, upgrade};
use crate::rows::{Backend, Cell, Dialect, Failure, Outcome, Request, Statement};
use crate::{HostId, StoreError};

/// Dropping it rolls back a transaction that it has begun.
pub(super) struct Writer<'a> {
    db: &'a Connection,
    path: &'a Path,
    /// Its caller has begun the transaction, and will end it.
    is_nested: bool,
}

impl<'a> Writer<'a> {
    pub fn new(db: &'a Connection, path: &'a Path) -> Self {
        Self { db, path, is_nested: !db.is_autocommit() }
    }

    /// The rules wait only for their back end, and this one never makes them wait.
    pub fn run<T, E: Into<StoreError>>(
        mut self,
        rules: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> crate::Result<T> {
        match std::pin::pin!(rules(&mut self)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result.map_err(Into::into),
            Poll::Pending => Err(StoreError::Unavailable("a change waited for something other than the file".into())),
        }
    }

    fn execute(&self, requests: &[Request], answers: &mut Vec<Vec<Cell>>) -> Outcome<()> {
        let Some(Request { statement, .. }) = requests.first() else { return Ok(()) };
        let (mut prepared, is_guard) = (self.db.prepare_cached(text(statement))?, (statement.is_guard)());
        let (used, columns) = (prepared.parameter_count(), prepared.column_count());
        for request in requests {
            (1..=used).zip(&request.params).try_for_each(|(number, cell)| prepared.raw_bind_parameter(number, cell))?;
            let (mut rows, mut cells) = (prepared.raw_query(), Vec::new());
            while let Some(row) = rows.next()? {
                for column in 0..columns {
                    let too_large = || StoreError::Refused("a number is too large for its column".into());
                    cells.push(cell(row.get_ref(column)?).ok_or_else(too_large)?);
                }
            }
            if is_guard && if statement.is_read() { cells.is_empty() } else { self.db.changes() == 0 } {
                return Err(Failure::Conflict);
            }
            answers.push(cells);
        }
        Ok(())
    }
}

impl Backend for Writer<'_> {
    const IS_SERVER: bool = false;

    async fn exchange(&mut self, requests: Vec<Request>, is_last: bool) -> Outcome<Vec<Vec<Cell>>> {
        if self.db.is_autocommit() {
            let only_reads = is_last && requests.iter().all(|request| request.statement.is_read());
            self.db.run(if only_reads { "BEGIN" } else { "BEGIN IMMEDIATE" }, [])?;
            // A process with no lease does not hold an upgrade back, and must write nothing after one.
            upgrade::stored_format(self.db)?;
        }
        let mut answers = Vec::with_capacity(requests.len());
        requests.chunk_by(Request::is_alike).try_for_each(|alike| self.execute(alike, &mut answers))?;
        if is_last && !self.is_nested {
            self.db.run("COMMIT", [])?;
        }
        Ok(answers)
    }

    /// Only a remembered record can be out of date here, and nested work is given none.
    async fn restart(&mut self) -> Result<(), StoreError> {
        if self.is_nested { Err(Failure::Conflict.into()) } else { Ok(self.db.run("ROLLBACK", []).map(drop)?) }
    }

    fn has_exited(&self, host: HostId) -> bool {
        hosts::has_exited(self.path, host)
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if !self.is_nested && !self.db.is_autocommit() {
            // The failure that led here is the one to report.
            _ = self.db.run("ROLLBACK", []);
        }
    }
}

fn text(statement: &Statement) -> &str {
    statement.for_sqlite.get_or_init(|| statement.text(Dialect::Sqlite, |position, _| format!("?{}", position + 1)))
}

/// `None` for a floating-point number, which no column should have.
pub(super) fn cell(value: ValueRef<'_>) -> Option<Cell> {
    Some(match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::Int(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec()),
        ValueRef::Real(_) => return None,
    })
}

impl ToSql for Cell {
    fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => Null.to_sql(target),
            Self::Int(number) => number.to_sql(target),
            Self::Id(bytes) => bytes[..].to_sql(target),
            Self::Bytes(bytes) => bytes.to_sql(target),
            Self::Text(text) => text.to_sql(target),
        }
    }
}

/// A change is refused if its data is at fault, and not the disk, a lock or the file.
impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch) => {
                StoreError::Refused(error.into())
            }
            _ => error.into(),
        })
    }
}
