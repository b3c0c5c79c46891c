//! Runners as an operator meets them, and the protocol as a runner with no SDK does.

use serde_json::{Value, json};

use crate::support::*;

const CALL: &str = "- it: { metadata: { penstock: { pool: Images } }, call: resize, with: { width: 640 } }";

fn request(sequence: u64, more: Value) -> Value {
    let mut request = json!({ "pool": "images", "functions": ["resize"], "slots": 4, "free": 4, "sequence": sequence });
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

async fn sync(server: &Server, sequence: u64, more: Value) -> Value {
    let (status, reply) = server.call("POST /v1/runners/one/sync", request(sequence, more)).await;
    assert_eq!(status, 200, "{reply}");
    reply
}

/// Gives the instance's path, once its call is stored.
async fn start(server: &Server) -> String {
    let path = server.start(json!({ "flow": "test/it" })).await;
    while server.get(&path).await["status"] != "waiting" {}
    path
}

#[tokio::test]
async fn a_runners_token_serves_its_pools_and_opens_no_other_route() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve("").await;
    sandbox.run("token create --role runner").fails(2, &["needs the pools"]);
    sandbox.run("token create --role run --pool images").fails(2, &["no other role takes any"]);
    let api = server.get("/openapi.json").await;
    server.token = Some(sandbox.run("token create --role run").ok().to_owned());
    assert_eq!(server.call("POST /v1/runners/one/sync", request(1, json!({}))).await.0, 403);
    server.token = Some(sandbox.run("token create resizer --role runner --pool Images,mail").ok().to_owned());
    assert!(sandbox.run("token list").ok().contains("images, mail"));
    sync(&server, 1, json!({ "wait": false })).await;
    assert_eq!(server.call("POST /v1/runners/one/sync", request(2, json!({ "pool": "pay" }))).await.0, 403);
    let registration = |pool: &str| json!({ "pool": pool, "flows": [{ "flow": "shop/code", "version": "1.0.0" }] });
    assert_eq!(server.call("POST /v1/runners/one/flows", registration("pay")).await.0, 403);
    assert_eq!(server.call("POST /v1/runners/one/flows", registration("mail")).await.0, 204);
    for (path, methods) in api["paths"].as_object().unwrap().iter().filter(|it| !it.0.starts_with("/v1/runners/")) {
        for (method, _) in methods.as_object().unwrap().iter().filter(|it| it.1["security"] != json!([{}])) {
            assert_eq!(server.call(&format!("{} {path}", method.to_uppercase()), "").await.0, 403, "{method} {path}");
        }
    }
}

#[tokio::test]
async fn an_operator_is_told_why_a_call_waits() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set runners.lease=5m").await;
    server.deploy("it", CALL).await;
    let path = start(&server).await;
    let says = |command: &str, text: &str| {
        let ran = sandbox.run(command);
        assert!(ran.ok().contains(text), "{ran:?}");
    };
    let show = format!("show {}", path.rsplit('/').next().unwrap());
    says(&show, "for the pool images, which has no runner");
    says("queue", "it has no runner");
    says("doctor", "advice[no-runner]");
    while !server.get("/metrics").await.as_str().unwrap().contains("penstock_pool_unserved{pool=\"images\"} 1") {}

    sync(&server, 1, json!({ "functions": ["crop"], "wait": false })).await;
    says(&show, "none of whose runners has the function `resize`");
    says("queue", "no runner has resize");
    says("doctor", "1 for `resize` in the pool images");

    let token = sync(&server, 2, json!({})).await["attempts"][0]["token"].take();
    sync(&server, 3, json!({ "held": [token], "progress": [{ "token": token, "value": { "page": 3 } }] })).await;
    says(&show, r#"is running `resize` on the runner one. Last progress: {"page":3}."#);
    says("runners", "1 of 4");
    let state = server.get(&format!("{path}/state")).await;
    let attempt = json!({ "pool": "images", "function": "resize", "status": "running", "runner": "one", "progress": { "page": 3 } });
    assert_eq!(state["tasks"][0]["attempt"], attempt);

    let token = token.as_str().unwrap();
    sync(&server, 4, json!({ "results": [{ "token": token, "deferred": true }] })).await;
    says(&show, "was deferred");
    assert!(!format!("{state} {}", sandbox.run(&format!("{show} --json")).ok()).contains(&token[token.len() - 32..]));
    sandbox.run("attempt complete nonsense").fails(1, &["not the token of an attempt"]);
    says(&format!("attempt fail {token} --type Validation --detail 'too wide'"), "has failed");
    let error = server.get(&format!("{path}?wait=2m")).await["error"].take();
    assert_eq!([&error["status"], &error["detail"]], [&json!(400), &json!("too wide")]);
}

