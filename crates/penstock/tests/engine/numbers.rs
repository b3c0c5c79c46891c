//! Long numbers on their way through a store, a child, an event, a Rust function and SQL.

use std::time::Duration;

use penstock::{Engine, Error, Handle};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::rig::*;

/// Two ids with the same nearest double.
const A: &str = "20261229101500123401";
const B: &str = "20261229101500123402";
const DATA: &str = r#"{"id":20261229101500123401,"price":19.90,"rate":0.12345678901234567890123,"one":1.0}"#;

fn raw(json: &str) -> Box<RawValue> {
    RawValue::from_string(json.to_owned()).unwrap()
}

async fn text(handle: Handle) -> String {
    handle.output::<Box<RawValue>>().await.unwrap().get().to_owned()
}

/// The output of a task, or its error's detail.
async fn attempt(engine: &Engine, task: &str, input: &str) -> String {
    let tasks =
        format!("- guard: {{ try: [ it: {task} ], catch: {{ do: [ tell: {{ set: '${{ $error.detail }}' }} ] }} }}");
    engine.replace(&flow("own", &tasks)).await.unwrap();
    text(engine.start("test/own", raw(input)).await.unwrap()).await
}

async fn sql(engine: &Engine, query: &str, params: &str) -> String {
    let task =
        format!("{{ call: sql, with: {{ query: '{query}', params: '${{ . }}' }}, output: {{ as: '.rows[0]' }} }}");
    attempt(engine, &task, params).await
}

#[tokio::test(start_paused = true)]
async fn digits_survive_a_child_and_a_restart() {
    let world = World::new();
    let engine = world.open(&[]).await;
    engine.replace(&flow("child", "- copy: { set: { data: '${ . }' } }\n- nap: { wait: PT1H }")).await.unwrap();
    let call = "- it: { run: { workflow: { namespace: test, name: child, version: latest, input: '${ . }' } } }";
    engine.replace(&flow("parent", call)).await.unwrap();
    engine.start("test/parent", raw(DATA)).key("k").await.unwrap();
    tokio::time::sleep(Duration::from_secs(60)).await;
    engine.shutdown().await;

    let engine = world.open(&[]).await;
    let other = engine.start("test/parent", raw(&DATA.replace(A, B))).key("k").await;
    assert!(matches!(other, Err(Error::KeyConflict(_))));
    let same = engine.start("test/parent", raw(&DATA.replace("19.90", "19.9"))).key("k").await.unwrap();
    assert_eq!(text(same).await, format!(r#"{{"data":{DATA}}}"#));
}

#[tokio::test(start_paused = true)]
async fn an_event_wakes_only_the_instance_with_its_id() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let listen = "- it: { listen: { to: { one: { with: { type: done }, correlate: { id: { from: .data, expect: '${ . }' } } } } } }";
    engine.replace(&flow("job", listen)).await.unwrap();
    engine.replace(&flow("tell", "- it: { emit: { event: { with: { type: done, data: '${ . }' } } } }")).await.unwrap();
    let a = engine.start("test/job", raw(A)).await.unwrap();
    let b = engine.start("test/job", raw(B)).await.unwrap();
    for (id, waiting) in [(B, b), (A, a)] {
        text(engine.start("test/tell", raw(id)).await.unwrap()).await;
        assert_eq!(text(waiting).await, format!("[{id}]"));
    }
}

#[derive(Serialize, Deserialize)]
struct Wide {
    unsigned: u128,
    signed: i128,
    count: u64,
    price: Box<RawValue>,
}

#[tokio::test(start_paused = true)]
async fn a_function_takes_and_gives_numbers_of_any_width() {
    let world = World::new();
    let builder = world.builder(&[]).function("wide", |wide: Wide, _| async { Ok(wide) });
    let engine = builder.function("raw", |data: Box<RawValue>, _| async { Ok(data) }).open().await.unwrap();
    let wide =
        |count: &str| format!(r#"{{"unsigned":{},"signed":{},"count":{count},"price":19.90}}"#, u128::MAX, i128::MIN);
    let with = "{ unsigned: '${ .unsigned }', signed: '${ .signed }', count: '${ .count }', price: '${ .price }' }";
    let call = format!("{{ call: wide, with: {with} }}");
    for count in ["30", "30.0", "3e1"] {
        assert_eq!(attempt(&engine, &call, &wide(count)).await, wide("30"));
    }
    assert!(attempt(&engine, &call, &wide("30.5")).await.contains("count: invalid type"));
    assert_eq!(attempt(&engine, "{ call: raw, with: { it: '${ . }' } }", DATA).await, format!(r#"{{"it":{DATA}}}"#));
}

#[tokio::test(start_paused = true)]
async fn sql_keeps_a_number_s_digits_or_refuses_it() {
    let world = World::new();
    let engine = world.open(&[]).await;
    world.sql("CREATE TABLE ledger (n numeric, whole bigint, doc json)");
    let insert = "insert into ledger (n) values ($1) returning n";
    assert_eq!(sql(&engine, insert, "[19.90]").await, either(r#"{"n":19.9}"#, r#"{"n":19.90}"#));
    for long in [A, "100000000000000000000", "0.12345678901234567890123"] {
        let (output, kept) = (sql(&engine, insert, &format!("[{long}]")).await, format!(r#"{{"n":{long}}}"#));
        assert!(output.contains(either("SQLite would round", &kept)), "{output}");
    }
    let whole = "insert into ledger (whole) values ($1) returning whole, cast(2 as double precision) as two";
    assert_eq!(sql(&engine, whole, "[9007199254740993.0]").await, r#"{"whole":9007199254740993,"two":2}"#);
    let document = sql(&engine, "insert into ledger (doc) values ($1) returning doc", &format!("[{DATA}]")).await;
    assert_eq!(document, format!(r#"{{"doc":{}}}"#, either(&*format!("{DATA:?}"), DATA)));
    if either(false, true) {
        let query = "select $1::jsonb as a, $2::numeric[] as b, $3::int[] as c";
        let expected = format!(r#"{{"a":[{A},1.50],"b":[{B},1.50],"c":[1,2]}}"#);
        assert_eq!(sql(&engine, query, &format!("[[{A},1.50],[{B},1.50],[1.0,2]]")).await, expected);
    }
}
