//! Explanations, metrics and traces, through a real server.

use serde_json::{Value, json};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::support::*;

#[tokio::test]
async fn an_explanation_has_the_whole_filter_and_tells_any_from_all() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    for (mode, link) in [("any", "or"), ("all", "and")] {
        let filters = "[ with: { type: approved, subject: E-7 }, with: { type: rejected, data: '${ .sum > 9 }' } ]";
        server.deploy(mode, &format!("- hear: {{ listen: {{ to: {{ {mode}: {filters} }} }} }}")).await;
        let id = sandbox.run(&format!("start test/{mode}")).ok().to_owned();
        let text =
            format!(r#"approved with subject = "E-7", {link} for the event rejected with data = "${{ .sum > 9 }}""#);
        eventually(|| sandbox.show(&id)["status"] == "waiting");
        let shown = sandbox.run(&format!("show {id}"));
        assert!(shown.ok().contains(&text), "{shown:?}");
    }
}

#[tokio::test]
async fn a_fault_s_data_is_not_logged_and_its_retry_is_timed_from_the_retry() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--allow shell").await;
    server.deploy("it", "- pay: { run: { shell: { command: 'echo card-4111 >&2; test -e fixed' } } }").await;
    let path = server.start(serde_json::json!({ "flow": "test/it", "wait": "1m" })).await;
    sandbox.write("fixed", "");
    server.call(&format!("POST {path}/retry"), "").await;
    server.get(&format!("{path}?wait=1m")).await;

    let history = server.get(&format!("{path}/history")).await["history"].take();
    assert!(history[0]["error"].to_string().contains("card-4111"), "{history}");
    assert!(history[1]["started_at"].as_str() >= history[0]["finished_at"].as_str(), "{history}");
    server.process.signal(rustix::process::Signal::TERM);
    let log = server.process.wait().err;
    assert!(log.contains("/do/0/pay") && !log.contains("card-4111"), "{log}");
}

