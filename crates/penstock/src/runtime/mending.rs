//! Checks an operator's command, and carries it out on one instance.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use penstock_flow::expr::bounds::too_large;
use penstock_flow::machine::{Entry, Machine, Outcome, check_map, unknown_task};
use penstock_flow::{Flow, Timestamp, Value};
use penstock_store::{Command as StoreCommand, Condition, Digest, Grouping, Stop};
use uuid::Uuid;

use super::Host;
use super::catalog::Chosen;
use crate::api::command::{Command, Verb};
use crate::api::query::Query;
use crate::core::instance::Rules;
use crate::error::Error;

/// A command that has been checked, with its data read.
pub(crate) struct Prepared {
    pub command: Command,
    pub input: Option<Value>,
    pub output: Option<Value>,
    pub context: Option<Value>,
    /// The one that it is part of.
    pub operation: Option<Uuid>,
    /// What its operation's filter asks of each instance.
    pub condition: Option<Arc<Condition>>,
    /// Roughly the bytes of the largest instance that it has read.
    pub largest: AtomicUsize,
    /// By flow, the version to go to.
    targets: Mutex<HashMap<String, Chosen>>,
}

pub(crate) enum Applied {
    Changed,
    /// It has the version already.
    Unchanged,
    /// A rerun has made this instance.
    Created(Uuid),
}

impl Applied {
    pub fn instance(&self) -> Option<Uuid> {
        if let Self::Created(id) = self { Some(*id) } else { None }
    }
}

/// An operator's command in the history. It names no task, since it is not a run of one.
pub(super) fn entry(
    kind: &'static str,
    actor: &str,
    reason: Option<&str>,
    detail: Result<String, String>,
    now: Timestamp,
) -> Entry {
    let (actor, reason, has_failed) = (actor.to_owned(), reason.map(str::to_owned), detail.is_err());
    let outcome = Outcome::Command { actor, reason, detail: detail.unwrap_or_else(|problem| problem), has_failed };
    Entry { task: "".into(), kind: kind.into(), started_at: now, finished_at: now, outcome, sent: None }
}

impl Prepared {
    pub fn entry(&self, detail: String, now: Timestamp) -> Entry {
        entry(self.command.name(), self.command.actor_name(), self.command.options.reason.as_deref(), Ok(detail), now)
    }
}

impl Host {
    pub fn prepare(&self, command: Command, operation: Option<Uuid>) -> Result<Prepared, Error> {
        command.check()?;
        let read = |name: &str, json: &Option<Result<String, String>>| {
            let most = self.settings.max.bounds.input;
            let value = json.clone().map(|json| match json? {
                json if json.len() > most => Err(format!("it is {}", too_large("input", most))),
                json => Value::from_json(json.as_bytes()).map_err(|error| error.to_string()),
            });
            value.transpose().map_err(|error| Error::InvalidRequest(format!("the {name} cannot be used: {error}")))
        };
        let options = &command.options;
        let (input, output) = (read("input", &options.input)?, read("output", &options.output)?);
        Ok(Prepared {
            input,
            output,
            context: read("context", &options.context)?,
            operation,
            condition: None,
            largest: AtomicUsize::new(0),
            targets: Mutex::default(),
            command,
        })
    }

    /// The command's version of a flow, or else the promoted one. It stays the same for all the command's instances.
    pub(super) async fn target(&self, prepared: &Prepared, flow: &str) -> Result<Chosen, Error> {
        if let Some(known) = prepared.targets.lock().get(flow) {
            return Ok(known.clone());
        }
        let reference = prepared.command.options.version.as_deref().map_or(flow.to_owned(), |version| {
            format!("{flow}@{}", version.strip_prefix(flow).and_then(|it| it.strip_prefix('@')).unwrap_or(version))
        });
        let (_, found, _) = self.flows.find(&reference).await?;
        if !found.is_promoted && !reference.contains('@') {
            return Err(Error::FlowNotFound(format!("no version of `{flow}` is promoted, so name the one to go to")));
        }
        let chosen = Chosen { flow: self.flows.by_digest(found.digest).await?, digest: found.digest, catalog: None };
        Ok(prepared.targets.lock().entry(flow.to_owned()).or_insert(chosen).clone())
    }

