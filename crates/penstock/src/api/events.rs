//! Publishing and sending events, and finding those that are retained.

use std::time::{Duration, SystemTime};

use penstock_flow::Environment;
use penstock_flow::events::envelope::Sender;
use penstock_store::{EventFilter, EventRecord, Submission};

use super::engine::Engine;
use super::event::Event;
use super::instance::{Instance, Page, time};
use super::json::Json;
use super::query::{page, page_limit, position};
use crate::error::Error;
use crate::id::InstanceId;
use crate::runtime::Host;

/// How many deliveries a listing shows for one event.
const MAX_DELIVERIES: usize = 100;

/// Which events to list. Begin with the default, which matches all, and set the fields that matter.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EventQuery {
    /// Its `type`.
    pub kind: Option<String>,
    /// Its `source`.
    pub source: Option<String>,
    /// Its `id`.
    pub id: Option<String>,
    /// The most that a page holds: 100 by default, and up to 1,000.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

/// An event that the store still has, and what came of it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RetainedEvent {
    /// Its `type`.
    pub kind: String,
    /// Its `source`.
    pub source: String,
    /// Its `id`.
    pub id: String,
    /// The whole CloudEvent.
    pub event: Json,
    /// When it was stored.
    pub received_at: SystemTime,
    /// False if it was only sent to instances.
    pub is_published: bool,
    /// The first 100 instances that it has reached.
    pub deliveries: Vec<Delivery>,
    /// It has reached more than those.
    pub has_more_deliveries: bool,
    /// The flows that it is yet to start.
    pub starting: Vec<String>,
}

/// An instance that an event has reached.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Delivery {
    /// Its id.
    pub instance: InstanceId,
    /// A `listen` has taken the event.
    pub is_consumed: bool,
    /// The event started the instance.
    pub is_start: bool,
    /// The instance ended without taking it.
    pub is_dropped: bool,
    /// The instance is no longer stored.
    pub is_deleted: bool,
}

fn retained(record: EventRecord, secrets: &Environment) -> RetainedEvent {
    let EventRecord { event, received_at, is_published, deliveries, starting, .. } = record;
    let shown = deliveries.iter().take(MAX_DELIVERIES);
    RetainedEvent {
        kind: event.kind,
        source: event.source,
        id: event.id,
        event: Json::without_secrets(event.json, secrets),
        received_at: time(received_at),
        is_published,
        deliveries: shown
            .map(|it| Delivery {
                instance: InstanceId(it.instance),
                is_consumed: it.is_consumed,
                is_start: it.is_start,
                is_dropped: it.is_dropped,
                is_deleted: it.is_deleted,
            })
            .collect(),
        has_more_deliveries: deliveries.len() > MAX_DELIVERIES,
        starting,
    }
}

/// The retained events. [`Engine::events`] gives it.
pub struct Events<'a>(&'a Host);

impl Events<'_> {
    /// Those that match, the newest first.
    pub async fn list(&self, query: EventQuery) -> Result<Page<RetainedEvent>, Error> {
        let EventQuery { kind, source, id, limit, cursor } = query;
        let (limit, before) = (page_limit(limit)?, cursor.as_deref().map(position).transpose()?);
        let namespaces = crate::actor::namespaces();
        let secrets = self.0.actions.environments.hiding(namespaces.clone());
        let filter =
            EventFilter { namespaces, kind, source, id, before, limit: limit + 1, deliveries: MAX_DELIVERIES + 1 };
        Ok(page(self.0.store.events(filter).await?, limit, |it| it.position, |it| retained(it, &secrets)))
    }
}

impl Engine {
    /// The retained events.
    pub fn events(&self) -> Events<'_> {
        Events(self.host())
    }

    fn checked(&self, event: Event) -> Result<penstock_store::Event, Error> {
        event.checked(self.host().settings.max.bounds, Sender::Caller)
    }

    /// Stores an event, and gives it to every `listen` that it matches. False if it is a duplicate.
    pub async fn publish(&self, event: Event) -> Result<bool, Error> {
        Ok(self.host().submit(Submission { event: self.checked(event)?, to: None }, false).await?.is_some())
    }

    /// Puts an event in one instance's inbox, where it waits until a `listen` takes it. False if it is a duplicate.
    pub async fn send(&self, id: InstanceId, event: Event) -> Result<bool, Error> {
        Ok(self.host().submit(Submission { event: self.checked(event)?, to: Some(id.0) }, false).await?.is_some())
    }

    /// As [`Self::send`], and then runs the instance here, in the foreground, until it is next idle or has ended.
    /// Gives it as it is then, or after `limit`.
    ///
    /// If another host holds it and does not hand it over, this fails with [`Error::Locked`] and sends nothing.
    pub async fn send_and_wait(&self, id: InstanceId, event: Event, limit: Duration) -> Result<Instance, Error> {
        self.host().send_and_wait(self.checked(event)?, id.0, limit).await?;
        self.host().record(id.0).await.map(Instance::from)
    }
}
