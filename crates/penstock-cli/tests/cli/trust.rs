//! Permissions, tokens, and the checks on Host and Origin.

use serde_json::json;

use crate::support::*;

const LISTEN: (&str, &str) = ("PENSTOCK_LISTEN", "127.0.0.1:0");
const TOUCH: &str = "- it: { run: { shell: { command: touch made } } }";

#[tokio::test]
async fn a_server_runs_no_shell_unless_it_is_allowed_to() {
    let sandbox = Sandbox::new();
    sandbox.flow("touch", TOUCH);
    sandbox.write("flows/touch.yaml", flow("touch", TOUCH));
    sandbox.run("serve --listen 127.0.0.1:0 --flows flows").fails(2, &["touch.yaml", "--allow shell"]);
    sandbox.run("serve --listen 127.0.0.1:0 --allow docker").fails(2, &["`docker` is not one of"]);
    let server = sandbox.serve("").await;
    assert_eq!(
        server.call("POST /v1/flows", flow("sql", "- it: { call: sql, with: { query: select 1 } }")).await.0,
        403
    );
    assert_eq!(server.call("POST /v1/flows", flow("touch", TOUCH)).await.0, 403);
    assert_eq!(server.call("POST /v1/instances", json!({ "definition": flow("touch", TOUCH) })).await.0, 403);
    sandbox.run("deploy touch.yaml").ok();
    assert_eq!(server.call("POST /v1/instances", json!({ "flow": "test/touch", "mode": "foreground" })).await.0, 403);
    let started = sandbox.run("start test/touch");
    let id = started.fails(0, &["offers all that the flow needs: shell"]).ok();
    assert_eq!(server.get(&format!("/v1/instances/{id}?wait=200ms")).await["status"], "pending");
    assert!(!sandbox.path("made").exists());
    let _allowed = sandbox.serve("--allow shell").await;
    assert_eq!(server.get(&format!("/v1/instances/{id}?wait=2m")).await["status"], "completed");
    assert!(sandbox.path("made").exists());
}

#[tokio::test]
async fn with_no_auth_a_web_page_cannot_drive_it() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--no-auth").await;
    server.deploy("echo", ECHO).await;
    let port = server.url.rsplit(':').next().unwrap();
    for (header, value, status) in [
        ("origin", "https://evil.example".to_owned(), 403),
        ("origin", "null".to_owned(), 403),
        ("origin", "http://127.0.0.1:1".to_owned(), 403),
        ("host", format!("evil.example:{port}"), 403),
        ("host", format!("localhost.evil.example:{port}"), 403),
        ("origin", server.url.clone(), 201),
        ("host", format!("localhost:{port}"), 201),
        ("host", format!("[::1]:{port}"), 201),
    ] {
        let request = server.request("POST /v1/instances", json!({ "flow": "test/echo" })).header(header, &value);
        assert_eq!(answer(request).await.0, status, "{header}: {value}");
    }
    assert_eq!((sandbox.count("ps_instances"), sandbox.count("ps_tokens")), (3, 0));
}

