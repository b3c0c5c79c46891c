//! Runners, and the attempts that they run.
//!
//! An attempt is stored with the snapshot that awaits it, and stays until it has a result or a snapshot no longer lists it.
//! Its result goes to its instance's inbox.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use uuid::Uuid;

use crate::journal::{FlowNews, FlowReport};
use crate::namespaces::Namespaces;
use crate::records::{AttemptStatus, Micros, Priority};

/// The `type` of the message that tells how an attempt ended. Its `subject` is the attempt's number. Its `data` is the
/// ending that was reported, or has only a `status`, which is `crashed` or `cancelled`.
pub const ATTEMPT_ENDED: &str = "penstock.attempt.ended";

#[derive(Debug, Clone)]
pub struct NewAttempt {
    pub number: u64,
    /// It runs a flow as code.
    pub is_flow: bool,
    /// Neither this nor the limit has a space.
    pub pool: Arc<str>,
    pub function: Arc<str>,
    /// Its rate and its pause also hold when the attempt is handed out, which may be long after its permit was taken.
    /// It is a [`crate::line_name`].
    pub limit: Option<Arc<str>>,
    /// Its flow is.
    pub is_confined: bool,
    /// The runners of its flow's team may be given it.
    pub is_for_team: bool,
    /// That of its task, if its instance is traced.
    pub span: Option<u64>,
    pub call: AttemptCall,
}

/// An attempt that a snapshot lists.
#[derive(Debug, Clone, Copy)]
pub struct AwaitedAttempt {
    pub number: u64,
    /// Its function is to stop now, or at that time, or when its instance is cancelled.
    pub is_stopping: bool,
    pub stops_at: Option<Micros>,
    pub stops_on_cancel: bool,
    /// It is to end now if no runner has been given it.
    pub ends_if_unsent: bool,
}

/// What the store only passes on.
#[derive(Debug, Clone, PartialEq)]
pub struct AttemptCall {
    pub task: Arc<str>,
    pub idempotency_key: String,
    pub try_number: u32,
    /// JSON. `None` if it must be worked out from the snapshot.
    pub input: Option<String>,
}

/// Stands for one handing out of an attempt. Whoever has it may end the attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptToken {
    pub instance: Uuid,
    pub number: u64,
    pub secret: Uuid,
}

impl fmt::Display for AttemptToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.instance.simple(), self.number, self.secret.simple())
    }
}

impl FromStr for AttemptToken {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (instance, (number, secret)) =
            text.trim().split_once('-').and_then(|(first, rest)| Some((first, rest.split_once('-')?))).ok_or(())?;
        let id = |text: &str| text.parse().map_err(drop);
        Ok(Self { instance: id(instance)?, number: number.parse().map_err(drop)?, secret: id(secret)? })
    }
}

#[derive(Debug, Clone)]
pub struct AttemptReport {
    pub token: AttemptToken,
    pub result: Reported,
}

#[derive(Debug, Clone)]
pub enum Reported {
    /// With JSON.
    Ended(String),
    Deferred,
    /// A flow as code gives up its slot. With the length of its journal as it knows that, it waits for the next entry.
    Paused {
        seen: Option<u64>,
    },
}

impl AttemptReport {
    /// About how many bytes it writes.
    pub fn size(&self) -> usize {
        if let Reported::Ended(ending) = &self.result { ending.len() } else { 0 }
    }
}

#[derive(Debug, Clone)]
pub struct ProgressReport {
    pub token: AttemptToken,
    pub json: String,
    /// It differs from what the function reported, so it is shown to people and given to no runner.
    pub hides_secret: bool,
}

/// One request of a runner. `docs/runner-protocol.md` explains the fields.
#[derive(Debug, Clone, Default)]
pub struct Exchange {
    pub pool: Arc<str>,
    pub runner: Arc<str>,
    /// Those of its token.
    pub namespaces: Option<Namespaces>,
    pub functions: BTreeSet<String>,
    pub slots: usize,
    /// How many of its slots are only for high work.
    pub high_reserve: usize,
    pub free: usize,
    pub sequence: i64,
    pub awaiting: i64,
    /// With whether the runner knows that each is cancelled.
    pub held: Vec<(AttemptToken, bool)>,
    pub progress: Vec<ProgressReport>,
    pub results: Vec<AttemptReport>,
    pub flows: Vec<FlowReport>,
    /// The lowest level for whose sake its flows are to yield, if for any.
    pub yields_to: Option<Priority>,
    pub is_leaving: bool,
    pub lease: Micros,
    /// Random. It gets no more attempts than there are of these.
    pub secrets: Vec<Uuid>,
    /// The store has had it before, with nothing to say. It is no sign of life.
    pub is_repeat: bool,
}

