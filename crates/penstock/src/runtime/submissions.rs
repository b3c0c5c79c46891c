//! Events from callers. They travel through the store and need no lock, unless the caller waits for their effect.

use std::sync::Arc;
use std::time::Duration;

use penstock_store::{AuditEntry, Command, Commanded, Event, Status, Submission, Submitted};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::Host;
use crate::actor::{self, Change};
use crate::core::backoff::Backoff;
use crate::error::Error;
use crate::id::InstanceId;
use crate::settings::LockedAction;

const BASIC_GAP: Duration = Duration::from_millis(100);
const FIRST_GAP: Duration = Duration::from_millis(5);
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// While there is one, this host takes the instance if it is free, runs it in the foreground, and keeps it loaded.
struct WaitingSender<'a> {
    host: &'a Host,
    id: Uuid,
    /// Tells when the instance goes idle or leaves.
    waker: Arc<Notify>,
}

impl Drop for WaitingSender<'_> {
    fn drop(&mut self) {
        let state = &mut *self.host.state.lock();
        // The other holder of the waker is the map itself.
        if Arc::strong_count(&std::mem::take(&mut self.waker)) == 2 {
            state.waiting_senders.remove(&self.id);
            state.notify(self.id);
        }
    }
}

impl Host {
    /// Gives the position of the event's message, or 0 for one that is published. `None` is a duplicate.
    ///
    /// Events that come in bulk keep their order, and one that comes alone does not wait for them.
    pub async fn submit(&self, Submission { event, to }: Submission, is_bulk: bool) -> Result<Option<i64>, Error> {
        let flow = match to.filter(|_| actor::namespaces().is_some_and(|own| own.iter().count() > 1)) {
            Some(id) => Some(self.record(id).await?.flow),
            None => None,
        };
        let event = actor::confine_event(event, flow.as_deref());
        let (action, target) = if to.is_some() { ("send", "") } else { ("publish", event.id.as_str()) };
        let (detail, namespaces) = (Some(event.kind.clone()), event.audience.owners().cloned());
        let audit = Change { action, target, flow: None, detail, namespaces }.audited(self.clock.now());
        self.submit_audited(Submission { event, to }, is_bulk, audit).await
    }

    pub(super) async fn submit_audited(
        &self,
        submission: Submission,
        is_bulk: bool,
        audit: Option<AuditEntry>,
    ) -> Result<Option<i64>, Error> {
        let submitted =
            self.ask(audit, |state, reply| state.batcher.submit(submission.clone(), is_bulk, reply)).await?;
        self.position(submitted, submission.to)
    }

    pub(super) fn position(&self, submitted: Submitted, to: Option<Uuid>) -> Result<Option<i64>, Error> {
        match submitted {
            Submitted::Published { is_duplicate } => Ok((!is_duplicate).then_some(0)),
            Submitted::Sent { is_duplicate, position } => Ok((!is_duplicate).then_some(position)),
            Submitted::Refused(status) => Err(Error::WrongStatus(status)),
            Submitted::TakenOver(rerun) => Err(Error::TakenOver(InstanceId(rerun))),
            Submitted::InboxFull => {
                let most = self.settings.max.inbox;
                Err(Error::Busy(format!("the instance has {most} events that it has yet to take (`max.inbox`)")))
            }
            Submitted::NotFound => Err(Error::InstanceNotFound(InstanceId(to.unwrap_or_default()))),
        }
    }

    /// Sends an event, and returns when the instance is next idle or has stopped, or once `limit` is up.
    pub async fn send_and_wait(&self, event: Event, id: Uuid, limit: Duration) -> Result<(), Error> {
        let sender =
            WaitingSender { host: self, id, waker: self.state.lock().waiting_senders.entry(id).or_default().clone() };
        // With no workers it can only wait for the host that has the instance.
        if self.settings.queue.workers > 0 {
            sender.acquire().await?;
        }
        let position = self.submit(Submission { event, to: Some(id) }, false).await?.unwrap_or(0);
        timeout(limit, sender.until_idle(position)).await.unwrap_or(Ok(()))
    }
}

impl WaitingSender<'_> {
    /// Returns once no other host holds the instance.
    async fn acquire(&self) -> Result<(), Error> {
        let (Self { host, id, .. }, rules) = (self, &self.host.settings.persistence);
        let (deadline, mut gaps) = (Instant::now() + rules.locked_timeout, Backoff::new(FIRST_GAP, 2.0, LONGEST_GAP));
        let is_here = || host.state.lock().loaded.contains_key(id);
        while !is_here() {
            let left = deadline.saturating_duration_since(Instant::now());
            // Read before it is asked, because it may then let go at any moment.
            let gives_up = rules.locked_action == LockedAction::None || left.is_zero();
            let holder = if gives_up { host.store.instance(*id).await?.and_then(|record| record.host) } else { None };
            // The batch that carries this also adopts the instance, if it is free.
            let asked = host.ask(None, |state, reply| state.batcher.command(Command::HandOver.to(*id), reply)).await?;
            if asked != Commanded::Pending || is_here() {
                break;
            } else if let Some(holder) = holder {
                return Err(Error::Locked(holder));
            }
            let jitter = 0.5 + f64::from(host.clock.new_id().as_bytes()[15]) / 510.0;
            let gap =
                if rules.locked_action == LockedAction::Basic { BASIC_GAP } else { gaps.next_gap().mul_f64(jitter) };
            sleep(left.min(gap)).await;
        }
        Ok(())
    }

    async fn until_idle(&self, position: i64) -> Result<(), Error> {
        let mut gaps = Backoff::new(Duration::from_millis(1), 2.0, BASIC_GAP);
        loop {
            let notified = self.waker.notified();
            let seen = self.host.state.lock().loaded.get(&self.id).map(|loaded| loaded.idle_after);
            match seen {
                Some(Some(seen)) if seen >= position => return Ok(()),
                Some(_) => notified.await,
                // Its last commit is on its way, or only another host can run it.
                None => {
                    let is_busy = self.host.store.instance(self.id).await?.is_some_and(|it| match it.status {
                        Status::Waiting => it.inbox_seen < position,
                        status => matches!(status, Status::Pending | Status::Running),
                    });
                    if !is_busy || *self.host.has_left.borrow() {
                        return Ok(());
                    }
                    sleep(gaps.next_gap()).await;
                }
            }
        }
    }
}