    /// Finds a wrong version, map or task before an operation begins, as far as its query tells the flow.
    /// Gives the version that it migrates to, which a later `promote` must not change.
    pub(super) async fn check_for_all(&self, prepared: &Prepared, query: &Query) -> Result<Option<String>, Error> {
        let (filter, options) = (self.filter(query.clone()).await?, &prepared.command.options);
        if !prepared.command.migrates() && prepared.command.verb != Verb::Rerun {
            return Ok(None);
        }
        let lacking = || {
            Error::InvalidRequest(format!(
                "versions and tasks are a flow's own, so `{}` needs a filter by flow",
                prepared.command.name()
            ))
        };
        let flow = filter.flow.as_deref().ok_or_else(lacking)?;
        let mut old = Vec::new();
        for digest in self.definitions_in(&filter).await? {
            old.push(self.flows.by_digest(digest).await?);
        }
        if prepared.command.migrates() {
            let (target, old) = (self.target(prepared, flow).await?, Vec::from_iter(old.iter().map(|flow| &**flow)));
            if !old.is_empty() {
                check_map(&options.map, &old, &target.flow).map_err(Error::InvalidRequest)?;
            }
            return Ok(Some(target.flow.version.clone()));
        } else if options.version.is_some() {
            old = vec![self.target(prepared, flow).await?.flow];
        }
        let checks =
            Vec::from_iter(old.iter().map(|flow| flow.check_rerun(options.task.as_deref().unwrap_or_default())));
        checks.into_iter().reduce(Result::or).unwrap_or(Ok(())).map(|()| None).map_err(Error::InvalidRequest)
    }

    /// For a filter that matches nothing: tells if it names a version or a task that its flow does not have.
    pub(super) async fn check_names(&self, query: &Query) -> Result<(), Error> {
        let filter = query.clone().filter()?;
        let Some(flow) = &filter.flow else { return Ok(()) };
        self.flows.find(&filter.version.as_ref().map_or(flow.clone(), |version| format!("{flow}@{version}"))).await?;
        let (Some(task), mut flows) = (&filter.task, Vec::new()) else { return Ok(()) };
        for version in self.flows.list(Some(flow)).await?.0 {
            flows.push(self.flows.by_digest(version.digest).await?);
        }
        let help = unknown_task(task, flows.iter().map(|flow| &**flow));
        help.map_or(Ok(()), |help| {
            Err(Error::InvalidRequest(format!("no version of {flow} has a task `{task}`{help}")))
        })
    }

    async fn definitions_in(&self, filter: &penstock_store::Filter) -> Result<Vec<Digest>, Error> {
        let mut digests = Vec::from_iter(
            self.store.counts(filter.clone(), Grouping::default()).await?.into_iter().map(|it| it.definition),
        );
        digests.sort_unstable();
        digests.dedup();
        Ok(digests)
    }

    pub async fn apply(&self, id: Uuid, prepared: &Prepared) -> Result<Applied, Error> {
        let Command { verb, options } = &prepared.command;
        let command = match verb {
            Verb::Rerun => return self.rerun(id, prepared).await.map(Applied::Created),
            _ if prepared.command.is_amendment() => return self.amend(id, prepared).await,
            Verb::Retry if options.is_now => {
                return self.retry_now(id, prepared.condition.clone()).await.map(|()| Applied::Changed);
            }
            Verb::Suspend => StoreCommand::Stop(Stop::Suspend),
            Verb::Resume => StoreCommand::Resume,
            Verb::Cancel => StoreCommand::Stop(if options.is_forced { Stop::Abort } else { Stop::Cancel }),
            Verb::SetPriority(priority) => StoreCommand::SetPriority(*priority),
            Verb::Purge => StoreCommand::Delete,
            Verb::Retry | Verb::Migrate | Verb::Skip | Verb::Edit => StoreCommand::Retry,
        };
        self.command_if(id, command, prepared.condition.clone()).await.map(|()| Applied::Changed)
    }

    pub(super) fn rules(&self, flow: &Flow) -> Rules {
        let has_ungranted_secret =
            !flow.pooled_calls.is_empty() && self.actions.environments.gives_ungranted_secret(flow);
        Rules::new(&self.settings, flow, self.store.format(), has_ungranted_secret)
    }

    /// A machine that has had no turn, as a stored instance's input and origin give it.
    pub fn machine_of(&self, flow: Arc<Flow>, id: Uuid, input: &str, origin: Option<&str>) -> Result<Machine, String> {
        let input = Value::from_stored(input).map_err(|error| format!("its input is damaged: {error}"))?;
        let origin =
            origin.map(serde_json::from_str).transpose().map_err(|error| format!("its origin is damaged: {error}"))?;
        Ok(self.actions.machine(flow, id, input).with_origin(origin.unwrap_or_default()))
    }
}
