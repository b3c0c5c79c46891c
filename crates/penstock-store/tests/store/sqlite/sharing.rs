//! Several stores on one file. Each has its own connections and locks, as a process would.

use std::time::Duration;

use tempfile::TempDir;
use tokio::time::timeout;

use super::{fresh, open};
use crate::support::*;

/// The limit only turns a hang into a failure.
async fn notices(store: &SqliteStore) -> bool {
    timeout(Duration::from_secs(60), store.changed()).await.is_ok()
}

#[tokio::test]
async fn stores_that_make_one_file_at_once_all_open_it() {
    for _ in 0..10 {
        let directory = TempDir::new().unwrap();

        let (a, b, c) = tokio::join!(open(&directory), open(&directory), open(&directory));

        let id = Host::join(&a, "a").await.hold().await;
        assert_eq!((status(&b, id).await, status(&c, id).await), (Running, Running));
    }
}

#[tokio::test]
async fn each_store_notices_the_others_writes() {
    let (directory, first) = fresh().await;
    let second = open(&directory).await;
    for (writer, reader) in [(&first, &second), (&second, &first)] {
        let id = Host::join(writer, "a").await.create(start()).await;

        assert!(notices(reader).await);
        assert_eq!(status(reader, id).await, Pending);
    }
}

#[tokio::test]
async fn a_dropped_store_is_dead_long_before_its_lease_runs_out() {
    let (directory, dying) = fresh().await;
    let id = Host::join(&dying, "dying").await.hold().await;
    // Opened after the other's last write, so that only its death can be noticed.
    let store = open(&directory).await;
    let heir = Host::join(&store, "heir").await;
    heir.maintenance(NOW).await;
    assert_eq!(record(&store, id).await.host.as_deref(), Some("dying"));

    drop(dying);

    assert!(notices(&store).await);
    assert_eq!(store.overview(None).await.unwrap().background_workers, 4);
    heir.maintenance(NOW).await;
    assert_eq!(heir.claim(Medium, Line::Resumed, 9).await, [id]);
}

#[tokio::test]
async fn a_store_that_once_lost_a_lease_still_notices_deaths() {
    let (directory, store) = fresh().await;
    let lost = Host::join_expired(&store, "lost").await;
    Host::join(&store, "again").await.maintenance(NOW).await;
    assert!(lost.has_lost_its_lease().await);
    let dying = open(&directory).await;
    // One write, so that once it has been noticed no other hint is due.
    dying.join(new_host("dying")).await.unwrap();
    assert!(notices(&store).await);

    drop(dying);

    assert!(notices(&store).await);
}

#[cfg(unix)]
#[tokio::test]
async fn a_host_is_seen_to_live_through_a_link_to_its_store() {
    let (directory, store) = fresh().await;
    let host = Host::join(&store, "a").await;
    let elsewhere = TempDir::new().unwrap();
    std::os::unix::fs::symlink(super::path(&directory), super::path(&elsewhere)).unwrap();
    let linked = open(&elsewhere).await;

    Host::join(&linked, "b").await.maintenance(NOW).await;

    assert!(!host.has_lost_its_lease().await);
}
