//! CloudEvents on their way in, and the router that finds their topics.

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use penstock_flow::events::MAX_EVENT;
use penstock_flow::machine::OWN_SOURCE;
use penstock_flow::{Timestamp, Value};
use penstock_store::{Micros, Topic};
use serde::Serialize;
use uuid::Uuid;

use crate::error::Error;

/// `id`, `source` and `type` are indexed.
const MAX_ATTRIBUTE: usize = 1024;

/// A CloudEvent, to publish or to send to one instance.
#[derive(Debug, Clone)]
#[must_use]
pub struct Event {
    envelope: Result<Value, String>,
    raw: Option<Vec<u8>>,
}

impl Event {
    /// An event of this type, with a new `id`, the `source` `/penstock` and the present `time`.
    pub fn new(kind: &str, data: impl Serialize) -> Self {
        let (id, time) = (Uuid::now_v7().to_string(), Timestamp::from(std::time::SystemTime::now()).to_string());
        let attributes =
            [("specversion", "1.0"), ("id", &id), ("source", "/penstock"), ("type", kind), ("time", &time)];
        Self::of(Value::object(attributes.map(|(name, text)| (name, text.into()))), None).with("data", data)
    }

    /// Sets an attribute. An event with the `source` and `id` of an earlier one is dropped as a duplicate,
    /// so choose its `id` to make it safe to repeat.
    pub fn with(mut self, attribute: &str, content: impl Serialize) -> Self {
        self.envelope = self.envelope.and_then(|envelope| {
            let mut attributes = envelope.as_object().cloned().unwrap_or_default();
            attributes.insert(attribute.into(), crate::json::to_value(&content).map_err(|error| error.to_string())?);
            Ok(attributes.into())
        });
        self
    }

    pub(crate) fn of(envelope: Value, raw: Option<Vec<u8>>) -> Self {
        Self { envelope: Ok(envelope), raw }
    }

    pub(crate) fn checked(self) -> Result<penstock_store::Event, Error> {
        let event = self.envelope.and_then(|envelope| check(&envelope).map(|()| stored(&envelope)));
        match event.map_err(|problem| Error::InvalidRequest(format!("the event is not valid: {problem}")))? {
            event if event.json.len() > MAX_EVENT => {
                Err(Error::InvalidRequest(format!("the event is larger than the limit of {} MiB", MAX_EVENT >> 20)))
            }
            event => Ok(penstock_store::Event { raw: self.raw, ..event }),
        }
    }
}

fn check(envelope: &Value) -> Result<(), String> {
    envelope.check_limits().map_err(|oversized| oversized.to_string())?;
    let attributes = envelope.as_object().ok_or("it must be a JSON object")?;
    for name in ["type", "source", "id"] {
        let text = attributes.get(name).ok_or_else(|| format!("it has no `{name}`"))?.as_str();
        if text.is_none_or(|text| text.is_empty() || text.len() > MAX_ATTRIBUTE || text.contains('\0')) {
            return Err(format!("its `{name}` must be text of 1 to {MAX_ATTRIBUTE} bytes, with no NUL"));
        }
    }
    if attributes.get("source").and_then(Value::as_str) == Some(OWN_SOURCE) {
        return Err(format!("the `source` {OWN_SOURCE} is kept for the engine's own events"));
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

pub(crate) fn stored(envelope: &Value) -> penstock_store::Event {
    let attribute = |name| envelope.get(name).map(Value::to_text).unwrap_or_default();
    let (source, id, kind) = (attribute("source"), attribute("id"), attribute("type"));
    penstock_store::Event { source, id, kind, json: envelope.to_json(), raw: None }
}

/// With the number of the last pattern that it has learnt.
#[derive(Default)]
pub(crate) struct Router(Mutex<(penstock_flow::events::Router, i64)>);

impl std::fmt::Debug for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Router")
    }
}

impl penstock_store::Router for Router {
    fn last_pattern(&self) -> i64 {
        self.0.lock().1
    }

    fn learn(&self, number: i64, pattern: String) {
        let (router, last) = &mut *self.0.lock();
        router.learn(pattern);
        *last = number;
    }

    fn topics(&self, event: &penstock_store::Event, now: Micros) -> Vec<(Topic, bool)> {
        let router = &mut self.0.lock().0;
        let event = (!router.is_empty()).then(|| Value::from_json(event.json.as_bytes()).ok()).flatten();
        event.map(|event| router.topics(&event, Timestamp::from_micros(now))).unwrap_or_default()
    }
}
