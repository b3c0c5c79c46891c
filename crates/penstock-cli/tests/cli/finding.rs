//! Finding instances by their id, parent, original and error, and what became of an event.

use penstock_testing::{Postgres, needs};
use serde_json::{Value, json};

use crate::support::*;

fn id_of(path: &str) -> &str {
    &path["/v1/instances/".len()..]
}

async fn found(server: &Server, query: &str) -> Vec<String> {
    let page = server.get(&format!("/v1/instances?{query}")).await;
    let ids =
        Vec::from_iter(page["instances"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()));
    assert_eq!(server.get(&format!("/v1/instances/count?{query}")).await["count"], ids.len(), "{query}");
    ids
}

async fn by_id_and_relation(server: &Server) {
    server.deploy("part", ECHO).await;
    let child = "{ run: { workflow: { namespace: test, name: part, version: 1.0.0 } } }";
    server.deploy("whole", &format!("- one: {child}\n- two: {child}")).await;
    let path = server.start(json!({ "flow": "test/whole", "wait": "1m" })).await;
    server.start(json!({ "flow": "test/whole", "wait": "1m" })).await;
    let (id, rerun) = (id_of(&path), server.call(&format!("POST {path}/rerun"), json!({ "from": "two" })).await.1);

    for spelling in [id, &id[28..], &id[20..], &format!("...{}", id[28..].to_uppercase())] {
        assert_eq!(found(server, &format!("id={spelling}")).await, [id]);
        assert!(found(server, &format!("id={spelling}&flow=test/part")).await.is_empty());
    }
    assert_eq!(server.call("GET /v1/instances?id=abc", "").await.0, 400);
    let children = found(server, &format!("parent={id}")).await;
    assert_eq!(children.len(), 2);
    assert_eq!(server.get(&format!("/v1/instances/{}", children[0])).await["labels"], json!({}));
    assert_eq!(found(server, &format!("rerun_of={id}")).await, [rerun["id"].as_str().unwrap()]);
}

async fn by_error(server: &Server, run: impl Fn(&str) -> Ran) {
    server.deploy("ship", "- book: { set: '${ if .problem then error(.problem) else . end }' }").await;
    let mut paths = Vec::new();
    for problem in ["order 17 timed out", "order 2048\n  timed out", "no address"] {
        paths.push(server.start(json!({ "flow": "test/ship", "input": { "problem": problem }, "wait": "1m" })).await);
    }
    let groups = async || server.get("/v1/instances/count?flow=test/ship&group_by=error").await["groups"].take();
    let before = groups().await;
    let (late, count) = before.as_object().unwrap().iter().find(|it| it.0.contains("order # timed out")).unwrap();
    assert_eq!((count, before.as_object().unwrap().len()), (&json!(2), 2));
    assert_eq!(run(&format!("list --error '{late}' --count")).ok(), "2");

    server.call(&format!("POST {}/retry", paths[0]), json!({ "input": {} })).await;
    assert_eq!(server.get(&format!("{}?wait=1m", paths[0])).await["status"], "completed");
    assert_eq!(groups().await[late], 1);
    server.call(&format!("POST {}/retry", paths[1]), json!({ "input": { "problem": "no address" } })).await;
    server.get(&format!("{}?wait=1m", paths[1])).await;
    assert_eq!(Vec::from_iter(groups().await.as_object().unwrap().values()), [2]);
    let cause = groups().await.as_object().unwrap().keys().next().unwrap().clone();
    run(&format!("cancel --error '{cause}'")).ok();
    assert_eq!(found(server, "flow=test/ship&status=cancelled").await.len(), 2);
}

async fn fate_of_an_event(server: &Server) {
    server.deploy("nap", "- nap: { wait: P1D }").await;
    let path = server.start(json!({ "flow": "test/nap" })).await;
    let event = json!({ "specversion": "1.0", "id": "1", "type": "late", "source": "/shop" });
    answer(
        server.request(&format!("POST {path}/events"), event).header("content-type", "application/cloudevents+json"),
    )
    .await;
    let fate = async || {
        let it = server.get("/v1/events?type=late").await["events"][0]["matched"][0].take();
        assert_eq!(it["instance"], id_of(&path));
        Value::from_iter(["consumed", "dropped", "deleted"].map(|name| it[name].clone()))
    };

    assert_eq!(fate().await, json!([false, false, false]));
    server.call(&format!("POST {path}/cancel"), "").await;
    server.get(&format!("{path}?wait=1m")).await;
    assert_eq!(fate().await, json!([false, true, false]));
    server.call(&format!("DELETE {path}"), "").await;
    assert_eq!(fate().await, json!([false, true, true]));
}

async fn everything_is_found(store: &str) {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(&format!("--store {store}")).await;
    by_id_and_relation(&server).await;
    by_error(&server, |command| sandbox.run(&format!("{command} --store {store}"))).await;
    fate_of_an_event(&server).await;
}

#[tokio::test]
async fn instances_are_found_on_sqlite() {
    everything_is_found("penstock.db").await;
}

#[needs(postgres)]
#[tokio::test]
async fn instances_are_found_on_postgres() {
    everything_is_found(&Postgres::shared().database().url()).await;
}
