//! Keeps some of the disk in a file beside the store, so that records can still be deleted once the disk is full.
//!
//! A deletion is itself written to the log, and the log can be used again only after its pages have been copied into the
//! store's file. The reserve has room for both. While the disk cannot spare a whole reserve, the store does not grow, and
//! only fills the pages that deletions have freed.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::sql::{Sql, only};
use crate::Result;

const MIB: u64 = 1 << 20;
/// A little more than the log holds between two of its checkpoints.
const MAX_BYTES: u64 = 20 * MIB;
/// SQLite's highest limit on the pages of a file.
const ANY_PAGES: u64 = 0xffff_fffe;

pub(super) struct Reserve(PathBuf);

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
        Self(path.into())
    }

    /// False if there was nothing to give back.
    pub fn release(&self) -> bool {
        std::fs::remove_file(&self.0).is_ok()
    }

    /// Makes the reserve twice as large as the store, up to its limit, and lets the store grow only if there is room for that.
    pub fn replenish(&self, db: &Connection) -> Result<()> {
        let [pages, page_bytes] =
            [db.one("PRAGMA page_count", [], only::<u64>)?, db.one("PRAGMA page_size", [], only)?];
        let wanted = (pages * page_bytes / MIB * 2 * MIB).min(MAX_BYTES);
        let (held, mut most_pages) = (self.0.metadata().map_or(0, |file| file.len()), ANY_PAGES);
        if held < wanted {
            let spare = free_bytes(&self.0).saturating_add(held);
            // The rest is for the log.
            let (bytes, limit) = if spare >= wanted + wanted / 4 { (wanted, ANY_PAGES) } else { (spare / 2, pages) };
            most_pages = limit;
            // A store without its reserve is still sound, and the next commit tries again.
            _ = self.extend(bytes.saturating_sub(held));
        }
        if db.one("PRAGMA max_page_count", [], only::<u64>)? != most_pages {
            db.pragma_update(None, "max_page_count", most_pages)?;
        }
        Ok(())
    }

    fn extend(&self, bytes: u64) -> io::Result<u64> {
        io::copy(&mut io::repeat(0).take(bytes), &mut File::options().append(true).create(true).open(&self.0)?)
    }

    /// Runs a write, and again if it found the disk full and room can be made. Only one that adds no data gets the reserve.
    pub fn write<T>(&self, db: &Connection, adds_data: bool, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        let is_full = |result: &Result<T>| result.as_ref().is_err_and(|error| error.is_disk_full());
        // Each of these may fail on a full disk, and the write's own error is then the one to report.
        let reuse_log = || _ = db.execute_batch("PRAGMA wal_checkpoint(RESTART)");
        let mut result = write();
        if is_full(&result) {
            reuse_log();
            _ = self.replenish(db);
            result = write();
        }
        if is_full(&result) && !adds_data && self.release() {
            _ = db.pragma_update(None, "max_page_count", ANY_PAGES);
            reuse_log();
            result = write();
        }
        _ = self.replenish(db);
        result
    }
}
