//! What the commands and the API say of an instance or an event is so.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_history_has_an_output_or_says_that_it_was_left_out() {
    let (sandbox, text) = (Sandbox::new(), |bytes: usize| format!("{{ set: '${{ \"x\" * {bytes} }}' }}"));
    let server = sandbox.serve("").await;
    server
        .deploy(
            "it",
            &format!("- a: {}\n- b: {}\n- c: {{ do: [d: {{ set: '${{ null }}' }}] }}", text(3000), text(100_000)),
        )
        .await;
    let instance = server.start(json!({ "flow": "test/it", "wait": "1m" })).await;
    let history = server.get(&format!("{instance}/history")).await;
    let shown = history["history"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it.get("output").cloned(), it["output_omitted"] == true));
    let expected = [(Some(json!("x".repeat(3000))), false), (None, true), (Some(json!(null)), false), (None, true)];
    assert_eq!(Vec::from_iter(shown), expected);
}

#[tokio::test]
async fn the_explanation_says_what_a_retry_would_do() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--allow shell").await;
    let fail = "a: { run: { shell: { command: 'false' } } }";
    server.deploy("plain", &format!("- {fail}")).await;
    server
        .deploy(
            "again",
            &format!("- t: {{ try: [{fail}], catch: {{ do: [up: {{ raise: {{ error: '${{ $error }}' }} }}] }} }}"),
        )
        .await;
    server.deploy("parent", "- c: { run: { workflow: { namespace: test, name: plain } } }").await;
    for (flow, advice) in [
        ("plain", "A retry continues there."),
        ("again", "It stands at `t/up`, which raised this error, so a retry would only raise it again."),
        ("parent", "A retry is passed on to its child "),
    ] {
        let instance = server.start(json!({ "flow": format!("test/{flow}"), "wait": "1m" })).await;
        let id = instance.rsplit('/').next().unwrap();
        let shown = sandbox.run(&format!("show {id}"));
        assert!(shown.ok().contains(advice), "{}", shown.out);
    }
}

#[tokio::test]
async fn a_pending_stop_is_shown_and_a_filter_resumes_it() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--allow shell").await;
    server.deploy("it", "- a: { run: { shell: { command: 'touch began; until test -e go; do sleep 0.02; done' } } }\n- b: { wait: P1D }").await;
    let instance = server.start(json!({ "flow": "test/it" })).await;
    let id = instance.rsplit('/').next().unwrap().to_owned();
    eventually(|| sandbox.path("began").exists());
    for filter in ["--flow test/it", "--status suspended"] {
        sandbox.run(&format!("suspend {id}")).ok();
        assert!(sandbox.run(&format!("show {id}")).ok().contains("running (suspending)"));
        sandbox.run(&format!("resume {filter}")).fails(0, &["done for 1 instance"]);
        assert_eq!(sandbox.show(&id)["suspending"], false);
    }
    sandbox.run(&format!("cancel {id}")).ok();
    assert!(sandbox.run(&format!("show {id}")).ok().contains("running (cancelling)"));
    sandbox.write("go", "");
    eventually(|| sandbox.show(&id)["status"] == "cancelled");
    assert_eq!(sandbox.show(&id)["cancelling"], false);
}

#[test]
fn a_start_says_when_its_key_was_known() {
    let sandbox = Sandbox::new();
    sandbox.flow("it", "- a: { set: {} }");
    sandbox.run("deploy it.yaml").ok();
    let [first, second] = [(); 2].map(|()| sandbox.run("start test/it --key k"));
    assert_eq!(first.ok(), second.ok());
    assert!(!first.err.contains("Nothing new") && second.err.contains("Nothing new was started"), "{}", second.err);
    sandbox.write("rows.jsonl", "1\n2\n");
    sandbox.run("start test/it --key rows --inputs rows.jsonl").ok();
    sandbox.write("rows.jsonl", "1\n2\n3\n");
    sandbox.run("start test/it --key rows --inputs rows.jsonl").fails(0, &["2 of those made no new instance"]);
}

#[tokio::test]
async fn a_batch_is_its_events_in_order_and_each_names_the_instance_that_it_started() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let paid = "{ with: { type: paid }, correlate: { n: { from: .data, expect: '${ .[0] }' } } }";
    let on = "schedule: { on: { one: { with: { type: placed } } } }";
    server.deploy("order", &format!("- l: {{ listen: {{ to: {{ one: {paid} }} }} }}\n{on}")).await;
    let event = |kind, n| json!({ "type": kind, "source": "/shop", "id": format!("{kind}-{n}"), "data": n });
    let batch = Vec::from_iter((0..100).flat_map(|n| [event("placed", n), event("paid", n)]));
    assert_eq!(server.call("POST /v1/events", json!(batch)).await.0, 202);
    eventually(|| sandbox.run("list --status completed --json").json()["instances"].as_array().unwrap().len() == 100);
    let matched = &server.get("/v1/events?id=placed-7").await["events"][0]["matched"][0];
    let id = matched["instance"].as_str().unwrap();
    assert_eq!((&matched["started"], &sandbox.show(id)["output"]), (&json!(true), &json!([7])));
    assert!(sandbox.run("events --id placed-7").ok().ends_with(&format!("{id} (started)")));
}
