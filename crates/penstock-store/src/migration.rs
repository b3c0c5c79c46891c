//! The steps of a migration, and the progress that is logged for a large store.

use std::time::{Duration, Instant};

/// A store with fewer instances migrates before anyone wonders.
const LARGE: i64 = 20_000;
const LOG_PERIOD: Duration = Duration::from_secs(1);

/// Gives the statements of some scripts, in which a semicolon that ends a line ends a statement. Each is logged as it is
/// taken, unless the last message was only a moment ago.
pub(crate) fn steps<'a>(scripts: &[&'a str], instances: i64) -> impl Iterator<Item = &'a str> + use<'a> {
    let statements = scripts.iter().flat_map(|script| script.split(";\n")).filter(|it| !it.trim().is_empty());
    let statements = Vec::from_iter(statements);
    let (count, mut logged_at) = (statements.len(), None::<Instant>);
    statements.into_iter().zip(1..).map(move |(statement, step): (_, usize)| {
        if instances >= LARGE && (step == count || logged_at.is_none_or(|at| at.elapsed() >= LOG_PERIOD)) {
            tracing::info!("upgrading the store, with up to {instances} instances: step {step} of {count}");
            logged_at = Some(Instant::now());
        }
        statement
    })
}
