//! Subscriptions, messages and broadcasts.

use std::sync::Arc;

use crate::support::*;

/// An event's topic is the first byte of its type. Upper case ones are retained.
#[derive(Debug)]
pub struct ByType;

impl Router for ByType {
    fn without_patterns(&self) -> Box<dyn Router> {
        Box::new(Self)
    }

    fn last_pattern(&self) -> i64 {
        0
    }

    fn learn(&self, _: Pattern) {}

    fn topics(&self, event: &Event, _: Micros) -> Vec<(Topic, bool)> {
        topics(&event.kind).unwrap()
    }
}

pub fn topics(messages: &str) -> Option<Vec<(Topic, bool)>> {
    Some(messages.bytes().map(|message| ([message; 16], message.is_ascii_uppercase())).collect())
}

pub async fn submission(host: &Host<'_, impl Store>, kind: &str, id: &str, to: Option<Uuid>) -> Submitted {
    let submissions = vec![Submission { event: Event { kind: kind.into(), json: id.into(), ..event("s", id) }, to }];
    host.commit(Batch { submissions, router: Some(Arc::new(ByType)), ..host.batch() }).await.submissions[0]
}

pub fn listening(id: Uuid, revision: u64, to: &str, next: Next) -> Checkpoint {
    Checkpoint {
        state: state("idle", Some(NEVER)),
        topics: topics(to),
        inbox_seen: Some(0),
        ..checkpoint(id, revision, next)
    }
}

pub async fn inbox(store: &impl Store, id: Uuid) -> Vec<String> {
    store.messages(id, 0, 100).await.unwrap().into_iter().map(|message| message.json).collect()
}

async fn an_event_queues_its_unloaded_listeners_and_no_others(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (listener, other) = (host.hold().await, host.hold().await);
    host.save(listening(listener, 0, "a", Next::Release)).await;
    host.save(listening(other, 0, "b", Next::Release)).await;
    assert_eq!(host.queue_poll().await.next_timer, None);

    assert_eq!(submission(&host, "a", "1", None).await, Submitted::Published { is_duplicate: false });
    assert_eq!(submission(&host, "b", "1", None).await, Submitted::Published { is_duplicate: true });

    assert_eq!((status(store, listener).await, status(store, other).await), (Pending, Waiting));
    assert!(host.adopt(listener).await.unwrap().has_messages);
    assert_eq!((inbox(store, listener).await, inbox(store, other).await), (vec!["1".to_owned()], vec![]));
}

async fn a_claim_brings_an_inbox_only_if_it_brings_the_whole(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for (count, bytes, is_brought) in [(8, 1, true), (9, 1, false), (2, 20_000, false)] {
        let listener = host.hold().await;
        host.save(listening(listener, 0, "", Next::Release)).await;
        for number in 0..count {
            let padding = " ".repeat(if number == 1 { bytes } else { 0 });
            let event = Event { json: format!("{number}{padding}"), ..event("s", &format!("{listener}{number}")) };
            host.commit(Batch { submissions: vec![Submission { event, to: Some(listener) }], ..host.batch() }).await;
        }

        let claimed = host.adopt(listener).await.unwrap();

        let stored = store.messages(listener, 0, 100).await.unwrap();
        assert_eq!((stored.len(), claimed.has_messages), (count, true));
        assert_eq!(claimed.messages, is_brought.then_some(stored));
    }
}

async fn a_message_that_lands_before_an_unload_or_a_death_is_not_slept_through(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (late, seen, orphan) = (host.hold().await, host.hold().await, host.hold().await);
    for id in [late, seen, orphan] {
        host.save(listening(id, 0, "a", Next::Hold(Waiting))).await;
    }
    submission(&host, "a", "1", None).await;
    assert_eq!((host.queue_poll().await.notifications.len(), host.queue_poll().await.notifications.len()), (3, 0));

    let position = store.messages(seen, 0, 1).await.unwrap()[0].position;
    assert_eq!(host.save(checkpoint(late, 1, Next::Release)).await, Some(Pending));
    assert_eq!(
        host.save(Checkpoint { inbox_seen: Some(position), ..checkpoint(seen, 1, Next::Release) }).await,
        Some(Waiting)
    );
    store.leave(host.id).await.unwrap();
    assert_eq!(status(store, orphan).await, Pending);
}

async fn a_retained_event_reaches_a_later_subscription_once_if_it_came_after_the_instance(store: &impl Store) {
    let host = Host::join(store, "a").await;
    submission(&host, "A", "before", None).await;
    let id = host.hold().await;
    submission(&host, "A", "after", None).await;
    submission(&host, "b", "unretained", None).await;

    host.save(listening(id, 0, "Ab", Next::Hold(Waiting))).await;
    assert_eq!(inbox(store, id).await, ["after"]);

    let consumed = vec![store.messages(id, 0, 1).await.unwrap()[0].position];
    host.save(Checkpoint { consumed, ..listening(id, 1, "", Next::Hold(Running)) }).await;
    submission(&host, "b", "unheard", None).await;
    assert_eq!(host.save(listening(id, 2, "A", Next::Release)).await, Some(Waiting));
    assert_eq!(inbox(store, id).await, [""; 0]);
}

