//! Child flows, handlers for a cancel, and ending a back-off.

use penstock::{Engine, Error, Instance, Priority, Query, Status};
use serde_json::{Value, json};

use crate::rig::*;

pub fn child(name: &str, input: &str) -> String {
    format!("{{ run: {{ workflow: {{ namespace: test, name: {name}, input: {input} }} }} }}")
}

fn guarded(task: &str, handler: &str) -> String {
    let undo = work(handler, 100);
    format!(
        "- t: {{ metadata: {{ penstock: {{ catchCancel: true }} }}, try: [a: {task}], catch: {{ do: [u: {undo}] }} }}"
    )
}

pub async fn instances_of(engine: &Engine, flow: &str) -> Vec<Instance> {
    let mut query = Query::default();
    query.flow = Some(format!("test/{flow}"));
    engine.instances(query).await.unwrap().items
}

#[tokio::test(start_paused = true)]
async fn a_tree_of_children_needs_only_one_worker_wherever_the_parents_wait() {
    for unload in ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"] {
        let world = World::new();
        let engine = world.open(&with(workers(1), &[unload])).await;
        let each = format!("for: {{ in: '[1, 2]' }}, do: [c: {}]", child("own", "'${ . - 1 }'"));
        let tasks = format!(
            "- leaf: {{ if: . == 0, set: '${{ 1 }}', then: end }}\n\
             - both: {{ metadata: {{ penstock: {{ concurrency: 2 }} }}, {each}, output: {{ as: add }} }}"
        );
        assert_eq!(output(begin(&engine, &flow("own", &tasks), json!(4)).await).await, 16);
        assert_eq!((world.count("ps_instances WHERE status = 6"), world.count("ps_checkpoints")), (31, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_awaited_child_has_the_higher_level_and_every_child_its_parent_s_key() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&flow_with("priority: medium", "- it: { set: {} }").replace("own", "medium")).await.unwrap();
    let free = child("medium", "{}").replace("run: {", "run: { await: false,");
    let tasks = format!("- a: {}\n- b: {}\n- c: {free}", child("medium", "{}"), child("blip", "{ name: b, ms: 1 }"));
    engine.deploy(&flow("parent", &tasks)).await.unwrap();
    for (level, awaited) in [(Priority::High, Priority::High), (Priority::Low, Priority::Medium)] {
        let parent = engine.start("test/parent", json!({})).priority(level).fairness_key("acme").await.unwrap();
        let id = parent.id();
        output(parent).await;
        let (medium, plain) = (instances_of(&engine, "medium").await, instances_of(&engine, "blip").await);
        let children = [&medium[1], &plain[0], &medium[0]];
        assert_eq!(children.map(|it| it.priority), [awaited, level, Priority::Medium]);
        assert!(children.iter().all(|it| it.parent == Some(id) && it.fairness_key.as_deref() == Some("acme")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_unknown_or_too_deep_faults_its_task() {
    let world = World::new();
    let engine = world.open(&[]).await;
    for (name, cause) in [("missing", "test/missing"), ("own", "limit of 32")] {
        let parent = begin(&engine, &flow("own", &format!("- c: {}", child(name, "{}"))), json!({})).await;
        let error = parent.output::<Value>().await.unwrap_err();
        assert!(matches!(error, Error::Faulted(_)) && error.to_string().contains(cause), "{error}");
    }
    assert_eq!((world.count("ps_instances"), world.count("ps_instances WHERE status = 5")), (34, 34));
}

#[tokio::test(start_paused = true)]
async fn a_crash_starts_no_second_child_and_loses_no_outcome() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = format!("- c: {}", child("job", "{ name: child, steps: 3, ms: 100 }"));
    let id = begin(&engine, &flow("own", &tasks), json!({})).await.id();
    world.until(150).await;
    let awaited = look(&engine, id).await.waiting_for[0].child;
    crash(engine).await;
    let engine = world.open(&[]).await;
    assert_eq!(output(engine.handle(id)).await["done"], json!([0, 1, 2]));
    assert_eq!(Vec::from_iter(instances_of(&engine, "job").await.iter().map(|it| Some(it.id))), [awaited]);
}

#[tokio::test(start_paused = true)]
async fn a_child_is_cancelled_by_a_timeout_that_is_caught_and_kept_for_a_retry_by_one_that_is_not() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let slow = child("job", "{ name: child, steps: 1, ms: 1, nap: 60000 }");
    let slow = slow.replacen('{', "{ timeout: { after: 1s },", 1);
    output(begin(&engine, &flow("own", &format!("- t: {{ try: [c: {slow}], catch: {{}} }}")), json!({})).await).await;
    world.until(100_000).await;
    assert_eq!((instances_of(&engine, "job").await[0].status, world.names()), (Status::Cancelled, vec![]));

    let faulted = begin(&engine, &flow("own", &format!("- c: {slow}")), json!({})).await.wait().await.unwrap();
    world.until(200_000).await;
    engine.retry(faulted.id).await.unwrap();
    assert_eq!((output(engine.handle(faulted.id)).await["done"].take(), world.names().len()), (json!([0]), 1));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_runs_the_child_s_handler_and_then_the_parent_s_unless_it_is_forced() {
    for (unload, is_forced) in [("0s", false), ("never", false), ("0s", true), ("never", true)] {
        let world = World::new();
        let engine = world.open(&[&format!("persistence.time_to_unload={unload}")]).await;
        engine.deploy(&flow("inner", &guarded("{ wait: PT1H }", "inner"))).await.unwrap();
        let parent = begin(&engine, &flow("own", &guarded(&child("inner", "{}"), "outer")), json!({})).await;
        world.until(1000).await;
        if is_forced { engine.force_cancel(parent.id()).await } else { engine.cancel(parent.id()).await }.unwrap();
        assert!(matches!(parent.output::<Value>().await, Err(Error::Cancelled)));
        world.until(2000).await;
        let expected = if is_forced { [vec![], vec![]] } else { [vec![1000], vec![1100]] };
        assert_eq!([world.times("inner"), world.times("outer")], expected, "{unload}");
        assert_eq!(world.count("ps_instances WHERE status = 4"), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_waits_for_the_action_in_flight_and_survives_a_crash() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = format!("{}\n- next: {}", guarded(&work("act", 5000), "undo"), work("next", 1));
    let id = begin(&engine, &flow("own", &tasks), json!({})).await.id();
    world.until(10).await;
    engine.cancel(id).await.unwrap();
    world.until(5050).await;
    assert!(look(&engine, id).await.is_cancelling);
    crash(engine).await;
    let engine = world.open(&[]).await;
    assert!(matches!(engine.handle(id).output::<Value>().await, Err(Error::Cancelled)));
    let undone = world.calls("undo");
    assert_eq!((world.names(), undone[0].at), (["act", "undo", "undo"].map(str::to_owned).to_vec(), 5000));
    assert_eq!(undone[0].key, undone[1].key);
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_faulted_instance_runs_its_handlers_and_ends_its_child() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&flow("sleeper", "- nap: { wait: P1D }")).await.unwrap();
    let tasks = format!("{}\ntimeout: {{ after: PT1S }}", guarded(&child("sleeper", "{}"), "undo"));
    let id = begin(&engine, &flow("own", &tasks), json!({})).await.id();
    assert_eq!(engine.handle(id).wait().await.unwrap().status, Status::Faulted);
    engine.cancel(id).await.unwrap();
    world.until(5000).await;
    let statuses = [look(&engine, id).await.status, instances_of(&engine, "sleeper").await[0].status];
    assert_eq!((statuses, world.names()), ([Status::Cancelled; 2], vec!["undo".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn retry_now_ends_a_back_off_loaded_or_not() {
    for unload in ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"] {
        let world = World::new();
        let engine = world.open(&[unload]).await;
        let attempt = format!("a: {}, b: {{ raise: {{ error: {{ type: 'urn:x', status: 503 }} }} }}", work("try", 0));
        let tasks = format!("- t: {{ try: [{attempt}], catch: {{ retry: {{ delay: PT10M }} }} }}");
        let id = begin(&engine, &flow("own", &tasks), json!({})).await.id();
        world.until(1000).await;
        assert!(matches!(engine.retry(id).await, Err(Error::WrongStatus(Status::Waiting))));
        engine.retry_now(id).await.unwrap();
        world.until(700_000).await;
        assert_eq!(world.times("try"), [0, 1000, 601_000]);
    }
}
