//! Builds one request and sends it, answering a digest challenge and following redirects.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use penstock_flow::action::{HttpOutput, HttpRequest, Login, unreadable};
use penstock_flow::redact::hide_in_data;
use penstock_flow::{Fault, Standard, Value};
use reqwest::{Request, Response, Url};

use super::credentials::{is_credential, may_leave_origin, without_api_keys};
use super::faults::refusal;
use super::transport::{Transport, Unread};
use super::{digest, request_body};
use crate::actions::with_causes;

const MAX_REDIRECTS: usize = 10;

/// One whose status is accepted.
pub(crate) struct Reply {
    /// Where it came from, after any redirects.
    pub url: Url,
    pub body: Vec<u8>,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// For `output: response`.
    pub request: Option<Value>,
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
                digest::answered(again, &response, username, password)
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
    // The length is always worked out, since a service would cut the body off at one that is too short.
    for (name, value) in call.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("content-length")) {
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
        _ => request.headers(headers),
    };
    let mut request = request.build().map_err(|error| unfit(with_causes(&error.without_url())))?;
    // Some servers refuse a POST that does not state its length, and the client states none for an empty body.
    let needs_length = matches!(call.method, Method::POST | Method::PUT | Method::PATCH) || is_given("content-length");
    if needs_length && request.body().is_none_or(|body| body.as_bytes().is_some_and(<[u8]>::is_empty)) {
        request.headers_mut().insert(header::CONTENT_LENGTH, 0.into());
    }
    Ok(request)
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

/// `shown` gives the text for a header, or leaves it out.
pub(super) fn header_values(headers: &HeaderMap, shown: impl Fn(&HeaderName, String) -> Option<String>) -> Value {
    Value::object(headers.keys().filter_map(|name| {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        // A cookie's date has a comma of its own.
        let separator = if name == header::SET_COOKIE { "\n" } else { ", " };
        Some((name.as_str(), shown(name, values.join(separator))?.into()))
    }))
}
