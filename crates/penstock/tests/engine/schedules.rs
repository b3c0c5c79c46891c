//! Flows that start by themselves: at times, on events, and when other instances end.

use penstock::{Clock, Command, Engine, Event, HostMode, Priority, Query};
use serde_json::json;

use crate::rig::*;

fn scheduled(trigger: &str, options: &str, ms: u64) -> String {
    let tasks = format!("- it: {}\nschedule: {{ {trigger} }}", work("run", ms));
    flow_with(&format!("schedule: {{ {options} }}"), &tasks)
}

fn seconds(world: &World) -> Vec<u64> {
    world.times("run").iter().map(|ms| ms / 1000).collect()
}

#[tokio::test(start_paused = true)]
async fn a_schedule_fires_once_among_hosts_and_only_for_its_highest_version() {
    let world = World::new();
    let hosts = [world.open(&[]).await, world.open(&[]).await];
    let source = scheduled("every: PT10S", "", 1);
    hosts[0].deploy(&source.replace("1.0.0", "1.10.0")).await.unwrap();
    hosts[1].deploy(&source.replace("1.0.0", "1.9.0").replace("name: run", "name: old")).await.unwrap();
    world.until(35_000).await;
    assert_eq!((seconds(&world), world.names().len()), (vec![10, 20, 30], 3));
    hosts[1].deploy(&flow("own", "- it: { set: {} }").replace("1.0.0", "2.0.0")).await.unwrap();
    world.until(100_000).await;
    assert_eq!((world.names().len(), world.count("ps_schedules")), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn overlap_decides_what_happens_while_the_last_run_goes_on() {
    for (trigger, options, expected, cancelled) in [
        ("every: PT10S", "", vec![10, 30, 50], 0),
        ("every: PT10S", "overlap: allow", vec![10, 20, 30, 40, 50], 0),
        ("every: PT10S", "overlap: cancel", vec![10, 20, 30, 40, 50], 3),
        ("after: PT10S", "", vec![0, 25, 50], 0),
    ] {
        let world = World::new();
        let engine = world.open(&[]).await;
        engine.deploy(&scheduled(trigger, options, 15_000)).await.unwrap();
        world.until(54_000).await;
        assert_eq!((seconds(&world), world.count("ps_instances WHERE status = 4")), (expected, cancelled), "{options}");
    }
}

#[tokio::test(start_paused = true)]
async fn catch_up_decides_which_missed_runs_are_made() {
    for (rule, expected) in [("latest", vec![10, 45, 50]), ("all", vec![10, 45, 46, 47, 50]), ("none", vec![10, 50])] {
        let world = World::new();
        let engine = world.open(&[]).await;
        engine.deploy(&scheduled("every: PT10S", &format!("catchUp: {rule}"), 1000)).await.unwrap();
        world.until(15_000).await;
        engine.shutdown().await;
        world.until(45_000).await;
        let _engine = world.open(&[]).await;
        world.until(55_000).await;
        assert_eq!(seconds(&world), expected, "{rule}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlives_a_deploy_and_is_not_made_up_for() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let source = scheduled("every: PT10S", "catchUp: all", 1);
    engine.deploy(&source).await.unwrap();
    engine.schedules().pause("test/own").await.unwrap();
    engine.deploy(&source.replace("1.0.0", "1.0.1")).await.unwrap();
    world.until(35_000).await;
    engine.schedules().resume("test/own").await.unwrap();
    world.until(55_000).await;
    assert_eq!(seconds(&world), [40, 50]);
}

#[tokio::test(start_paused = true)]
async fn an_event_starts_a_flow_once_even_if_no_host_serves_at_the_time() {
    let world = World::new();
    let client = world.builder(&[]).mode(HostMode::Client).open().await.unwrap();
    let tasks = "- it: { call: work, with: { name: '${ .[0].who }', step: 0, ms: 1 } }\n\
        schedule: { on: { one: { with: { type: paid, data: '${ .who != \"nobody\" }' } } } }";
    client.deploy(&flow_with("priority: high", tasks)).await.unwrap();
    for (kind, who) in [("paid", "a"), ("paid", "a"), ("paid", "nobody"), ("other", "c"), ("paid", "b")] {
        client.publish(Event::new(kind, json!({ "who": who })).with("id", who)).await.unwrap();
    }
    let hosts = [world.open(&[]).await, world.open(&[]).await];
    world.until(10_000).await;
    let mut names = world.names();
    names.sort();
    assert_eq!(names, ["a", "b"]);
    assert!(hosts[0].instances(Query::default()).await.unwrap().items.iter().all(|it| it.priority == Priority::High));
}

#[tokio::test(start_paused = true)]
async fn a_fault_starts_a_flow_whose_own_fault_starts_nothing() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let fail = "- fail: { raise: { error: { type: 'urn:jam', status: 409 } } }";
    begin(&engine, &flow("own", fail), json!({})).await.wait().await.unwrap();
    assert_eq!(world.count("ps_events") + world.count("ps_pending_triggers"), 0);
    let tasks = format!(
        "- tell: {{ call: work, with: {{ name: '${{ .[0].instance }}', step: '${{ .[0].error.status }}', ms: 1 }} }}\n{fail}\n\
         schedule: {{ on: {{ one: {{ with: {{ type: io.serverlessworkflow.workflow.faulted.v1 }} }} }} }}"
    );
    engine.deploy(&flow("alarm", &tasks)).await.unwrap();
    output(blip(&engine, "fine", 1).await.unwrap()).await;
    let failed = engine.start("test/own", json!({})).await.unwrap().id().to_string();
    world.until(60_000).await;
    assert_eq!((world.steps(&failed), world.names().len(), world.count("ps_events")), (vec![409], 2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_listener_hears_each_step_of_another_instance_s_life() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = r#"- hear:
    listen:
      read: envelope
      to:
        any: [{ with: { type: 'io\.serverlessworkflow\.workflow\..*', data: { flow: test/job } } }]
        until: length == 4
    output: { as: 'map(.type | split(".")[3])' }"#;
    let listener = begin(&engine, &flow("own", tasks), json!({})).await;
    world.until(10).await;
    let id = napper(&engine, "job", 5000).await.unwrap().id();
    engine.suspend(id).await.unwrap();
    engine.resume(id).await.unwrap();
    assert_eq!(output(listener).await, json!(["started", "suspended", "resumed", "completed"]));
    let forged = Event::new("io.serverlessworkflow.workflow.faulted.v1", json!({})).with("source", "/penstock/engine");
    assert!(engine.publish(forged).await.unwrap_err().to_string().contains("engine's own"));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_made_up_for_knows_the_time_that_it_stands_for() {
    for (rule, expected) in [("all", vec![0, 10, 20, 30]), ("latest", vec![0, 30])] {
        let world = World::new();
        let engine = world.open(&[]).await;
        let tasks = "- it: { set: '${ $workflow.scheduledAt.epoch.milliseconds }' }\nschedule: { every: PT10S }";
        engine.deploy(&flow_with(&format!("schedule: {{ catchUp: {rule} }}"), tasks)).await.unwrap();
        assert_eq!(output(engine.start("test/own", json!({})).await.unwrap()).await, json!(null));
        world.until(15_000).await;
        engine.shutdown().await;
        world.until(45_000).await;
        let engine = world.open(&[]).await;
        world.until(49_000).await;
        let runs = engine.instances(Query::default()).await.unwrap().items;
        let times =
            Vec::from_iter(runs.iter().rev().skip(1).map(|it| it.output.as_ref().unwrap().parse::<u64>().unwrap()));
        assert_eq!(Vec::from_iter(times.iter().map(|time| (time - times[0]) / 1000)), expected, "{rule}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retried_run_obeys_overlap() {
    for (overlap, is_refused, expected) in
        [("skip", true, vec![10, 20, 27, 40]), ("allow", false, vec![10, 20, 22, 27, 30, 40])]
    {
        let world = World::new();
        let engine = world.open(&[]).await;
        let tasks = format!(
            "- it: {}\nschedule: {{ every: PT10S }}",
            work("run", 60_000).replacen('{', "{ timeout: { after: PT4S },", 1)
        );
        engine.deploy(&flow_with(&format!("schedule: {{ overlap: {overlap} }}"), &tasks)).await.unwrap();
        world.until(22_000).await;
        let first = engine.instances(Query::default()).await.unwrap().items.pop().unwrap().id;
        assert_eq!(matches!(engine.retry(first).await, Err(penstock::Error::Overlap(_))), is_refused);
        world.until(27_000).await;
        engine.retry(first).await.unwrap();
        world.until(41_000).await;
        assert_eq!(seconds(&world), expected, "{overlap}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flow_that_an_event_starts_takes_the_events_that_followed_that_one_and_no_earlier_ones() {
    let paid = "{ with: { type: paid }, correlate: { n: { from: .data.n, expect: '${ .[0].n }' } } }";
    let tasks = format!(
        "- it: {{ listen: {{ to: {{ one: {paid} }} }} }}\nschedule: {{ on: {{ one: {{ with: {{ type: placed }} }} }} }}"
    );
    let world = World::new();
    // A client only stores events, as a command does while no host is up.
    let client = world.builder(&[]).mode(HostMode::Client).open().await.unwrap();
    client.deploy(&flow("own", &tasks)).await.unwrap();
    for (kind, cents) in [("paid", 1), ("placed", 0), ("paid", 2)] {
        client.publish(Event::new(kind, json!({ "n": 7, "cents": cents }))).await.unwrap();
    }
    let placed = async || {
        let mut query = penstock::EventQuery::default();
        query.kind = Some("placed".into());
        client.events().list(query).await.unwrap().items.remove(0)
    };
    assert_eq!(placed().await.starting, ["test/own"]);
    let engine = world.open(&[]).await;
    world.until(1000).await;
    let (instance, placed) = (engine.instances(Query::default()).await.unwrap().items.remove(0), placed().await);
    assert_eq!(instance.output.unwrap().parse::<serde_json::Value>().unwrap()[0]["cents"], 2);
    let started = Vec::from_iter(placed.deliveries.iter().map(|it| (it.instance.to_string(), it.is_start)));
    assert_eq!((started, placed.starting), (vec![(instance.id.to_string(), true)], vec![]));
}

#[tokio::test(start_paused = true)]
async fn runs_that_come_due_while_others_are_made_up_for_are_made_too() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&scheduled("every: PT10S", "catchUp: all", 4200)).await.unwrap();
    engine.shutdown().await;
    world.until(55_000).await;
    let _engine = world.open(&[]).await;
    world.until(85_000).await;
    assert_eq!(seconds(&world), [55, 59, 63, 67, 71, 76, 80, 84]);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_was_ahead_does_not_freeze_a_schedule() {
    for trigger in ["every: PT10S", "after: PT10S", "cron: '*/10 * * * * *'"] {
        let world = World::new();
        let at = (std::time::SystemTime::now() + std::time::Duration::from_secs(86_400)).into();
        let tomorrow = Clock::Virtual { began: tokio::time::Instant::now(), at };
        let wrong = world.builder(&[]).clock(tomorrow).open().await.unwrap();
        wrong.deploy(&scheduled(trigger, "", 1)).await.unwrap();
        world.until(15_000).await;
        wrong.shutdown().await;
        let before = world.calls("run").len();

        let _corrected = world.open(&[]).await;
        world.until(45_500).await;

        assert!((3..=4).contains(&(world.calls("run").len() - before)), "{trigger}: {:?}", seconds(&world));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rerun_of_a_scheduled_run_obeys_overlap() {
    for (overlap, expected) in [("skip", [10, 20, 24, 30]), ("allow", [10, 20, 22, 30])] {
        let world = World::new();
        let engine = world.open(&[]).await;
        let source = scheduled("every: PT10S", &format!("overlap: {overlap}"), 4000);
        engine.deploy(&format!("{source}\ntimeout: {{ after: PT5S }}")).await.unwrap();
        world.until(22_000).await;
        let first = engine.instances(Query::default()).await.unwrap().items.pop().unwrap().id;
        let rerun = apply(&engine, first, Command::rerun("it")).await.id;
        output(engine.handle(rerun)).await;
        world.until(31_000).await;
        assert_eq!(seconds(&world), expected, "{overlap}");
    }
}

/// It has a SQLite store in both suites, since a copy of that is a file.
#[tokio::test(start_paused = true)]
async fn runs_that_a_restored_store_makes_again_repeat_their_keys() {
    let world = World::new();
    let (first, backup) = (world.path().with_extension("first"), world.path().with_extension("backup"));
    let open = async |path| world.with_work(Engine::builder(path).clock(world.clock)).open().await.unwrap();
    let engine = open(&first).await;
    let child = "{ run: { workflow: { namespace: test, name: teller, version: '1.0.0' } } }";
    let tell = "- tell: { emit: { event: { with: { type: told } } } }";
    let hearer = format!("- it: {}\nschedule: {{ on: {{ one: {{ with: {{ type: told }} }} }} }}", work("heard", 1));
    let ticker = format!("- it: {}\n{tell}\n- child: {child}\nschedule: {{ every: PT10S }}", work("run", 1));
    for (name, tasks) in [("teller", tell), ("hearer", &hearer), ("ticker", &ticker)] {
        engine.deploy(&flow(name, tasks)).await.unwrap();
    }
    engine.shutdown().await;
    rusqlite::Connection::open(&first).unwrap().execute("VACUUM INTO ?", [backup.to_str()]).unwrap();

    let engine = open(&first).await;
    world.until(12_000).await;
    engine.shutdown().await;
    let _restored = open(&backup).await;
    world.until(25_000).await;

    for (name, each) in [("run", 1), ("heard", 2)] {
        let keys = Vec::from_iter(world.calls(name).into_iter().map(|call| call.key));
        assert_eq!((keys.len(), &keys[..each]), (3 * each, &keys[each..2 * each]), "{name}");
        assert_eq!(std::collections::HashSet::<_>::from_iter(&keys).len(), 2 * each, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_from_outside_that_comes_again_after_retention_starts_a_run_with_new_keys() {
    let world = World::new();
    let engine = world.open(&["persistence.retain_events=1s"]).await;
    engine.deploy(&scheduled("on: { one: { with: { type: remind } } }", "", 1)).await.unwrap();
    for round in 1..=2 {
        engine.publish(Event::new("remind", ()).with("id", "0199abcd-beef-7abc-8def-0123456789ab-1")).await.unwrap();
        world.until(round * 600_000).await;
    }
    assert!(matches!(&world.calls("run")[..], [first, second] if first.key != second.key));
}
