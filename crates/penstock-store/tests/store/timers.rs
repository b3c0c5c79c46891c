//! Timers, which go by the time that a batch gives.

use crate::support::*;

async fn a_timer_never_fires_early(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.sleeper(LATER).await;

    host.maintenance(LATER - 1).await;
    assert_eq!((status(store, id).await, host.queue_poll().await.next_timer), (Waiting, Some(LATER)));
    assert!(host.claim(Medium, Line::Resumed, 9).await.is_empty());

    host.maintenance(LATER).await;
    assert_eq!((status(store, id).await, host.queue_poll().await.next_timer), (Pending, None));
    assert_eq!(host.claim(Medium, Line::Resumed, 9).await, [id]);
}

async fn timers_queue_in_the_order_that_they_were_due(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (second, first) = (host.sleeper(LATER + 1).await, host.sleeper(LATER).await);
    host.sleeper(LATER + 9).await;
    assert_eq!(host.queue_poll().await.next_timer, Some(LATER));

    host.maintenance(LATER + 5).await;

    assert_eq!(host.claim(Medium, Line::Resumed, 9).await, [first, second]);
    assert_eq!(host.queue_poll().await.next_timer, Some(LATER + 9));
}

async fn an_instance_that_is_due_when_released_is_queued(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;

    let due = Checkpoint { state: state("due", Some(NOW)), ..checkpoint(id, 0, Next::Release) };

    assert_eq!(host.save(due).await, Some(Pending));
    assert_eq!(host.claim(Medium, Line::Resumed, 9).await, [id]);
}

async fn a_timer_outlives_the_host_that_held_it(store: &impl Store) {
    let (leaving, dying) = (Host::join(store, "leaving").await, Host::join_expired(store, "dying").await);
    let mut ids = Vec::new();
    for host in [&leaving, &dying] {
        let id = host.hold().await;
        host.save(Checkpoint { state: state("idle", Some(LATER)), ..checkpoint(id, 0, Next::Hold(Waiting)) }).await;
        ids.push(id);
    }
    store.leave(leaving.id).await.unwrap();
    let heir = Host::join(store, "heir").await;

    heir.maintenance(LATER - 1).await;
    assert!(heir.claim(Medium, Line::Resumed, 9).await.is_empty());

    heir.maintenance(LATER).await;
    assert_eq!(heir.claim(Medium, Line::Resumed, 9).await, ids);
}

async fn a_suspension_holds_a_timer_back_and_keeps_its_time(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.sleeper(LATER).await;

    host.command(id, SUSPEND).await;
    host.command(id, Command::Resume).await;
    assert_eq!((status(store, id).await, host.queue_poll().await.next_timer), (Waiting, Some(LATER)));

    host.command(id, SUSPEND).await;
    host.maintenance(LATER).await;
    assert_eq!(status(store, id).await, Suspended);

    host.commit(Batch { now: LATER, commands: vec![Command::Resume.to(id)], ..host.batch() }).await;
    assert_eq!(host.claim(Medium, Line::Resumed, 9).await, [id]);
}

async fn every_timer_fires_after_downtime(store: &impl Store) {
    const COUNT: usize = 600;
    let host = Host::join(store, "a").await;
    let starts: Vec<_> = (0..COUNT).map(|_| Start { claimed: true, ..start() }).collect();
    let sleep = |it: &Start| Checkpoint { state: state("idle", Some(LATER)), ..checkpoint(it.id, 0, Next::Release) };
    host.commit(Batch { checkpoints: starts.iter().map(sleep).collect(), starts, ..host.batch() }).await;

    // A store may fire them in pieces, as long as its queue polls show that some are left.
    let mut queued = 0;
    while host.queue_poll().await.next_timer.is_some() {
        host.maintenance(LATER * 1000).await;
        let before = std::mem::replace(&mut queued, host.queue_poll().await.backlog[Medium as usize][0]);
        assert!(queued > before);
    }

    assert_eq!(queued, COUNT);
}

contract!(
    a_timer_never_fires_early,
    timers_queue_in_the_order_that_they_were_due,
    an_instance_that_is_due_when_released_is_queued,
    a_timer_outlives_the_host_that_held_it,
    a_suspension_holds_a_timer_back_and_keeps_its_time,
    every_timer_fires_after_downtime,
);
