//! What the engine asks of a database, by subject.

use std::sync::Arc;

use async_trait::async_trait;
use uuid::Uuid;

use crate::*;

pub trait Store:
    Audit + Commits + Definitions + Instances + Monitoring + Operations + Runners + Tokens + Send + Sync + 'static
{
}

impl<S: Audit + Commits + Definitions + Instances + Monitoring + Operations + Runners + Tokens + Send + Sync + 'static>
    Store for S
{
}

/// Changes to instances, and the leases of the hosts that make them.
#[async_trait]
pub trait Commits {
    /// Applies a batch in one durable transaction. On an error none of it was applied, unless that is
    /// [`StoreError::InDoubt`].
    async fn commit(&self, batch: Arc<Batch>) -> Result<Receipt>;

    /// For a host's last batch, whose commit was in doubt: its receipt, or `None` if it was not applied and now
    /// never will be.
    async fn resolve_doubt(&self, batch: Arc<Batch>) -> Result<Option<Receipt>>;

    /// Opens a transaction for a flow's SQL. It is rolled back once it has been open for `limit`.
    async fn begin(&self, limit: std::time::Duration, isolation: Isolation) -> Result<Box<dyn Transaction>>;

    /// Gives a new host its lease.
    async fn join(&self, host: NewHost) -> Result<HostId>;

    /// Ends a host's lease and releases what it held. Repeating it does no harm.
    /// An instance with a wake time goes to its timer, even if that is due, and the next maintenance queues it.
    async fn leave(&self, host: HostId) -> Result<()>;

    /// The one to write in. It is behind [`format`] until the upgrade to that has finished.
    fn format(&self) -> u32;

    /// Gives the store this build's format, unless a host of the one before remains.
    async fn finish_upgrade(&self) -> Result<()>;

    /// Returns when another process may have left this one something to do, or died. It is only a hint.
    async fn changed(&self);
}

/// Flows, and what they set up: schedules, pending triggers and limits.
#[async_trait]
pub trait Definitions {
    async fn deploy(&self, definition: Definition, listing: Listing, plan: Plan, now: Micros) -> Result<Deployed>;

    async fn change_flow(&self, change: FlowChange, now: Micros) -> Result<FlowChanged>;

    async fn definition(&self, digest: Digest) -> Result<Option<Definition>>;

    /// The deployed versions of one flow, or of all.
    async fn catalog(&self, flow: Option<String>) -> Result<Catalog>;

    async fn catalog_revision(&self) -> Result<i64>;

    /// In the order of their flows.
    async fn schedules(&self) -> Result<Vec<ScheduleRecord>>;

    async fn pending_triggers(&self, filter: TriggerFilter) -> Result<Vec<PendingTrigger>>;

    /// Those that have pending triggers at a level, in order.
    async fn triggered_namespaces(&self, level: Priority) -> Result<Vec<String>>;

    /// In the order of their names. It counts their lines only if `counts`.
    async fn limits(&self, counts: bool) -> Result<Vec<LimitRecord>>;
}

/// Reads of instances and of their events.
#[async_trait]
pub trait Instances {
    async fn instance(&self, id: Uuid) -> Result<Option<Record>>;

    /// An instance that was lately deleted as it completed.
    async fn outcome(&self, id: Uuid) -> Result<Option<Record>>;

    /// Those that have ended or are not stored.
    async fn ended(&self, ids: Vec<Uuid>) -> Result<Vec<Uuid>>;

    /// The stored instance that has an alias, and the digest of the input that the alias came with.
    async fn alias(&self, name: String) -> Result<Option<(Uuid, Option<Digest>)>>;

    async fn input(&self, id: Uuid) -> Result<Option<String>>;

    /// As of its last checkpoint, read without a lock.
    async fn state(&self, id: Uuid) -> Result<Option<StoredState>>;

    /// It goes by all of the filter but its task.
    async fn counts(&self, filter: Filter, grouping: Grouping) -> Result<Vec<KindCount>>;

