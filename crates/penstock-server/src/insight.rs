//! Routes that tell why an instance is not moving, how the queue has fared, and what to change.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use penstock::insight::{LONGEST_WINDOW, SpanKind, task_name};
use penstock_flow::time::parse_duration;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::explanation::explain;
use crate::extract::{Id, NoQuery, Query};
use crate::problem::Result;
use crate::wire::{
    Activity, Advice, Explanation, Point, Problem, Reading, Readings, Report, Span, Timeline, TimelineStep, Workers,
    time,
};

const DEFAULT_WINDOW: Duration = Duration::from_secs(15 * 60);

/// Says why an instance is not moving.
#[utoipa::path(get, path = "/v1/instances/{id}/explanation", operation_id = "explain_instance", tag = "instances",
    params(("id" = String, Path)),
    responses((status = 200, description = "As of its last checkpoint.", body = Explanation), Problem))]
pub(crate) async fn explanation(State(app): State<App>, Id(id): Id, _: NoQuery) -> Result<Json<Explanation>> {
    Ok(Json(explain(&app.engine.insight().situation(id).await?)))
}

/// Lists when an instance was queued, running, waiting, preempted and suspended.
#[utoipa::path(get, path = "/v1/instances/{id}/timeline", operation_id = "get_timeline", tag = "instances",
    params(("id" = String, Path)), responses((status = 200, description = "The spans.", body = Timeline), Problem))]
pub(crate) async fn timeline(State(app): State<App>, Id(id): Id, _: NoQuery) -> Result<Json<Timeline>> {
    let (spans, is_whole) = app.engine.insight().timeline(id).await?;
    let span = |it: penstock::insight::Span| {
        let kind = match it.kind {
            SpanKind::Queued => "queued",
            SpanKind::Running => "running",
            SpanKind::Waiting => "waiting",
            SpanKind::Preempted => "preempted",
            SpanKind::Suspended => "suspended",
        };
        Span { kind: kind.to_owned(), from: time(it.from.into()), to: it.to.map(|to| time(to.into())) }
    };
    let (steps, has_all_steps) = app.engine.insight().steps(id).await?;
    let step = |it: penstock::HistoryEntry| TimelineStep {
        name: task_name(&it.task),
        kind: it.kind,
        status: it.status.to_owned(),
        from: time(it.started_at),
        to: time(it.finished_at),
    };
    let (spans, steps) = (spans.into_iter().map(span).collect(), steps.into_iter().map(step).collect());
    Ok(Json(Timeline { spans, steps, truncated: !(is_whole && has_all_steps) }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Window {
    /// How far back, from `2s` to `24h`. The default is `15m`.
    window: Option<String>,
}

fn point(point: penstock::insight::Point) -> Point {
    let [high, medium, low] = point.levels.map(|it| Reading {
        queued: it.queued,
        running: it.running,
        oldest_wait_seconds: it.oldest_wait.as_millis() as f64 / 1000.0,
        started: it.done.started,
        completed: it.done.completed,
        faulted: it.done.faulted,
        preemptions: it.done.preemptions,
    });
    Point { at: time(point.at.into()), levels: Readings { high, medium, low } }
}

/// Shows each level's depth, wait and throughput over time, from this host's memory.
#[utoipa::path(get, path = "/v1/activity", operation_id = "get_activity", tag = "status", params(Window),
    responses((status = 200, description = "Up to 300 points.", body = Activity), Problem))]
pub(crate) async fn activity(State(app): State<App>, Query(query): Query<Window>) -> Result<Json<Activity>> {
    let window = query.window.filter(|text| !text.is_empty()).map_or(Ok(DEFAULT_WINDOW), |text| parse_duration(&text));
    let window = window.map_err(|problem| Problem::bad_request(format!("window: {problem}")))?;
    if !(Duration::from_secs(2)..=LONGEST_WINDOW).contains(&window) {
        return Err(Problem::bad_request("window: it must be from 2s to 24h"));
    }
    let view = app.views.current();
    let monitor = view.monitor().await;
    let ((step, points), usage) = (monitor.points(window), monitor.usage());
    Ok(Json(Activity {
        step_seconds: step.as_secs(),
        points: points.into_iter().map(point).collect(),
        latest: monitor.latest().map(|sample| point(sample.point)),
        workers: Workers {
            total: usage.workers,
            busy: usage.busy,
            background: usage.background_workers,
            background_busy: usage.background_busy,
        },
    }))
}

/// Says what this host's settings, the deployed flows and the recent load call for.
#[utoipa::path(get, path = "/v1/advice", operation_id = "get_advice", tag = "status",
    responses((status = 200, description = "At most a minute old.", body = Report), Problem))]
pub(crate) async fn advice(State(app): State<App>, _: NoQuery) -> Result<Json<Report>> {
    let report = app.views.current().adviser.report(&app.engine).await?;
    let piece = |penstock::advice::Advice { code, title, evidence, remedy, flow }| Advice {
        code: code.to_string(),
        title,
        evidence,
        remedy,
        flow,
    };
    let silenced = report.silenced.iter().map(ToString::to_string).collect();
    Ok(Json(Report { advice: report.advice.into_iter().map(piece).collect(), silenced }))
}
