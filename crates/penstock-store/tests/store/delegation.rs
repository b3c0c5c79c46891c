//! Whose queued work is, and how it passes to other hosts.

use std::time::Duration;

use crate::support::*;

const KEEPS: Delegation = Delegation { after: Duration::from_secs(1), takes_oldest: false, demotes: false };

async fn with<S: Store>(store: &S, delegation: Delegation) -> Host<'_, S> {
    Host::join_as(store, NewHost { delegation, ..new_host("a") }).await
}

async fn take(host: &Host<'_, impl Store>, priority: Priority, now: Micros) -> Vec<(Uuid, Priority)> {
    let receipt =
        host.commit(Batch { now, claims: vec![Claim { priority, line: Line::New, count: 9 }], ..host.batch() });
    receipt.await.claims[0].iter().map(|it| (it.id, it.priority)).collect()
}

async fn a_host_keeps_what_it_accepted_for_its_time(store: &impl Store) {
    let (home, other) = (with(store, KEEPS).await, Host::join(store, "b").await);
    let old = home.create(Start { priority: High, ..start() }).await;
    let new = home.create(Start { priority: High, created_at: NOW + 1, ..start() }).await;

    let queue_poll = other.queue_poll().await;

    assert_eq!((queue_poll.backlog, queue_poll.next_delegation), ([[0; 3]; 3], Some(LATER)));
    assert_eq!(take(&other, High, LATER - 1).await, []);
    assert_eq!(take(&other, High, LATER).await, [(old, High)]);
    assert_eq!(take(&home, High, NOW).await, [(new, High)]);
}

async fn a_host_that_is_gone_or_cannot_run_it_keeps_nothing(store: &impl Store) {
    let shell = deploy(store, definition(2, "shop/pack", "1.0.0", &["shell"])).await;
    let (gone, unfit) = (with(store, KEEPS).await, with(store, KEEPS).await);
    let idle = Host::join_as(store, NewHost { background_workers: 0, delegation: KEEPS, ..new_host("idle") }).await;
    let ids = [
        gone.create(start()).await,
        unfit.create(Start { definition: shell, ..start() }).await,
        idle.create(start()).await,
    ];
    store.leave(gone.id).await.unwrap();

    let taker = Host::join_as(store, NewHost { offers: vec!["shell".into()], ..new_host("taker") }).await;

    assert_eq!(take(&taker, Medium, NOW).await, ids.map(|id| (id, Medium)));
}

async fn delegated_work_can_go_oldest_first_and_lose_its_level(store: &impl Store) {
    for demotes in [false, true] {
        let (home, taker) =
            (with(store, KEEPS).await, with(store, Delegation { takes_oldest: true, demotes, ..KEEPS }).await);
        let mut expected = Vec::new();
        for priority in [Low, High, Medium, High] {
            expected.push((home.create(Start { priority, ..start() }).await, if demotes { Medium } else { priority }));
        }
        let own = taker.create(Start { priority: High, ..start() }).await;

        let queue_poll =
            taker.commit(Batch { now: LATER, queue_poll: Some(9), ..taker.batch() }).await.queue_poll.unwrap();

        assert_eq!(queue_poll.backlog, [[0, 1, 0], [0, 4, 0], [0, 0, 0]]);
        assert_eq!(take(&taker, High, LATER).await, [(own, High)]);
        assert_eq!(take(&taker, Medium, LATER).await, expected);
    }
}

async fn what_no_host_accepted_and_what_resumes_is_anyone_s(store: &impl Store) {
    let (home, taker) =
        (with(store, KEEPS).await, with(store, Delegation { takes_oldest: true, demotes: true, ..KEEPS }).await);
    let (unowned, resumed) = (Start { priority: High, ..start() }, home.hold().await);
    home.commit(Batch { host: None, starts: vec![unowned.clone()], ..home.batch() }).await;
    home.save(checkpoint(resumed, 0, Next::Preempt)).await;

    assert_eq!(take(&taker, High, NOW).await, [(unowned.id, High)]);
    assert_eq!(taker.claim(Medium, Line::Resumed, 9).await, [resumed]);
}

contract!(
    a_host_keeps_what_it_accepted_for_its_time,
    a_host_that_is_gone_or_cannot_run_it_keeps_nothing,
    delegated_work_can_go_oldest_first_and_lose_its_level,
    what_no_host_accepted_and_what_resumes_is_anyone_s,
);
