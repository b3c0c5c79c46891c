//! Routes that show instances and command them.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use penstock::{Error, Handle, InstanceId};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::extract::{self, Body, Id, NoBody, NoQuery, Query, parameter};
use crate::problem::Result;
use crate::wire::{Change, History, Instance, InstanceState, Instances, Level, Phase, Problem};

/// A parameter that is empty counts as left out.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Listing {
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
    /// With `true`, only those that were suspended and have yet to stop.
    #[param(value_type = Option<bool>)]
    suspending: Option<String>,
    /// 100 by default.
    #[param(value_type = Option<u16>, minimum = 1, maximum = 1000)]
    limit: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    #[serde(flatten)]
    #[param(ignore)]
    others: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Waiting {
    /// Hold the reply until the instance ends or this much time is up, as in `30s`.
    wait: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Cancelling {
    /// Drop the actions in flight, and run no `catchCancel` handler.
    force: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Retrying {
    /// Also end the pause of an instance that waits to retry by itself.
    now: Option<bool>,
}

/// The instance when it ends, or as it is when the time is up or the host shuts down.
pub(crate) async fn await_end(handle: &mut Handle, wait: Duration) -> Result<penstock::Instance> {
    match tokio::time::timeout(wait, handle.wait()).await {
        Ok(Err(Error::Closed)) if !handle.is_quick() => Ok(handle.instance().await?),
        Ok(ended) => Ok(ended?),
        Err(_) => Ok(handle.instance().await?),
    }
}

/// After a command, which may have let it complete and be deleted.
async fn current(app: &App, id: InstanceId) -> Result<Json<Instance>> {
    Ok(Json(app.engine.handle(id).instance().await?.into()))
}

/// Lists instances, the newest first.
///
/// `label.NAME=VALUE` keeps those that have this label.
#[utoipa::path(get, path = "/v1/instances", operation_id = "list_instances", tag = "instances", params(Listing),
    responses((status = 200, description = "A page of instances.", body = Instances), Problem))]
pub(crate) async fn list(State(app): State<App>, Query(listing): Query<Listing>) -> Result<Json<Instances>> {
    let mut query = penstock::Query::default();
    for (name, value) in listing.others {
        let known = "flow, version, status, priority, key, task, label.NAME, limit, cursor";
        let unknown = || Problem::bad_request(format!("the parameter `{name}` is not supported; these are: {known}"));
        let label = name.strip_prefix("label.").ok_or_else(unknown)?;
        query.labels.extend((!value.is_empty()).then(|| (label.to_owned(), value)));
    }
    query.flow = parameter("flow", listing.flow)?;
    query.version = parameter("version", listing.version)?;
    query.status = parameter("status", listing.status)?;
    query.priority = parameter("priority", listing.priority)?;
    query.key = parameter("key", listing.key)?;
    query.task = parameter("task", listing.task)?;
    query.is_suspending = parameter("suspending", listing.suspending)?.unwrap_or(false);
    query.limit = parameter("limit", listing.limit)?;
    query.cursor = parameter("cursor", listing.cursor)?;
    let page = app.engine.instances(query).await?;
    Ok(Json(Instances { instances: page.items.into_iter().map(Into::into).collect(), next_cursor: page.next_cursor }))
}

/// Shows an instance.
#[utoipa::path(get, path = "/v1/instances/{id}", operation_id = "get_instance", tag = "instances",
    params(("id" = String, Path), Waiting),
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn show(State(app): State<App>, Id(id): Id, Query(query): Query<Waiting>) -> Result<Json<Instance>> {
    match extract::wait(query.wait.as_deref())? {
        Some(wait) => Ok(Json(await_end(&mut app.engine.handle(id), wait).await?.into())),
        None => Ok(Json(app.engine.instance(id).await?.into())),
    }
}

/// Shows an instance's `$context`, and the input and progress of each task under way.
#[utoipa::path(get, path = "/v1/instances/{id}/state", operation_id = "get_state", tag = "instances",
    params(("id" = String, Path)),
    responses((status = 200, description = "Its data, as of its last checkpoint.", body = InstanceState), Problem))]
