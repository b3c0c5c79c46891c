//! A CloudEvent on its way in.

use penstock_flow::events::envelope::{Sender, check};
use penstock_flow::expr::bounds::{Bounds, too_large};
use penstock_flow::{Timestamp, Value};
use serde::Serialize;
use uuid::Uuid;

use crate::core::change::stored_event;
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

    /// A whole CloudEvent, in its JSON form.
    pub fn from_json(envelope: impl Serialize) -> Self {
        let envelope = Bounds::HIGHEST.during(|| crate::api::json::to_value(&envelope));
        Self { envelope: envelope.map_err(|error| error.to_string()), raw: None }
    }

    /// Sets an attribute. An event with the `source` and `id` of an earlier one is dropped as a duplicate,
    /// so choose its `id` to make it safe to repeat.
    pub fn with(mut self, attribute: &str, content: impl Serialize) -> Self {
        self.envelope = self.envelope.and_then(|envelope| {
            let mut attributes = envelope.as_object().cloned().unwrap_or_default();
            // The engine that takes it has the limits.
            let content = Bounds::HIGHEST.during(|| crate::api::json::to_value(&content));
            attributes.insert(attribute.into(), content.map_err(|error| error.to_string())?);
            Ok(attributes.into())
        });
        self
    }

    pub(crate) fn of(envelope: Value, raw: Option<Vec<u8>>) -> Self {
        Self { envelope: Ok(envelope), raw }
    }

    pub(crate) fn checked(self, bounds: Bounds, sender: Sender) -> Result<penstock_store::Event, Error> {
        let event = self
            .envelope
            .and_then(|envelope| bounds.during(|| check(&envelope, sender).map(|()| stored_event(&envelope))));
        match event.map_err(|problem| Error::InvalidRequest(format!("the event is not valid: {problem}")))? {
            event if event.json.len() > bounds.event => {
                Err(Error::InvalidRequest(format!("the event is {}", too_large("event", bounds.event))))
            }
            event => Ok(penstock_store::Event { raw: self.raw.or(event.raw), ..event }),
        }
    }
}
