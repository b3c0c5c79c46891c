//! Why a call to the engine failed.

use penstock_flow::machine::Conflict;
use penstock_flow::{Fault, InvalidFlow};
use penstock_store::{Status, StoreError};

use crate::id::InstanceId;

/// Any error, as a registered function returns it. A [`Fault`] reaches the flow as it is.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the engine failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The flow does not load.
    #[error(transparent)]
    InvalidFlow(#[from] InvalidFlow),
    /// A setting is unknown or makes no sense.
    #[error("setting `{name}`: {problem}")]
    #[non_exhaustive]
    Setting {
        /// Its name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The request cannot be carried out as it was made.
    #[error("{0}")]
    InvalidRequest(String),
    /// The flow needs a permission or a function that this host lacks.
    #[error("{0}")]
    NotAllowed(String),
    /// The request reaches outside the namespaces of the token that made it.
    #[error("{0}")]
    Forbidden(String),
    /// No such flow or version is deployed.
    #[error("{0}")]
    FlowNotFound(String),
    /// This flow is disabled, and takes no starts.
    #[error("{0} is disabled, and takes no starts until it is enabled")]
    FlowDisabled(String),
    /// The flow was not deleted, because some of its instances have not ended.
    #[error("{flow} has {count} live instance{}; once it is disabled, let them end or cancel them", if *count == 1 { "" } else { "s" })]
    #[non_exhaustive]
    FlowInUse {
        /// Its name.
        flow: String,
        /// How many are live.
        count: usize,
    },
    /// There is no such limit, schedule, token or attempt.
    #[error("{0}")]
    NotFound(String),
    /// No such instance is stored.
    #[error("there is no instance {0}")]
    InstanceNotFound(InstanceId),
    /// This version of the flow is deployed with other content.
    #[error("{0} is already deployed with other content; give it a new version, or replace it")]
    VersionConflict(String),
    /// The key belongs to this instance, which has another input.
    #[error("the key belongs to instance {0}, which was started with another input")]
    KeyConflict(InstanceId),
    /// The command does not apply to an instance with this status.
    #[error("that cannot be done to an instance that is {0}")]
    WrongStatus(Status),
    /// The instance cannot move to a version from where it stands. Nothing was changed.
    #[error("the instance does not fit {version}: {}", Vec::from_iter(conflicts.iter().map(Conflict::to_string)).join(". Also, "))]
    #[non_exhaustive]
    Conflicts {
        /// The version that it was to move to.
        version: String,
        /// Each with its remedy.
        conflicts: Vec<Conflict>,
    },
    /// A scheduled run was not retried, because its schedule allows one run at a time and this other is under way.
    #[error(
        "its schedule's `overlap` allows one run at a time, and {0} is under way; retry it when that has ended, and pause the schedule if runs leave no gap"
    )]
    Overlap(InstanceId),
    /// A faulted child was not retried, because its parent has started another in its place.
    #[error("its parent has started another child in its place, so a retry would repeat that one's work")]
    Replaced,
    /// An event was not sent to a faulted instance, because this rerun has taken over its work.
    #[error("the rerun {0} has taken over the instance's work, so send the event to that one")]
    TakenOver(InstanceId),
    /// A runner's request came after a later one with its id, and nothing of it was taken.
    #[error(
        "a request of this runner with a higher `sequence` came first; if it sent none, two processes share its id"
    )]
    Overtaken,
    /// The request was refused for lack of room, and nothing was stored. It can be tried again.
    #[error("{0}")]
    Busy(String),
    /// This other host holds the instance, and did not hand it over. Nothing was changed.
    #[error(
        "the host {0} holds the instance and did not hand it over, so the event was not sent; an event that is not waited for needs no lock"
    )]
    Locked(String),
    /// The instance ended with an error that nothing caught.
    #[error("the instance faulted: {0}")]
    Faulted(Box<Fault>),
    /// The instance was cancelled.
    #[error("the instance was cancelled")]
    Cancelled,
    /// JSON does not fit the Rust type that was asked for.
    #[error("the data does not fit the type: {0}")]
    WrongType(String),
    /// The store cannot be opened, read or written. A change may have been made even so: give a start a key, and an
    /// event an id, and it is safe to repeat.
    #[error(transparent)]
    Store(BoxError),
    /// A newer release has stored the flow or the instance, and this host cannot read it. Nothing was changed.
    #[error(
        "a newer release of Penstock has stored this, and this host cannot read it; ask a host that has been upgraded"
    )]
    NewerFormat,
    /// The engine has been shut down.
    #[error("the engine has shut down")]
    Closed,
}

impl Error {
    /// Whether the database has refused this very change, for example by a constraint. Nothing was changed, and another
    /// try would fail alike.
    pub fn is_refusal_by_store(&self) -> bool {
        matches!(self, Self::Store(cause) if matches!(cause.downcast_ref(), Some(StoreError::Refused(_))))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(error.into())
    }
}
