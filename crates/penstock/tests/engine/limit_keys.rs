//! Limits that give each key their whole rule.

use futures_util::future::{join_all, try_join_all};
use penstock::{Engine, Handle, LimitChange, Priority, Status};
use serde_json::json;

use crate::rig::*;
use crate::runner::Runner;

const KEYED: &str = "limit: { name: api, key: '${ .tenant }' }";
const CALL: &str = "call: work, with: { name: '${ .tenant }', step: 0, ms: 100 }";

async fn open(world: &World, settings: &[&str]) -> Engine {
    let engine = world.open(settings).await;
    engine.deploy(&flow("own", &format!("- it: {{ metadata: {{ penstock: {{ {KEYED} }} }}, {CALL} }}"))).await.unwrap();
    engine
}

async fn starts(engine: &Engine, tenant: &str, count: usize) -> Vec<Handle> {
    try_join_all((0..count).map(|_| engine.start("test/own", json!({ "tenant": tenant })).into_future())).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_key_has_the_whole_concurrency_and_one_key_s_backlog_blocks_no_other() {
    for unload in ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"] {
        let world = World::new();
        let engine = open(&world, &["limits.api.concurrency=2", unload]).await;
        let (odd, big) = ("Zoë: 'x' ;", starts(&engine, "big", 20).await);
        let small = starts(&engine, odd, 3).await;
        world.until(50).await;
        let limit = engine.limits().get("api").await.unwrap();
        let keys = Vec::from_iter(limit.keys.iter().map(|it| (it.key.as_str(), it.held, it.waiting)));
        assert_eq!((limit.held, limit.waiting, keys), (4, [0, 19, 0], vec![("big", 2, 18), (odd, 2, 1)]));
        assert_eq!(look(&engine, big[19].id()).await.waiting_for[0].key.as_deref(), Some("big"));
        join_all(big.into_iter().chain(small).map(output)).await;
        assert_eq!(
            (world.times(odd), world.times("big")),
            (vec![0, 0, 100], Vec::from_iter((0..20).map(|n| n / 2 * 100)))
        );
        assert_eq!(world.count("ps_permits") + world.count("ps_limit_keys"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn each_key_has_the_whole_rate_even_between_its_calls_and_an_idle_key_leaves_no_row() {
    let world = World::new();
    let engine = open(&world, &["limits.api.rate=1/s"]).await;
    starts(&engine, "a", 3).await;
    for _ in 0..2 {
        output(starts(&engine, "b", 1).await.remove(0)).await;
    }
    world.until(60_000).await;
    assert_eq!([world.times("a"), world.times("b")], [vec![0, 900, 1900], vec![0, 900]]);
    assert_eq!(world.count("ps_limit_keys"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_pause_and_a_new_rule_reach_every_key_and_high_waiters_go_first() {
    let world = World::new();
    let engine = open(&world, &["limits.api.concurrency=1"]).await;
    engine.limits().pause("api").await.unwrap();
    for tenant in 0..150 {
        starts(&engine, &tenant.to_string(), 2).await;
    }
    engine.start("test/own", json!({ "tenant": "z" })).priority(Priority::High).await.unwrap();
    world.until(1000).await;
    engine.limits().set("api", LimitChange::default().concurrency(Some(2))).await.unwrap();
    engine.limits().resume("api").await.unwrap();
    world.until(9000).await;
    assert_eq!((world.names().len(), world.times("z")), (301, vec![1000]));
    assert!((0..150).any(|tenant| world.times(&tenant.to_string()) == [1000, 1000]));
}

#[tokio::test(start_paused = true)]
async fn a_missing_key_faults_its_task_and_refuses_the_start_of_a_flow_that_has_the_limit() {
    let world = World::new();
    let engine = open(&world, &["limits.api.concurrency=1"]).await;
    let ended = engine.start("test/own", json!({})).await.unwrap().wait().await.unwrap();
    assert_eq!(ended.status, Status::Faulted);
    assert!(
        ended
            .error
            .unwrap()
            .to_string()
            .contains("the key of the limit `api` must give text or a number, and gave null")
    );
    engine.replace(&flow_with(KEYED, &format!("- it: {{ {CALL} }}"))).await.unwrap();
    assert!(
        engine.start("test/own", json!({})).await.unwrap_err().to_string().contains("the key of the flow's `limit`")
    );
    let both = [starts(&engine, "a", 2).await, starts(&engine, "b", 1).await];
    join_all(both.into_iter().flatten().map(output)).await;
    assert_eq!([world.times("a"), world.times("b")], [vec![0, 100], vec![0]]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_have_waited_for_a_runner_still_keep_their_key_s_rate() {
    let (world, mut runner) = (World::new(), Runner::new("a", 50));
    let engine = world.open(&["limits.api.rate=2/s"]).await;
    let task = format!("- it: {{ metadata: {{ penstock: {{ pool: main, {KEYED} }} }}, call: f }}");
    engine.deploy(&flow("own", &task)).await.unwrap();
    starts(&engine, "a", 6).await;
    world.until(60_000).await;
    let mut times = Vec::new();
    while times.len() < 6 {
        let count = runner.poll(&engine).await.attempts.len();
        times.extend(std::iter::repeat_n(world.now() - 60_000, count));
    }
    assert!(times.windows(2).all(|pair| (300..=510).contains(&(pair[1] - pair[0]))), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn low_calls_that_wait_for_a_runner_do_not_hold_up_high_work_under_their_key() {
    let world = World::new();
    let engine = world.open(&["limits.api.rate=2/s"]).await;
    engine
        .deploy(&flow("own", &format!("- it: {{ metadata: {{ penstock: {{ pool: main, {KEYED} }} }}, call: f }}")))
        .await
        .unwrap();
    engine
        .deploy(&flow("local", &format!("- it: {{ metadata: {{ penstock: {{ {KEYED} }} }}, set: {{}} }}")))
        .await
        .unwrap();
    starts(&engine, "a", 3).await;
    world.until(5000).await;
    output(engine.start("test/local", json!({ "tenant": "a" })).priority(Priority::High).await.unwrap()).await;
    assert!(world.now() <= 5500, "{}", world.now());
}

#[tokio::test(start_paused = true)]
async fn the_passes_of_a_loop_wait_only_for_those_with_their_own_key() {
    let world = World::new();
    let engine = open(&world, &["limits.api.concurrency=1"]).await;
    let task = "{ metadata: { penstock: { limit: { name: api, key: '${ $workflow.input + ($item / 2 | floor) }' } } }, wait: 1s }";
    let each = format!(
        "- all: {{ metadata: {{ penstock: {{ concurrency: 12 }} }}, for: {{ in: '[range(12)]' }}, do: [it: {task}] }}"
    );
    engine.deploy(&flow("wide", &each)).await.unwrap();
    let handles = try_join_all([0, 100].map(|base| engine.start("test/wide", base).into_future())).await.unwrap();
    join_all(handles.into_iter().map(output)).await;
    assert_eq!((world.now(), world.count("ps_permits"), world.count("ps_limit_keys")), (2000, 0, 0));
}
