//! Routes that show limits, change them and pause them.

use axum::Json;
use axum::extract::State;

use crate::App;
use crate::extract::{Body, NoBody, NoQuery, Path};
use crate::problem::Result;
use crate::wire::{Limit, LimitChange, Limits, Problem};

async fn current(app: &App, name: &str) -> Result<Json<Limit>> {
    Ok(Json(app.engine.limits().get(name).await?.into()))
}

/// Lists the limits, and who waits for each.
#[utoipa::path(get, path = "/v1/limits", operation_id = "list_limits", tag = "limits",
    responses((status = 200, description = "By name.", body = Limits), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Limits>> {
    Ok(Json(Limits { limits: app.engine.limits().list().await?.into_iter().map(Into::into).collect() }))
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
    let mut rule = penstock::LimitChange::default();
    if let Some(concurrency) = change.concurrency {
        rule = rule.concurrency(concurrency);
    }
    if let Some(rate) = change.rate {
        rule = rule.rate(rate.as_deref());
    }
    app.engine.limits().set(&name, rule).await?;
    current(&app, &name).await
}

/// Gives out no more permits. Those in use stay.
#[utoipa::path(post, path = "/v1/limits/{name}/pause", operation_id = "pause_limit", tag = "limits",
    params(("name" = String, Path)), responses((status = 200, description = "The limit.", body = Limit), Problem))]
pub(crate) async fn pause(
    State(app): State<App>,
    Path(name): Path<String>,
    _: NoQuery,
    _: NoBody,
) -> Result<Json<Limit>> {
    app.engine.limits().pause(&name).await?;
    current(&app, &name).await
}

/// Gives out permits again.
#[utoipa::path(post, path = "/v1/limits/{name}/resume", operation_id = "resume_limit", tag = "limits",
    params(("name" = String, Path)), responses((status = 200, description = "The limit.", body = Limit), Problem))]
pub(crate) async fn resume(
    State(app): State<App>,
    Path(name): Path<String>,
    _: NoQuery,
    _: NoBody,
) -> Result<Json<Limit>> {
    app.engine.limits().resume(&name).await?;
    current(&app, &name).await
}
