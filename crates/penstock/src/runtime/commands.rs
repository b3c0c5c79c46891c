//! Commands on an instance. They travel through the store, so they need no worker and reach any host.

use std::sync::Arc;
use std::time::Duration;

use penstock_flow::Value;
use penstock_flow::machine::{HURRY, OWN_SOURCE};
use penstock_store::{Amendment, AuditEntry, Command, Commanded, Condition, InstanceCommand, Stop, Submission};
use uuid::Uuid;

use super::Host;
use super::state::{HostState, Phase};
use crate::actor::Change;
use crate::api::instance::retry_pause;
use crate::core::batcher::SystemChange;
use crate::core::change::stored_event;
use crate::core::operation::{check_record, unmatched};
use crate::core::replies::Reply;
use crate::error::Error;
use crate::id::InstanceId;

/// How many times a stop is looked in on, at gaps that double from a millisecond: about a second in all.
const LOOKS: u32 = 10;

fn outcome(id: Uuid, commanded: Commanded) -> Result<(), Error> {
    match commanded {
        Commanded::Done | Commanded::Pending => Ok(()),
        Commanded::Refused(status) => Err(Error::WrongStatus(status)),
        Commanded::Overlaps(other) => Err(Error::Overlap(InstanceId(other))),
        Commanded::ChildHasCleanup(child) => Err(Error::InvalidRequest(format!(
            "its child {child} is still under way and has work to undo, and a rerun would start a second beside it; \
             `retry` the instance instead"
        ))),
        Commanded::Replaced => Err(Error::Replaced),
        Commanded::Unmatched(mismatch) => Err(unmatched(mismatch)),
        Commanded::NotFound => Err(Error::InstanceNotFound(InstanceId(id))),
    }
}

/// `None` for a command that only moves an instance between hosts.
fn as_change(command: Command) -> Option<Change<'static>> {
    let (action, detail) = match command {
        Command::Stop(Stop::Suspend) => ("suspend", None),
        Command::Stop(Stop::Cancel) => ("cancel", None),
        Command::Stop(Stop::Abort) => ("cancel", Some("forced")),
        Command::Resume => ("resume", None),
        Command::Retry => ("retry", None),
        Command::SetPriority(level) => ("priority", Some(level.as_str())),
        Command::Delete => ("purge", None),
        Command::HandOver | Command::Evict => return None,
    };
    Some(Change { action, detail: detail.map(str::to_owned), ..Change::default() })
}

impl Host {
    /// Puts a request in the batcher, and again if the lease ended before it was written.
    pub(super) async fn ask<T>(
        &self,
        audit: Option<AuditEntry>,
        request: impl Fn(&mut HostState, Reply<T>),
    ) -> Result<T, Error> {
        let audit = audit.map(Arc::new);
        loop {
            let (reply, answer) = Reply::new(audit.clone());
            self.update(|state| match state.phase {
                Phase::Closed => Err(Error::Closed),
                _ => state.check_store().map(|()| request(state, reply)),
            })?;
            if let Ok(answer) = answer.await {
                return answer;
            }
        }
    }

    pub(super) async fn change_system(&self, change: SystemChange, audit: Option<AuditEntry>) -> Result<(), Error> {
        self.ask(audit, |state, reply| state.batcher.change_system(change.clone(), reply)).await
    }

    /// `None` unless this host holds a quick run with that id.
    fn command_quick(&self, id: Uuid, command: Command) -> Option<Result<(), Error>> {
        let state = &mut *self.state.lock();
        let loaded = state.loaded.get_mut(&id).filter(|loaded| loaded.is_quick)?;
        let Command::Stop(stop @ (Stop::Cancel | Stop::Abort)) = command else {
            return Some(Err(Error::InvalidRequest("a quick run can only be cancelled".to_owned())));
        };
        loaded.stop = Some(stop);
        state.notify(id);
        Some(Ok(()))
    }

    pub async fn command(&self, id: Uuid, command: Command) -> Result<(), Error> {
        self.command_if(id, command, None).await
    }

    pub(super) async fn command_if(
        &self,
        id: Uuid,
        command: Command,
        condition: Option<Arc<Condition>>,
    ) -> Result<(), Error> {
        if let Some(done) = self.command_quick(id, command) {
            return done;
        }
        let audit = as_change(command).and_then(|change| change.audited(self.clock.now()));
        let sent = InstanceCommand { id, command, condition };
        let commanded = self.ask(audit, |state, reply| state.batcher.command(sent.clone(), reply)).await?;
        match commanded {
            Commanded::Pending if matches!(command, Command::Stop(_)) => self.let_stop(id).await,
            other => outcome(id, other),
        }
    }

    /// False if the instance has changed since it was read, and nothing was stored.
    pub(super) async fn send_amendment(
        &self,
        amendment: Amendment,
        action: &str,
        detail: String,
    ) -> Result<bool, Error> {
        let audit = Change { action, detail: Some(detail), ..Change::default() }.audited(self.clock.now());
        let answer = self.ask(audit, |state, reply| state.batcher.amend(amendment.clone(), reply)).await?;
        answer.map_or(Ok(false), |commanded| outcome(amendment.id(), commanded).map(|()| true))
    }

    /// A message carries it, so that it reaches the instance wherever that is, and survives a crash.
    pub async fn retry_now(&self, id: Uuid, condition: Option<Arc<Condition>>) -> Result<(), Error> {
        let record = self.record(id).await?;
        let Some(until) = retry_pause(&record) else { return self.command_if(id, Command::Retry, condition).await };
        check_record(condition.as_deref(), &record)?;
        let texts =
            [("specversion", "1.0"), ("id", &self.clock.new_id().to_string()), ("source", OWN_SOURCE), ("type", HURRY)];
        let attributes = texts.map(|(name, text)| (name, Value::from(text))).into_iter();
        let event = Value::object(attributes.chain([("data", until.as_micros().into())]));
        let audit =
            Change { action: "retry", detail: Some("now".to_owned()), ..Change::default() }.audited(self.clock.now());
        self.submit_audited(Submission { event: stored_event(&event), to: Some(id) }, false, audit).await.map(drop)
    }

    /// The stop is already durable. Most take effect at once, and the caller would like to see that.
    async fn let_stop(&self, id: Uuid) -> Result<(), Error> {
        for look in 0..LOOKS {
            tokio::time::sleep(Duration::from_millis(1 << look)).await;
            if self.store.instance(id).await?.is_none_or(|record| record.host.is_none() || record.is_cancelling) {
                break;
            }
        }
        Ok(())
    }
}
