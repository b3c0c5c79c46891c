//! Reads the parts of a request, and names what is wrong with them in a problem.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use penstock::Engine;
use penstock::net::{Buffers, Room, UnpackError, unpack};
use penstock_flow::expr::bounds::too_large;
use penstock_flow::time::format_duration;
use serde::de::DeserializeOwned;

use crate::App;
use crate::problem::Result;
use crate::wire::Problem;

const MAX_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) fn wait(text: Option<&str>) -> Result<Option<Duration>> {
    let wait = text.map(penstock_flow::time::parse_duration).transpose();
    match wait.map_err(|problem| Problem::bad_request(format!("wait: {problem}")))? {
        Some(wait) if wait > MAX_WAIT => Err(Problem::bad_request("wait: it must be at most 365d")),
        wait => Ok(wait),
    }
}

/// One that is empty counts as left out.
pub(crate) fn parameter<T: std::str::FromStr<Err: std::fmt::Display>>(
    name: &str,
    text: Option<String>,
) -> Result<Option<T>> {
    let parsed = text.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
    parsed.map_err(|problem| Problem::bad_request(format!("{name}: {problem}")))
}

/// What all requests' bodies are read with.
pub(crate) struct Intake {
    engine: Engine,
    buffers: Buffers,
}

impl Intake {
    pub fn new(engine: &Engine) -> Arc<Self> {
        Arc::new(Self { engine: engine.clone(), buffers: Buffers::new(engine.settings().max.buffers) })
    }
}

/// Set once a request's body has been read to its end.
#[derive(Clone)]
struct IsRead(Arc<AtomicBool>);

pub(crate) async fn within_limits(State(intake): State<Arc<Intake>>, mut request: Request, next: Next) -> Response {
    let is_read = IsRead(Arc::new(request.body().is_end_stream().into()));
    request.extensions_mut().insert(intake.clone());
    request.extensions_mut().insert(is_read.clone());
    let mut response = intake.engine.serving().paced(next.run(request)).await;
    // The connection cannot be used again, and a client that is not told so would lose its next request on it.
    if !is_read.0.load(Ordering::Relaxed) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// What a body holds, which decides how large it may be.
pub(crate) enum Holds {
    Flow,
    Event,
    /// Anyone may send it, as they may a hook's event, so it gets no more room than one.
    SignIn,
    Anything,
}

/// A body keeps its room for as long as it is in memory.
struct Read(Vec<u8>, Room);

impl AsRef<[u8]> for Read {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The body, unpacked if it has a `Content-Encoding`.
pub(crate) async fn bytes(request: Request, holds: Holds) -> Result<Bytes> {
    let intake = request.extensions().get::<Arc<Intake>>().cloned();
    let intake = intake.ok_or_else(|| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the route has no limits"))?;
    let max = &intake.engine.settings().max;
    let (name, limit) = match holds {
        Holds::Flow => ("flow", max.bounds.flow),
        Holds::Event | Holds::SignIn => ("event", max.bounds.event),
        Holds::Anything => ("request", max.request),
    };
    let refuse = || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is {}", too_large(name, limit)));
    let length = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if length.is_some_and(|length: usize| length > limit) {
        return Err(refuse());
    }
    let reading = async {
        let (Parts { headers, extensions, .. }, body) = request.into_parts();
        let (mut chunks, mut read) = (body.into_data_stream(), Read(Vec::new(), intake.buffers.room()));
        let stalled = || {
            Problem::new(StatusCode::REQUEST_TIMEOUT, "the body stalled while others waited for memory (`max.buffers`)")
        };
        while let Some(chunk) = read.1.unless_stalled(chunks.next()).await.ok_or_else(stalled)? {
            let chunk = chunk.map_err(|error| Problem::bad_request(format!("the body cannot be read: {error}")))?;
            if read.0.len() + chunk.len() > limit {
                return Err(refuse());
            }
            read.1.grow_to(read.0.len() + chunk.len()).await;
            read.0.extend_from_slice(&chunk);
        }
        extensions.get().inspect(|IsRead(is_read)| is_read.store(true, Ordering::Relaxed));
        let unreadable = |status, error| Problem::new(status, format!("the body cannot be read: {error}"));
        read.0 = unpack(&headers, read.0, limit, &mut read.1).await.map_err(|error| match error {
            UnpackError::TooLarge => refuse(),
            UnpackError::Unsupported(_) => unreadable(StatusCode::UNSUPPORTED_MEDIA_TYPE, error),
            UnpackError::Damaged(_) => unreadable(StatusCode::BAD_REQUEST, error),
        })?;
        Ok(Bytes::from_owner(read))
    };
    tokio::time::timeout(max.request_time, reading).await.unwrap_or_else(|_| {
        let detail = format!("the body took over {} to arrive (`max.request_time`)", format_duration(max.request_time));
        Err(Problem::new(StatusCode::REQUEST_TIMEOUT, detail))
    })
}

/// A JSON body, whatever its `Content-Type`: `curl -d` sends another.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Self::parse(&bytes(request, Holds::Anything).await?)
    }
}

/// As [`Body`], for a route whose fields can all be left out.
pub(crate) struct OptionalBody<T>(pub T);

impl<T: DeserializeOwned + Default, S: Sync> FromRequest<S> for OptionalBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = bytes(request, Holds::Anything).await?;
        Ok(Self(if is_empty(&bytes) { T::default() } else { Body::parse(&bytes)?.0 }))
    }
}

