//! A host with two async threads and a cap on its memory and time, given flows that would take all of them.

use std::io::{Read, Write};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};

use crate::support::*;

/// It only keeps a host that is stuck from hanging the test.
const PATIENCE: Duration = Duration::from_secs(900);
const LEASE: Duration = Duration::from_secs(3);

struct Rig {
    host: Server,
    /// Has no workers, and ends the host's lease if that runs out.
    _witness: Server,
    hosts: Vec<Value>,
    _sandbox: Sandbox,
}

impl Rig {
    async fn new(limits: &str, memory: u64, seconds: u64) -> Self {
        let sandbox = Sandbox::new();
        let common = "shutdown_grace = '0s'\npersistence.lock_renewal_period = '1s'";
        sandbox.write("penstock.toml", format!("{common}\n[max]\nlong_expressions = 2\n{limits}"));
        let host = sandbox.serve_with("--allow shell", &[("TOKIO_WORKER_THREADS", "2")]).await;
        for (resource, most) in [(Resource::Data, memory), (Resource::Cpu, seconds)] {
            prlimit(Some(host.process.pid()), resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
        }
        host.deploy("urgent", "- sum: { set: '${ [range(.n)] | add }' }").await;
        let witness = sandbox.serve("--set queue.workers=0").await;
        Self { hosts: joined(&host).await, host, _witness: witness, _sandbox: sandbox }
    }

    async fn start(&self, name: &str, tasks: &str, count: usize) -> Vec<String> {
        self.host.deploy(name, tasks).await;
        let start = || self.host.start(json!({ "flow": format!("test/{name}") }));
        futures_util::future::join_all((0..count).map(|_| start())).await
    }

    async fn serves_high_flow(&self, n: u64) {
        let start = json!({ "flow": "test/urgent", "priority": "high", "input": { "n": n }, "wait": "10m" });
        assert_eq!(self.host.call("POST /v1/instances", start).await.1["output"], n * (n - 1) / 2);
    }

    async fn has_kept_its_lease_and_drains(self) {
        assert_eq!(joined(&self.host).await, self.hosts);
        self.host.process.signal(Signal::TERM);
        let ran = self.host.process.wait();
        assert!(ran.code == 0 && !ran.err.contains("lease"), "{ran:#?}");
    }
}

async fn joined(server: &Server) -> Vec<Value> {
    let hosts = server.get("/v1/hosts").await;
    let times = hosts["hosts"].as_array().unwrap().iter().map(|host| host["joined_at"].clone());
    times.inspect(|time| assert!(time.is_string())).collect()
}

fn set(code: &str) -> String {
    format!("- it: {{ set: {} }}", json!(format!("${{ {code} }}")))
}

/// The URL of a reply that never ends.
fn endless_reply() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                _ = (stream.read(&mut [0; 4096]), stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n"));
                while stream.write_all(&[b'x'; 1 << 16]).is_ok() {}
            });
        }
    });
    url
}

