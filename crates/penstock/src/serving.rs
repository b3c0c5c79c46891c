//! What a program needs to serve an engine to callers that it does not trust.

use std::sync::Arc;
use std::time::Duration;

use penstock_flow::Value;
use penstock_flow::events::envelope::Sender;
use penstock_flow::expr::bounds::Bounds;
use penstock_store::{Audience, Namespaces, Store, Submission};

use crate::api::engine::Engine;
use crate::api::event::Event;
use crate::api::instance::Instance;
use crate::error::Error;
use crate::id::InstanceId;
use crate::settings::{Hook, Settings};

/// An event that has come over the network, and has been found valid. So a batch can be checked before any of it is stored.
pub struct CheckedEvent(penstock_store::Event);

impl CheckedEvent {
    /// `raw` is its payload, where the envelope does not give that exactly. Call it within [`Serving::paced`].
    pub fn new(envelope: Value, raw: Option<Vec<u8>>) -> Result<Self, Error> {
        Event::of(envelope, raw).checked(Bounds::current(), Sender::Caller).map(Self)
    }

    /// As [`Self::new`], for an event that reaches only the flows of its hook's team.
    pub fn of_hook(hook: &Hook, envelope: Value, raw: Option<Vec<u8>>) -> Result<Self, Error> {
        let event = Event::of(envelope, raw).checked(Bounds::current(), Sender::Hook)?;
        let audience = hook.namespace.clone().map_or(Audience::Unconfined(Namespaces::none()), Audience::Only);
        Ok(Self(penstock_store::Event { audience, ..event }))
    }

    /// Its `id`.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Its `source`.
    pub fn source(&self) -> &str {
        &self.0.source
    }
}

/// [`Engine::serving`] gives it.
pub struct Serving<'a>(&'a Engine);

impl Engine {
    /// Its settings, as they were when it opened.
    pub fn settings(&self) -> &Settings {
        &self.host().settings
    }

    /// What a server needs beside the rest of the API.
    pub fn serving(&self) -> Serving<'_> {
        Serving(self)
    }

    /// For tests, which look at what is stored.
    #[doc(hidden)]
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.host().store
    }
}

impl Serving<'_> {
    /// Runs a request within the engine's limits, and with its long work off the async threads.
    pub async fn paced<T>(self, request: impl Future<Output = T>) -> T {
        self.0.host().paced(request).await
    }

    /// The engine's methods that take an instance's id leave this check to whoever takes the id from an actor.
    pub async fn check_visible(self, id: InstanceId) -> Result<(), Error> {
        self.0.host().check_visible(id.0).await
    }

    /// The keys that may sign a hook's requests, as the host's secrets are now.
    pub fn signing_keys(self, hook: &Hook) -> Vec<Vec<u8>> {
        hook.keys(&self.0.host().actions.environments.of_settings(hook.namespace.as_ref()))
    }

    /// The secret that `oidc.client_secret` names, as it is now.
    pub fn oidc_client_secret(self) -> Option<String> {
        let name = self.0.settings().oidc.as_ref()?.client_secret.as_deref()?;
        self.0.host().actions.environments.of_settings(None).secret(name).map(|secret| secret.to_text())
    }

    /// Publishes an event, or sends it to one instance. False for a duplicate. One that came in bulk waits behind the others.
    pub async fn submit(self, event: CheckedEvent, to: Option<InstanceId>, is_bulk: bool) -> Result<bool, Error> {
        Ok(self.0.host().submit(Submission { event: event.0, to: to.map(|id| id.0) }, is_bulk).await?.is_some())
    }

    /// As [`Engine::send_and_wait`].
    pub async fn send_and_wait(self, id: InstanceId, event: CheckedEvent, limit: Duration) -> Result<Instance, Error> {
        self.0.host().send_and_wait(event.0, id.0, limit).await?;
        self.0.handle(id).instance().await
    }
}
