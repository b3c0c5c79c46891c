//! What a confined token counts, lists and makes.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

#[tokio::test]
async fn the_queue_counts_activity_and_metrics_cover_only_a_tokens_own_backlog() {
    let rig = Rig::new("queue.workers = 0").await;
    for (team, count) in [("shop", 2), ("zebra", 5)] {
        rig.by(team).deploy(&format!("{team}/it"), ECHO).await;
        let start = json!({ "flow": format!("{team}/it"), "fairness_key": team });
        rig.by(team).ok("POST /v1/instances/batch", json!({ "starts": vec![start; count] })).await;
    }
    for (token, count, keys) in [("shop", 2, &["shop"][..]), ("zebra", 5, &["zebra"]), ("root", 7, &["zebra", "shop"])]
    {
        let (caller, series) = (rig.by(token), format!("penstock_instances_queued{{priority=\"medium\"}} {count}\n"));
        let queue = caller.get("/v1/queue").await;
        assert_eq!(queue["levels"][1]["queued"], count, "{queue}");
        assert_eq!(each(&queue["deepest"], "fairness_key"), keys);
        assert_eq!(caller.get("/v1/instances/count?group_by=status").await["groups"]["pending"], count);
        caller.until("/v1/activity", |it| it["latest"]["levels"]["medium"]["queued"] == count).await;
        assert!(text(&caller.get("/metrics").await).contains(&series), "{token}");
    }
}

#[tokio::test]
async fn the_counters_and_the_advice_of_a_team_are_of_its_own_flows() {
    let rig = Rig::new("").await;
    let [root, shop, zebra] = rig.admins();
    shop.outcome("shop/it", ECHO).await;
    for name in ["zebra/one", "zebra/two"] {
        zebra.outcome(name, ECHO).await;
    }
    zebra.outcome("zebra/fails", RAISE).await;
    zebra.deploy("zebra/calls", CALL).await;
    zebra.start("zebra/calls", "waiting").await;
    // The whole cluster's advice is made first, so that a cache that all callers shared would give it to the others.
    for (caller, completed, has_advice) in [(&root, 3, true), (&zebra, 2, true), (&shop, 1, false)] {
        let series = format!("penstock_instances_completed_total{{priority=\"medium\"}} {completed}\n");
        let metrics = text(&caller.until("/metrics", |it| text(it).contains(&series)).await);
        assert_eq!(metrics.contains("zebra/fails"), has_advice, "{metrics}");
        assert_eq!(caller.get("/v1/advice").await.to_string().contains("no-runner"), has_advice);
    }
}

#[tokio::test]
async fn the_namespace_header_narrows_a_read_and_never_widens_it() {
    let rig = Rig::new("").await;
    let [root, shop, _] = rig.admins();
    let ids = [root.outcome("Shop/it", ECHO).await, root.outcome("zebra/it", ECHO).await].map(|it| text(&it["id"]));
    root.outcome("shop-two/it", ECHO).await;
    let narrowed = async |caller: &Caller<'_>, route: &str, namespaces: &str| {
        answer(caller.request(route, "").header("penstock-namespace", namespaces)).await
    };
    for (caller, namespaces, expected) in [
        (&root, "SHOP", &["Shop/it"][..]),
        (&root, "shop, zebra", &["zebra/it", "Shop/it"]),
        (&shop, "shop,zebra", &["Shop/it"]),
        (&shop, "zebra", &[]),
        (&shop, "", &["Shop/it"]),
    ] {
        assert_eq!(each(&narrowed(caller, "GET /v1/instances", namespaces).await.1["instances"], "flow"), expected);
        assert_eq!(
            each(&caller.get(&format!("/v1/instances?namespace={namespaces}")).await["instances"], "flow"),
            expected
        );
    }
    for caller in [&root, &shop] {
        assert_eq!(narrowed(caller, &format!("GET /v1/instances/{}", ids[1]), "shop").await.0, 404);
        assert_eq!(narrowed(caller, &format!("DELETE /v1/instances/{}", ids[0]), "shop").await.0, 400);
        for bad in ["sh%", "sh_p", "shop'", "shop,"] {
            assert_eq!(narrowed(caller, "GET /v1/instances", bad).await.0, 400, "{bad}");
        }
    }
    for list in ["flows", "tokens", "audit", "events", "limits", "operations"] {
        let reply = narrowed(&shop, &format!("GET /v1/{list}"), "zebra").await.1;
        assert!(reply.as_object().unwrap().values().all(|it| it.is_null() || *it == json!([])), "{reply}");
    }
}

