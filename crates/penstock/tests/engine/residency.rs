//! When an instance is saved, unloaded and loaded, counted.

use penstock::{Event, Status};
use serde_json::json;

use crate::rig::*;

const TEN: &str = "- ten: { listen: { to: { any: [], until: length == 10 } } }";

/// The saves and loads for ten messages, 100 ms apart, to an instance that has been idle for 20 s.
async fn burst(settings: &[&str], own: &str) -> (u64, u64) {
    let world = World::new();
    let engine = world.open(settings).await;
    let handle = begin(&engine, &flow_with(own, TEN), json!({})).await;
    world.until(20_000).await;
    let before = engine.insight().counts();
    for number in 0..10 {
        engine.send(handle.id(), Event::new("message", number)).await.unwrap();
        world.until(world.now() + 100).await;
    }
    assert_eq!(output(handle).await, json!([0, 1, 2, 3, 4, 5, 6, 7, 8, 9]));
    (engine.insight().counts().saves - before.saves, engine.insight().counts().loads - before.loads)
}

#[tokio::test(start_paused = true)]
async fn each_scenario_loads_as_often_as_it_says() {
    for (scenario, loads) in [
        ("balanced", 1),
        ("low-latency", 0),
        ("long-idle", 10),
        ("bursts-one-host", 0),
        ("bursts-many-hosts", 10),
        ("short-delays", 1),
    ] {
        assert_eq!(burst(&[&format!("persistence.scenario={scenario}")], "").await, (9, loads), "{scenario}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_setting_overrides_the_scenario_and_a_flow_overrides_both() {
    let long_idle = ["persistence.scenario=long-idle", "persistence.time_to_unload=1s"];
    assert_eq!(burst(&long_idle, "").await.1, 1);
    assert_eq!(burst(&long_idle, "timeToUnload: 0s").await.1, 10);
    assert_eq!(burst(&long_idle, "timeToUnload: never").await.1, 0);
    assert_eq!(burst(&["persistence.scenario=short-delays", "persistence.detection_period=50ms"], "").await.1, 10);
}

#[tokio::test(start_paused = true)]
async fn a_time_to_persist_saves_only_in_a_lull_that_long() {
    assert_eq!(burst(&["persistence.time_to_persist=1s"], "").await.0, 0);
    assert_eq!(burst(&["persistence.time_to_persist=50ms"], "").await.0, 9);
    assert_eq!(burst(&[], "timeToPersist: never").await.0, 0);
    assert_eq!(burst(&["persistence.scenario=long-idle"], "timeToPersist: never").await.0, 9);
}

#[tokio::test(start_paused = true)]
async fn events_that_no_snapshot_holds_are_taken_again_after_a_crash_and_results_are_saved_regardless() {
    let world = World::new();
    let never = ["persistence.time_to_persist=never"];
    let engine = world.open(&never).await;
    let id = begin(&engine, &flow("own", &format!("- act: {}\n{TEN}", work("act", 10))), json!({})).await.id();
    world.until(100).await;
    for number in 0..9 {
        engine.publish(Event::new("message", number)).await.unwrap();
    }
    world.until(200).await;
    assert_eq!((look(&engine, id).await.status, world.count("ps_inbox WHERE is_consumed")), (Status::Waiting, 0));
    crash(engine).await;
    let engine = world.open(&never).await;
    engine.publish(Event::new("message", 9)).await.unwrap();
    assert_eq!((output(engine.handle(id)).await, world.names().len()), (json!([0, 1, 2, 3, 4, 5, 6, 7, 8, 9]), 1));
}

#[tokio::test(start_paused = true)]
async fn an_instance_unloads_once_it_has_been_idle_for_its_time() {
    for (setting, is_loaded_at_4s, is_loaded_at_11s) in
        [("10s", true, false), ("3s", false, false), ("never", true, true)]
    {
        let world = World::new();
        let engine = world.open(&[&format!("persistence.time_to_unload={setting}")]).await;
        let handle = napper(&engine, "job", 20_000).await.unwrap();
        for (at, is_loaded) in [(4000, is_loaded_at_4s), (11_000, is_loaded_at_11s)] {
            world.until(at).await;
            assert_eq!(look(&engine, handle.id()).await.host.is_some(), is_loaded, "{setting} at {at}");
        }
        output(handle).await;
        assert_eq!(world.times("job"), [20_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn past_max_loaded_the_longest_idle_unload_early() {
    let world = World::new();
    let engine = world.open(&["persistence.max_loaded=350kB", "persistence.time_to_unload=never"]).await;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(begin(&engine, &flow("own", TEN), json!("x".repeat(100_000))).await.id());
        world.until(world.now() + 10).await;
    }
    let mut loaded = Vec::new();
    for id in ids {
        loaded.push(look(&engine, id).await.host.is_some());
    }
    assert_eq!(loaded, [false, false, true, true, true]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_host_polls_once_a_period() {
    for (period, polls) in [("5s", 12), ("20s", 3)] {
        let world = World::new();
        let engine =
            world.open(&[&format!("persistence.detection_period={period}"), "persistence.scenario=long-idle"]).await;
        napper(&engine, "far", 3_600_000).await.unwrap();
        let before = engine.insight().counts().polls;
        world.until(60_001).await;
        assert_eq!(engine.insight().counts().polls - before, polls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_shorter_than_the_period_is_punctual_though_the_instance_unloads_at_once() {
    let world = World::new();
    let engine = world.open(&["persistence.scenario=long-idle", "persistence.detection_period=1h"]).await;
    let handles = [napper(&engine, "job", 700).await.unwrap(), napper(&engine, "job", 30).await.unwrap()];
    futures_util::future::join_all(handles.map(output)).await;
    assert_eq!((world.times("job"), engine.insight().counts().loads), (vec![30, 700], 2));
}

#[tokio::test(start_paused = true)]
async fn a_store_with_mixed_encodings_opens() {
    let (world, mut ids) = (World::new(), Vec::new());
    let source = flow(
        "own",
        "- make: { set: { small: '${ \"x\" * 2000 }', large: '${ [range(2000) | \"item\"] }' } }\n- nap: { wait: PT1S }",
    );
    for encoding in ["zstd", "gzip", "none"] {
        let engine = world.open(&[&format!("persistence.encoding={encoding}")]).await;
        ids.push(begin(&engine, &source, json!({})).await.id());
        engine.shutdown().await;
    }
    for (instance, encoding) in [(1, "01"), (2, "02"), (3, "00")] {
        let hex = either("hex(part)", "encode(part, 'hex')");
        assert!(world.count(&format!("ps_parts WHERE instance = {instance} AND {hex} LIKE '{encoding}%'")) > 0);
    }
    let engine = world.open(&[]).await;
    for id in ids {
        assert_eq!(output(engine.handle(id)).await, json!({ "small": "x".repeat(2000), "large": vec!["item"; 2000] }));
    }
    assert_eq!(world.count("ps_parts"), 0);
}

#[tokio::test(start_paused = true)]
async fn one_flipped_message_or_a_missing_part_is_noticed() {
    let flipped = either(
        "CAST(replace(snapshot, 'owes', 'owns') AS BLOB)",
        "overlay(snapshot PLACING 'owns' FROM position('owes' IN snapshot))",
    );
    for damage in [&format!("UPDATE ps_checkpoints SET snapshot = {flipped}"), "DELETE FROM ps_parts"] {
        let world = World::new();
        let engine = world.open(&[]).await;
        let tasks = "- make: { set: [ '${ \"x\" * 9000 }' ], export: { as: '\"owes\"' } }\n- nap: { wait: PT1S }";
        let id = begin(&engine, &flow("own", tasks), json!({})).await.id();
        engine.shutdown().await;
        world.sql(damage);
        let engine = world.open(&[]).await;
        world.until(2000).await;
        assert!(look(&engine, id).await.error.unwrap().detail.unwrap().contains("damaged"), "{damage}");
    }
}
