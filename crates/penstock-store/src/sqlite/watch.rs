//! Looks for the writes and deaths of other processes, on a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rusqlite::Connection;

use super::sql::{Sql, only};
use super::{Shared, hosts};
use crate::HostId;

const PERIOD: Duration = Duration::from_millis(10);

pub(super) struct Watcher {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    /// `seen` is the writer's [`data_version`].
    pub fn start(shared: Arc<Shared>, seen: i64) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread =
            thread::Builder::new().name("penstock-watch".into()).spawn(move || watch(&shared, seen, &stopped))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

/// Waits for the thread, which would otherwise keep the file open and its hosts alive after the store is dropped.
impl Drop for Watcher {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Changes only when another connection commits.
pub(super) fn data_version(db: &Connection) -> rusqlite::Result<i64> {
    db.one("PRAGMA data_version", [], only)
}

fn watch(shared: &Shared, mut seen: i64, stopped: &Receiver<()>) {
    let mut has_peers = true;
    while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
        let db = shared.writer.lock();
        // A failure to read is for the next commit to report.
        let version = data_version(&db).unwrap_or(seen);
        let has_changed = std::mem::replace(&mut seen, version) != version;
        let mut has_died = false;
        if has_changed || has_peers {
            let ours = shared.locks.lock();
            let any_other = |hosts: Vec<HostId>| hosts.iter().any(|host| !ours.contains_key(host));
            has_peers = db.all("SELECT id FROM ps_hosts", [], only).map_or(true, any_other);
            has_died = has_peers && hosts::dead(&db, &shared.path).is_ok_and(any_other);
        }
        if has_changed || has_died {
            shared.changed.notify_one();
        }
    }
}
