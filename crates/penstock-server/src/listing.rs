//! Routes that list and count instances, and the filter that they share with operations.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::extract::{Query, parameter};
use crate::problem::Result;
use crate::wire::{Count, Filter, Instances, Level, Phase, Problem};

/// A parameter that is empty counts as left out.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Conditions {
    /// One, or several with commas between them.
    namespace: Option<String>,
    /// `namespace/name`, or `namespace/name@version`.
    flow: Option<String>,
    version: Option<String>,
    #[param(inline, value_type = Option<Phase>)]
    status: Option<String>,
    #[param(inline, value_type = Option<Level>)]
    priority: Option<String>,
    key: Option<String>,
    /// A task at which it now waits: its name, the names that lead to it as in `pay/charge`, or its JSON Pointer.
    task: Option<String>,
    /// Its id, or at least the last 8 digits of that.
    id: Option<String>,
    /// The id of the instance that started it as a child.
    parent: Option<String>,
    /// The id of the instance that it runs again.
    rerun_of: Option<String>,
    /// Only those that have faulted with this error, as a count by `error` names it.
    error: Option<String>,
    /// With `true`, only those that were suspended and have yet to stop.
    #[param(value_type = Option<bool>)]
    suspending: Option<String>,
    /// Only those that were accepted at this time or later: RFC 3339, a date in UTC, or a duration before now, as in `2h`.
    created_after: Option<String>,
    created_before: Option<String>,
    /// Only those that ended at this time or later.
    finished_after: Option<String>,
    finished_before: Option<String>,
    #[serde(flatten)]
    #[param(ignore)]
    others: BTreeMap<String, String>,
}

pub(crate) fn namespaces(list: Option<String>) -> Vec<String> {
    list.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
}

pub(crate) fn query(filter: Filter) -> Result<penstock::Query> {
    let time = |name, text: Option<String>| text.map(|text| crate::times::past(name, &text)).transpose();
    let mut query = penstock::Query::default();
    (query.flow, query.version, query.key, query.task) = (filter.flow, filter.version, filter.key, filter.task);
    (query.status, query.priority, query.is_suspending) = (filter.status, filter.priority, filter.suspending);
    (query.id, query.error) = (filter.id, filter.error);
    query.parent = filter.parent.as_deref().map(str::parse).transpose()?;
    query.rerun_of = filter.rerun_of.as_deref().map(str::parse).transpose()?;
    query.namespaces = namespaces(filter.namespace);
    query.labels = filter.labels.into_iter().collect();
    query.created_after = time("created_after", filter.created_after)?;
    query.created_before = time("created_before", filter.created_before)?;
    query.finished_after = time("finished_after", filter.finished_after)?;
    query.finished_before = time("finished_before", filter.finished_before)?;
    Ok(query)
}

impl Conditions {
    /// Also gives the values of the route's own parameters.
    fn query<const N: usize>(mut self, own: [&str; N]) -> Result<(penstock::Query, [Option<String>; N])> {
        let (values, mut labels) = (own.map(|name| self.others.remove(name)), BTreeMap::new());
        for (name, value) in self.others {
            let known = "namespace, flow, version, status, priority, key, task, id, parent, rerun_of, error, label.NAME, created_after, created_before, finished_after, finished_before";
            let unknown = || {
                Problem::bad_request(format!(
                    "the parameter `{name}` is not supported; these are: {known}, {}",
                    own.join(", ")
                ))
            };
            let label = name.strip_prefix("label.").ok_or_else(unknown)?;
            labels.extend((!value.is_empty()).then(|| (label.to_owned(), value)));
        }
        let text = |text: Option<String>| text.filter(|text| !text.is_empty());
        let filter = Filter {
            namespace: text(self.namespace),
            flow: text(self.flow),
            version: text(self.version),
            status: parameter("status", self.status)?,
            priority: parameter("priority", self.priority)?,
            key: text(self.key),
            task: text(self.task),
            id: text(self.id),
            parent: text(self.parent),
            rerun_of: text(self.rerun_of),
            error: text(self.error),
            labels,
            suspending: parameter("suspending", self.suspending)?.unwrap_or(false),
            created_after: text(self.created_after),
            created_before: text(self.created_before),
            finished_after: text(self.finished_after),
            finished_before: text(self.finished_before),
        };
        Ok((query(filter)?, values))
    }
}

/// Lists instances, the newest first.
///
/// `label.NAME=VALUE` keeps those that have this label.
#[utoipa::path(get, path = "/v1/instances", operation_id = "list_instances", tag = "instances",
    params(Conditions, ("limit" = Option<u16>, Query, description = "100 by default.", minimum = 1, maximum = 1000),
        ("cursor" = Option<String>, Query, description = "The `next_cursor` of the page before.")),
    responses((status = 200, description = "A page of instances.", body = Instances), Problem))]
pub(crate) async fn list(State(app): State<App>, Query(conditions): Query<Conditions>) -> Result<Json<Instances>> {
    let (mut query, [limit, cursor]) = conditions.query(["limit", "cursor"])?;
    (query.limit, query.cursor) = (parameter("limit", limit)?, parameter("cursor", cursor)?);
    let page = app.engine.instances(query).await?;
    Ok(Json(Instances { instances: page.items.into_iter().map(Into::into).collect(), next_cursor: page.next_cursor }))
}

/// Counts the instances that a listing would have.
#[utoipa::path(get, path = "/v1/instances/count", operation_id = "count_instances", tag = "instances",
    params(Conditions, ("group_by" = Option<String>, Query, description = "`status`, `flow`, `version`, `task` or `error`.")),
    responses((status = 200, description = "How many there are.", body = Count), Problem))]
pub(crate) async fn count(State(app): State<App>, Query(conditions): Query<Conditions>) -> Result<Json<Count>> {
    let (query, [group_by]) = conditions.query(["group_by"])?;
    let group_by = parameter("group_by", group_by)?;
    let counted = app.engine.count(query, group_by).await?;
    Ok(Json(Count { count: counted.count, groups: group_by.map(|_| counted.groups) }))
}
