//! Starts and their keys.

use crate::support::*;

async fn a_start_is_stored_and_queued(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.create(Start { input: "[1]".into(), priority: Low, created_at: 7, ..keyed("k") }).await;

    let found = record(store, id).await;
    let expected = Record {
        migration: None,
        held_back: HeldBack::default(),
        origin: None,
        id,
        position: found.position,
        flow: "shop/order".into(),
        version: "1.0.0".into(),
        definition: FLOW,
        key: Some("k".into()),
        status: Pending,
        priority: Low,
        host: None,
        waiting_for: vec![],
        inbox_seen: 0,
        preemptions: 0,
        outcome: None,
        created_at: 7,
        started_at: None,
        finished_at: None,
        parent: None,
        fairness_key: None,
        labels: None,
        is_cancelling: false,
        pending_stop: None,
        is_replaced: false,
        is_awaited: false,
    };
    assert_eq!(found, expected);
    assert_eq!(store.input(id).await.unwrap().as_deref(), Some("[1]"));
    assert_eq!(host.queue_poll().await.backlog, [[0, 0, 0], [0, 0, 0], [0, 1, 0]]);
}

async fn a_claimed_start_is_held_and_not_queued(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;

    let found = record(store, id).await;
    assert_eq!((found.status, found.host.as_deref(), found.started_at), (Running, Some("a"), Some(NOW)));
    assert_eq!(host.queue_poll().await.backlog, [[0; 3]; 3]);
    assert_eq!(host.save(checkpoint(id, 0, complete())).await, Some(Completed));
}

async fn a_batch_without_a_host_holds_nothing(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (held, new) = (host.hold().await, Start { claimed: true, ..start() });
    let id = new.id;
    let batch = Batch {
        starts: vec![new],
        checkpoints: vec![checkpoint(held, 0, complete())],
        adoptions: vec![id],
        claims: vec![Claim { priority: Medium, line: Line::New, count: 1 }],
        ..Batch::default()
    };

    let receipt = host.commit(batch).await;

    assert_eq!((receipt.starts, receipt.checkpoints), (vec![Started::Created], vec![None]));
    assert_eq!((receipt.adoptions, receipt.claims), (vec![None], vec![vec![]]));
    assert_eq!(host.claim(Medium, Line::New, 9).await, [id]);
}

async fn a_known_key_gives_the_first_instance_untouched(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let first = host.create(keyed("k")).await;
    let before = contents(store).await;

    let again = Start { input: "2".into(), claimed: true, ..keyed("k") };

    assert_eq!(host.starts(vec![again]).await, [Started::Exists(first)]);
    assert_eq!(contents(store).await, before);
    assert_eq!(store.input(first).await.unwrap().as_deref(), Some("{}"));
}

async fn a_key_belongs_to_a_flow_and_spans_its_versions(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let newer = deploy(store, definition(2, "shop/order", "2.0.0", &[])).await;
    let other = deploy(store, definition(3, "shop/refund", "1.0.0", &[])).await;
    let first = host.create(keyed("k")).await;

    let starts = [newer, other].map(|definition| Start { definition, ..keyed("k") });

    assert_eq!(host.starts(starts.into()).await, [Started::Exists(first), Started::Created]);
}

async fn duplicates_within_a_batch_start_once(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (first, plain) = (keyed("k"), start());
    let expected = [Started::Created, Started::Exists(first.id), Started::Created, Started::Exists(plain.id)];

    assert_eq!(host.starts(vec![first, keyed("k"), plain.clone(), plain]).await, expected);
    assert_eq!(host.queue_poll().await.backlog[Medium as usize], [0, 2, 0]);
}

async fn a_key_lasts_until_its_instance_is_deleted(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let first = host.create(keyed("k")).await;

    host.command(first, CANCEL).await;
    assert_eq!(host.starts(vec![keyed("k")]).await, [Started::Exists(first)]);

    host.command(first, Command::Delete).await;
    assert_eq!(host.starts(vec![keyed("k")]).await, [Started::Created]);
}

async fn a_start_by_an_old_catalog_or_an_unknown_definition_is_stale(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let old = store.catalog(None).await.unwrap().revision;
    deploy(store, definition(2, "shop/order", "2.0.0", &[])).await;
    let new = store.catalog(None).await.unwrap().revision;
    let starts = vec![
        Start { catalog: Some(old), ..start() },
        Start { definition: [9; 32], ..start() },
        Start { catalog: Some(new), ..start() },
    ];

    assert_eq!(host.starts(starts).await, [Started::Stale, Started::Stale, Started::Created]);
    assert_eq!(store.instances(any()).await.unwrap().len(), 1);
}

contract!(
    a_start_is_stored_and_queued,
    a_claimed_start_is_held_and_not_queued,
    a_batch_without_a_host_holds_nothing,
    a_known_key_gives_the_first_instance_untouched,
    duplicates_within_a_batch_start_once,
    a_key_belongs_to_a_flow_and_spans_its_versions,
    a_key_lasts_until_its_instance_is_deleted,
    a_start_by_an_old_catalog_or_an_unknown_definition_is_stale,
);
