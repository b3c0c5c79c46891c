//! Changes that an operator makes to an instance's state, from outside any host that runs it.

use uuid::Uuid;

use crate::batch::{Checkpoint, Start};
use crate::records::{Digest, Status};

#[derive(Debug, Clone)]
pub enum Amendment {
    /// Saves a checkpoint of an instance that no host holds, if it still has that checkpoint's revision and this status.
    Rewrite {
        checkpoint: Box<Checkpoint>,
        status: Status,
        /// It has faulted, and is retried too, or else nothing is changed.
        retries: bool,
    },
    /// Starts an instance that has a first checkpoint already.
    Create {
        start: Box<Start>,
        checkpoint: Box<Checkpoint>,
        /// Of the faulted instance whose work it takes over. If that has changed since it was read, neither is stored.
        original: Option<Box<Checkpoint>>,
        /// It will start the children again that the original still awaits, so those are cancelled.
        replaces_children: bool,
    },
    /// Leaves a migration for the host that holds the instance, or that next does. The request is opaque to the store.
    AskHost { id: Uuid, migration: String },
}

impl Amendment {
    pub fn id(&self) -> Uuid {
        match self {
            Self::Rewrite { checkpoint, .. } | Self::Create { checkpoint, .. } => checkpoint.id,
            Self::AskHost { id, .. } => *id,
        }
    }

    /// The checkpoint of the instance whose work a new one takes over.
    pub(crate) fn original(&self) -> Option<&Checkpoint> {
        if let Self::Create { original, .. } = self { original.as_deref() } else { None }
    }

    /// About how many bytes it writes.
    pub fn size(&self) -> usize {
        match self {
            Self::Rewrite { checkpoint, .. } => checkpoint.size(),
            Self::Create { start, checkpoint, original, .. } => {
                start.input.len() + checkpoint.size() + original.as_ref().map_or(0, |it| it.size())
            }
            Self::AskHost { migration, .. } => migration.len(),
        }
    }
}

/// The definition that a checkpoint's snapshot is of, where that is not the stored one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NewDefinition {
    pub digest: Digest,
    /// As in [`Start`].
    pub looks_back: bool,
}

/// All that a change to an instance's state goes by, as of one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredState {
    pub status: Status,
    pub definition: Digest,
    pub input: String,
    pub origin: Option<String>,
    /// A JSON object.
    pub labels: Option<String>,
    pub revision: u64,
    pub is_held: bool,
    pub is_cancelling: bool,
    /// `None` if it has never been checkpointed, or has completed or been cancelled.
    pub snapshot: Option<Vec<u8>>,
    /// In the order of their numbers.
    pub parts: Vec<(u64, Vec<u8>)>,
    /// The numbers of its permits, and whether it holds each.
    pub permits: Vec<(u64, bool)>,
    /// The one that [`Amendment::AskHost`] has left.
    pub migration: Option<String>,
}