fn is_empty(body: &[u8]) -> bool {
    let content = Vec::from_iter(body.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(5));
    matches!(&content[..], b"" | b"{}" | b"null")
}

impl<T: DeserializeOwned> Body<T> {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err(Problem::bad_request("the body must be a JSON object"));
        }
        let mut reader = serde_json::Deserializer::from_slice(json);
        let invalid = |error: &dyn std::fmt::Display| Problem::bad_request(format!("the body is not valid: {error}"));
        let body = penstock_flow::expr::pace::heavy(json.len(), || serde_path_to_error::deserialize(&mut reader));
        let body = body.map_err(|error| invalid(&error))?;
        reader.end().map_err(|error| invalid(&error))?;
        Ok(Self(body))
    }
}

/// Wraps one of axum's extractors, whose refusals are plain text.
macro_rules! with_problem {
    ($($name:ident),*) => {$(
        pub(crate) struct $name<T>(pub T);

        impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for $name<T> {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
                let extracted = axum::extract::$name::from_request_parts(parts, state).await;
                extracted.map(|it| Self(it.0)).map_err(|refusal| Problem::bad_request(refusal.body_text()))
            }
        }
    )*};
}

with_problem!(Path, Query);

/// Refuses any parameter, which would otherwise seem to have been heeded.
pub(crate) struct NoQuery;

impl<S: Sync> FromRequestParts<S> for NoQuery {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Some(query) = parts.uri.query().filter(|query| !query.is_empty()) else { return Ok(Self) };
        let hint = if parts.uri.path() == "/v1/instances" { "; a start's fields go in its body" } else { "" };
        Err(Problem::bad_request(format!("this route takes no parameters, and was given `{query}`{hint}")))
    }
}

/// Refuses a body with anything in it, which would otherwise seem to have been heeded.
pub(crate) struct NoBody;

impl<S: Sync> FromRequest<S> for NoBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let is_empty = is_empty(&bytes(request, Holds::Anything).await?);
        is_empty.then_some(Self).ok_or_else(|| Problem::bad_request("this route takes no body, so nothing was done"))
    }
}

/// The instance in a route's path. One outside the actor's namespaces is not found.
pub(crate) struct Id(pub penstock::InstanceId);

impl FromRequestParts<App> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Path(id) = Path::<String>::from_request_parts(parts, app).await?;
        let id = id.parse().map_err(|error: penstock::Error| Problem::new(StatusCode::NOT_FOUND, error.to_string()))?;
        app.engine.serving().check_visible(id).await?;
        Ok(Self(id))
    }
}
