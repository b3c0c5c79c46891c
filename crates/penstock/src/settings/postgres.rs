//! The settings under `[postgres]`.

use penstock_store::PostgresOptions;

use super::Reader;
use crate::error::Error;

/// It is written into SQL, and the server cuts a longer name short.
fn schema(text: &str) -> Result<String, String> {
    let name = text.to_ascii_lowercase();
    let is_plain = name.len() <= 63 && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    if !is_plain || !name.starts_with(|it: char| it.is_ascii_alphabetic()) {
        Err(format!("`{text}` must be a letter and then up to 62 letters, digits and underscores"))
    } else if name.starts_with("pg_") || ["public", "information_schema"].contains(&name.as_str()) {
        Err(format!("`{text}` is PostgreSQL's own, and the engine needs a schema to itself"))
    } else {
        Ok(name)
    }
}

impl Reader<'_> {
    pub(super) fn postgres(&mut self) -> Result<PostgresOptions, Error> {
        Ok(PostgresOptions {
            schema: self.read("postgres.schema", "penstock", schema)?,
            pool_size: self.count("postgres.pool_size", 4, 1..=1000)?,
            notifies: self.flag("postgres.notifications", "true")?,
            timeout: self.duration("postgres.timeout", "10s", 100)?,
        })
    }
}
