//! Authentication that takes an exchange of its own: OAuth2 tokens, and digest challenges.

use std::time::Duration;

use http::Method;
use http::header::{self, HeaderValue};
use http_auth::{ChallengeRef, ParamValue, PasswordClient, PasswordParams};
use penstock_flow::action::{HttpRequest, Login, TokenRequest};
use penstock_flow::redact::Redactor;
use penstock_flow::{Fault, Standard, Value};
use reqwest::{Request, Response};
use tokio::time::Instant;
use uuid::Uuid;

use super::http::{cannot_get, exchange};
use super::transport::Transport;

/// A token is replaced this long before it expires, or after half its life if that is later.
const MARGIN: Duration = Duration::from_secs(30);
const LONGEST_KEPT: Duration = Duration::from_secs(24 * 3600);
const CREDENTIAL_FIELDS: [&str; 3] = ["client_secret", "client_assertion", "password"];
const DIGEST_ALGORITHMS: [&str; 6] = ["MD5", "MD5-sess", "SHA-256", "SHA-256-sess", "SHA-512-256", "SHA-512-256-sess"];

/// A refusal may echo them, and they need not be among the host's secrets.
pub(super) fn credentials(call: &HttpRequest) -> Redactor {
    let mut texts = call.api_keys.clone();
    texts.extend(call.authorization.iter().map(|it| it.parameter.clone()));
    match &call.login {
        Some(Login::Digest { password, .. }) => texts.push(password.clone()),
        Some(Login::OAuth(request)) => {
            texts.extend(request.fields.iter().filter(|it| CREDENTIAL_FIELDS.contains(&it.0)).map(|it| it.1.clone()));
        }
        None => {}
    }
    Redactor::new(texts)
}

async fn json(client: &Transport, call: &HttpRequest, what: &str) -> Result<Value, Fault> {
    // A key of its own, or a server that honours it would give the old token again.
    let reply = exchange(client, call, &Uuid::now_v7().to_string()).await.map_err(|fault| {
        let is_refused =
            fault.kind == Standard::Communication.fault("").kind && matches!(fault.status, 400 | 401 | 403);
        let fault = cannot_get(what, fault);
        if is_refused { Standard::Authentication.fault(fault.detail.unwrap_or_default()) } else { fault }
    })?;
    Ok(Value::from_json(&reply.body).unwrap_or_default())
}

/// A new token, and until when it may be used.
pub(super) async fn token(client: &Transport, request: &TokenRequest) -> Result<(String, Instant), Fault> {
    let text = |reply: &Value, key: &str| {
        let lacking = || Standard::Authentication.fault(format!("the authority's reply is not JSON with `{key}`"));
        reply.get(key).and_then(Value::as_str).map(str::to_owned).ok_or_else(lacking)
    };
    let header = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    let mut call = HttpRequest {
        uri: request.uri.clone(),
        headers: vec![header("accept", "application/json")],
        ..Default::default()
    };
    if request.is_discovered {
        let discovery = HttpRequest { redirect: true, ..call.clone() };
        call.uri = text(&json(client, &discovery, "the OpenID configuration").await?, "token_endpoint")?;
    }
    call.headers.extend((!request.is_json).then(|| header("content-type", "application/x-www-form-urlencoded")));
    let call = HttpRequest {
        method: Method::POST,
        body: Some(Value::object(request.fields.iter().map(|(name, text)| (*name, text.as_str().into())))),
        authorization: request.authorization.clone(),
        login: Some(Login::OAuth(Box::new(request.clone()))),
        ..call
    };
    let asked_at = Instant::now();
    let reply = json(client, &call, "a token").await?;
    // Some authorities give the number as text.
    let seconds = reply.get("expires_in").and_then(|seconds| seconds.to_text().parse().ok());
    let life = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).unwrap_or(LONGEST_KEPT).min(LONGEST_KEPT);
    Ok((text(&reply, "access_token")?, asked_at + (life - MARGIN.min(life / 2))))
}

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
