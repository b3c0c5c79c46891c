//! What a PostgreSQL store is told beside its URL. Settings name these in a build without that store too.

use std::time::Duration;

#[derive(Debug, Clone)]
pub struct PostgresOptions {
    /// Only lower-case letters, digits and underscores.
    pub schema: String,
    /// The most connections for reads, and as many again for flows' SQL.
    pub pool_size: usize,
    /// Whether hosts wake each other with `NOTIFY`.
    pub notifies: bool,
    /// How long the server may take to accept a connection, or to answer.
    pub timeout: Duration,
}

/// A store's path or URL, with no password in it.
pub fn redacted(store: &str) -> String {
    let Some((scheme, rest)) = store.split_once("://") else { return store.to_owned() };
    // The last `@`, so that a password which should have been percent-encoded is hidden whole.
    let rest = match rest.rsplit_once('@').and_then(|(login, after)| Some((login.split_once(':')?.0, after))) {
        Some((user, after)) => format!("{user}:(hidden)@{after}"),
        None => rest.to_owned(),
    };
    let before = rest.to_ascii_lowercase().find("password=").map(|at| format!("{}password=(hidden)", &rest[..at]));
    format!("{scheme}://{}", before.unwrap_or(rest))
}
