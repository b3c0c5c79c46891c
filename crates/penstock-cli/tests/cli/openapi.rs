//! `call: openapi`, against mocks on loopback.

mod bodies;
mod keys_and_servers;
mod recorder;
mod services;
mod styles;

use serde_json::{Value, json};
use wiremock::matchers::{any, path};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::support::*;

const OPENAPI: &str = "
openapi: 3.1.0
servers: [{ url: '../{stage}/', variables: { stage: { default: live } } }]
paths:
  /orders/{id}:
    parameters: [$ref: '#/components/parameters/an~1id', { name: tags, in: query, required: true }]
    get:
      operationId: getOrder
      responses: { 200: { description: fine } }
      parameters:
        - { name: tags, in: query }
        - { name: sizes, in: query, explode: false }
        - { name: range, in: query, style: deepObject }
        - { name: X-Note, in: header }
        - { name: session, in: cookie }
    put: { operationId: putOrder, parameters: [{ name: tags, in: query }], requestBody: { $ref: '#/components/requestBodies/order' } }
  /users/{id}:
    put:
      operationId: putUser
      parameters: [$ref: '#/components/parameters/an~1id']
      requestBody: { content: { application/json: { schema: { required: [id], properties: { id: {}, name: {} } } } } }
  /login: { post: { operationId: login, requestBody: { content: { application/x-www-form-urlencoded: {} } } } }
  /upload: { post: { operationId: upload, requestBody: { content: { application/xml: {} } } } }
  /far: { get: { operationId: far, parameters: [$ref: 'other.yaml#/a'] } }
  /round: { get: { operationId: round, parameters: [$ref: '#/paths/~1round/get/parameters/0'] } }
components:
  parameters: { an/id: { name: id, in: path, required: true } }
  requestBodies: { order: { required: true, content: { application/xml: {}, application/json: {} } } }
";

fn swagger() -> Value {
    let post = |id, parameters| json!({ "post": { "operationId": id, "parameters": parameters } });
    let lists = json!([{ "name": "a", "in": "query" }, { "name": "b", "in": "query", "collectionFormat": "multi" }, { "$ref": "#/parameters/pet" }]);
    json!({
        "swagger": "2.0", "basePath": "/v2", "consumes": ["application/json"],
        "parameters": { "pet": { "name": "pet", "in": "body" } },
        "paths": { "/pet": post("addPet", lists), "/name": post("rename", json!([{ "name": "name", "in": "formData" }])) },
    })
}

/// Any other path answers with one line about its request.
async fn service() -> MockServer {
    let server = MockServer::start().await;
    let line = |request: &Request| {
        let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        let target =
            request.url.path().to_owned() + &request.url.query().map(|it| format!("?{it}")).unwrap_or_default();
        let headers = ["authorization", "x-note", "cookie", "content-type"].into_iter().filter_map(header);
        let parts = [request.method.to_string(), target]
            .into_iter()
            .chain(headers)
            .chain(String::from_utf8(request.body.clone()));
        ResponseTemplate::new(200).set_body_string(Vec::from_iter(parts).join(" ").trim_end())
    };
    for (route, document) in [("/docs/api.yaml", OPENAPI.to_owned()), ("/swagger.json", swagger().to_string())] {
        Mock::given(path(route))
            .respond_with(ResponseTemplate::new(200).set_body_raw(document, "application/octet-stream"))
            .mount(&server)
            .await;
    }
    Mock::given(any()).respond_with(line).mount(&server).await;
    server
}

fn task(server: &MockServer, document: &str, with: &str) -> String {
    format!(
        "{{ call: openapi, with: {{ document: {{ endpoint: '{}/{document}' }}, operationId: {with} }} }}",
        server.uri()
    )
}

fn call(server: &MockServer, document: &str, with: &str) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.flow("call", &format!("- it: {}", task(server, document, with)));
    sandbox.run("run call.yaml")
}