    /// Each with its position. No index has these, so it reads every id.
    async fn ids_ending_in(&self, end: [u8; 4]) -> Result<Vec<(i64, Uuid)>>;

    /// The newest first.
    async fn instances(&self, filter: Filter) -> Result<Vec<Record>>;

    /// Up to `limit` pieces of an instance's history that come after the position `after`, each with its position.
    async fn history(&self, id: Uuid, after: i64, limit: usize) -> Result<Vec<(i64, Vec<u8>)>>;

    /// The first of an instance's messages after the position `after`: up to `limit`, and fewer if they are large.
    async fn messages(&self, id: Uuid, after: i64, limit: usize) -> Result<Vec<Message>>;

    /// The number and the time of the earliest event that a look-back has put in an instance's inbox after the position `after`.
    async fn earliest_late_event(&self, id: Uuid, after: i64) -> Result<Option<(i64, Micros)>>;

    /// The newest first.
    async fn events(&self, filter: EventFilter) -> Result<Vec<EventRecord>>;
}

/// How the queue and the hosts stand.
#[async_trait]
pub trait Monitoring {
    /// Counts the whole queue, so it is for people and not for the scheduler.
    async fn overview(&self, namespaces: Option<Namespaces>) -> Result<Overview>;

    /// By priority, as a number. It counts each level's queue only up to `cap`, and finds the oldest among its heads.
    async fn depths(&self, cap: u32, namespaces: Option<Namespaces>) -> Result<[Level; 3]>;

    /// It counts what is ahead only up to `cap`.
    async fn standing(&self, id: Uuid, cap: u32) -> Result<Standing>;

    /// The newest instances, of all or of one status.
    async fn summaries(&self, status: Option<Status>, limit: usize) -> Result<Vec<Summary>>;

    /// Those that live, the oldest first.
    async fn hosts(&self) -> Result<Vec<HostRecord>>;

    /// Whether maintenance would end a lease.
    async fn has_dead_hosts(&self) -> Result<bool>;
}

/// Commands on many instances.
#[async_trait]
pub trait Operations {
    /// Tells whether the operation has been stopped. `None` if the change was not made.
    async fn change_operation(&self, change: OperationChange, audit: Option<AuditEntry>) -> Result<Option<bool>>;

    /// The newest first.
    async fn operations(&self, filter: OperationFilter) -> Result<Vec<OperationRecord>>;
}

/// How runners and their attempts stand.
#[async_trait]
pub trait Runners {
    /// By pool and id.
    async fn runners(&self) -> Result<Vec<RunnerRecord>>;

    /// Those of one instance, by number.
    async fn attempts(&self, id: Uuid) -> Result<Vec<AttemptRecord>>;

    /// It counts each line only up to `cap`.
    async fn attempt_backlogs(&self, cap: u32) -> Result<Vec<AttemptBacklog>>;

    /// The entries that follow the first `after` of an instance's journal.
    async fn journal(&self, id: Uuid, after: u64) -> Result<JournalPage>;

    async fn add_interest(&self, interest: NewInterest, now: Micros) -> Result<InterestAdded>;

    /// Routes the newest page of the events that this pattern of a definition has yet to route, and gives the number up
    /// to which any are left.
    async fn route_earlier(
        &self,
        definition: Digest,
        pattern: String,
        events: EarlierEvents,
        now: Micros,
    ) -> Result<Option<i64>>;
}

/// The HTTP API's tokens.
#[async_trait]
pub trait Tokens {
    /// False if its name is taken.
    async fn add_token(&self, token: Token, audit: Option<AuditEntry>) -> Result<bool>;

    /// False if there is no such token.
    async fn remove_token(&self, name: String, audit: Option<AuditEntry>) -> Result<bool>;

    /// In the order of their names.
    async fn tokens(&self) -> Result<Vec<Token>>;
}

/// The audit log, which batches and the other changes write.
#[async_trait]
pub trait Audit {
    /// The newest first, each with its position.
    async fn audit(&self, filter: AuditFilter) -> Result<Vec<(i64, AuditEntry)>>;
}
