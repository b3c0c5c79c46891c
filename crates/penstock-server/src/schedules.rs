//! Routes that show schedules and pause them.

use axum::Json;
use axum::extract::State;

use crate::App;
use crate::extract::{NoBody, NoQuery, Path};
use crate::problem::Result;
use crate::wire::{Problem, Schedule, Schedules};

async fn set_paused(app: &App, (namespace, name): (String, String), is_paused: bool) -> Result<Json<Schedule>> {
    let (flow, schedules) = (format!("{namespace}/{name}"), app.engine.schedules());
    if is_paused { schedules.pause(&flow).await } else { schedules.resume(&flow).await }?;
    Ok(Json(schedules.get(&flow).await?.into()))
}

/// Lists the schedules of deployed flows.
#[utoipa::path(get, path = "/v1/schedules", operation_id = "list_schedules", tag = "schedules",
    responses((status = 200, description = "By flow.", body = Schedules), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Schedules>> {
    Ok(Json(Schedules { schedules: app.engine.schedules().list().await?.into_iter().map(Into::into).collect() }))
}

/// Keeps a schedule from starting runs.
#[utoipa::path(post, path = "/v1/schedules/{namespace}/{name}/pause", operation_id = "pause_schedule", tag = "schedules",
    params(("namespace" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The schedule.", body = Schedule), Problem))]
pub(crate) async fn pause(
    State(app): State<App>,
    Path(flow): Path<(String, String)>,
    _: NoQuery,
    _: NoBody,
) -> Result<Json<Schedule>> {
    set_paused(&app, flow, true).await
}

/// Lets a schedule go on from now. What came due during the pause is not made up for.
#[utoipa::path(post, path = "/v1/schedules/{namespace}/{name}/resume", operation_id = "resume_schedule",
    tag = "schedules", params(("namespace" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The schedule.", body = Schedule), Problem))]
pub(crate) async fn resume(
    State(app): State<App>,
    Path(flow): Path<(String, String)>,
    _: NoQuery,
    _: NoBody,
) -> Result<Json<Schedule>> {
    set_paused(&app, flow, false).await
}
