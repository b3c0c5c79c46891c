//! Finds the one change in a group that the store refuses for good, so that it fails alone.
//!
//! The group is halved until that change has a group to itself. A request is then refused, and an instance is faulted
//! at its last checkpoint. If the store refuses that fault too, the trouble is the store's, and the change is kept.

use std::collections::HashSet;
use std::mem::take;

use penstock_flow::Standard;
use penstock_store::{Checkpoint, Group, Next, Priority, StoreError};
use tokio::time::Instant;

use super::Committer;
use crate::host::outbox::{AfterCheckpoint, Replies};

pub(super) type Part = (Group, Replies);

/// A start that its host has claimed is one change with its first checkpoint.
fn count(group: &Group) -> usize {
    let queued = group.starts.iter().filter(|start| !start.claimed).count();
    queued + group.checkpoints.len() + group.events.len() + group.posts.len() + group.commands.len()
}

fn reads_queue(group: &Group) -> bool {
    group.survey.is_some() || !group.claims.is_empty() || !group.adoptions.is_empty()
}

/// Whether it does anything that is not a change, and so has no caller.
fn has_upkeep(group: &Group) -> bool {
    group.upkeep || group.purge.is_some() || reads_queue(group)
}

/// Moves the first `wanted` changes into a group of their own, which renews the lease if that is due.
fn take_changes((group, replies): &mut Part, mut wanted: usize) -> Part {
    let Group { host, now, renew_lease, may_block, max_inbox, weights, is_urgent, .. } = *group;
    let router = group.router.clone();
    let mut first =
        Group { host, now, renew_lease, may_block, max_inbox, weights, is_urgent, router, ..Group::default() };
    let mut answered = Replies::default();
    let mut share = |count: usize| {
        let taken = count.min(wanted);
        wanted -= taken;
        taken
    };
    let mut queued = share(group.starts.iter().filter(|start| !start.claimed).count());
    let checkpoints = share(group.checkpoints.len());
    first.checkpoints = group.checkpoints.drain(..checkpoints).collect();
    answered.checkpoints = replies.checkpoints.drain(..checkpoints).collect();
    first.events = group.events.drain(..share(group.events.len())).collect();
    let (posts, commands) = (share(group.posts.len()), share(group.commands.len()));
    (first.posts, answered.posts) = (group.posts.drain(..posts).collect(), replies.posts.drain(..posts).collect());
    first.commands = group.commands.drain(..commands).collect();
    answered.commands = replies.commands.drain(..commands).collect();

    let saved = HashSet::<_>::from_iter(first.checkpoints.iter().map(|checkpoint| checkpoint.id));
    for (start, reply) in take(&mut group.starts).into_iter().zip(take(&mut replies.starts)) {
        let goes_first = if start.claimed { saved.contains(&start.id) } else { queued > 0 };
        queued -= usize::from(goes_first && !start.claimed);
        let (to, answers) = if goes_first { (&mut first, &mut answered) } else { (&mut *group, &mut *replies) };
        to.starts.push(start);
        answers.starts.push(reply);
    }
    (first, answered)
}

/// Two parts to send in this order, or the part itself if it cannot be split.
fn split(mut part: Part) -> Result<[Part; 2], Box<Part>> {
    let changes = count(&part.0);
    let first = match changes {
        // The lease must not wait for upkeep that keeps failing.
        _ if has_upkeep(&part.0) && (changes > 0 || part.0.renew_lease) => take_changes(&mut part, changes),
        2.. => take_changes(&mut part, changes / 2),
        0 if part.0.purge.is_some() && (part.0.upkeep || reads_queue(&part.0)) => {
            let (group, replies) = take_changes(&mut part, 0);
            (Group { purge: part.0.purge.take(), ..group }, replies)
        }
        0 if part.0.upkeep && reads_queue(&part.0) => {
            let (group, replies) = take_changes(&mut part, 0);
            (Group { upkeep: take(&mut part.0.upkeep), spares_hosts: part.0.spares_hosts, ..group }, replies)
        }
        _ => return Err(part.into()),
    };
    part.0.renew_lease = false;
    Ok([first, part])
}

impl Committer {
    /// For a group that the store has refused. Gives an error only if none of its changes could be settled.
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
        for (group, replies) in kept.into_iter().rev() {
            error = self.fail(group, replies, error).await;
        }
        if has_progressed { Ok(()) } else { Err(error) }
    }

    /// Fails the one change of a part. Gives the part back if it is to be sent again.
    async fn reject(&mut self, (mut group, mut replies): Part, refusal: &StoreError) -> Option<Part> {
        if let Some(event) = group.events.first() {
            tracing::error!("a quick run's event of type `{}` is lost: {refusal}", event.kind);
            return None;
        } else if group.purge.is_some() {
            tracing::warn!("old records cannot be purged: {refusal}");
            let now = Instant::now();
            self.purging.land(&group, false, now, now + self.host.settings.persistence.detection_period);
            return None;
        } else if count(&group) == 0 {
            return Some((group, replies));
        }
        let Some(&Checkpoint { id, revision, .. }) = group.checkpoints.first().filter(|_| group.starts.is_empty())
        else {
            replies.refuse(refusal);
            return None;
        };
        let fault = Standard::Runtime.fault(refusal.to_string()).with_title("The instance cannot be stored");
        let error = serde_json::to_string(&fault).expect("a fault is only text and numbers");
        let faulted = Checkpoint { is_entangled: true, ..Checkpoint::new(id, revision, Next::Fault { error }) };
        let refused = std::mem::replace(&mut group.checkpoints, vec![faulted]);
        let after = take(&mut replies.checkpoints);
        let level = match after.first() {
            Some(AfterCheckpoint::Leave(_, level)) => *level,
            _ => self.host.core.lock().loaded.get(&id).map_or(Priority::Medium, |loaded| loaded.priority),
        };
        replies.checkpoints.push(AfterCheckpoint::Leave(None, level));
        match self.commit((group, replies)).await {
            Ok(()) => {
                tracing::error!("instance {id} has faulted: {refusal}");
                self.host.update(|core| core.unload(id, self.host.clock.now()));
                None
            }
            Err(failed) => {
                let (group, _) = failed.0;
                Some((Group { checkpoints: refused, ..group }, Replies { checkpoints: after, ..Replies::default() }))
            }
        }
    }
}
