//! How fast do waiting instances move to another version? `cargo bench --workspace --bench versions
//! [-- SIZE sqlite|postgres]`
//!
//! It migrates a tenth of the size and then the whole, each on a fresh server, to a version that renames the task at which
//! they wait and changes its timeout. High instances are timed before and meanwhile.

mod support;

use std::time::{Duration, Instant};

use serde_json::json;
use support::copies::Store;
use support::{Result, Server, chosen, finished, flow, percentiles};

const QUIET_SAMPLES: usize = 300;
const ORDER: &str = "
- note: { set: '${ . }', export: { as: . } }
- approve:
    listen: { to: { one: { with: { type: approved }, correlate: { order: { from: .data, expect: '${ .number }' } } } } }
    timeout: { after: P7D }
- ship: { set: shipped }";

async fn high_latency(server: &Server) -> Result<Duration> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let began = Instant::now();
    server.post("/v1/instances", json!({ "flow": "bench/urgent", "priority": "high", "wait": "30s" })).await?;
    Ok(began.elapsed())
}

async fn count(server: &Server, filter: &str) -> Result<usize> {
    let counted = server.get(&format!("/v1/instances/count?status=waiting&{filter}")).await?;
    Ok(counted["count"].as_u64().ok_or("no count")?.try_into()?)
}

async fn measure(size: usize, is_postgres: bool) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::new(is_postgres, directory.path());
    let location = format!("store={}", store.location());
    let server = Server::start(directory.path(), &[&location, "persistence.time_to_unload=0s"]).await?;
    server.post("/v1/flows", flow("urgent", "- it: { set: done }")).await?;
    server.post("/v1/flows", flow("order", ORDER)).await?;
    finished(server.start_many("bench/order", 0..size)?)?;
    while count(&server, "").await? < size {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    drop(server);

    let server = Server::start(directory.path(), &[&location]).await?;
    let fixed = flow("order", &ORDER.replace("- approve:", "- review:").replace("P7D", "P14D"));
    server.post("/v1/flows", fixed.replacen("1.0.0", "1.1.0", 1)).await?;
    let (mut quiet, mut meanwhile) = (Vec::new(), Vec::new());
    for _ in 0..QUIET_SAMPLES {
        quiet.push(high_latency(&server).await?);
    }
    let (began, before) = (Instant::now(), server.mebibytes("VmHWM")?);
    let request = json!({ "command": "migrate", "filter": { "flow": "bench/order" }, "map": { "approve": "review" } });
    let id = server.post("/v1/operations", request).await?["id"].take();
    let path = format!("/v1/operations/{}?wait=1s", id.as_str().ok_or("no id")?);
    let is_running = async || Result::Ok(server.get(&path).await?["status"] == "running");
    let waiting = async {
        while is_running().await? {}
        Result::Ok(began.elapsed())
    };
    let sampling = async {
        loop {
            meanwhile.push(high_latency(&server).await?);
        }
    };
    let took: Result<Duration> = tokio::select! { took = waiting => took, failure = sampling => failure };
    let (took, peak) = (took?, server.mebibytes("VmHWM")?);
    if count(&server, "version=1.1.0").await? != size {
        return Err("some instances did not move".into());
    }
    println!(
        "  {size} in {took:.1?}: {:.0} a second; memory {before} MiB, then at most {peak}",
        size as f64 / took.as_secs_f64()
    );
    println!("    high, before: {}; meanwhile: {}", percentiles(quiet), percentiles(meanwhile));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let size = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100_000);
    for store in chosen(["sqlite", "postgres"]) {
        println!("{store}");
        for size in [size / 10, size] {
            measure(size, store == "postgres").await?;
        }
    }
    Ok(())
}
