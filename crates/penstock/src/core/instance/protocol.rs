//! What an instance's core is told, and what it asks for.

use std::sync::Arc;

use penstock_flow::action::Action;
use penstock_flow::machine::{Bookmark, Child, Entry, Machine, Prerequisite, Request, Ticket, Unread};
use penstock_flow::{Fault, Timestamp, Value};
use penstock_store::{Message, NewDefinition, Next, SqlError, Start};
use uuid::Uuid;

use super::rules::Rules;
use crate::core::change::Change;
use crate::core::residency::Demand;

pub(crate) type ActionResult = (Ticket, Result<Value, Fault>);

/// What the host wants of an instance. Each is stricter than the one before, and only the first lets an action start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Directive {
    #[default]
    Go,
    /// Pause when no action is in flight, since more urgent work wants the worker.
    Yield,
    /// The lease may have run out.
    Hold,
    /// Leave when no action is in flight.
    Drain,
    /// As `Drain`, and begin no task.
    Suspend,
    /// As `Suspend`, even inside a zone.
    Stop,
    /// As `Stop`, to be cancelled.
    Cancel,
    /// Leave now.
    Abort,
}

/// What the store has said of an instance. Each is told once.
#[derive(Debug, Default)]
pub(crate) struct Signals {
    pub has_messages: bool,
    /// One of its permits is granted, and can be taken.
    pub has_grant: bool,
    /// An operator has asked for a migration.
    pub has_migration: bool,
    /// The numbers of the permits that its last checkpoint took.
    pub taken_permits: Vec<u64>,
    /// The numbers and endings of attempts. A message follows for each, unless a checkpoint has its effect first.
    pub ended_attempts: Vec<(u64, Value)>,
}

#[derive(Debug, Default)]
pub(crate) struct HostView {
    pub directive: Directive,
    /// The lease stands, or the instance needs none.
    pub may_act: bool,
    pub demand: Demand,
    pub signals: Signals,
}

/// An instance in another version.
pub(crate) struct Moved {
    pub machine: Machine,
    pub definition: NewDefinition,
    pub bookmark: Option<Bookmark>,
    /// Of these, it takes only what follows from the flow.
    pub rules: Rules,
    /// This host has all that the version needs.
    pub can_run_here: bool,
}

/// What has come of a migration.
pub(crate) struct Migration {
    /// `None` if the instance does not fit.
    pub moved: Option<Moved>,
    pub entry: Option<Entry>,
    /// The stored request that this answers, or takes the place of.
    pub request: Option<String>,
}

pub(crate) enum Input {
    ActionEnded(ActionResult),
    WorkerGranted,
    /// The host has no worker that it could ever give.
    WorkerRefused,
    /// The last `Save` or `Commit` is on disk.
    Saved,
    /// A page of its inbox, and what follows that if anything may.
    Messages(Vec<Message>, Option<Unread>),
    /// Each child's start, or why it cannot be started.
    Children(Vec<(Uuid, Result<Start, Fault>)>),
    /// The host cannot read the flows of these children. If there are none, it cannot read the version that the instance
    /// is to move to.
    NeedsNewerHost {
        withheld: Vec<Uuid>,
    },
    /// The ids of the requests whose prerequisites cannot be met, each with the reason.
    Refusals(Vec<(Arc<str>, Fault)>),
    Migration(Box<Migration>),
    Executed(Result<Value, Fault>),
    /// The transaction has failed as a whole. Its cause has secrets hidden.
    RolledBack(SqlError),
}

/// What an instance does after a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Then {
    Run,
    /// Run, unless more urgent work wants its worker.
    RunOrPause,
    Idle,
}

/// The core is polled again only when an output has been carried out, and any answer to it handled.
pub(crate) enum Output {
    /// Time has passed, so the core needs a new view of the host.
    Continue,
    /// Answered by `WorkerGranted` or `WorkerRefused`, or left unanswered until the view may have changed.
    RequestWorker,
    Save(Change, Then),
    /// Answered by [`Input::Messages`].
    ReadInbox {
        after: i64,
        most: usize,
    },
    PrepareChildren(Vec<Child>),
    /// For the requests of a flow as code, by their ids. Answered by `Refusals`.
    MeetPrerequisites(Vec<(Arc<str>, Prerequisite)>),
    /// Answered by a `Migration` if there is one: that which was asked for, or else that which its flow's `follow` gives.
    FindMigration {
        is_asked: bool,
    },
    StartActions {
        requests: Vec<Request>,
        /// There is one action, and the instance has nothing else to attend to until that ends.
        is_alone: bool,
    },
    CancelActions(Vec<Ticket>),
    /// Opens a transaction unless one is open, checks its time, and runs the statement if there is one.
    Execute(Option<Action>),
    /// Commits the open transaction together with this change.
    Commit(Change),
    RollBack,
    /// The instance is busy without acting, so others may use the thread first.
    GiveWay,
    /// With a size, it may be unloaded for the sake of memory.
    BecomeIdle {
        inbox_seen: i64,
        size: Option<usize>,
    },
    /// Until this time, the end of an action, or a change in the view.
    Sleep(Option<Timestamp>),
    Leave(Change, Next),
}
