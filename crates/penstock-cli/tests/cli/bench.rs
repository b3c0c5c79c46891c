//! `bench` works in a scratch store, and leaves nothing.

use penstock_testing::{Postgres, needs};

use crate::support::*;

#[test]
fn every_workload_runs_beside_the_store_and_never_in_it() {
    let sandbox = Sandbox::new();
    sandbox.write("data/shop.db", "not to be opened");
    let results = sandbox.run("bench --store data/shop.db --duration 50ms --set queue.workers=8 --json").json();

    let results = results["results"].as_array().unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(|it| &it["workload"])), ["steps", "http", "latency", "priority"]);
    assert!(results.iter().all(|it| it["flows"].as_u64() > Some(0) && it["p99_ms"].as_f64() >= it["p50_ms"].as_f64()));
    assert_eq!(std::fs::read_dir(sandbox.path("data")).unwrap().count(), 1);
    assert_eq!(sandbox.lines("data/shop.db"), ["not to be opened"]);
    sandbox.run("bench --store missing/shop.db").fails(2, &["scratch store", "missing"]);
    sandbox.run("bench --set queue.background_share=0").fails(2, &["background workers"]);
}

#[needs(postgres)]
#[test]
fn on_postgresql_its_schema_is_dropped() {
    let database = Postgres::shared().database();
    let ran = Sandbox::new().run(&format!("bench LATENCY --duration 50ms --store {}", database.url()));
    assert!(ran.ok().contains("latency"));
    assert_eq!(database.count("pg_namespace WHERE nspname LIKE 'penstock%'"), 0);
}
