//! Commands, in each status.

use crate::support::*;

/// `applies` gives the status that follows, or `None` where the command is refused. A running instance is held.
async fn in_each_status(store: &impl Store, command: Command, applies: fn(Status) -> Option<Status>) {
    let host = Host::join(store, "a").await;
    for from in Status::ALL {
        let id = host.instance_that_is(from).await;
        let before = contents(store).await;

        let answer = host.command(id, command).await;

        if let Some(to) = applies(from) {
            let expected = if from == Running { Commanded::Pending } else { Commanded::Done };
            assert_eq!((answer, status(store, id).await), (expected, to), "{from}");
        } else {
            assert_eq!(answer, Commanded::Refused(from));
            assert_eq!(contents(store).await, before, "{from}");
        }
    }
    assert_eq!(host.command(Uuid::nil(), command).await, Commanded::NotFound);
}

async fn suspend_applies_until_the_end(store: &impl Store) {
    in_each_status(store, SUSPEND, |from| match from {
        Running => Some(Running),
        Pending | Waiting | Suspended => Some(Suspended),
        _ => None,
    })
    .await;
}

async fn cancel_applies_to_all_but_the_completed_and_can_be_repeated(store: &impl Store) {
    in_each_status(store, CANCEL, |from| match from {
        Running => Some(Running),
        Completed => None,
        _ => Some(Cancelled),
    })
    .await;
}

async fn resume_applies_only_to_the_suspended(store: &impl Store) {
    in_each_status(store, Command::Resume, |from| (from == Suspended).then_some(Pending)).await;
}

async fn retry_applies_only_to_the_faulted(store: &impl Store) {
    in_each_status(store, Command::Retry, |from| (from == Faulted).then_some(Pending)).await;
}

async fn a_priority_can_be_set_while_an_instance_may_yet_run(store: &impl Store) {
    in_each_status(store, Command::SetPriority(High), |from| (!matches!(from, Cancelled | Completed)).then_some(from))
        .await;
    assert_eq!(store.instances(Filter { priority: Some(High), ..any() }).await.unwrap().len(), 5);
}

async fn delete_applies_only_after_the_end(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for from in Status::ALL {
        let id = host.instance_that_is(from).await;
        let expected = if from.has_ended() { Commanded::Done } else { Commanded::Refused(from) };

        assert_eq!(host.command(id, Command::Delete).await, expected);
        assert_eq!(store.instance(id).await.unwrap().is_none(), from.has_ended());
        assert_eq!(store.input(id).await.unwrap().is_none(), from.has_ended());
    }
}

async fn a_deleted_instance_leaves_nothing_to_the_next(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let old = host.hold().await;
    host.command(old, SUSPEND).await;
    host.save(Checkpoint { next: fault(), ..full_checkpoint(old, 0) }).await;
    assert_eq!(host.command(old, Command::Delete).await, Commanded::Done);

    let new = host.create(start()).await;

    assert_eq!(host.adopt(new).await.map(|claimed| (claimed.revision, claimed.snapshot)), Some((0, None)));
    assert_eq!(host.queue_poll().await.commands, []);
    for id in [old, new] {
        assert_eq!(store.history(id, 0, 9).await.unwrap(), []);
    }
}

async fn a_stopped_instance_leaves_the_queue_and_its_timer(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for (command, finished_at) in [(SUSPEND, None), (CANCEL, Some(NOW))] {
        for from in [Pending, Waiting] {
            let id = host.instance_that_is(from).await;
            host.command(id, command).await;
            assert_eq!(record(store, id).await.finished_at, finished_at);
        }
    }

    let queue_poll = host.queue_poll().await;
    assert_eq!((queue_poll.backlog, queue_poll.next_timer), ([[0; 3]; 3], None));
}

async fn resume_and_retry_clear_the_error_and_keep_the_snapshot(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for (from, command) in [(Suspended, Command::Resume), (Faulted, Command::Retry)] {
        let id = host.instance_that_is(from).await;

        host.command(id, command).await;

        let found = record(store, id).await;
        assert_eq!((found.outcome, found.finished_at), (None, None));
        assert_eq!(host.adopt(id).await.unwrap().snapshot, Some(b"last".into()));
    }
}

async fn a_command_s_condition_sees_the_checkpoints_of_its_own_batch(store: &impl Store) {
    use penstock_store::{Condition, InstanceCommand, Mismatch, NewDefinition};
    let host = Host::join(store, "a").await;
    let newer = deploy(store, definition(9, "shop/order", "2.0.0", &[])).await;
    let ids = [host.hold().await, host.hold().await, host.hold().await, host.hold().await];
    let stage = |stage: &str| [("stage".to_owned(), Some(stage.to_owned()))].into();
    let faults = |id| Checkpoint { labels: stage("new"), state: state("s", None), ..checkpoint(id, 0, fault()) };
    let checkpoints = vec![
        Checkpoint { definition: Some(NewDefinition { digest: newer, looks_back: false }), ..faults(ids[0]) },
        Checkpoint { next: Next::Release, ..faults(ids[1]) },
        Checkpoint { labels: stage("paid"), ..faults(ids[2]) },
        faults(ids[3]),
    ];
    let (version, labels) = (Some("1.0.0".into()), vec![("stage".into(), "new".into())]);
    let condition = Some(Condition { status: Some(Faulted), version, labels }.into());
    let commands = ids.map(|id| InstanceCommand { condition: condition.clone(), ..CANCEL.to(id) }).into();

    let answers = host.commit(Batch { checkpoints, commands, ..host.batch() }).await.commands;

    assert_eq!(
        answers[..3],
        [Mismatch::Version, Mismatch::Status(Pending), Mismatch::Labels].map(Commanded::Unmatched)
    );
    for (id, expected) in ids.into_iter().zip([Faulted, Pending, Faulted, Cancelled]) {
        assert_eq!(status(store, id).await, expected);
    }
}

async fn a_new_instance_keeps_its_turn_through_commands(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (first, second) = (host.create(start()).await, host.create(Start { priority: High, ..start() }).await);

    for command in [SUSPEND, Command::Resume, Command::SetPriority(High)] {
        assert_eq!(host.command(first, command).await, Commanded::Done);
    }

    assert_eq!(host.claim(High, Line::New, 9).await, [first, second]);
}

contract!(
    suspend_applies_until_the_end,
    cancel_applies_to_all_but_the_completed_and_can_be_repeated,
    resume_applies_only_to_the_suspended,
    retry_applies_only_to_the_faulted,
    a_priority_can_be_set_while_an_instance_may_yet_run,
    delete_applies_only_after_the_end,
    a_deleted_instance_leaves_nothing_to_the_next,
    a_stopped_instance_leaves_the_queue_and_its_timer,
    resume_and_retry_clear_the_error_and_keep_the_snapshot,
    a_command_s_condition_sees_the_checkpoints_of_its_own_batch,
    a_new_instance_keeps_its_turn_through_commands,
);
