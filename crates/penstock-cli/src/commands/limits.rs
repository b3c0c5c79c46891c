//! `limits`: lists them, changes one, or pauses it.

use axum::http::Method;
use penstock::settings::parse_concurrency;
use penstock_server::wire::{Backlog, Limit, LimitChange, Limits, Waiting};

use crate::args;
use crate::client::{Client, escaped};
use crate::failure::{Failure, Result};
use crate::terminal::{between, headed, note, say, say_json};

pub async fn limits(client: &Client, command: Option<args::Limits>, is_json: bool) -> Result<()> {
    let path = |name: &str, action: &str| format!("/v1/limits/{}{action}", escaped(name));
    let (_, limit): (_, Limit) = match command.unwrap_or(args::Limits::List) {
        args::Limits::List => return list(client, is_json).await,
        args::Limits::Set { name, concurrency, rate } => {
            let concurrency = concurrency.as_deref().map(parse_concurrency).transpose();
            let concurrency = concurrency.map_err(|problem| Failure::usage(format!("--concurrency: {problem}")))?;
            client.send(Method::PATCH, &path(&name, ""), &LimitChange { concurrency, rate: rate.map(Some) }).await?
        }
        args::Limits::Pause { name } => client.call(Method::POST, &path(&name, "/pause"), Vec::new()).await?,
        args::Limits::Resume { name } => client.call(Method::POST, &path(&name, "/resume"), Vec::new()).await?,
    };
    if is_json { say_json(&limit) } else { show(&[limit]) }
}

async fn list(client: &Client, is_json: bool) -> Result<()> {
    let all: Limits = client.get("/v1/limits").await?;
    if all.limits.is_empty() && !is_json {
        note("There is no limit. `[limits.NAME]` in the settings makes one, as does `penstock limits set`.");
        return Ok(());
    }
    if is_json { say_json(&all) } else { show(&all.limits) }
}

pub fn backlogs(deepest: &[Backlog]) -> String {
    Vec::from_iter(deepest.iter().map(|it| format!("{} ({})", it.fairness_key, it.count))).join(", ")
}

pub fn by_level(waiting: &Waiting) -> String {
    let levels = [(waiting.high, "high"), (waiting.medium, "medium"), (waiting.low, "low")];
    let levels = levels.iter().filter(|level| level.0 > 0).map(|(count, level)| format!("{count} {level}"));
    if waiting.total() == 0 { "0".to_owned() } else { Vec::from_iter(levels).join(", ") }
}

pub fn show(limits: &[Limit]) -> Result<()> {
    let row = |it: &Limit| {
        [
            it.name.clone(),
            if it.paused { "paused" } else { "open" }.to_owned(),
            it.concurrency.map_or("-".to_owned(), |it| it.to_string()),
            it.rate.clone().unwrap_or("-".to_owned()),
            it.held.to_string(),
            by_level(&it.waiting),
            it.oldest_waiting_at.as_deref().map(|since| between(Some(since), None)).unwrap_or_default(),
            it.waiters.first().cloned().unwrap_or_default(),
            backlogs(&it.deepest[..it.deepest.len().min(3)]),
        ]
    };
    let headings =
        ["LIMIT", "STATE", "CONCURRENCY", "RATE", "HELD", "WAITING", "LONGEST WAIT", "FIRST", "DEEPEST KEYS"];
    headed(headings, limits.iter().map(row))?;
    let keys = Vec::from_iter(limits.iter().flat_map(|limit| {
        limit.keys.iter().map(|it| [limit.name.clone(), it.key.clone(), it.held.to_string(), it.waiting.to_string()])
    }));
    if keys.is_empty() {
        return Ok(());
    }
    say("")?;
    headed(["LIMIT", "KEY", "HELD", "WAITING"], keys)
}
