//! The store in one SQLite file, in WAL mode with a sync at every commit. Several processes may share it.

mod catalog;
mod commands;
mod commit;
mod hosts;
mod open;
mod places;
mod queue;
mod read;
mod sql;
mod tokens;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use sql::{Sql, only};
use tokio::sync::{Notify, Semaphore};
use uuid::Uuid;

use crate::{
    Catalog, Definition, Deployed, Digest, Event, Filter, Group, HostId, Listing, Micros, NewHost, Overview, Receipt,
    Record, Result, Store, StoreError, Token,
};

/// How often it looks for the writes and deaths of other processes.
const WATCH_PERIOD: Duration = Duration::from_millis(10);
const MAX_READERS: usize = 8;

pub struct SqliteStore {
    shared: Arc<Shared>,
    readers: Semaphore,
}

struct Shared {
    /// With links resolved, so that every process finds the same lock files.
    path: PathBuf,
    // Before the writer, so that the writer closes last and can fold the log into the file.
    idle_readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
    locks: Mutex<HashMap<HostId, File>>,
    changed: Notify,
}

fn json_array(names: &[String]) -> String {
    serde_json::Value::from(names).to_string()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Unavailable(error.into()))?
}

impl SqliteStore {
    /// Opens the store at `path`, or makes one if there is no file or an empty one.
    pub async fn open(path: &Path) -> Result<Self> {
        let given = path.to_owned();
        let shared = blocking(move || {
            let cannot_open =
                |cause: std::io::Error| StoreError::CannotOpen { path: given.clone(), cause: cause.to_string() };
            // An absolute path cannot be taken for `:memory:` or a URI.
            let writer = open::writer(&std::path::absolute(&given).map_err(cannot_open)?)?;
            let version = data_version(&writer)?;
            let shared = Arc::new(Shared {
                path: given.canonicalize().map_err(cannot_open)?,
                idle_readers: Mutex::default(),
                writer: Mutex::new(writer),
                locks: Mutex::default(),
                changed: Notify::new(),
            });
            let watched = Arc::downgrade(&shared);
            let watcher = std::thread::Builder::new().name("penstock-watch".to_owned());
            watcher.spawn(move || watch(&watched, version)).map_err(cannot_open)?;
            Ok(shared)
        });
        Ok(Self { shared: shared.await?, readers: Semaphore::new(MAX_READERS) })
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        blocking(move || {
            let mut db = shared.writer.lock();
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction, &shared)?;
            transaction.commit()?;
            Ok(result)
        })
        .await
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.readers.acquire().await;
        let shared = self.shared.clone();
        blocking(move || {
            let idle = shared.idle_readers.lock().pop();
            let db = idle.map_or_else(|| open::reader(&shared.path), Ok)?;
            let result = work(&db)?;
            shared.idle_readers.lock().push(db);
            Ok(result)
        })
        .await
    }
}

/// Changes only when another connection commits.
fn data_version(db: &Connection) -> rusqlite::Result<i64> {
    db.one("PRAGMA data_version", [], only)
}

fn watch(shared: &Weak<Shared>, mut seen: i64) {
    let mut has_company = true;
    loop {
        std::thread::sleep(WATCH_PERIOD);
        let Some(shared) = shared.upgrade() else { return };
        let db = shared.writer.lock();
        // A failure to read is for the next commit to report.
        let version = data_version(&db).unwrap_or(seen);
        let has_changed = std::mem::replace(&mut seen, version) != version;
        let mut has_died = false;
        if has_changed || has_company {
            let ours = shared.locks.lock();
            has_company = db.one("SELECT count(*) > ?1 FROM ps_hosts", [ours.len()], only).unwrap_or(true);
            has_died = hosts::dead(&db, &shared.path).is_ok_and(|dead| dead.iter().any(|it| !ours.contains_key(it)));
        }
        if has_changed || has_died {
            shared.changed.notify_one();
        }
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn commit(&self, group: Arc<Group>) -> Result<Receipt> {
        self.write(move |db, shared| commit::apply(db, &shared.path, &group)).await
    }

    async fn join(&self, host: NewHost) -> Result<HostId> {
        let (id, lock) = self.write(move |db, shared| hosts::join(db, &shared.path, &host)).await?;
        self.shared.locks.lock().insert(id, lock);
        Ok(id)
    }

    async fn leave(&self, host: HostId) -> Result<()> {
        let _lock = self.shared.locks.lock().remove(&host);
        self.write(move |db, shared| Ok(hosts::revoke(db, &shared.path, host, None)?)).await
    }

    async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    async fn deploy(&self, definition: Definition, listing: Listing, now: Micros) -> Result<Deployed> {
        self.write(move |db, _| Ok(catalog::deploy(db, &definition, listing, now)?)).await
    }

    async fn definition(&self, digest: Digest) -> Result<Option<Definition>> {
        self.read(move |db| catalog::definition(db, digest)).await
    }

    async fn catalog(&self, flow: Option<String>) -> Result<Catalog> {
        self.read(move |db| catalog::list(db, flow.as_deref())).await
    }

    async fn instance(&self, id: Uuid) -> Result<Option<Record>> {
        self.read(move |db| read::instance(db, id)).await
    }

    async fn input(&self, id: Uuid) -> Result<Option<String>> {
        self.read(move |db| read::input(db, id)).await
    }

    async fn instances(&self, filter: Filter) -> Result<Vec<Record>> {
        self.read(move |db| read::instances(db, &filter)).await
    }

    async fn history(&self, id: Uuid, after: i64, limit: usize) -> Result<Vec<(i64, Vec<u8>)>> {
        self.read(move |db| read::history(db, id, after, limit)).await
    }

    async fn events(&self, limit: usize) -> Result<Vec<Event>> {
        self.read(move |db| read::events(db, limit)).await
    }

    async fn overview(&self) -> Result<Overview> {
        self.read(read::overview).await
    }

    async fn add_token(&self, token: Token) -> Result<bool> {
        self.write(move |db, _| Ok(tokens::add(db, &token)?)).await
    }

    async fn remove_token(&self, name: String) -> Result<bool> {
        self.write(move |db, _| Ok(tokens::remove(db, &name)?)).await
    }

    async fn tokens(&self) -> Result<Vec<Token>> {
        self.read(tokens::list).await
    }
}
