//! The store in a schema of a PostgreSQL database, 14 or later. Hosts on several machines share it.

mod backend;
mod connect;
mod exchange;
mod insight;
mod listen;
mod open;
mod pool;
mod read;
mod session;
mod statement;
mod status;
mod transaction;
mod values;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use backend::Standalone;
pub(crate) use backend::is_disk_full;
use connect::Connector;
use listen::{Listener, Waker};
use pool::Pool;
use uuid::Uuid;

use crate::rows::reads::{self, Read};
use crate::rules::{self, Applied, Memory, Work};
use crate::*;

pub struct PostgresStore {
    /// One connection, which no reader can keep from a batch or from a lease's renewal.
    writer: Pool,
    readers: Pool,
    /// Apart, because a flow's SQL is slow.
    flows: Pool,
    listener: Listener,
    waker: Waker,
    memory: Arc<Memory>,
    format: AtomicU32,
}

impl PostgresStore {
    /// Opens the store in its schema, or makes one if that is missing or empty.
    pub async fn open(url: &str, options: &PostgresOptions) -> Result<Self> {
        let cannot_open = |cause| StoreError::CannotConnect { url: redacted(url), cause };
        let connector = Connector::new(url, options.timeout).await.map_err(cannot_open)?;
        let pool = |size| Pool::new(&connector, options, size);
        let (writer, readers, flows) = (pool(1)?, pool(options.pool_size)?, pool(options.pool_size)?);
        let format = open::prepare(&writer).await.map_err(|error| match error {
            StoreError::Unavailable(cause) | StoreError::InDoubt(cause) | StoreError::Refused(cause) => {
                cannot_open(cause.to_string())
            }
            other => other,
        })?;
        let listener = Listener::new(connector, options);
        Ok(Self {
            writer,
            readers,
            flows,
            listener,
            waker: Waker::new(options),
            memory: Arc::default(),
            format: format.into(),
        })
    }

    /// Removes its schema, with all that is in it.
    pub async fn destroy(self) -> Result<()> {
        Ok(self.writer.get().await?.batch_execute(&format!("DROP SCHEMA \"{}\" CASCADE", self.writer.schema)).await?)
    }

    async fn apply(&self, work: Work<'_>) -> Result<Receipt> {
        let mut applied = rules::apply(&mut Standalone::new(&self.writer), &self.memory, work).await?;
        let completed = match applied.doubt.take() {
            Some(cause) => Err(StoreError::InDoubt(cause.into())),
            None => self.complete(work, &mut applied).await,
        };
        match completed {
            Ok(()) => Ok(applied.receipt),
            Err(cause) => Err(self.memory.keep_doubted(work, applied, cause)),
        }
    }

    async fn fetch<T>(&self, read: Read<T>) -> Result<T> {
        read.finish(read::cells(&self.readers, &read.sql, &read.arguments).await?)
    }

    /// What follows a commit.
    async fn complete(&self, work: Work<'_>, applied: &mut Applied) -> Result<()> {
        let sender = if let Work::Batch(batch) = work { batch.host } else { None };
        self.waker.wake(&self.writer, sender, applied.wakes_all, &applied.wakes).await;
        Ok(rules::read_bodies(&mut Standalone::new(&self.writer), applied).await?)
    }
}

#[async_trait]
impl Commits for PostgresStore {
    async fn commit(&self, batch: Arc<Batch>) -> Result<Receipt> {
        self.apply(Work::Batch(&batch)).await
    }

    async fn resolve_doubt(&self, batch: Arc<Batch>) -> Result<Option<Receipt>> {
        let Some((host, number)) = batch.host.zip(batch.number) else { return Ok(None) };
        if !rules::resolve_doubt(&mut Standalone::new(&self.writer), host, number).await? {
            return Ok(None);
        }
        // A host that cannot learn what it holds must begin afresh.
        let mut applied = self.memory.doubted(&batch).ok_or(StoreError::LeaseLost)?;
        self.complete(Work::Batch(&batch), &mut applied).await.map(|()| Some(applied.receipt))
    }

    async fn begin(&self, limit: Duration, isolation: Isolation) -> Result<Box<dyn Transaction>> {
        transaction::begin(self.flows.clone(), limit, isolation, self.memory.clone(), self.waker).await
    }

    async fn join(&self, host: NewHost) -> Result<HostId> {
        let id = rules::join(&mut Standalone::new(&self.writer), &host).await?;
        self.listener.listen_for(id);
        self.waker.wake(&self.writer, Some(id), true, &[]).await;
        Ok(id)
    }

    async fn leave(&self, host: HostId) -> Result<()> {
        self.listener.forget(host);
        self.memory.forget_host(host);
        self.apply(Work::Leave(host)).await.map(drop)
    }

    fn format(&self) -> u32 {
        self.format.load(Relaxed)
    }

    async fn finish_upgrade(&self) -> Result<()> {
        open::finish_upgrade(&self.readers).await.map(|found| self.format.store(found, Relaxed))
    }

    async fn changed(&self) {
        self.listener.woken().await;
    }
}

#[async_trait]
impl Definitions for PostgresStore {
    async fn deploy(&self, definition: Definition, listing: Listing, plan: Plan, now: Micros) -> Result<Deployed> {
        Ok(rules::catalog::deploy(&mut Standalone::new(&self.readers), &definition, listing, &plan, now).await?)
    }

    async fn change_flow(&self, change: FlowChange, now: Micros) -> Result<FlowChanged> {
        let changed = rules::flows::change(&mut Standalone::new(&self.readers), &change, now).await?;
        // Hosts learn from a poll of the store which versions their instances follow.
        self.waker.wake(&self.readers, None, changed == FlowChanged::Done, &[]).await;
        Ok(changed)
    }

