//! What a transition is given, and what it gives back.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::rules::record::Record;
use crate::{
    Checkpoint, ChildCommand, Command, HostId, LifecycleEvent, Micros, NewAttempt, Next, NotificationKind, Priority,
    Start, Status, Stop,
};

#[derive(Debug, Clone, Copy)]
pub(in crate::rules) enum Input<'a> {
    /// It is new, and goes to the queue of this host or of none.
    Enqueue {
        home: Option<HostId>,
    },
    /// It is new, and its host holds it from the first.
    Hold(HostId),
    Claim {
        host: HostId,
        is_demoted: bool,
    },
    /// Its host holds it at the checkpoint's revision, or the checkpoint is an amendment's.
    Save(&'a Checkpoint),
    /// What its checkpoint says comes next.
    Move(&'a Next),
    /// The checkpoint that it has saved is of another definition.
    Migrated {
        definition: i64,
        needs: i64,
        looks_back: bool,
    },
    /// From now on a host must offer these to claim it.
    Needs(i64),
    /// An amendment has been saved, and what it waits for may have changed.
    Amended,
    /// A host holds it.
    AskToMigrate(&'a str),
    Command(Command),
    /// Its parent, whose child it is, awaits it again.
    FromParent(ChildCommand),
    /// Its parent was cancelled without running.
    ParentStopped(Stop),
    /// Another child has taken over its work.
    Replaced,
    /// It is debounced and has yet to run, and it now stands for this later start.
    Merged {
        start: &'a Start,
        definition: i64,
        needs: i64,
    },
    /// It has this place in the line of its singleton key.
    Placed(i64),
    /// It is not to join that line, for this reason.
    Dismissed(&'static str),
    TimerDue,
    /// A message is in its inbox, at this position.
    Delivered(i64),
    InboxOverflow,
    /// There is room for one of its permits.
    Granted {
        number: u64,
        at: Micros,
    },
    /// Something has become of the attempt with this number.
    Attempt(u64, AttemptInput<'a>),
    HostLeft,
    HostDied,
}

#[derive(Debug, Clone, Copy)]
pub(in crate::rules) enum AttemptInput<'a> {
    /// The bearer of its token has given this ending.
    Ended(&'a str),
    Deferred,
    /// Its runner does not have it, or no longer wants it.
    TakenBack,
    RunnerDied,
    /// A flow as code gives up its slot until its journal grows.
    Idle,
    /// It gives up its slot and could go on, or it was idle and its runner wants it back.
    Yielded,
    /// It has been told to yield to higher work.
    Preempted,
    /// Its journal has this length, by the engine's entries.
    Grown(u64),
    /// Its runner has added so many entries.
    Saved(u64),
}

/// What the rules need to know of other rows. Each is looked up only if [`Facts::needed`] says so.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::rules) struct Facts {
    /// A cancel must run it: it or a child that it awaits, at any depth, has a handler for that, or has yet to read how
    /// a child of its own ended.
    pub has_cleanup: bool,
    /// Its schedule allows one run at a time, and this other is under way.
    pub other_run: Option<Uuid>,
}

impl Facts {
    /// Whether the transition may ask for `has_cleanup`, and whether for `other_run`.
    pub fn needed(record: &Record, input: Input<'_>) -> (bool, bool) {
        let may_cancel = match input {
            Input::Command(command) => command == Command::Stop(Stop::Cancel),
            Input::FromParent(command) => command != ChildCommand::Continue,
            Input::ParentStopped(stop) => stop == Stop::Cancel,
            Input::Move(Next::Hold(_)) | Input::Attempt(..) => false,
            _ => record.pending_stop == Some(Stop::Cancel),
        };
        let may_retry = matches!(input, Input::Command(Command::Retry) | Input::FromParent(ChildCommand::Continue));
        (may_cancel, may_retry && record.identity.is_exclusive && record.progress.status == Status::Faulted)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::rules) enum Message<'a> {
    /// To the flows that listen for lifecycle events. The error is JSON.
    Announce {
        event: LifecycleEvent,
        at: Micros,
        level: Priority,
        error: Option<&'a str>,
    },
    /// To its parent.
    Report(Report<'a>),
    /// To its own inbox. The secret is that of the token whose bearer gave the ending.
    AttemptEnded {
        number: u64,
        secret: Option<Uuid>,
        ending: &'a str,
    },
    /// To the children that it awaits.
    StopChildren(Stop),
    RaiseChildren(Priority),
    /// To its schedule.
    EndRun,
    ResumeRun,
    /// To the line of its singleton key: it is ready but for its turn, or it has left or changed its level.
    JoinLine,
    LineChanged(Arc<str>),
    /// To its host.
    Notify(NotificationKind),
    /// To its host: its level or its pending stop has changed.
    NotifyOfCommand,
}

/// How a child stands.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::rules) struct Report<'a> {
    pub status: Status,
    /// `None` if it must be read from the store.
    pub outcome: Option<&'a str>,
    pub origin: Option<Arc<str>>,
    pub is_cancelling: bool,
}

/// Changes to what a record does not hold.
#[derive(Debug, Default)]
pub(in crate::rules) struct Unwritten<'a> {
    /// Replaces its output or its error.
    pub outcome: Option<Option<&'a str>>,
    /// `status:time ` for each suspension, fault or wait for admission, and `0:time ` when that ended.
    pub halts: String,
    /// It has ended while messages waited for it, perhaps ones that came in this very batch.
    pub drops_messages: bool,
    /// Its new definition may ask for earlier events.
    pub looks_back: bool,
    /// The attempts that have no rows yet, by number.
    pub new_attempts: BTreeMap<u64, &'a NewAttempt>,
    /// The last of the debounced starts that it stands for.
    pub merged: Option<&'a Start>,
    pub is_deleted: bool,
    /// Its output is kept for a minute after it is deleted.
    pub leaves_outcome: bool,
}
