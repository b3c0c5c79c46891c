//! Routes that show instances and command them.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use penstock::{Command, Error, Handle, InstanceId};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::extract::{self, Body, Id, NoBody, NoQuery, OptionalBody, Query};
use crate::problem::Result;
use crate::wire::{Change, Instance, InstanceState, Problem, Why};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Waiting {
    /// Hold the reply until it ends or this much time is up, as in `30s`.
    pub wait: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Cancelling {
    /// Drop the actions in flight, and run no `catchCancel` handler.
    force: Option<bool>,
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

/// `None` for a quick run, of which nothing is stored.
async fn apply(app: &App, id: InstanceId, command: Command, why: Why) -> Result<Option<Json<Instance>>> {
    let applied = app.engine.apply(id, why.reason.into_iter().fold(command, Command::reason)).await?;
    Ok(applied.map(|instance| Json(instance.into())))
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
    params(("id" = String, Path)), request_body = Option<Why>,
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn suspend(
    State(app): State<App>,
    Id(id): Id,
    _: NoQuery,
    OptionalBody(why): OptionalBody<Why>,
) -> Result<Json<Instance>> {
    Ok(apply(&app, id, Command::suspend(), why).await?.ok_or(Error::InstanceNotFound(id))?)
}

/// Lets a suspended instance go on.
#[utoipa::path(post, path = "/v1/instances/{id}/resume", operation_id = "resume_instance", tag = "instances",
    params(("id" = String, Path)), request_body = Option<Why>,
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn resume(
    State(app): State<App>,
    Id(id): Id,
    _: NoQuery,
    OptionalBody(why): OptionalBody<Why>,
) -> Result<Json<Instance>> {
    Ok(apply(&app, id, Command::resume(), why).await?.ok_or(Error::InstanceNotFound(id))?)
}

/// Ends an instance. Without `force` it stays `running` while an action is in flight.
#[utoipa::path(post, path = "/v1/instances/{id}/cancel", operation_id = "cancel_instance", tag = "instances",
    params(("id" = String, Path), Cancelling), request_body = Option<Why>,
    responses((status = 200, description = "The instance.", body = Instance),
        (status = 204, description = "It was a quick run on this host, of which nothing is stored."), Problem))]
pub(crate) async fn cancel(
    State(app): State<App>,
    Id(id): Id,
    Query(query): Query<Cancelling>,
    OptionalBody(why): OptionalBody<Why>,
) -> Result<Response> {
    let command = if query.force == Some(true) { Command::cancel().force() } else { Command::cancel() };
    Ok(apply(&app, id, command, why).await?.map_or(StatusCode::NO_CONTENT.into_response(), IntoResponse::into_response))
}
