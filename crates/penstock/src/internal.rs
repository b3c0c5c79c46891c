//! What the server and the command line need beyond the public API. **None of this is stable.**

use std::sync::Arc;
use std::time::Duration;

use penstock_flow::Value;
use penstock_flow::envelope::Sender;
pub use penstock_store::{
    Backlog, Event as StoredEvent, EventFilter, EventRecord, LimitRecord, Rate, Role, Rule, RuleChange, ScheduleRecord,
    Token, backup, redacted,
};
use penstock_store::{Definition, Listing, Overview, Store};

pub use crate::advice::{Advice, Adviser, Report};
pub use crate::buffers::{Buffers, Room};
pub use crate::clock::Clock;
pub use crate::content_encoding::{UnpackError, unpack};
pub use crate::flows::Listed;
use crate::host::Target;
pub use crate::host::{Counts, Done, Histogram, HostMode, Usage};
pub use crate::insight::monitor::{LONGEST_WINDOW, Monitor, Point, Reading, Sample};
pub use crate::insight::timeline::{Span, SpanKind};
pub use crate::insight::{COUNT_CAP, Situation, situation, timeline};
pub use crate::instance::task_name;
pub use crate::query::{page, page_limit};
pub use crate::settings::{Hook, Max, Scheme, Settings, format_rate, parse_concurrency, parse_rate, var_value};
use crate::store::Location;
pub use crate::store::is_file;
pub use crate::tls::client as http_client;
pub use crate::trace::is_traceparent;
use crate::{Builder, Engine, Error, Event, Handle, Instance, InstanceId, Start};

pub fn with_mode(mut builder: Builder, mode: HostMode) -> Builder {
    builder.mode = mode;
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

/// One of the host's secrets, as text.
pub fn secret(engine: &Engine, name: &str) -> Option<String> {
    engine.host().actions.environment.secret(name).map(Value::to_text)
}

/// Runs a request within the engine's limits, and with its long work off the async threads.
pub async fn paced<T>(engine: &Engine, work: impl Future<Output = T>) -> T {
    engine.host().paced(work).await
}

pub fn readiness(engine: &Engine) -> Result<(), Error> {
    engine.host().readiness()
}

pub fn start_named(engine: &Engine, flow: &str, input: &str) -> Start {
    Start::new(engine.host().clone(), Target::Named(flow.to_owned()), Ok(input))
}

/// Refuses now what the start would be refused for, as far as that is known without making it.
pub async fn checked(start: Start) -> Result<Start, Error> {
    start.checked().await
}

pub fn is_quick(handle: &Handle) -> bool {
    handle.is_quick()
}

/// A start of a flow that is not deployed, and that no other start can name.
pub async fn start_unlisted(engine: &Engine, source: &str, input: &str) -> Result<Start, Error> {
    let (chosen, _) = engine.define(source, Listing::Unlisted).await?;
    Ok(Start::new(engine.host().clone(), Target::Given(chosen), Ok(input)))
}

/// Without a read, if its start made it.
pub async fn as_started(handle: &Handle) -> Result<Instance, Error> {
    match handle.as_accepted() {
        Some(instance) => Ok(instance),
        None => handle.instance().await,
    }
}

pub async fn current(handle: &Handle) -> Result<Instance, Error> {
    handle.instance().await
}

/// Identifies the content of an instance's flow.
pub fn definition(instance: &Instance) -> [u8; 32] {
    instance.definition
}

/// Every deployed version, by flow and then from the lowest.
pub async fn flows(engine: &Engine) -> Result<Vec<Listed>, Error> {
    Ok(engine.host().flows.list(None).await?.0)
}

/// The versions of one flow, and the version that `reference` means.
pub async fn flow(engine: &Engine, reference: &str) -> Result<(Vec<Listed>, Listed, Definition), Error> {
    let flows = &engine.host().flows;
    let (versions, found, _) = flows.find(reference).await?;
    let definition = flows.definition(found.digest).await?;
    Ok((versions, found, definition))
}

pub async fn compiled(engine: &Engine, digest: [u8; 32]) -> Result<Arc<penstock_flow::Flow>, Error> {
    engine.host().flows.by_digest(digest).await
}

pub async fn input(engine: &Engine, id: InstanceId) -> Result<String, Error> {
    engine.host().store.input(id.0).await?.ok_or(Error::InstanceNotFound(id))
}

pub async fn overview(engine: &Engine) -> Result<Overview, Error> {
    engine.host().overview().await
}

pub async fn limits(engine: &Engine) -> Result<Vec<LimitRecord>, Error> {
    engine.host().limits(true).await
}

/// Makes the limit if there is none.
pub async fn set_limit(engine: &Engine, name: &str, change: RuleChange) -> Result<(), Error> {
    engine.host().set_limit(name, change).await
}

pub async fn pause_limit(engine: &Engine, name: &str, is_paused: bool) -> Result<(), Error> {
    engine.host().pause_limit(name, is_paused).await
}

pub async fn pause_schedule(engine: &Engine, flow: &str, is_paused: bool) -> Result<(), Error> {
    engine.host().pause_schedule(flow, is_paused).await
}

pub fn usage(engine: &Engine) -> Usage {
    engine.host().usage()
}

pub fn counts(engine: &Engine) -> Counts {
    engine.host().counts()
}

/// An event as it came, if it is valid. `raw` is its payload, where the envelope does not give that exactly.
pub fn event(envelope: Value, raw: Option<Vec<u8>>, sender: Sender) -> Result<StoredEvent, Error> {
    Event::of(envelope, raw).checked(penstock_flow::bounds::Bounds::current(), sender)
}

/// False for a duplicate.
pub async fn submission(
    engine: &Engine,
    event: StoredEvent,
    to: Option<InstanceId>,
    is_bulk: bool,
) -> Result<bool, Error> {
    Ok(engine.host().submit(penstock_store::Submission { event, to: to.map(|id| id.0) }, is_bulk).await?.is_some())
}

pub async fn visit(engine: &Engine, event: StoredEvent, id: InstanceId, limit: Duration) -> Result<Instance, Error> {
    engine.host().visit(event, id.0, limit).await?;
    engine.handle(id).instance().await
}
