//! Leases, and what becomes of a host's instances when its lease ends.

use std::sync::Arc;

use crate::support::*;

async fn a_host_that_lost_its_lease_commits_nothing(store: &impl Store) {
    let (lost, other) = (Host::join_expired(store, "lost").await, Host::join(store, "other").await);
    let (held, queued) = (lost.hold().await, lost.create(start()).await);
    lost.sleeper(LATER).await;
    other.maintenance(NOW).await;
    let before = contents(store).await;

    for renew_lease in [false, true] {
        let batch = Batch {
            now: LATER,
            renew_lease,
            maintenance: true,
            starts: vec![start()],
            checkpoints: vec![full_checkpoint(held, 0)],
            events: vec![event("shop", "1")],
            commands: vec![CANCEL.to(queued)],
            adoptions: vec![held],
            ..lost.batch()
        };
        assert!(matches!(store.commit(Arc::new(batch)).await, Err(StoreError::LeaseLost)));
    }

    assert_eq!(contents(store).await, before);
}

async fn maintenance_ends_only_the_leases_that_ran_out(store: &impl Store) {
    let (expired, live) = (Host::join_expired(store, "expired").await, Host::join(store, "live").await);
    let (dropped, kept) = (expired.hold().await, live.hold().await);
    expired.save(Checkpoint { state: state("saved", None), ..checkpoint(dropped, 0, Next::Hold(Running)) }).await;
    live.commit(Batch { renew_lease: true, ..live.batch() }).await;
    let heir = Host::join(store, "heir").await;

    // Leases go by the database's clock, however wrong a host's is.
    heir.maintenance(Micros::MAX).await;

    assert!(expired.has_lost_its_lease().await);
    assert_eq!(live.save(checkpoint(kept, 0, complete())).await, Some(Completed));
    let taken = heir.adopt(dropped).await.unwrap();
    assert_eq!((taken.revision, taken.snapshot), (2, Some(b"saved".into())));
}

async fn a_lease_that_ran_out_stands_until_another_host_ends_it(store: &impl Store) {
    let host = Host::join_expired(store, "slow").await;
    let id = host.hold().await;

    host.maintenance(NOW).await;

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

async fn maintenance_can_spare_hosts_and_a_queue_poll_says_when_a_lease_runs_out(store: &impl Store) {
    let host = Host::join(store, "a").await;
    assert_eq!(host.queue_poll().await.next_lapse, None);
    Host::join(store, "live").await;
    assert!(host.queue_poll().await.next_lapse.unwrap().as_secs() > 80_000);
    let expired = Host::join_expired(store, "expired").await;

    host.commit(Batch { maintenance: true, spares_hosts: true, ..host.batch() }).await;

    assert!(!expired.has_lost_its_lease().await);
    assert!(host.queue_poll().await.next_lapse.unwrap().is_zero());
    host.hold().await;
    let listed: Vec<_> = store.hosts().await.unwrap().into_iter().map(|it| (it.name, it.loaded)).collect();
    assert_eq!(listed, [("a".into(), 1), ("live".into(), 0)]);
}

async fn an_instance_that_runs_on_four_dying_hosts_in_a_row_is_suspended(store: &impl Store) {
    let survivor = Host::join(store, "survivor").await;
    let (stuck, advancing, idle) =
        (survivor.create(start()).await, survivor.create(start()).await, survivor.sleeper(LATER).await);
    let bystander = survivor.create(start()).await;
    let die = async || {
        let doomed = Host::join_expired(store, "doomed").await;
        let claimed = doomed.adopt(stuck).await.unwrap();
        if claimed.is_suspect {
            doomed.save(checkpoint(stuck, claimed.revision, Next::Hold(Running))).await;
        }
        doomed.adopt(bystander).await.unwrap();
        let (one, two) = (doomed.adopt(advancing).await.unwrap(), doomed.adopt(idle).await.unwrap());
        doomed
            .save(Checkpoint { state: state("on", None), ..checkpoint(advancing, one.revision, Next::Hold(Running)) })
            .await;
        doomed.save(checkpoint(idle, two.revision, Next::Hold(Waiting))).await;
        survivor.maintenance(NOW).await;
        [status(store, stuck).await, status(store, advancing).await, status(store, idle).await]
    };
    // A host that leaves in good order does not count.
    let leaver = Host::join(store, "leaver").await;
    leaver.adopt(stuck).await.unwrap();
    store.leave(leaver.id).await.unwrap();

    assert_eq!([die().await, die().await, die().await], [[Pending, Pending, Waiting]; 3]);
    assert_eq!(die().await, [Suspended, Pending, Waiting]);
    assert_eq!(status(store, bystander).await, Pending);

    assert!(record(store, stuck).await.outcome.unwrap().contains("four hosts in a row"));
    survivor.command(stuck, Command::Resume).await;
    assert_eq!(die().await[0], Pending);
}

contract!(
    maintenance_can_spare_hosts_and_a_queue_poll_says_when_a_lease_runs_out,
    an_instance_that_runs_on_four_dying_hosts_in_a_row_is_suspended,
    a_host_that_lost_its_lease_commits_nothing,
    maintenance_ends_only_the_leases_that_ran_out,
    a_lease_that_ran_out_stands_until_another_host_ends_it,
    leaving_releases_what_the_host_held,
    leaving_again_does_not_harm_a_later_host,
);
