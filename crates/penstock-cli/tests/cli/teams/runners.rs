//! Pools and flows as code of several teams.

use serde_json::json;

use super::rig::*;
use crate::support::*;

const SYNC: &str = "POST /v1/runners/one/sync";
const REGISTER: &str = "POST /v1/runners/one/flows";

#[tokio::test]
async fn runners_with_the_same_pool_and_id_get_only_the_calls_that_their_tokens_are_for() {
    let (rig, mut ids) = (Rig::new("").await, Vec::new());
    for (token, flow) in
        [("shop", "shop/confined"), ("root", "shop/free"), ("zebra", "zebra/confined"), ("root", "ops/free")]
    {
        rig.by(token).deploy(flow, CALL).await;
        ids.push(rig.by(token).start(flow, "waiting").await);
    }
    // Each has a lower sequence than the last, and would be refused if they counted as one runner.
    for (sequence, name, namespaces, expected) in [
        (4, "none", &["other"][..], &ids[..0]),
        (3, "shops", &["shop"], &ids[..2]),
        (2, "all", &[], &ids[3..]),
        (1, "zebras", &["zebra"], &ids[2..3]),
    ] {
        let reply = rig.token(name, "runner", namespaces).await.ok(SYNC, exchange(sequence, "work", 8)).await;
        let mut served = each(&reply["attempts"], "instance");
        served.sort_by_key(|id| ids.iter().position(|it| it == id));
        assert_eq!(served, expected, "{name}");
    }
    assert_eq!(rig.by("root").get("/v1/runners").await["runners"].as_array().unwrap().len(), 4);
    let (runners, queue) = (rig.by("shop").get("/v1/runners").await, rig.by("shop").get("/v1/queue").await);
    assert_eq!(each(&runners["runners"], "id"), ["one"]);
    assert_eq!([&queue["pools"][0]["runners"], &queue["pools"][0]["running"]], [1, 2]);
}

#[tokio::test]
async fn a_call_is_not_told_that_another_teams_runner_could_serve_it() {
    let rig = Rig::new("").await;
    let shop = rig.by("shop");
    rig.token("zebras", "runner", &["zebra"]).await.ok(SYNC, exchange(1, "work", 8)).await;
    rig.token("all", "runner", &[]).await.ok(SYNC, exchange(1, "work", 8)).await;
    shop.deploy("shop/it", CALL).await;
    let id = shop.start("shop/it", "waiting").await;
    assert!(shop.run(&format!("show {id}")).ok().contains("has no runner"));
    assert_eq!(shop.get("/v1/queue").await["pools"][0]["unserved"], json!({ "work": 1 }));
    assert!(each(&shop.get("/v1/advice").await["advice"], "code").contains(&"no-runner".to_owned()));
}

#[tokio::test]
async fn a_flow_as_code_that_a_confined_runner_registers_reaches_only_its_own_namespace() {
    let rig = Rig::new("limits.vendor.concurrency = 1\nnamespaces.zebra.limits = ['vendor']").await;
    let ([root, shop, zebra], runner) = (rig.admins(), rig.token("both", "runner", &["shop", "zebra"]).await);
    zebra.deploy("zebra/waits", LISTEN).await;
    zebra.start("zebra/waits", "waiting").await;
    runner.is_refused(REGISTER, registration("ops/code"), 403, "the token has only").await;
    runner.ok(REGISTER, registration("shop/code")).await;
    assert_eq!(shop.get("/v1/flows/shop/code").await["confined_to"], json!(["shop"]));
    shop.start("shop/code", "waiting").await;

    let token = runner.ok(SYNC, exchange(1, "shop/code@1.0.0", 1)).await["attempts"][0]["token"].take();
    let begun = json!([
        { "id": "child#1", "begin": { "child": { "flow": "zebra/waits", "await": false } } },
        { "id": "permit#1", "begin": { "permit": "vendor" } },
        { "id": "emit#1", "begin": { "emit": { "type": "go" } } },
    ]);
    let mut journal = Vec::new();
    for sequence in (2..).take(10_000) {
        let mut request = exchange(sequence, "shop/code@1.0.0", 0);
        request["held"] = json!([token]);
        request["flows"] = json!([{ "token": token, "seen": 0, "entries": begun }]);
        journal = runner.ok(SYNC, request).await["flows"][0]["entries"].as_array().cloned().unwrap_or_default();
        if journal.len() == 6 {
            break;
        }
    }

    let outcome = |id: &str| journal.iter().rfind(|entry| entry["id"] == id).unwrap().to_string();
    assert!(outcome("child#1").contains("no flow `zebra/waits` is deployed"), "{journal:?}");
    assert!(outcome("permit#1").contains("there is no limit `vendor`"), "{journal:?}");
    assert_eq!(root.get("/v1/events?type=go").await["events"][0]["matched"], json!([]));
}

#[tokio::test]
async fn a_confined_runner_does_not_run_a_flow_as_code_that_is_not_confined() {
    let rig = Rig::new("").await;
    let (free, confined) = (rig.token("all", "runner", &[]).await, rig.token("shops", "runner", &["shop"]).await);
    free.ok(REGISTER, registration("shop/code")).await;
    let old = rig.by("shop").start("shop/code", "waiting").await;

    confined.ok(REGISTER, registration("shop/code")).await;
    let new = rig.by("shop").start("shop/code", "waiting").await;

    for (runner, id) in [(confined, new), (free, old)] {
        assert_eq!(each(&runner.ok(SYNC, exchange(1, "shop/code@1.0.0", 8)).await["attempts"], "instance"), [id]);
    }
}

/// If it were hidden, the runner would learn that it had guessed the secret, or a part of it.
#[tokio::test]
async fn what_a_confined_runner_reports_is_not_compared_with_secrets_that_its_flows_cannot_read() {
    let secrets = [
        ("PENSTOCK_NAMESPACES_SHOP_SECRET_KEY", "q7Lw2Xv9Rt4Zp8Kd"),
        ("PENSTOCK_NAMESPACES_ZEBRA_SECRET_KEY", "m3Hs6Bn1Jc5Fy0Gu"),
        ("PENSTOCK_SECRET_HOST", "e8Ta4Wi7Uo2Vb6Nx"),
    ];
    let rig = Rig::within(Sandbox::new(), SQLITE, "", &secrets).await;
    let (shop, runner) = (rig.by("shop"), rig.token("shops", "runner", &["shop"]).await);
    shop.deploy("shop/it", CALL).await;
    let id = shop.start("shop/it", "waiting").await;
    let token = runner.ok(SYNC, exchange(1, "work", 1)).await["attempts"][0]["token"].take();
    let (mut request, guesses) = (exchange(2, "work", 0), secrets.map(|(_, secret)| &secret[..9]));
    request["results"] = json!([{ "token": token, "error": { "detail": guesses.join(" ") } }]);
    runner.ok(SYNC, request).await;
    let detail = text(&shop.until_status(&id, "faulted").await["error"]["detail"]);
    assert_eq!(guesses.map(|guess| detail.contains(guess)), [false, true, true], "{detail}");
}
