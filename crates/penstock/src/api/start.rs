//! Starting an instance, and waiting for it.

use std::future::IntoFuture;
use std::pin::Pin;
use std::sync::Arc;
use std::time::SystemTime;

use penstock_flow::Value;
use penstock_flow::events::envelope::Sender;
use penstock_flow::expr::bounds::too_large;
use penstock_store::{Listing, Priority, Status};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::engine::Engine;
use super::event::Event;
use crate::api::instance::{Instance, fault};
use crate::api::json::Json;
use crate::core::admission::Occasion;
use crate::core::ending::Ending;
use crate::error::Error;
use crate::id::InstanceId;
use crate::runtime::catalog::name_of;
use crate::runtime::{Accepted, Host, StartOptions, Target};

impl Engine {
    /// Prepares a start of `namespace/name@version`, or of `namespace/name` at its promoted version.
    /// Awaiting it makes the start.
    pub fn start(&self, flow: &str, input: impl Serialize) -> Start {
        Start::new(self.host().clone(), Target::Named(flow.to_owned()), serde_json::to_vec(&input))
    }

    /// As [`Self::start`], for a flow's file that is not deployed. No other start can name it.
    pub async fn start_source(&self, source: &str, input: impl Serialize) -> Result<Start, Error> {
        let (chosen, ..) = self.host().define(source, Listing::Unlisted, None).await?;
        Ok(Start::new(self.host().clone(), Target::Given(chosen), serde_json::to_vec(&input)))
    }

    /// A way to wait for a stored instance, whoever started it.
    pub fn handle(&self, id: InstanceId) -> Handle {
        Handle::stored(self.host().clone(), id)
    }
}

/// A start that has not been made yet. Awaiting it gives a [`Handle`] once the start is on disk.
#[must_use = "nothing starts until this is awaited"]
pub struct Start {
    host: Arc<Host>,
    target: Target,
    input: Result<Value, Error>,
    options: StartOptions,
}

impl Start {
    fn new(host: Arc<Host>, target: Target, json: serde_json::Result<Vec<u8>>) -> Self {
        let bounds = host.settings.max.bounds;
        let input = json.map_err(|error| error.to_string()).and_then(|json| match &json[..] {
            json if json.len() > bounds.input => Err(format!("it is {}", too_large("input", bounds.input))),
            json => bounds.during(|| Value::from_json(json)).map_err(|error| error.to_string()),
        });
        let input = input.map_err(|error| Error::InvalidRequest(format!("the input cannot be used: {error}")));
        Self { host, target, input, options: StartOptions::default() }
    }

    pub(super) fn of_schedule(host: Arc<Host>, flow: &str, input: Value, occasion: Occasion) -> Self {
        let options = StartOptions { occasion, ..StartOptions::default() };
        Self { host, target: Target::Named(flow.to_owned()), input: Ok(input), options }
    }

    /// Fails now if the start would be refused, as far as that is known without making it.
    pub async fn checked(self) -> Result<Self, Error> {
        let input = self.input?;
        self.host.check_start(&self.target, &input, &self.options).await?;
        Ok(Self { input: Ok(input), ..self })
    }

    /// Makes the start safe to repeat. While an instance of this flow with this key is stored, the same input
    /// gives that instance, and another input gives [`Error::KeyConflict`].
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.options.key = Some(key.into());
        self
    }

    /// Overrides the flow's own level.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.priority = Some(priority);
        self
    }

    /// Overrides the flow's own `fairnessKey`. Instances with different keys take turns, in the queue and at limits.
    pub fn fairness_key(mut self, key: impl Into<String>) -> Self {
        self.options.fairness_key = Some(key.into());
        self
    }

    /// Overrides the flow's own `fairnessWeight`: its key gets this many turns, from 1 to 1,000, for each of a key with 1.
    pub fn fairness_weight(mut self, weight: u16) -> Self {
        self.options.fairness_weight = Some(weight);
        self
    }

    /// The instance is stored now, and waits until this time.
    pub fn at(mut self, time: SystemTime) -> Self {
        if self.options.occasion.scheduled_at().is_some() {
            self.input = Err(Error::InvalidRequest("a triggered run cannot have a time to start at".to_owned()));
        }
        self.options.occasion = Occasion::Later(time.into());
        self
    }

    /// Puts an event in the inbox of the instance, in the same commit that makes that. If the [key](Self::key) is
    /// known, the event goes to its instance, and the input is not used. If that has ended, the start fails with
    /// [`Error::WrongStatus`].
    pub fn event(mut self, event: Event) -> Self {
        match event.checked(self.host.settings.max.bounds, Sender::Caller) {
            Ok(event) => self.options.event = Some(event),
            Err(error) => self.input = Err(error),
        }
        self
    }

    /// Puts it in a W3C trace: its HTTP calls, and its children's, carry these headers. One that is not valid is ignored.
    pub fn trace(mut self, traceparent: &str, tracestate: Option<&str>) -> Self {
        self.options.trace = crate::net::trace::context(traceparent, tracestate);
        self
    }

    /// Runs it at once, outside the queue, or fails with [`Error::Busy`] if no worker is free.
    /// After a wait it continues in the background.
    pub fn foreground(mut self) -> Self {
        self.options.is_foreground = true;
        self
    }

    /// Stores nothing, so it is lost in a crash and only its [`Handle`] knows of it. The flow must not wait,
    /// listen, or use the store.
    pub fn quick(mut self) -> Self {
        self.options.is_quick = true;
        self
    }
}

