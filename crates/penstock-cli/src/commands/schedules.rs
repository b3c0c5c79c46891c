//! `schedules`: lists them, pauses one, or asks for its runs.

use axum::http::{Method, StatusCode};
use penstock_server::wire::{Backfill, Backfilled, Instance, Schedule, Schedules, Trigger};

use super::start::{note_earlier, warn_if_stranded};
use crate::args;
use crate::client::{Client, flow_path};
use crate::failure::{Failure, Result};
use crate::terminal::{between, count, headed, note, say, say_json};

pub async fn schedules(client: &Client, command: Option<args::Schedules>, is_json: bool) -> Result<()> {
    let (flow, action) = match command.unwrap_or(args::Schedules::List) {
        args::Schedules::List => return list(client, is_json).await,
        args::Schedules::Pause { flow } => (flow, "pause"),
        args::Schedules::Resume { flow } => (flow, "resume"),
        args::Schedules::Trigger { flow, priority, key } => {
            return trigger(client, &flow, Trigger { priority, key }, is_json).await;
        }
        args::Schedules::Backfill { flow, from, to, priority, key } => {
            return backfill(client, &flow, Backfill { from, to, priority, key }, is_json).await;
        }
    };
    let (_, schedule): (_, Schedule) = client.call(Method::POST, &path(&flow, action)?, Vec::new()).await?;
    if is_json { say_json(&schedule) } else { show(&[schedule]) }
}

fn path(flow: &str, action: &str) -> Result<String> {
    if !flow.contains('/') {
        return Err(Failure::usage(format!("a flow is named `namespace/name`, and `{flow}` has no namespace")));
    }
    // Pausing holds for every version, but a run would be of another version than the one that was asked for.
    let (name, version) = flow.split_once('@').unzip();
    if version.is_some() && matches!(action, "trigger" | "backfill") {
        return Err(Failure::usage(format!(
            "a schedule runs its flow's promoted version, so name `{flow}` without one"
        )));
    }
    Ok(format!("/v1/schedules/{}/{action}", flow_path(name.unwrap_or(flow))))
}

async fn trigger(client: &Client, flow: &str, request: Trigger, is_json: bool) -> Result<()> {
    let (reply, instance): (_, Instance) = client.send(Method::POST, &path(flow, "trigger")?, &request).await?;
    match reply {
        StatusCode::OK => note_earlier(&instance, request.key.as_deref()),
        _ => warn_if_stranded(client, flow).await,
    }
    if is_json { say_json(&instance) } else { say(&instance.id) }
}

async fn backfill(client: &Client, flow: &str, request: Backfill, is_json: bool) -> Result<()> {
    let (_, done): (_, Backfilled) = client.send(Method::POST, &path(flow, "backfill")?, &request).await?;
    note(format_args!("started {} of the {} in that range", done.started, count(done.runs.len(), "run")));
    if done.started > 0 {
        warn_if_stranded(client, flow).await;
    }
    if is_json {
        return say_json(&done);
    }
    let rows = done.runs.into_iter().map(|it| [it.scheduled_at, it.id, if it.new { "yes" } else { "no" }.to_owned()]);
    headed(["SCHEDULED AT", "INSTANCE", "NEW"], rows)
}

async fn list(client: &Client, is_json: bool) -> Result<()> {
    let all: Schedules = client.get("/v1/schedules").await?;
    if all.schedules.is_empty() && !is_json {
        note("No deployed flow has a `schedule`.");
        return Ok(());
    }
    if is_json { say_json(&all) } else { show(&all.schedules) }
}

fn next(schedule: &Schedule) -> String {
    match schedule.next_at.as_deref().and_then(|time| time.parse::<jiff::Timestamp>().ok()) {
        _ if schedule.paused => "paused".to_owned(),
        Some(time) if time <= jiff::Timestamp::now() => format!("{time:.0} (due)"),
        Some(time) => format!("{time:.0} (in {})", between(None, schedule.next_at.as_deref())),
        None => "-".to_owned(),
    }
}

fn show(schedules: &[Schedule]) -> Result<()> {
    let row = |it: &Schedule| {
        let last = it.last_at.as_deref().map(|time| format!("{} ago", between(Some(time), None))).unwrap_or_default();
        let (flow, instance) = (format!("{}@{}", it.flow, it.version), it.last_instance.clone().unwrap_or_default());
        [flow, it.trigger.clone(), next(it), it.skipped.to_string(), last, instance]
    };
    headed(["FLOW", "TRIGGER", "NEXT", "SKIPPED", "LAST", "INSTANCE"], schedules.iter().map(row))
}
