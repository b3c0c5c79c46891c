//! What only the SQLite store promises. Tests that need its own connection are in the crate.

mod files;
mod sharing;
mod tables;

use std::path::PathBuf;

use penstock_store::SqliteStore;
use tempfile::TempDir;

fn path(directory: &TempDir) -> PathBuf {
    directory.path().join("penstock.db")
}

async fn open(directory: &TempDir) -> SqliteStore {
    SqliteStore::open(&path(directory)).await.unwrap()
}

pub async fn fresh() -> (TempDir, SqliteStore) {
    let directory = TempDir::new().unwrap();
    let store = open(&directory).await;
    (directory, store)
}
