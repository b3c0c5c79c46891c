//! Does a long queue cost urgent work anything? `cargo bench --workspace --bench queue`
//!
//! It times high instances through a real server, from the start to the result, with a thousand low ones queued,
//! while a million are being started, and with the million queued. It then times claims on the store itself.

mod support;

use std::time::{Duration, Instant};

use penstock_store::Line;
use serde_json::json;
use support::{Result, Server, claims, finished, flow, many, percentiles};

const FEW: usize = 1000;
const SAMPLES: usize = 500;

/// Answers after the number of milliseconds in the path.
async fn mock() -> Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let delay = async |axum::extract::Path(ms)| tokio::time::sleep(Duration::from_millis(ms)).await;
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/{ms}", axum::routing::get(delay))).into_future());
    Ok(url)
}

async fn urgent(server: &Server, number: usize) -> Result<Duration> {
    // Uneven gaps, so that it does not fall into step with the bulk work.
    tokio::time::sleep(Duration::from_millis(2 + number as u64 * 7 % 17)).await;
    let began = Instant::now();
    let instance =
        server.post("/v1/instances", json!({ "flow": "bench/urgent", "priority": "high", "wait": "1m" })).await?;
    if instance["status"] == "completed" { Ok(began.elapsed()) } else { Err(instance.to_string().into()) }
}

async fn queued(server: &Server) -> Result<usize> {
    Ok(server.get("/v1/queue").await?["levels"][2]["queued"].as_u64().ok_or("no count")? as usize)
}

async fn latency(title: &str, settings: &[&str], bulk: &str, high: &str) -> Result<()> {
    println!("{title}");
    let directory = tempfile::tempdir()?;
    let server = Server::start(directory.path(), settings).await?;
    server.post("/v1/flows", flow("bulk", bulk)).await?;
    server.post("/v1/flows", flow("urgent", high)).await?;

    let mut samples = Vec::new();
    for number in 0..SAMPLES {
        if number % 25 == 0 {
            finished(server.start_many("bench/bulk", queued(&server).await?..FEW + 120)?)?;
        }
        samples.push(urgent(&server, number).await?);
    }
    println!("  {} queued: {}", queued(&server).await?, percentiles(std::mem::take(&mut samples)));

    let (mut starting, began) = (server.start_many("bench/bulk", 0..many())?, Instant::now());
    while starting.try_wait()?.is_none() {
        let sample = urgent(&server, samples.len()).await?;
        // The command first checks its file, and those samples would flatter.
        let newest = server.get("/v1/instances?limit=1&flow=bench/bulk").await?;
        let age = jiff::Timestamp::now()
            .duration_since(newest["instances"][0]["created_at"].as_str().ok_or("no time")?.parse()?);
        samples.extend((age.as_millis() < 500 && began.elapsed().as_millis() > 500).then_some(sample));
    }
    finished(starting)?;
    let rate = many() as f64 / began.elapsed().as_secs_f64();
    println!("  while starting {} at {rate:.0} a second: {}", many(), percentiles(std::mem::take(&mut samples)));

    for number in 0..SAMPLES {
        samples.push(urgent(&server, number).await?);
    }
    println!("  {} queued: {}", queued(&server).await?, percentiles(samples));
    println!("  peak RSS of the host: {} MiB", server.mebibytes("VmHWM")?);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let mock = mock().await?;
    let call = |ms: u64| format!("- it: {{ call: http, with: {{ method: get, endpoint: '{mock}/{ms}' }} }}");
    let tight = ["queue.workers=8", "queue.high_reserve=0", "queue.high_borrow=0"];
    latency("4 background workers, no reserve; every flow is a call of 20 ms", &tight, &call(20), &call(20)).await?;
    latency(
        "Defaults; a low flow is a call of 2 s, a high one does nothing",
        &[],
        &call(2000),
        "- it: { set: { a: 1 } }",
    )
    .await?;

    println!("A claim, with its commit");
    for count in [FEW, many()] {
        let directory = tempfile::tempdir()?;
        let server = Server::start(directory.path(), &["queue.workers=0"]).await?;
        server.post("/v1/flows", flow("bulk", &call(0))).await?;
        finished(server.start_many("bench/bulk", 0..count)?)?;
        drop(server);
        println!("  {count} queued: {}", claims(&directory.path().join("penstock.db"), Line::New).await?);
    }
    Ok(())
}
