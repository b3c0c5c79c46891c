//! Suspending, resuming, cancelling, retrying and deleting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use penstock::{Error, Status};
use serde_json::{Value, json};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_suspended_instance_lets_its_action_end_and_resumes_after_it() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let handle = job(&engine, "job", 4, 100).await.unwrap();
    world.until(150).await;
    engine.suspend(handle.id()).await.unwrap();
    world.until(5000).await;
    let suspended = look(&engine, handle.id()).await;
    assert_eq!((suspended.status, suspended.host), (Status::Suspended, None));
    engine.resume(handle.id()).await.unwrap();
    assert_eq!(output(handle).await["done"], json!([0, 1, 2, 3]));
    assert_eq!(world.times("job"), [0, 100, 5000, 5100]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_keeps_its_time_through_a_suspension() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let handle = napper(&engine, "job", 5000).await.unwrap();
    engine.suspend(handle.id()).await.unwrap();
    assert_eq!(look(&engine, handle.id()).await.status, Status::Suspended);
    world.until(2000).await;
    engine.resume(handle.id()).await.unwrap();
    output(handle).await;
    assert_eq!(world.times("job"), [5000]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_needs_no_worker_and_reaches_an_instance_wherever_it_is() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let idle = napper(&engine, "idle", 60_000).await.unwrap();
    let running = job(&engine, "running", 5, 10_000).await.unwrap();
    let queued = blip(&engine, "queued", 1).await.unwrap();
    for handle in [idle, queued, running] {
        engine.cancel(handle.id()).await.unwrap();
        assert!(matches!(handle.output::<Value>().await, Err(Error::Cancelled)));
    }
    assert_eq!(world.now(), 10_000);
    world.until(100_000).await;
    assert_eq!(world.names(), ["running"]);
}

#[tokio::test(start_paused = true)]
async fn a_forced_cancel_drops_the_action_in_flight() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let id = blip(&engine, "stuck", 3_600_000).await.unwrap().id();
    world.until(10).await;
    engine.cancel(id).await.unwrap();
    assert_eq!((look(&engine, id).await.status, world.log.lock().running), (Status::Running, 1));
    engine.force_cancel(id).await.unwrap();
    assert_eq!((look(&engine, id).await.status, world.log.lock().running), (Status::Cancelled, 0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_continues_at_the_task_that_failed() {
    let (world, is_mended) = (World::new(), Arc::new(AtomicBool::new(false)));
    let mended = is_mended.clone();
    let fragile =
        move |_: Value, _| std::future::ready(if mended.load(Ordering::SeqCst) { Ok(7) } else { Err("down".into()) });
    let engine = world.builder(&[]).function("fragile", fragile).open().await.unwrap();
    let tasks = "- first: { call: work, with: { name: first, step: 0, ms: 1 } }\n- second: { call: fragile }";
    engine.deploy(&flow("two", tasks)).await.unwrap();
    let mut handle = engine.start("test/two", ()).await.unwrap();
    assert_eq!(handle.wait().await.unwrap().error.unwrap().instance.unwrap(), "/do/1/second");
    is_mended.store(true, Ordering::SeqCst);
    engine.retry(handle.id()).await.unwrap();
    let id = handle.id();
    assert_eq!((output(handle).await, world.names()), (json!(7), vec!["first".to_owned()]));
    let history = engine.history(id, None).await.unwrap().items;
    assert_eq!(history.iter().map(|entry| entry.status).collect::<Vec<_>>(), ["completed", "faulted", "completed"]);
}

#[tokio::test(start_paused = true)]
async fn a_command_that_does_not_apply_names_the_status() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let mut handle = blip(&engine, "a", 100).key("k").await.unwrap();
    let id = handle.id();
    assert!(matches!(engine.delete(id).await, Err(Error::WrongStatus(Status::Running))));
    assert!(matches!(engine.retry(id).await, Err(Error::WrongStatus(Status::Running))));
    handle.wait().await.unwrap();
    assert!(matches!(engine.cancel(id).await, Err(Error::WrongStatus(Status::Completed))));
    engine.delete(id).await.unwrap();
    assert!(matches!(engine.resume(id).await, Err(Error::InstanceNotFound(_))));
    assert!(blip(&engine, "other input", 1).key("k").await.unwrap().is_new());
}
