//! Commands on all the instances that match a query.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use penstock_flow::machine::Conflict;
use penstock_store::{OperationChange, OperationFilter, OperationRecord};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::command::Command;
use super::engine::Engine;
use super::instance::time;
use super::query::Query;
use crate::actor;
use crate::core::backoff::Backoff;
use crate::core::operation::{Progress, Request};
use crate::error::Error;
use crate::runtime::Host;

/// How long a stop waits for the commands that are under way, so that its counts are the last.
const STOP_WAIT: Duration = Duration::from_secs(3);

/// A command on many instances, which is stored, and goes on after a crash.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Operation {
    /// Its id.
    pub id: String,
    /// As in [`Command::name`].
    pub command: &'static str,
    /// Which instances it is for. Those that were started after it are left alone.
    pub query: Query,
    /// The version that it takes instances to.
    pub version: Option<String>,
    /// It only finds out which instances could migrate.
    pub is_dry_run: bool,
    /// Who asked for it.
    pub actor: String,
    /// Why.
    pub reason: Option<String>,
    /// `running`, `completed` or `stopped`.
    pub status: &'static str,
    /// How many instances matched when it began.
    pub total: u64,
    /// How many it has changed, or in a dry run would change.
    pub done: u64,
    /// How many it has left as they were.
    pub skipped: u64,
    /// Those that it has skipped, and in a dry run the others too. Past 100 groups, the rest are in one.
    pub groups: Vec<Group>,
    /// When it was accepted.
    pub created_at: SystemTime,
    /// When it completed or stopped.
    pub finished_at: Option<SystemTime>,
}

/// Instances that stand alike, and of which the same has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Group {
    /// How many there are.
    pub count: u64,
    /// Their version.
    pub version: String,
    /// The names of the tasks at which they wait.
    pub tasks: Vec<String>,
    /// Why they were skipped. `None` for those that a dry run would move.
    pub reason: Option<String>,
    /// What keeps them from migrating.
    pub conflicts: Vec<Conflict>,
    /// The ids of the first few.
    pub examples: Vec<String>,
}

fn operation(record: OperationRecord) -> Result<Operation, Error> {
    let (Request { command, query, .. }, Progress { total, done, skipped, groups, is_complete, .. }) =
        Request::read(&record)?;
    let status = match (record.is_stopped, is_complete) {
        (_, true) => "completed",
        (true, _) => "stopped",
        _ => "running",
    };
    Ok(Operation {
        id: record.id.to_string(),
        command: command.name(),
        query,
        is_dry_run: command.options.is_dry_run,
        actor: command.actor_name().to_owned(),
        version: command.options.version,
        reason: command.options.reason,
        status,
        total,
        done,
        skipped,
        groups,
        created_at: time(record.created_at),
        finished_at: record.finished_at.map(time),
    })
}

fn is_visible(record: &OperationRecord) -> bool {
    actor::sees_all(Request::read(record).ok().and_then(|(request, _)| request.namespaces()).as_ref())
}

/// Commands on many instances. [`Engine::operations`] gives it.
pub struct Operations<'a>(&'a Arc<Host>);

impl Operations<'_> {
    /// Returns once the operation is stored. This engine carries it out, and if that shuts down first, any that serves.
    pub async fn start(&self, command: Command, query: Query) -> Result<Operation, Error> {
        let actor = command.acting();
        let start = self.0.start_operation(Request { command, query, actor: actor.clone() });
        operation(actor::acting_as(actor.map(Arc::new), start).await?)
    }

    /// The latest, the newest first.
    pub async fn list(&self) -> Result<Vec<Operation>, Error> {
        // One that a newer release has stored may not be readable.
        let records = self.0.store.operations(OperationFilter::All).await?.into_iter().filter(is_visible);
        Ok(records.filter_map(|record| operation(record).ok()).collect())
    }

    async fn record(&self, id: &str) -> Result<OperationRecord, Error> {
        let missing = || Error::NotFound(format!("there is no operation `{id}`"));
        let id = id.trim().parse::<Uuid>().map_err(|_| missing())?;
        self.0.store.operations(OperationFilter::Id(id)).await?.pop().filter(is_visible).ok_or_else(missing)
    }

    /// One operation, as it stood a moment ago.
    pub async fn get(&self, id: &str) -> Result<Operation, Error> {
        operation(self.record(id).await?)
    }

    /// Waits until it has completed or stopped, and carries it out if no other process does.
    pub async fn wait(&self, id: &str) -> Result<Operation, Error> {
        let mut gaps = Backoff::new(Duration::from_millis(2), 1.5, Duration::from_millis(200));
        loop {
            let record = self.record(id).await?;
            if record.finished_at.is_some() {
                return operation(record);
            }
            self.0.check_open()?;
            self.0.run_operation(record.id, None);
            tokio::time::sleep(gaps.next_gap()).await;
        }
    }

    /// What it has done stays done. Stopping one that has finished changes nothing.
    pub async fn stop(&self, id: &str) -> Result<Operation, Error> {
        let record = self.record(id).await?;
        let (request, _) = Request::read(&record)?;
        if actor::namespaces().is_some() && request.actor.as_ref().is_none_or(|it| it.namespaces.is_none()) {
            return Err(Error::Forbidden(
                "a token that is not confined began this operation, so only such a token can stop it".into(),
            ));
        }
        let audit = request.change("operation.stop", &record.id.to_string()).audited(self.0.clock.now());
        self.0.store.change_operation(OperationChange::Stop(record.id), audit).await?;
        match tokio::time::timeout(STOP_WAIT, self.wait(id)).await {
            Ok(stopped) => stopped,
            Err(_) => self.get(id).await,
        }
    }
}

impl Engine {
    /// Commands on many instances.
    pub fn operations(&self) -> Operations<'_> {
        Operations(self.host())
    }
}
