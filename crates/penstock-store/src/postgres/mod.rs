//! The store in a schema of a PostgreSQL database, 14 or later. Hosts on several machines share it.
//!
//! Its logic runs in the server, as the functions under `sql/`, and each change is one call of one of them.

mod connect;
mod insight;
mod listen;
mod open;
mod pool;
mod read;
mod receipt;
mod session;
mod statement;
mod status;
mod transaction;
mod values;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use connect::Connector;
use listen::Listener;
use pool::{Pool, param};
use receipt::Answer;
use tokio_postgres::error::SqlState;
use uuid::Uuid;
use wire::Wire;

use crate::{
    Batch, Catalog, Definition, Delegation, Deployed, Digest, EventFilter, EventRecord, Filter, HostId, HostRecord,
    Level, LimitRecord, Listing, Message, Micros, NewHost, Overview, PendingTrigger, Plan, PostgresOptions, Priority,
    Receipt, Record, Result, ScheduleRecord, Standing, Status, Store, StoreError, Summary, Token, Transaction, micros,
    redacted,
};

pub struct PostgresStore {
    /// One connection, which no reader can keep from a batch or from a lease's renewal.
    writer: Pool,
    readers: Pool,
    /// Apart, because a flow's SQL is slow.
    flows: Pool,
    listener: Listener,
    notifies: bool,
}

fn bytes(texts: &[String]) -> Vec<&[u8]> {
    texts.iter().map(String::as_bytes).collect()
}

impl PostgresStore {
    /// Opens the store in its schema, or makes one if that is missing or empty.
    pub async fn open(url: &str, options: &PostgresOptions) -> Result<Self> {
        let cannot_open = |cause| StoreError::CannotConnect { url: redacted(url), cause };
        let connector = Connector::new(url, options.timeout).await.map_err(cannot_open)?;
        let pool = |size| Pool::new(&connector, options, size);
        let (writer, readers, flows) = (pool(1)?, pool(options.pool_size)?, pool(options.pool_size)?);
        open::prepare(&writer).await.map_err(|error| match error {
            StoreError::Unavailable(cause) | StoreError::InDoubt(cause) => cannot_open(cause.to_string()),
            other => other,
        })?;
        let listener = Listener::new(connector, options);
        Ok(Self { writer, readers, flows, listener, notifies: options.notifies })
    }

    /// Removes its schema, with all that is in it.
    pub async fn destroy(self) -> Result<()> {
        Ok(self.writer.get().await?.batch_execute(&format!("DROP SCHEMA \"{}\" CASCADE", self.writer.schema)).await?)
    }

