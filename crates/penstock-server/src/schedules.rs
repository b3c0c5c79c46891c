//! Routes that show schedules, pause them, and ask for their runs.

use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use penstock::Priority;

use crate::extract::{Body, NoBody, NoQuery, OptionalBody, Path};
use crate::problem::Result;
use crate::wire::{Backfill, Backfilled, Instance, Problem, Schedule, Schedules, Trigger};
use crate::{App, starts, times};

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

/// Makes a run of a schedule for the present time, even if the schedule is paused.
#[utoipa::path(post, path = "/v1/schedules/{namespace}/{name}/trigger", operation_id = "trigger_schedule",
    tag = "schedules", params(("namespace" = String, Path), ("name" = String, Path)), request_body = Option<Trigger>,
    responses(
        (status = 201, description = "The new instance.", body = Instance),
        (status = 200, description = "The earlier instance that stands for this run.", body = Instance),
        Problem))]
pub(crate) async fn trigger(
    State(app): State<App>,
    Path((namespace, name)): Path<(String, String)>,
    _: NoQuery,
    OptionalBody(request): OptionalBody<Trigger>,
) -> Result<(StatusCode, Json<Instance>)> {
    let mut start = app.engine.schedules().trigger(&format!("{namespace}/{name}")).await?;
    if let Some(key) = request.key {
        start = start.key(key);
    }
    if let Some(priority) = request.priority {
        start = start.priority(priority);
    }
    let (instance, is_new) = starts::make(start, None).await?;
    Ok((starts::status(is_new), Json(instance)))
}

/// Makes a run for each of a schedule's past times in a range, unless it has one. It makes up to 10,000.
#[utoipa::path(post, path = "/v1/schedules/{namespace}/{name}/backfill", operation_id = "backfill_schedule",
    tag = "schedules", params(("namespace" = String, Path), ("name" = String, Path)), request_body = Backfill,
    responses(
        (status = 201, description = "The runs, some of which are new.", body = Backfilled),
        (status = 200, description = "The runs, none of which is new.", body = Backfilled),
        Problem))]
pub(crate) async fn backfill(
    State(app): State<App>,
    Path((namespace, name)): Path<(String, String)>,
    _: NoQuery,
    Body(Backfill { from, to, priority, key }): Body<Backfill>,
) -> Result<(StatusCode, Json<Backfilled>)> {
    let (flow, schedules) = (format!("{namespace}/{name}"), app.engine.schedules());
    let from = schedules.day(&flow, &from).await?.map_or_else(|| times::past("from", &from), |[first, _]| Ok(first))?;
    let to = match to {
        Some(to) => schedules.day(&flow, &to).await?.map_or_else(|| times::past("to", &to), |[_, last]| Ok(last))?,
        None => SystemTime::now(),
    };
    let runs = schedules.backfill(&flow, from, to, priority.unwrap_or(Priority::Low), key.as_deref()).await?;
    let backfilled = Backfilled::from(runs);
    Ok((starts::status(backfilled.started > 0), Json(backfilled)))
}
