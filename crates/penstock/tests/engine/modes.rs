//! Foreground and quick runs.

use penstock::Priority::{High, Low};
use penstock::{Error, Query, Status};
use serde_json::json;

use crate::rig::*;

async fn stored(engine: &penstock::Engine) -> usize {
    engine.instances(Query::default()).await.unwrap().items.len()
}

#[tokio::test(start_paused = true)]
async fn a_foreground_run_is_not_delayed_by_a_flood() {
    let world = World::new();
    let engine = world.open(&workers(2)).await;
    flood(&engine, High, 500, 60_000).await;
    world.until(1000).await;
    output(blip(&engine, "caller", 5).priority(Low).foreground().await.unwrap()).await;
    assert_eq!((world.times("caller"), world.now()), (vec![1000], 1005));
}

#[tokio::test(start_paused = true)]
async fn with_no_worker_free_a_foreground_start_is_refused_and_nothing_is_stored() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    blip(&engine, "background", 100).await.unwrap();
    let first = blip(&engine, "first", 100).foreground().key("first").await.unwrap();
    let refused = blip(&engine, "second", 1).foreground().key("second").await;
    assert!(matches!(refused, Err(Error::Busy(_))), "{refused:?}");
    assert_eq!(stored(&engine).await, 2);
    let repeated = blip(&engine, "first", 100).foreground().key("first").await.unwrap();
    assert_eq!((repeated.id(), repeated.is_new()), (first.id(), false));
    output(first).await;
    output(blip(&engine, "second", 1).foreground().key("second").await.unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_wait_a_foreground_run_continues_in_the_background() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    blip(&engine, "block", 1000).await.unwrap();
    output(napper(&engine, "caller", 100).foreground().await.unwrap()).await;
    assert_eq!(world.times("caller"), [1000]);
}

#[tokio::test(start_paused = true)]
async fn a_quick_run_stores_nothing() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    for start in [blip(&engine, "a", 5).quick(), blip(&engine, "b", 5).quick().foreground()] {
        let mut handle = start.await.unwrap();
        assert_eq!(handle.wait().await.unwrap().status, Status::Completed);
        assert!(matches!(engine.instance(handle.id()).await, Err(Error::InstanceNotFound(_))));
        assert_eq!(output(handle).await, json!(0));
    }
    engine.deploy(&flow("bad", "- no: { raise: { error: { type: 'https://test/no', status: 418 } } }")).await.unwrap();
    let faulted = engine.start("test/bad", ()).quick().await.unwrap().output::<()>().await;
    assert!(matches!(faulted, Err(Error::Faulted(fault)) if fault.status == 418));
    assert_eq!(stored(&engine).await, 0);
}

#[tokio::test(start_paused = true)]
async fn the_queue_of_quick_runs_is_bounded() {
    let world = World::new();
    let engine = world.open(&with(workers(1), &["queue.max_quick=3"])).await;
    for _ in 0..3 {
        blip(&engine, "quick", 100).quick().await.unwrap();
    }
    assert!(matches!(blip(&engine, "over", 1).quick().await, Err(Error::Busy(_))));
    world.until(150).await;
    output(blip(&engine, "quick", 1).quick().await.unwrap()).await;
    assert_eq!(world.times("quick"), [0, 100, 200, 300]);
}

#[tokio::test(start_paused = true)]
async fn a_quick_run_is_never_paused() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let tasks =
        "- all: { for: { in: '[range(20)]' }, do: [ { step: { call: work, with: { name: q, step: 0, ms: 20 } } } ] }";
    engine.deploy(&flow("long", tasks)).await.unwrap();
    engine.start("test/long", ()).priority(Low).quick().await.unwrap();
    output(blip(&engine, "urgent", 1).priority(High).await.unwrap()).await;
    assert_eq!(world.times("urgent"), [400]);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_quick_is_refused_with_the_reason() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let waits = job(&engine, "a", 1, 1).quick().await.unwrap_err().to_string();
    assert!(waits.contains("task `nap`"), "{waits}");
    assert!(blip(&engine, "a", 1).quick().key("k").await.unwrap_err().to_string().contains("key"));
    assert!(world.names().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_quick_run_is_counted_and_can_be_cancelled() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let stuck = blip(&engine, "stuck", 3_600_000).quick().await.unwrap();
    assert_eq!(engine.queue().await.unwrap().levels[1].running, 1);
    engine.force_cancel(stuck.id()).await.unwrap();
    assert!(matches!(stuck.output::<()>().await, Err(Error::Cancelled)));
}
