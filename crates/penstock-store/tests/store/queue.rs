//! Claims, adoptions and queue polls.

use crate::support::*;

async fn offering<'a, S: Store>(store: &'a S, offers: &[&str]) -> Host<'a, S> {
    Host::join_as(store, NewHost { offers: offers.iter().map(|it| it.to_string()).collect(), ..new_host("a") }).await
}

async fn release(host: &Host<'_, impl Store>, id: Uuid, next: Next, now: Micros) {
    let batch = Batch { now, checkpoints: vec![checkpoint(id, 0, next)], ..host.batch() };
    assert_eq!(host.commit(batch).await.checkpoints, [Some(Pending)]);
}

async fn a_claim_takes_the_oldest_of_its_level_and_line(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let mut ids = Vec::new();
    for priority in [Low, High, Low, Medium, Low] {
        ids.push(host.create(Start { priority, ..start() }).await);
    }
    let resumed = host.hold().await;
    release(&host, resumed, Next::Release, NOW).await;

    assert!(host.claim(Low, Line::New, 0).await.is_empty());
    assert!(host.claim(Low, Line::Resumed, 9).await.is_empty());
    assert_eq!(host.claim(Low, Line::New, 2).await, [ids[0], ids[2]]);
    assert_eq!(host.claim(Low, Line::New, 2).await, [ids[4]]);
    assert_eq!(host.claim(Medium, Line::New, 9).await, [ids[3]]);
    assert_eq!(host.claim(Medium, Line::Resumed, 9).await, [resumed]);
    assert_eq!(host.claim(High, Line::New, usize::MAX).await, [ids[1]]);
}

async fn the_first_claim_starts_an_instance(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.create(Start { input: "7".into(), ..start() }).await;
    let claims = vec![Claim { priority: Medium, line: Line::New, count: 1 }; 2];

    let receipt = host.commit(Batch { now: LATER, claims, ..host.batch() }).await;

    let claimed = Claimed {
        has_migration: false,
        id,
        revision: 0,
        definition: FLOW,
        priority: Medium,
        input: "7".into(),
        snapshot: None,
        parts: vec![],
        has_messages: false,
        messages: None,
        lineage: Lineage::default(),
        is_cancelling: false,
        is_suspect: false,
        permits: vec![],
    };
    assert_eq!(receipt.claims, [vec![claimed], vec![]]);
    release(&host, id, Next::Release, LATER).await;
    host.commit(Batch { now: LATER + 1, adoptions: vec![id], ..host.batch() }).await;
    let found = record(store, id).await;
    assert_eq!((found.status, found.host.as_deref(), found.started_at), (Running, Some("a"), Some(LATER)));
}

async fn hosts_that_claim_at_once_never_share_an_instance(store: &impl Store) {
    async fn drain(host: &Host<'_, impl Store>) -> Vec<Uuid> {
        let mut taken = Vec::new();
        for _ in 0..20 {
            taken.extend(host.claim(Medium, Line::New, 3).await);
        }
        taken
    }
    let (a, b) = (Host::join(store, "a").await, Host::join(store, "b").await);
    let starts: Vec<_> = (0..60).map(|_| start()).collect();
    let mut ids: Vec<_> = starts.iter().map(|start| start.id).collect();
    a.starts(starts).await;

    let (mut taken, more) = tokio::join!(drain(&a), drain(&b));

    taken.extend(more);
    taken.sort();
    ids.sort();
    assert_eq!(taken, ids);
}

async fn resumed_instances_go_in_the_order_of_their_return(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (older, newer) = (host.hold().await, host.hold().await);
    release(&host, newer, Next::Release, NOW + 1).await;
    release(&host, older, Next::Release, NOW + 2).await;

    assert_eq!(host.queue_poll().await.resumed_since, [None, Some(NOW + 1), None]);
    assert_eq!(host.claim(Medium, Line::Resumed, 9).await, [newer, older]);
}

