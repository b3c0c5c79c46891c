//! Carries changes to the store, one group at a time, and keeps the lease.
//!
//! A group leaves as soon as the last one has landed. So a lone change does not wait, and under load groups grow
//! by themselves.

use std::sync::Arc;
use std::time::Duration;

use penstock_flow::Timestamp;
use penstock_store::{Claimed, Command, Commanded, Group, NewHost, Purge, Receipt, Stop, StoreError};
use tokio::time::{Instant, sleep, sleep_until};

use super::core::{Core, Lease, Phase};
use super::outbox::{AfterCheckpoint, Replies, piece};
use super::seat::Seat;
use super::waiters::Ending;
use super::{Duty, Host, driver};
use crate::error::Error;
use crate::flows::need_name;

/// How many renewal periods a lease lasts.
const LEASE_PERIODS: u32 = 3;
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

struct Committer {
    host: Arc<Host>,
    renew_at: Instant,
    /// The latest that it next looks for due timers, and the earliest that it next purges.
    poll_at: Instant,
    purge_at: Instant,
    next_timer: Option<Timestamp>,
}

/// The first group lands before this returns, so that no start overtakes what was already queued.
pub(super) async fn start(host: &Arc<Host>) -> Result<(), StoreError> {
    let now = Instant::now();
    let mut committer = Committer { host: host.clone(), renew_at: now, poll_at: now, purge_at: now, next_timer: None };
    // A command that only reads should not wait for the store's writer.
    if host.duty != Duty::Client || host.store.has_dead_hosts().await? {
        host.update(|core| core.outbox.wants_upkeep = true);
        committer.join().await?;
        committer.send().await?;
    }
    let host = host.clone();
    tokio::spawn(async move {
        tokio::select! {
            () = committer.run() => {}
            () = notice_others(&host) => {}
        }
        let lease = host.update(|core| core.lease.take());
        if let Some(Lease { host: id, .. }) = lease
            && let Err(error) = host.store.leave(id).await
        {
            tracing::warn!("{error}; this host's instances will be free when its lease runs out");
        }
        host.has_left.send_replace(true);
    });
    Ok(())
}

async fn notice_others(host: &Host) {
    loop {
        host.store.changed().await;
        host.elsewhere.send_replace(());
        host.update(|core| core.outbox.wants_upkeep |= host.duty != Duty::Client);
    }
}

impl Committer {
    async fn run(&mut self) {
        let mut delay = FIRST_RETRY;
        loop {
            self.wait_for_work().await;
            let is_last = self.host.update(|core| core.phase == Phase::Closed && core.outbox.is_empty());
            if is_last {
                return;
            }
            // Starts and commands need no lease, so they go out even if it cannot join.
            let joined = self.join().await;
            let Err(error) = self.send().await.and(joined) else {
                delay = FIRST_RETRY;
                continue;
            };
            tracing::warn!("{error}");
            if self.host.update(|core| core.phase == Phase::Closed) {
                return self.host.update(|core| core.outbox = Default::default());
            }
            sleep(delay).await;
            delay = LONGEST_RETRY.min(delay * 2);
        }
    }

    async fn wait_for_work(&self) {
        while !self.host.core.lock().has_work() {
            tokio::select! {
                biased;
                () = self.host.work.notified() => {}
                () = sleep_until(self.renew_at.min(self.poll_at)), if self.host.duty != Duty::Client => return,
                () = self.host.clock.sleep_until(self.next_timer) => return,
            }
        }
    }

    async fn join(&mut self) -> Result<(), StoreError> {
        let Host { duty, settings, .. } = &*self.host;
        if *duty == Duty::Client || self.host.update(|core| core.lease.is_some() || core.phase > Phase::Open) {
            return Ok(());
        }
        let (asked_at, lease) = (Instant::now(), settings.persistence.lock_renewal_period * LEASE_PERIODS);
        let joining = NewHost {
            name: self.host.name.clone(),
            offers: self.host.actions.offers().iter().map(need_name).collect(),
            background_workers: if *duty == Duty::Serve { settings.queue.background_workers } else { 0 },
            lease,
        };
        let host = self.host.store.join(joining).await?;
        self.renew_at = asked_at + settings.persistence.lock_renewal_period;
        self.host.update(|core| core.lease = Some(Lease { host, until: asked_at + lease }));
        Ok(())
    }

    fn gather(&self, core: &mut Core) -> (Group, Replies) {
        let now = self.host.clock.now();
        let is_urgent = core.scheduler.has_urgent_work(now);
        let (mut group, replies, changes_queue) = core.outbox.take(is_urgent);
        group.router = Some(self.host.router.clone());
        group.host = core.lease.map(|lease| lease.host);
        group.now = now.as_micros();
        group.renew_lease = self.renew_at <= Instant::now();
        let is_host = self.host.duty != Duty::Client;
        group.upkeep |= is_host && self.poll_at <= Instant::now() || self.next_timer.is_some_and(|due| due <= now);
        core.counts.polls += u64::from(group.upkeep);
        if group.upkeep && is_host && self.purge_at <= Instant::now() {
            let rules = &self.host.settings.persistence;
            let before = |span: Option<Duration>| group.now.checked_sub(span?.as_micros().try_into().ok()?);
            let [ended, faulted, events] = [rules.retain, rules.retain_faulted, rules.retain_events].map(before);
            group.purge = Some(Purge { ended, faulted, events, piece: piece(is_urgent) });
        }
        group.claims = core.scheduler.take_claims();
        if group.host.is_some() && (changes_queue || group.upkeep || !group.claims.is_empty()) {
            group.survey = Some(if self.host.duty == Duty::Serve { core.scheduler.survey_depth() } else { 0 });
            let is_missing = |id: &_| core.can_hold() && !core.loaded.contains_key(id);
            group.adoptions = core.own.iter().chain(core.visits.keys()).copied().filter(is_missing).collect();
        }
        (group, replies)
    }

