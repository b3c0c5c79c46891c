//! Opens a file as a store. Nothing is written until the file is known to be ours, or empty.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, TransactionBehavior};

use super::sql::{Sql, tuple};
use super::upgrade;
use crate::{Result, StoreError};

/// "PnSt"
const APPLICATION_ID: u32 = 0x506e_5374;

/// SQLite's own handler sleeps for up to 100 ms, and would rarely find a gap between a busy host's commits.
fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(250));
    tries < 20_000
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let mut db = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_handler(Some(wait_for_lock))?;
    // Otherwise SQLite plans by the bound values, and compiles a cached statement again whenever they are bound.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    db.set_prepared_statement_cache_capacity(256);
    Ok(db)
}

pub(super) fn reader(path: &Path) -> rusqlite::Result<Connection> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// A reader of a store that no one in this process has opened.
pub(super) fn existing(path: &Path) -> Result<Connection> {
    let cannot_open = |cause: String| StoreError::CannotOpen { path: path.to_owned(), cause };
    let db = reader(&path.canonicalize().map_err(|cause| cannot_open(cause.to_string()))?)?;
    match check_owner(&db, path, true) {
        Err(StoreError::Unavailable(cause)) => Err(cannot_open(cause.to_string())),
        checked => checked.map(|()| db),
    }
}

pub(super) fn writer(path: &Path) -> Result<Connection> {
    let cannot_open = |cause: String| StoreError::CannotOpen { path: path.to_owned(), cause };
    check_path(path).map_err(cannot_open)?;
    create_private(path);
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
    // SQLite says only "unable to open". Asking the system is safe only now: closing
    // any handle on a file drops this process's locks on it, and it can hold none here.
    let reason = |error: rusqlite::Error| {
        let attempt = std::fs::File::options().append(true).create(true).open(path);
        cannot_open(attempt.map_or_else(|cause| cause.to_string(), |_| error.to_string()))
    };
    let mut db = connect(path, flags).map_err(reason)?;
    prepare(&mut db, path).inspect_err(|_| keep_log(&db)).map_err(|error| match error {
        StoreError::Unavailable(cause) => match cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::NotADatabase) => StoreError::Foreign { path: path.to_owned(), cause: NOT_SQLITE },
            Some(ErrorCode::DatabaseCorrupt) => cannot_open("the file is damaged; restore it from a backup".to_owned()),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => cannot_open(READ_ONLY.to_owned()),
            _ => cannot_open(cause.to_string()),
        },
        other => other,
    })?;
    Ok(db)
}

/// Whoever can read the file needs no token, so a new one is its user's alone. SQLite gives its logs the same mode.
fn create_private(path: &Path) {
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // If it exists, it keeps its mode. Any other failure is reported when SQLite meets it too.
    _ = options.write(true).create_new(true).open(path);
}

fn check_path(path: &Path) -> std::result::Result<(), String> {
    match (path.metadata(), path.parent()) {
        (Ok(found), _) if found.is_dir() => Err("it is a directory; name a file".to_owned()),
        (Ok(found), _) if !found.is_file() => Err("it is not a regular file".to_owned()),
        (Err(_), Some(parent)) if matches!(parent.try_exists(), Ok(false)) => {
            Err(format!("there is no directory {}; create it first", parent.display()))
        }
        _ => Ok(()),
    }
}

/// Closing would fold a log that a crash left behind into the refused file. An empty log is ours, and may go.
fn keep_log(db: &Connection) {
    let log = db.path().and_then(|path| std::fs::metadata(format!("{path}-wal")).ok());
    // If this fails, the refusal is still the error to report.
    _ = db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, log.is_none_or(|log| log.len() > 0));
}

const NOT_SQLITE: &str = "it is not a SQLite database";
const READ_ONLY: &str = "the file or its directory is not writable";

fn prepare(db: &mut Connection, path: &Path) -> Result<()> {
    let has_bytes = path.metadata().is_ok_and(|file| file.len() > 0);
    check_owner(db, path, has_bytes)?;
    if db.is_readonly(MAIN_DB)? {
        return Err(StoreError::CannotOpen { path: path.to_owned(), cause: READ_ONLY.to_owned() });
    }
    // Two processes that switch a new file at once can be refused without a wait.
    let mut tries = 0;
    while let Err(error) = db.pragma_update(None, "journal_mode", "WAL") {
        tries += 100;
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !wait_for_lock(tries) {
            return Err(error.into());
        }
    }
    // macOS flushes the drive's cache only under `fullfsync`. In a longer log, more of the pages are
    // versions of the same few, of which only the last is copied to the file.
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY;
         PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 4000",
    )?;
    if !upgrade::is_usable(db)? {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        check_owner(&transaction, path, false)?;
        upgrade::make_usable(&transaction, &path.canonicalize().unwrap_or(path.to_owned()))?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.commit()?;
    }
    Ok(())
}

/// Refuses a file that is another program's, or a later release's.
fn check_owner(db: &Connection, path: &Path, has_bytes: bool) -> Result<()> {
    let (application, found, objects, pages): (i64, i64, u64, u64) = db.one(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema), page_count
         FROM pragma_application_id, pragma_user_version, pragma_page_count",
        [],
        tuple,
    )?;
    let foreign = |cause| Err(StoreError::Foreign { path: path.to_owned(), cause });
    match u32::try_from(found) {
        // SQLite takes a file of one byte for an empty database.
        _ if has_bytes && pages == 0 => foreign(NOT_SQLITE),
        Ok(0) if application == 0 && objects == 0 => Ok(()),
        Ok(_) if application == i64::from(APPLICATION_ID) => upgrade::stored_format(db).map(drop),
        _ => foreign("it is another program's SQLite database"),
    }
}
