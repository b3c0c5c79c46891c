//! Commits whose connection is cut.

use std::sync::Arc;
use std::time::Duration;

use penstock_testing::{Cut, Database, Postgres, Proxy, needs};

use super::{open, options};
use crate::support::*;

async fn behind_a_proxy() -> (Database, Proxy, PostgresStore) {
    let database = Postgres::shared().database();
    let proxy = Proxy::to(database.port);
    let store = open(&Database { port: proxy.port, ..database.clone() }).await;
    (database, proxy, store)
}

/// Cuts the `nth` commit: the first is the batch's, and the second ends the read of what it has claimed.
async fn doubted(host: &Host<'_, PostgresStore>, proxy: &Proxy, mut nth: usize, cut: Cut) -> (Arc<Batch>, Uuid) {
    let (held, queued) = (host.hold().await, host.create(start()).await);
    let batch = Arc::new(Batch {
        number: Some(7),
        starts: vec![start()],
        checkpoints: vec![checkpoint(held, 0, complete())],
        claims: vec![Claim { priority: Medium, line: Line::New, count: 1 }],
        ..host.batch()
    });
    let mut cut = Some(cut);
    proxy.cut(move |request| {
        nth = nth.saturating_sub(request.contains("COMMIT\0").into());
        cut.take_if(|_| nth == 0)
    });
    assert!(matches!(host.store.commit(batch.clone()).await, Err(StoreError::InDoubt(_))));
    (batch, queued)
}

#[needs(postgres)]
#[tokio::test]
async fn a_batch_whose_reply_was_lost_is_settled_with_its_receipt_and_its_claims() {
    for nth in [1, 2] {
        let (_database, proxy, store) = behind_a_proxy().await;
        let host = Host::join(&store, "a").await;
        let (batch, queued) = doubted(&host, &proxy, nth, Cut::After).await;

        let receipt = store.resolve_doubt(batch.clone()).await.unwrap().unwrap();

        assert_eq!((&receipt.starts[..], &receipt.checkpoints[..]), (&[Started::Created][..], &[Some(Completed)][..]));
        assert_eq!(receipt.claims[0][0].id, queued);
        assert_eq!(store.resolve_doubt(batch).await.unwrap(), Some(receipt));
    }
}

#[needs(postgres)]
#[tokio::test]
async fn a_batch_that_was_settled_as_lost_cannot_arrive_late() {
    let (database, proxy, store) = behind_a_proxy().await;
    let host = Host::join(&store, "a").await;
    let batch = Arc::new(Batch {
        number: Some(7),
        checkpoints: vec![checkpoint(host.hold().await, 0, Next::Hold(Waiting))],
        ..host.batch()
    });
    let before = contents(&store).await;
    let late = database.sql("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query = 'COMMIT' ORDER BY state_change DESC LIMIT 1");
    // Such a batch is one round trip, so the server has seen nothing of it.
    proxy.cut_once("ps_exchange", Cut::Late);
    assert!(matches!(store.commit(batch.clone()).await, Err(StoreError::InDoubt(_))));

    assert_eq!(store.resolve_doubt(batch.clone()).await.unwrap(), None);
    proxy.deliver_late();
    while database.count(&format!("pg_stat_activity WHERE pid = {late}")) > 0 {}

    assert_eq!(contents(&store).await, before);
    let again = Batch { number: Some(8), ..Batch::clone(&batch) };
    assert_eq!(host.commit(again).await.checkpoints, [Some(Waiting)]);
}

#[needs(postgres)]
#[tokio::test]
async fn a_batch_whose_commit_is_held_up_keeps_its_locks_only_briefly() {
    let (_database, proxy, store) = behind_a_proxy().await;
    let host = Host::join(&store, "a").await;
    let (batch, _) = doubted(&host, &proxy, 1, Cut::Late).await;

    assert_eq!(store.resolve_doubt(batch.clone()).await.unwrap(), None);
    proxy.deliver_late();

    let again = host.commit(Batch { number: Some(8), ..Batch::clone(&batch) }).await;
    assert_eq!((&again.starts[..], &again.checkpoints[..]), (&[Started::Created][..], &[Some(Completed)][..]));
}

#[needs(postgres)]
#[tokio::test]
async fn a_host_that_has_left_can_settle_nothing() {
    let (_database, _proxy, store) = behind_a_proxy().await;
    let host = Host::join(&store, "a").await;
    let renewal = Batch { number: Some(5), renew_lease: true, ..host.batch() };
    host.commit(renewal.clone()).await;
    store.leave(host.id).await.unwrap();
    assert!(matches!(store.resolve_doubt(Arc::new(renewal)).await, Err(StoreError::LeaseLost)));
}

#[needs(postgres)]
#[tokio::test]
async fn a_cut_transaction_is_interrupted_or_in_doubt_and_its_revision_tells_which_way() {
    for (text, cut, rows) in [
        ("insert", Cut::After, 0),
        ("ps_exchange", Cut::After, 0),
        ("COMMIT\0", Cut::Before, 0),
        ("COMMIT\0", Cut::After, 1),
    ] {
        let (database, proxy, store) = behind_a_proxy().await;
        database.sql("CREATE TABLE ledger (n int)");
        let host = Host::join(&store, "a").await;
        let step = checkpoint(host.hold().await, 0, Next::Hold(Running));
        let mut transaction = store.begin(Duration::from_secs(600), Isolation::Serializable).await.unwrap();
        proxy.cut_once(text, cut);

        let error = match transaction.execute("insert into ledger values (1)".into(), vec![]).await {
            Ok(_) => transaction.commit(Batch { checkpoints: vec![step.clone()], ..host.batch() }).await.unwrap_err(),
            Err(error) => error,
        };

        match text {
            "insert" => assert!(matches!(error, SqlError::Interrupted(_)), "{error:?}"),
            "ps_exchange" => assert!(matches!(error, SqlError::Unavailable(_)), "{error:?}"),
            _ => assert!(matches!(error, SqlError::InDoubt(_)), "{error:?}"),
        }
        assert_eq!((host.save(step).await.is_none(), database.count("ledger")), (rows == 1, rows), "{text} {cut:?}");
    }
}

#[needs(postgres)]
#[tokio::test]
async fn a_server_that_does_not_answer_is_given_up_on() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://penstock@{}/x", silent.local_addr().unwrap());
    let error = PostgresStore::open(&url, &PostgresOptions { timeout: Duration::from_millis(100), ..options() }).await;
    assert!(error.err().unwrap().to_string().contains("no answer in 100.0ms"));
}