#[tokio::test]
async fn parameters_and_bodies_go_where_the_document_says() {
    let server = service().await;
    let all = "id: a/é, tags: [x, y], sizes: [1, 2], range: { min: 1 }, X-Note: [p, q], session: 'a; b'";
    for (with, line) in [
        (
            &*format!("getOrder, parameters: {{ {all} }}, authentication: {{ bearer: {{ token: t }} }}"),
            "GET /live/orders/a%2F%C3%A9?tags=x&tags=y&sizes=1,2&range%5Bmin%5D=1 Bearer t p,q session=a%3B%20b",
        ),
        ("getOrder, parameters: { id: 7, tags: null }", "GET /live/orders/7"),
        ("putOrder, parameters: { id: 7, body: [1] }", "PUT /live/orders/7 application/json [1]"),
        ("putOrder, parameters: { id: 7, body: a }", r#"PUT /live/orders/7 application/json "a""#),
        ("putOrder, parameters: { id: 7, cents: 5 }", r#"PUT /live/orders/7 application/json {"cents":5}"#),
        (
            "putOrder, parameters: { id: 7, note: '${ .absent }', all: [] }",
            r#"PUT /live/orders/7 application/json {"all":[]}"#,
        ),
        ("putOrder, parameters: { id: 7, note: null }", "PUT /live/orders/7 application/json {}"),
        (
            "putOrder, parameters: { id: 7, body: { note: null } }",
            r#"PUT /live/orders/7 application/json {"note":null}"#,
        ),
        ("putUser, parameters: { id: 7, name: a }", r#"PUT /live/users/7 application/json {"id":7,"name":"a"}"#),
        ("login, parameters: { user: a b }", "POST /live/login application/x-www-form-urlencoded user=a+b"),
    ] {
        assert_eq!(call(&server, "docs/api.yaml", with).json(), line);
    }
    for (with, line) in [
        (
            "addPet, parameters: { a: [1, 2], b: [3, 4], pet: { n: 1 } }",
            r#"POST /v2/pet?a=1,2&b=3&b=4 application/json {"n":1}"#,
        ),
        ("rename, parameters: { name: é }", "POST /v2/name application/x-www-form-urlencoded name=%C3%A9"),
    ] {
        assert_eq!(call(&server, "swagger.json", with).json(), line);
    }
}

#[tokio::test]
async fn a_call_that_does_not_fit_its_document_names_the_cause_and_is_not_made() {
    let server = service().await;
    for (with, cause) in [
        ("getOrdre", "did you mean `getOrder`?"),
        ("getOrder", "needs the parameter `id`"),
        ("getOrder, parameters: { id: '..' }", "for `id` in its path"),
        ("getOrder, parameters: { id: 1, tag: a }", "no parameter `tag`; did you mean `tags`?"),
        ("putOrder, parameters: { id: 1 }", "needs a request body"),
        ("upload, parameters: { a: 1 }", "`application/xml`, which is not supported"),
        ("far", "`other.yaml#/a`), which is not supported"),
        ("round", "leads back to itself"),
    ] {
        call(&server, "docs/api.yaml", with).fails(1, &[cause]);
    }
    assert!(server.received_requests().await.unwrap().iter().all(|it| it.url.path() == "/docs/api.yaml"));
    call(&server, "page.html", "a").fails(1, &["has no key `openapi` or `swagger`"]);
}

#[tokio::test]
async fn many_calls_share_one_fetch_of_the_document() {
    let (server, sandbox) = (service().await, Sandbox::new());
    let get = task(&server, "docs/api.yaml", "getOrder, parameters: { id: '${ $item }' }");
    let each = "for: { in: '[range(12)]' }, metadata: { penstock: { concurrency: 6 } }";
    sandbox.flow("many", &format!("- each: {{ {each}, do: [ get: {get} ] }}"));
    assert_eq!(sandbox.run("run many.yaml").json()[11], "GET /live/orders/11");
    assert_eq!(server.received_requests().await.unwrap().len(), 13);
}
