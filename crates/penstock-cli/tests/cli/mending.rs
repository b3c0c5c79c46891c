//! Shipping a fix to live instances, and mending them, by command and by route.

use serde_json::{Value, json};

use crate::support::*;

const ORDER: &str = "
- approve: { listen: { to: { one: { with: { type: approved } } } } }
- total: { set: { cents: '${ $workflow.input.cents + 1 }' } }";

fn release(sandbox: &Sandbox, version: &str, tasks: &str) {
    sandbox.write(&format!("{version}.yaml"), flow("order", tasks).replacen("1.0.0", version, 1));
    sandbox.run(&format!("deploy {version}.yaml")).ok();
}

fn order(sandbox: &Sandbox, cents: Value) -> String {
    let id = sandbox.run(&format!("start test/order --input '{}'", json!({ "cents": cents }))).ok().to_owned();
    becomes(sandbox, &id, "waiting");
    id
}

fn becomes(sandbox: &Sandbox, id: &str, status: &str) {
    eventually(|| sandbox.show(id)["status"] == status);
}

#[tokio::test]
async fn a_fix_is_checked_tried_and_shipped() {
    for is_remote in [false, true] {
        let sandbox = Sandbox::new();
        let server = sandbox.serve("").await;
        let to = if is_remote { format!("--server {}", server.url) } else { String::new() };
        let run = |arguments: &str| sandbox.run(&format!("{arguments} {to}"));
        release(&sandbox, "1.0.0", ORDER);
        let ids = [1, 2, 3].map(|cents| order(&sandbox, json!(cents)));
        release(&sandbox, "1.1.0", &ORDER.replace("- approve:", "- review:").replace("+ 1", "* 100"));

        let checked = sandbox.run("check 1.1.0.yaml --against 1.0.0.yaml");
        assert!(checked.fails(1, &["1 conflict"]).out.contains("--map approve=review"));
        sandbox.run("check 1.1.0.yaml --against 1.0.0.yaml --map approve=review").ok();
        let dry = run("migrate --flow test/order --dry-run");
        assert!(dry.fails(1, &["nothing was changed"]).out.contains("3 of 1.0.0 at approve"), "{dry:?}");
        run("migrate --flow test/order --to 2.0.0").fails(1, &["its versions are 1.0.0, 1.1.0"]);
        run("migrate --flow test/order --map aprove=review").fails(2, &["did you mean `approve`"]);
        run("migrate --flow test/order@1.0.9").fails(1, &["its versions are 1.0.0, 1.1.0"]);
        run("migrate --flow test/order --task aprove").fails(2, &["did you mean `approve`"]);
        run("migrate --flow test/order --map approve=total").fails(1, &["3 cannot move to 1.1.0"]);
        run(&format!("migrate {}", ids[0])).fails(1, &["`approve` is not in 1.1.0"]);
        assert_eq!(run("list --flow test/order@1.0.0 --count").ok(), "3");

        run("migrate --flow test/order --map approve=review --reason 'wrong total'").fails(0, &["done for 3"]);
        assert_eq!(run("list --group-by task --json").json()["groups"], json!({ "review": 3 }));
        assert_eq!(run("operations --json").json()["operations"][0]["reason"], "wrong total");
        let shown = run(&format!("show {}", ids[2]));
        assert!(["moved from 1.0.0 to 1.1.0", "wrong total"].iter().all(|it| shown.ok().contains(it)), "{shown:?}");
        run("send approved").ok();
        becomes(&sandbox, &ids[2], "completed");
        assert_eq!(sandbox.show(&ids[2])["output"], json!({ "cents": 300 }));
    }
}

