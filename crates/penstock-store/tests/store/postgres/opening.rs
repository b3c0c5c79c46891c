//! Making, finding and refusing a schema.

use penstock_testing::{Postgres, needs};

use super::{fresh, open, options};
use crate::support::*;

async fn refusal(url: &str) -> String {
    PostgresStore::open(url, &options()).await.err().expect(url).to_string()
}

#[needs(postgres)]
#[tokio::test]
async fn hosts_that_start_at_once_make_one_schema() {
    let database = Postgres::shared().database();
    let (a, b, c, d) = tokio::join!(open(&database), open(&database), open(&database), open(&database));
    let id = Host::join(&a, "a").await.hold().await;
    for store in [b, c, d] {
        assert_eq!(status(&store, id).await, Running);
    }
    assert_eq!(database.count("ps_version"), 1);
}

#[needs(postgres)]
#[tokio::test]
async fn stores_in_two_schemas_of_one_database_are_apart() {
    let (database, one) = fresh().await;
    database.sql("CREATE SCHEMA \"order\"");
    let two =
        PostgresStore::open(&database.url(), &PostgresOptions { schema: "order".into(), ..options() }).await.unwrap();
    let id = Host::join(&two, "a").await.hold().await;
    assert_eq!((one.instance(id).await.unwrap(), status(&two, id).await), (None, Running));
}

#[needs(postgres)]
#[tokio::test]
async fn a_newer_or_foreign_schema_is_refused_untouched() {
    let (newer, store) = fresh().await;
    let host = Host::join(&store, "a").await;
    newer.sql("UPDATE ps_version SET version = 99");
    newer.sql("DROP FUNCTION penstock.ps_exchange_3");
    assert!(refusal(&newer.url()).await.contains("schema 99"));
    let running = store.commit(Batch { starts: vec![start()], ..host.batch() }.into()).await;
    assert!(matches!(running, Err(StoreError::SchemaTooNew { .. })));
    assert_eq!(newer.count("ps_instances"), 0);

    let foreign = Postgres::shared().database();
    foreign.sql("CREATE SCHEMA penstock CREATE TABLE theirs (n int)");
    assert!(refusal(&foreign.url()).await.contains("another program's tables"));
    assert_eq!(foreign.count("pg_tables WHERE schemaname = 'penstock'"), 1);
}

#[needs(postgres)]
#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    let port = Postgres::shared().port;
    for (rest, cause) in [
        (format!("penstock:hunter2@127.0.0.1:{port}/missing"), "does not exist"),
        (format!("penstock:x@hunter2@127.0.0.1:{port}/missing"), "%40"),
        (format!("penstock@127.0.0.1:{port}/x?password=hunter2&colour=red"), "colour"),
        (format!("penstock@127.0.0.1:{port}/x?sslmode=maybe"), "verify-full"),
        (format!("penstock@127.0.0.1:{port}/x?sslmode=require"), "TLS"),
        (format!("penstock@127.0.0.1:{port}/postgres"), "permission denied"),
        (format!("penstock:x/hunter2@127.0.0.1:{port}/x"), "%2F"),
    ] {
        let refusal = refusal(&format!("postgres://{rest}")).await;
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[needs(postgres)]
#[tokio::test]
async fn a_role_s_defaults_cannot_weaken_a_commit() {
    let database = Postgres::shared().database();
    database.sql(&format!("ALTER DATABASE {} SET synchronous_commit = off", database.name));
    let store = open(&database).await;
    database.sql(
        "CREATE FUNCTION durable() RETURNS bool LANGUAGE sql AS $$ SELECT current_setting('synchronous_commit') = 'on' $$;
         CREATE FUNCTION check_durable() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ASSERT public.durable(); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON ps_instances INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION check_durable()",
    );
    Host::join(&store, "a").await.hold().await;

    database.sql(&format!("ALTER DATABASE {} SET default_transaction_isolation = serializable", database.name));
    database.sql(
        "CREATE OR REPLACE FUNCTION durable() RETURNS bool LANGUAGE sql AS $$
             SELECT current_setting('transaction_isolation') = 'read committed' $$",
    );
    Host::join(&open(&database).await, "b").await.hold().await;
}