/// Its first reason, once that is of this kind.
async fn reason(server: &Server, instance: &str, kind: &str) -> Value {
    let mut last = Value::Null;
    for _ in 0..6000 {
        last = server.get(&format!("{instance}/explanation")).await;
        if last["reasons"][0]["kind"] == kind {
            assert_eq!(last["summary"], last["reasons"][0]["text"]);
            return last["reasons"][0].take();
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("{last}")
}

fn id(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

#[tokio::test]
async fn an_explanation_names_the_task_and_what_it_lacks() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set limits.vendor.concurrency=1").await;
    let start = async |name: &str, tasks: &str| {
        server.deploy(name, tasks).await;
        server.start(json!({ "flow": format!("test/{name}"), "input": { "order": 7 } })).await
    };
    let raise = "charge: { raise: { error: { type: 'urn:busy', status: 503, title: Busy, detail: try later } } }";
    let retrying = start("retry", &format!("- pay: {{ try: [ {raise} ], catch: {{ retry: {{ delay: 1h }} }} }}")).await;
    let it = reason(&server, &retrying, "retry").await;
    assert_eq!(
        (&it["task"], &it["attempt"], &it["last_error"]["status"]),
        (&json!("/do/0/pay"), &json!(2), &json!(503))
    );
    assert_eq!(it["due_at"], server.get(&retrying).await["waiting_for"][0]["until"]);
    let shown = sandbox.run(&format!("show {}", id(&retrying)));
    assert!(shown.ok().contains("`pay` failed, and attempt 2 is due in 59m"), "{shown:?}");
    assert!(shown.ok().contains("Last error: Busy (503): try later."), "{shown:?}");

    let filter = "{ with: { type: paid }, correlate: { order: { from: .data.order, expect: '${ .order }' } } }";
    let listening = start("listen", &format!("- paid: {{ listen: {{ to: {{ one: {filter} }} }} }}")).await;
    let it = reason(&server, &listening, "event").await;
    assert_eq!(
        it["events"],
        json!([{ "type": "paid", "correlations": { "order": 7 }, "read_from": { "order": ".data.order" } }])
    );
    assert_eq!(it["text"], "`paid` waits for the event paid with order = 7.");
    assert_eq!(sandbox.run("list --task paid --json").json()["instances"][0]["id"], id(&listening));
    sandbox.run("suspend --task paid").ok();
    reason(&server, &listening, "suspended").await;
    assert_eq!(server.get(&retrying).await["status"], "waiting");

    let parent =
        start("parent", "- sub: { run: { workflow: { namespace: test, name: retry, version: latest } } }").await;
    let child = reason(&server, &parent, "child").await["child"].take();
    assert_eq!(server.get(&format!("/v1/instances/{}", child.as_str().unwrap())).await["parent"], id(&parent));

    sandbox.run("limits pause vendor").ok();
    let limited = start("limit", "- ask: { metadata: { penstock: { limit: vendor } }, wait: 1s }").await;
    let text = "`ask` waits for a permit of the limit vendor, which is paused.";
    assert_eq!(reason(&server, &limited, "limit").await["text"], text);

    let faulted = start("fault", &format!("- {raise}")).await;
    let text = "It faulted at `charge`: Busy (503): try later. \
        It stands at `charge`, which raised this error, so a retry would only raise it again.";
    assert_eq!(reason(&server, &faulted, "faulted").await["text"], text);
    let unknown = "GET /v1/instances/00000000-0000-0000-0000-000000000000";
    for route in ["explanation", "timeline"] {
        assert_eq!(server.call(&format!("{unknown}/{route}"), "").await.0, 404);
    }
}

#[tokio::test]
async fn a_queued_instance_says_what_is_ahead_and_whether_a_host_can_run_it() {
    let sandbox = Sandbox::new();
    sandbox.flow("sh", "- it: { run: { shell: { command: 'true' } } }");
    sandbox.run("deploy sh.yaml").ok();
    let ids = ["low", "high", "low"].map(|it| sandbox.run(&format!("start test/sh --priority {it}")).ok().to_owned());
    let queued = || sandbox.show(&ids[2])["explanation"]["reasons"][0].take();
    let it = queued();
    assert_eq!(json!([it["level"], it["ahead"], it["above"], it["runnable"]]), json!(["low", 1, 1, false]));
    assert!(it["text"].as_str().unwrap().starts_with("No host has workers"), "{it}");
    let _server = sandbox.serve("").await;
    assert!(queued()["text"].as_str().unwrap().contains("offers all that its flow needs: shell."), "{}", queued());
}

#[tokio::test]
async fn an_explanation_hides_a_secret_that_is_expected() {
    let sandbox = Sandbox::new();
    sandbox.write("secrets/key", "hunter2-hunter2");
    let server = sandbox.serve("--set secrets_dir=secrets").await;
    let filter = "{ with: { type: a }, correlate: { key: { from: .subject, expect: '${ $secrets.key }' } } }";
    server.deploy("it", &format!("- it: {{ listen: {{ to: {{ one: {filter} }} }} }}\nuse: {{ secrets: [key] }}")).await;
    let it = reason(&server, &server.start(json!({ "flow": "test/it" })).await, "event").await;
    assert!(it["events"][0]["correlations"]["key"].is_string() && !it.to_string().contains("hunter2"), "{it}");
}

#[tokio::test]
async fn metrics_and_activity_count_by_priority() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set queue.workers=8 --set limits.vendor.concurrency=1").await;
    server.deploy("it", "- it: { set: '${ 1 + .n }' }").await;
    for (level, n) in [("high", json!(1)), ("high", json!(2)), ("low", json!("fault"))] {
        server.start(json!({ "flow": "test/it", "priority": level, "input": { "n": n }, "wait": "60s" })).await;
    }
    let mut activity = Value::Null;
    let faulted =
        |it: &Value| it["points"].as_array().is_some_and(|it| it.iter().any(|it| it["levels"]["low"]["faulted"] == 1));
    for _ in 0..600 {
        activity = server.get("/v1/activity?window=5m").await;
        if faulted(&activity) {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert!(faulted(&activity) && activity["step_seconds"] == 2 && activity["workers"]["total"] == 8, "{activity}");
    let metrics = server.get("/metrics").await;
    let (metrics, manual) =
        (metrics.as_str().unwrap(), std::fs::read_to_string(root().join("docs/operations.md")).unwrap());
    for line in [
        "penstock_instances_completed_total{priority=\"high\"} 2",
        "penstock_instances_faulted_total{priority=\"low\"} 1",
        "penstock_start_delay_seconds_bucket{priority=\"high\",le=\"+Inf\"} 2",
        "penstock_instances_queued{priority=\"medium\"} 0",
        "penstock_limit_held{limit=\"vendor\"} 0",
        "penstock_background_workers 4",
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} is not in {metrics}");
    }
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE penstock_")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "docs/operations.md lacks {name}");
    }
    for window in ["0s", "25h", "soon"] {
        assert_eq!(server.call(&format!("GET /v1/activity?window={window}"), "").await.0, 400);
    }
}

#[tokio::test]
async fn a_trace_reaches_the_calls_of_an_instance_and_its_children_after_unloading() {
    let (sandbox, service) = (Sandbox::new(), MockServer::start().await);
    Mock::given(any()).respond_with(ResponseTemplate::new(204)).mount(&service).await;
    let server = sandbox.serve("--set persistence.time_to_unload=0s").await;
    let call = |path: &str, more: &str| {
        format!("- {path}: {{ call: http, with: {{ method: get, endpoint: '{}/{path}'{more} }} }}\n", service.uri())
    };
    server.deploy("child", &call("child", "")).await;
    let child = "- sub: { run: { workflow: { namespace: test, name: child, version: latest } } }\n";
    let tasks = [&call("first", ""), child, &call("own", ", headers: { TraceParent: mine }"), &call("last", "")];
    server.deploy("parent", &tasks.concat()).await;
    let trace = format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8));
    let seen = async || {
        let requests = service.received_requests().await.unwrap();
        service.reset().await;
        Mock::given(any()).respond_with(ResponseTemplate::new(204)).mount(&service).await;
        let context = |it: &wiremock::Request| {
            let values = ["traceparent", "tracestate"].into_iter().flat_map(|name| it.headers.get_all(name));
            Vec::from_iter(values.map(|value| value.to_str().unwrap())).join(" ")
        };
        Vec::from_iter(requests.iter().map(context))
    };
    let start = async |body: Value, header: &str| {
        answer(server.request("POST /v1/instances", body).header("traceparent", header).header("tracestate", "a=1"))
            .await
    };
    start(json!({ "flow": "test/parent", "wait": "60s" }), &trace).await;
    let both = format!("{trace} a=1");
    assert_eq!(seen().await, [&both, &both, "mine", &both]);
    start(json!({ "flow": "test/child", "wait": "60s", "quick": true }), &trace).await;
    start(json!({ "flow": "test/child", "wait": "60s" }), "nonsense").await;
    Ran::of(sandbox.command(&format!("start test/child --wait --server {}", server.url)).env("TRACEPARENT", &trace))
        .ok();
    assert_eq!(seen().await, [&both, "", &trace]);
    assert_eq!(start(json!({ "flow": "test/child", "traceparent": "nonsense" }), "").await.0, 400);
}
