//! Chooses among the media types that an operation takes and gives, and writes a value in one of them.

use penstock_flow::action::media::{Content, MediaType};
use penstock_flow::{Fault, Value};

use super::document::{entries, field, unsupported};
use super::operation::Operation;
use super::schema::Schema;
use crate::actions::http::request_body::{BYTES, FORM, JSON, MULTIPART};

/// The type to send for one that the document offers, which may be a range such as `*/*`.
pub(super) fn concrete<'a>(offered: &'a str, value: &Value, schema: &Schema) -> Option<&'a str> {
    match MediaType::parse(offered).essence.as_str() {
        exact if !exact.contains('*') => Some(offered),
        "*/*" | "application/*" if value.as_str().is_some() && schema.is_binary() => Some(BYTES),
        "*/*" | "application/*" | "application/*+json" => Some(JSON),
        "text/*" => Some("text/plain"),
        "multipart/*" => Some(MULTIPART),
        _ => None,
    }
}

/// How closely an offered type or range covers a type. Lower is closer.
pub(super) fn distance(offered: &str, media: &MediaType) -> Option<usize> {
    let offered = MediaType::parse(offered).essence;
    let kind = media.essence.split('/').next().unwrap_or_default();
    [media.essence.as_str(), &format!("{kind}/*"), "*/*"].iter().position(|it| *it == offered)
}

/// How well a type suits a body. Lower is better, and `None` means that the body cannot be written in it.
pub(super) fn rank(media: &MediaType, body: &Value, schema: &Schema, has_files: bool) -> Option<usize> {
    let (essence, content) = (media.essence.as_str(), media.content());
    let (is_map, is_list, is_string) = (body.as_object().is_some(), body.as_array().is_some(), body.as_str().is_some());
    let (is_patch, is_xml) = (essence == "application/json-patch+json", essence.ends_with("xml"));
    let is_patch_step = |step: &Value| step.get("op").is_some() && step.get("path").is_some();
    // A string is more likely the content itself than a JSON string, unless the schema asks for one.
    let suits_json = content == Content::Json && (!is_string || schema.has_type("string") && !schema.is_binary());
    let preferences = [
        essence == MULTIPART && has_files,
        is_patch && body.as_array().is_some_and(|steps| steps.iter().all(is_patch_step)),
        is_xml && body.as_str().is_some_and(|text| text.trim_start().starts_with('<')),
        suits_json && essence == JSON,
        suits_json && !is_patch,
        essence == FORM && is_map,
        essence == MULTIPART && is_map,
        content == Content::Text && !is_xml && essence != FORM && (is_yaml(media) || !is_map && !is_list),
        content == Content::Binary && is_string && !essence.starts_with("multipart/"),
        essence == JSON,
        content == Content::Json,
        content == Content::Text && is_string,
    ];
    preferences.iter().position(|holds| *holds)
}

/// JSON is also YAML.
fn is_yaml(media: &MediaType) -> bool {
    media.essence.ends_with("yaml")
}

/// A value as the text of a media type. For a binary type that text is base64, as everywhere in a flow.
pub(super) fn written(value: &Value, media: &MediaType, schema: &Schema, name: &str) -> Result<Value, Fault> {
    match (value, media.content()) {
        (Value::String(_), Content::Json) if schema.is_only_structured() => Ok(value.clone()),
        (_, Content::Json) => Ok(value.to_json().into()),
        (Value::Array(_) | Value::Object(_), _) if !is_yaml(media) => {
            Err(unsupported(format_args!("wants the list or map in `{name}` written as `{}`", media.essence)))
        }
        _ => Ok(value.clone()),
    }
}

/// The `Accept` header. It prefers JSON, which a flow reads as data, and allows any type, since errors have their own.
pub(super) fn accept(operation: &Operation) -> String {
    let successes = entries(field(operation.definition, "responses")).filter(|(status, _)| status.starts_with('2'));
    let successes = successes.filter_map(|(_, response)| operation.document.resolve(response).ok());
    let listed = successes.flat_map(|response| entries(field(response, "content"))).map(|it| it.0);
    let produced = operation.inherited("produces").iter().filter_map(Value::as_str);
    let offered = listed.chain(produced).filter(|it| !it.contains('*') && it.contains('/'));
    let preferred = offered.min_by_key(|it| (*it != JSON, MediaType::parse(it).content() != Content::Json));
    format!("{}, */*;q=0.5", preferred.unwrap_or(JSON))
}
