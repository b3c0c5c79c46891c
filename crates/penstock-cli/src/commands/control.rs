//! The commands that take ids or a filter: `suspend`, `resume`, `cancel`, `priority` and `purge`, and how those of
//! `mend.rs` are sent.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::Method;
use futures_util::{StreamExt, stream};
use penstock::Priority;
use penstock_server::wire::Instance;
use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::operations;
use crate::args::{Filter, Selection};
use crate::client::{Client, Reply, escaped, instance_path};
use crate::failure::{FAILED, Failure, Result};
use crate::terminal::{say, say_json};

/// Commands that travel together share a commit.
const AT_ONCE: usize = 64;

/// A command as the API takes it.
pub struct Request {
    pub command: &'static str,
    /// Those of its body, or of its query.
    pub fields: BTreeMap<&'static str, Box<RawValue>>,
    pub selection: Selection,
}

impl Request {
    pub fn new(command: &'static str, selection: Selection) -> Self {
        Self { command, fields: BTreeMap::new(), selection }
    }

    pub fn with(mut self, name: &'static str, value: Option<impl Serialize>) -> Self {
        self.fields.extend(value.and_then(|value| to_raw_value(&value).ok()).map(|value| (name, value)));
        self
    }

    pub fn with_flag(self, name: &'static str, is_set: bool) -> Self {
        self.with(name, is_set.then_some(true))
    }

    /// The level stands among the ids.
    pub fn priority(mut selection: Selection) -> Result<Self> {
        let at = selection.ids.iter().position(|word| word.parse::<penstock::InstanceId>().is_err());
        let at = at.ok_or_else(|| Failure::usage("give the new level, as in `penstock priority ID high`"))?;
        let level = selection.ids.remove(at).parse::<Priority>().map_err(Failure::usage)?;
        Ok(Self::new("priority", selection).with("priority", Some(level)))
    }

    pub fn purge(mut selection: Selection, older_than: Option<Duration>) -> Self {
        let filter = &mut selection.filter;
        filter.finished_before =
            older_than.map(|age| format!("{}ms", age.as_millis())).or(filter.finished_before.take());
        Self::new("purge", selection)
    }

    /// `None` if nothing is left of the instance.
    async fn send(&self, client: &Client, id: &str) -> Reply<Option<Instance>> {
        let (path, mut body) = (format!("/v1/instances/{}", escaped(id.trim())), self.fields.clone());
        let query = String::from_iter(
            ["force", "now"].into_iter().filter(|name| body.remove(name).is_some()).map(|it| format!("?{it}=true")),
        );
        let (method, path) = match self.command {
            "purge" => (Method::DELETE, path),
            "priority" => (Method::PATCH, path),
            "edit" => (Method::PATCH, format!("{path}/state")),
            command => (Method::POST, format!("{path}/{command}{query}")),
        };
        Ok(client.send(method, &path, &body).await?.1)
    }

    fn report(&self, id: &str, instance: Option<Instance>, is_json: bool) -> Result<()> {
        let Some(instance) = &instance else {
            let fate = if self.command == "purge" { "purged" } else { "cancelled" };
            return if is_json { say(json!({ "id": id, "status": fate })) } else { say(format_args!("{id} {fate}")) };
        };
        let Instance { status, priority, version, .. } = instance;
        match (self.command, &instance.migrating_to) {
            _ if is_json => say_json(instance),
            ("priority", _) => say(format_args!("{id} {priority}")),
            ("rerun", _) => say(&instance.id),
            ("migrate", _) if self.fields.contains_key("dry_run") => {
                say(format_args!("{id} fits, and stays at {version}"))
            }
            ("migrate", Some(later)) => say(format_args!("{id} {status}; it moves to {later} at its next checkpoint")),
            ("migrate", None) => say(format_args!("{id} {status} at {version}")),
            ("cancel", _) if instance.cancelling && !status.has_ended() => say(format_args!(
                "{id} {status}; it ends when its actions in flight, children and catchCancel handlers have"
            )),
            ("suspend", _) if instance.suspending => {
                say(format_args!("{id} {status}; it stops when its actions in flight end"))
            }
            _ => say(format_args!("{id} {status}")),
        }
    }

    pub async fn apply(self, client: &Client, is_json: bool) -> Result<()> {
        self.selection.ids.iter().try_for_each(|id| instance_path(id).map(drop))?;
        match (self.selection.ids.as_slice(), self.selection.filter == Filter::default()) {
            ([], true) => Err(Failure::usage("give the ids of instances, or a filter such as --flow or --status")),
            ([], false) => operations::start(client, self, is_json).await,
            (_, true) if self.selection.detach => Err(Failure::usage("--detach is for a command with a filter")),
            ([id], true) => self.report(id, self.send(client, id).await?, is_json),
            (ids, true) => self.by_ids(client, ids, is_json).await,
            (_, false) => Err(Failure::usage("give either ids or a filter, and not both")),
        }
    }

    async fn by_ids(&self, client: &Client, ids: &[String], is_json: bool) -> Result<()> {
        let mut replies = stream::iter(ids).map(|id| self.send(client, id)).buffered(AT_ONCE).zip(stream::iter(ids));
        let mut done = Ok(());
        while let Some((reply, id)) = replies.next().await {
            match reply {
                Ok(instance) => self.report(id, instance, is_json)?,
                Err(refusal) => {
                    Failure::from(refusal).within(id).report(is_json);
                    done = Err(Failure::reported(FAILED));
                }
            }
        }
        done
    }
}
