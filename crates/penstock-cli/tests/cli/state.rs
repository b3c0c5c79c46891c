//! Showing a live instance's data and progress.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn show_has_a_loops_progress_and_with_state_its_data() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let tasks = "
- rows:
    for: { in: '[range(12005)]' }
    do:
      - note: { set: { row: '${ $item }' }, export: { as: '{ last: .row }' } }
      - stop: { if: '.row == 1002', wait: PT1H }";
    server.deploy("import", tasks).await;
    let path = server.start(json!({ "flow": "test/import" })).await;
    let id = path.rsplit('/').next().unwrap();
    eventually(|| sandbox.show(id)["status"] == "waiting");

    assert!(sandbox.run(&format!("show {id}")).ok().contains("rows: 1,002 of 12,005"));
    let shown = sandbox.run(&format!("show {id} --state")).ok().to_owned();
    assert!(shown.contains(r#"$context  {"last":1002}"#) && shown.contains(r#"{"row":1002}"#), "{shown}");
    let state = json!({ "context": { "last": 1002 }, "tasks": [
        { "task": "/do/0/rows/do/1/stop", "input": { "row": 1002 }, "progress": null },
        { "task": "/do/0/rows", "input": {}, "progress": { "done": 1002, "total": 12005 } },
    ] });
    assert_eq!(server.get(&format!("{path}/state")).await, state);
    assert_eq!(sandbox.run(&format!("show {id} --state --json")).json(), state);
}
