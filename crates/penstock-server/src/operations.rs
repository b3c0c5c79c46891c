//! Routes for commands on all the instances that match a filter.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use penstock::Error;

use crate::access::Caller;
use crate::extract::{self, Body, NoBody, NoQuery, Path, Query};
use crate::instances::Waiting;
use crate::problem::Result;
use crate::wire::{Filter, NewOperation, Operation, Operations, Problem};
use crate::{App, listing, mending};

/// Starts a command on all the instances that match a filter.
///
/// It goes on after the caller has left, and after a crash. It needs the role that the command needs on one instance.
#[utoipa::path(post, path = "/v1/operations", operation_id = "start_operation", tag = "operations", request_body = NewOperation,
    responses((status = 202, description = "The operation, which is stored.", body = Operation), Problem))]
pub(crate) async fn start(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    _: NoQuery,
    Body(mut body): Body<NewOperation>,
) -> Result<(StatusCode, Json<Operation>)> {
    let filter = std::mem::take(&mut body.filter);
    let command = mending::command(&caller, body)?;
    if filter == Filter::default() {
        return Err(Problem::bad_request("the `filter` has no condition, and would match every instance"));
    }
    Ok((StatusCode::ACCEPTED, Json(app.engine.operations().start(command, listing::query(filter)?).await?.into())))
}

/// Lists the latest operations.
#[utoipa::path(get, path = "/v1/operations", operation_id = "list_operations", tag = "operations",
    responses((status = 200, description = "The operations.", body = Operations), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Operations>> {
    Ok(Json(Operations { operations: app.engine.operations().list().await?.into_iter().map(Into::into).collect() }))
}

/// Shows an operation, and how far it has come.
#[utoipa::path(get, path = "/v1/operations/{id}", operation_id = "get_operation", tag = "operations",
    params(("id" = String, Path), Waiting),
    responses((status = 200, description = "The operation.", body = Operation), Problem))]
pub(crate) async fn show(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(query): Query<Waiting>,
) -> Result<Json<Operation>> {
    let operations = app.engine.operations();
    if let Some(wait) = extract::wait(query.wait.as_deref())? {
        match tokio::time::timeout(wait, operations.wait(&id)).await {
            Ok(Err(Error::Closed)) | Err(_) => {}
            Ok(finished) => return Ok(Json(finished?.into())),
        }
    }
    Ok(Json(operations.get(&id).await?.into()))
}

/// Stops an operation. What it has done stays done.
#[utoipa::path(delete, path = "/v1/operations/{id}", operation_id = "stop_operation", tag = "operations",
    params(("id" = String, Path)), responses((status = 200, description = "The operation.", body = Operation), Problem))]
pub(crate) async fn stop(
    State(app): State<App>,
    Path(id): Path<String>,
    _: NoQuery,
    _: NoBody,
) -> Result<Json<Operation>> {
    Ok(Json(app.engine.operations().stop(&id).await?.into()))
}
