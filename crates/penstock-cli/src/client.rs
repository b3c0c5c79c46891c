//! Speaks the HTTP API: to a server, or else to the same router in this process.

use axum::Router;
use axum::http::{Method, Request, StatusCode, header};
use penstock::Engine;
use penstock::internal::{self, Duty};
use penstock_server::Trust;
use penstock_server::wire::Problem;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tower::ServiceExt;

use crate::args::Filter;
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::terminal::note;

/// What a command does with a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Needs what is there, so a store that is missing is not made.
    Look,
    Add,
    /// As `Look`, and runs what it starts.
    Start,
    Run,
    /// As `Run`, with nothing to keep.
    RunQuick,
}

pub enum Client {
    Local { engine: Engine, router: Router, _scratch: Option<TempDir> },
    Remote { http: reqwest::Client, url: String, token: Option<String> },
}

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

/// For a segment of a path, or a value in a query.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub fn instance_path(id: &str) -> Result<String> {
    Ok(format!("/v1/instances/{}", id.parse::<penstock::InstanceId>()?))
}

/// `namespace/name` as two segments.
pub fn flow_path(reference: &str) -> String {
    let (namespace, name) = reference.split_once('/').unwrap_or((reference, ""));
    format!("{}/{}", escaped(namespace), escaped(name))
}

pub fn list_path(filter: &Filter, limit: usize, cursor: Option<&str>) -> String {
    let parameters = [
        ("flow", filter.flow.as_deref()),
        ("version", filter.version.as_deref()),
        ("key", filter.key.as_deref()),
        ("status", filter.status.map(penstock::Status::as_str)),
        ("priority", filter.priority.map(penstock::Priority::as_str)),
        ("task", filter.task.as_deref()),
        ("cursor", cursor),
    ];
    let labels = filter.label.iter().map(|(name, value)| format!("&label.{}={}", escaped(name), escaped(value)));
    with_query("/v1/instances", limit, parameters) + &labels.collect::<String>()
}

pub fn with_query<const N: usize>(path: &str, limit: usize, parameters: [(&str, Option<&str>); N]) -> String {
    let given = parameters.into_iter().filter_map(|(name, value)| Some(format!("&{name}={}", escaped(value?))));
    format!("{path}?limit={limit}{}", given.collect::<String>())
}

impl Client {
    pub async fn open(config: &Config, purpose: Use) -> Result<Self> {
        if let Some(server) = config.server()? {
            return Self::remote(config, server).await;
        }
        let store = config.store();
        let is_missing = matches!(purpose, Use::Look | Use::Start)
            && internal::is_file(&store.to_string_lossy())
            && store.try_exists().is_ok_and(|exists| !exists);
        if is_missing {
            note(format_args!("warning: there is no store at {}", store.display()));
        }
        let scratch =
            (is_missing || purpose == Use::RunQuick).then(TempDir::new).transpose().map_err(Failure::failed)?;
        let store = scratch.as_ref().map_or(store.to_owned(), |directory| directory.path().join("scratch.db"));
        let builder = match purpose {
            Use::Look | Use::Add => config.builder(&store, Duty::Client),
            Use::Start => config.builder(&store, Duty::Own),
            Use::Run | Use::RunQuick => config.builder(&store, Duty::Own).allow_shell().allow_script().allow_sql(),
        };
        let engine = builder.open().await.map_err(Failure::usage)?;
        Ok(Self::local(engine, scratch))
    }

    pub fn local(engine: Engine, scratch: Option<TempDir>) -> Self {
        Self::Local { router: penstock_server::router(engine.clone(), Trust::Process), engine, _scratch: scratch }
    }

    async fn remote(config: &Config, server: &str) -> Result<Self> {
        let url = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
        let url = reqwest::Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| config.refuse("server", "it must be a URL, such as http://127.0.0.1:7878"))?;
        let http = internal::http_client().await.map_err(Failure::failed)?;
        let token = config.get("token").map(|token| token.trim().to_owned());
        Ok(Self::Remote { http, url: url.as_str().trim_end_matches('/').to_owned(), token })
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local { .. })
    }

    pub async fn close(&self) {
        if let Self::Local { engine, .. } = self {
            engine.shutdown().await;
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Reply<T> {
        self.call(Method::GET, path, Vec::new()).await.map(|reply| reply.1)
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Reply<(StatusCode, T)> {
        let body = serde_json::to_vec(body).map_err(|error| Refusal::NoReply(error.to_string()))?;
        self.call(method, path, body).await
    }

    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Reply<(StatusCode, T)> {
        let (status, bytes) = self.exchange(method, path, body).await.map_err(|error| {
            let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
            let (name, cause) = (self.name(), causes.last().unwrap_or(&*error));
            if error.downcast_ref().is_some_and(reqwest::Error::is_connect) {
                return Refusal::NotSent(format!("cannot reach {name}: {cause}"));
            }
            Refusal::NoReply(format!("no reply from {name}: {cause}"))
        })?;
        let strange = |_| Refusal::NoReply(format!("{} answered {status}, and not as Penstock does", self.name()));
        if !status.is_success() {
            return Err(serde_json::from_slice(&bytes).map_or_else(strange, Refusal::Problem));
        }
        let json: &[u8] = if bytes.is_empty() { b"null" } else { &bytes };
        Ok((status, serde_json::from_slice(json).map_err(strange)?))
    }

    fn name(&self) -> &str {
        match self {
            Self::Local { .. } => "the engine",
            Self::Remote { url, .. } => url,
        }
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> std::result::Result<(StatusCode, axum::body::Bytes), penstock::BoxError> {
        match self {
            Self::Local { router, .. } => {
                let request = Request::builder().method(method).uri(path).body(axum::body::Body::from(body))?;
                let response = router.clone().oneshot(request).await?;
                Ok((response.status(), axum::body::to_bytes(response.into_body(), usize::MAX).await?))
            }
            Self::Remote { http, url, token } => {
                let kind = if path.starts_with("/v1/flows") { "application/yaml" } else { "application/json" };
                let mut request = http.request(method, format!("{url}{path}")).header(header::CONTENT_TYPE, kind);
                if let Some(token) = token {
                    request = request.bearer_auth(token);
                }
                let response = request.body(body).send().await?;
                Ok((response.status(), response.bytes().await?))
            }
        }
    }
}
