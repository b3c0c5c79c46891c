//! Who may do what.
//!
//! On loopback any local program is trusted, but a web page is not: it cannot choose its `Origin`, and a name that
//! it has rebound to loopback shows in `Host`. Anywhere else a request needs a token.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use penstock::internal::{self, Role, Token};
use penstock::{Engine, Error};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use crate::extract::NoQuery;
use crate::problem::Result;
use crate::wire::{Problem, TokenRole};
use crate::{App, hooks};

/// How long a token that another process revoked can still work here.
const FRESH: Duration = Duration::from_secs(1);

/// Who is let in without a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// Everyone, because the router is within the caller's process.
    Process,
    Loopback,
    Tokens,
}

pub(crate) struct Gate {
    trust: Trust,
    tokens: Mutex<Option<(Instant, Vec<Token>)>>,
}

/// The secrets are random and long, so a fast hash is enough.
pub(crate) fn hash(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

impl Gate {
    pub fn new(trust: Trust) -> Self {
        Self { trust, tokens: Mutex::default() }
    }

    pub async fn forget_tokens(&self) {
        *self.tokens.lock().await = None;
    }

    async fn role_of(&self, engine: &Engine, secret: &str) -> Result<Option<Role>> {
        let hash = hash(secret);
        let find = |tokens: &[Token]| tokens.iter().find(|token| token.hash == hash).map(|token| token.role);
        let cached = self.tokens.lock().await.as_ref().filter(|it| it.0.elapsed() < FRESH).and_then(|it| find(&it.1));
        if cached.is_some() {
            return Ok(cached);
        }
        // Held during the read, so that a revocation cannot be overwritten by an older list.
        let mut cache = self.tokens.lock().await;
        let tokens = internal::store(engine).tokens().await.map_err(Error::from)?;
        Ok(find(&cache.insert((Instant::now(), tokens)).1))
    }

    async fn role(&self, engine: &Engine, headers: &HeaderMap) -> Result<Role> {
        let unauthorized = |detail: &str| Problem::new(StatusCode::UNAUTHORIZED, detail);
        let credentials = headers.get(header::AUTHORIZATION).map(|value| value.to_str().unwrap_or_default());
        match (self.trust, credentials) {
            (Trust::Process, _) => Ok(Role::Admin),
            (Trust::Loopback, None) => check_local(headers).map(|()| Role::Admin),
            (Trust::Tokens, None) => {
                Err(unauthorized("send `Authorization: Bearer TOKEN`; see `penstock token create`"))
            }
            (_, Some(credentials)) => {
                let bearer = credentials.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
                let (_, secret) = bearer.ok_or_else(|| unauthorized("`Authorization` must be `Bearer TOKEN`"))?;
                self.role_of(engine, secret.trim())
                    .await?
                    .ok_or_else(|| unauthorized("the token is unknown or revoked"))
            }
        }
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
        Some(origin) if !origin.eq_ignore_ascii_case(&format!("http://{host}")) => {
            format!("requests from the Origin `{origin}` are refused")
        }
        _ => return Ok(()),
    };
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}

pub(crate) fn require(role: Role, needed: Role) -> Result<()> {
    if role as u8 >= needed as u8 {
        return Ok(());
    }
    Err(Problem::new(StatusCode::FORBIDDEN, format!("this needs the role `{needed}`, and the token has `{role}`")))
}

/// Whatever is not listed needs `admin`, so a new route begins closed.
fn needed(method: &Method, path: &str) -> Role {
    match *method {
        _ if path.starts_with("/v1/tokens") => Role::Admin,
        Method::GET | Method::HEAD => Role::Read,
        Method::POST | Method::PATCH if path.starts_with("/v1/instances") || path == "/v1/events" => Role::Run,
        Method::POST if path.starts_with("/v1/hooks/") => Role::Run,
        _ => Role::Admin,
    }
}

pub(crate) async fn guard(State(app): State<App>, mut request: Request, next: Next) -> Result<Response> {
    let is_probe = matches!(request.uri().path(), "/healthz" | "/readyz");
    let is_open = (is_probe && app.gate.trust == Trust::Tokens) || hooks::is_signed(&app.engine, request.uri().path());
    if !is_open {
        let role = app.gate.role(&app.engine, request.headers()).await?;
        require(role, needed(request.method(), request.uri().path()))?;
        request.extensions_mut().insert(role);
    }
    Ok(next.run(request).await)
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Caller {
    #[schema(value_type = TokenRole)]
    role: Role,
}

/// Tells the caller its role.
#[utoipa::path(get, path = "/v1/caller", operation_id = "get_caller", tag = "tokens",
    responses((status = 200, description = "The caller.", body = Caller), Problem))]
pub(crate) async fn caller(Extension(role): Extension<Role>, _: NoQuery) -> Json<Caller> {
    Json(Caller { role })
}
