//! Splits a batch that the store has refused, so that the change at fault ends up alone.

use std::collections::HashSet;
use std::mem::take;

use penstock_store::Batch;

use super::replies::Replies;

pub(crate) type Part = (Batch, Replies);

/// A start that its host has claimed is one change with its first checkpoint.
pub(crate) fn count(batch: &Batch) -> usize {
    let queued = batch.starts.iter().filter(|start| !start.claimed).count();
    let system = batch.jobs.len() + batch.pauses.len() + batch.adjustments.len();
    let requests = batch.submissions.len() + batch.commands.len() + batch.amendments.len();
    let of_runners = batch.reports.len() + batch.exchanges.len();
    queued + system + requests + of_runners + batch.checkpoints.len() + batch.events.len()
}

fn reads_queue(batch: &Batch) -> bool {
    batch.queue_poll.is_some() || !batch.claims.is_empty() || !batch.adoptions.is_empty()
}

/// Whether it does anything that is not a change, and so has no caller.
fn has_maintenance(batch: &Batch) -> bool {
    batch.maintenance || batch.purge.is_some() || reads_queue(batch)
}

/// Moves the first `wanted` changes into a batch of their own, which renews the lease if that is due.
fn take_changes((batch, replies): &mut Part, mut wanted: usize) -> Part {
    let Batch { host, now, renew_lease, may_block, may_defer, max_inbox, weights, is_urgent, .. } = *batch;
    let router = batch.router.clone();
    let mut first = Batch {
        host,
        now,
        renew_lease,
        may_block,
        may_defer,
        max_inbox,
        weights,
        is_urgent,
        router,
        ..Batch::default()
    };
    let mut answered = Replies::default();
    let mut share = |count: usize| {
        let taken = count.min(wanted);
        wanted -= taken;
        taken
    };
    let mut queued = share(batch.starts.iter().filter(|start| !start.claimed).count());
    let checkpoints = share(batch.checkpoints.len());
    first.checkpoints = batch.checkpoints.drain(..checkpoints).collect();
    answered.checkpoints = replies.checkpoints.drain(..checkpoints).collect();
    first.events = batch.events.drain(..share(batch.events.len())).collect();
    let (submissions, commands) = (share(batch.submissions.len()), share(batch.commands.len()));
    (first.submissions, answered.submissions) =
        (batch.submissions.drain(..submissions).collect(), replies.submissions.drain(..submissions).collect());
    first.commands = batch.commands.drain(..commands).collect();
    answered.commands = replies.commands.drain(..commands).collect();
    first.amendments = batch.amendments.drain(..share(batch.amendments.len())).collect();
    answered.amendments = replies.amendments.drain(..first.amendments.len()).collect();
    first.reports = batch.reports.drain(..share(batch.reports.len())).collect();
    answered.reports = replies.reports.drain(..first.reports.len()).collect();
    first.exchanges = batch.exchanges.drain(..share(batch.exchanges.len())).collect();
    answered.exchanges = replies.exchanges.drain(..first.exchanges.len()).collect();
    first.jobs = batch.jobs.drain(..share(batch.jobs.len())).collect();
    first.pauses = batch.pauses.drain(..share(batch.pauses.len())).collect();
    first.adjustments = batch.adjustments.drain(..share(batch.adjustments.len())).collect();
    answered.system = replies.system.drain(..first.jobs.len() + first.pauses.len() + first.adjustments.len()).collect();

    let saved = HashSet::<_>::from_iter(first.checkpoints.iter().map(|checkpoint| checkpoint.id));
    for (start, reply) in take(&mut batch.starts).into_iter().zip(take(&mut replies.starts)) {
        let goes_first = if start.claimed { saved.contains(&start.id) } else { queued > 0 };
        queued -= usize::from(goes_first && !start.claimed);
        let (to, answers) = if goes_first { (&mut first, &mut answered) } else { (&mut *batch, &mut *replies) };
        to.starts.push(start);
        answers.starts.push(reply);
    }
    (first, answered)
}

/// Moves the commands, the purge and the lease's renewal into a batch of their own.
pub(crate) fn take_what_adds_no_data(part: &mut Part) -> Option<Part> {
    let (mut batch, mut replies) = take_changes(part, 0);
    (batch.commands, batch.purge) = (take(&mut part.0.commands), part.0.purge.take());
    replies.commands = take(&mut part.1.commands);
    (batch.renew_lease || batch.purge.is_some() || !batch.commands.is_empty()).then_some((batch, replies))
}

/// Two parts to send in this order, or the part itself if it cannot be split.
pub(crate) fn split(mut part: Part) -> Result<[Part; 2], Box<Part>> {
    let changes = count(&part.0);
    let first = match changes {
        // The lease must not wait for maintenance that keeps failing.
        _ if has_maintenance(&part.0) && (changes > 0 || part.0.renew_lease) => take_changes(&mut part, changes),
        2.. => take_changes(&mut part, changes / 2),
        0 if part.0.purge.is_some() && (part.0.maintenance || reads_queue(&part.0)) => {
            let (batch, replies) = take_changes(&mut part, 0);
            (Batch { purge: part.0.purge.take(), ..batch }, replies)
        }
        0 if part.0.maintenance && reads_queue(&part.0) => {
            let (batch, replies) = take_changes(&mut part, 0);
            (Batch { maintenance: take(&mut part.0.maintenance), spares_hosts: part.0.spares_hosts, ..batch }, replies)
        }
        _ => return Err(part.into()),
    };
    part.0.renew_lease = false;
    Ok([first, part])
}