#[tokio::test]
async fn a_malformed_request_is_refused_whole_and_a_malformed_result_fails_alone() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set runners.lease=5m --set max.request=1MiB").await;
    server.deploy("it", CALL).await;
    let paths = [start(&server).await, start(&server).await, start(&server).await, start(&server).await];
    let attempts = sync(&server, 1, json!({})).await["attempts"].take();
    for (more, status, cause) in [
        (json!({ "slot": 1 }), 400, "unknown field `slot`"),
        (json!({ "free": -1 }), 400, "free"),
        (json!({ "results": [{ "output": 1 }] }), 400, "`token`"),
        (json!({ "held": ["x".repeat(1 << 20)] }), 413, "max.request"),
    ] {
        let (actual, problem) = server.call("POST /v1/runners/one/sync", request(2, more)).await;
        assert!(actual == status && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let results = [
        json!({ "token": attempts[0]["token"], "output": 1, "deferred": true }),
        json!({ "token": attempts[1]["token"], "error": { "status": "bad" } }),
        json!({ "token": attempts[2]["token"], "error": { "traceback": format!("first{}last", "x".repeat(100_000)) } }),
        json!({ "token": attempts[3]["token"], "output": null }),
    ];
    sync(&server, 3, json!({ "results": results })).await;
    assert_eq!(server.call("POST /v1/runners/one/sync", request(2, json!({}))).await.0, 409);
    let mut ended = Vec::new();
    for path in paths {
        ended.push(server.get(&format!("{path}?wait=2m")).await);
    }
    assert!(
        ended[..2].iter().all(|it| it["error"]["detail"].as_str().unwrap().contains("malformed result")),
        "{ended:?}"
    );
    let traceback = ended[2]["error"]["traceback"].as_str().unwrap();
    assert!(traceback.starts_with("first") && traceback.ends_with("last") && traceback.len() < 20_000);
    assert_eq!(ended[3]["status"], "completed");
}

#[test]
fn a_pool_is_checked_at_load_and_its_calls_are_stubbed_in_tests() {
    let sandbox = Sandbox::new();
    for (tasks, cause) in [
        ("- it: { metadata: { penstock: { pool: 'a b' } }, call: f }", "cannot name a pool"),
        ("- it: { metadata: { penstock: { pool: '${ .pool }' } }, call: f }", "not supported"),
        ("- it: { metadata: { penstock: { pool: a } }, call: persist }", "`pool` has no effect here"),
        (
            &format!("- z:\n    metadata: {{ penstock: {{ persist: false }} }}\n    do:\n      {CALL}"),
            "no-persist zone",
        ),
    ] {
        sandbox.flow("bad", tasks);
        sandbox.run("check bad.yaml").fails(2, &[cause]);
    }
    sandbox.flow("it", CALL);
    sandbox.run("run it.yaml --quick").fails(2, &["cannot be a quick run"]);
    let test = |width: u32| {
        let expect = format!("{{ output: small, calls: [ {{ it: {{ with: {{ width: {width} }} }} }} ] }}");
        sandbox.write(
            "it.test.yaml",
            format!("tests:\n  - a: {{ stubs: {{ it: {{ output: small }} }}, expect: {expect} }}"),
        );
        sandbox.run("test it.test.yaml").code
    };
    assert_eq!([test(640), test(1)], [0, 1]);
}

#[tokio::test]
async fn a_runner_is_asked_to_try_again_when_the_database_refuses_its_request() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let trigger = "CREATE TRIGGER refusing BEFORE INSERT ON ps_runners BEGIN SELECT RAISE(ABORT, 'it is audited'); END";
    rusqlite::Connection::open(sandbox.path("penstock.db")).unwrap().execute_batch(trigger).unwrap();

    let (status, problem) = server.call("POST /v1/runners/one/sync", request(1, json!({ "wait": false }))).await;

    assert_eq!(status, 503);
    assert!(problem["detail"].as_str().unwrap().contains("it is audited"), "{problem}");
}
