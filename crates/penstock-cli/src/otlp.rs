//! Sends the engine's spans to an OTLP collector over HTTP, as the standard `OTEL_*` variables say.
//!
//! Spans wait in a queue of a fixed size, and a thread of its own sends them. When the queue is full they are dropped, so a
//! collector that is down or slow holds up nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Request, Response};
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceContextExt, TraceState};
use opentelemetry::{Context, InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanProcessor,
};
use penstock::net::{http_builder, tls};
use penstock::telemetry::{Exporter, Span as TraceSpan};
use tokio::runtime::Handle;

/// The SDK's defaults of 2,048 spans and 5 s suit a web server. A busy host makes that many in 50 ms.
const QUEUE: usize = 16_384;
const BATCH: usize = 2048;
const DELAY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a process that is ending waits for its last spans to be sent.
const LAST_WAIT: Duration = Duration::from_secs(2);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// That for traces, or else that for all signals.
fn option(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

#[derive(Debug)]
struct Transport {
    client: reqwest::Client,
    /// The processor's thread has no runtime of its own.
    runtime: Handle,
    is_failing: AtomicBool,
}

impl Transport {
    fn new() -> Result<Self, penstock::BoxError> {
        let trusted = option("CERTIFICATE").map(|file| tls::pem::certificates(file.as_ref())).transpose()?;
        let timeout = option("TIMEOUT").and_then(|millis| millis.parse().ok()).map_or(TIMEOUT, Duration::from_millis);
        let client = http_builder(trusted.unwrap_or_else(tls::system_roots))?.timeout(timeout).build()?;
        Ok(Self { client, runtime: Handle::current(), is_failing: false.into() })
    }
}

#[async_trait::async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, request) = (self.client.clone(), reqwest::Request::try_from(request)?);
        let exchange = async move {
            let reply = client.execute(request).await.map_err(reqwest::Error::without_url)?;
            let mut response = Response::new(Bytes::new());
            (*response.status_mut(), *response.headers_mut()) = (reply.status(), reply.headers().clone());
            *response.body_mut() = reply.bytes().await?;
            Ok::<_, HttpError>(response)
        };
        let response = self.runtime.spawn(exchange).await?;
        let problem = match &response {
            Ok(response) => Some(response.status()).filter(|it| !it.is_success()).map(|it| format!("it answered {it}")),
            Err(error) => {
                let causes = std::iter::successors(Some(&**error as &dyn std::error::Error), |error| error.source());
                causes.last().map(ToString::to_string)
            }
        };
        match (self.is_failing.swap(problem.is_some(), Ordering::Relaxed), problem) {
            (false, Some(problem)) => tracing::warn!("spans cannot be sent to the OTLP collector: {problem}"),
            (true, None) => tracing::info!("the OTLP collector takes spans again"),
            _ => {}
        }
        response
    }
}

pub struct Otlp {
    processor: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
    scope: InstrumentationScope,
}

/// Whether spans are to be exported. The error names what is asked for and not supported.
fn is_wanted() -> Result<bool, String> {
    let word = |name| variable(name).map(|value| value.to_ascii_lowercase());
    let is_wanted = match word("OTEL_TRACES_EXPORTER").as_deref() {
        _ if word("OTEL_SDK_DISABLED").as_deref() == Some("true") => false,
        Some("none") => false,
        Some("otlp") => true,
        Some(other) => return Err(format!("OTEL_TRACES_EXPORTER={other} is not supported; use otlp or none")),
        None => option("ENDPOINT").is_some(),
    };
    let protocol = option("PROTOCOL").filter(|protocol| protocol != "http/protobuf");
    let lacking = protocol.map(|protocol| format!("the OTLP protocol {protocol} is not supported; use http/protobuf"));
    let lacking =
        lacking.or(option("CLIENT_CERTIFICATE").map(|_| "a client certificate for OTLP is not supported".into()));
    lacking
        .filter(|_| is_wanted)
        .map_or(Ok(is_wanted), |problem| Err(format!("{problem}, or set OTEL_TRACES_EXPORTER=none")))
}

