//! The store in one SQLite file, in WAL mode with a sync at every commit. Several processes may share it.

mod backend;
mod backup;
mod blobs;
mod catalog;
mod guard;
mod hosts;
mod insight;
mod listing;
mod open;
mod read;
mod reserve;
mod sql;
mod status;
#[cfg(test)]
mod tests;
mod transaction;
mod upgrade;
mod watch;

use std::collections::HashMap;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use backend::Writer;
pub use backup::backup;
use parking_lot::Mutex;
use reserve::Reserve;
use rusqlite::{Connection, TransactionBehavior};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Notify, Semaphore};
use uuid::Uuid;
use watch::Watcher;

use crate::rows::reads::{self, Read};
use crate::rules::{self, Memory, Work};
use crate::*;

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
    memory: Memory,
    reserve: Reserve,
    guard: guard::Guard,
    locks: Mutex<HashMap<HostId, File>>,
    changed: Notify,
    format: AtomicU32,
}

impl Shared {
    /// In a transaction of its own.
    fn commit(&self, work: Work<'_>) -> Result<Receipt> {
        let (db, batch) = (self.writer.lock(), if let Work::Batch(batch) = work { Some(batch) } else { None });
        self.reserve.write(&db, batch, || self.apply(&db, work))
    }

    fn apply(&self, db: &Connection, work: Work<'_>) -> Result<Receipt> {
        Writer::new(db, &self.path).run(async |writer| -> Result<Receipt> {
            let mut applied = rules::apply(writer, &self.memory, work).await?;
            hosts::remove_locks(&self.path, &applied.revoked);
            if let Err(failure) = rules::read_bodies(writer, &mut applied).await {
                return Err(self.memory.keep_doubted(work, applied, failure.into()));
            }
            Ok(applied.receipt)
        })
    }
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
            let absolute = std::path::absolute(&given).map_err(cannot_open)?;
            let mut writer = open::writer(&absolute).or_else(|error| {
                // Even opening makes two files.
                let may_be_full = matches!(error, StoreError::CannotOpen { .. });
                let has_room =
                    may_be_full && absolute.canonicalize().is_ok_and(|path| Reserve::beside(&path).release());
                if has_room { open::writer(&absolute) } else { Err(error) }
            })?;
            let path = given.canonicalize().map_err(cannot_open)?;
            let version = watch::data_version(&writer)?;
            let shared = Arc::new(Shared {
                format: upgrade::stored_format(&writer)?.into(),
                guard: guard::Guard::install(&mut writer)?,
                reserve: Reserve::beside(&path),
                path,
                idle_readers: Mutex::default(),
                writer: Mutex::new(writer),
                memory: Memory::default(),
                locks: Mutex::default(),
                changed: Notify::new(),
            });
            let _watcher = Watcher::start(shared.clone(), version).map_err(cannot_open)?;
            Ok(Self { shared, readers: Semaphore::new(MAX_READERS), transactions: Arc::default(), _watcher })
        })
        .await
    }

    async fn write<T: Send + 'static, E: Into<StoreError>>(
        &self,
        rules: impl AsyncFnOnce(&mut Writer<'_>) -> std::result::Result<T, E> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        blocking(move || Writer::new(&shared.writer.lock(), &shared.path).run(rules)).await
    }

    async fn fetch<T: Send + 'static>(&self, read: Read<T>) -> Result<T> {
        self.read(move |db| read::cells(db, &read.sql, &read.arguments).map(|rows| read.finish(rows))).await?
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
impl Commits for SqliteStore {
    async fn commit(&self, batch: Arc<Batch>) -> Result<Receipt> {
        let (shared, may_block) = (self.shared.clone(), batch.may_block);
        let commit = move || shared.commit(Work::Batch(&batch));
        // In place, one batch follows another with no wait for a thread to wake.
        match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread if may_block => tokio::task::block_in_place(|| {
                catch_unwind(AssertUnwindSafe(commit))
                    .unwrap_or_else(|_| Err(StoreError::Refused("it panicked".into())))
            }),
            _ => blocking(commit).await,
        }
    }

    /// A batch is in doubt here only if it was committed, and what it claimed could not then be read.
    async fn resolve_doubt(&self, batch: Arc<Batch>) -> Result<Option<Receipt>> {
        let Some(mut applied) = self.shared.memory.doubted(&batch) else { return Ok(None) };
        self.write(async move |writer| rules::read_bodies(writer, &mut applied).await.map(|()| Some(applied.receipt)))
            .await
    }

    async fn begin(&self, limit: Duration, _: Isolation) -> Result<Box<dyn Transaction>> {
        transaction::begin(self.shared.clone(), self.transactions.clone().lock_owned().await, limit).await
    }

    async fn join(&self, host: NewHost) -> Result<HostId> {
        let shared = self.shared.clone();
        blocking(move || {
            let db = shared.writer.lock();
            let (id, lock) = shared.reserve.write(&db, None, || {
                // Its file is locked before the commit, since a host without one is taken for dead.
                let transaction = rusqlite::Transaction::new_unchecked(&db, TransactionBehavior::Immediate)?;
                let id =
                    Writer::new(&transaction, &shared.path).run(async |writer| rules::join(writer, &host).await)?;
                let lock = hosts::lock(&shared.path, id)?;
                transaction.commit()?;
                Ok((id, lock))
            })?;
            shared.locks.lock().insert(id, lock);
            Ok(id)
        })
        .await
    }

    async fn leave(&self, host: HostId) -> Result<()> {
        let shared = self.shared.clone();
        blocking(move || {
            // Dropped even if the write fails, so that the others find the host dead.
            let _lock = shared.locks.lock().remove(&host);
            shared.commit(Work::Leave(host)).map(drop)
        })
        .await
    }

    fn format(&self) -> u32 {
        self.shared.format.load(Relaxed)
    }

    async fn finish_upgrade(&self) -> Result<()> {
        let shared = self.shared.clone();
        blocking(move || upgrade::finish(&mut shared.writer.lock()).map(|found| shared.format.store(found, Relaxed)))
            .await
    }

    async fn changed(&self) {
        self.shared.changed.notified().await;
    }
}

