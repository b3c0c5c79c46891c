//! The commands that change an instance's state: its version, its data or its position.
//!
//! Each reads the state, changes it here, and stores it only if the instance is still as it was. So it needs no worker, and
//! works on an instance that is suspended or has faulted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use penstock_flow::machine::{Choice, check_map};
use penstock_flow::{Flow, task_name};
use penstock_store::{Amendment, Command as StoreCommand, Mismatch, Status, StoredState};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::Host;
use super::catalog::{Chosen, name_of};
use super::mending::{Applied, Prepared};
use super::migration::{self, MigrationRequest};
use crate::api::command::{Command, Verb};
use crate::api::instance::fault;
use crate::core::backoff::Backoff;
use crate::core::instance::{Draft, Migration};
use crate::core::operation::unmatched;
use crate::error::Error;
use crate::id::InstanceId;

/// One attempt's view of an instance.
pub(super) struct Read {
    pub stored: StoredState,
    pub flow: Arc<Flow>,
    pub draft: Draft,
}

impl Host {
    pub(super) async fn read(&self, id: Uuid, prepared: &Prepared) -> Result<Read, Error> {
        let stored = self.store.state(id).await?.ok_or(Error::InstanceNotFound(InstanceId(id)))?;
        if !prepared.command.verb.applies_to(stored.status) {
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

    pub(super) async fn amend(&self, id: Uuid, prepared: &Prepared) -> Result<Applied, Error> {
        let (Command { verb, options }, mut has_asked) = (&prepared.command, false);
        let deadline = Instant::now() + self.settings.persistence.locked_timeout;
        let (mut task, mut gaps) =
            (options.task.clone(), Backoff::new(Duration::from_millis(2), 2.0, Duration::from_millis(200)));
        loop {
            let mut read = match self.read(id, prepared).await {
                // Its host may have moved it and run it to its end.
                Err(Error::WrongStatus(_) | Error::InstanceNotFound(_))
                    if has_asked && self.has_target(id, prepared).await =>
                {
                    return Ok(Applied::Changed);
                }
                read => read?,
            };
            if prepared.operation.is_some_and(|operation| !read.draft.parts().0.note_operation(operation)) {
                return Ok(Applied::Changed);
            }
            // An edit or a migration may still serve the undos of a cancel.
            if matches!(verb, Verb::Retry | Verb::Skip)
                && let Some(refusal) = read.draft.parts().0.refusal_after_rerun()
            {
                return Err(Error::InvalidRequest(refusal.detail.unwrap_or_default()));
            }
            let (request, details) = self.migrate_draft(prepared, &mut read, has_asked).await?.unzip();
            if *verb == Verb::Migrate && request.is_none() {
                return Ok(if has_asked { Applied::Changed } else { Applied::Unchanged });
            } else if options.is_dry_run {
                return Ok(Applied::Changed);
            }
            let Read { stored, mut draft, .. } = read;
            let mended = self.mend(id, prepared, &mut draft, &mut task, stored.status).await?;
            let detail = Vec::from_iter(details.into_iter().chain(mended)).join(", and ");
            if stored.is_held && Instant::now() >= deadline && (has_asked || request.is_none()) {
                let host = self.store.instance(id).await?.and_then(|record| record.host).unwrap_or_default();
                return Err(Error::Busy(format!(
                    "the host {host} holds the instance and did not let go, so nothing was changed"
                )));
            } else if let Some(request) = request.filter(|_| stored.is_held) {
                has_asked = true;
                if self.ask_to_migrate(id, &request, detail).await? {
                    return Ok(Applied::Changed);
                }
            } else if stored.is_held {
                self.command(id, StoreCommand::Evict).await?;
                sleep(gaps.next_gap()).await;
            } else {
                let now = self.clock.now();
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

    /// Checks the operation's condition, and gives the version that the instance is to move to, if it is to move.
    async fn destination(
        &self,
        prepared: &Prepared,
        stored: &StoredState,
        flow: &Flow,
    ) -> Result<Option<Chosen>, Error> {
        let target =
            if prepared.command.migrates() { Some(self.target(prepared, &name_of(flow)).await?) } else { None };
        let is_there = target.as_ref().is_some_and(|target| target.digest == stored.definition);
        let checked =
            prepared.condition.as_ref().map(|it| it.check(stored.status, &flow.version, stored.labels.as_deref()));
        match checked {
            // This very command may have had the instance's host move it.
            Some(Err(Mismatch::Version)) if is_there && prepared.command.verb == Verb::Migrate => Ok(None),
            Some(Err(mismatch)) => Err(unmatched(mismatch)),
            // A migration to the version that it has replaces a request that waits for its host.
            _ => Ok(target.filter(|_| !is_there || stored.migration.is_some())),
        }
    }

    /// Moves the draft, if the instance is to move. Gives the request that does the same on a host, and says what it has done.
    async fn migrate_draft(
        &self,
        prepared: &Prepared,
        read: &mut Read,
        has_asked: bool,
    ) -> Result<Option<(MigrationRequest, String)>, Error> {
        let Some(target) = self.destination(prepared, &read.stored, &read.flow).await? else { return Ok(None) };
        let (Read { stored, flow, draft }, options) = (read, &prepared.command.options);
        // An operation's map is for all the versions that its instances have.
        if prepared.operation.is_none() && !(has_asked && target.digest == stored.definition) {
            check_map(&options.map, &[flow], &target.flow).map_err(Error::InvalidRequest)?;
        }
        let is_for_version =
            !options.map.is_empty() || prepared.condition.as_ref().is_some_and(|it| it.version.is_some());
        let request = MigrationRequest::new(&prepared.command, is_for_version.then(|| flow.version.clone()), &target);
        let moved = Some(self.moved(draft.parts().0, &target, &request)?);
        if !options.is_dry_run {
            self.flows.route_earlier_events(flow, &target).await?;
        }
        let detail = migration::detail(draft.parts().0, &request);
        draft.migrate(Migration { moved, entry: None, request: stored.migration.clone() });
        Ok(Some((request, detail)))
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