impl Otlp {
    /// `None` unless the variables ask for it.
    pub fn from_environment() -> Result<Option<Arc<Self>>, String> {
        if !is_wanted()? {
            return Ok(None);
        }
        let unfit = |problem: String| format!("the OTEL_EXPORTER_OTLP_* variables cannot be used: {problem}");
        let is_url =
            |text: &String| reqwest::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !option("ENDPOINT").is_none_or(|endpoint| is_url(&endpoint)) {
            return Err(unfit("the endpoint must be a URL, such as http://127.0.0.1:4318".to_owned()));
        }
        let transport = Transport::new().map_err(|error| unfit(error.to_string()))?;
        let exporter = SpanExporter::builder().with_http().with_http_client(transport).build();
        let mut batches = BatchConfigBuilder::default();
        if variable("OTEL_BSP_MAX_QUEUE_SIZE").or_else(|| variable("OTEL_BSP_MAX_EXPORT_BATCH_SIZE")).is_none() {
            batches = batches.with_max_queue_size(QUEUE).with_max_export_batch_size(BATCH);
        }
        if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
            batches = batches.with_scheduled_delay(DELAY);
        }
        let exporter = exporter.map_err(|error| unfit(error.to_string()))?;
        let mut processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
        let (mut resource, name) = (Resource::builder().build(), "service.name".into());
        if resource.get(&name).is_none_or(|given| given.as_str().starts_with("unknown_service")) {
            resource = Resource::builder().with_service_name("penstock").build();
        }
        processor.set_resource(&resource);
        let scope = InstrumentationScope::builder("penstock").with_version(env!("CARGO_PKG_VERSION")).build();
        Ok(Some(Arc::new(Self { processor, sampler: Config::default().sampler, scope })))
    }

    /// Sends the spans that wait.
    pub async fn finish(self: Arc<Self>) {
        _ = tokio::task::spawn_blocking(move || self.processor.shutdown_with_timeout(LAST_WAIT)).await;
    }
}

impl Exporter for Otlp {
    fn samples(&self, trace_id: u128, parent: Option<(u64, bool)>) -> bool {
        let trace_id = TraceId::from(trace_id);
        let parent = parent.map(|(span, is_sampled)| {
            let flags = TraceFlags::default().with_sampled(is_sampled);
            Context::new().with_remote_span_context(SpanContext::new(
                trace_id,
                span.into(),
                flags,
                true,
                TraceState::NONE,
            ))
        });
        let sampled = self.sampler.should_sample(parent.as_ref(), trace_id, "", &SpanKind::Internal, &[], &[]);
        sampled.decision == SamplingDecision::RecordAndSample
    }

    fn export(&self, span: TraceSpan) {
        let TraceSpan { trace_id, trace_state, id, parent, name, is_call, from, to, error, attempt, attributes } = span;
        let state = trace_state.and_then(|state| state.parse().ok()).unwrap_or_default();
        let texts = attributes.into_iter().chain(error.clone().map(|error| ("error.type", error)));
        let attempt = attempt.map(|attempt| KeyValue::new("penstock.attempt", i64::from(attempt)));
        self.processor.on_end(SpanData {
            span_context: SpanContext::new(trace_id.into(), id.into(), TraceFlags::SAMPLED, false, state),
            parent_span_id: parent.map_or(SpanId::INVALID, Into::into),
            parent_span_is_remote: false,
            span_kind: if is_call { SpanKind::Client } else { SpanKind::Internal },
            name,
            start_time: from.into(),
            end_time: to.into(),
            attributes: texts.map(|(name, text)| KeyValue::new(name, text)).chain(attempt).collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(Status::Unset, |_| Status::error("")),
            instrumentation_scope: self.scope.clone(),
        });
    }
}
