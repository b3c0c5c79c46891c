//! Two hosts that are killed and restarted.

use std::sync::RwLock;
use std::time::Duration;

use penstock_testing::{Postgres, needs};
use tokio::time::sleep;

use crate::ledger::{Ledger, chance, load_during};
use crate::support::*;

async fn soak(store: &str, sql: impl Fn(&str) -> String) {
    let kills = std::env::var("KILLS").map_or(8, |text| text.parse().unwrap());
    let sandbox = Sandbox::new();
    let (ledger, tasks) = Ledger::serve("127.0.0.1", "{ call: http, with: { method: get, endpoint: '${ . }' } }").await;
    let common = format!(
        "--store {store} --allow sql --set persistence.lock_renewal_period=300ms --set persistence.transaction_timeout=1m"
    );
    let boot = async |machine: usize| {
        sandbox.serve(&format!("{common} --set persistence.time_to_unload={}s", machine * 10)).await
    };
    let first = boot(0).await;
    sql("CREATE TABLE booked (n int, step int)");
    first.deploy("it", &tasks).await;
    let hosts = RwLock::new(vec![first, boot(1).await]);

    let killer = async {
        for _ in 0..kills {
            sleep(Duration::from_millis(100 + chance(1200))).await;
            let machine = chance(2) as usize;
            hosts.read().unwrap()[machine].process.signal(rustix::process::Signal::KILL);
            ledger.note_fault();
            let host = boot(machine).await;
            hosts.write().unwrap()[machine] = host;
        }
    };
    let started = load_during(&hosts, killer).await;

    ledger.check(&hosts.into_inner().unwrap().remove(0), &started, sql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_kills_lose_nothing_and_repeat_only_what_was_in_flight() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("soak.db");
    let sql =
        |sql: &str| rusqlite::Connection::open(&path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap_or_default();
    soak(path.to_str().unwrap(), sql).await;
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn on_postgresql_too() {
    let database = Postgres::shared().database();
    soak(&database.url(), |sql| database.sql(sql)).await;
}
