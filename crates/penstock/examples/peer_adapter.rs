//! Lets a benchmark harness drive Penstock beside other engines, on the public API and with default durability.
//!
//! It reads one JSON request per line of stdin, serves them concurrently, and answers on stdout in any order.
//! Its store is in `PEER_DATA`. `PEER_SLOTS`, unless it is 0, is the number of background workers, with no reserve.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use penstock::{BoxError, Engine, Event, InstanceId, Priority, Query, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FLOW: &str = r#"
document: { dsl: '1.0.3', namespace: bench, name: flow, version: '1.0.0' }
do:
  - park:
      if: .wait
      listen: { to: { one: { with: { type: bench.wake } } } }
      output: { as: '.[0] as $value | $input | .state.count += $value' }
  - nap:
      if: .sleep_ms > 0
      do:
        - before: { set: '${ .began = now }' }
        - sleep: { wait: '${ { milliseconds: .sleep_ms } }' }
        - after: { set: '${ .state.slept_ms = (now - .began) * 1000 }' }
  - steps:
      for: { in: '[range(.steps) as $_ | .step_ms]', each: ms }
      do:
        - step:
            call: step
            with: { state: '${ .state }', ms: '${ $ms }' }
output: { as: .state }
"#;

#[derive(Deserialize)]
struct Request {
    id: u64,
    op: String,
    flow: Option<Flow>,
}

#[derive(Serialize, Deserialize)]
struct Flow {
    #[serde(skip_serializing)]
    key: String,
    #[serde(skip_serializing)]
    priority: Option<Priority>,
    wait: bool,
    state: State,
    steps: u32,
    step_ms: u64,
    sleep_ms: u64,
}

#[derive(Serialize, Deserialize)]
struct State {
    count: u64,
    pad: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    slept_ms: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    state: State,
    #[serde(skip_serializing)]
    ms: u64,
}

#[derive(Default)]
struct Bench {
    is_open: watch::Sender<bool>,
    steps: AtomicU64,
    running: AtomicU64,
    peak: AtomicU64,
    started: Mutex<HashMap<String, InstanceId>>,
    has_waiters: AtomicBool,
}

impl Bench {
    async fn step(&self, mut step: Step) -> Result<Step, BoxError> {
        self.peak.fetch_max(self.running.fetch_add(1, Relaxed) + 1, Relaxed);
        if step.ms > 0 {
            self.is_open.subscribe().wait_for(|is_open| *is_open).await?;
            // tokio's timer would round the step up by a millisecond or two.
            tokio::task::spawn_blocking(move || std::thread::sleep(Duration::from_millis(step.ms))).await?;
        }
        self.running.fetch_sub(1, Relaxed);
        self.steps.fetch_add(1, Relaxed);
        step.state.count += 1;
        Ok(step)
    }

    async fn serve(&self, engine: &Engine, op: &str, flow: Option<Flow>) -> Result<Value, BoxError> {
        let start = |flow: &Flow| {
            engine.start("bench/flow", flow).key(&flow.key).priority(flow.priority.unwrap_or(Priority::Medium))
        };
        let started = |flow: &Flow| self.started.lock().remove(&flow.key).ok_or("no such flow was started");
        Ok(match (op, flow) {
            ("open", _) => json!(self.is_open.send_replace(true)),
            ("stats", _) => {
                let parked = if self.has_waiters.load(Relaxed) { count_waiting(engine).await? } else { 0 };
                json!({ "steps": self.steps.load(Relaxed), "peak": self.peak.load(Relaxed), "parked": parked })
            }
            ("run", Some(flow)) => start(&flow).await?.output().await?,
            ("start", Some(flow)) => {
                let id = start(&flow).await?.id();
                self.has_waiters.fetch_or(flow.wait, Relaxed);
                self.started.lock().insert(flow.key, id);
                Value::Null
            }
            ("result", Some(flow)) => engine.handle(started(&flow)?).output().await?,
            ("wake", Some(flow)) => {
                let id = started(&flow)?;
                engine.send(id, Event::new("bench.wake", 7)).await?;
                engine.handle(id).output().await?
            }
            _ => return Err(format!("`{op}` is not supported").into()),
        })
    }
}

async fn count_waiting(engine: &Engine) -> Result<usize, BoxError> {
    let (mut query, mut count) = (Query::default(), 0);
    (query.status, query.limit) = (Some(Status::Waiting), Some(1000));
    loop {
        let page = engine.instances(query.clone()).await?;
        (count, query.cursor) = (count + page.items.len(), page.next_cursor);
        if query.cursor.is_none() {
            return Ok(count);
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let bench = Arc::new(Bench::default());
    let file = PathBuf::from(std::env::var("PEER_DATA")?).join("penstock.db");
    let store = std::env::var_os("DATABASE_URL").map_or(file, PathBuf::from);
    let stepping = bench.clone();
    let mut builder = Engine::builder(store).function("step", move |step, _| {
        let bench = stepping.clone();
        async move { bench.step(step).await }
    });
    if let Some(slots) = std::env::var("PEER_SLOTS").ok().filter(|slots| slots != "0") {
        builder = builder.set("queue.workers", slots).set("queue.background_share", 1).set("queue.high_reserve", 0);
    }
    let engine = builder.open().await?;
    engine.deploy(FLOW).await?;

    let (replies, mut outgoing) = mpsc::unbounded_channel::<Value>();
    std::thread::spawn(move || {
        let mut stdout = BufWriter::new(std::io::stdout().lock());
        while let Some(reply) = outgoing.blocking_recv() {
            writeln!(stdout, "{reply}")?;
            if outgoing.is_empty() {
                stdout.flush()?;
            }
        }
        Ok::<(), std::io::Error>(())
    });
    let reading = tokio::task::spawn_blocking(move || {
        for line in std::io::stdin().lines() {
            let Request { id, op, flow } = serde_json::from_str(&line?)?;
            let (bench, engine, replies) = (bench.clone(), engine.clone(), replies.clone());
            tokio::spawn(async move {
                replies.send(match bench.serve(&engine, &op, flow).await {
                    Ok(value) => json!({ "id": id, "value": value }),
                    Err(error) => json!({ "id": id, "error": error.to_string() }),
                })
            });
        }
        Ok(())
    });
    reading.await?
}
