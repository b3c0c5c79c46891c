//! Tells which hosts live.
//!
//! Each host also locks a file of its own beside the store. The system drops that lock when the process
//! dies, so the others need not wait for its lease to run out.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::Connection;

use super::sql::{Sql, tuple};
use crate::{HostId, HostRecord, Micros, Result, StoreError};

/// The database's clock: every host of one file is on one machine.
fn clock() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as Micros)
}

fn lock_path(store: &Path, host: HostId) -> PathBuf {
    let mut name = store.as_os_str().to_owned();
    name.push(format!("-host-{host}"));
    name.into()
}

/// The lock must be kept for as long as the host lives.
pub(super) fn lock(store: &Path, host: HostId) -> Result<File> {
    let path = lock_path(store, host);
    let lock = File::create(&path).and_then(|file| file.try_lock().map(|()| file).map_err(Into::into));
    lock.map_err(|cause| StoreError::Unavailable(format!("cannot lock {}: {cause}", path.display()).into()))
}

pub(super) fn has_exited(store: &Path, host: HostId) -> bool {
    match File::open(lock_path(store, host)) {
        Ok(file) => !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_))),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

pub(super) fn dead(db: &Connection, store: &Path) -> rusqlite::Result<Vec<HostId>> {
    let hosts: Vec<(HostId, bool)> = db.all("SELECT id, expires_at <= ?1 FROM ps_hosts", [clock()], tuple)?;
    Ok(hosts
        .into_iter()
        .filter(|(host, has_expired)| *has_expired || has_exited(store, *host))
        .map(|it| it.0)
        .collect())
}

/// The name of a host that is not dead. It reads only what every format has.
pub(super) fn any_alive(db: &Connection, store: &Path) -> rusqlite::Result<Option<String>> {
    let (hosts, dead): (Vec<(HostId, String)>, _) =
        (db.all("SELECT id, name FROM ps_hosts", [], tuple)?, dead(db, store)?);
    Ok(hosts.into_iter().find(|host| !dead.contains(&host.0)).map(|host| host.1))
}

/// The hosts that are not dead, whether or not anyone has revoked those.
pub(super) fn alive(db: &Connection, store: &Path) -> rusqlite::Result<Vec<HostRecord>> {
    let sql = "SELECT id, name, offers, workers, joined_at, expires_at,
                      (SELECT count(*) FROM ps_checkpoints WHERE owner = h.id), version, format
               FROM ps_hosts h ORDER BY id";
    let hosts = db.all(sql, [], |row| {
        let (id, name, offers, background_workers, joined_at, expires_at, loaded, version, format) = tuple(row)?;
        let offers = serde_json::from_str(String::as_str(&offers)).unwrap_or_default();
        Ok((id, HostRecord { name, version, format, offers, background_workers, joined_at, expires_at, loaded }))
    })?;
    let dead = dead(db, store)?;
    Ok(hosts.into_iter().filter(|host| !dead.contains(&host.0)).map(|host| host.1).collect())
}

/// Only once their revocation is committed, because a host without its file is taken for dead.
pub(super) fn remove_locks(store: &Path, revoked: &[HostId]) {
    for host in revoked {
        // A file that stays behind is empty, and its number is never used again.
        _ = std::fs::remove_file(lock_path(store, *host));
    }
}
