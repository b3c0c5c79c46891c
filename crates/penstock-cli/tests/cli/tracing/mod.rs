//! The spans that the binary sends to an OTLP collector, and its metrics by flow.

mod collector;
mod context;
mod hosts;
mod metrics;
mod repairs;
mod runners;
mod settings;
mod spans;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";
const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const TRACESTATE: &str = "shop=1,bank=2";

const LISTEN: &str = "- approval: { listen: { to: { one: { with: { type: approved } } } } }";
const PRINT_CONTEXT: &str = r#"- print: { run: { shell: { command: 'echo "$TRACEPARENT $TRACESTATE"' } } }"#;

/// A host that stops sends the spans that it still has.
fn stop(server: Server) {
    server.process.signal(Signal::TERM);
    server.process.wait().ok();
}

fn id_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

/// Gives the instance, once it has this status.
async fn until(server: &Server, path: &str, status: &str) -> Value {
    loop {
        let instance = server.get(&format!("{path}?wait=10ms")).await;
        if instance["status"] == status {
            return instance;
        }
        let is_final = instance["status"] == "completed" || instance["status"] == "cancelled";
        assert!(!is_final && (instance["status"] != "faulted" || status == "cancelled"), "{instance}");
    }
}

async fn post(server: &Server, path: &str, body: Value) -> Value {
    let (status, reply) = server.call(&format!("POST {path}"), body).await;
    assert!(status < 300, "{reply}");
    reply
}

async fn approve(server: &Server, path: &str) {
    post(server, &format!("{path}/events"), json!({ "type": "approved", "source": "/test", "id": path })).await;
}

/// Starts a flow with the caller's context in the headers, and gives the instance's path.
async fn start_as_caller(server: &Server, flow: &str, traceparent: &str) -> String {
    let request = server.request("POST /v1/instances", json!({ "flow": flow }));
    let (status, instance) = answer(request.header("traceparent", traceparent).header("tracestate", TRACESTATE)).await;
    assert_eq!(status, 201, "{instance}");
    format!("/v1/instances/{}", instance["id"].as_str().unwrap())
}
