//! How a trace's context gets into an instance, and out to what it calls.

use wiremock::matchers::any;
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::collector::Collector;
use super::*;

#[tokio::test]
async fn a_run_joins_the_trace_in_its_variable_and_a_command_gets_its_attempt() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    sandbox.flow("it", PRINT_CONTEXT);
    let printed =
        collector.run(&sandbox, "run it.yaml", &[("TRACEPARENT", TRACEPARENT), ("TRACESTATE", TRACESTATE)]).json();

    let spans = collector.spans();
    spans.assert_trees("test/it\n  print\n    attempt");
    assert_eq!([&spans.one("test/it").trace, &spans.one("test/it").parent], [TRACE, CALLER]);
    assert_eq!(printed.as_str().unwrap().trim(), format!("{} {TRACESTATE}", spans.one("attempt").traceparent()));
}

#[tokio::test]
async fn an_instance_that_an_event_starts_joins_that_events_trace() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "").await;
    server.deploy("it", &format!("{ECHO}\nschedule: {{ on: {{ one: {{ with: {{ type: placed }} }} }} }}")).await;
    let event =
        json!({ "type": "placed", "source": "/test", "id": "1", "traceparent": TRACEPARENT, "tracestate": TRACESTATE });
    post(&server, "/v1/events", event).await;
    eventually(|| !collector.spans().named("test/it").is_empty());
    stop(server);

    let spans = collector.spans();
    spans.assert_trees("test/it\n  echo");
    let instance = spans.one("test/it");
    assert_eq!([&instance.trace, &instance.parent, &instance.state], [TRACE, CALLER, TRACESTATE]);
}

#[tokio::test]
async fn a_start_without_a_valid_context_begins_a_trace_of_its_own() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "").await;
    server.deploy("it", ECHO).await;
    for path in [server.start(json!({ "flow": "test/it" })).await, start_as_caller(&server, "test/it", "00-0").await] {
        until(&server, &path, "completed").await;
    }
    stop(server);

    let spans = collector.spans();
    spans.assert_trees("test/it\n  echo\ntest/it\n  echo");
    let instances = spans.named("test/it");
    assert!(instances.iter().all(|span| span.parent.is_empty() && span.state.is_empty()), "{spans:#?}");
    assert_ne!(instances[0].trace, instances[1].trace);
}

#[tokio::test]
async fn a_trace_that_its_caller_does_not_sample_is_passed_on_and_has_no_spans() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "--allow shell").await;
    server.deploy("it", PRINT_CONTEXT).await;
    let path = start_as_caller(&server, "test/it", &format!("00-{TRACE}-{CALLER}-00")).await;
    let output = until(&server, &path, "completed").await["output"].take();
    stop(server);

    let printed = output.as_str().unwrap().trim();
    assert!(
        printed.starts_with(&format!("00-{TRACE}-")) && printed.ends_with(&format!("-00 {TRACESTATE}")),
        "{printed}"
    );
    collector.spans().assert_trees("");
}

#[tokio::test]
async fn a_host_that_exports_nothing_passes_on_the_callers_context_unless_a_task_has_its_own() {
    let (sandbox, service) = (Sandbox::new(), MockServer::start().await);
    Mock::given(any()).respond_with(ResponseTemplate::new(204)).mount(&service).await;
    let server = sandbox.serve("--allow shell").await;
    let call = |name: &str, headers: &str| {
        let url = service.uri();
        format!("- {name}: {{ call: http, with: {{ method: get, endpoint: '{url}', headers: {{ {headers} }} }} }}")
    };
    server.deploy("it", &[call("plain", ""), call("own", "Traceparent: mine"), PRINT_CONTEXT.into()].join("\n")).await;
    let path = start_as_caller(&server, "test/it", TRACEPARENT).await;
    let output = until(&server, &path, "completed").await["output"].take();

    assert_eq!(output.as_str().unwrap().trim(), format!("{TRACEPARENT} {TRACESTATE}"));
    let calls = service.received_requests().await.unwrap();
    assert_eq!([&calls[0].headers["traceparent"], &calls[0].headers["tracestate"]], [TRACEPARENT, TRACESTATE]);
    assert_eq!(Vec::from_iter(calls[1].headers.get_all("traceparent")), ["mine"]);
    assert!(!calls[1].headers.contains_key("tracestate"));
}
