//! Do listings slow down as instances pile up, and does an open console slow the flows?
//! `cargo bench --workspace --bench console [-- INSTANCES]`
//!
//! On each kind of store, it times requests to two real servers in turn, one with a hundredth of the other's instances.
//! It then times a flow of ten steps on the large SQLite store, with and without the polling of three open pages.

mod support;

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use support::copies::Store;
use support::{Result, Server, finished, flow, many, median};

const SAMPLES: usize = 100;
const ROUNDS: usize = 7;
/// As in the console's `live.js`.
const PERIOD: Duration = Duration::from_secs(2);
/// How many there are of each rare kind. They are the oldest, so a scan would have to pass all the others.
const RARE: usize = 60;

const LISTINGS: [&str; 23] = [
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
    "task=doze",
    "task=late/doze",
    "task=refuse&status=faulted",
    "task=nap&label.region=eu",
    "label.customer=25",
    "label.region=eu",
    "label.region=eu&status=faulted",
    "label.region=eu&label.customer=25",
    "label.region=eu&label.tier=gold",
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

/// Runs a few instances for real, and multiplies them. Of ten, one is queued for something that no host here can run, and
/// three wait at a timer. Gives a server on the result, and one of its instances.
async fn seed(directory: &Path, store: &Store, count: usize) -> Result<(Server, Value)> {
    let location = format!("store={}", store.location());
    let server = Server::start(directory, &[&location, "allow=shell"]).await?;
    let steps: String = (0..10).map(|step| format!("- step{step}: {{ call: persist }}\n")).collect();
    let labelled = |name, tasks, labels| {
        let settings = format!("{{ penstock: {{ timeToUnload: PT0S, labels: {{ {labels} }} }} }}");
        flow(name, tasks).replace("' }\ndo:", &format!("', metadata: {settings} }}\ndo:"))
    };
    let refuse = "- refuse: { if: .bad, raise: { error: { type: 'https://example.com/bad', status: 400 } } }";
    let order = labelled("order", refuse, "region: eu");
    let sleeper =
        labelled("sleeper", "- nap: { wait: P1D }\n- late: { do: [doze: { wait: P1D }] }", "region: eu, tier: gold");
    let sleeper = sleeper.replace("nap: {", "nap: { if: .naps,");
    let dozer = labelled("dozer", "- early: { do: [doze: { wait: P1D }] }", "region: eu");
    let stranded = flow("stranded", "- it: { run: { shell: { command: 'true' } } }");
    for source in
        [order.replace("1.0.0", "0.9.0"), order, flow("rare", &steps), flow("steps", &steps), stranded, sleeper, dozer]
    {
        server.post("/v1/flows", source).await?;
    }
    drop(server);
    let server = Server::start(directory, &[&location]).await?;
    let start = |flow: &str, priority: &str, bad: bool| json!({ "flow": flow, "priority": priority, "input": { "bad": bad }, "wait": "1m" });
    for naps in [true, false] {
        let starts = vec![json!({ "flow": "bench/sleeper", "input": { "naps": naps } }); RARE];
        server.post("/v1/instances/batch", json!({ "starts": starts })).await?;
    }
    let rare =
        [("order", "medium", true), ("order", "high", false), ("order@0.9.0", "low", false), ("rare", "low", false)];
    for (flow, priority, bad) in rare {
        let starts = vec![start(&format!("bench/{flow}"), priority, bad); RARE];
        server.post("/v1/instances/batch", json!({ "starts": starts })).await?;
    }
    for (key, flow, priority) in [
        ("queued", "stranded", "low"),
        ("waits", "dozer", "low"),
        ("low", "order", "low"),
        ("medium", "order", "medium"),
    ] {
        let start = json!({ "flow": format!("bench/{flow}"), "priority": priority, "key": key, "wait": "1s" });
        server.post("/v1/instances", start).await?;
    }
    let shown = server.get("/v1/instances?flow=bench/rare&limit=1").await?["instances"][0].take();
    drop(server);

    store.multiply(&["queued", "waits", "low", "medium", "waits", "low", "medium", "waits", "low", "medium"], count)?;
    let customer = store.either("seq / 20", "(seq / 20)::text::bytea");
    store.run(&format!(
        "INSERT INTO ps_labels (name, value, instance) SELECT 'customer', {customer}, seq FROM ps_instances"
    ))?;
    Ok((Server::start(directory, &[&location]).await?, shown))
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
    measure(false).await?;
    measure(true).await
}

async fn measure(is_postgres: bool) -> Result<()> {
    let (large, small) = (many().max(1000), (many() / 100).max(1000));
    let directories = [tempfile::tempdir()?, tempfile::tempdir()?];
    let stores = directories.each_ref().map(|directory| Store::new(is_postgres, directory.path()));
    let (few, of_few) = seed(directories[0].path(), &stores[0], small).await?;
    let (lots, of_lots) = seed(directories[1].path(), &stores[1], large).await?;
    let pages = [pages(&of_few), pages(&of_lots)];

    println!("{:<54}{small:>8}{large:>8}", format!("{}: median ms", stores[0].either("SQLite", "PostgreSQL")));
    for filter in LISTINGS {
        let paths = [format!("instances?limit=50&{filter}")];
        compare(&format!("list {filter}"), [(&few, &paths), (&lots, &paths)]).await?;
    }
    for (of_few, of_lots) in pages[0].iter().zip(&pages[1]) {
        compare(&format!("page {}", of_few.0), [(&few, &of_few.1), (&lots, &of_lots.1)]).await?;
    }
    if is_postgres {
        return Ok(());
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
