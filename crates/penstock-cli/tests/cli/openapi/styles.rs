//! How parameters are written in paths, queries, headers and cookies.

use serde_json::{Value, json};

use super::recorder::Service;

/// Its operation `it` has one parameter, `color`, with these fields.
async fn service(version: &str, place: &str, mut parameter: Value) -> Service {
    (parameter["name"], parameter["in"]) = (json!("color"), json!(place));
    let path = if place == "path" { "/{color}" } else { "/" };
    let key = if version == "2.0" { "swagger" } else { "openapi" };
    let paths = json!({ path: { "get": { "operationId": "it", "parameters": [parameter] } } });
    Service::of(&json!({ key: version, "paths": paths }).to_string()).await
}

async fn written(service: &Service, place: &str, value: &str) -> String {
    let sent = service.call("it", &format!("color: {value}")).await;
    match place {
        "header" => sent.header("color"),
        "cookie" => sent.header("cookie"),
        _ => sent.target().trim_start_matches(['/', '?']).to_owned(),
    }
}

/// The values and the results are those of the specification's table of styles.
#[tokio::test]
async fn each_style_writes_text_lists_and_maps_as_the_specification_does() {
    let values = ["blue", "[blue, black]", "{ R: 100, G: 200 }"];
    for (place, style, explode, expected) in [
        ("path", "matrix", false, [";color=blue", ";color=blue,black", ";color=R,100,G,200"]),
        ("path", "matrix", true, [";color=blue", ";color=blue;color=black", ";R=100;G=200"]),
        ("path", "label", false, [".blue", ".blue,black", ".R,100,G,200"]),
        ("path", "label", true, [".blue", ".blue.black", ".R=100.G=200"]),
        ("path", "simple", false, ["blue", "blue,black", "R,100,G,200"]),
        ("path", "simple", true, ["blue", "blue,black", "R=100,G=200"]),
        ("header", "simple", false, ["blue", "blue,black", "R,100,G,200"]),
        ("header", "simple", true, ["blue", "blue,black", "R=100,G=200"]),
        ("query", "form", false, ["color=blue", "color=blue,black", "color=R,100,G,200"]),
        ("query", "form", true, ["color=blue", "color=blue&color=black", "R=100&G=200"]),
        ("query", "spaceDelimited", false, ["color=blue", "color=blue%20black", "color=R%20100%20G%20200"]),
        ("query", "pipeDelimited", false, ["color=blue", "color=blue%7Cblack", "color=R%7C100%7CG%7C200"]),
        ("cookie", "form", false, ["color=blue", "color=blue,black", "color=R,100,G,200"]),
        ("cookie", "cookie", true, ["color=blue", "color=blue; color=black", "R=100; G=200"]),
    ] {
        let service = service("3.2.0", place, json!({ "style": style, "explode": explode })).await;
        for (value, expected) in values.into_iter().zip(expected) {
            assert_eq!(written(&service, place, value).await, expected, "{style} in {place}");
        }
    }
}

