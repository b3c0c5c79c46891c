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

/// A child that books, which it can undo, and then faults.
fn declined_trip() -> String {
    let steps = format!(
        "- nap: {{ wait: PT10S }}
- book: {{ metadata: {{ penstock: {{ undo: unbook }} }}, do: [ it: {} ] }}
- pay: {{ raise: {{ error: {{ type: 'urn:declined', status: 402 }} }} }}
use: {{ functions: {{ unbook: {} }} }}",
        work("book", 1),
        work("unbook", 500)
    );
    flow("trip", &steps)
}

#[tokio::test(start_paused = true)]
async fn a_cancel_undoes_the_work_of_a_faulted_child_that_a_retry_has_yet_to_replace() {
    let parent = "- guarded:
    try: [ it: { run: { workflow: { namespace: test, name: trip } } } ]
    catch: { retry: { delay: PT30S } }";
    // In the pause, and while the second child has yet to book.
    for cancel_at in [20_000, 45_000] {
        let world = World::new();
        let engine = world.open(&[]).await;
        engine.deploy(&declined_trip()).await.unwrap();
        let mut handle = begin(&engine, &flow("own", parent), json!({})).await;
        world.until(cancel_at).await;

        engine.cancel(handle.id()).await.unwrap();

        assert_eq!(handle.wait().await.unwrap().status, Status::Cancelled);
        assert_eq!((world.names(), world.now()), (vec!["book".to_owned(), "unbook".to_owned()], cancel_at + 500));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_leaves_a_faulted_child_alone_once_its_replacement_has_completed() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let steps = format!(
        "- book: {{ metadata: {{ penstock: {{ undo: unbook }} }}, do: [ it: {} ] }}
- pay: {{ if: '$workflow.input.attempt == 1', raise: {{ error: {{ type: 'urn:declined', status: 402 }} }} }}
use: {{ functions: {{ unbook: {} }} }}",
        work("book", 1),
        work("unbook", 1)
    );
    engine.deploy(&flow("trip", &steps)).await.unwrap();
    let parent = "- guarded:
    try:
      - count: { set: { attempt: '${ $context.attempt + 1 }' }, export: { as: . } }
      - it: { run: { workflow: { namespace: test, name: trip, input: '${ . }' } } }
      - nap: { wait: PT1H }
    catch: { retry: { delay: PT1S } }";
    let mut handle = begin(&engine, &flow("own", parent), json!({})).await;
    world.until(5000).await;

    engine.cancel(handle.id()).await.unwrap();

    assert_eq!(handle.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(world.names(), ["book", "book"]);
}

#[tokio::test(start_paused = true)]
async fn the_clean_up_of_a_faulted_child_comes_before_that_of_the_try_which_retries_it() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&declined_trip()).await.unwrap();
    let parent = format!(
        "- guarded:
    metadata: {{ penstock: {{ catchCancel: true }} }}
    try:
      - reserve: {{ metadata: {{ penstock: {{ undo: release }} }}, do: [ it: {} ] }}
      - it: {{ run: {{ workflow: {{ namespace: test, name: trip }} }} }}
    catch: {{ retry: {{ delay: PT30S }}, do: [ it: {} ] }}
use: {{ functions: {{ release: {} }} }}",
        work("reserve", 1),
        work("apologise", 1),
        work("release", 1)
    );
    let mut handle = begin(&engine, &flow("own", &parent), json!({})).await;
    world.until(20_000).await;

    engine.cancel(handle.id()).await.unwrap();

    assert_eq!(handle.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(world.names(), ["reserve", "book", "unbook", "release", "apologise"]);
    assert_eq!(world.times("release"), [20_500]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_leaves_faulted_children_alone_once_their_error_is_caught_for_good() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&declined_trip()).await.unwrap();
    let parent = "- guarded:
    try: [ it: { run: { workflow: { namespace: test, name: trip } } } ]
    catch: { retry: { delay: PT1S, limit: { attempt: { count: 1 } } }, do: [ it: { set: {} } ] }
- next: { try: [ nap: { wait: PT1H } ], catch: { retry: { delay: PT1S } } }";
    let mut handle = begin(&engine, &flow("own", parent), json!({})).await;
    world.until(60_000).await;

    engine.cancel(handle.id()).await.unwrap();

    assert_eq!(handle.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(world.names(), ["book", "book"]);
}

/// A child that does each of the named steps in its input, which it can undo, and then faults.
fn partial_trip() -> String {
    let step = |name: &str| {
        let work = work(name, 1);
        format!(
            "- {name}: {{ if: '$workflow.input.steps | any(. == \"{name}\")', metadata: {{ penstock: {{ undo: un{name} }} }}, do: [ it: {work} ] }}"
        )
    };
    let steps = format!(
        "{}\n{}\n- fail: {{ raise: {{ error: {{ type: 'urn:declined', status: 402 }} }} }}
use: {{ functions: {{ unbook: {}, unpay: {} }} }}",
        step("book"),
        step("pay"),
        work("unbook", 1),
        work("unpay", 1)
    );
    flow("trip", &steps)
}

/// The tasks of a `try` whose nth attempt gives its child the nth of the lists of steps in the input, or else the last.
const ATTEMPT: &str = "
      - count: { set: { attempt: '${ $context.attempt + 1 }' }, export: { as: . } }
      - it:
          run:
            workflow:
              namespace: test
              name: trip
              input: { steps: '${ $workflow.input[.attempt - 1] // $workflow.input[-1] }' }";

#[tokio::test(start_paused = true)]
async fn a_cancel_undoes_the_work_of_an_earlier_child_that_got_further_than_its_replacements() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&partial_trip()).await.unwrap();
    let parent = format!("- guarded:\n    try:{ATTEMPT}\n    catch: {{ retry: {{ delay: PT10S }} }}");
    let mut handle = begin(&engine, &flow("own", &parent), json!([["book", "pay"], ["book"], []])).await;
    world.until(35_000).await;

    engine.cancel(handle.id()).await.unwrap();

    assert_eq!(handle.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(world.names(), ["book", "pay", "book", "unbook", "unpay", "unbook"]);
    assert_eq!(world.calls("unbook")[0].key, world.calls("unbook")[1].key);
}

#[tokio::test(start_paused = true)]
async fn work_that_any_of_the_faulted_children_has_undone_gets_a_new_key() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&partial_trip()).await.unwrap();
    let parent = format!(
        "- guarded:\n    try:{ATTEMPT}\n    catch: {{ retry: {{ delay: PT1S, limit: {{ attempt: {{ count: 1 }} }} }} }}"
    );
    let parent = flow("own", &parent).replacen("'1.0.0' }", "'1.0.0', metadata: { penstock: { onFault: undo } } }", 1);
    let mut handle = begin(&engine, &parent, json!([["book"], ["book", "pay"]])).await;
    assert_eq!(handle.wait().await.unwrap().status, Status::Faulted);
    assert_eq!(world.names(), ["book", "book", "pay", "unpay", "unbook", "unbook"]);

    engine.retry(handle.id()).await.unwrap();

    world.until(60_000).await;
    let payments = world.calls("pay");
    assert_ne!(payments[0].key, payments[1].key);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_waits_for_an_action_still_reaches_a_faulted_child() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&declined_trip()).await.unwrap();
    let parent = format!(
        "- guarded:
    metadata: {{ penstock: {{ catchCancel: true }} }}
    try:
      - quote: {{ do: [ it: {} ], export: {{ as: 'if $context.seen then error(\"no\") else {{ seen: true }} end' }} }}
      - it: {{ run: {{ workflow: {{ namespace: test, name: trip }} }} }}
    catch: {{ retry: {{ delay: PT1S }}, do: [ it: {} ] }}",
        work("quote", 5000),
        work("apologise", 1)
    );
    let mut handle = begin(&engine, &flow("own", &parent), json!({})).await;
    world.until(18_000).await;

    engine.cancel(handle.id()).await.unwrap();

    assert_eq!(handle.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(world.names(), ["quote", "book", "quote", "unbook", "apologise"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_reaches_a_faulted_child_after_a_migration_has_removed_the_try_that_retried_it() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&declined_trip()).await.unwrap();
    let child = "it: { run: { workflow: { namespace: test, name: trip } } }";
    let parent = format!("- guarded: {{ try: [ {child} ], catch: {{ retry: {{ delay: PT30S }} }} }}");
    let mut handle = begin(&engine, &flow("own", &parent), json!({})).await;
    world.until(45_000).await;
    release(&engine, "1.1.0", &format!("- {child}")).await;
    apply(&engine, handle.id(), penstock::Command::migrate()).await;
    world.until(46_000).await;

    engine.cancel(handle.id()).await.unwrap();

    assert_eq!(handle.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(world.names(), ["book", "unbook"]);
}
