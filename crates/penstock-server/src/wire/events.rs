//! Events, as they are accepted and listed.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    /// In the order that they were given.
    pub events: Vec<AcceptedEvent>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AcceptedEvent {
    pub id: String,
    pub source: String,
    /// An event with its source and id came before, so it was dropped.
    pub duplicate: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Events {
    pub events: Vec<Event>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub id: String,
    pub source: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub received_at: String,
    /// False if it was only sent to instances.
    pub published: bool,
    /// The first 100 of the instances that it started or was delivered to.
    pub matched: Vec<Delivery>,
    pub more_matched: bool,
    /// The flows that it is yet to start, once a host gets to it.
    pub starting: Vec<String>,
    /// The whole CloudEvent.
    #[schema(value_type = Object)]
    pub event: Box<RawValue>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub instance: String,
    /// Whether a checkpoint includes its effect.
    pub consumed: bool,
    /// The event started the instance.
    pub started: bool,
    /// The instance ended without taking it.
    #[serde(default)]
    pub dropped: bool,
    /// The instance is no longer stored.
    #[serde(default)]
    pub deleted: bool,
}
