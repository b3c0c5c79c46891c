//! Subscriptions, letters and broadcasts.

use std::sync::Arc;

use crate::support::*;

/// An event's topic is the first byte of its type. Upper case ones are retained.
#[derive(Debug)]
pub struct ByType;

impl Router for ByType {
    fn last_pattern(&self) -> i64 {
        0
    }

    fn learn(&self, _: i64, _: String) {}

    fn topics(&self, event: &Event, _: Micros) -> Vec<(Topic, bool)> {
        topics(&event.kind).unwrap()
    }
}

pub fn topics(letters: &str) -> Option<Vec<(Topic, bool)>> {
    Some(letters.bytes().map(|letter| ([letter; 16], letter.is_ascii_uppercase())).collect())
}

pub async fn post(host: &Host<'_, impl Store>, kind: &str, id: &str, to: Option<Uuid>) -> Posted {
    let posts = vec![Post { event: Event { kind: kind.into(), json: id.into(), ..event("s", id) }, to }];
    host.commit(Group { posts, router: Some(Arc::new(ByType)), ..host.group() }).await.posts[0]
}

fn listening(id: Uuid, revision: u64, to: &str, next: Next) -> Checkpoint {
    Checkpoint {
        state: state("idle", Some(NEVER)),
        topics: topics(to),
        mail_seen: Some(0),
        ..checkpoint(id, revision, next)
    }
}

pub async fn inbox(store: &impl Store, id: Uuid) -> Vec<String> {
    store.letters(id, 0, 100).await.unwrap().into_iter().map(|letter| letter.json).collect()
}

async fn an_event_queues_its_unloaded_listeners_and_no_others(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (listener, other) = (host.hold().await, host.hold().await);
    host.save(listening(listener, 0, "a", Next::Release)).await;
    host.save(listening(other, 0, "b", Next::Release)).await;
    assert_eq!(host.survey().await.next_timer, None);

    assert_eq!(post(&host, "a", "1", None).await, Posted::Published { is_duplicate: false });
    assert_eq!(post(&host, "b", "1", None).await, Posted::Published { is_duplicate: true });

    assert_eq!((status(store, listener).await, status(store, other).await), (Pending, Waiting));
    assert!(host.adopt(listener).await.unwrap().has_mail);
    assert_eq!((inbox(store, listener).await, inbox(store, other).await), (vec!["1".to_owned()], vec![]));
}

async fn mail_that_lands_before_an_unload_or_a_death_is_not_slept_through(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (late, seen, orphan) = (host.hold().await, host.hold().await, host.hold().await);
    for id in [late, seen, orphan] {
        host.save(listening(id, 0, "a", Next::Hold(Waiting))).await;
    }
    post(&host, "a", "1", None).await;
    assert_eq!((host.survey().await.notices.len(), host.survey().await.notices.len()), (3, 0));

    let position = store.letters(seen, 0, 1).await.unwrap()[0].position;
    assert_eq!(host.save(checkpoint(late, 1, Next::Release)).await, Some(Pending));
    assert_eq!(
        host.save(Checkpoint { mail_seen: Some(position), ..checkpoint(seen, 1, Next::Release) }).await,
        Some(Waiting)
    );
    store.leave(host.id).await.unwrap();
    assert_eq!(status(store, orphan).await, Pending);
}

async fn a_retained_event_reaches_a_later_subscription_once_if_it_came_after_the_instance(store: &impl Store) {
    let host = Host::join(store, "a").await;
    post(&host, "A", "before", None).await;
    let id = host.hold().await;
    post(&host, "A", "after", None).await;
    post(&host, "b", "unretained", None).await;

    host.save(listening(id, 0, "Ab", Next::Hold(Waiting))).await;
    assert_eq!(inbox(store, id).await, ["after"]);

    let consumed = vec![store.letters(id, 0, 1).await.unwrap()[0].position];
    host.save(Checkpoint { consumed, ..listening(id, 1, "", Next::Hold(Running)) }).await;
    post(&host, "b", "unheard", None).await;
    assert_eq!(host.save(listening(id, 2, "A", Next::Release)).await, Some(Waiting));
    assert_eq!(inbox(store, id).await, [""; 0]);
}

async fn a_subscription_without_a_snapshot_only_adds(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    host.save(listening(id, 0, "a", Next::Hold(Waiting))).await;
    host.save(Checkpoint { topics: topics("b"), ..checkpoint(id, 1, Next::Hold(Waiting)) }).await;
    post(&host, "a", "1", None).await;
    post(&host, "b", "2", None).await;
    assert_eq!(inbox(store, id).await, ["1", "2"]);
}

async fn a_refused_checkpoint_consumes_nothing(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    let Posted::Sent { position, .. } = post(&host, "a", "1", Some(id)).await else { panic!() };
    assert_eq!(host.save(Checkpoint { consumed: vec![position], ..listening(id, 9, "", Next::Release) }).await, None);
    assert_eq!(inbox(store, id).await, ["1"]);
}

