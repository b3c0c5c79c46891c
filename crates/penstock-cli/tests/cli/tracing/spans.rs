//! Which spans an instance has, and what they hold.

use wiremock::matchers::any;
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::collector::Collector;
use super::*;

#[tokio::test]
async fn an_order_has_spans_for_its_tries_its_wait_and_its_child() {
    let (sandbox, collector, bank) = (Sandbox::new(), Collector::start().await, MockServer::start().await);
    Mock::given(any()).respond_with(ResponseTemplate::new(503)).up_to_n_times(1).mount(&bank).await;
    Mock::given(any()).respond_with(ResponseTemplate::new(204)).mount(&bank).await;
    let server = collector.serve(&sandbox, "").await;
    server.deploy("shipment", ECHO).await;
    let tasks = format!(
        "
- pay:
    try:
      - charge: {{ call: http, with: {{ method: post, endpoint: '{}' }} }}
    catch: {{ retry: {{ delay: PT0.01S, limit: {{ attempt: {{ count: 3 }} }} }} }}
{LISTEN}
- ship: {{ run: {{ workflow: {{ namespace: test, name: shipment, version: latest }} }} }}",
        bank.uri()
    );
    server.deploy("order", &tasks).await;
    let path = start_as_caller(&server, "test/order", TRACEPARENT).await;
    while server.get(&path).await["waiting_for"][0]["kind"] != "event" {}
    approve(&server, &path).await;
    until(&server, &path, "completed").await;
    stop(server);

    let spans = collector.spans();
    spans.assert_trees(
        "
test/order
  approval
  pay
    backoff
    pay/charge
      attempt
    pay/charge faulted 503
      attempt faulted 503
  ship
    test/shipment
      echo",
    );
    let (order, charges, backoff) = (spans.one("test/order"), spans.named("pay/charge"), spans.one("backoff"));
    assert!(spans.0.iter().all(|span| span.trace == TRACE && span.state == TRACESTATE), "{spans:#?}");
    assert!(spans.0.iter().all(|span| span.is_client == (span.name == "attempt")), "{spans:#?}");
    assert_eq!(order.parent, CALLER);
    assert_eq!(
        ["penstock.instance.id", "penstock.flow", "penstock.priority"].map(|name| order.get(name)),
        [id_of(&path), "test/order", "medium"]
    );
    assert_ne!(spans.one("echo").get("penstock.instance.id"), id_of(&path));
    assert!(charges[0].to <= backoff.from && backoff.to <= charges[1].from, "{spans:#?}");
    assert!(spans.one("pay").to <= spans.one("approval").from && spans.one("approval").to <= spans.one("ship").from);

    let calls = bank.received_requests().await.unwrap();
    assert_eq!(calls.len(), 2);
    for ((call, charge), number) in calls.iter().zip(charges).zip(["1", "2"]) {
        assert_eq!(call.headers["traceparent"], spans.child(charge, "attempt").traceparent());
        assert_eq!(call.headers["tracestate"], TRACESTATE);
        assert_eq!([charge.get("penstock.task"), charge.get("penstock.attempt")], ["/do/0/pay/try/0/charge", number]);
    }
}

#[tokio::test]
async fn each_pass_of_a_loop_each_branch_and_each_return_to_a_task_has_its_own_span() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let tasks = "
- count: { set: { n: '${ (.n // 0) + 1 }' } }
- again: { switch: [ { more: { when: '.n < 2', then: count } } ] }
- each:
    for: { in: '[1, 1]' }
    do:
      - both:
          fork:
            branches:
              - nap: { wait: PT0.001S }
              - note: { set: { a: 1 } }
- race:
    fork:
      compete: true
      branches:
        - slow: { wait: PT1H }
        - fast: { wait: PT0.001S }
- never: { if: 'false', set: { a: 1 } }
- guard:
    try:
      - fail: { raise: { error: { type: 'urn:test:bad', status: 418 } } }
    catch:
      do:
        - fail: { set: { a: 1 } }";
    sandbox.flow("shapes", tasks);
    collector.run(&sandbox, "run shapes.yaml", &[]).ok();

    collector.spans().assert_trees(
        "
test/shapes
  again
  again
  count
  count
  each
    each/both
      each/both/nap
      each/both/note
    each/both
      each/both/nap
      each/both/note
  guard
    guard/fail
    guard/fail faulted 418
  never skipped
  race
    race/fast
    race/slow cancelled",
    );
}

#[tokio::test]
async fn a_quick_run_has_its_spans_though_nothing_is_stored() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "").await;
    server.deploy("it", ECHO).await;
    post(
        &server,
        "/v1/instances",
        json!({ "flow": "test/it", "quick": true, "wait": "2m", "traceparent": TRACEPARENT }),
    )
    .await;
    stop(server);

    let spans = collector.spans();
    spans.assert_trees("test/it\n  echo");
    let (instance, task) = (spans.one("test/it"), spans.one("echo"));
    assert_eq!([&instance.trace, &instance.parent], [TRACE, CALLER]);
    assert!(instance.from <= task.from && task.to <= instance.to, "{spans:#?}");
}

