//! Every route of `/openapi.json`, called with each role by one team, with the names and ids of another.
//!
//! All that the other team has bears the word `zebra`. Each request is made again for a team `ghost`, which has never
//! existed, and the two replies must be the same.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

/// Instances stay loaded, because unloading one would show as a change of its `host`.
const SETTINGS: &str = r#"
    persistence.time_to_unload = "never"
    limits = { zebra.concurrency = 1, shared.concurrency = 1 }
    hooks.zebra = { namespace = "zebra", type = "zebra.hooked" }
    namespaces.zebra = { limits = ["zebra", "shared"], vars.word = "zebra" }
    namespaces.shop.limits = ["shared"]"#;
const ROLES: [&str; 5] = ["read", "run", "deploy", "admin", "runner"];

struct Team {
    /// That of its namespace, and of its limit, hook, runner, token and event.
    name: &'static str,
    instances: Vec<String>,
    operation: String,
    digest: String,
}

impl Team {
    fn ghost(instances: usize) -> Self {
        let id = |n| format!("01900000-0000-7000-8000-{n:012}");
        Self { name: "ghost", instances: (1..=instances).map(id).collect(), operation: id(0), digest: "0f".repeat(32) }
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.instances.iter().map(String::as_str).chain([self.name, &self.operation, &self.digest])
    }
}

/// Gives the team `zebra` one of everything. Its quick run stays in flight, because `silent` never answers.
async fn populate(rig: &Rig, silent: &TcpListener) -> Team {
    let (zebra, mut instances) = (rig.by("zebra"), Vec::new());
    let start = |name| json!({ "flow": format!("zebra/{name}"), "input": "zebra", "fairness_key": "zebra" });
    for (name, tasks, statuses) in [
        ("done", ECHO, &["completed"][..]),
        ("fails", RAISE, &["faulted"]),
        ("waits", LISTEN, &["waiting"]),
        ("limited", &holding("zebra"), &["waiting"; 2]),
        ("sharing", &holding("shared"), &["waiting"; 2]),
        ("calls", CALL, &["waiting"; 2]),
        ("unserved", "- zebra: { metadata: { penstock: { pool: zebra } }, call: zebra }", &["waiting"]),
        ("emits", "- it: { emit: { event: { with: { type: zebra.emitted, source: /zebra } } } }", &["completed"]),
        ("timed", LEAP_DAYS, &[]),
    ] {
        zebra.deploy(&format!("zebra/{name}"), tasks).await;
        for status in statuses {
            instances.push(zebra.start_with(start(name), status).await);
        }
    }
    instances
        .push(zebra.start_with(json!({ "flow": "zebra/done", "start_at": "2999-01-01T00:00:00Z" }), "waiting").await);
    let suspended = zebra.start_with(json!({ "flow": "zebra/waits", "key": "zebra" }), "waiting").await;
    let suspend =
        json!({ "command": "suspend", "filter": { "flow": "zebra/waits", "key": "zebra" }, "reason": "zebra" });
    let operation = text(&zebra.ok("POST /v1/operations", suspend).await["id"]);
    zebra.get(&format!("/v1/operations/{operation}?wait=2m")).await;
    zebra.until_status(&suspended, "suspended").await;

    let with = json!({ "method": "get", "endpoint": format!("http://{}", silent.local_addr().unwrap()) });
    zebra.deploy("zebra/hangs", &format!("- it: {{ call: http, with: {with}, timeout: {{ after: PT1H }} }}")).await;
    let quick = text(&zebra.ok("POST /v1/instances", json!({ "flow": "zebra/hangs", "quick": true })).await["id"]);
    instances.extend([suspended, quick]);

    zebra.publish(event("zebra.published", "zebra", "zebra")).await;
    zebra.ok("POST /v1/hooks/zebra", json!({ "word": "zebra" })).await;
    zebra.ok(&format!("POST /v1/instances/{}/events", instances[2]), event("zebra.sent", "zebra-sent", "zebra")).await;
    let runner = rig.token("zebra-runner", "runner", &["zebra"]).await;
    let code = registration("zebra/code");
    runner.ok("POST /v1/runners/zebra/flows", code).await;
    let reply = runner.ok("POST /v1/runners/zebra/sync", exchange(1000, "work", 1)).await;
    assert_eq!(each(&reply["attempts"], "function"), ["work"]);
    Team { name: "zebra", instances, operation, digest: text(&zebra.get("/v1/flows/zebra/done").await["digest"]) }
}

