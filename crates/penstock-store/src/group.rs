//! A group of changes and its receipt.
//!
//! A group is a few lists, each of one kind of change, and no change needs the result of another to be
//! written down. A store over the network can therefore send a whole group at once, a statement per list.

use uuid::Uuid;

use crate::records::{Digest, Event, HostId, Micros, Priority, Status};

/// Its parts are applied in the order of these fields. A refused change leaves the others standing.
#[derive(Debug, Clone, Default)]
pub struct Group {
    /// The whole group fails if this host's lease has ended. Without a host, a group can hold nothing.
    pub host: Option<HostId>,
    pub now: Micros,
    pub renew_lease: bool,
    /// End the leases of dead hosts, and queue the instances whose timers are due.
    pub upkeep: bool,
    pub starts: Vec<Start>,
    pub checkpoints: Vec<Checkpoint>,
    /// Events of instances that have no checkpoints.
    pub events: Vec<Event>,
    pub commands: Vec<(Uuid, Command)>,
    /// Instances to claim out of turn, if they can run and no host holds them.
    pub adoptions: Vec<Uuid>,
    pub claims: Vec<Claim>,
    /// Ask for a [`Survey`] that counts each line of the queue up to this many.
    pub survey: Option<usize>,
}

/// The answers to a group's lists, in their order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Receipt {
    pub starts: Vec<Started>,
    /// The status that each instance now has, or `None` if its owner or revision did not match.
    pub checkpoints: Vec<Option<Status>>,
    pub commands: Vec<Commanded>,
    pub adoptions: Vec<Option<Claimed>>,
    pub claims: Vec<Vec<Claimed>>,
    pub survey: Option<Survey>,
}

#[derive(Debug, Clone)]
pub struct Start {
    pub id: Uuid,
    pub definition: Digest,
    /// The revision of the catalog by which the definition was chosen, if it was.
    pub catalog: Option<i64>,
    pub key: Option<String>,
    /// JSON.
    pub input: String,
    pub priority: Priority,
    pub created_at: Micros,
    /// Held by the group's host at revision 0, and not queued.
    pub claimed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Started {
    Created,
    /// This instance of the same flow has the key.
    Exists(Uuid),
    /// The catalog has changed since, or the definition is not stored.
    Stale,
}

#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub id: Uuid,
    /// The revision that the host holds. The checkpoint adds one to it, and so does every claim.
    pub revision: u64,
    /// `None` keeps the stored snapshot and what it waits for.
    pub state: Option<State>,
    pub history: Option<Vec<u8>>,
    pub events: Vec<Event>,
    pub priority: Option<Priority>,
    pub next: Next,
}

#[derive(Debug, Clone, Default)]
pub struct State {
    pub snapshot: Vec<u8>,
    pub waiting_for: Vec<u8>,
    /// When it next needs a worker, if it is idle.
    pub wake_at: Option<Micros>,
}

/// What becomes of an instance with its checkpoint.
#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    /// It stays loaded, with this status.
    Hold(Status),
    /// It goes to the queue or to its timer, unless an [`Order`] stops it.
    Release,
    /// As `Release`, but counted and to the head of its line.
    Preempt,
    /// It cannot go on, for this reason.
    Suspend {
        error: String,
    },
    Fault {
        error: String,
    },
    Complete {
        output: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Stop(Stop),
    Resume,
    Retry,
    SetPriority(Priority),
    /// Only of an instance that has ended.
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Suspend = 0,
    Cancel = 1,
    /// As `Cancel`, but its host does not wait for the actions in flight.
    Abort = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commanded {
    Done,
    /// A host holds the instance, and gets an [`Order`].
    Ordered,
    /// It does not apply to an instance with this status.
    Refused(Status),
    NotFound,
}

/// What a command has asked of a loaded instance. A stop is repeated in every survey until the instance is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Order {
    pub id: Uuid,
    pub stop: Option<Stop>,
    pub priority: Priority,
}

/// Each level has two lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Resumed = 0,
    New = 1,
}

impl Line {
    pub const ALL: [Self; 2] = [Self::Resumed, Self::New];
}

/// Takes from the head of a line, among the instances whose needs the host meets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub priority: Priority,
    pub line: Line,
    pub count: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Claimed {
    pub id: Uuid,
    pub revision: u64,
    pub definition: Digest,
    pub priority: Priority,
    pub input: String,
    /// `None` if it has never been checkpointed.
    pub snapshot: Option<Vec<u8>>,
}

/// What there is for a host to do, once the rest of its group has been applied.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    /// By priority and line, as numbers.
    pub backlog: [[usize; 2]; 3],
    /// When the head of each level's resumed line took its place. For a preempted one, that is before every time.
    pub resumed_since: [Option<Micros>; 3],
    pub next_timer: Option<Micros>,
    pub orders: Vec<Order>,
    pub catalog: i64,
}
