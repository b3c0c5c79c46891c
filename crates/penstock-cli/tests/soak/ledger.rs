//! A load of starts and events, and a ledger outside the hosts of what was acknowledged and what was called.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use futures_util::future::join_all;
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
      - locate: { set: '${ "LEDGER/\($workflow.input)/\($step)/\(.)" }' }
      - call: CALL
      - nap: { wait: PT0.03S }
      - hear:
          listen: { to: { one: { with: { type: go }, correlate: { n: { from: .data.n, expect: '${ $workflow.input }' } } } } }
          export: { as: '$context + { heard: (($context.heard // []) + [$output.heard]) }' }
          output: { as: '{ receipt: $input, heard: .[0].step }' }
      - unwrap: { set: '${ .receipt }' }
output: { as: $context.heard }"#;

/// By instance and step: the idempotency key of each call, the receipt that it brought, and the faults so far.
type Calls = BTreeMap<(u64, u64), Vec<(String, u64, u64)>>;

#[derive(Default)]
pub struct Ledger {
    calls: Mutex<Calls>,
    faults: AtomicU64,
    receipts: AtomicU64,
}

async fn note(
    State(it): State<Arc<Ledger>>,
    Path((n, step, after)): Path<(u64, u64, u64)>,
    headers: HeaderMap,
) -> axum::Json<u64> {
    let key = headers["idempotency-key"].to_str().unwrap().to_owned();
    it.calls.lock().unwrap().entry((n, step)).or_default().push((key, after, it.faults.load(Relaxed)));
    sleep(Duration::from_millis(30)).await;
    axum::Json(it.receipts.fetch_add(1, Relaxed) + 1)
}

pub fn chance(below: u64) -> u64 {
    RandomState::new().hash_one(0) % below
}

/// The limit keeps a cluster that never recovers from hanging the test.
pub async fn until_acknowledged(request: impl Fn() -> reqwest::RequestBuilder) -> Vec<u8> {
    let asking = async {
        loop {
            if let Ok(reply) = request().send().await
                && let status = reply.status()
                && status != 503
                && let Ok(bytes) = reply.bytes().await
            {
                assert!(status.is_success(), "{status} {bytes:?}");
                return bytes.to_vec();
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), asking).await.expect("it was never acknowledged")
}

/// Asks any host until one acknowledges.
async fn insist(hosts: &RwLock<Vec<Server>>, route: &str, body: &Value) -> Value {
    let request = || hosts.read().unwrap()[chance(2) as usize].request(route, body);
    serde_json::from_slice(&until_acknowledged(request).await).unwrap()
}

impl Ledger {
    /// Also gives the flow's tasks. `call` is a task that gets the URL that is its input, and outputs the reply.
    pub async fn serve(address: &str, call: &str) -> (Arc<Self>, String) {
        let (ledger, listener) = (Arc::<Self>::default(), tokio::net::TcpListener::bind((address, 0)).await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let service =
            axum::Router::new().route("/{n}/{step}/{after}", axum::routing::get(note)).with_state(ledger.clone());
        tokio::spawn(axum::serve(listener, service).into_future());
        (ledger, TASKS.replace("LEDGER", &url).replace("CALL", call))
    }

    pub fn note_fault(&self) {
        self.faults.fetch_add(1, Relaxed);
    }

    /// Checks the promises, once the faults are over. `sql` gives a query's only value.
    pub async fn check(&self, host: &Server, started: &[String], sql: impl Fn(&str) -> String) {
        for id in started {
            let ended = finish(host, id).await;
            assert_eq!(ended["output"], json!([0, 1, 2]), "it takes each event once: {ended}");
        }
        let (count, calls) = (started.len() as u64, self.calls.lock().unwrap().clone());
        assert_eq!(sql("SELECT CAST(count(*) AS text) FROM ps_instances"), count.to_string());
        for rows in ["booked", "(SELECT DISTINCT * FROM booked) it"] {
            assert_eq!(sql(&format!("SELECT CAST(count(*) AS text) FROM {rows}")), (count * STEPS).to_string());
        }
        for (site, calls) in &calls {
            assert!(
                calls.iter().all(|call| (&call.0, call.1) == (&calls[0].0, calls[0].1)),
                "a repeat has its key, and follows from the same result: {site:?} {calls:?}"
            );
            // A call may land just after the fault that cuts it off, but no fault accounts for two repeats of it.
            assert!(calls.len() as u64 <= 2 + calls[calls.len() - 1].2 - calls[0].2, "{site:?} {calls:?}");
        }
        assert_eq!(BTreeSet::from_iter(calls.values().map(|calls| &calls[0].0)).len() as u64, count * STEPS);
        let (faults, repeats) = (self.faults.load(Relaxed), calls.values().map(|calls| calls.len() - 1).sum::<usize>());
        assert!(repeats <= calls.len() / 2, "{calls:?}");
        assert!(faults < 50 || repeats > 0, "no fault met a call in flight");
        println!("{faults} faults, {count} instances, {repeats} repeated calls");
    }
}

/// Goes on with an instance that was taken for the cause of the deaths around it.
async fn finish(host: &Server, id: &str) -> Value {
    let mut waits = 0..;
    loop {
        let it = host.get(&format!("/v1/instances/{id}?wait=1s")).await;
        let has_error = |words: &str| it["error"].to_string().contains(words);
        match it["status"].as_str().unwrap() {
            _ if waits.next() == Some(120) => return it,
            "suspended" if has_error("four hosts") => {
                _ = host.call(&format!("POST /v1/instances/{id}/resume"), "").await
            }
            "faulted" if has_error("runners") => _ = host.call(&format!("POST /v1/instances/{id}/retry"), "").await,
            _ if !it["finished_at"].is_null() => return it,
            _ => {}
        }
    }
}

/// Starts instances and sends them their events for as long as `faults` runs. Gives the ids of those acknowledged.
pub async fn load_during(hosts: &RwLock<Vec<Server>>, faults: impl Future<Output = ()>) -> Vec<String> {
    let (is_over, next) = (AtomicBool::new(false), AtomicU64::new(0));
    let faults = async {
        faults.await;
        is_over.store(true, Relaxed);
    };
    let caller = async |_| {
        let mut started = Vec::new();
        while !is_over.load(Relaxed) {
            let n = next.fetch_add(1, Relaxed);
            let level = ["high", "medium", "low"][n as usize % 3];
            let start = json!({ "flow": "test/it", "key": n.to_string(), "input": n, "priority": level });
            started.push(insist(hosts, "POST /v1/instances", &start).await["id"].as_str().unwrap().to_owned());
            for step in 0..STEPS {
                let event = json!({ "id": format!("{n} {step}"), "source": "/", "type": "go", "data": { "n": n, "step": step } });
                insist(hosts, "POST /v1/events", &event).await;
                sleep(Duration::from_millis(chance(80))).await;
            }
        }
        started
    };
    tokio::join!(faults, join_all((0..CALLERS).map(caller))).1.concat()
}
