//! What do waiting instances and long loops cost? `cargo bench --workspace --bench persistence
//! [-- SIZE loops|changes|waiting|copies]`

mod support;

use std::time::{Duration, Instant};

use serde_json::json;
use support::copies::Store;
use support::{Result, Server, chosen, finished, flow, many, percentiles};

const FEW: usize = 1000;
const WAKES: usize = 500;
const STARTS: usize = 9;
const LONG_IDLE: [&str; 1] = ["persistence.scenario=long-idle"];

/// Waits for an event of its own, and has a timer too.
const WAITER: &str = "
- it:
    listen: { to: { one: { with: { type: wake }, correlate: { number: { from: .data, expect: '${ .number }' } } } } }
    timeout: { after: P90D }";

async fn waiting(count: usize) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let server = Server::start(directory.path(), &LONG_IDLE).await?;
    server.post("/v1/flows", flow("waiter", WAITER)).await?;
    finished(server.start_many("bench/waiter", 0..count)?)?;
    for status in ["pending", "running"] {
        while server.get(&format!("/v1/instances?limit=1&status={status}")).await?["instances"] != json!([]) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    println!("{count} waiting");
    println!(
        "  RSS of the host that started them: {} MiB, at its peak {}",
        server.mebibytes("VmRSS")?,
        server.mebibytes("VmHWM")?
    );
    drop(server);

    let store = rusqlite::Connection::open(directory.path().join("penstock.db"))?;
    let bytes: usize =
        store.query_row("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [], |row| {
            row.get(0)
        })?;
    println!("  disk: {} bytes each", bytes / count);
    let sql = "SELECT id, input ->> 'number' FROM ps_instances JOIN ps_inputs ON instance = seq WHERE seq % ?1 = 0";
    let chosen: Vec<(uuid::Uuid, u64)> =
        store.prepare(sql)?.query_map([count / WAKES], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?;
    drop(store);

    println!("  start-up, to the first reply: {}", start_up(directory.path()).await?);

    let (server, mut samples) = (Server::start(directory.path(), &LONG_IDLE).await?, Vec::new());
    for (id, number) in chosen {
        let began = Instant::now();
        server.post("/v1/events", json!({ "type": "wake", "source": "bench", "id": id, "data": number })).await?;
        let instance = server.get(&format!("/v1/instances/{id}?wait=1m")).await?;
        samples.push(began.elapsed());
        if instance["output"] != json!([number]) {
            return Err(instance.to_string().into());
        }
    }
    println!("  wake, from the publish to the result: {}", percentiles(samples));
    println!("  RSS of a restarted host, after those: {} MiB", server.mebibytes("VmRSS")?);
    Ok(())
}

/// As [`waiting`], for more instances than there is time to start. They are copies of one, and each is woken by its id.
async fn waiting_copies(count: usize) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let server = Server::start(directory.path(), &LONG_IDLE).await?;
    server.post("/v1/flows", flow("waiter", WAITER)).await?;
    let input = json!({ "number": 7, "pad": "0".repeat(80) });
    server.post("/v1/instances", json!({ "flow": "bench/waiter", "key": "template", "input": input })).await?;
    while server.get("/v1/instances?status=waiting").await?["instances"] == json!([]) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    drop(server);
    Store::new(false, directory.path()).multiply(&["template"], count)?;
    println!("{count} waiting copies");
    println!("  start-up, to the first reply: {}", start_up(directory.path()).await?);

    let (server, mut samples) = (Server::start(directory.path(), &LONG_IDLE).await?, Vec::new());
    for number in (1..=WAKES).map(|at| at * (count / WAKES)) {
        let (id, began) = (uuid::Uuid::from_u128(number as u128), Instant::now());
        let event = json!({ "type": "wake", "source": "bench", "id": id, "data": 7 });
        server.post(&format!("/v1/instances/{id}/events"), event).await?;
        let instance = server.get(&format!("/v1/instances/{id}?wait=1m")).await?;
        samples.push(began.elapsed());
        if instance["output"] != json!([7]) {
            return Err(instance.to_string().into());
        }
    }
    println!("  wake, from the send to the result: {}", percentiles(samples));
    println!("  peak RSS: {} MiB", server.mebibytes("VmHWM")?);
    Ok(())
}

