//! One instance at a time for a key.

use futures_util::future::{join_all, try_join_all};
use penstock::{Engine, Error, Event, Priority, Query, Start, Status};
use serde_json::json;

use crate::rig::*;
use crate::runner::Runner;

const CALL: &str = "{ call: work, with: { name: '${ $workflow.input.name }', step: 0, ms: 100 } }";

async fn open(world: &World, on_conflict: &str, tasks: &str) -> Engine {
    let engine = world.open(&workers(4)).await;
    let settings = format!("singleton: {{ key: '${{ .customer }}', onConflict: {on_conflict} }}");
    engine.deploy(&flow_with(&settings, tasks)).await.unwrap();
    engine
}

fn start(engine: &Engine, customer: &str, name: &str) -> Start {
    engine.start("test/own", json!({ "customer": customer, "name": name }))
}

#[tokio::test(start_paused = true)]
async fn those_that_queue_run_in_order_of_arrival_whatever_their_levels_and_other_keys_do_not_wait() {
    let world = World::new();
    let engine = open(&world, "queue", &format!("- it: {CALL}")).await;
    let levels = [Priority::Low, Priority::Medium, Priority::High, Priority::Low];
    let starts =
        ["1", "2", "3", "4"].into_iter().zip(levels).map(|(name, level)| start(&engine, "a", name).priority(level));
    let handles = try_join_all(starts.map(IntoFuture::into_future)).await.unwrap();
    let (first, last) = (handles[0].id(), look(&engine, handles[3].id()).await);
    let wait = &last.waiting_for[0];
    assert_eq!(
        (last.status, wait.kind, wait.key.as_deref(), wait.behind),
        (Status::Waiting, "singleton", Some("a"), Some(first))
    );
    output(start(&engine, "b", "other").await.unwrap()).await;
    join_all(handles.into_iter().map(output)).await;
    assert_eq!(["1", "2", "3", "4", "other"].map(|name| world.times(name)[0]), [0, 100, 200, 300, 0]);
    assert_eq!(world.count("ps_admissions"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_high_instance_does_not_wait_for_a_low_backlog_by_way_of_its_key() {
    let world = World::new();
    let engine = open(&world, "queue", &format!("- it: {CALL}")).await;
    flood(&engine, Priority::Low, 400, 100).await;
    for name in ["1", "2"] {
        start(&engine, "a", name).priority(Priority::Low).await.unwrap();
    }
    output(start(&engine, "a", "3").priority(Priority::High).await.unwrap()).await;
    assert!(world.now() <= 600, "{}", world.now());
}

#[tokio::test(start_paused = true)]
async fn a_skipped_start_is_told_the_instance_under_way_and_is_safe_to_repeat() {
    let world = World::new();
    let engine = open(&world, "skip", &format!("- it: {CALL}")).await;
    let [first, second] = try_join_all(["1", "2"].map(|it| start(&engine, "a", it).key(it).into_future()))
        .await
        .unwrap()
        .try_into()
        .unwrap();
    assert_eq!((first.is_new(), second.is_new(), second.id()), (true, false, first.id()));
    let id = first.id();
    output(second).await;
    assert_eq!(start(&engine, "a", "2").key("2").await.unwrap().id(), id);
    assert!(matches!(start(&engine, "a", "other").key("2").await, Err(Error::KeyConflict(_))));
    engine.delete(id).await.unwrap();
    output(start(&engine, "a", "3").key("2").await.unwrap()).await;
    assert_eq!(world.names(), ["1", "3"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_instance_finishes_its_clean_up_before_the_next_begins() {
    let guarded = format!(
        "- t: {{ metadata: {{ penstock: {{ catchCancel: true }} }}, try: [a: {CALL}, b: {{ wait: 1s }}], catch: {{ do: [c: {}] }} }}",
        work("clean", 500)
    );
    for mode in ["cancel", "skip"] {
        let world = World::new();
        let engine = open(&world, mode, &guarded).await;
        let mut first = start(&engine, "a", "1").await.unwrap();
        let other = start(&engine, "b", "other").await.unwrap();
        world.until(50).await;
        if mode == "skip" {
            engine.cancel(first.id()).await.unwrap();
        } else {
            let passed_over = start(&engine, "a", "2").await.unwrap();
            tokio::spawn(async { assert!(matches!(passed_over.output::<()>().await, Err(Error::Cancelled))) });
        }
        output(start(&engine, "a", "3").await.unwrap()).await;
        output(other).await;
        assert_eq!(first.wait().await.unwrap().status, Status::Cancelled);
        assert_eq!(["clean", "2", "3"].map(|name| world.times(name)), [vec![100], vec![], vec![600]], "{mode}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_frees_the_key_and_a_retry_waits_for_its_turn() {
    let world = World::new();
    let fails_once = "{ if: '$workflow.input.name == \"1\" and now - $workflow.startedAt.epoch.seconds < 5', raise: { error: { type: 'urn:x', status: 500 } } }";
    let tasks = format!("- a: {fails_once}\n- b: {CALL}\n- c: {{ wait: 10s }}");
    let engine = open(&world, "cancel", &tasks).await;
    let mut first = start(&engine, "a", "1").await.unwrap();
    assert_eq!(first.wait().await.unwrap().status, Status::Faulted);
    let second = start(&engine, "a", "2").await.unwrap();
    world.until(6000).await;
    engine.retry(first.id()).await.unwrap();
    engine.send(first.id(), Event::new("news", ())).await.unwrap();
    assert_eq!(look(&engine, first.id()).await.waiting_for[0].behind, Some(second.id()));
    join_all([first, second].map(output)).await;
    assert_eq!(world.times("1"), [10_100]);
}

#[tokio::test(start_paused = true)]
async fn the_line_outlives_a_crash_and_a_waiter_can_be_cancelled_or_suspended() {
    let world = World::new();
    let engine = open(&world, "queue", &format!("- it: {CALL}")).await;
    let mut ids = Vec::new();
    for name in ["1", "2", "3", "4"] {
        ids.push(start(&engine, "a", name).await.unwrap().id());
    }
    engine.cancel(ids[1]).await.unwrap();
    engine.suspend(ids[2]).await.unwrap();
    world.until(50).await;
    crash(engine).await;
    let engine = world.open(&[]).await;
    world.until(60_000).await;
    assert_eq!(look(&engine, ids[3]).await.waiting_for[0].behind, Some(ids[2]));
    engine.resume(ids[2]).await.unwrap();
    output(engine.handle(ids[3])).await;
    assert_eq!(world.names(), ["1", "1", "3", "4"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_cancels_only_its_own_customer_s_run_and_one_without_a_key_faults_with_the_reason() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = "- a: { wait: 1s }\n- b: { call: work, with: { name: '${ .[0].name }', step: 0, ms: 1 } }\nschedule: { on: { one: { with: { type: changed } } } }";
    engine.deploy(&flow_with("singleton: { key: '${ .[0].customer }', onConflict: cancel }", tasks)).await.unwrap();
    for (customer, name) in [(json!("a"), "1"), (json!("b"), "2"), (json!(null), "3"), (json!("a"), "4")] {
        engine.publish(Event::new("changed", json!({ "customer": customer, "name": name }))).await.unwrap();
        world.until(world.now() + 10).await;
    }
    world.until(5000).await;
    assert_eq!(world.names(), ["2", "4"]);
    let mut query = Query::default();
    query.status = Some(Status::Faulted);
    let [refused] = engine.instances(query).await.unwrap().items.try_into().unwrap();
    assert!(refused.error.unwrap().to_string().contains("`singleton` must give text or a number, and gave null"));
    engine.retry(refused.id).await.unwrap();
    assert_eq!(engine.handle(refused.id).wait().await.unwrap().status, Status::Faulted);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_fails_or_is_missing_refuses_the_start() {
    let world = World::new();
    let engine = open(&world, "queue", "- it: { set: {} }").await;
    for input in [json!({}), json!({ "customer": "" }), json!({ "customer": [1] }), json!(7)] {
        let refusal = engine.start("test/own", input).await.unwrap_err().to_string();
        assert!(refusal.contains("the key of the flow's `singleton`"), "{refusal}");
    }
    assert!(start(&engine, "a", "1").quick().await.unwrap_err().to_string().contains("cannot be a quick run"));
    assert_eq!(world.count("ps_instances"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_foreground_start_runs_at_once_or_waits_for_its_turn() {
    let world = World::new();
    let engine = open(&world, "queue", &format!("- it: {CALL}")).await;
    let first = start(&engine, "a", "1").foreground().await.unwrap();
    let second = start(&engine, "a", "2").foreground().await.unwrap();
    join_all([first, second].map(output)).await;
    assert_eq!([world.times("1"), world.times("2")], [[0], [100]]);
}

#[tokio::test(start_paused = true)]
async fn a_flow_may_start_its_own_successor_but_cannot_await_it() {
    for mode in ["queue", "skip", "cancel"] {
        let child = |awaits| {
            format!(
                "- it: {CALL}\n- next: {{ if: '$workflow.input.name == \"1\"', run: {{ await: {awaits}, workflow: {{ namespace: test, name: own, input: {{ customer: a, name: '2' }} }} }} }}\n- last: {{ wait: 1s }}"
            )
        };
        let world = World::new();
        let engine = open(&world, mode, &child(false)).await;
        output(start(&engine, "a", "1").await.unwrap()).await;
        world.until(5000).await;
        assert_eq!(world.times("2"), [1100], "{mode}");
        let world = World::new();
        let engine = open(&world, mode, &child(true)).await;
        let ended = start(&engine, "a", "1").await.unwrap().wait().await.unwrap();
        assert_eq!((ended.status, world.names()), (Status::Faulted, vec!["1".to_owned()]), "{mode}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_for_later_meets_the_others_only_when_it_is_due() {
    for (mode, expected) in [("queue", vec![1050]), ("skip", vec![])] {
        let world = World::new();
        let engine = open(&world, mode, &format!("- it: {CALL}")).await;
        let mut later = start(&engine, "a", "later").at(world.time(1000)).await.unwrap();
        output(start(&engine, "a", "now").await.unwrap()).await;
        world.until(950).await;
        start(&engine, "a", "now").await.unwrap();
        let ended = later.wait().await.unwrap();
        assert_eq!((world.times("now"), world.times("later")), (vec![0, 950], expected));
        assert_eq!(ended.error.and_then(|error| error.title).as_deref(), (mode == "skip").then_some("Skipped"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_instance_begins_only_when_a_runner_has_stopped_the_function_of_the_cancelled_one() {
    for unloaded in [0, 8000] {
        let (world, mut runner) = (World::new(), Runner::new("a", 4));
        let engine = open(&world, "cancel", "- it: { metadata: { penstock: { pool: main } }, call: f }").await;
        let first = start(&engine, "a", "1").await.unwrap();
        let attempt = runner.poll(&engine).await.attempts.remove(0);
        while world.now() < unloaded {
            runner.poll(&engine).await;
        }
        let second = start(&engine, "a", "2").await.unwrap();
        for _ in 0..3 {
            assert!(runner.poll(&engine).await.attempts.is_empty());
        }
        assert_eq!(look(&engine, second.id()).await.waiting_for[0].behind, Some(first.id()));
        assert_eq!(runner.next.cancelled, std::slice::from_ref(&attempt.token));
        runner.complete(&attempt, "late").serve(&engine, 1).await;
        assert_eq!(look(&engine, first.id()).await.status, Status::Cancelled);
    }
}

#[tokio::test(start_paused = true)]
async fn a_skipped_start_is_given_the_instance_that_runs_and_keeps_it_when_the_flow_stops_skipping() {
    let world = World::new();
    let fails = "{ if: '$workflow.input.name == \"bad\"', raise: { error: { type: 'urn:x', status: 500 } } }";
    let engine = open(&world, "skip", &format!("- a: {fails}\n- b: {{ wait: 10s }}")).await;
    let mut faulted = start(&engine, "a", "bad").await.unwrap();
    faulted.wait().await.unwrap();
    let running = start(&engine, "a", "1").await.unwrap();
    engine.retry(faulted.id()).await.unwrap();
    assert_eq!(start(&engine, "a", "2").key("k").await.unwrap().id(), running.id());
    engine.replace(&flow("own", "- b: { wait: 10s }")).await.unwrap();
    assert_eq!(start(&engine, "a", "2").key("k").await.unwrap().id(), running.id());
}

#[tokio::test(start_paused = true)]
async fn a_rerun_s_timeout_counts_from_its_turn() {
    let world = World::new();
    let engine = open(&world, "queue", "- nap: { wait: 1s }\ntimeout: { after: 2s }").await;
    let first = start(&engine, "a", "1").await.unwrap();
    let id = first.id();
    output(first).await;
    for name in ["2", "3", "4"] {
        start(&engine, "a", name).await.unwrap();
    }
    let rerun = engine.apply(id, penstock::Command::rerun("nap")).await.unwrap().unwrap();
    output(engine.handle(rerun.id)).await;
    assert_eq!(world.now(), 5000);
}

#[tokio::test(start_paused = true)]
async fn a_fault_frees_the_key_only_when_the_calls_of_other_branches_have_ended_or_after_a_minute() {
    for (mode, ms, next_at) in [("queue", 3000, 3000), ("cancel", 3000, 3000), ("queue", 600_000, 60_200)] {
        let fails = "{ do: [a: { wait: 200ms }, b: { raise: { error: { type: 'urn:x', status: 500 } } }] }";
        let world = World::new();
        let engine = open(
            &world,
            mode,
            &format!("- it: {{ fork: {{ branches: [slow: {}, other: {fails}] }} }}", work("slow", ms)),
        )
        .await;
        start(&engine, "a", "1").await.unwrap();
        world.until(500).await;
        let ended = start(&engine, "a", "2").await.unwrap().wait().await.unwrap();
        assert!(ended.error.unwrap().to_string().contains("urn:x"));
        assert_eq!(world.times("slow"), [0, next_at]);
    }
}

#[tokio::test(start_paused = true)]
async fn instances_whose_children_want_each_other_s_keys_do_not_wait_for_ever() {
    let tasks = "- a: { wait: 1s }\n- b: { if: .name != null, run: { workflow: { namespace: test, name: own, input: { customer: '${ .name }' } } } }";
    // Each instance has the first letter as its key, and awaits a child with the second.
    for (pairs, faults) in [(&["ab", "ba"][..], 1), (&["ab", "bc", "ca"], 1), (&["ab", "bc", "dc"], 0)] {
        let world = World::new();
        let engine = open(&world, "queue", tasks).await;
        let starts = pairs.iter().map(|pair| start(&engine, &pair[..1], &pair[1..]).into_future());
        let handles = try_join_all(starts).await.unwrap();
        world.until(20_000).await;
        let ended = join_all(handles.iter().map(|it| look(&engine, it.id()))).await;
        let count = |status| ended.iter().filter(|it| it.status == status).count();
        assert_eq!((count(Status::Faulted), count(Status::Completed)), (faults, pairs.len() - faults), "{pairs:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_after_a_transaction_or_in_a_scheduled_run_waits_for_the_other_branches_too() {
    let (raises, sql) =
        ("{ raise: { error: { type: 'urn:x', status: 500 } } }", "{ call: sql, with: { query: 'SELECT nonsense' } }");
    for (settings, schedule, fails) in
        [("singleton: { key: one }", "", sql), ("priority: low", "schedule: { every: 1h }", raises)]
    {
        let world = World::new();
        let engine = world.open(&[]).await;
        let branches = format!("slow: {}, other: {{ do: [a: {{ wait: 200ms }}, b: {fails}] }}", work("slow", 3000));
        engine
            .deploy(&flow_with(settings, &format!("- it: {{ fork: {{ branches: [{branches}] }} }}\n{schedule}")))
            .await
            .unwrap();
        let start = match schedule {
            "" => engine.start("test/own", json!({})),
            _ => engine.schedules().trigger("test/own").await.unwrap(),
        };
        assert_eq!((start.await.unwrap().wait().await.unwrap().status, world.now()), (Status::Faulted, 3000));
    }
}

#[tokio::test(start_paused = true)]
async fn equal_numbers_are_one_key() {
    let world = World::new();
    let engine = open(&world, "skip", &format!("- it: {CALL}")).await;
    let id =
        async |customer| engine.start("test/own", json!({ "customer": customer, "name": "it" })).await.unwrap().id();
    let first = id(json!(7)).await;
    assert_eq!([id(json!(7.0)).await, id(json!("7")).await], [first; 2]);
    assert_ne!(id(json!(7.5)).await, first);
}
