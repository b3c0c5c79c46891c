//! What a store cannot do by itself, and keeps for a host: schedules that come due, and pending triggers.

use uuid::Uuid;

use crate::batch::Start;
use crate::events::{Event, Topic};
use crate::records::{Digest, Micros, Priority};

/// What a deploy sets up beside its definition.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// Orders the versions of a flow. A release that is not below the promoted version is promoted.
    pub rank: Vec<u8>,
    pub is_prerelease: bool,
    /// The served directory that it comes from.
    pub directory: Option<String>,
    pub schedule: Option<SchedulePlan>,
    /// From now on each of these leaves a pending trigger.
    pub watches: Vec<LifecycleEvent>,
    /// What a [`crate::Router`] must learn for its listeners' sake.
    pub patterns: Vec<String>,
    /// The names of the limits that it uses.
    pub limits: Vec<String>,
    /// For a deploy that changes anything, or that is unlisted.
    pub audit: Option<crate::AuditEntry>,
}

#[derive(Debug, Clone)]
pub struct SchedulePlan {
    /// Of its runs, and so of the pending triggers that start them.
    pub priority: Priority,
    /// In words. While it stays the same, a new version keeps the time that is due.
    pub trigger: String,
    pub first_at: Option<Micros>,
    /// It is due this long after each run has ended.
    pub rest: Option<Micros>,
    /// An event of any of these leaves a pending trigger.
    pub topics: Vec<Topic>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ScheduleRecord {
    pub flow: String,
    pub version: String,
    pub definition: Digest,
    pub trigger: String,
    pub is_paused: bool,
    /// When it got this trigger.
    pub since: Micros,
    pub due_at: Option<Micros>,
    /// It is not due until its last run has ended.
    pub is_put_off: bool,
    pub last_run: Option<(Uuid, Micros)>,
    /// How many runs it has left out because the last had not ended.
    pub skipped: u64,
}

/// A step in an instance's life that flows can listen for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LifecycleEvent {
    Started = 0,
    Resumed = 1,
    // These have the numbers of their statuses.
    Suspended = 3,
    Cancelled = 4,
    Faulted = 5,
    Completed = 6,
}

impl LifecycleEvent {
    pub const ALL: [Self; 6] =
        [Self::Started, Self::Resumed, Self::Suspended, Self::Cancelled, Self::Faulted, Self::Completed];
}

#[derive(Debug, Clone, PartialEq)]
pub struct PendingTrigger {
    /// Never used twice.
    pub number: i64,
    pub at: Micros,
    pub flow: String,
    pub version: String,
    pub definition: Digest,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Purpose {
    /// Publish that an instance of the flow has come this far. The error is JSON.
    Announce { lifecycle_event: LifecycleEvent, instance: Uuid, key: Option<String>, error: Option<String> },
    /// Start the flow for this event.
    Start {
        event: String,
        raw: Option<Vec<u8>>,
        /// The event's id, if it [has a unique one](crate::Event::has_unique_id).
        unique_id: Option<String>,
    },
}

/// Asks for the oldest pending triggers of a level: up to `limit`, and fewer if they are large.
#[derive(Debug, Clone)]
pub struct TriggerFilter {
    pub level: Priority,
    pub namespace: Option<String>,
    /// Only those that have a number above this.
    pub after: i64,
    pub limit: usize,
}

/// A job, done. Hosts may race, because it takes effect only while its cause stands.
#[derive(Debug, Clone)]
pub struct SystemJob {
    pub cause: Cause,
    /// The flow whose schedule starts it.
    pub flow: String,
    pub event: Option<Event>,
    pub start: Option<Start>,
    pub overlap: Overlap,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    PendingTrigger(i64),
    /// The schedule has this definition, and is due at this time.
    Due {
        definition: Digest,
        at: Micros,
        next_at: Option<Micros>,
    },
}

/// What a start does if its schedule's last run has not ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    Allow = 0,
    Skip = 1,
    /// That run.
    Cancel = 2,
    /// The schedule stays due, and is put off.
    Wait = 3,
}
