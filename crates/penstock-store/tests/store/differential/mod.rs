//! The same seeded histories on both stores, with every answer and the order of every event compared.
//!
//! `SEEDS=0..500` runs more of them.

mod history;
mod view;

use history::History;
use penstock_testing::needs;

const STEPS: usize = 150;

fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("SEEDS").unwrap_or("0..4".to_owned());
    let (first, end) = range.split_once("..").expect("SEEDS is a range, as in 0..500");
    first.parse().unwrap()..end.parse().unwrap()
}

#[needs(postgres)]
#[tokio::test]
async fn both_stores_give_the_same_results_in_the_same_order() {
    for seed in seeds() {
        let ((_directory, sqlite), (_database, postgres)) =
            (crate::sqlite::fresh().await, crate::postgres::fresh().await);
        let (mut one, mut other) = (History::begin(&sqlite, seed).await, History::begin(&postgres, seed).await);
        for step in 0..STEPS {
            let ((change, on_sqlite), (_, on_postgres)) = tokio::join!(one.step(), other.step());
            let only = |lines: &[String], others: &[String]| {
                let differing = lines.iter().zip(0..).filter(|(line, at)| others.get(*at) != Some(line));
                Vec::from_iter(differing.take(4).map(|(line, _)| line.as_str())).join("\n")
            };
            assert!(
                on_sqlite == on_postgres,
                "seed {seed}, step {step}\n\nSQLite:\n{}\n\nPostgreSQL:\n{}\n\nafter {change}",
                only(&on_sqlite, &on_postgres),
                only(&on_postgres, &on_sqlite)
            );
        }
    }
}
