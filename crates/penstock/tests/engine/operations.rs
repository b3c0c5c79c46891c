//! Counting instances, and commands on all that match a query.

use std::time::Duration;

use futures_util::future::try_join_all;
use penstock::{Command, Engine, GroupBy, InstanceId, Operation, Query, Status};
use serde_json::json;

use crate::rig::*;

const TASKS: &str = "- approve: { if: .approves, wait: P1D }\n- ship: { wait: P1D }";

type Condition<'a> = &'a dyn Fn(&mut Query);

fn own() -> Query {
    let mut query = Query::default();
    query.flow = Some("test/own".to_owned());
    query
}

fn of_version(version: &str) -> Query {
    let mut query = own();
    query.version = Some(version.to_owned());
    query
}

/// The first so many stand at `approve`, and the others at `ship`.
async fn waiting(world: &World, engine: &Engine, approving: usize, all: usize) -> Vec<InstanceId> {
    release(engine, "1.0.0", TASKS).await;
    let starts = (0..all).map(|at| engine.start("test/own", json!({ "approves": at < approving })).into_future());
    let handles = try_join_all(starts).await.unwrap();
    world.until(world.now() + 1000).await;
    handles.iter().map(|handle| handle.id()).collect()
}

async fn finished(engine: &Engine, command: Command, query: Query) -> Operation {
    let id = engine.operations().start(command, query).await.unwrap().id;
    engine.operations().wait(&id).await.unwrap()
}

async fn counted(engine: &Engine, query: Query, by: GroupBy) -> String {
    format!("{:?}", engine.count(query, Some(by)).await.unwrap().groups)
}

