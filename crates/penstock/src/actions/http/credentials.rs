//! Keeps a request's credentials out of what is stored, and away from other origins.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::HeaderName;
use penstock_flow::action::{Authorization, HttpRequest, Login};
use penstock_flow::redact::Redactor;
use percent_encoding::percent_decode_str;
use reqwest::Url;

const CREDENTIAL_FIELDS: [&str; 3] = ["client_secret", "client_assertion", "password"];

/// A refusal may echo them, and they need not be among the host's secrets.
pub(super) fn credentials(call: &HttpRequest) -> Redactor {
    let mut texts = call.api_keys.clone();
    texts.extend(call.authorization.iter().map(|it| it.parameter.clone()));
    match &call.login {
        Some(Login::Digest { password, .. }) => texts.push(password.clone()),
        Some(Login::OAuth(request)) => {
            texts.extend(request.fields.iter().filter(|it| CREDENTIAL_FIELDS.contains(&it.0)).map(|it| it.1.clone()));
            texts.extend(request.authorization.as_ref().and_then(client_secret_in));
        }
        None => {}
    }
    Redactor::new(texts)
}

fn client_secret_in(basic: &Authorization) -> Option<String> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(&basic.parameter).ok()?).ok()?;
    Some(percent_decode_str(pair.split_once(':')?.1).decode_utf8_lossy().into_owned())
}

pub(super) fn is_credential(name: &HeaderName) -> bool {
    penstock_flow::redact::is_credential_name(name.as_str())
}

/// A credential may go by any name, so only these follow a redirect to another origin.
pub(super) fn may_leave_origin(name: &HeaderName) -> bool {
    let harmless = ["accept", "content-", "user-agent", "range", "idempotency-key", "traceparent", "tracestate"];
    harmless.iter().any(|beginning| name.as_str().starts_with(beginning))
}

pub(super) fn without_api_keys(mut url: Url, api_keys: &[String]) -> Url {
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