    async fn receipt(&self, answer: Answer, batch: &Batch) -> Result<Receipt> {
        let raw = answer.into_receipt()?;
        // The batch stands, and only its receipt can tell the host what it now holds.
        let claimed = read::claimed(&self.writer, raw.claimed()).await.map_err(pool::doubt)?;
        Ok(raw.complete(batch, claimed))
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn commit(&self, batch: Arc<Batch>) -> Result<Receipt> {
        loop {
            let wire = Wire::new(&batch, self.notifies);
            let answer = match self.writer.call(wire::COMMIT, &wire.params(), wire.size()).await {
                // Batches that share their turn can meet in a purge.
                Err(error) if pool::is(&error, &SqlState::T_R_DEADLOCK_DETECTED) => continue,
                other => Answer::read(&other.map_err(pool::of_batch)?)?,
            };
            match answer {
                Some(Answer::NewPatterns) => read::patterns(&self.writer, &batch).await?,
                Some(answer) => return self.receipt(answer, &batch).await,
                None => return Err(StoreError::InDoubt("the answer is empty".into())),
            }
        }
    }

    async fn settle(&self, batch: Arc<Batch>) -> Result<Option<Receipt>> {
        let row =
            self.writer.call("SELECT ps_resolve_doubt($1, $2)", &[param(&batch.host), param(&batch.number)], 0).await?;
        match Answer::read(&row)? {
            Some(answer) => self.receipt(answer, &batch).await.map(Some),
            None => Ok(None),
        }
    }

    async fn begin(&self, limit: Duration) -> Result<Box<dyn Transaction>> {
        transaction::begin(self.flows.clone(), self.readers.clone(), limit, self.notifies).await
    }

    async fn join(&self, host: NewHost) -> Result<HostId> {
        let Delegation { after, takes_oldest, demotes } = host.delegation;
        let (workers, lease, after) = (host.background_workers as i64, micros(host.lease), micros(after));
        let offers = bytes(&host.offers);
        let params = [
            param(&self.notifies),
            param(&host.name),
            param(&offers),
            param(&workers),
            param(&lease),
            param(&after),
            param(&takes_oldest),
            param(&demotes),
        ];
        let id = self.writer.value("SELECT ps_join($1, $2, $3, $4, $5, $6, $7, $8)", &params).await?;
        self.listener.listen_for(id);
        Ok(id)
    }

    async fn leave(&self, host: HostId) -> Result<()> {
        self.listener.forget(host);
        self.writer.call("SELECT ps_leave($1, $2)", &[param(&host), param(&self.notifies)], 0).await.map(drop)
    }

    async fn changed(&self) {
        self.listener.woken().await;
    }

    async fn deploy(&self, definition: Definition, listing: Listing, plan: Plan, now: Micros) -> Result<Deployed> {
        let Definition { digest, flow, version, source, needs } = &definition;
        let (digest, source, needs) = (&digest[..], source.as_bytes(), bytes(needs));
        let listing = match listing {
            Listing::Unlisted => "unlisted",
            Listing::Add => "add",
            Listing::Replace => "replace",
        };
        let (schedule, watches) = (plan.schedule.as_ref(), Vec::from_iter(plan.watches.iter().map(|it| *it as i16)));
        let (trigger, first_at, rest) = (
            schedule.map(|it| it.trigger.as_bytes()),
            schedule.and_then(|it| it.first_at),
            schedule.and_then(|it| it.rest),
        );
        let topics = Vec::from_iter(schedule.iter().flat_map(|it| &it.topics).copied().map(Uuid::from_bytes));
        let priority = schedule.map(|it| it.priority as i16);
        let params = [
            param(&digest),
            param(flow),
            param(version),
            param(&source),
            param(&needs),
            param(&listing),
            param(&now),
            param(&plan.rank),
            param(&watches),
            param(&trigger),
            param(&first_at),
            param(&rest),
            param(&topics),
            param(&priority),
        ];
        let sql = "SELECT ps_deploy($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
        Ok(match &*self.readers.value::<String>(sql, &params).await? {
            "created" => Deployed::Created,
            "unchanged" => Deployed::Unchanged,
            "replaced" => Deployed::Replaced,
            _ => Deployed::Conflict,
        })
    }

    async fn add_patterns(&self, patterns: Vec<String>) -> Result<()> {
        self.readers.call("SELECT ps_add_patterns($1)", &[param(&bytes(&patterns))], 0).await.map(drop)
    }

    async fn definition(&self, digest: Digest) -> Result<Option<Definition>> {
        read::definition(&self.readers, digest).await
    }

    async fn catalog(&self, flow: Option<String>) -> Result<Catalog> {
        read::catalog(&self.readers, flow).await
    }

    async fn instance(&self, id: Uuid) -> Result<Option<Record>> {
        read::instance(&self.readers, id).await
    }

    async fn outcome(&self, id: Uuid) -> Result<Option<Record>> {
        read::outcome(&self.readers, id).await
    }

    async fn ended(&self, ids: Vec<Uuid>) -> Result<Vec<Uuid>> {
        read::ended(&self.readers, ids).await
    }

    async fn input(&self, id: Uuid) -> Result<Option<String>> {
        read::input(&self.readers, id).await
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

    async fn events(&self, filter: EventFilter) -> Result<Vec<EventRecord>> {
        read::events(&self.readers, &filter).await
    }

    async fn overview(&self) -> Result<Overview> {
        status::overview(&self.readers).await
    }

    async fn depths(&self, cap: u32) -> Result<[Level; 3]> {
        insight::depths(&self.readers, cap).await
    }

    async fn standing(&self, id: Uuid, cap: u32) -> Result<Standing> {
        insight::standing(&self.readers, id, cap).await
    }

    async fn summaries(&self, status: Option<Status>, limit: usize) -> Result<Vec<Summary>> {
        insight::summaries(&self.readers, status, limit).await
    }

    async fn limits(&self, counts: bool) -> Result<Vec<LimitRecord>> {
        status::limits(&self.readers, counts).await
    }

    async fn schedules(&self) -> Result<Vec<ScheduleRecord>> {
        status::schedules(&self.readers).await
    }

    async fn pending_triggers(&self, level: Priority, after: i64, limit: usize) -> Result<Vec<PendingTrigger>> {
        status::pending_triggers(&self.readers, level, after, limit).await
    }

    async fn hosts(&self) -> Result<Vec<HostRecord>> {
        status::hosts(&self.readers).await
    }

    async fn has_dead_hosts(&self) -> Result<bool> {
        self.readers.one("SELECT EXISTS (SELECT FROM ps_hosts WHERE expires_at <= ps_clock())").await
    }

    async fn add_token(&self, token: Token) -> Result<bool> {
        let (name, role, hash) = (token.name.as_bytes(), token.role as i16, &token.hash[..]);
        let params = [param(&name), param(&role), param(&hash), param(&token.created_at)];
        self.readers.value("SELECT ps_add_token($1, $2, $3, $4)", &params).await
    }

    async fn remove_token(&self, name: String) -> Result<bool> {
        self.readers.value("SELECT ps_remove_token($1)", &[param(&name.as_bytes())]).await
    }

    async fn tokens(&self) -> Result<Vec<Token>> {
        read::tokens(&self.readers).await
    }
}
