//! Events on their way to a `listen`, whether its instance is loaded or not.

use std::time::Duration;

use penstock::{Error, Event, Status};
use serde_json::json;

use crate::rig::*;

const PAID: &str = "{ listen: { to: { one: { with: { type: paid }, correlate: { order: { from: .data.order, expect: '${ $workflow.input }' } } } } } }";
const RESIDENCIES: [[&str; 1]; 2] = [["persistence.scenario=long-idle"], ["persistence.scenario=low-latency"]];

fn paid(order: u64, cents: u64) -> Event {
    Event::new("paid", json!({ "order": order, "cents": cents }))
}

#[tokio::test(start_paused = true)]
async fn a_correlated_event_loads_only_its_instance() {
    let world = World::new();
    let engine = world.open(&RESIDENCIES[0]).await;
    let mut handles = Vec::new();
    for order in 0..20 {
        handles.push(begin(&engine, &flow("own", &format!("- it: {PAID}")), json!(order)).await);
    }
    assert_eq!(look(&engine, handles[7].id()).await.waiting_for[0].kind, "event");
    engine.publish(paid(7, 100)).await.unwrap();
    assert_eq!(output(handles.remove(7)).await[0]["cents"], 100);
    assert_eq!((engine.insight().counts().loads, world.count("ps_subscriptions")), (1, 19));
}

