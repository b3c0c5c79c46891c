//! The routes, through a real server.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn flows_are_deployed_listed_and_replaced() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    server.deploy("echo", ECHO).await;
    let changed = flow("echo", "- other: { set: { a: 1 } }");
    assert_eq!(server.call("POST /v1/flows", flow("echo", ECHO)).await.0, 200);
    assert_eq!(server.call("POST /v1/flows", &changed).await.0, 409);
    assert_eq!(server.call("POST /v1/flows?replace=true", &changed).await.0, 201);
    assert_eq!(server.get("/v1/flows").await["flows"][0]["flow"], "test/echo");
    assert_eq!(server.get("/v1/flows/test/echo").await["source"], changed);
    assert_eq!(server.call("GET /v1/flows/test/echo?version=2.0.0", "").await.0, 404);
    let (status, problem) = server.call("POST /v1/flows", flow("bad", "- a: { ste: {} }")).await;
    assert_eq!((status, &problem["diagnostics"][0]["line"]), (400, &json!(3)));
}

#[tokio::test]
async fn an_instance_is_started_awaited_found_and_deleted() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    server.deploy("echo", ECHO).await;
    let start = json!({ "flow": "test/echo@1.0.0", "input": null, "key": "a b&c", "priority": "High", "wait": "1m" });
    let (status, instance) = server.call("POST /v1/instances", &start).await;
    assert_eq!((status, &instance["status"], &instance["priority"]), (201, &json!("completed"), &json!("high")));
    for field in ["output", "error", "host"] {
        assert_eq!(instance.get(field), Some(&Value::Null), "{field}");
    }
    let time = |field: &str| instance[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("created_at") <= time("started_at") && time("started_at") <= time("finished_at"));
    assert_eq!(server.call("POST /v1/instances", &start).await, (200, instance.clone()));
    assert_eq!(server.call("POST /v1/instances", json!({ "flow": "test/echo", "key": "a b&c" })).await.0, 409);
    let found = server.get("/v1/instances?flow=test/echo&status=completed&priority=&key=a%20b%26c").await;
    assert_eq!(found, json!({ "instances": [instance], "next_cursor": null }));
    let path = format!("/v1/instances/{}", instance["id"].as_str().unwrap());
    assert_eq!(server.get(&format!("{path}/history")).await["history"][0]["task"], "/do/0/echo");
    assert_eq!(server.call(&format!("DELETE {path}"), "").await.0, 204);
    assert_eq!(server.call(&format!("GET {path}"), "").await.0, 404);
}

#[tokio::test]
async fn a_wait_that_runs_out_gives_the_instance_as_it_is_and_commands_move_it() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    server.deploy("nap", "- nap: { wait: PT1H }").await;
    let path = server.start(json!({ "flow": "test/nap" })).await;
    let idle = server.get(&format!("{path}?wait=50ms")).await;
    assert_eq!((&idle["status"], &idle["waiting_for"][0]["task"]), (&json!("waiting"), &json!("/do/0/nap")));
    assert_eq!(server.call(&format!("PATCH {path}"), json!({ "priority": "low" })).await.1["priority"], "low");
    assert_eq!(server.call(&format!("DELETE {path}"), "").await.0, 409);
    assert_eq!(server.call(&format!("POST {path}/retry"), "").await.0, 409);
    for (command, status) in [("suspend", "suspended"), ("resume", "waiting"), ("cancel", "cancelled")] {
        assert_eq!(server.call(&format!("POST {path}/{command}"), "").await.0, 200);
        while server.get(&path).await["status"] != status {}
    }
}

#[tokio::test]
async fn foreground_and_quick_runs_answer_for_themselves() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--allow shell --set queue.workers=1 --set queue.background_share=0").await;
    server.deploy("echo", ECHO).await;
    server
        .deploy("stuck", "- stuck: { run: { shell: { command: 'while [ -e penstock.db ]; do sleep 0.1; done' } } }")
        .await;
    let quick = json!({ "flow": "test/echo", "input": 7, "mode": "foreground", "quick": true, "wait": "1m" });
    assert_eq!(server.call("POST /v1/instances", &quick).await.1["output"], 7);
    server.start(json!({ "flow": "test/stuck", "mode": "foreground" })).await;
    for start in [quick, json!({ "flow": "test/echo", "mode": "foreground" })] {
        let refused = server.request("POST /v1/instances", start).send().await.unwrap();
        assert_eq!((refused.status().as_u16(), refused.headers().contains_key("retry-after")), (429, true));
    }
    assert_eq!(sandbox.count("ps_instances"), 1);
}

