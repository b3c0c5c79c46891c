//! Routes that deploy flows and show them.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use penstock::internal::{self, Listed};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::extract::{self, NoQuery, Path, Query};
use crate::problem::Result;
use crate::wire::{Deployment, Flow, FlowVersion, Flows, Problem, time};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Deploying {
    /// Replace a version that is deployed with other content. Its instances keep theirs.
    replace: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Choosing {
    /// By default the highest.
    version: Option<String>,
}

fn version(it: Listed) -> FlowVersion {
    FlowVersion {
        flow: it.flow,
        version: it.version,
        digest: hex::encode(it.digest),
        deployed_at: time(it.deployed_at),
    }
}

/// Deploys a flow.
#[utoipa::path(post, path = "/v1/flows", operation_id = "deploy_flow", tag = "flows", params(Deploying),
    request_body(content = String, content_type = "application/yaml", description = "The YAML or JSON file."),
    responses(
        (status = 201, description = "It is deployed.", body = Deployment),
        (status = 200, description = "It was already deployed with this content.", body = Deployment),
        Problem))]
pub(crate) async fn deploy(
    State(app): State<App>,
    Query(query): Query<Deploying>,
    request: Request,
) -> Result<(StatusCode, Json<Deployment>)> {
    let body = extract::bytes(request, extract::Holds::Flow).await?;
    let source =
        str::from_utf8(&body).map_err(|error| Problem::bad_request(format!("the flow is not UTF-8: {error}")))?;
    let it =
        if query.replace == Some(true) { app.engine.replace(source).await } else { app.engine.deploy(source).await }?;
    let status = if it.changed { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(Deployment { flow: it.flow, version: it.version, changed: it.changed, advice: it.advice })))
}

/// Lists every deployed version.
#[utoipa::path(get, path = "/v1/flows", operation_id = "list_flows", tag = "flows",
    responses((status = 200, description = "By flow, and then from the lowest version.", body = Flows), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Flows>> {
    Ok(Json(Flows { flows: internal::flows(&app.engine).await?.into_iter().map(version).collect() }))
}

/// Shows one version of a flow, with its file.
#[utoipa::path(get, path = "/v1/flows/{namespace}/{name}", operation_id = "get_flow", tag = "flows",
    params(("namespace" = String, Path), ("name" = String, Path), Choosing),
    responses((status = 200, description = "The flow.", body = Flow), Problem))]
pub(crate) async fn show(
    State(app): State<App>,
    Path((namespace, name)): Path<(String, String)>,
    Query(query): Query<Choosing>,
) -> Result<Json<Flow>> {
    let at = query.version.map(|version| format!("@{version}")).unwrap_or_default();
    let (versions, chosen, definition) = internal::flow(&app.engine, &format!("{namespace}/{name}{at}")).await?;
    let versions = versions.into_iter().map(|it| it.version).collect();
    Ok(Json(Flow { chosen: version(chosen), versions, needs: definition.needs, source: definition.source }))
}
