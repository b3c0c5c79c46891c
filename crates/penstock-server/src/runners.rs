//! Routes that serve runners, list them, and end their deferred attempts.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use penstock::{Fault, Role, internal};
use penstock_flow::Standard;

use crate::App;
use crate::access::Caller;
use crate::extract::{Body, NoQuery, OptionalBody, Path};
use crate::problem::Result;
use crate::wire::{
    AttemptError, AttemptFailure, AttemptResult, Completion, Problem, Refusal, Runners, SyncReply, SyncRequest,
};

/// Lists the runners whose leases stand.
#[utoipa::path(get, path = "/v1/runners", operation_id = "list_runners", tag = "runners",
    responses((status = 200, description = "By pool and id.", body = Runners), Problem))]
pub(crate) async fn list(State(app): State<App>, _: NoQuery) -> Result<Json<Runners>> {
    Ok(Json(Runners { runners: app.engine.runners().list().await?.into_iter().map(Into::into).collect() }))
}

fn fault(error: AttemptError) -> std::result::Result<Fault, String> {
    let kind = error.kind.filter(|kind| !kind.trim().is_empty());
    let standard = kind.as_deref().map_or(Some(Standard::Runtime), |kind| Standard::named(kind.trim()));
    let mut fault = standard.map_or_else(|| Fault::new(kind.unwrap_or_default(), 500), |standard| standard.fault(""));
    fault.status = error.status.unwrap_or(fault.status);
    (fault.title, fault.detail, fault.traceback) = (error.title.or(fault.title.take()), error.detail, error.traceback);
    let pause = error.retry_after.map(|seconds| Duration::try_from_secs_f64(seconds.max(0.0))).transpose();
    fault.retry_after = pause.map_err(|_| "`retry_after` is too long")?;
    Ok(fault)
}

/// One that is wrong in itself fails its attempt, and leaves the rest of the request standing.
fn result(AttemptResult { token, output, error, deferred }: AttemptResult) -> (String, penstock::AttemptResult) {
    let result = match (output, error, deferred) {
        (Some(output), None, false) => Ok(penstock::AttemptResult::Output(Box::<str>::from(output).into())),
        (None, Some(error), false) => {
            let error = serde_json::from_str(error.get()).map_err(|problem| format!("its `error`: {problem}"));
            error.and_then(fault).map(penstock::AttemptResult::Error)
        }
        (None, None, true) => Ok(penstock::AttemptResult::Deferred),
        _ => Err("it must have just one of `output`, `error` and `deferred`".to_owned()),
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
    if caller.role == Role::Runner && !caller.pools.iter().any(|pool| pool.eq_ignore_ascii_case(sent.pool.trim())) {
        let detail = format!("this token may serve only these pools: {}", caller.pools.join(", "));
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    let mut request = penstock::SyncRequest::default();
    (request.pool, request.functions, request.slots, request.free) = (sent.pool, sent.functions, sent.slots, sent.free);
    (request.sequence, request.awaiting, request.held, request.cancelled) =
        (sent.sequence, sent.awaiting, sent.held, sent.cancelled);
    request.progress = sent.progress.into_iter().map(|it| (it.token, it.value.get().to_owned())).collect();
    request.results = sent.results.into_iter().map(result).collect();
    (request.at_once, request.is_leaving) = (sent.wait == Some(false), sent.leaving);
    let reply = app.engine.runners().sync(&id, request).await?;
    Ok(Json(SyncReply {
        attempts: reply.attempts.into_iter().map(Into::into).collect(),
        cancels: reply.cancels,
        refused: reply.refused.into_iter().map(|(token, reason)| Refusal { token, reason }).collect(),
        lease: reply.lease.as_secs_f64(),
        max_request: internal::settings(&app.engine).max.request,
    }))
}

/// Ends an attempt as if its function had returned. The attempt's token is all that this needs.
#[utoipa::path(post, path = "/v1/attempts/{token}/complete", operation_id = "complete_attempt", tag = "runners",
    security(()), params(("token" = String, Path)), request_body = Completion,
    responses((status = 204, description = "It has ended, now or by an earlier request."), Problem))]
pub(crate) async fn complete(
    State(app): State<App>,
    Path(token): Path<String>,
    _: NoQuery,
    OptionalBody(body): OptionalBody<Completion>,
) -> Result<StatusCode> {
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
    OptionalBody(body): OptionalBody<AttemptFailure>,
) -> Result<StatusCode> {
    app.engine.runners().fail(&token, fault(body.error).map_err(Problem::bad_request)?).await?;
    Ok(StatusCode::NO_CONTENT)
}
