//! What an operation on many instances asks, which instances it applies to, and how far it has come.

use std::collections::BTreeSet;

use penstock_flow::machine::Conflict;
use penstock_store::{Condition, Mismatch, Namespaces, OperationRecord, Record, Status, Stop};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::actor::{self, Actor, Change};
use crate::api::command::{Command, Verb};
use crate::api::instance::{retry_pause, waiting_tasks};
use crate::api::operations::Group;
use crate::api::query::{Query, waits_at};
use crate::error::Error;

const MAX_GROUPS: usize = 100;
const EXAMPLES: usize = 3;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub command: Command,
    #[serde(serialize_with = "only_conditions")]
    pub query: Query,
    /// Whoever carries it out does so for this one.
    pub actor: Option<Actor>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// It is for the instances before this position.
    pub end: i64,
    /// Which of the request's queries it is at, and the position before which that goes on.
    pub query: usize,
    pub before: Option<i64>,
    /// The instances that it has listed, and whose outcomes it has yet to count. Some may have been changed already.
    pub listed: BTreeSet<Uuid>,
    /// When it listed them, in microseconds.
    pub listed_at: i64,
    pub total: u64,
    pub done: u64,
    pub skipped: u64,
    pub groups: Vec<Group>,
    pub is_complete: bool,
}

/// Leaves out the fields that are not set, so that an older host can read a query unless it uses a newer condition.
fn only_conditions<S: serde::Serializer>(query: &Query, to: S) -> Result<S::Ok, S::Error> {
    let fields = |query: &Query| serde_json::to_value(query).map_err(serde::ser::Error::custom);
    let (given, unset) = (fields(query)?, fields(&Query::default())?);
    to.collect_map(given.as_object().into_iter().flatten().filter(|(name, value)| unset[name] != **value))
}

pub(crate) fn to_json(data: &impl Serialize) -> String {
    serde_json::to_string(data).expect("it has only text, numbers and times after 1970")
}

impl Request {
    pub fn read(record: &OperationRecord) -> Result<(Self, Progress), Error> {
        let damaged = |error| Error::Store(format!("the operation {} is damaged: {error}", record.id).into());
        Ok((
            serde_json::from_str(&record.request).map_err(damaged)?,
            serde_json::from_str(&record.progress).map_err(damaged)?,
        ))
    }

    /// Those that its instances are in, unless they may be in any.
    pub fn namespaces(&self) -> Option<Namespaces> {
        let (of_flow, named) =
            (self.query.flow.as_deref().map(Namespaces::of_flow), actor::named(&self.query.namespaces));
        let of_actor = self.actor.as_ref().and_then(|actor| actor.namespaces.clone());
        // One that names only others' namespaces is still its own team's, and not theirs.
        let asked = actor::common(actor::common(of_flow, named.ok().flatten()), of_actor.clone());
        asked.filter(|asked| !asked.is_empty()).or(of_actor)
    }

    pub fn change<'a>(&self, action: &'a str, id: &'a str) -> Change<'a> {
        let Query { flow, status, .. } = &self.query;
        let words = [Some(self.command.name()), flow.as_deref(), status.map(Status::as_str)];
        let detail = Some(Vec::from_iter(words.into_iter().flatten()).join(" "));
        Change { action, target: id, flow: None, detail, namespaces: self.namespaces() }
    }

    /// An instance whose suspend is pending does not have that status yet. A resume takes those first, since they soon will.
    pub fn queries(&self) -> Vec<Query> {
        let takes_suspending = self.command.verb == Verb::Resume && self.query.status == Some(Status::Suspended);
        let suspending = takes_suspending.then(|| Query { status: None, is_suspending: true, ..self.query.clone() });
        suspending.into_iter().chain([self.query.clone()]).collect()
    }

    pub fn applies_to(&self, record: &Record) -> bool {
        let (status, is_faulted) = (record.status, record.status == Status::Faulted);
        match self.command.verb {
            Verb::Suspend => !status.has_ended() && status != Status::Suspended,
            Verb::Resume => status == Status::Suspended || record.pending_stop == Some(Stop::Suspend),
            // It cannot be retried afterwards, so it must be asked for.
            Verb::Cancel => !status.has_ended() || self.query.status == Some(Status::Faulted),
            Verb::Retry if self.command.options.is_now => is_faulted || retry_pause(record).is_some(),
            verb => verb.applies_to(status),
        }
    }

    /// The parent that takes the command in this child's place, if that matches too.
    ///
    /// A parent's cancel reaches its child, whereas a child that was cancelled first would raise an error that the parent
    /// might catch. And a parent that skips its task, or retries it with another input, has no more use for the child.
    pub fn deciding_parent(&self, record: &Record) -> Option<Uuid> {
        let is_left_to_parent = match self.command.verb {
            Verb::Cancel => record.status != Status::Faulted,
            Verb::Skip => true,
            Verb::Retry => self.command.options.input.is_some(),
            _ => false,
        };
        record.parent.filter(|_| is_left_to_parent && record.is_awaited && self.query.id.is_none())
    }

