//! Events, and their way to the instances that listen.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::namespaces::{Audience, Namespaces};
use crate::records::{Micros, Status};

/// What an instance subscribes to. To a store it is only a key.
pub type Topic = [u8; 16];

/// The usual number of messages that may wait for one instance before an event sent to it is refused.
pub const MAX_INBOX: usize = 10_000;
/// A page of messages ends once it has this many bytes.
pub(crate) const PAGE_BYTES: usize = 4 << 20;

/// Whether more may follow a page of messages or of pending triggers, whose events have these sizes in bytes.
pub fn is_full_page(sizes: impl ExactSizeIterator<Item = usize>, limit: usize) -> bool {
    sizes.len() >= limit || sizes.sum::<usize>() >= PAGE_BYTES
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Event {
    pub source: String,
    pub id: String,
    pub kind: String,
    /// The whole CloudEvent.
    pub json: String,
    /// The payload as it came, where the JSON does not give it.
    pub raw: Option<Vec<u8>>,
    pub audience: Audience,
    /// Its id derives from that of the instance that has emitted it, and so can never come again for another event.
    pub has_unique_id: bool,
}

/// Events that agree in this are duplicates.
pub(crate) type EventKey<'a> = (Option<&'a Namespaces>, &'a str, &'a str);

/// It ends with a line break, which no source has. So no source can pass for a part of it.
fn source_prefix(audience: &Audience) -> String {
    audience.owners().map(|owners| format!("{}\n", owners.as_stored())).unwrap_or_default()
}

impl Event {
    pub(crate) fn key(&self) -> EventKey<'_> {
        (self.audience.owners(), &self.source, &self.id)
    }

    /// It begins with the event's owners, so that one team cannot have another's event dropped as a duplicate.
    pub(crate) fn stored_source(&self) -> String {
        source_prefix(&self.audience) + &self.source
    }

    /// Whether it is the event that is stored as this JSON. Its `time` may differ, since a sender that repeats an event
    /// often stamps it anew.
    pub(crate) fn is_same_as(&self, stored: &str) -> bool {
        fn without_time(json: &str) -> Option<BTreeMap<String, &str>> {
            let attributes: BTreeMap<String, &serde_json::value::RawValue> = serde_json::from_str(json).ok()?;
            Some(attributes.into_iter().filter(|(name, _)| name != "time").map(|(name, it)| (name, it.get())).collect())
        }
        self.json == stored || without_time(stored).is_some_and(|stored| Some(stored) == without_time(&self.json))
    }

    /// For one that was read with its stored source.
    pub(crate) fn with_stored_audience(self, audience: Option<String>) -> Self {
        let audience = Audience::from_stored(audience.as_deref());
        let source = self.source.strip_prefix(&source_prefix(&audience));
        Self { source: source.unwrap_or_default().to_owned(), audience, ..self }
    }
}

/// Works out an event's topics, from patterns that are opaque to the store.
///
/// The store tells it of every new pattern first. So an event is routed by every flow that was deployed before it,
/// whichever host deployed that.
pub trait Router: Send + Sync + std::fmt::Debug {
    /// The number of the last pattern that it has learnt, or 0.
    fn last_pattern(&self) -> i64;

    fn learn(&self, pattern: Pattern);

    /// Another of its kind, which has learnt nothing yet.
    fn without_patterns(&self) -> Box<dyn Router>;

    /// Whether it has been told of a pattern of a later format that it cannot compile.
    fn lacks_patterns(&self) -> bool {
        false
    }

    /// With each, whether a later subscription may ask for the event.
    fn topics(&self, event: &Event, now: Micros) -> Vec<(Topic, bool)>;
}

#[derive(Debug, Clone)]
pub struct Pattern {
    pub number: i64,
    pub text: String,
    /// The namespace of its flow, if that is confined.
    pub confined_in: Option<String>,
    /// That of the build that stored it.
    pub format: u32,
}

/// An event for one instance's inbox, or with no instance for all that listen.
#[derive(Debug, Clone)]
pub struct Submission {
    pub event: Event,
    pub to: Option<Uuid>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Submitted {
    Published {
        is_duplicate: bool,
    },
    /// With the position of its message.
    Sent {
        is_duplicate: bool,
        position: i64,
    },
    /// The instance is completed or cancelled.
    Refused(Status),
    /// The instance has faulted, and this rerun has taken over its work.
    TakenOver(uuid::Uuid),
    InboxFull,
    NotFound,
}

/// A delivery that has not been consumed.
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    /// Grows in the order of delivery, and is never used twice.
    pub position: i64,
    /// That of its event.
    pub number: i64,
    pub json: String,
    pub raw: Option<Vec<u8>>,
    pub at: Micros,
    pub is_direct: bool,
}

/// Something for the host that holds an instance. It is told once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Notification {
    pub id: Uuid,
    pub kind: NotificationKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NotificationKind {
    /// Another host asks for it.
    Wanted = 0,
    Message = 1,
    /// One of its permits is granted.
    Granted = 2,
    /// It is to move to another version.
    Migration = 4,
    /// An operator is to change its stored state.
    Evicted = 5,
}

impl NotificationKind {
    pub const ALL: [Self; 5] = [Self::Wanted, Self::Message, Self::Granted, Self::Migration, Self::Evicted];
}

/// The `type` and `source` of the message that tells a parent how its child ended. Its `subject` is the child's
/// id. Its `data` has the `status`, which is `missing` for a child that is no longer stored; the `output` or the
/// `error`; the child's `origin`; and `cancelling`, if the child faulted in its handlers for a cancel.
pub const CHILD_ENDED: (&str, &str) = ("penstock.child.ended", "/penstock/engine");

#[derive(Debug, Clone, Default)]
pub struct EventFilter {
    /// Only events whose audience names one of these, and only what they did there.
    pub namespaces: Option<Namespaces>,
    pub kind: Option<String>,
    pub source: Option<String>,
    pub id: Option<String>,
    /// Only events before this position.
    pub before: Option<i64>,
    pub limit: usize,
    /// How many deliveries to give for each.
    pub deliveries: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EventRecord {
    /// Its place in listings.
    pub position: i64,
    pub event: Event,
    pub received_at: Micros,
    /// False if it was only sent to instances.
    pub is_published: bool,
    pub deliveries: Vec<Delivery>,
    /// The flows that it is yet to start.
    pub starting: Vec<String>,
}

/// An instance that an event has reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Delivery {
    pub instance: Uuid,
    pub is_consumed: bool,
    /// The event started the instance.
    pub is_start: bool,
    /// The instance ended without taking it.
    pub is_dropped: bool,
    pub is_deleted: bool,
}
