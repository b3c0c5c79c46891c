//! Routes that serve runners, list them, and end their deferred attempts.

use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use penstock::{Fault, Role};
use penstock_flow::Standard;
use serde::de::DeserializeOwned;

use crate::App;
use crate::access::Caller;
use crate::extract::{Body, NoQuery, OptionalBody, Path};
use crate::problem::Result;
use crate::wire::{
    AttemptFailure, AttemptResult, Completion, Problem, Refusal, Registration, Runners, SyncReply, SyncRequest,
};

/// A runner may offer no more functions than this.
const MAX_FLOWS: usize = 1000;

/// Lists the runners whose leases stand.
#[utoipa::path(get, path = "/v1/runners", operation_id = "list_runners", tag = "runners",
    responses((status = 200, description = "By pool and id.", body = Runners), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Runners>> {
    Ok(Json(Runners { runners: app.engine.runners().list().await?.into_iter().map(Into::into).collect() }))
}

/// Gives the pools that the caller is confined to, if it is.
fn check_pool<'a>(caller: &'a Caller, pool: &str) -> Result<Option<&'a [String]>> {
    if caller.role == Role::Runner && !caller.pools.iter().any(|own| own.eq_ignore_ascii_case(pool.trim())) {
        let detail = format!("this token may serve only these pools: {}", caller.pools.join(", "));
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    Ok((caller.role == Role::Runner).then_some(&caller.pools))
}

/// Registers a runner's flows as code. Repeating it does nothing.
#[utoipa::path(post, path = "/v1/runners/{id}/flows", operation_id = "register_flows", tag = "runners",
    params(("id" = String, Path)), request_body = Registration,
    responses((status = 204, description = "They are deployed."), Problem))]
pub(crate) async fn register(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    _: NoQuery,
    Body(Registration { pool, flows }): Body<Registration>,
) -> Result<StatusCode> {
    let own_pools = check_pool(&caller, &pool)?;
    if flows.len() > MAX_FLOWS {
        return Err(Problem::bad_request(format!("a runner may register up to {MAX_FLOWS} flows")));
    }
    for flow in flows {
        app.engine.runners().register(&pool, flow, own_pools).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// One that is wrong in itself fails its attempt, and leaves the rest of the request standing.
fn result(AttemptResult { token, output, error, deferred, pause }: AttemptResult) -> (String, penstock::AttemptResult) {
    let result = match (output, error, deferred, pause) {
        (Some(output), None, false, None) => Ok(penstock::AttemptResult::Output(Box::<str>::from(output).into())),
        (None, Some(error), false, None) => Fault::reported(error.get()).map(penstock::AttemptResult::Error),
        (None, None, true, None) => Ok(penstock::AttemptResult::Deferred),
        (None, None, false, Some(pause)) => Ok(penstock::AttemptResult::Paused { seen: pause.seen }),
        _ => Err("it must have just one of `output`, `error`, `deferred` and `pause`".to_owned()),
    };
    let malformed = |problem| Standard::Runtime.fault(format!("the runner sent a malformed result: {problem}"));
    (token, result.unwrap_or_else(|problem| penstock::AttemptResult::Error(malformed(problem))))
}

/// One exchange with a runner. It is held while there is nothing to say.
#[utoipa::path(post, path = "/v1/runners/{id}/sync", operation_id = "sync_runner", tag = "runners",
    params(("id" = String, Path)), request_body = SyncRequest,
    responses((status = 200, description = "What the runner is to start and to stop.", body = SyncReply), Problem))]
pub(crate) async fn sync(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    _: NoQuery,
    Body(sent): Body<SyncRequest>,
) -> Result<Json<SyncReply>> {
    check_pool(&caller, &sent.pool)?;
    let mut request = penstock::SyncRequest::default();
    (request.pool, request.functions, request.slots, request.free) = (sent.pool, sent.functions, sent.slots, sent.free);
    (request.sequence, request.awaiting, request.held, request.cancelled) =
        (sent.sequence, sent.awaiting, sent.held, sent.cancelled);
    request.progress = sent.progress.into_iter().map(|it| (it.token, it.value.get().to_owned())).collect();
    request.results = sent.results.into_iter().map(result).collect();
    request.flows = sent.flows.into_iter().map(Into::into).collect();
    (request.at_once, request.is_leaving) = (sent.wait == Some(false), sent.leaving);
    let reply = app.engine.runners().sync(&id, request).await?;
    Ok(Json(SyncReply {
        attempts: reply.attempts.into_iter().map(Into::into).collect(),
        cancels: reply.cancels,
        refused: reply.refused.into_iter().map(|(token, reason)| Refusal { token, reason }).collect(),
        flows: reply.flows.into_iter().map(Into::into).collect(),
        lease: reply.lease.as_secs_f64(),
        max_request: app.engine.settings().max.request,
    }))
}

/// Anyone can send such a request, so its body is read only if its attempt's token is known.
async fn body_for<T: DeserializeOwned + Default>(app: &App, token: &str, request: Request) -> Result<T> {
    app.engine.runners().check_token(token).await?;
    Ok(OptionalBody::from_request(request, app).await?.0)
}

/// Ends an attempt as if its function had returned. The attempt's token is all that this needs.
#[utoipa::path(post, path = "/v1/attempts/{token}/complete", operation_id = "complete_attempt", tag = "runners",
    security(()), params(("token" = String, Path)), request_body = Completion,
    responses((status = 204, description = "It has ended, now or by an earlier request."), Problem))]
pub(crate) async fn complete(
    State(app): State<App>,
    Path(token): Path<String>,
    _: NoQuery,
    request: Request,
) -> Result<StatusCode> {
    let body: Completion = body_for(&app, &token, request).await?;
    app.engine.runners().complete(&token, body.output).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ends an attempt as if its function had failed. The attempt's token is all that this needs.
#[utoipa::path(post, path = "/v1/attempts/{token}/fail", operation_id = "fail_attempt", tag = "runners",
    security(()), params(("token" = String, Path)), request_body = AttemptFailure,
    responses((status = 204, description = "It has ended, now or by an earlier request."), Problem))]
pub(crate) async fn fail(
    State(app): State<App>,
    Path(token): Path<String>,
    _: NoQuery,
    request: Request,
) -> Result<StatusCode> {
    let body: AttemptFailure = body_for(&app, &token, request).await?;
    let fault = serde_json::to_string(&body.error).map_err(|it| it.to_string()).and_then(|json| Fault::reported(&json));
    app.engine.runners().fail(&token, fault.map_err(Problem::bad_request)?).await?;
    Ok(StatusCode::NO_CONTENT)
}
