//! Answers the challenges of digest authentication.

use http::header::{self, HeaderValue};
use http_auth::{ChallengeRef, ParamValue, PasswordClient, PasswordParams};
use reqwest::{Request, Response};

const DIGEST_ALGORITHMS: [&str; 6] = ["MD5", "MD5-sess", "SHA-256", "SHA-256-sess", "SHA-512-256", "SHA-512-256-sess"];

/// An algorithm's name may come in any case, and the library knows only one.
fn with_standard_case(mut challenge: ChallengeRef<'_>) -> ChallengeRef<'_> {
    for (_, value) in challenge.params.iter_mut().filter(|(name, _)| name.eq_ignore_ascii_case("algorithm")) {
        let standard = DIGEST_ALGORITHMS.into_iter().find(|name| name.eq_ignore_ascii_case(value.as_escaped()));
        if let Some(Ok(standard)) = standard.map(ParamValue::try_from_escaped) {
            *value = standard;
        }
    }
    challenge
}

/// The request again with an answer to the digest challenge in `response`, if it has one.
pub(super) fn answered(mut request: Request, response: &Response, username: &str, password: &str) -> Option<Request> {
    let challenges = response.headers().get_all(header::WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
    let challenges = challenges.filter_map(|it| http_auth::parse_challenges(it).ok()).flatten().map(with_standard_case);
    let mut client = challenges.fold(PasswordClient::builder(), |builder, it| builder.challenge(&it)).build().ok()?;
    let url = request.url();
    let uri = &url.query().map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path()));
    let body = Some(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
    let answer = client.respond(&PasswordParams { username, password, uri, method: request.method().as_str(), body });
    request.headers_mut().insert(header::AUTHORIZATION, HeaderValue::try_from(answer.ok()?).ok()?);
    Some(request)
}
