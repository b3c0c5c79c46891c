//! Operators' commands on an instance, and their answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::records::{Priority, Status};

#[derive(Debug, Clone)]
pub struct InstanceCommand {
    pub id: Uuid,
    pub command: Command,
    /// It is checked in the command's own transaction.
    pub condition: Option<Arc<Condition>>,
}

impl Command {
    /// With no condition.
    pub fn to(self, id: Uuid) -> InstanceCommand {
        InstanceCommand { id, command: self, condition: None }
    }
}

/// What a filter has chosen an instance by, and what must still hold when the instance is changed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Condition {
    pub status: Option<Status>,
    pub version: Option<String>,
    pub labels: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mismatch {
    /// The one that the instance has.
    Status(Status),
    Version,
    Labels,
}

/// Reads the JSON object that holds an instance's labels.
pub fn stored_labels(json: Option<&str>) -> BTreeMap<String, String> {
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

impl Condition {
    /// `labels` is as [`stored_labels`] takes it.
    pub fn check(&self, status: Status, version: &str, labels: Option<&str>) -> Result<(), Mismatch> {
        let labels = stored_labels(labels.filter(|_| !self.labels.is_empty()));
        if self.version.as_ref().is_some_and(|wanted| wanted != version) {
            Err(Mismatch::Version)
        } else if self.status.is_some_and(|wanted| wanted != status) {
            Err(Mismatch::Status(status))
        } else if self.labels.iter().any(|(name, value)| labels.get(name) != Some(value)) {
            Err(Mismatch::Labels)
        } else {
            Ok(())
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Stop(Stop),
    Resume,
    Retry,
    SetPriority(Priority),
    /// Only of an instance that has ended.
    Delete,
    /// Asks its host, if it has one, to release it when it is idle.
    HandOver,
    /// As `HandOver`, even if the instance is never to be unloaded otherwise.
    Evict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Suspend = 0,
    Cancel = 1,
    /// As `Cancel`, but its host does not wait for the actions in flight, and no handler runs.
    Abort = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commanded {
    Done,
    /// A host holds the instance, and gets a [`PendingCommand`]; or it has yet to run its handlers for a cancel.
    Pending,
    /// It does not apply to an instance with this status.
    Refused(Status),
    /// A retry would run beside this other run of its schedule, which allows only one.
    Overlaps(Uuid),
    /// It cannot be retried, because another child has taken its place.
    Replaced,
    /// A rerun would have to cancel this child of its original, whose clean-up could undo work that the rerun repeats.
    ChildHasCleanup(Uuid),
    /// The instance does not meet the command's [`Condition`].
    Unmatched(Mismatch),
    NotFound,
}

/// What a command has asked of a loaded instance. A stop is repeated in every queue poll until the instance is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PendingCommand {
    pub id: Uuid,
    pub stop: Option<Stop>,
    pub priority: Priority,
}