    async fn definition(&self, digest: Digest) -> Result<Option<Definition>> {
        read::definition(&self.readers, digest).await
    }

    async fn catalog(&self, flow: Option<String>) -> Result<Catalog> {
        // Read first: a revision that is older than the list only costs a start one more try.
        let revision = self.catalog_revision().await?;
        Ok(Catalog { revision, versions: read::versions(&self.readers, flow).await? })
    }

    async fn catalog_revision(&self) -> Result<i64> {
        self.fetch(reads::catalog_revision()).await
    }

    async fn schedules(&self) -> Result<Vec<ScheduleRecord>> {
        status::schedules(&self.readers).await
    }

    async fn pending_triggers(&self, filter: TriggerFilter) -> Result<Vec<PendingTrigger>> {
        status::pending_triggers(&self.readers, &filter).await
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
impl Instances for PostgresStore {
    async fn instance(&self, id: Uuid) -> Result<Option<Record>> {
        read::instance(&self.readers, id).await
    }

    async fn outcome(&self, id: Uuid) -> Result<Option<Record>> {
        read::outcome(&self.readers, id).await
    }

    async fn ended(&self, ids: Vec<Uuid>) -> Result<Vec<Uuid>> {
        read::ended(&self.readers, ids).await
    }

    async fn alias(&self, name: String) -> Result<Option<(Uuid, Option<Digest>)>> {
        self.fetch(reads::alias(name)).await
    }

    async fn input(&self, id: Uuid) -> Result<Option<String>> {
        read::input(&self.readers, id).await
    }

    async fn state(&self, id: Uuid) -> Result<Option<StoredState>> {
        self.fetch(reads::state(id)).await
    }

    async fn counts(&self, filter: Filter, grouping: Grouping) -> Result<Vec<KindCount>> {
        self.fetch(reads::counts(&filter, grouping)).await
    }

    async fn ids_ending_in(&self, end: [u8; 4]) -> Result<Vec<(i64, Uuid)>> {
        read::ids_ending_in(&self.readers, end).await
    }

    async fn instances(&self, filter: Filter) -> Result<Vec<Record>> {
        read::instances(&self.readers, &filter).await
    }

    async fn history(&self, id: Uuid, after: i64, limit: usize) -> Result<Vec<(i64, Vec<u8>)>> {
        read::history(&self.readers, id, after, limit).await
    }

    async fn messages(&self, id: Uuid, after: i64, limit: usize) -> Result<Vec<Message>> {
        read::messages(&self.readers, id, after, limit).await
    }

    async fn earliest_late_event(&self, id: Uuid, after: i64) -> Result<Option<(i64, Micros)>> {
        self.fetch(reads::earliest_late_event(id, after)).await
    }

    async fn events(&self, filter: EventFilter) -> Result<Vec<EventRecord>> {
        read::events(&self.readers, &filter).await
    }
}

#[async_trait]
impl Monitoring for PostgresStore {
    async fn overview(&self, namespaces: Option<Namespaces>) -> Result<Overview> {
        status::overview(&self.readers, namespaces.as_ref()).await
    }

    async fn depths(&self, cap: u32, namespaces: Option<Namespaces>) -> Result<[Level; 3]> {
        insight::depths(&self.readers, cap, namespaces.as_ref()).await
    }

    async fn standing(&self, id: Uuid, cap: u32) -> Result<Standing> {
        insight::standing(&self.readers, id, cap).await
    }

    async fn summaries(&self, status: Option<Status>, limit: usize) -> Result<Vec<Summary>> {
        insight::summaries(&self.readers, status, limit).await
    }

    async fn hosts(&self) -> Result<Vec<HostRecord>> {
        status::hosts(&self.readers).await
    }

    async fn has_dead_hosts(&self) -> Result<bool> {
        self.readers.one("SELECT EXISTS (SELECT FROM ps_hosts WHERE expires_at <= ps_clock())").await
    }
}

#[async_trait]
impl Operations for PostgresStore {
    async fn change_operation(&self, change: OperationChange, audit: Option<AuditEntry>) -> Result<Option<bool>> {
        Ok(rules::operations::change(&mut Standalone::new(&self.readers), &change, audit.as_ref()).await?)
    }

    async fn operations(&self, filter: OperationFilter) -> Result<Vec<OperationRecord>> {
        self.fetch(reads::operations(filter)).await
    }
}

#[async_trait]
impl Runners for PostgresStore {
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
        Ok(rules::interests::add(&mut Standalone::new(&self.readers), &interest, now).await?)
    }

    async fn route_earlier(
        &self,
        definition: Digest,
        pattern: String,
        events: EarlierEvents,
        now: Micros,
    ) -> Result<Option<i64>> {
        Ok(rules::interests::route(&mut Standalone::new(&self.readers), (definition, &pattern), events, now).await?)
    }
}

#[async_trait]
impl Tokens for PostgresStore {
    async fn add_token(&self, token: Token, audit: Option<AuditEntry>) -> Result<bool> {
        Ok(rules::catalog::add_token(&mut Standalone::new(&self.readers), &token, audit.as_ref()).await?)
    }

    async fn remove_token(&self, name: String, audit: Option<AuditEntry>) -> Result<bool> {
        Ok(rules::catalog::remove_token(&mut Standalone::new(&self.readers), &name, audit.as_ref()).await?)
    }

    async fn tokens(&self) -> Result<Vec<Token>> {
        self.fetch(reads::tokens()).await
    }
}

#[async_trait]
impl Audit for PostgresStore {
    async fn audit(&self, filter: AuditFilter) -> Result<Vec<(i64, AuditEntry)>> {
        self.fetch(reads::audit(filter)).await
    }
}