    async fn send(&mut self) -> Result<(), StoreError> {
        let (host, sent_at) = (self.host.clone(), Instant::now());
        let (group, replies) = self.gather(&mut host.core.lock());
        let group = Arc::new(group);
        let landed = host.store.commit(group.clone()).await;
        let group = Arc::unwrap_or_clone(group);
        let mut receipt = match landed {
            Ok(receipt) => receipt,
            Err(error) => {
                host.update(|core| self.fail(core, group, replies, &error));
                if matches!(error, StoreError::LeaseLost)
                    && let Some(lease) = self.lose_lease()
                {
                    _ = host.store.leave(lease.host).await;
                }
                return Err(error);
            }
        };
        let period = host.settings.persistence.lock_renewal_period;
        if group.renew_lease {
            self.renew_at = sent_at + period;
        }
        let next_poll = sent_at + host.settings.persistence.detection_period;
        if group.upkeep {
            self.poll_at = next_poll;
        }
        if group.purge.is_some() && !receipt.has_more_to_purge {
            self.purge_at = next_poll;
        }
        if receipt.has_revoked {
            // A cancel that a dead host never carried out has now ended its instance.
            host.elsewhere.send_replace(());
        }
        host.update(|core| {
            let is_behind = receipt.has_more_to_purge || receipt.survey.as_ref().is_some_and(|it| it.has_broadcasts);
            core.outbox.wants_upkeep |= is_behind && core.phase == Phase::Open;
            if let Some(lease) = core.lease.as_mut().filter(|_| group.renew_lease) {
                lease.until = sent_at + period * LEASE_PERIODS;
            }
            core.outbox.landed();
            self.take_on(core, &group, &mut receipt);
        });
        answer(&host, group, replies, receipt);
        Ok(())
    }

    fn lose_lease(&mut self) -> Option<Lease> {
        self.next_timer = None;
        self.host.update(|core| {
            let lease = core.lease;
            core.lose_lease(self.host.clock.now());
            lease
        })
    }

    fn fail(&self, core: &mut Core, group: Group, replies: Replies, error: &StoreError) {
        let now = self.host.clock.now();
        core.outbox.landed();
        group.claims.iter().for_each(|claim| core.scheduler.claimed(*claim, [], now));
        core.ignore_queue(now);
        core.outbox.put_back(group, replies.checkpoints);
        // Those who are left unanswered ask again.
        if !matches!(error, StoreError::LeaseLost) {
            let error = || Error::Store(error.to_string().into());
            replies.starts.into_iter().for_each(|reply| _ = reply.send(Err(error())));
            replies.posts.into_iter().for_each(|reply| _ = reply.send(Err(error())));
            replies.commands.into_iter().for_each(|reply| _ = reply.send(Err(error())));
        }
    }

    /// Loads what the group claimed, and learns what else there is to do.
    fn take_on(&mut self, core: &mut Core, group: &Group, receipt: &mut Receipt) {
        let now = self.host.clock.now();
        for (claim, claimed) in group.claims.iter().zip(receipt.claims.drain(..)) {
            core.scheduler.claimed(*claim, claimed.iter().map(|claimed| claimed.id), now);
            claimed.into_iter().for_each(|claimed| self.load(core, claimed));
        }
        receipt.adoptions.drain(..).flatten().for_each(|claimed| self.load(core, claimed));
        let Some(survey) = &receipt.survey else { return };
        survey.orders.iter().for_each(|order| core.obey(*order, now));
        survey.notices.iter().for_each(|notice| core.heed(*notice));
        self.host.flows.forget_before(survey.catalog);
        self.next_timer = None;
        if self.host.duty == Duty::Serve && core.can_hold() {
            self.next_timer = survey.next_timer.map(Timestamp::from_micros);
            core.scheduler.surveyed(survey, now);
        }
    }

    fn load(&self, core: &mut Core, claimed: Claimed) {
        // A closed host frees it as it leaves.
        if core.phase < Phase::Closed {
            let seat = Seat::stored(&self.host, core, claimed.id, claimed.priority, claimed.revision);
            tokio::spawn(driver::resume(seat, claimed));
        }
    }
}

fn answer(host: &Host, group: Group, replies: Replies, receipt: Receipt) {
    replies.starts.into_iter().zip(receipt.starts).for_each(|(reply, started)| _ = reply.send(Ok(started)));
    replies.posts.into_iter().zip(receipt.posts).for_each(|(reply, posted)| _ = reply.send(Ok(posted)));
    let checkpoints = group.checkpoints.into_iter().zip(receipt.checkpoints).zip(replies.checkpoints);
    for ((checkpoint, status), after) in checkpoints {
        match (after, status) {
            (AfterCheckpoint::Continue(driver), Some(_)) => _ = driver.send(()),
            (AfterCheckpoint::Leave(starter), Some(status)) => {
                if let Some(ending) = Ending::of(status, checkpoint.next) {
                    host.announce(checkpoint.id, &ending);
                    starter.map(|starter| starter.send(ending));
                }
            }
            (_, None) => {}
        }
    }
    for (((id, command), commanded), reply) in group.commands.into_iter().zip(receipt.commands).zip(replies.commands) {
        if commanded == Commanded::Done && matches!(command, Command::Stop(stop) if stop != Stop::Suspend) {
            host.announce(id, &Ending::Cancelled);
        }
        _ = reply.send(Ok(commanded));
    }
}
