//! A trace stays whole when several processes work on its instance.

use penstock_testing::{Postgres, needs};

use super::collector::Collector;
use super::*;

fn waiting_flow() -> String {
    format!("- outer:\n    do:\n      {ECHO}\n      {LISTEN}\n- last: {{ set: {{ a: 1 }} }}")
}

async fn one_host_begins_and_another_ends(store: &str) {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let variables = |name| collector.variables(&[("OTEL_SERVICE_NAME", name)]);
    let first = sandbox.serve_with(store, &variables("first")).await;
    first.deploy("it", &waiting_flow()).await;
    let path = start_as_caller(&first, "test/it", TRACEPARENT).await;
    until(&first, &path, "waiting").await;
    let second = sandbox.serve_with(store, &variables("second")).await;
    stop(first);
    approve(&second, &path).await;
    until(&second, &path, "completed").await;
    stop(second);

    let spans = collector.spans();
    spans.assert_trees("test/it\n  last\n  outer\n    outer/approval\n    outer/echo");
    let hosts = ["outer/echo", "outer", "test/it"].map(|name| spans.one(name).resource["service.name"].as_str());
    assert_eq!(hosts, ["first", "second", "second"]);
    assert!(spans.0.iter().all(|span| span.trace == TRACE && span.state == TRACESTATE), "{spans:#?}");
    assert!(spans.one("outer").from <= spans.one("outer/echo").from);
}

#[tokio::test]
async fn two_hosts_on_sqlite_make_one_trace() {
    one_host_begins_and_another_ends("").await;
}

#[needs(postgres)]
#[tokio::test]
async fn two_hosts_on_postgresql_make_one_trace() {
    let database = Postgres::shared().database();
    one_host_begins_and_another_ends(&format!("--store {}", database.url())).await;
}

#[tokio::test]
async fn a_task_that_is_repeated_after_a_kill_has_one_span_and_a_new_attempt() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "--allow shell").await;
    let command = "echo $TRACEPARENT >> log; until [ -e go ] || [ ! -e log ]; do sleep 0.01; done";
    server.deploy("it", &format!("- work: {{ run: {{ shell: {{ command: '{command}' }} }} }}")).await;
    let path = server.start(json!({ "flow": "test/it" })).await;
    eventually(|| sandbox.lines("log").len() == 1);
    drop(server);
    sandbox.write("go", "");
    let server = collector.serve(&sandbox, "--allow shell").await;
    until(&server, &path, "completed").await;
    stop(server);

    let (spans, log) = (collector.spans(), sandbox.lines("log"));
    spans.assert_trees("test/it\n  work\n    attempt");
    assert_eq!(log[1], spans.one("attempt").traceparent());
    assert!(log[0] != log[1] && log[0].contains(&spans.one("attempt").trace), "{log:?}");
}

#[tokio::test]
async fn a_command_needs_no_variables_to_start_an_instance_that_a_host_traces() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    sandbox.flow("it", ECHO);
    sandbox.run("deploy it.yaml").ok();
    let started = Ran::of(sandbox.command("start test/it --json").env("TRACEPARENT", TRACEPARENT)).json();
    let server = collector.serve(&sandbox, "").await;
    until(&server, &format!("/v1/instances/{}", started["id"].as_str().unwrap()), "completed").await;
    stop(server);

    let spans = collector.spans();
    spans.assert_trees("test/it\n  echo");
    let instance = spans.one("test/it");
    assert_eq!([&instance.trace, &instance.parent], [TRACE, CALLER]);
    assert_eq!(spans.child(instance, "queued").from, instance.from);
}

#[tokio::test]
async fn a_command_that_cancels_an_instance_with_no_host_sends_its_open_spans() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "").await;
    server.deploy("it", &waiting_flow()).await;
    let path = server.start(json!({ "flow": "test/it" })).await;
    until(&server, &path, "waiting").await;
    stop(server);
    collector.run(&sandbox, &format!("cancel {}", id_of(&path)), &[]).ok();

    let expected = "test/it cancelled\n  outer cancelled\n    outer/approval cancelled\n    outer/echo";
    collector.spans().assert_trees(expected);
}
