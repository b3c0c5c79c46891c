//! The store that a path or a URL names.

use std::path::PathBuf;
use std::sync::Arc;

use penstock_store::{SqliteStore, Store};
pub use penstock_store::{backup, redacted};

use crate::error::Error;
use crate::settings::Settings;

pub(crate) enum Location {
    Named(PathBuf),
    Open(Arc<dyn Store>),
}

/// Whether it is meant as a path, and not as a URL or as libpq's keywords.
pub fn is_file(name: &str) -> bool {
    let name = name.trim().to_ascii_lowercase();
    !["://", "dbname=", "password="].iter().any(|it| name.contains(it))
        && !["postgres:", "postgresql:", "host="].iter().any(|it| name.starts_with(it))
}

/// Removes the schema of an engine that had these settings, and has shut down.
#[cfg(feature = "postgres")]
pub async fn destroy_schema(url: &str, settings: &Settings) -> Result<(), Error> {
    Ok(penstock_store::PostgresStore::open(url, &settings.postgres).await?.destroy().await?)
}

impl Location {
    pub async fn open(self, settings: &Settings) -> Result<Arc<dyn Store>, Error> {
        let name = match self {
            Self::Open(store) => return Ok(store),
            Self::Named(name) => name,
        };
        let text = name.to_string_lossy();
        let problem = match text.trim().split_once("://").map(|url| url.0.to_ascii_lowercase()).as_deref() {
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => {
                return Ok(Arc::new(penstock_store::PostgresStore::open(&text, &settings.postgres).await?));
            }
            #[cfg(not(feature = "postgres"))]
            Some("postgres" | "postgresql") => {
                format!("the schema `{}` needs the crate's `postgres` feature", settings.postgres.schema)
            }
            Some(scheme) => format!("a `{scheme}://` store is not supported; give a SQLite file or a postgres:// URL"),
            // It would otherwise become a file with a password in its name.
            None if !is_file(&text) => "write it as postgres://USER@HOST/DATABASE".to_owned(),
            None => return Ok(Arc::new(SqliteStore::open(&name).await?)),
        };
        Err(Error::Setting { name: "store".to_owned(), problem })
    }
}
