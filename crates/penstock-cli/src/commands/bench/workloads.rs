//! The flows that `bench` runs, and how they are timed.

use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::{Method, header};
use futures_util::future::try_join_all;
use penstock::Role;
use penstock::{Builder, Engine, Priority};
use penstock_server::{Trust, tokens};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::args::Workload;
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::remote::{Credentials, Remote};

const IN_FLIGHT: usize = 64;
const BACKLOG: usize = 2000;

#[derive(Serialize)]
pub struct Measured {
    pub workload: Workload,
    pub flows: usize,
    pub steps_per_second: f64,
    /// Of a flow, from its start to its result.
    pub p50_ms: f64,
    pub p99_ms: f64,
}

/// About 200 bytes, which each step gets and gives back.
#[derive(Serialize, Deserialize)]
struct State {
    count: usize,
    pad: String,
}

#[derive(Deserialize)]
struct Ended {
    output: State,
}

fn flow(name: &str, steps: usize, call: &str) -> String {
    let document = format!("{{ dsl: '1.0.3', namespace: bench, name: {name}, version: '1.0.0' }}");
    format!("document: {document}\ndo: [ steps: {{ for: {{ in: '[range({steps})]' }}, do: [ step: {{ {call} }} ] }} ]")
}

pub fn prepare(builder: Builder) -> Builder {
    builder
        .set("http.allow", "127.0.0.1")
        .function("step", |state: State, _| async move { Ok(State { count: state.count + 1, ..state }) })
        .function("toil", |_: serde_json::Value, _| async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            Ok(())
        })
}

/// Serves on loopback for as long as `helpers` lives, and gives the URL.
async fn serve(engine: &Engine, router: axum::Router, helpers: &mut JoinSet<()>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await.map_err(Failure::failed)?;
    let url = format!("http://{}", listener.local_addr().map_err(Failure::failed)?);
    let max = engine.settings().max.clone();
    let listener = crate::connections::Listener { socket: listener, tls: None };
    helpers.spawn(crate::connections::serve(listener, router, max, std::future::pending::<()>()));
    Ok(url)
}

async fn mock_step(body: Bytes) -> impl axum::response::IntoResponse {
    let state = serde_json::from_slice(&body).map(|state: State| State { count: state.count + 1, ..state });
    ([(header::CONTENT_TYPE, "application/json")], json!(state.ok()).to_string())
}

async fn toil(engine: &Engine) -> std::result::Result<(), penstock::Error> {
    engine.start("bench/bulk", ()).priority(Priority::Low).await?.output().await
}

pub async fn run(engine: &Engine, workload: Workload, span: Duration) -> Result<Measured> {
    if engine.insight().usage().background_workers == 0 {
        return Err(Failure::usage("`bench` needs background workers, and `queue.background_share` leaves none"));
    }
    let (steps, callers) = if matches!(workload, Workload::Steps | Workload::Http) { (10, IN_FLIGHT) } else { (3, 1) };
    let (mut call, mut client, mut helpers) =
        ("call: step, with: { count: '${ .count }', pad: '${ .pad }' }".to_owned(), None, JoinSet::new());
    if workload == Workload::Http {
        let mock = serve(engine, axum::Router::new().fallback(mock_step), &mut helpers).await?;
        call = format!("call: http, with: {{ method: post, endpoint: '{mock}', body: '${{ . }}' }}");
        let url = serve(engine, penstock_server::router(engine.clone(), Trust::Tokens), &mut helpers).await?;
        let secret = tokens::new_secret()?;
        engine.tokens().add("bench", Role::Run, &secret).await?;
        let remote = Remote::new(url.parse().map_err(Failure::failed)?, Credentials::Given(secret), Vec::new(), None)?;
        client = Some(Client::Remote(Box::new(remote)));
    }
    engine.deploy(&flow("timed", steps, &call)).await?;
    if workload == Workload::Priority {
        // They end in time for a profile that pauses none of them so soon.
        engine.deploy(&flow("bulk", 250, "call: toil")).await?;
        for _ in 0..BACKLOG {
            let engine = engine.clone();
            helpers.spawn(async move { while toil(&engine).await.is_ok() {} });
        }
        while engine.insight().usage().background_busy == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    let (level, input) = (
        if workload == Workload::Priority { Priority::High } else { Priority::Medium },
        State { count: 0, pad: "x".repeat(180) },
    );
    let once = async || {
        let output: State = match &client {
            None => engine.start("bench/timed", &input).priority(level).await?.output().await?,
            Some(client) => {
                let start = json!({ "flow": "bench/timed", "input": input, "wait": "1m" });
                client.send::<Ended>(Method::POST, "/v1/instances", &start).await?.1.output
            }
        };
        if output.count == steps { Ok(()) } else { Err(Failure::failed("a flow gave the wrong result")) }
    };
    repeat(callers, span / 5, &once).await?;
    let began = Instant::now();
    let mut times = repeat(callers, span, &once).await?;
    let steps_per_second = (times.len() * steps) as f64 / began.elapsed().as_secs_f64();
    times.sort();
    let [p50_ms, p99_ms] =
        [50, 99].map(|percent| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0);
    Ok(Measured { workload, flows: times.len(), steps_per_second, p50_ms, p99_ms })
}

/// Each caller goes at least once. Gives how long each go took.
async fn repeat(callers: usize, span: Duration, once: &impl AsyncFn() -> Result<()>) -> Result<Vec<Duration>> {
    let until = Instant::now() + span;
    let caller = async |_| {
        let mut times = Vec::new();
        while times.is_empty() || Instant::now() < until {
            let began = Instant::now();
            once().await?;
            times.push(began.elapsed());
        }
        Ok::<_, Failure>(times)
    };
    Ok(try_join_all((0..callers).map(caller)).await?.concat())
}
