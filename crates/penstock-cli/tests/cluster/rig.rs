//! Three hosts, and a service that writes down every call that it gets.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use futures_util::{StreamExt, stream};
use penstock_testing::Database;
use serde_json::{Value, json};
use tokio::sync::{MutexGuard, watch};

use crate::support::*;

pub const STEPS: u64 = 5;
/// Each test runs under both.
pub const NOTIFICATIONS: [&str; 2] = ["--set postgres.notifications=true", "--set postgres.notifications=false"];

/// The idempotency keys of the calls for each instance and step.
type Calls = BTreeMap<(u64, u64), Vec<String>>;

pub struct Ledger {
    calls: Mutex<Calls>,
    /// While it is false, calls are written down and not answered.
    pub is_open: watch::Sender<bool>,
}

async fn note(State(ledger): State<Arc<Ledger>>, Path(call): Path<(u64, u64)>, headers: HeaderMap) {
    let key = headers["idempotency-key"].to_str().unwrap().to_owned();
    ledger.calls.lock().unwrap().entry(call).or_default().push(key);
    tokio::time::sleep(Duration::from_millis(20)).await;
    _ = ledger.is_open.subscribe().wait_for(|is_open| *is_open).await;
}

impl Ledger {
    pub fn calls(&self) -> Calls {
        self.calls.lock().unwrap().clone()
    }

    /// Checks that every step of `count` instances was called, and gives the instances that had one called again.
    #[track_caller]
    pub fn repeaters(&self, count: u64) -> HashSet<u64> {
        let (calls, mut repeaters) = (self.calls(), HashSet::new());
        assert_eq!(calls.len() as u64, count * STEPS);
        for ((instance, step), keys) in calls.into_iter().filter(|call| call.1.len() > 1) {
            assert!(
                keys.len() == 2 && keys[0] == keys[1] && repeaters.insert(instance),
                "{instance}, {step}: {keys:?}"
            );
        }
        repeaters
    }
}

pub struct Cluster {
    pub hosts: Vec<Server>,
    pub database: Database,
    pub ledger: Arc<Ledger>,
    pub sandbox: Sandbox,
    /// A task that calls the ledger for `$workflow.input.n` and `$step`.
    pub call: String,
    /// Two clusters at once on a small machine would be late with their leases.
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    pub async fn start(database: Database, url: &str, hosts: &[&str]) -> Self {
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let (_turn, sandbox) = (TURN.lock().await, Sandbox::new());
        let ledger = Arc::new(Ledger { calls: Mutex::default(), is_open: watch::Sender::new(true) });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let service = axum::Router::new().route("/{n}/{step}", axum::routing::get(note)).with_state(ledger.clone());
        tokio::spawn(axum::serve(listener, service).into_future());
        let call = format!(
            r#"{{ call: http, with: {{ method: get, endpoint: '${{ "http://{address}/\($workflow.input.n)/\($step)" }}' }} }}"#
        );
        let mut servers = Vec::new();
        for own in hosts {
            servers.push(sandbox.serve(&format!("{} {own}", arguments(url))).await);
        }
        let cluster = Self { hosts: servers, database, ledger, sandbox, call, _turn };
        cluster.hosts[0].deploy("steps", &steps(&format!("call: {}", cluster.call))).await;
        cluster
    }

    /// Starts instances on each host in turn. A start that the store's outage refuses is made again by its key.
    pub async fn load(&self, flow: &str, numbers: std::ops::Range<u64>) {
        let start = async |n: u64| {
            let body = json!({ "flow": flow, "key": n.to_string(), "input": { "n": n } });
            loop {
                match self.hosts[n as usize % self.hosts.len()].call("POST /v1/instances", &body).await {
                    (200 | 201, _) => break,
                    (503, _) => tokio::time::sleep(Duration::from_millis(20)).await,
                    other => panic!("{other:?}"),
                }
            }
        };
        stream::iter(numbers).for_each_concurrent(16, start).await;
    }

    pub async fn until_completed(&self, count: u64) {
        until(async || self.database.count("ps_instances WHERE status = 6") as u64 == count).await;
    }

    /// The numbers of the instances that the host which joined in this place holds.
    pub fn held_by(&self, place: usize) -> HashSet<u64> {
        let sql = format!(
            "SELECT encode(key, 'escape') FROM ps_instances JOIN ps_checkpoints ON instance = seq WHERE owner = {}",
            place + 1
        );
        self.database.sql(&sql).lines().map(|key| key.parse().unwrap()).collect()
    }
}

/// Those that every host has.
pub fn arguments(store: &str) -> String {
    format!("--store {store} --allow shell,sql --set queue.workers=16 --set persistence.lock_renewal_period=1s")
}

pub fn steps(tasks: &str) -> String {
    format!("- steps: {{ for: {{ in: '[range({STEPS})]', each: step }}, do: [ {tasks} ] }}")
}

/// The limit only keeps a broken test from hanging.
pub async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("it never came about");
}

pub fn event(kind: &str, n: u64) -> Value {
    json!({ "specversion": "1.0", "type": kind, "source": "/test", "id": format!("{kind} {n}"), "data": { "n": n } })
}

pub async fn post(host: &Server, path: &str, event: Value) -> (u16, Value) {
    answer(host.request(&format!("POST {path}"), event).header("content-type", "application/cloudevents+json")).await
}
