//! Sends requests to a server, with the token that was given or else the one that the server saved.

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use reqwest::Url;

use crate::failure::{Failure, Result};
use crate::reply::{Call, RawReply, Refusal, Reply, accepted};
use crate::saved::{RunningServer, Saved};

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
    /// Carries saved tokens over plain HTTP. Unlike `http`, it ignores the proxies that the environment names.
    direct: hyper_util::client::legacy::Client<HttpConnector, Body>,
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
    pub fn new(url: Url, credentials: Credentials, http: reqwest::Client) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let direct = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
        Self { url, credentials, http, direct }
    }

    pub fn name(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub async fn exchange(&self, call: &Call<'_>) -> Reply<Response> {
        let saved = match &self.credentials {
            Credentials::Given(token) => return accepted(self.name(), self.send(Some(token), call).await).await,
            Credentials::Saved(saved) => saved,
        };
        // Looked up for each request, because the server may have stopped since the last.
        if let Some(server) = self.find_among(saved).await {
            return self.call_directly(&server, call).await;
        }
        let reply = self.send(None, call).await;
        // A server that is still starting accepts connections before it has saved its token.
        if reply.as_ref().is_ok_and(|reply| reply.status() == StatusCode::UNAUTHORIZED)
            && let Some(server) = self.find_among(saved).await
        {
            return self.call_directly(&server, call).await;
        }
        explain_unauthorized(accepted(self.name(), reply).await, || {
            format!("{} needs a token, and this user has none saved for it. {REMEDY}", self.name())
        })
    }

    /// The server that the URL names, with its saved token, once the server has accepted that token.
    pub async fn saved_sign_in(&self, saved: &Saved) -> Result<RunningServer> {
        let missing = || Failure::failed(format!("no running server has saved a token for {}. {REMEDY}", self.name()));
        let server = self.find_among(saved).await.ok_or_else(missing)?;
        let call = Call { method: Method::GET, path: "/v1/caller", body: Bytes::new(), last_event: None };
        self.call_directly(&server, &call).await?;
        Ok(server)
    }

    async fn find_among(&self, saved: &Saved) -> Option<RunningServer> {
        let port = self.url.port_or_known_default()?;
        let mut servers = saved.running_servers();
        servers.retain(|server| server.endpoint.address.port() == port && server.endpoint.scheme() == self.url.scheme());
        if servers.is_empty() {
            return None;
        }
        let mut targets = tokio::net::lookup_host(format!("{}:{port}", self.url.host_str()?)).await.ok()?;
        let found = targets.find_map(|target| servers.iter().position(|server| server.endpoint.listens_at(target)))?;
        Some(servers.swap_remove(found))
    }

    /// Connects to the server's own address, and not to the URL's name: `localhost` may also lead to `::1`, where
    /// another program can listen on the same port. With TLS, the server's certificate rules that out.
    async fn call_directly(&self, server: &RunningServer, call: &Call<'_>) -> Reply<Response> {
        let exchange = async {
            if server.endpoint.has_tls {
                return self.send(Some(&server.token), call).await;
            }
            let base = format!("{}{}", server.endpoint.local_url(), self.url.path().trim_end_matches('/'));
            Ok(self.direct.request(call.request(&base, Some(&server.token))?.map(Body::from)).await?.map(Body::new))
        };
        explain_unauthorized(accepted(self.name(), exchange.await).await, || {
            format!("the token that {} saved has been revoked. {REMEDY}", self.name())
        })
    }

    async fn send(&self, token: Option<&str>, call: &Call<'_>) -> RawReply {
        // The builder, unlike a finished request, makes a header of a URL's user and password.
        let (Parts { method, headers, .. }, body) = call.request("", token)?.into_parts();
        let request = self.http.request(method, format!("{}{}", self.name(), call.path)).headers(headers).body(body);
        Ok(axum::http::Response::from(request.send().await?).map(Body::new))
    }
}
