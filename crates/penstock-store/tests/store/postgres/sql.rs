//! A flow's SQL in PostgreSQL's own dialect.

use std::time::Duration;

use penstock_store::PostgresOptions;
use penstock_testing::{Postgres, needs};
use serde_json::{Value, json};

use super::{fresh, options};
use crate::support::*;

const LONG: Duration = Duration::from_secs(600);

#[needs(postgres)]
#[tokio::test]
async fn a_flow_s_sql_cannot_touch_the_engine_however_indirectly() {
    let (database, store) = fresh().await;
    database.sql("CREATE VIEW spy AS SELECT hash FROM ps_tokens");
    let mut transaction = store.begin(LONG, Isolation::Serializable).await.unwrap();
    for query in [
        "select count(*) from penstock.ps_instances",
        "delete from Penstock.PS_Tokens",
        "drop table penstock.ps_queue",
        "drop table penstock.ps_transaction_lock",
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
    transaction.commit(Batch::default()).await.unwrap();
    assert_eq!(database.count("public.mine"), 0);
}

#[needs(postgres)]
#[tokio::test]
async fn parameters_take_the_types_of_the_query_and_rows_come_as_json() {
    let (database, store) = fresh().await;
    database.sql("CREATE TYPE mood AS ENUM ('glad')");
    let mut transaction = store.begin(LONG, Isolation::Serializable).await.unwrap();
    let text = |text: &str| Param::Text(text.to_owned());
    let array = Param::Array { json: String::new(), items: vec![text("a\"\\,"), Param::Null] };
    let row = |item| Param::Array { json: format!("[\"{item}\"]"), items: vec![text(item)] };
    let table = Param::Array { json: String::new(), items: vec![row("a"), row("b")] };
    for (kind, param, expected) in [
        ("text[]", table.clone(), json!([["a"], ["b"]])),
        ("jsonb[]", table, json!([["a"], ["b"]])),
        ("smallint", 7.into(), json!(7)),
        ("bigint", i64::MAX.into(), json!(i64::MAX)),
        ("numeric", text("12.50"), json!(12.5)),
        ("bool", Param::Bool(true), json!(true)),
        ("text", text("'); -- é"), json!("'); -- é")),
        ("text", Param::Null, json!(null)),
        ("date", text("2030-01-31"), json!("2030-01-31")),
        ("jsonb", Param::Json(r#"{"k":[1]}"#.to_owned()), json!({ "k": [1] })),
        ("text[]", array, json!(["a\"\\,", null])),
        ("jsonb", text("123"), json!("123")),
        ("json", text("say \"no\""), json!("say \"no\"")),
        ("jsonb[]", Param::Array { json: String::new(), items: vec![text("true"), 1.into()] }, json!(["true", 1])),
        ("bytea", text("\\x00ff"), json!("AP8=")),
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
        ("select $1::interval", vec![Param::Json(r#"{"days":30}"#.to_owned())], "of the type `interval`"),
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
    let (mut a, mut b) = (
        store.begin(LONG, Isolation::Serializable).await.unwrap(),
        store.begin(LONG, Isolation::Serializable).await.unwrap(),
    );
    let lock = |row: u8| format!("select from ledger where n = {row} for update");
    tokio::try_join!(a.execute(lock(1), vec![]), b.execute(lock(2), vec![])).unwrap();
    let outcomes: [_; 2] = tokio::join!(a.execute(lock(2), vec![]), b.execute(lock(1), vec![])).into();
    assert!(matches!(outcomes, [Ok(_), Err(SqlError::Interrupted(_))] | [Err(SqlError::Interrupted(_)), Ok(_)]));
}

async fn ask(transaction: &mut dyn Transaction, query: &str) -> Value {
    let output = transaction.execute(query.into(), vec![]).await.expect(query);
    serde_json::from_str::<Value>(&output).unwrap()["rows"][0].clone()
}

#[needs(postgres)]
#[tokio::test]
async fn nothing_of_a_session_outlasts_its_transaction() {
    let (server, one) = (Postgres::shared(), PostgresOptions { pool_size: 1, ..options() });
    let database = server.database();
    server.sql("CREATE ROLE tenant; GRANT tenant TO penstock");
    database.sql("CREATE SEQUENCE numbers; CREATE TYPE mood AS ENUM ('glad')");
    let store = PostgresStore::open(&database.url(), &one).await.unwrap();
    let host = Host::join(&store, "a").await;
    let state = "select pg_backend_pid(), current_user, current_setting('work_mem') as memory,
        coalesce(current_setting('app.tenant', true), '') as tenant, to_regclass('scratch') as scratch,
        (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()) as locks,
        (select count(*) from pg_cursors where name = 'mine') as cursors, to_json(array(select pg_listening_channels())),
        (select count(*) from pg_prepared_statements where name = 'mine') as prepared";
    let fresh = ask(&mut *store.begin(LONG, Isolation::Serializable).await.unwrap(), state).await;

    for commits in [true, false] {
        let mut transaction = store.begin(LONG, Isolation::Serializable).await.unwrap();
        for query in [
            "select set_config('app.tenant', 'acme', false), set_config('work_mem', '9MB', false) as b, 'glad'::mood",
            "create temp table scratch (n int)",
            "select nextval('numbers'), pg_advisory_lock(-7), pg_advisory_lock_shared(-1, 2) as shared",
            "do $$ begin listen mine; execute 'prepare mine as select 1';
                execute 'declare mine cursor with hold for select 1'; end $$",
            "select set_config('role', 'tenant', false)",
        ] {
            ask(&mut *transaction, query).await;
        }
        assert_eq!(ask(&mut *transaction, state).await["tenant"], "acme");
        if commits {
            transaction.commit(host.batch()).await.unwrap();
        } else {
            drop(transaction);
        }

        let mut next = store.begin(LONG, Isolation::Serializable).await.unwrap();
        assert_eq!(ask(&mut *next, state).await, fresh, "{commits}");
        assert!(next.execute("select lastval()".into(), vec![]).await.is_err());
    }
}

#[needs(postgres)]
#[tokio::test]
async fn a_foreign_server_s_failure_is_the_flow_s_own_error() {
    let server = Postgres::shared();
    let (database, store) = fresh().await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let setup = format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER gone FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{closed}');
         CREATE SERVER near FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}', dbname '{}');
         CREATE USER MAPPING FOR penstock SERVER gone OPTIONS (password_required 'false');
         CREATE USER MAPPING FOR penstock SERVER near OPTIONS (user 'penstock', password_required 'false');
         CREATE TABLE once (n int UNIQUE INITIALLY DEFERRED);
         CREATE FOREIGN TABLE far (n int) SERVER gone;
         CREATE FOREIGN TABLE remote (n int) SERVER near OPTIONS (table_name 'once');
         GRANT ALL ON far, remote, once TO penstock",
        server.port, database.name
    );
    let url = database.url().replace("penstock@", "postgres@");
    assert!(Postgres::psql().args(["-d", &url, "-c", &setup]).status().unwrap().success());
    let mut transaction = store.begin(LONG, Isolation::Serializable).await.unwrap();

    let unreachable = transaction.execute("select * from far".into(), vec![]).await;
    ask(&mut *transaction, "insert into remote values (1), (1)").await;
    let refused = transaction.commit(Batch::default()).await;

    assert!(
        matches!(&unreachable, Err(SqlError::Statement(it)) if it.contains("could not connect")),
        "{unreachable:?}"
    );
    assert!(matches!(&refused, Err(SqlError::RolledBack(it)) if it.contains("duplicate key")), "{refused:?}");
}

#[needs(postgres)]
#[tokio::test]
async fn a_write_that_rests_on_an_outdated_read_conflicts() {
    let (database, store) = fresh().await;
    database.sql("CREATE TABLE stock AS SELECT 5 AS n");
    let mut transaction = store.begin(LONG, Isolation::Serializable).await.unwrap();
    ask(&mut *transaction, "select n from stock").await;

    database.sql("UPDATE stock SET n = n - 1");

    assert!(matches!(transaction.execute("update stock set n = 4".into(), vec![]).await, Err(SqlError::Conflict(_))));
}

#[needs(postgres)]
#[tokio::test]
async fn a_query_commits_beside_a_transaction_that_runs_alone_only_if_it_has_not_written() {
    let (database, store) = fresh().await;
    database.sql(
        "CREATE TABLE public.stock AS SELECT 5 AS n;
         CREATE FUNCTION public.take() RETURNS int LANGUAGE sql AS 'UPDATE stock SET n = n - 1 RETURNING n'",
    );
    let host = Host::join(&store, "a").await;
    let commit = async |query| {
        let mut transaction = store.begin(LONG, Isolation::of_statement(query)).await.unwrap();
        ask(&mut *transaction, query).await;
        transaction.commit(host.batch()).await.map(drop)
    };
    assert_eq!(commit("select take()").await, Ok(()));

    let _alone = store.begin(LONG, Isolation::Alone).await.unwrap();

    assert_eq!(commit(" SELECT n FROM stock").await, Ok(()));
    assert!(matches!(commit("select take()").await, Err(SqlError::Conflict(_))));
    assert_eq!(database.sql("SELECT n FROM stock"), "4");
}

#[needs(postgres)]
#[tokio::test]
async fn a_batch_that_reaches_others_does_not_commit_from_a_snapshot() {
    let (_database, store) = fresh().await;
    let host = Host::join(&store, "a").await;
    let id = host.hold().await;
    let added = vec![Permit { number: 1, limit: "api".into(), is_action_scoped: false }];
    let permits = Some(Permits { added, dropped: vec![], takes: false });
    let checkpoints = vec![Checkpoint { permits, ..checkpoint(id, 0, Next::Hold(Running)) }];
    let commit = async |isolation| {
        let batch = Batch { checkpoints: checkpoints.clone(), ..host.batch() };
        store.begin(LONG, isolation).await.unwrap().commit(batch).await.map(drop)
    };

    assert_eq!(commit(Isolation::Serializable).await, Err(SqlError::MustRunAlone));
    assert_eq!(commit(Isolation::Alone).await, Ok(()));
}
