//! Who may do what.
//!
//! A request needs a token, on loopback too: a proxy's requests come from there, and so do a flow's own HTTP calls.
//!
//! Under `--no-auth` any local program is trusted, but a web page is not: it cannot choose its `Origin`, and a name
//! that it has rebound to loopback shows in `Host`.

use std::net::IpAddr;
use std::time::SystemTime;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use penstock::Role;
use serde::Serialize;
use utoipa::ToSchema;

use crate::extract::NoQuery;
use crate::problem::Result;
use crate::token_cache::FRESH;
use crate::wire::{Problem, TokenRole, time};
use crate::{App, cloudevents, hooks};

const NO_TOKEN: &str = "this needs a token, sent as `Authorization: Bearer TOKEN`. On the server's machine, \
    `penstock token show` prints the one that the server saved, and `penstock token create --role ROLE` makes another";

/// Who is let in without a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// Everyone, because the router is within the caller's process.
    Process,
    /// Programs on this machine, as under `--no-auth`.
    Loopback,
    /// No one.
    Tokens,
}

pub(crate) async fn identify(app: &App, path: &str, headers: &HeaderMap) -> Result<Caller> {
    let local = || Caller { role: Role::Admin, name: "local".to_owned(), pools: Vec::new(), expires_at: None };
    let unauthorized = |detail: &str| Problem::new(StatusCode::UNAUTHORIZED, detail);
    let credentials = headers.get(header::AUTHORIZATION).map(|value| value.to_str().unwrap_or_default());
    match (app.trust, credentials) {
        (Trust::Process, _) => Ok(local()),
        (Trust::Loopback, None) => check_local(headers).map(|()| local()),
        (Trust::Tokens, None) => Err(unauthorized(NO_TOKEN)),
        (_, Some(credentials)) => {
            let bearer = credentials.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            let (_, secret) = bearer.ok_or_else(|| unauthorized("`Authorization` must be `Bearer TOKEN`"))?;
            match bearer_of(app, path, secret.trim()).await? {
                None => Err(unauthorized("the token is unknown or revoked")),
                Some(Caller { expires_at: Some(end), .. }) if end <= SystemTime::now() => {
                    Err(unauthorized(&format!("the token expired at {}", time(end))))
                }
                Some(caller) => Ok(caller),
            }
        }
    }
}

/// The metrics matter most while the store is down or stalled, so then the tokens that were last read still open them.
async fn bearer_of(app: &App, path: &str, secret: &str) -> Result<Option<Caller>> {
    let last = if path == "/metrics" { app.tokens.last_bearer_of(secret).await } else { None };
    let current = app.tokens.bearer_of(&app.engine, secret);
    match last {
        Some(last) => Ok(tokio::time::timeout(FRESH, current).await.ok().and_then(Result::ok).unwrap_or(Some(last))),
        None => current.await,
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    })
}

fn check_local(headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let host = text(header::HOST).unwrap_or_default();
    let detail = match text(header::ORIGIN) {
        _ if !is_loopback(&host) => format!("the Host `{host}` is not a loopback name, so the request needs a token"),
        Some(origin) if !["http", "https"].iter().any(|it| origin.eq_ignore_ascii_case(&format!("{it}://{host}"))) => {
            format!("requests from the Origin `{origin}` are refused")
        }
        _ => return Ok(()),
    };
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}

pub(crate) fn require(role: Role, needed: Role) -> Result<()> {
    let rank = |role| [Role::Read, Role::Run, Role::Deploy].iter().position(|it| *it == role);
    let is_allowed =
        role == Role::Admin || role == needed || rank(needed).is_some_and(|least| rank(role) > Some(least));
    if is_allowed {
        return Ok(());
    }
    Err(Problem::new(StatusCode::FORBIDDEN, format!("this needs the role `{needed}`, and the token has `{role}`")))
}

/// Whatever is not listed needs `admin`, so a new route begins closed. A route may demand more of some requests.
fn needed(method: &Method, path: &str) -> Role {
    let asks_for_runs = || path.ends_with("/trigger") || path.ends_with("/backfill");
    match *method {
        _ if path.starts_with("/v1/tokens") => Role::Admin,
        Method::GET | Method::HEAD => Role::Read,
        Method::POST if path.starts_with("/v1/runners/") => Role::Runner,
        Method::POST | Method::PATCH if path.starts_with("/v1/instances") || path == "/v1/events" => Role::Run,
        Method::POST if path.starts_with("/v1/hooks/") || path == "/v1/operations" => Role::Run,
        Method::POST if path.starts_with("/v1/schedules/") && asks_for_runs() => Role::Run,
        Method::DELETE if path.starts_with("/v1/operations/") => Role::Run,
        Method::POST | Method::DELETE if path.starts_with("/v1/flows") => Role::Deploy,
        Method::POST if path.starts_with("/v1/schedules/") => Role::Deploy,
        _ => Role::Admin,
    }
}

pub(crate) async fn guard(State(app): State<App>, mut request: Request, next: Next) -> Result<Response> {
    let is_probe = matches!(request.uri().path(), "/healthz" | "/readyz");
    // The attempt's own token is in the path.
    let ends_attempt = request.uri().path().starts_with("/v1/attempts/");
    let is_open =
        (is_probe && app.trust == Trust::Tokens) || ends_attempt || hooks::is_signed(&app.engine, request.uri().path());
    if !is_open {
        let caller = identify(&app, request.uri().path(), request.headers()).await?;
        let method = if cloudevents::is_handshake(&request) { &Method::POST } else { request.method() };
        require(caller.role, needed(method, request.uri().path()))?;
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Caller {
    #[schema(value_type = TokenRole)]
    pub role: Role,
    /// That of its token, or `local` if it needs none.
    #[serde(skip)]
    pub name: String,
    /// Those that a `runner` may serve.
    #[serde(skip)]
    pub pools: Vec<String>,
    #[serde(skip)]
    pub expires_at: Option<SystemTime>,
}

/// Tells the caller its role.
#[utoipa::path(get, path = "/v1/caller", operation_id = "get_caller", tag = "tokens",
    responses((status = 200, description = "The caller.", body = Caller), Problem))]
pub(crate) async fn caller(Extension(caller): Extension<Caller>, _: NoQuery) -> Json<Caller> {
    Json(caller)
}
