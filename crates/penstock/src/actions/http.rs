//! `call: http`: builds the request, follows redirects, and reads the reply as a value.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use penstock_flow::action::{Authorization, HttpOutput, HttpRequest, Login, TokenRequest};
use penstock_flow::media::{Content, MediaType};
use penstock_flow::redact::hide_in_data;
use penstock_flow::timeouts::http_timed_out;
use penstock_flow::{Fault, Standard, Value};
use percent_encoding::percent_decode_str;
use reqwest::{Request, Response, Url};
use uuid::Uuid;

use super::cache::Cache;
use super::transport::{Transport, Unread};
use super::{login, request_body, with_causes};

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
                self.tokens.get((*request).clone(), is_usable, Box::pin(login::token(client, &request))).await?;
            call.authorization = Some(Authorization { scheme: "Bearer", parameter: token });
            match exchange(client, &call, key).await {
                Err(fault) if fault.status == 401 && refused.is_none() => {}
                reply => return reply,
            }
        }
    }
}

/// The error of a request that only prepares an action. Its status goes into the text, or a `catch` would take it for
/// the answer of the service, which has not been called.
pub(super) fn cannot_get(what: &str, fault: Fault) -> Fault {
    let cause = fault.detail.as_deref().unwrap_or_default();
    let general = Standard::Communication.fault(format!("cannot get {what}: {cause}"));
    if fault.kind == unreadable("").kind {
        general
    } else if fault.kind == general.kind && fault.status != general.status {
        let separator = if cause.is_empty() { "" } else { ": " };
        let mut general = general.with_detail(format!("cannot get {what}: status {}{separator}{cause}", fault.status));
        general.retry_after = fault.retry_after;
        general
    } else {
        fault.with_detail(general.detail.unwrap_or_default())
    }
}

/// The call took effect, so its error must not look like a server's failure, which flows retry.
pub(super) fn unreadable(problem: impl Into<String>) -> Fault {
    let mut fault = Standard::Validation.fault(problem).with_title("Unreadable reply");
    fault.status = StatusCode::UNPROCESSABLE_ENTITY.as_u16();
    fault
}