#[tokio::test]
async fn every_request_needs_a_token_with_its_role() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve("").await;
    server.token = None;
    let tokens = ["read", "run", "deploy", "admin"]
        .map(|role| sandbox.run(&format!("token create {role}er --role {role}")).ok().to_owned());
    let start = json!({ "flow": "test/echo" }).to_string();
    for (route, body, least) in [
        ("POST /v1/flows", flow("echo", ECHO), 2),
        ("GET /v1/instances", String::new(), 0),
        ("GET /openapi.json", String::new(), 0),
        ("POST /v1/instances", start.clone(), 1),
        ("POST /v1/instances/batch", format!(r#"{{"starts": [{start}]}}"#), 1),
        ("POST /v1/instances", json!({ "definition": flow("own", ECHO) }).to_string(), 2),
        ("POST /v1/instances/batch", json!({ "starts": [{ "definition": flow("own", ECHO) }] }).to_string(), 2),
        ("POST /v1/events", json!({ "type": "t", "source": "s", "id": "1" }).to_string(), 1),
        ("POST /v1/flows/test/echo/enable", String::new(), 2),
        ("PATCH /v1/limits/vendor", json!({ "concurrency": 1 }).to_string(), 3),
        ("GET /v1/tokens", String::new(), 3),
        ("POST /v1/tokens", json!({ "name": "more", "role": "admin" }).to_string(), 3),
    ] {
        assert_eq!(server.call(route, &body).await.0, 401, "{route}");
        assert_eq!(answer(server.request(route, &body).bearer_auth("pst_guess")).await.0, 401, "{route}");
        for (role, token) in tokens.iter().enumerate() {
            let status = answer(server.request(route, &body).bearer_auth(token)).await.0;
            assert!(if role < least { status == 403 } else { status < 300 }, "{route} as {role}: {status}");
        }
    }
    for open in ["/healthz", "/readyz", "/", "/console/main.js"] {
        assert_eq!(server.call(&format!("GET {open}"), "").await.0, 200, "{open}");
    }

    let list = format!("list --server {}", server.url);
    Ran::of(sandbox.command(&list).env("PENSTOCK_TOKEN", &tokens[0])).ok();
    sandbox.run(&format!("token revoke reader --server {} --token {}", server.url, tokens[3])).ok();
    sandbox.run(&format!("{list} --token {}", tokens[0])).fails(1, &["revoked"]);
    sandbox.run("token revoke runer").ok();
    eventually(|| sandbox.run(&format!("{list} --token {}", tokens[1])).code == 1);
    let stored = ["penstock.db", "penstock.db-wal"].map(|name| std::fs::read(sandbox.path(name)).unwrap()).concat();
    assert!(!String::from_utf8_lossy(&stored).contains(&tokens[3][4..]));
    assert!(!sandbox.run("token list --json").ok().contains(&tokens[3]));
}

#[tokio::test]
async fn a_token_is_refused_once_it_has_expired() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let list = |token: &str| sandbox.run(&format!("list --server {} --token {token}", server.url));
    for expires in ["90d", "2999-01-01", "2999-01-01T00:00:00+02:00"] {
        list(sandbox.run(&format!("token create --role read --expires {expires}")).ok()).ok();
    }
    let brief = sandbox.run("token create brief --role admin --expires 1s --json").json();
    eventually(|| list(brief["token"].as_str().unwrap()).err.contains("the token expired at"));
    assert_eq!(server.get("/v1/tokens").await["tokens"][0]["expires_at"], brief["expires_at"].as_str().unwrap());
    sandbox.run("token create --role read --expires 2001-01-01").fails(2, &["has passed"]);
    sandbox.run("token create --role read --expires soon").fails(2, &["`soon` must be a duration"]);
}

#[tokio::test]
async fn the_setting_turns_tokens_off_and_the_flag_turns_them_on_again() {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.toml", "require_tokens = false");
    for (flag, status) in [("", 200), ("--require-tokens", 401), ("--listen 0.0.0.0:0 --require-tokens", 401)] {
        let mut server = Server::of(sandbox.command(&format!("serve --json {flag}")).env(LISTEN.0, LISTEN.1)).await;
        server.token = None;
        assert_eq!(server.call("GET /v1/queue", "").await.0, status, "{flag}");
    }
}

#[test]
fn tokens_cannot_be_turned_off_where_other_machines_can_connect() {
    let sandbox = Sandbox::new();
    sandbox.run("serve --listen 0.0.0.0:0 --no-auth").fails(2, &["--no-auth", "only on loopback"]);
    sandbox.run("serve --listen 0.0.0.0:0 --set require_tokens=false").fails(2, &["only on loopback"]);
    sandbox.run("demo --listen 0.0.0.0:0 --set require_tokens=false").fails(2, &["only on loopback"]);
    sandbox.run("serve --no-auth --require-tokens").fails(2, &["cannot be used with"]);
    assert!(!sandbox.path("penstock.db").exists());
}

#[tokio::test]
async fn a_flow_has_no_token_for_its_own_host() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--allow shell").await;
    server.deploy("fetch", "- it: { call: http, with: { method: get, endpoint: '${ .url }' } }").await;
    server.deploy("environment", "- it: { run: { shell: { command: env } } }").await;

    let input = json!({ "url": format!("{}/v1/tokens", server.url) });
    let fetched = server.start(json!({ "flow": "test/fetch", "input": input, "wait": "1m" })).await;
    let listed = server.start(json!({ "flow": "test/environment", "wait": "1m" })).await;

    assert_eq!(server.get(&fetched).await["error"]["status"], 401);
    let environment = server.get(&listed).await["output"].to_string();
    assert!(environment.contains("PATH=") && !environment.contains("pst_"), "{environment}");
}
