//! CloudEvents on their way in, and the router that finds their topics.

use parking_lot::Mutex;
use penstock_flow::bounds::{Bounds, too_large};
use penstock_flow::envelope::{Sender, check, with_json_as_data};
use penstock_flow::{Timestamp, Value};
use penstock_store::{Micros, Topic};
use serde::Serialize;
use uuid::Uuid;

use crate::error::Error;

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
            // The engine that takes it has the limits.
            let content = Bounds::HIGHEST.during(|| crate::json::to_value(&content));
            attributes.insert(attribute.into(), content.map_err(|error| error.to_string())?);
            Ok(attributes.into())
        });
        self
    }

    pub(crate) fn of(envelope: Value, raw: Option<Vec<u8>>) -> Self {
        Self { envelope: Ok(envelope), raw }
    }

    pub(crate) fn checked(self, bounds: Bounds, sender: Sender) -> Result<penstock_store::Event, Error> {
        let event =
            self.envelope.and_then(|envelope| bounds.during(|| check(&envelope, sender).map(|()| stored(&envelope))));
        match event.map_err(|problem| Error::InvalidRequest(format!("the event is not valid: {problem}")))? {
            event if event.json.len() > bounds.event => {
                Err(Error::InvalidRequest(format!("the event is {}", too_large("event", bounds.event))))
            }
            event => Ok(penstock_store::Event { raw: self.raw.or(event.raw), ..event }),
        }
    }
}

pub(crate) fn stored(envelope: &Value) -> penstock_store::Event {
    let attribute = |name| envelope.get(name).map(Value::to_text).unwrap_or_default();
    let (source, id, kind) = (attribute("source"), attribute("id"), attribute("type"));
    let (parsed, raw) = with_json_as_data(envelope).unzip();
    penstock_store::Event { source, id, kind, json: parsed.as_ref().unwrap_or(envelope).to_json(), raw }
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
        let event = (!router.is_empty()).then(|| Value::from_stored(&event.json).ok()).flatten();
        event.map(|event| router.topics(&event, Timestamp::from_micros(now))).unwrap_or_default()
    }
}
