//! What a batch has done to instances, for metrics and traces.
//!
//! An instance can end with no host holding it, so only the store sees all of this, and sees each thing once.

use std::sync::Arc;

use uuid::Uuid;

use crate::records::{Micros, Priority, Status};

#[derive(Debug, Clone, PartialEq)]
pub struct Observation {
    pub id: Uuid,
    pub flow: Arc<str>,
    pub priority: Priority,
    /// As in [`crate::Lineage`], as is the next.
    pub trace: Option<Arc<str>>,
    pub retried_at: Option<Micros>,
    pub created_at: Micros,
    pub what: Observed,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Observed {
    /// It got its first worker.
    Started,
    Preempted,
    /// A host took it from the queue.
    Dequeued {
        since: Micros,
        is_first: bool,
    },
    Ended {
        status: Status,
        /// It had faulted, and is now cancelled.
        had_ended: bool,
        /// As its last snapshot gave them, unless its own last checkpoint has ended those tasks.
        open_spans: Option<Vec<u8>>,
    },
    /// Only for an attempt that has a span: a runner no longer has it.
    Returned(Box<HandOut>),
    /// A runner has added an entry to a journal. Without a span, only those that may be failures are told.
    Journaled {
        secret: Option<Uuid>,
        entry: String,
    },
}

/// One handing out of an attempt.
#[derive(Debug, Clone, PartialEq)]
pub struct HandOut {
    pub task_span: u64,
    pub secret: Uuid,
    pub pool: Arc<str>,
    pub function: Arc<str>,
    pub asked_at: Micros,
    pub given_at: Micros,
    pub has_crashed: bool,
}
