//! How an instance ended, as its callers are told.

use penstock_store::{Next, Record, Status};

/// The output and the error are JSON.
#[derive(Debug, Clone)]
pub(crate) enum Ending {
    Completed(String),
    Faulted(String),
    Cancelled,
}

impl Ending {
    /// `status` is the store's answer: a cancel may have come first.
    pub fn of(status: Status, next: Next) -> Option<Self> {
        match (status, next) {
            (Status::Cancelled, _) => Some(Self::Cancelled),
            (_, Next::Complete { output } | Next::Vanish { output }) => Some(Self::Completed(output)),
            (Status::Faulted, Next::Fault { error }) => Some(Self::Faulted(error)),
            _ => None,
        }
    }

    pub fn recorded(record: Record) -> Option<Self> {
        match record.status {
            Status::Cancelled => Some(Self::Cancelled),
            Status::Completed => record.outcome.map(Self::Completed),
            Status::Faulted => record.outcome.map(Self::Faulted),
            _ => None,
        }
    }
}
