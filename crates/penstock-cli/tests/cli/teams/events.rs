//! Which flows an event reaches, and who may list it.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

const HOOKS: &str = r#"
    hooks.host = { type = "news", id = ".from" }
    hooks.shop = { type = "news", id = ".from", namespace = "shop" }"#;
const COLLECT: &str = "- collect:
    listen:
      to:
        any: [{ with: { type: news }, correlate: { topic: { from: .data.topic, expect: all } } }]
        until: { one: { with: { type: stop }, correlate: { topic: { from: .data.topic, expect: all } } } }
    output: { as: 'map(.from)' }";
const ON_NEWS: &str = "- it: { set: { from: '${ .[0].from }' } }\nschedule: { on: { one: { with: { type: news } } } }";
/// Who deploys a listener, where, and whose news it must get.
const LISTENERS: [(&str, &str, &[&str]); 4] = [
    ("shop", "shop/confined", &["root", "shop", "both", "shop-hook", "shop-flow", "root-flow"]),
    ("zebra", "zebra/confined", &["root", "zebra", "both"]),
    ("root", "zebra/free", &["root", "zebra", "both", "host-hook", "root-flow"]),
    ("root", "ops/free", &["root", "host-hook", "root-flow"]),
];

fn news(from: &str) -> Value {
    json!({ "from": from, "topic": "all" })
}

fn sorted(mut list: Vec<String>) -> Vec<String> {
    list.sort();
    list
}

/// Sends news in every way that there is. Both of the flows that emit some are in the namespace `shop`.
async fn send_news(rig: &Rig) {
    rig.token("both", "run", &["shop", "zebra"]).await;
    for token in ["root", "shop", "zebra", "both"] {
        assert!(!rig.by(token).publish(event("news", "the same", news(token))).await, "{token}");
        assert!(rig.by(token).publish(event("news", "the same", news(token))).await, "{token}");
    }
    for (token, hook, from) in [("root", "host", "host-hook"), ("root", "shop", "shop-hook")] {
        rig.by(token).ok(&format!("POST /v1/hooks/{hook}"), news(from)).await;
    }
    rig.by("shop").is_refused("POST /v1/hooks/host", news("shop"), 404, "[hooks.host]").await;
    for token in ["shop", "root"] {
        let with =
            json!({ "type": "news", "source": "/flow", "id": "the same", "data": news(&format!("{token}-flow")) });
        let tasks = format!("- it: {{ emit: {{ event: {{ with: {with} }} }} }}");
        assert_eq!(rig.by(token).outcome(&format!("shop/{token}"), &tasks).await["status"], "completed");
    }
}

/// It tries listeners that wait already, listeners that look back, and schedules.
pub async fn events_reach_only_their_audience(store: &str) {
    let (rig, mut listeners) = (Rig::on(store, HOOKS).await, Vec::new());
    let root = rig.by("root");
    for (token, flow, expected) in LISTENERS {
        for (suffix, tasks) in [("now", COLLECT.to_owned()), ("later", format!("{LISTEN}\n{COLLECT}"))] {
            rig.by(token).deploy(&format!("{flow}-{suffix}"), &tasks).await;
            listeners.push((root.start(&format!("{flow}-{suffix}"), "waiting").await, expected));
        }
        rig.by(token).deploy(flow, ON_NEWS).await;
    }

    send_news(&rig).await;
    root.publish(event("stop", "stop", news("root"))).await;
    root.publish(event("go", "go", 1)).await;

    for (id, expected) in listeners {
        let ended = root.until_status(&id, "completed").await;
        assert_eq!(ended["output"], json!(expected), "{}", ended["flow"]);
    }
    root.until("/v1/events", |it| it["events"].as_array().unwrap().iter().all(|it| it["starting"] == json!([]))).await;
    for (_, flow, expected) in LISTENERS {
        let mut got = Vec::new();
        for id in each(&root.get(&format!("/v1/instances?flow={flow}")).await["instances"], "id") {
            got.push(text(&root.until_status(&id, "completed").await["output"]["from"]));
        }
        assert_eq!(sorted(got), sorted(expected.iter().map(|it| it.to_string()).collect()), "{flow}");
    }
    check_listings(&rig).await;
}

async fn check_listings(rig: &Rig) {
    for (team, expected) in
        [("shop", &["root-flow", "shop-flow", "shop-hook", "both", "shop"][..]), ("zebra", &["both", "zebra"])]
    {
        let listed = rig.by(team).get("/v1/events?type=news").await["events"].take();
        let events = listed.as_array().unwrap();
        assert_eq!(Vec::from_iter(events.iter().map(|it| text(&it["event"]["data"]["from"]))), expected);
        let own = each(&rig.by(team).get("/v1/instances").await["instances"], "id");
        let matched = Vec::from_iter(events.iter().flat_map(|event| each(&event["matched"], "instance")));
        assert!(!matched.is_empty() && matched.iter().all(|id| own.contains(id)), "{listed}");
        let by_source = rig.by(team).get("/v1/events?source=/test&id=the+same").await;
        assert_eq!(each(&by_source["events"], "source"), ["/test"; 2]);
    }
}

