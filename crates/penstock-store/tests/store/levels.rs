//! A backlog of timers, deliveries or event starts at one level delays no other level.

use std::sync::Arc;

use crate::events::{ByType, inbox, submission, topics};
use crate::support::*;

const BACKLOG: usize = 700;

/// Instances that are idle and unloaded.
async fn idle(host: &Host<'_, impl Store>, count: usize, priority: Priority, due: Micros, listens: &str) -> Vec<Uuid> {
    let starts = Vec::from_iter((0..count).map(|_| Start { priority, claimed: true, ..start() }));
    let ids = Vec::from_iter(starts.iter().map(|start| start.id));
    let rest = |id: &Uuid| Checkpoint {
        state: state("idle", Some(due)),
        topics: topics(listens),
        ..checkpoint(*id, 0, Next::Release)
    };
    host.commit(Batch { starts, checkpoints: ids.iter().map(rest).collect(), ..host.batch() }).await;
    ids
}

/// How many of each level are queued after one maintenance.
async fn after_maintenance(host: &Host<'_, impl Store>) -> [u64; 3] {
    host.commit(Batch { maintenance: true, now: LATER + 9, weights: [16, 4, 1], ..host.batch() }).await;
    host.store.overview(None).await.unwrap().levels.map(|level| level.queued)
}

async fn due_timers_are_queued_by_the_weights(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let low = idle(&host, BACKLOG, Low, LATER, "").await;
    idle(&host, 1, High, LATER + 1, "").await;
    host.command(low[BACKLOG - 1], Command::SetPriority(High)).await;
    assert_eq!(after_maintenance(&host).await, [2, 0, 254]);

    idle(&host, BACKLOG, High, LATER, "").await;
    idle(&host, BACKLOG, Medium, LATER, "").await;
    assert_eq!(after_maintenance(&host).await, [2 + 196, 48, 254 + 12]);
}

async fn a_broadcast_to_low_listeners_delays_no_high_one(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let low = idle(&host, BACKLOG, Low, NEVER, "a").await;
    let (of_the_same, of_another) = (idle(&host, 5, High, NEVER, "a").await, idle(&host, 5, High, NEVER, "b").await);

    for (kind, id) in [("a", "1"), ("a", "2"), ("b", "3")] {
        submission(&host, kind, id, None).await;
    }

    assert_eq!(inbox(store, of_the_same[4]).await, ["1", "2"]);
    assert_eq!(inbox(store, of_another[4]).await, ["3"]);
    assert!(inbox(store, low[BACKLOG - 1]).await.is_empty());
    host.command(low[BACKLOG - 1], Command::SetPriority(High)).await;
    submission(&host, "a", "4", None).await;
    assert_eq!(inbox(store, low[BACKLOG - 1]).await, ["1", "2", "4"]);
    while host.queue_poll().await.is_behind {
        after_maintenance(&host).await;
    }
    assert_eq!(inbox(store, low[BACKLOG - 2]).await, ["1", "2", "4"]);
}

async fn an_event_s_start_waits_at_the_level_of_its_flow(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for (number, priority, topic) in [(2, Low, b'a'), (3, High, b'b')] {
        let topics = vec![[topic; 16]];
        let schedule = Some(SchedulePlan { priority, trigger: "on".into(), first_at: None, rest: None, topics });
        let flow = definition(number, &format!("shop/{priority}"), "1.0.0", &[]);
        store.deploy(flow, Listing::Add, Plan { schedule, ..Plan::default() }, NOW).await.unwrap();
    }
    let kinds = ["a", "a", "b"].into_iter().enumerate();
    let events = kinds.map(|(id, kind)| Event { kind: kind.into(), ..event("s", &id.to_string()) }).collect();

    host.commit(Batch { events, router: Some(Arc::new(ByType)), ..host.batch() }).await;

    let flows = async |level| {
        Vec::from_iter(
            store
                .pending_triggers(penstock_store::TriggerFilter { level, namespace: None, after: 0, limit: 9 })
                .await
                .unwrap()
                .into_iter()
                .map(|it| it.flow),
        )
    };
    assert_eq!(flows(High).await, ["shop/high"]);
    assert_eq!(flows(Low).await, ["shop/low", "shop/low"]);
}

async fn a_change_of_level_does_not_reorder_an_instance_s_lifecycle_events(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let plan = Plan { watches: LifecycleEvent::ALL.into(), ..Plan::default() };
    store.deploy(definition(2, "shop/audit", "1.0.0", &[]), Listing::Add, plan, NOW).await.unwrap();
    let id = host.create(Start { priority: Low, claimed: true, ..start() }).await;

    host.command(id, Command::SetPriority(High)).await;
    host.save(checkpoint(id, 0, complete())).await;

    assert_eq!(
        (
            store
                .pending_triggers(penstock_store::TriggerFilter { level: High, namespace: None, after: 0, limit: 9 })
                .await
                .unwrap()
                .len(),
            store
                .pending_triggers(penstock_store::TriggerFilter { level: Low, namespace: None, after: 0, limit: 9 })
                .await
                .unwrap()
                .len()
        ),
        (0, 2)
    );
}

contract!(
    due_timers_are_queued_by_the_weights,
    a_broadcast_to_low_listeners_delays_no_high_one,
    an_event_s_start_waits_at_the_level_of_its_flow,
    a_change_of_level_does_not_reorder_an_instance_s_lifecycle_events,
);
