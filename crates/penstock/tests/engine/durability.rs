//! Crashes, shutdowns, leases and a store that fails.

use penstock::{Error, Status};
use serde_json::{Value, json};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn after_a_crash_only_the_action_in_flight_runs_again_and_with_its_key() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let handle = job(&engine, "job", 4, 100).await.unwrap();
    let id = handle.id();
    world.until(250).await;
    drop(engine);
    assert!(matches!(handle.output::<Value>().await, Err(Error::Closed)));
    assert_eq!(output(world.open(&[]).await.handle(id)).await["done"], json!([0, 1, 2, 3]));
    let keys: Vec<_> = world.calls("job").into_iter().map(|call| call.key).collect();
    assert_eq!(world.steps("job"), [0, 1, 2, 2, 3]);
    assert_eq!((&keys[2], keys.iter().collect::<std::collections::HashSet<_>>().len()), (&keys[3], 4));
}

#[tokio::test(start_paused = true)]
async fn a_branch_s_result_is_saved_while_its_sibling_is_still_in_flight() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let branch = |name, ms| format!("{{ {name}: {{ call: work, with: {{ name: {name}, step: {ms}, ms: {ms} }} }} }}");
    let tasks = format!("- both: {{ fork: {{ branches: [ {}, {} ] }} }}", branch("fast", 10), branch("slow", 1000));
    engine.deploy(&flow("forked", &tasks)).await.unwrap();
    let mut handle = engine.start("test/forked", ()).await.unwrap();
    world.until(500).await;
    drop(engine);
    handle.wait().await.unwrap_err();
    let engine = world.open(&[]).await;
    assert_eq!(output(engine.handle(handle.id())).await, json!([10, 1000]));
    assert_eq!((world.calls("fast").len(), world.calls("slow").len()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_starts_no_action_and_waits_for_those_in_flight_up_to_its_grace() {
    let world = World::new();
    let engine = world.open(&["shutdown_grace=5s"]).await;
    let (short, long) =
        (job(&engine, "short", 2, 1000).await.unwrap().id(), job(&engine, "long", 1, 8000).await.unwrap().id());
    world.until(100).await;
    engine.shutdown().await;
    assert_eq!((world.now(), world.names().len(), world.log.lock().running), (5100, 2, 0));
    for id in [short, long] {
        let left = look(&engine, id).await;
        assert_eq!((left.status, left.host), (Status::Pending, None));
    }
    assert!(matches!(blip(&engine, "late", 1).await, Err(Error::Closed)));
    let engine = world.open(&[]).await;
    output(engine.handle(short)).await;
    output(engine.handle(long)).await;
    assert_eq!((world.steps("short"), world.steps("long")), (vec![0, 1], vec![0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_timer_is_never_early_and_fires_after_downtime() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let (soon, late) =
        (napper(&engine, "soon", 5000).await.unwrap().id(), napper(&engine, "late", 60_000).await.unwrap().id());
    engine.shutdown().await;
    world.until(30_000).await;
    let engine = world.open(&[]).await;
    output(engine.handle(soon)).await;
    output(engine.handle(late)).await;
    assert_eq!((world.times("soon"), world.times("late")), (vec![30_000], vec![60_000]));
}

#[tokio::test(start_paused = true)]
async fn while_the_store_fails_no_action_starts_and_no_start_is_acknowledged() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let handle = job(&engine, "job", 3, 100).await.unwrap();
    world.until(50).await;
    let failing = either(
        "CREATE TRIGGER broken BEFORE UPDATE ON ps_checkpoints BEGIN SELECT RAISE(ABORT, 'disk full'); END;
         CREATE TRIGGER also_broken BEFORE INSERT ON ps_instances BEGIN SELECT RAISE(ABORT, 'disk full'); END",
        "CREATE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'disk full'; END $$;
         CREATE TRIGGER broken BEFORE UPDATE ON ps_checkpoints FOR EACH ROW EXECUTE FUNCTION broken();
         CREATE TRIGGER broken BEFORE INSERT ON ps_instances FOR EACH ROW EXECUTE FUNCTION broken()",
    );
    world.sql(failing);
    world.until(1000).await;
    let refused = blip(&engine, "refused", 1).await.unwrap_err();
    assert!(matches!(&refused, Error::Store(cause) if cause.to_string().contains("disk full")), "{refused}");
    assert_eq!(world.names(), ["job"]);
    assert!(engine.readiness().is_err());
    world.sql(either("DROP TRIGGER broken; DROP TRIGGER also_broken", "DROP FUNCTION broken CASCADE"));
    assert_eq!(output(handle).await["done"], json!([0, 1, 2]));
    assert_eq!(world.names(), ["job"; 3]);
    assert!(engine.readiness().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_host_that_lost_its_lease_drops_its_work_and_joins_again() {
    let world = World::new();
    let engine = world.open(&["persistence.lock_renewal_period=1s"]).await;
    let handle = job(&engine, "job", 2, 10_000).await.unwrap();
    world.until(50).await;
    let host = world.value("SELECT id FROM ps_hosts").parse().unwrap();
    engine.store().leave(host).await.unwrap();
    world.until(1500).await;
    assert_eq!((world.steps("job"), world.log.lock().running), (vec![0, 0], 1));
    assert_eq!(output(handle).await["done"], json!([0, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_snapshot_suspends_that_instance_alone_and_is_kept() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let (damaged, sound) =
        (napper(&engine, "damaged", 100).await.unwrap().id(), napper(&engine, "sound", 100).await.unwrap().id());
    engine.shutdown().await;
    let garbage = either("x'01c1'", r"'\x01c1'");
    world.sql(&format!("UPDATE ps_checkpoints SET snapshot = {garbage} WHERE instance = 1"));
    let engine = world.open(&[]).await;
    output(engine.handle(sound)).await;
    let damaged = look(&engine, damaged).await;
    assert_eq!(damaged.status, Status::Suspended);
    assert!(damaged.error.unwrap().detail.unwrap().contains("snapshot is damaged"));
    assert_eq!(world.count(&format!("ps_checkpoints WHERE snapshot = {garbage}")), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hosts_on_one_store_run_each_action_once_and_see_each_other_s_endings() {
    let world = World::new();
    let hosts = [world.open(&workers(2)).await, world.open(&workers(2)).await];
    let mut handles = Vec::new();
    for number in 0..60 {
        let id = job(&hosts[number % 2], &number.to_string(), 3, 1).await.unwrap().id();
        handles.push(hosts[(number + 1) % 2].handle(id));
    }
    futures_util::future::join_all(handles.into_iter().map(output)).await;
    (0..60).for_each(|number| assert_eq!(world.steps(&number.to_string()), [0, 1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_host_whose_store_went_back_in_time_goes_on_from_what_the_store_has() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let handle = job(&engine, "job", 2, 100).await.unwrap();
    world.until(50).await;
    world.sql("UPDATE ps_checkpoints SET revision = revision - 1");
    assert_eq!(output(handle).await["done"], json!([0, 1]));
    assert_eq!(world.steps("job"), [0, 0, 1]);
}