#[tokio::test]
async fn an_event_reaches_the_flows_of_its_senders_namespaces_and_is_listed_only_there() {
    events_reach_only_their_audience(SQLITE).await;
}

#[tokio::test]
async fn a_confined_flow_gets_the_lifecycle_events_of_its_own_namespace_alone() {
    let rig = Rig::new("").await;
    let [root, shop, zebra] = rig.admins();
    let watch = "- watch:
    listen:
      to:
        any: [{ with: { type: io.serverlessworkflow.workflow.faulted.v1 } }]
        until: { one: { with: { type: go } } }
    output: { as: 'map(.flow) | sort' }";
    let mut watchers = Vec::new();
    for (caller, flow) in [(&shop, "shop/watch"), (&zebra, "zebra/watch")] {
        caller.deploy(flow, watch).await;
        watchers.push(caller.start(flow, "waiting").await);
    }

    for (caller, flow) in [(&shop, "shop/fails"), (&zebra, "zebra/fails"), (&root, "zebra/free"), (&root, "ops/free")] {
        caller.outcome(flow, RAISE).await;
    }
    root.until("/v1/events", |it| it["events"].as_array().unwrap().len() == 4).await;
    root.publish(event("go", "1", 1)).await;

    assert_eq!(root.until_status(&watchers[0], "completed").await["output"], json!(["shop/fails"]));
    assert_eq!(root.until_status(&watchers[1], "completed").await["output"], json!(["zebra/fails", "zebra/free"]));
    let listed = shop.get("/v1/events").await.to_string();
    assert!(listed.contains("shop/fails") && !listed.contains("zebra") && !listed.contains("ops/"), "{listed}");
}

#[tokio::test]
async fn the_id_of_an_event_that_one_team_has_sent_is_still_free_for_another() {
    let rig = Rig::new("").await;
    for team in ["zebra", "shop"] {
        let (caller, flow) = (rig.by(team), format!("{team}/waits"));
        caller.deploy(&flow, LISTEN).await;
        let with_start = json!({ "flow": flow, "key": "one", "event": event("go", "1", team) });
        let mut ids = vec![caller.start_with(with_start, "completed").await];
        for (id, query) in [("2", ""), ("3", "?wait=2m")] {
            ids.push(caller.start(&flow, "waiting").await);
            caller
                .ok(&format!("POST /v1/instances/{}/events{query}", ids.last().unwrap()), event("go", id, team))
                .await;
        }
        for id in ids {
            assert_eq!(caller.until_status(&id, "completed").await["output"], json!([team]));
        }
    }
}

#[tokio::test]
async fn a_source_that_looks_like_a_list_of_namespaces_does_not_make_another_teams_event_a_duplicate() {
    let rig = Rig::new("").await;
    let both = rig.token("both", "run", &["shop", "zebra"]).await;
    let from = |source: &str| json!({ "type": "news", "source": source, "id": "1" });
    rig.by("shop").call("POST /v1/events", from("zebra,/test")).await;
    rig.by("root").call("POST /v1/events", from(",zebra,/test")).await;
    assert!(!both.publish(from("/test")).await);
    assert!(!rig.by("zebra").publish(from("/test")).await);
}

#[tokio::test]
async fn a_quick_run_of_a_confined_flow_emits_only_to_its_own_namespace() {
    let rig = Rig::new("").await;
    let [root, shop, zebra] = rig.admins();
    let mut ids = Vec::new();
    for (caller, flow) in [(&shop, "shop/waits"), (&zebra, "zebra/waits"), (&root, "ops/waits")] {
        caller.deploy(flow, LISTEN).await;
        ids.push(caller.start(flow, "waiting").await);
    }
    shop.deploy("shop/emits", "- it: { emit: { event: { with: { type: go, source: /quick } } } }").await;
    root.ok("POST /v1/instances", json!({ "flow": "shop/emits", "quick": true })).await;
    shop.until_status(&ids[0], "completed").await;
    assert_eq!(each(&root.get("/v1/events").await["events"][0]["matched"], "instance"), ids[..1]);
}

#[tokio::test]
async fn a_teams_signed_hook_uses_that_teams_secret_and_is_its_own_actor() {
    let settings = r#"hooks.pay = { namespace = "shop", type = "go", id = ".id", secret = "hook", scheme = "stripe" }"#;
    let sandbox = Sandbox::new();
    crate::hooks::add_secret(&sandbox);
    sandbox.write("secrets/shop/hook", std::fs::read(sandbox.path("secrets/hook")).unwrap());
    sandbox.write("secrets/hook", "that of the host");
    let rig = Rig::within(sandbox, SQLITE, &format!("secrets_dir = 'secrets'\n{settings}"), &[]).await;
    let body = r#"{"id": "81"}"#;
    let request = rig.server.request("POST /v1/hooks/pay", body);
    let (status, reply) = answer(request.header("stripe-signature", crate::hooks::stripe_signature(body, 0))).await;
    assert_eq!(status, 202, "{reply}");
    assert_eq!(rig.by("shop").audit("action=publish").await, ["hook:pay publish 81"]);
    assert_eq!(rig.by("zebra").audit("action=publish").await, [""; 0]);
}