#[tokio::test]
async fn a_batch_keeps_its_order_and_says_what_was_started() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set queue.workers=0").await;
    server.deploy("echo", ECHO).await;
    let start = |key: usize, input| json!({ "flow": "test/echo", "key": key.to_string(), "input": input });
    let batch = async |starts: Vec<Value>| server.call("POST /v1/instances/batch", json!({ "starts": starts })).await;
    let (status, started) = batch((0..1000).map(|key| start(key, 0)).collect()).await;
    let keys = started["instances"].as_array().unwrap().iter().map(|it| it["key"].as_str().unwrap().parse().unwrap());
    assert!(status == 201 && (0..1000).eq::<Vec<usize>>(keys.collect()));
    assert_eq!(batch((0..1001).map(|key| start(key + 1000, 0)).collect()).await.0, 400);
    let (status, problem) = batch(vec![start(2000, 0), json!({ "flow": "test/ehco" })]).await;
    assert_eq!((status, &problem["index"], sandbox.count("ps_instances")), (404, &json!(1), 1000));
    let (status, problem) = batch(vec![start(2000, 0), start(5, 1), start(6, 0)]).await;
    assert_eq!((status, &problem["index"], sandbox.count("ps_instances")), (409, &json!(1), 1001));
    assert!(problem["started"][0].is_string() && problem["started"][1].is_null());
    assert_eq!(problem["started"][2], started["instances"][6]["id"]);
    let queue = server.get("/v1/queue").await;
    assert_eq!((&queue["levels"][1]["queued"], &queue["background_workers"]), (&json!(1001), &json!(0)));
}

#[tokio::test]
async fn a_bad_request_gets_a_problem_that_names_the_cause() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    server.deploy("echo", ECHO).await;
    let deep = format!(r#"{{"flow": "test/echo", "input": {}{}}}"#, "[".repeat(200), "]".repeat(200));
    for (route, body, status, cause) in [
        ("POST /v1/instances", "", 400, "JSON object"),
        ("POST /v1/instances", "{", 400, "line 1"),
        ("POST /v1/instances", "{}", 400, "`flow`"),
        ("POST /v1/instances", r#"{"flow": "test/echo", "priorty": "high"}"#, 400, "priorty"),
        ("POST /v1/instances", r#"{"flow": "test/echo", "priority": "urgent"}"#, 400, "high, medium, low"),
        ("POST /v1/instances", r#"{"flow": "test/echo", "wait": "soon"}"#, 400, "wait"),
        ("POST /v1/instances", r#"{"flow": "test/echo", "key": ""}"#, 400, "key"),
        ("POST /v1/instances", &deep, 400, "input"),
        ("POST /v1/instances", r#"{"flow": "echo"}"#, 404, "did you mean `test/echo`"),
        ("GET /v1/instances?limit=1001", "", 400, "limit"),
        ("GET /v1/instances?status=done", "", 400, "completed"),
        ("GET /v1/instances?cursor=x", "", 400, "cursor"),
        ("GET /v1/instances?stauts=running", "", 400, "stauts"),
        ("GET /v1/instances/7", "", 404, "`7`"),
        ("POST /v1/instances?wait=5s", r#"{"flow": "test/echo"}"#, 400, "in its body"),
        ("GET /v1/instances?flow=echo", "", 400, "namespace"),
        ("GET /v2", "", 404, "/v2"),
        ("PUT /v1/queue", "", 405, "PUT"),
    ] {
        let (found, problem) = server.call(route, body).await;
        assert!(found == status && problem["detail"].as_str().unwrap().contains(cause), "{route} {body}: {problem}");
    }
    assert_eq!(sandbox.count("ps_instances"), 0);
}

#[tokio::test]
async fn the_openapi_document_is_whole_and_the_manual_has_each_of_its_routes() {
    let sandbox = Sandbox::new();
    let api = sandbox.serve("").await.get("/openapi.json").await;
    let text = api.to_string();
    for reference in text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(api.pointer(reference).is_some(), "{reference} is not defined");
    }
    let manual = std::fs::read_to_string(root().join("docs/api.md")).unwrap();
    let paths = api["paths"].as_object().unwrap();
    for (path, methods) in paths {
        for route in methods.as_object().unwrap().keys().map(|method| format!("`{} {path}`", method.to_uppercase())) {
            assert!(manual.contains(&route), "docs/api.md lacks {route}");
        }
    }
    assert!(paths.contains_key("/v1/instances/{id}/history"));
}

#[tokio::test]
async fn with_all_levels_backed_up_starts_are_shared_by_the_weights() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    sandbox.run("deploy echo.yaml").ok();
    for (level, count) in [("high", 1700), ("medium", 600), ("low", 300)] {
        sandbox.write("inputs.jsonl", "{}\n".repeat(count));
        sandbox.run(&format!("start test/echo --inputs inputs.jsonl --priority {level}")).ok();
    }
    let server = sandbox.serve("--set queue.workers=16").await;
    eventually(|| sandbox.count("ps_queue") == 0);
    drop(server);
    let first = "(SELECT priority FROM ps_instances ORDER BY started_at LIMIT 2000) WHERE priority =";
    let (medium, low) = (sandbox.count(&format!("{first} 1")), sandbox.count(&format!("{first} 2")));
    assert!((340..=420).contains(&medium) && (80..=120).contains(&low), "medium {medium}, low {low} of 2000");
}
