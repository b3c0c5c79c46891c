//! Which instances to list.

use penstock_flow::machine::Activity;
use penstock_store::{Filter, Priority, Record, Status};

use crate::api::instance::{Page, task_name};
use crate::error::Error;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

/// Which instances to list. Begin with the default, which matches all, and set the fields that matter.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Query {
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
    /// Only those that were suspended, and have yet to stop.
    pub is_suspending: bool,
    /// The most that a page holds: 100 by default, and up to 1,000.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

pub(crate) fn position(cursor: &str) -> Result<i64, Error> {
    cursor.parse().map_err(|_| Error::InvalidRequest(format!("`{cursor}` is not a cursor that a page gave")))
}

pub(super) fn page_limit(asked: Option<usize>) -> Result<usize, Error> {
    let limit = Some(asked.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| Error::InvalidRequest(format!("`limit` must be from 1 to {MAX_LIMIT}")))
}

/// `records` were read with a limit of one more, which tells whether there is a next page.
pub(super) fn page<R, T>(mut records: Vec<R>, limit: usize, position: fn(&R) -> i64, show: fn(R) -> T) -> Page<T> {
    let has_more = records.len() > limit;
    records.truncate(limit);
    let next_cursor = records.last().filter(|_| has_more).map(|last| position(last).to_string());
    Page { items: records.into_iter().map(show).collect(), next_cursor }
}

pub(crate) fn waits_at(record: &Record, task: &str, status: Option<Status>) -> bool {
    let activities: Vec<Activity> = rmp_serde::from_slice(&record.waiting_for).unwrap_or_default();
    let is_named = |name: String| name.strip_suffix(task).is_some_and(|outer| outer.is_empty() || outer.ends_with('/'));
    (status.is_some() || !record.status.has_ended())
        && activities.iter().any(|it| *it.task == *task || is_named(task_name(&it.task)))
}

impl Query {
    pub(crate) fn filter(self) -> Result<Filter, Error> {
        let Self { mut flow, mut version, key, status, priority, labels, task, is_suspending, limit, cursor } = self;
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
        let before = cursor.as_deref().map(position).transpose()?;
        Ok(Filter { flow, version, key, status, priority, labels, task, is_suspending, before, limit })
    }
}
