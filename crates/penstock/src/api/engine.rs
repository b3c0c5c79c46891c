//! The engine, and what it does with stored instances. The other files of the API add a subject each.

use std::sync::Arc;

use penstock_store::{Command, Priority, Stop};

use super::instance::{Instance, Page};
use super::json::Json;
use super::query::{Count, GroupBy, Query};
use crate::error::Error;
use crate::id::InstanceId;
use crate::runtime::Host;

/// A host on one store. Its clones share it.
///
/// End it with [`Self::shutdown`]. Dropping the last clone drops the actions in flight, as a crash would: nothing
/// that was acknowledged is lost, and they run again.
#[derive(Clone)]
pub struct Engine(Arc<Owner>);

struct Owner(Arc<Host>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("host", &self.host().name).finish_non_exhaustive()
    }
}

impl Engine {
    pub(crate) fn new(host: Arc<Host>) -> Self {
        Self(Arc::new(Owner(host)))
    }

    pub(crate) fn host(&self) -> &Arc<Host> {
        &self.0.0
    }

    /// An instance as it is stored.
    pub async fn instance(&self, id: InstanceId) -> Result<Instance, Error> {
        self.host().store.instance(id.0).await?.map(Instance::from).ok_or(Error::InstanceNotFound(id))
    }

    /// The input that an instance was started with. Any secret in it is hidden.
    pub async fn input(&self, id: InstanceId) -> Result<Json, Error> {
        let input = self.host().store.input(id.0).await?.ok_or(Error::InstanceNotFound(id))?;
        Ok(Json::without_secrets(input, &*self.secrets_of(id).await?))
    }

    /// Those that are hidden in what is shown of an instance.
    pub(super) async fn secrets_of(&self, id: InstanceId) -> Result<Arc<penstock_flow::Environment>, Error> {
        let (host, environments) = (self.host(), &self.host().actions.environments);
        match host.flows.by_digest(host.record(id.0).await?.definition).await {
            Ok(flow) => Ok(environments.of_flow(&flow)),
            Err(error @ Error::Store(_)) => Err(error),
            Err(_) => Ok(environments.hiding(crate::actor::namespaces())),
        }
    }

    /// The stored instances that match, the newest first.
    pub async fn instances(&self, query: Query) -> Result<Page<Instance>, Error> {
        let Page { items, next_cursor } = self.host().list(query).await?;
        Ok(Page { items: items.into_iter().map(Instance::from).collect(), next_cursor })
    }

    /// How many stored instances match, in all and in groups. The query's `limit` does not bound it.
    pub async fn count(&self, query: Query, group_by: Option<GroupBy>) -> Result<Count, Error> {
        self.host().count(query, group_by).await
    }

    /// Stops an instance until it is resumed. Its actions in flight end first, which may be after this returns.
    pub async fn suspend(&self, id: InstanceId) -> Result<(), Error> {
        self.host().command(id.0, Command::Stop(Stop::Suspend)).await
    }

    /// Lets a suspended instance go on.
    pub async fn resume(&self, id: InstanceId) -> Result<(), Error> {
        self.host().command(id.0, Command::Resume).await
    }

    /// Ends an instance and the children that it awaits. Its actions in flight end first, and then its `catchCancel`
    /// handlers run, which may be after this returns.
    pub async fn cancel(&self, id: InstanceId) -> Result<(), Error> {
        self.host().command(id.0, Command::Stop(Stop::Cancel)).await
    }

    /// Ends an instance and the children that it awaits, drops their actions in flight, and runs no handler.
    pub async fn force_cancel(&self, id: InstanceId) -> Result<(), Error> {
        self.host().command(id.0, Command::Stop(Stop::Abort)).await
    }

    /// Continues a faulted instance at the task that failed, with fresh deadlines and retry counts. If it failed
    /// at a child, that child is continued too.
    pub async fn retry(&self, id: InstanceId) -> Result<(), Error> {
        self.host().command(id.0, Command::Retry).await
    }

    /// As [`Self::retry`], and for an instance that pauses before a retry of its own, ends that pause.
    pub async fn retry_now(&self, id: InstanceId) -> Result<(), Error> {
        self.host().retry_now(id.0, None).await
    }

    /// Moves an instance to another level, whether it is queued, running or waiting. Awaited children that are
    /// lower go with it.
    pub async fn set_priority(&self, id: InstanceId, priority: Priority) -> Result<(), Error> {
        self.host().command(id.0, Command::SetPriority(priority)).await
    }

    /// Removes an instance that has ended, with its history, and frees its key.
    pub async fn delete(&self, id: InstanceId) -> Result<(), Error> {
        self.host().command(id.0, Command::Delete).await
    }

    /// Starts no more actions, gives those in flight `shutdown_grace` to end, then checkpoints and unlocks
    /// every instance.
    pub async fn shutdown(&self) {
        self.host().drain().await;
    }
}
