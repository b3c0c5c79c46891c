//! `call: http`: builds the request, follows redirects, and reads the reply as a value.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use penstock_flow::action::{Authorization, HttpOutput, HttpRequest, Login, TokenRequest, pairs};
use penstock_flow::redact::hide_in_data;
use penstock_flow::timeouts::http_timed_out;
use penstock_flow::{Fault, Standard, Value};
use reqwest::{Request, Response, Url};

use super::cache::Cache;
use super::transport::Transport;
use super::{login, with_causes};

const MAX_REDIRECTS: usize = 10;
/// How much of a refusal is searched for credentials, in characters. It is well over what an error keeps.
const MAX_QUOTED: usize = 64 << 10;
const MAX_TOKENS: usize = 1024;

pub(super) struct Client {
    transport: Transport,
    timeout: Duration,
    tokens: Cache<TokenRequest, String>,
}

/// One whose status is accepted.
pub(super) struct Reply {
    /// Where it came from, after any redirects.
    pub url: Url,
    pub body: Vec<u8>,
    status: StatusCode,
    headers: HeaderMap,
    /// For `output: response`.
    request: Option<Value>,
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
        let content = content(&headers, body).await?;
        let Some(request) = request else { return Ok(content) };
        let (status, headers) = (u64::from(status.as_u16()).into(), header_values(&headers, |_, text| Some(text)));
        Ok(Value::object([("request", request), ("statusCode", status), ("headers", headers), ("content", content)]))
    }

    pub async fn fetch(&self, call: HttpRequest, key: &str) -> Result<Reply, Fault> {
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
                self.tokens.get((*request).clone(), is_usable, Box::pin(login::token(client, &request))).await?;
            call.authorization = Some(Authorization { scheme: "Bearer", parameter: token });
            match exchange(client, &call, key).await {
                Err(fault) if fault.status == 401 && refused.is_none() => {}
                reply => return reply,
            }
        }
    }
}

pub(super) async fn exchange(client: &Transport, call: &HttpRequest, key: &str) -> Result<Reply, Fault> {
    let mut request = build(client.client(false).await?, call, key)?;
    let described = (call.output == HttpOutput::Response).then(|| {
        // The output is stored, and the flow did not ask for a copy of the secrets that it sent.
        let (method, uri) = (request.method().as_str().to_lowercase(), hide_in_data(request.url().as_str()));
        let headers =
            header_values(request.headers(), |name, text| (!is_credential(name)).then(|| hide_in_data(&text)));
        Value::object([("method", method.into()), ("uri", uri.into()), ("headers", headers)])
    });
    let (mut redirects_left, home) = (if call.redirect { MAX_REDIRECTS } else { 0 }, request.url().origin());
    let mut has_answered = false;
    let mut response = loop {
        let may_answer = !has_answered && request.url().origin() == home;
        let digest = call.login.as_ref().filter(|login| may_answer && matches!(login, Login::Digest { .. }));
        let again = if redirects_left > 0 || digest.is_some() { request.try_clone() } else { None };
        let response = client.send(request).await?;
        has_answered = response.status() == StatusCode::UNAUTHORIZED;
        let next = again.and_then(|again| match digest {
            Some(Login::Digest { username, password }) if has_answered => {
                login::answered(again, &response, username, password)
            }
            _ => {
                redirects_left = redirects_left.checked_sub(1)?;
                redirected(again, &response)
            }
        });
        let Some(next) = next else { break response };
        request = next;
    };

    let body = client.read(&mut response).await?;
    let (status, headers) = (response.status(), response.headers());
    if !(status.is_success() || call.redirect && status.is_redirection()) {
        return Err(refusal(call, status, headers, body).await);
    }
    Ok(Reply {
        url: response.url().clone(),
        body,
        status,
        headers: std::mem::take(response.headers_mut()),
        request: described,
    })
}

