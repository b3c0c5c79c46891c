//! `send` and `events`.

use axum::http::Method;
use penstock::Status;
use penstock_server::wire::{Accepted, Delivery, Event, Events, Instance};
use serde::Serialize;
use serde_json::value::RawValue;

use super::inspect::waits;
use super::outcome::{self, FOREVER};
use crate::args;
use crate::client::{Client, Use, instance_path, with_query};
use crate::config::Config;
use crate::failure::Result;
use crate::files;
use crate::terminal::{between, headed, note, plain, say, say_json};

/// How many instances a row names.
const MOST_NAMED: usize = 2;

pub const DEFAULT_SOURCE: &str = "/penstock";

#[derive(Serialize)]
pub struct Outgoing {
    specversion: &'static str,
    id: String,
    source: String,
    #[serde(rename = "type")]
    kind: String,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
}

impl Outgoing {
    /// `data` is as it is given on the command line.
    pub fn new(kind: String, id: Option<String>, data: Option<&str>) -> Result<Self> {
        Ok(Self {
            specversion: "1.0",
            id: id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string()),
            source: DEFAULT_SOURCE.to_owned(),
            kind,
            time: format!("{:.6}", jiff::Timestamp::now()),
            subject: None,
            data: files::input("data", data)?,
        })
    }
}

pub async fn send(config: &Config, send: args::Send, is_json: bool) -> Result<()> {
    let event = Outgoing {
        source: send.source,
        subject: send.subject,
        ..Outgoing::new(send.kind, send.id, send.data.as_deref())?
    };
    let path = format!("{}/events", send.to.as_deref().map_or(Ok("/v1".to_owned()), instance_path)?);
    if send.wait {
        return super::with_signals(config, Use::Start, super::note_instance_stays, async |client| {
            let waiting = format!("{path}?wait={FOREVER}");
            let (_, instance) = tokio::select! {
                reply = client.send(Method::POST, &waiting, &event) => reply?,
                never = explain_delay(client, path.trim_end_matches("/events")) => match never {},
            };
            report(&instance, is_json)
        })
        .await;
    }
    super::with(config, Use::Look, async |client| {
        let (_, accepted): (_, Accepted) = client.send(Method::POST, &path, &event).await?;
        if accepted.events.iter().any(|event| event.duplicate) {
            note("warning: an event with this source and id has been here before, so this one was dropped");
        } else if send.to.is_none() && is_unheard(client, &event).await {
            note("No instance listens for it now. One that already exists can still take it by `correlate.expect`.");
        }
        if is_json { say_json(&accepted.events.first()) } else { say(plain(&event.id)) }
    })
    .await
}

async fn explain_delay(client: &Client, instance: &str) -> std::convert::Infallible {
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    if let Ok(Instance { status: Status::Pending, flow, version, .. }) = client.get(instance).await {
        note("The event is stored, and the instance is queued: this host may not run it, or has no worker free.");
        super::start::warn_if_stranded(client, &format!("{flow}@{version}")).await;
    }
    std::future::pending().await
}

/// The event stands whatever this finds, so a failure to look is not reported.
async fn is_unheard(client: &Client, event: &Outgoing) -> bool {
    let path = with_query("/v1/events", 1, [("source", Some(&*event.source)), ("id", Some(&*event.id))]);
    client
        .get::<Events>(&path)
        .await
        .is_ok_and(|page| page.events.iter().any(|it| it.matched.is_empty() && it.starting.is_empty()))
}

fn report(instance: &Instance, is_json: bool) -> Result<()> {
    if matches!(instance.status, Status::Suspended | Status::Faulted) {
        note(format_args!("The event is stored, and the instance is {}.", instance.status));
    }
    let output =
        (instance.status.has_ended() || instance.status == Status::Suspended).then(|| outcome::output(instance));
    match output.transpose()? {
        _ if is_json => say_json(instance),
        Some(output) => say(output),
        None => say(plain(&format!("{} {} at {}", instance.id, instance.status, waits(instance).unwrap_or_default()))),
    }
}

fn matched(event: &Event) -> String {
    let name = |it: &Delivery| {
        let fate = match it {
            Delivery { started: true, .. } => Some("started"),
            Delivery { dropped: true, .. } => Some("ended without taking it"),
            Delivery { consumed: false, .. } => Some("not taken yet"),
            _ => None,
        };
        match Vec::from_iter(fate.into_iter().chain(it.deleted.then_some("deleted since"))).join(", ") {
            remarks if remarks.is_empty() => it.instance.clone(),
            remarks => format!("{} ({remarks})", it.instance),
        }
    };
    let starting = event.starting.iter().map(|flow| format!("{flow} (to be started)"));
    let named: Vec<_> = starting.chain(event.matched.iter().take(MOST_NAMED).map(name)).collect();
    match (event.matched.len().saturating_sub(MOST_NAMED), event.more_matched) {
        _ if named.is_empty() => "nothing".to_owned(),
        (0, _) => named.join(", "),
        (others, is_cut) => format!("{} and {}{others} more", named.join(", "), if is_cut { "over " } else { "" }),
    }
}

pub async fn list(client: &Client, list: args::Events, is_json: bool) -> Result<()> {
    let parameters = [("type", &list.kind), ("source", &list.source), ("id", &list.id), ("cursor", &list.cursor)];
    let page: Events =
        client.get(&with_query("/v1/events", list.limit, parameters.map(|it| (it.0, it.1.as_deref())))).await?;
    if is_json {
        return say_json(&page);
    }
    let row = |it: &Event| {
        [between(Some(&it.received_at), None), it.kind.clone(), it.source.clone(), it.id.clone(), matched(it)]
    };
    headed(["AGE", "TYPE", "SOURCE", "ID", "MATCHED"], page.events.iter().map(row))?;
    page.next_cursor.inspect(|cursor| note(format_args!("There are more; add --cursor {cursor}")));
    Ok(())
}