pub(crate) async fn state(State(app): State<App>, Id(id): Id, _: NoQuery) -> Result<Json<InstanceState>> {
    Ok(Json(app.engine.state(id).await?.into()))
}

/// Lists the tasks that an instance has ended.
#[utoipa::path(get, path = "/v1/instances/{id}/history", operation_id = "get_history", tag = "instances",
    params(("id" = String, Path), Paging),
    responses((status = 200, description = "A page of the history.", body = History), Problem))]
pub(crate) async fn history(State(app): State<App>, Id(id): Id, Query(query): Query<Paging>) -> Result<Json<History>> {
    let page = app.engine.history(id, parameter::<String>("cursor", query.cursor)?.as_deref()).await?;
    Ok(Json(History { history: page.items.into_iter().map(Into::into).collect(), next_cursor: page.next_cursor }))
}

/// Moves an instance to another level.
#[utoipa::path(patch, path = "/v1/instances/{id}", operation_id = "change_instance", tag = "instances",
    params(("id" = String, Path)), request_body = Change,
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn change(
    State(app): State<App>,
    Id(id): Id,
    _: NoQuery,
    Body(change): Body<Change>,
) -> Result<Json<Instance>> {
    app.engine.set_priority(id, change.priority).await?;
    current(&app, id).await
}

/// Removes an instance that has ended, and frees its key.
#[utoipa::path(delete, path = "/v1/instances/{id}", operation_id = "delete_instance", tag = "instances",
    params(("id" = String, Path)), responses((status = 204, description = "It is removed."), Problem))]
pub(crate) async fn delete(State(app): State<App>, Id(id): Id, _: NoQuery, _: NoBody) -> Result<StatusCode> {
    app.engine.delete(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stops an instance until it is resumed. It stays `running` while an action is in flight.
#[utoipa::path(post, path = "/v1/instances/{id}/suspend", operation_id = "suspend_instance", tag = "instances",
    params(("id" = String, Path)), responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn suspend(State(app): State<App>, Id(id): Id, _: NoQuery, _: NoBody) -> Result<Json<Instance>> {
    app.engine.suspend(id).await?;
    current(&app, id).await
}

/// Lets a suspended instance go on.
#[utoipa::path(post, path = "/v1/instances/{id}/resume", operation_id = "resume_instance", tag = "instances",
    params(("id" = String, Path)), responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn resume(State(app): State<App>, Id(id): Id, _: NoQuery, _: NoBody) -> Result<Json<Instance>> {
    app.engine.resume(id).await?;
    current(&app, id).await
}

/// Ends an instance. Without `force` it stays `running` while an action is in flight.
#[utoipa::path(post, path = "/v1/instances/{id}/cancel", operation_id = "cancel_instance", tag = "instances",
    params(("id" = String, Path), Cancelling),
    responses((status = 200, description = "The instance.", body = Instance),
        (status = 204, description = "It was a quick run on this host, of which nothing is stored."), Problem))]
pub(crate) async fn cancel(
    State(app): State<App>,
    Id(id): Id,
    Query(query): Query<Cancelling>,
    _: NoBody,
) -> Result<Response> {
    if query.force == Some(true) { app.engine.force_cancel(id).await } else { app.engine.cancel(id).await }?;
    match current(&app, id).await {
        Err(problem) if problem.status == StatusCode::NOT_FOUND => Ok(StatusCode::NO_CONTENT.into_response()),
        instance => Ok(instance?.into_response()),
    }
}

/// Continues a faulted instance at the task that failed.
#[utoipa::path(post, path = "/v1/instances/{id}/retry", operation_id = "retry_instance", tag = "instances",
    params(("id" = String, Path), Retrying),
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn retry(
    State(app): State<App>,
    Id(id): Id,
    Query(query): Query<Retrying>,
    _: NoBody,
) -> Result<Json<Instance>> {
    if query.now == Some(true) { app.engine.retry_now(id).await } else { app.engine.retry(id).await }?;
    current(&app, id).await
}