/// All that the team `zebra` can see of itself.
async fn everything(rig: &Rig) -> Vec<Value> {
    let mut replies = Vec::new();
    for list in ["instances", "flows", "schedules", "events", "operations", "runners", "limits", "tokens", "audit"] {
        replies.push(rig.by("zebra").get(&format!("/v1/{list}")).await);
        assert!(replies.last().unwrap().to_string().contains("zebra"), "{list}");
    }
    for id in each(&replies[0]["instances"], "id") {
        replies.push(rig.by("zebra").get(&format!("/v1/instances/{id}/state")).await);
    }
    replies
}

/// The least role that a route needs, and the requests to try on it, each a path and a body.
fn requests(route: &str, team: &Team) -> (&'static str, Vec<(String, String)>) {
    let (name, path) = (team.name, route.split_once(' ').unwrap().1);
    let body_of = |body: &Value| body.as_str().map_or_else(|| body.to_string(), str::to_owned);
    let none = || json!("");
    let bodies = |bodies: &[Value]| Vec::from_iter(bodies.iter().map(|body| (path.to_owned(), body_of(body))));
    let queries = |queries: &[&str]| {
        let request = |query: &&str| (format!("{path}{}", query.replace("TEAM", name)), String::new());
        Vec::from_iter([""].iter().chain(queries).map(request))
    };
    let instances = |query: &str, body: Value| {
        Vec::from_iter(team.instances.iter().map(|id| (path.replace("{id}", id) + query, body_of(&body))))
    };
    // A misspelt name gets a suggestion, which must not come from another team.
    let flows = |body: Value| {
        let request = |flow| (path.replace("{namespace}", name).replace("{name}", flow), body_of(&body));
        Vec::from(["timed", "timid"].map(request))
    };
    let at = |value: &str, body: Value| {
        let (before, after) = (path.split_once('{').unwrap().0, path.split_once('}').unwrap().1);
        vec![(format!("{before}{value}{after}"), body_of(&body))]
    };
    let starts = [
        json!({ "flow": format!("{name}/done") }),
        json!({ "flow": format!("{name}/done@9.0.0") }),
        json!({ "flow": format!("{name}/done"), "quick": true }),
        json!({ "flow": format!("{name}/waits"), "key": name, "event": event("go", "with-start", 1) }),
        json!({ "flow": "done" }),
        json!({ "definition": source(&format!("{name}/done"), ECHO) }),
    ];
    let filters = ["?namespace=TEAM", "?flow=TEAM/done", "?key=TEAM", "?task=TEAM", "?status=waiting"];
    match route {
        "GET /healthz" | "GET /readyz" | "GET /v1/sign-in" => ("none", queries(&[])),
        "POST /v1/sign-in" => ("none", bodies(&[json!({})])),
        // An attempt's token is a secret that stands in for a role. Its instance's id must not do in its place.
        "POST /v1/attempts/{token}/complete" | "POST /v1/attempts/{token}/fail" => {
            ("none", team.instances.iter().flat_map(|id| at(id, json!({}))).collect())
        }
        "GET /metrics" | "GET /v1/activity" | "GET /v1/advice" | "GET /v1/queue" | "GET /v1/caller"
        | "GET /v1/config" | "GET /v1/hosts" | "GET /v1/flows" | "GET /v1/limits" | "GET /v1/operations"
        | "GET /v1/runners" | "GET /v1/schedules" => ("read", queries(&[])),
        "GET /v1/instances" => ("read", queries(&filters)),
        "GET /v1/instances/count" => {
            ("read", [queries(&filters), queries(&["?group_by=flow", "?group_by=task", "?group_by=version"])].concat())
        }
        "GET /v1/events" => ("read", queries(&["?id=TEAM", "?type=TEAM.emitted", "?source=/hooks/TEAM"])),
        "GET /v1/tokens" => ("admin", queries(&[])),
        "GET /v1/audit" => ("admin", queries(&["?namespace=TEAM", "?actor=TEAM", "?target=TEAM", "?flow=TEAM/done"])),

        "GET /v1/instances/{id}" => ("read", [instances("", none()), instances("?wait=2m", none())].concat()),
        "GET /v1/instances/{id}/explanation"
        | "GET /v1/instances/{id}/history"
        | "GET /v1/instances/{id}/input"
        | "GET /v1/instances/{id}/state"
        | "GET /v1/instances/{id}/timeline" => ("read", instances("", none())),
        "POST /v1/instances" => ("run", bodies(&starts)),
        "POST /v1/instances/batch" => ("run", bodies(&starts.map(|start| json!({ "starts": [start] })))),
        "PATCH /v1/instances/{id}" => ("run", instances("", json!({ "priority": "low" }))),
        "POST /v1/instances/{id}/suspend" | "POST /v1/instances/{id}/resume" => ("run", instances("", none())),
        "POST /v1/instances/{id}/cancel" => ("run", [instances("", none()), instances("?force=true", none())].concat()),
        "POST /v1/instances/{id}/retry" => ("run", [instances("", none()), instances("?now=true", none())].concat()),
        "POST /v1/instances/{id}/events" => {
            ("run", ["", "?wait=2m"].map(|query| instances(query, event("go", "sent", 1))).concat())
        }
        // The next four ask for `deploy` only once their instance is found.
        "POST /v1/instances/{id}/rerun" => ("run", instances("", json!({ "from": "it" }))),
        "POST /v1/instances/{id}/skip" => ("run", instances("", none())),
        "POST /v1/instances/{id}/migrate" => {
            ("run", [false, true].map(|is_dry| instances("", json!({ "dry_run": is_dry }))).concat())
        }
        "PATCH /v1/instances/{id}/state" => ("run", instances("", json!({ "context": {} }))),
        "DELETE /v1/instances/{id}" => ("admin", instances("", none())),

        "GET /v1/flows/{namespace}/{name}" => ("read", flows(none())),
        "GET /v1/definitions/{digest}" => ("read", at(&team.digest, none())),
        "POST /v1/flows" => {
            let file = |flow| source(&format!("{name}/{flow}"), RAISE);
            let limited = source("shop/limited", &holding(name));
            let files = bodies(&[file("done"), file("done@2.0.0"), limited].map(Value::from));
            ("deploy", [files, vec![(format!("{path}?replace=true"), file("done"))]].concat())
        }
        "POST /v1/flows/{namespace}/{name}/promote" => ("deploy", flows(json!({ "version": "1.0.0" }))),
        "DELETE /v1/flows/{namespace}/{name}"
        | "POST /v1/flows/{namespace}/{name}/disable"
        | "POST /v1/flows/{namespace}/{name}/enable"
        | "POST /v1/schedules/{namespace}/{name}/pause"
        | "POST /v1/schedules/{namespace}/{name}/resume" => ("deploy", flows(none())),
        "POST /v1/schedules/{namespace}/{name}/trigger" => ("run", flows(none())),
        "POST /v1/schedules/{namespace}/{name}/backfill" => ("run", flows(json!({ "from": "2020-01-01" }))),

        "POST /v1/operations" => {
            let filters =
                [json!({ "namespace": name }), json!({ "flow": format!("{name}/waits") }), json!({ "key": name })];
            ("run", bodies(&filters.map(|filter| json!({ "command": "cancel", "filter": filter }))))
        }
        "GET /v1/operations/{id}" => ("read", at(&team.operation, none())),
        "DELETE /v1/operations/{id}" => ("run", at(&team.operation, none())),
        "POST /v1/events" => ("run", bodies(&[event("go", name, 1)])),
        "POST /v1/hooks/{name}" => ("run", at(name, json!({}))),
        "PATCH /v1/limits/{name}" => ("admin", at(name, json!({ "concurrency": 9 }))),
        "POST /v1/limits/{name}/pause" | "POST /v1/limits/{name}/resume" => ("admin", at(name, none())),
        "POST /v1/runners/{id}/sync" => ("runner", at(name, exchange(1, "work", 8))),
        "POST /v1/runners/{id}/flows" => {
            ("runner", ["code", "done"].map(|flow| at(name, registration(&format!("{name}/{flow}")))).concat())
        }
        "POST /v1/tokens" => {
            ("admin", bodies(&[json!({ "name": "more", "role": "read", "namespaces": ["shop", name] })]))
        }
        "DELETE /v1/tokens/{name}" => ("admin", at(name, none())),
        _ => panic!("say here how to call `{route}` with the names of another team"),
    }
}

