//! What may be at a store's path, and what a store leaves there.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use tempfile::TempDir;

use super::{fresh, open, path};
use crate::support::*;

/// Leaves out the index of the log, which holds no data and which any reader rebuilds.
fn files(directory: &TempDir) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.ends_with("penstock.db-shm")).map(|path| (path.clone(), fs::read(path).ok())).collect()
}

async fn refusal(directory: &TempDir, path: &Path, cause: &str) -> StoreError {
    let before = files(directory);

    let error = SqliteStore::open(path).await.err().expect("a refusal");

    let message = error.to_string();
    assert!(message.contains(cause), "{message}");
    assert!(matches!(error, StoreError::SchemaTooNew { .. }) || message.contains(path.to_str().unwrap()), "{message}");
    assert!(files(directory) == before, "the files changed");
    error
}

/// With `crashes`, the changes stay in the log, as when their writer is killed.
fn write(directory: &TempDir, sql: &str, crashes: bool) {
    let db = Connection::open(path(directory)).unwrap();
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, crashes).unwrap();
    db.execute_batch(sql).unwrap();
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_untouched() {
    for text in ["x".to_owned(), "a note\n".to_owned(), "a long note\n".repeat(1000)] {
        let directory = TempDir::new().unwrap();
        fs::write(path(&directory), text).unwrap();

        let error = refusal(&directory, &path(&directory), "not a SQLite database").await;

        assert!(matches!(error, StoreError::Foreign { .. }));
    }
}

#[tokio::test]
async fn another_programs_database_is_refused_untouched() {
    for (sql, crashes) in [
        ("CREATE TABLE notes (body)", false),
        ("PRAGMA application_id = 7", false),
        ("PRAGMA user_version = 1", false),
        ("PRAGMA journal_mode = WAL; CREATE TABLE notes (body)", false),
        ("PRAGMA journal_mode = WAL; CREATE TABLE notes (body)", true),
    ] {
        let directory = TempDir::new().unwrap();
        write(&directory, sql, crashes);

        let error = refusal(&directory, &path(&directory), "another program's").await;

        assert!(matches!(error, StoreError::Foreign { .. }));
    }
}

#[tokio::test]
async fn a_newer_schema_is_refused_untouched() {
    for crashes in [false, true] {
        let (directory, store) = fresh().await;
        drop(store);
        write(&directory, "PRAGMA user_version = 999", crashes);

        let error = refusal(&directory, &path(&directory), "schema 999").await;

        assert!(matches!(error, StoreError::SchemaTooNew { found: 999, .. }));
    }
}

#[tokio::test]
async fn a_truncated_store_is_refused_untouched() {
    let (directory, store) = fresh().await;
    drop(store);
    fs::File::options().write(true).open(path(&directory)).unwrap().set_len(5000).unwrap();

    let error = refusal(&directory, &path(&directory), "damaged").await;

    assert!(matches!(error, StoreError::CannotOpen { .. }));
}

#[tokio::test]
async fn a_directory_is_refused_untouched() {
    let directory = TempDir::new().unwrap();
    fs::create_dir(path(&directory)).unwrap();

    let error = refusal(&directory, &path(&directory), "it is a directory").await;

    assert!(matches!(error, StoreError::CannotOpen { .. }));
    assert_eq!(fs::read_dir(path(&directory)).unwrap().count(), 0);
}

#[tokio::test]
async fn a_missing_directory_is_named_and_not_made() {
    let directory = TempDir::new().unwrap();
    let missing = directory.path().join("missing");

    let error = refusal(&directory, &missing.join("a.db"), &format!("no directory {}", missing.display())).await;

    assert!(matches!(error, StoreError::CannotOpen { .. }));
}

#[cfg(unix)]
#[tokio::test]
async fn a_socket_is_refused_untouched() {
    let directory = TempDir::new().unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(path(&directory)).unwrap();

    let error = refusal(&directory, &path(&directory), "not a regular file").await;

    assert!(matches!(error, StoreError::CannotOpen { .. }));
}

#[tokio::test]
async fn an_empty_file_becomes_a_store() {
    let directory = TempDir::new().unwrap();
    fs::write(path(&directory), "").unwrap();

    assert_eq!(open(&directory).await.instances(any()).await.unwrap(), []);
}

#[tokio::test]
async fn a_closed_store_is_one_file_that_holds_everything() {
    let (directory, store) = fresh().await;
    let host = Host::join(&store, "a").await;
    host.save(full_checkpoint(host.hold().await, 0)).await;
    store.leave(host.id).await.unwrap();
    let (records, emitted) = (store.instances(any()).await.unwrap(), events(&store, 9).await);

    drop(store);

    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    let store = open(&directory).await;
    assert_eq!((store.instances(any()).await.unwrap(), events(&store, 9).await), (records, emitted));
}

#[tokio::test]
async fn a_new_store_and_its_log_are_for_their_user_alone() {
    use std::os::unix::fs::MetadataExt;
    let directory = tempfile::tempdir().unwrap();
    let _store = SqliteStore::open(&directory.path().join("new.db")).await.unwrap();
    for name in ["new.db", "new.db-wal"] {
        assert_eq!(directory.path().join(name).metadata().unwrap().mode() & 0o777, 0o600);
    }
}
