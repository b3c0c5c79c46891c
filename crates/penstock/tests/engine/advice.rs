//! Each kind of advice that settings and load draw: where it is given, and where it is not.

use penstock::advice::{Advice, Adviser};
use penstock::{Engine, Priority};
use penstock_flow::lint::advice::Code::{self, *};
use serde_json::json;

use crate::rig::*;

async fn advice(engine: &Engine) -> Vec<Advice> {
    Adviser::default().report(engine).await.unwrap().advice
}

async fn codes(engine: &Engine) -> Vec<Code> {
    advice(engine).await.into_iter().map(|it| it.code).collect()
}

/// What is said of a flow on so many hosts, once it has been started and has had a minute.
async fn verdict(hosts: usize, settings: &[&str], source: &str) -> Vec<Code> {
    let (world, mut engines) = (World::new(), Vec::new());
    for _ in 0..hosts {
        engines.push(world.builder(settings).open().await.unwrap());
    }
    begin(&engines[0], source, json!({})).await;
    world.until(if source.contains("ms: 40000") { 45_000 } else { 1500 }).await;
    codes(&engines[0]).await
}

fn each(count: usize, tasks: &str) -> String {
    format!("- each: {{ for: {{ in: '[range({count})]' }}, do: [ {tasks} ] }}")
}

