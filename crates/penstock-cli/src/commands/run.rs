//! `run`: one flow's file, to its end.

use axum::http::{Method, StatusCode};
use penstock::Status;
use penstock_server::wire::{self, Instance, Instances, Runners};

use super::check::{self, Checked};
use super::outcome::{self, FOREVER};
use super::progress::Progress;
use crate::args::{Filter, Run};
use crate::client::{Client, Use, with_query};
use crate::config::Config;
use crate::failure::Result;
use crate::files;
use crate::terminal::{is_watched, note, plain, say};

/// Begins the key of a run that was given none, so that it too can be continued.
const MADE_KEY: &str = "run-";
/// How many of a flow's latest instances are searched for interrupted runs.
const RECENT: usize = 10;

pub async fn run(config: &Config, run: Run) -> Result<()> {
    let checked = check::load(config, &run.file, &[])?;
    let input = files::input("input", run.input.as_deref())?;
    let made_key = || format!("{MADE_KEY}{}", hex::encode(&uuid::Uuid::now_v7().as_bytes()[10..]));
    let request = wire::Start {
        definition: Some(checked.source.clone()),
        input,
        key: (!run.quick).then(|| run.key.clone().unwrap_or_else(made_key)),
        quick: run.quick.then_some(true),
        wait: run.quick.then(|| FOREVER.to_owned()),
        traceparent: super::start::traceparent(),
        tracestate: super::start::tracestate(),
        ..wire::Start::default()
    };
    let purpose = if run.quick { Use::RunQuick } else { Use::Run };
    let on_signal = |client: &Client| note_interruption(client, &run, request.key.as_deref());
    super::with_signals(config, purpose, on_signal, async |client| follow(client, &run, &checked, &request).await).await
}

async fn follow(client: &Client, run: &Run, checked: &Checked, request: &wire::Start) -> Result<()> {
    let (status, mut instance): (_, Instance) = client.send(Method::POST, "/v1/instances", request).await?;
    if status == StatusCode::OK {
        note_known(client, &instance, checked).await?;
    } else if run.key.is_none() && !run.quick {
        note_interrupted_runs(client, &instance).await?;
    }
    if !run.quick && !instance.status.has_ended() {
        note_missing_runners(client, checked).await?;
        instance = if is_watched() {
            note(plain(&format!("{}@{}, key {}", instance.flow, instance.version, instance.key.unwrap_or_default())));
            watch(client, &instance.id).await?
        } else {
            outcome::settled(client, &instance.id).await?
        };
    }
    say(outcome::output(&instance)?)
}

async fn watch(client: &Client, id: &str) -> Result<Instance> {
    let mut progress = Progress::new(client, id)?;
    let instance = tokio::select! {
        instance = outcome::settled(client, id) => instance?,
        () = progress.follow() => outcome::settled(client, id).await?,
    };
    // An instance that is deleted on completion has no history by now.
    _ = progress.show_history().await;
    Ok(instance)
}

async fn note_missing_runners(client: &Client, checked: &Checked) -> Result<()> {
    if checked.flow.pooled_calls.is_empty() {
        return Ok(());
    }
    let Runners { runners } = client.get("/v1/runners").await?;
    for (pool, function) in &checked.flow.pooled_calls {
        if !runners.iter().any(|it| it.pool == **pool && it.functions.iter().any(|offered| *offered == **function)) {
            let how = if client.is_local() { ", which connects to a `penstock serve` on this store" } else { "" };
            note(plain(&format!("No runner of the pool {pool} has `{function}`. A call of it waits for one{how}.")));
        }
    }
    Ok(())
}

async fn note_known(client: &Client, instance: &Instance, checked: &Checked) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Caller {
        #[serde(default)]
        namespaces: Vec<String>,
    }
    let Caller { namespaces } = client.get("/v1/caller").await?;
    let (id, digest) = (&instance.id, checked.flow.digest_if_confined_to(&namespaces));
    match instance.status {
        Status::Faulted => note(format_args!("This key's run has faulted. After `penstock retry {id}` it can go on.")),
        status if status.has_ended() => note(format_args!("This key's run is already {status}, and is not run again.")),
        _ => note(format_args!("Continuing instance {id}.")),
    }
    if instance.digest != hex::encode(digest) {
        note(format_args!(
            "warning: {} has changed since this run began; the run keeps the flow as it was",
            checked.file
        ));
    }
    Ok(())
}

async fn note_interrupted_runs(client: &Client, new: &Instance) -> Result<()> {
    let filter = Filter { flow: Some(new.flow.clone()), ..Filter::default() };
    let recent: Instances = client.get(&(with_query("/v1/instances", RECENT, []) + &filter.to_query()?)).await?;
    let is_left = |it: &&Instance| it.host.is_none() && matches!(it.status, Status::Pending | Status::Waiting);
    let keys = recent.instances.iter().filter(is_left).filter(|it| it.id != new.id).filter_map(|it| it.key.as_ref());
    for key in keys.filter(|key| client.is_local() && key.starts_with(MADE_KEY)) {
        note(plain(&format!("This is a new run. An earlier one was interrupted, and `--key {key}` continues it.")));
    }
    Ok(())
}

fn note_interruption(client: &Client, run: &Run, key: Option<&str>) {
    let Some(key) = key else { return note("\nInterrupted. A quick run stores nothing, so it cannot be continued.") };
    let mut words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    if run.key.is_none() {
        let before_file = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(before_file..before_file, ["--key".to_owned(), key.to_owned()]);
    }
    let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    let what = if client.is_local() { "To continue this run" } else { "The run goes on at the server. To follow it" };
    let stdin = if run.input.as_deref() == Some("-") { ", with the same input on stdin" } else { "" };
    note(format_args!("\nInterrupted. {what}{stdin}:\n  {command}"));
}
