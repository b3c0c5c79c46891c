//! Promoting, disabling and deleting flows.

use penstock::{Engine, Error, Event, Status};
use serde_json::{Value, json};

use crate::rig::*;

/// It outputs its version.
fn mail(version: &str, schedule: &str) -> String {
    let tasks =
        format!("- it: {}\n- say: {{ set: {{ version: '{version}' }} }}\n{schedule}", work(&format!("'{version}'"), 1));
    flow("mail", &tasks).replacen("1.0.0", version, 1)
}

const EVERY_TEN: &str = "schedule: { every: PT10S }";

async fn started(engine: &Engine, flow: &str) -> Value {
    output(engine.start(flow, json!({})).await.unwrap()).await["version"].take()
}

fn seconds(world: &World, version: &str) -> Vec<u64> {
    world.times(version).iter().map(|ms| ms / 1000).collect()
}

#[tokio::test(start_paused = true)]
async fn a_release_above_the_promoted_one_is_promoted_by_its_deploy_and_no_other_version_is() {
    let world = World::new();
    let (engine, other) = (world.open(&[]).await, world.open(&[]).await);
    assert!(!engine.deploy(&mail("0.1.0-rc", "")).await.unwrap().is_promoted);
    let refusal = other.start("test/mail", json!({})).await.unwrap_err().to_string();
    assert!(refusal.contains("0.1.0-rc") && refusal.contains("promote"), "{refusal}");
    for (version, promoted) in [("1.0.0", "1.0.0"), ("1.2.0", "1.2.0"), ("1.1.0", "1.2.0"), ("2.0.0-canary", "1.2.0")] {
        assert_eq!(engine.deploy(&mail(version, "")).await.unwrap().is_promoted, version == promoted);
        assert_eq!(started(&other, "test/mail").await, promoted);
    }
    assert_eq!(started(&other, "test/mail@2.0.0-canary").await, "2.0.0-canary");

    engine.flows().promote("test/mail", "1.0.0").await.unwrap();
    engine.deploy(&mail("1.2.0", "")).await.unwrap();
    assert!(!engine.replace(&mail("1.2.0", "- more: { wait: PT1S }")).await.unwrap().is_promoted);
    assert_eq!(started(&other, "test/mail").await, "1.0.0");
    assert_eq!(other.flows().get("test/mail").await.unwrap().version.version, "1.0.0");
    engine.deploy(&mail("1.0.1", "")).await.unwrap();
    assert!(matches!(engine.flows().promote("test/mail", "9.0.0").await, Err(Error::FlowNotFound(_))));
    assert_eq!(started(&other, "test/mail").await, "1.0.1");
}

#[tokio::test(start_paused = true)]
async fn the_schedule_is_that_of_the_promoted_version() {
    let world = World::new();
    let engine = world.open(&[]).await;
    for (version, schedule) in [("1.0.0", ""), ("1.1.0", EVERY_TEN), ("2.0.0-canary", EVERY_TEN)] {
        engine.deploy(&mail(version, schedule)).await.unwrap();
    }
    for (at, version) in [(15, "2.0.0-canary"), (25, "1.0.0"), (52, "1.1.0")] {
        world.until(at * 1000).await;
        engine.flows().promote("test/mail", version).await.unwrap();
    }
    world.until(65_000).await;
    assert_eq!((seconds(&world, "1.1.0"), seconds(&world, "2.0.0-canary")), (vec![10, 62], vec![20]));
}

