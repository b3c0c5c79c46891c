//! Do listings slow down as instances pile up, and does an open console slow the flows?
//! `cargo bench --workspace --bench console [-- INSTANCES]`
//!
//! It times requests to two real servers in turn, one with a hundredth of the other's instances. It then times a flow
//! of ten steps on the large store, with and without the polling of three open pages.

mod support;

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rusqlite::Connection;
use serde_json::{Value, json};
use support::{Result, Server, finished, flow, many, median};

const SAMPLES: usize = 100;
const ROUNDS: usize = 7;
/// As in the console's `live.js`.
const PERIOD: Duration = Duration::from_secs(2);
/// How many there are of each rare kind. They are the oldest, so a scan would have to pass all the others.
const RARE: usize = 60;

const LISTINGS: [&str; 17] = [
    "",
    "cursor=200",
    "status=completed",
    "status=pending",
    "status=faulted",
    "priority=low",
    "priority=high",
    "flow=bench/order",
    "flow=bench/rare",
    "flow=bench/order&version=0.9.0",
    "flow=bench/order&status=faulted",
    "flow=bench/order&status=completed&priority=high",
    "key=copy-500",
    "task=nap",
    "label.customer=25",
    "label.region=eu",
    "label.region=eu&status=faulted",
];

/// What each page of the console asks for, on opening or at each refresh.
fn pages(instance: &Value) -> [(&'static str, Vec<String>); 5] {
    let text = |field: &str| instance[field].as_str().unwrap_or_default();
    let parts = ["", "/explanation", "/timeline", "/history", "/input"];
    let parts = parts.map(|part| format!("instances/{}{part}", text("id")));
    let fixed = |paths: &[&str]| paths.iter().map(ToString::to_string).collect();
    [
        ("overview", fixed(&["activity?window=15m", "hosts", "limits", "advice"])),
        ("instances", fixed(&["instances?limit=50", "flows"])),
        ("one instance", parts.into_iter().chain([format!("definitions/{}", text("digest"))]).collect()),
        ("one flow", fixed(&["flows/bench/order", "flows", "instances?limit=10&flow=bench/order@1.0.0"])),
        ("schedules, events", fixed(&["schedules", "events?limit=50"])),
    ]
}

/// Copies the rows of `table` that belong to each template, with new values in some columns.
fn copy(db: &Connection, table: &str, owner: &str, changes: &[(&str, &str)]) -> Result<()> {
    let mut columns = db.prepare("SELECT name FROM pragma_table_info(?1)")?;
    let columns = columns.query_map([table], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()?;
    let value = |column: &String| match changes.iter().find(|change| change.0 == column) {
        _ if column == owner => "c.n".to_owned(),
        Some(change) => change.1.to_owned(),
        None => format!("t.{column}"),
    };
    let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
    let from = format!("copies c CROSS JOIN {table} t ON t.{owner} = c.template");
    Ok(db.execute_batch(&format!("INSERT INTO {table} SELECT {values} FROM {from}"))?)
}

/// Runs a few instances for real, and multiplies them with SQL. One in ten is queued, and no host here can run those.
async fn seed(directory: &Path, count: usize) -> Result<Value> {
    let server = Server::start(directory, &["allow=shell"]).await?;
    let steps: String = (0..10).map(|step| format!("- step{step}: {{ call: persist }}\n")).collect();
    let order =
        flow("order", "- refuse: { if: .bad, raise: { error: { type: 'https://example.com/bad', status: 400 } } }")
            .replace("' }\ndo:", "', metadata: { penstock: { labels: { region: eu } } } }\ndo:");
    let sleeper = flow("sleeper", "- nap: { wait: { days: 1 } }");
    let stranded = flow("stranded", "- it: { run: { shell: { command: 'true' } } }");
    for source in
        [order.replace("1.0.0", "0.9.0"), order, flow("rare", &steps), flow("steps", &steps), stranded, sleeper]
    {
        server.post("/v1/flows", source).await?;
    }
    drop(server);
    let server = Server::start(directory, &[]).await?;
    let start = |flow: &str, priority: &str, bad: bool| json!({ "flow": flow, "priority": priority, "input": { "bad": bad }, "wait": "1m" });
    server.post("/v1/instances/batch", json!({ "starts": vec![json!({ "flow": "bench/sleeper" }); RARE] })).await?;
    let rare =
        [("order", "medium", true), ("order", "high", false), ("order@0.9.0", "low", false), ("rare", "low", false)];
    for (flow, priority, bad) in rare {
        let starts = vec![start(&format!("bench/{flow}"), priority, bad); RARE];
        server.post("/v1/instances/batch", json!({ "starts": starts })).await?;
    }
    server.post("/v1/instances", json!({ "flow": "bench/stranded", "priority": "low" })).await?;
    server.post("/v1/instances", start("bench/order", "low", false)).await?;
    server.post("/v1/instances", start("bench/order", "medium", false)).await?;
    let shown = server.get("/v1/instances?flow=bench/rare&limit=1").await?["instances"][0].take();
    drop(server);

    let db = Connection::open(directory.join("penstock.db"))?;
    let last: i64 = db.query_row("SELECT max(seq) FROM ps_instances", [], |row| row.get(0))?;
    db.execute_batch(&format!(
        "PRAGMA synchronous = off; PRAGMA cache_size = -1000000; BEGIN;
         CREATE TEMP TABLE copies AS
         WITH RECURSIVE numbers (n) AS (SELECT {last} + 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
         SELECT n, {last} - iif(n % 10 = 0, 2, n % 2) AS template FROM numbers"
    ))?;
    copy(&db, "ps_instances", "seq", &[("id", "unhex(printf('%032x', c.n))"), ("key", "'copy-' || c.n")])?;
    copy(&db, "ps_inputs", "instance", &[])?;
    copy(&db, "ps_labels", "instance", &[])?;
    copy(&db, "ps_history", "instance", &[("position", "NULL")])?;
    copy(&db, "ps_queue", "instance", &[("place", "t.place + c.n")])?;
    db.execute_batch("INSERT INTO ps_labels (name, value, instance) SELECT 'customer', n / 20, n FROM copies; COMMIT")?;
    Ok(shown)
}

async fn fetch(server: &Server, paths: &[String]) -> Result<Vec<Value>> {
    try_join_all(paths.iter().map(async |path| server.get(&format!("/v1/{path}")).await)).await
}

async fn compare(title: &str, sides: [(&Server, &[String]); 2]) -> Result<()> {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        for ((server, paths), samples) in sides.iter().zip(&mut samples) {
            let began = Instant::now();
            let replies = fetch(server, paths).await?;
            samples.push(began.elapsed().as_secs_f64() * 1000.0);
            if replies.iter().any(|reply| reply["instances"] == json!([])) {
                return Err(format!("{title} found nothing").into());
            }
        }
    }
    let [small, large] = samples.map(median);
    println!("  {title:<52}{small:>8.2}{large:>8.2}{:>7.2}x", large / small);
    Ok(())
}

/// Steps a second, from the first start to the last end.
async fn throughput(server: &Server, count: usize, polled: &[String]) -> Result<f64> {
    let work = async {
        let (starting, began) = (server.start_many("bench/steps", 0..count)?, Instant::now());
        tokio::task::spawn_blocking(|| finished(starting)).await??;
        for status in ["pending", "running"] {
            let left = format!("/v1/instances?flow=bench/steps&status={status}&limit=1");
            while server.get(&left).await?["instances"] != json!([]) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(10.0 * count as f64 / began.elapsed().as_secs_f64())
    };
    let console = async {
        loop {
            fetch(server, polled).await?;
            tokio::time::sleep(PERIOD).await;
        }
    };
    tokio::select! {
        rate = work => rate,
        failed = console => failed,
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (large, small) = (many().max(1000), (many() / 100).max(1000));
    let directories = [tempfile::tempdir()?, tempfile::tempdir()?];
    let pages = [pages(&seed(directories[0].path(), small).await?), pages(&seed(directories[1].path(), large).await?)];
    let (few, lots) =
        (Server::start(directories[0].path(), &[]).await?, Server::start(directories[1].path(), &[]).await?);

    println!("{:<54}{small:>8}{large:>8}", "Median ms, by stored instances");
    for filter in LISTINGS {
        let paths = [format!("instances?limit=50&{filter}")];
        compare(&format!("list {filter}"), [(&few, &paths), (&lots, &paths)]).await?;
    }
    for (of_few, of_lots) in pages[0].iter().zip(&pages[1]) {
        compare(&format!("page {}", of_few.0), [(&few, &of_few.1), (&lots, &of_lots.1)]).await?;
    }

    let polled: Vec<_> = pages[1].iter().take(3).flat_map(|page| page.1.clone()).collect();
    let mut rates = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        // Each goes first in turn, since the store grows.
        for side in [round % 2, 1 - round % 2] {
            rates[side].push(throughput(&lots, large / 50, if side == 1 { &polled } else { &[] }).await?);
        }
    }
    println!("Steps a second, in {ROUNDS} rounds of {} instances", large / 50);
    println!("  no console:       {:.0?}\n  three open pages: {:.0?}", rates[0], rates[1]);
    let [closed, open] = rates.map(median);
    println!("  medians {closed:.0} and {open:.0}: the console costs {:.1}%", 100.0 * (1.0 - open / closed));
    Ok(())
}
