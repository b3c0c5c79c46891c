//! Hosts of this release beside hosts of the next, for which a process with `TEST_NEXT_FORMAT` stands.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use penstock_testing::{Postgres, needs};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::RwLock;

use crate::rig::*;
use crate::runner;
use crate::support::{ECHO, Process, Server, eventually};

const NEXT: &[(&str, &str)] = &[("TEST_NEXT_FORMAT", "1")];

/// Callers that start instances without a pause, and take any failure for a fault.
#[derive(Default)]
struct Balancer {
    hosts: RwLock<Vec<Server>>,
    started: AtomicU64,
    is_stopping: AtomicBool,
}

impl Balancer {
    async fn keep_starting(self: Arc<Self>) {
        while !self.is_stopping.load(Relaxed) {
            let (n, hosts) = (self.started.fetch_add(1, Relaxed), self.hosts.read().await);
            let [first, second] = [n, n + 1].map(|turn| &hosts[turn as usize % hosts.len()]);
            let path = first.start(json!({ "flow": "test/mixed", "input": { "n": n } })).await;
            assert_eq!(post(second, "/v1/events", event("go", n)).await.0, 202);
            assert_eq!(second.get(&format!("{path}?wait=1m")).await["status"], "completed");
        }
    }

    async fn serve_a_few(&self) {
        let enough = self.started.load(Relaxed) + 16;
        until(async || self.started.load(Relaxed) >= enough).await;
    }

    async fn get(&self, path: &str) -> Value {
        self.hosts.read().await.last().unwrap().get(path).await
    }
}

