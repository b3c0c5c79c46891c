//! The metrics by flow and by task, which need no collector.

use super::runners::Runner;
use super::*;

/// A count may come a moment after the change that it counts, so this waits until the page has every line.
async fn assert_lines(server: &Server, lines: &[&str]) -> String {
    let mut page = String::new();
    for _ in 0..2000 {
        page = server.get("/metrics").await.as_str().unwrap().to_owned();
        if lines.iter().all(|line| page.lines().any(|it| it == *line)) {
            return page;
        }
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    panic!("{lines:#?} are not all in:\n{page}");
}

#[tokio::test]
async fn instances_are_counted_by_flow_and_errors_by_the_task_that_raised_them() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let tasks = "
- guard:
    try:
      - caught: { raise: { error: { type: 'urn:test:bad', status: 503 } } }
    catch: {}
- outer:
    do:
      - fail: { if: '.fails', raise: { error: { type: 'urn:test:bad', status: 418 } } }
      - nap: { if: '.waits', wait: PT1H }";
    server.deploy("it", tasks).await;
    server.deploy("other", ECHO).await;
    let start = async |input: Value, status: &str| {
        let path = server.start(json!({ "flow": "test/it", "input": input })).await;
        until(&server, &path, status).await;
        path
    };
    start(json!({}), "completed").await;
    start(json!({}), "completed").await;
    start(json!({ "fails": true }), "faulted").await;
    let waiting = start(json!({ "waits": true }), "waiting").await;
    post(&server, &format!("{waiting}/cancel"), json!({})).await;
    post(&server, "/v1/instances", json!({ "flow": "test/other", "quick": true, "wait": "2m" })).await;

    let lines = [
        r#"penstock_flow_started_total{flow="test/it"} 4"#,
        r#"penstock_flow_completed_total{flow="test/it"} 2"#,
        r#"penstock_flow_faulted_total{flow="test/it"} 1"#,
        r#"penstock_flow_cancelled_total{flow="test/it"} 1"#,
        r#"penstock_flow_duration_seconds_count{flow="test/it"} 2"#,
        r#"penstock_flow_duration_seconds_bucket{flow="test/it",le="+Inf"} 2"#,
        r#"penstock_flow_started_total{flow="test/other"} 1"#,
        r#"penstock_flow_completed_total{flow="test/other"} 1"#,
        r#"penstock_task_failures_total{flow="test/it",task="guard/caught"} 4"#,
        r#"penstock_task_failures_total{flow="test/it",task="outer/fail"} 1"#,
    ];
    let page = assert_lines(&server, &lines).await;
    assert_eq!(page.matches("penstock_task_failures_total{").count(), 2, "{page}");
}

#[tokio::test]
async fn the_failures_of_a_flow_as_code_are_counted_by_the_name_of_the_step() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set runners.lease=5m").await;
    let mut runner = Runner::of(&server).await;
    let path = server.start(json!({ "flow": "test/code" })).await;
    let attempt = runner.take().await;
    let entries = json!([
        { "id": "reserve#1", "took": 0, "output": 1 },
        { "id": "charge#1", "took": 0, "error": { "status": 503 }, "retry_in": 0 },
        { "id": "charge#1", "took": 0, "output": 1 },
        { "id": "charge#2", "took": 0, "error": { "status": 402 } },
    ]);
    runner.append(&attempt, entries).await;
    runner.end(&attempt, json!({ "error": { "status": 402, "step": "charge#2" } })).await;
    until(&server, &path, "faulted").await;

    let lines = [
        r#"penstock_flow_started_total{flow="test/code"} 1"#,
        r#"penstock_flow_faulted_total{flow="test/code"} 1"#,
        r#"penstock_task_failures_total{flow="test/code",task="charge"} 2"#,
        // An error that leaves the function also counts under the flow's own name.
        r#"penstock_task_failures_total{flow="test/code",task="code"} 1"#,
    ];
    let page = assert_lines(&server, &lines).await;
    assert_eq!(page.matches("penstock_task_failures_total{").count(), 2, "{page}");
}
