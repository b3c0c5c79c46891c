//! What `serve` saves so that its user's commands can sign in by themselves.
//!
//! | File | Holds | Lasts |
//! |---|---|---|
//! | `tokens/ID` | The secret of a store's admin token | For good, since the store keeps only its hash |
//! | `servers/ID` | A server's address, and the token for it | While that server listens |
//!
//! The files go in several directories, because a command may share only one of them with the server: `.penstock` in
//! the working directory, `.penstock` beside a SQLite store, and the user's state directory. One that cannot be
//! written is left out, as under a service manager that allows a single directory.

mod files;
mod servers;
mod tokens;

use std::path::PathBuf;

pub use servers::{Registration, RunningServer};

use crate::config::Config;

const HIDDEN: &str = ".penstock";

pub struct Saved {
    directories: Vec<PathBuf>,
}

impl Saved {
    pub fn new(config: &Config) -> Self {
        let store = config.store();
        let beside_store = penstock::store::is_file(&store.to_string_lossy()).then(|| store.with_file_name(HIDDEN));
        let all = [Some(PathBuf::from(HIDDEN)), beside_store, state_directory()].into_iter().flatten();
        let mut directories = Vec::from_iter(all.filter_map(|directory| std::path::absolute(directory).ok()));
        directories.dedup();
        Self { directories }
    }

    /// The user's state directory alone, for a server that must leave nothing in its working directory.
    pub fn for_user() -> Self {
        Self { directories: Vec::from_iter(state_directory()) }
    }

    fn subdirectories(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.directories.iter().map(move |directory| directory.join(name))
    }
}

/// As the XDG Base Directory specification has it, which ignores a relative path.
fn state_directory() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("penstock"))
}
