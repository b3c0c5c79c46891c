//! The library's front door.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use penstock_flow::envelope::Sender;
use penstock_store::{Command, Listing, Priority, Stop};
use serde::Serialize;

use crate::builder::Builder;
use crate::error::Error;
use crate::event::Event;
use crate::flows::{Chosen, Deployment, compile};
use crate::host::{Host, HostMode, Target};
use crate::insight::marks;
use crate::instance::{HistoryEntry, Instance, InstanceId, Page, history_entry};
use crate::query::{Query, page, position, waits_at};
use crate::start::{Handle, Start};

/// How many checkpoints' worth of history one page holds.
const HISTORY_PAGE: usize = 100;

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
    /// Begins to set up an engine on the SQLite file at this path, or on PostgreSQL at a `postgres://` URL.
    pub fn builder(store: impl Into<PathBuf>) -> Builder {
        Builder::new(store.into())
    }

    pub(crate) fn new(host: Arc<Host>) -> Self {
        Self(Arc::new(Owner(host)))
    }

    pub(crate) fn host(&self) -> &Arc<Host> {
        &self.0.0
    }

    /// Checks a flow, in YAML or JSON, and stores it. Deploying the same content again does nothing.
    pub async fn deploy(&self, source: &str) -> Result<Deployment, Error> {
        Ok(self.define(source, Listing::Add).await?.1)
    }

    /// As [`Self::deploy`], even if this version is deployed with other content. Its instances keep theirs.
    pub async fn replace(&self, source: &str) -> Result<Deployment, Error> {
        Ok(self.define(source, Listing::Replace).await?.1)
    }

    pub(crate) async fn define(&self, source: &str, listing: Listing) -> Result<(Chosen, Deployment), Error> {
        let host = self.host();
        let functions = host.actions.function_names().into_iter().map(str::to_owned).collect();
        let flow = compile(source.to_owned(), Some(functions), host.settings.max.bounds).await?;
        if host.mode != HostMode::Client {
            host.actions.check(&flow)?;
        }
        host.check_limits(&flow).await?;
        let is_scheduled = flow.schedule.is_some();
        let deployed = host.flows.deploy(flow, source, listing, host.clock.now()).await?;
        if is_scheduled {
            host.look_again();
        }
        Ok(deployed)
    }

    /// Prepares a start of `namespace/name@version`, or of `namespace/name` at its highest version.
    /// Awaiting it makes the start.
    pub fn start(&self, flow: &str, input: impl Serialize) -> Start {
        Start::new(self.host().clone(), Target::Named(flow.to_owned()), serde_json::to_vec(&input))
    }

    fn checked(&self, event: Event) -> Result<penstock_store::Event, Error> {
        event.checked(self.host().settings.max.bounds, Sender::Caller)
    }

    /// Stores an event, and gives it to every `listen` that it matches. False if it is a duplicate.
    pub async fn publish(&self, event: Event) -> Result<bool, Error> {
        Ok(self.host().submission(self.checked(event)?, None).await?.is_some())
    }

    /// Puts an event in one instance's inbox, where it waits until a `listen` takes it. False if it is a duplicate.
    pub async fn send(&self, id: InstanceId, event: Event) -> Result<bool, Error> {
        Ok(self.host().submission(self.checked(event)?, Some(id.0)).await?.is_some())
    }

    /// As [`Self::send`], and then runs the instance here, in the foreground, until it is next idle or has ended.
    /// Gives it as it is then, or after `limit`.
    ///
    /// If another host holds it and does not hand it over, this fails with [`Error::Locked`] and sends nothing.
    pub async fn send_and_wait(&self, id: InstanceId, event: Event, limit: Duration) -> Result<Instance, Error> {
        crate::internal::visit(self, self.checked(event)?, id, limit).await
    }

    /// A way to wait for a stored instance, whoever started it.
    pub fn handle(&self, id: InstanceId) -> Handle {
        Handle::stored(self.host().clone(), id)
    }

    /// An instance as it is stored.
    pub async fn instance(&self, id: InstanceId) -> Result<Instance, Error> {
        self.host().store.instance(id.0).await?.map(Instance::from).ok_or(Error::InstanceNotFound(id))
    }

    /// The stored instances that match, the newest first.
    pub async fn instances(&self, query: Query) -> Result<Page<Instance>, Error> {
        let (task, mut filter) = (query.task.clone(), query.filter()?);
        let (limit, status, mut found) = (filter.limit, filter.status, Vec::new());
        filter.limit += 1;
        // The store only narrows a search by task down.
        loop {
            let records = self.host().store.instances(filter.clone()).await?;
            filter.before = records.get(limit).map(|last| last.position);
            found.extend(records.into_iter().filter(|it| task.as_ref().is_none_or(|task| waits_at(it, task, status))));
            if found.len() > limit || filter.before.is_none() {
                return Ok(page(found, limit, |it| it.position, Instance::from));
            }
        }
    }

    /// The tasks of an instance in the order that they ended, from the beginning or from a page's cursor.
    /// Every page that has entries has a cursor, because more may come.
    pub async fn history(&self, id: InstanceId, cursor: Option<&str>) -> Result<Page<HistoryEntry>, Error> {
        let (mut after, mut items) = (cursor.map_or(Ok(0), position)?, Vec::new());
        // A piece may hold only marks.
        while items.is_empty() {
            let pieces = self.host().store.history(id.0, after, HISTORY_PAGE).await?;
            if pieces.is_empty() {
                return self.instance(id).await.map(|_| Page { items, next_cursor: None });
            }
            for (position, piece) in pieces {
                let damaged = |error| Error::Store(format!("the history of {id} is damaged: {error}").into());
                items.extend(marks::entries(&piece).map_err(damaged)?.into_iter().map(history_entry));
                after = position;
            }
        }
        Ok(Page { items, next_cursor: Some(after.to_string()) })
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
        self.host().retry_now(id.0).await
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
