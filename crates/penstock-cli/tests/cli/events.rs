//! CloudEvents over HTTP, and `send`, `events` and `purge`.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn events_come_structured_batched_or_binary() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let listen = |read| {
        format!(
            "{read}: {{ listen: {{ to: {{ any: [ with: {{ type: {read} }} ], until: length == 3 }}, read: {read} }} }}"
        )
    };
    server
        .deploy("ear", &format!("- all: {{ fork: {{ branches: [ {}, {} ] }} }}", listen("data"), listen("raw")))
        .await;
    let instance = server.start(json!({ "flow": "test/ear" })).await;
    let event =
        |id: &str, data| json!({ "specversion": "1.0", "id": id, "source": "/a b", "type": "data", "data": data });
    let binary = async |id: &str, kind: &str, media: &str, body: &'static [u8]| {
        let request =
            server.request("POST /v1/events", "").body(body).header("content-type", media).header("ce-type", kind);
        answer(request.header("ce-specversion", "1.0").header("ce-id", id).header("ce-source", "/a%20b")).await
    };
    assert_eq!(server.call("POST /v1/events", event("1", 1)).await.0, 202);
    let (_, batch) = server.call("POST /v1/events", json!([event("1", 9), event("2", 2)])).await;
    assert_eq!([0, 1].map(|at| batch["events"][at]["duplicate"].as_bool()), [Some(true), Some(false)]);
    assert_eq!(binary("2", "data", "application/json", b"9").await.1["events"][0]["duplicate"], true);
    binary("3", "data", "application/json", b"{ \"n\": 3 }").await;
    binary("4", "raw", "application/json", b"[ 4 ]").await;
    binary("5", "raw", "text/plain", b"five").await;
    binary("6", "raw", "image/png", b"\x00\xff").await;
    let output = server.get(&format!("{instance}?wait=2m")).await["output"].take();
    assert_eq!(output, json!([[1, 2, { "n": 3 }], ["WyA0IF0=", "Zml2ZQ==", "AP8="]]));
    let listed = server.get("/v1/events?type=data&limit=2").await;
    assert_eq!(
        listed["events"][0]["matched"],
        json!([{ "instance": instance.rsplit('/').next(), "consumed": true, "started": false, "dropped": false, "deleted": false }])
    );
    let cursor = listed["next_cursor"].as_str().unwrap();
    assert_eq!(server.get(&format!("/v1/events?type=data&cursor={cursor}")).await["events"][0]["event"], event("1", 1));
}

#[tokio::test]
async fn a_bad_event_is_named_and_none_of_its_batch_is_taken() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let good = json!({ "id": "1", "source": "s", "type": "t" });
    for (body, cause) in [
        (json!({ "source": "s", "type": "t" }).to_string(), "no `id`"),
        (json!([good, { "id": "2", "source": "s" }]).to_string(), "event 1"),
        (json!({ "id": "1", "source": "s", "type": "t", "specversion": "0.3" }).to_string(), "specversion"),
        (json!(vec![&good; 1001]).to_string(), "up to 1000"),
        ("{".to_owned(), "not valid JSON"),
    ] {
        let (status, problem) = server.call("POST /v1/events", body).await;
        assert!(status == 400 && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    assert_eq!(server.call(&format!("POST /v1/instances/{}/events", uuid::Uuid::nil()), good).await.0, 404);
    assert_eq!(sandbox.count("ps_events"), 0);
}

#[tokio::test]
async fn send_reaches_a_run_and_with_wait_runs_an_unloaded_instance_itself() {
    let sandbox = Sandbox::new();
    sandbox.flow("two", "- first: { listen: { to: { any: [] } } }\n- second: { listen: { to: { any: [] } }, output: { as: '$input + .' } }");
    sandbox.run("deploy two.yaml").ok();
    let id = sandbox.run("start test/two").ok().to_owned();
    assert_eq!(
        sandbox.run(&format!("send a --to {id} --data 1 --wait")).ok(),
        format!("{id} waiting at second (for an event)")
    );
    assert_eq!(sandbox.run(&format!("send a --to {id} --data 2 --wait")).ok(), "[1,2]");

    let run = sandbox.spawn("run two.yaml --key k");
    eventually(|| sandbox.count("ps_subscriptions") == 1);
    let held = sandbox.run("list --key k --json").json()["instances"][0]["id"].take();
    let locked = sandbox.run(&format!("send a --to {held} --wait --json --set persistence.locked_action=none"));
    assert_eq!(locked.fails(1, &["holds the instance"]).error()["status"], 423);
    assert_eq!(sandbox.run("send a --data 3 --id once").ok(), "once");
    sandbox.run("send a --data 9 --id once").fails(0, &["dropped"]);
    sandbox.run("send b --data 4").ok();
    assert_eq!(run.wait().ok(), "[3,4]");
    assert!(sandbox.run("events --id once").ok().ends_with(held.as_str().unwrap()));
    sandbox.run("send c").fails(0, &["No instance listens"]);
    assert!(sandbox.run("events --type c").ok().ends_with("nothing"));
}

#[tokio::test]
async fn a_caller_in_another_process_gets_the_output_of_an_instance_that_is_deleted_on_completion() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set persistence.on_completion=delete").await;
    server.deploy("echo", ECHO).await;
    assert_eq!((sandbox.run("start test/echo --input 7 --wait").ok(), sandbox.count("ps_instances")), ("7", 0));
    server.deploy("ear", "- it: { listen: { to: { any: [] } } }").await;
    let send =
        format!("send a --data 8 --id once --wait --server {} --to {}", server.url, sandbox.run("start test/ear").ok());
    assert_eq!([sandbox.run(&send).ok(), sandbox.run(&send).ok()], ["[8]"; 2]);
}

