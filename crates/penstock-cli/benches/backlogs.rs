//! Does high work wait behind low work of its own kind? `cargo bench --workspace --bench backlogs
//! [-- SIZE sqlite|postgres timers|starts|listeners]`
//!
//! On both stores, it times high timers, event starts and deliveries on a quiet host, and then from the moment that a
//! million low ones come due until the last of those has ended.

mod support;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::copies::Store;
use support::{Result, Server, chosen, flow, many, percentiles};

const QUIET_SAMPLES: usize = 300;
const BATCH: usize = 1000;
/// So many low flows start for each event, so that their starts pile up faster than they are made.
const FLOWS_PER_EVENT: usize = 20;
/// How long it may take to copy one timer and to start a host again. All must be there before they come due.
const COPY_SECONDS: f64 = 0.000_1;

#[derive(Debug, Clone, Copy)]
enum Kind {
    Timers,
    EventStarts,
    Deliveries,
}

fn now() -> f64 {
    jiff::Timestamp::now().as_microsecond() as f64 / 1e6
}

/// A flow that is unloaded whenever it waits, and outputs the time at which it ends.
fn stamping(name: &str, priority: &str, kind: Kind) -> String {
    let on_event = format!("{{ one: {{ with: {{ type: {priority} }} }} }}");
    let (schedule, first) = match kind {
        Kind::Timers => (String::new(), "- nap: { wait: '${ {milliseconds: ((. - now) * 1000 | ceil)} }' }\n".into()),
        Kind::EventStarts => (format!("schedule: {{ on: {on_event} }}\n"), String::new()),
        Kind::Deliveries => (String::new(), format!("- hear: {{ listen: {{ to: {on_event} }} }}\n")),
    };
    let options = format!("metadata: {{ penstock: {{ priority: {priority}, timeToUnload: PT0S }} }}, version:");
    schedule + &flow(name, &format!("{first}- stamp: {{ set: '${{ now }}' }}")).replacen("version:", &options, 1)
}

fn event(kind: &str) -> Value {
    json!({ "specversion": "1.0", "id": uuid::Uuid::now_v7(), "source": "bench", "type": kind })
}

async fn poll(mut is_so: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    while !is_so().await? {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

async fn newest(server: &Server, filter: &str) -> Result<Value> {
    Ok(server.get(&format!("/v1/instances?limit=1&{filter}")).await?["instances"][0].clone())
}

async fn has_low(server: &Server, statuses: &[&str]) -> Result<bool> {
    for status in statuses {
        if !newest(server, &format!("priority=low&status={status}")).await?.is_null() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// How long after its timer or its event one high instance ends.
async fn lateness(server: &Server, kind: Kind) -> Result<Duration> {
    let (before, mut due) = (newest(server, "flow=bench/high").await?["id"].take(), now() + 0.1);
    if !matches!(kind, Kind::EventStarts) {
        server.post("/v1/instances", json!({ "flow": "bench/high", "input": due })).await?;
    }
    if matches!(kind, Kind::Deliveries) {
        poll(async || Ok(newest(server, "flow=bench/high").await?["status"] == "waiting")).await?;
    }
    if !matches!(kind, Kind::Timers) {
        tokio::time::sleep(Duration::from_millis(20)).await;
        due = now();
        server.post("/v1/events", event("high")).await?;
    }
    loop {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let instance = newest(server, "flow=bench/high").await?;
        if let Some(ended) = instance["output"].as_f64().filter(|_| instance["id"] != before) {
            return Ok(Duration::from_secs_f64((ended - due).max(0.0)));
        }
    }
}

/// Returns when the whole backlog is due. Waiting instances are copies of one, made while the server is stopped.
async fn pile_up(
    server: Server,
    restart: impl AsyncFn() -> Result<Server>,
    store: &Store,
    kind: Kind,
) -> Result<Server> {
    if matches!(kind, Kind::EventStarts) {
        for _ in 0..many().div_ceil(BATCH * FLOWS_PER_EVENT) {
            server.post("/v1/events", Value::from_iter((0..BATCH).map(|_| event("low")))).await?;
        }
        return Ok(server);
    }
    let due = now() + 5.0 + many() as f64 * COPY_SECONDS * store.either(0.3, 1.0);
    server.post("/v1/instances", json!({ "flow": "bench/low0", "input": due, "key": "template" })).await?;
    poll(async || Ok(!has_low(&server, &["pending", "running"]).await?)).await?;
    drop(server);
    store.multiply(&["template"], many() + QUIET_SAMPLES)?;
    let server = restart().await?;
    if matches!(kind, Kind::Deliveries) {
        server.post("/v1/events", event("low")).await?;
    } else {
        let left = Duration::try_from_secs_f64(due - now()).map_err(|_| "the timers came due before all were set")?;
        tokio::time::sleep(left).await;
    }
    Ok(server)
}

async fn has_backlog(server: &Server) -> Result<bool> {
    let last = server.get("/v1/events?type=low&limit=1").await?;
    let is_starting = last["events"][0]["starting"].as_array().is_some_and(|flows| !flows.is_empty());
    Ok(is_starting || has_low(server, &["waiting", "pending", "running"]).await?)
}

async fn measure(kind: Kind, is_postgres: bool) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::new(is_postgres, directory.path());
    let start = async || Server::start(directory.path(), &[&format!("store={}", store.location())]).await;
    let server = start().await?;
    server.post("/v1/flows", stamping("high", "high", kind)).await?;
    for number in 0..FLOWS_PER_EVENT {
        server.post("/v1/flows", stamping(&format!("low{number}"), "low", kind)).await?;
    }
    let mut samples = Vec::new();
    for _ in 0..QUIET_SAMPLES {
        samples.push(lateness(&server, kind).await?);
    }
    println!("  {kind:?}, quiet: {}", percentiles(std::mem::take(&mut samples)));

    let server = pile_up(server, start, &store, kind).await?;
    let began = Instant::now();
    while samples.is_empty() || has_backlog(&server).await? {
        samples.push(lateness(&server, kind).await?);
    }
    println!("  {kind:?}, behind {}, which ended in {:.0?}: {}", many(), began.elapsed(), percentiles(samples));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    for store in chosen(["sqlite", "postgres"]) {
        println!("{store}");
        for name in chosen(["timers", "starts", "listeners"]) {
            let kind = match name {
                "timers" => Kind::Timers,
                "starts" => Kind::EventStarts,
                _ => Kind::Deliveries,
            };
            measure(kind, store == "postgres").await?;
        }
    }
    Ok(())
}
