//! `suspend`, `resume`, `cancel`, `retry`, `priority` and `purge`, on ids or on a filter.

use std::time::Duration;

use axum::http::Method;
use futures_util::{StreamExt, stream};
use penstock::{Priority, Status};
use penstock_server::wire::{Change, Instance, Instances};
use serde_json::json;

use crate::args::{Filter, Selection};
use crate::client::{Client, Refusal, Reply, escaped, instance_path, list_path};
use crate::failure::{FAILED, Failure, Result};
use crate::terminal::{count, note, say, say_json};

const PAGE: usize = 1000;
/// Commands that travel together share a commit.
const AT_ONCE: usize = 64;

#[derive(Debug, Clone, Copy)]
pub enum Verb {
    Suspend,
    Resume,
    Cancel { force: bool },
    Retry { now: bool },
    Priority(Priority),
    Purge { older_than: Option<Duration> },
}

impl Verb {
    fn applies_to(
        self,
        filter: &Filter,
        Instance { status, finished_at, waiting_for, suspending, .. }: &Instance,
    ) -> bool {
        let status = *status;
        match self {
            Self::Purge { older_than } => finished_at.as_ref().and_then(|time| time.parse().ok()).is_some_and(|time| {
                jiff::Timestamp::now().duration_since(time).try_into().unwrap_or(Duration::ZERO)
                    >= older_than.unwrap_or_default()
            }),
            Self::Suspend => !status.has_ended() && status != Status::Suspended,
            Self::Resume => status == Status::Suspended || *suspending,
            Self::Retry { now } => {
                status == Status::Faulted
                    || (now && !status.has_ended() && waiting_for.iter().any(|it| it.kind == "retry"))
            }
            // It cannot be retried afterwards, so it must be asked for.
            Self::Cancel { .. } => !status.has_ended() || filter.status == Some(Status::Faulted),
            Self::Priority(_) => !status.has_ended() || status == Status::Faulted,
        }
    }

    /// `None` if nothing is left of the instance.
    async fn send(self, client: &Client, id: &str) -> Reply<Option<Instance>> {
        let path = &format!("/v1/instances/{}", escaped(id.trim()));
        let action = match self {
            Self::Purge { .. } => return Ok(client.call(Method::DELETE, path, Vec::new()).await?.1),
            Self::Priority(priority) => return Ok(client.send(Method::PATCH, path, &Change { priority }).await?.1),
            Self::Suspend => "suspend",
            Self::Resume => "resume",
            Self::Cancel { force: false } => "cancel",
            Self::Cancel { force: true } => "cancel?force=true",
            Self::Retry { now: false } => "retry",
            Self::Retry { now: true } => "retry?now=true",
        };
        Ok(client.call(Method::POST, &format!("{path}/{action}"), Vec::new()).await?.1)
    }

    fn report(self, id: &str, instance: Option<Instance>, is_json: bool) -> Result<()> {
        let Some(instance) = &instance else {
            let fate = if matches!(self, Self::Purge { .. }) { "purged" } else { "cancelled" };
            return if is_json { say(json!({ "id": id, "status": fate })) } else { say(format_args!("{id} {fate}")) };
        };
        let Instance { status, priority, .. } = instance;
        match self {
            _ if is_json => say_json(instance),
            Self::Priority(_) => say(format_args!("{id} {priority}")),
            Self::Cancel { .. } if instance.cancelling && !status.has_ended() => say(format_args!(
                "{id} {status}; it ends when its actions in flight, children and catchCancel handlers have"
            )),
            Self::Suspend if instance.suspending => {
                say(format_args!("{id} {status}; it stops when its actions in flight end"))
            }
            _ => say(format_args!("{id} {status}")),
        }
    }
}

