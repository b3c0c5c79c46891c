//! Which call gets a runner's next free slot.

use futures_util::future::try_join_all;
use penstock::{Engine, Priority};
use serde_json::{Value, json};

use crate::rig::*;
use crate::runner::*;

async fn backlog(engine: &Engine, level: Priority, count: usize) {
    try_join_all((0..count).map(|_| call(engine, level.as_str()).priority(level).into_future())).await.unwrap();
    pause(50).await;
}

fn count(served: &[Value], n: &str) -> usize {
    served.iter().filter(|it| *it == n).count()
}

#[tokio::test(start_paused = true)]
async fn a_high_call_gets_the_next_free_slot_and_so_does_one_that_is_raised() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    backlog(&engine, Priority::Low, 300).await;
    let raised = waiting(call(&engine, "raised").priority(Priority::Low)).await;
    runner.serve(&engine, 3).await;
    waiting(call(&engine, "high").priority(Priority::High)).await;
    assert_eq!(runner.serve(&engine, 2).await, ["high", "low"]);
    engine.set_priority(raised.id(), Priority::High).await.unwrap();
    assert_eq!(runner.serve(&engine, 1).await, ["raised"]);
}

#[tokio::test(start_paused = true)]
async fn backlogs_share_the_slots_by_the_weights() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &["queue.weights.high=4", "queue.weights.medium=2"]).await;
    for level in Priority::ALL {
        backlog(&engine, level, 30).await;
    }
    let served = runner.serve(&engine, 28).await;
    assert_eq!(Priority::ALL.map(|level| count(&served, level.as_str())), [16, 8, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_share_of_each_runners_slots_is_kept_for_high_calls() {
    let (world, mut runner) = (World::new(), Runner::new("a", 8));
    let engine = open(&world, &["queue.workers=16", "queue.high_reserve=2"]).await;
    backlog(&engine, Priority::Medium, 20).await;
    assert_eq!([runner.poll(&engine).await.attempts.len(), runner.poll(&engine).await.attempts.len()], [6, 0]);
    backlog(&engine, Priority::High, 3).await;
    assert_eq!(Vec::from_iter(runner.poll(&engine).await.attempts.iter().map(n_of)), ["high", "high"]);
}

#[tokio::test(start_paused = true)]
async fn fairness_keys_take_turns_and_each_key_is_served_in_order() {
    let (world, mut runner) = (World::new(), Runner::new("a", 1));
    let engine = open(&world, &[]).await;
    for (key, count) in [("a", 20), ("b", 2)] {
        for number in 0..count {
            waiting(call(&engine, format!("{key}{number}")).fairness_key(key)).await;
        }
    }
    assert_eq!(runner.serve(&engine, 6).await, ["a0", "a1", "b0", "a2", "b1", "a3"]);
}

#[tokio::test(start_paused = true)]
async fn one_functions_backlog_holds_up_no_other_and_each_call_goes_to_a_runner_that_has_it() {
    let world = World::new();
    let engine = open(&world, &[]).await;
    backlog(&engine, Priority::Medium, 20).await;
    let fork = "- both: { fork: { branches: [ { g: { call: g, with: { n: g } } }, \
        { far: { call: g, with: { n: far }, metadata: { penstock: { pool: Far } } } } ] } }";
    for _ in 0..2 {
        begin(&engine, &flow_with("pool: main", fork), json!({})).await;
    }
    pause(5).await;
    assert_eq!(Runner::new("a", 1).offering("main", &["g"]).serve(&engine, 1).await, ["g"]);
    assert_eq!(count(&Runner::new("b", 1).offering("main", &["f", "g"]).serve(&engine, 2).await, "g"), 1);
    assert_eq!(Runner::new("a", 9).offering("far", &["f", "g"]).serve(&engine, 2).await, ["far", "far"]);
}

#[tokio::test(start_paused = true)]
async fn runners_that_wait_share_the_calls() {
    let (world, mut first, mut second) = (World::new(), Runner::new("a", 4), Runner::new("b", 4));
    let engine = open(&world, &[]).await;
    let fork = "- each: { for: { in: '[range(4)]' }, metadata: { penstock: { concurrency: 4 } }, do: [ { it: { call: f } } ] }";
    let start = async {
        pause(100).await;
        begin(&engine, &flow_with("pool: main", fork), json!({})).await
    };
    let (a, b, _) = tokio::join!(first.poll(&engine), second.poll(&engine), start);
    assert_eq!([a.attempts.len(), b.attempts.len()], [2, 2]);
}

async fn limited(world: &World, rule: &str, count: usize) -> Engine {
    let engine = open(world, &[rule, "persistence.time_to_unload=0s"]).await;
    engine.deploy(&flow("own", "- it: { call: f, metadata: { penstock: { pool: main, limit: api } } }")).await.unwrap();
    try_join_all((0..count).map(|_| engine.start("test/own", ()).into_future())).await.unwrap();
    engine
}

#[tokio::test(start_paused = true)]
async fn a_limits_concurrency_and_its_pause_hold_for_calls_on_runners() {
    let (world, mut runner) = (World::new(), Runner::new("a", 8));
    let engine = limited(&world, "limits.api.concurrency=2", 5).await;
    pause(1000).await;
    engine.limits().pause("api").await.unwrap();
    assert!(runner.poll(&engine).await.attempts.is_empty());
    let limits = engine.limits();
    let (reply, _) = tokio::join!(runner.poll(&engine), limits.resume("api"));
    assert_eq!([reply.attempts.len(), runner.poll(&engine).await.attempts.len()], [2, 0]);
    runner.complete(&reply.attempts[0], 0).sync(&engine).await;
    runner.take(&engine).await;
    assert_eq!(engine.limits().get("api").await.unwrap().held, 2);
}

#[tokio::test(start_paused = true)]
async fn calls_that_have_waited_for_a_runner_still_keep_their_limits_rate() {
    let (world, mut runner) = (World::new(), Runner::new("a", 50));
    let engine = limited(&world, "limits.api.rate=2/s", 10).await;
    world.until(60_000).await;
    let mut times = Vec::new();
    while times.len() < 10 {
        let count = runner.poll(&engine).await.attempts.len();
        times.extend(std::iter::repeat_n(world.now() - 60_000, count));
    }
    assert!(times.windows(2).all(|pair| (400..=510).contains(&(pair[1] - pair[0]))), "{times:?}");
}
