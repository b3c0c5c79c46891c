//! Advice through `check`, `doctor` and the API; and the log, completions and help.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn check_doctor_and_the_api_give_codes_that_a_setting_silences() {
    let sandbox = Sandbox::new();
    for name in ["a", "b", "c"] {
        let source = flow(name, "- nap: { wait: 1s }")
            .replace("version:", "metadata: { penstock: { priority: high } }, version:");
        sandbox.write(&format!("flows/{name}.yaml"), source);
    }
    sandbox.run("check flows").fails(0, &["advice[not-portable]", "advice[mostly-high]: 3 of these 3 flows"]);
    assert_eq!(sandbox.run("check flows --set advice.silence=not-portable,mostly-high").fails(0, &[]).err, "");
    sandbox.run("check flows --set advice.silence=mostly-hihg").fails(2, &["did you mean `mostly-high`?"]);

    let server =
        sandbox.serve("--flows flows --set persistence.retain=forever --set advice.silence=not-portable").await;
    let report = server.get("/v1/advice").await;
    let codes = Vec::from_iter(report["advice"].as_array().unwrap().iter().map(|it| &it["code"]));
    assert_eq!(json!([codes, report["silenced"]]), json!([["mostly-high", "kept-forever"], ["not-portable"]]));
    let said = sandbox.run(&format!("doctor --server {}", server.url));
    assert!(said.fails(0, &["Silenced: not-portable"]).ok().contains("evidence: 3 of the 3 deployed flows are high"));
    assert!(sandbox.run("doctor").ok().contains("advice[not-portable]: test/a: "));
}

#[test]
fn the_examples_and_the_defaults_draw_none() {
    let sandbox = Sandbox::new();
    let examples = root().join("examples");
    assert_eq!(sandbox.run(&format!("check {}", examples.display())).fails(0, &[]).err, "");
    sandbox.run(&format!("deploy {}", examples.display())).ok();
    assert_eq!(sandbox.run("doctor --json").json(), json!({ "advice": [], "silenced": [] }));
}

#[tokio::test]
async fn a_server_s_log_is_json_lines_of_the_chosen_level_with_the_instance_and_its_trace() {
    for (level, messages) in [("WARN", 1), ("debug", 4)] {
        let sandbox = Sandbox::new();
        let server = sandbox.serve_with("--set log.format=json", &[("PENSTOCK_LOG_LEVEL", level)]).await;
        server.deploy("it", "- it: { set: '${ 1 / .n }' }").await;
        let traceparent = format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8));
        server.start(json!({ "flow": "test/it", "input": { "n": 1 }, "wait": "1m" })).await;
        let path = server.start(json!({ "flow": "test/it", "wait": "1m", "traceparent": traceparent })).await;
        server.process.signal(Signal::TERM);
        let log = server.process.wait().err;
        let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(&log)));
        let fault = lines.iter().find(|it| it["message"] == "an instance faulted").expect(&log);
        assert!(path.ends_with(fault["instance"].as_str().unwrap()) && fault["flow"] == "test/it", "{log}");
        assert_eq!((lines.len(), &fault["trace_id"]), (messages, &json!("ab".repeat(16))), "{log}");
    }
    Sandbox::new().run("list --set log.format=xml").fails(2, &["log.format", "text or json"]);
}

#[test]
fn bash_completes_a_command_and_its_flags() {
    let sandbox = Sandbox::new();
    sandbox.write("script", sandbox.run("completions Bash").ok());
    let ask = "source ./script; COMP_WORDS=(penstock start --prio); COMP_CWORD=2; _penstock penstock --prio start; echo $COMPREPLY";
    let mut bash = std::process::Command::new("bash");
    assert_eq!(Ran::of(bash.args(["-c", ask]).current_dir(sandbox.path(""))).ok(), "--priority");
}
