//! Timelines, places in the queue, the search by task, and the samples behind charts.

use std::time::Duration;

use penstock::insight::{COUNT_CAP, Monitor, SpanKind, SpanKind::*};
use penstock::{Engine, InstanceId, Priority, Query, Status};
use penstock_flow::Timestamp;
use serde_json::json;

use crate::rig::*;

/// In milliseconds from its start.
async fn spans(engine: &Engine, id: InstanceId) -> Vec<(SpanKind, u128, Option<u128>)> {
    let began = Timestamp::from(look(engine, id).await.created_at);
    let (spans, is_whole) = engine.insight().timeline(id).await.unwrap();
    assert!(is_whole);
    let since = |at: Timestamp| at.since(began).as_millis();
    spans.into_iter().map(|span| (span.kind, since(span.from), span.to.map(since))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_timeline_shows_queueing_and_preemption_at_no_extra_commit() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let first = blip(&engine, "first", 30).priority(Priority::Low).await.unwrap();
    let (first, bulk) = (first.id(), job(&engine, "bulk", 2, 100).priority(Priority::Low).await.unwrap());
    let id = bulk.id();
    world.until(100).await;
    blip(&engine, "urgent", 40).priority(Priority::High).await.unwrap();
    world.until(150).await;
    let before = [(Queued, 0, Some(30)), (Running, 30, Some(130))];
    assert_eq!(spans(&engine, id).await, [&before[..], &[(Preempted, 130, None)]].concat());
    let saves = engine.insight().counts().saves;
    world.until(200).await;
    assert_eq!(spans(&engine, id).await[2..], [(Preempted, 130, Some(170)), (Running, 170, None)]);
    assert_eq!(engine.insight().counts().saves, saves);
    output(bulk).await;
    assert_eq!(spans(&engine, id).await[2..], [(Preempted, 130, Some(170)), (Running, 170, Some(270))]);
    assert_eq!(spans(&engine, first).await, [(Running, 0, Some(30))]);
    assert_eq!(engine.store().history(first.to_string().parse().unwrap(), 0, 9).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_timeline_tells_a_wait_from_the_queueing_after_it_whether_loaded_or_not() {
    for unload in ["persistence.time_to_unload=0s", "persistence.time_to_unload=never"] {
        let world = World::new();
        let engine = world.open(&with(workers(1), &[unload])).await;
        let nap = napper(&engine, "nap", 1000).await.unwrap();
        let id = nap.id();
        world.until(900).await;
        assert_eq!(spans(&engine, id).await[1..], [(Waiting, 0, None)]);
        assert!(engine.history(id, None).await.unwrap().next_cursor.is_none());
        blip(&engine, "in the way", 300).await.unwrap();
        output(nap).await;
        let expected = [(Waiting, 0, Some(1000)), (Queued, 1000, Some(1200)), (Running, 1200, Some(1210))];
        assert_eq!(spans(&engine, id).await[1..], expected, "{unload}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeline_has_suspensions_and_a_gap_from_a_fault_to_its_retry() {
    let world = World::new();
    let engine = world.open(&["persistence.time_to_unload=0s"]).await;
    let id = begin(&engine, &flow("own", "- nap: { wait: 1s }\n- fail: { set: '${ error }' }"), json!({})).await.id();
    world.until(200).await;
    engine.suspend(id).await.unwrap();
    world.until(500).await;
    assert_eq!(spans(&engine, id).await[1..], [(Waiting, 0, Some(200)), (Suspended, 200, None)]);
    engine.resume(id).await.unwrap();
    world.until(3000).await;
    engine.retry(id).await.unwrap();
    world.until(4000).await;
    let expected = [
        (Suspended, 200, Some(500)),
        (Waiting, 500, Some(1000)),
        (Running, 1000, Some(1000)),
        (Running, 3000, Some(3000)),
    ];
    assert_eq!(spans(&engine, id).await[2..], expected);
}

#[tokio::test(start_paused = true)]
async fn what_is_ahead_is_counted_up_to_a_cap() {
    let world = World::new();
    let engine = world.open(&["queue.background_share=0"]).await;
    let low = flood(&engine, Priority::Low, 5, 1).await;
    flood(&engine, Priority::High, 2, 1).await;
    let situation = engine.insight().situation(low[3].id()).await.unwrap();
    assert_eq!((situation.ahead, situation.above, situation.offers.len()), (3, 2, 0));
    let (store, last) = (engine.store(), low[4].id().to_string().parse().unwrap());
    assert_eq!(store.standing(last, 2).await.unwrap().ahead, 2);
    assert_eq!(store.depths(3, None).await.unwrap().map(|level| level.queued), [2, 0, 3]);
}

#[tokio::test(start_paused = true)]
async fn instances_are_found_by_the_task_at_which_they_wait() {
    let world = World::new();
    let engine = world.open(&[]).await;
    let tasks = "- outer: { do: [ snap: { if: .early, wait: 1h }, nap: { wait: 1h } ] }";
    let mut ids = Vec::new();
    for early in [false, false, true, true, true, false] {
        ids.push(begin(&engine, &flow("own", tasks), json!({ "early": early })).await.id());
    }
    engine.cancel(ids[0]).await.unwrap();
    world.until(1000).await;
    let found = async |task: &str, status| {
        let (mut query, mut found) = (Query::default(), Vec::new());
        (query.task, query.status, query.limit) = (Some(task.to_owned()), status, Some(1));
        loop {
            let page = engine.instances(query.clone()).await.unwrap();
            found.extend(page.items.iter().map(|it| it.id));
            query.cursor = page.next_cursor;
            if query.cursor.is_none() {
                return found;
            }
        }
    };
    for task in ["nap", "outer/nap", "/do/0/outer/do/1/nap"] {
        assert_eq!(found(task, None).await, [ids[5], ids[1]], "{task}");
    }
    assert_eq!(found("snap", Some(Status::Waiting)).await, [ids[4], ids[3], ids[2]]);
    for task in ["outer", "ap", "other/nap", "%", "\0"] {
        assert_eq!(found(task, None).await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn samples_add_up_to_what_happened_and_a_repeated_start_counts_once() {
    let world = World::new();
    let engine = world.open(&workers(1)).await;
    let monitor = Monitor::start(&engine);
    for _ in 0..2 {
        begin(&engine, &flow("own", "- fail: { set: '${ error }' }"), json!({})).await.wait().await.unwrap();
        output(blip(&engine, "once", 1).key("k").await.unwrap()).await;
    }
    output(blip(&engine, "quick", 1).quick().await.unwrap()).await;
    flood(&engine, Priority::Low, 4, 5000).await;
    world.until(90_000).await;
    for (window, step) in [(120, 2), (900, 4), (7200, 60)] {
        let (length, points) = monitor.points(Duration::from_secs(window));
        let sum = |count: fn(&penstock::insight::Point) -> u64| points.iter().map(count).sum::<u64>();
        assert_eq!(length.as_secs(), step);
        assert_eq!(sum(|it| it.levels[1].done.started), 4);
        assert_eq!([sum(|it| it.levels[1].done.completed), sum(|it| it.levels[1].done.faulted)], [2, 2]);
        assert_eq!([sum(|it| it.levels[2].done.started), sum(|it| it.levels[2].done.completed)], [4, 4]);
        assert_eq!(points.iter().map(|it| (it.levels[2].queued, it.levels[2].running)).max(), Some((3, 1)));
        let longest = points.iter().map(|it| it.levels[2].oldest_wait.as_secs()).max();
        // The last waits 15 s, and the wall clock decides where in its last 2 s the sample falls.
        assert!(matches!(longest, Some(13..=15)), "{longest:?}");
    }
    assert!(monitor.points(Duration::from_secs(10)).1.iter().all(|it| it.levels == <[_; 3]>::default()));
}

#[tokio::test(start_paused = true)]
async fn a_queue_deeper_than_the_cap_is_still_sampled_whole() {
    let world = World::new();
    let engine = world.open(&["queue.background_share=0"]).await;
    world.sql(&format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {COUNT_CAP} + 7)
         INSERT INTO ps_queue (instance, needs, home, priority, line, place, queued_at, is_child)
         SELECT i, 999, i % 2, 2, 1, 0, 0, false FROM n"
    ));
    let monitor = Monitor::start(&engine);
    world.until(3000).await;
    assert_eq!(monitor.latest().unwrap().point.levels.map(|it| it.queued), [0, 0, u64::from(COUNT_CAP) + 7]);
}
