//! Keeps some of the disk in a file beside the store, so that records can still be deleted once the disk is full.
//!
//! A deletion is itself written to the log, and the log can be used again only after its pages have been copied into the
//! store's file. The reserve has room for both. While the disk cannot spare a whole reserve, the store does not grow, and
//! only fills the pages that deletions have freed.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::sql::{Sql, only};
use crate::{Batch, Result, StoreError};

const MIB: u64 = 1 << 20;
const PAGE_BYTES: u64 = 4096;
/// A little more than the log holds between two of its checkpoints.
const MAX_BYTES: u64 = 20 * MIB;
/// Asking for the store's size costs a tenth of a small commit, so it is done only after about so many bytes.
const CHECK_BYTES: usize = 32 << 10;
/// What any write is taken to add.
const LEAST_BYTES: usize = 1 << 10;
/// SQLite's highest limit on the pages of a file.
const ANY_PAGES: u64 = 0xffff_fffe;

pub(super) struct Reserve {
    path: PathBuf,
    /// The size that it had when it was last found whole, or `None` if it must be looked at.
    whole_at: Mutex<Option<u64>>,
    /// About how many bytes have been written since the reserve was last checked against the store's size.
    unchecked_bytes: Mutex<usize>,
}

#[cfg(unix)]
fn free_bytes(path: &Path) -> u64 {
    let disk = path.parent().and_then(|directory| rustix::fs::statvfs(directory).ok());
    disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> u64 {
    u64::MAX
}

impl Reserve {
    pub fn beside(store: &Path) -> Self {
        let mut path = store.as_os_str().to_owned();
        path.push("-reserve");
        Self { path: path.into(), whole_at: Mutex::default(), unchecked_bytes: Mutex::default() }
    }

    /// False if there was nothing to give back.
    pub fn release(&self) -> bool {
        std::fs::remove_file(&self.path).is_ok()
    }

    /// Makes the reserve twice as large as the store, up to its limit, and lets the store grow only if there is room for that.
    fn replenish(&self, db: &Connection) -> Result<()> {
        let whole_at = &mut *self.whole_at.lock();
        if *whole_at == Some(MAX_BYTES) {
            return Ok(());
        }
        let pages = db.one("PRAGMA page_count", [], only::<u64>)?;
        let wanted = (pages * PAGE_BYTES / MIB * 2 * MIB).min(MAX_BYTES);
        if *whole_at >= Some(wanted) {
            return Ok(());
        }
        let held = self.path.metadata().map_or(0, |file| file.len());
        let spare = free_bytes(&self.path).saturating_add(held);
        // What the reserve leaves is for the log.
        let has_room = held >= wanted || spare >= wanted + wanted / 4;
        let missing = if has_room { wanted } else { spare / 2 }.saturating_sub(held);
        let is_extended = missing == 0 || self.extend(missing).is_ok();
        db.pragma_update(None, "max_page_count", if has_room { ANY_PAGES } else { pages })?;
        *whole_at = (has_room && is_extended).then_some(wanted);
        Ok(())
    }

    fn extend(&self, bytes: u64) -> io::Result<u64> {
        io::copy(&mut io::repeat(0).take(bytes), &mut File::options().append(true).create(true).open(&self.path)?)
    }

    /// Copies the log into the store's file, so that writes can begin at its start again. The reserve is given up if the
    /// file has to grow for that, since the pages that deletions have freed are of no use while the log has no room.
    fn reuse_log(&self, db: &Connection) {
        let copy = || db.execute_batch("PRAGMA wal_checkpoint(RESTART)").map_err(StoreError::from);
        // If the copy fails for good, the write's own error is the one to report.
        if copy().is_err_and(|error| error.is_disk_full()) && self.release() {
            _ = copy();
        }
    }

    /// Runs a write, and again if it found the disk full and room can be made. Apart from copying the log, only a write
    /// that adds no data may spend the reserve.
    pub fn write<T>(&self, db: &Connection, batch: Option<&Batch>, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        let is_full = |result: &Result<T>| result.as_ref().is_err_and(|error| error.is_disk_full());
        let mut result = write();
        if is_full(&result) {
            *self.whole_at.lock() = None;
            self.reuse_log(db);
            _ = self.replenish(db);
            result = write();
        }
        if is_full(&result) && !batch.is_some_and(Batch::adds_data) && self.release() {
            *self.whole_at.lock() = None;
            _ = db.pragma_update(None, "max_page_count", ANY_PAGES);
            self.reuse_log(db);
            result = write();
        }
        let unchecked = &mut *self.unchecked_bytes.lock();
        *unchecked += batch.map_or(0, Batch::size).max(LEAST_BYTES);
        if *unchecked >= CHECK_BYTES || self.whole_at.lock().is_none() {
            *unchecked = 0;
            _ = self.replenish(db);
        }
        result
    }
}