#[tokio::test(start_paused = true)]
async fn a_callback_that_overtakes_its_listen_is_taken_and_only_once() {
    for settings in RESIDENCIES {
        let world = World::new();
        let engine = world.open(&settings).await;
        let tasks = format!(
            "- each: {{ for: {{ in: [1, 2, 3] }}, do: [ act: {}, it: {PAID}, keep: {{ set: {{}}, export: {{ as: '{{got: ($context.got + [$input[0].cents])}}' }} }} ] }}\n- out: {{ set: '${{ $context.got }}' }}",
            work("act", 100)
        );
        engine.deploy(&flow("own", &tasks)).await.unwrap();
        engine.publish(paid(1, 0)).await.unwrap();
        let handle = engine.start("test/own", 1).await.unwrap();
        assert!(engine.publish(paid(1, 10).with("id", "same")).await.unwrap());
        assert!(!engine.publish(paid(1, 11).with("id", "same")).await.unwrap());
        engine.publish(paid(1, 20)).await.unwrap();
        world.until(1000).await;
        engine.publish(paid(1, 30)).await.unwrap();
        assert_eq!(output(handle).await, json!([10, 20, 30]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_uncorrelated_listen_hears_only_what_comes_while_it_listens_but_an_inbox_keeps() {
    for settings in RESIDENCIES {
        let world = World::new();
        let engine = world.open(&settings).await;
        let tasks = "- nap: { wait: PT1S }\n- it: { listen: { to: { any: [], until: length == 2 } } }";
        let handle = begin(&engine, &flow("own", tasks), json!({})).await;
        engine.publish(Event::new("a", "missed")).await.unwrap();
        engine.send(handle.id(), Event::new("a", "kept")).await.unwrap();
        world.until(500).await;
        assert_eq!(engine.insight().counts().loads, 0);
        world.until(2000).await;
        engine.publish(Event::new("a", "heard")).await.unwrap();
        let id = handle.id();
        assert_eq!(output(handle).await, json!(["kept", "heard"]));
        assert!(matches!(engine.send(id, Event::new("a", ())).await, Err(Error::WrongStatus(Status::Completed))));
    }
}

#[tokio::test(start_paused = true)]
async fn an_emit_reaches_every_listener_of_a_large_broadcast() {
    for settings in RESIDENCIES {
        let world = World::new();
        let engine = world.open(&settings).await;
        engine.deploy(&flow("ear", "- it: { listen: { to: { one: { with: { type: go } } } } }")).await.unwrap();
        let starts = (0..600).map(|_| engine.start("test/ear", ()).into_future());
        let ears = futures_util::future::try_join_all(starts).await.unwrap();
        world.until(10).await;
        begin(&engine, &flow("mouth", "- it: { emit: { event: { with: { type: go, data: 7 } } } }"), json!({})).await;
        assert_eq!(futures_util::future::join_all(ears.into_iter().map(output)).await, vec![json!([7]); 600]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_backlog_is_handled_in_order_by_a_listener_that_waits_between_events() {
    for settings in RESIDENCIES {
        let world = World::new();
        let engine = world.open(&settings).await;
        let tasks =
            "- it: { listen: { to: { any: [], until: length == 300 } }, foreach: { do: [ nap: { wait: PT1S } ] } }";
        let handle = begin(&engine, &flow("own", tasks), json!({})).await;
        futures_util::future::try_join_all((0..300).map(|number| engine.publish(Event::new("a", number))))
            .await
            .unwrap();
        assert_eq!((output(handle).await, world.now()), (json!((0..300).collect::<Vec<_>>()), 300_000));
        assert!(engine.insight().counts().loads <= 302);
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_came_in_time_beat_a_timeout_that_passed_in_downtime() {
    let world = World::new();
    let idle = world.open(&["queue.workers=0"]).await;
    let engine = world.open(&[]).await;
    let id = begin(
        &engine,
        &flow("own", "- it: { listen: { to: { any: [], until: length == 600 } }, timeout: { after: PT10S } }"),
        json!({}),
    )
    .await
    .id();
    engine.shutdown().await;
    futures_util::future::try_join_all((0..600).map(|_| idle.publish(Event::new("a", 7)))).await.unwrap();
    world.until(60_000).await;
    assert_eq!(output(world.open(&[]).await.handle(id)).await, json!(vec![7; 600]));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_waits_runs_the_instance_in_the_foreground_until_it_is_next_idle() {
    for settings in RESIDENCIES {
        let world = World::new();
        let engine = world.open(&with(workers(1), &settings)).await;
        let tasks = format!("- first: {PAID}\n- act: {}\n- second: {PAID}", work("act", 100));
        let id = begin(&engine, &flow("own", &tasks), json!(1)).await.id();
        blip(&engine, "block", 3_600_000).await.unwrap();
        let send = async |event| engine.send_and_wait(id, event, Duration::from_secs(60)).await.unwrap();
        assert_eq!(send(paid(2, 0)).await.waiting_for[0].task, "/do/0/first");
        assert_eq!((send(paid(1, 10)).await.waiting_for[0].task.as_str(), world.now()), ("/do/2/second", 100));
        assert_eq!(send(paid(1, 20)).await.status, Status::Completed);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_is_not_valid_is_refused() {
    let world = World::new();
    let engine = world.open(&[]).await;
    for (event, cause) in [
        (Event::new("", ()), "`type`"),
        (paid(1, 1).with("time", "yesterday"), "`time`"),
        (paid(1, 1).with("id", 7), "`id`"),
        (Event::new("a", "x".repeat(5 << 20)), "4 MiB"),
    ] {
        assert!(engine.publish(event).await.unwrap_err().to_string().contains(cause), "{cause}");
    }
    let huge = flow("own", "- it: { emit: { event: { with: { type: a, data: '${ \"x\" * 5000000 }' } } } }");
    assert!(begin(&engine, &huge, json!({})).await.output::<()>().await.unwrap_err().to_string().contains("4 MiB"));
}

#[tokio::test(start_paused = true)]
async fn an_event_outlives_its_retention_for_as_long_as_a_live_instance_could_take_it() {
    let world = World::new();
    let engine = world.open(&["persistence.retain_events=10s"]).await;
    let source = flow("own", &format!("- nap: {{ wait: PT1M }}\n- it: {PAID}"));
    engine.deploy(&source).await.unwrap();
    napper(&engine, "listens for nothing", 3_600_000).await.unwrap();
    engine.publish(paid(7, 1)).await.unwrap();
    let handle = begin(&engine, &source, json!(7)).await;
    engine.publish(paid(7, 2)).await.unwrap();
    world.until(50_000).await;
    assert_eq!(world.count("ps_events"), 1);
    assert_eq!(output(handle).await[0]["cents"], 2);
    world.until(100_000).await;
    assert_eq!((world.count("ps_events"), world.count("ps_topics")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn no_caller_publishes_under_the_source_of_a_hook_or_of_the_engine() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let id = napper(&engine, "it", 1000).await.unwrap().id();
    for source in ["/hooks/payments", "/penstock/engine"] {
        let event = || paid(7, 1).with("source", source);
        assert!(matches!(engine.publish(event()).await, Err(Error::InvalidRequest(_))));
        assert!(matches!(engine.send(id, event()).await, Err(Error::InvalidRequest(_))));
    }
    assert_eq!(world.count("ps_events"), 0);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_was_stored_before_a_deadline_wins_though_the_host_was_not_told() {
    for settings in RESIDENCIES {
        let world = World::new();
        let engine =
            world.open(&[settings[0], "persistence.lock_renewal_period=1m", "persistence.detection_period=1m"]).await;
        let timed = "- it: { listen: { to: { one: { with: { type: go } } } }, timeout: { after: PT1S } }";
        let handle = begin(&engine, &flow("own", timed), json!({})).await;
        engine.publish(Event::new("other", 7)).await.unwrap();
        // The event is made one of the awaited type, whose broadcast has yet to reach anyone.
        let retyped = either(
            "replace(event, 'other', 'go')",
            "convert_to(replace(convert_from(event, 'UTF8'), 'other', 'go'), 'UTF8')",
        );
        let store = engine.store();
        world.sql(&format!(
            "UPDATE ps_events SET event = {retyped};
             INSERT INTO ps_broadcasts (topic, priority, event, horizon, at, reached)
             SELECT topic, priority, seq, seq, received_at, 0 FROM ps_subscriptions, ps_events"
        ));
        assert!(store.messages(handle.id().to_string().parse().unwrap(), 0, 9).await.unwrap().is_empty());

        assert_eq!(output(handle).await, json!([7]), "{settings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_listen_takes_a_long_backlog_whole_and_in_order() {
    for settings in RESIDENCIES {
        let world = World::new();
        let engine = world.open(&settings).await;
        let listen = PAID
            .replace("one: {", "until: length == 1500, any: [{")
            .replace("} } } } } }", "} } }] } }, timeout: { after: PT1S } }");
        let handle = begin(&engine, &flow("own", &format!("- nap: {{ wait: PT1M }}\n- it: {listen}")), json!(7)).await;
        futures_util::future::try_join_all((0..1500).map(|cents| engine.publish(paid(7, cents)))).await.unwrap();

        let taken = output(handle).await;

        assert!(taken.as_array().unwrap().iter().map(|event| event["cents"].as_u64()).eq((0..1500).map(Some)));
    }
}

/// A filter for the events of this type that are about the instance's input.
fn about(kind: &str) -> String {
    format!(
        "{{ with: {{ type: {kind} }}, correlate: {{ order: {{ from: .data.order, expect: '${{ $workflow.input }}' }} }} }}"
    )
}

#[tokio::test(start_paused = true)]
async fn an_event_for_a_later_listen_wins_against_a_deadline_only_if_it_came_in_time() {
    let [first, second] = ["packed", "paid"].map(|kind| format!("{{ listen: {{ to: {{ one: {} }} }} }}", about(kind)));
    let both = format!("do: [ first: {first}, second: {second} ]");
    let timed = format!("- it: {{ {both}, timeout: {{ after: PT5S }} }}");
    let late = "do: [ nap: { wait: PT5S }, say: { set: { is: late } } ]";
    let raced = format!("- it: {{ fork: {{ compete: true, branches: [ late: {{ {late} }}, both: {{ {both} }} ] }} }}");
    for (tasks, paid_at) in [&timed, &raced].into_iter().flat_map(|tasks| [(tasks, 4000), (tasks, 6000)]) {
        let world = World::new();
        let engine = world.open(&[]).await;
        let id = begin(&engine, &flow("own", tasks), json!(7)).await.id();
        world.until(1000).await;
        engine.suspend(id).await.unwrap();
        engine.publish(Event::new("packed", json!({ "order": 7 }))).await.unwrap();
        world.until(paid_at).await;
        engine.publish(paid(7, 100)).await.unwrap();
        world.until(9000).await;
        engine.send(id, Event::new("other", ())).await.unwrap();

        engine.resume(id).await.unwrap();

        let ending = engine.handle(id).output::<serde_json::Value>().await;
        assert_eq!(ending.is_ok_and(|taken| taken[0]["cents"] == 100), paid_at < 5000, "{tasks}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_for_a_later_listen_keeps_its_turn_behind_pages_of_later_messages() {
    let [first, second] = ["packed", "paid"].map(|kind| format!("{{ listen: {{ to: {{ one: {} }} }} }}", about(kind)));
    let tasks = format!("- it: {{ do: [ first: {first}, second: {second} ], timeout: {{ after: PT5S }} }}");
    let large = Event::new("other", "x".repeat(900_000));
    for (later, count, sent_at) in [(paid(7, 200), 600, 3000), (Event::new("other", ()), 600, 9000), (large, 7, 9000)] {
        let world = World::new();
        let engine = world.open(&[]).await;
        let id = begin(&engine, &flow("own", &tasks), json!(7)).await.id();
        world.until(1000).await;
        engine.suspend(id).await.unwrap();
        engine.publish(Event::new("packed", json!({ "order": 7 }))).await.unwrap();
        engine.publish(paid(7, 100)).await.unwrap();
        world.until(sent_at).await;
        let send = |number: usize| engine.send(id, later.clone().with("id", number.to_string()));
        futures_util::future::try_join_all((0..count).map(send)).await.unwrap();

        engine.resume(id).await.unwrap();

        let taken = engine.handle(id).output::<serde_json::Value>().await.unwrap();
        assert_eq!(taken[0]["cents"], 100, "{count} at {sent_at}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_is_sent_does_not_overtake_those_published_before_it() {
    let listen = format!("listen: {{ to: {{ any: [{}], until: {{ one: {} }} }} }}", about("paid"), about("closed"));
    let busy = format!("{listen}, foreach: {{ do: [ act: {} ] }}", work("act", 1));
    for (listen, count) in [(&listen, 2), (&listen, 600), (&busy, 300)] {
        let world = World::new();
        let engine = world.open(&[]).await;
        let handle =
            begin(&engine, &flow("own", &format!("- nap: {{ wait: PT1S }}\n- it: {{ {listen} }}")), json!(7)).await;
        futures_util::future::try_join_all((0..count).map(|cents| engine.publish(paid(7, cents)))).await.unwrap();
        engine.send(handle.id(), Event::new("closed", json!({ "order": 7 }))).await.unwrap();
        engine.publish(paid(7, count)).await.unwrap();

        assert_eq!(output(handle).await.as_array().unwrap().len() as u64, count);
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_takes_every_event_gets_through_a_backlog_longer_than_max_inbox() {
    let world = World::new();
    let engine = world.open(&["max.inbox=10"]).await;
    let listen = format!("listen: {{ to: {{ any: [{}], until: length == 40 }} }}", about("paid"));
    let tasks =
        format!("- nap: {{ wait: PT1S }}\n- it: {{ {listen}, foreach: {{ do: [ act: {} ] }} }}", work("act", 1));
    let handle = begin(&engine, &flow("own", &tasks), json!(7)).await;
    futures_util::future::try_join_all((0..40).map(|cents| engine.publish(paid(7, cents)))).await.unwrap();

    output(handle).await;

    assert_eq!(world.calls("act").len(), 40);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_one_listen_declines_reaches_a_correlated_listen_that_begins_in_the_same_turn() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let picky = "{ with: { type: paid, data: '${ .cents == $workflow.input }' } }";
    let tasks = format!(
        "- first: {{ listen: {{ to: {{ one: {picky} }} }} }}
- second: {{ listen: {{ to: {{ one: {} }} }}, timeout: {{ after: PT1M }} }}",
        about("paid")
    );
    let handle = begin(&engine, &flow("own", &tasks), json!(7)).await;
    world.until(100).await;
    engine.suspend(handle.id()).await.unwrap();
    engine.publish(paid(7, 100)).await.unwrap();
    engine.publish(paid(8, 7)).await.unwrap();
    engine.send(handle.id(), Event::new("other", ())).await.unwrap();

    engine.resume(handle.id()).await.unwrap();

    assert_eq!(output(handle).await[0]["cents"], 100);
}
