//! What a confined flow can read and start, and how a version comes to be confined.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

/// Secrets are hidden in what is shown, so it gives their lengths.
const READ_SECRETS: &str = "- it: { set: '${ $secrets | map_values(length) }' }
use: { secrets: [host, granted, own, theirs] }";

#[tokio::test]
async fn a_confined_flow_reads_its_teams_secrets_and_only_the_granted_ones_of_the_host() {
    let sandbox = Sandbox::new();
    for (name, length) in
        [("host", 11), ("granted", 12), ("own", 13), ("Shop/own", 14), ("zebra/theirs", 15), ("my-team/own", 16)]
    {
        sandbox.write(&format!("secrets/{name}"), "x".repeat(length));
    }
    let variables = [
        ("PENSTOCK_NAMESPACES_MY_TEAM_SECRET_OWN", "seventeen letters"),
        ("PENSTOCK_NAMESPACES_ZEBRA_SECRET_GRANTED", "just eighteen long"),
    ];
    let settings = "secrets_dir = 'secrets'\nnamespaces.shop.secrets = ['Granted', 'theirs']";
    let rig = Rig::within(sandbox, SQLITE, settings, &variables).await;
    rig.token("my-team", "deploy", &["my-team"]).await;
    rig.token("both", "deploy", &["shop", "zebra"]).await;
    for (token, flow, expected) in [
        ("shop", "shop/confined", json!({ "granted": 12, "own": 14 })),
        ("shop", "SHOP/capitals", json!({ "granted": 12, "own": 14 })),
        ("both", "shop/both", json!({ "granted": 12, "own": 14 })),
        ("zebra", "zebra/confined", json!({ "granted": 18, "theirs": 15 })),
        ("my-team", "my-team/confined", json!({ "own": 17 })),
        ("root", "shop/free", json!({ "host": 11, "granted": 12, "own": 14 })),
        ("root", "ops/free", json!({ "host": 11, "granted": 12, "own": 13 })),
    ] {
        assert_eq!(rig.by(token).outcome(flow, READ_SECRETS).await["output"], expected, "{flow}");
    }
    let [root, shop, _] = rig.admins();
    assert_eq!(shop.deploy("shop/again", READ_SECRETS).await["missing_secrets"], json!(["host", "theirs"]));
    for start in [
        json!({ "flow": "shop/confined", "quick": true, "wait": "2m" }),
        json!({ "flow": "shop/confined", "mode": "foreground", "wait": "2m" }),
    ] {
        assert_eq!(root.ok("POST /v1/instances", start).await["output"], json!({ "granted": 12, "own": 14 }));
    }

    rig.sandbox.write("secrets/Shop/own", "x".repeat(20));
    let start = || shop.run("start shop/confined --wait --json").json();
    eventually(|| start() == json!({ "granted": 12, "own": 20 }));
}

#[tokio::test]
async fn a_teams_variables_replace_the_hosts_for_its_flows_alone() {
    let settings = "vars = { region = 'us', tier = 'gold' }\nnamespaces.shop.vars.region = 'eu'";
    let rig = Rig::within(Sandbox::new(), SQLITE, settings, &[("PENSTOCK_NAMESPACES_ZEBRA_VARS_SIZE", "large")]).await;
    let tasks = "- it: { set: '${ $vars }' }";
    for (token, flow, expected) in [
        ("shop", "shop/confined", json!({ "region": "eu", "tier": "gold" })),
        ("root", "shop/free", json!({ "region": "eu", "tier": "gold" })),
        ("zebra", "zebra/confined", json!({ "region": "us", "tier": "gold", "size": "large" })),
        ("root", "ops/free", json!({ "region": "us", "tier": "gold" })),
    ] {
        assert_eq!(rig.by(token).outcome(flow, tasks).await["output"], expected, "{flow}");
    }
}

#[tokio::test]
async fn a_confined_flow_starts_children_only_in_its_namespaces_whoever_starts_it() {
    let rig = Rig::new("").await;
    let ([root, shop, zebra], both) = (rig.admins(), rig.token("both", "deploy", &["shop", "zebra"]).await);
    shop.deploy("shop/child", ECHO).await;
    // Starting it puts its name in the host's cache, which must not answer for another team.
    zebra.outcome("zebra/child", ECHO).await;
    assert_eq!(shop.outcome("shop/own", &child("shop/child")).await["status"], "completed");
    assert_eq!(both.outcome("shop/both", &child("zebra/child")).await["status"], "completed");
    assert_eq!(root.outcome("shop/free", &child("zebra/child")).await["status"], "completed");

    let ghost = shop.outcome("shop/ghost", &child("zebro/child")).await["error"].take();
    let refused = shop.outcome("shop/other", &child("zebra/child")).await["error"].take();
    let by_root = root.ok("POST /v1/instances", json!({ "flow": "shop/other", "wait": "2m" })).await["error"].take();

    assert_eq!(text(&refused["detail"]), text(&ghost["detail"]).replace("zebro", "zebra"));
    assert_eq!(by_root, refused);
    assert_eq!(root.get("/v1/instances/count?flow=zebra/child").await["count"], 3);
}

#[tokio::test]
async fn a_confined_child_stays_confined_under_a_parent_that_is_not() {
    let rig = Rig::new("").await;
    let [root, shop, zebra] = rig.admins();
    zebra.deploy("zebra/last", ECHO).await;
    shop.deploy("shop/middle", &child("zebra/last")).await;
    assert_eq!(root.outcome("ops/first", &child("shop/middle")).await["status"], "faulted");
    assert_eq!(zebra.get("/v1/instances/count").await["count"], 0);
}

