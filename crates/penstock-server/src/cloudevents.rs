//! The HTTP binding of CloudEvents: the structured, batched and binary forms, and the webhook handshake.

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use penstock::Error;
use penstock::serving::CheckedEvent;
use penstock_flow::Value;
use penstock_flow::action::media::{Content, MediaType};

use crate::problem::Result;
use crate::wire::Problem;
use crate::{MAX_BATCH, extract};

fn not_json(error: String) -> Problem {
    Problem::bad_request(format!("the body is not valid JSON: {error}"))
}

/// The text of a `ce-` header: without the quotes that a proxy may have added, and then percent-decoded once.
fn attribute(value: &HeaderValue) -> Option<String> {
    let mut unquoted = Vec::new();
    if let [b'"', quoted @ .., b'"'] = value.as_bytes() {
        let mut bytes = quoted.iter();
        while let Some(byte) = bytes.next() {
            unquoted.push(*if *byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte });
        }
    } else {
        unquoted.extend(value.as_bytes());
    }
    percent_encoding::percent_decode(&unquoted).decode_utf8().ok().map(Into::into)
}

/// The attributes are in `ce-` headers, and the body is the payload.
fn binary(headers: &HeaderMap, media: &MediaType, body: &[u8]) -> Result<CheckedEvent> {
    let mut attributes = Vec::new();
    for (header, value) in headers {
        if let Some(name) = header.as_str().strip_prefix("ce-") {
            let invalid = || Problem::bad_request(format!("the header `{header}` is not percent-encoded UTF-8"));
            attributes.push((name, Value::from(attribute(value).ok_or_else(invalid)?)));
        } else if header == header::CONTENT_TYPE {
            attributes.push(("datacontenttype", Value::from(&*String::from_utf8_lossy(value.as_bytes()))));
        }
    }
    let data = match media.content() {
        _ if body.is_empty() => None,
        Content::Json => Some(media.json(body).map_err(not_json)?),
        Content::Text => media.text(body).ok().map(|text| (&*text).into()),
        // The Python SDK sends JSON with no `Content-Type`, unless it is given one.
        Content::Binary if media.essence.is_empty() => media.json(body).ok(),
        Content::Binary => None,
    };
    let as_bytes = |data: &Value| if media.content() == Content::Text { data.to_text() } else { data.to_json() };
    let raw = data.as_ref().filter(|data| as_bytes(data).as_bytes() != body).map(|_| body.to_vec());
    match data {
        Some(data) => attributes.push(("data", data)),
        None if body.is_empty() => {}
        None => attributes.push(("data_base64", BASE64_STANDARD.encode(body).into())),
    }
    Ok(CheckedEvent::new(Value::object(attributes), raw)?)
}

/// All the events of a request, or none if one is not valid.
pub(crate) async fn read(request: Request) -> Result<Vec<CheckedEvent>> {
    let (headers, media) = (request.headers().clone(), MediaType::of(request.headers()));
    let has_attributes = headers.keys().any(|name| name.as_str().starts_with("ce-"));
    if has_attributes && !media.essence.starts_with("application/cloudevents") {
        return Ok(vec![binary(&headers, &media, &extract::bytes(request, extract::Holds::Event).await?)?]);
    }
    let body = media.json(&extract::bytes(request, extract::Holds::Anything).await?).map_err(not_json)?;
    let Some(batch) = body.as_array() else { return Ok(vec![CheckedEvent::new(body, None)?]) };
    if batch.len() > MAX_BATCH {
        let detail = format!("a batch holds up to {MAX_BATCH} events, and this has {}", batch.len());
        return Err(Problem::bad_request(detail));
    }
    let check = |(index, event): (usize, &Value)| {
        CheckedEvent::new(event.clone(), None).map_err(|it| in_batch(index, it, "none was taken"))
    };
    batch.iter().enumerate().map(check).collect()
}

/// The problem with one event of a batch. `others` says what became of the rest.
pub(crate) fn in_batch(index: usize, error: Error, others: &str) -> Problem {
    let mut problem = Problem::from(error);
    problem.detail = format!("event {index}: {}; {others}", problem.detail);
    problem.more.index = Some(index);
    problem
}

/// Whether this is a sender's question whether it may deliver events to a route that takes them.
pub(crate) fn is_handshake(request: &Request) -> bool {
    let path = request.uri().path();
    let takes_events = path.starts_with("/v1/hooks/") || (path.starts_with("/v1/") && path.ends_with("/events"));
    request.method() == Method::OPTIONS && takes_events && request.headers().contains_key("webhook-request-origin")
}

/// Consents to deliveries from any sender that was let in as a delivery would be.
pub(crate) async fn answer_handshake(request: Request, next: Next) -> Response {
    match request.headers().get("webhook-request-origin").filter(|_| is_handshake(&request)) {
        Some(origin) => {
            let origin = [("webhook-allowed-origin", origin.clone())];
            (origin, [("webhook-allowed-rate", "*"), ("allow", "OPTIONS, POST")]).into_response()
        }
        None => next.run(request).await,
    }
}
