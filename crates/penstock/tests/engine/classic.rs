//! The `classic` profile, each rule at its edge.

use penstock::Priority::{self, High, Low, Medium};

use crate::rig::*;

const CLASSIC: [&str; 2] = ["queue.workers=2", "queue.profile=classic"];
const HOG_SECONDS: u64 = 400;

/// The second at which the first of those that wait runs, while low steps of a second hold the only worker.
async fn first_start(level: Priority, waiting: usize, has_high_just_run: bool, more: &[&'static str]) -> u64 {
    let world = World::new();
    let engine = world.open(&with(CLASSIC, more)).await;
    if has_high_just_run {
        output(blip(&engine, "earlier", 0).priority(High).await.unwrap()).await;
    }
    job(&engine, "hog", HOG_SECONDS, 1000).priority(Low).await.unwrap();
    output(flood(&engine, level, waiting, 1).await.remove(0)).await;
    world.times(level.as_str())[0] / 1000
}

#[tokio::test(start_paused = true)]
async fn lower_work_is_paused_once_it_has_run_for_two_minutes() {
    assert_eq!(first_start(High, 100, false, &[]).await, 120);
}

#[tokio::test(start_paused = true)]
async fn but_only_once_no_high_work_has_run_for_five_minutes() {
    assert_eq!(first_start(High, 100, true, &[]).await, 300);
    assert_eq!(first_start(High, 100, true, &["queue.preempt.quiet=200s"]).await, 200);
}

#[tokio::test(start_paused = true)]
async fn ninety_nine_waiting_are_not_enough() {
    assert_eq!(first_start(High, 99, false, &[]).await, HOG_SECONDS);
}

#[tokio::test(start_paused = true)]
async fn medium_work_pauses_nothing() {
    assert_eq!(first_start(Medium, 100, false, &[]).await, HOG_SECONDS);
}

#[tokio::test(start_paused = true)]
async fn the_off_switch_turns_it_off() {
    assert_eq!(first_start(High, 100, false, &["queue.preempt.enabled=false"]).await, HOG_SECONDS);
}

#[tokio::test(start_paused = true)]
async fn priority_is_lost_after_a_wait() {
    for (more, level, order) in
        [(None, Medium, ["high", "sleeper"]), (Some("queue.keep_priority=true"), High, ["sleeper", "high"])]
    {
        let world = World::new();
        let engine = world.open(&with(CLASSIC, more.as_slice())).await;
        let mut sleeper = napper(&engine, "sleeper", 100).priority(High).await.unwrap();
        blip(&engine, "block", 1000).await.unwrap();
        flood(&engine, High, 1, 1).await;
        assert_eq!(sleeper.wait().await.unwrap().priority, level);
        world.until(2000).await;
        assert_eq!(world.names()[1..], order);
    }
}

#[tokio::test(start_paused = true)]
async fn priority_is_lost_after_a_preemption_and_kept_without_a_pause() {
    let world = World::new();
    let engine = world.open(&CLASSIC).await;
    let mut hog = job(&engine, "hog", 130, 1000).priority(Low).await.unwrap();
    let mut urgent = flood(&engine, High, 100, 1).await;
    let hog = hog.wait().await.unwrap();
    assert_eq!((hog.preemptions, hog.priority), (1, Medium));
    assert_eq!(urgent[0].wait().await.unwrap().priority, High);
}

#[tokio::test(start_paused = true)]
async fn quick_runs_are_medium() {
    for (more, level, order) in
        [(None, Medium, ["first", "second"]), (Some("queue.keep_priority=true"), High, ["second", "first"])]
    {
        let world = World::new();
        let engine = world.open(&with(CLASSIC, more.as_slice())).await;
        blip(&engine, "block", 100).await.unwrap();
        blip(&engine, "first", 1).priority(Low).quick().await.unwrap();
        let mut second = blip(&engine, "second", 1).priority(High).quick().await.unwrap();
        assert_eq!(second.wait().await.unwrap().priority, level);
        world.until(200).await;
        assert_eq!(world.names()[1..], order);
    }
}

#[tokio::test(start_paused = true)]
async fn no_worker_is_held_in_reserve() {
    let world = World::new();
    let engine = world.open(&["queue.workers=8", "queue.profile=classic"]).await;
    flood(&engine, Low, 10, 1000).await;
    world.until(500).await;
    assert_eq!(world.log.lock().running, 4);
}
