//! Errors as RFC 9457 problems.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use penstock::{Error, Severity};
use utoipa::openapi::{ContentBuilder, Ref, RefOr, ResponseBuilder};

use crate::wire::Problem;

const MEDIA_TYPE: &str = "application/problem+json";

pub(crate) type Result<T> = std::result::Result<T, Problem>;

impl Problem {
    /// One that its status says all about.
    pub(crate) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let kind = "about:blank".to_owned();
        Self { kind, title, status: status.as_u16(), detail: detail.into(), more: Box::default() }
    }

    pub(crate) fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, name, title) = match &error {
            Error::InvalidFlow(_) => (400, "invalid-flow", "The flow is not valid"),
            Error::InvalidRequest(_) | Error::Setting { .. } => return Self::bad_request(error.to_string()),
            Error::NotFound(_) => return Self::new(StatusCode::NOT_FOUND, error.to_string()),
            Error::Forbidden(_) => return Self::new(StatusCode::FORBIDDEN, error.to_string()),
            Error::NotAllowed(_) => (403, "not-allowed", "The host does not allow this flow"),
            Error::FlowNotFound(_) => (404, "flow-not-found", "No such flow"),
            Error::InstanceNotFound(_) => (404, "instance-not-found", "No such instance"),
            Error::VersionConflict(_) => (409, "version-conflict", "The version has other content"),
            Error::FlowDisabled(_) => (409, "flow-disabled", "The flow is disabled"),
            Error::FlowInUse { .. } => (409, "flow-in-use", "The flow has live instances"),
            Error::KeyConflict(_) => (409, "key-conflict", "The key has another input"),
            Error::WrongStatus(_) => (409, "wrong-status", "The instance has another status"),
            Error::Conflicts { .. } => (409, "conflicts", "The instance does not fit the version"),
            Error::Overlap(_) => (409, "overlap", "Another run of the schedule is under way"),
            Error::Replaced | Error::TakenOver(_) => (409, "replaced", "Another instance has taken its place"),
            Error::Overtaken => (409, "overtaken", "A later request of the runner came first"),
            Error::Locked(_) => (423, "locked", "Another host holds the instance"),
            Error::Busy(_) => (429, "busy", "No room to run it now"),
            Error::Closed => (503, "draining", "The host is shutting down"),
            Error::NewerFormat => (503, "newer-format", "The host has yet to be upgraded"),
            Error::Store(_) if error.is_refusal_by_store() => (422, "refused", "The store refuses the change"),
            Error::Store(_) => (503, "store", "The store is unavailable"),
            _ => return Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        };
        let (kind, title) = (format!("urn:penstock:problem:{name}"), title.to_owned());
        let mut problem = Self { kind, title, status, detail: error.to_string(), more: Box::default() };
        if let Error::InvalidFlow(invalid) = error {
            let errors = invalid.diagnostics.iter().filter(|it| it.severity == Severity::Error);
            let errors = errors.map(|it| format!("line {}, column {}: {}", it.line, it.column, it.message));
            problem.detail = errors.collect::<Vec<_>>().join("; ");
            problem.more.diagnostics = invalid.diagnostics;
        } else if let Error::Conflicts { conflicts, .. } = error {
            problem.more.conflicts = conflicts.into_iter().map(Into::into).collect();
        }
        problem
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// Every route's reply when it fails.
impl utoipa::IntoResponses for Problem {
    fn responses() -> BTreeMap<String, RefOr<utoipa::openapi::Response>> {
        let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
        let response = ResponseBuilder::new().description("The request failed.").content(MEDIA_TYPE, content);
        BTreeMap::from([("default".to_owned(), response.build().into())])
    }
}
