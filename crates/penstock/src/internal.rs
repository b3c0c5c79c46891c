//! What only the server, the command line and tests need: settings, the console's data, and the plumbing of HTTP.
//! **None of this is stable.**

use std::sync::Arc;
use std::time::Duration;

use penstock_flow::Value;
use penstock_flow::events::envelope::Sender;
pub use penstock_flow::{task_name, undone_task};
pub use penstock_store::{Audience, Event as CheckedEvent, Namespaces, backup, redacted, tls};
use penstock_store::{Listing, Store, Submission};

use crate::actor::sees;
pub use crate::actor::{Actor, acting_as, check_reason, namespaces, sees_all};
pub use crate::advice::{Advice, Adviser, Report};
pub use crate::clock::Clock;
pub use crate::core::metrics::{Counts, Done, Histogram, Usage};
pub use crate::insight::monitor::{LONGEST_WINDOW, Monitor, Point, Reading, Sample};
pub use crate::insight::timeline::{Span, SpanKind};
pub use crate::insight::{COUNT_CAP, Situation, situation, steps, timeline};
pub use crate::net::buffers::{Buffers, Room};
pub use crate::net::content_encoding::{UnpackError, unpack};
pub use crate::net::tls::{client as http_client, trusting as http_builder};
pub use crate::net::trace::is_traceparent;
pub use crate::runtime::HostMode;
pub use crate::settings::{
    Hook, Max, Oidc, Person, Scheme, Settings, check_provider_url, parse_concurrency, var_name, var_value,
};
use crate::store::Location;
pub use crate::store::is_file;
pub use crate::telemetry::{Exporter, FlowCounts, FlowMetrics, Span as TraceSpan};
use crate::{Builder, Deployment, Engine, Error, Event, Instance, InstanceId};

pub fn with_mode(mut builder: Builder, mode: HostMode) -> Builder {
    builder.mode = mode;
    builder
}

/// The engine fires no schedule until [`finish_directory`] is called.
pub fn awaiting_directory(mut builder: Builder) -> Builder {
    builder.awaits_directory = true;
    builder
}

/// As [`Engine::replace`], for a file of a served directory.
pub async fn deploy_from(engine: &Engine, directory: &str, source: &str) -> Result<Deployment, Error> {
    crate::api::flows::deploy(engine.host(), source, Listing::Replace, Some(directory)).await
}

/// Once all of a directory's files are deployed: withdraws the versions that have left it, and gives their names.
pub async fn finish_directory(engine: &Engine, directory: &str, deployed: &[Deployment]) -> Result<Vec<String>, Error> {
    let present = Vec::from_iter(deployed.iter().map(|it| (it.flow.clone(), it.version.clone())));
    let withdrawn = engine.host().withdraw_missing(directory, &present).await?;
    engine.host().may_do_jobs.send_replace(true);
    Ok(withdrawn)
}

pub fn with_exporter(mut builder: Builder, exporter: Option<Arc<dyn Exporter>>) -> Builder {
    builder.exporter = exporter;
    builder
}

pub fn with_clock(mut builder: Builder, clock: Clock) -> Builder {
    builder.clock = clock;
    builder
}

/// A store that is already open, in place of the one that the builder names.
pub fn with_store(mut builder: Builder, store: Arc<dyn Store>) -> Builder {
    builder.store = Location::Open(store);
    builder
}

pub fn store(engine: &Engine) -> &Arc<dyn Store> {
    &engine.host().store
}

/// Removes the schema of an engine that has shut down.
#[cfg(feature = "postgres")]
pub async fn destroy_schema(engine: &Engine, url: &str) -> Result<(), Error> {
    Ok(penstock_store::PostgresStore::open(url, &settings(engine).postgres).await?.destroy().await?)
}

pub fn settings(engine: &Engine) -> &Settings {
    &engine.host().settings
}

/// The keys that may sign a hook's requests, as the host's secrets are now.
pub fn signing_keys(engine: &Engine, hook: &Hook) -> Vec<Vec<u8>> {
    hook.keys(&engine.host().actions.environments.of_settings(hook.namespace.as_ref()))
}

/// One of the host's own, as it is now.
pub fn secret(engine: &Engine, name: &str) -> Option<String> {
    engine.host().actions.environments.of_settings(None).secret(name).map(|secret| secret.to_text())
}

/// The engine's methods that take an instance's id leave this check to whoever takes the id from an actor.
pub async fn check_visible(engine: &Engine, id: InstanceId) -> Result<(), Error> {
    engine.host().check_visible(id.0).await
}

pub fn flow_metrics(engine: &Engine) -> FlowMetrics {
    engine.host().telemetry.flow_metrics()
}

/// Runs a request within the engine's limits, and with its long work off the async threads.
pub async fn paced<T>(engine: &Engine, work: impl Future<Output = T>) -> T {
    engine.host().paced(work).await
}

pub async fn compiled(engine: &Engine, digest: [u8; 32]) -> Result<Arc<penstock_flow::Flow>, Error> {
    let flow = engine.host().flows.by_digest(digest).await?;
    sees(&flow.namespace).then_some(flow).ok_or_else(crate::runtime::catalog::missing)
}

pub fn usage(engine: &Engine) -> Usage {
    engine.host().usage()
}

pub fn counts(engine: &Engine) -> Counts {
    engine.host().counts()
}

/// An event as it came, if it is valid. `raw` is its payload, where the envelope does not give that exactly.
pub fn event(envelope: Value, raw: Option<Vec<u8>>, sender: Sender) -> Result<CheckedEvent, Error> {
    Event::of(envelope, raw).checked(penstock_flow::expr::bounds::Bounds::current(), sender)
}

/// False for a duplicate.
pub async fn submit(
    engine: &Engine,
    event: CheckedEvent,
    to: Option<InstanceId>,
    is_bulk: bool,
) -> Result<bool, Error> {
    Ok(engine.host().submit(Submission { event, to: to.map(|id| id.0) }, is_bulk).await?.is_some())
}

pub async fn send_and_wait(
    engine: &Engine,
    event: CheckedEvent,
    id: InstanceId,
    limit: Duration,
) -> Result<Instance, Error> {
    engine.host().send_and_wait(event, id.0, limit).await?;
    engine.handle(id).instance().await
}
