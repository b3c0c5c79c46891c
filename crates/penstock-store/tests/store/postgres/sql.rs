//! A flow's SQL in PostgreSQL's own dialect.

use std::time::Duration;

use penstock_testing::needs;
use serde_json::{Value, json};

use super::fresh;
use crate::support::*;

const LONG: Duration = Duration::from_secs(600);

#[needs(postgres)]
#[tokio::test]
async fn a_flow_s_sql_cannot_touch_the_engine_however_indirectly() {
    let (database, store) = fresh().await;
    database.sql("CREATE VIEW spy AS SELECT hash FROM ps_tokens");
    let mut transaction = store.begin(LONG).await.unwrap();
    for query in [
        "select count(*) from penstock.ps_instances",
        "delete from Penstock.PS_Tokens",
        "drop table penstock.ps_queue",
        "drop index penstock.ps_queue_in_order",
        "drop function penstock.ps_clock",
        "alter schema penstock rename to other",
        "create table penstock.mine (n int)",
        "create table audit (id uuid references penstock.ps_instances (id))",
        "select * from spy",
        "do $$ begin delete from penstock.ps_hosts; end $$",
        "set search_path = penstock",
    ] {
        let refused = transaction.execute(query.into(), vec![]).await;
        assert!(matches!(&refused, Err(SqlError::Statement(it)) if it.contains("not allowed")), "{query}: {refused:?}");
    }
    // The role is named as the schema, which is then first on its path.
    transaction.execute("create table mine (n int)".into(), vec![]).await.unwrap();
    transaction.commit(Group::default()).await.unwrap();
    assert_eq!(database.count("public.mine"), 0);
}

#[needs(postgres)]
#[tokio::test]
async fn parameters_take_the_types_of_the_query_and_rows_come_as_json() {
    let (database, store) = fresh().await;
    database.sql("CREATE TYPE mood AS ENUM ('glad')");
    let mut transaction = store.begin(LONG).await.unwrap();
    let text = |text: &str| Param::Text(text.to_owned());
    let array = Param::Array { json: String::new(), items: vec![text("a\"\\,"), Param::Null] };
    for (kind, param, expected) in [
        ("smallint", 7.into(), json!(7)),
        ("bigint", i64::MAX.into(), json!(i64::MAX)),
        ("numeric", text("12.50"), json!(12.5)),
        ("bool", Param::Bool(true), json!(true)),
        ("text", text("'); -- é"), json!("'); -- é")),
        ("text", Param::Null, json!(null)),
        ("date", text("2030-01-31"), json!("2030-01-31")),
        ("jsonb", Param::Json(r#"{"k":[1]}"#.to_owned()), json!({ "k": [1] })),
        ("text[]", array, json!(["a\"\\,", null])),
        ("bytea", text("ab"), json!("YWI=")),
        ("mood", text("glad"), json!("glad")),
    ] {
        let output =
            transaction.execute(format!("select $1::{kind} as it from generate_series(1, 1001)"), vec![param]).await;
        let output: Value = serde_json::from_str(&output.unwrap()).unwrap();
        assert_eq!(output, json!({ "rows": vec![json!({ "it": expected }); 1001], "affected": 0 }), "{kind}");
    }
    for (query, params, cause) in [
        ("select $1::text", vec![text("a\0")], "0x00"),
        ("select $1::int", vec![text("many")], "invalid input"),
        ("select $1::int", vec![], "`params` has 0"),
        ("selct 1", vec![], "cannot begin with `selct`"),
        ("select repeat('x', 1000000) from generate_series(1, 70)", vec![], "64 MiB"),
    ] {
        let refused = transaction.execute(query.into(), params).await;
        assert!(matches!(&refused, Err(SqlError::Statement(it)) if it.contains(cause)), "{query}: {refused:?}");
    }
}

#[needs(postgres)]
#[tokio::test]
async fn of_two_transactions_that_deadlock_one_may_run_again() {
    let (database, store) = fresh().await;
    database.sql("CREATE TABLE ledger AS SELECT generate_series(1, 2) AS n");
    let (mut a, mut b) = (store.begin(LONG).await.unwrap(), store.begin(LONG).await.unwrap());
    let lock = |row: u8| format!("select from ledger where n = {row} for update");
    tokio::try_join!(a.execute(lock(1), vec![]), b.execute(lock(2), vec![])).unwrap();
    let outcomes: [_; 2] = tokio::join!(a.execute(lock(2), vec![]), b.execute(lock(1), vec![])).into();
    assert!(matches!(outcomes, [Ok(_), Err(SqlError::Interrupted(_))] | [Err(SqlError::Interrupted(_)), Ok(_)]));
}
