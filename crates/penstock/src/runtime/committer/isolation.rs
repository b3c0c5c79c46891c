//! Finds the one change in a batch that the store refuses for good, so that it fails alone.
//!
//! The batch is halved until that change has a batch to itself. A request is then refused, and an instance is faulted
//! at its last checkpoint. If the store refuses that fault too, the trouble is the store's, and the change is kept.

use std::mem::take;

use penstock_flow::Standard;
use penstock_store::{Batch, Checkpoint, Next, Priority, StoreError};
use tokio::time::Instant;

use super::Committer;
use crate::core::replies::{AfterCheckpoint, Replies};
use crate::core::splitting::{Part, count, split};

impl Committer {
    /// For a batch that the store has refused. Gives an error if a change is kept, and the store has taken no other.
    pub(super) async fn isolate(&mut self, part: Part, refusal: StoreError) -> Result<(), StoreError> {
        let (mut unsent, mut kept) = (Vec::new(), Vec::new());
        let (mut failed, mut last_error, mut has_progressed) = (Some((part, refusal)), None, false);
        loop {
            match failed.take() {
                Some((part, refusal @ StoreError::Refused(_))) => match split(part) {
                    Ok([first, second]) => unsent.extend([second, first]),
                    Err(alone) => {
                        if let Some((part, error)) = self.reject(*alone, refusal).await {
                            kept.push(part);
                            last_error = Some(error);
                        }
                    }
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
            part.0.renew_lease |= changes > 0 && self.host.state.lock().lease.renew_at() <= Instant::now();
            failed = self.commit(part).await.err().map(|failed| *failed);
            has_progressed |= failed.is_none() && (changes > 0 || has_claims);
        }
        let Some(mut error) = last_error else { return Ok(()) };
        // Each goes back to the front of the batcher, so the last goes first.
        for (batch, replies) in kept.into_iter().rev() {
            error = self.fail(batch, replies, error).await;
        }
        if has_progressed { Ok(()) } else { Err(error) }
    }

    /// Fails the one change of a part. Gives the part back if it is to be sent again, with the reason.
    async fn reject(&mut self, (mut batch, mut replies): Part, refusal: StoreError) -> Option<(Part, StoreError)> {
        if let Some(event) = batch.events.first() {
            tracing::error!("a quick run's event of type `{}` is lost: {refusal}", event.kind);
            return None;
        } else if batch.purge.is_some() {
            tracing::warn!("old records cannot be purged: {refusal}");
            let now = Instant::now();
            self.purging.record(&batch, false, [now, now], now + self.host.settings.persistence.detection_period);
            return None;
        } else if count(&batch) == 0 {
            return Some(((batch, replies), refusal));
        }
        let Some(&Checkpoint { id, revision, .. }) = batch.checkpoints.first().filter(|_| batch.starts.is_empty())
        else {
            replies.refuse(&refusal);
            return None;
        };
        let fault = Standard::Runtime.fault(refusal.to_string()).with_title("The instance cannot be stored");
        let error = serde_json::to_string(&fault).expect("a fault is only text and numbers");
        let faulted = Checkpoint { may_reach_others: true, ..Checkpoint::new(id, revision, Next::Fault { error }) };
        let refused = std::mem::replace(&mut batch.checkpoints, vec![faulted]);
        let after = take(&mut replies.checkpoints);
        let level = match after.first() {
            Some(AfterCheckpoint::Leave(_, level, _)) => *level,
            _ => self.host.state.lock().loaded.get(&id).map_or(Priority::Medium, |loaded| loaded.priority),
        };
        replies.checkpoints.push(AfterCheckpoint::Leave(None, level, None));
        match self.commit((batch, replies)).await {
            Ok(()) => {
                tracing::error!("instance {id} has faulted: {refusal}");
                self.host.update(|state| state.unload(id, self.host.clock.now()));
                None
            }
            Err(failed) => {
                let ((batch, _), error) = *failed;
                let replies = Replies { checkpoints: after, ..Replies::default() };
                Some(((Batch { checkpoints: refused, ..batch }, replies), error))
            }
        }
    }
}
