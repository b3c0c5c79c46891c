//! A reverse proxy in front of a server, which fails on demand as real ones do.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use crate::support::Server;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Forward,
    /// As when the server has stopped.
    BadGateway,
    /// Holds each request until the mode changes.
    Hang,
    /// Forwards a `POST`, and answers 504 in place of the server's reply.
    LoseReplies,
}

pub struct Proxy {
    pub url: String,
    target: String,
    mode: watch::Sender<Mode>,
    http: reqwest::Client,
}

impl Proxy {
    pub async fn start(server: &Server) -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let http = penstock::net::http_client().await.unwrap();
        let proxy = Arc::new(Self { url, target: server.url.clone(), mode: watch::Sender::new(Mode::Forward), http });
        let service = axum::Router::new().fallback(forward).with_state(proxy.clone());
        tokio::spawn(axum::serve(listener, service).into_future());
        proxy
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

async fn forward(
    State(proxy): State<Arc<Proxy>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut modes = proxy.mode.subscribe();
    let mode = *modes.wait_for(|mode| *mode != Mode::Hang).await.unwrap();
    if mode == Mode::BadGateway {
        return (StatusCode::BAD_GATEWAY, "<h1>Bad Gateway</h1>").into_response();
    }
    let is_lost = mode == Mode::LoseReplies && method == Method::POST;
    let request = proxy.http.request(method, format!("{}{uri}", proxy.target)).headers(headers).body(body);
    match request.send().await {
        Ok(reply) if !is_lost => {
            let (status, headers) = (reply.status(), reply.headers().clone());
            (status, headers, reply.bytes().await.unwrap_or_default()).into_response()
        }
        _ => StatusCode::GATEWAY_TIMEOUT.into_response(),
    }
}