async fn a_subscription_without_a_snapshot_only_adds(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    host.save(listening(id, 0, "a", Next::Hold(Waiting))).await;
    host.save(Checkpoint { topics: topics("b"), ..checkpoint(id, 1, Next::Hold(Waiting)) }).await;
    submission(&host, "a", "1", None).await;
    submission(&host, "b", "2", None).await;
    assert_eq!(inbox(store, id).await, ["1", "2"]);
}

async fn a_refused_checkpoint_consumes_nothing(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    let Submitted::Sent { position, .. } = submission(&host, "a", "1", Some(id)).await else { panic!() };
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
            matches!(submission(&host, "a", "1", Some(to)).await, Submitted::Sent { is_duplicate, .. } if is_duplicate == is_repeat)
        );
    }
    assert_eq!(submission(&host, "a", "1", Some(over)).await, Submitted::Refused(Completed));
    assert_eq!(submission(&host, "a", "1", Some(Uuid::nil())).await, Submitted::NotFound);
    let listed = store.events(EventFilter { limit: 9, deliveries: 9, ..EventFilter::default() }).await.unwrap();
    let waiting = [first, second].map(|instance| penstock_store::Delivery {
        is_dropped: false,
        is_deleted: false,
        instance,
        is_consumed: false,
        is_start: false,
    });
    assert_eq!((listed.len(), &listed[0].deliveries[..]), (1, &waiting[..]));
}

