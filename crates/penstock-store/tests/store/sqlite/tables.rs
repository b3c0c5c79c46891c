//! Promises that take SQL to provoke or to check.

use std::sync::Arc;

use rusqlite::Connection;

use super::{fresh, path};
use crate::random::shuffle;
use crate::support::*;

fn count(db: &Connection, sql: &str) -> i64 {
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}

/// Fails any group that gets as far as a claim, which is its last write.
fn break_claims(db: &Connection) {
    let sql = "CREATE TRIGGER broken BEFORE DELETE ON ps_queue BEGIN SELECT RAISE(ABORT, 'disk on fire'); END";
    db.execute_batch(sql).unwrap();
}

const CLAIM: Claim = Claim { priority: Medium, line: Line::New, count: 1 };

#[tokio::test]
async fn a_group_that_fails_midway_changes_nothing_and_can_be_sent_again() {
    let (directory, store) = fresh().await;
    let host = Host::join(&store, "a").await;
    let (held, ended) = (host.hold().await, host.instance_that_is(Completed).await);
    host.sleeper(LATER).await;
    let group = Arc::new(Group {
        now: LATER,
        upkeep: true,
        starts: vec![keyed("k")],
        checkpoints: vec![full_checkpoint(held, 0)],
        events: vec![event("shop", "1")],
        commands: vec![(ended, Command::Delete)],
        claims: vec![CLAIM],
        ..host.group()
    });
    let db = Connection::open(path(&directory)).unwrap();
    break_claims(&db);
    let before = contents(&store).await;

    let error = store.commit(group.clone()).await.unwrap_err();

    assert!(matches!(&error, StoreError::Unavailable(cause) if cause.to_string().contains("disk on fire")));
    assert_eq!(contents(&store).await, before);
    db.execute_batch("DROP TRIGGER broken").unwrap();
    let receipt = store.commit(group).await.unwrap();
    assert_eq!((receipt.starts, receipt.checkpoints), (vec![Started::Created], vec![Some(Pending)]));
}

#[tokio::test]
async fn a_late_renewal_saves_a_host_whose_takeover_failed() {
    let (directory, store) = fresh().await;
    let (slow, other) = (Host::join(&store, "slow").await, Host::join(&store, "other").await);
    let db = Connection::open(path(&directory)).unwrap();
    db.execute("UPDATE ps_hosts SET expires_at = 0 WHERE id = ?1", [slow.id]).unwrap();
    break_claims(&db);
    let takeover = Group { upkeep: true, starts: vec![start()], claims: vec![CLAIM], ..other.group() };
    assert!(store.commit(Arc::new(takeover)).await.is_err());

    slow.commit(Group { renew_lease: true, ..slow.group() }).await;
    other.upkeep(NOW).await;

    assert!(!slow.has_lost_its_lease().await);
}

#[tokio::test]
async fn random_changes_keep_each_row_in_its_place() {
    const MISPLACED: &str = "
        SELECT count(*) FROM ps_instances i
        LEFT JOIN ps_checkpoints c ON c.instance = i.seq
        LEFT JOIN ps_queue q ON q.instance = i.seq
        LEFT JOIN ps_timers t ON t.instance = i.seq
        WHERE (c.owner NOTNULL) + (q.instance NOTNULL) + (t.instance NOTNULL) <> (i.status <= 2)
           OR (q.instance NOTNULL AND (i.status <> 0 OR q.priority <> i.priority))
           OR (t.instance NOTNULL AND (i.status <> 2 OR t.due_at IS NOT c.wake_at))
           OR (c.instance NOTNULL AND i.status IN (4, 6))
           OR (c.owner NOTNULL AND c.owner NOT IN (SELECT id FROM ps_hosts))
           OR (c.owner ISNULL AND i.seq IN (SELECT instance FROM ps_orders))";
    for seed in 1..=3 {
        let (directory, store) = fresh().await;
        let db = Connection::open(path(&directory)).unwrap();
        shuffle(&store, seed, |at| {
            assert_eq!(count(&db, MISPLACED), 0, "{at}");
            for table in ["inputs", "checkpoints", "queue", "timers", "orders"] {
                let orphans =
                    format!("SELECT count(*) FROM ps_{table} WHERE instance NOT IN (SELECT seq FROM ps_instances)");
                assert_eq!(count(&db, &orphans), 0, "{table}, {at}");
            }
        })
        .await;
    }
}