fn has_role(role: &str, least: &str) -> bool {
    let rank = |role| ROLES[..3].iter().position(|it| *it == role);
    least == "none" || role == "admin" || role == least || (rank(least).is_some() && rank(role) > rank(least))
}

/// Leaves out what differs between any two operations.
fn comparable(route: &str, (status, mut reply): (u16, Value)) -> String {
    if route == "POST /v1/operations" && status == 202 {
        reply = json!([reply["filter"], reply["total"]]);
    }
    format!("{status} {reply}")
}

/// Gives what is wrong with the replies to one role on one route.
async fn problems(caller: &Caller<'_>, role: &str, route: &str, zebra: &Team, ghost: &Team) -> Vec<String> {
    let (method, (least, real)) = (route.split_once(' ').unwrap().0, requests(route, zebra));
    let (mut problems, is_allowed) = (Vec::new(), has_role(role, least));
    // Only the highest role tries an instance in each state, which keeps the test short.
    let tries_all = is_allowed && (role == "admin" || !route.contains("/v1/instances/{id}"));
    let pairs = real.into_iter().zip(requests(route, ghost).1).take(if tries_all { usize::MAX } else { 1 });
    for (real, unreal) in pairs {
        let call = async |(path, body): &(String, String)| {
            comparable(route, caller.call(&format!("{method} {path}"), body).await)
        };
        let mut report = |problem: String| problems.push(format!("{role}, {method} {real:?}: {problem}"));
        let expected = call(&unreal).await;
        if zebra.words().any(|word| expected.contains(word)) {
            report(format!("the other team shows in {expected}"));
        }
        if expected.contains("this needs the role") == is_allowed && !real.1.contains("definition") {
            report(format!("the route should need `{least}`, and gave {expected}"));
        }
        if real != unreal {
            let actual = call(&real).await;
            if zebra.words().zip(ghost.words()).fold(actual.clone(), |it, (old, new)| it.replace(old, new)) != expected
            {
                report(format!("it gave {actual}, and for what never existed {expected}"));
            }
            if expected.starts_with("400") && route != "POST /v1/flows" {
                report(format!("the request is malformed, so it shows nothing: {expected}"));
            }
        }
    }
    problems
}