#[tokio::test]
async fn a_value_stays_text_wherever_it_goes() {
    let (reserved, json) = (json!({ "allowReserved": true }), json!({ "content": { "application/json": {} } }));
    for (place, parameter, value, expected) in [
        ("query", json!({ "explode": false }), "['a,b', 'c d', null]", "color=a%2Cb,c%20d"),
        ("query", json!({ "explode": false }), "[]", ""),
        ("query", json!({}), "''", "color="),
        ("query", json!({}), "'a/b:c&d=é+'", "color=a%2Fb%3Ac%26d%3D%C3%A9%2B"),
        ("query", reserved.clone(), "'a/b:c?d=e,f@%2F'", "color=a/b:c?d=e,f@%2F"),
        ("query", reserved, "'5% a&b#c+[é]%'", "color=5%25%20a%26b%23c%2B%5B%C3%A9%5D%25"),
        ("query", json!({ "style": "deepObject" }), "{ a: { b: [1] } }", "color%5Ba%5D%5Bb%5D%5B0%5D=1"),
        ("query", json.clone(), "{ a: 1 }", "color=%7B%22a%22%3A1%7D"),
        ("query", json!({ "content": { "text/plain": {} } }), "a", "color=a"),
        ("path", json!({ "style": "matrix" }), "'a;b/c'", ";color=a%3Bb%2Fc"),
        ("path", json!({ "style": "matrix" }), "''", ";color"),
        ("header", json!({}), r#"'W/"a b", 50%'"#, r#"W/"a b", 50%"#),
        ("header", json, "{ a: [1, 2] }", r#"{"a":[1,2]}"#),
        ("cookie", json!({ "style": "cookie" }), "'a/b=; c=d'", "color=a/b=%3B%20c=d"),
    ] {
        assert_eq!(written(&service("3.2.0", place, parameter).await, place, value).await, expected);
    }
    service("3.1.0", "path", json!({ "style": "label" })).await.refuses("it", "color: .", "in its path").await;
    service("3.1.0", "header", json!({})).await.refuses("it", r#"color: "a\r\nb: c""#, "not allowed").await;
    service("3.1.0", "query", json!({ "style": "label" })).await.refuses("it", "color: a", "not supported").await;
    service("3.2.0", "querystring", json!({})).await.refuses("it", "color: a", "not supported").await;
}

#[tokio::test]
async fn each_collection_format_has_its_delimiter() {
    for (place, format, expected) in [
        ("query", json!(null), "color=a,b"),
        ("query", json!("ssv"), "color=a%20b"),
        ("query", json!("tsv"), "color=a%09b"),
        ("query", json!("pipes"), "color=a%7Cb"),
        ("query", json!("multi"), "color=a&color=b"),
        ("path", json!("csv"), "a,b"),
        ("path", json!("pipes"), "a%7Cb"),
        ("header", json!("ssv"), "a b"),
    ] {
        let service = service("2.0", place, json!({ "collectionFormat": format })).await;
        assert_eq!(written(&service, place, "[a, b]").await, expected);
    }
}

const HEADERS: &str = "
openapi: 3.0.3
paths:
  /notes:
    parameters: [{ name: x-version, in: header, required: true }]
    post:
      operationId: add
      parameters:
        - { name: X-Version, in: header }
        - { name: Title, in: header }
        - { name: Accept, in: header, required: true }
        - { name: content-type, in: header, required: true }
        - { name: Authorization, in: header, required: true }
        - { name: Idempotency-Key, in: header, required: true }
      requestBody: { content: { application/json: { schema: { properties: { title: {}, accept: {} } } } } }
      responses: { 201: { content: { text/html: {}, application/vnd.notes+json: {} } } }
";

#[tokio::test]
async fn headers_that_the_host_sets_are_not_required_and_may_be_given() {
    let service = Service::of(HEADERS).await;
    service.run("add", "n: 1", "authentication: { bearer: { token: t } }").ok();
    let sent = service.last().await;
    let standard = ["accept", "content-type", "authorization"];
    assert_eq!(
        standard.map(|it| sent.header(it)),
        ["application/vnd.notes+json, */*;q=0.5", "application/json", "Bearer t"]
    );
    assert!(!sent.header("idempotency-key").is_empty());
    let given = "n: 1, Accept: text/html, Content-Type: a/b+json, Authorization: Token t, idempotency-key: k";
    let sent = service.call("add", given).await;
    assert_eq!(standard.map(|it| sent.header(it)), ["text/html", "a/b+json", "Token t"]);
    assert_eq!([sent.header("idempotency-key"), sent.body()], ["k", r#"a/b+json {"n":1}"#]);
}

#[tokio::test]
async fn a_header_is_named_in_any_case_unless_the_body_has_that_field() {
    let sent = Service::of(HEADERS).await.call("add", "X-VERSION: 2, Title: a, title: b, accept: true").await;
    assert_eq!([sent.header("x-version"), sent.header("title")], ["2", "a"]);
    assert_eq!(sent.body(), r#"application/json {"title":"b","accept":true}"#);
}
