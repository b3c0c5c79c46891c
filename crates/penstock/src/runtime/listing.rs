//! Finds and counts the stored instances that match a query.

use std::collections::BTreeMap;

use penstock_store::Record;

use super::Host;
use crate::api::instance::{Page, waiting_tasks};
use crate::api::query::{Count, GroupBy, Query, counts_tasks_of, page, waits_at};
use crate::error::Error;

impl Host {
    /// The newest first.
    pub async fn list(&self, query: Query) -> Result<Page<Record>, Error> {
        let (task, mut filter) = (query.task.clone(), query.filter()?);
        let (limit, status, mut found) = (filter.limit, filter.status, Vec::new());
        let is_at_task = |it: &Record| {
            task.as_ref().is_none_or(|task| counts_tasks_of(it.status, status) && waits_at(&it.waiting_for, task))
        };
        filter.limit += 1;
        // The store only narrows a search by task down.
        loop {
            let records = self.store.instances(filter.clone()).await?;
            filter.before = records.get(limit).map(|last| last.position);
            found.extend(records.into_iter().filter(is_at_task));
            if found.len() > limit || filter.before.is_none() {
                return Ok(page(found, limit, |it| it.position, |it| it));
            }
        }
    }

    pub async fn count(&self, query: Query, group_by: Option<GroupBy>) -> Result<Count, Error> {
        let (filter, mut count) = (query.filter()?, Count { count: 0, groups: BTreeMap::new() });
        let (task, status) = (filter.task.clone(), filter.status);
        for kind in self.store.counts(filter, task.is_some() || group_by == Some(GroupBy::Task)).await? {
            let waiting_for = if counts_tasks_of(kind.status, status) { &kind.waiting_for[..] } else { &[] };
            if task.as_ref().is_some_and(|task| !waits_at(waiting_for, task)) {
                continue;
            }
            let groups = match group_by {
                None => Vec::new(),
                Some(GroupBy::Status) => vec![kind.status.to_string()],
                Some(GroupBy::Flow) => vec![kind.flow],
                Some(GroupBy::Version) => vec![kind.version],
                Some(GroupBy::Task) => waiting_tasks(waiting_for),
            };
            count.count += kind.count;
            groups.into_iter().for_each(|group| *count.groups.entry(group).or_default() += kind.count);
        }
        Ok(count)
    }
}
