//! Routes that deploy flows, choose their versions, and show them and what an instance was started with.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use penstock::Error;
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::IntoParams;

use crate::App;
use crate::extract::{self, Body, Id, NoBody, NoQuery, Path, Query};
use crate::problem::Result;
use crate::wire::{Definition, Deployment, Flow, FlowVersion, Flows, Problem, Promotion, time};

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
    /// By default the promoted one.
    version: Option<String>,
}

fn version(it: penstock::FlowVersion) -> FlowVersion {
    FlowVersion {
        flow: it.flow,
        version: it.version,
        digest: hex::encode(it.digest),
        deployed_at: time(it.deployed_at),
        promoted: it.is_promoted,
        disabled: it.is_disabled,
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
    Ok((status, Json(it.into())))
}

/// Lists every deployed version.
#[utoipa::path(get, path = "/v1/flows", operation_id = "list_flows", tag = "flows",
    responses((status = 200, description = "By flow, and then from the lowest version.", body = Flows), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Flows>> {
    Ok(Json(Flows { flows: app.engine.flows().list().await?.into_iter().map(version).collect() }))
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
    let flow = app.engine.flows().get(&format!("{namespace}/{name}{at}")).await?;
    let penstock::DeployedFlow { version: chosen, versions, needs, confined_to, source, .. } = flow;
    Ok(Json(Flow { chosen: version(chosen), versions, needs, confined_to, source }))
}

type Name = Path<(String, String)>;

fn joined(Path((namespace, name)): Name) -> String {
    format!("{namespace}/{name}")
}

async fn versions(app: &App, flow: &str) -> Result<Json<Flows>> {
    Ok(Json(Flows { flows: app.engine.flows().versions(flow).await?.into_iter().map(version).collect() }))
}

/// Chooses the version that starts by name and the schedule use. Promoting an earlier one is a roll-back.
#[utoipa::path(post, path = "/v1/flows/{namespace}/{name}/promote", operation_id = "promote_flow", tag = "flows",
    params(("namespace" = String, Path), ("name" = String, Path)), request_body = Promotion,
    responses((status = 200, description = "The flow's versions.", body = Flows), Problem))]
pub(crate) async fn promote(
    State(app): State<App>,
    name: Name,
    _: NoQuery,
    Body(promotion): Body<Promotion>,
) -> Result<Json<Flows>> {
    let flow = joined(name);
    app.engine.flows().promote(&flow, &promotion.version).await?;
    versions(&app, &flow).await
}

/// Refuses new starts of a flow, and stops its schedule. Its instances go on.
#[utoipa::path(post, path = "/v1/flows/{namespace}/{name}/disable", operation_id = "disable_flow", tag = "flows",
    params(("namespace" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The flow's versions.", body = Flows), Problem))]
pub(crate) async fn disable(State(app): State<App>, name: Name, _: NoQuery, _: NoBody) -> Result<Json<Flows>> {
    let flow = joined(name);
    app.engine.flows().disable(&flow).await?;
    versions(&app, &flow).await
}

/// Lets a disabled flow start instances again.
#[utoipa::path(post, path = "/v1/flows/{namespace}/{name}/enable", operation_id = "enable_flow", tag = "flows",
    params(("namespace" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The flow's versions.", body = Flows), Problem))]
pub(crate) async fn enable(State(app): State<App>, name: Name, _: NoQuery, _: NoBody) -> Result<Json<Flows>> {
    let flow = joined(name);
    app.engine.flows().enable(&flow).await?;
    versions(&app, &flow).await
}

/// Removes all the versions of a flow, unless it has live instances.
#[utoipa::path(delete, path = "/v1/flows/{namespace}/{name}", operation_id = "delete_flow", tag = "flows",
    params(("namespace" = String, Path), ("name" = String, Path)),
    responses((status = 204, description = "It is removed."), Problem))]
pub(crate) async fn delete(State(app): State<App>, name: Name, _: NoQuery, _: NoBody) -> Result<StatusCode> {
    app.engine.flows().delete(&joined(name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Shows the graph of a flow by its content, which may have been replaced or never deployed.
#[utoipa::path(get, path = "/v1/definitions/{digest}", operation_id = "get_definition", tag = "flows",
    params(("digest" = String, Path, description = "That of an instance or of a version.")),
    responses((status = 200, description = "The definition.", body = Definition), Problem))]
pub(crate) async fn definition(
    State(app): State<App>,
    Path(digest): Path<String>,
    _: NoQuery,
) -> Result<Json<Definition>> {
    let digest = hex::FromHex::from_hex(&digest)
        .map_err(|_| Problem::bad_request(format!("a digest is 64 hex digits, and `{digest}` is not")))?;
    let flow = app.engine.insight().definition(digest).await?;
    Ok(Json(Definition {
        flow: format!("{}/{}", flow.namespace, flow.name),
        version: flow.version.clone(),
        input_schema: flow.input_schema().and_then(|json| RawValue::from_string(json).ok()),
        tasks: flow.outline(),
    }))
}

/// Gives the input that an instance was started with, with its secrets hidden.
#[utoipa::path(get, path = "/v1/instances/{id}/input", operation_id = "get_input", tag = "instances",
    params(("id" = String, Path)), responses((status = 200, description = "Any JSON value.", body = Value), Problem))]
pub(crate) async fn input(State(app): State<App>, Id(id): Id, _: NoQuery) -> Result<Json<Box<RawValue>>> {
    let input = crate::wire::raw(app.engine.input(id).await?);
    Ok(Json(input.ok_or_else(|| Error::Store("the input is damaged".into()))?))
}
