//! A seeded simulation of several hosts on a real store, which checks every promise while things go wrong.
//!
//! `SEEDS=0..10000 cargo test --release --workspace --test simulation sqlite` runs more, and `TRACE=1` tells all
//! that happens.

mod backlog;
mod callers;
mod cluster;
mod database;
mod dice;
mod flows;
mod ledger;
mod link;
mod patterns;
mod releases;
mod run;
mod runners;
#[path = "../engine/store_calls.rs"]
mod store_calls;
mod undo;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use database::Kind;
use ledger::Summary;
use parking_lot::Mutex;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return default };
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number, or as in 0..1000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

/// On a thread of its own, since a virtual clock numbers ids by thread.
fn simulate(seed: u64, kind: Kind, has_faults: bool) -> Result<Summary, String> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let ran = std::thread::spawn(move || runtime().block_on(run::run(seed, kind, has_faults))).join();
    ran.unwrap_or_else(|_| Err("it panicked".to_owned()))
}

/// Stops at the first seed that breaks a promise.
fn explore(kind: Kind, default: Range<u64>) {
    let (seeds, failures, total) = (seeds(default), Mutex::new(Vec::new()), Mutex::new(Summary::default()));
    let next = AtomicU64::new(seeds.start);
    let work = || {
        while let Some(seed) =
            Some(next.fetch_add(1, Relaxed)).filter(|it| *it < seeds.end && failures.lock().is_empty())
        {
            match simulate(seed, kind, true) {
                Ok(summary) => total.lock().add(&summary),
                Err(broken) => failures.lock().push((seed, broken)),
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    if let Some((seed, broken)) = failures.into_inner().into_iter().min() {
        let name = format!("{kind:?}").to_lowercase();
        panic!("{broken}\nTo see it again: SEEDS={seed} TRACE=1 cargo test --workspace --test simulation {name}");
    }
    let counts = total.into_inner().counts;
    println!("{kind:?}, seeds {seeds:?}: {counts:?}");
    // Or the checks would pass for want of anything to check.
    let faults = ["crash", "takeover", "lost reply", "late commit", "refused request", "unstorable instance"];
    let work = ["repeated action", "event taken", "transaction", "handler", "preemption", "quick run", "backlog"];
    let of_runners =
        ["runner call", "runner crash", "runner stall", "lost runner reply", "repeated request", "refused result"];
    for what in faults.into_iter().chain(work).chain(of_runners).chain(["migration", "operation", "rerun", "undo"]) {
        assert!(seeds.end - seeds.start < 100 || counts.get(what) > Some(&10), "too few of: {what}");
    }
}

#[test]
fn on_sqlite_no_promise_is_broken() {
    explore(Kind::Sqlite, 0..150);
}

#[cfg(feature = "postgres")]
#[penstock_testing::needs(postgres)]
#[test]
fn on_postgres_no_promise_is_broken() {
    explore(Kind::Postgres, 0..10);
}

#[test]
fn on_sqlite_singletons_bursts_and_later_starts_keep_their_promises() {
    patterns::explore(Kind::Sqlite, seeds(0..20));
}

#[cfg(feature = "postgres")]
#[penstock_testing::needs(postgres)]
#[test]
fn on_postgres_singletons_bursts_and_later_starts_keep_their_promises() {
    patterns::explore(Kind::Postgres, seeds(0..3));
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..5 {
        assert_eq!(simulate(seed, Kind::Sqlite, true), simulate(seed, Kind::Sqlite, true), "seed {seed}");
    }
}

/// Promise 11. It has no faults, since only PostgreSQL can leave a commit in doubt, and it alone spares a late host's peers.
#[cfg(feature = "postgres")]
#[penstock_testing::needs(postgres)]
#[test]
fn both_stores_give_the_same_run_to_the_millisecond() {
    for seed in seeds(0..6) {
        let [sqlite, postgres] = [Kind::Sqlite, Kind::Postgres].map(|kind| simulate(seed, kind, false).unwrap());
        assert_eq!(sqlite, postgres, "seed {seed}");
    }
}
