//! `runners` and `attempt`, and the pools as `queue` shows them.

use axum::http::Method;
use penstock_server::wire::{AttemptError, AttemptFailure, Completion, Pool, Runner, Runners};
use serde_json::json;

use super::limits::by_level;
use crate::args::Attempt;
use crate::client::{Client, escaped};
use crate::failure::Result;
use crate::files;
use crate::terminal::{between, headed, note, say, say_json};

pub async fn list(client: &Client, is_json: bool) -> Result<()> {
    let all: Runners = client.get("/v1/runners").await?;
    if is_json {
        return say_json(&all);
    } else if all.runners.is_empty() {
        note("No runner is connected. `penstock queue` shows the calls that wait for one.");
        return Ok(());
    }
    let row = |it: &Runner| {
        let (busy, seen) = (format!("{} of {}", it.running, it.slots), between(Some(&it.seen_at), None));
        let teams =
            if it.namespaces.is_empty() { String::new() } else { format!(" (of {})", it.namespaces.join(", ")) };
        [it.id.clone(), format!("{}{teams}", it.pool), busy, format!("{seen} ago"), it.functions.join(", ")]
    };
    headed(["RUNNER", "POOL", "SLOTS IN USE", "SEEN", "FUNCTIONS"], all.runners.iter().map(row))
}

pub fn show_pools(pools: &[Pool]) -> Result<()> {
    let row = |it: &Pool| {
        let problem = match Vec::from_iter(it.unserved.keys().map(String::as_str)).join(", ") {
            _ if it.runners == 0 => "it has no runner".to_owned(),
            functions if functions.is_empty() => functions,
            functions => format!("no runner has {functions}"),
        };
        let oldest = it.oldest_waiting_at.as_deref().map(|since| between(Some(since), None)).unwrap_or_default();
        [
            it.name.clone(),
            it.runners.to_string(),
            format!("{} of {}", it.running, it.slots),
            by_level(&it.waiting),
            oldest,
            problem,
        ]
    };
    headed(["POOL", "RUNNERS", "SLOTS IN USE", "WAITING", "LONGEST WAIT", "PROBLEM"], pools.iter().map(row))
}

pub async fn end_attempt(client: &Client, command: Attempt, is_json: bool) -> Result<()> {
    let path = |token: &str, action: &str| format!("/v1/attempts/{}/{action}", escaped(token.trim()));
    let done = match command {
        Attempt::Complete { attempt, output } => {
            let body = Completion { output: files::input("output", output.as_deref())? };
            client.send::<()>(Method::POST, &path(&attempt, "complete"), &body).await.map(|_| "completed")?
        }
        Attempt::Fail { attempt, detail, status, kind } => {
            let body = AttemptFailure { error: AttemptError { kind, status, detail, ..AttemptError::default() } };
            client.send::<()>(Method::POST, &path(&attempt, "fail"), &body).await.map(|_| "failed")?
        }
    };
    if is_json { say(json!({ "attempt": done })) } else { say(format_args!("The attempt has {done}.")) }
}
