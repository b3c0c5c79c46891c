//! Undo where a call waits for a runner, or is on one.

use penstock::{Engine, Handle, Status};

use crate::rig::*;
use crate::runner::{Runner, pause, waiting};

async fn begun(world: &World) -> (Engine, Handle, Runner) {
    let engine = world.open(&[]).await;
    engine
        .deploy(&flow("own", "- it: { metadata: { penstock: { pool: main, undo: refund } }, call: charge }"))
        .await
        .unwrap();
    let handle = waiting(engine.start("test/own", ())).await;
    (engine, handle, Runner::new("a", 4).offering("main", &["charge", "refund"]))
}

#[tokio::test(start_paused = true)]
async fn a_cancel_drops_a_call_that_no_runner_has_had() {
    for idle_ms in [0, 60_000] {
        let world = World::new();
        let (engine, handle, mut runner) = begun(&world).await;
        pause(idle_ms).await;
        engine.cancel(handle.id()).await.unwrap();
        pause(1000).await;
        assert_eq!(look(&engine, handle.id()).await.status, Status::Cancelled);
        assert!(runner.sync(&engine).await.attempts.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_runner_has_had_is_run_to_its_end_and_undone_even_if_it_is_back_in_line() {
    let world = World::new();
    let (engine, mut handle, mut runner) = begun(&world).await;
    let first = runner.take(&engine).await;
    pause(60_000).await;
    engine.cancel(handle.id()).await.unwrap();
    pause(1000).await;
    let mut runner = Runner::new("b", 4).offering("main", &["charge", "refund"]);
    let again = runner.take(&engine).await;
    assert_eq!(again.idempotency_key, first.idempotency_key);
    let mut given = runner.complete(&again, 7).poll(&engine).await.attempts;
    while given.is_empty() {
        given = runner.poll(&engine).await.attempts;
    }
    assert_eq!(&*given[0].function, "refund");
    runner.complete(&given[0], 0).sync(&engine).await;
    assert_eq!(handle.wait().await.unwrap().status, Status::Cancelled);
}
