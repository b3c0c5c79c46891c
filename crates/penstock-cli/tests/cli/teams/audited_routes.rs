//! Every route of `/openapi.json` that changes something, and the audit entry that it leaves.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

const SETTINGS: &str = r#"
    limits.vendor.concurrency = 1
    hooks.orders = { namespace = "shop", type = "ordered", id = ".id" }
    namespaces.shop.limits = ["vendor"]"#;
const EXEMPT: [(&str, &str); 2] = [
    ("POST /v1/runners/{id}/sync", "what runners report is in each instance's history"),
    ("POST /v1/sign-in", "it stores nothing"),
];

struct Checker<'a> {
    shop: Caller<'a>,
    covered: BTreeSet<String>,
}

impl Checker<'_> {
    /// Calls a route with `value` for its parameters, and checks that this adds just one entry. `entry` is its action
    /// and target, where a target that begins with `/` points into the reply.
    async fn check(&mut self, route: &str, value: &str, body: impl ToString, entry: &str) -> Value {
        let called = match route.find('{').zip(route.rfind('}')) {
            Some((from, to)) => format!("{}{value}{}", &route[..from], &route[to + 1..]),
            None => route.to_owned(),
        };
        let known = self.shop.audit("").await.len();
        let (status, reply) = answer(self.shop.request(&called, body).header("penstock-reason", route)).await;
        assert!(status < 300, "{route}: {reply}");
        let (action, target) = entry.split_once(' ').unwrap_or((entry, value));
        let target = reply.pointer(target).map_or(target.to_owned(), text);
        assert_eq!(self.shop.audit("").await[known..], [format!("shop {action} {target}")], "{route}");
        let newest = self.shop.get("/v1/audit?limit=1").await["entries"][0].take();
        assert_eq!(newest["reason"], route, "{newest}");
        let has_flow = !["publish", "limit", "token", "operation"].iter().any(|it| action.starts_with(it));
        assert_eq!(newest["flow"].is_string(), has_flow, "{newest}");
        assert!(!newest.to_string().contains("private"), "{newest}");
        self.covered.insert(route.split('?').next().unwrap().to_owned());
        reply
    }

    async fn flows(&mut self) {
        for flow in ["shop/timed@1.0.0", "shop/timed@2.0.0"] {
            self.check("POST /v1/flows", flow, source(flow, LEAP_DAYS), "deploy").await;
        }
        self.check("POST /v1/flows?replace=true", "shop/timed@2.0.0", source("shop/timed@2.0.0", ECHO), "deploy").await;
        let (flow, schedule) = ("/v1/flows/{namespace}/{name}", "/v1/schedules/{namespace}/{name}");
        for (route, body, entry) in [
            (format!("POST {flow}/promote"), r#"{"version": "1.0.0"}"#, "promote"),
            (format!("POST {flow}/disable"), "", "disable"),
            (format!("POST {flow}/enable"), "", "enable"),
            (format!("POST {schedule}/pause"), "", "schedule.pause"),
            (format!("POST {schedule}/resume"), "", "schedule.resume"),
            (format!("POST {schedule}/trigger"), "", "trigger /id"),
            (
                format!("POST {schedule}/backfill"),
                r#"{"from": "2020-01-01", "to": "2020-12-31"}"#,
                "backfill /runs/0/id",
            ),
        ] {
            self.check(&route, "shop/timed", body, entry).await;
        }
        self.shop.until("/v1/instances/count?status=completed", |it| it["count"] == 2).await;
        self.check(&format!("DELETE {flow}"), "shop/timed", "", "delete").await;
    }

    async fn instances(&mut self) {
        self.shop.deploy("shop/waits", LISTEN).await;
        let start = json!({ "flow": "shop/waits", "input": "private" });
        self.check("POST /v1/instances/batch", "", json!({ "starts": [start] }), "start /instances/0/id").await;
        let once = self.shop.ok("POST /v1/instances", json!({ "definition": source("shop/once", ECHO) })).await;
        let entries = ["shop define shop/once@1.0.0", &format!("shop start {}", text(&once["id"]))];
        assert_eq!(self.shop.audit("flow=shop/once").await, entries);
        let id = text(&self.check("POST /v1/instances", "", start, "start /id").await["id"]);
        self.shop.deploy("shop/waits@2.0.0", LISTEN).await;
        let other = |id| event("other", id, "private").to_string();
        for (status, route, body, entry) in [
            ("waiting", "PATCH /v1/instances/{id}", r#"{"priority": "low"}"#, "priority"),
            ("waiting", "POST /v1/instances/{id}/events", &other("1"), "send"),
            ("waiting", "POST /v1/instances/{id}/events?wait=2m", &other("2"), "send"),
            ("waiting", "POST /v1/instances/{id}/migrate", "", "migrate"),
            ("waiting", "POST /v1/instances/{id}/suspend", "", "suspend"),
            ("suspended", "PATCH /v1/instances/{id}/state", r#"{"context": {"it": "private"}}"#, "edit"),
            ("suspended", "POST /v1/instances/{id}/resume", "", "resume"),
            ("waiting", "POST /v1/instances/{id}/cancel", "", "cancel"),
            ("cancelled", "DELETE /v1/instances/{id}", "", "purge"),
        ] {
            self.shop.until_status(&id, status).await;
            self.check(route, &id, body, entry).await;
        }
        let id = text(&self.shop.outcome("shop/fails", RAISE).await["id"]);
        for (status, route, body, entry) in [
            ("faulted", "POST /v1/instances/{id}/retry", r#"{"input": "private"}"#, "retry"),
            ("faulted", "POST /v1/instances/{id}/skip", r#"{"output": "private"}"#, "skip"),
            ("completed", "POST /v1/instances/{id}/rerun", r#"{"from": "it"}"#, "rerun /id"),
        ] {
            self.shop.until_status(&id, status).await;
            self.check(route, &id, body, entry).await;
        }
    }

    async fn runners(&mut self) {
        let code = registration("shop/code");
        self.check("POST /v1/runners/{id}/flows", "one", code, "deploy shop/code@1.0.0").await;
        self.shop.deploy("shop/calls", CALL).await;
        for (sequence, end) in [(1, "complete"), (2, "fail")] {
            let id = self.shop.start("shop/calls", "waiting").await;
            let reply = self.shop.ok("POST /v1/runners/one/sync", exchange(sequence, "work", 1)).await;
            let (route, entry) = (format!("POST /v1/attempts/{{token}}/{end}"), format!("attempt.{end} {id}"));
            self.check(&route, &text(&reply["attempts"][0]["token"]), "{}", &entry).await;
        }
    }

    /// An operation can be stopped only while it runs, so this tries until a stop has come in time.
    async fn operations(&mut self) {
        let none = json!({ "command": "cancel", "filter": { "key": "none" } });
        self.check("POST /v1/operations", "", none, "operation.start /id").await;
        let later = json!({ "flow": "shop/waits", "start_at": "2999-01-01T00:00:00Z" });
        let dry_run =
            json!({ "command": "migrate", "version": "1.0.0", "dry_run": true, "filter": { "flow": "shop/waits" } });
        for _ in 0..20 {
            self.shop.ok("POST /v1/instances/batch", json!({ "starts": vec![&later; 200] })).await;
            let id = text(&self.shop.ok("POST /v1/operations", &dry_run).await["id"]);
            if self.shop.ok(&format!("DELETE /v1/operations/{id}"), "").await["status"] == "stopped" {
                let stops = self.shop.audit(&format!("action=operation.stop&target={id}")).await;
                assert_eq!(stops, [format!("shop operation.stop {id}")]);
                self.covered.insert("DELETE /v1/operations/{id}".to_owned());
                return;
            }
        }
    }
}

pub async fn every_change_has_its_entry(store: &str) {
    let rig = Rig::on(store, SETTINGS).await;
    let mut checker = Checker { shop: rig.by("shop"), covered: EXEMPT.map(|(route, _)| route.to_owned()).into() };

    checker.flows().await;
    checker.instances().await;
    checker.runners().await;
    for (route, value, body, entry) in [
        ("POST /v1/events", "", event("other", "81", "private").to_string(), "publish 81"),
        ("POST /v1/hooks/{name}", "orders", json!({ "id": 82, "card": "private" }).to_string(), "publish 82"),
        ("PATCH /v1/limits/{name}", "vendor", json!({ "concurrency": 2 }).to_string(), "limit.set"),
        ("POST /v1/limits/{name}/pause", "vendor", String::new(), "limit.pause"),
        ("POST /v1/limits/{name}/resume", "vendor", String::new(), "limit.resume"),
        ("POST /v1/tokens", "more", json!({ "name": "more", "role": "read" }).to_string(), "token.create"),
        ("DELETE /v1/tokens/{name}", "more", String::new(), "token.revoke"),
    ] {
        checker.check(route, value, body, entry).await;
    }
    checker.operations().await;

    let changing = BTreeSet::from_iter(routes(&rig).await.into_iter().filter(|route| !route.starts_with("GET")));
    let unchecked = Vec::from_iter(changing.symmetric_difference(&checker.covered));
    assert!(unchecked.is_empty(), "check the entry of each of these routes, or say why it is exempt: {unchecked:?}");
    assert_eq!(rig.by("zebra").audit("").await, ["root token.create zebra"]);
}

#[tokio::test]
async fn every_route_that_changes_something_leaves_one_audit_entry() {
    every_change_has_its_entry(SQLITE).await;
}
