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

async fn doubted(host: &Host<'_, PostgresStore>, proxy: &Proxy, text: &'static str, cut: Cut) -> (Arc<Batch>, Uuid) {
    let (held, queued) = (host.hold().await, host.create(start()).await);
    let batch = Arc::new(Batch {
        number: Some(7),
        starts: vec![start()],
        checkpoints: vec![checkpoint(held, 0, complete())],
        claims: vec![Claim { priority: Medium, line: Line::New, count: 1 }],
        ..host.batch()
    });
    proxy.cut_once(text, cut);
    assert!(matches!(host.store.commit(batch.clone()).await, Err(StoreError::InDoubt(_))));
    (batch, queued)
}

#[needs(postgres)]
#[tokio::test]
async fn a_batch_whose_reply_was_lost_is_settled_with_its_receipt_and_its_claims() {
    for text in ["ps_commit", "ps_inputs"] {
        let (_database, proxy, store) = behind_a_proxy().await;
        let host = Host::join(&store, "a").await;
        let (batch, queued) = doubted(&host, &proxy, text, Cut::After).await;

        let receipt = store.settle(batch.clone()).await.unwrap().unwrap();

        assert_eq!((&receipt.starts[..], &receipt.checkpoints[..]), (&[Started::Created][..], &[Some(Completed)][..]));
        assert_eq!(receipt.claims[0][0].id, queued);
        assert_eq!(store.settle(batch).await.unwrap(), Some(receipt));
    }
}

#[needs(postgres)]
#[tokio::test]
async fn a_batch_that_was_settled_as_lost_cannot_arrive_late() {
    let (database, proxy, store) = behind_a_proxy().await;
    let host = Host::join(&store, "a").await;
    let (batch, _) = doubted(&host, &proxy, "ps_commit", Cut::Late).await;
    let before = contents(&store).await;
    let writer = "pg_stat_activity WHERE datname = current_database() AND query LIKE '%ps_' || 'commit%'";
    let late = database.sql(&format!("SELECT pid FROM {writer}"));

    assert_eq!(store.settle(batch.clone()).await.unwrap(), None);
    proxy.deliver_late();
    while database.count(&format!("pg_stat_activity WHERE pid = {late}")) > 0 {}

    assert_eq!(contents(&store).await, before);
    let again = Batch { number: Some(8), ..Batch::clone(&batch) };
    assert_eq!(host.commit(again).await.checkpoints, [Some(Completed)]);
}

#[needs(postgres)]
#[tokio::test]
async fn receipts_go_with_a_renewal_and_with_their_host() {
    let (database, _proxy, store) = behind_a_proxy().await;
    let host = Host::join(&store, "a").await;
    for number in 1..=3 {
        host.commit(Batch { number: Some(number), starts: vec![start()], ..host.batch() }).await;
    }
    host.commit(Batch { number: Some(4), queue_poll: Some(1), ..host.batch() }).await;
    assert_eq!(database.count("ps_receipts"), 3, "a batch that writes nothing leaves none");
    let renewal = Batch { number: Some(5), renew_lease: true, ..host.batch() };
    host.commit(renewal.clone()).await;
    assert_eq!(database.count("ps_receipts"), 1);
    store.leave(host.id).await.unwrap();
    assert_eq!(database.count("ps_receipts"), 0);
    assert!(matches!(store.settle(Arc::new(renewal)).await, Err(StoreError::LeaseLost)));
}

#[needs(postgres)]
#[tokio::test]
async fn a_cut_transaction_is_interrupted_or_in_doubt_and_its_revision_tells_which_way() {
    for (text, cut, rows) in [
        ("insert", Cut::After, 0),
        ("ps_commit", Cut::After, 0),
        ("COMMIT\0", Cut::Before, 0),
        ("COMMIT\0", Cut::After, 1),
    ] {
        let (database, proxy, store) = behind_a_proxy().await;
        database.sql("CREATE TABLE ledger (n int)");
        let host = Host::join(&store, "a").await;
        let step = checkpoint(host.hold().await, 0, Next::Hold(Running));
        let mut transaction = store.begin(Duration::from_secs(600)).await.unwrap();
        proxy.cut_once(text, cut);

        let error = match transaction.execute("insert into ledger values (1)".into(), vec![]).await {
            Ok(_) => transaction.commit(Batch { checkpoints: vec![step.clone()], ..host.batch() }).await.unwrap_err(),
            Err(error) => error,
        };

        match text {
            "insert" => assert!(matches!(error, SqlError::Interrupted(_)), "{error:?}"),
            "ps_commit" => assert!(matches!(error, SqlError::Unavailable(_)), "{error:?}"),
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