#[tokio::test]
async fn an_instance_is_skipped_edited_and_run_again() {
    let sandbox = Sandbox::new();
    let _server = sandbox.serve("").await;
    release(&sandbox, "1.0.0", ORDER);
    let id = &order(&sandbox, json!("many"));
    sandbox.run(&format!("skip {id} --task total")).fails(2, &["does not stand at `total`, but at `approve`"]);
    sandbox.run(&format!("skip {id}")).ok();
    becomes(&sandbox, id, "faulted");
    sandbox.write("context.json", "\u{feff}{\"rate\": 7}\r\n");
    sandbox.run(&format!("edit {id} --context @context.json")).ok();
    release(&sandbox, "1.0.1", &ORDER.replace("$workflow.input.cents + 1", "$context.rate"));
    sandbox.run(&format!("retry {id} --version 1.0.1")).ok();
    becomes(&sandbox, id, "completed");
    assert_eq!(sandbox.show(id)["output"], json!({ "cents": 7 }));

    let again = sandbox.run(&format!(r#"rerun {id} --from total --context '{{"rate": 8}}'"#)).ok().to_owned();
    becomes(&sandbox, &again, "completed");
    assert_eq!(
        (sandbox.show(&again)["output"]["cents"].take(), sandbox.show(&again)["rerun_of"].take()),
        (json!(8), json!(id))
    );
}

#[tokio::test]
async fn only_an_admin_overrides_a_flow_and_the_history_names_the_token() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve("").await;
    release(&sandbox, "1.0.0", ORDER);
    let path = format!("/v1/instances/{}", order(&sandbox, json!(1)));
    let token = |role: &str| Some(sandbox.run(&format!("token create {role}s --role {role}")).ok().to_owned());
    server.token = token("run");
    let requests = [
        (format!("POST {path}/migrate"), json!({})),
        (format!("POST {path}/skip"), json!({})),
        (format!("POST {path}/retry"), json!({ "input": null })),
        (format!("POST {path}/rerun"), json!({ "from": "total" })),
        (format!("PATCH {path}/state"), json!({ "context": {} })),
        ("POST /v1/operations".to_owned(), json!({ "command": "purge", "filter": { "flow": "test/order" } })),
        ("POST /v1/operations".to_owned(), json!({ "command": "skip", "filter": { "flow": "test/order" } })),
    ];
    for (route, body) in requests {
        assert_eq!(server.call(&route, body).await.0, 403, "{route}");
    }
    server.token = token("deploy");
    assert_eq!(server.call("POST /v1/operations", json!({ "command": "cancel", "filter": {} })).await.0, 400);
    assert_eq!(server.call(&format!("POST {path}/skip"), json!({ "reason": "by phone" })).await.0, 200);
    let entry = server.get(&format!("{path}/history")).await["history"][0].take();
    assert_eq!(
        ["kind", "actor", "reason"].map(|field| entry[field].clone()),
        ["skip", "deploys", "by phone"].map(Value::from)
    );
}

#[tokio::test]
async fn a_history_is_followed_to_the_end_and_from_the_last_event() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    release(&sandbox, "1.0.0", ORDER);
    let id = order(&sandbox, json!(1));
    let events = |last: &str| {
        let request = server.request(&format!("GET /v1/instances/{id}/history"), "");
        request.header("accept", "text/event-stream").header("last-event-id", last).send()
    };
    let (stream, following) =
        (events("").await.unwrap(), sandbox.spawn(&format!("show {id} --follow --server {}", server.url)));
    sandbox.run("send approved").ok();
    let (all, followed) = (stream.text().await.unwrap(), following.wait());
    assert_eq!((all.matches("data:").count(), all.matches("event: end").count()), (3, 1), "{all}");
    assert!(["approve", "total", "\"cents\""].iter().all(|it| followed.ok().contains(it)), "{followed:?}");

    let first = all.lines().find_map(|line| line.strip_prefix("id: ")).unwrap();
    let rest = events(first).await.unwrap().text().await.unwrap();
    assert!(rest.contains("/do/1/total") && !rest.contains("/do/0/approve"), "{rest}");
    assert_eq!(events("nonsense").await.unwrap().status(), 400);
}

#[test]
fn times_in_a_filter_are_read_as_people_write_them() {
    let sandbox = Sandbox::new();
    release(&sandbox, "1.0.0", ORDER);
    sandbox.run("start test/order").ok();
    for time in ["1h", "PT1H", "2020-01-31", "2020-01-31T09:00:00+02:00", "'2020-01-31 09:00:00Z'"] {
        let count = |side| sandbox.run(&format!("list --count --created-{side} {time}")).ok().to_owned();
        assert_eq!([count("after"), count("before")], ["1", "0"], "{time}");
    }
    sandbox.run("list --created-after 2020-01-31T09:00:00").fails(2, &["with its zone"]);
}

#[tokio::test]
async fn a_command_that_lacks_the_servers_variables_stores_no_null_for_them() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set vars.rate=7").await;
    release(&sandbox, "1.0.0", ORDER);
    let id = order(&sandbox, json!(1));
    release(&sandbox, "1.1.0", &ORDER.replace("{ listen:", "{ input: { from: $vars.rate }, listen:"));
    sandbox.run(&format!("migrate {id}")).fails(1, &["give the command `--server`"]);
    sandbox.run(&format!("migrate {id} --server {}", server.url)).ok();
    assert_eq!(server.get(&format!("/v1/instances/{id}/state")).await["tasks"][0]["input"], 7);
}
