//! Routes that show limits, change them and pause them.

use axum::Json;
use axum::extract::State;
use penstock::{Error, internal};

use crate::App;
use crate::extract::{Body, NoQuery, Path};
use crate::problem::Result;
use crate::wire::{Limit, LimitChange, Limits, Problem};

async fn current(app: &App, name: &str) -> Result<Json<Limit>> {
    let found = internal::limits(&app.engine).await?.into_iter().find(|it| it.name.eq_ignore_ascii_case(name));
    Ok(Json(found.ok_or_else(|| Error::NotFound(format!("there is no limit `{name}`")))?.into()))
}

/// Lists the limits, and who waits for each.
#[utoipa::path(get, path = "/v1/limits", operation_id = "list_limits", tag = "limits",
    responses((status = 200, description = "By name.", body = Limits), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Limits>> {
    Ok(Json(Limits { limits: internal::limits(&app.engine).await?.into_iter().map(Into::into).collect() }))
}

/// Changes a limit on all hosts, or makes it.
#[utoipa::path(patch, path = "/v1/limits/{name}", operation_id = "set_limit", tag = "limits",
    params(("name" = String, Path)), request_body = LimitChange,
    responses((status = 200, description = "The limit.", body = Limit), Problem))]
pub(crate) async fn set(
    State(app): State<App>,
    Path(name): Path<String>,
    _: NoQuery,
    Body(change): Body<LimitChange>,
) -> Result<Json<Limit>> {
    let concurrency = change.concurrency.map(|it| it.map_or(Ok(None), |n| internal::parse_concurrency(&n.to_string())));
    let concurrency = concurrency.transpose().map_err(|it| Problem::bad_request(format!("concurrency: {it}")))?;
    let rate = change.rate.map(|it| it.map_or(Ok(None), |text| internal::parse_rate(&text)));
    let rate = rate.transpose().map_err(|it| Problem::bad_request(format!("rate: {it}")))?;
    internal::set_limit(&app.engine, &name, internal::RuleChange { concurrency, rate }).await?;
    current(&app, &name).await
}

/// Gives out no more permits. Those in use stay.
#[utoipa::path(post, path = "/v1/limits/{name}/pause", operation_id = "pause_limit", tag = "limits",
    params(("name" = String, Path)), responses((status = 200, description = "The limit.", body = Limit), Problem))]
pub(crate) async fn pause(State(app): State<App>, Path(name): Path<String>, _: NoQuery) -> Result<Json<Limit>> {
    internal::pause_limit(&app.engine, &name, true).await?;
    current(&app, &name).await
}

/// Gives out permits again.
#[utoipa::path(post, path = "/v1/limits/{name}/resume", operation_id = "resume_limit", tag = "limits",
    params(("name" = String, Path)), responses((status = 200, description = "The limit.", body = Limit), Problem))]
pub(crate) async fn resume(State(app): State<App>, Path(name): Path<String>, _: NoQuery) -> Result<Json<Limit>> {
    internal::pause_limit(&app.engine, &name, false).await?;
    current(&app, &name).await
}
