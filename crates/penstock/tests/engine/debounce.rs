//! One run for a burst of starts.

use futures_util::future::try_join_all;
use penstock::{Command, Engine, Error, Event, Priority, Query, Start};
use serde_json::json;

use crate::rig::*;

const DEBOUNCE: &str = "debounce: { key: '${ .customer }', for: 1s, atMost: 3s }, labels: { name: '${ .name }' }";
const CALL: &str = "- it: { call: work, with: { name: '${ .name }', step: 0, ms: '${ .ms // 1 }' } }";

async fn open(world: &World, settings: &str) -> Engine {
    let engine = world.open(&[]).await;
    engine.deploy(&flow_with(settings, CALL)).await.unwrap();
    engine
}

fn start(engine: &Engine, customer: &str, name: impl ToString) -> Start {
    engine.start("test/own", json!({ "customer": customer, "name": name.to_string() }))
}

#[tokio::test(start_paused = true)]
async fn a_burst_makes_one_run_with_the_last_input_and_the_highest_level() {
    let world = World::new();
    let engine = open(&world, DEBOUNCE).await;
    let burst = try_join_all((0..3).map(|n| start(&engine, "a", n).into_future())).await.unwrap();
    let (id, other) = (burst[0].id(), start(&engine, "b", "other").await.unwrap());
    assert_eq!(Vec::from_iter(burst.iter().map(|it| (it.id(), it.is_new()))), [(id, true), (id, false), (id, false)]);
    world.until(400).await;
    start(&engine, "a", "urgent").priority(Priority::High).await.unwrap();
    let last = start(&engine, "a", "last").priority(Priority::Low).await.unwrap();
    let waiting = look(&engine, id).await;
    assert_eq!(
        (waiting.priority, waiting.start_at, waiting.waiting_for[0].kind),
        (Priority::High, Some(world.time(1400)), "debounce")
    );
    let mut query = Query::default();
    query.labels = vec![("name".into(), "last".into())];
    assert_eq!((engine.instances(query).await.unwrap().items[0].id, world.count("ps_labels")), (id, 2));
    output(other).await;
    output(last).await;
    assert_eq!((world.names(), world.times("last")), (vec!["other".to_owned(), "last".to_owned()], vec![1400]));
}

#[tokio::test(start_paused = true)]
async fn starts_that_never_stop_still_run_at_the_latest_time_across_a_crash() {
    let world = World::new();
    let mut engine = open(&world, DEBOUNCE).await;
    for n in 0..10 {
        world.until(n * 700).await;
        start(&engine, "a", n).await.unwrap();
        if n == 2 {
            crash(engine).await;
            engine = world.open(&[]).await;
        }
    }
    world.until(20_000).await;
    assert_eq!(
        (world.names(), world.times("4"), world.times("9")),
        (vec!["4".to_owned(), "9".to_owned()], vec![3000], vec![6500])
    );
}

#[tokio::test(start_paused = true)]
async fn a_repeated_start_brings_back_no_older_input_and_makes_no_second_run() {
    let world = World::new();
    let engine = open(&world, DEBOUNCE).await;
    let keyed = async |n: u64| start(&engine, "a", n).key(n.to_string()).await.unwrap().id();
    let id = keyed(1).await;
    assert_eq!([keyed(2).await, keyed(3).await, keyed(1).await, keyed(2).await], [id; 4]);
    world.until(5000).await;
    engine.flows().disable("test/own").await.unwrap();
    assert_eq!([keyed(1).await, keyed(2).await], [id; 2]);
    assert!(matches!(start(&engine, "a", 3).key("1").await, Err(Error::KeyConflict(_))));
    assert_eq!(world.names(), ["3"]);
}

#[tokio::test(start_paused = true)]
async fn with_a_singleton_the_next_burst_waits_for_the_run_before_it() {
    let world = World::new();
    let engine = open(&world, &format!("{DEBOUNCE}, singleton: {{ key: '${{ .customer }}' }}")).await;
    engine.start("test/own", json!({ "customer": "a", "name": "slow", "ms": 5000 })).await.unwrap();
    world.until(2000).await;
    start(&engine, "a", "passed over").await.unwrap();
    output(start(&engine, "a", "next").await.unwrap()).await;
    assert_eq!((world.names().len(), world.times("next")), (2, vec![6000]));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_the_burst_and_a_new_version_takes_it_over() {
    let world = World::new();
    let engine = open(&world, DEBOUNCE).await;
    let cancelled = start(&engine, "a", 1).await.unwrap().id();
    engine.cancel(cancelled).await.unwrap();
    let mut next = start(&engine, "a", 2).await.unwrap();
    engine.deploy(&flow_with(DEBOUNCE, CALL).replace("1.0.0", "2.0.0")).await.unwrap();
    start(&engine, "a", 3).await.unwrap();
    assert_eq!((next.wait().await.unwrap().version, world.names()), ("2.0.0".to_owned(), vec!["3".to_owned()]));
    assert!(start(&engine, "a", 4).at(world.time(9000)).await.unwrap_err().to_string().contains("`debounce`"));
}

#[tokio::test(start_paused = true)]
async fn events_and_children_that_are_not_awaited_are_debounced_too() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks =
        format!("{CALL}\ninput: {{ from: '.[0]' }}\nschedule: {{ on: {{ one: {{ with: {{ type: changed }} }} }} }}");
    engine.deploy(&flow_with("debounce: { for: 1s }", &tasks)).await.unwrap();
    for name in ["1", "2"] {
        engine.publish(Event::new("changed", json!({ "name": name }))).await.unwrap();
    }
    world.until(5000).await;
    let parent = |awaits| {
        let child = format!(
            "run: {{ await: {awaits}, workflow: {{ namespace: test, name: own, input: '${{ [{{ name: $item }}] }}' }} }}"
        );
        flow("parent", &format!("- each: {{ for: {{ in: '[\"3\", \"4\"]' }}, do: [it: {{ {child} }}] }}"))
    };
    output(begin(&engine, &parent(false), json!({})).await).await;
    world.until(9000).await;
    assert_eq!(world.names(), ["2", "4"]);
    let refused = begin(&engine, &parent(true), json!({})).await.wait().await.unwrap();
    assert!(refused.error.unwrap().to_string().contains("not supported"));
}

#[tokio::test(start_paused = true)]
async fn a_burst_goes_on_after_an_operator_has_migrated_or_edited_its_instance() {
    for (is_edited, version, is_merged) in [(false, "2.0.0", true), (true, "1.0.0", true), (true, "2.0.0", false)] {
        let world = World::new();
        let engine = open(&world, DEBOUNCE).await;
        let id = start(&engine, "a", "first").await.unwrap().id();
        engine.deploy(&flow_with(DEBOUNCE, CALL).replace("1.0.0", "2.0.0")).await.unwrap();
        if is_edited {
            engine.suspend(id).await.unwrap();
            apply(&engine, id, Command::edit(json!({ "x": 1 }))).await;
            engine.resume(id).await.unwrap();
        } else {
            apply(&engine, id, Command::migrate()).await;
        }
        world.until(100).await;
        let next =
            engine.start(&format!("test/own@{version}"), json!({ "customer": "a", "name": "last" })).await.unwrap();
        assert_eq!(next.id() == id, is_merged);
        output(next).await;
        assert_eq!(world.names(), if is_merged { &["last"][..] } else { &["first", "last"] }, "{is_edited} {version}");
    }
}
