//! The audit log: its reasons, filters and retention, and what leaves no entry.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

async fn newest(caller: &Caller<'_>) -> Value {
    caller.get("/v1/audit?limit=1").await["entries"][0].take()
}

#[tokio::test]
async fn a_reason_comes_from_the_flag_the_body_or_the_header_and_is_bounded() {
    let rig = Rig::new("").await;
    let shop = rig.by("shop");
    shop.deploy("shop/it", LISTEN).await;
    let id = shop.start("shop/it", "waiting").await;
    let command = |name: &str, body: Value, header: &str| {
        answer(shop.request(&format!("POST /v1/instances/{id}/{name}"), body).header("penstock-reason", header))
    };
    let (longest, before) = ("é".repeat(500), newest(&shop).await);
    for (body, header) in [
        (json!({ "reason": format!("{longest}x") }), String::new()),
        (json!({ "reason": "a\0b" }), String::new()),
        (json!({}), "x".repeat(1001)),
        (json!({}), "%ff".to_owned()),
        (json!({}), "a%00b".to_owned()),
    ] {
        assert_eq!(command("suspend", body, &header).await.0, 400, "{header}");
    }
    shop.run(&format!("suspend {id} --reason {longest}x")).fails(2, &["at most 1000 bytes"]);
    assert_eq!(
        (newest(&shop).await, shop.get(&format!("/v1/instances/{id}")).await["status"].take()),
        (before, "waiting".into())
    );

    for (name, body, header, expected) in [
        ("suspend", json!({}), "Zo%C3%AB called, 1+1", json!("Zoë called, 1+1")),
        ("resume", json!({ "reason": longest }), "the header", json!(longest)),
        ("suspend", json!({}), "", Value::Null),
    ] {
        assert_eq!(command(name, body, header).await.0, 200);
        assert_eq!(newest(&shop).await["reason"], expected);
    }
    rig.sandbox.write("next.yaml", source("shop/next", ECHO));
    for arguments in
        [&format!("cancel {id}"), "deploy next.yaml", "start shop/next", "send news", "token create --role read"]
    {
        let reason = format!("100% sûr\nof {arguments}");
        shop.run(&format!("{arguments} --reason '{reason}'")).ok();
        assert_eq!(newest(&shop).await["reason"], reason);
    }
    let table = shop.run("audit");
    assert_eq!(table.ok().lines().count(), 1 + shop.audit("").await.len(), "{}", table.out);
}

#[tokio::test]
async fn the_log_is_filtered_and_paged_and_a_team_reads_its_own_part_whoever_made_the_change() {
    let rig = Rig::new("").await;
    let [root, shop, zebra] = rig.admins();
    shop.deploy("shop/one", ECHO).await;
    zebra.deploy("zebra/one", ECHO).await;
    root.deploy("shop/two", ECHO).await;
    let middle = text(&newest(&root).await["at"]);
    let id = root.start("shop/one", "completed").await;
    rig.sandbox.run("token create own --role read").ok();
    let all = [
        "local token.create root",
        "root token.create shop",
        "root token.create zebra",
        "shop deploy shop/one@1.0.0",
        "zebra deploy zebra/one@1.0.0",
        "root deploy shop/two@1.0.0",
        &format!("root start {id}"),
        "local token.create own",
    ];
    for (caller, query, expected) in [
        (&root, "", &[0, 1, 2, 3, 4, 5, 6, 7][..]),
        (&root, "actor=local", &[0, 7]),
        (&root, "action=Deploy&actor=root", &[5]),
        (&root, &format!("target={id}"), &[6]),
        (&root, "flow=shop/one", &[3, 6]),
        (&root, "namespace=zebra", &[2, 4]),
        (&root, "namespace=shop,zebra&action=deploy", &[3, 4, 5]),
        (&root, &format!("after={middle}"), &[5, 6, 7]),
        (&root, &format!("before={middle}&after=7d&action=deploy"), &[3, 4]),
        (&shop, "", &[1, 3, 5, 6]),
        (&shop, "namespace=zebra,shop&actor=root", &[1, 5, 6]),
    ] {
        assert_eq!(caller.audit(query).await, Vec::from_iter(expected.iter().map(|at| all[*at])), "{query}");
    }
    for (caller, pages) in [(&root, 3), (&shop, 2)] {
        let (mut cursor, mut entries) = (String::new(), Vec::new());
        for number in 1..=pages {
            let page = caller.run(&format!("audit --limit 3 --json {cursor}")).json();
            entries.extend(page["entries"].as_array().unwrap().clone());
            assert_eq!(page["next_cursor"].is_null(), number == pages);
            cursor = format!("--cursor {}", page["next_cursor"]);
        }
        assert_eq!(Value::from(entries), caller.get("/v1/audit").await["entries"]);
    }
    for query in ["limit=0", "limit=1001", "cursor=x", "after=soon", "namespace=a'b", "who=root"] {
        assert_eq!(root.call(&format!("GET /v1/audit?{query}"), "").await.0, 400, "{query}");
    }
}

