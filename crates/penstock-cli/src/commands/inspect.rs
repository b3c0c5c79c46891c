//! `list`, `show`, `queue` and `config`.

use std::collections::{BTreeMap, VecDeque};

use penstock::Status;
use penstock_server::wire::{
    self, Count, Explanation, History, HistoryEntry, Instance, InstanceState, Instances, Queue, TaskState,
};
use serde::Serialize;
use serde_json::json;

use super::limits;
use super::progress::{describe_command, describe_wait, task_name, trouble};
use crate::args::List;
use crate::client::{Client, Use, escaped, instance_path, with_query};
use crate::config::Config;
use crate::failure::Result;
use crate::terminal::{between, count, grouped, headed, note, plain, say, say_json, table};

/// How many of the latest tasks `show` has, for people and as JSON.
const SHOWN_TASKS: usize = 30;
const JSON_TASKS: usize = 10_000;
/// The most bytes of a task's input that `show --state` has for people.
const SHOWN_INPUT: usize = 2 << 10;

pub fn waits(instance: &Instance) -> Option<String> {
    let waits: Vec<_> = instance.waiting_for.iter().map(describe_wait).collect();
    (!waits.is_empty() && !instance.status.has_ended()).then(|| waits.join(", "))
}

/// With the cancel or the suspend that is still to take effect, if any.
fn status(instance: &Instance) -> String {
    match instance {
        Instance { status, cancelling: true, .. } => format!("{status} (cancelling)"),
        Instance { status, suspending: true, .. } => format!("{status} (suspending)"),
        Instance { status, .. } => status.to_string(),
    }
}

async fn counts(client: &Client, list: &List, is_json: bool) -> Result<()> {
    let group_by = list.group_by.as_deref().unwrap_or_default();
    let counted: Count =
        client.get(&format!("/v1/instances/count?group_by={}{}", escaped(group_by), list.filter.to_query()?)).await?;
    match &counted.groups {
        _ if is_json => say_json(&counted),
        None => say(counted.count),
        Some(groups) => headed(
            [&group_by.to_uppercase(), "COUNT"],
            groups.iter().map(|(name, count)| [name.clone(), count.to_string()]),
        ),
    }
}

pub async fn list(client: &Client, list: List, is_json: bool) -> Result<()> {
    if list.count || list.group_by.is_some() {
        return counts(client, &list, is_json).await;
    }
    let path =
        with_query("/v1/instances", list.limit, [("cursor", list.cursor.as_deref())]) + &list.filter.to_query()?;
    let page: Instances = client.get(&path).await?;
    if is_json {
        return say_json(&page);
    }
    let row = |it: &Instance| {
        let (flow, age) = (format!("{}@{}", it.flow, it.version), between(Some(&it.created_at), None));
        let (key, at) = (it.key.clone().unwrap_or_default(), waits(it).unwrap_or_default());
        [it.id.clone(), flow, status(it), it.priority.to_string(), age, key, at]
    };
    headed(["ID", "FLOW", "STATUS", "PRIORITY", "AGE", "KEY", "AT"], page.instances.iter().map(row))?;
    page.next_cursor.inspect(|cursor| note(format_args!("There are more; add --cursor {cursor}")));
    Ok(())
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    instance: Instance,
    explanation: Explanation,
    history: VecDeque<HistoryEntry>,
    /// How many earlier tasks the history leaves out.
    earlier_tasks: usize,
}

