//! Manual checkpoints, and no-persist zones.

use penstock::Priority::High;
use penstock::Status;
use serde_json::json;

use crate::rig::*;

/// The actions that run if the host crashes at this time, and the saves before that.
async fn crashing(source: &str, settings: &[&str], at: u64) -> (String, u64) {
    let world = World::new();
    let engine = world.open(settings).await;
    let id = begin(&engine, source, json!({})).await.id();
    world.until(at).await;
    let saves = engine.insight().counts().saves;
    crash(engine).await;
    output(world.open(settings).await.handle(id)).await;
    (world.names().concat(), saves)
}

fn steps(names: &str) -> String {
    names.chars().map(|name| format!("{name}: {}, ", work(&name.to_string(), 100))).collect()
}

fn zoned() -> String {
    let zone = format!("z: {{ metadata: {{ penstock: {{ persist: false }} }}, do: [ {} ] }}", steps("bcd"));
    flow("own", &format!("  [ {} {zone}, {} ]", steps("a"), steps("e")))
}

#[tokio::test(start_paused = true)]
async fn manual_goes_back_to_the_last_persist_or_to_the_start() {
    let tasks = format!("  [ {} save: {{ call: persist }}, {} ]", steps("ab"), steps("cde"));
    assert_eq!(crashing(&flow_with("checkpoint: manual", &tasks), &[], 450).await, ("abcdecde".into(), 2));
    assert_eq!(crashing(&flow("own", &tasks), &["persistence.checkpoint=manual"], 150).await, ("ababcde".into(), 1));
    assert_eq!(
        crashing(&flow_with("checkpoint: actions", &tasks), &["persistence.checkpoint=manual"], 450).await,
        ("abcdee".into(), 5)
    );
}

#[tokio::test(start_paused = true)]
async fn manual_still_saves_when_idle_and_at_an_emit() {
    for between in ["wait: PT0.01S", "emit: { event: { with: { type: t } } }"] {
        let tasks = format!("  [ {} between: {{ {between} }}, {} ]", steps("a"), steps("bc"));
        assert_eq!(crashing(&flow_with("checkpoint: manual", &tasks), &[], 250).await.0, "abcbc", "{between}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_starts_again_from_its_beginning_and_is_saved_once_it_is_over() {
    assert_eq!(crashing(&zoned(), &[], 350).await, ("abcdbcde".into(), 2));
    assert_eq!(crashing(&zoned(), &[], 450).await, ("abcdee".into(), 3));
}

#[tokio::test(start_paused = true)]
async fn a_zone_is_neither_paused_nor_suspended_until_it_is_over() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let handle = begin(&engine, &zoned(), json!({})).await;
    world.until(150).await;
    output(blip(&engine, "!", 1).priority(High).await.unwrap()).await;
    output(handle).await;
    assert_eq!(world.names().concat(), "abcd!e");

    let handle = begin(&engine, &zoned(), json!({})).await;
    world.until(world.now() + 150).await;
    engine.suspend(handle.id()).await.unwrap();
    assert_eq!((look(&engine, handle.id()).await.status, &world.names().concat()[6..]), (Status::Suspended, "abcd"));
    engine.resume(handle.id()).await.unwrap();
    output(handle).await;
    assert_eq!(&world.names().concat()[6..], "abcde");
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_zones_is_saved_and_paused_between_them() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let zone = format!("z: {{ metadata: {{ penstock: {{ persist: false }} }}, do: [ {} ] }}", steps("ab"));
    let source = flow("own", &format!("- each: {{ for: {{ in: [1, 2, 3] }}, do: [ {zone} ] }}"));
    assert_eq!(crashing(&source, &[], 350).await.0, "abababab");
    let handle = begin(&engine, &source, json!({})).await;
    output(blip(&engine, "!", 1).priority(High).await.unwrap()).await;
    output(handle).await;
    assert_eq!(world.names().concat(), "ab!abab");
}

#[tokio::test(start_paused = true)]
async fn a_wait_in_a_zone_frees_its_worker_and_stays_loaded() {
    let world = World::new();
    let engine = world.open(&with(workers(1), &["persistence.scenario=long-idle"])).await;
    let tasks = format!(
        "- z: {{ metadata: {{ penstock: {{ persist: false }} }}, do: [ {} nap: {{ wait: PT1M }}, {} ] }}",
        steps("a"),
        steps("b")
    );
    let handle = begin(&engine, &flow("own", &tasks), json!({})).await;
    output(blip(&engine, "!", 1).await.unwrap()).await;
    world.until(30_000).await;
    assert!(look(&engine, handle.id()).await.host.is_some());
    output(handle).await;
    assert_eq!((world.names().concat(), engine.insight().counts().saves), ("a!b".into(), 2));
}
