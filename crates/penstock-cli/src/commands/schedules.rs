//! `schedules`: lists them, or pauses one.

use axum::http::Method;
use penstock_server::wire::{Schedule, Schedules};

use crate::args;
use crate::client::{Client, flow_path};
use crate::failure::{Failure, Result};
use crate::terminal::{between, headed, note, say_json};

pub async fn schedules(client: &Client, command: Option<args::Schedules>, is_json: bool) -> Result<()> {
    let (flow, action) = match command.unwrap_or(args::Schedules::List) {
        args::Schedules::List => return list(client, is_json).await,
        args::Schedules::Pause { flow } => (flow, "pause"),
        args::Schedules::Resume { flow } => (flow, "resume"),
    };
    if !flow.contains('/') {
        return Err(Failure::usage(format!("a flow is named `namespace/name`, and `{flow}` has no namespace")));
    }
    let path = format!("/v1/schedules/{}/{action}", flow_path(flow.split('@').next().unwrap_or_default()));
    let (_, schedule): (_, Schedule) = client.call(Method::POST, &path, Vec::new()).await?;
    if is_json { say_json(&schedule) } else { show(&[schedule]) }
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
