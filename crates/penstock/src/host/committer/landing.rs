//! What a host does with a batch's receipt.

use std::time::Duration;

use penstock_flow::Timestamp;
use penstock_store::{Batch, Claimed, Command, Commanded, Receipt, Started, Stop};
use tokio::time::Instant;

use super::{Committer, LEASE_PERIODS};
use crate::host::core::{Core, Phase};
use crate::host::handle::InstanceHandle;
use crate::host::outbox::{AfterCheckpoint, Replies};
use crate::host::waiters::Ending;
use crate::host::{Host, HostMode, driver};

/// So that a lease is not looked at just before it runs out.
const LAPSE_MARGIN: Duration = Duration::from_millis(5);

impl Committer {
    pub(super) async fn land(&mut self, batch: Batch, replies: Replies, mut receipt: Receipt, sent_at: Instant) {
        let host = self.host.clone();
        let period = host.settings.persistence.lock_renewal_period;
        if batch.renew_lease {
            self.renew_at = sent_at + period;
        }
        let next_poll = sent_at + host.settings.persistence.detection_period;
        if batch.maintenance {
            self.poll_at = next_poll;
        }
        self.purging.land(&batch, receipt.has_more_to_purge, Instant::now(), next_poll);
        // A revocation can end instances, by a cancel that the dead host never carried out. At each renewal, callers
        // who wait look for whatever else no one has told this host of.
        let mut may_have_ended = receipt.has_revoked || batch.renew_lease;
        host.update(|core| {
            let is_behind = receipt.queue_poll.as_ref().is_some_and(|it| it.is_behind);
            core.outbox.wants_maintenance |= is_behind && core.phase == Phase::Open;
            // What kept this host from a renewal may have kept the others from theirs.
            if core.lease.is_some_and(|lease| lease.until < Instant::now() + period) {
                self.spare_until = Instant::now() + period * (LEASE_PERIODS + 1);
            }
            if let Some(lease) = core.lease.as_mut().filter(|_| batch.renew_lease) {
                lease.until = sent_at + period * LEASE_PERIODS;
            }
            core.outbox.landed();
            core.outbox.release_emitters();
            core.metrics.land(&batch, &replies, &receipt, sent_at.elapsed());
            let had_peers = core.has_peers;
            self.take_on(core, &batch, &mut receipt);
            may_have_ended |= core.has_peers != had_peers;
        });
        if receipt.has_revoked {
            host.clock_was_ahead.notify_one();
        }
        if may_have_ended {
            host.elsewhere.send_replace(());
        }
        host.next_job.send_if_modified(|known| std::mem::replace(known, receipt.next_job) != receipt.next_job);
        let was_rolled_back = was_rolled_back(&batch, &replies, &receipt);
        answer(&host, batch, replies, receipt);
        if was_rolled_back {
            tracing::warn!("the store has lost a change that it had acknowledged; this host lets go of its instances");
            self.resign().await;
        }
    }

    /// Loads what the batch claimed, and learns what else there is to do.
    fn take_on(&mut self, core: &mut Core, batch: &Batch, receipt: &mut Receipt) {
        let (now, mut moved) = (self.host.clock.now(), Vec::new());
        for (claim, claimed) in batch.claims.iter().zip(receipt.claims.drain(..)) {
            core.scheduler.claimed(*claim, claimed.iter().map(|claimed| claimed.id), now);
            for claimed in claimed {
                moved.extend((claimed.priority != claim.priority).then_some((claimed.id, claimed.priority)));
                self.load(core, claimed);
            }
        }
        moved.into_iter().for_each(|(id, level)| core.scheduler.set_level(id, level, now));
        receipt.adoptions.drain(..).flatten().for_each(|claimed| self.load(core, claimed));
        for (id, permit) in receipt.taken.drain(..) {
            core.loaded.entry(id).and_modify(|loaded| loaded.taken.push(permit));
        }
        let Some(queue_poll) = &receipt.queue_poll else { return };
        queue_poll.commands.iter().for_each(|order| core.take_command(*order, now));
        queue_poll.notifications.iter().for_each(|notification| core.note(*notification));
        self.host.flows.forget_before(queue_poll.catalog);
        core.has_peers = queue_poll.next_lapse.is_some();
        // Maintenance ends a lease that has run out, unless it still spares hosts.
        self.lapse_at = queue_poll.next_lapse.map(|left| (Instant::now() + left + LAPSE_MARGIN).max(self.spare_until));
        let mut times = [queue_poll.next_grant, None, None];
        if self.host.mode == HostMode::Serve && core.can_hold() {
            times = [queue_poll.next_grant, queue_poll.next_timer, queue_poll.next_delegation];
            core.scheduler.polled(queue_poll, now);
        }
        self.next_timer = times.into_iter().flatten().min().map(Timestamp::from_micros);
    }

    fn load(&self, core: &mut Core, claimed: Claimed) {
        // A closed host frees it as it leaves.
        if core.phase < Phase::Closed {
            let handle = InstanceHandle::stored(&self.host, core, &claimed);
            tokio::spawn(handle.lane.clone().paced(driver::resume(handle, claimed)));
        }
    }
}

fn answer(host: &Host, batch: Batch, replies: Replies, receipt: Receipt) {
    replies.starts.into_iter().zip(receipt.starts).for_each(|(reply, started)| _ = reply.send(Ok(started)));
    replies
        .submissions
        .into_iter()
        .zip(receipt.submissions)
        .for_each(|(reply, submitted)| _ = reply.send(Ok(submitted)));
    let checkpoints = batch.checkpoints.into_iter().zip(receipt.checkpoints).zip(replies.checkpoints);
    for ((checkpoint, status), after) in checkpoints {
        match (after, status) {
            (AfterCheckpoint::Continue(driver), Some(_)) => _ = driver.send(()),
            (AfterCheckpoint::Leave(starter, _), Some(status)) => {
                if let Some(ending) = Ending::of(status, checkpoint.next) {
                    host.announce(checkpoint.id, &ending);
                    starter.map(|starter| starter.send(ending));
                }
            }
            (AfterCheckpoint::Probe(driver), status) => _ = driver.send(status.is_some()),
            (_, None) => {}
        }
    }
    for (((id, command), commanded), reply) in batch.commands.into_iter().zip(receipt.commands).zip(replies.commands) {
        if commanded == Commanded::Done && matches!(command, Command::Stop(stop) if stop != Stop::Suspend) {
            host.announce(id, &Ending::Cancelled);
        }
        _ = reply.send(Ok(commanded));
    }
}

/// While its lease stands, a host's checkpoints are refused only if the store has gone back in time, as after a
/// failover to a replica that was behind. It would then hold instances that no driver runs.
fn was_rolled_back(batch: &Batch, replies: &Replies, receipt: &Receipt) -> bool {
    let starts = batch.starts.iter().zip(&receipt.starts);
    let was_not_made = |id| starts.clone().any(|(start, started)| start.id == id && *started != Started::Created);
    let mut checkpoints = batch.checkpoints.iter().zip(&receipt.checkpoints).zip(&replies.checkpoints);
    checkpoints.any(|((checkpoint, status), after)| {
        status.is_none() && !matches!(after, AfterCheckpoint::Probe(_)) && !was_not_made(checkpoint.id)
    })
}
