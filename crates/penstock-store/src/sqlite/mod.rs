//! The store in one SQLite file, in WAL mode with a sync at every commit. Several processes may share it.

mod backup;
mod blobs;
mod catalog;
mod checkpoints;
mod children;
mod commands;
mod commit;
mod events;
mod guard;
mod hosts;
mod insight;
mod jobs;
mod limits;
mod listing;
mod open;
mod permits;
mod places;
mod purge;
mod queue;
mod read;
mod sql;
mod starts;
#[cfg(test)]
mod tests;
mod tokens;
mod transaction;
mod watch;

use std::collections::HashMap;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use backup::backup;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Notify, Semaphore};
use uuid::Uuid;
use watch::Watcher;

use crate::{
    Batch, Catalog, Definition, Deployed, Digest, EventFilter, EventRecord, Filter, HostId, HostRecord, Level,
    LimitRecord, Listing, Message, Micros, NewHost, Overview, PendingTrigger, Plan, Priority, Receipt, Record, Result,
    ScheduleRecord, Standing, Status, Store, StoreError, Summary, Token, Transaction,
};

const MAX_READERS: usize = 8;

pub struct SqliteStore {
    shared: Arc<Shared>,
    readers: Semaphore,
    /// Only one transaction contends for the writer, so a batch never waits behind many.
    transactions: Arc<tokio::sync::Mutex<()>>,
    _watcher: Watcher,
}

struct Shared {
    /// With links resolved, so that every process finds the same lock files.
    path: PathBuf,
    // Before the writer, so that the writer closes last and can fold the log into the file.
    idle_readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
    guard: guard::Guard,
    locks: Mutex<HashMap<HostId, File>>,
    changed: Notify,
}

impl Shared {
    fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut db = self.writer.lock();
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = work(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }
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
        blocking(move || {
            let cannot_open =
                |cause: std::io::Error| StoreError::CannotOpen { path: given.clone(), cause: cause.to_string() };
            // An absolute path cannot be taken for `:memory:` or a URI.
            let mut writer = open::writer(&std::path::absolute(&given).map_err(cannot_open)?)?;
            let version = watch::data_version(&writer)?;
            let shared = Arc::new(Shared {
                guard: guard::Guard::install(&mut writer)?,
                path: given.canonicalize().map_err(cannot_open)?,
                idle_readers: Mutex::default(),
                writer: Mutex::new(writer),
                locks: Mutex::default(),
                changed: Notify::new(),
            });
            let _watcher = Watcher::start(shared.clone(), version).map_err(cannot_open)?;
            Ok(Self { shared, readers: Semaphore::new(MAX_READERS), transactions: Arc::default(), _watcher })
        })
        .await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        blocking(move || shared.write(|db| work(db, &shared))).await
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

#[async_trait]
impl Store for SqliteStore {
    async fn commit(&self, batch: Arc<Batch>) -> Result<Receipt> {
        let (shared, may_block) = (self.shared.clone(), batch.may_block);
        let commit = move || {
            let (receipt, revoked) = shared.write(|db| commit::apply(db, &shared.path, &batch))?;
            hosts::remove_locks(&shared.path, &revoked);
            Ok(receipt)
        };
        // In place, one batch follows another with no wait for a thread to wake.
        match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread if may_block => tokio::task::block_in_place(|| {
                catch_unwind(AssertUnwindSafe(commit))
                    .unwrap_or_else(|_| Err(StoreError::Refused("it panicked".into())))
            }),
            _ => blocking(commit).await,
        }
    }

    /// No commit is ever in doubt.
    async fn settle(&self, _: Arc<Batch>) -> Result<Option<Receipt>> {
        Ok(None)
    }

    async fn begin(&self, limit: Duration) -> Result<Box<dyn Transaction>> {
        transaction::begin(self.shared.clone(), self.transactions.clone().lock_owned().await, limit).await
    }

    async fn join(&self, host: NewHost) -> Result<HostId> {
        let (id, lock) = self.write(move |db, shared| hosts::join(db, &shared.path, &host)).await?;
        self.shared.locks.lock().insert(id, lock);
        Ok(id)
    }

    async fn leave(&self, host: HostId) -> Result<()> {
        let shared = self.shared.clone();
        blocking(move || {
            // Dropped even if the write fails, so that the others find the host dead.
            let _lock = shared.locks.lock().remove(&host);
            shared.write(|db| Ok(hosts::revoke(db, host, None)?))?;
            hosts::remove_locks(&shared.path, &[host]);
            Ok(())
        })
        .await
    }

    async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    async fn deploy(&self, definition: Definition, listing: Listing, plan: Plan, now: Micros) -> Result<Deployed> {
        self.write(move |db, _| Ok(catalog::deploy(db, &definition, listing, &plan, now)?)).await
    }

    async fn add_patterns(&self, patterns: Vec<String>) -> Result<()> {
        self.write(move |db, _| Ok(catalog::add_patterns(db, &patterns)?)).await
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

    async fn outcome(&self, id: Uuid) -> Result<Option<Record>> {
        self.read(move |db| read::outcome(db, id)).await
    }

    async fn ended(&self, ids: Vec<Uuid>) -> Result<Vec<Uuid>> {
        self.read(move |db| read::ended(db, ids)).await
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

    async fn messages(&self, id: Uuid, after: i64, limit: usize) -> Result<Vec<Message>> {
        self.read(move |db| events::messages(db, id, after, limit)).await
    }

    async fn events(&self, filter: EventFilter) -> Result<Vec<EventRecord>> {
        self.read(move |db| read::events(db, &filter)).await
    }

    async fn overview(&self) -> Result<Overview> {
        let shared = self.shared.clone();
        self.read(move |db| read::overview(db, &shared.path)).await
    }

    async fn depths(&self, cap: u32) -> Result<[Level; 3]> {
        self.read(move |db| insight::depths(db, cap)).await
    }

    async fn standing(&self, id: Uuid, cap: u32) -> Result<Standing> {
        self.read(move |db| insight::standing(db, id, cap)).await
    }

    async fn summaries(&self, status: Option<Status>, limit: usize) -> Result<Vec<Summary>> {
        self.read(move |db| insight::summaries(db, status, limit)).await
    }

    async fn limits(&self, counts: bool) -> Result<Vec<LimitRecord>> {
        self.read(move |db| limits::list(db, counts)).await
    }

    async fn schedules(&self) -> Result<Vec<ScheduleRecord>> {
        self.read(jobs::schedules).await
    }

    async fn pending_triggers(&self, level: Priority, after: i64, limit: usize) -> Result<Vec<PendingTrigger>> {
        self.read(move |db| jobs::pending_triggers(db, level, after, limit)).await
    }

    async fn hosts(&self) -> Result<Vec<HostRecord>> {
        let shared = self.shared.clone();
        self.read(move |db| hosts::alive(db, &shared.path)).await
    }

    async fn has_dead_hosts(&self) -> Result<bool> {
        let shared = self.shared.clone();
        self.read(move |db| Ok(!hosts::dead(db, &shared.path)?.is_empty())).await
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
