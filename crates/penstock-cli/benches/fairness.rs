//! Do fairness keys and limits hold at scale? `cargo bench --workspace --bench fairness [-- CASE… COUNT]`

mod support;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock_store::Line;
use penstock_testing::Postgres;
use serde_json::json;
use support::{Result, Server, chosen, claims, finished, flow, many, percentiles};

const BACKLOG: usize = 100_000;
const WAITERS: usize = 10_000;
const RATE: usize = 50;

type Calls = Arc<Mutex<Vec<(Instant, String)>>>;

/// Writes down the path of each call, and answers after 20 ms. Gives a call of it, with this expression as the path.
async fn mock(path: &str) -> Result<(String, Calls)> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (address, calls) = (listener.local_addr()?, Calls::default());
    let seen = calls.clone();
    let note = async move |uri: axum::http::Uri| {
        _ = seen.lock().map(|mut seen| seen.push((Instant::now(), uri.path().to_owned())));
        tokio::time::sleep(Duration::from_millis(20)).await;
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(note)).into_future());
    Ok((format!(r#"call: http, with: {{ method: get, endpoint: '${{ "http://{address}/\({path})" }}' }}"#), calls))
}

fn seen(calls: &Calls) -> Vec<(Instant, String)> {
    calls.lock().map(|calls| calls.clone()).unwrap_or_default()
}

fn keyed(key: &str, tasks: &str) -> String {
    flow("it", tasks).replacen(
        "version:",
        &format!("metadata: {{ penstock: {{ fairnessKey: '{key}' }} }}, version:"),
        1,
    )
}

/// Starts some behind a backlog, and tells how many calls came from then until the last of theirs.
async fn overtake(server: &Server, calls: &Calls, priority: &str, count: usize) -> Result<usize> {
    let start = json!({ "flow": "bench/it", "priority": priority, "input": { "who": "late" }, "wait": "10m" });
    let asked = Instant::now();
    server.post("/v1/instances/batch", json!({ "starts": vec![start; count] })).await?;
    let since = Vec::from_iter(seen(calls).into_iter().filter(|call| call.0 >= asked));
    Ok(since.iter().rposition(|call| call.1 == "/late").ok_or("none was called")? + 1)
}

async fn tenants(directory: &Path) -> Result<()> {
    let (server, (call, calls)) = (Server::start(directory, &["queue.workers=8"]).await?, mock(".who").await?);
    server.post("/v1/flows", keyed(r#"${ .who // "big" }"#, &format!("- it: {{ {call} }}"))).await?;
    finished(server.start_many("bench/it", 0..BACKLOG + 5000)?)?;
    let queued = server.get("/v1/queue").await?["deepest"][0]["count"].take();
    println!(
        "Behind {queued} of one key, another's 10 began within {} starts",
        overtake(&server, &calls, "low", 10).await?
    );
    Ok(())
}

async fn waiters(directory: &Path) -> Result<()> {
    let (server, (call, calls)) = (Server::start(directory, &["limits.api.concurrency=1"]).await?, mock(".who").await?);
    server
        .post("/v1/flows", flow("it", &format!("- it: {{ metadata: {{ penstock: {{ limit: api }} }}, {call} }}")))
        .await?;
    finished(server.start_many("bench/it", 0..WAITERS + 2000)?)?;
    while server.get("/v1/queue").await?["levels"][2]["queued"].as_u64() > Some(1) {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let mut places = Vec::new();
    for _ in 0..20 {
        places.push(overtake(&server, &calls, "high", 1).await?);
    }
    let waiting = server.get("/v1/limits").await?["limits"][0]["waiting"]["low"].take();
    println!("Behind {waiting} low waiters, high ones got these permits: {places:?}");
    Ok(())
}

async fn rate(directory: &Path) -> Result<()> {
    let (database, (call, calls)) = (Postgres::shared().database(), mock(".number").await?);
    let (store, limit) = (format!("store={}", database.url()), format!("limits.api.rate={RATE}/s"));
    let mut hosts = Vec::new();
    for _ in 0..3 {
        hosts.push(Server::start(directory, &[&store, &limit]).await?);
    }
    hosts[0]
        .post("/v1/flows", flow("it", &format!("- it: {{ metadata: {{ penstock: {{ limit: api }} }}, {call} }}")))
        .await?;
    finished(hosts[0].start_many("bench/it", 0..RATE * 60)?)?;
    for phase in ["three hosts", "after a kill", "after another"] {
        let from = Instant::now();
        tokio::time::sleep(Duration::from_secs(10)).await;
        let count = seen(&calls).iter().filter(|call| call.0 >= from).count();
        println!("At {RATE}/s, {phase}: {:.1} a second", count as f64 / from.elapsed().as_secs_f64());
        drop(hosts.remove(0));
    }
    let calls = seen(&calls);
    let in_a_second = |from: usize| calls[from..].partition_point(|it| it.0 < calls[from].0 + Duration::from_secs(1));
    println!("  the most in any second: {}", (0..calls.len()).map(in_a_second).max().unwrap_or(0));
    Ok(())
}

/// Uses many keys of one limit, each once, and tells what they cost afterwards.
async fn keys(directory: &Path) -> Result<()> {
    let rules = ["limits.api.concurrency=1", "limits.api.rate=10/s", "persistence.on_completion=delete"];
    let server = Server::start(directory, &rules).await?;
    let task = "- it: { metadata: { penstock: { limit: { name: api, key: '${ .number }' } } }, set: {} }";
    server.post("/v1/flows", flow("it", task)).await?;
    let store = rusqlite::Connection::open(directory.join("penstock.db"))?;
    let rows = |table| store.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, usize>(0));
    let mut used = 0;
    for count in [many() / 1000, many()] {
        let began = Instant::now();
        finished(server.start_many("bench/it", used..count)?)?;
        while rows("ps_instances")? > 0 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let (rate, mut samples) = ((count - used) as f64 / began.elapsed().as_secs_f64(), Vec::new());
        for number in 0..200 {
            let asked = Instant::now();
            let start = json!({ "flow": "bench/it", "input": { "number": format!("{count} {number}") }, "wait": "1m" });
            server.post("/v1/instances", start).await?;
            samples.push(asked.elapsed());
        }
        tokio::time::sleep(Duration::from_secs(6)).await;
        let (left, memory) = (rows("ps_limit_keys")? + rows("ps_permits")?, server.mebibytes("VmRSS")?);
        println!("After {count} keys, at {rate:.0} a second: {left} rows are left, and the host has {memory} MiB");
        println!("  a run with a new key: {}", percentiles(samples));
        used = count;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    for case in chosen(["tenants", "waiters", "rate", "keys", "claims"]) {
        let directory = tempfile::tempdir()?;
        match case {
            "tenants" => tenants(directory.path()).await?,
            "waiters" => waiters(directory.path()).await?,
            "rate" => rate(directory.path()).await?,
            "keys" => keys(directory.path()).await?,
            _ => claims_among_keys().await?,
        }
    }
    Ok(())
}

async fn claims_among_keys() -> Result<()> {
    for (title, key) in [("one key", "same"), ("a key each", "${ .number }")] {
        let directory = tempfile::tempdir()?;
        let server = Server::start(directory.path(), &["queue.workers=0"]).await?;
        server.post("/v1/flows", keyed(key, "- it: { set: {} }")).await?;
        finished(server.start_many("bench/it", 0..BACKLOG)?)?;
        drop(server);
        println!(
            "A claim among {BACKLOG}, {title}: {}",
            claims(&directory.path().join("penstock.db"), Line::Keyed).await?
        );
    }
    Ok(())
}