#[async_trait]
impl Definitions for SqliteStore {
    async fn deploy(&self, definition: Definition, listing: Listing, plan: Plan, now: Micros) -> Result<Deployed> {
        self.write(async move |writer| rules::catalog::deploy(writer, &definition, listing, &plan, now).await).await
    }

    async fn change_flow(&self, change: FlowChange, now: Micros) -> Result<FlowChanged> {
        self.write(async move |writer| rules::flows::change(writer, &change, now).await).await
    }

    async fn definition(&self, digest: Digest) -> Result<Option<Definition>> {
        self.read(move |db| catalog::definition(db, digest)).await
    }

    async fn catalog(&self, flow: Option<String>) -> Result<Catalog> {
        // Read first: a revision that is older than the list only costs a start one more try.
        let revision = self.catalog_revision().await?;
        Ok(Catalog { revision, versions: self.read(move |db| catalog::list(db, flow.as_deref())).await? })
    }

    async fn catalog_revision(&self) -> Result<i64> {
        self.fetch(reads::catalog_revision()).await
    }

    async fn schedules(&self) -> Result<Vec<ScheduleRecord>> {
        self.read(status::schedules).await
    }

    async fn pending_triggers(&self, filter: TriggerFilter) -> Result<Vec<PendingTrigger>> {
        self.read(move |db| status::pending_triggers(db, &filter)).await
    }

    async fn triggered_namespaces(&self, level: Priority) -> Result<Vec<String>> {
        self.fetch(reads::triggered_namespaces(level)).await
    }

    async fn limits(&self, counts: bool) -> Result<Vec<LimitRecord>> {
        let mut limits = self.fetch(reads::limits()).await?;
        for limit in limits.iter_mut().filter(|_| counts) {
            limit.line = self.fetch(reads::limit_line(&limit.name)).await?;
        }
        Ok(limits)
    }
}

#[async_trait]
impl Instances for SqliteStore {
    async fn instance(&self, id: Uuid) -> Result<Option<Record>> {
        self.read(move |db| read::instance(db, id)).await
    }

    async fn outcome(&self, id: Uuid) -> Result<Option<Record>> {
        self.read(move |db| read::outcome(db, id)).await
    }

    async fn ended(&self, ids: Vec<Uuid>) -> Result<Vec<Uuid>> {
        self.read(move |db| read::ended(db, ids)).await
    }

    async fn alias(&self, name: String) -> Result<Option<(Uuid, Option<Digest>)>> {
        self.fetch(reads::alias(name)).await
    }

    async fn input(&self, id: Uuid) -> Result<Option<String>> {
        self.read(move |db| read::input(db, id)).await
    }

    async fn state(&self, id: Uuid) -> Result<Option<StoredState>> {
        self.fetch(reads::state(id)).await
    }

    async fn counts(&self, filter: Filter, grouping: Grouping) -> Result<Vec<KindCount>> {
        self.fetch(reads::counts(&filter, grouping)).await
    }

    async fn ids_ending_in(&self, end: [u8; 4]) -> Result<Vec<(i64, Uuid)>> {
        self.read(move |db| read::ids_ending_in(db, end)).await
    }