#[tokio::test]
async fn a_bulk_command_changes_only_the_instances_of_the_tokens_namespaces() {
    let rig = Rig::new("").await;
    let [root, shop, zebra] = rig.admins();
    for flow in ["shop/it", "zebra/it", "ops/it"] {
        root.deploy(flow, LISTEN).await;
        root.start(flow, "waiting").await;
    }
    let flows = async |status| each(&root.get(&format!("/v1/instances?status={status}")).await["instances"], "flow");
    shop.run("cancel --status waiting").ok();
    assert_eq!(flows("cancelled").await, ["shop/it"]);
    root.run("cancel --namespace zebra").ok();
    assert_eq!(flows("waiting").await, ["ops/it"]);
    zebra.run("purge --status cancelled").ok();
    assert_eq!(flows("cancelled").await, ["shop/it"]);
    assert_eq!(each(&shop.get("/v1/operations").await["operations"], "actor"), ["shop"]);
    let listed = zebra.get("/v1/operations").await["operations"].take();
    assert_eq!(each(&listed, "actor"), ["zebra", "root"]);
    for (id, status) in each(&listed, "id").iter().zip([200, 403]) {
        assert_eq!(zebra.call(&format!("DELETE /v1/operations/{id}"), "").await.0, status);
    }
}

#[tokio::test]
async fn a_confined_admin_manages_only_the_tokens_within_its_namespaces() {
    let rig = Rig::new("").await;
    let ([root, shop, _], both) = (rig.admins(), rig.token("both", "admin", &["Shop", "zebra"]).await);
    assert_eq!(shop.run("token create ci --role admin --json").json()["namespaces"], json!(["shop"]));
    assert_eq!(both.run("token create wide --role read --json").json()["namespaces"], json!(["shop", "zebra"]));
    both.run("token create narrow --role read --namespace zebra").ok();
    shop.run("token create more --role read --namespace shop,zebra").fails(1, &["within its own namespaces"]);
    for namespaces in [json!([""]), json!(["*"]), json!(["shop,zebra"])] {
        let new = json!({ "name": "more", "role": "read", "namespaces": namespaces });
        shop.is_refused("POST /v1/tokens", new, 400, "cannot be a namespace").await;
    }
    shop.is_refused("POST /v1/tokens", json!({ "name": "narrow", "role": "read" }), 409, "already a token").await;
    for name in ["root", "both", "wide", "narrow"] {
        shop.is_refused(&format!("DELETE /v1/tokens/{name}"), "", 404, "there is no token").await;
    }
    let names = |list: Value| each(&list["tokens"], "name");
    assert_eq!(names(shop.get("/v1/tokens").await), ["ci", "shop"]);
    assert_eq!(names(both.get("/v1/tokens").await), ["both", "ci", "narrow", "shop", "wide", "zebra"]);
    assert_eq!(shop.audit("").await, ["root token.create shop", "shop token.create ci"]);
    assert_eq!(
        both.get("/v1/caller").await,
        json!({ "name": "both", "role": "admin", "namespaces": ["shop", "zebra"] })
    );
    for path in ["/v1/hosts", "/v1/config"] {
        both.is_refused(&format!("GET {path}"), "", 403, "not confined").await;
        root.get(path).await;
    }
}
