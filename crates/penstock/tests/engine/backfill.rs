//! Runs of a schedule that an operator asks for.

use std::time::Duration;

use penstock::{Engine, Priority};

use crate::rig::*;

/// Its runs take a second, and each is called with its `scheduledAt`.
async fn open(world: &World, settings: &str) -> Engine {
    let engine = world.open(&[]).await;
    let tasks =
        "- it: { call: work, with: { name: run, step: '${ $workflow.scheduledAt.epoch.milliseconds }', ms: 1000 } }";
    engine.deploy(&flow_with(settings, &format!("{tasks}\nschedule: {{ every: 10s }}"))).await.unwrap();
    engine
}

/// What each run stood for, in seconds since the deploy.
fn scheduled(world: &World) -> Vec<i64> {
    let began = world.time(0).duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as i64;
    world.steps("run").into_iter().map(|at| (at as i64 - began) / 1000).collect()
}

#[tokio::test(start_paused = true)]
async fn a_backfill_makes_each_missing_run_once_in_order_and_gives_way_to_the_schedule() {
    let world = World::new();
    let engine = open(&world, "onCompletion: delete").await;
    world.until(17_500).await;
    let (schedules, from) = (engine.schedules(), world.time(0) - Duration::from_secs(40));
    let runs = schedules.backfill("test/own", from, world.time(99_000), Priority::Low, None).await.unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.is_new)), [true, true, true, true, true, false]);
    let last = look(&engine, runs[4].id).await;
    assert_eq!((last.priority, last.scheduled_at), (Priority::Low, Some(world.time(0))));
    world.until(29_000).await;
    assert_eq!((scheduled(&world), world.log.lock().peak), (vec![10, -40, -30, -20, 20, -10, 0], 1));
    let again = schedules.backfill("test/own", from, world.time(20_000), Priority::Low, None).await.unwrap();
    assert_eq!((again.len(), again.iter().any(|run| run.is_new), again[0].id), (7, false, runs[0].id));
}

#[tokio::test(start_paused = true)]
async fn a_backfill_runs_side_by_side_only_if_overlap_is_allowed_and_loses_no_run_to_the_flow_s_keys() {
    for (settings, peak) in
        [("schedule: { overlap: allow }", 3), ("singleton: { onConflict: skip }", 1), ("debounce: { for: 1s }", 3)]
    {
        let world = World::new();
        let engine = open(&world, settings).await;
        let from = world.time(0) - Duration::from_secs(20);
        engine.schedules().backfill("test/own", from, world.time(0), Priority::Low, None).await.unwrap();
        world.until(5000).await;
        assert_eq!((world.steps("run").len(), world.log.lock().peak), (3, peak), "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_trigger_makes_a_run_for_now_even_while_paused_and_waits_for_one_under_way() {
    let world = World::new();
    let engine = open(&world, "").await;
    let schedules = engine.schedules();
    world.until(10_500).await;
    schedules.pause("test/own").await.unwrap();
    let trigger = async || schedules.trigger("test/own").await.unwrap().key("once").await.unwrap();
    assert!(trigger().await.is_new());
    output(trigger().await).await;
    assert_eq!((world.times("run"), scheduled(&world)), (vec![10_000, 11_000], vec![10, 10]));
}

#[tokio::test(start_paused = true)]
async fn a_range_that_is_backwards_to_come_or_too_long_is_refused_and_starts_nothing() {
    let world = World::new();
    let engine = open(&world, "").await;
    let ago = |seconds| world.time(0) - Duration::from_secs(seconds);
    for (from, to, cause) in [
        (ago(10), ago(20), "after `to`"),
        (world.time(5000), world.time(90_000), "in the future"),
        (ago(100_000), ago(0), "up to 10000 runs"),
    ] {
        let refusal =
            engine.schedules().backfill("test/own", from, to, Priority::Low, None).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(world.count("ps_instances"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_singleton_s_own_runs_go_ahead_of_a_backfill_and_cancel_none_of_it() {
    let world = World::new();
    let engine = open(&world, "singleton: { onConflict: cancel }").await;
    world.until(8500).await;
    let from = world.time(0) - Duration::from_secs(30);
    let runs = engine.schedules().backfill("test/own", from, world.time(0), Priority::Low, None).await.unwrap();
    world.until(15_000).await;
    assert_eq!((scheduled(&world), world.log.lock().peak), (vec![-30, -20, 10, -10, 0], 1));
    for run in runs {
        assert_eq!(look(&engine, run.id).await.status, penstock::Status::Completed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_that_a_singleton_skipped_can_be_backfilled() {
    let world = World::new();
    let engine = open(&world, "singleton: { onConflict: skip }").await;
    world.until(9500).await;
    output(engine.schedules().trigger("test/own").await.unwrap().await.unwrap()).await;
    let runs =
        engine.schedules().backfill("test/own", world.time(1), world.time(10_000), Priority::Low, None).await.unwrap();
    world.until(15_000).await;
    assert_eq!((runs.len(), runs[0].is_new, scheduled(&world)), (1, true, vec![9, 10]));
}

#[tokio::test(start_paused = true)]
async fn a_backfill_knows_of_a_run_long_after_retention_has_deleted_it() {
    const DAY: u64 = 86_400_000;
    let (world, settings) = (World::new(), ["persistence.retain=1h"]);
    let engine = world.open(&settings).await;
    engine.deploy(&flow("daily", "- it: { set: { ok: true } }\nschedule: { every: 1d }")).await.unwrap();
    engine.schedules().pause("test/daily").await.unwrap();
    let (from, to) = (world.time(0) - Duration::from_millis(3 * DAY), world.time(0));
    let new_runs = async |engine: &Engine| {
        let runs = engine.schedules().backfill("test/daily", from, to, Priority::Low, None).await.unwrap();
        runs.iter().filter(|run| run.is_new).count()
    };
    assert!(new_runs(&engine).await >= 3);
    world.until(1000).await;
    engine.shutdown().await;
    world.until(400 * DAY).await;
    let engine = world.open(&settings).await;
    world.until(400 * DAY + 60_000).await;
    assert_eq!((world.count("ps_instances"), new_runs(&engine).await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_backfill_with_a_key_runs_each_time_again_and_once_for_that_key() {
    let world = World::new();
    let engine = open(&world, "schedule: { overlap: allow }").await;
    let (schedules, from) = (engine.schedules(), world.time(0) - Duration::from_secs(20));
    for (key, is_new) in [(None, true), (Some("a"), true), (Some("a"), false), (Some("b"), true), (None, false)] {
        let runs = schedules.backfill("test/own", from, world.time(0), Priority::Low, key).await.unwrap();
        assert_eq!(Vec::from_iter(runs.iter().map(|run| run.is_new)), [is_new; 3], "{key:?}");
        assert_eq!(look(&engine, runs[0].id).await.scheduled_at, Some(from));
    }
}
