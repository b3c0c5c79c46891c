//! Three hosts on PostgreSQL: what they ask of it while idle, and how soon a killed host's work goes on.

mod support;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use penstock_testing::{Database, Postgres};
use serde_json::json;
use support::{Result, Server, flow};
use tokio::sync::Notify;

const HOSTS: usize = 3;
const IDLE: Duration = Duration::from_secs(30);
const KILLS: u32 = 8;

async fn host(directory: &std::path::Path, database: &Database, notifies: bool) -> Result<Server> {
    Server::start(directory, &[&format!("store={}", database.url()), &format!("postgres.notifications={notifies}")])
        .await
}

/// Transactions, and bytes of log. It asks from another database, and so is not counted itself.
fn totals(server: &Postgres, database: &Database) -> Result<(f64, f64)> {
    let name = &database.name;
    let row = server.sql(&format!(
        "SELECT xact_commit, pg_current_wal_lsn() - '0/0' FROM pg_stat_database WHERE datname = '{name}'"
    ));
    let (transactions, bytes) = row.split_once('|').ok_or("no statistics")?;
    Ok((transactions.parse()?, bytes.parse()?))
}

async fn measure(server: &Postgres, notifies: bool) -> Result<()> {
    let (directory, database, called) = (tempfile::tempdir()?, server.database(), Arc::new(Notify::new()));
    let mut hosts = Vec::new();
    for _ in 0..HOSTS {
        hosts.push(host(directory.path(), &database, notifies).await?);
    }
    tokio::time::sleep(Duration::from_secs(10)).await;
    let before = totals(server, &database)?;
    tokio::time::sleep(IDLE).await;
    let (after, host_seconds) = (totals(server, &database)?, IDLE.as_secs_f64() * HOSTS as f64);
    println!(
        "notifications {notifies}, for each idle host: {:.1} transactions and {:.0} bytes of log a second, {} connections",
        (after.0 - before.0) / host_seconds,
        (after.1 - before.1) / host_seconds,
        database.count("pg_stat_activity WHERE application_name = 'penstock' AND datname = current_database()") / HOSTS,
    );

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let call =
        format!("- hang: {{ call: http, with: {{ method: get, endpoint: 'http://{}' }} }}", listener.local_addr()?);
    let hang = async |State(called): State<Arc<Notify>>| {
        called.notify_one();
        std::future::pending::<()>().await;
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(hang).with_state(called.clone())).into_future());
    hosts[0].post("/v1/flows", flow("hang", &call)).await?;
    let mut takeovers = Vec::new();
    for kill in 0..KILLS {
        let instance = hosts[0].post("/v1/instances", json!({ "flow": "bench/hang" })).await?;
        called.notified().await;
        // The kills fall at different times between two renewals.
        tokio::time::sleep(Duration::from_secs(2) * kill / KILLS).await;
        let killed_at = Instant::now();
        drop(hosts.remove(0));
        called.notified().await;
        takeovers.push(killed_at.elapsed());
        let id = instance["id"].as_str().ok_or("no id")?;
        hosts[0].post(&format!("/v1/instances/{id}/cancel?force=true"), "").await?;
        hosts.push(host(directory.path(), &database, notifies).await?);
    }
    takeovers.sort();
    println!("  from SIGKILL to the repeated action: {takeovers:.2?}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Postgres::start(&[("postgresql.conf", "fsync = on")]);
    measure(&server, true).await?;
    measure(&server, false).await
}
