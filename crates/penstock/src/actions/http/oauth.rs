//! Gets OAuth2 and OpenID tokens.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::Method;
use penstock_flow::action::{HttpRequest, Login, TokenRequest};
use penstock_flow::{Fault, Standard, Value};
use tokio::time::Instant;
use uuid::Uuid;

use super::credentials::credentials;
use super::exchange::exchange;
use super::faults::cannot_get;
use super::request_body::{FORM, JSON};
use super::transport::Transport;

/// A token is replaced this long before it expires, or after half its life if that is later.
const MARGIN: Duration = Duration::from_secs(30);
const LONGEST_KEPT: Duration = Duration::from_secs(24 * 3600);

/// What a reply in the form of RFC 6749's errors says.
fn stated_error(reply: &Value, call: &HttpRequest) -> Option<String> {
    let stated = ["error", "error_description", "error_uri"].iter().filter_map(|key| reply.get(key)?.as_str());
    let stated = Vec::from_iter(stated).join(": ");
    (!stated.is_empty()).then(|| credentials(call).excerpt(&stated, 0..stated.len()))
}

/// The authority's reply, and the text that it must have under `key`.
async fn ask(client: &Transport, call: &HttpRequest, what: &str, key: &str) -> Result<(Value, String), Fault> {
    // A key of its own, or a server that honours it would give the old token again.
    let reply = exchange(client, call, &Uuid::now_v7().to_string()).await.map_err(|mut fault| {
        let is_refused =
            fault.kind == Standard::Communication.fault("").kind && matches!(fault.status, 400 | 401 | 403);
        let body = Value::from_json(fault.detail.as_deref().unwrap_or_default().as_bytes()).unwrap_or_default();
        // Without a description, the cause may be in any other field of the body.
        if body.get("error_description").is_some() {
            fault.detail = stated_error(&body, call).or(fault.detail.take());
        }
        let is_misplaced = matches!(fault.status, 404 | 405) && call.method == Method::POST;
        let what = match call.uri.parse::<reqwest::Url>().ok().filter(|_| is_misplaced) {
            Some(url) => &format!("{what} from the path {} (see `endpoints.token`)", url.path()),
            None => what,
        };
        let fault = cannot_get(what, fault);
        if is_refused { Standard::Authentication.fault(fault.detail.unwrap_or_default()) } else { fault }
    })?;
    let reply = Value::from_json(&reply.body).unwrap_or_default();
    match reply.get(key).and_then(Value::as_str).map(str::to_owned) {
        Some(text) => Ok((reply, text)),
        // Some authorities refuse with status 200.
        None => Err(Standard::Authentication.fault(match stated_error(&reply, call) {
            Some(error) => format!("cannot get {what}: {error}"),
            None => format!("the authority's reply is not JSON with `{key}`"),
        })),
    }
}

/// A new token, and until when it may be used.
pub(super) async fn token(client: &Transport, request: &TokenRequest) -> Result<(String, Instant), Fault> {
    let header = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    let mut call =
        HttpRequest { uri: request.uri.clone(), headers: vec![header("accept", JSON)], ..Default::default() };
    let mut configuration = Value::Null;
    if request.is_discovered {
        let discovery = HttpRequest { redirect: true, ..call.clone() };
        (configuration, call.uri) = ask(client, &discovery, "the OpenID configuration", "token_endpoint").await?;
    }
    call.headers.extend((!request.is_json).then(|| header("content-type", FORM)));
    let call = HttpRequest {
        method: Method::POST,
        body: Some(Value::object(request.fields.iter().map(|(name, text)| (*name, text.as_str().into())))),
        authorization: request.authorization.clone(),
        login: Some(Login::OAuth(Box::new(request.clone()))),
        ..call
    };
    let asked_at = Instant::now();
    let (reply, token) = ask(client, &call, "a token", "access_token").await?;
    check_issuer(request, &token, &configuration)?;
    // Some authorities give the number as text.
    let seconds = reply.get("expires_in").and_then(|seconds| seconds.to_text().parse().ok());
    let life = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).unwrap_or(LONGEST_KEPT).min(LONGEST_KEPT);
    Ok((token, asked_at + (life - MARGIN.min(life / 2))))
}

/// A token's issuer is the one that it names. For a token that names none, it is the one that the OpenID configuration
/// names, or else any whose URL the token endpoint is under.
fn check_issuer(request: &TokenRequest, token: &str, configuration: &Value) -> Result<(), Fault> {
    let claims = jwt_claims(token).unwrap_or_default();
    let is_above_endpoint = |issuer: &String| request.uri.starts_with(&format!("{}/", issuer.trim_end_matches('/')));
    let problem = match claims.get("iss").or(configuration.get("issuer")).map(Value::to_text) {
        _ if request.issuers.is_empty() => return Ok(()),
        Some(issuer) if request.issuers.contains(&issuer) => return Ok(()),
        Some(issuer) => format!("the token is from `{issuer}`, which is not among `issuers`"),
        None if request.issuers.iter().any(is_above_endpoint) => return Ok(()),
        None => "the token names no issuer, and its endpoint is under none of `issuers`".to_owned(),
    };
    Err(Standard::Authentication.fault(problem))
}

/// The signature is not checked, because the token has come straight from the authority.
fn jwt_claims(token: &str) -> Option<Value> {
    let [_, claims, _] = Vec::from_iter(token.split('.'))[..] else { return None };
    Value::from_json(&BASE64_URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?).ok()
}
