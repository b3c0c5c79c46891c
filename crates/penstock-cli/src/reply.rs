//! Reads the API's replies, and tells what is known of a request that failed.

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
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

/// A reply as it came, or why none did.
pub type RawReply = Result<(StatusCode, Bytes), BoxError>;

pub async fn read(response: Response<Body>) -> RawReply {
    Ok((response.status(), axum::body::to_bytes(response.into_body(), usize::MAX).await?))
}

/// `peer` names whoever was asked, for messages.
pub fn decode<T: DeserializeOwned>(peer: &str, reply: RawReply) -> Reply<(StatusCode, T)> {
    let (status, bytes) = reply.map_err(|error| {
        let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().unwrap_or(&*error);
        if failed_to_connect(&error) {
            return Refusal::NotSent(format!("cannot reach {peer}: {cause}"));
        }
        Refusal::NoReply(format!("no reply from {peer}: {cause}"))
    })?;
    let strange = |_| Refusal::NoReply(format!("{peer} answered {status}, and not as Penstock does"));
    if !status.is_success() {
        return Err(serde_json::from_slice(&bytes).map_or_else(strange, Refusal::Problem));
    }
    let json: &[u8] = if bytes.is_empty() { b"null" } else { &bytes };
    Ok((status, serde_json::from_slice(json).map_err(strange)?))
}

fn failed_to_connect(error: &BoxError) -> bool {
    error.downcast_ref().is_some_and(reqwest::Error::is_connect)
        || error.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
}
