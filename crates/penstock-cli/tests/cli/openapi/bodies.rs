//! The choice of a media type, and forms, multipart and binary bodies.

use super::recorder::Service;

/// Its operation `it` takes these media types.
async fn taking(content: &str) -> Service {
    let operation = format!("{{ operationId: it, requestBody: {{ content: {{ {content} }} }} }}");
    Service::of(&format!("{{ openapi: 3.1.0, paths: {{ /: {{ post: {operation} }} }} }}")).await
}

#[tokio::test]
async fn the_media_type_is_chosen_to_suit_the_body() {
    let (form, patch) = ("application/x-www-form-urlencoded", "application/json-patch+json");
    for (offered, given, expected) in [
        (&[patch, "text/json", "application/json"][..], "a: 1", r#"application/json {"a":1}"#),
        (&[patch, "application/json"], "body: [1]", "application/json [1]"),
        (
            &["application/json", patch],
            "body: [{ op: remove, path: /a }]",
            &format!(r#"{patch} [{{"op":"remove","path":"/a"}}]"#),
        ),
        (&["application/x-ndjson", "application/vnd.a+json"], "a: 1", r#"application/vnd.a+json {"a":1}"#),
        (&["application/x-ndjson"], "body: '{}'", "application/x-ndjson {}"),
        (&["multipart/form-data", "application/xml", form], "a: 1", &format!("{form} a=1")),
        (&["application/json", "application/xml"], "body: <a/>", "application/xml <a/>"),
        (&["application/json", "text/csv"], "body: 'a,b'", "text/csv a,b"),
        (&["application/json", "image/png"], "body: /w==", r"image/png \xff"),
        (&["application/yaml"], "a: 1", r#"application/yaml {"a":1}"#),
        (&["*/*"], "a: 1", r#"application/json {"a":1}"#),
        (&["text/*"], "body: a", "text/plain a"),
        (&["image/*"], "body: /w==, Content-Type: image/gif", r"image/gif \xff"),
        (&["application/json", form], &format!("a: 1, content-type: {form}"), &format!("{form} a=1")),
    ] {
        let content = Vec::from_iter(offered.iter().map(|it| format!("'{it}': {{}}"))).join(", ");
        assert_eq!(taking(&content).await.call("it", given).await.body(), expected);
    }
    taking("image/*: {}").await.refuses("it", "body: /w==", "say which in the parameter `Content-Type`").await;
    taking("image/png: {}").await.refuses("it", "body: a b", "must be base64").await;
    taking("application/json: {}").await.refuses("it", "a: 1, Content-Type: text/xml", "not supported").await;
}

#[tokio::test]
async fn the_schema_says_what_a_string_stands_for() {
    for (content, given, expected) in [
        ("text/plain: {}, application/json: { schema: { type: string } }", "body: a", r#"application/json "a""#),
        ("application/json: { schema: { type: object } }", "body: '{}'", "application/json {}"),
        ("'*/*': { schema: { type: string, format: binary } }", "body: /w==", r"application/octet-stream \xff"),
        ("image/png: { schema: { type: string, contentEncoding: base64 } }", "body: /w==", "image/png /w=="),
        (
            "application/json: { schema: { allOf: [properties: { body: {} }] } }",
            "body: a, n: 1",
            r#"application/json {"body":"a","n":1}"#,
        ),
    ] {
        assert_eq!(taking(content).await.call("it", given).await.body(), expected);
    }
}

#[tokio::test]
async fn the_fields_of_a_form_follow_their_encoding() {
    let encoding = "deep: { style: deepObject }, flat: { explode: false }, spread: { style: form },
        piped: { style: pipeDelimited }, url: { allowReserved: true }, json: { contentType: application/json }";
    let service = taking(&format!("application/x-www-form-urlencoded: {{ encoding: {{ {encoding} }} }}")).await;
    for (given, expected) in [
        ("plain: [a b, c+d], none: null", "plain=a+b&plain=c%2Bd"),
        ("plain: { a: 1 }", "plain=%7B%22a%22%3A1%7D"),
        ("deep: { a: 1 }", "deep%5Ba%5D=1"),
        ("flat: [a, 'b,c']", "flat=a,b%2Cc"),
        ("spread: { a: 1, b: 2 }", "a=1&b=2"),
        ("piped: [a, b]", "piped=a%7Cb"),
        ("url: 'a:/b&c'", "url=a:/b%26c"),
        ("json: a", "json=%22a%22"),
    ] {
        assert_eq!(service.call("it", given).await.body(), format!("application/x-www-form-urlencoded {expected}"));
    }
}

const UPLOAD: &str = "application/json: {}, multipart/form-data: {
    schema: { properties: {
        photo: { type: string, format: binary }, scans: { type: array, items: {} }, note: { type: string },
        signature: { type: string, contentEncoding: base64 },
        embedded: { type: string, contentMediaType: application/json } } },
    encoding: {
        photo: { contentType: 'image/*, image/png' }, page: { contentType: text/html }, tags: { explode: false },
        signed: { headers: { X-Signature: { required: true } } } } }";

#[tokio::test]
async fn the_parts_of_a_multipart_body_follow_their_schema_and_encoding() {
    let service = taking(UPLOAD).await;
    let given = "photo: /w==, scans: [/g==, { filename: b.txt, content: b, contentType: text/plain }], note: /w==,
        signature: /w==, page: <p>, tags: [a b, c], meta: { a: 1 }, ids: [1, 2], embedded: '[]', none: null";
    let expected = [
        r#""photo"; filename="photo" image/png \xff"#,
        r#""scans"; filename="scans" application/octet-stream \xfe"#,
        r#""scans"; filename="b.txt" text/plain b"#,
        r#""note" /w=="#,
        r#""signature" /w=="#,
        r#""page" text/html <p>"#,
        r#""tags" a b,c"#,
        r#""meta" application/json {"a":1}"#,
        r#""ids" 1"#,
        r#""ids" 2"#,
        r#""embedded" []"#,
    ];
    assert_eq!(service.call("it", given).await.parts(), expected);
    assert_eq!(service.call("it", "note: a").await.body(), r#"application/json {"note":"a"}"#);
    assert_eq!(service.call("it", "body: {}, Content-Type: multipart/form-data").await.parts(), [""; 0]);
    service.refuses("it", "photo: /w==, signed: a", "`X-Signature` on the part `signed`, which is not supported").await;
    service.refuses("it", "photo: /w==, page: { a: 1 }", "`text/html`, which is not supported").await;
}

#[tokio::test]
async fn the_same_parts_always_make_the_same_bytes_and_cannot_hold_their_boundary() {
    let service = taking(UPLOAD).await;
    let first = service.call("it", "photo: /w==").await;
    assert_eq!(first.body(), service.call("it", "photo: /w==").await.body());
    let boundary = first.header("content-type").replace("multipart/form-data; boundary=", "--");
    assert_eq!(service.call("it", &format!("photo: /w==, note: '{boundary}'")).await.parts().len(), 2);
}

#[tokio::test]
async fn a_swagger_form_goes_as_multipart_when_it_has_a_file() {
    let document = "
swagger: '2.0'
consumes: [application/json]
paths:
  /:
    post:
      operationId: it
      parameters:
        - { name: tags, in: formData, type: array, required: true }
        - { name: ids, in: formData, type: array, collectionFormat: multi }
        - { name: photo, in: formData, type: file }
";
    let service = Service::of(document).await;
    let form = service.call("it", "tags: [a, b], ids: [1, 2]").await;
    assert_eq!(form.body(), "application/x-www-form-urlencoded tags=a,b&ids=1&ids=2");
    let parts = service.call("it", "tags: [a, b], photo: /w==").await.parts();
    assert_eq!(parts, [r#""tags" a,b"#, r#""photo"; filename="photo" application/octet-stream \xff"#]);
    service.refuses("it", "ids: [1]", "needs the parameter `tags`").await;
    service.refuses("it", "tags: [a], foto: a", "has no parameter `foto`").await;
}