impl IntoFuture for Start {
    type Output = Result<Handle, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { host, target, input, options } = self;
        Box::pin(async move {
            let accepted = host.start(&target, &input?, &options).await?;
            Ok(Handle { host, accepted, options, ending: None })
        })
    }
}

/// A way to wait for an instance. Dropping it leaves the instance running.
pub struct Handle {
    host: Arc<Host>,
    accepted: Accepted,
    options: StartOptions,
    ending: Option<Ending>,
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handle").field("id", &self.accepted.id).finish_non_exhaustive()
    }
}

impl Handle {
    fn stored(host: Arc<Host>, id: InstanceId) -> Self {
        Self { host, accepted: Accepted { id: id.0, new: None }, options: StartOptions::default(), ending: None }
    }

    /// Whether the instance is a quick run, of which the store knows nothing.
    pub fn is_quick(&self) -> bool {
        self.options.is_quick
    }

    /// The instance's id.
    pub fn id(&self) -> InstanceId {
        InstanceId(self.accepted.id)
    }

    /// Whether its start made the instance. If not, an earlier one stands for the start: by the start's key, or by its
    /// flow's `singleton` or `debounce`.
    pub fn is_new(&self) -> bool {
        self.accepted.new.is_some()
    }

    /// Waits until the instance ends, and reads its output as a Rust type.
    pub async fn output<T: DeserializeOwned>(mut self) -> Result<T, Error> {
        match self.ending().await? {
            Ending::Completed(output) => Json(output).parse(),
            Ending::Faulted(error) => Err(Error::Faulted(fault(&error).into())),
            Ending::Cancelled => Err(Error::Cancelled),
        }
    }

    /// Waits until the instance ends, in any way. It can be given up, by a timeout say, and called again.
    pub async fn wait(&mut self) -> Result<Instance, Error> {
        let ending = self.ending().await?;
        self.ending = self.options.is_quick.then_some(ending);
        self.instance().await
    }

    async fn ending(&mut self) -> Result<Ending, Error> {
        if let Some(new) = &mut self.accepted.new
            && let Some(ending) = &mut new.ending
        {
            self.ending = ending.await.ok();
            new.ending = None;
        }
        match self.ending.take() {
            Some(ending) => Ok(ending),
            None if self.options.is_quick => Err(Error::Closed),
            None => self.host.ending(self.accepted.id).await,
        }
    }

    /// The instance as it now stands.
    pub async fn instance(&self) -> Result<Instance, Error> {
        if let Some(instance) = self.options.is_quick.then(|| self.as_accepted()).flatten() {
            return Ok(instance);
        }
        self.host.record(self.accepted.id).await.map(Instance::from)
    }

    /// The instance as its start made it, without a read of the store. `None` if it is not new, or must wait to be queued.
    pub fn as_accepted(&self) -> Option<Instance> {
        let new = self.accepted.new.as_ref().filter(|new| !new.is_held_back)?;
        let (status, output, error) = match &self.ending {
            Some(Ending::Completed(output)) => (Status::Completed, Some(Json(output.clone())), None),
            Some(Ending::Faulted(error)) => (Status::Faulted, None, Some(fault(error))),
            Some(Ending::Cancelled) => (Status::Cancelled, None, None),
            None => (if new.has_worker { Status::Running } else { Status::Pending }, None, None),
        };
        Some(Instance {
            id: self.id(),
            flow: name_of(&new.chosen.flow),
            version: new.chosen.flow.version.clone(),
            key: self.options.key.clone(),
            status,
            priority: new.priority,
            host: (status == Status::Running).then(|| self.host.name.clone()),
            waiting_for: Vec::new(),
            preemptions: 0,
            output,
            error,
            created_at: new.created_at.into(),
            started_at: new.has_worker.then(|| new.created_at.into()),
            finished_at: status.has_ended().then(|| self.host.clock.now().into()),
            start_at: None,
            scheduled_at: self.options.occasion.scheduled_at().map(Into::into),
            parent: None,
            rerun_of: None,
            migrating_to: None,
            fairness_key: new.tags.fairness_key.clone(),
            labels: new.tags.labels.iter().cloned().collect(),
            is_cancelling: false,
            is_suspending: false,
            digest: new.chosen.digest,
        })
    }
}
