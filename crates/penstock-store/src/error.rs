//! Why the store could not do what was asked.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot open the store {}: {cause}", path.display())]
    CannotOpen { path: PathBuf, cause: String },
    #[error("{} is not a Penstock store: {cause}. It was left as it is; choose another path", path.display())]
    Foreign { path: PathBuf, cause: &'static str },
    #[error("cannot open the store {url}: {cause}")]
    CannotConnect { url: String, cause: String },
    #[error("the store has schema {found}, but this build supports up to {supported}; upgrade Penstock")]
    SchemaTooNew { found: u32, supported: u32 },
    #[error("this host's lease has ended, and its instances have passed to others")]
    LeaseLost,
    #[error("the store is unavailable: {0}")]
    Unavailable(Box<dyn std::error::Error + Send + Sync>),
    /// Something in the batch itself is at fault, so sending it again would not help.
    #[error("the store refused the change: {0}")]
    Refused(Box<dyn std::error::Error + Send + Sync>),
    #[error(
        "the store's format is too old for this release to run beside its hosts, and the host {host} still runs on it. Stop the hosts of the older version first, \
         or use that version's binary"
    )]
    OlderHost { host: String },
    #[error("the store did not answer, so the change may or may not have been made: {0}")]
    InDoubt(Box<dyn std::error::Error + Send + Sync>),
}

impl StoreError {
    pub fn is_disk_full(&self) -> bool {
        let Self::Unavailable(cause) = self else { return false };
        #[cfg(feature = "postgres")]
        if crate::postgres::is_disk_full(&**cause) {
            return true;
        }
        cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) == Some(rusqlite::ErrorCode::DiskFull)
    }
}
