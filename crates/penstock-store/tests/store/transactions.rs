//! A flow's SQL, and the checkpoint that commits with it.

use std::time::Duration;

use crate::support::*;

const LONG: Duration = Duration::from_secs(600);

async fn with_a_row(store: &impl Store) -> Box<dyn Transaction> {
    let mut transaction = store.begin(LONG).await.unwrap();
    transaction.execute("create table if not exists ledger (n integer unique)".into(), vec![]).await.unwrap();
    transaction.execute("insert into ledger values ($1)".into(), vec![1.into()]).await.unwrap();
    transaction
}

async fn rows_and_the_checkpoint_commit_together_or_not_at_all(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    let group = |revision| Group { checkpoints: vec![checkpoint(id, revision, complete())], ..host.group() };

    drop(with_a_row(store).await);
    assert_eq!(with_a_row(store).await.commit(group(9)).await, Err(SqlError::NotHeld));
    assert_eq!(status(store, id).await, Running);
    with_a_row(store).await.commit(group(0)).await.unwrap();

    assert_eq!(status(store, id).await, Completed);
    let rows = store.begin(LONG).await.unwrap().execute("select n from ledger".into(), vec![]).await;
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
    let mut busy = store.begin(Duration::from_millis(20)).await.unwrap();
    assert_eq!(busy.execute(endless.into(), vec![]).await, Err(SqlError::TimedOut));
    let idle = store.begin(Duration::from_millis(20)).await.unwrap();
    tokio::time::sleep(Duration::from_millis(20)).await;
    let host = Host::join(store, "a").await;
    assert_eq!(idle.commit(host.group()).await, Err(SqlError::TimedOut));
}

contract!(
    rows_and_the_checkpoint_commit_together_or_not_at_all,
    a_statement_that_fails_leaves_nothing_and_the_transaction_goes_on,
    sql_cannot_end_the_transaction,
    a_transaction_that_overstays_is_rolled_back_and_frees_the_store,
);
