//! The spans of runners' attempts, and of the steps of flows as code.

use super::collector::Collector;
use super::*;

/// A runner with no SDK, which has one function and one flow.
pub struct Runner<'a> {
    server: &'a Server,
    sequence: u64,
}

impl<'a> Runner<'a> {
    pub async fn of(server: &'a Server) -> Self {
        let registration = json!({ "pool": "images", "flows": [{ "flow": "test/code", "version": "1.0.0" }] });
        post(server, "/v1/runners/one/flows", registration).await;
        Self { server, sequence: 0 }
    }

    async fn sync(&mut self, mut request: Value, free: u32) -> Value {
        self.sequence += 1;
        let functions = ["resize", "test/code@1.0.0"];
        let own =
            json!({ "pool": "images", "functions": functions, "slots": 1, "free": free, "sequence": self.sequence });
        request.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        post(self.server, "/v1/runners/one/sync", request).await
    }

    pub async fn take(&mut self) -> Value {
        loop {
            if let Some(attempt) = self.sync(json!({}), 1).await["attempts"].get(0) {
                return attempt.clone();
            }
        }
    }

    /// Appends entries to the journal of a flow's attempt that has sent none before.
    pub async fn append(&mut self, attempt: &Value, entries: Value) {
        let flow = json!({ "token": attempt["token"], "seen": attempt["journal"], "saved": 0, "entries": entries });
        self.sync(json!({ "held": [attempt["token"]], "flows": [flow] }), 0).await;
    }

    pub async fn end(&mut self, attempt: &Value, mut result: Value) {
        result["token"] = attempt["token"].clone();
        let reply = self.sync(json!({ "results": [result] }), 0).await;
        assert!(reply["refused"].as_array().is_none_or(Vec::is_empty), "{reply}");
    }
}

#[tokio::test]
async fn each_attempt_of_a_runner_gets_the_context_of_its_own_span() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "--set runners.lease=5m").await;
    let tasks = "
- image:
    try:
      - resize: { metadata: { penstock: { pool: images } }, call: resize }
    catch: { retry: { delay: PT0.001S, limit: { attempt: { count: 2 } } } }";
    server.deploy("it", tasks).await;
    let path = start_as_caller(&server, "test/it", TRACEPARENT).await;
    until(&server, &path, "waiting").await;
    let (mut runner, mut attempts) = (Runner::of(&server).await, Vec::new());
    for result in [json!({ "error": { "status": 503 } }), json!({ "output": 1 })] {
        attempts.push(runner.take().await);
        runner.end(attempts.last().unwrap(), result).await;
    }
    until(&server, &path, "completed").await;
    stop(server);

    let spans = collector.spans();
    spans.assert_trees(
        "
test/it
  image
    backoff
    image/resize
      attempt
    image/resize faulted 503
      attempt",
    );
    let tasks = spans.named("image/resize");
    assert_eq!(spans.child(tasks[0], "queued").get("penstock.pool"), "images");
    for (attempt, task) in attempts.iter().zip(tasks) {
        let span = spans.child(task, "attempt");
        assert_eq!([&attempt["traceparent"], &attempt["tracestate"]], [span.traceparent().as_str(), TRACESTATE]);
        assert_eq!([span.get("penstock.pool"), span.get("penstock.function")], ["images", "resize"]);
    }
}

#[tokio::test]
async fn a_flow_as_code_has_spans_for_its_attempts_its_steps_and_its_child() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "--set runners.lease=5m").await;
    server.deploy("child", ECHO).await;
    let mut runner = Runner::of(&server).await;
    let path = start_as_caller(&server, "test/code", TRACEPARENT).await;
    let first = runner.take().await;
    let entries = json!([
        { "id": "reserve#1", "took": 0, "error": { "status": 503, "detail": "zq-detail" }, "retry_in": 0 },
        { "id": "reserve#1", "took": 0, "output": "zq-output" },
        { "id": "ship#1", "begin": { "child": { "flow": "test/child" } } },
    ]);
    runner.append(&first, entries).await;
    runner.end(&first, json!({ "pause": { "seen": 3 } })).await;
    let second = runner.take().await;
    runner.end(&second, json!({ "output": 1 })).await;
    until(&server, &path, "completed").await;
    stop(server);

    let spans = collector.spans();
    spans.assert_trees(
        "
test/code
  code
    attempt
    attempt
      reserve
      reserve retrying
    ship
      test/child
        echo",
    );
    let contexts = Vec::from_iter(spans.named("attempt").iter().map(|span| span.traceparent()));
    assert_eq!(json!(contexts), json!([first["traceparent"], second["traceparent"]]));
    assert!(collector.requests().iter().all(|request| !String::from_utf8_lossy(&request.body).contains("zq-")));
}

#[tokio::test]
async fn an_attempt_has_a_span_if_it_is_given_back_deferred_or_cancelled() {
    let (sandbox, collector) = (Sandbox::new(), Collector::start().await);
    let server = collector.serve(&sandbox, "--set runners.lease=5m").await;
    let call = "{ metadata: { penstock: { pool: images } }, call: resize }";
    server.deploy("it", &format!("- first: {call}\n- second: {call}")).await;
    let mut runner = Runner::of(&server).await;
    let path = server.start(json!({ "flow": "test/it" })).await;
    // A request that does not list an attempt as held gives it back.
    let (given_back, deferred) = (runner.take().await, runner.take().await);
    runner.end(&deferred, json!({ "deferred": true })).await;
    post(&server, &format!("/v1/attempts/{}/complete", deferred["token"].as_str().unwrap()), json!({ "output": 1 }))
        .await;
    let cancelled = runner.take().await;
    post(&server, &format!("{path}/cancel?force=true"), json!({})).await;
    until(&server, &path, "cancelled").await;
    stop(server);

    let spans = collector.spans();
    spans.assert_trees("test/it cancelled\n  first\n    attempt\n    attempt\n  second cancelled\n    attempt");
    let contexts = Vec::from_iter(spans.named("attempt").iter().map(|span| span.traceparent()));
    assert_eq!(json!(contexts), json!([given_back["traceparent"], deferred["traceparent"], cancelled["traceparent"]]));
}
