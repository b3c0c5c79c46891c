//! One namespace's backlog does not delay another's work of the same level.
//!
//! Each backlog is made while the server has no workers, so that the order does not depend on the machine's speed.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

const BACKLOG: usize = 60;
const NO_WORKERS: &str = "queue.workers = 0";
const ONE_WORKER: &str = "queue = { workers = 2, background_share = 0.5 }";

/// Starts the backlog of `zebra/it`, and after it one instance of `shop/it`.
async fn start_both(rig: &Rig, tasks: &str, more: Value) {
    for (team, count) in [("zebra", BACKLOG), ("shop", 1)] {
        rig.by(team).deploy(&format!("{team}/it"), tasks).await;
        let mut start = more.clone();
        start["flow"] = format!("{team}/it").into();
        rig.by(team).ok("POST /v1/instances/batch", json!({ "starts": vec![start; count] })).await;
    }
}

async fn until_all(rig: &Rig, status: &str) {
    rig.by("root").until(&format!("/v1/instances/count?status={status}"), |it| it["count"] == BACKLOG + 1).await;
}

/// Waits for the instance of `shop/it`, and checks that less than half of the backlog had finished before it.
async fn check_order(rig: &Rig, backlog: usize) {
    let own = rig.by("shop").until("/v1/instances?status=completed", |it| it["instances"][0].is_object()).await;
    let end = text(&own["instances"][0]["finished_at"]);
    let earlier = rig.by("zebra").get(&format!("/v1/instances/count?finished_before={end}")).await["count"].take();
    assert!(earlier.as_u64().unwrap() < backlog as u64 / 2, "{earlier} of {backlog} came first");
}

pub async fn new_instances_take_turns(store: &str) {
    let rig = Rig::on(store, NO_WORKERS).await;
    start_both(&rig, ECHO, json!({})).await;
    let rig = rig.restart(Signal::TERM, ONE_WORKER).await;
    check_order(&rig, BACKLOG).await;
    until_all(&rig, "completed").await;
}

#[tokio::test]
async fn a_new_instance_passes_another_teams_backlog() {
    new_instances_take_turns(SQLITE).await;
}

#[tokio::test]
async fn a_team_gains_no_turns_by_having_many_fairness_keys() {
    let rig = Rig::new(NO_WORKERS).await;
    let [_, shop, zebra] = rig.admins();
    zebra.deploy("zebra/it", ECHO).await;
    shop.deploy("shop/it", ECHO).await;
    let start = |n: usize| json!({ "flow": "zebra/it", "fairness_key": n.to_string(), "fairness_weight": 1000 });
    zebra.ok("POST /v1/instances/batch", json!({ "starts": Vec::from_iter((0..BACKLOG).map(start)) })).await;
    shop.ok("POST /v1/instances", json!({ "flow": "shop/it", "fairness_key": "last" })).await;
    check_order(&rig.restart(Signal::TERM, ONE_WORKER).await, BACKLOG).await;
}

#[tokio::test]
async fn a_woken_instance_passes_another_teams_backlog() {
    let rig = Rig::new("").await;
    start_both(&rig, LISTEN, json!({})).await;
    until_all(&rig, "waiting").await;
    let rig = rig.restart(Signal::TERM, NO_WORKERS).await;
    for team in ["zebra", "shop"] {
        rig.by(team).publish(event("go", "1", 1)).await;
    }
    check_order(&rig.restart(Signal::TERM, ONE_WORKER).await, BACKLOG).await;
}

#[tokio::test]
async fn an_instance_whose_time_has_come_passes_another_teams_backlog() {
    let rig = Rig::new(NO_WORKERS).await;
    let due = jiff::Timestamp::now() + Duration::from_secs(1);
    start_both(&rig, ECHO, json!({ "start_at": due.to_string() })).await;
    let rig = rig.meanwhile(Signal::TERM, ONE_WORKER, |_| eventually(|| jiff::Timestamp::now() > due)).await;
    check_order(&rig, BACKLOG).await;
}

#[tokio::test]
async fn a_start_by_an_event_passes_another_teams_backlog() {
    const EVENTS: usize = 300;
    let rig = Rig::new("").await;
    for (team, count) in [("zebra", EVENTS), ("shop", 1)] {
        let tasks = format!("{ECHO}\nschedule: {{ on: {{ one: {{ with: {{ type: go }} }} }} }}");
        rig.by(team).deploy(&format!("{team}/it"), &tasks).await;
        let emit = "{ emit: { event: { with: { type: go, source: /burst } } } }";
        let burst = format!("- burst: {{ for: {{ in: '[range({count})]' }}, do: [ it: {emit} ] }}");
        rig.sandbox.write(&format!("{team}.yaml"), source(&format!("{team}/burst"), &burst));
    }
    // A server turns events into starts even with no workers, so these are emitted while there is none.
    let emit = |sandbox: &Sandbox| {
        sandbox.run("run zebra.yaml").ok();
        sandbox.run("run shop.yaml").ok();
        assert_eq!(sandbox.count("ps_instances"), 2);
    };
    let rig = rig.meanwhile(Signal::TERM, NO_WORKERS, emit).await;

    rig.by("zebra").until("/v1/instances/count?flow=zebra/it", |it| it["count"] == EVENTS).await;
    let own = rig.by("shop").until("/v1/instances?flow=shop/it", |it| it["instances"][0].is_object()).await;
    let newest_first = each(&rig.by("root").get("/v1/instances?limit=1000").await["instances"], "id");
    let later = newest_first.iter().position(|id| own["instances"][0]["id"] == *id).unwrap();
    assert!(later > EVENTS / 2, "only {later} of {EVENTS} were started later");
}

pub async fn calls_take_turns(store: &str) {
    let rig = Rig::on(store, "").await;
    rig.by("zebra").deploy("zebra/it", CALL).await;
    rig.by("zebra")
        .ok("POST /v1/instances/batch", json!({ "starts": vec![json!({ "flow": "zebra/it" }); BACKLOG] }))
        .await;
    rig.by("zebra").until("/v1/instances/count?status=waiting", |it| it["count"] == BACKLOG).await;
    rig.by("shop").deploy("shop/it", CALL).await;
    let id = rig.by("shop").start("shop/it", "waiting").await;
    let (runner, mut served) = (rig.token("both", "runner", &["shop", "zebra"]).await, Vec::new());
    let mut results = Vec::new();
    for sequence in 1..=2 {
        let mut request = exchange(sequence, "work", 1);
        request["results"] = std::mem::take(&mut results).into();
        let attempt = runner.ok("POST /v1/runners/one/sync", request).await["attempts"][0].take();
        results.push(json!({ "token": attempt["token"], "output": null }));
        served.push(text(&attempt["instance"]));
    }
    assert!(served.contains(&id), "{served:?}");
}

#[tokio::test]
async fn a_call_for_a_shared_runner_passes_another_teams_backlog() {
    calls_take_turns(SQLITE).await;
}