    async fn instances(&self, filter: Filter) -> Result<Vec<Record>> {
        self.read(move |db| read::instances(db, &filter)).await
    }

    async fn history(&self, id: Uuid, after: i64, limit: usize) -> Result<Vec<(i64, Vec<u8>)>> {
        self.read(move |db| read::history(db, id, after, limit)).await
    }

    async fn messages(&self, id: Uuid, after: i64, limit: usize) -> Result<Vec<Message>> {
        self.read(move |db| read::messages(db, id, after, limit)).await
    }

    async fn earliest_late_event(&self, id: Uuid, after: i64) -> Result<Option<(i64, Micros)>> {
        self.fetch(reads::earliest_late_event(id, after)).await
    }

    async fn events(&self, filter: EventFilter) -> Result<Vec<EventRecord>> {
        self.read(move |db| read::events(db, &filter)).await
    }
}

#[async_trait]
impl Monitoring for SqliteStore {
    async fn overview(&self, namespaces: Option<Namespaces>) -> Result<Overview> {
        let shared = self.shared.clone();
        self.read(move |db| status::overview(db, &shared.path, namespaces.as_ref())).await
    }

    async fn depths(&self, cap: u32, namespaces: Option<Namespaces>) -> Result<[Level; 3]> {
        self.read(move |db| insight::depths(db, cap, namespaces.as_ref())).await
    }

    async fn standing(&self, id: Uuid, cap: u32) -> Result<Standing> {
        self.read(move |db| insight::standing(db, id, cap)).await
    }

    async fn summaries(&self, status: Option<Status>, limit: usize) -> Result<Vec<Summary>> {
        self.read(move |db| insight::summaries(db, status, limit)).await
    }

    async fn hosts(&self) -> Result<Vec<HostRecord>> {
        let shared = self.shared.clone();
        self.read(move |db| hosts::alive(db, &shared.path)).await
    }

    async fn has_dead_hosts(&self) -> Result<bool> {
        let shared = self.shared.clone();
        self.read(move |db| Ok(!hosts::dead(db, &shared.path)?.is_empty())).await
    }
}

#[async_trait]
impl Operations for SqliteStore {
    async fn change_operation(&self, change: OperationChange, audit: Option<AuditEntry>) -> Result<Option<bool>> {
        let shared = self.shared.clone();
        blocking(move || {
            let db = shared.writer.lock();
            let write = || {
                Writer::new(&db, &shared.path)
                    .run(async |writer| rules::operations::change(writer, &change, audit.as_ref()).await)
            };
            // A purge is an operation, and must work on a full disk.
            shared.reserve.write(&db, None, write)
        })
        .await
    }

    async fn operations(&self, filter: OperationFilter) -> Result<Vec<OperationRecord>> {
        self.fetch(reads::operations(filter)).await
    }
}

#[async_trait]
impl Runners for SqliteStore {
    async fn runners(&self) -> Result<Vec<RunnerRecord>> {
        self.fetch(reads::runners()).await
    }

    async fn attempts(&self, id: Uuid) -> Result<Vec<AttemptRecord>> {
        self.fetch(reads::attempts(id)).await
    }

    async fn attempt_backlogs(&self, cap: u32) -> Result<Vec<AttemptBacklog>> {
        self.fetch(reads::attempt_backlogs(cap)).await
    }

    async fn journal(&self, id: Uuid, after: u64) -> Result<JournalPage> {
        self.fetch(reads::journal(id, after)).await
    }

    async fn add_interest(&self, interest: NewInterest, now: Micros) -> Result<InterestAdded> {
        self.write(async move |writer| rules::interests::add(writer, &interest, now).await).await
    }

    async fn route_earlier(
        &self,
        definition: Digest,
        pattern: String,
        events: EarlierEvents,
        now: Micros,
    ) -> Result<Option<i64>> {
        self.write(async move |writer| rules::interests::route(writer, (definition, &pattern), events, now).await).await
    }
}

#[async_trait]
impl Tokens for SqliteStore {
    async fn add_token(&self, token: Token, audit: Option<AuditEntry>) -> Result<bool> {
        self.write(async move |writer| rules::catalog::add_token(writer, &token, audit.as_ref()).await).await
    }

    async fn remove_token(&self, name: String, audit: Option<AuditEntry>) -> Result<bool> {
        self.write(async move |writer| rules::catalog::remove_token(writer, &name, audit.as_ref()).await).await
    }

    async fn tokens(&self) -> Result<Vec<Token>> {
        self.fetch(reads::tokens()).await
    }
}

#[async_trait]
impl Audit for SqliteStore {
    async fn audit(&self, filter: AuditFilter) -> Result<Vec<(i64, AuditEntry)>> {
        self.fetch(reads::audit(filter)).await
    }
}
