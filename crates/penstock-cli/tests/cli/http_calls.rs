//! `call: http`, against mocks on loopback.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wiremock::matchers::{any, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::support::*;

/// The output, or the error.
fn call(with: &str, flags: &str) -> Value {
    let sandbox = Sandbox::new();
    sandbox.flow("call", &format!("- it: {{ call: http, with: {{ {with} }} }}"));
    let ran = sandbox.run(&format!("run call.yaml --json {flags}"));
    if ran.code == 1 { ran.error() } else { ran.json() }
}

async fn serving(routes: impl IntoIterator<Item = (&'static str, ResponseTemplate)>) -> MockServer {
    let server = MockServer::start().await;
    for (route, reply) in routes {
        Mock::given(path(route)).respond_with(reply).mount(&server).await;
    }
    server
}

fn reply(status: u16, body: &[u8], kind: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_raw(body, kind)
}

#[tokio::test]
async fn a_reply_is_read_by_its_type_and_a_refusal_keeps_its_status() {
    let server = serving([
        ("/json", reply(200, b"{\"id\": 9007199254740993}", "application/vnd.shop+json")),
        ("/text", reply(200, b"caf\xe9", "text/plain; charset=iso-8859-1")),
        ("/bytes", reply(200, b"\x00\xff", "image/png")),
        ("/empty", ResponseTemplate::new(204)),
        ("/broken", reply(200, b"{", "application/json")),
        ("/denied", reply(403, b"not you", "text/plain")),
    ])
    .await;
    let get = |route, more| call(&format!("method: get, endpoint: '{}{route}' {more}", server.uri()), "");
    assert_eq!(get("/json", ""), json!({ "id": 9_007_199_254_740_993_u64 }));
    assert_eq!([get("/text", ""), get("/bytes", ""), get("/empty", "")], [json!("café"), json!("AP8="), json!(null)]);
    assert_eq!(get("/broken", ", output: raw"), json!("ew=="));
    let broken = get("/broken", "");
    assert!(broken["status"] == 422 && broken["type"].as_str().unwrap().ends_with("/validation"), "{broken}");
    let denied = get("/denied", "");
    assert_eq!(
        [&denied["status"], &denied["title"], &denied["detail"]],
        [&json!(403), &json!("Forbidden"), &json!("not you")]
    );
    assert!(denied["type"].as_str().unwrap().ends_with("/communication"));
}

#[tokio::test]
async fn a_reply_that_is_too_large_is_unreadable_and_a_refusal_that_is_too_large_keeps_its_status() {
    let large = |status| reply(status, &[b'x'; 2 << 20], "text/plain");
    let server = serving([("/created", large(201)), ("/busy", large(503))]).await;
    for (route, status) in [("/created", 422), ("/busy", 503)] {
        let error = call(&format!("method: post, endpoint: '{}{route}'", server.uri()), "--set max.http_reply=1MiB");
        assert!(error["status"] == status && error["detail"].as_str().unwrap().contains("max.http_reply"), "{error}");
    }
}

#[tokio::test]
async fn a_document_or_a_script_that_cannot_be_had_is_not_the_answer_of_the_service() {
    let round = ResponseTemplate::new(302).insert_header("location", "/round");
    let server = serving([("/round", round), ("/nowhere", ResponseTemplate::new(300))]).await;
    let sandbox = Sandbox::new();
    for (route, cause) in [("/gone", "status 404"), ("/nowhere", "status 300"), ("/round", "over 10 redirects")] {
        let source = format!("{{ endpoint: '{}{route}' }}", server.uri());
        for (task, what) in [
            (format!("call: openapi, with: {{ document: {source}, operationId: a }}"), "the OpenAPI document"),
            (format!("run: {{ script: {{ language: python, source: {source} }} }}"), "the script"),
        ] {
            sandbox.flow("it", &format!("- it: {{ {task} }}"));
            let error = sandbox.run("run it.yaml --json").error();
            let detail = error["detail"].as_str().unwrap();
            assert!(detail.starts_with(&format!("cannot get {what}: ")) && detail.ends_with(cause), "{error}");
            assert_eq!(error["status"], 500);
        }
    }
}

#[tokio::test]
async fn a_request_carries_its_parts_as_text_and_its_credentials_stay_out_of_the_output() {
    let server = MockServer::start().await;
    Mock::given(any()).respond_with(ResponseTemplate::new(200)).mount(&server).await;
    let endpoint =
        format!("{{ uri: '{}/items/{{name}}?a=1', authentication: {{ bearer: {{ token: hush }} }} }}", server.uri());
    let with = format!(
        "method: post, endpoint: {endpoint}, query: {{ q: '${{ .name }}' }}, body: '${{ . }}', output: response"
    );
    let output = call(&with, r#"--input '{"name": "a/b?c&d"}'"#);
    let request = server.received_requests().await.unwrap().remove(0);
    assert_eq!((request.url.path(), request.url.query()), ("/items/a%2Fb%3Fc%26d", Some("a=1&q=a%2Fb%3Fc%26d")));
    assert_eq!(request.headers["authorization"], "Bearer hush");
    assert_eq!(request.body_json::<Value>().unwrap(), json!({ "name": "a/b?c&d" }));
    assert!(output["statusCode"] == 200 && !output.to_string().contains("hush"), "{output}");
}

#[tokio::test]
async fn a_redirect_is_followed_only_on_request_and_without_credentials_to_another_origin() {
    let other = serving([("/there", reply(200, b"arrived", "text/plain"))]).await;
    let away = ResponseTemplate::new(307).insert_header("location", format!("{}/there", other.uri()));
    let server =
        serving([("/away", away), ("/round", ResponseTemplate::new(302).insert_header("location", "/round"))]).await;
    let get = |route, redirect| {
        let endpoint = format!(
            "{{ uri: '{}{route}', authentication: {{ basic: {{ username: a, password: b }} }} }}",
            server.uri()
        );
        call(&format!("method: get, endpoint: {endpoint}, redirect: {redirect}, headers: {{ X-Pass: c }}"), "")
    };
    let endless = get("/round", true);
    assert_eq!((&endless["status"], server.received_requests().await.unwrap().len()), (&json!(500), 11));
    assert!(endless["detail"].as_str().unwrap().ends_with("over 10 redirects"), "{endless}");
    assert_eq!((get("/away", false)["status"].take(), get("/away", true)), (json!(307), json!("arrived")));
    assert!(!other.received_requests().await.unwrap()[0].headers.contains_key("x-pass"));
    assert!(!other.received_requests().await.unwrap()[0].headers.contains_key("authorization"));
}

#[tokio::test]
async fn the_idempotency_key_is_the_same_on_a_retry_and_new_on_the_next_pass() {
    let server = MockServer::start().await;
    Mock::given(any()).respond_with(ResponseTemplate::new(503)).up_to_n_times(1).mount(&server).await;
    Mock::given(any()).respond_with(ResponseTemplate::new(200)).mount(&server).await;
    let sandbox = Sandbox::new();
    let post = format!("{{ call: http, with: {{ method: post, endpoint: '{}' }} }}", server.uri());
    let guarded =
        format!("{{ try: [ {{ post: {post} }} ], catch: {{ retry: {{ limit: {{ attempt: {{ count: 1 }} }} }} }} }}");
    sandbox.flow("twice", &format!("- each: {{ for: {{ in: '[1, 2]' }}, do: [ {{ guarded: {guarded} }} ] }}"));
    sandbox.run("run twice.yaml").ok();
    let keys: Vec<_> =
        server.received_requests().await.unwrap().iter().map(|it| it.headers["idempotency-key"].clone()).collect();
    assert!(keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[tokio::test]
async fn a_call_with_no_timeout_of_its_own_has_the_host_s() {
    let server = serving([("/slow", ResponseTemplate::new(200).set_delay(Duration::from_secs(20)))]).await;
    let error = call(&format!("method: get, endpoint: '{}/slow'", server.uri()), "--set http.timeout=100ms");
    assert!(error["status"] == 408 && error["detail"].as_str().unwrap().contains("100ms"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_works_with_a_trusted_certificate_and_only_with_one() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    #[allow(deprecated)]
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let (acceptor, listener) = (
        tokio_rustls::TlsAcceptor::from(Arc::new(config)),
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let sandbox = Sandbox::new();
    sandbox.flow(
        "tls",
        &format!(
            "- it: {{ call: http, with: {{ method: get, endpoint: 'https://{}' }} }}",
            listener.local_addr().unwrap()
        ),
    );
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(mut stream) = acceptor.accept(socket).await else { continue };
            _ = stream.read(&mut [0; 4096]).await;
            _ = stream
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 6\r\n\r\nsealed")
                .await;
            _ = stream.shutdown().await;
        }
    });
    sandbox.run("run tls.yaml").fails(1, &["certificate"]);
    sandbox.write("trusted.pem", identity.cert.pem());
    assert_eq!(Ran::of(sandbox.command("run tls.yaml").env("SSL_CERT_FILE", "trusted.pem")).json(), json!("sealed"));
}

#[tokio::test]
async fn retry_after_lengthens_a_pause_up_to_max_delay() {
    let busy = |when: &str| ResponseTemplate::new(429).insert_header("retry-after", when);
    let server = serving([("/seconds", busy("600")), ("/date", busy("Fri, 01 Jan 2100 00:00:00 GMT"))]).await;
    let sandbox = Sandbox::new();
    let host = sandbox.serve("").await;
    let get = format!("{{ call: http, with: {{ method: get, endpoint: '{}/{{route}}' }} }}", server.uri());
    let catch = "catch: { retry: { delay: PT1S } }, metadata: { penstock: { maxDelay: 20m } }";
    host.deploy("busy", &format!("- t: {{ try: [ get: {get} ], {catch} }}")).await;
    for (route, seconds) in [("seconds", 600), ("date", 1200)] {
        let path = host.start(json!({ "flow": "test/busy", "input": { "route": route } })).await;
        let retry = || sandbox.show(path.rsplit('/').next().unwrap())["history"][1].clone();
        eventually(|| !retry().is_null());
        let [from, to] =
            ["finished_at", "retry_at"].map(|key| retry()[key].as_str().unwrap().parse::<jiff::Timestamp>());
        assert_eq!(to.unwrap().duration_since(from.unwrap()).as_secs(), seconds);
    }
}