pub async fn show(client: &Client, id: &str, is_json: bool) -> Result<()> {
    let path = instance_path(id)?;
    let (instance, explanation) = (client.get(&path).await?, client.get(&format!("{path}/explanation")).await?);
    let mut shown = Shown { instance, explanation, history: VecDeque::new(), earlier_tasks: 0 };
    let mut cursor = Some(String::new());
    while let Some(after) = cursor {
        let page: History = client.get(&format!("{path}/history?cursor={after}")).await?;
        shown.history.extend(page.history);
        let excess = shown.history.len().saturating_sub(if is_json { JSON_TASKS } else { SHOWN_TASKS });
        shown.earlier_tasks += shown.history.drain(..excess).count();
        cursor = page.next_cursor;
    }
    if is_json {
        return say_json(&shown);
    }
    let it = &shown.instance;
    // An instance whose snapshot cannot be read is shown all the same.
    let has_snapshot = !matches!(it.status, Status::Completed | Status::Cancelled);
    let state: Option<InstanceState> =
        if has_snapshot { client.get(&format!("{path}/state")).await.ok() } else { None };
    let loops = state.iter().flat_map(|state| state.tasks.iter().rev());
    let loops = Vec::from_iter(loops.filter_map(|it| Some(format!("{}: {}", task_name(&it.task), progress(it)?))));
    let labels = Vec::from_iter(it.labels.iter().map(|(name, value)| format!("{name}={value}")));
    let facts = [
        ("id", Some(it.id.clone())),
        ("flow", Some(format!("{}@{}", it.flow, it.version))),
        ("key", it.key.clone()),
        ("parent", it.parent.clone()),
        ("rerun of", it.rerun_of.clone()),
        ("moving to", it.migrating_to.clone()),
        ("labels", (!labels.is_empty()).then(|| labels.join(", "))),
        ("fairness key", it.fairness_key.clone()),
        ("status", Some(status(it))),
        ("at", waits(it)),
        ("progress", (!loops.is_empty()).then(|| loops.join("; "))),
        ("priority", Some(it.priority.to_string())),
        ("preemptions", Some(it.preemptions.to_string())),
        ("host", it.host.clone()),
        ("created", Some(it.created_at.clone())),
        ("scheduled at", it.scheduled_at.clone()),
        ("starts at", it.start_at.clone()),
        ("started", it.started_at.clone()),
        ("finished", it.finished_at.clone()),
        ("output", it.output.as_ref().map(ToString::to_string)),
        ("error", it.error.as_ref().map(ToString::to_string)),
    ];
    table(facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))?;
    if !shown.explanation.reasons.is_empty() {
        say("")?;
        shown.explanation.reasons.iter().try_for_each(|reason| say(plain(&reason.text)))?;
    }
    if !shown.history.is_empty() {
        say("")?;
        if shown.earlier_tasks > 0 {
            say(format_args!("After {}:", count(shown.earlier_tasks, "earlier task")))?;
        }
        let row = |it: &HistoryEntry| {
            let took = between(Some(&it.started_at), Some(&it.finished_at));
            let detail = describe_command(it).or_else(|| trouble(it)).unwrap_or_default();
            [task_name(&it.task), it.kind.clone(), it.status.clone(), took, detail]
        };
        headed(["TASK", "TYPE", "STATUS", "TOOK", "DETAIL"], shown.history.iter().map(row))?;
    }
    Ok(())
}

fn progress(task: &TaskState) -> Option<String> {
    let reported = task.attempt.as_ref().and_then(|attempt| attempt.progress.as_ref()).map(|it| it.get());
    let reported = reported.filter(|json| json.len() <= SHOWN_INPUT).map(str::to_owned);
    task.progress.as_ref().map(|it| format!("{} of {}", grouped(it.done), grouped(it.total))).or(reported)
}

pub async fn state(client: &Client, id: &str, is_json: bool) -> Result<()> {
    let state: InstanceState = client.get(&format!("{}/state", instance_path(id)?)).await?;
    if is_json {
        return say_json(&state);
    }
    say(plain(&format!("$context  {}", state.context.as_ref().map_or("null", |it| it.get()))))?;
    let undoable = state.undoable.iter().map(|it| match it.count {
        1 => task_name(&it.task),
        count => format!("{} ({count} times)", task_name(&it.task)),
    });
    if !state.undoable.is_empty() {
        say(plain(&format!("undoable  {}", Vec::from_iter(undoable).join(", "))))?;
    }
    if state.tasks.is_empty() {
        return Ok(());
    }
    let row = |it: &TaskState| {
        let input = it.input.as_ref().map(|input| input.get()).filter(|input| input.len() <= SHOWN_INPUT);
        [task_name(&it.task), progress(it).unwrap_or_default(), input.unwrap_or("(large; see --json)").to_owned()]
    };
    say("")?;
    headed(["TASK", "PROGRESS", "INPUT"], state.tasks.iter().rev().map(row))
}

pub async fn queue(client: &Client, is_json: bool) -> Result<()> {
    let queue: Queue = client.get("/v1/queue").await?;
    if is_json {
        return say_json(&queue);
    }
    let row = |it: &wire::QueueLevel| {
        let oldest = it.oldest_queued_at.as_deref().map(|since| between(Some(since), None));
        [it.priority.to_string(), it.queued.to_string(), it.running.to_string(), oldest.unwrap_or_default()]
    };
    headed(["PRIORITY", "QUEUED", "RUNNING", "LONGEST WAIT"], queue.levels.iter().map(row))?;
    say(format_args!("\n{}", count(queue.background_workers, "background worker")))?;
    if !queue.deepest.is_empty() {
        say(plain(&format!("Deepest fairness keys: {}", limits::backlogs(&queue.deepest))))?;
    }
    if !queue.limits.is_empty() {
        say("")?;
        limits::show(&queue.limits)?;
    }
    if !queue.pools.is_empty() {
        say("")?;
        super::runners::show_pools(&queue.pools)?;
    }
    Ok(())
}

/// With a server, the settings that it runs with.
pub async fn config(config: &Config, is_json: bool) -> Result<()> {
    let listing = match config.server()? {
        Some(server) => {
            let theirs: wire::Config = Client::open(config, Use::Look).await?.get("/v1/config").await?;
            theirs.settings.into_iter().map(|(name, value)| [name, value, server.to_owned()]).collect()
        }
        None => config.listing(),
    };
    if is_json {
        let column = |column: usize| listing.iter().map(|row| (&row[0], &row[column])).collect::<BTreeMap<_, _>>();
        return say(json!({ "settings": column(1), "origins": column(2) }));
    }
    headed(["SETTING", "VALUE", "FROM"], listing)
}
