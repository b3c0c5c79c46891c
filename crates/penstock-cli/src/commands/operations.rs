//! A command with a filter, which is one operation on the server, and `operations`, which shows and stops those.

use axum::http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use penstock_server::wire::{Group, Operation, Operations};

use super::control::Request;
use crate::args;
use crate::client::{Client, escaped};
use crate::failure::{FAILED, Failure, Result};
use crate::signals::Signals;
use crate::terminal::{between, count, grouped, headed, note, plain, say, say_json};

fn path(id: &str) -> String {
    format!("/v1/operations/{}", escaped(id.trim()))
}

pub async fn start(client: &Client, request: Request, is_json: bool) -> Result<()> {
    let (filter, is_detached) = (request.selection.filter.to_wire()?, request.selection.detach);
    if is_detached && client.is_local() {
        return Err(Failure::usage("--detach leaves the operation to a server, so it needs --server"));
    }
    let (command, has_version) = (request.command, request.fields.contains_key("version"));
    let selects_version = filter.version.clone().filter(|_| matches!(command, "retry" | "rerun") && !has_version);
    let body = request.with("command", Some(command)).with("filter", Some(filter)).fields;
    let (_, operation): (_, Operation) = client.send(Method::POST, "/v1/operations", &body).await?;
    if let Some(version) = selects_version.filter(|_| operation.total == 0) {
        note(format_args!("No instance has the version {version}. To move instances to it, write `--to {version}`."));
    }
    match is_detached {
        true if is_json => say_json(&operation),
        true => say(&operation.id),
        false => watch(client, &operation.id, is_json).await,
    }
}

async fn watch(client: &Client, id: &str, is_json: bool) -> Result<()> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left");
    let (bar, mut signals) =
        (ProgressBar::new(0).with_style(style.unwrap_or(ProgressStyle::default_bar())), Signals::catch()?);
    let goes_on = if client.is_local() { "goes on when a server runs on this store" } else { "goes on" };
    let left = format!(
        "the operation {id} {goes_on}; `penstock operations wait {id}` sees it to its end, and `stop` stops it"
    );
    let finished = loop {
        let path = format!("{}?wait=300ms", path(id));
        let operation: Operation = tokio::select! {
            operation = client.get(&path) => operation.map_err(|refusal| {
                let failure = Failure::from(refusal);
                if failure.error.is_some() { failure } else { Failure::failed(format!("{}; {left}", failure.message)) }
            })?,
            code = signals.next() => return Err(Failure { code, ..Failure::failed(format!("interrupted; {left}")) }),
        };
        if operation.finished_at.is_some() {
            break operation;
        }
        bar.set_message(operation.command);
        bar.set_length(operation.total);
        bar.set_position(operation.done + operation.skipped);
    };
    bar.finish_and_clear();
    report(&finished, is_json)?;
    let has_conflicts = finished.groups.iter().any(|group| !group.conflicts.is_empty());
    if has_conflicts || finished.status == "stopped" { Err(Failure::reported(FAILED)) } else { Ok(()) }
}

fn describe(group: &Group) -> String {
    let version = if group.version.is_empty() { String::new() } else { format!(" of {}", group.version) };
    let tasks = if group.tasks.is_empty() { String::new() } else { format!(" at {}", group.tasks.join(", ")) };
    let fate = group.reason.as_ref().map_or("can move".to_owned(), |reason| format!("skipped, since {reason}"));
    let conflicts = group.conflicts.iter().map(|it| format!("\n    {}\n      remedy: {}", it.problem, it.remedy));
    let example = group.examples.first().filter(|_| group.reason.is_some()).map(|id| format!("\n    such as {id}"));
    let lines = String::from_iter(conflicts.chain(example));
    format!("{}{version}{tasks}: {fate}{lines}", grouped(group.count as usize))
}

fn report(operation: &Operation, is_json: bool) -> Result<()> {
    if is_json {
        say_json(operation)?;
    } else {
        operation.groups.iter().try_for_each(|group| say(plain(&describe(group))))?;
    }
    let done = count(operation.done as usize, "instance");
    let to = operation.version.as_ref().map(|version| format!(" to {version}")).unwrap_or_default();
    let mut parts = vec![match (operation.dry_run, operation.status.as_str()) {
        (true, _) => format!("nothing was changed; {done} can move{to}"),
        (_, "completed") => format!("done for {done}"),
        (_, status) => format!("{} is {status}: done for {done} of {}", operation.command, operation.total),
    }];
    let unfit =
        operation.groups.iter().filter(|group| !group.conflicts.is_empty()).map(|group| group.count).sum::<u64>();
    parts.extend((unfit > 0).then(|| format!("{unfit} cannot move{to}")));
    parts.extend(
        (operation.skipped > unfit).then(|| format!("it does not apply to {} more", operation.skipped - unfit)),
    );
    note(plain(&parts.join("; ")));
    Ok(())
}

pub async fn operations(client: &Client, command: Option<args::Operations>, is_json: bool) -> Result<()> {
    match command.unwrap_or(args::Operations::List) {
        args::Operations::Show { id } => report(&client.get(&path(&id)).await?, is_json),
        args::Operations::Wait { id } => watch(client, &id, is_json).await,
        args::Operations::Stop { id } => report(&client.call(Method::DELETE, &path(&id), Vec::new()).await?.1, is_json),
        args::Operations::List => {
            let all: Operations = client.get("/v1/operations").await?;
            if is_json {
                return say_json(&all);
            }
            let row = |it: &Operation| {
                let command = if it.dry_run { format!("{} (dry run)", it.command) } else { it.command.clone() };
                let [done, skipped, total] = [it.done, it.skipped, it.total].map(|count| grouped(count as usize));
                [
                    it.id.clone(),
                    command,
                    it.status.clone(),
                    done,
                    skipped,
                    total,
                    between(Some(&it.created_at), None),
                    it.actor.clone(),
                ]
            };
            headed(["ID", "COMMAND", "STATUS", "DONE", "SKIPPED", "OF", "AGE", "ACTOR"], all.operations.iter().map(row))
        }
    }
}