#[tokio::test]
async fn a_start_that_is_held_back_is_delayed_and_then_queued() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "").await;
    let options = "metadata: { penstock: { debounce: { key: all, for: 100ms } } }";
    let document = format!("document: {{ dsl: '1.0.3', namespace: test, name: it, version: '1.0.0', {options} }}");
    let (status, reply) = server.call("POST /v1/flows", format!("{document}\ndo:\n{ECHO}")).await;
    assert_eq!(status, 201, "{reply}");
    let path = server.start(json!({ "flow": "test/it" })).await;
    until(&server, &path, "completed").await;
    stop(server);

    let spans = collector.spans();
    spans.assert_trees("test/it\n  delayed\n  echo");
    let delayed = spans.one("delayed");
    assert_eq!((delayed.from, delayed.to), (spans.one("test/it").from, spans.one("queued").from));
}

#[tokio::test]
async fn a_cancel_ends_the_spans_of_the_tasks_that_wait() {
    for query in ["", "?force=true"] {
        let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
        let server = collector.serve(&sandbox, "").await;
        server.deploy("it", &format!("- outer:\n    do:\n      {ECHO}\n      {LISTEN}")).await;
        let path = server.start(json!({ "flow": "test/it" })).await;
        until(&server, &path, "waiting").await;
        post(&server, &format!("{path}/cancel{query}"), json!({})).await;
        until(&server, &path, "cancelled").await;
        stop(server);

        let expected = "test/it cancelled\n  outer cancelled\n    outer/approval cancelled\n    outer/echo";
        collector.spans().assert_trees(expected);
    }
}

#[tokio::test]
async fn an_instance_that_is_retried_after_a_fault_gets_a_second_span_under_the_first() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "--allow shell").await;
    let check = "- check: { run: { shell: { command: 'test -e mended' } } }";
    server.deploy("it", &format!("{ECHO}\n- outer:\n    do:\n      {check}")).await;
    let path = server.start(json!({ "flow": "test/it" })).await;
    until(&server, &path, "faulted").await;
    sandbox.write("mended", "");
    post(&server, &format!("{path}/retry"), json!({})).await;
    until(&server, &path, "completed").await;
    stop(server);

    collector.spans().assert_trees(
        "
test/it faulted
  echo
  outer faulted 500
    outer/check faulted 500
      attempt faulted 500
  test/it
    outer
      outer/check
        attempt",
    );
}

#[tokio::test]
async fn nothing_of_a_flows_data_is_sent() {
    let (sandbox, collector, service) = (Sandbox::new(), Collector::start().await, MockServer::start().await);
    Mock::given(any()).respond_with(ResponseTemplate::new(500).set_body_string("zq-body")).mount(&service).await;
    let variables = collector.variables(&[("PENSTOCK_SECRET_KEY", "zq-secret")]);
    let server = sandbox.serve_with("--allow shell", &variables).await;
    let text = format!(
        "
document:
  dsl: '1.0.3'
  namespace: test
  name: it
  version: '1.0.0'
  metadata: {{ penstock: {{ labels: {{ zq-name: zq-label }} }} }}
use: {{ secrets: [key] }}
do:
- ask:
    try:
      - get: {{ call: http, with: {{ method: get, endpoint: '{}/zq-path', headers: {{ a: '${{ $secrets.key }}' }} }} }}
    catch: {{ retry: {{ limit: {{ attempt: {{ count: 2 }} }} }}, do: [ {{ note: {{ set: {{ a: zq-output }} }} }} ] }}
- print: {{ run: {{ shell: {{ command: 'echo zq-command' }} }} }}
- fail: {{ raise: {{ error: {{ type: 'urn:zq-type', status: 418, title: zq-title, detail: zq-detail }} }} }}",
        service.uri()
    );
    let (status, reply) = server.call("POST /v1/flows", text).await;
    assert_eq!(status, 201, "{reply}");
    let start = json!({ "flow": "test/it", "input": { "a": "zq-input" }, "key": "zq-key", "fairness_key": "zq-team" });
    let path = server.start(start).await;
    assert_eq!(until(&server, &path, "faulted").await["error"]["detail"], "zq-detail");
    stop(server);

    let spans = collector.spans();
    assert!(spans.one("test/it").has_failed && spans.one("fail").get("error.type") == "418", "{spans:#?}");
    for request in collector.requests() {
        let sent = String::from_utf8_lossy(&request.body);
        assert!(!sent.contains("zq-") && !sent.contains("127.0.0.1"), "{sent}");
    }
}