#[tokio::test]
async fn a_repeated_start_event_or_deploy_has_no_entry() {
    let rig = Rig::new("").await;
    let root = rig.by("root");
    root.deploy("shop/it", LISTEN).await;
    root.deploy("shop/timed", LEAP_DAYS).await;
    let instance = format!("/v1/instances/{}", root.start("shop/it", "waiting").await);
    let mut repeated = Vec::new();
    for (route, body) in [
        ("POST /v1/flows", source("shop/new", ECHO).into()),
        ("POST /v1/flows?replace=true", source("shop/new", RAISE).into()),
        ("POST /v1/runners/one/flows", registration("shop/code")),
        ("POST /v1/schedules/shop/timed/trigger", json!({ "key": "one" })),
        ("POST /v1/schedules/shop/timed/backfill", json!({ "from": "2020-01-01", "to": "2020-12-31" })),
        ("POST /v1/instances", json!({ "flow": "shop/it", "key": "one" })),
        ("POST /v1/instances", json!({ "flow": "shop/it", "key": "one", "event": event("other", "0", 1) })),
        ("POST /v1/events", event("other", "1", 1)),
        (&format!("POST {instance}/events"), event("other", "2", 1)),
    ] {
        let (body, known) = (body.as_str().map_or(body.to_string(), str::to_owned), root.audit("").await.len());
        root.ok(route, &body).await;
        root.ok(route, &body).await;
        let added = root.audit("").await.split_off(known);
        repeated.extend((added.len() != 1).then(|| format!("{route} {body}: {added:?}")));
    }
    assert!(repeated.is_empty(), "{repeated:#?}");
}

#[tokio::test]
async fn a_refusal_a_dry_run_a_quick_run_and_what_flows_do_have_no_entry() {
    let rig = Rig::new("").await;
    let (shop, reader) = (rig.by("shop"), rig.token("reader", "read", &["shop"]).await);
    shop.deploy("shop/waits", LISTEN).await;
    shop.deploy("shop/emits", "- it: { emit: { event: { with: { type: news, source: /flow } } } }").await;
    shop.deploy("shop/told", &format!("{ECHO}\nschedule: {{ on: {{ one: {{ with: {{ type: news }} }} }} }}")).await;
    let ended = text(&shop.outcome("shop/parent", &child("shop/emits")).await["id"]);
    let live = shop.start_with(json!({ "flow": "shop/waits", "key": "one" }), "waiting").await;
    shop.deploy("shop/waits@2.0.0", LISTEN).await;
    shop.until("/v1/instances/count?flow=shop/told&status=completed", |it| it["count"] == 1).await;
    let before = rig.by("root").audit("").await;
    let is_work = |entry: &&String| !entry.contains(" deploy ") && !entry.contains(" token.create ");
    assert_eq!(
        Vec::from_iter(before.iter().filter(is_work)),
        [&format!("shop start {ended}"), &format!("shop start {live}")]
    );

    for (caller, route, body) in [
        (&reader, &*format!("POST /v1/instances/{live}/cancel"), String::new()),
        (&shop, &format!("POST /v1/instances/{ended}/suspend"), String::new()),
        (&shop, &format!("POST /v1/instances/{ended}/events"), event("go", "1", 1).to_string()),
        (&shop, &format!("POST /v1/instances/{live}/rerun"), json!({ "from": "it" }).to_string()),
        (&shop, &format!("DELETE /v1/instances/{live}"), String::new()),
        (&shop, "DELETE /v1/flows/shop/waits", String::new()),
        (&shop, "POST /v1/schedules/shop/waits/pause", String::new()),
        (&shop, "POST /v1/flows", source("shop/waits", ECHO)),
        (&shop, "POST /v1/instances", json!({ "flow": "shop/waits", "key": "one", "input": 2 }).to_string()),
        (&shop, "POST /v1/tokens", json!({ "name": "reader", "role": "read" }).to_string()),
    ] {
        assert!((400..500).contains(&caller.call(route, body).await.0), "{route}");
    }
    shop.ok(&format!("POST /v1/instances/{live}/migrate"), json!({ "dry_run": true })).await;
    shop.ok("POST /v1/instances", json!({ "flow": "shop/emits", "quick": true, "wait": "2m" })).await;
    shop.until("/v1/instances/count?flow=shop/told&status=completed", |it| it["count"] == 2).await;
    assert_eq!(rig.by("root").audit("").await, before);
}

