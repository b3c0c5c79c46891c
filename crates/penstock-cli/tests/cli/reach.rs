//! `http.allow`, with two mocks on loopback of which it lists one. Link-local addresses are judged only by the unit
//! tests of the policy, which connect to nothing.

use serde_json::json;
use wiremock::matchers::{any, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::support::*;

async fn mock(reply: ResponseTemplate) -> MockServer {
    let server = MockServer::start().await;
    Mock::given(any()).respond_with(reply).with_priority(9).mount(&server).await;
    server
}

fn get(url: &str) -> String {
    format!("{{ call: http, with: {{ method: get, redirect: true, endpoint: {url} }} }}")
}

fn run(task: &str, allowed: &str, variables: &[(&str, &str)]) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.flow("it", &format!("- it: {task}"));
    Ran::of(sandbox.command(&format!("run it.yaml --json --set 'http.allow={allowed}'")).envs(variables.to_vec()))
}

#[track_caller]
fn assert_refused(ran: &Ran) {
    assert!(ran.error()["detail"].as_str().is_some_and(|it| it.contains("`http.allow` does not list")), "{ran:#?}");
}

#[tokio::test]
async fn no_kind_of_request_reaches_a_host_that_is_left_out() {
    let ok = || ResponseTemplate::new(200);
    let (listed, left_out) = (mock(ok().set_body_string("hi")).await, mock(ok()).await);
    let (inside, outside) = (listed.uri(), left_out.uri());
    let api = json!({ "openapi": "3.0.0", "servers": [{ "url": outside }], "paths": { "/": { "get": { "operationId": "it" } } } });
    let routes = [
        ("/away", ResponseTemplate::new(307).insert_header("location", &*outside)),
        ("/api.json", ok().set_body_json(api)),
        ("/.well-known/openid-configuration", ok().set_body_json(json!({ "token_endpoint": outside }))),
    ];
    for (route, reply) in routes {
        Mock::given(path(route)).respond_with(reply).mount(&listed).await;
    }
    let login = |scheme, authority: &str| {
        let policy =
            format!("{{ authority: '{authority}', grant: client_credentials, client: {{ id: a, secret: b }} }}");
        get(&format!("{{ uri: '{inside}', authentication: {{ {scheme}: {policy} }} }}"))
    };
    let openapi =
        |url: &str| format!("{{ call: openapi, with: {{ document: {{ endpoint: '{url}' }}, operationId: it }} }}");
    let tasks = [
        get(&format!("'{outside}'")),
        get(&format!("'{inside}/away'")),
        get(&format!("'{}'", outside.replace("127.0.0.1", "[::ffff:127.0.0.1]"))),
        login("oauth2", &outside),
        login("oidc", &inside),
        openapi(&outside),
        openapi(&format!("{inside}/api.json")),
        format!("{{ run: {{ script: {{ language: python, source: {{ endpoint: '{outside}' }} }} }} }}"),
    ];
    let allowed = listed.address().to_string();
    tasks.iter().for_each(|task| assert_refused(&run(task, &allowed, &[])));
    assert!(left_out.received_requests().await.unwrap().is_empty());
    assert_eq!(run(&get(&format!("'{inside}'")), &allowed, &[]).json(), "hi");
    assert_eq!(run(&tasks[1], "*", &[]).json(), json!(null));
}

#[tokio::test]
async fn a_name_is_judged_by_its_addresses_and_behind_a_proxy_by_itself() {
    let server = mock(ResponseTemplate::new(200).set_body_string("hi")).await;
    let task = get(&format!("'http://localhost:{}/'", server.address().port()));
    let refused = run(&task, "127.0.0.2", &[]);
    assert_refused(&refused);
    assert!(refused.error()["status"] == 403 && refused.out.contains("or its address"), "{refused:#?}");

    let proxy = mock(ResponseTemplate::new(200).set_body_string("by proxy")).await;
    let variables = [("HTTP_PROXY", &*format!("http://localhost:{}", proxy.address().port()))];
    assert_refused(&run(&task, "127.0.0.0/8", &variables));
    assert!(
        server.received_requests().await.unwrap().is_empty() && proxy.received_requests().await.unwrap().is_empty()
    );
    assert_eq!(run(&task, "localhost", &variables).json(), "by proxy");
    assert_eq!(run(&task, "127.0.0.0/8", &[]).json(), "hi");
}