/// `text` is the length of a string that is within `max.value`.
async fn each_faults_alone(rig: Rig, text: usize) {
    let parallel = |count: usize, task: &str| {
        let each = format!("for: {{ in: '[range({count})]' }}, metadata: {{ penstock: {{ concurrency: 1000 }} }}");
        format!("{{ {each}, do: [ {task} ] }}")
    };
    let get = format!("get: {{ call: http, with: {{ method: get, endpoint: '{}' }} }}", endless_reply());
    let hoard = format!("make: {{ set: '${{ \"x\" * {text} }}' }}, keep: {{ wait: P1D }}");
    let staggered = format!("nap: {{ wait: '${{ {{ milliseconds: (200 * $item) }} }}' }}, {hoard}");
    let cases = [
        (set("last(repeat(1))"), "max.expression_steps"),
        (set("def f: 1+f; f"), "max.expression_stack"),
        (set("[range(1e10)]"), "max.value"),
        (set(r#""x" * 10000000000"#), "max.value"),
        (set("null | .[1e12] = 1"), "max.value"),
        (set("reduce range(1e6) as $n (null; [.])"), "max.nesting"),
        (set(r#""[" * 1e6 + "]" * 1e6 | fromjson"#), "max.nesting"),
        (set(r#"reduce range(60) as $n ("x"; . + .)"#), "max.value"),
        (set("reduce range(60) as $n (0; [., .])"), "max.value"),
        ("- twice: { set: '${ [., .] }', then: twice }".to_owned(), "max.value"),
        (set(&format!(r#"def f: ("x" * {text}) as $held | [f, $held]; f"#)), "max.expression_memory"),
        (format!("- all: {}", parallel(1000, &hoard)), "max."),
        (format!("- all: {}", parallel(1000, &staggered)), "max.instance"),
        (format!("- {get}"), "max.http_reply"),
        (format!("- all: {}", parallel(200, &get)), "max.http_reply"),
        (format!("- all: {}", parallel(101, &format!("inner: {}", parallel(100, &get)))), "max.actions"),
        ("- it: { run: { shell: { command: 'yes' } } }".to_owned(), "max.process_output"),
    ];
    let mut left = Vec::new();
    for (number, (tasks, limit)) in cases.iter().enumerate() {
        let copies = if tasks.starts_with("- all") { 1 } else { 3 };
        left.extend(rig.start(&format!("case-{number}"), tasks, copies).await.into_iter().map(|it| (it, tasks, limit)));
        rig.serves_high_flow(10).await;
    }
    let nested = format!(r#"{{"flow": "test/urgent", "input": {}{}}}"#, "[".repeat(1_000_000), "]".repeat(1_000_000));
    let (status, problem) = rig.host.call("POST /v1/instances", nested).await;
    assert!(status == 400 && problem["detail"].as_str().unwrap().contains("max.nesting"), "{problem}");
    for (path, tasks, limit) in left {
        let ended = loop {
            rig.serves_high_flow(10).await;
            let instance = rig.host.get(&format!("{path}?wait=100ms")).await;
            if !instance["finished_at"].is_null() {
                break instance;
            }
        };
        let cause = ended["error"]["detail"].as_str().unwrap_or_default();
        assert!(ended["status"] == "faulted" && cause.contains(limit), "{tasks}: {ended}");
    }
    rig.has_kept_its_lease_and_drains().await;
}

#[tokio::test]
async fn each_runaway_faults_its_own_instance_and_names_its_limit() {
    let limits = "expression_steps = 1200000\nexpression_stack = '16MiB'\nexpression_memory = '32MiB'\nvalue = '4MiB'
        instance = '16MiB'\nhttp_reply = '16MiB'\nprocess_output = '4MiB'\nbuffers = '16MiB'\nactions = 1000";
    let rig = Rig::new(limits, 2 << 30, 300).await;
    tokio::time::timeout(PATIENCE, each_faults_alone(rig, 3_000_000)).await.unwrap();
}

#[tokio::test]
#[ignore = "takes minutes unless the build is optimised"]
async fn so_it_does_under_the_default_limits() {
    let rig = Rig::new("", 6 << 30, 1800).await;
    tokio::time::timeout(PATIENCE, each_faults_alone(rig, 100_000_000)).await.unwrap();
}

/// With no limit on steps in reach, these never end. So a high flow that waited for any of them would not either.
#[tokio::test]
async fn high_flows_commands_and_a_shutdown_wait_for_no_endless_expression_or_loop() {
    let rig = Rig::new("expression_steps = 1_000_000_000_000\nhistory = '1MiB'", 2 << 30, 300).await;
    let scene = async {
        let mut endless = rig.start("spin", &set("last(repeat(1))"), 6).await;
        endless.extend(rig.start("circle", "- again: { set: {}, then: again }", 20).await);
        let filter = "- it: { listen: { to: { one: { with: { type: note, data: '${ last(repeat(1)) }' } } } } }";
        endless.extend(rig.start("filter", filter, 1).await);
        let (status, _) = rig.host.call("POST /v1/events", json!({ "id": "1", "source": "/", "type": "note" })).await;
        assert_eq!(status, 202);
        let began = std::time::Instant::now();
        while began.elapsed() < LEASE + LEASE / 2 {
            rig.serves_high_flow(10).await;
        }
        rig.serves_high_flow(400_000).await;
        // Half are left for the shutdown.
        for path in endless.iter().step_by(2) {
            assert_eq!(rig.host.get(path).await["finished_at"], Value::Null);
            assert!(rig.host.call(&format!("POST {path}/cancel?force=true"), "").await.0 < 300);
            assert_eq!(rig.host.get(&format!("{path}?wait=10m")).await["status"], "cancelled");
        }
    };
    tokio::time::timeout(PATIENCE, scene).await.unwrap();
    rig.has_kept_its_lease_and_drains().await;
}
