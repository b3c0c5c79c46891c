//! An instance's state, as plain data. Its layout is the snapshot format: see `snapshot::VERSION`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Ticket;
use crate::model::{Name, Tasks};
use crate::time::Timestamp;
use crate::value::Value;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    pub started_at: Option<Timestamp>,
    pub context: Value,
    /// How many events it has emitted.
    pub emitted: u64,
    pub faulted: bool,
    /// `None` until the flow's `input` has been applied.
    pub root: Option<Root>,
}

impl Default for State {
    fn default() -> Self {
        Self { started_at: None, context: Value::empty_object(), emitted: 0, faulted: false, root: None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Root {
    pub input: Value,
    pub deadline: Option<Deadline>,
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
    /// An error came out of it in this turn, so the history does not also call it cancelled.
    #[serde(skip)]
    pub failed: bool,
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
}

/// An action's arguments are not kept: they may hold credentials, and the input gives them again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pending {
    /// The `$context` that its arguments read, where a sibling branch could change it before they are read again.
    pub context: Option<Value>,
    #[serde(skip)]
    pub ticket: Option<Ticket>,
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
}

impl State {
    /// Visits every value that it holds.
    pub fn values(&mut self, visit: &mut impl FnMut(&mut Value)) {
        visit(&mut self.context);
        if let Some(root) = &mut self.root {
            visit(&mut root.input);
            root.cursor.slot.values(visit);
        }
    }
}

impl Slot {
    /// Whether the zone with this ticket is under way in it.
    pub fn is_in(&self, zone: Ticket) -> bool {
        self.frame.as_ref().is_some_and(|frame| match &frame.body {
            Body::Zone { run } => run.as_ref().is_some_and(|run| run.ticket == zone),
            Body::Call(slot) => slot.is_in(zone),
            Body::Do(cursor)
            | Body::For(Pass { cursor, .. })
            | Body::Listen(Listening { handling: Some((_, cursor)), .. })
            | Body::Try(Attempts { phase: Phase::Trying { cursor, .. } | Phase::Handling { cursor, .. }, .. }) => {
                cursor.slot.is_in(zone)
            }
            Body::Fork(branches) => {
                branches.iter().any(|it| matches!(&it.1, Branch::Running(slot) if slot.is_in(zone)))
            }
            Body::Wait(_) | Body::Action(_) | Body::Listen(_) | Body::Try(_) => false,
        })
    }

    fn values(&mut self, visit: &mut impl FnMut(&mut Value)) {
        visit(&mut self.input);
        let Some(frame) = &mut self.frame else { return };
        visit(&mut frame.input);
        match &mut frame.body {
            Body::Wait(_) | Body::Zone { .. } | Body::Try(Attempts { phase: Phase::BackingOff { .. }, .. }) => {}
            Body::Listen(Listening { open, fixed, results, handling, .. }) => {
                open.iter_mut().flatten().chain([fixed, results]).for_each(&mut *visit);
                if let Some((item, cursor)) = handling {
                    visit(item);
                    cursor.slot.values(visit);
                }
            }
            Body::Action(pending) => pending.context.iter_mut().for_each(visit),
            Body::Call(slot) => slot.values(visit),
            Body::Do(cursor) | Body::Try(Attempts { phase: Phase::Trying { cursor, .. }, .. }) => {
                cursor.slot.values(visit)
            }
            Body::For(Pass { items: value, cursor, .. })
            | Body::Try(Attempts { phase: Phase::Handling { cursor, error: value }, .. }) => {
                visit(value);
                cursor.slot.values(visit);
            }
            Body::Fork(branches) => branches.iter_mut().for_each(|(_, branch)| match branch {
                Branch::Running(slot) => slot.values(visit),
                Branch::Done(output) => visit(output),
            }),
        }
    }
}