async fn a_preempted_instance_is_counted_and_goes_to_the_head(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (released, preempted) = (host.hold().await, host.hold().await);
    release(&host, released, Next::Release, NOW).await;
    release(&host, preempted, Next::Preempt, LATER).await;

    assert_eq!(host.claim(Medium, Line::Resumed, 9).await, [preempted, released]);
    assert_eq!((record(store, preempted).await.preemptions, record(store, released).await.preemptions), (1, 0));
}

async fn a_host_takes_only_instances_whose_needs_it_meets(store: &impl Store) {
    let (some, all) = (offering(store, &["events", "shell"]).await, offering(store, &["shell", "sql"]).await);
    let shell = deploy(store, definition(2, "shop/pack", "1.0.0", &["shell"])).await;
    let both = deploy(store, definition(3, "shop/book", "1.0.0", &["shell", "sql"])).await;
    let mut ids = Vec::new();
    for definition in [both, shell, FLOW, shell] {
        ids.push(some.create(Start { definition, ..start() }).await);
    }

    assert_eq!(offering(store, &[]).await.queue_poll().await.backlog[Medium as usize], [0, 1, 0]);
    assert_eq!(some.queue_poll().await.backlog[Medium as usize], [0, 3, 0]);
    assert_eq!(some.adopt(ids[0]).await, None);
    assert_eq!(some.claim(Medium, Line::New, 2).await, [ids[1], ids[2]]);
    assert_eq!(all.claim(Medium, Line::New, 9).await, [ids[0], ids[3]]);
}

async fn a_queue_poll_counts_only_as_far_as_asked(store: &impl Store) {
    let host = Host::join(store, "a").await;
    host.starts([High, Low, Low, Low].map(|priority| Start { priority, ..start() }).into()).await;
    release(&host, host.hold().await, Next::Release, NOW).await;
    let catalog = store.catalog(None).await.unwrap().revision;

    for (depth, backlog) in
        [(0, [[0; 3]; 3]), (2, [[0, 1, 0], [1, 0, 0], [0, 2, 0]]), (usize::MAX, [[0, 1, 0], [1, 0, 0], [0, 3, 0]])]
    {
        let (resumed_since, resuming) = ([None, Some(NOW), None], [[].into(), ["shop".into()].into(), [].into()]);
        let expected = QueuePoll { backlog, resumed_since, resuming, catalog, ..QueuePoll::default() };
        assert_eq!(host.commit(Batch { queue_poll: Some(depth), ..host.batch() }).await.queue_poll, Some(expected));
    }
    assert_eq!(host.commit(host.batch()).await, Receipt::default());
}

async fn only_an_instance_that_can_run_is_adopted(store: &impl Store) {
    let (host, other) = (Host::join(store, "a").await, Host::join(store, "b").await);
    for from in Status::ALL {
        let id = host.instance_that_is(from).await;
        let can_run = matches!(from, Pending | Waiting);

        assert_eq!(other.adopt(id).await.map(|claimed| claimed.id), can_run.then_some(id), "{from}");
        assert_eq!(status(store, id).await, if can_run { Running } else { from });
    }
    assert_eq!(other.adopt(Uuid::nil()).await, None);
    let queue_poll = host.queue_poll().await;
    assert_eq!((queue_poll.backlog, queue_poll.next_timer), ([[0; 3]; 3], None));
}

async fn an_adoption_goes_out_of_turn_and_only_once(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (first, second) = (host.create(start()).await, host.create(start()).await);

    let receipt = host.commit(Batch { adoptions: vec![second, second], ..host.batch() }).await;

    assert!(matches!(&receipt.adoptions[..], [Some(claimed), None] if claimed.id == second));
    assert_eq!(host.claim(Medium, Line::New, 9).await, [first]);
}

contract!(
    a_claim_takes_the_oldest_of_its_level_and_line,
    the_first_claim_starts_an_instance,
    hosts_that_claim_at_once_never_share_an_instance,
    resumed_instances_go_in_the_order_of_their_return,
    a_preempted_instance_is_counted_and_goes_to_the_head,
    a_host_takes_only_instances_whose_needs_it_meets,
    a_queue_poll_counts_only_as_far_as_asked,
    only_an_instance_that_can_run_is_adopted,
    an_adoption_goes_out_of_turn_and_only_once,
);
