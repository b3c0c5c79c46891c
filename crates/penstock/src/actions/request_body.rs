//! Turns the `body` of a call into bytes, as its `Content-Type` says.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use penstock_flow::Value;
use penstock_flow::media::{Content, MediaType};
use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};

const FILE_KEYS: [&str; 3] = ["content", "filename", "contentType"];

/// Gives a request its headers and its body. The body is in memory, so that a redirect or a login can send it again.
pub(super) async fn attach(
    request: RequestBuilder,
    mut headers: HeaderMap,
    body: &Value,
) -> Result<RequestBuilder, String> {
    let usual = if body.as_str().is_some() { "text/plain; charset=utf-8" } else { "application/json" };
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(usual));
    let media = MediaType::of(&headers);
    match (body, media.essence.as_str()) {
        (Value::Object(fields), "application/x-www-form-urlencoded") => {
            let mut pairs = Vec::new();
            for (name, value) in fields.iter() {
                add_form_field(name, value, &mut pairs);
            }
            Ok(request.headers(headers).form(&pairs))
        }
        (Value::Object(fields), "multipart/form-data") => {
            let mut form = Form::new().percent_encode_noop();
            for (name, value) in fields.iter() {
                let values = value.as_array().unwrap_or(std::slice::from_ref(value));
                for value in values.iter().filter(|it| **it != Value::Null) {
                    form = form.part(quotable(name), part(value).map_err(|it| format!("in `{name}`, {it}"))?);
                }
            }
            let content_type = format!("multipart/form-data; boundary={}", form.boundary());
            headers.insert(CONTENT_TYPE, content_type.try_into().map_err(|_| "the boundary is not valid")?);
            let bytes = form.into_stream().map_ok(Vec::from).try_concat().await.map_err(|error| error.to_string())?;
            Ok(request.headers(headers).body(bytes))
        }
        (Value::Object(_) | Value::Array(_), other) if other.starts_with("multipart/") => {
            Err(format!("a list or a map as `{other}` is not supported; a map goes as `multipart/form-data`"))
        }
        _ => Ok(request.headers(headers).body(bytes(body, &media)?)),
    }
}

/// The reverse of reading a reply of that type, so that what was downloaded can be uploaded.
fn bytes(body: &Value, media: &MediaType) -> Result<Vec<u8>, String> {
    // Base64 has no hyphen, so this is a multipart body that the author has written out.
    let is_written_out = |text: &str| media.essence.starts_with("multipart/") && text.contains("--");
    match body.as_str() {
        Some(text) if media.content() == Content::Binary && !is_written_out(text) => {
            let decode = || BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
            penstock_flow::pace::heavy(text.len(), decode)
                .map_err(|_| format!("content of type `{}` must be base64; pass text through `@base64`", media.essence))
        }
        _ => media.encode(&body.to_text()),
    }
}

/// Names nested fields as Rails, PHP and Stripe read them: `lines[0][sku]`. A top-level list of scalars repeats its name.
fn add_form_field(name: &str, value: &Value, pairs: &mut Vec<(String, String)>) {
    let is_scalar = |value: &Value| !matches!(value, Value::Array(_) | Value::Object(_));
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            for (key, value) in fields.iter() {
                add_form_field(&format!("{name}[{key}]"), value, pairs);
            }
        }
        Value::Array(items) => {
            let repeats = (name.ends_with("[]") || !name.ends_with(']')) && items.iter().all(is_scalar);
            for (index, item) in items.iter().enumerate() {
                add_form_field(&if repeats { name.to_owned() } else { format!("{name}[{index}]") }, item, pairs);
            }
        }
        scalar => pairs.push((name.to_owned(), scalar.to_text())),
    }
}

fn part(value: &Value) -> Result<Part, String> {
    let typed = |part: Part, kind: &str| part.mime_str(kind).map_err(|_| format!("`{kind}` is not a media type"));
    let is_file = |fields: &&penstock_flow::value::Object| fields.keys().all(|key| FILE_KEYS.contains(&&**key));
    let file = value.as_object().filter(is_file).and_then(|it| it.get("content").zip(it.get("filename")));
    match (file, value) {
        (Some((content, filename)), _) => {
            let kind = value.get("contentType").and_then(Value::as_str).unwrap_or("application/octet-stream");
            typed(Part::bytes(bytes(content, &MediaType::parse(kind))?).file_name(quotable(&filename.to_text())), kind)
        }
        (None, Value::Object(_) | Value::Array(_)) => typed(Part::text(value.to_json()), "application/json"),
        (None, scalar) => Ok(Part::text(scalar.to_text())),
    }
}

/// A name as browsers and curl put it between the quotes of a part's header.
fn quotable(name: &str) -> String {
    name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A")
}
