//! `show --follow`: an instance's history as it grows, until the instance ends.

use std::time::Duration;

use axum::body::Body;
use futures_util::StreamExt;
use penstock_server::wire::{HistoryEntry, Instance};

use super::{outcome, progress};
use crate::client::{Client, Refusal, instance_path};
use crate::failure::{Failure, Result};
use crate::terminal::{note, say};

/// How often it connects again to a server that has gone, a second apart, before it gives up.
const RECONNECTIONS: usize = 30;

pub async fn follow(client: &Client, id: &str, is_json: bool) -> Result<()> {
    let (path, mut last_id, mut failures) = (format!("{}/history?follow=true", instance_path(id)?), None, None);
    loop {
        match client.stream(&path, last_id.as_deref()).await {
            Ok(body) => match show(body, &mut last_id, is_json).await? {
                Some(instance) => {
                    return outcome::output(&instance).and_then(|output| if is_json { Ok(()) } else { say(output) });
                }
                None => failures = Some(0),
            },
            Err(Refusal::Problem(problem)) if problem.status < 500 => return Err(problem.into()),
            Err(refusal) => match &mut failures {
                Some(count @ ..RECONNECTIONS) => *count += 1,
                _ => return Err(refusal.into()),
            },
        }
        if failures == Some(0) {
            note("The connection has ended; trying again.");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Gives the instance, unless the stream stops before its end.
async fn show(body: Body, last_id: &mut Option<String>, is_json: bool) -> Result<Option<Instance>> {
    let (mut chunks, mut unread) = (body.into_data_stream(), Vec::new());
    let strange = |error| Failure::failed(format!("the server's events cannot be read: {error}"));
    while let Some(Ok(chunk)) = chunks.next().await {
        unread.extend_from_slice(&chunk);
        let whole = unread.windows(2).rposition(|pair| pair == b"\n\n").map_or(0, |at| at + 2);
        for event in String::from_utf8_lossy(unread.drain(..whole).as_slice()).split("\n\n") {
            let field = |name: &str| event.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_start()));
            let Some(data) = field("data:") else { continue };
            if field("event:") == Some("end") {
                return serde_json::from_str(data).map(Some).map_err(strange);
            }
            let entry: HistoryEntry = serde_json::from_str(data).map_err(strange)?;
            say(if is_json { data.to_owned() } else { progress::line(&entry) })?;
            *last_id = field("id:").map(str::to_owned);
        }
    }
    Ok(None)
}
