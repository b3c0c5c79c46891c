//! Who gets a worker.

use penstock::Priority::{self, High, Low, Medium};
use penstock::Status;

use crate::rig::*;

/// Of the first `count` starts, once all levels are backed up.
async fn shares(settings: &[&'static str], queued: [usize; 3], count: usize) -> ([usize; 3], Vec<String>) {
    let world = World::new();
    let filler = world.open(&["queue.workers=0"]).await;
    for (level, count) in Priority::ALL.into_iter().zip(queued) {
        flood(&filler, level, count, 10).await;
    }
    filler.shutdown().await;
    let _engine = world.open(settings).await;
    while world.names().len() < count {
        world.until(world.now() + 10).await;
    }
    let names = world.names()[..count].to_vec();
    (Priority::ALL.map(|level| names.iter().filter(|name| *name == level.as_str()).count()), names)
}

#[tokio::test(start_paused = true)]
async fn backed_up_levels_share_starts_sixteen_to_four_to_one() {
    assert_eq!(shares(&workers(1), [400, 200, 200], 420).await.0, [320, 80, 20]);
    assert_eq!(shares(&workers(3), [400, 200, 200], 420).await.0, [320, 80, 20]);
}

#[tokio::test(start_paused = true)]
async fn no_level_is_shut_out_of_any_round() {
    let (_, names) = shares(&workers(1), [300, 100, 100], 210).await;
    for round in names.windows(21) {
        assert!(Priority::ALL.iter().all(|level| round.iter().any(|name| name == level.as_str())), "{round:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_weights_can_be_changed() {
    let weights = ["queue.weights.high=3", "queue.weights.medium=2", "queue.weights.low=5"];
    assert_eq!(shares(&with(workers(1), &weights), [100; 3], 100).await.0, [30, 20, 50]);
}

#[tokio::test(start_paused = true)]
async fn the_background_share_is_used_and_never_exceeded() {
    for (share, expected) in [("0.5", 5), ("0.29", 2), ("0.01", 1), ("1", 10), ("0", 0)] {
        let world = World::new();
        let engine =
            world.open(&["queue.workers=10", "queue.high_borrow=0", &format!("queue.background_share={share}")]).await;
        for level in Priority::ALL {
            flood(&engine, level, 30, 100).await;
        }
        world.until(10_000).await;
        assert_eq!(world.log.lock().peak, expected, "at a share of {share}");
        assert_eq!(world.names().len(), if expected == 0 { 0 } else { 90 });
    }
}

#[tokio::test(start_paused = true)]
async fn the_reserve_keeps_a_worker_for_high_while_long_actions_hold_the_rest() {
    for (reserve, held) in [(None, 3), (Some("queue.high_reserve=2"), 2)] {
        let world = World::new();
        let engine = world.open(&["queue.workers=8"].into_iter().chain(reserve).collect::<Vec<_>>()).await;
        flood(&engine, Medium, 5, 60_000).await;
        flood(&engine, Low, 5, 60_000).await;
        world.until(1000).await;
        assert_eq!(world.log.lock().running, held);
        output(blip(&engine, "urgent", 1).priority(High).await.unwrap()).await;
        assert_eq!(world.times("urgent"), [1000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_goes_oldest_first() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let names: Vec<String> = (0..100).map(|number| number.to_string()).collect();
    let starts = names.iter().map(|name| blip(&engine, name, 10).into_future());
    futures_util::future::try_join_all(starts).await.unwrap();
    world.until(2000).await;
    assert_eq!(world.names(), names);
}

#[tokio::test(start_paused = true)]
async fn started_work_goes_first_but_every_eighth_start_is_new() {
    // Whether the resumed instances are in memory or in the store.
    for unload in ["persistence.time_to_unload=never", "persistence.time_to_unload=0s"] {
        let world = World::new();
        let engine = world.open(&with(workers(1), &[unload])).await;
        for _ in 0..21 {
            napper(&engine, "resumed", 500).await.unwrap();
        }
        blip(&engine, "block", 1000).await.unwrap();
        flood(&engine, Medium, 5, 10).await;
        world.until(3000).await;
        let order: String = world.names().iter().map(|name| &name[..1]).collect();
        assert_eq!(order, "brrrrrrrmrrrrrrrmrrrrrrrmmm", "{unload}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_instance_holds_no_worker() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let sleeper = napper(&engine, "sleeper", 5000).await.unwrap();
    output(blip(&engine, "other", 10).await.unwrap()).await;
    let idle = look(&engine, sleeper.id()).await;
    assert_eq!((idle.status, idle.waiting_for[0].kind), (Status::Waiting, "timer"));
    output(sleeper).await;
    assert_eq!((world.times("other"), world.times("sleeper")), (vec![0], vec![5000]));
}

#[tokio::test(start_paused = true)]
async fn the_level_comes_from_the_start_else_the_flow_else_is_medium() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let bulk = flow("bulk", "- a: { set: { a: 1 } }")
        .replace("version:", "metadata: { penstock: { priority: low } }, version:");
    engine.deploy(&bulk).await.unwrap();
    let starts = [
        (blip(&engine, "a", 1), Medium),
        (engine.start("test/bulk", ()), Low),
        (engine.start("test/bulk", ()).priority(High), High),
    ];
    for (start, level) in starts {
        assert_eq!(start.await.unwrap().wait().await.unwrap().priority, level);
    }
}

#[tokio::test(start_paused = true)]
async fn a_queued_instance_that_is_raised_overtakes() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    flood(&engine, Low, 20, 100).await;
    let last = blip(&engine, "last", 1).priority(Low).await.unwrap();
    engine.set_priority(last.id(), High).await.unwrap();
    output(last).await;
    assert_eq!(world.times("last"), [100]);
}

#[tokio::test(start_paused = true)]
async fn a_host_takes_only_instances_whose_functions_it_has() {
    let world = World::new();
    let filler = world.open(&["queue.workers=0"]).await;
    let id = blip(&filler, "needy", 1).await.unwrap().id();
    filler.shutdown().await;
    let without = world.bare(&[]).open().await.unwrap();
    without.deploy(&flow("plain", "- a: { set: { a: 1 } }")).await.unwrap();
    output(without.start("test/plain", ()).await.unwrap()).await;
    let another = blip(&without, "needy", 1).await.unwrap().id();
    world.until(10_000).await;
    assert_eq!(look(&without, id).await.status, Status::Pending);
    let with = world.open(&[]).await;
    output(with.handle(id)).await;
    output(with.handle(another)).await;
}

#[tokio::test(start_paused = true)]
async fn high_work_borrows_up_to_half_the_foreground_workers() {
    for (setting, at_once) in
        [("queue.profile=responsive", 5), ("queue.high_borrow=8", 9), ("queue.profile=classic", 0)]
    {
        let world = World::new();
        let engine = world.open(&["queue.workers=16", setting]).await;
        flood(&engine, Low, 20, 60_000).await;
        flood(&engine, High, 20, 1000).await;
        world.until(500).await;
        assert_eq!(world.calls("high").len(), at_once, "{setting}");
        assert_eq!(blip(&engine, "caller", 1).foreground().await.is_ok(), at_once < 9, "{setting}");
    }
}

#[tokio::test(start_paused = true)]
async fn borrowed_workers_do_not_starve_low_work() {
    let world = World::new();
    let engine = world.open(&["queue.workers=16"]).await;
    flood(&engine, High, 300, 100).await;
    flood(&engine, Low, 20, 100).await;
    world.until(2000).await;
    assert!(world.calls("high").len() < 300 && world.calls("low").len() >= 12, "{:?}", world.times("low"));
}
