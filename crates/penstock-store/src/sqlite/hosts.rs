//! Hosts and their leases.
//!
//! Each host also locks a file of its own beside the store. The system drops that lock when the process
//! dies, so the others need not wait for its lease to run out.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, params};

use super::places::{self, Entry};
use super::sql::{Sql, only, tuple};
use crate::{
    CRASH_LOOP, Delegation, HostId, HostRecord, MAX_CRASHES, Micros, NewHost, Result, Status, StoreError, micros,
};

/// The database's clock: every host of one file is on one machine.
fn clock() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as Micros)
}

fn lock_path(store: &Path, host: HostId) -> PathBuf {
    let mut name = store.as_os_str().to_owned();
    name.push(format!("-host-{host}"));
    name.into()
}

/// Gives the lock too, which must be kept for as long as the host lives.
pub(super) fn join(db: &Connection, store: &Path, host: &NewHost) -> Result<(HostId, File)> {
    let Delegation { after, takes_oldest, demotes } = host.delegation;
    let (offers, lease) = (super::json_array(&host.offers), micros(host.lease));
    db.run(
        "INSERT INTO ps_hosts (name, offers, workers, lease, joined_at, expires_at, delegate_after, takes_oldest, demotes)
         VALUES (?1, ?2, ?3, ?4, ?5, ?4 + ?5, ?6, ?7, ?8)",
        params![host.name, offers, host.background_workers, lease, clock(), micros(after), takes_oldest, demotes],
    )?;
    let (id, path) = (db.last_insert_rowid(), lock_path(store, db.last_insert_rowid()));
    let lock = File::create(&path).and_then(|file| file.try_lock().map(|()| file).map_err(Into::into));
    Ok((id, lock.map_err(|cause| StoreError::Unavailable(format!("cannot lock {}: {cause}", path.display()).into()))?))
}

/// A lease that has run out still stands until someone ends it, so nothing can have been taken over.
pub(super) fn check_lease(db: &Connection, host: HostId, renew: bool) -> Result<()> {
    let stands = if renew {
        db.run("UPDATE ps_hosts SET expires_at = lease + ?2 WHERE id = ?1", [host, clock()])? == 1
    } else {
        db.one("SELECT EXISTS (SELECT 1 FROM ps_hosts WHERE id = ?1)", [host], only)?
    };
    if stands { Ok(()) } else { Err(StoreError::LeaseLost) }
}

pub(super) fn dead(db: &Connection, store: &Path) -> rusqlite::Result<Vec<HostId>> {
    let has_exited = |host| match File::open(lock_path(store, host)) {
        Ok(file) => !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_))),
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    let hosts: Vec<(HostId, bool)> = db.all("SELECT id, expires_at <= ?1 FROM ps_hosts", [clock()], tuple)?;
    Ok(hosts.into_iter().filter(|(host, has_expired)| *has_expired || has_exited(*host)).map(|it| it.0).collect())
}

/// The hosts that are not dead, whether or not anyone has revoked those.
pub(super) fn alive(db: &Connection, store: &Path) -> rusqlite::Result<Vec<HostRecord>> {
    let sql = "SELECT id, name, offers, workers, joined_at, expires_at,
                      (SELECT count(*) FROM ps_checkpoints WHERE owner = h.id)
               FROM ps_hosts h ORDER BY id";
    let hosts = db.all(sql, [], |row| {
        let (id, name, offers, background_workers, joined_at, expires_at, loaded): (_, _, String, _, _, _, _) =
            tuple(row)?;
        let offers = serde_json::from_str(&offers).unwrap_or_default();
        Ok((id, HostRecord { name, offers, background_workers, joined_at, expires_at, loaded }))
    })?;
    let dead = dead(db, store)?;
    Ok(hosts.into_iter().filter(|host| !dead.contains(&host.0)).map(|host| host.1).collect())
}

pub(super) fn next_lapse(db: &Connection, host: HostId) -> rusqlite::Result<Option<Duration>> {
    let sql = "SELECT max(0, min(expires_at) - ?2) FROM ps_hosts WHERE id <> ?1";
    Ok(db.one(sql, [host, clock()], only::<Option<u64>>)?.map(Duration::from_micros))
}

/// `found_dead` is the time of the host that found it so. Timers go by hosts' time, so without it none is due.
pub(super) fn revoke(db: &Connection, host: HostId, found_dead: Option<Micros>) -> rusqlite::Result<()> {
    let (now, entry) = found_dead.map_or_else(|| (clock(), Entry::ByTimer), |now| (now, Entry::InTurn));
    db.run("DELETE FROM ps_hosts WHERE id = ?1", [host])?;
    let sql = "UPDATE ps_checkpoints
               SET crashes = crashes + (?2 AND (SELECT status FROM ps_instances WHERE seq = instance) = ?3)
               WHERE owner = ?1 RETURNING instance, crashes >= ?4";
    let mut held = db.all(sql, params![host, found_dead.is_some(), Status::Running, MAX_CRASHES], tuple)?;
    held.sort_unstable_by_key(|&(seq, is_crash_loop): &(_, bool)| (!is_crash_loop, seq));
    for (seq, is_crash_loop) in held {
        match is_crash_loop {
            true => places::halt(db, seq, Status::Suspended, CRASH_LOOP, now)?,
            false => places::release(db, seq, now, entry)?,
        };
    }
    db.run("DELETE FROM ps_notifications WHERE owner = ?1", [host]).map(drop)
}

/// Only once their revocation is committed, because a host without its file is taken for dead.
pub(super) fn remove_locks(store: &Path, revoked: &[HostId]) {
    for host in revoked {
        // A file that stays behind is empty, and its number is never used again.
        _ = std::fs::remove_file(lock_path(store, *host));
    }
}
