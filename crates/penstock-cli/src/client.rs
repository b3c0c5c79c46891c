//! Speaks the HTTP API: to a server, or else to the same router in this process.

use std::collections::BTreeMap;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use penstock::net::tls;
use penstock::{Engine, HostMode};
use penstock_server::{Trust, wire};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tower::ServiceExt;

use crate::args::Filter;
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::remote::{Credentials, Remote};
use crate::reply::{Call, accepted, decode};
pub use crate::reply::{Refusal, Reply};
use crate::saved::Saved;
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
    Local { engine: Engine, router: Router, reason: Option<String>, _scratch: Option<TempDir> },
    Remote(Box<Remote>),
}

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

impl Filter {
    /// For a listing or a count. Each parameter begins with `&`.
    pub fn to_query(&self) -> Result<String> {
        let labels =
            self.labels()?.into_iter().map(|(name, value)| format!("&label.{}={}", escaped(&name), escaped(&value)));
        let others = parameters([
            ("namespace", self.namespace.as_deref()),
            ("flow", self.flow.as_deref()),
            ("version", self.version.as_deref()),
            ("key", self.key.as_deref()),
            ("status", self.status.map(penstock::Status::as_str)),
            ("priority", self.priority.map(penstock::Priority::as_str)),
            ("task", self.task.as_deref()),
            ("id", self.id.as_deref()),
            ("parent", self.parent.as_deref()),
            ("rerun_of", self.rerun_of.as_deref()),
            ("error", self.error.as_deref()),
            ("created_after", self.created_after.as_deref()),
            ("created_before", self.created_before.as_deref()),
            ("finished_after", self.finished_after.as_deref()),
            ("finished_before", self.finished_before.as_deref()),
        ]);
        Ok(others + &labels.collect::<String>())
    }

    fn labels(&self) -> Result<BTreeMap<String, String>> {
        let labels = BTreeMap::from_iter(self.label.iter().cloned());
        match self.label.iter().find(|(name, value)| labels.get(name) != Some(value)) {
            Some((name, _)) => {
                Err(Failure::usage(format!("--label gives `{name}` two values, and no instance has both")))
            }
            None => Ok(labels),
        }
    }

    /// For an operation.
    pub fn to_wire(&self) -> Result<wire::Filter> {
        let Self {
            namespace,
            flow,
            status,
            priority,
            key,
            version,
            task,
            id,
            parent,
            rerun_of,
            error,
            label: _,
            created_after,
            created_before,
            finished_after,
            finished_before,
        } = self.clone();
        Ok(wire::Filter {
            namespace,
            flow,
            version,
            status,
            priority,
            key,
            task,
            id,
            parent,
            rerun_of,
            error,
            labels: self.labels()?,
            suspending: false,
            created_after,
            created_before,
            finished_after,
            finished_before,
        })
    }
}

fn parameters<const N: usize>(all: [(&str, Option<&str>); N]) -> String {
    all.into_iter().filter_map(|(name, value)| Some(format!("&{name}={}", escaped(value?)))).collect()
}

pub fn with_query<const N: usize>(path: &str, limit: usize, others: [(&str, Option<&str>); N]) -> String {
    format!("{path}?limit={limit}{}", parameters(others))
}

impl Client {
    pub async fn open(config: &Config, purpose: Use) -> Result<Self> {
        if let Some(server) = config.server()? {
            return Self::remote(config, server);
        }
        let store = config.store();
        let is_missing = matches!(purpose, Use::Look | Use::Start)
            && penstock::store::is_file(&store.to_string_lossy())
            && store.try_exists().is_ok_and(|exists| !exists);
        if is_missing {
            note(format_args!("warning: there is no store at {}", store.display()));
        }
        let scratch =
            (is_missing || purpose == Use::RunQuick).then(TempDir::new).transpose().map_err(Failure::failed)?;
        let store = scratch.as_ref().map_or(store.to_owned(), |directory| directory.path().join("scratch.db"));
        let builder = match purpose {
            Use::Look | Use::Add => config.builder(&store, HostMode::Client),
            Use::Start => config.builder(&store, HostMode::Own),
            Use::Run | Use::RunQuick => config.builder(&store, HostMode::Own).allow_shell().allow_script().allow_sql(),
        };
        let engine = builder.open().await.map_err(Failure::usage)?;
        Ok(Self::local(engine, config.reason.as_deref(), scratch))
    }

    pub fn local(engine: Engine, reason: Option<&str>, scratch: Option<TempDir>) -> Self {
        let router = penstock_server::router(engine.clone(), Trust::Process);
        Self::Local { router, engine, reason: reason.map(escaped), _scratch: scratch }
    }

    fn remote(config: &Config, server: &str) -> Result<Self> {
        let url = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
        let url = reqwest::Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| config.refuse("server", "it must be a URL, such as http://127.0.0.1:7878"))?;
        let token = config.get("token").map(|token| token.trim().to_owned());
        let credentials = token.map_or_else(|| Credentials::Saved(Saved::new(config)), Credentials::Given);
        let trusted = match config.get("ca_file") {
            Some(file) => {
                tls::pem::certificates(file.as_ref()).map_err(|problem| config.refuse("ca_file", &problem))?
            }
            None => tls::system_roots(),
        };
        Ok(Self::Remote(Box::new(Remote::new(url, credentials, trusted, config.reason.as_deref().map(escaped))?)))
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
        let reason = match self {
            Self::Local { reason, .. } => reason.as_deref(),
            Self::Remote(remote) => remote.reason.as_deref(),
        };
        decode(self.peer(), self.exchange(&Call { method, path, body: body.into(), last_event: None, reason }).await?)
            .await
    }

    /// The body of a reply as it comes. `last_event` is the id of the last server-sent event that has been read.
    pub async fn stream(&self, path: &str, last_event: Option<&str>) -> Reply<Body> {
        Ok(self
            .exchange(&Call { method: Method::GET, path, body: Bytes::new(), last_event, reason: None })
            .await?
            .into_body())
    }

    fn peer(&self) -> &str {
        if let Self::Remote(remote) = self { remote.name() } else { "the engine" }
    }

    async fn exchange(&self, call: &Call<'_>) -> Reply<Response> {
        match self {
            Self::Local { router, .. } => {
                let reply = async { Ok(router.clone().oneshot(call.request(None)?.map(Body::from)).await?) };
                accepted(self.peer(), reply.await).await
            }
            Self::Remote(remote) => remote.exchange(call).await,
        }
    }
}
