//! Commands to an instance that a host holds.

use crate::support::*;

async fn a_stop_is_repeated_to_the_holder_until_it_releases(store: &impl Store) {
    let (holder, other) = (Host::join(store, "a").await, Host::join(store, "b").await);
    for (stop, stopped) in [(Stop::Suspend, Suspended), (Stop::Cancel, Cancelled)] {
        let id = holder.hold().await;
        let order = [PendingCommand { id, stop: Some(stop), priority: Medium }];

        assert_eq!(other.command(id, Command::Stop(stop)).await, Commanded::Pending);

        assert_eq!(other.queue_poll().await.commands, []);
        assert_eq!(holder.queue_poll().await.commands, order);
        assert_eq!(holder.save(checkpoint(id, 0, Next::Hold(Running))).await, Some(Running));
        assert_eq!(holder.queue_poll().await.commands, order);
        assert_eq!(holder.save(checkpoint(id, 1, Next::Preempt)).await, Some(stopped));
        let queue_poll = holder.queue_poll().await;
        assert_eq!((queue_poll.commands, queue_poll.backlog), (vec![], [[0; 3]; 3]));
    }
}

async fn a_new_priority_is_told_once(store: &impl Store) {
    let (holder, other) = (Host::join(store, "a").await, Host::join(store, "b").await);
    let id = holder.hold().await;

    other.command(id, Command::SetPriority(High)).await;

    assert_eq!(other.queue_poll().await.commands, []);
    assert_eq!(holder.queue_poll().await.commands, [PendingCommand { id, stop: None, priority: High }]);
    assert_eq!(holder.queue_poll().await.commands, []);
}

async fn orders_outlive_the_holder(store: &impl Store) {
    let other = Host::join(store, "other").await;
    for leaves in [true, false] {
        let holder = Host::join_expired(store, "holder").await;
        let ids = [holder.hold().await, holder.hold().await, holder.hold().await];
        let commands =
            ids.into_iter().zip([SUSPEND, CANCEL, Command::SetPriority(High)]).map(|(id, it)| it.to(id)).collect();
        assert_eq!(other.commit(Batch { commands, ..other.batch() }).await.commands, [Commanded::Pending; 3]);

        if leaves {
            store.leave(holder.id).await.unwrap()
        } else {
            other.maintenance(NOW).await
        }

        assert_eq!((status(store, ids[0]).await, status(store, ids[1]).await), (Suspended, Cancelled));
        assert_eq!(other.claim(High, Line::Resumed, 9).await, [ids[2]]);
        assert_eq!(other.queue_poll().await.commands, []);
    }
}

async fn resume_withdraws_an_order_to_suspend(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    host.command(id, SUSPEND).await;

    assert_eq!(host.command(id, Command::Resume).await, Commanded::Pending);

    assert_eq!(host.queue_poll().await.commands, [PendingCommand { id, stop: None, priority: Medium }]);
    assert_eq!(host.save(checkpoint(id, 0, Next::Release)).await, Some(Pending));
}

async fn no_command_withdraws_an_order_to_cancel(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    host.command(id, SUSPEND).await;
    host.command(id, CANCEL).await;

    assert_eq!(host.command(id, SUSPEND).await, Commanded::Refused(Cancelled));
    assert_eq!(host.command(id, Command::Resume).await, Commanded::Refused(Cancelled));
    assert_eq!(host.command(id, Command::SetPriority(Low)).await, Commanded::Pending);

    assert_eq!(host.queue_poll().await.commands, [PendingCommand { id, stop: Some(Stop::Cancel), priority: Low }]);
}

async fn a_cancel_yields_only_to_completion(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for (command, next, expected) in [
        (CANCEL, complete(), Completed),
        (CANCEL, fault(), Cancelled),
        (CANCEL, Next::Suspend { error: "1".into() }, Cancelled),
        (SUSPEND, complete(), Completed),
        (SUSPEND, fault(), Faulted),
    ] {
        let id = host.hold().await;
        host.command(id, command).await;

        assert_eq!(host.save(checkpoint(id, 0, next)).await, Some(expected));
        assert_eq!(host.command(id, Command::Resume).await, Commanded::Refused(expected));
    }
}

async fn a_cancel_cleans_up_after_a_child_that_faults_in_the_same_batch(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let parent = host.hold().await;
    let lineage = Lineage { parent: Some(parent), is_awaited: true, depth: 1, ..Lineage::default() };
    let child = host.create(Start { claimed: true, lineage, ..start() }).await;
    assert_eq!(host.command(parent, CANCEL).await, Commanded::Pending);

    let checkpoints = vec![checkpoint(child, 0, fault()), checkpoint(parent, 0, Next::Release)];

    assert_eq!(host.commit(Batch { checkpoints, ..host.batch() }).await.checkpoints, [Some(Faulted), Some(Pending)]);
    assert!(record(store, parent).await.is_cancelling);
}

contract!(
    a_cancel_cleans_up_after_a_child_that_faults_in_the_same_batch,
    a_stop_is_repeated_to_the_holder_until_it_releases,
    a_new_priority_is_told_once,
    orders_outlive_the_holder,
    resume_withdraws_an_order_to_suspend,
    no_command_withdraws_an_order_to_cancel,
    a_cancel_yields_only_to_completion,
);
