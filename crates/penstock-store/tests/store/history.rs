//! What checkpoints leave behind: history and events.

use crate::support::*;

async fn history_is_read_in_order_by_pages_and_outlasts_the_run(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (id, other) = (host.hold().await, host.hold().await);
    for (revision, next) in (0..).zip([Next::Hold(Running), Next::Hold(Running), complete()]) {
        host.save(Checkpoint { history: Some(vec![revision as u8]), ..checkpoint(id, revision, next.clone()) }).await;
        host.save(Checkpoint { history: Some(vec![9]), ..checkpoint(other, revision, next) }).await;
    }

    let all = store.history(id, 0, usize::MAX).await.unwrap();

    assert_eq!(all.iter().map(|piece| &piece.1[..]).collect::<Vec<_>>(), [[0], [1], [2]]);
    assert_eq!(store.history(id, 0, 2).await.unwrap(), all[..2]);
    assert_eq!(store.history(id, all[1].0, 2).await.unwrap(), all[2..]);
    assert_eq!(store.history(id, all[2].0, 2).await.unwrap(), []);
}

async fn past_its_limit_an_instance_s_oldest_history_is_dropped(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (id, other) = (host.hold().await, host.hold().await);
    host.save(Checkpoint { history: Some(vec![9; 100]), ..checkpoint(other, 0, Next::Hold(Running)) }).await;
    let kept = async |id| Vec::from_iter(store.history(id, 0, 99).await.unwrap().iter().map(|piece| piece.1[0]));
    let add = async |revision: u8, size| {
        let (history, empty) = (Some(vec![revision; size]), checkpoint(id, revision.into(), Next::Hold(Running)));
        host.save(Checkpoint { history, max_history: Some(300), ..empty }).await;
    };

    for revision in 0..6 {
        add(revision, 100).await;
    }
    assert_eq!(kept(id).await, [3, 4, 5]);
    add(6, 1000).await;

    assert_eq!((kept(id).await, kept(other).await), (vec![6], vec![9]));
}

async fn events_are_read_newest_first(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    let emitting = Checkpoint { events: vec![event("s", "b"), event("s", "c")], ..checkpoint(id, 0, complete()) };

    host.commit(Batch { checkpoints: vec![emitting], events: vec![event("s", "a")], ..host.batch() }).await;

    assert_eq!(events(store, usize::MAX).await, ["a", "c", "b"].map(|id| event("s", id)));
    assert_eq!(events(store, 1).await, [event("s", "a")]);
}

async fn an_event_is_stored_once_for_its_source_and_id(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    let repeat = Event { json: "{}".into(), ..event("shop", "1") };

    host.commit(Batch { events: vec![event("shop", "1"), repeat.clone(), event("bank", "1")], ..host.batch() }).await;
    assert_eq!(host.save(Checkpoint { events: vec![repeat], ..checkpoint(id, 0, complete()) }).await, Some(Completed));

    assert_eq!(events(store, 9).await, [event("bank", "1"), event("shop", "1")]);
}

contract!(
    history_is_read_in_order_by_pages_and_outlasts_the_run,
    past_its_limit_an_instance_s_oldest_history_is_dropped,
    events_are_read_newest_first,
    an_event_is_stored_once_for_its_source_and_id,
);
