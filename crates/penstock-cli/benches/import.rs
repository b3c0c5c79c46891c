//! Does a large import cost only its size? `cargo bench --workspace --bench import`
//!
//! It runs examples/import.yaml against a mock, at two sizes. Then it runs the larger on a single worker, with high
//! flows overtaking it and a SIGKILL halfway.

mod support;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::extract::Query;
use axum::routing::{get, put};
use serde_json::json;
use support::{Result, Server, flow, percentiles};

/// Gives its URL, and how many rows it has been sent.
async fn mock(rows: usize) -> Result<(String, Arc<AtomicUsize>)> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (url, written) = (format!("http://{}", listener.local_addr()?), Arc::new(AtomicUsize::new(0)));
    let page = async move |Query(query): Query<HashMap<String, usize>>| {
        let from = query.get("cursor").copied().unwrap_or(0);
        let page = Vec::from_iter((from..from + 1000).map(|id| json!({ "id": id, "name": format!("{id:080}") })));
        axum::Json(json!({ "rows": page, "next": (from + 1000 < rows).then_some(from + 1000) }))
    };
    let counter = written.clone();
    let write = async move |_: axum::body::Bytes| _ = counter.fetch_add(1, Relaxed);
    let router = axum::Router::new().route("/rows", get(page)).route("/rows/{id}", put(write));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok((url, written))
}

async fn import(rows: usize, is_disturbed: bool) -> Result<()> {
    let ((url, written), directory) = (mock(rows).await?, tempfile::tempdir()?);
    let (source, catalog) = (format!("vars.sourceUrl={url}"), format!("vars.catalogUrl={url}"));
    let settings = [source.as_str(), &catalog, if is_disturbed { "queue.workers=2" } else { "queue.workers=256" }];
    let mut server = Server::start(directory.path(), &settings).await?;
    server.post("/v1/flows", include_str!("../../../examples/import.yaml")).await?;
    server.post("/v1/flows", flow("urgent", "- it: { set: { a: 1 } }")).await?;
    let (began, mut samples, mut is_killed) = (Instant::now(), Vec::new(), false);
    let started = server.post("/v1/instances", json!({ "flow": "examples/import" })).await?;
    while is_disturbed && written.load(Relaxed) < rows {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let asked = Instant::now();
        server.post("/v1/instances", json!({ "flow": "bench/urgent", "priority": "high", "wait": "10m" })).await?;
        samples.push(asked.elapsed());
        if !is_killed && written.load(Relaxed) >= rows / 2 {
            drop(server);
            (server, is_killed) = (Server::start(directory.path(), &settings).await?, true);
        }
    }
    let ended = server.get(&format!("/v1/instances/{}?wait=1h", started["id"].as_str().ok_or("no id")?)).await?;
    if ended["output"]["imported"] != rows {
        return Err(ended.to_string().into());
    }
    let (took, repeats, memory) = (began.elapsed(), written.load(Relaxed) - rows, server.mebibytes("VmHWM")?);
    println!("{rows} rows: {took:.1?}, peak RSS {memory} MiB, {repeats} rows written twice");
    if is_disturbed {
        println!("  killed halfway, and paused {} times; high flows: {}", ended["preemptions"], percentiles(samples));
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    import(20_000, false).await?;
    import(200_000, false).await?;
    import(200_000, true).await
}
