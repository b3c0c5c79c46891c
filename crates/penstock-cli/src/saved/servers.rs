//! The servers that are running on this machine, each with the token for it.
//!
//! A server keeps a lock on its files for as long as it listens, and the system lifts the lock however the process
//! ends. A file that is not locked is not used, so a token never goes to a program that took over the port.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Saved, files};
use crate::endpoint::Endpoint;

const SERVERS: &str = "servers";

#[derive(Serialize, Deserialize)]
pub struct RunningServer {
    pub endpoint: Endpoint,
    pub token: String,
    network: String,
}

/// A server's files, which are removed when this is dropped.
pub struct Registration {
    locked: Vec<(PathBuf, File)>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        for (path, _) in &self.locked {
            _ = std::fs::remove_file(path);
        }
    }
}

/// Tells apart the machines and containers that share a directory, to each of which `127.0.0.1` is another place.
fn this_network() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    format!("{} {}", boot.trim(), namespace.display())
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

fn register_in(directory: &Path, server: &RunningServer) -> io::Result<(PathBuf, File)> {
    let draft = files::draft(directory, &serde_json::to_string(server)?)?;
    // It is locked before it gets its name, or a server that starts meanwhile would remove it as abandoned.
    draft.as_file().lock()?;
    let path = directory.join(uuid::Uuid::now_v7().simple().to_string());
    let file = draft.persist(&path)?;
    Ok((path, file))
}

/// Removes the files of servers that were killed.
fn remove_abandoned(directory: &Path) {
    for path in files::list(directory) {
        if File::open(&path).is_ok_and(|file| !is_locked(&file)) {
            _ = std::fs::remove_file(path);
        }
    }
}

impl Saved {
    /// The caller must be listening on `endpoint`, and go on doing so until it drops the registration.
    pub fn register_server(&self, endpoint: Endpoint, token: &str) -> Registration {
        let server = RunningServer { endpoint, token: token.to_owned(), network: this_network() };
        let mut locked = Vec::new();
        for directory in self.subdirectories(SERVERS) {
            remove_abandoned(&directory);
            locked.extend(register_in(&directory, &server));
        }
        Registration { locked }
    }

    pub fn running_servers(&self) -> Vec<RunningServer> {
        let network = this_network();
        let paths = self.subdirectories(SERVERS).flat_map(|directory| files::list(&directory));
        let locked = paths.filter_map(|path| File::open(path).ok()).filter(is_locked);
        let servers = locked.filter_map(|file| serde_json::from_str::<RunningServer>(&files::read(&file)?).ok());
        servers.filter(|server| server.network == network).collect()
    }
}