#[tokio::test(start_paused = true)]
async fn settings_draw_advice_only_where_they_do_harm() {
    let plain = flow("own", "- it: { set: {} }");
    let (never, none) = ("persistence.time_to_unload=never", "persistence.locked_action=none");
    let (polls, forever) = ("persistence.detection_period=30ms", "persistence.retain=forever");
    for (hosts, settings, expected) in [
        (2, &[][..], &[][..]),
        (1, &[never, none, polls], &[]),
        (2, &[never, none, polls], &[NeverUnloaded, LockedNotRetried, FrequentPolls]),
        (1, &[forever], &[KeptForever]),
        (1, &[forever, "persistence.on_completion=delete"], &[]),
        (1, &[forever, "advice.silence=kept-forever, no-effect"], &[]),
    ] {
        assert_eq!(verdict(hosts, settings, &plain).await, expected, "{hosts} {settings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flow_draws_advice_by_the_settings_that_it_meets() {
    let (nap, classic, at_once) = ("- nap: { wait: PT1S }", "queue.profile=classic", "persistence.time_to_unload=0s");
    let (high, stretch) = (flow_with("priority: high", nap), flow("own", &each(2, &format!("a: {}", work("a", 0)))));
    for (hosts, settings, source, expected) in [
        (1, &[classic][..], &high, &[PriorityLost][..]),
        (1, &[], &high, &[]),
        (1, &[classic], &flow("own", nap), &[]),
        (1, &[classic], &flow_with("priority: high, silence: priority-lost", nap), &[]),
        (2, &[at_once], &high, &[ShortDelayUnloaded]),
        (1, &[at_once], &high, &[]),
        (2, &[at_once], &flow("own", "- nap: { wait: PT1H }"), &[]),
        (2, &[], &flow_with("timeToUnload: never", nap), &[NeverUnloaded]),
        (1, &["persistence.checkpoint=manual"], &stretch, &[LongUnsavedStretch]),
        (1, &[], &stretch, &[]),
        (1, &[], &flow("own", "- nap: { wait: 1s }"), &[NotPortable]),
    ] {
        assert_eq!(verdict(hosts, settings, source).await, expected, "{hosts} {settings:?} {source}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_s_history_draws_advice() {
    let slow = format!("slow: {}", work("a", 40_000));
    let zone =
        |task: &str| flow("own", &format!("- z: {{ metadata: {{ penstock: {{ persist: false }} }}, do: [ {task} ] }}"));
    let persists =
        |every: usize| flow("own", &each(60, &format!("p: {{ if: '$index % {every} == 0', call: persist }}")));
    let naps = flow("own", &each(4, "nap: { wait: PT0.1S }"));
    let large = flow("own", "- fill: { set: '${ \"x\" * 100000 }' }\n- nap: { wait: PT1H }");
    for (settings, source, expected) in [
        (&[][..], &flow_with("priority: high", &format!("- {slow}")), &[HighLongRunning][..]),
        (
            &[],
            &flow_with(
                "priority: high",
                &format!("- nap: {{ wait: PT40S }}\n- never: {{ if: 'false', do: [ {slow} ] }}"),
            ),
            &[],
        ),
        (&[], &flow("own", &format!("- {slow}")), &[]),
        (&[], &zone(&slow), &[SlowActionInZone]),
        (&[], &zone(&format!("fast: {}", work("a", 500))), &[]),
        (&[], &persists(1), &[FrequentPersist]),
        (&[], &persists(10), &[]),
        (&["persistence.time_to_unload=0s"], &naps, &[QuickReloads]),
        (&[], &naps, &[]),
        (&["persistence.encoding=none"], &large, &[LargeUncompressed]),
        (&["persistence.encoding=none"], &naps, &[]),
        (&[], &large, &[]),
    ] {
        assert_eq!(verdict(1, settings, source).await, expected, "{settings:?} {source}");
    }
}

#[tokio::test(start_paused = true)]
async fn most_flows_are_high_by_their_files_or_by_their_starts() {
    let world = World::new();
    let engine = world.builder(&["queue.workers=0"]).open().await.unwrap();
    let deploy = async |name: &str, level: &str| {
        let source = flow_with(&format!("priority: {level}"), "- it: { set: {} }").replace("own", name);
        engine.replace(&source).await.unwrap();
        codes(&engine).await
    };
    assert_eq!([deploy("a", "high").await, deploy("b", "high").await], [[], []]);
    assert_eq!([deploy("c", "low").await, deploy("b", "low").await], [vec![MostlyHigh], vec![]]);
    let start =
        |n: usize| engine.start(["test/a", "test/b", "test/c"][n % 3], n).priority(Priority::High).into_future();
    futures_util::future::try_join_all((0..210).map(start)).await.unwrap();
    assert_eq!(codes(&engine).await, [MostlyHigh]);
}

#[tokio::test(start_paused = true)]
async fn a_flow_that_makes_most_starts_should_be_low() {
    for (level, count, expected) in [
        (Priority::High, 250, &[HighVolumeHigh][..]),
        (Priority::Medium, 250, &[HighVolumeNotLow]),
        (Priority::Low, 250, &[]),
        (Priority::High, 50, &[]),
    ] {
        let world = World::new();
        let engine = world.open(&["queue.workers=0"]).await;
        flood(&engine, level, count, 0).await;
        assert_eq!(codes(&engine).await, expected, "{level} {count}");
    }
}

#[tokio::test(start_paused = true)]
async fn low_flows_are_starved_behind_higher_work_and_not_behind_their_own() {
    for (level, is_starved) in [(Priority::Medium, true), (Priority::Low, false)] {
        let world = World::new();
        let slow = ["persistence.lock_renewal_period=1m", "persistence.detection_period=1m"];
        let engine = world.open(&with(workers(1), &slow)).await;
        job(&engine, "hog", 1, 400_000).priority(level).await.unwrap();
        flood(&engine, Priority::Low, 2, 0).await;
        world.until(200_000).await;
        assert_eq!(codes(&engine).await, []);
        world.until(310_000).await;
        let found = Vec::from_iter(
            advice(&engine).await.into_iter().map(|it| (it.code, it.evidence.ends_with("test/job (medium)"))),
        );
        assert_eq!(found, Vec::from_iter(is_starved.then_some((LowStarved, true))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_low_flow_that_is_often_paused_is_told_for_which() {
    for (urgent, is_often) in [(20, true), (4, false)] {
        let world = World::new();
        let engine = world.open(&workers(3)).await;
        for _ in 0..3 {
            job(&engine, "bulk", 30, 100).priority(Priority::Low).await.unwrap();
        }
        for round in 0..urgent {
            world.until(100 + round * 110).await;
            flood(&engine, Priority::High, 1, 5).await;
        }
        world.until(10_000).await;
        let found =
            advice(&engine).await.into_iter().map(|it| (it.code, it.flow, it.evidence.ends_with("test/blip (high)")));
        assert_eq!(
            Vec::from_iter(found),
            Vec::from_iter(is_often.then_some((LowOftenPaused, Some("test/job".into()), true)))
        );
    }
}
