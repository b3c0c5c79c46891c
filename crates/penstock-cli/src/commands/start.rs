//! `start`.

use axum::http::{Method, StatusCode};
use penstock::Status;
use penstock_server::wire::{self, Flow, Hosts, Instance, Mode};

use super::bulk;
use super::events::Outgoing;
use super::outcome::{self, FOREVER};
use crate::args::Start;
use crate::client::{Client, Use, flow_path};
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::files;
use crate::terminal::{note, say, say_json};

pub async fn start(config: &Config, start: Start, is_json: bool) -> Result<()> {
    // With no server, the only host that can run these is this process, which must then stay to the end.
    let runs_here = (start.quick || start.foreground) && config.server()?.is_none();
    let wants_output = start.wait || start.foreground;
    let event = start.event.map(|kind| Outgoing::new(kind, start.event_id, start.data.as_deref())).transpose()?;
    let now = penstock_flow::Timestamp::from(std::time::SystemTime::now());
    let request = wire::Start {
        flow: Some(start.flow),
        input: files::input("input", start.input.as_deref())?,
        key: start.key,
        priority: start.priority,
        fairness_key: start.fairness_key,
        fairness_weight: start.fairness_weight,
        start_at: start.at.or(start.delay.map(|delay| (now + delay).to_string())),
        event: event.as_ref().map(serde_json::value::to_raw_value).transpose().map_err(Failure::failed)?,
        mode: start.foreground.then_some(Mode::Foreground),
        quick: start.quick.then_some(true),
        wait: (start.quick && (wants_output || runs_here)).then(|| FOREVER.to_owned()),
        definition: None,
        traceparent: traceparent(),
        tracestate: tracestate(),
    };
    let inputs = start.inputs.as_deref().map(bulk::Inputs::check).transpose()?;
    let purpose = if runs_here { Use::Start } else { Use::Look };
    match inputs {
        Some(inputs) => {
            super::with(config, purpose, async |client| {
                bulk::start(client, inputs, &request, wants_output, is_json).await
            })
            .await
        }
        None => {
            super::with_signals(config, purpose, super::note_instance_stays, async |client| {
                start_one(client, &request, wants_output, is_json).await
            })
            .await
        }
    }
}

/// From the variable by which OpenTelemetry passes a trace to a process.
pub fn traceparent() -> Option<String> {
    std::env::var("TRACEPARENT").ok().filter(|text| penstock::net::is_traceparent(text))
}

pub fn tracestate() -> Option<String> {
    traceparent().and(std::env::var("TRACESTATE").ok())
}

async fn start_one(client: &Client, request: &wire::Start, wants_output: bool, is_json: bool) -> Result<()> {
    let (reply, mut instance): (_, Instance) = client.send(Method::POST, "/v1/instances", request).await?;
    if reply == StatusCode::OK && request.event.is_some() {
        note(format_args!("Nothing new was started: the event is for instance {}.", instance.id));
    } else if reply == StatusCode::OK {
        note_earlier(&instance, request.key.as_deref());
    }
    if instance.status == Status::Pending && request.quick.is_none() {
        warn_if_stranded(client, &format!("{}@{}", instance.flow, instance.version)).await;
    }
    if wants_output && !instance.status.has_ended() {
        let lost = |failure: Failure| failure.within(format_args!("instance {} was started, but", instance.id));
        instance = outcome::settled(client, &instance.id).await.map_err(lost)?;
    }
    if wants_output || request.wait.is_some() {
        outcome::output(&instance)?;
    }
    match (is_json, wants_output) {
        (_, true) => say(outcome::output(&instance)?),
        (true, false) => say_json(&instance),
        (false, false) => say(&instance.id),
    }
}

/// For a start that made no instance.
pub fn note_earlier(Instance { id, status, key, .. }: &Instance, given_key: Option<&str>) {
    if given_key.is_some() && key.as_deref() == given_key {
        note(format_args!("Nothing new was started: the key already names instance {id}, which is {status}."));
    } else {
        note(format_args!(
            "Nothing new was started: by the flow's `singleton` or `debounce`, instance {id} stands for this start. It is {status}."
        ));
    }
}

/// The start stands whatever this finds, so a failure to look is not reported.
pub async fn warn_if_stranded(client: &Client, reference: &str) {
    let Ok(Hosts { mut hosts, .. }) = client.get("/v1/hosts").await else { return };
    let Ok(flow) = client.get::<Flow>(&format!("/v1/flows/{}", flow_path(reference))).await else { return };
    hosts.retain(|host| host.background_workers > 0);
    if hosts.is_empty() {
        note("warning: no host has workers, so nothing will run until one does; start one with `penstock serve`");
    } else if !hosts.iter().any(|host| flow.needs.iter().all(|need| host.offers.contains(need))) {
        note(format_args!("warning: no host with workers offers all that the flow needs: {}", flow.needs.join(", ")));
    }
}
