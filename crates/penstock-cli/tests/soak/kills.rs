//! Two hosts that are killed and restarted, and a ledger outside them of what was acknowledged and what was called.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use futures_util::future::join_all;
use penstock_testing::{Postgres, needs};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

const STEPS: u64 = 3;
const CALLERS: usize = 6;

/// Each pass books a row, calls the ledger with the receipt of its last call, and takes an event.
const TASKS: &str = r#"
- begin: { set: 0 }
- steps:
    for: { in: '[range(3)]', each: step }
    do:
      - book:
          metadata: { penstock: { transaction: true } }
          do: [ row: { call: sql, with: { query: 'insert into booked values ($1, $2)', params: '${ [$workflow.input, $step] }' } } ]
          output: { as: $input }
      - call: { call: http, with: { method: get, endpoint: '${ "LEDGER/\($workflow.input)/\($step)/\(.)" }' } }
      - nap: { wait: PT0.03S }
      - hear:
          listen: { to: { one: { with: { type: go }, correlate: { n: { from: .data.n, expect: '${ $workflow.input }' } } } } }
          export: { as: '$context + { heard: (($context.heard // []) + [$output.heard]) }' }
          output: { as: '{ receipt: $input, heard: .[0].step }' }
      - unwrap: { set: '${ .receipt }' }
output: { as: $context.heard }"#;

/// By instance and step: the idempotency key of each call, the receipt that it brought, and the kills so far.
type Calls = BTreeMap<(u64, u64), Vec<(String, u64, u64)>>;

#[derive(Default)]
struct Ledger {
    calls: Mutex<Calls>,
    kills: AtomicU64,
    receipts: AtomicU64,
}

async fn note(
    State(it): State<Arc<Ledger>>,
    Path((n, step, after)): Path<(u64, u64, u64)>,
    headers: HeaderMap,
) -> axum::Json<u64> {
    let key = headers["idempotency-key"].to_str().unwrap().to_owned();
    it.calls.lock().unwrap().entry((n, step)).or_default().push((key, after, it.kills.load(Relaxed)));
    sleep(Duration::from_millis(30)).await;
    axum::Json(it.receipts.fetch_add(1, Relaxed) + 1)
}

fn chance(below: u64) -> u64 {
    RandomState::new().hash_one(0) % below
}

/// Asks any host until one acknowledges.
async fn insist(hosts: &RwLock<Vec<Server>>, route: &str, body: &Value) -> Value {
    loop {
        let request = hosts.read().unwrap()[chance(2) as usize].request(route, body);
        if let Ok(reply) = request.send().await
            && let status = reply.status()
            && status != 503
            && let Ok(bytes) = reply.bytes().await
        {
            assert!(status.is_success(), "{status} {bytes:?}");
            return serde_json::from_slice(&bytes).unwrap();
        }
        sleep(Duration::from_millis(20)).await;
    }
}

async fn soak(store: &str, sql: impl Fn(&str) -> String) {
    let kills = std::env::var("KILLS").map_or(8, |text| text.parse().unwrap());
    let (sandbox, ledger) = (Sandbox::new(), Arc::<Ledger>::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let service = axum::Router::new().route("/{n}/{step}/{after}", axum::routing::get(note)).with_state(ledger.clone());
    tokio::spawn(axum::serve(listener, service).into_future());
    let common = format!(
        "--store {store} --allow sql --set persistence.lock_renewal_period=300ms --set persistence.transaction_timeout=1m"
    );
    let boot = async |machine: usize| {
        sandbox.serve(&format!("{common} --set persistence.time_to_unload={}s", machine * 10)).await
    };
    let first = boot(0).await;
    sql("CREATE TABLE booked (n int, step int)");
    first.deploy("it", &TASKS.replace("LEDGER", &url)).await;
    let hosts = vec![first, boot(1).await];
    let (hosts, is_over, next) = (RwLock::new(hosts), AtomicBool::new(false), AtomicU64::new(0));

    let killer = async {
        for _ in 0..kills {
            sleep(Duration::from_millis(100 + chance(1200))).await;
            let machine = chance(2) as usize;
            hosts.read().unwrap()[machine].process.signal(rustix::process::Signal::KILL);
            ledger.kills.fetch_add(1, Relaxed);
            let host = boot(machine).await;
            hosts.write().unwrap()[machine] = host;
        }
        is_over.store(true, Relaxed);
    };
    let caller = async |_| {
        let mut started = Vec::new();
        while !is_over.load(Relaxed) {
            let n = next.fetch_add(1, Relaxed);
            let level = ["high", "medium", "low"][n as usize % 3];
            let start = json!({ "flow": "test/it", "key": n.to_string(), "input": n, "priority": level });
            started.push(insist(&hosts, "POST /v1/instances", &start).await["id"].as_str().unwrap().to_owned());
            for step in 0..STEPS {
                let event = json!({ "id": format!("{n} {step}"), "source": "/", "type": "go", "data": { "n": n, "step": step } });
                insist(&hosts, "POST /v1/events", &event).await;
                sleep(Duration::from_millis(chance(80))).await;
            }
        }
        started
    };
    let ((), started) = tokio::join!(killer, join_all((0..CALLERS).map(caller)));

    let (started, host) = (started.concat(), hosts.into_inner().unwrap().remove(0));
    for id in &started {
        let mut waits = 0..;
        let ended = loop {
            let it = host.get(&format!("/v1/instances/{id}?wait=1s")).await;
            match it["status"].as_str().unwrap() {
                // It was on four hosts as they died.
                "suspended" => _ = host.call(&format!("POST /v1/instances/{id}/resume"), "").await,
                _ if !it["finished_at"].is_null() || waits.next() == Some(120) => break it,
                _ => {}
            }
        };
        assert_eq!(ended["output"], json!([0, 1, 2]), "it takes each event once: {ended}");
    }
    let (count, calls) = (started.len() as u64, ledger.calls.lock().unwrap().clone());
    assert_eq!(sql("SELECT CAST(count(*) AS text) FROM ps_instances"), count.to_string());
    for rows in ["booked", "(SELECT DISTINCT * FROM booked) it"] {
        assert_eq!(sql(&format!("SELECT CAST(count(*) AS text) FROM {rows}")), (count * STEPS).to_string());
    }
    for (site, calls) in &calls {
        assert!(
            calls.iter().all(|call| (&call.0, call.1) == (&calls[0].0, calls[0].1)),
            "a repeat has its key, and follows from the same result: {site:?} {calls:?}"
        );
    }
    assert_eq!(BTreeSet::from_iter(calls.values().map(|calls| &calls[0].0)).len() as u64, count * STEPS);
    let repeats = calls.values().map(|calls| calls.len() - 1).sum::<usize>();
    // A call may land just after the kill of its host, but no kill accounts for two repeats of it.
    let is_explained =
        |calls: &Vec<(String, u64, u64)>| calls.len() as u64 <= 2 + calls[calls.len() - 1].2 - calls[0].2;
    assert!(calls.values().all(is_explained) && repeats <= calls.len() / 2, "{calls:?}");
    assert!(kills < 50 || repeats > 0, "no kill met a call in flight");
    println!("{kills} kills, {count} instances, {repeats} repeated calls");
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_kills_lose_nothing_and_repeat_only_what_was_in_flight() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("soak.db");
    let sql =
        |sql: &str| rusqlite::Connection::open(&path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap_or_default();
    soak(path.to_str().unwrap(), sql).await;
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn on_postgresql_too() {
    let database = Postgres::shared().database();
    soak(&database.url(), |sql| database.sql(sql)).await;
}