fn build(client: &reqwest::Client, call: &HttpRequest, key: &str) -> Result<Request, Fault> {
    let unfit = |problem: String| Standard::Expression.fault(problem);
    let mut url = Url::parse(&call.uri).map_err(|error| unfit(format!("the endpoint is not a valid URL: {error}")))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(unfit("the endpoint must begin with http:// or https://".to_owned()));
    }
    if !call.query.is_empty() {
        url.query_pairs_mut().extend_pairs(&call.query);
    }
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &str, replace: bool| {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let (name, value) =
            header.ok_or_else(|| unfit(format!("the header `{name}` holds a character that is not allowed")))?;
        if replace {
            headers.remove(&name);
        }
        headers.try_append(name, value).map_err(|_| unfit("there are too many headers".to_owned()))
    };
    let is_given = |name: &str| call.headers.iter().any(|header| header.0.eq_ignore_ascii_case(name));
    for (name, value) in &call.headers {
        add(name, value, false)?;
    }
    if let Some(authorization) = &call.authorization {
        add("authorization", &format!("{} {}", authorization.scheme, authorization.parameter), true)?;
    }
    if !is_given("idempotency-key") {
        add("idempotency-key", key, true)?;
    }
    if let Some(body) = call.body.as_ref().filter(|_| !is_given("content-type")) {
        add(
            "content-type",
            if body.as_str().is_some() { "text/plain; charset=utf-8" } else { "application/json" },
            true,
        )?;
    }
    let is_form = media_type(&headers) == "application/x-www-form-urlencoded";
    let request = client.request(call.method.clone(), url).headers(headers);
    let request = match &call.body {
        Some(Value::Object(fields)) if is_form => {
            request.form(&pairs(fields.iter().map(|(name, value)| (name.to_string(), value.clone()))))
        }
        Some(body) => request.body(body.to_text()),
        // Some servers refuse a POST that does not state its length.
        None if matches!(call.method, Method::POST | Method::PUT | Method::PATCH) && !is_given("content-length") => {
            request.header(header::CONTENT_LENGTH, 0)
        }
        None => request,
    };
    request.build().map_err(|error| unfit(with_causes(&error.without_url())))
}

fn is_credential(name: &HeaderName) -> bool {
    let marks = ["authorization", "cookie", "token", "secret", "password", "api-key", "apikey", "api_key"];
    marks.iter().any(|mark| name.as_str().contains(mark))
}

/// A credential may go by any name, so only these follow a redirect to another origin.
fn may_leave_origin(name: &HeaderName) -> bool {
    let harmless = ["accept", "content-", "user-agent", "range", "idempotency-key", "traceparent", "tracestate"];
    harmless.iter().any(|beginning| name.as_str().starts_with(beginning))
}

/// The request that `response` redirects to, if it does.
fn redirected(mut request: Request, response: &Response) -> Option<Request> {
    let becomes_get = match response.status().as_u16() {
        301 | 302 => request.method() == Method::POST,
        303 => request.method() != Method::HEAD,
        307 | 308 => false,
        _ => return None,
    };
    let location = String::from_utf8_lossy(response.headers().get(header::LOCATION)?.as_bytes());
    let url = request.url().join(&location).ok()?;
    let leaves_origin = url.origin() != request.url().origin();
    let is_dropped = |name: &&HeaderName| {
        leaves_origin && !may_leave_origin(name) || becomes_get && name.as_str().starts_with("content-")
    };
    for name in Vec::from_iter(request.headers().keys().filter(is_dropped).cloned()) {
        request.headers_mut().remove(name);
    }
    if becomes_get {
        *request.method_mut() = Method::GET;
        *request.body_mut() = None;
    }
    *request.url_mut() = url;
    Some(request)
}

async fn refusal(call: &HttpRequest, status: StatusCode, headers: &HeaderMap, body: Vec<u8>) -> Fault {
    let text = text(headers, body).await;
    let quoted = text.char_indices().nth(MAX_QUOTED).map_or(text.len(), |(at, _)| at);
    let detail = login::credentials(call).excerpt(&text, 0..quoted);
    let mut fault = Standard::Communication.fault(detail);
    fault.status = status.as_u16();
    fault.retry_after = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()).and_then(|value| {
        let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        value.parse().ok().map(Duration::from_secs).or_else(until)
    });
    fault.with_title(status.canonical_reason().unwrap_or("Refused"))
}

fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
    value.unwrap_or_default().split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

async fn content(headers: &HeaderMap, body: Vec<u8>) -> Result<Value, Fault> {
    let media = media_type(headers);
    if body.is_empty() {
        Ok(Value::Null)
    } else if media.ends_with("/json") || media.ends_with("+json") {
        Value::from_json(&body)
            .map_err(|error| Standard::Communication.fault(format!("cannot read the reply as JSON: {error}")))
    } else if media.starts_with("text/") || media.ends_with("/xml") || media.ends_with("+xml") {
        Ok(text(headers, body).await.into())
    } else {
        Ok(encoded(&body))
    }
}

fn encoded(body: &[u8]) -> Value {
    penstock_flow::pace::heavy(body.len(), || BASE64_STANDARD.encode(body).into())
}

/// Decodes a body by the charset that its headers name.
async fn text(headers: &HeaderMap, body: Vec<u8>) -> String {
    let mut response = http::Response::new(body);
    *response.headers_mut() = headers.clone();
    Response::from(response).text().await.unwrap_or_default()
}

/// `shown` gives the text for a header, or leaves it out.
fn header_values(headers: &HeaderMap, shown: impl Fn(&HeaderName, String) -> Option<String>) -> Value {
    Value::object(headers.keys().filter_map(|name| {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        Some((name.as_str(), shown(name, values.join(", "))?.into()))
    }))
}
