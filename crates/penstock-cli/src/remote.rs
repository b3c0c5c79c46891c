//! Sends requests to a server, with the token that was given or else the one that the server saved.

use std::net::SocketAddr;

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use penstock::BoxError;
use penstock::net::http_builder;
use reqwest::Url;
use rustls::pki_types::CertificateDer;
use tokio::sync::Mutex;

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
    /// As in [`Call`].
    pub reason: Option<String>,
    url: Url,
    /// Its URL for messages.
    name: String,
    credentials: Credentials,
    http: reqwest::Client,
    trusted: Vec<CertificateDer<'static>>,
    /// Carries saved tokens, and connects only to this address.
    direct: Mutex<Option<(SocketAddr, reqwest::Client)>>,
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
    pub fn new(
        url: Url,
        credentials: Credentials,
        trusted: Vec<CertificateDer<'static>>,
        reason: Option<String>,
    ) -> Result<Self> {
        let http = http_builder(trusted.clone()).map_err(Failure::failed)?.build().map_err(Failure::failed)?;
        let mut shown = url.clone();
        // Only a URL that has no host refuses this, and such a one has no password.
        _ = shown.set_password(None);
        let name = shown.as_str().trim_end_matches('/').to_owned();
        Ok(Self { reason, url, name, credentials, http, trusted, direct: Mutex::default() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn exchange(&self, call: &Call<'_>) -> Reply<Response> {
        let saved = match &self.credentials {
            Credentials::Given(token) => {
                return accepted(self.name(), self.send(&self.http, Some(token), call).await).await;
            }
            Credentials::Saved(saved) => saved,
        };
        // Looked up for each request, because the server may have stopped since the last.
        if let Some(server) = self.find_among(saved).await {
            return self.call_directly(&server, call).await;
        }
        let reply = self.send(&self.http, None, call).await;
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
        let call = Call { method: Method::GET, path: "/v1/caller", body: Bytes::new(), last_event: None, reason: None };
        self.call_directly(&server, &call).await?;
        Ok(server)
    }

    async fn find_among(&self, saved: &Saved) -> Option<RunningServer> {
        let port = self.url.port_or_known_default()?;
        let mut servers = saved.running_servers();
        servers
            .retain(|server| server.endpoint.address.port() == port && server.endpoint.scheme() == self.url.scheme());
        if servers.is_empty() {
            return None;
        }
        let mut targets = tokio::net::lookup_host(format!("{}:{port}", self.url.host_str()?)).await.ok()?;
        let found = targets.find_map(|target| servers.iter().position(|server| server.endpoint.listens_at(target)))?;
        Some(servers.swap_remove(found))
    }

    /// It uses no proxy, and does not look the URL's name up. That name may also lead elsewhere, as `localhost` does to `::1`,
    /// where another program can listen on the same port.
    async fn client_for(&self, address: SocketAddr) -> std::result::Result<reqwest::Client, BoxError> {
        let mut direct = self.direct.lock().await;
        if let Some((_, client)) = direct.as_ref().filter(|(known, _)| *known == address) {
            return Ok(client.clone());
        }
        let builder = http_builder(self.trusted.clone())?.no_proxy();
        let client = builder.resolve(self.url.host_str().unwrap_or_default(), address).build()?;
        Ok(direct.insert((address, client)).1.clone())
    }

    async fn call_directly(&self, server: &RunningServer, call: &Call<'_>) -> Reply<Response> {
        let exchange = async {
            let client = self.client_for(server.endpoint.local_address()).await?;
            self.send(&client, Some(&server.token), call).await
        };
        explain_unauthorized(accepted(self.name(), exchange.await).await, || {
            format!("the token that {} saved has been revoked. {REMEDY}", self.name())
        })
    }

    async fn send(&self, client: &reqwest::Client, token: Option<&str>, call: &Call<'_>) -> RawReply {
        // The builder, unlike a finished request, makes a header of a URL's user and password.
        let (Parts { method, headers, .. }, body) = call.request(token)?.into_parts();
        let request = client
            .request(method, format!("{}{}", self.url.as_str().trim_end_matches('/'), call.path))
            .headers(headers)
            .body(body);
        Ok(axum::http::Response::from(request.send().await?).map(Body::new))
    }
}
