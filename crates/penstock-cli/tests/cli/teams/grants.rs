//! What the settings must grant to a namespace before its confined flows may use it.

use rustix::process::Signal;
use serde_json::json;

use super::rig::*;

const SHELL: &str = "- it: { run: { shell: { command: echo ran >> ledger } } }";
const SCRIPT: &str = "- it: { run: { script: { language: python, code: print(1) } } }";
const SQL: &str = "- it: { call: sql, with: { query: select 1 } }";
const HOST: &str = "allow = ['shell', 'script', 'sql']\nlimits.vendor.concurrency = 1\n";
const GRANT: &str = "namespaces.shop = { allow = ['shell', 'script', 'sql'], limits = ['vendor'] }";

#[tokio::test]
async fn shell_scripts_sql_and_limits_are_only_for_the_namespaces_that_are_granted_them() {
    let rig = Rig::new(&format!("{HOST}{GRANT}")).await;
    let ([root, shop, zebra], both) = (rig.admins(), rig.token("both", "deploy", &["shop", "zebra"]).await);
    let limited = "- it: { metadata: { penstock: { limit: vendor } }, set: { done: true } }";
    let in_function = "- it: { call: own }\nuse: { functions: { own: { run: { shell: { command: 'true' } } } } }";
    for (name, tasks) in
        [("shell", SHELL), ("script", SCRIPT), ("sql", SQL), ("inner", in_function), ("limited", limited)]
    {
        assert_eq!(shop.outcome(&format!("shop/{name}"), tasks).await["status"], "completed", "{name}");
        let file = source(&format!("zebra/{name}"), tasks);
        let setting = if tasks == limited { "namespaces.zebra.limits" } else { "namespaces.zebra.allow" };
        zebra.is_refused("POST /v1/flows", &file, 403, setting).await;
        if tasks != limited {
            both.is_refused("POST /v1/flows", &file, 403, setting).await;
        }
        root.ok("POST /v1/flows", &file).await;
        zebra.start(&format!("zebra/{name}"), "completed").await;
    }
}

#[tokio::test]
async fn a_grant_gives_nothing_that_the_host_does_not_allow() {
    let rig = Rig::new(&format!("limits.vendor.concurrency = 1\n{GRANT}")).await;
    rig.by("shop").is_refused("POST /v1/flows", source("shop/it", SHELL), 403, "shell").await;
}

#[tokio::test]
async fn once_a_grant_is_taken_back_nothing_that_needs_it_runs_until_it_is_given_again() {
    let rig = Rig::new(&format!("{HOST}{GRANT}")).await;
    let shop = rig.by("shop");
    shop.deploy("shop/waits", &format!("{}\n{SHELL}", LISTEN.replace("- it", "- first"))).await;
    shop.deploy("shop/triggered", &format!("{SHELL}\nschedule: {{ on: {{ one: {{ with: {{ type: go }} }} }} }}")).await;
    shop.deploy("shop/parent", &child("shop/shell")).await;
    let ended = text(&shop.outcome("shop/shell", SHELL).await["id"]);
    let [woken, sent_to] = [shop.start("shop/waits", "waiting").await, shop.start("shop/waits", "waiting").await];

    let rig = rig.restart(Signal::TERM, HOST).await;
    let shop = rig.by("shop");
    for is_quick in [false, true] {
        let start = json!({ "flow": "shop/shell", "quick": is_quick });
        rig.by("root").is_refused("POST /v1/instances", start, 403, "namespaces.shop.allow").await;
    }
    shop.call(&format!("POST /v1/instances/{sent_to}/events?wait=2m"), event("go", "1", 1)).await;
    shop.call(&format!("POST /v1/instances/{ended}/rerun"), json!({ "from": "it" })).await;
    shop.ok("POST /v1/instances", json!({ "flow": "shop/parent" })).await;
    shop.publish(event("go", "2", 1)).await;
    for id in [&woken, &sent_to] {
        let suspended = shop.until_status(id, "suspended").await;
        assert!(suspended["error"].to_string().contains("namespaces.shop.allow"), "{suspended}");
    }
    for (flow, count) in [("triggered", 1), ("shell", 2)] {
        shop.until(&format!("/v1/instances/count?flow=shop/{flow}&status=suspended"), |it| it["count"] == count).await;
    }
    assert_eq!(rig.sandbox.lines("ledger").len(), 1);

    let rig = rig.restart(Signal::TERM, &format!("{HOST}{GRANT}")).await;
    rig.by("shop").ok(&format!("POST /v1/instances/{woken}/resume"), "").await;
    rig.by("shop").until_status(&woken, "completed").await;
    assert_eq!(rig.sandbox.lines("ledger").len(), 2);
}

#[tokio::test]
async fn a_shared_limit_serves_both_teams_and_only_an_admin_of_both_changes_it() {
    let rig = Rig::new(&format!("{HOST}{GRANT}\nnamespaces.zebra.limits = ['vendor']")).await;
    let ([root, shop, zebra], both) = (rig.admins(), rig.token("both", "admin", &["shop", "zebra"]).await);
    zebra.deploy("zebra/it", &holding("vendor")).await;
    shop.deploy("shop/it", &holding("vendor")).await;
    let holder = zebra.start("zebra/it", "waiting").await;
    let waiter = shop.start("shop/it", "waiting").await;

    let limit = shop.get("/v1/limits").await["limits"][0].take();
    assert_eq!([&limit["held"], &limit["waiting"]["medium"], &limit["waiters"]], [&json!(1), &json!(1), &json!([])]);
    assert_eq!(root.get("/v1/limits").await["limits"][0]["waiters"], json!([waiter]));
    let explanation = shop.get(&format!("/v1/instances/{waiter}/explanation")).await.to_string();
    assert!(explanation.contains("vendor") && !explanation.contains(&holder), "{explanation}");
    shop.is_refused("PATCH /v1/limits/vendor", json!({ "concurrency": 9 }), 403, "shared").await;
    shop.is_refused("POST /v1/limits/vendor/pause", "", 403, "shared").await;
    shop.is_refused("PATCH /v1/limits/new", json!({ "concurrency": 9 }), 404, "no limit").await;

    both.ok("PATCH /v1/limits/vendor", json!({ "concurrency": 2 })).await;
    shop.ok(&format!("POST /v1/instances/{waiter}/events"), event("go", "1", 1)).await;
    shop.until_status(&waiter, "completed").await;
}