impl Exchange {
    /// Names the runner among those of all pools and teams, so that no token can speak for a runner of another.
    pub fn key(&self) -> Arc<str> {
        runner_key(&self.pool, &self.runner, self.namespaces.as_ref())
    }

    /// Whether it adds to the journal of any flow as code.
    pub fn has_entries(&self) -> bool {
        self.flows.iter().any(|flow| !flow.entries.is_empty())
    }

    /// About how many bytes it writes.
    pub fn size(&self) -> usize {
        let entries = self.flows.iter().flat_map(|flow| &flow.entries).map(|entry| &entry.json);
        let texts = entries.chain(self.progress.iter().map(|it| &it.json)).map(String::len);
        texts.chain(self.results.iter().map(AttemptReport::size)).sum()
    }
}

fn runner_key(pool: &str, id: &str, namespaces: Option<&Namespaces>) -> Arc<str> {
    format!("{pool} {id}{}", namespaces.map_or("", Namespaces::as_stored)).into()
}

/// The pool, the id and the namespaces that a runner's key was made of.
pub(crate) fn parse_runner_key(key: &str) -> Option<(String, String, Option<Namespaces>)> {
    let (pool, rest) = key.split_once(' ')?;
    let (id, namespaces) = rest.split_once(',').map_or((rest, None), |(id, namespaces)| (id, Some(namespaces)));
    Some((pool.to_owned(), id.to_owned(), namespaces.map(Namespaces::from_stored)))
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Exchanged {
    /// A request with a higher `sequence` came first, and nothing of this one was taken.
    pub is_overtaken: bool,
    pub assigned: Vec<Assigned>,
    pub cancels: Vec<AttemptToken>,
    /// Results of attempts that are gone or have another token.
    pub refused: Vec<AttemptToken>,
    pub flows: Vec<FlowNews>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Assigned {
    pub token: AttemptToken,
    pub function: Arc<str>,
    pub priority: Priority,
    /// How many runners have died with it.
    pub crashes: u32,
    pub call: AttemptCall,
    pub progress: Option<String>,
    /// Of a flow as code: the length of its journal.
    pub journal: Option<u64>,
    /// That of its instance.
    pub trace: Option<Arc<str>>,
    pub has_span: bool,
}

/// What a batch has left for the runners whose requests are being held.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RunnerWork {
    /// Attempts have joined the lines of these.
    pub pools: BTreeSet<Arc<str>>,
    /// The keys of runners that have an attempt to stop, or a flow whose journal has grown.
    pub news_for: BTreeSet<Arc<str>>,
    /// When an attempt that could not be handed out yet may be, or one that runs is to stop.
    pub due_at: Option<Micros>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RunnerRecord {
    pub pool: String,
    pub id: String,
    pub namespaces: Option<Namespaces>,
    pub functions: Vec<String>,
    pub slots: usize,
    pub running: usize,
    pub lease: Micros,
    /// That of its last request.
    pub sequence: i64,
    pub seen_at: Micros,
}

impl RunnerRecord {
    /// As [`Exchange::key`].
    pub fn key(&self) -> Arc<str> {
        runner_key(&self.pool, &self.id, self.namespaces.as_ref())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct AttemptRecord {
    /// These two are as [`crate::serves`] takes them.
    pub namespace: String,
    pub is_confined: bool,
    pub number: u64,
    pub pool: String,
    pub function: String,
    pub status: AttemptStatus,
    /// The id of the one that runs it.
    pub runner: Option<String>,
    pub secret: Option<Uuid>,
    pub crashes: u32,
    pub is_stopping: bool,
    pub asked_at: Micros,
    pub progress: Option<String>,
}

/// Some of the attempts that wait for one function at one level, in one namespace.
#[derive(Debug, Clone, PartialEq)]
pub struct AttemptBacklog {
    pub pool: Arc<str>,
    pub function: Arc<str>,
    pub priority: Priority,
    pub namespace: Arc<str>,
    pub is_confined: bool,
    pub count: u64,
    /// When the first in line was asked for.
    pub first_asked_at: Micros,
}
