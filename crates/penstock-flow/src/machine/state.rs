//! An instance's state, as plain data. Its layout is the snapshot format: see `snapshot::VERSION`.
//!
//! A field with `serde(default)` is one that snapshots of format 1 lack, and comes after those that they have.
//! Fields are stored by position, so only the last of a struct may be left out when it is empty.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Ticket;
use super::aliases::Aliases;
use super::attempt::AttemptState;
use super::bookmarks::Bookmarked;
use super::code::CodeState;
use super::keys::{ItemIds, Origin};
use super::permit::Permit;
use super::undo::{UndoState, Undoable, Undoing};
use super::unfinished_listens::UnfinishedListens;
use crate::definition::model::{Name, Tasks, Then};
use crate::expr::value::Value;
use crate::time::Timestamp;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    pub started_at: Option<Timestamp>,
    pub context: Value,
    /// How many events it has emitted.
    pub emitted: u64,
    pub faulted: bool,
    /// `None` until the flow's `input` has been applied.
    pub root: Option<Root>,
    /// How many children it has started.
    pub children: u64,
    /// The number of its last permit.
    pub permits: u64,
    pub is_cancelling: bool,
    #[serde(default)]
    pub origin: Origin,
    #[serde(default)]
    pub aliases: Aliases,
    #[serde(default)]
    pub bookmarked: Bookmarked,
    /// A task has begun, unless the snapshot is of format 1.
    #[serde(default)]
    pub has_begun: bool,
    /// By their keys, the tasks that an operator has mended within a `try` that may run them again.
    #[serde(default)]
    pub mends: BTreeMap<Uuid, Mend>,
    /// The last operation on many instances that has changed it. One that is taken up after a crash must not do so twice.
    #[serde(default)]
    pub operation: Option<Uuid>,
    /// The number of its last attempt on a runner.
    #[serde(default)]
    pub attempts: u64,
    #[serde(default)]
    pub undo: Option<Box<UndoState>>,
    /// The highest version that it has had, while it has a lower one.
    #[serde(default)]
    pub left_version: Option<String>,
    /// The rerun that has taken over its work. It can then only be cancelled.
    #[serde(default)]
    pub continued_by: Option<Uuid>,
    #[serde(default)]
    pub faulted_children: FaultedChildren,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unfinished_listens: UnfinishedListens,
}

