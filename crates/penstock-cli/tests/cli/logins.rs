//! OAuth2, OpenID Connect and digest authentication, against mocks on loopback.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wiremock::matchers::{body_string, header, path};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::support::*;

const CLIENT: &str = "grant: client_credentials, client: { id: shop, secret: 'a&b=c' }, scopes: [read, write]";

/// Gives the tokens `t1`, `t2` and so on. `/api` answers with the token that it was sent.
async fn authority(expires_in: Value) -> MockServer {
    let (server, given) = (MockServer::start().await, AtomicUsize::new(1));
    let token = move |_: &Request| {
        let token = format!("t{}", given.fetch_add(1, Ordering::Relaxed));
        ResponseTemplate::new(200).set_body_json(json!({ "access_token": token, "expires_in": expires_in }))
    };
    let form = body_string("grant_type=client_credentials&client_id=shop&client_secret=a%26b%3Dc&scope=read+write");
    Mock::given(path("/realm/oauth2/token")).and(form).respond_with(token).mount(&server).await;
    let api = |request: &Request| {
        ResponseTemplate::new(200).set_body_string(request.headers["authorization"].to_str().unwrap())
    };
    Mock::given(path("/api")).respond_with(api).mount(&server).await;
    server
}

fn get(uri: &str, policy: &str) -> String {
    format!(
        "{{ call: http, with: {{ method: get, redirect: true, endpoint: {{ uri: '{uri}', authentication: {policy} }} }} }}"
    )
}

/// Makes a call so many times, so many at once.
fn calls(server: &MockServer, scheme: &str, count: usize, concurrency: usize) -> Ran {
    let get = get(
        &format!("{}/api", server.uri()),
        &format!("{{ {scheme}: {{ authority: '{}/realm', {CLIENT} }} }}", server.uri()),
    );
    let each = format!("for: {{ in: '[range({count})]' }}, metadata: {{ penstock: {{ concurrency: {concurrency} }} }}");
    let sandbox = Sandbox::new();
    sandbox.flow("calls", &format!("- each: {{ {each}, do: [ get: {get} ], output: {{ as: unique }} }}"));
    sandbox.run("run calls.yaml --json")
}

async fn refuse(server: &MockServer, route: &str, reply: ResponseTemplate) {
    Mock::given(path(route)).respond_with(reply).with_priority(1).mount(server).await;
}

#[tokio::test]
async fn many_calls_share_one_token_until_it_is_about_to_expire() {
    assert_eq!(calls(&authority(json!(3600)).await, "oauth2", 40, 20).json(), json!(["Bearer t1"]));
    assert_eq!(calls(&authority(json!(null)).await, "oauth2", 2, 1).json(), json!(["Bearer t1"]));
    assert_eq!(calls(&authority(json!("0")).await, "oauth2", 2, 1).json(), json!(["Bearer t1", "Bearer t2"]));
}

#[tokio::test]
async fn a_token_that_is_refused_is_replaced_once_for_all_who_had_it() {
    let server = authority(json!(3600)).await;
    Mock::given(header("authorization", "Bearer t1"))
        .respond_with(ResponseTemplate::new(401))
        .with_priority(1)
        .mount(&server)
        .await;
    assert_eq!(calls(&server, "oauth2", 10, 10).json(), json!(["Bearer t2"]));
    let server = authority(json!(3600)).await;
    refuse(&server, "/api", ResponseTemplate::new(401)).await;
    assert_eq!(calls(&server, "oauth2", 1, 1).error()["status"], 401);
    assert_eq!(server.received_requests().await.unwrap().len(), 4);
}

#[tokio::test]
async fn openid_connect_finds_its_token_endpoint() {
    let server = authority(json!(3600)).await;
    calls(&server, "oidc", 1, 1).fails(1, &["cannot get the OpenID configuration", "404"]);
    let configuration = json!({ "token_endpoint": format!("{}/realm/oauth2/token", server.uri()) });
    refuse(&server, "/realm/.well-known/openid-configuration", ResponseTemplate::new(200).set_body_json(configuration))
        .await;
    assert_eq!(calls(&server, "oidc", 3, 3).json(), json!(["Bearer t1"]));
}

