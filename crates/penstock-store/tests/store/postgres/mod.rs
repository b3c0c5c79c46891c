//! What only the PostgreSQL store promises.

mod concurrency;
mod doubts;
mod opening;
mod sql;
mod tables;
mod tls;

use std::time::Duration;

use penstock_store::{PostgresOptions, PostgresStore};
use penstock_testing::{Database, Postgres};

fn options() -> PostgresOptions {
    PostgresOptions { schema: "penstock".into(), pool_size: 4, notifies: true, timeout: Duration::from_secs(60) }
}

async fn open(database: &Database) -> PostgresStore {
    PostgresStore::open(&database.url(), &options()).await.unwrap()
}

pub async fn fresh() -> (Database, PostgresStore) {
    let database = Postgres::shared().database();
    let store = open(&database).await;
    (database, store)
}
