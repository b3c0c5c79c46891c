//! Skipping a task, changing an instance's data, and running it again.

use penstock::{Command, Engine, Error, Event, Handle, InstanceId, Priority, Query, Status};
use serde_json::json;

use crate::rig::*;

/// `work` refuses a `step` that is no number.
const ORDER: &str = "
- reserve:
    call: work
    with: { name: reserve, step: 1, ms: 1 }
    output: { as: $input }
    export: { as: '{ rate: 1 }' }
    metadata: { penstock: { labels: { stage: reserved } } }
- charge: { call: work, with: { name: charge, step: '${ .cents }', ms: '${ $context.rate }' } }
- finish: { set: '${ [., $context.rate] }', metadata: { penstock: { labels: { stage: done } } } }";

async fn faulted(engine: &Engine) -> InstanceId {
    let mut handle = begin(engine, &flow("own", ORDER), json!({ "cents": "many" })).await;
    assert_eq!(handle.wait().await.unwrap().status, Status::Faulted);
    handle.id()
}

#[tokio::test(start_paused = true)]
async fn a_faulted_instance_goes_on_with_another_input_and_context() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let id = faulted(&engine).await;
    assert_eq!(apply(&engine, id, Command::edit(json!({ "rate": 3 })).reason("a typo")).await.status, Status::Faulted);
    apply(&engine, id, Command::retry().input(json!({ "cents": 7 })).actor("ops")).await;
    assert_eq!(output(engine.handle(id)).await, json!([7, 3]));
    assert_eq!(world.names(), ["reserve", "charge"]);
    let told = ["library: replaced the context (a typo)", "ops: retried `charge` with a given input ()"];
    assert_eq!(commands(&engine, id).await, told);
    let history = engine.history(id, None).await.unwrap().items;
    let sent = history.iter().filter(|it| it.task.ends_with("charge")).map(|it| it.sent.as_ref().unwrap().to_string());
    assert!(sent.zip([r#""step":"many""#, r#""step":7"#]).all(|(sent, step)| sent.contains(step)));
}

#[tokio::test(start_paused = true)]
async fn a_skip_ends_a_failed_task_or_a_wait() {
    for unload in ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"] {
        let world = World::new();
        let engine = world.open(&[unload]).await;
        let id = faulted(&engine).await;
        apply(&engine, id, Command::skip().output(5)).await;
        assert_eq!(output(engine.handle(id)).await, json!([5, 1]));

        let handle = begin(&engine, &flow("own", "- hear: { listen: { to: { any: [] } } }"), json!({})).await;
        world.until(1000).await;
        let refusal = engine.apply(handle.id(), Command::edit(1)).await.unwrap_err();
        assert!(matches!(refusal, Error::WrongStatus(Status::Waiting)));
        apply(&engine, handle.id(), Command::skip().output("heard")).await;
        assert_eq!((output(handle).await, world.count("ps_subscriptions")), (json!("heard"), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rerun_is_a_new_linked_instance_that_repeats_nothing_earlier() {
    let world = World::new();
    let engine = world.open(&[]).await;
    release(&engine, "1.0.0", ORDER).await;
    let handle: Handle =
        engine.start("test/own", json!({ "cents": 7 })).key("k").priority(Priority::Low).await.unwrap();
    let id = handle.id();
    assert!(matches!(engine.apply(id, Command::rerun("charge")).await, Err(Error::WrongStatus(_))));
    output(handle).await;
    release(&engine, "1.1.0", &ORDER.replace("$context.rate] }", "\"new\"] }")).await;
    crash(engine).await;

    let engine = world.open(&[]).await;
    let again = apply(&engine, id, Command::rerun("charge")).await;
    assert_eq!((again.rerun_of, again.key, again.priority), (Some(id), None, Priority::Low));
    assert_eq!(again.labels["stage"], "reserved");
    assert_eq!(output(engine.handle(again.id)).await, json!([7, 1]));
    let fixed = apply(&engine, again.id, Command::rerun("charge").version("1.1.0").input(json!({ "cents": 8 }))).await;
    assert_eq!(output(engine.handle(fixed.id)).await, json!([8, "new"]));
    let keys = std::collections::BTreeSet::from_iter(world.calls("charge").into_iter().map(|call| call.key));
    assert_eq!((world.calls("reserve").len(), keys.len()), (1, 3));
    assert_eq!(commands(&engine, again.id).await, [format!("library: runs {id} again from `charge` ()")]);

    engine.flows().disable("test/own").await.unwrap();
    assert!(matches!(engine.apply(id, Command::rerun("charge")).await, Err(Error::FlowDisabled(_))));
}

#[tokio::test(start_paused = true)]
async fn a_faulted_instance_that_has_been_run_again_does_not_go_on_too() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let id = faulted(&engine).await;
    let rerun = || engine.apply(id, Command::rerun("charge").input(json!({ "cents": 7 })));
    let (first, second) = tokio::try_join!(rerun(), rerun()).unwrap();
    for again in [first, second] {
        assert_eq!(output(engine.handle(again.unwrap().id)).await, json!([7, 1]));
    }
    assert_eq!(commands(&engine, id).await.iter().filter(|it| it.contains("left its work to the rerun")).count(), 1);
    for command in [Command::retry().input(json!({ "cents": 7 })), Command::skip()] {
        assert!(engine.apply(id, command).await.unwrap_err().to_string().contains("has taken over its work"));
    }
    apply(&engine, id, Command::retry()).await;
    assert!(engine.handle(id).wait().await.unwrap().error.unwrap().to_string().contains("has taken over its work"));
    let mut stopped = Query::default();
    (stopped.flow, stopped.status) = (Some("test/own".to_owned()), Some(Status::Faulted));
    let operation = engine.operations().start(Command::rerun("charge"), stopped).await.unwrap();
    assert_eq!(engine.operations().wait(&operation.id).await.unwrap().skipped, 1);
    assert_eq!(world.names(), ["reserve", "charge", "charge"]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_was_cancelled_at_its_first_task_runs_again_from_there() {
    let world = World::new();
    let engine = world.open(&["persistence.time_to_unload=0s"]).await;
    let source = flow("own", "- nap: { wait: PT5S }\ninput: { from: .inner }");
    let id = begin(&engine, &source, json!({ "inner": 3 })).await.id();
    world.until(100).await;
    engine.cancel(id).await.unwrap();
    engine.handle(id).wait().await.unwrap();
    assert_eq!(output(engine.handle(apply(&engine, id, Command::rerun("nap")).await.id)).await, json!(3));
}

#[tokio::test(start_paused = true)]
async fn a_tasks_labels_can_be_searched_for() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let id = faulted(&engine).await;
    let count = async |stage: &str| {
        let mut query = Query::default();
        query.labels = vec![("stage".to_owned(), stage.to_owned())];
        engine.count(query, None).await.unwrap().count
    };
    assert_eq!([count("reserved").await, count("done").await], [1, 0]);
    apply(&engine, id, Command::skip()).await;
    output(engine.handle(id)).await;
    assert_eq!([count("reserved").await, count("done").await], [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_faulted_in_an_expression_is_found_at_that_task_with_its_input() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let source = flow("own", "- order: { set: { cents: many } }\n- total: { set: '${ .cents + 1 }' }");
    let id = begin(&engine, &source, json!({})).await.wait().await.unwrap().id;
    apply(&engine, id, Command::edit(json!({}))).await;
    let mut query = Query::default();
    (query.status, query.task) = (Some(Status::Faulted), Some("total".to_owned()));
    assert_eq!(engine.count(query, None).await.unwrap().count, 1);
    assert_eq!(engine.state(id).await.unwrap().tasks[0].input.as_ref().unwrap().to_string(), r#"{"cents":"many"}"#);
}

#[tokio::test(start_paused = true)]
async fn a_rerun_finds_a_task_that_was_renamed_and_the_context_that_was_edited() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let (id, other) = (faulted(&engine).await, faulted(&engine).await);
    release(&engine, "1.1.0", &ORDER.replace("- charge:", "- pay:").replace(".cents", "7")).await;
    apply(&engine, id, Command::edit(json!({ "rate": 3 }))).await;
    apply(&engine, id, Command::migrate().map("charge", "pay")).await;
    assert_eq!(output(engine.handle(apply(&engine, id, Command::rerun("pay")).await.id)).await, json!([7, 3]));
    let again = apply(&engine, other, Command::rerun("pay").version("1.1.0").map("charge", "pay")).await;
    assert_eq!(output(engine.handle(again.id)).await, json!([7, 1]));
}

const CHECK: &str = "check: { if: .is_bad, raise: { error: { type: 'urn:bad', status: 400 } } }";

#[tokio::test(start_paused = true)]
async fn a_rerun_gets_the_events_that_waited_for_its_original_and_later_ones_are_refused() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let hear = "hear: { listen: { to: { all: [ { with: { type: a } }, { with: { type: b } } ] } } }";
    let mut original = begin(&engine, &flow("own", &format!("- {CHECK}\n- {hear}")), json!({ "is_bad": true })).await;
    original.wait().await.unwrap();
    engine.send(original.id(), Event::new("a", 1)).await.unwrap();

    let rerun = apply(&engine, original.id(), Command::rerun("check").input(json!({}))).await.id;

    let refused = engine.send(original.id(), Event::new("b", 2)).await;
    assert!(matches!(refused, Err(Error::TakenOver(by)) if by == rerun), "{refused:?}");
    engine.send(rerun, Event::new("b", 3)).await.unwrap();
    assert_eq!(output(engine.handle(rerun)).await, json!([1, 3]));
}

/// One branch of its fork `both` awaits `test/kid`, and the other has faulted.
async fn faulted_beside_a_child(engine: &Engine) -> InstanceId {
    let kid = "kid: { run: { workflow: { namespace: test, name: kid } } }";
    let both = format!("{{ fork: {{ branches: [ {kid}, own: {{ do: [ nap: {{ wait: PT1S }}, {CHECK} ] }} ] }} }}");
    let tasks = format!("- both: {both}\n- after: {{ set: {{}} }}");
    begin(engine, &flow("own", &tasks), json!({ "is_bad": true })).await.wait().await.unwrap().id
}

#[tokio::test(start_paused = true)]
async fn a_rerun_cancels_the_children_of_its_original_only_if_it_starts_them_again() {
    for from in ["both", "after"] {
        let world = World::new();
        let engine = world.open(&[]).await;
        engine.deploy(&flow("kid", &format!("- nap: {{ wait: PT1M }}\n- it: {}", work("ship", 1)))).await.unwrap();
        let original = faulted_beside_a_child(&engine).await;

        apply(&engine, original, Command::rerun(from).input(json!({})).context(json!({}))).await;

        world.until(600_000).await;
        assert_eq!(world.names(), ["ship"], "{from}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rerun_is_refused_while_a_child_that_it_would_replace_has_work_to_undo() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let charge = work("charge", 1).replace("{ call:", "{ metadata: { penstock: { undo: refund } }, call:");
    let tasks = format!(
        "- charge: {charge}\n- nap: {{ wait: P1D }}\nuse: {{ functions: {{ refund: {} }} }}",
        work("refund", 1)
    );
    engine.deploy(&flow("kid", &tasks)).await.unwrap();
    let original = faulted_beside_a_child(&engine).await;
    let rerun = || engine.apply(original, Command::rerun("both").input(json!({})));

    let refused = rerun().await.unwrap_err().to_string();

    assert_eq!((refused.contains("has work to undo"), world.names()), (true, vec!["charge".to_owned()]), "{refused}");
    let mut children = Query::default();
    children.parent = Some(original);
    engine.force_cancel(engine.instances(children).await.unwrap().items[0].id).await.unwrap();
    rerun().await.unwrap();
}
