//! A server that two teams share, `shop` and `zebra`, and the callers who have their tokens.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

pub const SQLITE: &str = "penstock.db";
pub const LISTEN: &str = "- it: { listen: { to: { one: { with: { type: go } } } } }";
pub const RAISE: &str = "- it: { raise: { error: { type: 'https://example.com/no', status: 400 } } }";
pub const CALL: &str = "- it: { metadata: { penstock: { pool: workers } }, call: work, with: { input: '${ . }' } }";
/// It never comes due during a test, and has one time in 2020 to backfill.
pub const LEAP_DAYS: &str = "- it: { set: { done: true } }\nschedule: { cron: '0 0 29 2 *' }";

/// The file of `namespace/name`, or of `namespace/name@version`. Other keys of the flow may follow its tasks.
pub fn source(flow: &str, tasks: &str) -> String {
    let (flow, version) = flow.split_once('@').unwrap_or((flow, "1.0.0"));
    let (namespace, name) = flow.split_once('/').unwrap();
    format!("document: {{ dsl: '1.0.3', namespace: {namespace}, name: {name}, version: '{version}' }}\ndo:\n{tasks}")
}

/// Tasks that hold a permit of the limit until the event `go` comes.
pub fn holding(limit: &str) -> String {
    format!("- hold:\n    metadata: {{ penstock: {{ limit: {limit} }} }}\n    do:\n      {LISTEN}")
}

/// Tasks that run the flow as a child.
pub fn child(flow: &str) -> String {
    let (namespace, name) = flow.split_once('/').unwrap();
    format!("- it: {{ run: {{ workflow: {{ namespace: {namespace}, name: {name}, version: '1.0.0' }} }} }}")
}

pub fn event(kind: &str, id: &str, data: impl Into<Value>) -> Value {
    json!({ "type": kind, "source": "/test", "id": id, "data": data.into() })
}

/// The request of a runner of the pool `workers`, which is answered at once.
pub fn exchange(sequence: u64, function: &str, free: usize) -> Value {
    json!({ "pool": "workers", "functions": [function], "slots": 8, "free": free, "sequence": sequence, "wait": false })
}

/// That of a flow as code in the pool `workers`.
pub fn registration(flow: &str) -> Value {
    json!({ "pool": "workers", "flows": [{ "flow": flow, "version": "1.0.0" }] })
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

/// One field of each item of a list.
#[track_caller]
pub fn each(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap_or_else(|| panic!("{list} is not a list")).iter().map(|item| text(&item[field])).collect()
}

/// Each operation of `/openapi.json`, as in `GET /v1/instances/{id}`.
pub async fn routes(rig: &Rig) -> Vec<String> {
    let api = rig.by("root").get("/openapi.json").await;
    let mut routes = Vec::new();
    for (path, methods) in api["paths"].as_object().unwrap() {
        routes.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    routes
}

pub struct Rig {
    pub server: Server,
    pub sandbox: Sandbox,
    store: String,
    /// The secrets of the tokens, by name.
    tokens: Mutex<BTreeMap<String, String>>,
}

async fn serve(sandbox: &Sandbox, store: &str, variables: &[(&str, &str)]) -> Server {
    let arguments = format!("--require-tokens --store {store} --set runners.lease=10m");
    sandbox.serve_with(&arguments, variables).await
}

impl Rig {
    pub async fn new(settings: &str) -> Self {
        Self::on(SQLITE, settings).await
    }

    pub async fn on(store: &str, settings: &str) -> Self {
        Self::within(Sandbox::new(), store, settings, &[]).await
    }

    /// It has three admin tokens: `root`, which is not confined, and one named after each team's namespace.
    pub async fn within(sandbox: Sandbox, store: &str, settings: &str, variables: &[(&str, &str)]) -> Self {
        sandbox.write("penstock.toml", settings);
        let root = sandbox.run(&format!("token create root --role admin --store {store}")).ok().to_owned();
        let (server, tokens) = (serve(&sandbox, store, variables).await, BTreeMap::from([("root".to_owned(), root)]));
        let rig = Self { server, sandbox, store: store.to_owned(), tokens: tokens.into() };
        for team in ["shop", "zebra"] {
            rig.token(team, "admin", &[team]).await;
        }
        rig
    }

    /// Ends the server with the signal, and serves the same store with these settings.
    pub async fn restart(self, signal: Signal, settings: &str) -> Self {
        self.meanwhile(signal, settings, |_| {}).await
    }

    /// As [`Self::restart`], with something to do while no server runs.
    pub async fn meanwhile(self, signal: Signal, settings: &str, work: impl FnOnce(&Sandbox)) -> Self {
        let Self { server, sandbox, store, tokens } = self;
        server.process.signal(signal);
        server.process.wait();
        sandbox.write("penstock.toml", settings);
        work(&sandbox);
        Self { server: serve(&sandbox, &store, &[]).await, sandbox, store, tokens }
    }

    /// Makes a token. One for a runner serves the pool `workers`.
    pub async fn token(&self, name: &str, role: &str, namespaces: &[&str]) -> Caller<'_> {
        let pools = Vec::from_iter((role == "runner").then_some("workers"));
        let new = json!({ "name": name, "role": role, "namespaces": namespaces, "pools": pools });
        let made = self.by("root").ok("POST /v1/tokens", new).await;
        self.tokens.lock().unwrap().insert(name.to_owned(), text(&made["token"]));
        self.by(name)
    }

    pub fn by(&self, token: &str) -> Caller<'_> {
        Caller { rig: self, secret: self.tokens.lock().unwrap()[token].clone() }
    }

    /// `root`, `shop` and `zebra`.
    pub fn admins(&self) -> [Caller<'_>; 3] {
        ["root", "shop", "zebra"].map(|name| self.by(name))
    }
}

