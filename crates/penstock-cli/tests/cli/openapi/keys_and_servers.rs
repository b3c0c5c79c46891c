//! `apiKey` security and server variables.

use wiremock::ResponseTemplate;

use super::recorder::Service;

const KEYS: &str = "
openapi: 3.0.3
security: [{ header: [] }]
paths:
  /inherits: { post: { operationId: inherits, requestBody: &body { content: { application/json: {} } } } }
  /all: { post: { operationId: all, security: [{ header: [], query: [], cookie: [] }], requestBody: *body } }
  /either: { get: { operationId: either, security: [{ query: [], cookie: [] }, { sameName: [] }] } }
  /declared: { get: { operationId: declared, security: [{ query: [] }], parameters: [{ name: key, in: query }] } }
  /far: { post: { operationId: far, security: [{ far: [] }], requestBody: *body } }
  /open:
    post:
      operationId: open
      security: []
      requestBody: { content: { application/json: { schema: { properties: { key: {} } } } } }
components:
  securitySchemes:
    header: { type: apiKey, in: header, name: Content-Pass }
    query: { type: apiKey, in: query, name: key }
    cookie: { $ref: '#/components/securitySchemes/session' }
    session: { type: apiKey, in: cookie, name: sid }
    far: { $ref: 'schemes.yaml#/key' }
    sameName: { type: apiKey, in: header, name: key }
";
const ALL: &str = "Content-Pass: first-k3y, key: 'second+k3y', sid: 'third/k3y=='";

#[tokio::test]
async fn a_key_goes_where_its_scheme_says_and_never_into_the_body() {
    let service = Service::of(KEYS).await;
    for body in ["n: 1", "body: { n: 1 }"] {
        let sent = service.call("all", &format!("{ALL}, {body}")).await;
        assert_eq!(
            [sent.header("content-pass"), sent.target(), sent.header("cookie"), sent.header("key"), sent.body()],
            ["first-k3y", "/all?key=second%2Bk3y", "sid=third/k3y==", "", r#"application/json {"n":1}"#]
        );
    }
    let sent = service.call("inherits", "content-pass: a, sid: null").await;
    assert_eq!([sent.header("content-pass"), sent.body()], ["a", ""]);
    let sent = service.call("open", "Content-Pass: a, key: b").await;
    assert_eq!(
        [sent.header("content-pass"), sent.target(), sent.body()],
        ["a", "/open", r#"application/json {"key":"b"}"#]
    );
    assert_eq!(service.call("declared", "key: a").await.target(), "/declared?key=a");
    service.refuses("inherits", "header: a", "did you mean `Content-Pass`?").await;
    service.refuses("far", "X-Key: a", "`schemes.yaml#/key`), which is not supported").await;

    let swagger = "{ swagger: '2.0', securityDefinitions: { it: { type: apiKey, in: query, name: key } },
        paths: { /a: { get: { operationId: a, security: [it: []] } } } }";
    assert_eq!(Service::of(swagger).await.call("a", "key: b").await.target(), "/a?key=b");
}

#[tokio::test]
async fn a_key_that_two_schemes_name_follows_the_requirement_that_is_met() {
    let service = Service::of(KEYS).await;
    for (given, expected) in [("key: a", ["/either", "a"]), ("key: a, sid: b", ["/either?key=a", ""])] {
        let sent = service.call("either", given).await;
        assert_eq!([sent.target(), sent.header("key")], expected);
    }
}

#[tokio::test]
async fn a_key_is_in_no_output_and_no_error() {
    let service = Service::of(KEYS).await;
    let output = service.run("all", ALL, "output: response").json().to_string();
    assert!(output.contains("/all") && !output.contains("k3y"), "{output}");
    let echo = "first-k3y, /all?key=second%2Bk3y, third/k3y==";
    service.answer("/all", ResponseTemplate::new(403).set_body_string(echo)).await;
    assert_eq!(service.run("all", ALL, "").error()["detail"], "***, /all?key=***, ***");
}

#[tokio::test]
async fn keys_do_not_follow_a_redirect_to_another_origin() {
    let (service, other) = (Service::of(KEYS).await, Service::of("").await);
    let moved = |to: String| ResponseTemplate::new(307).insert_header("location", to + "?key=second%2Bk3y&page=2");
    service.answer("/all", moved("/near".to_owned())).await;
    service.answer("/near", moved(format!("{}/far", other.server.uri()))).await;
    service.run("all", ALL, "redirect: true").ok();
    let (near, far) = (service.last().await, other.last().await);
    assert_eq!([near.target(), near.header("content-pass")], ["/near?key=second%2Bk3y&page=2", "first-k3y"]);
    assert_eq!([far.target(), far.header("content-pass"), far.header("cookie")], ["/far?page=2", "", ""]);
}

const SERVERS: &str = "
openapi: 3.1.0
servers:
  - url: 'http://HOST{base}/{stage}/{tenant}'
    variables: { base: { default: /api }, stage: { default: live, enum: [live, test] }, tenant: { default: demo } }
  - { url: '{origin}/own', variables: { origin: { default: '' } } }
  - { url: 'http://{host}/named', variables: { host: { default: 'HOST' } } }
  - { url: 'http://HOST{prefix}', variables: { prefix: { default: '' } } }
paths:
  /a: { post: { operationId: a, requestBody: { content: { application/json: {} } } } }
  /b: { post: { operationId: b, requestBody: { content: { application/json: { schema: { properties: { tenant: {} } } } } } } }
";

#[tokio::test]
async fn a_server_variable_is_a_parameter_and_no_field_of_the_body() {
    let (service, other) = (Service::of(SERVERS).await, Service::of("").await);
    for (operation, given, target, body) in [
        ("a", "n: 1, stage: null", "/api/live/demo/a", r#"{"n":1}"#),
        ("a", "n: 1, base: /api/v2, stage: test, tenant: 7", "/api/v2/test/7/a", r#"{"n":1}"#),
        ("a", "body: [], tenant: 'a/b?c#{stage}'", "/api/live/a%2Fb%3Fc%23%7Bstage%7D/a", "[]"),
        ("a", "n: 1, prefix: /eu/v2", "/eu/v2/a", r#"{"n":1}"#),
        ("b", "tenant: x", "/api/live/demo/b", r#"{"tenant":"x"}"#),
        ("b", "tenant: x, body: {}", "/api/live/x/b", "{}"),
    ] {
        let sent = service.call(operation, given).await;
        assert_eq!([sent.target(), sent.body()], [target, &format!("application/json {body}")]);
    }
    service.run("a", &format!("origin: '{}'", other.server.uri()), "").ok();
    assert_eq!(other.last().await.target(), "/own/a");
    service.run("a", &format!("host: '{}'", other.server.address()), "").ok();
    assert_eq!(other.last().await.target(), "/named/a");
}

#[tokio::test]
async fn a_server_variable_cannot_leave_its_part_of_the_url() {
    let service = Service::of(SERVERS).await;
    service.refuses("a", "Tenant: eu", "did you mean `tenant`?").await;
    service.refuses("a", "stage: dev", "expected one of: live, test").await;
    for given in ["tenant: '..'", "tenant: ''", "tenant: [a]", "base: '0'", "base: /a/../b", "base: //a", "prefix: 0"] {
        service.refuses("a", given, "for the server variable").await;
    }
    let host = service.server.address();
    for given in [format!("host: 'user@{host}'"), format!("host: '{host}/other'")] {
        service.refuses("a", &given, "cannot be called on the server").await;
    }
    service.refuses("a", "stage: test, origin: a", "no one server").await;
}
