//! What a host does with a batch's receipt.

use penstock_flow::Timestamp;
use penstock_store::{Batch, Claimed, Command, Commanded, InstanceCommand, Receipt, Started, Stop};
use tokio::time::Instant;

use super::Committer;
use crate::core::ending::Ending;
use crate::core::replies::{AfterCheckpoint, Replies};
use crate::runtime::handle::InstanceHandle;
use crate::runtime::state::{HostState, Phase};
use crate::runtime::{Host, HostMode, driver};

impl Committer {
    pub(super) async fn apply_receipt(
        &mut self,
        mut batch: Batch,
        mut replies: Replies,
        mut receipt: Receipt,
        sent_at: Instant,
    ) {
        let host = self.host.clone();
        let next_poll = sent_at + host.settings.persistence.detection_period;
        if batch.maintenance {
            self.poll_at = next_poll;
        }
        self.purging.record(&batch, receipt.has_more_to_purge, [sent_at, Instant::now()], next_poll);
        // A revocation can end instances, by a cancel that the dead host never carried out. At each renewal, callers
        // who wait look for whatever else no one has told this host of.
        let mut may_have_ended = receipt.has_revoked || batch.renew_lease;
        host.update(|state| {
            let is_behind = receipt.queue_poll.as_ref().is_some_and(|it| it.is_behind);
            if let Some(poll) = receipt.queue_poll.as_ref().filter(|_| batch.maintenance) {
                self.has_backlog = is_behind || poll.next_timer.is_some_and(|due| due <= batch.now);
            }
            // The end of an instance gives its singleton key to the next, of which only a poll tells.
            let has_unseen_work = receipt.has_admitted && batch.host.is_some() && batch.queue_poll.is_none();
            state.batcher.wants_maintenance |= (is_behind || has_unseen_work) && state.phase == Phase::Open;
            state.lease.note_commit(batch.renew_lease.then_some(sent_at), Instant::now());
            state.batcher.finish();
            state.batcher.take_back_deferred(&mut batch, &mut replies, &mut receipt);
            state.batcher.release_emitters();
            state.metrics.record(&batch, &replies, &receipt, sent_at.elapsed());
            self.answer_runners(state, &mut batch, &mut replies, &mut receipt, sent_at);
            let had_peers = state.has_peers;
            self.load_claimed(state, &batch, &mut receipt);
            may_have_ended |= state.has_peers != had_peers;
        });
        if receipt.has_revoked {
            host.clock_was_ahead.notify_one();
        }
        if may_have_ended {
            host.elsewhere.send_replace(());
        }
        // While triggers are pending, any batch may have added one.
        let next_high_job = receipt.has_high_triggers.then_some(0);
        for (sender, next) in [(&host.next_high_job, next_high_job), (&host.next_job, receipt.next_job)] {
            sender.send_if_modified(|known| std::mem::replace(known, next) != next || next == Some(0));
        }
        let was_rolled_back = was_rolled_back(&batch, &replies, &receipt);
        answer(&host, batch, replies, receipt);
        if was_rolled_back {
            tracing::warn!("the store has lost a change that it had acknowledged; this host lets go of its instances");
            self.resign().await;
        }
    }

    fn answer_runners(
        &mut self,
        state: &mut HostState,
        batch: &mut Batch,
        replies: &mut Replies,
        receipt: &mut Receipt,
        sent_at: Instant,
    ) {
        let (work, now) = (&receipt.runner_work, Instant::now());
        self.next_hand_out = self.next_hand_out.into_iter().chain(work.due_at.map(Timestamp::from_micros)).min();
        state.batcher.exchanges.wake_for(work);
        let requests = batch.exchanges.drain(..).zip(replies.exchanges.drain(..));
        for ((exchange, caller), answer) in requests.zip(receipt.exchanges.drain(..)) {
            state.given_tokens.note(&exchange, &answer, [sent_at, now]);
            state.batcher.exchanges.finish(exchange, caller, answer, now);
        }
    }

