//! What the store holds, as it is read.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::commands::Stop;
use crate::limits::Backlog;
use crate::namespaces::Namespaces;

/// Microseconds since the Unix epoch.
pub type Micros = i64;
/// Identifies the content of a definition.
pub type Digest = [u8; 32];
/// Never used twice in one store.
pub type HostId = i64;

/// An enum of words that users type. Each has a fixed number in the store.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $number:literal $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case", try_from = "String")]
        pub enum $name {
            $($(#[$doc])* $variant = $number,)*
        }

        impl $name {
            /// All of them.
            pub const ALL: [Self; [$($number),*].len()] = [$(Self::$variant),*];

            /// Its name, in lower case.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        /// Reads its name in any letter case.
        impl FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                let found = Self::ALL.into_iter().find(|it| it.as_str().eq_ignore_ascii_case(word.trim()));
                found.ok_or_else(|| format!("`{word}` is not one of: {}", [$($word),*].join(", ")))
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(word: String) -> Result<Self, String> {
                word.parse()
            }
        }
    };
}

words! {
    /// How urgent an instance is.
    Priority {
        /// Someone is waiting for it.
        High = 0 "high",
        /// The default.
        Medium = 1 "medium",
        /// Bulk work.
        Low = 2 "low",
    }
}

words! {
    /// Where an instance is in its life.
    Status {
        /// In the queue, for its first worker or its next.
        Pending = 0 "pending",
        /// It holds a worker.
        Running = 1 "running",
        /// Idle, and holding no worker.
        Waiting = 2 "waiting",
        /// Stopped until it is resumed.
        Suspended = 3 "suspended",
        /// Ended on request.
        Cancelled = 4 "cancelled",
        /// Ended by an error that nothing caught.
        Faulted = 5 "faulted",
        /// Ended with an output.
        Completed = 6 "completed",
    }
}

words! {
    /// What the bearer of a token may do. Each of `read`, `run`, `deploy` and `admin` includes those before it.
    #[non_exhaustive]
    Role {
        /// Look, and change nothing.
        Read = 0 "read",
        /// Start flows and send events.
        Run = 1 "run",
        /// Everything, tokens and limits included.
        Admin = 2 "admin",
        /// Serve the token's pools, and nothing else.
        Runner = 3 "runner",
        /// Deploy flows, choose their versions, and change the versions and data of instances.
        Deploy = 4 "deploy",
    }
}

words! {
    /// Where a call that has a pool stands.
    #[non_exhaustive]
    AttemptStatus {
        /// In line for a runner.
        Waiting = 0 "waiting",
        /// Out of line, while its instance is suspended or faulted.
        Paused = 1 "paused",
        /// A runner has it.
        Running = 2 "running",
        /// Its function has handed out its token, and whoever has that is to end it.
        Deferred = 3 "deferred",
        /// It runs a flow as code, which has given up its slot until one of its waits ends.
        Idle = 4 "idle",
    }
}

impl Status {
    /// Whether it is cancelled, faulted or completed.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Cancelled | Self::Faulted | Self::Completed)
    }
}

