//! Reading a live instance's data.

use penstock::{Engine, InstanceId};
use serde_json::{Value, json};

use crate::rig::*;

/// The context, and each task's name, input and progress.
async fn read(engine: &Engine, id: InstanceId) -> Value {
    let state = engine.state(id).await.unwrap();
    let describe = |it: &penstock::TaskState| {
        json!([it.task.rsplit('/').next(), it.input, it.progress.map(|it| [it.done, it.total])])
    };
    json!([state.context, Vec::from_iter(state.tasks.iter().map(describe))])
}

#[tokio::test(start_paused = true)]
async fn another_host_reads_the_context_the_inputs_and_the_progress_without_waking_the_instance() {
    let world = World::new();
    let (engine, other) = (world.open(&["persistence.scenario=long-idle"]).await, world.open(&[]).await);
    let tasks = "
- rows:
    for: { in: .rows }
    do:
      - note: { set: { row: '${ $item }' }, export: { as: '{ last: .row }' } }
      - nap: { input: { from: .row }, wait: PT10S }";
    let mut handle = begin(&engine, &flow("import", tasks), json!({ "rows": ["a", "b", "c"] })).await;
    world.until(15_000).await;
    let revision = "SELECT revision FROM ps_checkpoints";
    let before = world.value(revision);

    let state = read(&other, handle.id()).await;

    let tasks = json!([["nap", "b", null], ["rows", { "rows": ["a", "b", "c"] }, [1, 3]]]);
    assert_eq!(state, json!([{ "last": "b" }, tasks]));
    world.until(16_000).await;
    assert_eq!(world.value(revision), before);
    handle.wait().await.unwrap();
    assert_eq!(read(&other, handle.id()).await, json!([null, []]));
}

#[tokio::test(start_paused = true)]
async fn a_large_context_is_read_whole_and_the_inputs_of_parallel_passes_are_bounded() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = "
- make: { set: { pad: '${ \"x\" * 1500000 }' }, export: { as: '{ rows: [range(5000)] }' } }
- rows:
    metadata: { penstock: { concurrency: 4 } }
    for: { in: '[range(1; 10)]' }
    do: [ nap: { wait: '${ \"PT\\($item * 10)S\" }' } ]";
    let handle = begin(&engine, &flow("import", tasks), json!({})).await;
    world.until(25_000).await;

    let state = engine.state(handle.id()).await.unwrap();

    assert_eq!(json!(state.context), json!({ "rows": Vec::from_iter(0..5000) }));
    assert_eq!(Vec::from_iter(state.tasks.iter().map(|it| it.input.is_some())), [true, true, false, false, false]);
    assert_eq!(state.tasks[4].progress, Some(penstock::Progress { done: 2, total: 9 }));
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_the_flow_has_copied_into_its_data_is_hidden() {
    let world = World::new();
    let builder = world.builder(&[]).secret("key", "sk-9fQ2xLm7Zp41").secret("pin", "48151623");
    let engine = builder.open().await.unwrap();
    let tasks = "
- copy:
    set: '${ { header: [\"Bearer \\($secrets.key)\"], ($secrets.key): 7, pin: ($secrets.pin | tonumber) } }'
    export: { as: . }
- nap: { wait: PT10S }
use: { secrets: [key, pin] }";
    let handle = begin(&engine, &flow("hush", tasks), json!({})).await;
    world.until(1000).await;

    let hidden = json!({ "header": ["Bearer ***"], "***": 7, "pin": "***" });
    assert_eq!(read(&engine, handle.id()).await, json!([hidden, [["nap", hidden, null]]]));
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_a_flow_gives_to_a_child_or_emits_is_hidden_where_those_are_shown() {
    let world = World::new();
    let engine = world.builder(&[]).secret("key", "zq-planted-secret").open().await.unwrap();
    engine
        .deploy(&flow("child", "- it: { set: { id: '${ $workflow.id }', size: '${ .key | length }' } }"))
        .await
        .unwrap();
    let data = "{ key: '${ $secrets.key }', n: 1.50 }";
    let tasks = format!(
        "- tell: {{ emit: {{ event: {{ with: {{ type: told, data: {data} }} }} }} }}
- give: {{ run: {{ workflow: {{ namespace: test, name: child, version: latest, input: {data} }} }} }}"
    );
    let parent = flow("parent", &tasks).replacen("do:", "use: { secrets: [key] }\ndo:", 1);
    let of_child = output(begin(&engine, &parent, json!({})).await).await;
    assert_eq!(of_child["size"], 17);
    let input = engine.input(of_child["id"].as_str().unwrap().parse().unwrap()).await.unwrap();
    assert_eq!(input.as_str(), r#"{"key":"***","n":1.50}"#);
    let events = engine.events().list(penstock::EventQuery::default()).await.unwrap().items;
    let told = events.iter().find(|event| event.kind == "told").unwrap();
    assert!(told.event.as_str().contains(r#"{"key":"***","n":1.50}"#));
}
