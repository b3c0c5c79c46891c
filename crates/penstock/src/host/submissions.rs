//! Events from callers. They travel through the store and need no lock, unless the caller waits for their effect.

use std::sync::Arc;
use std::time::Duration;

use penstock_store::{Command, Commanded, Event, Status, Submission, Submitted};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::Host;
use crate::error::Error;
use crate::instance::InstanceId;
use crate::settings::LockedAction;

const BASIC_GAP: Duration = Duration::from_millis(100);
const FIRST_GAP: Duration = Duration::from_millis(5);
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// While there is one, this host takes the instance if it is free, runs it in the foreground, and keeps it loaded.
struct Visit<'a> {
    host: &'a Host,
    id: Uuid,
    /// Tells when the instance goes idle or leaves.
    waker: Arc<Notify>,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let core = &mut *self.host.core.lock();
        // The other holder of the bell is the map itself.
        if Arc::strong_count(&std::mem::take(&mut self.waker)) == 2 {
            core.visits.remove(&self.id);
            core.notify(self.id);
        }
    }
}

impl Host {
    /// Gives the position of the event's message, or 0 for one that is published. `None` is a duplicate.
    pub async fn submission(&self, event: Event, to: Option<Uuid>) -> Result<Option<i64>, Error> {
        self.submit(Submission { event, to }, false).await
    }

    /// As [`Self::submission`]. The events of batches keep their order, and one that comes alone does not wait for them.
    pub async fn submit(&self, submission: Submission, is_bulk: bool) -> Result<Option<i64>, Error> {
        match self.ask(|core, reply| core.outbox.submission(submission.clone(), is_bulk, reply)).await? {
            Submitted::Published { is_duplicate } => Ok((!is_duplicate).then_some(0)),
            Submitted::Sent { is_duplicate, position } => Ok((!is_duplicate).then_some(position)),
            Submitted::Refused(status) => Err(Error::WrongStatus(status)),
            Submitted::InboxFull => {
                let most = self.settings.max.inbox;
                Err(Error::Busy(format!("the instance has {most} events that it has yet to take (`max.inbox`)")))
            }
            Submitted::NotFound => Err(Error::InstanceNotFound(InstanceId(submission.to.unwrap_or_default()))),
        }
    }

    /// Sends an event, and returns when the instance is next idle or has stopped, or once `limit` is up.
    pub async fn visit(&self, event: Event, id: Uuid, limit: Duration) -> Result<(), Error> {
        let visit = Visit { host: self, id, waker: self.core.lock().visits.entry(id).or_default().clone() };
        // With no workers it can only wait for the host that has the instance.
        if self.settings.queue.workers > 0 {
            visit.acquire().await?;
        }
        let position = self.submission(event, Some(id)).await?.unwrap_or(0);
        timeout(limit, visit.settle(position)).await.unwrap_or(Ok(()))
    }
}

impl Visit<'_> {
    /// Returns once no other host holds the instance.
    async fn acquire(&self) -> Result<(), Error> {
        let (Self { host, id, .. }, rules) = (self, &self.host.settings.persistence);
        let (deadline, mut gap) = (Instant::now() + rules.locked_timeout, FIRST_GAP);
        let is_here = || host.core.lock().loaded.contains_key(id);
        while !is_here() {
            let left = deadline.saturating_duration_since(Instant::now());
            // Read before it is asked, because it may then let go at any moment.
            let gives_up = rules.locked_action == LockedAction::None || left.is_zero();
            let holder = if gives_up { host.store.instance(*id).await?.and_then(|record| record.host) } else { None };
            // The batch that carries this also adopts the instance, if it is free.
            let asked = host.ask(|core, reply| core.outbox.command(*id, Command::HandOver, reply)).await?;
            if asked != Commanded::Pending || is_here() {
                break;
            } else if let Some(holder) = holder {
                return Err(Error::Locked(holder));
            }
            let jitter = 0.5 + f64::from(host.clock.new_id().as_bytes()[15]) / 510.0;
            sleep(left.min(if rules.locked_action == LockedAction::Basic { BASIC_GAP } else { gap.mul_f64(jitter) }))
                .await;
            gap = LONGEST_GAP.min(gap * 2);
        }
        Ok(())
    }

    async fn settle(&self, position: i64) -> Result<(), Error> {
        let mut gap = Duration::from_millis(1);
        loop {
            let notified = self.waker.notified();
            let seen = self.host.core.lock().loaded.get(&self.id).map(|loaded| loaded.idle.map(|idle| idle.inbox_seen));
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
                    sleep(gap).await;
                    gap = BASIC_GAP.min(gap * 2);
                }
            }
        }
    }
}