#[tokio::test(start_paused = true)]
async fn counts_are_grouped_and_filtered_by_time() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let ids = waiting(&world, &engine, 2, 5).await;
    let late = blip(&engine, "late", 1000).await.unwrap().wait().await.unwrap();
    world.until(9000).await;
    engine.cancel(ids[4]).await.unwrap();
    engine.handle(ids[4]).wait().await.unwrap();
    assert_eq!(counted(&engine, own(), GroupBy::Task).await, r#"{"approve": 2, "ship": 2}"#);
    assert_eq!(counted(&engine, own(), GroupBy::Status).await, r#"{"cancelled": 1, "waiting": 4}"#);
    assert_eq!(counted(&engine, Query::default(), GroupBy::Flow).await, r#"{"test/blip": 1, "test/own": 5}"#);
    let ended = late.finished_at.unwrap() + Duration::from_secs(1);
    let cases: [(Condition<'_>, usize); 7] = [
        (&|it| (it.finished_after, it.status) = (Some(ended), Some(Status::Cancelled)), 1),
        (&|it| (it.finished_after, it.status) = (Some(ended), Some(Status::Completed)), 0),
        (
            &|it| {
                (it.finished_after, it.status, it.priority) =
                    (Some(ended), Some(Status::Cancelled), Some(penstock::Priority::High))
            },
            0,
        ),
        (&|it| it.created_after = Some(late.created_at), 1),
        (&|it| it.created_before = Some(late.created_at), 5),
        (&|it| it.finished_after = Some(ended), 1),
        (&|it| it.finished_before = Some(ended), 1),
    ];
    for (condition, expected) in cases {
        let mut query = Query::default();
        condition(&mut query);
        let listed = engine.instances(query.clone()).await.unwrap().items.len();
        assert_eq!((engine.count(query, None).await.unwrap().count, listed), (expected as u64, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_groups_instances_by_where_they_stand_and_a_real_one_moves_those_that_fit() {
    let world = World::new();
    let engine = world.open(&[]).await;
    waiting(&world, &engine, 3, 10).await;
    release(&engine, "1.1.0", &TASKS.replace("- approve:", "- review:")).await;
    let dry = finished(&engine, Command::migrate().dry_run(), own()).await;
    let mut groups = Vec::from_iter(dry.groups.iter().map(|it| (it.tasks.join(""), it.count, it.conflicts.len())));
    groups.sort();
    assert_eq!(groups, [("approve".to_owned(), 3, 1), ("ship".to_owned(), 7, 0)]);
    assert_eq!(counted(&engine, own(), GroupBy::Version).await, r#"{"1.0.0": 10}"#);

    assert!(engine.operations().start(Command::migrate().map("aprove", "review"), own()).await.is_err());
    let first = finished(&engine, Command::migrate(), own()).await;
    assert_eq!((first.status, first.total, first.done, first.skipped), ("completed", 10, 7, 3));
    let second = finished(&engine, Command::migrate().map("approve", "review"), own()).await;
    assert_eq!((second.done, second.skipped), (3, 7));
    assert_eq!(counted(&engine, own(), GroupBy::Version).await, r#"{"1.1.0": 10}"#);
    assert_eq!(engine.operations().list().await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_operation_goes_on_after_a_crash_and_does_nothing_twice() {
    const ALL: usize = 500;
    for command in [Command::skip(), Command::rerun("ship")] {
        let (world, is_rerun) = (World::new(), command.name() == "rerun");
        let engine = world.open(&["persistence.time_to_unload=0s"]).await;
        waiting(&world, &engine, if is_rerun { 0 } else { ALL }, ALL).await;
        if is_rerun {
            finished(&engine, Command::cancel(), own()).await;
            world.until(5000).await;
        }
        let pieces = world.count("ps_history");
        let id = engine.operations().start(command, own()).await.unwrap().id;
        while world.count("ps_history") == pieces {
            tokio::task::yield_now().await;
        }
        crash(engine).await;
        assert_eq!(world.count("ps_operations WHERE finished_at IS NULL"), 1);

        let engine = world.open(&[]).await;
        world.until(60_000).await;
        let operation = engine.operations().get(&id).await.unwrap();
        assert_eq!((operation.status, operation.done, operation.skipped), ("completed", ALL as u64, 0));
        assert_eq!(counted(&engine, own(), GroupBy::Task).await, format!(r#"{{"ship": {ALL}}}"#));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_operation_tells_what_it_did_and_does_no_more() {
    let world = World::new();
    let engine = world.open(&[]).await;
    waiting(&world, &engine, 0, 1500).await;
    let id = engine.operations().start(Command::suspend(), own()).await.unwrap().id;
    let stopped = engine.operations().stop(&id).await.unwrap();
    world.until(60_000).await;
    let mut suspended = own();
    suspended.status = Some(Status::Suspended);
    assert!(stopped.status == "stopped" && stopped.done < 1500, "{stopped:?}");
    assert_eq!(engine.count(suspended, None).await.unwrap().count, stopped.done);
}

/// Leaves an operation as a process does that dies early in its first page, and that holds it for another minute.
async fn interrupted(world: &World, engine: Engine, command: Command, query: Query) -> String {
    let id = engine.operations().start(command, query).await.unwrap().id;
    while world.count("ps_operations WHERE revision > 0") == 0 {
        tokio::task::yield_now().await;
    }
    crash(engine).await;
    // The dropped engine's task may yet give up its hold, which a process that has died could not.
    world.until(world.now() + 1000).await;
    assert_eq!(world.count("ps_operations WHERE finished_at IS NULL"), 1);
    world.sql("UPDATE ps_operations SET held_until = held_until + 60000000");
    id
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_operation_keeps_its_version_and_leaves_what_has_moved_on() {
    let world = World::new();
    let engine = world.open(&["persistence.time_to_unload=0s"]).await;
    waiting(&world, &engine, 100, 100).await;
    release(&engine, "1.1.0", TASKS).await;
    let id = interrupted(&world, engine, Command::migrate(), own()).await;
    let engine = world.open(&["persistence.time_to_unload=0s"]).await;
    release(&engine, "2.0.0", TASKS).await;
    engine.operations().wait(&id).await.unwrap();
    assert_eq!(counted(&engine, own(), GroupBy::Version).await, r#"{"1.1.0": 100}"#);

    let mut approving = own();
    approving.task = Some("approve".to_owned());
    let id = interrupted(&world, engine, Command::cancel(), approving.clone()).await;
    let engine = world.open(&[]).await;
    let moved_on = finished(&engine, Command::skip(), approving).await.done;
    engine.operations().wait(&id).await.unwrap();
    assert!(moved_on > 0);
    assert_eq!(counted(&engine, own(), GroupBy::Task).await, format!(r#"{{"ship": {moved_on}}}"#));
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_operation_leaves_the_instances_that_have_left_its_version() {
    for command in [Command::cancel(), Command::migrate().version("1.1.0")] {
        let world = World::new();
        let engine = world.open(&["persistence.time_to_unload=0s"]).await;
        waiting(&world, &engine, 100, 100).await;
        release(&engine, "1.1.0", TASKS).await;
        release(&engine, "2.0.0", TASKS).await;
        let id = interrupted(&world, engine, command, of_version("1.0.0")).await;
        let engine = world.open(&[]).await;
        let moved = finished(&engine, Command::migrate().version("2.0.0"), of_version("1.0.0")).await.done;
        let operation = engine.operations().wait(&id).await.unwrap();
        world.until(world.now() + 1000).await;
        assert!(moved > 0 && (operation.done, operation.skipped) == (100 - moved, moved), "{moved}: {operation:?}");
        assert_eq!(counted(&engine, of_version("2.0.0"), GroupBy::Status).await, format!(r#"{{"waiting": {moved}}}"#));
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_operations_on_one_version_only_one_moves_each_instance() {
    for unload in ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"] {
        let world = World::new();
        let engine = world.open(&[unload]).await;
        waiting(&world, &engine, 0, 100).await;
        release(&engine, "1.1.0", &TASKS.replace("ship", "send")).await;
        release(&engine, "2.0.0", &TASKS.replace("ship", "post")).await;
        let migrate = |version, name| {
            finished(&engine, Command::migrate().version(version).map("ship", name), of_version("1.0.0"))
        };
        let (first, second) = tokio::join!(migrate("1.1.0", "send"), migrate("2.0.0", "post"));
        for (operation, version) in [(first, "1.1.0"), (second, "2.0.0")] {
            assert_eq!(engine.count(of_version(version), None).await.unwrap().count, operation.done, "{unload}");
            let mut reasons = operation.groups.iter().filter_map(|group| group.reason.as_deref());
            assert!(reasons.all(|reason| reason.contains("has moved to")), "{operation:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_operation_leaves_the_instances_whose_labels_have_changed() {
    let stage = |name: &str| {
        let label = format!("{{ metadata: {{ penstock: {{ labels: {{ stage: {name} }} }} }}, set: {{}} }}");
        format!("- before-{name}: {label}\n- {name}: {{ wait: P1D }}\n")
    };
    let world = World::new();
    let engine = world.open(&["persistence.time_to_unload=0s"]).await;
    release(&engine, "1.0.0", &(stage("approve") + &stage("ship"))).await;
    try_join_all((0..100).map(|_| engine.start("test/own", ()).into_future())).await.unwrap();
    world.until(1000).await;
    let mut approving = own();
    approving.labels = vec![("stage".to_owned(), "approve".to_owned())];
    let id = interrupted(&world, engine, Command::cancel(), approving.clone()).await;
    let engine = world.open(&[]).await;
    let moved_on = finished(&engine, Command::skip(), approving).await.done;
    engine.operations().wait(&id).await.unwrap();
    world.until(world.now() + 1000).await;
    assert!(moved_on > 0);
    assert_eq!(counted(&engine, own(), GroupBy::Task).await, format!(r#"{{"ship": {moved_on}}}"#));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_of_one_version_spares_an_instance_that_is_migrated_before_its_turn() {
    let world = World::new();
    let engine = world.open(&["persistence.time_to_unload=0s"]).await;
    let last = waiting(&world, &engine, 0, 900).await.pop().unwrap();
    release(&engine, "1.1.0", TASKS).await;
    let id = engine.operations().start(Command::cancel(), of_version("1.0.0")).await.unwrap().id;
    while world.count("ps_operations WHERE revision > 0") == 0 {
        tokio::task::yield_now().await;
    }
    engine.apply(last, Command::migrate()).await.unwrap();
    let operation = engine.operations().wait(&id).await.unwrap();
    assert_eq!((operation.done, operation.skipped), (899, 1));
    assert_eq!(engine.instance(last).await.unwrap().status, Status::Waiting);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_of_the_suspended_spares_an_instance_that_is_resumed_before_its_turn() {
    let world = World::new();
    let engine = world.open(&["persistence.time_to_unload=0s"]).await;
    let last = waiting(&world, &engine, 0, 900).await.pop().unwrap();
    finished(&engine, Command::suspend(), own()).await;
    let mut suspended = own();
    suspended.status = Some(Status::Suspended);
    let id = engine.operations().start(Command::cancel(), suspended).await.unwrap().id;
    while world.count("ps_operations WHERE revision > 0 AND finished_at IS NULL") == 0 {
        tokio::task::yield_now().await;
    }
    engine.resume(last).await.unwrap();
    let operation = engine.operations().wait(&id).await.unwrap();
    assert_eq!((operation.done, operation.skipped), (899, 1));
    assert_eq!(engine.instance(last).await.unwrap().status, Status::Waiting);
}

const KID: &str = "{ run: { workflow: { namespace: test, name: kid, input: '${ . }' } } }";

/// Starts a parent and then so many other instances, before the parent starts its child.
async fn family(world: &World, engine: &Engine, tasks: &str, between: usize) -> InstanceId {
    let parent =
        begin(engine, &flow("own", &format!("- pause: {{ wait: PT1S }}\n{tasks}")), json!({ "is_bad": true })).await;
    engine.deploy(&flow("other", "- it: { wait: P1D }")).await.unwrap();
    try_join_all((0..between).map(|_| engine.start("test/other", json!({})).into_future())).await.unwrap();
    world.until(world.now() + 2000).await;
    parent.id()
}

#[tokio::test(start_paused = true)]
async fn a_cancel_of_a_whole_family_raises_no_error_that_the_parent_could_catch() {
    for between in [0, 1000] {
        let world = World::new();
        let engine = world.open(&[]).await;
        engine.deploy(&flow("kid", "- it: { wait: P1D }")).await.unwrap();
        let detached = KID.replace("run: {", "run: { await: false,");
        let guard = format!("{{ try: [ kid: {KID} ], catch: {{ do: [ other: {} ] }} }}", work("fallback", 1));
        family(&world, &engine, &format!("- detached: {detached}\n- guard: {guard}"), between).await;

        let cancel = finished(&engine, Command::cancel(), Query::default()).await;

        world.until(world.now() + 1000).await;
        assert_eq!((cancel.done, cancel.skipped, world.names()), (between as u64 + 3, 0, vec![]));
        assert_eq!(world.count("ps_instances WHERE status <> 4"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_with_new_input_does_the_work_of_a_faulted_family_once() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let check = "{ if: .is_bad, raise: { error: { type: 'urn:bad', status: 400 } } }";
    engine.deploy(&flow("kid", &format!("- check: {check}\n- it: {}", work("ship", 1)))).await.unwrap();
    let parent = family(&world, &engine, &format!("- kid: {KID}"), 0).await;
    let mut faulted = Query::default();
    faulted.status = Some(Status::Faulted);

    let retry = finished(&engine, Command::retry().input(json!({})), faulted).await;

    output(engine.handle(parent)).await;
    world.until(world.now() + 1000).await;
    assert_eq!((retry.done, retry.skipped, world.names()), (1, 1, vec!["ship".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_is_not_left_to_a_parent_that_is_cleaning_up_already() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.deploy(&flow("kid", "- it: { wait: P1D }")).await.unwrap();
    let guard = format!(
        "metadata: {{ penstock: {{ catchCancel: true }} }}, try: [ nap: {{ wait: P1D }} ], catch: {{ do: [ kid: {KID} ] }}"
    );
    engine.cancel(family(&world, &engine, &format!("- guard: {{ {guard} }}"), 0).await).await.unwrap();
    world.until(world.now() + 1000).await;

    finished(&engine, Command::cancel(), Query::default()).await;

    world.until(world.now() + 1000).await;
    assert_eq!(world.count("ps_instances WHERE flow = 'test/kid' AND status = 4"), 1);
}
