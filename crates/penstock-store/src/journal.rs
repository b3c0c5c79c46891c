//! The journals of flows as code, and the patterns that such flows listen by.
//!
//! A journal is a list of entries that only grows. A store does not read them. Those that ask something of the engine
//! also go to their instance's inbox.

use std::sync::Arc;

use crate::{AttemptToken, LifecycleEvent, Micros, Router};

/// The `type` of the message whose `data` lists such entries.
pub const FLOW_REQUESTED: &str = "penstock.flow.requested";

/// The most patterns that flows as code may add to a store. Each costs every host memory, and is never removed.
pub const MAX_ADDED_PATTERNS: usize = 10_000;

/// What a runner says of one flow. `docs/runner-protocol.md` explains the fields, and those of the next.
#[derive(Debug, Clone)]
pub struct FlowReport {
    pub token: AttemptToken,
    pub seen: u64,
    pub saved: u64,
    pub entries: Vec<NewEntry>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FlowNews {
    pub token: AttemptToken,
    pub after: u64,
    pub entries: Vec<String>,
    pub length: u64,
    pub must_yield: bool,
}

#[derive(Debug, Clone)]
pub struct NewEntry {
    pub json: String,
    /// It asks something of the engine.
    pub is_request: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct JournalPage {
    /// Each with the time at which it was saved.
    pub entries: Vec<(Micros, String)>,
    pub has_more: bool,
}

/// What a flow as code is about to listen for. No deploy could have told of it.
#[derive(Debug, Clone)]
pub struct NewInterest {
    /// The events' `type`.
    pub kind: String,
    pub lifecycle_event: Option<LifecycleEvent>,
    /// With a router that has learnt only this one.
    pub pattern: Option<(String, Arc<dyn Router>)>,
}

/// Stored events that a new pattern has yet to route: those with numbers above `after`, up to `upto`.
#[derive(Debug, Clone)]
pub struct EarlierEvents {
    /// Their `type`, if the pattern matches only one.
    pub kind: Option<String>,
    /// It has learnt only that pattern.
    pub router: Arc<dyn Router>,
    pub after: i64,
    pub upto: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InterestAdded {
    Wholly,
    /// Only a page of the earlier events has been routed by its pattern, so it must be added again.
    Partly,
    TooMany,
}