async fn hosts_are_replaced_under_load(store: &str, mut cluster: Cluster) {
    let listen = "{ listen: { to: { one: { with: { type: go }, correlate: { n: { from: .data.n, expect: '${ $workflow.input.n }' } } } } } }";
    let tasks = format!("- first: {listen}\n{}", steps(&format!("call: {}", cluster.call)));
    cluster.hosts[0].deploy("mixed", &tasks).await;
    let balancer = Arc::new(Balancer { hosts: RwLock::new(std::mem::take(&mut cluster.hosts)), ..Balancer::default() });
    let callers = Vec::from_iter((0..8).map(|_| tokio::spawn(balancer.clone().keep_starting())));
    let run = |command: &str| cluster.sandbox.run(&format!("{command} --store {store}"));

    for _ in 0..2 {
        balancer.serve_a_few().await;
        let newer = cluster.sandbox.serve_with(&arguments(store), NEXT).await;
        balancer.hosts.write().await.push(newer);
        balancer.serve_a_few().await;
        assert_eq!(balancer.get("/v1/hosts").await["format"], 2);
        let hosts = run("hosts");
        assert!(hosts.ok().contains("(format 3)") && hosts.err.contains("An upgrade is under way"), "{hosts:?}");
        assert!(run("doctor").out.contains("upgrade-under-way"));

        let older = balancer.hosts.write().await.remove(0);
        older.process.signal(Signal::TERM);
        older.process.wait().ok();
    }

    until(async || balancer.get("/v1/hosts").await["format"] == 3).await;
    balancer.serve_a_few().await;
    balancer.is_stopping.store(true, Relaxed);
    futures_util::future::try_join_all(callers).await.unwrap();
    assert!(cluster.ledger.repeaters(balancer.started.load(Relaxed)).is_empty());
    run("list").fails(2, &["upgrade"]);
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn hosts_on_postgres_are_upgraded_with_no_failed_request_and_no_repeated_action() {
    let database = Postgres::shared().database();
    let url = database.url();
    hosts_are_replaced_under_load(&url, Cluster::start(database, &url, &[""; 2]).await).await;
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn hosts_on_sqlite_are_upgraded_with_no_failed_request_and_no_repeated_action() {
    let cluster = Cluster::start(Postgres::shared().database(), "penstock.db", &[""; 2]).await;
    hosts_are_replaced_under_load("penstock.db", cluster).await;
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn a_runner_keeps_its_attempts_through_an_upgrade_of_its_hosts() {
    let database = Postgres::shared().database();
    let url = database.url();
    let mut cluster = Cluster::start(database, &url, &[""]).await;
    let call = cluster.call.replace("call: http", "metadata: { penstock: { pool: calls } }, call: get");
    cluster.hosts[0].deploy("pooled", &steps(&format!("call: {call}"))).await;
    cluster.load("test/pooled", 0..4).await;
    cluster.hosts.push(cluster.sandbox.serve_with(&arguments(&url), NEXT).await);
    cluster.ledger.is_open.send_replace(false);
    let urls = Vec::from_iter(cluster.hosts.iter().map(|host| host.url.clone()));
    let token = cluster.hosts[0].token.clone().unwrap();
    let _runner = Process::spawn(&mut runner::command(&cluster.sandbox, &urls, &token));
    until(async || cluster.ledger.calls().len() == 4).await;

    let older = cluster.hosts.remove(0);
    older.process.signal(Signal::TERM);
    older.process.wait().ok();
    until(async || cluster.hosts[0].get("/v1/hosts").await["format"] == 3).await;

    cluster.ledger.is_open.send_replace(true);
    cluster.load("test/pooled", 4..8).await;
    cluster.until_completed(8).await;
    assert!(cluster.ledger.repeaters(8).is_empty());
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn what_a_host_cannot_read_waits_for_a_newer_host() {
    const NAMES: [&str; 4] = ["snapshot", "definition", "pattern", "readable"];
    let database = Postgres::shared().database();
    let url = database.url();
    let mut cluster = Cluster::start(database.clone(), &url, &[""]).await;
    let mut paths = Vec::new();
    for name in NAMES {
        let tasks = format!("- it: {{ listen: {{ to: {{ one: {{ with: {{ type: {name} }} }} }} }} }}");
        cluster.hosts[0].deploy(name, &tasks).await;
        paths.push(cluster.hosts[0].start(json!({ "flow": format!("test/{name}") })).await);
    }
    eventually(|| database.count("ps_subscriptions") == 4);
    let child = "{ await: false, workflow: { namespace: test, name: definition, version: 1.0.0 } }";
    let work = "{ run: { shell: { command: 'echo done >> worked' } } }";
    let slow = "{ run: { shell: { command: 'sleep 0.5; echo done >> worked' } } }";
    let both = format!(
        "{{ fork: {{ branches: [ slow: {slow}, then: {{ do: [ first: {work}, child: {{ run: {child} }} ] }} ] }} }}"
    );
    cluster.hosts[0].deploy("parent", &format!("- both: {both}")).await;
    let first = cluster.hosts.remove(0);
    first.process.signal(Signal::TERM);
    first.process.wait().ok();
    // The prefix stands for syntax that only the next release has, so it is taken off again for that.
    let in_later_syntax = |change: fn(&str) -> String| {
        database.sql(&format!(
            "UPDATE ps_definitions SET format = 3, source = {} WHERE flow = 'test/definition';
             UPDATE ps_patterns SET format = 3, pattern = {} WHERE definition = (SELECT id FROM ps_definitions WHERE flow = 'test/pattern')",
            change("source"),
            change("pattern")
        ))
    };
    in_later_syntax(|column| format!("'{{[' || {column}"));
    database.sql(
        "UPDATE ps_patterns SET format = 3;
         UPDATE ps_checkpoints SET snapshot = set_byte(snapshot, 0, get_byte(snapshot, 0) | 16)
         WHERE instance = (SELECT min(seq) FROM ps_instances)",
    );

    let older = cluster.sandbox.serve(&arguments(&url)).await;
    for name in NAMES {
        assert_eq!(post(&older, "/v1/events", event(name, 0)).await.0, 202);
    }
    let parent = older.start(json!({ "flow": "test/parent" })).await;
    for path in [&paths[0], &paths[1], &parent] {
        let explanation = format!("{path}/explanation");
        until(async || older.get(&explanation).await.to_string().contains("needs a newer release")).await;
    }
    assert_eq!(older.get(&paths[2]).await["status"], "waiting");
    assert_eq!(older.get(&format!("{}?wait=1m", paths[3])).await["status"], "completed");
    assert_eq!(older.get("/v1/instances/count?status=suspended").await["count"], 0);

    older
        .deploy(
            "later",
            &format!("{ECHO}\nschedule: {{ on: {{ one: {{ with: {{ type: pattern, source: /test }} }} }} }}"),
        )
        .await;
    in_later_syntax(|column| format!("substring({column} from 3)"));
    let _newer = cluster.sandbox.serve_with(&arguments(&url), NEXT).await;
    cluster.until_completed(5).await;
    assert_eq!((cluster.sandbox.lines("worked").len(), database.count("ps_instances")), (2, 6));
}