/// Where an instance comes from, and what it hands down to its children.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lineage {
    pub parent: Option<Uuid>,
    /// How many ancestors it has.
    pub depth: u16,
    /// Its parent has yet to be told how it ended.
    pub is_awaited: bool,
    /// This instance publishes no lifecycle events.
    pub is_quiet: bool,
    /// Not empty.
    pub fairness_key: Option<String>,
    /// Its key gets this many turns for each of a key with weight 1, which is the default.
    pub fairness_weight: Option<u16>,
    /// The trace context that it was started in, in ASCII.
    pub trace: Option<String>,
    /// When it last went on after a fault.
    pub retried_at: Option<Micros>,
    /// JSON that only the engine reads. The message that tells a parent how its child ended has the child's.
    pub origin: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub id: Uuid,
    /// Its place in listings.
    pub position: i64,
    /// `namespace/name`.
    pub flow: String,
    pub version: String,
    pub definition: Digest,
    pub key: Option<String>,
    pub status: Status,
    pub priority: Priority,
    /// The name of the host that has it loaded.
    pub host: Option<String>,
    /// As its last checkpoint gave it.
    pub waiting_for: Vec<u8>,
    /// As of its last checkpoint, it has dealt with the messages up to this position.
    pub inbox_seen: i64,
    pub preemptions: u32,
    /// JSON: its output if it has completed, else the error that faulted or suspended it.
    pub outcome: Option<String>,
    pub created_at: Micros,
    pub started_at: Option<Micros>,
    pub finished_at: Option<Micros>,
    pub parent: Option<Uuid>,
    pub fairness_key: Option<String>,
    /// A JSON object.
    pub labels: Option<String>,
    /// It was cancelled, and its handlers have yet to end.
    pub is_cancelling: bool,
    /// The stop that its host has yet to carry out.
    pub pending_stop: Option<Stop>,
    /// It is a faulted child, and its parent has started another in its place.
    pub is_replaced: bool,
    /// Its parent waits for it, or has been told of its fault and may wait for it again.
    pub is_awaited: bool,
    /// As in [`Lineage`].
    pub origin: Option<String>,
    /// The one that its host has yet to carry out.
    pub migration: Option<String>,
    pub held_back: crate::HeldBack,
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub namespaces: Option<Namespaces>,
    pub flow: Option<String>,
    pub version: Option<String>,
    pub key: Option<String>,
    pub status: Option<Status>,
    pub priority: Option<Priority>,
    /// It must have them all.
    pub labels: Vec<(String, String)>,
    /// A task's pointer, or its last names. This only narrows a search down: it lets through all that are running, and a
    /// few others.
    pub task: Option<String>,
    /// Only those whose host has yet to carry out a suspend.
    pub is_suspending: bool,
    /// From the first of these times, and before the second.
    pub created: [Option<Micros>; 2],
    pub finished: [Option<Micros>; 2],
    /// Only the instances at these positions.
    pub positions: Option<Vec<i64>>,
    /// Only instances before this position.
    pub before: Option<i64>,
    pub limit: usize,
}

