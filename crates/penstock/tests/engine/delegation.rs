//! Queued work that passes from a busy host to one with free workers.

use penstock::Priority::{High, Low, Medium};
use penstock::{Engine, Handle};

use crate::rig::*;

/// One host's only worker is taken for an hour, and three starts wait behind that. The other host is idle.
async fn busy_and_idle(world: &World, settings: &[&'static str]) -> ([Engine; 2], Vec<Handle>) {
    let settings = with(workers(1), settings);
    let busy = world.open(&settings).await;
    blip(&busy, "hog", 3_600_000).await.unwrap();
    let mut handles = Vec::new();
    for level in [Low, High, Medium] {
        handles.push(blip(&busy, level.as_str(), 10).priority(level).await.unwrap());
    }
    ([busy, world.open(&settings).await], handles)
}

async fn moves(settings: &[&'static str]) -> Vec<(String, u64, penstock::Priority)> {
    let world = World::new();
    let (_hosts, handles) = busy_and_idle(&world, settings).await;
    let mut moved = Vec::new();
    for (name, mut handle) in ["low", "high", "medium"].into_iter().zip(handles) {
        let level = handle.wait().await.unwrap().priority;
        moved.push((name.to_owned(), world.times(name)[0], level));
    }
    moved
}

#[tokio::test(start_paused = true)]
async fn under_classic_it_moves_after_a_minute_oldest_first_and_at_medium() {
    let expected = [("low".into(), 60_000, Medium), ("high".into(), 60_010, Medium), ("medium".into(), 60_020, Medium)];
    assert_eq!(moves(&["queue.profile=classic"]).await, expected);
}

#[tokio::test(start_paused = true)]
async fn under_responsive_it_moves_promptly_and_keeps_its_priority() {
    assert_eq!(
        moves(&[]).await,
        [("low".into(), 120, Low), ("high".into(), 100, High), ("medium".into(), 110, Medium)]
    );
}

#[tokio::test(start_paused = true)]
async fn the_time_and_the_order_can_be_set_apart_from_the_profile() {
    let expected = [("low".into(), 7000, Low), ("high".into(), 7010, High), ("medium".into(), 7020, Medium)];
    assert_eq!(moves(&["queue.delegate_after=7s", "queue.delegated_order=oldest"]).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_host_takes_only_what_its_functions_let_it_run() {
    let world = World::new();
    let able = world.open(&workers(1)).await;
    let (hog, waiting) = (blip(&able, "hog", 9000).await.unwrap(), blip(&able, "waiting", 1).await.unwrap());
    let unable = world.bare(&[]).open().await.unwrap();
    output(unable.handle(waiting.id())).await;
    output(hog).await;
    assert_eq!(world.times("waiting"), [9000]);
}
