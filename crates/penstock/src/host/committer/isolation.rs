//! Finds the one change in a batch that the store refuses for good, so that it fails alone.
//!
//! The batch is halved until that change has a batch to itself. A request is then refused, and an instance is faulted
//! at its last checkpoint. If the store refuses that fault too, the trouble is the store's, and the change is kept.

use std::collections::HashSet;
use std::mem::take;

use penstock_flow::Standard;
use penstock_store::{Batch, Checkpoint, Next, Priority, StoreError};
use tokio::time::Instant;

use super::Committer;
use crate::host::outbox::{AfterCheckpoint, Replies};

pub(super) type Part = (Batch, Replies);

/// A start that its host has claimed is one change with its first checkpoint.
fn count(batch: &Batch) -> usize {
    let queued = batch.starts.iter().filter(|start| !start.claimed).count();
    queued + batch.checkpoints.len() + batch.events.len() + batch.submissions.len() + batch.commands.len()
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
    let Batch { host, now, renew_lease, may_block, max_inbox, weights, is_urgent, .. } = *batch;
    let router = batch.router.clone();
    let mut first =
        Batch { host, now, renew_lease, may_block, max_inbox, weights, is_urgent, router, ..Batch::default() };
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

/// Two parts to send in this order, or the part itself if it cannot be split.
fn split(mut part: Part) -> Result<[Part; 2], Box<Part>> {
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

impl Committer {
    /// For a batch that the store has refused. Gives an error only if none of its changes could be settled.
    pub(super) async fn isolate(&mut self, part: Part, refusal: StoreError) -> Result<(), StoreError> {
        let (mut unsent, mut kept) = (Vec::new(), Vec::new());
        let (mut failed, mut last_error, mut has_progressed) = (Some((part, refusal)), None, false);
        loop {
            match failed.take() {
                Some((part, refusal @ StoreError::Refused(_))) => match split(part) {
                    Ok([first, second]) => unsent.extend([second, first]),
                    Err(alone) => match self.reject(*alone, &refusal).await {
                        None => has_progressed = true,
                        Some(part) => {
                            kept.push(part);
                            last_error = Some(refusal);
                        }
                    },
                },
                Some((part, error)) => {
                    kept.extend([part].into_iter().chain(unsent.drain(..).rev()));
                    (last_error, has_progressed) = (Some(error), false);
                }
                None => {}
            }
            let Some(mut part) = unsent.pop() else { break };
            let (changes, has_claims) = (count(&part.0), !part.0.claims.is_empty());
            // A search through many refused changes can outlast a lease.
            part.0.renew_lease |= changes > 0 && self.renew_at <= Instant::now();
            failed = self.commit(part).await.err().map(|failed| *failed);
            has_progressed |= failed.is_none() && (changes > 0 || has_claims);
        }
        let Some(mut error) = last_error else { return Ok(()) };
        // Each goes back to the front of the outbox, so the last goes first.
        for (batch, replies) in kept.into_iter().rev() {
            error = self.fail(batch, replies, error).await;
        }
        if has_progressed { Ok(()) } else { Err(error) }
    }

    /// Fails the one change of a part. Gives the part back if it is to be sent again.
    async fn reject(&mut self, (mut batch, mut replies): Part, refusal: &StoreError) -> Option<Part> {
        if let Some(event) = batch.events.first() {
            tracing::error!("a quick run's event of type `{}` is lost: {refusal}", event.kind);
            return None;
        } else if batch.purge.is_some() {
            tracing::warn!("old records cannot be purged: {refusal}");
            let now = Instant::now();
            self.purging.land(&batch, false, now, now + self.host.settings.persistence.detection_period);
            return None;
        } else if count(&batch) == 0 {
            return Some((batch, replies));
        }
        let Some(&Checkpoint { id, revision, .. }) = batch.checkpoints.first().filter(|_| batch.starts.is_empty())
        else {
            replies.refuse(refusal);
            return None;
        };
        let fault = Standard::Runtime.fault(refusal.to_string()).with_title("The instance cannot be stored");
        let error = serde_json::to_string(&fault).expect("a fault is only text and numbers");
        let faulted = Checkpoint { needs_lock: true, ..Checkpoint::new(id, revision, Next::Fault { error }) };
        let refused = std::mem::replace(&mut batch.checkpoints, vec![faulted]);
        let after = take(&mut replies.checkpoints);
        let level = match after.first() {
            Some(AfterCheckpoint::Leave(_, level)) => *level,
            _ => self.host.core.lock().loaded.get(&id).map_or(Priority::Medium, |loaded| loaded.priority),
        };
        replies.checkpoints.push(AfterCheckpoint::Leave(None, level));
        match self.commit((batch, replies)).await {
            Ok(()) => {
                tracing::error!("instance {id} has faulted: {refusal}");
                self.host.update(|core| core.unload(id, self.host.clock.now()));
                None
            }
            Err(failed) => {
                let (batch, _) = failed.0;
                Some((Batch { checkpoints: refused, ..batch }, Replies { checkpoints: after, ..Replies::default() }))
            }
        }
    }
}
