//! The four jobs under examples/, from end to end against a mock.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::hooks::{add_secret, stripe_signature};
use crate::support::*;

const ROWS: usize = 300;

struct Stage {
    server: Server,
    mock: MockServer,
    sandbox: Sandbox,
}

fn service(request: &Request) -> ResponseTemplate {
    let body = request.body_json::<Value>().unwrap_or_default();
    let reply = |body: Value| ResponseTemplate::new(200).set_body_json(body);
    match request.url.path() {
        "/charges" => reply(json!({ "id": format!("ch-{}", body["order"]) })),
        "/jobs" => reply(json!({ "id": "job-1" })),
        "/rows" => {
            let from = request.url.query_pairs().find(|it| it.0 == "cursor").map_or(0, |it| it.1.parse().unwrap());
            let rows = Vec::from_iter((from..from + 100).map(|id| json!({ "id": id })));
            reply(json!({ "rows": rows, "next": (from + 100 < ROWS).then(|| (from + 100).to_string()) }))
        }
        "/rows/7" => ResponseTemplate::new(422),
        _ => reply(json!({})),
    }
}

async fn stage(example: &str) -> Stage {
    let (sandbox, mock) = (Sandbox::new(), MockServer::start().await);
    Mock::given(any()).respond_with(service).mount(&mock).await;
    let urls = ["stock", "pay", "source", "catalog", "pager", "jobs"].map(|it| format!("{it}Url = '{}'\n", mock.uri()));
    let hook = "hooks.pay = { type = 'com.example.payment', id = '.id', secret = 'hook', scheme = 'stripe' }";
    let vars = format!("[vars]\n{}remindEvery = '20ms'\npenstockUrl = 'http://flows.test'", urls.concat());
    sandbox.write("penstock.toml", format!("secrets_dir = 'secrets'\n{hook}\n{vars}"));
    sandbox.write("secrets/payKey", "sk-test");
    add_secret(&sandbox);
    sandbox.write("flows/it.yaml", std::fs::read(root().join(format!("examples/{example}.yaml"))).unwrap());
    Stage { server: sandbox.serve("--flows flows").await, mock, sandbox }
}

impl Stage {
    async fn calls(&self, method: &str, path: &str) -> Vec<Request> {
        let mut calls = self.mock.received_requests().await.unwrap();
        calls.retain(|it| it.method == method && it.url.path().starts_with(path));
        calls
    }

    async fn until_called(&self, method: &str, path: &str, count: usize) -> Vec<Request> {
        for _ in 0..60_000 {
            match self.calls(method, path).await {
                calls if calls.len() >= count => return calls,
                _ => tokio::time::sleep(std::time::Duration::from_millis(2)).await,
            }
        }
        panic!("{path} was not called {count} times");
    }

    fn start(&self, example: &str, input: Value) -> String {
        self.sandbox.run(&format!("start examples/{example} --input '{input}'")).ok().to_owned()
    }

    async fn ended(&self, id: &str) -> Value {
        self.server.get(&format!("/v1/instances/{id}?wait=2m")).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_is_paid_by_a_signed_webhook_and_releases_its_stock_on_a_failure_or_a_cancel() {
    let stage = stage("order").await;
    let ids = [1, 2, 3].map(|id| stage.start("order", json!({ "id": id, "items": ["tea"], "cents": 450 })));
    assert_eq!(stage.until_called("POST", "/charges", 3).await[0].headers["authorization"], "Bearer sk-test");
    for (order, status) in [(1, "succeeded"), (2, "failed")] {
        let body = json!({ "id": format!("evt-{order}"), "charge": format!("ch-{order}"), "status": status });
        let request = stage.server.request("POST /v1/hooks/pay", &body);
        assert_eq!(answer(request.header("stripe-signature", stripe_signature(&body.to_string(), 0))).await.0, 202);
    }
    stage.sandbox.run(&format!("cancel {}", ids[2])).ok();

    assert_eq!(stage.ended(&ids[0]).await["output"], json!({ "order": 1, "charge": "ch-1", "status": "succeeded" }));
    assert_eq!(stage.ended(&ids[1]).await["error"]["status"], 402);
    assert_eq!(stage.ended(&ids[2]).await["status"], "cancelled");
    let mut released = Vec::from_iter(stage.calls("DELETE", "/").await.iter().map(|it| it.url.path().to_owned()));
    released.sort();
    assert_eq!(released, ["/reservations/2", "/reservations/3"]);
    let refunds =
        Vec::from_iter(stage.calls("POST", "/refunds").await.iter().map(|it| it.body_json::<Value>().unwrap()));
    assert_eq!(refunds, [json!({ "charge": "ch-3" })]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_import_is_scheduled_and_copies_every_row_through_a_kill() {
    let mut stage = stage("import").await;
    let listed = stage.sandbox.run("schedules");
    assert!(listed.ok().contains("Europe/Lisbon") && listed.ok().contains(":30:00Z (in "), "{}", listed.out);
    assert_eq!(stage.sandbox.run("schedules pause examples/import --json").json()["next_at"], Value::Null);
    stage.sandbox.run("schedules resume examples/imprt").fails(1, &["did you mean `examples/import`"]);

    let id = stage.start("import", json!({}));
    stage.until_called("PUT", "/rows/", ROWS / 2).await;
    drop(stage.server);
    stage.server = stage.sandbox.serve("").await;

    let ended = stage.ended(&id).await;
    assert_eq!(
        (&ended["output"], &ended["priority"]),
        (&json!({ "imported": ROWS - 1, "rejected": 1 }), &json!("low"))
    );
    assert_eq!(ended["labels"], json!({ "imported": (ROWS - 1).to_string(), "rejected": "1" }));
    let puts = stage.calls("PUT", "/rows/").await;
    let distinct = BTreeSet::from_iter(puts.iter().map(|it| (it.url.path(), &it.headers["idempotency-key"])));
    assert!(distinct.len() == ROWS && puts.len() <= ROWS + 20, "{} of {}", distinct.len(), puts.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_incident_reminds_and_escalates_until_it_is_acknowledged() {
    let stage = stage("incident").await;
    let id = stage.start("incident", json!({ "id": "INC-4", "summary": "Checkout is down" }));
    let pages = stage.until_called("POST", "/pages", 4).await;
    assert_eq!([2, 3].map(|at| pages[at].body_json::<Value>().unwrap()["to"].take()), ["on-call", "manager"]);
    stage.sandbox.run(r#"send com.example.incident.acknowledged --subject INC-4 --data '{"by": "ops"}'"#).ok();
    let ended = stage.ended(&id).await;
    assert_eq!([&ended["output"]["acknowledgedBy"], &ended["priority"]], ["ops", "high"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_holds_no_worker_until_its_callback() {
    let stage = stage("job").await;
    let id = stage.start("job", json!({ "month": "2030-01" }));
    let submitted: Value = stage.until_called("POST", "/jobs", 1).await[0].body_json().unwrap();
    eventually(|| stage.sandbox.show(&id)["status"] == "waiting");
    assert_eq!(stage.server.get("/v1/queue").await["levels"][1]["running"], 0);
    let route = submitted["callback"].as_str().unwrap().replace("http://flows.test", "POST ");
    let data = json!({ "status": "done", "result": 12 });
    let event =
        json!({ "type": "com.example.job.ended", "source": "/jobs", "id": "1", "subject": "job-1", "data": data });
    assert_eq!(stage.server.call(&route, event).await.0, 202);
    assert_eq!(stage.ended(&id).await["output"], 12);
}