#[test]
fn an_event_with_one_id_can_be_sent_to_several_instances_unless_its_data_differs() {
    let sandbox = Sandbox::new();
    sandbox.flow("ear", "- it: { listen: { to: { any: [] } } }");
    sandbox.run("deploy ear.yaml").ok();
    let is_dropped = |data: u8| {
        let send = format!("send a --id once --data {data} --json --to {}", sandbox.run("start test/ear").ok());
        sandbox.run(&send).json().to_string().contains(r#""duplicate":true"#)
    };
    assert_eq!([1, 1, 2].map(is_dropped), [false, false, true]);
}

#[test]
fn purge_deletes_what_has_ended_and_frees_its_key() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    sandbox.run("deploy echo.yaml").ok();
    let queued = sandbox.run("start test/echo").ok().to_owned();
    sandbox.run("run echo.yaml --key k --input 1").ok();
    sandbox.run("purge").fails(2, &["filter"]);
    sandbox.run(&format!("purge {queued}")).fails(1, &["pending"]);
    sandbox.run("purge --older-than 1h").fails(0, &["0 instances"]);
    sandbox.run("run echo.yaml --key k --input 2").fails(1, &["another input"]);
    sandbox.run("purge --flow test/echo").fails(0, &["1 instance;"]);
    assert_eq!((sandbox.run("run echo.yaml --key k --input 2").ok(), sandbox.count("ps_instances")), ("2", 2));
}

#[tokio::test]
async fn json_is_data_however_it_comes_and_headers_are_decoded_as_the_binding_says() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let newest = async || server.get("/v1/events?limit=1").await["events"][0]["event"].take();
    let binary = async |id: &str, body: &'static [u8]| {
        let request = server.request("POST /v1/events", "").body(body).header("ce-type", "a").header("ce-source", "/a");
        answer(request.header("ce-id", id)).await.0
    };
    assert_eq!(binary(r#""a \"b\" %C3%A9%2541""#, b"{\"n\": 1}").await, 202);
    assert_eq!(newest().await, json!({ "type": "a", "source": "/a", "id": "a \"b\" é%41", "data": { "n": 1 } }));
    assert_eq!((binary("bytes", b"\xff{").await, newest().await["data_base64"].take()), (202, json!("/3s=")));
    assert_eq!(binary("%C0%A0", b"").await, 400);
    for (id, (kind, encoded, data)) in [
        (json!("application/json"), "MTIz", json!(123)),
        (json!(null), "WzFd", json!([1])),
        (json!(null), "MTIz", json!(null)),
        (json!("image/png"), "WzFd", json!(null)),
    ]
    .into_iter()
    .enumerate()
    {
        let event = json!({ "type": "a", "source": "/a", "id": id.to_string(), "datacontenttype": kind, "data_base64": encoded });
        assert_eq!(server.call("POST /v1/events", event).await.0, 202);
        let stored = newest().await;
        assert_eq!((&stored["data"], stored["data_base64"].is_null()), (&data, !data.is_null()));
    }
}

#[tokio::test]
async fn the_webhook_handshake_is_answered_for_a_sender_that_may_publish() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve("").await;
    for (role, status) in [("read", 403), ("run", 200)] {
        server.token = Some(sandbox.run(&format!("token create --role {role} --store penstock.db")).ok().to_owned());
        let request = server.request("OPTIONS /v1/events", "").header("WebHook-Request-Origin", "grid.example");
        let reply = request.send().await.unwrap();
        let allowed = reply.headers().get("webhook-allowed-origin").is_some_and(|it| it == "grid.example");
        assert_eq!((reply.status().as_u16(), allowed), (status, status == 200));
    }
}
