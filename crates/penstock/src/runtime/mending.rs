//! Carries out an operator's command on one instance.
//!
//! One that changes the instance's state reads that, changes it here, and stores it only if the instance is still as it
//! was. So it needs no worker, and works on an instance that is suspended or has faulted.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_flow::expr::bounds::too_large;
use penstock_flow::machine::{Choice, Entry, Machine, Outcome, check_map, unknown_task};
use penstock_flow::{Flow, Timestamp, Value, task_name};
use penstock_store::{Amendment, Command as StoreCommand, Digest, Grouping, Status, Stop, StoredState};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::Host;
use super::catalog::{Chosen, name_of};
use super::migration::{self, MigrationRequest};
use crate::api::command::{Command, Verb};
use crate::api::instance::fault;
use crate::api::query::Query;
use crate::core::backoff::Backoff;
use crate::core::instance::{Draft, Migration, Rules};
use crate::core::operation::moved_to;
use crate::error::Error;
use crate::id::InstanceId;

/// A command that has been checked, with its data read.
pub(crate) struct Prepared {
    pub command: Command,
    pub input: Option<Value>,
    pub output: Option<Value>,
    pub context: Option<Value>,
    /// The one that it is part of.
    pub operation: Option<Uuid>,
    /// The status that its operation's filter asks for.
    pub only_status: Option<Status>,
    /// The version that its operation's filter asks for.
    pub only_version: Option<String>,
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

    fn migrates(&self) -> bool {
        self.command.verb == Verb::Migrate
            || (self.command.verb == Verb::Retry && self.command.options.version.is_some())
    }
}

