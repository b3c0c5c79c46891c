//! `transaction` and `call: sql`.

use penstock::Engine;
use serde_json::{Value, json};

use crate::rig::*;

const BLOCK: &str = "metadata: { penstock: { transaction: true } }";

fn sql(query: &str) -> String {
    format!("{{ call: sql, with: {{ query: \"{query}\" }} }}")
}

fn insert(number: u64) -> String {
    format!("i{number}: {}", sql(&format!("insert into ledger values ({number})")))
}

async fn ledger(settings: &[&str]) -> (World, Engine) {
    let world = World::new();
    let engine = world.open(settings).await;
    world.sql(either("CREATE TABLE ledger (n UNIQUE)", "CREATE TABLE ledger (n text UNIQUE)"));
    (world, engine)
}

fn rows(world: &World) -> String {
    world.value("SELECT coalesce(string_agg(n, ''), '') FROM ledger")
}

/// The output of a task, or its error.
async fn attempt(engine: &Engine, task: &str, input: Value) -> Value {
    let tasks = format!("- guard: {{ try: [ it: {task} ], catch: {{ do: [ tell: {{ set: '${{ $error }}' }} ] }} }}");
    output(begin(engine, &flow("own", &tasks), input).await).await
}

#[tokio::test(start_paused = true)]
async fn parameters_are_bound_by_their_numbers_and_never_spliced() {
    let (world, engine) = ledger(&[]).await;
    let text = "'); drop table ledger; --";
    let task = "{ call: sql, with: { query: 'insert into ledger values ($2) returning n, cast($1 as bigint) as a, $3 as b, $4 as c', params: '${ . }' } }";
    let returned = json!({ "rows": [{ "n": text, "a": i64::MAX, "b": "{\"k\":1}", "c": null }], "affected": 1 });
    assert_eq!(attempt(&engine, task, json!([i64::MAX, text, { "k": 1 }, null])).await, returned);
    assert_eq!(rows(&world), text);
    for (params, cause) in [
        (json!([1]), "`params` has 1"),
        (json!([1, 2, 3, 4, 5]), "uses 4"),
        (json!([u64::MAX, 2, 3, 4]), either("too large", "out of range")),
    ] {
        assert!(attempt(&engine, task, params).await["detail"].as_str().unwrap().contains(cause), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_rolls_the_block_back_unless_it_is_caught_inside() {
    let (world, engine) = ledger(&[]).await;
    let clash = format!("clash: {}", sql(&format!("insert {} into ledger values (9), (1)", either("or fail", ""))));
    let error = attempt(&engine, &format!("{{ {BLOCK}, do: [ {}, {clash} ] }}", insert(1)), json!({})).await;
    assert_eq!((&error["instance"], rows(&world)), (&json!("/do/0/guard/try/0/it/do/1/clash"), String::new()));
    attempt(&engine, &format!("{{ {BLOCK}, do: [ {} ], output: {{ as: error }} }}", insert(1)), json!({})).await;
    assert_eq!(rows(&world), "");
    attempt(
        &engine,
        &format!("{{ {BLOCK}, do: [ {}, t: {{ try: [ {clash} ], catch: {{}} }}, {} ] }}", insert(1), insert(2)),
        json!({}),
    )
    .await;
    assert_eq!(rows(&world), "12");
}

#[tokio::test(start_paused = true)]
async fn what_ends_the_transaction_fails_the_whole_block_past_any_try_inside() {
    let (world, engine) = ledger(&["persistence.transaction_timeout=300ms"]).await;
    let endless = sql("with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n");
    let rolls_back = either(Some((sql("insert or rollback into ledger values (1)"), 500)), None);
    for (fatal, status) in [(endless, 408), ("{ set: {}, then: fatal }".into(), 408)].into_iter().chain(rolls_back) {
        let block = format!(
            "{{ {BLOCK}, do: [ {}, t: {{ try: [ fatal: {fatal} ], catch: {{}} }}, {} ] }}",
            insert(1),
            insert(2)
        );
        let error = attempt(&engine, &block, json!({})).await;
        assert_eq!(
            (&error["status"], &error["instance"], rows(&world)),
            (&json!(status), &json!("/do/0/guard/try/0/it"), String::new())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_fails_faults_the_block_and_the_instance_is_still_saved_whole() {
    let (world, engine) = ledger(&["persistence.scenario=long-idle"]).await;
    world.sql("CREATE TABLE child (n text REFERENCES ledger (n) DEFERRABLE INITIALLY DEFERRED)");
    let orphan = format!(
        "{{ {BLOCK}, do: [ a: {}, b: {{ set: '${{ \"y\" * 9000 }}' }} ] }}",
        sql("insert into child values (1)")
    );
    let tasks = format!(
        "- make: {{ set: '${{ \"x\" * 9000 }}' }}\n- save: {{ call: persist }}\n- guard: {{ try: [ it: {orphan} ], catch: {{}} }}\n- nap: {{ wait: PT1S }}"
    );
    assert_eq!(output(begin(&engine, &flow("own", &tasks), json!({})).await).await, json!("x".repeat(9000)));
    assert_eq!(world.count("child"), 0);
}

#[tokio::test(start_paused = true)]
async fn the_engine_s_tables_cannot_be_reached_by_a_trick() {
    let (_world, engine) = ledger(&[]).await;
    let trigger = sql("create trigger spy after insert on ledger begin delete from ps_hosts; end");
    let on_postgres = vec![sql("select * from penstock.ps_tokens"), sql("set synchronous_commit = off")];
    let on_sqlite = vec![
        format!("{{ {BLOCK}, do: [ a: {trigger}, {} ] }}", insert(1)),
        format!(
            "{{ {BLOCK}, do: [ a: {}, b: {} ] }}",
            sql("create view v as select hash from ps_tokens"),
            sql("select * from v")
        ),
        sql("create temp table t (n)"),
        sql("pragma synchronous = off"),
        sql("attach ':memory:' as other"),
        sql("delete from sqlite_sequence"),
    ];
    for task in either(on_sqlite, on_postgres) {
        let error = attempt(&engine, &task, json!({})).await;
        assert!(error["detail"].as_str().is_some_and(|detail| detail.contains("not allowed")), "{task}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn blocks_in_branches_take_turns_while_their_siblings_stand_still() {
    let (world, engine) = ledger(&[]).await;
    let block = |from| format!("b{from}: {{ {BLOCK}, do: [ {}, {} ] }}", insert(from), insert(from + 1));
    let branches = format!("{}, slow: {}, {}, {}", block(1), work("slow", 100), insert(3), block(4));
    attempt(&engine, &format!("{{ fork: {{ branches: [ {branches} ] }} }}"), json!({})).await;
    assert_eq!((rows(&world), world.names().len()), ("12345".into(), 1));
    attempt(&engine, &format!("{{ fork: {{ compete: true, branches: [ {}, {} ] }} }}", block(6), block(8)), json!({}))
        .await;
    assert_eq!(rows(&world), "1234567");
}

#[tokio::test(start_paused = true)]
async fn a_block_is_not_repeated_after_a_crash_even_under_manual_and_is_after_a_retry() {
    let (world, engine) = ledger(&["persistence.checkpoint=manual"]).await;
    let tasks = format!(
        "  [ t: {{ {BLOCK}, do: [ {} ] }}, slow: {}, u: {{ {BLOCK}, do: [ {}, late: {} ] }} ]",
        insert(1),
        work("slow", 100),
        insert(2),
        sql("select * from late")
    );
    let id = begin(&engine, &flow("own", &tasks), json!({})).await.id();
    world.until(50).await;
    crash(engine).await;
    let engine = world.open(&[]).await;
    assert!(
        engine
            .handle(id)
            .wait()
            .await
            .unwrap()
            .error
            .unwrap()
            .detail
            .unwrap()
            .contains(either("no such table: late", "\"late\" does not exist"))
    );
    world.sql("CREATE TABLE late (n text)");
    engine.retry(id).await.unwrap();
    output(engine.handle(id)).await;
    assert_eq!(rows(&world), "12");
}

#[tokio::test(start_paused = true)]
async fn what_a_block_exported_is_rolled_back_with_its_rows() {
    let (_world, engine) = ledger(&[]).await;
    for (last, context) in [(sql("select 1 a, 2 a"), json!({})), (sql("select 1"), json!("booked"))] {
        let block = format!("{{ {BLOCK}, do: [ a: {{ set: {{}}, export: {{ as: '\"booked\"' }} }}, b: {last} ] }}");
        let tasks = format!("- guard: {{ try: [ it: {block} ], catch: {{}}, output: {{ as: $context }} }}");
        assert_eq!(output(begin(&engine, &flow("own", &tasks), json!({})).await).await, context);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_only_looks_like_a_conflict_is_raised_in_the_end() {
    let (_world, engine) = ledger(&[]).await;
    let raise = sql(either("select stale", "do $$ begin raise 'stale' using errcode = '40001'; end $$"));
    for task in [format!("{{ {BLOCK}, do: [ it: {raise} ] }}"), raise] {
        assert!(attempt(&engine, &task, json!({})).await["detail"].as_str().unwrap().contains("stale"), "{task}");
    }
}
