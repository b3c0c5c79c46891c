//! Checkpoints, their fencing, and the batches that carry them.

use crate::support::*;

async fn a_claim_returns_the_last_snapshot(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    for (revision, snapshot) in [(0, "one"), (1, "two")] {
        let step = Checkpoint { state: state(snapshot, None), ..checkpoint(id, revision, Next::Hold(Running)) };
        assert_eq!(host.save(step).await, Some(Running));
    }
    // With no state of its own, this keeps the stored one.
    assert_eq!(host.save(Checkpoint { priority: Some(Low), ..checkpoint(id, 2, Next::Release) }).await, Some(Pending));

    assert_eq!(record(store, id).await.waiting_for, b"after two");
    assert_eq!(host.queue_poll().await.backlog[Low as usize], [1, 0, 0]);
    let snapshot = Some(b"two".into());
    let expected = Claimed {
        has_migration: false,
        id,
        revision: 4,
        definition: FLOW,
        priority: Low,
        input: "{}".into(),
        snapshot,
        parts: vec![],
        has_messages: false,
        messages: None,
        lineage: Lineage::default(),
        is_cancelling: false,
        is_suspect: false,
        permits: vec![],
    };
    assert_eq!(host.adopt(id).await, Some(expected));
}

async fn only_the_owner_can_checkpoint(store: &impl Store) {
    let (owner, other) = (Host::join(store, "a").await, Host::join(store, "b").await);
    let (held, queued) = (owner.hold().await, owner.create(start()).await);
    let before = contents(store).await;

    for id in [held, queued, Uuid::nil()] {
        assert_eq!(other.save(full_checkpoint(id, 0)).await, None);
        assert_eq!(other.save(checkpoint(id, 0, complete())).await, None);
    }

    assert_eq!(contents(store).await, before);
    assert_eq!(owner.save(full_checkpoint(held, 0)).await, Some(Pending));
}

async fn only_the_present_revision_can_checkpoint(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    host.save(checkpoint(id, 0, Next::Hold(Running))).await;
    let before = contents(store).await;

    for revision in [0, 2] {
        assert_eq!(host.save(full_checkpoint(id, revision)).await, None);
        assert_eq!(host.save(checkpoint(id, revision, complete())).await, None);
    }

    assert_eq!(contents(store).await, before);
    assert_eq!(host.save(full_checkpoint(id, 1)).await, Some(Pending));
}

async fn a_revision_from_an_earlier_claim_is_refused(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    host.save(checkpoint(id, 0, Next::Release)).await;
    assert_eq!(host.save(checkpoint(id, 1, complete())).await, None);

    let claimed = host.adopt(id).await.unwrap();

    assert_eq!(host.save(checkpoint(id, 1, complete())).await, None);
    assert_eq!(host.save(checkpoint(id, claimed.revision, complete())).await, Some(Completed));
}

async fn a_held_instance_is_out_of_reach_whatever_its_status(store: &impl Store) {
    let (host, other) = (Host::join(store, "a").await, Host::join(store, "b").await);
    for held in [Pending, Running, Waiting] {
        let id = host.hold().await;
        let step = Checkpoint { state: state("idle", Some(NOW)), ..checkpoint(id, 0, Next::Hold(held)) };
        assert_eq!(host.save(step).await, Some(held));

        other.maintenance(LATER).await;

        let (found, queue_poll) = (record(store, id).await, other.queue_poll().await);
        assert_eq!((found.status, found.host.as_deref()), (held, Some("a")));
        assert_eq!((queue_poll.backlog, queue_poll.next_timer), ([[0; 3]; 3], None));
        assert_eq!(other.adopt(id).await, None);
    }
}

async fn an_ending_records_its_outcome_and_frees_the_instance(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for (next, ending, outcome, finished_at) in [
        (complete(), Completed, "42", Some(LATER)),
        (Next::Fault { error: "1".into() }, Faulted, "1", Some(LATER)),
        (Next::Suspend { error: "2".into() }, Suspended, "2", None),
    ] {
        let id = host.hold().await;
        let batch = Batch { now: LATER, checkpoints: vec![checkpoint(id, 0, next)], ..host.batch() };
        assert_eq!(host.commit(batch).await.checkpoints, [Some(ending)]);

        let found = record(store, id).await;
        assert_eq!((found.status, found.outcome.as_deref(), found.finished_at), (ending, Some(outcome), finished_at));
        assert_eq!(found.host, None);
        assert_eq!(host.save(checkpoint(id, 1, Next::Release)).await, None);
    }
}

async fn a_refused_change_leaves_the_rest_of_its_batch(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (first, stale, last) = (host.hold().await, host.hold().await, host.hold().await);
    let (queued, new) = (host.create(start()).await, start());
    let (untouched, new_id) = (record(store, stale).await, new.id);
    let batch = Batch {
        starts: vec![Start { definition: [9; 32], ..start() }, new],
        checkpoints: vec![checkpoint(first, 0, complete()), full_checkpoint(stale, 5), checkpoint(last, 0, fault())],
        commands: vec![CANCEL.to(Uuid::nil()), Command::Retry.to(queued), CANCEL.to(queued)],
        ..host.batch()
    };

    let receipt = host.commit(batch).await;

    assert_eq!(receipt.starts, [Started::Stale, Started::Created]);
    assert_eq!(receipt.checkpoints, [Some(Completed), None, Some(Faulted)]);
    assert_eq!(receipt.commands, [Commanded::NotFound, Commanded::Refused(Pending), Commanded::Done]);
    for (id, expected) in [(first, Completed), (last, Faulted), (queued, Cancelled), (new_id, Pending)] {
        assert_eq!(status(store, id).await, expected);
    }
    assert_eq!(record(store, stale).await, untouched);
    assert_eq!(events(store, 9).await, []);
}

async fn each_part_of_a_batch_sees_those_before_it(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (woken, new) = (host.sleeper(LATER).await, Start { claimed: true, ..start() });
    let id = new.id;
    let batch = Batch {
        now: LATER,
        maintenance: true,
        starts: vec![new],
        checkpoints: vec![checkpoint(id, 0, fault())],
        commands: vec![Command::Retry.to(id)],
        adoptions: vec![id],
        claims: vec![Claim { priority: Medium, line: Line::Resumed, count: 9 }],
        queue_poll: Some(9),
        ..host.batch()
    };

    let receipt = host.commit(batch).await;

    assert_eq!((receipt.checkpoints, receipt.commands), (vec![Some(Faulted)], vec![Commanded::Done]));
    assert_eq!(receipt.adoptions[0].as_ref().map(|claimed| claimed.id), Some(id));
    assert_eq!(receipt.claims[0].iter().map(|claimed| claimed.id).collect::<Vec<_>>(), [woken]);
    assert_eq!(receipt.queue_poll.unwrap().backlog, [[0; 3]; 3]);
}

contract!(
    a_claim_returns_the_last_snapshot,
    only_the_owner_can_checkpoint,
    only_the_present_revision_can_checkpoint,
    a_revision_from_an_earlier_claim_is_refused,
    a_held_instance_is_out_of_reach_whatever_its_status,
    an_ending_records_its_outcome_and_frees_the_instance,
    a_refused_change_leaves_the_rest_of_its_batch,
    each_part_of_a_batch_sees_those_before_it,
);
