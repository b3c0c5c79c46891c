//! The commands, which do the same over a store and over a server.

use serde_json::json;

use crate::support::*;

const FRAGILE: &str = "- it: { run: { shell: { command: 'cat mended' } } }";

#[tokio::test]
async fn instances_are_started_shown_and_commanded() {
    for is_remote in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.write("flows/nap.yaml", flow("nap", "- first: { set: { a: 1 } }\n- nap: { wait: PT1H }"));
        sandbox.write("flows/fragile.yaml", flow("fragile", FRAGILE));
        let server = sandbox.serve("--allow shell --flows flows").await;
        let to = if is_remote { format!("--server {}", server.url) } else { String::new() };
        let run = |arguments: &str| sandbox.run(&format!("{arguments} {to}"));
        let becomes =
            |id: &str, status: &str| eventually(|| run(&format!("show {id} --json")).json()["status"] == status);

        let id = &run("start test/nap --priority LOW --key k").ok().to_owned();
        becomes(id, "waiting");
        assert_eq!(run("start test/nap --key k --json").json()["id"], *id);
        let shown = run(&format!("show {id}"));
        assert!(
            ["waiting", "low", "nap (59m", "first  set"].iter().all(|fact| shown.ok().contains(fact)),
            "{shown:#?}"
        );
        assert_eq!(run(&format!("priority {id} high")).ok(), format!("{id} high"));
        for (command, status) in [("suspend", "suspended"), ("resume", "waiting"), ("cancel", "cancelled")] {
            run(&format!("{command} {id}")).ok();
            becomes(id, status);
        }
        run(&format!("resume {id}")).fails(1, &["cancelled"]);

        assert_eq!(run("start test/fragile --wait --json").fails(1, &["mended"]).error()["status"], 500);
        sandbox.write("mended", "whole");
        assert_eq!(run("retry --flow test/fragile --json").json()["done"], 1);
        eventually(|| run("list --status completed --count").ok() == "1");
        assert_eq!(run("list --status completed --json").json()["instances"][0]["output"], "whole");
        assert_eq!(run("list").ok().lines().count(), 3);
    }
}

#[test]
fn without_a_host_a_start_is_queued_with_a_warning_and_a_filter_reaches_all() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    assert_eq!(sandbox.run("deploy echo.yaml").ok(), "test/echo@1.0.0 deployed");
    sandbox.run("start test/echo --priority high").fails(0, &["no host has workers"]);
    sandbox.write("inputs.jsonl", "1\n".repeat(1100));
    sandbox.run("start test/echo --inputs inputs.jsonl").ok();
    sandbox.run("cancel").fails(2, &["filter"]);
    sandbox.run("cancel --flow ''").fails(2, &["empty"]);
    sandbox.run("priority --priority medium low").fails(0, &["1100 instances"]);
    let queued = |level: usize| sandbox.run("queue --json").json()["levels"][level]["queued"].take();
    assert_eq!([0, 1, 2].map(queued), [1, 0, 1100].map(|count| json!(count)));
    assert!(sandbox.run("queue").ok().contains("1100"));
    sandbox.run("cancel --priority low").fails(0, &["1100 instances"]);
    assert_eq!(sandbox.count("ps_queue"), 1);
}

#[test]
fn run_and_runs_in_the_foreground_take_nothing_from_the_queue() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    sandbox.run("deploy echo.yaml").ok();
    let queued = sandbox.run("start test/echo").ok().to_owned();
    for command in ["run echo.yaml", "start test/echo --foreground", "start test/echo --quick --wait"] {
        assert_eq!(sandbox.run(&format!("{command} --input 7")).ok(), "7");
    }
    assert_eq!((sandbox.show(&queued)["status"].take(), sandbox.count("ps_instances")), (json!("pending"), 3));
}

#[tokio::test]
async fn run_can_use_a_server_and_deploys_nothing() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    let server = sandbox.serve("--store theirs.db").await;
    assert_eq!(sandbox.run(&format!("run echo.yaml --input 7 --server {}", server.url)).ok(), "7");
    assert_eq!(server.get("/v1/instances").await["instances"][0]["output"], 7);
    assert_eq!((server.get("/v1/flows").await, sandbox.path("penstock.db").exists()), (json!({ "flows": [] }), false));
}

#[test]
fn a_changed_version_needs_replace_and_one_bad_file_deploys_none() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    sandbox.run("deploy echo.yaml").ok();
    assert_eq!(sandbox.run("deploy echo.yaml --json").json()["flows"][0]["changed"], false);
    sandbox.flow("echo", "- other: { set: { a: 1 } }");
    sandbox.run("deploy echo.yaml").fails(1, &["--replace"]);
    sandbox.flow("zz", "- bad: {}");
    sandbox.run("deploy . --replace").fails(2, &["zz.yaml"]);
    assert_eq!(sandbox.count("ps_definitions"), 1);
    sandbox.run("deploy echo.yaml --replace").ok();
    assert_eq!(sandbox.run("start test/echo --foreground").json(), json!({ "a": 1 }));
}

#[test]
fn looking_at_a_store_that_is_not_there_makes_none() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("list --json").fails(0, &["no store at"]).json()["instances"], json!([]));
    sandbox.run("start test/echo").fails(1, &["no flow `test/echo`"]);
    assert_eq!(sandbox.path(".").read_dir().unwrap().count(), 0);
}

#[test]
fn a_key_cannot_drive_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    sandbox.run("run echo.yaml --key '\u{1b}[2J\nx'").ok();
    assert!(sandbox.run("list").ok().ends_with(r"\u{1b}[2J\nx"));
}