#[tokio::test(start_paused = true)]
async fn a_disabled_flow_starts_nothing_new_and_its_instances_go_on() {
    let world = World::new();
    let (engine, other) = (world.open(&[]).await, world.open(&[]).await);
    engine.deploy(&flow("nap", "- nap: { wait: PT20S }")).await.unwrap();
    engine.deploy(&mail("1.0.0", EVERY_TEN)).await.unwrap();
    engine
        .deploy(&mail("3.0.0", "schedule: { on: { one: { with: { type: go } } } }").replace("name: mail", "name: on"))
        .await
        .unwrap();
    let mut napping = other.start("test/nap", json!({})).key("k").await.unwrap();
    for flow in ["test/nap", "test/mail", "test/on"] {
        engine.flows().disable(flow).await.unwrap();
    }

    for flow in ["test/nap", "test/nap@1.0.0"] {
        assert!(matches!(other.start(flow, json!({})).await, Err(Error::FlowDisabled(_))));
    }
    assert_eq!(other.start("test/nap", json!({})).key("k").await.unwrap().id(), napping.id());
    let child = "- it: { run: { workflow: { namespace: test, name: nap, version: latest } } }";
    let mut parent = begin(&engine, &flow("parent", child), json!({})).await;
    assert!(parent.wait().await.unwrap().error.unwrap().detail.unwrap().contains("disabled"));
    engine.publish(Event::new("go", ())).await.unwrap();
    engine.deploy(&mail("1.1.0", EVERY_TEN)).await.unwrap();
    engine.schedules().resume("test/mail").await.unwrap();
    assert_eq!(napping.wait().await.unwrap().status, Status::Completed);
    world.until(35_000).await;
    assert_eq!(world.names(), [""; 0]);

    for flow in ["test/nap", "test/mail", "test/on"] {
        engine.flows().enable(flow).await.unwrap();
    }
    engine.retry(parent.id()).await.unwrap();
    assert_eq!(engine.handle(parent.id()).wait().await.unwrap().status, Status::Completed);
    world.until(58_000).await;
    assert_eq!((seconds(&world, "1.1.0"), seconds(&world, "3.0.0")), (vec![40, 50], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlasts_a_disable_and_a_version_without_a_schedule() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&mail("1.0.0", "")).await.unwrap();
    engine.deploy(&mail("1.1.0", EVERY_TEN)).await.unwrap();
    engine.flows().disable("test/mail").await.unwrap();
    engine.schedules().pause("test/mail").await.unwrap();
    engine.flows().enable("test/mail").await.unwrap();
    for version in ["1.0.0", "1.1.0"] {
        engine.flows().promote("test/mail", version).await.unwrap();
    }
    world.until(25_000).await;
    engine.schedules().resume("test/mail").await.unwrap();
    world.until(35_000).await;
    assert_eq!(seconds(&world, "1.1.0"), [30]);
}

#[tokio::test(start_paused = true)]
async fn a_flow_is_deleted_only_when_none_of_its_instances_is_live() {
    let world = World::new();
    let (engine, other) = (world.open(&[]).await, world.open(&[]).await);
    engine.deploy(&flow("nap", &format!("- nap: {{ wait: PT5S }}\n{EVERY_TEN}"))).await.unwrap();
    let mut naps =
        [other.start("test/nap", json!({})).await.unwrap(), other.start("test/nap", json!({})).await.unwrap()];
    engine.flows().disable("test/nap").await.unwrap();
    assert!(matches!(engine.flows().delete("test/nap").await, Err(Error::FlowInUse { count: 2, .. })));
    for nap in &mut naps {
        nap.wait().await.unwrap();
    }

    engine.flows().delete("test/nap").await.unwrap();

    assert!(matches!(other.start("test/nap", json!({})).await, Err(Error::FlowNotFound(_))));
    assert!(matches!(engine.flows().delete("test/nap").await, Err(Error::FlowNotFound(_))));
    assert_eq!((world.count("ps_schedules"), look(&engine, naps[0].id()).await.status), (0, Status::Completed));
    engine.deploy(&flow("nap", "- other: { set: { version: again } }")).await.unwrap();
    assert_eq!(started(&other, "test/nap").await, "again");
}

#[tokio::test(start_paused = true)]
async fn enabling_a_flow_does_not_cut_short_the_rest_after_its_last_run() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&mail("1.0.0", "schedule: { after: PT30S }")).await.unwrap();
    world.until(5_000).await;
    engine.flows().disable("test/mail").await.unwrap();
    engine.flows().enable("test/mail").await.unwrap();
    world.until(35_000).await;
    assert_eq!(seconds(&world, "1.0.0"), [0, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_schedule_that_returns_does_not_overlap_the_run_that_it_left() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&mail("1.0.0", "")).await.unwrap();
    engine.deploy(&mail("1.1.0", "- nap: { wait: PT20S }\nschedule: { after: PT10S }")).await.unwrap();
    // The first time its run is under way, and the second time that has ended.
    for (at, version) in [(5, "1.0.0"), (6, "1.1.0"), (35, "1.0.0"), (55, "1.1.0")] {
        world.until(at * 1000).await;
        engine.flows().promote("test/mail", version).await.unwrap();
    }
    world.until(60_000).await;
    assert_eq!(seconds(&world, "1.1.0"), [0, 30, 55]);
}

#[tokio::test(start_paused = true)]
async fn children_and_quick_runs_obey_a_roll_back_and_a_disable_at_once() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&flow("parent", "- it: { run: { workflow: { namespace: test, name: mail } } }")).await.unwrap();
    let both = async || {
        let quick = async { engine.start("test/mail", json!({})).quick().await?.output::<Value>().await };
        let child = engine.start("test/parent", json!({})).await.unwrap().output::<Value>().await;
        [quick.await, child].map(|output| output.ok().map(|mut it| it["version"].take()))
    };
    for version in ["1.0.0", "1.1.0"] {
        engine.deploy(&mail(version, "")).await.unwrap();
        assert_eq!(both().await, [Some(json!(version)), Some(json!(version))]);
    }
    let other = world.open(&["queue.workers=0"]).await;
    other.flows().promote("test/mail", "1.0.0").await.unwrap();
    assert_eq!(both().await, [Some(json!("1.0.0")), Some(json!("1.0.0"))]);
    other.flows().disable("test/mail").await.unwrap();
    assert_eq!(both().await, [None, None]);
}
