//! What one checkpoint of an instance writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_flow::events::envelope::with_json_as_data;
use penstock_flow::machine::{SpanEnd, TaskSpan};
use penstock_flow::{Timestamp, Value};
use penstock_store::{Audience, Checkpoint, ChildCommand, Event, NewDefinition, Permits, Start, State, Topic};
use uuid::Uuid;

pub(crate) enum Change {
    /// Only whether the instance runs, waits or leaves.
    Status,
    /// Brings into its inbox the events that were acknowledged, and that a broadcast has yet to deliver.
    CatchUp,
    /// What cannot wait for a snapshot. A quick run has nothing else.
    Note {
        log: Log,
        added_topics: Vec<(Topic, bool)>,
        permits: Option<Permits>,
    },
    Snapshot(Box<Snapshot>),
    /// The instance has completed, or has been cancelled.
    End(Box<Outgoing>),
}

/// What has happened since the last checkpoint.
#[derive(Default)]
pub(crate) struct Log {
    pub history: Option<Vec<u8>>,
    pub events: Vec<Event>,
    pub ends: TaskEnds,
}

/// For metrics and traces, once the checkpoint stands. It is not stored.
#[derive(Default)]
pub(crate) struct TaskEnds {
    pub spans: Vec<(TaskSpan, Timestamp, SpanEnd)>,
    /// The JSON Pointers of the tasks at which errors arose.
    pub failures: Vec<Arc<str>>,
}

impl Change {
    /// `None` if there is nothing to tell.
    pub fn take_task_ends(&mut self) -> Option<TaskEnds> {
        let log = match self {
            Self::Status | Self::CatchUp => return None,
            Self::Note { log, .. } => log,
            Self::Snapshot(snapshot) => &mut snapshot.outgoing.log,
            Self::End(outgoing) => &mut outgoing.log,
        };
        Some(std::mem::take(&mut log.ends)).filter(|ends| !(ends.spans.is_empty() && ends.failures.is_empty()))
    }
}

/// The effects that are stored only with the state that follows from them, or with the instance's end.
pub(crate) struct Outgoing {
    pub log: Log,
    /// The positions of the messages that it took, and of those that turned out not to match.
    pub consumed: Vec<i64>,
    pub declined: Vec<i64>,
    pub children: Vec<Start>,
    pub journal: Vec<String>,
    pub child_commands: Vec<(Uuid, ChildCommand)>,
    pub origin: Option<String>,
    pub labels: BTreeMap<String, Option<String>>,
    pub definition: Option<NewDefinition>,
    /// The request for a migration that it has answered.
    pub migration: Option<String>,
}

pub(crate) struct Snapshot {
    pub state: State,
    /// All its subscriptions, if they may have changed.
    pub topics: Option<Vec<(Topic, bool)>>,
    /// Of an idle instance: it has no use for the messages up to this position.
    pub inbox_seen: Option<i64>,
    pub permits: Option<Permits>,
    pub outgoing: Outgoing,
}

impl From<Log> for Checkpoint {
    fn from(Log { history, events, .. }: Log) -> Self {
        Self { history, events, ..Self::default() }
    }
}

impl From<Outgoing> for Checkpoint {
    fn from(outgoing: Outgoing) -> Self {
        let Outgoing {
            log,
            consumed,
            declined,
            children,
            journal,
            child_commands,
            origin,
            labels,
            definition,
            migration,
        } = outgoing;
        Self {
            consumed,
            declined,
            children,
            journal,
            child_commands,
            origin,
            labels,
            definition,
            migration,
            ..log.into()
        }
    }
}

/// The checkpoint does not yet say whose it is, or what comes next.
impl From<Change> for Checkpoint {
    fn from(change: Change) -> Self {
        match change {
            Change::Status => Self::default(),
            Change::CatchUp => Self { topics: Some(Vec::new()), ..Self::default() },
            Change::Note { log, added_topics, permits } => {
                Self { topics: Some(added_topics).filter(|it| !it.is_empty()), permits, ..log.into() }
            }
            Change::Snapshot(snapshot) => {
                let Snapshot { state, topics, inbox_seen, permits, outgoing } = *snapshot;
                Self { state: Some(state), topics, inbox_seen, permits, ..outgoing.into() }
            }
            Change::End(outgoing) => (*outgoing).into(),
        }
    }
}

pub(crate) fn stored_event(envelope: &Value) -> Event {
    let attribute = |name| envelope.get(name).map(Value::to_text).unwrap_or_default();
    let (source, id, kind) = (attribute("source"), attribute("id"), attribute("type"));
    let (parsed, raw) = with_json_as_data(envelope).unzip();
    let json = parsed.as_ref().unwrap_or(envelope).to_json();
    Event { source, id, kind, json, raw, audience: Audience::Everyone, has_unique_id: false }
}
