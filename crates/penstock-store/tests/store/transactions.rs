//! A flow's SQL, and the checkpoint that commits with it.

use std::time::Duration;

use crate::support::*;

const LONG: Duration = Duration::from_secs(600);

async fn with_a_row(store: &impl Store) -> Box<dyn Transaction> {
    let mut transaction = store.begin(LONG, Isolation::Serializable).await.unwrap();
    transaction.execute("create table if not exists ledger (n integer unique)".into(), vec![]).await.unwrap();
    transaction.execute("insert into ledger values ($1)".into(), vec![1.into()]).await.unwrap();
    transaction
}

async fn rows_and_the_checkpoint_commit_together_or_not_at_all(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    let batch = |revision| Batch { checkpoints: vec![checkpoint(id, revision, complete())], ..host.batch() };

    drop(with_a_row(store).await);
    assert_eq!(with_a_row(store).await.commit(batch(9)).await, Err(SqlError::NotHeld));
    assert_eq!(status(store, id).await, Running);
    with_a_row(store).await.commit(batch(0)).await.unwrap();

    assert_eq!(status(store, id).await, Completed);
    let rows =
        store.begin(LONG, Isolation::Serializable).await.unwrap().execute("select n from ledger".into(), vec![]).await;
    assert_eq!(rows.unwrap(), r#"{"rows":[{"n":1}],"affected":0}"#);
}

async fn a_statement_that_fails_leaves_nothing_and_the_transaction_goes_on(store: &impl Store) {
    let mut transaction = with_a_row(store).await;
    let failed = transaction.execute("insert into ledger values (2), (1)".into(), vec![]).await;
    assert!(matches!(failed, Err(SqlError::Statement(_))), "{failed:?}");
    let updated = transaction.execute("update ledger set n = $2 where n <= $1".into(), vec![2.into(), 5.into()]).await;
    assert_eq!(updated.unwrap(), r#"{"rows":[],"affected":1}"#);
}

async fn sql_cannot_end_the_transaction(store: &impl Store) {
    let mut transaction = with_a_row(store).await;
    for query in ["commit", "/* a /* b */ */ END", "-- c\n rollback", "savepoint a", "select 1; commit"] {
        let refused = transaction.execute(query.into(), vec![]).await;
        assert!(matches!(refused, Err(SqlError::Statement(_))), "{query}: {refused:?}");
    }
    drop(transaction);
    with_a_row(store).await;
}

async fn a_transaction_that_overstays_is_rolled_back_and_frees_the_store(store: &impl Store) {
    let endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n";
    let mut busy = store.begin(Duration::from_millis(20), Isolation::Serializable).await.unwrap();
    assert_eq!(busy.execute(endless.into(), vec![]).await, Err(SqlError::TimedOut));
    let idle = store.begin(Duration::from_millis(20), Isolation::Serializable).await.unwrap();
    tokio::time::sleep(Duration::from_millis(20)).await;
    let host = Host::join(store, "a").await;
    assert_eq!(idle.commit(host.batch()).await, Err(SqlError::TimedOut));
}

async fn a_blob_goes_in_as_the_base64_that_it_comes_out_as(store: &impl Store) {
    let mut transaction = store.begin(LONG, Isolation::Serializable).await.unwrap();
    let blob = || Param::Text("AP8Q".to_owned());
    transaction.execute("create table files (name text, \"data\" bytea)".into(), vec![]).await.unwrap();
    for (query, count, affected) in [
        ("insert into files values ('a, $2', $1), ('b', $1)", 1, 2),
        ("INSERT INTO Files AS f (\"data\", name) /* values */ VALUES ($2, $1)", 2, 1),
        ("insert into files (name, data) values (substr('d', 1, 1), $1)", 1, 1),
        ("update files set data=$1 where name = 'b'", 1, 1),
        ("update files set name = name where files.data = $1 and $2 = files.data and data in ($3)", 3, 4),
    ] {
        let output = transaction.execute(query.into(), vec![blob(); count]).await;
        assert_eq!(output, Ok(format!(r#"{{"rows":[],"affected":{affected}}}"#)), "{query}");
    }
    transaction.execute("create table notes (name text, data text)".into(), vec![]).await.unwrap();
    let stored = "select count(*) as n from files where length(data) <> 3 union all select count(*) from notes where length(data) <> 4";
    for (query, count, affected) in [
        ("insert into files (data, name) select $1, 'e' union all select data, 'f' from files where name = 'b'", 1, 2),
        ("insert into notes select name, $1 from files where name = 'b'", 1, 1),
        ("update files set (name, data) = ('g', $1) where name = 'e'", 1, 1),
        ("update files set data = coalesce($1, data) where name = 'g'", 1, 1),
        ("update files set data = case when name = $1 then data else $2 end where name = 'g'", 2, 1),
        ("update files set data = $1 where name in (select name from notes n where n.data = $2)", 2, 1),
        ("update notes set data = $1 where name in (select name from files as f where $2 = f.data)", 2, 1),
    ] {
        let output = transaction.execute(query.into(), vec![blob(); count]).await;
        assert_eq!(output, Ok(format!(r#"{{"rows":[],"affected":{affected}}}"#)), "{query}");
        let wrong = transaction.execute(stored.into(), vec![]).await.unwrap();
        assert_eq!(wrong, r#"{"rows":[{"n":0},{"n":0}],"affected":0}"#, "{query}");
    }
    let read = "select data, length(data) as bytes, length(name) as letters from files where name = $1";
    let output = transaction.execute(read.into(), vec![blob()]).await;
    assert_eq!(output.unwrap(), r#"{"rows":[{"data":"AP8Q","bytes":3,"letters":4}],"affected":0}"#);
    let refused = transaction.execute("update files set data = $1".into(), vec![Param::Text("a b".into())]).await;
    assert!(matches!(&refused, Err(SqlError::Statement(it)) if it.contains("base64")), "{refused:?}");
}

async fn a_flow_may_change_its_own_tables(store: &impl Store) {
    let mut transaction = with_a_row(store).await;
    for query in [
        "create view latest as select max(n) as n from ledger",
        "alter table ledger add column note text not null default '' check (note <> 'x')",
        "alter table ledger rename column note to remark",
        "create index by_remark on ledger (remark)",
        "alter table ledger rename to journal",
        "update journal set remark = 'sqlite_sequence, ps_queue'",
        "analyze journal",
        "drop index by_remark",
        "alter table journal drop column remark",
        "create table line (n integer references journal (n))",
        "drop table line",
        "drop view latest",
    ] {
        transaction.execute(query.into(), vec![]).await.expect(query);
    }
}

async fn a_boolean_comes_out_as_it_went_in(store: &impl Store) {
    let mut transaction = store.begin(LONG, Isolation::Serializable).await.unwrap();
    let mut run = async |query: &str, params| transaction.execute(query.into(), params).await.unwrap();
    run("create table flags (a boolean, b BOOL not null, c Boolean, n integer)", vec![]).await;
    let row = r#"{"rows":[{"a":false,"b":true,"c":null,"n":0}],"affected":N}"#;

    let params = vec![Param::Bool(false), Param::Bool(true), Param::Null, 0.into()];
    assert_eq!(run("insert into flags values ($1, $2, $3, $4) returning *", params).await, row.replace('N', "1"));
    assert_eq!(run("select * from (select * from flags) it where not a", vec![]).await, row.replace('N', "0"));
}

contract!(
    a_boolean_comes_out_as_it_went_in,
    a_blob_goes_in_as_the_base64_that_it_comes_out_as,
    a_flow_may_change_its_own_tables,
    rows_and_the_checkpoint_commit_together_or_not_at_all,
    a_statement_that_fails_leaves_nothing_and_the_transaction_goes_on,
    sql_cannot_end_the_transaction,
    a_transaction_that_overstays_is_rolled_back_and_frees_the_store,
);
