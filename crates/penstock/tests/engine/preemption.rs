//! Pausing lower work for higher.

use penstock::Priority::{High, Low, Medium};
use serde_json::json;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_paused_instance_keeps_its_data_and_repeats_no_action() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let mut hog = job(&engine, "hog", 30, 20).priority(Low).await.unwrap();
    for at in [110, 310] {
        world.until(at).await;
        output(blip(&engine, "urgent", 20).priority(High).await.unwrap()).await;
    }
    let hog = hog.wait().await.unwrap();
    let all: Vec<u64> = (0..30).collect();
    assert_eq!(world.times("urgent"), [120, 320]);
    assert_eq!(world.steps("hog"), all);
    assert_eq!(hog.output.unwrap().parse::<serde_json::Value>().unwrap()["done"], json!(all));
    assert_eq!((hog.preemptions, hog.priority, world.log.lock().peak), (2, Low, 1));
}

/// When a blip of this level runs, that comes at 10 ms while 100 low steps of 20 ms hold the only worker.
async fn starts_at(level: penstock::Priority, settings: &[&'static str]) -> u64 {
    let world = World::new();
    let engine = world.open(&with(workers(1), settings)).await;
    job(&engine, "hog", 100, 20).priority(Low).await.unwrap();
    world.until(10).await;
    output(blip(&engine, "waiting", 1).priority(level).await.unwrap()).await;
    world.times("waiting")[0]
}

#[tokio::test(start_paused = true)]
async fn each_setting_moves_the_pause() {
    assert_eq!(starts_at(High, &[]).await, 60);
    assert_eq!(starts_at(Medium, &[]).await, 60);
    assert_eq!(starts_at(Low, &[]).await, 2000);
    assert_eq!(starts_at(High, &["queue.preempt.after=0s"]).await, 20);
    assert_eq!(starts_at(High, &["queue.preempt.after=500ms"]).await, 500);
    assert_eq!(starts_at(High, &["queue.preempt.enabled=false"]).await, 2000);
    assert_eq!(starts_at(High, &["queue.preempt.backlog=2"]).await, 2000);
    assert_eq!(starts_at(High, &["queue.preempt.for=high"]).await, 60);
    assert_eq!(starts_at(Medium, &["queue.preempt.for=high"]).await, 2000);
}

#[tokio::test(start_paused = true)]
async fn no_more_are_paused_than_wait_and_the_lowest_level_first() {
    let world = World::new();
    let engine = world.open(&workers(4)).await;
    let mut hogs = Vec::new();
    // The medium ones reach their safe points first.
    for (level, ms) in [(Medium, 10), (Medium, 10), (Low, 70), (Low, 70)] {
        hogs.push(job(&engine, "hog", 1400 / ms, ms).priority(level).await.unwrap());
    }
    world.until(105).await;
    output(blip(&engine, "urgent", 5).priority(High).await.unwrap()).await;
    let mut paused = Vec::new();
    for hog in &mut hogs {
        paused.push(hog.wait().await.unwrap().preemptions);
    }
    assert_eq!(world.times("urgent"), [140]);
    assert_eq!((paused[0] + paused[1], paused[2] + paused[3]), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_paused_instance_goes_back_to_the_head_of_its_line() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    job(&engine, "hog", 5, 20).priority(Low).await.unwrap();
    flood(&engine, Low, 2, 1).await;
    blip(&engine, "urgent", 1).priority(High).await.unwrap();
    world.until(1000).await;
    assert_eq!(world.names(), ["hog", "hog", "hog", "urgent", "hog", "hog", "low", "low"]);
}

#[tokio::test(start_paused = true)]
async fn an_action_in_flight_is_not_interrupted() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    job(&engine, "hog", 2, 60_000).priority(Low).await.unwrap();
    output(blip(&engine, "urgent", 1).priority(High).await.unwrap()).await;
    assert_eq!((world.times("urgent"), world.times("hog")[0]), (vec![60_000], 0));
}

#[tokio::test(start_paused = true)]
async fn a_fork_whose_actions_always_overlap_is_brought_to_a_safe_point() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let branch = |name: &str, ms: u64| {
        let step = format!("{{ call: work, with: {{ name: {name}, step: '${{ $item }}', ms: {ms} }} }}");
        format!("{{ {name}: {{ for: {{ in: '[range(20)]' }}, do: [ {{ step: {step} }} ] }} }}")
    };
    let tasks = format!("- both: {{ fork: {{ branches: [ {}, {} ] }} }}", branch("a", 31), branch("b", 47));
    engine.deploy(&flow("forked", &tasks)).await.unwrap();
    let forked = engine.start("test/forked", ()).priority(Low).await.unwrap();
    world.until(100).await;
    output(blip(&engine, "urgent", 1).priority(High).await.unwrap()).await;
    assert_eq!(output(forked).await, json!([19, 19]));
    assert_eq!(world.times("urgent"), [141]);
    assert_eq!((world.steps("a"), world.steps("b")), ((0..20).collect(), (0..20).collect()));
}

#[tokio::test]
async fn a_loop_that_never_acts_can_be_paused_and_cancelled() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    engine.deploy(&flow("spin", "- again: { set: { n: '${ .n + 1 }' }, then: again }")).await.unwrap();
    let mut spin = engine.start("test/spin", json!({ "n": 0 })).priority(Low).await.unwrap();
    output(blip(&engine, "urgent", 1).priority(High).await.unwrap()).await;
    engine.cancel(spin.id()).await.unwrap();
    let spin = spin.wait().await.unwrap();
    assert_eq!((spin.status, spin.preemptions), (penstock::Status::Cancelled, 1));
}

#[tokio::test(start_paused = true)]
async fn bulk_work_advances_under_endless_urgent_work() {
    let world = World::new();
    let engine = world.open(&with(workers(1), &["queue.preempt.after=0s"])).await;
    let hog = job(&engine, "hog", 10, 10).priority(Low).await.unwrap();
    flood(&engine, High, 400, 10).await;
    output(hog).await;
    assert!((150..200).contains(&world.calls("high").len()), "{}", world.calls("high").len());
}

#[tokio::test(start_paused = true)]
async fn a_running_instance_follows_its_new_level() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let hog = job(&engine, "hog", 100, 20).priority(Low).await.unwrap();
    engine.set_priority(hog.id(), High).await.unwrap();
    let waiting = blip(&engine, "waiting", 1).await.unwrap();
    world.until(510).await;
    engine.set_priority(hog.id(), Low).await.unwrap();
    output(waiting).await;
    assert_eq!(world.times("waiting"), [520]);
}

#[tokio::test(start_paused = true)]
async fn low_work_in_a_long_action_does_not_shield_medium_work() {
    let world = World::new();
    let engine = world.open(&workers(2)).await;
    blip(&engine, "stuck", 60_000).priority(Low).await.unwrap();
    job(&engine, "hog", 100, 20).await.unwrap();
    world.until(105).await;
    output(blip(&engine, "urgent", 1).priority(High).await.unwrap()).await;
    assert_eq!(world.times("urgent"), [160]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_long_expression_does_not_hold_up_the_host() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let heavy = flow("heavy", "- sum: { set: '${ reduce range(400000) as $n (0; . + $n) }' }");
    engine.deploy(&heavy).await.unwrap();
    let mut heavy = engine.start("test/heavy", ()).quick().await.unwrap();
    tokio::select! {
        biased;
        _ = heavy.wait() => panic!("the only thread was held"),
        _ = async { output(blip(&engine, "light", 0).await.unwrap()).await } => {}
    }
}
