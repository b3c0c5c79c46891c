//! Webhooks and their signatures.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "whsec_é 1";

/// By another implementation than ours.
fn hmac(message: &str) -> String {
    let code = "import hmac, os, sys; print(hmac.new(*map(os.fsencode, sys.argv[1:]), 'sha256').hexdigest())";
    Ran::of(Command::new("python3").args(["-c", code, SECRET, message])).ok().to_owned()
}

/// The header of a body that was signed this many seconds ago.
pub fn stripe_signature(body: &str, age: i64) -> String {
    let time = jiff::Timestamp::now().as_second() - age;
    format!("t={time},v1={},v1={},v0=00", hmac("under an older secret"), hmac(&format!("{time}.{body}")))
}

pub fn add_secret(sandbox: &Sandbox) {
    sandbox.write("secrets/hook", format!("{SECRET}\n"));
}

async fn serve(sandbox: &Sandbox) -> Server {
    add_secret(sandbox);
    let settings = r#"
        secrets_dir = "secrets"
        hooks.my-repo = { type = '${ "github." + $headers["x-github-event"] }', secret = "hook" }
        hooks.pay = { type = "paid", id = ".id", secret = "hook", scheme = "Stripe" }
        hooks.plain = { type = "plain" }"#;
    sandbox.write("penstock.toml", settings);
    sandbox.serve("--require-tokens").await
}

async fn post(server: &Server, name: &str, header: (&str, &str), body: &str) -> (u16, Value) {
    let request = server.request(&format!("POST /v1/hooks/{name}"), body).header("x-github-event", "push");
    answer(request.header(header.0, header.1)).await
}

#[tokio::test]
async fn a_signature_stands_in_for_a_token_and_only_the_right_one() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox).await;
    let body = "{\r\n  \"id\": 81, \"name\": \"Zoë\" }";
    let (github, stripe) = ("X-Hub-Signature-256", "Stripe-Signature");
    let signed = format!("sha256={}", hmac(body));
    for (name, header, signature, sent) in [
        ("my-repo", "other", signed.clone(), body),
        ("my-repo", github, "sha256=".to_owned(), body),
        ("my-repo", github, signed[..signed.len() - 2].to_owned(), body),
        ("my-repo", github, signed.clone(), "{}"),
        ("pay", github, signed.clone(), body),
        ("pay", stripe, stripe_signature(body, 0), "{}"),
        ("pay", stripe, stripe_signature(body, 400), body),
        ("pay", stripe, stripe_signature(body, -400), body),
    ] {
        assert_eq!(post(&server, name, (header, &signature), sent).await.0, 403, "{name} {signature}");
    }
    for name in ["plain", "unknown", "pay/../../events"] {
        assert_eq!(post(&server, name, (github, &signed), body).await.0, 401);
    }
    assert_eq!(sandbox.count("ps_events"), 0);

    for is_repeat in [false, true] {
        for (name, header, signature) in [("my-repo", github, &signed), ("pay", stripe, &stripe_signature(body, 9))] {
            let (status, accepted) = post(&server, name, (header, signature), body).await;
            assert_eq!((status, &accepted["events"][0]["duplicate"]), (202, &json!(is_repeat)));
        }
    }
    let events = sandbox.run("events --json").json()["events"].take();
    assert_eq!([&events[0]["id"], &events[0]["source"], &events[1]["type"]], ["81", "/hooks/pay", "github.push"]);
    assert_eq!(events[1]["event"]["data"], json!({ "id": 81, "name": "Zoë" }));
}

#[tokio::test]
async fn a_body_or_a_setting_that_does_not_fit_names_the_cause() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox).await;
    for (body, cause) in [("payload=%7B%7D", "Content-Type"), ("{}", "`id`")] {
        let (status, problem) = post(&server, "pay", ("Stripe-Signature", &stripe_signature(body, 0)), body).await;
        assert!(status == 400 && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    for (role, status) in [("read", 403), ("run", 202)] {
        let token = format!("Bearer {}", sandbox.run(&format!("token create --role {role}")).ok());
        assert_eq!(post(&server, "plain", ("authorization", &token), "[1]").await.0, status);
    }
    let refused = sandbox.run("serve --listen 127.0.0.1:0 --set hooks.pay.secret=whsec_typed_here");
    assert!(!refused.fails(2, &["hooks.pay.secret", "must name a secret"]).err.contains("whsec"));
    sandbox.run("serve --listen 127.0.0.1:0 --set hooks.plain.type=.kind").fails(2, &["write `${ .kind }`"]);
    let config = Ran::of(sandbox.command("config --json").env("PENSTOCK_HOOKS_MY_REPO_TYPE", "other")).json();
    assert_eq!(config["settings"]["hooks.my-repo.type"], "other");
}

#[tokio::test]
async fn a_hook_reads_forms_and_text_as_their_type_says() {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.toml", "hooks.plain = { type = 'plain' }");
    let server = sandbox.serve("").await;
    let post =
        |kind, body: &'static [u8]| server.request("POST /v1/hooks/plain", "").header("content-type", kind).body(body);
    let form = "application/x-www-form-urlencoded";
    for (kind, body, data) in [
        (
            form,
            &b"From=%2B1555&Body=Zo%C3%AB+1&tag=a&tag=b"[..],
            json!({ "From": "+1555", "Body": "Zoë 1", "tag": ["a", "b"] }),
        ),
        ("application/x-www-form-urlencoded; charset=latin1", b"name=Zo%EB", json!({ "name": "Zoë" })),
        (form, b"name=Zo%EB&charset=windows-1252", json!({ "name": "Zoë", "charset": "windows-1252" })),
        ("text/plain", b"123456", json!("123456")),
        ("text/plain", b"[1]", json!([1])),
        (form, b"payload=%7B%22id%22%3A7%7D", json!({ "id": 7 })),
        (form, br#"{"id": "a+b"}"#, json!({ "id": "a+b" })),
        ("text/csv; charset=windows-1252", b"name\r\nZo\xeb", json!("name\r\nZoë")),
        ("application/x-ndjson", b"{}\n{}\n", json!("{}\n{}\n")),
        ("application/xml", b"<paid/>", json!("<paid/>")),
    ] {
        assert_eq!(answer(post(kind, body)).await.0, 202);
        assert_eq!(server.get("/v1/events?limit=1").await["events"][0]["event"]["data"], data);
    }
    for (kind, body) in
        [(form, &b"{'id': 7}"[..]), (form, b"name=Zo%EB"), ("application/json", b"paid"), ("image/png", b"\x89PNG")]
    {
        assert_eq!(answer(post(kind, body)).await.0, 400, "{kind}");
    }
}

#[tokio::test]
async fn an_unsigned_hook_tells_deliveries_of_one_body_apart_by_their_queries() {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.toml", "hooks.plain = { type = 'plain' }");
    let server = sandbox.serve("").await;
    for order in [1, 2, 1] {
        assert_eq!(server.call(&format!("POST /v1/hooks/plain?order={order}"), "{}").await.0, 202);
    }
    assert_eq!(server.get("/v1/events").await["events"].as_array().unwrap().len(), 2);
}
