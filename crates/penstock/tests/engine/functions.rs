//! Rust functions as actions.

use std::collections::HashMap;

use penstock::{BoxError, Error, Fault};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rig::*;

#[derive(Deserialize)]
struct Account {
    id: u64,
}

async fn call(world: &World, task: &str) -> Value {
    let engine = world
        .builder(&[])
        .function("next", |account: Account, _| async move { Ok(account.id + 1) })
        .function("explode", |_: Value, _| async { panic!("boom") as Result<(), BoxError> })
        .function("refuse", |_: Value, _| async { Err::<(), _>(Fault::new("https://test/declined", 402).into()) })
        .function("odd", |_: Value, _| async { Ok(HashMap::from([((1, 2), 3)])) });
    let engine = engine.open().await.unwrap();
    let tasks = format!(
        "- guard: {{ try: [ {{ it: {task} }} ], catch: {{ do: [ {{ tell: {{ set: '${{ $error }}' }} }} ] }} }}"
    );
    engine.replace(&flow("call", &tasks)).await.unwrap();
    let result = output(engine.start("test/call", json!({ "id": u64::MAX - 1 })).await.unwrap()).await;
    engine.shutdown().await;
    result
}

#[tokio::test(start_paused = true)]
async fn arguments_and_results_are_typed_and_keep_64_bits() {
    let world = World::new();
    assert_eq!(call(&world, "{ call: next, with: { id: '${ .id }' } }").await, json!(u64::MAX));
    let unfit = call(&world, "{ call: next, with: { id: seven } }").await;
    assert_eq!(unfit["status"], 400);
    assert!(unfit["detail"].as_str().unwrap().contains("id: invalid type"), "{unfit}");
}

#[tokio::test(start_paused = true)]
async fn whatever_goes_wrong_in_a_function_faults_only_its_task() {
    let world = World::new();
    let panicked = call(&world, "{ call: explode }").await;
    assert_eq!(
        (&panicked["detail"], &panicked["instance"]),
        (&json!("the action panicked: boom"), &json!("/do/0/guard/try/0/it"))
    );
    assert_eq!(call(&world, "{ call: refuse }").await["type"], "https://test/declined");
    assert!(call(&world, "{ call: odd }").await["detail"].as_str().unwrap().contains("`odd` cannot be serialised"));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_drops_the_function() {
    let world = World::new();
    let slow = "{ call: work, with: { name: slow, step: 0, ms: 60000 }, timeout: { after: PT2S } }";
    assert_eq!(call(&world, slow).await["status"], 408);
    assert_eq!((world.now(), world.log.lock().running), (2000, 0));
}

#[tokio::test(start_paused = true)]
async fn an_output_of_another_type_is_an_error_and_a_built_in_name_is_refused() {
    let world = World::new();
    let engine = world.open(&[]).await;
    assert!(matches!(blip(&engine, "a", 1).await.unwrap().output::<String>().await, Err(Error::WrongType(_))));
    let shadowing = world.bare(&[]).function("http", |_: Value, _| async { Ok(()) }).open().await;
    assert!(matches!(shadowing, Err(Error::InvalidRequest(_))));
}

#[tokio::test(start_paused = true)]
async fn an_endless_loop_of_functions_that_never_wait_lets_others_run() {
    let world = World::new();
    let engine = world.builder(&[]).function("same", |it: Value, _| async { Ok(it) }).open().await.unwrap();
    let spin = flow_with("checkpoint: manual", "- again: { call: same, then: again }");
    let spinning = begin(&engine, &spin, json!({})).await.id();
    engine.cancel(spinning).await.unwrap();
    assert_eq!(engine.handle(spinning).wait().await.unwrap().status, penstock::Status::Cancelled);
}
