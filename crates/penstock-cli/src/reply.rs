//! Makes the API's requests, reads its replies, and tells what is known of a request that failed.

use axum::body::Bytes;
use axum::http::{Method, Request, StatusCode};
use axum::response::Response;
use penstock::BoxError;
use penstock_server::wire::Problem;
use serde::de::DeserializeOwned;

use crate::failure::Failure;

/// A request that failed.
#[derive(Debug)]
pub enum Refusal {
    Problem(Problem),
    /// The server could not be reached, so it was not carried out.
    NotSent(String),
    /// It may or may not have been carried out.
    NoReply(String),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Problem(problem) => problem.into(),
            Refusal::NotSent(cause) | Refusal::NoReply(cause) => Self::failed(cause),
        }
    }
}

pub type Reply<T> = std::result::Result<T, Refusal>;

/// A request of the API.
pub struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub body: Bytes,
    pub last_event: Option<&'a str>,
    /// Percent-encoded.
    pub reason: Option<&'a str>,
}

impl Call<'_> {
    pub fn request(&self, token: Option<&str>) -> Result<Request<Bytes>, BoxError> {
        let media_type = if self.path.starts_with("/v1/flows") { "application/yaml" } else { "application/json" };
        let mut request = Request::builder().method(&self.method).uri(self.path);
        let bearer = token.map(|token| format!("Bearer {token}"));
        for (name, value) in [
            ("content-type", Some(media_type)),
            ("authorization", bearer.as_deref()),
            ("last-event-id", self.last_event),
            (penstock_server::REASON_HEADER, self.reason),
        ] {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        Ok(request.body(self.body.clone())?)
    }
}

/// A reply whose body has yet to be read, or why none came.
pub type RawReply = Result<Response, BoxError>;

/// `peer` names whoever was asked, for messages.
fn unanswered(peer: &str, error: BoxError) -> Refusal {
    let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().unwrap_or(&*error);
    if failed_to_connect(&error) {
        let is_untrusted = cause.to_string().contains("UnknownIssuer");
        let remedy = if is_untrusted { "; give the certificate of its authority with --ca-file" } else { "" };
        return Refusal::NotSent(format!("cannot reach {peer}: {cause}{remedy}"));
    }
    Refusal::NoReply(format!("no reply from {peer}: {cause}"))
}

/// The reply, unless it is a refusal.
pub async fn accepted(peer: &str, reply: RawReply) -> Reply<Response> {
    match reply.map_err(|error| unanswered(peer, error))? {
        response if response.status().is_success() => Ok(response),
        refusal => Err(Refusal::Problem(decode(peer, refusal).await?.1)),
    }
}

pub async fn decode<T: DeserializeOwned>(peer: &str, response: Response) -> Reply<(StatusCode, T)> {
    let status = response.status();
    let bytes =
        axum::body::to_bytes(response.into_body(), usize::MAX).await.map_err(|error| unanswered(peer, error.into()))?;
    let strange = |_| Refusal::NoReply(format!("{peer} answered {status}, and not as Penstock does"));
    let json: &[u8] = if bytes.is_empty() { b"null" } else { &bytes };
    Ok((status, serde_json::from_slice(json).map_err(strange)?))
}

fn failed_to_connect(error: &BoxError) -> bool {
    error.downcast_ref().is_some_and(reqwest::Error::is_connect)
}