#[tokio::test]
async fn an_authority_that_gives_no_token_is_told_from_one_that_is_down() {
    let described = r#"{"error": "invalid_client", "error_description": "a\u0026b=c is \"wrong\"", "trace_id": 7}"#;
    for (status, body, kind, expected, detail) in [
        (400, "invalid_client a%26b%3Dc", "authentication", 401, "cannot get a token: status 400: invalid_client ***"),
        (200, "<html>", "authentication", 401, "the authority's reply is not JSON with `access_token`"),
        (401, described, "authentication", 401, "cannot get a token: status 401: invalid_client: *** is \"wrong\""),
        (200, described, "authentication", 401, "cannot get a token: invalid_client: *** is \"wrong\""),
        (503, "later", "communication", 500, "cannot get a token: status 503: later"),
        (
            404,
            "",
            "communication",
            500,
            "cannot get a token from the path /realm/oauth2/token (see `endpoints.token`): status 404",
        ),
    ] {
        let server = MockServer::start().await;
        refuse(&server, "/realm/oauth2/token", ResponseTemplate::new(status).set_body_string(body)).await;
        let error = calls(&server, "oauth2", 1, 1).error();
        assert!(error["type"].as_str().unwrap().ends_with(kind), "{error}");
        assert_eq!((&error["status"], &error["detail"]), (&json!(expected), &json!(detail)));
    }
}