impl Filter {
    /// Its conditions on times, each with its value if it has one.
    pub(crate) fn times(&self) -> [(&'static str, Option<Micros>); 4] {
        let ([created_from, created_before], [finished_from, finished_before]) = (self.created, self.finished);
        [
            ("created_at >= ?", created_from),
            ("created_at < ?", created_before),
            ("finished_at >= ?", finished_from),
            ("finished_at < ?", finished_before),
        ]
    }

    /// A search by task is for those that wait there, unless it asks for a status.
    pub(crate) fn excludes_faulted(&self) -> bool {
        self.task.is_some() && self.status.is_none()
    }

    /// Whether it asks for a kind of instance: by its status, its priority, its definition or its tasks.
    pub(crate) fn has_kind(&self) -> bool {
        let names_definition = self.namespaces.is_some() || self.flow.is_some() || self.version.is_some();
        names_definition || self.status.is_some() || self.priority.is_some() || self.task.is_some()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    pub digest: Digest,
    pub flow: String,
    pub version: String,
    pub source: String,
    /// What a host must offer to take its instances, in order.
    pub needs: Vec<String>,
    /// Those of the token that deployed it, if that had any.
    pub confined_to: Option<Namespaces>,
    /// That of the build that first stored it.
    pub format: u32,
}

/// Whether a definition can be found by its flow's name and version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Unlisted,
    /// Unless that version is listed with other content.
    Add,
    Replace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deployed {
    Created,
    Unchanged,
    Replaced,
    /// That version is listed with other content, and nothing was changed.
    Conflict,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Catalog {
    /// Grows with every change to the listed flows.
    pub revision: i64,
    pub versions: Vec<Version>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Version {
    pub flow: String,
    pub version: String,
    pub digest: Digest,
    pub deployed_at: Micros,
    /// The served directory that it came from.
    pub directory: Option<String>,
    /// Starts by the flow's name run it, and its schedule is the flow's.
    pub is_promoted: bool,
    /// The whole flow takes no starts.
    pub is_disabled: bool,
    /// Its flow has left its directory, so it counts as not deployed. It is restored if the flow comes back.
    pub is_withdrawn: bool,
}

/// How a deployed flow is to stand.
#[derive(Debug, Clone, Default)]
pub struct FlowChange {
    pub flow: String,
    /// The revision of the catalog on which it was decided.
    pub revision: i64,
    pub promoted: Option<String>,
    /// That of the promoted version.
    pub schedule: Option<crate::SchedulePlan>,
    pub is_disabled: bool,
    /// The versions to take out of the catalog.
    pub unlisted: Vec<String>,
    /// The versions that are withdrawn or restored, with whether each is withdrawn afterwards.
    pub withdrawn: Vec<(String, bool)>,
    /// It takes all versions out of the catalog. It is refused while the flow has live instances, and the pause of its schedule is forgotten.
    pub is_deletion: bool,
    pub audit: Option<crate::AuditEntry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlowChanged {
    Done,
    /// The catalog has another revision, and nothing was changed.
    Stale,
    HasLiveInstances(usize),
}

#[derive(Debug, Clone)]
pub struct NewHost {
    pub name: String,
    /// Its functions and permissions.
    pub offers: Vec<String>,
    /// How many of its workers take from the queue.
    pub background_workers: usize,
    /// How long its lease lasts from each renewal, by the database's clock.
    pub lease: Duration,
    pub delegation: Delegation,
}

/// A start that a host accepts and queues is that host's. It is delegated when another takes it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Delegation {
    /// How long it keeps its own, if it lives and can run them.
    pub after: Duration,
    /// It finds those of others in its medium line, oldest first, whatever their level.
    pub takes_oldest: bool,
    /// It makes them medium as it takes them.
    pub demotes: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HostRecord {
    pub name: String,
    /// That of its release, and the latest format that it reads.
    pub version: String,
    pub format: u32,
    pub offers: Vec<String>,
    pub background_workers: usize,
    /// By the database's clock, as is the next.
    pub joined_at: Micros,
    pub expires_at: Micros,
    /// How many instances it holds.
    pub loaded: u64,
}

/// Short enough that a time can be added to it.
pub(crate) fn micros(span: Duration) -> Micros {
    Micros::try_from(span.as_micros()).unwrap_or(Micros::MAX).min(Micros::MAX / 4)
}

/// An API token. Only the hash of its secret is stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Token {
    pub name: String,
    pub role: Role,
    /// Those that a runner's token may serve. None has a space.
    pub pools: Vec<String>,
    /// Those that it is confined to, if it is.
    pub namespaces: Option<Namespaces>,
    pub hash: Digest,
    pub created_at: Micros,
    pub expires_at: Option<Micros>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Overview {
    /// By priority, as a number.
    pub levels: [Level; 3],
    /// Of all live hosts together.
    pub background_workers: usize,
    /// The fairness keys with the most in the queue.
    pub deepest: Vec<Backlog>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Level {
    pub queued: u64,
    pub running: u64,
    /// When the longest-waiting instance joined the queue.
    pub oldest: Option<Micros>,
}

/// What else the instances that are counted together have in common, beside their status and their definition.
#[derive(Debug, Clone, Copy, Default)]
pub struct Grouping {
    pub by_task: bool,
    /// It then counts only faulted instances, and only those of the largest groups.
    pub by_error: bool,
}

/// Instances that are alike in all that a count can be grouped by.
#[derive(Debug, Clone, PartialEq)]
pub struct KindCount {
    pub status: Status,
    pub flow: String,
    pub version: String,
    pub definition: Digest,
    pub count: u64,
    /// As in [`Record`], of one of them.
    pub waiting_for: Vec<u8>,
    /// The value of their [`crate::ERROR_LABEL`], if they are grouped by that.
    pub error: Option<String>,
}
