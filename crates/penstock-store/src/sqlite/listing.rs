//! Finds the newest instances that match a filter, without reading those that do not.
//!
//! Each condition can seek, in an index, its newest instance at or before a given one. They seek in turn until all
//! agree, so the rarest sets the pace. SQLite's planner has no statistics here, and could not tell which that is.

use std::collections::{BinaryHeap, HashSet};

use rusqlite::types::Value;
use rusqlite::{Connection, Result, params, params_from_iter};

use super::sql::{Sql, only, tuple};
use crate::namespaces::sql::flow_in;
use crate::rows::statements::Seq;
use crate::tasks::{self, ANY_TASKS};
use crate::{Filter, Status};

const ALL: &str = "SELECT max(seq) FROM ps_instances WHERE seq <= ?";
const BY_KEY: &str = "SELECT max(+seq) FROM ps_instances WHERE +seq <= ? AND key = ?";
const BY_LABEL: &str = "SELECT max(instance) FROM ps_labels WHERE instance <= ? AND name = ? AND value = ?";
const AT_POSITION: &str = "SELECT max(seq) FROM ps_instances WHERE seq <= ? AND seq = ?";
const SUSPENDING: &str = "SELECT max(instance) FROM ps_pending_commands WHERE instance <= ? AND stop = 0";
/// No index has these in the order of the instances, so it passes over those that are not in time.
const BY_TIME: &str = "SELECT (SELECT seq FROM ps_instances NOT INDEXED WHERE seq <= ?1
                           AND (?2 IS NULL OR created_at >= ?2) AND (?3 IS NULL OR created_at < ?3)
                           AND (?4 IS NULL OR finished_at >= ?4) AND (?5 IS NULL OR finished_at < ?5) ORDER BY seq DESC LIMIT 1)";
const BY_KIND: &str = "SELECT max(seq) FROM ps_instances INDEXED BY ps_instances_by_kind
                       WHERE seq <= ? AND status = ? AND priority = ? AND definition = ? AND tasks = ?";

/// It holds for an instance that its statement finds with any one of its lists of values.
struct Condition {
    sql: &'static str,
    values: Vec<Vec<Value>>,
    /// What each list last found.
    found: BinaryHeap<(Seq, usize)>,
}

impl Condition {
    fn new(sql: &'static str, values: Vec<Vec<Value>>) -> Self {
        Self { sql, found: (0..values.len()).map(|list| (Seq::MAX, list)).collect(), values }
    }

    fn seek(&mut self, db: &Connection, from: Seq) -> Result<Option<Seq>> {
        while let Some(&(_, list)) = self.found.peek().filter(|found| found.0 > from) {
            self.found.pop();
            let newest = Value::from(from);
            let values = params_from_iter([&newest].into_iter().chain(&self.values[list]));
            self.found.extend(db.one(self.sql, values, only::<Option<Seq>>)?.map(|seq| (seq, list)));
        }
        Ok(self.found.peek().map(|found| found.0))
    }
}

/// The combinations of status, priority, definition and tasks that are stored, and that the filter allows.
fn kinds(db: &Connection, filter: &Filter) -> Result<Vec<Vec<Value>>> {
    let sql = format!(
        "SELECT id FROM ps_definitions WHERE flow = coalesce(?1, flow) AND version = coalesce(?2, version) AND {}",
        flow_in("flow", filter.namespaces.as_ref())
    );
    let definitions = HashSet::<i64>::from_iter(db.all(&sql, params![filter.flow, filter.version], only)?);
    let next = "SELECT status, priority, definition, tasks, tasks = ?6 OR tasks LIKE ?5
                FROM ps_instances INDEXED BY ps_instances_by_kind
                WHERE (status, priority, definition, tasks) >= (?1, ?2, ?3, ?4) ORDER BY 1, 2, 3, 4";
    let pattern = filter.task.as_deref().map_or("%".to_owned(), tasks::pattern);
    let (mut kinds, mut from) = (Vec::new(), (0, 0, 0, String::new()));
    while let Some((status, priority, definition, tasks, has_task)) =
        db.first(next, params![from.0, from.1, from.2, from.3, pattern, ANY_TASKS], tuple::<(_, _, _, String, bool)>)?
    {
        // No text comes between these two, since none has a NUL.
        from = (status, priority, definition, format!("{tasks}\u{1}"));
        if filter.status.is_none_or(|it| it as i64 == status)
            && filter.priority.is_none_or(|it| it as i64 == priority)
            && definitions.contains(&definition)
            && has_task
            && !(filter.excludes_faulted() && status == Status::Faulted as i64)
        {
            kinds.push(vec![status.into(), priority.into(), definition.into(), tasks.into()]);
        }
    }
    Ok(kinds)
}

pub(super) fn newest(db: &Connection, filter: &Filter) -> Result<Vec<Seq>> {
    let one = |sql, values| Condition::new(sql, vec![values]);
    let mut conditions = Vec::from_iter(filter.key.clone().map(|key| one(BY_KEY, vec![key.into()])));
    let positions = filter.positions.as_ref().map(|all| all.iter().map(|it| vec![Value::from(*it)]).collect());
    conditions.extend(positions.map(|positions| Condition::new(AT_POSITION, positions)));
    let labels = filter.labels.iter().cloned();
    conditions.extend(labels.map(|(name, value)| one(BY_LABEL, vec![name.into(), value.into()])));
    conditions.extend(filter.is_suspending.then(|| one(SUSPENDING, Vec::new())));
    if filter.has_kind() {
        conditions.push(Condition::new(BY_KIND, kinds(db, filter)?));
    }
    let times = filter.times().map(|(_, time)| time);
    conditions.extend(times.iter().any(Option::is_some).then(|| one(BY_TIME, times.map(Value::from).into())));
    if conditions.is_empty() {
        conditions.push(one(ALL, Vec::new()));
    }
    let (mut matches, mut from) = (Vec::new(), filter.before.unwrap_or(Seq::MAX).saturating_sub(1));
    while matches.len() < filter.limit {
        let candidate = from;
        for condition in &mut conditions {
            let Some(seq) = condition.seek(db, from)? else { return Ok(matches) };
            from = seq;
        }
        if from == candidate {
            matches.push(from);
            from -= 1;
        }
    }
    Ok(matches)
}