pub(super) async fn exchange(client: &Transport, call: &HttpRequest, key: &str) -> Result<Reply, Fault> {
    let mut request = build(client.client(false).await?, call, key)?;
    let described = (call.output == HttpOutput::Response).then(|| {
        // The output is stored, and the flow did not ask for a copy of the secrets that it sent.
        let method = request.method().as_str().to_lowercase();
        let uri = hide_in_data(without_api_keys(request.url().clone(), &call.api_keys).as_str());
        let headers = header_values(request.headers(), |name, text| {
            (!is_credential(name) && !call.api_keys.contains(&text)).then(|| hide_in_data(&text))
        });
        Value::object([("method", method.into()), ("uri", uri.into()), ("headers", headers)])
    });
    let (mut redirects_left, home) = (MAX_REDIRECTS, request.url().origin());
    let mut has_answered = false;
    let mut response = loop {
        let may_answer = !has_answered && request.url().origin() == home;
        let digest = call.login.as_ref().filter(|login| may_answer && matches!(login, Login::Digest { .. }));
        let again = if call.redirect || digest.is_some() { request.try_clone() } else { None };
        let response = client.send(request).await?;
        has_answered = response.status() == StatusCode::UNAUTHORIZED;
        let next = again.and_then(|again| match digest {
            Some(Login::Digest { username, password }) if has_answered => {
                login::answered(again, &response, username, password)
            }
            _ if call.redirect => redirected(again, &response, &call.api_keys),
            _ => None,
        });
        let Some(next) = next else { break response };
        if !has_answered {
            let endless = || format!("{}: over {MAX_REDIRECTS} redirects", home.ascii_serialization());
            redirects_left = redirects_left.checked_sub(1).ok_or_else(|| Standard::Communication.fault(endless()))?;
        }
        request = next;
    };

    let body = client.read(&mut response).await;
    let (status, headers) = (response.status(), response.headers());
    if !(status.is_success() || call.redirect && status.is_redirection()) {
        let body = body.unwrap_or_else(|unread| unread.problem.into_bytes());
        return Err(refusal(call, status, headers, &body));
    }
    // A call that only reads has had no effect, so a broken connection is worth a retry.
    let body = body.map_err(|Unread { problem, is_cut_off }| match is_cut_off && call.method.is_safe() {
        true => Standard::Communication.fault(problem),
        false => unreadable(problem),
    })?;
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
    let request = client.request(call.method.clone(), url);
    let request = match (&call.encoded_body, &call.body) {
        (Some(bytes), _) if !bytes.is_empty() => request.headers(headers).body(bytes.clone()),
        (_, Some(body)) => request_body::attach(request, headers, body).map_err(|it| unfit(format!("`body`: {it}")))?,
        // Some servers refuse a POST that does not state its length.
        _ if matches!(call.method, Method::POST | Method::PUT | Method::PATCH) && !is_given("content-length") => {
            request.headers(headers).header(header::CONTENT_LENGTH, 0)
        }
        _ => request.headers(headers),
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

fn without_api_keys(mut url: Url, api_keys: &[String]) -> Url {
    let is_key = |pair: &&str| {
        let value = pair.split_once('=').map(|(_, value)| percent_decode_str(value).decode_utf8_lossy());
        value.is_some_and(|value| api_keys.iter().any(|key| *key == value))
    };
    let (keys, others): (Vec<_>, Vec<_>) = url.query().unwrap_or_default().split('&').partition(is_key);
    if !keys.is_empty() {
        let query = others.join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    }
    url
}

/// The request that `response` redirects to, if it does.
fn redirected(mut request: Request, response: &Response, api_keys: &[String]) -> Option<Request> {
    let becomes_get = match response.status().as_u16() {
        301 | 302 => request.method() == Method::POST,
        303 => request.method() != Method::HEAD,
        307 | 308 => false,
        _ => return None,
    };
    let location = String::from_utf8_lossy(response.headers().get(header::LOCATION)?.as_bytes());
    let url = request.url().join(&location).ok()?;
    let leaves_origin = url.origin() != request.url().origin();
    let is_key = |name: &HeaderName| api_keys.iter().any(|key| request.headers()[name] == key.as_str());
    let is_dropped = |name: &&HeaderName| {
        leaves_origin && (!may_leave_origin(name) || is_key(name))
            || becomes_get && name.as_str().starts_with("content-")
    };
    for name in Vec::from_iter(request.headers().keys().filter(is_dropped).cloned()) {
        request.headers_mut().remove(name);
    }
    if becomes_get {
        *request.method_mut() = Method::GET;
        *request.body_mut() = None;
    }
    // A redirect often repeats the query that it was sent.
    *request.url_mut() = if leaves_origin { without_api_keys(url, api_keys) } else { url };
    Some(request)
}

fn refusal(call: &HttpRequest, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
    let text = MediaType::of(headers).text(body).unwrap_or_else(|_| String::from_utf8_lossy(body));
    let quoted = text.char_indices().nth(MAX_QUOTED).map_or(text.len(), |(at, _)| at);
    let detail = login::credentials(call).excerpt(&text, 0..quoted);
    let mut fault = Standard::Communication.fault(detail);
    fault.status = status.as_u16();
    fault.retry_after = headers.get(header::RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
    fault.with_title(status.canonical_reason().unwrap_or("Refused"))
}

/// Beside the standard's whole seconds and HTTP dates, services write fractions, and dates as in mail or in RFC 3339.
fn retry_after(text: &str) -> Option<Duration> {
    let text = text.trim();
    if let Ok(seconds) = text.parse::<f64>() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let other_date = || {
        let date = jiff::fmt::rfc2822::parse(text).map(|it| it.timestamp()).or_else(|_| text.parse()).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(date.as_second().try_into().ok()?))
    };
    let date = httpdate::parse_http_date(text).ok().or_else(other_date)?;
    date.duration_since(SystemTime::now()).ok()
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
    penstock_flow::pace::heavy(body.len(), || BASE64_STANDARD.encode(body).into())
}

/// `shown` gives the text for a header, or leaves it out.
fn header_values(headers: &HeaderMap, shown: impl Fn(&HeaderName, String) -> Option<String>) -> Value {
    Value::object(headers.keys().filter_map(|name| {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        // A cookie's date has a comma of its own.
        let separator = if name == header::SET_COOKIE { "\n" } else { ", " };
        Some((name.as_str(), shown(name, values.join(separator))?.into()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        assert_eq!([" 120", "0.25"].map(retry_after), [120_000, 250].map(|it| Some(Duration::from_millis(it))));
        assert_eq!(["-1", "soon", "NaN", "Thu, 01 Jan 2015 00:00:00 GMT"].map(retry_after), [None; 4]);
        let start_of_2100 = SystemTime::UNIX_EPOCH + Duration::from_secs(4_102_444_800);
        for date in ["Fri, 01 Jan 2100 00:00:00 GMT", "Fri, 1 Jan 2100 02:00:00 +0200", "2100-01-01T00:00:00.000Z"] {
            let (before, wait, after) = (SystemTime::now(), retry_after(date).unwrap(), SystemTime::now());
            assert!((before + wait..=after + wait).contains(&start_of_2100), "{date}");
        }
    }
}
