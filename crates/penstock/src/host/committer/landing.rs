//! What a host does with a group's receipt.

use std::time::Duration;

use penstock_flow::Timestamp;
use penstock_store::{Claimed, Command, Commanded, Group, Receipt, Started, Stop};
use tokio::time::Instant;

use super::{Committer, LEASE_PERIODS};
use crate::host::core::{Core, Phase};
use crate::host::outbox::{AfterCheckpoint, Replies};
use crate::host::seat::Seat;
use crate::host::waiters::Ending;
use crate::host::{Duty, Host, driver};

/// So that a lease is not looked at just before it runs out.
const LAPSE_MARGIN: Duration = Duration::from_millis(5);

impl Committer {
    pub(super) async fn land(&mut self, group: Group, replies: Replies, mut receipt: Receipt, sent_at: Instant) {
        let host = self.host.clone();
        let period = host.settings.persistence.lock_renewal_period;
        if group.renew_lease {
            self.renew_at = sent_at + period;
        }
        let next_poll = sent_at + host.settings.persistence.detection_period;
        if group.upkeep {
            self.poll_at = next_poll;
        }
        self.purging.land(&group, receipt.has_more_to_purge, Instant::now(), next_poll);
        // A revocation can end instances, by a cancel that the dead host never carried out. At each renewal, callers
        // who wait look for whatever else no one has told this host of.
        let mut may_have_ended = receipt.has_revoked || group.renew_lease;
        host.update(|core| {
            let is_behind = receipt.survey.as_ref().is_some_and(|it| it.is_behind);
            core.outbox.wants_upkeep |= is_behind && core.phase == Phase::Open;
            // What kept this host from a renewal may have kept the others from theirs.
            if core.lease.is_some_and(|lease| lease.until < Instant::now() + period) {
                self.spare_until = Instant::now() + period * (LEASE_PERIODS + 1);
            }
            if let Some(lease) = core.lease.as_mut().filter(|_| group.renew_lease) {
                lease.until = sent_at + period * LEASE_PERIODS;
            }
            core.outbox.landed();
            core.outbox.release_emitters();
            core.tally.land(&group, &replies, &receipt, sent_at.elapsed());
            let had_company = core.has_company;
            self.take_on(core, &group, &mut receipt);
            may_have_ended |= core.has_company != had_company;
        });
        if receipt.has_revoked {
            host.clock_was_ahead.notify_one();
        }
        if may_have_ended {
            host.elsewhere.send_replace(());
        }
        host.next_chore.send_if_modified(|known| std::mem::replace(known, receipt.next_chore) != receipt.next_chore);
        let is_astray = is_astray(&group, &replies, &receipt);
        answer(&host, group, replies, receipt);
        if is_astray {
            tracing::warn!("the store has lost a change that it had acknowledged; this host lets go of its instances");
            self.resign().await;
        }
    }

    /// Loads what the group claimed, and learns what else there is to do.
    fn take_on(&mut self, core: &mut Core, group: &Group, receipt: &mut Receipt) {
        let (now, mut moved) = (self.host.clock.now(), Vec::new());
        for (claim, claimed) in group.claims.iter().zip(receipt.claims.drain(..)) {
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
        let Some(survey) = &receipt.survey else { return };
        survey.orders.iter().for_each(|order| core.obey(*order, now));
        survey.notices.iter().for_each(|notice| core.heed(*notice));
        self.host.flows.forget_before(survey.catalog);
        core.has_company = survey.next_lapse.is_some();
        // Upkeep ends a lease that has run out, unless it still spares hosts.
        self.lapse_at = survey.next_lapse.map(|left| (Instant::now() + left + LAPSE_MARGIN).max(self.spare_until));
        let mut times = [survey.next_call, None, None];
        if self.host.duty == Duty::Serve && core.can_hold() {
            times = [survey.next_call, survey.next_timer, survey.next_delegation];
            core.scheduler.surveyed(survey, now);
        }
        self.next_timer = times.into_iter().flatten().min().map(Timestamp::from_micros);
    }

    fn load(&self, core: &mut Core, claimed: Claimed) {
        // A closed host frees it as it leaves.
        if core.phase < Phase::Closed {
            let seat = Seat::stored(&self.host, core, &claimed);
            tokio::spawn(seat.lane.clone().paced(driver::resume(seat, claimed)));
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
    for (((id, command), commanded), reply) in group.commands.into_iter().zip(receipt.commands).zip(replies.commands) {
        if commanded == Commanded::Done && matches!(command, Command::Stop(stop) if stop != Stop::Suspend) {
            host.announce(id, &Ending::Cancelled);
        }
        _ = reply.send(Ok(commanded));
    }
}

/// While its lease stands, a host's checkpoints are refused only if the store has gone back in time, as after a
/// failover to a replica that was behind. It would then hold instances that no driver runs.
fn is_astray(group: &Group, replies: &Replies, receipt: &Receipt) -> bool {
    let starts = group.starts.iter().zip(&receipt.starts);
    let was_not_made = |id| starts.clone().any(|(start, started)| start.id == id && *started != Started::Created);
    let mut checkpoints = group.checkpoints.iter().zip(&receipt.checkpoints).zip(&replies.checkpoints);
    checkpoints.any(|((checkpoint, status), after)| {
        status.is_none() && !matches!(after, AfterCheckpoint::Probe(_)) && !was_not_made(checkpoint.id)
    })
}
