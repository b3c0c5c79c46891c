//! Routes that start instances.

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::future::join_all;
use penstock::Engine;
use penstock::Role;
use penstock::net::is_traceparent;
use serde_json::value::RawValue;

use crate::access::{Caller, require};
use crate::extract::{self, Body, NoQuery};
use crate::instances::await_end;
use crate::problem::Result;
use crate::wire::{Batch, Instance, Mode, Problem, Start, Started};
use crate::{App, MAX_BATCH, times};

struct Prepared {
    start: penstock::Start,
    wait: Option<Duration>,
}

/// Finds whatever can be known to be wrong before anything is started.
async fn prepare(engine: &Engine, role: Role, headers: &HeaderMap, request: Start) -> Result<Prepared> {
    let wait = extract::wait(request.wait.as_deref())?;
    let input = request.input.map_or_else(|| RawValue::from_string("{}".to_owned()), Ok).unwrap_or_default();
    let mut start = match (&request.flow, &request.definition) {
        (Some(flow), None) => engine.start(flow, input),
        (None, Some(source)) => {
            require(role, Role::Deploy)?;
            engine.start_source(source, input).await?
        }
        _ => return Err(Problem::bad_request("a start needs either `flow` or `definition`")),
    };
    if let Some(key) = request.key {
        start = start.key(key);
    }
    if let Some(priority) = request.priority {
        start = start.priority(priority);
    }
    if let Some(key) = request.fairness_key {
        start = start.fairness_key(key);
    }
    if let Some(weight) = request.fairness_weight {
        start = start.fairness_weight(weight);
    }
    if let Some(time) = request.start_at {
        start = start.at(times::exact("start_at", &time)?);
    }
    if let Some(event) = request.event {
        start = start.event(penstock::Event::from_json(event));
    }
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match (request.traceparent.as_deref(), header("traceparent")) {
        (Some(given), _) if !is_traceparent(given) => {
            return Err(Problem::bad_request(
                "traceparent: write it as 00-TRACE-SPAN-FLAGS, of 32, 16 and 2 hex digits",
            ));
        }
        (Some(given), _) => start = start.trace(given, request.tracestate.as_deref()),
        (None, _) if request.tracestate.is_some() => {
            return Err(Problem::bad_request("`tracestate` needs `traceparent`"));
        }
        // The standard has a header that is not valid ignored.
        (None, Some(given)) => {
            let states =
                Vec::from_iter(headers.get_all("tracestate").iter().filter_map(|it| it.to_str().ok())).join(",");
            start = start.trace(given, Some(states.as_str()).filter(|it| !it.is_empty()));
        }
        (None, None) => {}
    }
    if request.mode == Some(Mode::Foreground) {
        start = start.foreground();
    }
    if request.quick == Some(true) {
        start = start.quick();
    }
    Ok(Prepared { start: start.checked().await?, wait })
}

/// Also tells whether the instance is new.
pub(crate) async fn make(start: penstock::Start, wait: Option<Duration>) -> Result<(Instance, bool)> {
    let mut handle = start.await?;
    let instance = match (wait, handle.as_accepted()) {
        (Some(wait), _) => await_end(&mut handle, wait).await?,
        (None, Some(accepted)) => accepted,
        (None, None) => handle.instance().await?,
    };
    Ok((instance.into(), handle.is_new()))
}

pub(crate) fn status(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::OK }
}

/// Starts an instance. Unless it is quick, it is on disk before the reply.
#[utoipa::path(post, path = "/v1/instances", operation_id = "start_instance", tag = "instances", request_body = Start,
    responses(
        (status = 201, description = "The new instance.", body = Instance),
        (status = 200, description = "The earlier instance that stands for this start: by its key, or by the flow's `singleton` or `debounce`.", body = Instance),
        (status = 429, description = "No worker is free for a foreground run, or no room for a quick one.",
            body = Problem, content_type = "application/problem+json"),
        Problem))]
pub(crate) async fn start(
    State(app): State<App>,
    Extension(Caller { role, .. }): Extension<Caller>,
    _: NoQuery,
    headers: HeaderMap,
    Body(request): Body<Start>,
) -> Result<impl IntoResponse> {
    let Prepared { start, wait } = prepare(&app.engine, role, &headers, request).await?;
    let (instance, is_new) = make(start, wait).await?;
    Ok((status(is_new), [(header::LOCATION, format!("/v1/instances/{}", instance.id))], Json(instance)))
}

/// Starts up to 1,000 instances.
///
/// If one start is malformed or names an unknown flow, none is made. If one is refused later, for its key say,
/// the others stand, and the problem lists them under `started`.
#[utoipa::path(post, path = "/v1/instances/batch", operation_id = "start_instances", tag = "instances",
    request_body = Batch,
    responses(
        (status = 201, description = "The instances.", body = Started),
        (status = 200, description = "The instances, none of which is new.", body = Started),
        Problem))]
pub(crate) async fn batch(
    State(app): State<App>,
    Extension(Caller { role, .. }): Extension<Caller>,
    _: NoQuery,
    headers: HeaderMap,
    Body(Batch { starts }): Body<Batch>,
) -> Result<(StatusCode, Json<Started>)> {
    if starts.len() > MAX_BATCH {
        let detail = format!("a batch holds up to {MAX_BATCH} starts, and this has {}; none was made", starts.len());
        return Err(Problem::bad_request(detail));
    }
    let at = |index: usize, mut problem: Problem, started: Vec<Option<String>>| {
        let others = if started.is_empty() { "none was made" } else { "`started` lists those that were made" };
        problem.detail = format!("starts[{index}]: {}; {others}", problem.detail);
        (problem.more.index, problem.more.started) = (Some(index), started);
        problem
    };
    let mut prepared = Vec::with_capacity(starts.len());
    for (index, request) in starts.into_iter().enumerate() {
        prepared.push(
            prepare(&app.engine, role, &headers, request).await.map_err(|problem| at(index, problem, Vec::new()))?,
        );
        // A thousand at once would keep urgent requests off this thread.
        tokio::task::consume_budget().await;
    }
    let mut made = join_all(prepared.into_iter().map(|it| make(it.start, it.wait))).await;
    if let Some(index) = made.iter().position(Result::is_err) {
        let started = made.iter().map(|made| made.as_ref().ok().map(|(instance, _)| instance.id.clone())).collect();
        made.swap_remove(index).map_err(|problem| at(index, problem, started))?;
    }
    let (instances, are_new): (Vec<_>, Vec<bool>) = made.into_iter().flatten().unzip();
    let known = Vec::from_iter((0..are_new.len()).filter(|index| !are_new[*index]));
    Ok((status(are_new.contains(&true)), Json(Started { instances, known })))
}