async fn a_broadcast_goes_in_pieces_in_order_and_only_to_those_who_listened(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let starts: Vec<_> = (0..700).map(|_| Start { claimed: true, ..start() }).collect();
    let ids: Vec<_> = starts.iter().map(|start| start.id).collect();
    let checkpoints = ids.iter().map(|id| listening(*id, 0, "a", Next::Release)).collect();
    host.commit(Batch { starts, checkpoints, ..host.batch() }).await;

    submission(&host, "a", "1", None).await;
    submission(&host, "a", "2", None).await;
    let latecomer = host.hold().await;
    host.save(listening(latecomer, 0, "a", Next::Release)).await;
    assert_eq!(status(store, ids[699]).await, Waiting);
    while host.queue_poll().await.is_behind {
        host.maintenance(NOW).await;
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
    host.commit(Batch { starts, checkpoints, ..host.batch() }).await;
    let [published, sent, loaded, deaf, ..] = ids[390..] else { unreachable!() };
    host.save(listening(published, 1, "ab", Next::Release)).await;
    host.save(checkpoint(loaded, 1, Next::Release)).await;

    submission(&host, "a", "1", None).await;
    submission(&host, "b", "2", None).await;
    submission(&host, "b", "3", Some(sent)).await;
    host.save(listening(deaf, 1, "", Next::Release)).await;

    assert!(host.adopt(loaded).await.unwrap().has_messages);
    for (id, expected) in [(published, &["1", "2"][..]), (sent, &["1", "3"]), (deaf, &["1"]), (ids[399], &[])] {
        assert_eq!(inbox(store, id).await, expected);
    }
}

async fn another_event_with_a_known_id_is_dropped_wherever_it_goes(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (first, second) = (host.hold().await, host.hold().await);
    host.save(listening(second, 0, "a", Next::Release)).await;
    submission(&host, "a", "1", Some(first)).await;
    let other = Event { kind: "a".into(), json: "other".into(), ..event("s", "1") };
    let submissions = [Some(second), None].map(|to| Submission { event: other.clone(), to }).into();
    let submitted =
        host.commit(Batch { submissions, router: Some(Arc::new(ByType)), ..host.batch() }).await.submissions;
    assert_eq!(
        submitted,
        [Submitted::Sent { is_duplicate: true, position: 0 }, Submitted::Published { is_duplicate: true }]
    );
    assert_eq!(inbox(store, second).await, [""; 0]);
}

async fn a_holder_is_told_that_another_host_wants_its_instance(store: &impl Store) {
    let (holder, other) = (Host::join(store, "a").await, Host::join(store, "b").await);
    let (held, free) = (holder.hold().await, holder.sleeper(LATER).await);
    assert_eq!(other.command(held, Command::HandOver).await, Commanded::Pending);
    assert_eq!(other.command(free, Command::HandOver).await, Commanded::Done);
    assert_eq!(holder.queue_poll().await.notifications, [Notification { id: held, kind: NotificationKind::Wanted }]);
}

async fn a_stopped_listener_faults_when_its_inbox_is_full(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.hold().await;
    host.save(listening(id, 0, "ab", Next::Release)).await;
    host.command(id, SUSPEND).await;

    // Each event matches both of its topics, and counts once.
    for (name, expected) in [("1", Suspended), ("2", Suspended), ("3", Faulted), ("4", Faulted)] {
        let submissions =
            vec![Submission { event: Event { kind: "ab".into(), json: name.into(), ..event("s", name) }, to: None }];
        host.commit(Batch { submissions, max_inbox: Some(2), router: Some(Arc::new(ByType)), ..host.batch() }).await;
        assert_eq!(status(store, id).await, expected);
    }

    assert!(record(store, id).await.outcome.unwrap().contains("max.inbox"));
    assert_eq!(inbox(store, id).await, ["1", "2"]);
}

async fn a_long_look_back_is_delivered_in_pages_and_in_order(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (id, other) = (host.hold().await, host.hold().await);
    let mut names = Vec::from_iter((0..700).map(|number| number.to_string()));
    let publish = |(at, name): (usize, &String)| Event {
        kind: ["A", "B"][at % 3 / 2].into(),
        json: name.clone(),
        ..event("s", name)
    };
    let events = names.iter().enumerate().map(publish).collect();
    host.commit(Batch { events, router: Some(Arc::new(ByType)), ..host.batch() }).await;

    let (mut deferral, mut sizes) = (None, Vec::new());
    for revision in 0.. {
        let late = Checkpoint { deferral, ..listening(id, 0, "AB", Next::Release) };
        let checkpoints = vec![late, checkpoint(other, revision, Next::Hold(Running))];
        let receipt = host.commit(Batch { checkpoints, may_defer: true, now: LATER, ..host.batch() }).await;
        sizes.push(store.messages(id, 0, 9999).await.unwrap().len());
        let Some(&(_, reached)) = receipt.deferred.first() else {
            assert_eq!(receipt.checkpoints, [Some(Pending), Some(Running)]);
            break;
        };
        assert_eq!(receipt.checkpoints, [None, Some(Running)]);
        deferral = Some(reached);
        names.push(format!("meanwhile {revision}"));
        submission(&host, "B", &names[names.len() - 1], None).await;
    }

    let messages = store.messages(id, 0, 9999).await.unwrap();
    assert_eq!(sizes, [256, 512, 702]);
    assert!(messages.iter().all(|message| message.at == NOW));
    assert_eq!(Vec::from_iter(messages.into_iter().map(|message| message.json)), names);
}

async fn a_deferred_checkpoint_catches_up_with_a_fast_publisher_and_misses_nothing(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (id, other) = (host.hold().await, host.hold().await);
    host.save(listening(id, 0, "a", Next::Hold(Running))).await;
    submission(&host, "aB", "declined", None).await;
    submission(&host, "B", "sent first", Some(other)).await;
    let declined = vec![store.messages(id, 0, 1).await.unwrap()[0].position];
    let (mut late, mut published) = (Checkpoint { declined, ..listening(id, 1, "B", Next::Release) }, 0);

    for round in 0.. {
        let new = |number: usize| Event { kind: "B".into(), ..event("s", &number.to_string()) };
        let events = (published..published + 300).map(new).collect();
        host.commit(Batch { events, router: Some(Arc::new(ByType)), ..host.batch() }).await;
        published += 300;
        let receipt = host.commit(Batch { checkpoints: vec![late.clone()], may_defer: true, ..host.batch() }).await;
        let Some(&(_, deferral)) = receipt.deferred.first() else { break };
        late = Checkpoint { deferral: Some(deferral), declined: vec![], ..late };
        submission(&host, "B", "sent first", None).await;
        assert!(round < 5);
    }

    let messages = Vec::from_iter(store.messages(id, 0, 9999).await.unwrap().into_iter().map(|message| message.json));
    assert!(messages[0] == "declined" && messages.contains(&"sent first".to_owned()));
    assert_eq!(messages.len(), published + 2);
}

async fn a_message_that_comes_in_the_batch_that_ends_its_instance_is_dropped(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let id = host.create(start()).await;
    let submissions = vec![Submission { event: event("s", "late"), to: Some(id) }];

    host.commit(Batch { submissions, commands: vec![Command::Stop(Stop::Abort).to(id)], ..host.batch() }).await;

    assert_eq!((status(store, id).await, inbox(store, id).await), (Cancelled, vec![]));
}

contract!(
    a_message_that_comes_in_the_batch_that_ends_its_instance_is_dropped,
    a_deferred_checkpoint_catches_up_with_a_fast_publisher_and_misses_nothing,
    a_long_look_back_is_delivered_in_pages_and_in_order,
    a_stopped_listener_faults_when_its_inbox_is_full,
    an_event_queues_its_unloaded_listeners_and_no_others,
    a_claim_brings_an_inbox_only_if_it_brings_the_whole,
    a_message_that_lands_before_an_unload_or_a_death_is_not_slept_through,
    a_retained_event_reaches_a_later_subscription_once_if_it_came_after_the_instance,
    a_subscription_without_a_snapshot_only_adds,
    a_refused_checkpoint_consumes_nothing,
    an_event_is_sent_to_each_instance_once_and_not_to_one_that_is_over,
    a_broadcast_goes_in_pieces_in_order_and_only_to_those_who_listened,
    nothing_overtakes_a_broadcast_that_is_under_way,
    another_event_with_a_known_id_is_dropped_wherever_it_goes,
    a_holder_is_told_that_another_host_wants_its_instance,
);
