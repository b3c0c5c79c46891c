//! How long instances and events are kept, and with them their keys.

use penstock::{Error, Event, Status};
use serde_json::json;

use crate::rig::*;

const SLOW_LEASE: &str = "persistence.lock_renewal_period=1h";

#[tokio::test(start_paused = true)]
async fn each_kind_is_kept_for_its_own_time_and_a_key_for_as_long_as_its_instance() {
    let world = World::new();
    let engine = world
        .open(&["persistence.retain=1m", "persistence.retain_faulted=2m", "persistence.retain_events=3m", SLOW_LEASE])
        .await;
    output(blip(&engine, "first", 1).key("k").await.unwrap()).await;
    begin(&engine, &flow("own", "- it: { set: '${ error }' }"), json!({})).await;
    napper(&engine, "alive", 3_600_000).await.unwrap();
    let event = Event::new("a", ());
    engine.publish(event.clone()).await.unwrap();
    assert!(matches!(blip(&engine, "other", 1).key("k").await, Err(Error::KeyConflict(_))));
    for (seconds, instances, events) in [(59, 3, 1), (66, 2, 1), (126, 1, 1), (186, 1, 0)] {
        world.until(seconds * 1000).await;
        assert_eq!((world.count("ps_instances"), world.count("ps_events")), (instances, events), "at {seconds}s");
    }
    assert_eq!((world.count("ps_inputs"), world.count("ps_checkpoints"), world.count("ps_history")), (1, 1, 1));
    assert!(blip(&engine, "other", 1).key("k").await.unwrap().is_new() && engine.publish(event).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn forever_keeps_what_the_default_does_not() {
    for (retain, left) in [("persistence.retain=forever", 1), ("persistence.encoding=zstd", 0)] {
        let world = World::new();
        let engine = world.open(&[retain, SLOW_LEASE, "persistence.detection_period=12h"]).await;
        output(blip(&engine, "a", 1).await.unwrap()).await;
        world.until(8 * 86_400_000).await;
        assert_eq!(world.count("ps_instances"), left);
    }
}

#[tokio::test(start_paused = true)]
async fn the_space_of_purged_instances_is_used_again() {
    let world = World::new();
    let engine = world.open(&["persistence.retain=1s"]).await;
    let mut pages = Vec::new();
    for _ in 0..3 {
        let starts = (0..200).map(|_| blip(&engine, &"x".repeat(3000), 1).into_future());
        futures_util::future::try_join_all(starts).await.unwrap();
        world.until(world.now() + 10_000).await;
        assert_eq!(world.count("ps_instances"), 0);
        world.sql(either("", "VACUUM (TRUNCATE false)"));
        let sql =
            either("SELECT page_count FROM pragma_page_count", "SELECT pg_database_size(current_database()) / 8192");
        pages.push(world.value(sql).parse::<u64>().unwrap());
    }
    assert!(pages[0] > 200 && pages[2] < pages[0] * 11 / 10, "{pages:?}");
}

#[tokio::test(start_paused = true)]
async fn deleting_on_completion_still_answers_those_who_wait_and_frees_the_key() {
    for (setting, own) in
        [("persistence.on_completion=delete", ""), ("persistence.on_completion=keep", "onCompletion: delete")]
    {
        let world = World::new();
        let engine = world.open(&[setting]).await;
        engine.deploy(&flow_with(own, "- nap: { wait: PT1S }\n- it: { set: '${ . + 1 }' }")).await.unwrap();
        let mut handle = engine.start("test/own", 1).key("k").await.unwrap();
        let (id, other) = (handle.id(), engine.handle(handle.id()));
        let (ended, result) = tokio::join!(handle.wait(), output(other));
        assert_eq!((ended.unwrap().output.unwrap().as_str(), result), ("2", json!(2)));
        assert!(matches!(engine.instance(id).await, Err(Error::InstanceNotFound(_))));
        let mut faulted = engine.start("test/own", "text").key("k").await.unwrap();
        faulted.wait().await.unwrap();
        assert_eq!(look(&engine, faulted.id()).await.status, Status::Faulted);
    }
}
