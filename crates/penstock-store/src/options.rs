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
    let in_field = store.to_ascii_lowercase().find("password=");
    let store = in_field.map_or_else(|| store.to_owned(), |at| format!("{}password=(hidden)", &store[..at]));
    // The last `@`, so that a password which should have been percent-encoded is hidden whole.
    let hide = || {
        let (login, address) = store.rsplit_once('@')?;
        let (scheme, login) = login.split_once(':')?;
        Some(format!("{scheme}:{}:(hidden)@{address}", login.split_once(':')?.0))
    };
    hide().unwrap_or(store)
}
