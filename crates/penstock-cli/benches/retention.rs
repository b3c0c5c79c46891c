//! Do flows keep their rate with very many finished instances in the store, and while those are purged?
//! `cargo bench --workspace --bench retention [-- INSTANCES]`
//!
//! One real instance of ten steps is copied with SQL, history and all, and dated a month back.

mod support;

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use penstock::Engine;
use penstock_testing::Postgres;
use serde_json::{Value, json};
use support::{Result, flow, many, median};
use uuid::Uuid;

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(2);

/// Steps a second, with 64 flows in flight.
async fn rate(store: &str, retain: &str, span: Duration) -> Result<f64> {
    let builder = Engine::builder(store).set("persistence.retain", retain);
    let engine = builder.function("step", |it: Value, _| async { Ok(it) }).open().await?;
    let tasks = "- steps: { for: { in: '[range(10)]' }, do: [ it: { call: step, with: { pad: '${ .pad }' } } ] }";
    engine.deploy(&flow("steps", tasks)).await?;
    let (began, input) = (Instant::now(), json!({ "pad": "x".repeat(190) }));
    let caller = async |_| {
        let mut flows = 0.0;
        while flows == 0.0 || began.elapsed() < span {
            engine.start("bench/steps", &input).key(Uuid::now_v7().to_string()).await?.output::<Value>().await?;
            flows += 1.0;
        }
        Ok::<_, penstock::Error>(flows)
    };
    let rate = 10.0 * try_join_all((0..64).map(caller)).await?.iter().sum::<f64>() / began.elapsed().as_secs_f64();
    engine.shutdown().await;
    Ok(rate)
}

/// The copies are numbered below zero, so they are the oldest.
fn multiply(is_sqlite: bool) -> String {
    let (id, key, position) = match is_sqlite {
        true => ("unhex(printf('%032x', n))", "'copy-' || n", "NULL"),
        false => ("lpad(to_hex(n), 32, '0')::uuid", "('copy-' || n)::bytea", "position"),
    };
    let seq = format!("n - {} - 1", many());
    let same = "definition, flow, status, priority, after_event, created_at, depth, is_awaited, is_quiet, outcome";
    format!(
        "CREATE TEMP TABLE numbers AS
         WITH RECURSIVE it (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM it WHERE n < {}) SELECT n FROM it;
         CREATE TEMP TABLE pieces AS SELECT * FROM ps_history WHERE instance = 1;
         INSERT INTO ps_instances (seq, id, key, finished_at, {same})
         SELECT {seq}, {id}, {key}, finished_at - 2592000000000 + n, {same} FROM numbers CROSS JOIN ps_instances WHERE seq = 1;
         INSERT INTO ps_inputs SELECT {seq}, input FROM numbers CROSS JOIN ps_inputs WHERE instance = 1;
         INSERT INTO ps_history (instance, position, upto, entries)
         SELECT {seq}, {position}, upto, entries FROM numbers CROSS JOIN pieces",
        many()
    )
}

async fn compare(title: &str, [small, large]: [&str; 2], oldest: impl Fn() -> Result<f64>) -> Result<()> {
    let (mut rates, first) = ([const { Vec::new() }; 3], oldest()?);
    for _ in 0..ROUNDS {
        for (rates, (store, retain)) in rates.iter_mut().zip([(small, "7d"), (large, "forever"), (large, "7d")]) {
            rates.push(rate(store, retain, ROUND).await?);
        }
    }
    let purged = (oldest()? - first) / ROUND.as_secs_f64() / ROUNDS as f64;
    println!("{title}: steps a second in {ROUNDS} rounds, with {} finished instances", many());
    for (name, rates) in ["new store", "large store", "while purging"].into_iter().zip(rates) {
        println!("  {name:<15}{rates:.0?}, median {:.0}", median(rates.clone()));
    }
    println!("  purged meanwhile: {purged:.0} a second");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    const OLDEST: &str = "SELECT min(seq) FROM ps_instances";
    let directory = tempfile::tempdir()?;
    let [small, large] = ["small.db", "large.db"].map(|name| directory.path().join(name).display().to_string());
    rate(&large, "forever", Duration::ZERO).await?;
    let db = rusqlite::Connection::open(&large)?;
    db.execute_batch(&format!(
        "PRAGMA journal_mode = off; BEGIN; {}; COMMIT; PRAGMA journal_mode = wal",
        multiply(true)
    ))?;
    compare("SQLite", [&small, &large], || Ok(db.query_row(OLDEST, [], |row| row.get(0))?)).await?;
    drop((db, directory));

    let server = Postgres::start(&[("postgresql.conf", "fsync = on\nshared_buffers = 256MB\nmax_wal_size = 4GB")]);
    let (small, large) = (server.database(), server.database());
    rate(&large.url(), "forever", Duration::ZERO).await?;
    large.sql(&multiply(false));
    large.sql("VACUUM ANALYZE");
    server.sql("CHECKPOINT");
    compare("PostgreSQL", [&small.url(), &large.url()], || Ok(large.sql(OLDEST).parse()?)).await
}