/// One attempt's view of an instance.
struct Read {
    stored: StoredState,
    flow: Arc<Flow>,
    draft: Draft,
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
            only_status: None,
            only_version: None,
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
        if !prepared.migrates() && prepared.command.verb != Verb::Rerun {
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
        if prepared.migrates() {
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
            Verb::Retry if options.is_now => return self.retry_now(id).await.map(|()| Applied::Changed),
            Verb::Suspend => StoreCommand::Stop(Stop::Suspend),
            Verb::Resume => StoreCommand::Resume,
            Verb::Cancel => StoreCommand::Stop(if options.is_forced { Stop::Abort } else { Stop::Cancel }),
            Verb::SetPriority(priority) => StoreCommand::SetPriority(*priority),
            Verb::Purge => StoreCommand::Delete,
            Verb::Retry | Verb::Migrate | Verb::Skip | Verb::Edit => StoreCommand::Retry,
        };
        self.command(id, command).await.map(|()| Applied::Changed)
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

    async fn read(&self, id: Uuid, prepared: &Prepared) -> Result<Read, Error> {
        let stored = self.store.state(id).await?.ok_or(Error::InstanceNotFound(InstanceId(id)))?;
        if !prepared.command.verb.applies_to(stored.status)
            || prepared.only_status.is_some_and(|it| it != stored.status)
        {
            return Err(Error::WrongStatus(stored.status));
        }
        let flow = self.flows.by_digest(stored.definition).await?;
        let restore = || {
            let machine = self.machine_of(flow.clone(), id, &stored.input, stored.origin.as_deref())?;
            Draft::restore(machine, self.rules(&flow), &stored)
        };
        // The parts are compressed.
        let size = stored.input.len() + stored.parts.iter().map(|part| 8 * part.1.len()).sum::<usize>();
        prepared.largest.fetch_max(size, Relaxed);
        let draft =
            penstock_flow::expr::pace::heavy(size, restore).map_err(|it| it.into_error(Error::InvalidRequest))?;
        Ok(Read { stored, flow, draft })
    }

    async fn has_target(&self, id: Uuid, prepared: &Prepared) -> bool {
        let Ok(record) = self.record(id).await else { return false };
        self.target(prepared, &record.flow).await.is_ok_and(|target| target.digest == record.definition)
    }

    async fn amend(&self, id: Uuid, prepared: &Prepared) -> Result<Applied, Error> {
        let (Command { verb, options }, mut has_asked) = (&prepared.command, false);
        let deadline = Instant::now() + self.settings.persistence.locked_timeout;
        let (mut task, mut gaps) =
            (options.task.clone(), Backoff::new(Duration::from_millis(2), 2.0, Duration::from_millis(200)));
        loop {
            let Read { stored, flow, mut draft } = match self.read(id, prepared).await {
                // Its host may have moved it and run it to its end.
                Err(Error::WrongStatus(_) | Error::InstanceNotFound(_))
                    if has_asked && self.has_target(id, prepared).await =>
                {
                    return Ok(Applied::Changed);
                }
                read => read?,
            };
            if prepared.operation.is_some_and(|operation| !draft.parts().0.note_operation(operation)) {
                return Ok(Applied::Changed);
            }
            let has_left_version = prepared.only_version.as_ref().is_some_and(|it| *it != flow.version);
            if has_left_version
                && !(prepared.migrates() && self.target(prepared, &name_of(&flow)).await?.digest == stored.definition)
            {
                return Err(Error::InvalidRequest(moved_to(&flow.version)));
            }
            let (mut details, mut request) = (Vec::new(), None);
            if prepared.migrates() {
                let target = self.target(prepared, &name_of(&flow)).await?;
                // An operation's map is for all the versions that its instances have.
                if prepared.operation.is_none() && !(has_asked && target.digest == stored.definition) {
                    check_map(&options.map, &[&flow], &target.flow).map_err(Error::InvalidRequest)?;
                }
                let is_there = target.digest == stored.definition && (stored.migration.is_none() || has_left_version);
                if is_there && *verb == Verb::Migrate {
                    return Ok(if has_asked { Applied::Changed } else { Applied::Unchanged });
                } else if !is_there {
                    let only_from =
                        (!options.map.is_empty() || prepared.only_version.is_some()).then(|| flow.version.clone());
                    let asked = request.insert(MigrationRequest::new(&prepared.command, only_from, &target));
                    let moved = Some(self.moved(draft.parts().0, &target, asked)?);
                    if !options.is_dry_run {
                        self.flows.route_earlier_events(&flow, &target).await?;
                    }
                    details.push(migration::detail(draft.parts().0, asked));
                    draft.migrate(Migration { moved, entry: None, request: stored.migration.clone() });
                }
            }
            if options.is_dry_run {
                return Ok(Applied::Changed);
            }
            details.extend(self.mend(id, prepared, &mut draft, &mut task, stored.status).await?);
            if stored.is_held && Instant::now() >= deadline && (has_asked || request.is_none()) {
                let host = self.store.instance(id).await?.and_then(|record| record.host).unwrap_or_default();
                return Err(Error::Busy(format!(
                    "the host {host} holds the instance and did not let go, so nothing was changed"
                )));
            } else if let Some(request) = request.filter(|_| stored.is_held) {
                has_asked = true;
                if self.ask_to_migrate(id, &request, details.join(", and ")).await? {
                    return Ok(Applied::Changed);
                }
            } else if stored.is_held {
                self.command(id, StoreCommand::Evict).await?;
                sleep(gaps.next_gap()).await;
            } else {
                let now = self.clock.now();
                let detail = details.join(", and ");
                draft.parts().1.history.push(prepared.entry(detail.clone(), now));
                let checkpoint =
                    draft.into_checkpoint(id, stored.revision, stored.status, now).map_err(Error::InvalidRequest)?;
                let retries = stored.status == Status::Faulted && matches!(verb, Verb::Retry | Verb::Skip);
                let rewrite = Amendment::Rewrite { checkpoint: checkpoint.into(), status: stored.status, retries };
                if self.send_amendment(rewrite, prepared.command.name(), detail).await? {
                    return Ok(Applied::Changed);
                }
            }
        }
    }

    /// Changes the data, and says how. `task` is set to the one that was meant, so that another attempt means no other.
    async fn mend(
        &self,
        id: Uuid,
        prepared: &Prepared,
        draft: &mut Draft,
        task: &mut Option<String>,
        status: Status,
    ) -> Result<Option<String>, Error> {
        let (verb, now) = (prepared.command.verb, self.clock.now());
        if let Some(context) = &prepared.context {
            let (machine, effects) = draft.parts();
            machine.replace_context(context, now, effects).map_err(Error::InvalidRequest)?;
            return Ok(Some("replaced the context".to_owned()));
        } else if verb != Verb::Skip && prepared.input.is_none() {
            return Ok((verb == Verb::Retry).then(|| "retried".to_owned()));
        }
        let error =
            if status == Status::Faulted { self.store.instance(id).await?.and_then(|it| it.outcome) } else { None };
        let failed_at = error.map(|error| fault(&error).instance.unwrap_or_default());
        let (choice, (machine, effects)) =
            (Choice { name: task.as_deref(), failed_at: failed_at.as_deref() }, draft.parts());
        let pointer = match &prepared.input {
            Some(input) => machine.replace_input(choice, input, now, effects),
            None => machine.skip(choice, prepared.output.as_ref(), now, effects),
        };
        let name = task_name(task.insert(pointer.map_err(Error::InvalidRequest)?.to_string()));
        Ok(Some(match (verb, &prepared.output) {
            (Verb::Skip, Some(_)) => format!("ended `{name}` with a given output"),
            (Verb::Skip, None) => format!("skipped `{name}`"),
            _ if name.is_empty() => "retried the flow with a given input".to_owned(),
            _ => format!("retried `{name}` with a given input"),
        }))
    }
}
