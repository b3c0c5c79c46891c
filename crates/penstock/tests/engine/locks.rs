//! A caller that needs an instance which another host has loaded. Hosts notice each other in real time.

use std::time::Duration;

use penstock::{Error, Event, Instance, Status};
use serde_json::json;

use crate::rig::*;

async fn ask(holder: &str, asker: &[&str]) -> (Result<Instance, Error>, usize) {
    let world = World::new();
    let holder = world.open(&[holder]).await;
    let id = begin(&holder, &flow("own", "- it: { listen: { to: { any: [] } } }"), json!({})).await.id();
    let answer = world.open(asker).await.send_and_wait(id, Event::new("a", 7), Duration::from_secs(60)).await;
    (answer, world.count("ps_events"))
}

#[tokio::test]
async fn none_fails_at_once_and_sends_nothing() {
    let (answer, events) = ask("persistence.time_to_unload=1h", &["persistence.locked_action=none"]).await;
    assert!(
        matches!(&answer, Err(Error::Locked(host)) if host.ends_with(&std::process::id().to_string())),
        "{answer:?}"
    );
    assert_eq!(events, 0);
}

#[tokio::test]
async fn the_others_succeed_once_the_holder_hands_over() {
    for action in ["persistence.locked_action=basic", "persistence.locked_action=aggressive"] {
        assert_eq!(ask("persistence.time_to_unload=1h", &[action]).await.0.unwrap().status, Status::Completed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_never_unloads_is_waited_for_until_the_timeout() {
    let began = tokio::time::Instant::now();
    let (answer, _) = ask("persistence.time_to_unload=never", &["persistence.locked_timeout=7s"]).await;
    assert!(matches!(answer, Err(Error::Locked(_))));
    assert_eq!(began.elapsed().as_secs(), 7);
}

#[tokio::test]
async fn a_host_with_no_workers_waits_for_the_holder_to_run_it() {
    let asker = ["queue.workers=0", "persistence.lock_renewal_period=1h"];
    assert_eq!(ask("persistence.time_to_unload=0s", &asker).await.0.unwrap().status, Status::Completed);
}

#[tokio::test]
async fn a_host_with_only_foreground_workers_passes_on_what_wakes_later() {
    let world = World::new();
    let (_other, front) = (world.open(&[]).await, world.open(&["queue.background_share=0"]).await);
    assert_eq!(output(napper(&front, "a", 20).foreground().await.unwrap()).await["done"], json!([0]));
}
