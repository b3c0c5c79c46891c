//! Sends requests to a server, with the token that was given or else the one that the server saved.

use axum::body::{Body, Bytes};
use axum::http::{Method, Request, StatusCode, header};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use penstock::internal;
use reqwest::Url;
use serde::de::DeserializeOwned;

use crate::failure::{Failure, Result};
use crate::reply::{RawReply, Refusal, Reply, decode, read};
use crate::saved::{RunningServer, Saved, local_url};

const REMEDY: &str = "Make one where the server's store is, with `penstock token create --role admin`, and give it \
    in PENSTOCK_TOKEN or with --token";

pub enum Credentials {
    Given(String),
    Saved(Saved),
}

pub struct Remote {
    url: Url,
    credentials: Credentials,
    http: reqwest::Client,
    /// Carries saved tokens. Unlike `http`, it ignores the proxies that the environment names.
    direct: hyper_util::client::legacy::Client<HttpConnector, Body>,
}

fn media_type(path: &str) -> &'static str {
    if path.starts_with("/v1/flows") { "application/yaml" } else { "application/json" }
}

/// Puts `detail` in place of the server's own, if the server refused the request for its token.
fn explain_unauthorized<T>(mut reply: Reply<T>, detail: impl FnOnce() -> String) -> Reply<T> {
    if let Err(Refusal::Problem(problem)) = &mut reply
        && problem.status == StatusCode::UNAUTHORIZED
    {
        problem.detail = detail();
    }
    reply
}

impl Remote {
    pub async fn new(url: Url, credentials: Credentials) -> Result<Self> {
        let http = internal::http_client().await.map_err(Failure::failed)?;
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let direct = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
        Ok(Self { url, credentials, http, direct })
    }

    fn name(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Bytes) -> Reply<(StatusCode, T)> {
        let saved = match &self.credentials {
            Credentials::Given(token) => return decode(self.name(), self.send(Some(token), method, path, body).await),
            Credentials::Saved(saved) => saved,
        };
        // Looked up for each request, because the server may have stopped since the last.
        if let Some(server) = self.find_among(saved).await {
            return self.call_directly(&server, method, path, body).await;
        }
        let reply = self.send(None, method.clone(), path, body.clone()).await;
        // A server that is still starting accepts connections before it has saved its token.
        if matches!(reply, Ok((StatusCode::UNAUTHORIZED, _)))
            && let Some(server) = self.find_among(saved).await
        {
            return self.call_directly(&server, method, path, body).await;
        }
        explain_unauthorized(decode(self.name(), reply), || {
            format!("{} needs a token, and this user has none saved for it. {REMEDY}", self.name())
        })
    }

    /// The server that the URL names, with its saved token, once the server has accepted that token.
    pub async fn saved_sign_in(&self, saved: &Saved) -> Result<RunningServer> {
        let missing = || Failure::failed(format!("no running server has saved a token for {}. {REMEDY}", self.name()));
        let server = self.find_among(saved).await.ok_or_else(missing)?;
        self.call_directly::<serde_json::Value>(&server, Method::GET, "/v1/caller", Bytes::new()).await?;
        Ok(server)
    }

    async fn find_among(&self, saved: &Saved) -> Option<RunningServer> {
        let port = self.url.port_or_known_default().filter(|_| self.url.scheme() == "http")?;
        let mut servers = saved.running_servers();
        servers.retain(|server| server.address.port() == port);
        if servers.is_empty() {
            return None;
        }
        let mut targets = tokio::net::lookup_host(format!("{}:{port}", self.url.host_str()?)).await.ok()?;
        let found = targets.find_map(|target| servers.iter().position(|server| server.listens_at(target)))?;
        Some(servers.swap_remove(found))
    }

    /// Connects to the server's own address, and not to the URL's name: `localhost` may also lead to `::1`, where
    /// another program can listen on the same port.
    async fn call_directly<T: DeserializeOwned>(
        &self,
        server: &RunningServer,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Reply<(StatusCode, T)> {
        let exchange = async {
            let request = Request::builder()
                .method(method)
                .uri(format!("{}{}{path}", local_url(server.address), self.url.path().trim_end_matches('/')))
                .header(header::CONTENT_TYPE, media_type(path))
                .header(header::AUTHORIZATION, format!("Bearer {}", server.token));
            read(self.direct.request(request.body(Body::from(body))?).await?.map(Body::new)).await
        };
        explain_unauthorized(decode(self.name(), exchange.await), || {
            format!("the token that {} saved has been revoked. {REMEDY}", self.name())
        })
    }

    async fn send(&self, token: Option<&str>, method: Method, path: &str, body: Bytes) -> RawReply {
        let mut request = self.http.request(method, format!("{}{path}", self.name()));
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        let response = request.header(header::CONTENT_TYPE, media_type(path)).body(body).send().await?;
        Ok((response.status(), response.bytes().await?))
    }
}
