//! Bodies and headers as services write and read them. Python's standard library packs and parses on the other side.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};
use wiremock::matchers::{any, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::support::*;

/// The bytes of a Python expression.
fn python(expression: &str) -> Vec<u8> {
    let code = format!("import gzip, sys, zlib; sys.stdout.buffer.write({expression})");
    let output = Command::new("python3").args(["-c", &code]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

/// The output of one call, or its error, and the request that arrived.
async fn exchange(with: &str, reply: ResponseTemplate) -> (Value, Option<wiremock::Request>) {
    let (server, sandbox) = (MockServer::start().await, Sandbox::new());
    Mock::given(any()).respond_with(reply).mount(&server).await;
    sandbox
        .flow("it", &format!("- it: {{ call: http, with: {{ method: post, endpoint: '{}', {with} }} }}", server.uri()));
    let ran = sandbox.run("run it.yaml --json --set max.http_reply=1MiB");
    (if ran.code == 1 { ran.error() } else { ran.json() }, server.received_requests().await.unwrap().pop())
}

async fn reading(body: Vec<u8>, content_type: &str, encoding: &str) -> Value {
    let reply = ResponseTemplate::new(200).set_body_raw(body, content_type).insert_header("content-encoding", encoding);
    exchange("", reply).await.0
}

async fn sending(content_type: &str, body: &str) -> (Value, Option<wiremock::Request>) {
    exchange(&format!("headers: {{ Content-Type: '{content_type}' }}, body: {body}"), ResponseTemplate::new(204)).await
}

#[tokio::test]
async fn a_reply_is_unpacked_within_the_limit_and_read_in_its_charset() {
    for (body, content_type, encoding, expected) in [
        ("gzip.compress(b'a,b') + gzip.compress(b',c')", "text/csv", "GZip", json!("a,b,c")),
        ("zlib.compress(b'[1]')", "application/x-amz-json-1.1", "deflate", json!([1])),
        (r"b'\x28\xb5\x2f\xfd\x20\x01\x09\x00\x00a'", "application/x-ndjson", "zstd", json!("a")),
        (r#"'"\xe9"'.encode('latin-1')"#, "application/json; charset=\"ISO-8859-1\"", "identity", json!("é")),
        (r#"'"\xe9"'.encode('utf-16')"#, "application/problem+json", "UTF-8", json!("é")),
        (r#"b'<?xml encoding="latin1"?>\xe9'"#, "text/xml", "none", json!("<?xml encoding=\"latin1\"?>é")),
        ("b'a: 1'", "application/yaml", "none", json!("a: 1")),
        ("b''", "application/json", "gzip", json!(null)),
    ] {
        assert_eq!(reading(python(body), content_type, encoding).await, expected, "{body}");
    }
    for (body, encoding, cause) in [
        ("gzip.compress(b'0' * (2 << 20))", "gzip", "max.http_reply"),
        ("gzip.compress(b'abcdef')[:-9]", "gzip", "cannot be unpacked"),
        (r"b'caf\xe9'", "identity", "not valid UTF-8"),
        ("b'a'", "br", "`br` is not supported"),
    ] {
        let error = reading(python(body), "text/plain", encoding).await;
        assert!(error["status"] == 422 && error["detail"].as_str().unwrap().contains(cause), "{error}");
    }
}

#[test]
fn a_reply_that_is_cut_off_is_a_failure_to_retry_only_if_the_call_had_no_effect() {
    for (method, status, raised) in [("post", 201, 422), ("get", 200, 500), ("post", 429, 429)] {
        let (listener, sandbox) = (TcpListener::bind("127.0.0.1:0").unwrap(), Sandbox::new());
        let with = format!("method: {method}, endpoint: 'http://{}'", listener.local_addr().unwrap());
        sandbox.flow("it", &format!("- it: {{ call: http, with: {{ {with} }} }}"));
        let process = sandbox.spawn("run it.yaml --json");
        let (mut stream, _) = listener.accept().unwrap();
        assert!(BufReader::new(&stream).lines().any(|line| line.unwrap().is_empty()));
        write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 100\r\n\r\nshort").unwrap();
        drop(stream);
        assert_eq!(process.wait().error()["status"], raised);
    }
}

#[tokio::test]
async fn repeated_cookies_stay_apart() {
    let cookies = ["a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b=2"];
    let reply = cookies.iter().fold(ResponseTemplate::new(204), |reply, it| reply.append_header("set-cookie", *it));
    assert_eq!(exchange("output: response", reply).await.0["headers"]["set-cookie"], cookies.join("\n"));
}

#[tokio::test]
async fn a_body_is_sent_as_a_reply_of_its_type_would_be_read() {
    let form = "{ a: [1, 2], meta: { id: é, tags: [x], no: null }, lines: [{ n: 1 }] }";
    let encoded = "a=1&a=2&meta%5Bid%5D=%C3%A9&meta%5Btags%5D%5B0%5D=x&lines%5B0%5D%5Bn%5D=1";
    for (content_type, body, expected) in [
        ("text/csv; charset=iso-8859-1", "é", &b"\xe9"[..]),
        ("application/xml", r#"'<?xml encoding="latin1"?>é'"#, b"<?xml encoding=\"latin1\"?>\xe9"),
        ("application/x-www-form-urlencoded; charset=latin1", "{ é: 'ü +&' }", b"%E9=%FC+%2B%26"),
        ("image/png", "AP8=", &b"\x00\xff"[..]),
        ("application/x-ndjson", "test", b"test"),
        ("application/x-www-form-urlencoded", "test", b"test"),
        ("multipart/mixed; boundary=b", "--b--", b"--b--"),
        ("application/x-www-form-urlencoded", form, encoded.as_bytes()),
    ] {
        assert_eq!(sending(content_type, body).await.1.unwrap().body, expected, "{content_type}");
    }
    let (error, request) = sending("application/pdf", "plain text").await;
    assert!(request.is_none() && error["detail"].as_str().unwrap().contains("must be base64"), "{error}");
}

#[tokio::test]
async fn a_map_goes_as_multipart_with_its_files_and_again_after_a_redirect() {
    let (server, sandbox) = (MockServer::start().await, Sandbox::new());
    let moved = ResponseTemplate::new(307).insert_header("location", "/there");
    Mock::given(path("/here")).respond_with(moved).mount(&server).await;
    Mock::given(path("/there")).respond_with(ResponseTemplate::new(204)).mount(&server).await;
    let files =
        r#"[{ filename: "a\"b.png", content: AP8= }, { filename: c.csv, content: 'é,1', contentType: text/csv }]"#;
    let with = format!(
        "method: post, endpoint: '{}/here', redirect: true, headers: {{ Content-Type: multipart/form-data }},
        body: {{ first name: 1, none: null, meta: {{ a: [1] }}, file: {files} }}",
        server.uri()
    );
    sandbox.flow("it", &format!("- it: {{ call: http, with: {{ {with} }} }}"));
    sandbox.run("run it.yaml").ok();
    let request = server.received_requests().await.unwrap().remove(1);
    let head = [b"Content-Type: ", request.headers["content-type"].as_bytes(), b"\r\n\r\n"].concat();
    sandbox.write("message", [head, request.body].concat());
    let parse = "import email, sys
for it in email.message_from_bytes(open(sys.argv[1], 'rb').read()).get_payload():
    print(it.get_param('name', header='content-disposition'), it.get_filename(), it['content-type'], it.get_payload(decode=True))";
    let parts = Ran::of(Command::new("python3").args(["-c", parse]).arg(sandbox.path("message")));
    let expected = [
        "first name None None b'1'",
        r#"meta None application/json b'{"a":[1]}'"#,
        r#"file a%22b.png application/octet-stream b'\x00\xff'"#,
        r"file c.csv text/csv b'\xc3\xa9,1'",
    ];
    assert_eq!(Vec::from_iter(parts.ok().lines()), expected);
}

#[tokio::test]
async fn a_file_that_is_missing_or_has_a_misspelt_key_is_not_sent() {
    for (file, problem) in [
        ("filename: a.pdf, content: '${ .missing }'", "`content` is null"),
        ("filename: null, content: AP8=", "`filename` is null"),
        ("fileName: a.pdf, content: AP8=", "no `fileName`"),
        ("filename: a.pdf, content: AP8=, content_type: image/png", "no `content_type`"),
    ] {
        let (error, request) = sending("multipart/form-data", &format!("{{ file: {{ {file} }} }}")).await;
        assert!(request.is_none() && error["detail"].as_str().unwrap().contains(problem), "{error}");
    }
}

#[tokio::test]
async fn no_proxy_with_a_star_spares_addresses_too() {
    let (service, proxy, sandbox) = (MockServer::start().await, MockServer::start().await, Sandbox::new());
    Mock::given(any()).respond_with(ResponseTemplate::new(200).set_body_string("direct")).mount(&service).await;
    sandbox.flow("it", &format!("- it: {{ call: http, with: {{ method: get, endpoint: '{}' }} }}", service.uri()));
    let variables = [("http_proxy", proxy.uri()), ("HTTP_PROXY", proxy.uri())];
    let ran = Ran::of(sandbox.command("run it.yaml").envs(variables).env("NO_PROXY", "*").env("no_proxy", "*"));
    assert_eq!(ran.json(), "direct");
}

#[tokio::test]
async fn a_hook_unpacks_its_body_and_tells_equal_bodies_of_two_types_apart() {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.toml", r#"hooks.meter.type = '${ $headers["x-kind"] }'"#);
    let server = sandbox.serve("").await;
    let post = async |kind: &str, encoding: &str, body: &str| {
        let request = server.request("POST /v1/hooks/meter", "").body(python(body)).header("x-kind", kind);
        let (status, reply) = answer(request.header("content-encoding", encoding)).await;
        (status, reply["events"][0]["duplicate"].as_bool())
    };
    assert_eq!(post("opened", "gzip", "gzip.compress(b'[1]')").await, (202, Some(false)));
    assert_eq!(post("opened", "identity", "b'[1]'").await, (202, Some(true)));
    assert_eq!(post("closed", "identity", "b'[1]'").await, (202, Some(false)));
    assert_eq!(post("opened", "gzip", "gzip.compress(b' ' * (64 << 20))").await.0, 413);
    assert_eq!((post("opened", "gzip", "b'[1]'").await.0, post("opened", "br", "b'[1]'").await.0), (400, 415));
}

#[tokio::test]
async fn a_hook_without_a_secret_tells_equal_bodies_apart_by_the_id_of_their_delivery() {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.toml", "hooks.lamp.type = 'lamp'");
    let server = sandbox.serve("").await;
    for header in ["idempotency-key", "webhook-id", "x-github-delivery"] {
        for (delivery, is_duplicate) in [(1, false), (2, false), (1, true)] {
            let request = server.request("POST /v1/hooks/lamp", "").body("[1]");
            let (_, reply) = answer(request.header(header, format!("{header}-{delivery}"))).await;
            assert_eq!(reply["events"][0]["duplicate"], is_duplicate, "{header}");
        }
    }
}

#[tokio::test]
async fn a_body_goes_whole_whatever_length_the_flow_states() {
    for length in [1, 99] {
        let with = format!("headers: {{ Content-Length: {length} }}, body: 'José'");
        assert_eq!(exchange(&with, ResponseTemplate::new(204)).await.1.unwrap().body, "José".as_bytes());
    }
}

#[tokio::test]
async fn a_post_with_an_empty_body_states_its_length() {
    for with in ["", "body: ''", "body: '', headers: { Content-Length: 0 }"] {
        assert_eq!(
            exchange(with, ResponseTemplate::new(204)).await.1.unwrap().headers["content-length"],
            "0",
            "{with}"
        );
    }
}
