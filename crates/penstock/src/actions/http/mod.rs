//! `call: http`: authenticates a request, sends it, and reads the reply as a value.

mod credentials;
mod digest;
mod exchange;
mod faults;
mod oauth;
pub(super) mod request_body;
mod transport;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use exchange::{Reply, exchange, header_values};
use faults::cannot_get;
use http::header::HeaderMap;
use penstock_flow::action::media::{Content, MediaType};
use penstock_flow::action::timeouts::http_timed_out;
use penstock_flow::action::{Authorization, HttpOutput, HttpRequest, Login, TokenRequest, unreadable};
use penstock_flow::{Fault, Standard, Value};
pub(super) use transport::Transport;
use uuid::Uuid;

use super::cache::Cache;

const MAX_TOKENS: usize = 1024;

pub(super) struct Client {
    transport: Transport,
    timeout: Duration,
    tokens: Cache<TokenRequest, String>,
}

impl Client {
    pub fn new(transport: Transport, timeout: Duration) -> Self {
        Self { transport, timeout, tokens: Cache::new(MAX_TOKENS) }
    }

    pub async fn call(&self, call: HttpRequest, key: &str) -> Result<Value, Fault> {
        let output = call.output;
        let Reply { status, headers, body, request, .. } = self.fetch(call, key).await?;
        if output == HttpOutput::Raw {
            return Ok(encoded(&body));
        }
        let content = content(&headers, &body)?;
        let Some(request) = request else { return Ok(content) };
        let (status, headers) = (u64::from(status.as_u16()).into(), header_values(&headers, |_, text| Some(text)));
        Ok(Value::object([("request", request), ("statusCode", status), ("headers", headers), ("content", content)]))
    }

    /// Gets something that an action needs before it can act, such as a script or an OpenAPI document.
    pub async fn fetch_resource(&self, source: HttpRequest, what: &str) -> Result<Reply, Fault> {
        let key = Uuid::now_v7().to_string();
        let reply = self.fetch(source, &key).await.map_err(|fault| cannot_get(what, fault))?;
        if !reply.status.is_success() {
            return Err(Standard::Communication.fault(format!("cannot get {what}: status {}", reply.status.as_u16())));
        }
        Ok(reply)
    }

    async fn fetch(&self, call: HttpRequest, key: &str) -> Result<Reply, Fault> {
        self.in_time(call.has_timeout, self.authenticated(call, key)).await
    }

    /// Applies the host's timeout, unless the flow states one.
    pub async fn in_time<T>(
        &self,
        has_timeout: bool,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        if has_timeout {
            return work.await;
        }
        tokio::time::timeout(self.timeout, work).await.unwrap_or_else(|_| Err(http_timed_out(self.timeout)))
    }

    async fn authenticated(&self, mut call: HttpRequest, key: &str) -> Result<Reply, Fault> {
        let client = &self.transport;
        let Some(Login::OAuth(request)) = call.login.clone() else { return exchange(client, &call, key).await };
        loop {
            let refused = call.authorization.take().map(|it| it.parameter);
            let is_usable = |token: &String| Some(token) != refused.as_ref();
            let token =
                self.tokens.get((*request).clone(), is_usable, Box::pin(oauth::token(client, &request))).await?;
            call.authorization = Some(Authorization { scheme: "Bearer", parameter: token });
            match exchange(client, &call, key).await {
                Err(fault) if fault.status == 401 && refused.is_none() => {}
                reply => return reply,
            }
        }
    }
}

fn content(headers: &HeaderMap, body: &[u8]) -> Result<Value, Fault> {
    let media = MediaType::of(headers);
    match media.content() {
        _ if body.is_empty() => Ok(Value::Null),
        Content::Json => {
            media.json(body).map_err(|error| unreadable(format!("cannot read the reply as JSON: {error}")))
        }
        Content::Text => media.text(body).map(|text| (&*text).into()).map_err(|problem| {
            unreadable(format!("cannot read the reply as text: {problem}; `output: raw` gives its bytes"))
        }),
        Content::Binary => Ok(encoded(body)),
    }
}

fn encoded(body: &[u8]) -> Value {
    penstock_flow::expr::pace::heavy(body.len(), || BASE64_STANDARD.encode(body).into())
}
