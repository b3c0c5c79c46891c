//! Finds and counts the stored instances that match a query.

use std::collections::BTreeMap;

use penstock_store::{Filter, Grouping, KindCount, Record};

use super::Host;
use crate::api::instance::{Page, waiting_tasks};
use crate::api::query::{Count, GroupBy, Query, counts_tasks_of, id_digits, page, waits_at};
use crate::error::Error;

impl Host {
    pub(super) async fn filter(&self, query: Query) -> Result<Filter, Error> {
        let (digits, filter) = (query.id.as_deref().map(id_digits).transpose()?, query.filter()?);
        let Some(digits) = digits else { return Ok(filter) };
        let positions = match digits.parse() {
            Ok(id) => Vec::from_iter(self.store.instance(id).await?.map(|record| record.position)),
            Err(_) => {
                let end = u32::from_str_radix(&digits[digits.len() - 8..], 16).unwrap_or_default();
                let found = self.store.ids_ending_in(end.to_be_bytes()).await?.into_iter();
                found
                    .filter(|(_, id)| id.simple().to_string().ends_with(&digits))
                    .map(|(position, _)| position)
                    .collect()
            }
        };
        Ok(Filter { positions: Some(positions), ..filter })
    }

    /// The newest first.
    pub async fn list(&self, query: Query) -> Result<Page<Record>, Error> {
        let (task, mut filter) = (query.task.clone(), self.filter(query).await?);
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
        let (filter, mut groups) = (self.filter(query).await?, BTreeMap::new());
        let by_task = filter.task.is_some() || group_by == Some(GroupBy::Task);
        let mut kinds = self.kinds(&filter, Grouping { by_task, by_error: false }).await?;
        let count = kinds.iter().map(|kind| kind.count).sum();
        if group_by == Some(GroupBy::Error) {
            kinds = self.kinds(&filter, Grouping { by_task, by_error: true }).await?;
        }
        for kind in kinds {
            let names = match group_by {
                None => Vec::new(),
                Some(GroupBy::Status) => vec![kind.status.to_string()],
                Some(GroupBy::Flow) => vec![kind.flow],
                Some(GroupBy::Version) => vec![kind.version],
                Some(GroupBy::Task) => waiting_tasks(&kind.waiting_for),
                Some(GroupBy::Error) => Vec::from_iter(kind.error),
            };
            names.into_iter().for_each(|name| *groups.entry(name).or_default() += kind.count);
        }
        Ok(Count { count, groups })
    }

    /// Those that match the filter's task too, each with the tasks at which it counts as waiting.
    async fn kinds(&self, filter: &Filter, grouping: Grouping) -> Result<Vec<KindCount>, Error> {
        let mut kinds = self.store.counts(filter.clone(), grouping).await?;
        for kind in kinds.iter_mut().filter(|kind| !counts_tasks_of(kind.status, filter.status)) {
            kind.waiting_for.clear();
        }
        kinds.retain(|kind| filter.task.as_ref().is_none_or(|task| waits_at(&kind.waiting_for, task)));
        Ok(kinds)
    }
}
