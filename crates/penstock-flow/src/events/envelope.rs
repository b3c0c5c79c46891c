//! What every CloudEvent must be like, whether a caller, a flow or a hook publishes it.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::action::media::{Content, MediaType};
use crate::expr::value::Value;
use crate::machine::OWN_SOURCE;

/// `id`, `source` and `type` are indexed.
const MAX_ATTRIBUTE: usize = 1024;

/// Begins the `source` of each event that a hook publishes.
pub const HOOK_SOURCES: &str = "/hooks/";

/// Who publishes an event. Flows trust an event by its `source`, so each may use only its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// A client of the API or the library, or a flow.
    Caller,
    Hook,
}

pub fn check(envelope: &Value, sender: Sender) -> Result<(), String> {
    envelope.check_limits().map_err(|oversized| oversized.to_string())?;
    let attributes = envelope.as_object().ok_or("it must be a JSON object")?;
    for name in ["type", "source", "id"] {
        let text = attributes.get(name).ok_or_else(|| format!("it has no `{name}`"))?.as_str();
        if text.is_none_or(|text| text.is_empty() || text.len() > MAX_ATTRIBUTE || text.contains('\0')) {
            return Err(format!("its `{name}` must be text of 1 to {MAX_ATTRIBUTE} bytes, with no NUL"));
        }
    }
    let source = attributes.get("source").and_then(Value::as_str).unwrap_or_default();
    if source == OWN_SOURCE {
        return Err(format!("the `source` {OWN_SOURCE} is kept for the engine's own events"));
    } else if source.contains('\n') {
        return Err("a `source` cannot have a line break".to_owned());
    } else if source.starts_with(HOOK_SOURCES) && sender != Sender::Hook {
        return Err(format!("a `source` that begins with {HOOK_SOURCES} is kept for the events of webhooks"));
    }
    let given = |name: &str| attributes.get(name).filter(|value| **value != Value::Null);
    for name in ["subject", "datacontenttype", "dataschema", "time"] {
        if given(name).is_some_and(|value| value.as_str().is_none()) {
            return Err(format!("its `{name}` must be text"));
        }
    }
    if given("time").and_then(Value::as_str).is_some_and(|time| time.parse::<jiff::Timestamp>().is_err()) {
        return Err("its `time` must be as in 2030-01-31T12:00:00Z".to_owned());
    }
    let is_base64 = |encoded: &Value| encoded.as_str().is_some_and(|text| BASE64_STANDARD.decode(text).is_ok());
    match (attributes.get("specversion"), attributes.get("data"), attributes.get("data_base64")) {
        (Some(version), ..) if version.as_str() != Some("1.0") => {
            Err(format!("its `specversion` is {version}, and must be \"1.0\""))
        }
        (_, Some(_), Some(_)) => Err("it has both `data` and `data_base64`".to_owned()),
        (_, _, Some(encoded)) if !is_base64(encoded) => Err("its `data_base64` is not base64".to_owned()),
        _ => Ok(()),
    }
}

/// If an event has JSON in `data_base64`: the event with that as its `data`, where filters look, and the payload's bytes.
pub fn with_json_as_data(envelope: &Value) -> Option<(Value, Vec<u8>)> {
    let encoded = envelope.get("data_base64")?.as_str()?;
    let media = MediaType::parse(envelope.get("datacontenttype").and_then(Value::as_str).unwrap_or_default());
    let is_declared = media.content() == Content::Json;
    let payload = (is_declared || media.essence.is_empty()).then(|| BASE64_STANDARD.decode(encoded).ok())??;
    // A few arbitrary bytes may happen to spell a number.
    let data =
        media.json(&payload).ok().filter(|it| is_declared || matches!(it, Value::Object(_) | Value::Array(_)))?;
    let others = envelope.as_object()?.iter().filter(|(name, _)| &***name != "data_base64");
    let others = others.map(|(name, value)| (name.clone(), value.clone()));
    Some((Value::object(others.chain([("data".into(), data)])), payload))
}
