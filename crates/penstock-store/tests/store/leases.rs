//! Leases, and what becomes of a host's instances when its lease ends.

use std::sync::Arc;

use crate::support::*;

async fn a_host_that_lost_its_lease_commits_nothing(store: &impl Store) {
    let (lost, other) = (Host::join_expired(store, "lost").await, Host::join(store, "other").await);
    let (held, queued) = (lost.hold().await, lost.create(start()).await);
    lost.sleeper(LATER).await;
    other.upkeep(NOW).await;
    let before = contents(store).await;

    for renew_lease in [false, true] {
        let group = Group {
            now: LATER,
            renew_lease,
            upkeep: true,
            starts: vec![start()],
            checkpoints: vec![full_checkpoint(held, 0)],
            events: vec![event("shop", "1")],
            commands: vec![(queued, CANCEL)],
            adoptions: vec![held],
            ..lost.group()
        };
        assert!(matches!(store.commit(Arc::new(group)).await, Err(StoreError::LeaseLost)));
    }

    assert_eq!(contents(store).await, before);
}

async fn upkeep_ends_only_the_leases_that_ran_out(store: &impl Store) {
    let (expired, live) = (Host::join_expired(store, "expired").await, Host::join(store, "live").await);
    let (dropped, kept) = (expired.hold().await, live.hold().await);
    expired.save(Checkpoint { state: state("saved", None), ..checkpoint(dropped, 0, Next::Hold(Running)) }).await;
    live.commit(Group { renew_lease: true, ..live.group() }).await;
    let heir = Host::join(store, "heir").await;

    // Leases go by the database's clock, however wrong a host's is.
    heir.upkeep(Micros::MAX).await;

    assert!(expired.has_lost_its_lease().await);
    assert_eq!(live.save(checkpoint(kept, 0, complete())).await, Some(Completed));
    let taken = heir.adopt(dropped).await.unwrap();
    assert_eq!((taken.revision, taken.snapshot), (2, Some(b"saved".into())));
}

async fn a_lease_that_ran_out_stands_until_another_host_ends_it(store: &impl Store) {
    let host = Host::join_expired(store, "slow").await;
    let id = host.hold().await;

    host.upkeep(NOW).await;

    assert_eq!(host.save(checkpoint(id, 0, complete())).await, Some(Completed));
}

async fn leaving_releases_what_the_host_held(store: &impl Store) {
    let (host, other) = (Host::join(store, "a").await, Host::join(store, "b").await);
    let (released, kept) = (host.hold().await, other.hold().await);

    store.leave(host.id).await.unwrap();

    let found = record(store, released).await;
    assert_eq!((found.status, found.host), (Pending, None));
    assert!(host.has_lost_its_lease().await);
    assert_eq!(other.claim(Medium, Line::Resumed, 9).await, [released]);
    assert_eq!(record(store, kept).await.host.as_deref(), Some("b"));
}

async fn leaving_again_does_not_harm_a_later_host(store: &impl Store) {
    let first = Host::join(store, "a").await;
    store.leave(first.id).await.unwrap();
    let second = Host::join(store, "a").await;
    let id = second.hold().await;

    store.leave(first.id).await.unwrap();

    assert_ne!(first.id, second.id);
    assert_eq!(second.save(checkpoint(id, 0, complete())).await, Some(Completed));
}

contract!(
    a_host_that_lost_its_lease_commits_nothing,
    upkeep_ends_only_the_leases_that_ran_out,
    a_lease_that_ran_out_stands_until_another_host_ends_it,
    leaving_releases_what_the_host_held,
    leaving_again_does_not_harm_a_later_host,
);
