//! Fairness keys, and labels.

use futures_util::future::try_join_all;
use penstock::{Engine, Query};
use serde_json::json;

use crate::rig::*;

const NAMED: &str = "- it: { call: work, with: { name: '${ .tenant }', step: 0, ms: 10 } }";

async fn starts(engine: &Engine, tenant: &str, count: usize) {
    try_join_all((0..count).map(|_| engine.start("test/own", json!({ "tenant": tenant })).into_future()))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_tenant_s_ten_take_turns_with_another_s_backlog() {
    let world = World::new();
    let engine = world.open(&workers(4)).await;
    engine.deploy(&flow_with("fairnessKey: '${ .tenant }'", NAMED)).await.unwrap();
    starts(&engine, "big", 500).await;
    world.until(105).await;
    let before = world.names().len();
    starts(&engine, "small", 10).await;
    world.until(205).await;
    let next = &world.names()[before..][..24];
    assert_eq!(next.iter().filter(|name| *name == "small").count(), 10, "{next:?}");
    // It saved up nothing while it was away.
    assert!(next.windows(5).all(|run| run.contains(&"big".to_owned())), "{next:?}");
}

#[tokio::test(start_paused = true)]
async fn starts_without_a_key_share_with_those_that_have_one() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    try_join_all((0..20).map(|_| blip(&engine, "none", 10).into_future())).await.unwrap();
    for key in ["a", "b"] {
        try_join_all((0..20).map(|_| blip(&engine, key, 10).fairness_key(key).into_future())).await.unwrap();
    }
    world.until(205).await;
    assert_eq!(["none", "a", "b"].map(|name| world.calls(name).len()), [11, 6, 4]);
}

#[tokio::test(start_paused = true)]
async fn one_tenant_s_children_do_not_bury_another_s_start() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let child = "run: { workflow: { namespace: test, name: blip, input: { name: big, ms: 10 } } }";
    let tasks = format!(
        "- all: {{ metadata: {{ penstock: {{ concurrency: 100 }} }}, for: {{ in: '[range(100)]' }}, do: [c: {{ {child} }}] }}"
    );
    let parent = begin(&engine, &flow_with("fairnessKey: big", &tasks), json!({})).await;
    world.until(55).await;
    output(blip(&engine, "small", 10).fairness_key("small").await.unwrap()).await;
    assert!(world.times("small")[0] <= 80, "{:?}", world.times("small"));
    assert_eq!(output(parent).await.as_array().unwrap().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn labels_find_instances_and_one_that_cannot_be_worked_out_refuses_the_start() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tags = "labels: { customer: '${ .customer }', kind: order }, fairnessKey: '${ .customer }'";
    engine.deploy(&flow_with(tags, "- it: { set: {} }")).await.unwrap();
    let mut ids = Vec::new();
    for customer in [json!(7), json!("Zoë'; --"), json!(null), json!("7")] {
        ids.push(engine.start("test/own", json!({ "customer": customer })).await.unwrap().wait().await.unwrap().id);
    }
    let find = async |labels: &[(&str, &str)]| {
        let mut query = Query::default();
        query.labels = labels.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Vec::from_iter(engine.instances(query).await.unwrap().items.iter().map(|it| it.id))
    };
    assert_eq!(find(&[("customer", "7"), ("kind", "order")]).await, [ids[3], ids[0]]);
    assert_eq!(find(&[("customer", "Zoë'; --")]).await, [ids[1]]);
    assert_eq!(find(&[("customer", "7"), ("kind", "other")]).await, []);
    let bare = look(&engine, ids[2]).await;
    assert_eq!((bare.fairness_key, bare.labels.len()), (None, 1));
    for unfit in [json!([1]), json!("x".repeat(257))] {
        let refused = engine.start("test/own", json!({ "customer": unfit })).await.unwrap_err();
        assert!(refused.to_string().contains("`fairnessKey`"), "{refused}");
    }
    for id in ids {
        engine.delete(id).await.unwrap();
    }
    assert_eq!(world.count("ps_instances") + world.count("ps_labels"), 0);
}

#[tokio::test(start_paused = true)]
async fn keys_take_turns_by_their_weights_for_workers_and_for_permits() {
    let weighted = "fairnessKey: '${ .tenant }', fairnessWeight: '${ { gold: 3 }[.tenant] }'";
    for (limit, count) in [("", 1), (", limit: api", 8)] {
        let world = World::new();
        let engine = world.open(&with(workers(count), &["limits.api.concurrency=1"])).await;
        engine.deploy(&flow_with(&format!("{weighted}{limit}"), NAMED)).await.unwrap();
        starts(&engine, "plain", 60).await;
        starts(&engine, "gold", 60).await;
        world.until(505).await;
        let gold = world.names()[10..50].iter().filter(|name| *name == "gold").count();
        assert!((29..=31).contains(&gold), "{limit}: {:?}", world.names());
        let refusal = engine.start("test/own", json!({ "tenant": "a" })).fairness_weight(0).await.unwrap_err();
        assert!(refusal.to_string().contains("from 1 to 1000"), "{refusal}");
    }
}