/// The level stands among the ids.
pub fn take_level(selection: &mut Selection) -> Result<Verb> {
    let ids = &mut selection.ids;
    let at = ids.iter().position(|word| word.parse::<penstock::InstanceId>().is_err());
    let at = at.ok_or_else(|| Failure::usage("give the new level, as in `penstock priority ID high`"))?;
    ids.remove(at).parse().map(Verb::Priority).map_err(Failure::usage)
}

pub async fn apply(client: &Client, verb: Verb, selection: Selection, is_json: bool) -> Result<()> {
    selection.ids.iter().try_for_each(|id| instance_path(id).map(drop))?;
    let is_unfiltered = selection.filter == Filter::default() && !matches!(verb, Verb::Purge { older_than: Some(_) });
    match (selection.ids.as_slice(), is_unfiltered) {
        ([], true) => Err(Failure::usage("give the ids of instances, or a filter such as --flow or --status")),
        ([], false) => by_filter(client, verb, selection.filter, is_json).await,
        ([id], true) => verb.report(id, verb.send(client, id).await?, is_json),
        (ids, true) => by_ids(client, verb, ids, is_json).await,
        (_, false) => Err(Failure::usage("give either ids or a filter, and not both")),
    }
}

async fn by_ids(client: &Client, verb: Verb, ids: &[String], is_json: bool) -> Result<()> {
    let mut replies = stream::iter(ids).map(|id| verb.send(client, id)).buffered(AT_ONCE).zip(stream::iter(ids));
    let mut done = Ok(());
    while let Some((reply, id)) = replies.next().await {
        match reply {
            Ok(instance) => verb.report(id, instance, is_json)?,
            Err(refusal) => {
                Failure::from(refusal).within(id).report(is_json);
                done = Err(Failure::reported(FAILED));
            }
        }
    }
    done
}

async fn by_filter(client: &Client, verb: Verb, filter: Filter, is_json: bool) -> Result<()> {
    let mut tally = Metrics::default();
    // An instance whose suspend is pending does not have that status yet. These go first, because they soon will.
    if matches!(verb, Verb::Resume) && filter.status == Some(Status::Suspended) {
        let any_status = Filter { status: None, ..filter.clone() };
        by_listing(client, verb, (&any_status, "&suspending=true"), &mut tally, is_json).await?;
    }
    by_listing(client, verb, (&filter, ""), &mut tally, is_json).await?;
    let Metrics { changed, skipped } = tally;
    let others = if skipped == 0 { String::new() } else { format!("; it does not apply to {skipped} more") };
    note(format_args!("done for {}{others}", count(changed, "instance")));
    Ok(())
}

#[derive(Default)]
struct Metrics {
    changed: usize,
    skipped: usize,
}

/// `more` has further parameters of the listing.
async fn by_listing(
    client: &Client,
    verb: Verb,
    (filter, more): (&Filter, &str),
    tally: &mut Metrics,
    is_json: bool,
) -> Result<()> {
    let mut cursor = Some(String::new());
    while let Some(before) = cursor.take() {
        let page: Instances = client.get(&(list_path(filter, PAGE, Some(&before)) + more)).await?;
        let chosen = page.instances.iter().filter(|it| verb.applies_to(filter, it));
        let ids: Vec<&str> = chosen.map(|it| it.id.as_str()).collect();
        tally.skipped += page.instances.len() - ids.len();
        let mut replies = stream::iter(&ids).map(|id| verb.send(client, id)).buffered(AT_ONCE).zip(stream::iter(&ids));
        while let Some((reply, id)) = replies.next().await {
            match reply {
                Ok(instance) => {
                    verb.report(id, instance, is_json)?;
                    tally.changed += 1;
                }
                Err(Refusal::Problem(problem)) if matches!(problem.status, 404 | 409) => {
                    // Otherwise it moved on after it was listed.
                    if problem.kind.ends_with("overlap") || problem.kind.ends_with("replaced") {
                        note(format_args!("{id} is not retried: {}", problem.detail));
                    }
                    tally.skipped += 1;
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        cursor.clone_from(&page.next_cursor);
    }
    Ok(())
}
