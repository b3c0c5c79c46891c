//! Where two teams, or a team and whoever runs the hosts, have something in common.

use serde_json::json;

use super::rig::*;
use crate::support::*;

#[tokio::test]
async fn a_call_with_a_secret_of_the_host_goes_to_a_teams_runner_only_if_that_secret_is_granted() {
    let secrets = [("PENSTOCK_SECRET_GRANTED", "q7Lw2Xv9Rt4Zp8Kd"), ("PENSTOCK_SECRET_KEPT", "e8Ta4Wi7Uo2Vb6Nx")];
    let rig = Rig::within(Sandbox::new(), SQLITE, "namespaces.shop.secrets = ['granted']", &secrets).await;
    let (root, mut ids) = (rig.by("root"), Vec::new());
    for name in ["granted", "kept"] {
        let tasks =
            CALL.replace("${ . }", &format!("${{ $secrets.{name} }}")) + &format!("\nuse: {{ secrets: [{name}] }}");
        root.deploy(&format!("shop/{name}"), &tasks).await;
        ids.push(root.start(&format!("shop/{name}"), "waiting").await);
    }

    for (name, namespaces, id) in [("shops", &["shop"][..], &ids[0]), ("all", &[], &ids[1])] {
        let runner = rig.token(name, "runner", namespaces).await;
        let reply = runner.ok("POST /v1/runners/one/sync", exchange(1, "work", 8)).await;
        assert_eq!(each(&reply["attempts"], "instance"), [id.as_str()], "{name}");
    }
}

#[tokio::test]
async fn what_a_member_of_two_teams_sends_to_an_instance_of_one_is_not_listed_to_the_other() {
    let rig = Rig::new("").await;
    let ([_, shop, zebra], both) = (rig.admins(), rig.token("both", "run", &["shop", "zebra"]).await);
    zebra.deploy("zebra/it", LISTEN).await;
    let id = zebra.start("zebra/it", "waiting").await;

    both.ok(&format!("POST /v1/instances/{id}/events"), event("go", "sent", 1)).await;
    both.ok("POST /v1/instances", json!({ "flow": "zebra/it", "event": event("go", "with-start", 2) })).await;

    assert_eq!(each(&zebra.get("/v1/events").await["events"], "id"), ["with-start", "sent"]);
    assert_eq!(shop.get("/v1/events").await["events"], json!([]));
}

#[tokio::test]
async fn a_team_neither_pauses_a_limit_that_others_use_nor_stops_an_operation_that_it_did_not_begin() {
    let rig = Rig::new("limits.vendor.concurrency = 1\nnamespaces.shop.limits = ['vendor']").await;
    let [root, shop, _] = rig.admins();
    shop.ok("POST /v1/limits/vendor/resume", "").await;
    root.deploy("ops/it", &holding("vendor")).await;
    shop.is_refused("POST /v1/limits/vendor/pause", "", 403, "shared").await;

    let operation =
        root.ok("POST /v1/operations", json!({ "command": "cancel", "filter": { "namespace": "shop" } })).await;
    shop.is_refused(&format!("DELETE /v1/operations/{}", text(&operation["id"])), "", 403, "not confined").await;
    shop.is_refused("POST /v1/tokens", json!({ "name": "Local", "role": "read" }), 400, "another meaning").await;
}

#[tokio::test]
async fn a_bad_file_among_one_teams_secrets_stops_no_other_teams_rotation() {
    let sandbox = Sandbox::new();
    sandbox.write("secrets/shop/key", "short");
    sandbox.write("secrets/zebra/key", "theirs");
    let rig = Rig::within(sandbox, SQLITE, "secrets_dir = 'secrets'", &[]).await;
    let tasks = "- it: { set: '${ $secrets | map_values(length) }' }\nuse: { secrets: [key] }";
    rig.by("shop").deploy("shop/it", tasks).await;

    rig.sandbox.write("secrets/zebra/large", "x".repeat(70_000));
    rig.sandbox.write("secrets/shop/key", "a longer one");

    eventually(|| rig.by("shop").run("start shop/it --wait").json() == json!({ "key": 12 }));
    assert_eq!(rig.by("zebra").outcome("zebra/it", tasks).await["output"], json!({ "key": 6 }));
}

#[test]
fn a_variable_in_which_the_namespace_could_end_at_two_places_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "it.yaml",
        source("top-secret/it", "- it: { set: '${ $secrets | map_values(length) }' }\nuse: { secrets: [key] }"),
    );
    let run = |variable| Ran::of(sandbox.command("run it.yaml --quick").env(variable, "seven77"));

    run("PENSTOCK_NAMESPACES_TOP_SECRET_SECRET_KEY").fails(2, &["where the namespace ends"]);
    assert_eq!(run("PENSTOCK_NAMESPACES_TOP_SECRET__SECRET_KEY").json(), json!({ "key": 7 }));
}

#[tokio::test]
async fn whoever_may_read_an_instance_is_told_who_stopped_it_and_why() {
    let rig = Rig::new("").await;
    let (shop, reader) = (rig.by("shop"), rig.token("reader", "read", &["shop"]).await);
    shop.deploy("shop/it", LISTEN).await;
    let id = shop.start("shop/it", "waiting").await;

    for (command, status) in [("suspend", "suspended"), ("cancel", "cancelled")] {
        shop.run(&format!("{command} {id} --reason by-phone")).ok();
        shop.until_status(&id, status).await;
        let shown = reader.run(&format!("show {id}"));
        assert!(shown.ok().contains(&format!("The {command} was asked for by shop: by-phone")), "{}", shown.ok());
    }
}

#[tokio::test]
async fn whoever_runs_the_hosts_is_told_which_teams_pool_lacks_a_runner() {
    let rig = Rig::new("").await;
    let [root, _, zebra] = rig.admins();
    rig.token("shops", "runner", &["shop"]).await.ok("POST /v1/runners/one/sync", exchange(1, "work", 8)).await;
    zebra.deploy("zebra/it", CALL).await;
    zebra.start("zebra/it", "waiting").await;

    assert_eq!(root.get("/v1/queue").await["pools"][0]["unserved"], json!({ "work (of zebra)": 1 }));
    assert!(root.run("runners").ok().contains("workers (of shop)"));
}