    /// For a parent that matches. A second cancel does nothing to one that is cleaning up, unless it is forced.
    pub fn decides_for_children(&self, parent: &Record) -> bool {
        let is_idle_cancel =
            self.command.verb == Verb::Cancel && parent.is_cancelling && !self.command.options.is_forced;
        self.applies_to(parent) && !is_idle_cancel
    }

    /// What an instance that has been listed must still meet when its turn comes.
    pub fn condition(&self) -> Result<Condition, Error> {
        let (version, verb) = (self.query.clone().filter()?.version, self.command.verb);
        // A migration is right wherever the instance has got to, within the version that its map is for.
        if verb == Verb::Migrate {
            return Ok(Condition { version, ..Condition::default() });
        }
        // An instance moves between the other statuses by itself. A resume also takes one that has yet to stop.
        let is_lasting = |status: &Status| status.has_ended() || *status == Status::Suspended && verb != Verb::Resume;
        let status = self.query.status.filter(|status| self.command.is_amendment() || is_lasting(status));
        Ok(Condition { status, version, labels: self.query.labels.clone() })
    }

    /// Whether this operation can itself have given the instance its version.
    pub fn may_have_moved(&self, record: &Record) -> bool {
        let options = &self.command.options;
        self.command.migrates() && !options.is_dry_run && options.version.as_ref() == Some(&record.version)
    }

    /// For an instance that matched at that time. One that has faulted since may have been retried by this very operation.
    pub fn still_applies_to(&self, record: &Record, listed_at: i64) -> bool {
        let Query { status, priority, task, .. } = &self.query;
        let is_suspending = self.command.verb == Verb::Resume && record.pending_stop == Some(Stop::Suspend);
        let has_stayed = status.is_none_or(|it| it == record.status || is_suspending)
            && priority.is_none_or(|it| it == record.priority)
            && task.as_ref().is_none_or(|task| waits_at(&record.waiting_for, task))
            && record.finished_at.is_none_or(|at| at <= listed_at);
        self.applies_to(record) && (has_stayed || self.command.verb == Verb::Migrate)
    }
}

/// Why a command leaves an instance as it is.
pub(crate) fn unmatched(mismatch: Mismatch) -> Error {
    match mismatch {
        Mismatch::Status(status) => Error::WrongStatus(status),
        Mismatch::Version => Error::InvalidRequest("it has moved to another version meanwhile".to_owned()),
        Mismatch::Labels => Error::InvalidRequest("its labels have changed".to_owned()),
    }
}

pub(crate) fn check_record(condition: Option<&Condition>, record: &Record) -> Result<(), Error> {
    condition.map_or(Ok(()), |it| it.check(record.status, &record.version, record.labels.as_deref()).map_err(unmatched))
}

impl Verb {
    /// For the commands that go by the status alone.
    pub fn applies_to(self, status: Status) -> bool {
        match self {
            Self::Purge | Self::Rerun => status.has_ended(),
            Self::Retry => status == Status::Faulted,
            Self::Skip => matches!(status, Status::Faulted | Status::Waiting | Status::Suspended),
            Self::Edit => matches!(status, Status::Faulted | Status::Suspended),
            _ => !matches!(status, Status::Completed | Status::Cancelled),
        }
    }
}

impl Progress {
    /// `record` is `None` for an instance that is gone.
    pub fn skip(&mut self, id: Uuid, record: Option<&Record>, reason: String, conflicts: Vec<Conflict>) {
        self.skipped += 1;
        self.add_to_group(id, record, Group { reason: Some(reason), conflicts, ..Group::default() });
    }

    pub fn add_to_group(&mut self, id: Uuid, record: Option<&Record>, mut group: Group) {
        (group.version, group.tasks) =
            record.map(|it| (it.version.clone(), waiting_tasks(&it.waiting_for))).unwrap_or_default();
        let find = |groups: &[Group], it: &Group| {
            let key = |it: &Group| (it.version.clone(), it.reason.clone());
            groups
                .iter()
                .position(|other| key(other) == key(it) && other.tasks == it.tasks && other.conflicts == it.conflicts)
        };
        if self.groups.len() >= MAX_GROUPS && find(&self.groups, &group).is_none() {
            group = Group { reason: group.reason.map(|_| "other reasons".to_owned()), ..Group::default() };
        }
        let at = find(&self.groups, &group).unwrap_or(self.groups.len());
        self.groups.extend((at == self.groups.len()).then_some(group));
        let group = &mut self.groups[at];
        group.count += 1;
        group.examples.extend((group.examples.len() < EXAMPLES).then(|| id.to_string()));
    }
}
