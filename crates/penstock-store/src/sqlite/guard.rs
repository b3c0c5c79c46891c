//! Keeps a flow's SQL off the engine's tables, and within its time.
//!
//! SQLite asks the guard about each thing that a statement would do. It does not ask about a table's new name, a
//! foreign key's target or a row of `sqlite_sequence`, so those are compared before and after the statement.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::sql::{Sql, only};
use crate::SqlError;

/// How many of SQLite's steps pass between two looks at the clock.
const STEPS: i32 = 1000;

/// The pragmas that change nothing. SQLite runs some of them itself, as in `ALTER TABLE … ADD COLUMN`.
const READING_PRAGMAS: &str = "table_info table_xinfo table_list index_list index_info index_xinfo foreign_key_list foreign_key_check quick_check";

pub(super) fn forbidden() -> SqlError {
    SqlError::Statement(
        "this is not allowed: a flow's SQL cannot touch the engine's tables (`ps_*`), control the transaction, change \
         a PRAGMA or statistics, name a table `json_each` or `pragma_*`, or use ATTACH or temporary or virtual tables"
            .to_owned(),
    )
}

/// Holds the deadline of a flow's statement while one runs.
#[derive(Clone, Default)]
pub(super) struct Guard(Arc<Mutex<Option<Instant>>>);

struct Active<'a>(&'a Guard);

impl Drop for Active<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}

impl Guard {
    /// Installed for good and switched on for each statement, because installing it discards every compiled statement.
    pub fn install(db: &mut Connection) -> rusqlite::Result<Self> {
        let guard = Self::default();
        let (for_time, for_rights) = (guard.0.clone(), guard.0.clone());
        db.progress_handler(STEPS, Some(move || for_time.lock().is_some_and(|deadline| Instant::now() >= deadline)))?;
        db.authorizer(Some(move |context: AuthContext<'_>| match *for_rights.lock() {
            Some(_) => authorize(&context),
            None => Authorization::Allow,
        }))?;
        Ok(guard)
    }

    /// Runs a flow's statement. After an error, the caller rolls it back.
    pub fn run<T>(
        &self,
        db: &Connection,
        deadline: Instant,
        statement: impl FnOnce() -> Result<T, SqlError>,
    ) -> Result<T, SqlError> {
        let version = || db.one("PRAGMA schema_version", [], only::<i64>);
        let before = (version()?, engine_state(db)?);
        *self.0.lock() = Some(deadline);
        let active = Active(self);
        let output = statement()?;
        drop(active);
        if engine_state(db)? != before.1 || version()? != before.0 && refers_to_engine(db)? {
            return Err(forbidden());
        }
        Ok(output)
    }
}

fn authorize(context: &AuthContext<'_>) -> Authorization {
    use AuthAction::*;
    let is_theirs = |name: &str| !name.to_ascii_lowercase().starts_with("ps_");
    let is_allowed = match context.action {
        Select | Recursive | Function { .. } => true,
        Read { table_name: name, .. } => is_theirs(name),
        Pragma { pragma_name, .. } => READING_PRAGMAS.split(' ').any(|it| it.eq_ignore_ascii_case(pragma_name)),
        // Renaming or dropping a column rewrites every schema, and only SQLite itself can write this table.
        Update { table_name: "sqlite_temp_master", .. } => true,
        // A temporary table could stand in for one of ours.
        _ if context.database_name == Some("temp") => false,
        // With no name, these two go through every table.
        Analyze { table_name: name } | Reindex { index_name: name } if !is_theirs(name) => {
            return Authorization::Ignore;
        }
        Analyze { .. } | Reindex { .. } => true,
        // Invented statistics would mislead the planner about the engine's tables. ANALYZE writes them unasked.
        Insert { table_name: name } | Update { table_name: name, .. } if name.starts_with("sqlite_stat") => false,
        Insert { table_name: name }
        | Update { table_name: name, .. }
        | Delete { table_name: name }
        | CreateTable { table_name: name }
        | DropTable { table_name: name }
        | AlterTable { table_name: name, .. }
        | CreateView { view_name: name }
        | DropView { view_name: name } => is_theirs(name),
        CreateIndex { index_name: name, table_name }
        | DropIndex { index_name: name, table_name }
        | CreateTrigger { trigger_name: name, table_name }
        | DropTrigger { trigger_name: name, table_name } => is_theirs(name) && is_theirs(table_name),
        _ => false,
    };
    if is_allowed { Authorization::Allow } else { Authorization::Deny }
}

/// How many names are the engine's, and the counters of its tables.
fn engine_state(db: &Connection) -> rusqlite::Result<String> {
    // A table that is named like a table-valued function would hide that from the engine's queries.
    let sql = "SELECT concat(
        (SELECT count(*) FROM sqlite_schema
         WHERE lower(name) GLOB 'ps_*' OR lower(name) GLOB 'pragma_*' OR lower(name) = 'json_each'), ' ',
        (SELECT group_concat(concat_ws(' ', rowid, name, quote(seq))) FROM sqlite_sequence WHERE lower(name) GLOB 'ps_*'))";
    db.one(sql, [], only)
}

/// A foreign key that names a table of the engine's could keep it from deleting.
fn refers_to_engine(db: &Connection) -> rusqlite::Result<bool> {
    let sql = r#"SELECT EXISTS (SELECT 1 FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
                 WHERE s.type = 'table' AND lower(k."table") GLOB 'ps_*')"#;
    db.one(sql, [], only)
}
