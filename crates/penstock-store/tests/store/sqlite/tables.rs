//! Promises that take SQL to provoke or to check.

use std::sync::Arc;

use rusqlite::Connection;

use super::{fresh, path};
use crate::random::{misplaced, shuffle};
use crate::support::*;

fn count(db: &Connection, sql: &str) -> i64 {
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}

/// Fails any batch that gets as far as a claim, which is its last write.
fn break_claims(db: &Connection) {
    let sql = "CREATE TRIGGER broken BEFORE DELETE ON ps_queue BEGIN SELECT RAISE(ABORT, 'disk on fire'); END";
    db.execute_batch(sql).unwrap();
}

const CLAIM: Claim = Claim { priority: Medium, line: Line::New, count: 1 };

#[tokio::test]
async fn a_batch_that_fails_midway_changes_nothing_and_can_be_sent_again() {
    let (directory, store) = fresh().await;
    let host = Host::join(&store, "a").await;
    let (held, ended) = (host.hold().await, host.instance_that_is(Completed).await);
    host.sleeper(LATER).await;
    let batch = Arc::new(Batch {
        now: LATER,
        maintenance: true,
        starts: vec![keyed("k")],
        checkpoints: vec![full_checkpoint(held, 0)],
        events: vec![event("shop", "1")],
        commands: vec![Command::Delete.to(ended)],
        claims: vec![CLAIM],
        ..host.batch()
    });
    let db = Connection::open(path(&directory)).unwrap();
    break_claims(&db);
    let before = contents(&store).await;

    let error = store.commit(batch.clone()).await.unwrap_err();

    assert!(matches!(&error, StoreError::Refused(cause) if cause.to_string().contains("disk on fire")));
    assert_eq!(contents(&store).await, before);
    db.execute_batch("DROP TRIGGER broken").unwrap();
    let receipt = store.commit(batch).await.unwrap();
    assert_eq!((receipt.starts, receipt.checkpoints), (vec![Started::Created], vec![Some(Pending)]));
}

#[tokio::test]
async fn a_late_renewal_saves_a_host_whose_takeover_failed() {
    let (directory, store) = fresh().await;
    let (slow, other) = (Host::join(&store, "slow").await, Host::join(&store, "other").await);
    let db = Connection::open(path(&directory)).unwrap();
    db.execute("UPDATE ps_hosts SET expires_at = 0 WHERE id = ?1", [slow.id]).unwrap();
    break_claims(&db);
    let takeover = Batch { maintenance: true, starts: vec![start()], claims: vec![CLAIM], ..other.batch() };
    assert!(store.commit(Arc::new(takeover)).await.is_err());

    slow.commit(Batch { renew_lease: true, ..slow.batch() }).await;
    other.maintenance(NOW).await;

    assert!(!slow.has_lost_its_lease().await);
}

#[tokio::test]
async fn random_changes_keep_each_row_in_its_place() {
    for seed in 1..=3 {
        let (directory, store) = fresh().await;
        let db = Connection::open(path(&directory)).unwrap();
        shuffle(&store, seed, |at| assert_eq!(count(&db, &format!("SELECT count(*) FROM {}", misplaced())), 0, "{at}"))
            .await;
    }
}

#[tokio::test]
async fn a_flow_s_sql_cannot_touch_the_engine() {
    let (_directory, store) = fresh().await;
    Host::join(&store, "a").await;
    let mut transaction = store.begin(std::time::Duration::from_secs(600), Isolation::Serializable).await.unwrap();
    for query in [
        "create table mine (n integer primary key autoincrement)",
        "create trigger kept after delete on mine begin select 1; end",
        "insert into mine default values",
        "delete from sqlite_sequence where name = 'mine'",
        "select name from pragma_table_info('mine')",
        "reindex",
        "analyze",
    ] {
        transaction.execute(query.into(), vec![]).await.expect(query);
    }
    for query in [
        "delete from sqlite_sequence",
        "insert into sqlite_sequence (rowid, name, seq) values (-1, 'ps_hosts', null)",
        "insert into sqlite_stat1 values ('ps_queue', null, '1')",
        "create table JSON_each (value)",
        "create view pragma_foreign_key_list as select 1",
        "alter table mine rename to json_each",
        "alter table mine rename to ps_mine",
        "create temp table scratch (n integer)",
        "pragma synchronous = off",
        "select count(*) from ps_instances",
        "delete from PS_Tokens",
        "update ps_hosts set workers = 0",
        "drop table ps_queue",
        "alter table ps_queue add column more integer",
        "create index mine on ps_instances (key)",
        "create table ps_mine (n integer)",
        "create table audit (k text references ps_instances (key))",
    ] {
        let refused = transaction.execute(query.into(), vec![]).await;
        assert!(matches!(refused, Err(SqlError::Statement(_))), "{query}: {refused:?}");
    }
}

#[tokio::test]
async fn a_parameter_that_is_cast_to_a_blob_is_read_as_base64() {
    let (_directory, store) = fresh().await;
    let mut transaction = store.begin(std::time::Duration::from_secs(600), Isolation::Serializable).await.unwrap();
    let output =
        transaction.execute("select hex(cast(? as BLOB)) as it".into(), vec![Param::Text("AP8=".into())]).await;
    assert_eq!(output.unwrap(), r#"{"rows":[{"it":"00FF"}],"affected":0}"#);
}

#[tokio::test]
async fn a_parameter_is_no_blob_within_a_larger_operand_and_is_refused_where_that_is_unclear() {
    let (_directory, store) = fresh().await;
    let mut transaction = store.begin(std::time::Duration::from_secs(600), Isolation::Serializable).await.unwrap();
    for query in ["create table files (data blob)", "create table notes (data text)"] {
        transaction.execute(query.into(), vec![]).await.unwrap();
    }
    let text = || vec![Param::Text("no base64!".into())];
    for query in ["select 1 from files where data = $1 || 'x'", "select 1 from files where 'x' || data = $1"] {
        transaction.execute(query.into(), text()).await.expect(query);
    }
    let unclear = "select 1 from notes where data = $1 and exists (select 1 from files)";
    let refused = transaction.execute(unclear.into(), text()).await;
    assert!(matches!(&refused, Err(SqlError::Statement(it)) if it.contains("table's name")), "{refused:?}");
}
