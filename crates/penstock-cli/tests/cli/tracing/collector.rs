//! A collector that decodes what it is sent with the official protobuf definitions.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message;
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use super::CALLER;
use crate::support::*;

pub struct Collector {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _server: MockServer,
}

impl Collector {
    pub async fn start() -> Self {
        Self::answering(ResponseTemplate::new(200)).await
    }

    pub async fn answering(response: ResponseTemplate) -> Self {
        // A server from wiremock's pool could get the last spans of another test.
        let (server, requests) = (MockServer::builder().start().await, Arc::new(Mutex::new(Vec::new())));
        let received = requests.clone();
        let respond = move |request: &Request| {
            received.lock().unwrap().push(request.clone());
            response.clone()
        };
        Mock::given(any()).respond_with(respond).mount(&server).await;
        Self { url: server.uri(), requests, _server: server }
    }

    /// Those that make a process export to this collector, and then `more`.
    pub fn variables<'a>(&'a self, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        [&[("OTEL_EXPORTER_OTLP_ENDPOINT", self.url.as_str()), ("OTEL_BSP_SCHEDULE_DELAY", "10")][..], more].concat()
    }

    pub async fn serve(&self, sandbox: &Sandbox, arguments: &str) -> Server {
        sandbox.serve_with(arguments, &self.variables(&[])).await
    }

    pub fn run(&self, sandbox: &Sandbox, arguments: &str, more: &[(&str, &str)]) -> Ran {
        Ran::of(sandbox.command(arguments).envs(self.variables(more)))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn spans(&self) -> Spans {
        Spans(self.requests().iter().flat_map(decode).collect())
    }
}

pub fn decode(request: &Request) -> Vec<Span> {
    assert_eq!(request.headers["content-type"], "application/x-protobuf");
    let mut body = request.body.clone();
    if request.headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
        body.clear();
        flate2::read::GzDecoder::new(&request.body[..]).read_to_end(&mut body).unwrap();
    }
    let mut spans = Vec::new();
    for group in ExportTraceServiceRequest::decode(&body[..]).unwrap().resource_spans {
        let resource = attributes(group.resource.unwrap().attributes);
        spans.extend(group.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
            trace: hex(&span.trace_id),
            id: hex(&span.span_id),
            parent: hex(&span.parent_span_id),
            state: span.trace_state,
            name: span.name,
            is_client: span.kind == SpanKind::Client as i32,
            has_failed: span.status.is_some_and(|status| status.code == StatusCode::Error as i32),
            from: span.start_time_unix_nano,
            to: span.end_time_unix_nano,
            attributes: attributes(span.attributes),
            resource: resource.clone(),
        }));
    }
    spans
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn attributes(pairs: Vec<KeyValue>) -> BTreeMap<String, String> {
    let text = |value: Value| match value {
        Value::StringValue(text) => text,
        Value::IntValue(number) => number.to_string(),
        other => panic!("{other:?}"),
    };
    pairs.into_iter().map(|pair| (pair.key, text(pair.value.unwrap().value.unwrap()))).collect()
}

#[derive(Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    /// Empty for the root of a trace.
    pub parent: String,
    pub state: String,
    pub name: String,
    pub is_client: bool,
    pub has_failed: bool,
    pub from: u64,
    pub to: u64,
    pub attributes: BTreeMap<String, String>,
    pub resource: BTreeMap<String, String>,
}

impl Span {
    /// Empty if it has no such attribute.
    pub fn get(&self, attribute: &str) -> &str {
        self.attributes.get(attribute).map_or("", String::as_str)
    }

    /// What a call that is made under this span carries.
    pub fn traceparent(&self) -> String {
        format!("00-{}-{}-01", self.trace, self.id)
    }
}

#[derive(Debug)]
pub struct Spans(pub Vec<Span>);

impl Spans {
    /// The earliest first.
    pub fn named(&self, name: &str) -> Vec<&Span> {
        let mut spans = Vec::from_iter(self.0.iter().filter(|span| span.name == name));
        spans.sort_by_key(|span| span.from);
        spans
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> &Span {
        let [span] = self.named(name)[..] else { panic!("there is not exactly one {name}: {self:#?}") };
        span
    }

    #[track_caller]
    pub fn child(&self, parent: &Span, name: &str) -> &Span {
        let found = self.named(name).into_iter().find(|span| span.parent == parent.id);
        found.unwrap_or_else(|| panic!("{} has no {name}: {self:#?}", parent.name))
    }

    /// Checks that no id repeats, that every parent is there, and that the spans form these trees.
    ///
    /// Siblings are in alphabetical order. A status other than `completed` follows the name, and then any `error.type`.
    /// `queued` spans are left out, since how often an instance queues depends on timing.
    #[track_caller]
    pub fn assert_trees(&self, expected: &str) {
        assert_eq!(BTreeSet::from_iter(self.0.iter().map(|span| &span.id)).len(), self.0.len(), "{self:#?}");
        let is_root = |span: &Span| span.parent.is_empty() || span.parent == CALLER;
        for span in &self.0 {
            let has_parent = self.0.iter().any(|parent| parent.id == span.parent && parent.trace == span.trace);
            assert!(is_root(span) || has_parent, "{span:#?} has no parent in:\n{}", self.trees(&is_root, ""));
            assert!(span.from <= span.to && !span.get("penstock.instance.id").is_empty(), "{span:#?}");
            assert_eq!(span.has_failed, !span.get("error.type").is_empty(), "{span:#?}");
        }
        let actual = self.trees(&is_root, "");
        assert!(actual.trim() == expected.trim(), "the spans are:\n{actual}");
    }

    fn trees(&self, is_top: &dyn Fn(&Span) -> bool, indent: &str) -> String {
        let tree = |span: &Span| {
            let words = [span.name.as_str(), span.get("penstock.status"), span.get("error.type")];
            let mut words = Vec::from_iter(words.into_iter().filter(|word| !["", "completed"].contains(word)));
            words.dedup();
            let children = self.trees(&|child| child.parent == span.id, &format!("{indent}  "));
            format!("{indent}{}\n{children}", words.join(" "))
        };
        let mut trees = Vec::from_iter(self.0.iter().filter(|span| is_top(span) && span.name != "queued").map(tree));
        trees.sort();
        trees.concat()
    }
}
