//! Opens the store that a path or a URL names.

use std::path::PathBuf;
use std::sync::Arc;

use penstock_store::{SqliteStore, Store};

use crate::error::Error;
use crate::settings::Settings;

pub(crate) enum Location {
    Named(PathBuf),
    Open(Arc<dyn Store>),
}

impl Location {
    pub async fn open(self, _settings: &Settings) -> Result<Arc<dyn Store>, Error> {
        let name = match self {
            Self::Open(store) => return Ok(store),
            Self::Named(name) => name,
        };
        if let Some((scheme, _)) = name.to_str().and_then(|store| store.split_once("://")) {
            let problem = format!("a `{scheme}://` store is not supported; give the path of a SQLite file");
            return Err(Error::Setting { name: "store".to_owned(), problem });
        }
        Ok(Arc::new(SqliteStore::open(&name).await?))
    }
}
