//! Which instances to list or count.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use penstock_flow::{Timestamp, is_named};
use penstock_store::{ERROR_LABEL, Filter, PARENT_LABEL, Priority, RERUN_LABEL, Status, cause_in};
use serde::{Deserialize, Serialize};

use crate::actor;
use crate::api::instance::{Page, activities};
use crate::error::Error;
use crate::id::InstanceId;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

/// Which instances to list. Begin with the default, which matches all, and set the fields that matter.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
// A host that dropped a newer release's condition from a stored operation would command too many instances.
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Query {
    /// Only instances of flows in these. With none, those in any.
    pub namespaces: Vec<String>,
    /// As `namespace/name`, or `namespace/name@version`.
    pub flow: Option<String>,
    /// The version of the flow.
    pub version: Option<String>,
    /// The key that it was started with.
    pub key: Option<String>,
    /// Where it is in its life.
    pub status: Option<Status>,
    /// Its level as it now stands.
    pub priority: Option<Priority>,
    /// Names and values of labels, all of which it must have.
    pub labels: Vec<(String, String)>,
    /// A task at which it now waits: its name, the names that lead to it as in `pay/charge`, or its JSON Pointer.
    /// With the status `Faulted`, the action at which it stopped.
    pub task: Option<String>,
    /// Its id, or at least the last 8 digits of that.
    pub id: Option<String>,
    /// The instance that started it as a child.
    pub parent: Option<InstanceId>,
    /// The instance that it runs again.
    pub rerun_of: Option<InstanceId>,
    /// Only those that have faulted with this error, as a count by [`GroupBy::Error`] names it.
    pub error: Option<String>,
    /// Only those that were suspended, and have yet to stop.
    pub is_suspending: bool,
    /// Only those that were accepted at this time or later.
    pub created_after: Option<SystemTime>,
    /// Only those that were accepted before this time.
    pub created_before: Option<SystemTime>,
    /// Only those that ended at this time or later.
    pub finished_after: Option<SystemTime>,
    /// Only those that ended before this time.
    pub finished_before: Option<SystemTime>,
    /// The most that a page holds: 100 by default, and up to 1,000.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

/// What to group a count by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupBy {
    /// Their statuses.
    Status,
    /// Their flows, as `namespace/name`.
    Flow,
    /// Their versions.
    Version,
    /// The tasks at which they wait, as in `pay/charge`. An instance is in the group of each, and in none if it has ended.
    /// With the status `Faulted`, the tasks at which they stopped.
    Task,
    /// The errors of those that have faulted, with `#` for their numbers and ids. Only the 1,000 largest groups are given.
    Error,
}

impl FromStr for GroupBy {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word.trim().to_ascii_lowercase().as_str() {
            "status" => Ok(Self::Status),
            "flow" => Ok(Self::Flow),
            "version" => Ok(Self::Version),
            "task" => Ok(Self::Task),
            "error" => Ok(Self::Error),
            _ => Err(format!("`{word}` is not one of: status, flow, version, task, error")),
        }
    }
}

/// How many instances match a query.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// In all.
    pub count: u64,
    /// In each group that has any.
    pub groups: BTreeMap<String, u64>,
}

pub(crate) fn position(cursor: &str) -> Result<i64, Error> {
    cursor.parse().map_err(|_| Error::InvalidRequest(format!("`{cursor}` is not a cursor that a page gave")))
}

pub(super) fn page_limit(asked: Option<usize>) -> Result<usize, Error> {
    let limit = Some(asked.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| Error::InvalidRequest(format!("`limit` must be from 1 to {MAX_LIMIT}")))
}

/// `records` were read with a limit of one more, which tells whether there is a next page.
pub(crate) fn page<R, T>(mut records: Vec<R>, limit: usize, position: fn(&R) -> i64, show: impl Fn(R) -> T) -> Page<T> {
    let has_more = records.len() > limit;
    records.truncate(limit);
    let next_cursor = records.last().filter(|_| has_more).map(|last| position(last).to_string());
    Page { items: records.into_iter().map(show).collect(), next_cursor }
}

/// A faulted instance counts as being at a task only for a query that asks for a status.
pub(crate) fn counts_tasks_of(status: Status, asked: Option<Status>) -> bool {
    asked.is_some() || !status.has_ended()
}

pub(crate) fn waits_at(waiting_for: &[u8], task: &str) -> bool {
    activities(waiting_for).iter().any(|it| is_named(&it.task, task))
}

/// The digits of an id or of its end, in lower case. Lists show an end with dots before it.
pub(crate) fn id_digits(text: &str) -> Result<String, Error> {
    let digits = text.trim().trim_start_matches(['…', '.']).replace('-', "").to_ascii_lowercase();
    let is_fit = (8..=32).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_hexdigit());
    let problem = || format!("`{text}` is neither the id of an instance nor its last 8 or more digits");
    is_fit.then_some(digits).ok_or_else(|| Error::InvalidRequest(problem()))
}

impl Query {
    pub(crate) fn implied_status(&self) -> Option<Status> {
        self.status.or(self.error.as_ref().map(|_| Status::Faulted))
    }

    /// It leaves out the condition on the id, which takes a read of the store.
    pub(crate) fn filter(self) -> Result<Filter, Error> {
        let times = [self.created_after, self.created_before, self.finished_after, self.finished_before];
        if times.iter().flatten().any(|time| *time < UNIX_EPOCH) {
            return Err(Error::InvalidRequest("a filter's times must be from 1970 on".to_owned()));
        }
        let [created_from, created_before, finished_from, finished_before] =
            times.map(|it| Some(Timestamp::from(it?).as_micros()));
        let (created, finished) = ([created_from, created_before], [finished_from, finished_before]);
        let namespaces = actor::common(actor::named(&self.namespaces)?, actor::namespaces());
        let digits = |id: Option<InstanceId>| id.map(|id| id.0.simple().to_string());
        let status = self.implied_status();
        let lookups = [
            (PARENT_LABEL, digits(self.parent)),
            (RERUN_LABEL, digits(self.rerun_of)),
            (ERROR_LABEL, self.error.as_deref().map(cause_in)),
        ];
        let Self { mut flow, mut version, key, priority, mut labels, task, is_suspending, limit, cursor, .. } = self;
        let limit = page_limit(limit)?;
        if let Some((name, given)) = flow.as_ref().and_then(|flow| flow.split_once('@')) {
            if version.as_ref().is_some_and(|version| version != given) {
                return Err(Error::InvalidRequest("`flow` and `version` name different versions".to_owned()));
            }
            (flow, version) = (Some(name.to_owned()), Some(given.to_owned()));
        }
        if let Some(name) = flow.as_ref().filter(|name| !name.contains('/')) {
            return Err(Error::InvalidRequest(format!(
                "a flow is named `namespace/name`, and `{name}` has no namespace"
            )));
        }
        labels.iter().try_for_each(|label| penstock_flow::check_label(&label.0)).map_err(Error::InvalidRequest)?;
        labels.extend(lookups.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        let before = cursor.as_deref().map(position).transpose()?;
        Ok(Filter {
            namespaces,
            flow,
            version,
            key,
            status,
            priority,
            labels,
            task,
            is_suspending,
            created,
            finished,
            positions: None,
            before,
            limit,
        })
    }
}
