//! Moving instances to another version, whether they are loaded or not.

use penstock::{Command, Engine, Error, Event, Handle, Status};
use serde_json::json;

use crate::rig::*;

const UNLOADS: [&str; 2] = ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"];

/// Calls `before`, stands at `middle`, and outputs the version.
fn tasks(middle: &str, version: &str) -> String {
    format!("- before: {}\n- middle: {middle}\n- say: {{ set: {{ version: '{version}' }} }}", work("before", 1))
}

fn listen(kind: &str) -> String {
    format!("{{ listen: {{ to: {{ one: {{ with: {{ type: {kind} }} }} }} }} }}")
}

/// Starts an instance of 1.0.0, and deploys 1.1.0 once that stands at its middle task.
async fn waiting(world: &World, engine: &Engine, old: &str, new: &str) -> Handle {
    let handle = begin(engine, &flow("own", &tasks(old, "old")), json!({})).await;
    world.until(world.now() + 100).await;
    release(engine, "1.1.0", &tasks(new, "new")).await;
    handle
}

#[tokio::test(start_paused = true)]
async fn a_timer_is_derived_again_and_the_history_tells_who_moved_it() {
    for (unload, (wait, ends)) in UNLOADS.into_iter().flat_map(|it| [(it, ("PT2S", 2)), (it, ("PT90S", 90))]) {
        let world = World::new();
        let engine = world.open(&[unload]).await;
        let handle = waiting(&world, &engine, "{ wait: PT60S }", &format!("{{ wait: {wait} }}")).await;
        let id = handle.id();
        assert_eq!(apply(&engine, id, Command::migrate().dry_run()).await.version, "1.0.0");
        assert_eq!(apply(&engine, id, Command::migrate().actor("ops").reason("too slow")).await.version, "1.1.0");
        assert_eq!((output(handle).await["version"].take(), world.now() / 1000), (json!("new"), ends));
        assert_eq!(world.names(), ["before"]);
        assert_eq!(commands(&engine, id).await, ["ops: moved from 1.0.0 to 1.1.0 (too slow)"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unloaded_instance_moves_without_being_woken_and_stays_moved_after_a_crash() {
    let world = World::new();
    let engine = world.open(&UNLOADS[..1]).await;
    let id = waiting(&world, &engine, "{ wait: PT60S }", "{ wait: PT60S }").await.id();
    assert_eq!(apply(&engine, id, Command::migrate()).await.status, Status::Waiting);
    world.until(5000).await;
    assert_eq!(engine.insight().counts().loads, 0);
    crash(engine).await;
    assert_eq!(output(world.open(&[]).await.handle(id)).await["version"], "new");
}

#[tokio::test(start_paused = true)]
async fn subscriptions_are_derived_again() {
    for unload in UNLOADS {
        let world = World::new();
        let engine = world.open(&[unload]).await;
        let handle = waiting(&world, &engine, &listen("payd"), &listen("paid")).await;
        apply(&engine, handle.id(), Command::migrate()).await;
        engine.publish(Event::new("payd", json!({}))).await.unwrap();
        world.until(1000).await;
        assert_eq!((look(&engine, handle.id()).await.status, world.count("ps_subscriptions")), (Status::Waiting, 1));
        engine.publish(Event::new("paid", json!({}))).await.unwrap();
        assert_eq!(output(handle).await["version"], "new");
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_arrived_before_the_move_is_taken_once_after_it() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let twice = format!("{{ do: [first: {}, second: {}] }}", listen("paid"), listen("paid"));
    let handle = waiting(&world, &engine, &twice, &twice.replace("first", "earlier")).await;
    let id = handle.id();
    engine.suspend(id).await.unwrap();
    engine.publish(Event::new("paid", json!({}))).await.unwrap();
    assert_eq!(apply(&engine, id, Command::migrate().map("first", "earlier")).await.status, Status::Suspended);
    engine.resume(id).await.unwrap();
    world.until(1000).await;
    assert!(look(&engine, id).await.waiting_for[0].task.ends_with("/second"));
    engine.publish(Event::new("paid", json!({}))).await.unwrap();
    assert_eq!(output(handle).await["version"], "new");
}

#[tokio::test(start_paused = true)]
async fn an_action_in_flight_is_not_called_again_and_after_a_crash_repeats_its_key() {
    let slow = work("slow", 60_000);
    for crashes in [false, true] {
        let world = World::new();
        let mut engine = world.open(&[]).await;
        let id = waiting(&world, &engine, &slow, &format!("{{ try: [once: {slow}], catch: {{}} }}")).await.id();
        apply(&engine, id, Command::migrate()).await;
        if crashes {
            crash(engine).await;
            engine = world.open(&[]).await;
        }
        assert_eq!(output(engine.handle(id)).await["version"], "new");
        let calls = world.calls("slow");
        assert!(calls.len() == 1 + usize::from(crashes) && calls.iter().all(|it| it.key == calls[0].key), "{calls:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_in_a_zone_moves_when_that_ends() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let zone = format!("{{ metadata: {{ penstock: {{ persist: false }} }}, do: [slow: {}] }}", work("slow", 60_000));
    let handle = waiting(&world, &engine, &zone, &zone).await;
    let asked = apply(&engine, handle.id(), Command::migrate()).await;
    assert_eq!((asked.version.as_str(), asked.migrating_to.as_deref()), ("1.0.0", Some("1.1.0")));
    assert_eq!((output(handle).await["version"].take(), world.calls("slow").len()), (json!("new"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_permit_moves_to_the_new_limit() {
    let limited = |limit| format!("{{ metadata: {{ penstock: {{ limit: {limit} }} }}, do: [it: {}] }}", work("it", 1));
    for unload in UNLOADS {
        let world = World::new();
        let engine = world.open(&[unload, "limits.old.concurrency=1", "limits.new.concurrency=1"]).await;
        engine.limits().pause("old").await.unwrap();
        engine.limits().pause("new").await.unwrap();
        let handle = waiting(&world, &engine, &limited("old"), &limited("new")).await;
        let moved = apply(&engine, handle.id(), Command::migrate()).await;
        assert_eq!((moved.waiting_for[0].limit.as_deref(), world.count("ps_permits")), (Some("new"), 1));
        engine.limits().resume("new").await.unwrap();
        assert_eq!(output(handle).await["version"], "new");
        assert_eq!(world.count("ps_permits"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_moves_before_it_has_begun_still_asks_for_its_flow_s_permit() {
    let world = World::new();
    let engine = world.open(&["limits.whole.concurrency=1"]).await;
    let source = |version| flow_with("limit: whole", &tasks("{ set: 1 }", version)).replacen("1.0.0", version, 1);
    engine.deploy(&source("1.0.0")).await.unwrap();
    let handle = engine.start("test/own", ()).at(world.time(60_000)).await.unwrap();
    engine.deploy(&source("1.1.0")).await.unwrap();
    apply(&engine, handle.id(), Command::migrate()).await;
    world.until(70_000).await;
    assert_eq!(look(&engine, handle.id()).await.status, Status::Completed);
}

#[tokio::test(start_paused = true)]
async fn a_parent_moves_while_its_child_runs() {
    let world = World::new();
    let engine = world.open(&UNLOADS[..1]).await;
    let child = "{ run: { workflow: { namespace: test, name: blip, input: { name: child, ms: 5000 } } } }";
    let handle = waiting(&world, &engine, child, &format!("{{ do: [inner: {child}] }}")).await;
    apply(&engine, handle.id(), Command::migrate()).await;
    assert_eq!((output(handle).await["version"].take(), world.calls("child").len()), (json!("new"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_version_map_or_place_changes_nothing() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let handle = waiting(&world, &engine, "{ wait: PT60S }", &listen("paid")).await;
    let refusal = async |command| engine.apply(handle.id(), command).await.unwrap_err();
    assert!(matches!(refusal(Command::migrate().version("9.0.0")).await, Error::FlowNotFound(_)));
    assert!(refusal(Command::migrate().map("midle", "say")).await.to_string().contains("did you mean `middle`"));
    assert!(matches!(refusal(Command::migrate()).await, Error::Conflicts { .. }));
    assert!(refusal(Command::migrate().force()).await.to_string().contains("takes no `force`"));
    assert_eq!(commands(&engine, handle.id()).await, [""; 0]);
    assert_eq!(output(handle).await["version"], "old");
}

#[tokio::test(start_paused = true)]
async fn a_retry_with_a_version_moves_and_goes_on() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let handle = waiting(&world, &engine, "{ raise: { error: { type: 'urn:bug', status: 500 } } }", "{ set: 1 }").await;
    let id = handle.id();
    assert_eq!(look(&engine, id).await.status, Status::Faulted);
    apply(&engine, id, Command::retry().version("1.1.0")).await;
    assert_eq!((output(engine.handle(id)).await["version"].take(), world.calls("before").len()), (json!("new"), 1));
}

#[tokio::test(start_paused = true)]
async fn instances_follow_as_far_as_the_flow_says_when_they_wake_and_fit() {
    const WAIT: &str = "{ wait: PT60S }";
    let cases = [
        ("patch", WAIT, None, "1.0.1"),
        ("minor", WAIT, None, "1.1.0"),
        ("none", WAIT, None, "1.0.0"),
        ("minor", WAIT, Some("1.0.0"), "1.0.0"),
        ("minor", "{ set: 1 }", None, "1.0.0"),
    ];
    for (unload, (follow, middle, promoted, expected)) in
        UNLOADS.into_iter().flat_map(|it| cases.map(|case| (it, case)))
    {
        let world = World::new();
        let engine = world.open(&[unload]).await;
        let source = |middle, version| flow_with(&format!("follow: {follow}"), &tasks(middle, version));
        let handle = begin(&engine, &source(WAIT, "1.0.0"), json!({})).await;
        world.until(100).await;
        for version in ["1.0.1", "1.0.2-canary", "1.1.0", "2.0.0"] {
            engine.deploy(&source(middle, version).replacen("1.0.0", version, 1)).await.unwrap();
        }
        if let Some(version) = promoted {
            engine.flows().promote("test/own", version).await.unwrap();
        }
        world.until(30_000).await;
        assert_eq!(look(&engine, handle.id()).await.version, "1.0.0");
        assert_eq!(output(handle).await["version"], expected, "{follow} {unload}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_was_moved_back_follows_only_past_the_version_that_it_left() {
    for (later, expected) in [("1.0.1", "1.0.0"), ("1.0.2", "1.0.2")] {
        let world = World::new();
        let engine = world.open(&["persistence.time_to_unload=0s"]).await;
        let source =
            |version| flow_with("follow: patch", &tasks("{ wait: PT60S }", version)).replacen("1.0.0", version, 1);
        engine.deploy(&source("1.0.0")).await.unwrap();
        let handle = begin(&engine, &source("1.0.1"), json!({})).await;
        world.until(100).await;
        apply(&engine, handle.id(), Command::migrate().version("1.0.0")).await;
        engine.deploy(&source(later)).await.unwrap();
        assert_eq!(output(handle).await["version"], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mended_filter_takes_an_event_from_before_its_version_was_deployed() {
    let listen = |kind: &str, from: &str| {
        let filter = format!("with: {{ type: '{kind}' }}, correlate: {{ id: {{ from: {from}, expect: '7' }} }}");
        format!("- middle: {{ listen: {{ to: {{ one: {{ {filter} }} }} }} }}")
    };
    for (unload, kind) in UNLOADS.into_iter().flat_map(|it| [(it, "approved"), (it, "appro.*"), (it, "approve.")]) {
        let world = World::new();
        let engine = world.open(&[unload]).await;
        let handle = begin(&engine, &flow("own", &listen(kind, ".data.typo")), json!({})).await;
        world.until(100).await;
        let approvals = (7..300).map(|id| engine.publish(Event::new("approved", json!({ "id": id.to_string() }))));
        futures_util::future::try_join_all(approvals).await.unwrap();
        release(&engine, "1.1.0", &listen(kind, ".data.id")).await;

        apply(&engine, handle.id(), Command::migrate()).await;

        world.until(5000).await;
        assert_eq!(look(&engine, handle.id()).await.status, Status::Completed, "{unload} {kind}");
        assert_eq!(output(handle).await, json!([{ "id": "7" }]));
    }
}