pub async fn no_route_reaches_another_team(store: &str) {
    let (rig, silent) = (Rig::on(store, SETTINGS).await, TcpListener::bind("127.0.0.1:0").unwrap());
    let zebra = populate(&rig, &silent).await;
    let ghost = Team::ghost(zebra.instances.len());
    rig.by("shop").outcome("shop/own", ECHO).await;
    for role in ROLES {
        rig.token(role, role, &["shop"]).await;
    }
    rig.by("shop").until("/v1/activity", |activity| activity["latest"].is_object()).await;
    let (before, mut routes, mut found) = (everything(&rig).await, routes(&rig).await, Vec::new());
    // Reads come first, because what a caller has sent may rightly show in its own lists afterwards.
    routes.sort_by_key(|route| !route.starts_with("GET"));

    for route in &routes {
        for role in ROLES {
            found.extend(problems(&rig.by(role), role, route, &zebra, &ghost).await);
        }
    }

    assert!(found.is_empty(), "{}", found.join("\n"));
    rig.by("shop")
        .until("/v1/operations", |it| each(&it["operations"], "status").iter().all(|it| it == "completed"))
        .await;
    for (after, before) in everything(&rig).await.iter().zip(&before) {
        assert_eq!(after, before);
    }
    let cancel_quick = format!("POST /v1/instances/{}/cancel?force=true", zebra.instances.last().unwrap());
    assert_eq!(rig.by("zebra").call(&cancel_quick, "").await.0, 204);
}

#[tokio::test]
async fn on_every_route_and_for_every_role_another_team_is_as_one_that_never_existed() {
    no_route_reaches_another_team(SQLITE).await;
}
