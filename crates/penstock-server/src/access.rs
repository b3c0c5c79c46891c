//! Who may do what.
//!
//! A request needs a token, on loopback too: a proxy's requests come from there, and so do a flow's own HTTP calls.
//!
//! A role decides which routes a caller may use. Its namespaces decide what exists for it: the guard makes the caller the
//! request's actor, and the engine shows an actor nothing outside those.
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
use penstock::actor::{Actor, Namespaces};
use percent_encoding::percent_decode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::extract::NoQuery;
use crate::problem::Result;
use crate::token_cache::FRESH;
use crate::wire::{Problem, TokenRole, time};
use crate::{App, cloudevents, hooks};

const NO_TOKEN: &str = "this needs a token, sent as `Authorization: Bearer TOKEN`. On the server's machine, \
    `penstock token show` prints the one that the server saved, and `penstock token create --role ROLE` makes another";

/// Why a change is made, for the audit log. It is percent-encoded.
pub const REASON_HEADER: &str = "penstock-reason";
/// Narrows what a request reads to some namespaces.
const NAMESPACE_HEADER: &str = "penstock-namespace";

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
    let local = || Caller::new("local".to_owned(), Role::Admin, None);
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
                None if app.provider.is_some() && secret.matches('.').count() == 2 => {
                    Err(unauthorized("the token is not a JWT that is signed by a supported algorithm"))
                }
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
    if let Some((provider, header)) =
        app.provider.as_ref().and_then(|it| Some((it, jsonwebtoken::decode_header(secret).ok()?)))
    {
        return provider.bearer_of(secret, &header).await.map(Some);
    }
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
        _ if path.starts_with("/v1/tokens") || path == "/v1/audit" => Role::Admin,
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

fn reason(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(given) = headers.get(REASON_HEADER).filter(|given| !given.is_empty()) else { return Ok(None) };
    let reason = percent_decode(given.as_bytes()).decode_utf8();
    let reason =
        reason.map_err(|_| Problem::bad_request("`Penstock-Reason` must be UTF-8, which may be percent-encoded"))?;
    penstock::actor::check_reason(&reason)?;
    Ok(Some(reason.into_owned()))
}

/// The caller's, or as many of those as the request asks for.
fn namespaces(caller: &Caller, request: &Request) -> Result<Option<Namespaces>> {
    let Some(asked) = request.headers().get(NAMESPACE_HEADER).filter(|asked| !asked.is_empty()) else {
        return Ok(caller.namespaces.clone());
    };
    if !request.method().is_safe() {
        return Err(Problem::bad_request("`Penstock-Namespace` only narrows what is read, so nothing was done"));
    }
    let asked = Namespaces::new(String::from_utf8_lossy(asked.as_bytes()).split(',')).map_err(Problem::bad_request)?;
    Ok(Some(caller.namespaces.as_ref().map_or(asked.clone(), |own| own.intersection(&asked))))
}

pub(crate) async fn guard(State(app): State<App>, mut request: Request, next: Next) -> Result<Response> {
    let (path, headers) = (request.uri().path(), request.headers());
    let is_probe = matches!(path, "/healthz" | "/readyz");
    let actor = if (is_probe && app.trust == Trust::Tokens) || path == "/v1/sign-in" {
        // It may change nothing, and sees nothing.
        Actor { namespaces: Some(Namespaces::none()), ..Actor::default() }
    } else if path.starts_with("/v1/attempts/") {
        // The attempt's own token is in the path. Any other only says who has used that.
        let name =
            identify(&app, path, headers).await.map_or_else(|_| "attempt:token".to_owned(), |caller| caller.name);
        Actor { name, namespaces: None, reason: reason(headers)? }
    } else if let Some(hook) = hooks::signer(&app.engine, path) {
        hook
    } else {
        let caller = identify(&app, path, headers).await?;
        let method = if cloudevents::is_handshake(&request) { &Method::POST } else { request.method() };
        require(caller.role, needed(method, path))?;
        if caller.namespaces.is_some() && matches!(path, "/v1/hosts" | "/v1/config") {
            let detail = "this concerns the whole cluster, so it needs a token that is not confined to namespaces";
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        let actor =
            Actor { name: caller.name.clone(), namespaces: namespaces(&caller, &request)?, reason: reason(headers)? };
        request.extensions_mut().insert(Caller { reason: actor.reason.clone(), ..caller });
        actor
    };
    Ok(penstock::actor::acting_as(Some(actor.into()), next.run(request)).await)
}

#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Caller {
    #[schema(value_type = TokenRole)]
    pub role: Role,
    /// That of its token, `oidc:` and a person's, or `local` if it needs no token.
    pub name: String,
    /// Those that it is confined to, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    pub namespaces: Option<Namespaces>,
    /// Those that a `runner` may serve.
    #[serde(skip)]
    pub pools: Vec<String>,
    #[serde(skip)]
    pub expires_at: Option<SystemTime>,
    /// That of its request.
    #[serde(skip)]
    pub reason: Option<String>,
}

impl Caller {
    pub fn new(name: String, role: Role, namespaces: Option<Namespaces>) -> Self {
        Self { role, name, namespaces, pools: Vec::new(), expires_at: None, reason: None }
    }
}

/// Tells the caller its name, its role and its namespaces.
#[utoipa::path(get, path = "/v1/caller", operation_id = "get_caller", tag = "tokens",
    responses((status = 200, description = "The caller.", body = Caller), Problem))]
pub(crate) async fn caller(Extension(caller): Extension<Caller>, _: NoQuery) -> Json<Caller> {
    Json(caller)
}
