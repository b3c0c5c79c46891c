//! Turns the `body` of a call into bytes, as its `Content-Type` says.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{FutureExt, TryStreamExt};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use penstock_flow::Value;
use penstock_flow::action::media::{Content, MediaType};
use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};
use sha2::{Digest, Sha256};

pub(crate) const JSON: &str = "application/json";
pub(crate) const FORM: &str = "application/x-www-form-urlencoded";
pub(crate) const MULTIPART: &str = "multipart/form-data";
pub(crate) const BYTES: &str = "application/octet-stream";
/// In hexadecimal this stays under the 70 characters that a boundary may have.
const BOUNDARY_BYTES: usize = 24;
const FILE_KEYS: [&str; 3] = ["content", "filename", "contentType"];

/// Gives a request its headers and its body. The body is in memory, so that a redirect or a login can send it again.
pub(crate) fn attach(request: RequestBuilder, mut headers: HeaderMap, body: &Value) -> Result<RequestBuilder, String> {
    let usual = if body.as_str().is_some() { "text/plain; charset=utf-8" } else { JSON };
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(usual));
    let media = MediaType::of(&headers);
    match (body, media.essence.as_str()) {
        (Value::Object(fields), FORM) => {
            let mut pairs = Vec::new();
            for (name, value) in fields.iter() {
                add_form_field(name, value, &mut pairs);
            }
            let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            Ok(request.headers(headers).body(media.encode_form(form)?))
        }
        (Value::Object(fields), MULTIPART) => {
            let mut parts = Vec::new();
            for (name, value) in fields.iter() {
                let values = value.as_array().unwrap_or(std::slice::from_ref(value));
                for value in values.iter().filter(|it| **it != Value::Null) {
                    parts.push((name.to_string(), part(value, BYTES).map_err(|it| format!("in `{name}`, {it}"))?));
                }
            }
            let (content_type, bytes) = multipart(parts)?;
            headers.insert(CONTENT_TYPE, content_type.try_into().map_err(|_| "the boundary is not valid")?);
            Ok(request.headers(headers).body(bytes))
        }
        (Value::Object(_) | Value::Array(_), other) if other.starts_with("multipart/") => {
            Err(format!("a list or a map as `{other}` is not supported; a map goes as `multipart/form-data`"))
        }
        _ => Ok(request.headers(headers).body(bytes(body, &media)?)),
    }
}

/// The reverse of reading a reply of that type, so that what was downloaded can be uploaded.
pub(crate) fn bytes(body: &Value, media: &MediaType) -> Result<Vec<u8>, String> {
    // Base64 has no hyphen, so this is a multipart body that the author has written out.
    let is_written_out = |text: &str| media.essence.starts_with("multipart/") && text.contains("--");
    match body.as_str() {
        Some(text) if media.content() == Content::Binary && !is_written_out(text) => {
            let decode = || BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
            penstock_flow::expr::pace::heavy(text.len(), decode)
                .map_err(|_| format!("content of type `{}` must be base64; pass text through `@base64`", media.essence))
        }
        _ => media.encode(&body.to_text()),
    }
}

/// Names nested fields as Rails, PHP and Stripe read them: `lines[0][sku]`. A top-level list of scalars repeats its name.
pub(crate) fn add_form_field(name: &str, value: &Value, pairs: &mut Vec<(String, String)>) {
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

/// The `Content-Type` and the bytes of a multipart body.
///
/// A service may compare the bodies of two requests that have one idempotency key, and the library's boundary is random.
/// It is therefore replaced by a hash of the parts, which is the same on every try and which no part can contain.
pub(crate) fn multipart(parts: Vec<(String, Part)>) -> Result<(String, Vec<u8>), String> {
    let add = |form: Form, (name, part): (String, Part)| form.part(quotable(&name), part);
    let form = parts.into_iter().fold(Form::new().percent_encode_noop(), add);
    let random = format!("--{}", form.boundary());
    let chunks = form.into_stream().try_collect::<Vec<_>>().now_or_never().ok_or("a part is not in memory")?;
    let chunks = chunks.map_err(|error| error.to_string())?;
    Ok(penstock_flow::expr::pace::heavy(chunks.iter().map(|chunk| chunk.len()).sum(), || {
        let contents = chunks.iter().filter(|chunk| !chunk.starts_with(random.as_bytes()));
        let hash = contents.fold(Sha256::new(), |hash, chunk| hash.chain_update(chunk)).finalize();
        let boundary = hex::encode(&hash[..BOUNDARY_BYTES]);
        let mut bytes = if chunks.is_empty() { format!("--{boundary}--\r\n").into_bytes() } else { Vec::new() };
        for chunk in &chunks {
            match chunk.strip_prefix(random.as_bytes()) {
                Some(ending) => bytes.extend([b"--", boundary.as_bytes(), ending].concat()),
                None => bytes.extend_from_slice(chunk),
            }
        }
        (format!("{MULTIPART}; boundary={boundary}"), bytes)
    }))
}

/// Whether a map is meant as a file. One with a misspelt key counts, so that it is refused and not sent as JSON.
pub(crate) fn is_file(value: &Value) -> bool {
    let keys = value.as_object().into_iter().flat_map(|it| it.keys());
    let keys = Vec::from_iter(keys.map(|key| key.replace(['_', '-'], "").to_ascii_lowercase()));
    let is_file_key = |key: &String| FILE_KEYS.iter().any(|it| it.eq_ignore_ascii_case(key));
    keys.iter().all(is_file_key) && ["content", "filename"].iter().all(|key| keys.iter().any(|it| it == key))
}

fn file_part(file: &Value, usual_type: &str) -> Result<Part, String> {
    let mut keys = file.as_object().into_iter().flat_map(|it| it.keys());
    if let Some(key) = keys.find(|key| !FILE_KEYS.contains(&&***key)) {
        return Err(format!("a file has no `{key}`; its keys are `filename`, `content` and `contentType`"));
    }
    let given = |key| file.get(key).filter(|it| **it != Value::Null).ok_or(format!("the file's `{key}` is null"));
    let kind = file.get("contentType").and_then(Value::as_str).unwrap_or(usual_type);
    let content = bytes(given("content")?, &MediaType::parse(kind))?;
    typed(Part::bytes(content).file_name(quotable(&given("filename")?.to_text())), kind)
}

/// `file_type` is for a file that states no `contentType`.
pub(crate) fn part(value: &Value, file_type: &str) -> Result<Part, String> {
    match value {
        _ if is_file(value) => file_part(value, file_type),
        Value::Object(_) | Value::Array(_) => text_part(&value.to_json(), JSON),
        scalar => Ok(Part::text(scalar.to_text())),
    }
}

pub(crate) fn text_part(text: &str, kind: &str) -> Result<Part, String> {
    typed(Part::bytes(MediaType::parse(kind).encode(text)?), kind)
}

fn typed(part: Part, kind: &str) -> Result<Part, String> {
    part.mime_str(kind).map_err(|_| format!("`{kind}` is not a media type"))
}

/// A name as browsers and curl put it between the quotes of a part's header.
fn quotable(name: &str) -> String {
    name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A")
}
