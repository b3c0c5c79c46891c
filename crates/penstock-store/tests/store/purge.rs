//! What is removed, and what must stay.

use crate::events::{inbox, submission};
use crate::support::*;

async fn purge(host: &Host<'_, impl Store>, purge: Purge, now: Micros) -> bool {
    host.commit(Batch { purge: Some(purge), now, ..host.batch() }).await.has_more_to_purge
}

async fn only_what_ended_before_its_time_is_purged_and_in_pieces(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for status in Status::ALL.into_iter().cycle().take(70) {
        host.instance_that_is(status).await;
    }
    let left = async || store.instances(any()).await.unwrap().len();
    assert!(
        !purge(&host, Purge { audit: None, ended: Some(NOW), faulted: Some(NOW), events: None, piece: 4 }, LATER).await
    );
    assert_eq!(left().await, 70);

    let ended = Purge { ended: Some(NOW + 1), piece: 4, ..Purge::default() };
    assert_eq!((purge(&host, ended, LATER).await, left().await), (true, 66));
    while purge(&host, ended, LATER).await {}
    assert_eq!(left().await, 50);
    purge(&host, Purge { faulted: Some(NOW + 1), piece: 99, ..Purge::default() }, LATER).await;
    assert_eq!(left().await, 40);
}

async fn an_event_outlives_its_time_while_an_instance_has_yet_to_take_it(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    submission(&host, "a", "unwanted", None).await;
    submission(&host, "a", "awaited", Some(id)).await;

    purge(&host, Purge { events: Some(NOW + 1), piece: 9, ..Purge::default() }, LATER).await;
    assert_eq!((events(store, 9).await.len(), inbox(store, id).await), (1, vec!["awaited".to_owned()]));

    host.save(checkpoint(id, 0, complete())).await;
    purge(&host, Purge { events: Some(LATER + 1), piece: 9, ..Purge::default() }, LATER).await;
    assert_eq!(events(store, 9).await, []);
}

async fn an_instance_that_vanishes_frees_its_key_and_leaves_its_outcome_for_a_minute(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.create(Start { claimed: true, ..keyed("k") }).await;
    assert_eq!(host.save(checkpoint(id, 0, Next::Vanish { output: "42".into() })).await, Some(Completed));
    assert_eq!(store.instance(id).await.unwrap(), None);
    host.create(keyed("k")).await;
    for (after, outcome) in [(59_000_000, Some("42".to_owned())), (61_000_000, None)] {
        purge(&host, Purge::default(), NOW + after).await;
        assert_eq!(store.outcome(id).await.unwrap().and_then(|record| record.outcome), outcome);
    }
}

async fn parts_come_and_go_with_checkpoints(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    let part = |number: u64| (number, vec![number as u8]);
    let mut revision = 0;
    for (state, expected) in [
        (State { parts: vec![part(2), part(1)], ..State::default() }, vec![part(1), part(2)]),
        (State { parts: vec![part(3)], dropped_parts: vec![1], ..State::default() }, vec![part(2), part(3)]),
        (State { parts: vec![part(1)], drops_all_parts: true, ..State::default() }, vec![part(1)]),
    ] {
        host.save(Checkpoint { state: Some(state), ..checkpoint(id, revision, Next::Release) }).await;
        let claimed = host.adopt(id).await.unwrap();
        assert_eq!(claimed.parts, expected);
        revision = claimed.revision;
    }
}

contract!(
    only_what_ended_before_its_time_is_purged_and_in_pieces,
    an_event_outlives_its_time_while_an_instance_has_yet_to_take_it,
    an_instance_that_vanishes_frees_its_key_and_leaves_its_outcome_for_a_minute,
    parts_come_and_go_with_checkpoints,
);