pub struct Caller<'a> {
    rig: &'a Rig,
    secret: String,
}

impl Caller<'_> {
    pub fn request(&self, route: &str, body: impl ToString) -> reqwest::RequestBuilder {
        self.rig.server.request(route, body).bearer_auth(&self.secret)
    }

    /// Runs a command against the server.
    pub fn run(&self, arguments: &str) -> Ran {
        self.rig.sandbox.run(&format!("{arguments} --server {} --token {}", self.rig.server.url, self.secret))
    }

    pub async fn call(&self, route: &str, body: impl ToString) -> (u16, Value) {
        answer(self.request(route, body)).await
    }

    pub async fn ok(&self, route: &str, body: impl ToString) -> Value {
        let (status, reply) = self.call(route, body).await;
        assert!(status < 300, "{route}: {reply}");
        reply
    }

    pub async fn is_refused(&self, route: &str, body: impl ToString, status: u16, cause: &str) {
        let (actual, reply) = self.call(route, body).await;
        assert!(actual == status && text(&reply["detail"]).contains(cause), "{route}, {status}, {cause}: {reply}");
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), "").await
    }

    /// Reads the path until its reply is as wanted. The limit only keeps a broken test from hanging.
    pub async fn until(&self, path: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let began = std::time::Instant::now();
        loop {
            let reply = self.get(path).await;
            if is_so(&reply) {
                return reply;
            }
            assert!(began.elapsed() < Duration::from_secs(120), "{path} stays at {reply}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn until_status(&self, id: &str, status: &str) -> Value {
        self.until(&format!("/v1/instances/{id}"), |instance| instance["status"] == status).await
    }

    pub async fn deploy(&self, flow: &str, tasks: &str) -> Value {
        self.ok("POST /v1/flows", source(flow, tasks)).await
    }

    /// Gives the instance's id, once the instance has this status.
    pub async fn start_with(&self, start: Value, status: &str) -> String {
        let id = text(&self.ok("POST /v1/instances", start).await["id"]);
        self.until_status(&id, status).await;
        id
    }

    pub async fn start(&self, flow: &str, status: &str) -> String {
        self.start_with(json!({ "flow": flow }), status).await
    }

    /// Deploys a flow, and gives an instance of it that has ended.
    pub async fn outcome(&self, flow: &str, tasks: &str) -> Value {
        self.deploy(flow, tasks).await;
        self.ok("POST /v1/instances", json!({ "flow": flow, "wait": "2m" })).await
    }

    /// Tells whether the event was a duplicate.
    pub async fn publish(&self, event: Value) -> bool {
        self.ok("POST /v1/events", event).await["events"][0]["duplicate"] == true
    }

    /// The audit entries that match the query, the oldest first, each as `ACTOR ACTION TARGET`.
    pub async fn audit(&self, query: &str) -> Vec<String> {
        let page = self.get(&format!("/v1/audit?limit=1000&{query}")).await;
        let line = |entry: &Value| ["actor", "action", "target"].map(|field| text(&entry[field])).join(" ");
        page["entries"].as_array().unwrap().iter().rev().map(line).collect()
    }
}
