//! Makes the schema, and takes it from one format to the next. The file's `user_version` is its format.

use std::path::Path;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::hosts;
use super::sql::{Sql, only, tuple};
use crate::formats::{self, FIRST_ROLLING_FORMAT, SCHEMA_FORMAT};
use crate::lookups::{ERROR_LABEL, cause_of};
use crate::rows::Dialect;
use crate::{Result, StoreError, format, migration};

const SCHEMA: &str = include_str!("schema.sql");
const FROM_FORMAT_1: &str = include_str!("from-schema-1.sql");

/// 0 for a file that is empty.
pub(super) fn stored_format(db: &Connection) -> Result<u32> {
    match db.one("PRAGMA user_version", [], only)? {
        found if found > format() => Err(StoreError::SchemaTooNew { found, supported: format() }),
        found => Ok(found),
    }
}

/// A table marks a schema that has been expanded for the next format.
fn is_expanded(db: &Connection) -> rusqlite::Result<bool> {
    db.one("SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'ps_expansion')", [], only)
}

/// Whether this build can use the store as it is.
pub(super) fn is_usable(db: &Connection) -> Result<bool> {
    let found = stored_format(db)?;
    Ok(found == format() || formats::is_rolling(found) && is_expanded(db)?)
}

fn run(db: &Connection, scripts: &[&str]) -> rusqlite::Result<()> {
    let instances = db.one("SELECT coalesce(max(seq), 0) FROM ps_instances", [], only)?;
    migration::steps(scripts, instances).try_for_each(|step| db.execute_batch(step))
}

/// Format 1 did not have the causes of errors.
fn label_faults(db: &Connection) -> rusqlite::Result<()> {
    let mut faults = db.prepare("SELECT seq, coalesce(outcome, '') FROM ps_instances WHERE status = 5")?;
    let mut add = db.prepare("INSERT INTO ps_labels (name, value, instance) VALUES (?1, ?2, ?3)")?;
    for fault in faults.query_map([], tuple)? {
        let (seq, error): (i64, String) = fault?;
        add.execute((ERROR_LABEL, cause_of(&error), seq))?;
    }
    Ok(())
}

/// Runs all that is left of the upgrades from a format to this build's.
fn complete(db: &Connection, from: u32) -> Result<()> {
    run(db, &formats::scripts(from, Dialect::Sqlite)[usize::from(is_expanded(db)?)..])?;
    db.execute_batch("DROP TABLE IF EXISTS ps_expansion")?;
    Ok(db.pragma_update(None, "user_version", format())?)
}

pub(super) fn make_usable(db: &Transaction<'_>, path: &Path) -> Result<()> {
    match stored_format(db)? {
        _ if is_usable(db)? => Ok(()),
        0 => db.execute_batch(SCHEMA).map_err(Into::into).and_then(|()| complete(db, SCHEMA_FORMAT)),
        found if formats::is_rolling(found) => {
            Ok(run(db, &[formats::scripts(found, Dialect::Sqlite)[0], "CREATE TABLE ps_expansion (unused INTEGER)"])?)
        }
        found => {
            if let Some(host) = hosts::any_alive(db, path)? {
                return Err(StoreError::OlderHost { host });
            } else if found < FIRST_ROLLING_FORMAT {
                run(db, &[FROM_FORMAT_1])?;
                label_faults(db)?;
            }
            complete(db, found)
        }
    }
}

/// Gives the format that the store then has.
pub(super) fn finish(db: &mut Connection) -> Result<u32> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = stored_format(&db)?;
    if found == format() || db.one("SELECT EXISTS (SELECT 1 FROM ps_hosts WHERE format < ?1)", [format()], only)? {
        return Ok(found);
    }
    complete(&db, found)?;
    db.commit()?;
    Ok(format())
}