/// By the key of a task that a `try` is going to run again, its children that have faulted. Their work stays in place
/// for a replacement to repeat, so a cancel must still reach them.
pub(super) type FaultedChildren = BTreeMap<Uuid, RetriedChild>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RetriedChild {
    /// The key of the `try`.
    pub retried_by: Uuid,
    /// That of the child's task.
    pub pointer: Arc<str>,
    /// That of the latest child.
    pub state: ChildState,
    /// The children before it, the oldest first. Any of them may have got further than those that followed.
    pub earlier: Vec<Uuid>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Mend {
    /// Before `input.from`.
    Input(Value),
    Output(Value),
    /// It is skipped, with no output of its own.
    Skip,
}

impl Default for State {
    fn default() -> Self {
        let (started_at, emitted, faulted, root, children, permits, is_cancelling, origin) = Default::default();
        let ((aliases, bookmarked, has_begun, mends, operation), context) = (Default::default(), Value::empty_object());
        Self {
            started_at,
            context,
            emitted,
            faulted,
            root,
            children,
            permits,
            is_cancelling,
            origin,
            aliases,
            bookmarked,
            has_begun,
            mends,
            operation,
            attempts: 0,
            undo: None,
            left_version: None,
            continued_by: None,
            faulted_children: BTreeMap::new(),
            unfinished_listens: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Root {
    pub input: Value,
    pub deadline: Option<Deadline>,
    pub permit: Option<Permit>,
    pub cursor: Cursor,
}

/// A position in a list of tasks.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// `None` once the list has ended, and the slot's input is then its output.
    pub task: Option<Name>,
    pub slot: Slot,
    /// How often each task has been left, where one can be come back to.
    pub visits: BTreeMap<Name, u64>,
}

impl Cursor {
    pub fn start(tasks: &Tasks, input: Value) -> Self {
        Self { task: tasks.by_name.keys().next().cloned(), ..Self::ended(input) }
    }

    pub fn ended(data: Value) -> Self {
        Self { task: None, slot: Slot::new(data), visits: BTreeMap::new() }
    }
}

/// A task's raw input, and its frame once it has begun.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Slot {
    pub input: Value,
    pub frame: Option<Box<Frame>>,
}

impl Slot {
    pub fn new(input: Value) -> Self {
        Self { input, frame: None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Frame {
    pub started_at: Timestamp,
    /// After `input.from`.
    pub input: Value,
    pub deadline: Option<Deadline>,
    pub body: Body,
    /// The numbers of the extensions that apply to it.
    pub extensions: Vec<usize>,
    pub permit: Option<Permit>,
    /// When `retry` made its action begin again. Its arguments still read the time of its start.
    pub retried_at: Option<Timestamp>,
    /// An error came out of it when it was last polled, so the history does not also call it cancelled.
    #[serde(default)]
    pub failed: bool,
    /// The result of a fork or a parallel loop whose other branches have yet to clean up.
    #[serde(default)]
    pub decided: Option<(Value, Option<Then>)>,
    /// From its `idempotencyKey`, unless it is itself an action.
    #[serde(default)]
    pub key_seed: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoable: Option<Box<Undoable>>,
    /// What its action was last given, for the history.
    #[serde(skip)]
    pub sent: Option<Value>,
}

impl Frame {
    pub fn new(started_at: Timestamp, input: Value, body: Body) -> Self {
        let (deadline, extensions, permit, retried_at, failed, decided, key_seed, undoable, sent) = Default::default();
        Self {
            started_at,
            input,
            deadline,
            body,
            extensions,
            permit,
            retried_at,
            failed,
            decided,
            key_seed,
            undoable,
            sent,
        }
    }

    pub fn sent(&self) -> Option<Value> {
        match &self.body {
            Body::Hooks(hooks) => hooks.sent.clone(),
            Body::Action(Pending { attempt: Some(attempt), .. }) => Some(attempt.sent.clone()),
            _ => self.sent.clone(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Body {
    Wait(Timestamp),
    Action(Pending),
    Listen(Listening),
    Do(Cursor),
    /// A snapshot has nothing of it, so a restored zone begins again.
    Zone {
        #[serde(skip)]
        run: Option<Run>,
    },
    For(Pass),
    Fork(Vec<(Name, Branch)>),
    Try(Attempts),
    Call(Slot),
    Spread(Spread),
    Child(ChildState),
    /// Stands in for an extended task's own body, before that begins and after it ends.
    Hooks(Hooks),
    /// It has never held its permit.
    Unbegun,
    /// An operator has ended it with this output, and its `export` has been applied.
    Skipped(Value),
    /// In the slot of a cursor that has ended, and so of no task.
    Undoing(Box<Undoing>),
}

/// A loop whose passes run side by side.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Spread {
    pub items: Value,
    /// The index of the next pass to begin.
    pub next: usize,
    pub passes: Vec<(usize, Cursor)>,
    /// The outputs of the passes that have ended, as `spread.rs` arranges them.
    pub gathered: Vec<Value>,
    #[serde(skip)]
    pub ids: ItemIds,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum ChildState {
    Unstarted,
    Running(Uuid),
    /// The host has been asked to cancel it.
    Cancelling(Uuid),
    /// With the data of the message that said so.
    Ended(Uuid, Value),
    /// The task has raised this child's error. An operator's retry continues the child.
    Faulted(Uuid),
    /// It was running when its parent faulted, and the parent was retried at this time. If the child had faulted too
    /// by then, that retry continues it.
    Retried(Uuid, Timestamp),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hooks {
    /// The extensions whose lists have yet to end. That of the last is under way.
    pub left: Vec<usize>,
    pub cursor: Cursor,
    /// Once the body has ended: its raw output, and where it leads.
    pub done: Option<(Value, Option<Then>)>,
    /// What the task's action was given, since a reload can no longer work that out.
    #[serde(default)]
    pub sent: Option<Value>,
}

/// An action's arguments are not kept: they may hold credentials, and the input gives them again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Pending {
    /// The `$context` that its arguments read, where a sibling branch could change it before they are read again.
    pub context: Option<Value>,
    #[serde(skip)]
    pub ticket: Option<Ticket>,
    /// A request may have gone out whose result is not known. Before a clean-up, such an action is seen to its end.
    #[serde(default)]
    pub may_be_sent: bool,
    /// No request had gone out before the one with `ticket`.
    #[serde(skip)]
    pub is_first_request: bool,
    /// In place of a ticket, for a call that has a pool.
    #[serde(default)]
    pub attempt: Option<Box<AttemptState>>,
    /// For the one task of a flow as code.
    #[serde(default)]
    pub code: Option<Box<CodeState>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listening {
    /// For each filter that still wants an event, an array of the values that it expects.
    pub open: Vec<Option<Value>>,
    /// The correlation keys that events have fixed.
    pub fixed: Value,
    pub results: Value,
    /// How many events it has handled.
    pub count: usize,
    /// An event that it has taken, and its `foreach`.
    pub handling: Option<(Value, Cursor)>,
    pub is_done: bool,
    /// It has been ready for an event ever since the inbox was last rewound.
    #[serde(skip)]
    pub is_waiting: bool,
    /// Identifies the event of `handling`.
    #[serde(default)]
    pub event_id: Option<Uuid>,
    /// Inside a `try` that retries: a hash of the topics with which it began. A snapshot of format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_topics: Option<Uuid>,
}

/// One entry into a zone.
#[derive(Clone)]
pub(super) struct Run {
    pub ticket: Ticket,
    pub cursor: Cursor,
    /// False while a transaction waits to begin.
    pub is_open: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pass {
    pub items: Value,
    pub index: usize,
    /// Ended between two passes.
    pub cursor: Cursor,
    #[serde(skip)]
    pub ids: ItemIds,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Branch {
    Running(Slot),
    Done(Value),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Attempts {
    pub retries: u32,
    pub pacing: Pacing,
    pub phase: Phase,
    /// The retries from before an operator's retry, which no longer count against the limit.
    #[serde(default)]
    pub earlier_retries: u32,
    /// How often its `catchCancel` handler had run before this visit.
    #[serde(default)]
    pub cleanups: u32,
    /// Once an error is caught: what follows when the failed attempt has cleaned up.
    #[serde(default)]
    pub after_cleanup: Option<AfterCleanup>,
    #[serde(default)]
    pub exit: Option<Exit>,
    /// Where each attempt begins, if that is not at the first task with the `try` task's input.
    #[serde(default)]
    pub first: Option<Box<Cursor>>,
    /// What the undo log knows the tasks inside it by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Uuid>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum AfterCleanup {
    Retry {
        at: Timestamp,
    },
    Handle {
        error: Value,
    },
    /// There is no handler, so the task outputs its input.
    Finish,
}

/// How a `try` task has ended whose frame still stands.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Exit {
    /// It let an error pass, or its handler raised one. It was not abandoned, so only a cancel runs its handler.
    Raised,
    /// It was abandoned, and its handler has ended.
    CleanedUp,
}

/// A retry policy's durations, evaluated.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Pacing {
    pub delay: Duration,
    pub max_delay: Duration,
    pub jitter: Option<(Duration, Duration)>,
    pub attempt: Option<Duration>,
    /// No retry begins after this.
    pub window: Option<Deadline>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Phase {
    Trying { cursor: Cursor, deadline: Option<Deadline> },
    BackingOff { until: Timestamp },
    Handling { cursor: Cursor, error: Value },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Deadline {
    pub at: Timestamp,
    pub span: Duration,
}

impl Deadline {
    pub fn new(now: Timestamp, span: Duration) -> Self {
        Self { at: now + span, span }
    }

    pub fn began_at(self) -> Timestamp {
        self.at.before(self.span)
    }
}