#[tokio::test]
async fn each_instance_that_an_operation_changes_has_an_entry_which_outlives_a_purge_and_a_crash() {
    let rig = Rig::new("").await;
    let [root, shop, _] = rig.admins();
    shop.deploy("shop/it", LISTEN).await;
    let ids = [shop.start("shop/it", "waiting").await, shop.start("shop/it", "waiting").await];
    root.run("cancel --flow shop/it --reason 'a bad batch'").ok();
    shop.run("purge --flow shop/it").ok();
    assert_eq!(shop.get("/v1/instances/count").await["count"], 0);
    shop.ok("DELETE /v1/flows/shop/it", "").await;

    let rig = rig.restart(Signal::KILL, "").await;

    let shop = rig.by("shop");
    for id in ids {
        assert_eq!(
            shop.audit(&format!("target={id}")).await,
            [format!("shop start {id}"), format!("root cancel {id}")]
        );
    }
    assert_eq!(each(&shop.get("/v1/audit?action=cancel").await["entries"], "reason"), ["a bad batch"; 2]);
    assert_eq!(
        each(&rig.by("root").get("/v1/audit?action=operation.start").await["entries"], "actor"),
        ["shop", "root"]
    );
    assert_eq!(newest(&shop).await["action"], "delete");
}

#[tokio::test]
async fn after_a_crash_among_starts_the_instances_and_their_entries_agree() {
    let rig = Rig::new("queue.workers = 0").await;
    let shop = rig.by("shop");
    shop.deploy("shop/it", ECHO).await;
    let start = async || while shop.request("POST /v1/instances", json!({ "flow": "shop/it" })).send().await.is_ok() {};
    let kill = async {
        shop.until("/v1/instances/count", |it| it["count"].as_u64() > Some(20)).await;
        rig.server.process.signal(Signal::KILL);
    };
    tokio::join!(start(), start(), start(), start(), kill);
    let instances = rig.sandbox.count("ps_instances");
    assert!(instances > 20);
    assert_eq!(rig.sandbox.count("ps_audit WHERE action = 'start'"), instances);
}

#[tokio::test]
async fn entries_have_a_retention_of_their_own() {
    let rig = Rig::new("").await;
    rig.by("shop").outcome("shop/it", ECHO).await;
    let all = rig.by("root").audit("").await;

    let rig = rig.restart(Signal::TERM, "persistence.retain = '1ms'").await;
    rig.by("root").until("/v1/instances/count", |it| it["count"] == 0).await;
    assert_eq!(rig.by("root").audit("").await, all);

    let rig = rig.restart(Signal::TERM, "persistence.retain_audit = '1ms'").await;
    rig.by("root").until("/v1/audit", |it| it["entries"] == json!([])).await;
}
