//! SIGKILL, SIGTERM and Ctrl-C.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Each action notes its number in `log`, and then waits until the file `go` exists.
const GATED: &str = r#"
- each:
    for: { in: '[1, 2]' }
    do:
      - act: { run: { shell: { command: 'echo $1 >> log; until [ -e go ] || [ ! -e log ]; do sleep 0.01; done; echo $1', arguments: ['${ $item }'] } } }
"#;

#[test]
fn a_loop_that_is_killed_again_and_again_repeats_at_most_one_action_a_kill_and_with_its_key() {
    let sandbox = Sandbox::new();
    sandbox.flow(
        "loop",
        r#"
- each:
    for: { in: '[range(300)]' }
    do:
      - act:
          run: { shell: { command: 'echo "$1 $PENSTOCK_IDEMPOTENCY_KEY" >> log; echo $1', arguments: ['${ $item }'] } }
          output: { as: '{ sum: (($input.sum // 0) + tonumber) }' }
"#,
    );
    let kills = [1, 20, 21, 75, 130, 190, 240];
    let mut repeats = 0;
    for at in kills {
        let before = sandbox.lines("log").len();
        let process = sandbox.spawn("run loop.yaml --key k");
        eventually(|| sandbox.lines("log").len() >= at.max(before + 1));
        process.signal(Signal::KILL);
        assert_eq!(process.wait().code, -1, "it ended before the kill");
        let log = sandbox.lines("log");
        let repeated = log.len() - log.iter().collect::<BTreeSet<_>>().len();
        assert!(repeated - std::mem::replace(&mut repeats, repeated) <= 1, "{log:?}");
    }
    assert_eq!(sandbox.run("run loop.yaml --key k").json(), json!({ "sum": 299 * 300 / 2 }));
    let (log, mut keys) = (sandbox.lines("log"), BTreeMap::new());
    for (action, key) in log.iter().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(*keys.entry(action.parse::<u32>().unwrap()).or_insert(key), key);
    }
    assert!(keys.keys().copied().eq(0..300));
    assert_eq!(keys.values().collect::<BTreeSet<_>>().len(), 300);
    assert!(log.len() <= 300 + kills.len(), "{}", log.len());
    assert_eq!(sandbox.run("run loop.yaml --key k").fails(0, &["not run again"]).json()["sum"], 44_850);
    assert_eq!(sandbox.lines("log"), log);
}

#[test]
fn ctrl_c_lets_the_action_end_and_prints_the_command_that_continues() {
    let sandbox = Sandbox::new();
    sandbox.flow("gated", GATED);
    let mut command = sandbox.command(r#"run gated.yaml --input '{"note": "it is"}'"#);
    let process = Process::spawn_logged(&mut command, &sandbox.path("stderr"));
    eventually(|| sandbox.lines("log") == ["1"]);
    process.signal(Signal::INT);
    eventually(|| sandbox.lines("stderr").iter().any(|line| line.starts_with("Waiting")));
    sandbox.write("go", "");
    assert_eq!((process.wait().code, sandbox.lines("log").len()), (130, 1));
    let printed = sandbox.lines("stderr").into_iter().find(|line| line.contains("--key")).unwrap();
    let continued = sandbox.run(&printed[printed.find(" run ").unwrap()..]);
    assert_eq!((continued.json(), sandbox.lines("log").join(" ")), (json!("2"), "1 2".to_owned()));
}

#[test]
fn a_new_run_points_to_one_that_was_killed_and_a_changed_file_is_noticed() {
    let sandbox = Sandbox::new();
    sandbox.flow("gated", GATED);
    let process = sandbox.spawn("run gated.yaml");
    eventually(|| sandbox.lines("log") == ["1"]);
    drop(process);
    sandbox.flow("gated", ECHO);
    sandbox.write("go", "");
    let second = sandbox.run("run gated.yaml");
    let key = second.fails(0, &["interrupted"]).err.split('`').nth(1).unwrap();
    assert_eq!(sandbox.run(&format!("run gated.yaml {key}")).fails(0, &["has changed"]).json(), json!("2"));
}

#[tokio::test]
async fn sigterm_drains_and_the_next_host_repeats_nothing() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--allow shell").await;
    server.deploy("gated", GATED).await;
    server.deploy("echo", ECHO).await;
    let gated = server.start(json!({ "flow": "test/gated" })).await;
    eventually(|| sandbox.lines("log") == ["1"]);
    let held = tokio::spawn(answer(server.request(&format!("GET {gated}?wait=5m"), "")));
    server.process.signal(Signal::TERM);
    while server.call("GET /readyz", "").await.0 == 200 {}
    assert_eq!(server.call("GET /healthz", "").await.0, 200);
    let late = server.start(json!({ "flow": "test/echo" })).await;
    assert_eq!(server.call("POST /v1/instances", json!({ "flow": "test/echo", "mode": "foreground" })).await.0, 503);
    sandbox.write("go", "");
    assert_eq!(held.await.unwrap().1["status"], "pending");
    assert_eq!((server.process.wait().code, sandbox.lines("log").len(), sandbox.count("ps_hosts")), (0, 1, 0));
    let server = sandbox.serve("--allow shell").await;
    for instance in [gated, late] {
        assert_eq!(server.get(&format!("{instance}?wait=2m")).await["status"], "completed");
    }
    assert_eq!(sandbox.lines("log"), ["1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sigkill_with_a_full_queue_loses_no_acknowledged_start() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set queue.workers=2").await;
    server.deploy("echo", ECHO).await;
    let (sender, acknowledged) = std::sync::mpsc::channel();
    for (client, priority) in ["high", "medium", "low", "low"].into_iter().enumerate() {
        let (request, sender) = (server.request("POST /v1/instances/batch", ""), sender.clone());
        tokio::spawn(async move {
            for round in 0.. {
                let start = |n| json!({ "flow": "test/echo", "priority": priority, "input": [client, round, n] });
                let starts: Vec<_> = (0..[1, 7, 50, 200][client]).map(start).collect();
                let reply = request.try_clone()?.body(json!({ "starts": starts }).to_string()).send().await.ok()?;
                let reply: Value = serde_json::from_slice(&reply.bytes().await.ok()?).unwrap();
                for (start, instance) in starts.iter().zip(reply["instances"].as_array().unwrap()) {
                    sender.send((instance["id"].as_str()?.to_owned(), start["input"].clone())).ok()?;
                }
            }
            Some(())
        });
    }
    drop(sender);
    let mut expected: BTreeMap<String, Value> = acknowledged.iter().take(2000).collect();
    server.process.signal(Signal::KILL);
    expected.extend(acknowledged);
    drop(server);
    assert!(sandbox.count("ps_queue") > 500, "the queue was not full");

    let server = sandbox.serve("").await;
    eventually(|| sandbox.count("ps_instances WHERE finished_at IS NULL") == 0);
    let mut cursor = json!("");
    while let Some(before) = cursor.as_str() {
        let mut page = server.get(&format!("/v1/instances?limit=1000&cursor={before}")).await;
        for instance in page["instances"].as_array().unwrap() {
            expected.remove(instance["id"].as_str().unwrap()).inspect(|input| assert_eq!(instance["output"], *input));
        }
        cursor = page["next_cursor"].take();
    }
    assert_eq!(expected, BTreeMap::new());
}