async fn an_event_is_sent_to_each_instance_once_and_not_to_one_that_is_over(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (first, second, over) = (
        host.instance_that_is(Pending).await,
        host.instance_that_is(Faulted).await,
        host.instance_that_is(Completed).await,
    );
    for (to, is_repeat) in [(first, false), (second, false), (first, true)] {
        assert!(
            matches!(post(&host, "a", "1", Some(to)).await, Posted::Sent { is_duplicate, .. } if is_duplicate == is_repeat)
        );
    }
    assert_eq!(post(&host, "a", "1", Some(over)).await, Posted::Refused(Completed));
    assert_eq!(post(&host, "a", "1", Some(Uuid::nil())).await, Posted::NotFound);
    let listed = store.events(EventFilter { limit: 9, deliveries: 9, ..EventFilter::default() }).await.unwrap();
    let waiting =
        [first, second].map(|instance| penstock_store::Delivery { instance, is_consumed: false, is_start: false });
    assert_eq!((listed.len(), &listed[0].deliveries[..]), (1, &waiting[..]));
}

async fn a_broadcast_goes_in_pieces_in_order_and_only_to_those_who_listened(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let starts: Vec<_> = (0..700).map(|_| Start { claimed: true, ..start() }).collect();
    let ids: Vec<_> = starts.iter().map(|start| start.id).collect();
    let checkpoints = ids.iter().map(|id| listening(*id, 0, "a", Next::Release)).collect();
    host.commit(Group { starts, checkpoints, ..host.group() }).await;

    post(&host, "a", "1", None).await;
    post(&host, "a", "2", None).await;
    let latecomer = host.hold().await;
    host.save(listening(latecomer, 0, "a", Next::Release)).await;
    assert_eq!(status(store, ids[699]).await, Waiting);
    while host.survey().await.is_behind {
        host.upkeep(NOW).await;
    }

    for id in ids {
        assert_eq!(inbox(store, id).await, ["1", "2"]);
    }
    assert_eq!(inbox(store, latecomer).await, [""; 0]);
}

async fn nothing_overtakes_a_broadcast_that_is_under_way(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let starts: Vec<_> = (0..400).map(|_| Start { claimed: true, ..start() }).collect();
    let ids: Vec<_> = starts.iter().map(|start| start.id).collect();
    let checkpoints = ids.iter().map(|id| listening(*id, 0, "a", Next::Hold(Waiting))).collect();
    host.commit(Group { starts, checkpoints, ..host.group() }).await;
    let [published, sent, loaded, deaf, ..] = ids[390..] else { unreachable!() };
    host.save(listening(published, 1, "ab", Next::Release)).await;
    host.save(checkpoint(loaded, 1, Next::Release)).await;

    post(&host, "a", "1", None).await;
    post(&host, "b", "2", None).await;
    post(&host, "b", "3", Some(sent)).await;
    host.save(listening(deaf, 1, "", Next::Release)).await;

    assert!(host.adopt(loaded).await.unwrap().has_mail);
    for (id, expected) in [(published, &["1", "2"][..]), (sent, &["1", "3"]), (deaf, &["1"]), (ids[399], &[])] {
        assert_eq!(inbox(store, id).await, expected);
    }
}

async fn another_event_with_a_known_id_is_dropped_wherever_it_goes(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (first, second) = (host.hold().await, host.hold().await);
    host.save(listening(second, 0, "a", Next::Release)).await;
    post(&host, "a", "1", Some(first)).await;
    let other = Event { kind: "a".into(), json: "other".into(), ..event("s", "1") };
    let posts = [Some(second), None].map(|to| Post { event: other.clone(), to }).into();
    let posted = host.commit(Group { posts, router: Some(Arc::new(ByType)), ..host.group() }).await.posts;
    assert_eq!(posted, [Posted::Sent { is_duplicate: true, position: 0 }, Posted::Published { is_duplicate: true }]);
    assert_eq!(inbox(store, second).await, [""; 0]);
}

async fn a_holder_is_told_that_another_host_wants_its_instance(store: &impl Store) {
    let (holder, other) = (Host::join(store, "a").await, Host::join(store, "b").await);
    let (held, free) = (holder.hold().await, holder.sleeper(LATER).await);
    assert_eq!(other.command(held, Command::HandOver).await, Commanded::Ordered);
    assert_eq!(other.command(free, Command::HandOver).await, Commanded::Done);
    assert_eq!(holder.survey().await.notices, [Notice { id: held, news: News::Wanted }]);
}

contract!(
    an_event_queues_its_unloaded_listeners_and_no_others,
    mail_that_lands_before_an_unload_or_a_death_is_not_slept_through,
    a_retained_event_reaches_a_later_subscription_once_if_it_came_after_the_instance,
    a_subscription_without_a_snapshot_only_adds,
    a_refused_checkpoint_consumes_nothing,
    an_event_is_sent_to_each_instance_once_and_not_to_one_that_is_over,
    a_broadcast_goes_in_pieces_in_order_and_only_to_those_who_listened,
    nothing_overtakes_a_broadcast_that_is_under_way,
    another_event_with_a_known_id_is_dropped_wherever_it_goes,
    a_holder_is_told_that_another_host_wants_its_instance,
);