/// One call under `scheme`, whose fields are `CLIENT` and these.
fn call_with(server: &MockServer, scheme: &str, fields: &str) -> Ran {
    let policy = format!("{{ {scheme}: {{ {}, {CLIENT} }} }}", fields.replace("HOST", &server.uri()));
    let sandbox = Sandbox::new();
    sandbox.flow("it", &format!("- it: {}", get(&format!("{}/api", server.uri()), &policy)));
    sandbox.run(r#"run it.yaml --json --input '{"realm": "realm"}'"#)
}

async fn discoverable_authority() -> MockServer {
    let server = authority(json!(3600)).await;
    let configuration =
        json!({ "issuer": "https://id.test", "token_endpoint": format!("{}/realm/oauth2/token", server.uri()) });
    let reply = ResponseTemplate::new(200).set_body_json(configuration);
    refuse(&server, "/realm/.well-known/openid-configuration", reply).await;
    server
}

#[tokio::test]
async fn an_authority_may_be_an_issuer_its_configuration_or_its_token_endpoint() {
    for (scheme, authority, first_asked) in [
        ("oidc", "/realm/", "/realm/.well-known/openid-configuration"),
        ("oidc", "/realm?p=b2c", "/realm/.well-known/openid-configuration?p=b2c"),
        ("oidc", "/realm/.well-known/openid-configuration", "/realm/.well-known/openid-configuration"),
        ("oauth2", "/realm/.well-known/openid-configuration", "/realm/.well-known/openid-configuration"),
        ("oidc", "/realm/oauth2/token", "/realm/oauth2/token"),
    ] {
        let server = discoverable_authority().await;
        assert_eq!(call_with(&server, scheme, &format!("authority: 'HOST{authority}'")).json(), "Bearer t1");
        let first = server.received_requests().await.unwrap().remove(0);
        assert!(first.url.as_str().ends_with(first_asked), "{}", first.url);
    }
}

#[tokio::test]
async fn a_token_from_an_issuer_that_is_not_listed_is_never_sent() {
    let server = authority(json!(3600)).await;
    // Its claims are {"iss":"https://id.test/realm"}.
    let token = "e30.eyJpc3MiOiJodHRwczovL2lkLnRlc3QvcmVhbG0ifQ.c2ln";
    let reply = ResponseTemplate::new(200).set_body_json(json!({ "access_token": token }));
    refuse(&server, "/realm/oauth2/token", reply).await;
    let call = |issuers: &str| call_with(&server, "oauth2", &format!("authority: 'HOST/realm', issuers: {issuers}"));
    for others in ["['https://id.test']", "['HOST/realm']", r#"'${ ["other"] }'"#] {
        let error = call(others).error();
        assert_eq!(error["detail"], "the token is from `https://id.test/realm`, which is not among `issuers`");
        assert_eq!(error["status"], 401);
    }
    call("'${ .missing }'").fails(1, &["`issuers` must be a list of text"]);
    assert!(server.received_requests().await.unwrap().iter().all(|it| it.url.path() != "/api"));
    for listed in ["[other, 'https://id.test/{realm}']", r#"'${ ["https://id.test/realm"] }'"#, "[]"] {
        assert_eq!(call(listed).json(), format!("Bearer {token}"));
    }
}

#[tokio::test]
async fn an_opaque_token_has_the_issuer_of_its_authority() {
    let server = discoverable_authority().await;
    let call =
        |scheme, issuer: &str| call_with(&server, scheme, &format!("authority: 'HOST/realm', issuers: ['{issuer}']"));
    call("oidc", "https://id.test").ok();
    call("oidc", "HOST/realm").fails(1, &["is from `https://id.test`"]);
    call("oauth2", "HOST/realm").ok();
    call("oauth2", "HOST/rea").fails(1, &["names no issuer"]);
}

#[tokio::test]
async fn a_client_secret_that_went_in_a_header_is_hidden_in_a_refusal() {
    let (server, sandbox) = (MockServer::start().await, Sandbox::new());
    refuse(&server, "/oauth2/token", ResponseTemplate::new(401).set_body_string("not a&b=c")).await;
    let client = "client: { id: shop, secret: 'a&b=c', authentication: client_secret_basic }";
    let policy = format!("{{ oauth2: {{ authority: '{}', grant: client_credentials, {client} }} }}", server.uri());
    sandbox.flow("it", &format!("- it: {}", get(&server.uri(), &policy)));
    assert_eq!(sandbox.run("run it.yaml --json").error()["detail"], "cannot get a token: status 401: not ***");
}

/// Checks an answer as RFC 7616 says, for the user `ada` and the password `lovelace`.
fn guarded(request: &Request) -> ResponseTemplate {
    let hash = |text: String| String::from_iter(Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")));
    let answer = request.headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Digest "));
    let fields = answer.unwrap_or_default().split(", ").filter_map(|field| field.split_once('='));
    let fields: HashMap<_, _> = fields.map(|(name, value)| (name, value.trim_matches('"'))).collect();
    let (user, target) = (hash("ada:shop:lovelace".into()), hash("GET:/guarded?a=1".into()));
    if answer.is_some()
        && fields["response"] == hash(format!("{user}:n1:{}:{}:auth:{target}", fields["nc"], fields["cnonce"]))
    {
        return ResponseTemplate::new(200).set_body_string("welcome");
    }
    let challenge = r#"Basic realm="shop", Digest realm="shop", nonce="n1", qop="auth", algorithm=sha-256"#;
    ResponseTemplate::new(401).insert_header("www-authenticate", challenge)
}

#[tokio::test]
async fn a_digest_challenge_is_answered_once_and_only_at_the_origin_that_was_named() {
    let (server, other) = (MockServer::start().await, MockServer::start().await);
    Mock::given(path("/guarded")).respond_with(guarded).mount(&server).await;
    let moved = || ResponseTemplate::new(302).insert_header("location", format!("{}/guarded?a=1", server.uri()));
    refuse(&server, "/moved", moved()).await;
    refuse(&other, "/moved", moved()).await;
    let call = |uri: String, password: &str| {
        let (sandbox, policy) = (Sandbox::new(), format!("{{ digest: {{ username: ada, password: {password} }} }}"));
        sandbox.flow("digest", &format!("- it: {}", get(&uri, &policy)));
        sandbox.run("run digest.yaml --json")
    };
    assert_eq!(call(format!("{}/guarded?a=1", server.uri()), "wrong").error()["status"], 401);
    assert_eq!(server.received_requests().await.unwrap().len(), 2);
    assert_eq!(call(format!("{}/moved", server.uri()), "lovelace").json(), "welcome");
    assert_eq!(call(format!("{}/moved", other.uri()), "lovelace").error()["status"], 401);
}