#[tokio::test]
async fn a_definition_that_comes_with_a_start_is_confined_as_a_deployed_one_is() {
    let rig =
        Rig::within(Sandbox::new(), SQLITE, "allow = ['shell']", &[("PENSTOCK_SECRET_HOST", "eleven long")]).await;
    let [root, shop, _] = rig.admins();
    let start = |flow, tasks, quick| json!({ "definition": source(flow, tasks), "quick": quick, "wait": "2m" });
    for is_quick in [false, true] {
        for (caller, expected) in [(&root, json!({ "host": 11 })), (&shop, json!({})), (&root, json!({ "host": 11 }))] {
            assert_eq!(
                caller.ok("POST /v1/instances", start("shop/once", READ_SECRETS, is_quick)).await["output"],
                expected
            );
        }
        shop.is_refused("POST /v1/instances", start("zebra/once", ECHO, is_quick), 403, "the token has only: shop")
            .await;
        let shell = start("shop/once", "- it: { run: { shell: { command: 'true' } } }", is_quick);
        shop.is_refused("POST /v1/instances", shell, 403, "namespaces.shop.allow").await;
    }
}

#[tokio::test]
async fn only_replacing_a_version_changes_whether_it_is_confined_and_its_instances_keep_theirs() {
    let secret = [("PENSTOCK_SECRET_HOST", "eleven long")];
    let rig = Rig::within(Sandbox::new(), SQLITE, "", &secret).await;
    let [root, shop, _] = rig.admins();
    let file = source("shop/it", &format!("{}\n{READ_SECRETS}", LISTEN.replace("- it", "- first")));
    let mut instances = Vec::new();
    for (caller, query, is_changed, is_confined) in [
        (&shop, "", true, true),
        (&root, "", false, true),
        (&root, "?replace=true", true, false),
        (&shop, "", false, false),
        (&shop, "?replace=true", true, true),
    ] {
        assert_eq!(caller.ok(&format!("POST /v1/flows{query}"), &file).await["changed"], is_changed);
        let confined_to = if is_confined { json!(["shop"]) } else { Value::Null };
        assert_eq!(shop.get("/v1/flows/shop/it").await["confined_to"], confined_to);
        instances.push((shop.start("shop/it", "waiting").await, is_confined));
    }
    assert_eq!(shop.audit("action=deploy").await.len(), 3);

    // A new process has only the store to tell it which definitions are confined.
    let rig = rig
        .meanwhile(rustix::process::Signal::TERM, "secrets_dir = 'secrets'", |it| it.write("secrets/host", secret[0].1))
        .await;
    rig.by("shop").publish(event("go", "1", 1)).await;
    for (id, is_confined) in instances {
        let expected = if is_confined { json!({}) } else { json!({ "host": 11 }) };
        assert_eq!(rig.by("shop").until_status(&id, "completed").await["output"], expected);
    }
}

#[tokio::test]
async fn an_instance_that_moves_to_a_confined_version_is_confined() {
    let rig = Rig::within(Sandbox::new(), SQLITE, "", &[("PENSTOCK_SECRET_HOST", "eleven long")]).await;
    let [root, shop, _] = rig.admins();
    let first = LISTEN.replace("- it", "- first");
    root.deploy("shop/it", &format!("{first}\n- it: {{ set: {{ old: true }} }}")).await;
    let [migrated, ended] = [shop.start("shop/it", "waiting").await, shop.start("shop/it", "waiting").await];
    shop.deploy("shop/it@2.0.0", &format!("{first}\n{READ_SECRETS}")).await;

    shop.ok(&format!("POST /v1/instances/{migrated}/migrate"), "").await;
    shop.publish(event("go", "1", 1)).await;
    shop.until_status(&ended, "completed").await;
    let rerun =
        shop.ok(&format!("POST /v1/instances/{ended}/rerun"), json!({ "from": "it", "version": "2.0.0" })).await;

    for id in [migrated, text(&rerun["id"])] {
        assert_eq!(shop.until_status(&id, "completed").await["output"], json!({}));
    }
}

#[tokio::test]
async fn a_parent_does_not_show_a_team_what_its_child_in_another_namespace_is_doing() {
    let rig = Rig::new("").await;
    let [root, shop, zebra] = rig.admins();
    zebra.deploy("zebra/child", &LISTEN.replace("- it", "- private").replace("go", "private")).await;
    root.deploy("shop/free", &child("zebra/child")).await;
    let parent = shop.start("shop/free", "waiting").await;
    zebra.until("/v1/instances/count?status=waiting", |it| it["count"] == 1).await;
    let child = text(&zebra.get("/v1/instances").await["instances"][0]["id"]);
    for part in ["", "/explanation", "/history", "/state", "/timeline"] {
        let shown = shop.get(&format!("/v1/instances/{parent}{part}")).await.to_string();
        assert!(!shown.contains("private"), "{shown}");
        let shown = zebra.get(&format!("/v1/instances/{child}{part}")).await.to_string();
        assert!(!shown.contains("shop/free"), "{shown}");
    }
    shop.run(&format!("show {parent}")).ok();
    zebra.run(&format!("show {child}")).ok();
}
