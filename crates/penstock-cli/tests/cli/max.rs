//! The settings under `[max]`: each takes effect, and is named by what it refuses.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

#[test]
fn a_run_fails_under_a_lower_limit_and_names_it() {
    let set = |code: &str| format!("- it: {{ set: '${{ {code} }}' }}");
    let three = |task| format!("- all: {{ fork: {{ branches: [ a: {task}, b: {task}, c: {task} ] }} }}");
    let emit = r#"- it: { emit: { event: { with: { type: a, data: '${ "x" * 2000 }' } } } }"#;
    let cases = [
        ("flow=1KiB", 2, format!("{ECHO} # {}", "x".repeat(2000))),
        ("input=1KiB", 2, ECHO.to_owned()),
        ("event=1KiB", 1, emit.to_owned()),
        ("value=4KiB", 1, set("[range(1000)] | length")),
        ("nesting=10", 1, set("[[[[[[[[[[[0]]]]]]]]]]]")),
        ("nesting=10", 2, "- it: { set: { a: [[[[[[[0]]]]]]] } }".to_owned()),
        ("expression_steps=1000", 1, set("last(range(2000))")),
        ("expression_stack=16KiB", 1, set("def f: if . > 0 then 1 + (. - 1 | f) end; 500 | f")),
        ("expression_memory=1MiB", 1, set(r#"[range(20) | "x" * 100000] | length"#)),
        ("instance=64KiB", 1, set(r#""x" * 100000"#) + "\n- nap: { wait: PT0.001S }"),
        ("tasks=3", 1, three("{ wait: PT0.001S }")),
        ("actions=2", 1, three("{ run: { shell: { command: 'true' } } }")),
        ("process_output=1KiB", 1, "- it: { run: { shell: { command: 'seq 1000 >&2' } } }".to_owned()),
    ];
    let sandbox = Sandbox::new();
    sandbox.write("input.json", json!(["x".repeat(2000)]).to_string());
    for (setting, code, tasks) in cases {
        sandbox.flow("it", &tasks);
        let name = format!("`max.{}`", setting.split_once('=').unwrap().0);
        sandbox.run(&format!("run it.yaml --input @input.json --set max.{setting}")).fails(code, &[&name]);
        sandbox.run("run it.yaml --input @input.json").ok();
    }
    sandbox.run("config --set max.nesting=500").fails(2, &["`max.nesting`", "120"]);
    sandbox.run("config --set max.event=1GiB").fails(2, &["`max.event`", "at most 64 MiB"]);
    sandbox.run("config --set max.event=4").fails(2, &["`max.event`", "at least 1 KiB"]);
}

#[test]
fn what_an_expression_has_dropped_or_shares_is_not_counted_against_it() {
    let sandbox = Sandbox::new();
    let code = r#"reduce range(2000) as $n (""; . + "x" * 100) | . as $text | [range(50) | {$text}]"#;
    sandbox.flow(
        "it",
        &format!("- it: {{ set: '${{ {code} }}' }}\n- nap: {{ wait: PT0.001S, output: {{ as: length }} }}"),
    );
    assert_eq!(sandbox.run("run it.yaml --set max.expression_memory=1MiB --set max.instance=1MiB").json(), 50);
}

#[tokio::test]
async fn a_server_refuses_what_is_past_its_limits_and_takes_what_a_higher_one_allows() {
    let sandbox = Sandbox::new();
    let server =
        sandbox.serve("--set max.flow=5MiB --set max.request=8KiB --set max.input=2KiB --set max.event=2KiB").await;
    sandbox.flow("echo", &format!("{ECHO} # {}", "x".repeat(4 << 20)));
    sandbox.run("check echo.yaml").fails(2, &["`max.flow`"]);
    sandbox.run(&format!("deploy echo.yaml --server {}", server.url)).ok();
    let labelled = "metadata: { penstock: { labels: { a: '${ last(repeat(1)) }' } } }, version:";
    assert_eq!(server.call("POST /v1/flows", flow("spin", ECHO).replace("version:", labelled)).await.0, 201);
    let text = |length| "x".repeat(length);
    let cases = [
        ("POST /v1/instances", json!({ "flow": "test/echo", "input": text(3000) }), 400, "`max.input`"),
        ("POST /v1/instances", json!({ "flow": "test/echo", "input": text(9000) }), 413, "`max.request`"),
        ("POST /v1/events", json!({ "id": "1", "source": "/", "type": "a", "data": text(3000) }), 400, "`max.event`"),
        ("POST /v1/instances", json!({ "flow": "test/spin" }), 400, "steps for a filter, label"),
    ];
    for (route, body, expected, cause) in cases {
        let (status, problem) = server.call(route, body).await;
        assert!(status == expected && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
}

fn connect(server: &Server, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(50))).unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

/// What comes before the server closes it.
fn rest(mut stream: TcpStream) -> String {
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

const HEALTH: &str = "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n";

fn is_served(server: &Server) -> bool {
    let mut head = [0; 12];
    connect(server, HEALTH).read_exact(&mut head).is_ok() && head.ends_with(b"200")
}

#[tokio::test]
async fn a_connection_that_is_silent_slow_or_idle_is_closed_and_one_that_waits_for_an_instance_is_not() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--no-auth --set max.connection_idle=500ms --set max.request_time=500ms").await;
    let body = "POST /v1/instances HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{";
    let [silent, slow, idle, unfinished] = ["", "GET /healthz HT", HEALTH, body].map(|sent| connect(&server, sent));
    sandbox.flow("nap", "- nap: { wait: PT1.5S }");
    assert_eq!(sandbox.run(&format!("run nap.yaml --server {}", server.url)).json(), json!({}));
    assert_eq!([rest(silent), rest(slow)], ["", ""]);
    assert!(rest(idle).starts_with("HTTP/1.1 200"));
    let refusal = rest(unfinished);
    assert!(refusal.starts_with("HTTP/1.1 408") && refusal.contains("`max.request_time`"), "{refusal}");
}

#[tokio::test]
async fn a_connection_past_the_limit_is_refused_until_there_is_room() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set max.connections=2").await;
    let held = [connect(&server, ""), connect(&server, "")];
    let refusal = rest(connect(&server, HEALTH));
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("`max.connections`"), "{refusal}");
    drop(held);
    eventually(|| is_served(&server));
}

#[tokio::test]
async fn a_client_that_does_not_read_its_reply_loses_its_place() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--no-auth --set max.connections=1 --set max.connection_idle=500ms").await;
    let start = json!({ "definition": flow("big", r#"- it: { set: '${ "x" * 2e7 }' }"#), "quick": true, "wait": "1m" });
    let start = start.to_string();
    let head = format!("POST /v1/instances HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", start.len());
    let stalled = connect(&server, &(head + &start));
    eventually(|| is_served(&server));
    let reply = rest(stalled);
    assert!(reply.starts_with("HTTP/1.1 201") && reply.len() < 20_000_000);
}

#[tokio::test]
async fn a_client_that_stalls_loses_its_room_to_one_that_does_not() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--no-auth --set max.buffers=64KiB").await;
    server.deploy("echo", ECHO).await;
    let large = json!({ "flow": "test/echo", "input": "x".repeat(16 << 20), "wait": "1m" });
    let path = server.start(large.clone()).await;
    let connect = |head: String| {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        stream.write_all(format!("{head}\r\nHost: 127.0.0.1\r\n\r\n").as_bytes()).unwrap();
        stream
    };
    let (mut reader, mut status) = (connect(format!("GET {path} HTTP/1.1")), [0; 12]);
    reader.read_exact(&mut status).unwrap();
    // More than a connection's own buffers hold, so the host has taken room for it by the time that it is written.
    let mut writer = connect("POST /v1/instances HTTP/1.1\r\nContent-Length: 40000000".to_owned());
    writer.write_all(&vec![b' '; 32 << 20]).unwrap();

    assert_eq!(server.get(&path).await["output"].as_str().unwrap().len(), 16 << 20);
    server.start(large).await;

    let mut rest = Vec::new();
    _ = reader.read_to_end(&mut rest);
    assert!(rest.len() < 16 << 20);
    writer.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 408");
}

#[tokio::test]
async fn a_reply_to_a_request_whose_body_was_not_read_arrives_and_says_that_the_connection_ends() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--no-auth --set max.request=1KiB").await;
    let body = "x".repeat(8 << 20);
    let head = format!("POST /v1/instances HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());

    let reply = rest(connect(&server, &(head + &body))).to_lowercase();

    assert!(reply.starts_with("http/1.1 413") && reply.contains("connection: close"), "{reply}");
}