    /// Loads what the batch claimed, and learns what else there is to do.
    fn load_claimed(&mut self, state: &mut HostState, batch: &Batch, receipt: &mut Receipt) {
        let (now, mut moved) = (self.host.clock.now(), Vec::new());
        // First, so that what was claimed follows the versions that the store had by then.
        if let Some(queue_poll) = &receipt.queue_poll {
            self.host.flows.forget_before(queue_poll.catalog);
        }
        for (claim, claimed) in batch.claims.iter().zip(receipt.claims.drain(..)) {
            state.scheduler.claimed(*claim, claimed.iter().map(|claimed| claimed.id), now);
            for claimed in claimed {
                moved.extend((claimed.priority != claim.priority).then_some((claimed.id, claimed.priority)));
                self.load(state, claimed);
            }
        }
        moved.into_iter().for_each(|(id, level)| state.scheduler.set_level(id, level, now));
        receipt.adoptions.drain(..).flatten().for_each(|claimed| self.load(state, claimed));
        for (id, permit) in receipt.taken.drain(..) {
            state.loaded.entry(id).and_modify(|loaded| loaded.signals.taken_permits.push(permit));
        }
        let Some(queue_poll) = &receipt.queue_poll else { return };
        queue_poll.commands.iter().for_each(|command| state.take_command(*command, now));
        queue_poll.notifications.iter().for_each(|notification| state.note(*notification));
        self.host.has_runners.send_if_modified(|has| std::mem::replace(has, queue_poll.has_runners) != *has);
        state.has_peers = queue_poll.next_lapse.is_some();
        state.lease.note_peers(queue_poll.next_lapse, Instant::now());
        let mut times = [queue_poll.next_grant, None, None];
        if self.host.mode == HostMode::Serve && state.can_hold() {
            times = [queue_poll.next_grant, queue_poll.next_timer, queue_poll.next_delegation];
            state.scheduler.polled(queue_poll, now);
        }
        self.next_timer = times.into_iter().flatten().min().map(Timestamp::from_micros);
    }

    fn load(&self, state: &mut HostState, claimed: Claimed) {
        // A closed host frees it as it leaves.
        if state.phase < Phase::Closed {
            let handle = InstanceHandle::stored(&self.host, state, &claimed);
            tokio::spawn(handle.lane.clone().paced(driver::resume(handle, claimed)));
        }
    }
}

fn answer(host: &Host, batch: Batch, replies: Replies, receipt: Receipt) {
    let now = Timestamp::from_micros(batch.now);
    receipt.observations.into_iter().for_each(|observation| host.telemetry.observe(observation, now));
    receipt.cancelled.iter().for_each(|id| host.announce(*id, &Ending::Cancelled));
    replies.starts.into_iter().zip(receipt.starts).for_each(|(reply, started)| reply.send(Ok(started)));
    replies.submissions.into_iter().zip(receipt.submissions).for_each(|(reply, submitted)| reply.send(Ok(submitted)));
    replies.amendments.into_iter().zip(receipt.amendments).for_each(|(reply, answer)| reply.send(Ok(answer)));
    replies.reports.into_iter().zip(receipt.reports).for_each(|(reply, is_taken)| reply.send(Ok(is_taken)));
    replies.system.into_iter().for_each(|reply| reply.send(Ok(())));
    let checkpoints = batch.checkpoints.into_iter().zip(receipt.checkpoints).zip(replies.checkpoints);
    for ((checkpoint, status), after) in checkpoints {
        match (after, status) {
            (AfterCheckpoint::Continue(driver), Some(_)) => _ = driver.send(()),
            (AfterCheckpoint::Leave(starter, _, report), Some(status)) => {
                report.into_iter().for_each(|report| host.telemetry.report(*report));
                if let Some(ending) = Ending::of(status, checkpoint.next) {
                    host.announce(checkpoint.id, &ending);
                    starter.map(|starter| starter.send(ending));
                }
            }
            (AfterCheckpoint::Probe(driver), status) => _ = driver.send(status.is_some()),
            (_, None) => {}
        }
    }
    for ((InstanceCommand { id, command, .. }, commanded), reply) in
        batch.commands.into_iter().zip(receipt.commands).zip(replies.commands)
    {
        if commanded == Commanded::Done && matches!(command, Command::Stop(stop) if stop != Stop::Suspend) {
            host.announce(id, &Ending::Cancelled);
        }
        reply.send(Ok(commanded));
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