async fn start_up(directory: &std::path::Path) -> Result<String> {
    let mut samples = Vec::new();
    for _ in 0..STARTS {
        let began = Instant::now();
        Server::start(directory, &LONG_IDLE).await?.get("/v1/hosts").await?;
        samples.push(began.elapsed());
    }
    Ok(percentiles(samples))
}

const COLLECTOR: &str = "
- each:
    for: { in: .items }
    do:
      - collect: { set: '${ .results += [{ id: $item.id, total: ($item.cents * 2) }] }' }
      - save: { call: http, with: { method: get, endpoint: '${ .url }' }, output: { as: $input } }
- count: { set: '${ .results | length }' }";

/// The URL of a service that answers every request with nothing.
async fn mock() -> Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || ())).into_future());
    Ok(url)
}

async fn looping(count: usize) -> Result<()> {
    let (url, directory) = (mock().await?, tempfile::tempdir()?);
    let server = Server::start(directory.path(), &[]).await?;
    server.post("/v1/flows", flow("collector", COLLECTOR)).await?;
    let items: Vec<_> =
        (0..count).map(|id| json!({ "id": id, "cents": id * 7, "name": format!("item {id}") })).collect();
    let start = |items| json!({ "flow": "bench/collector", "input": { "items": items, "url": url }, "wait": "1h" });
    server.post("/v1/instances", start(&items[..1])).await?;
    let (began, before) = (Instant::now(), server.bytes_written()?);
    let instance = server.post("/v1/instances", start(&items)).await?;
    let (took, written) = (began.elapsed().as_secs_f64(), (server.bytes_written()? - before) as f64 / 1e6);
    println!("  {} items: {took:.2} s, {written:.1} MB written", instance["output"]);
    Ok(())
}

const CHANGES: usize = 1000;

/// The time and the bytes for one change to a `$context` of so many keys, rows and lines, with a call and a checkpoint.
async fn changing(change: &str, count: usize) -> Result<()> {
    let call = format!("call: http, with: {{ method: get, endpoint: '{}' }}", mock().await?);
    let tasks = format!(
        r#"
- make:
    set: {{}}
    export: {{ as: '{{ keys: ([range({count}) | {{ key: "k\(.)", value: 0 }}] | from_entries), rows: [range({count}) | {{ id: . }}], log: ("a line of text\n" * {count}) }}' }}
- first: {{ {call} }}
- each:
    for: {{ in: '[range($workflow.input) | . * 7919 % {count}]' }}
    do: [ it: {{ {call}, export: {{ as: '$context | {change}' }} }} ]"#
    );
    let directory = tempfile::tempdir()?;
    let server = Server::start(directory.path(), &[]).await?;
    server.post("/v1/flows", flow("changer", &tasks)).await?;
    let run = async |changes: usize| -> Result<(f64, f64)> {
        let (began, before) = (Instant::now(), server.bytes_written()?);
        let ended =
            server.post("/v1/instances", json!({ "flow": "bench/changer", "input": changes, "wait": "1h" })).await?;
        let is_whole = ended["status"] == "completed";
        is_whole.then_some(()).ok_or_else(|| ended.to_string())?;
        Ok((began.elapsed().as_secs_f64(), (server.bytes_written()? - before) as f64))
    };
    run(1).await?;
    // The difference leaves out the making of the data.
    let ((short_time, short_bytes), (time, bytes)) = (run(CHANGES).await?, run(5 * CHANGES).await?);
    let [time, bytes] = [time - short_time, bytes - short_bytes].map(|it| it / (4 * CHANGES) as f64);
    println!("  {change}, among {count}: {:.0} µs, {:.1} kB written", time * 1e6, bytes / 1e3);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let cases = chosen(["loops", "changes", "waiting", "copies"]);
    if cases.contains(&"loops") {
        println!("A loop that makes a call and collects a result for each item");
        for count in [FEW, FEW * 10, FEW * 100] {
            looping(count).await?;
        }
    }
    if cases.contains(&"changes") {
        println!("One change to large data");
        for change in [r#".keys["k\($item)"] += 1"#, ".rows[$item].is_done = true", r#".log += "did \($item)\n""#] {
            changing(change, FEW * 10).await?;
            changing(change, FEW * 100).await?;
        }
    }
    if cases.contains(&"waiting") {
        waiting(FEW).await?;
        waiting(many()).await?;
    }
    if cases.contains(&"copies") {
        waiting_copies(FEW * 10).await?;
        waiting_copies(many() * 10).await?;
    }
    Ok(())
}
