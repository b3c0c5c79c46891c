//! A store that fails, cannot be reached, or leaves a commit in doubt.

use std::sync::Arc;
use std::time::Duration;

use penstock_store::{Batch, Receipt, StoreError};
use tokio::time::sleep;

use super::Committer;
use crate::core::backoff::Backoff;
use crate::core::replies::Replies;
use crate::core::splitting::{Part, take_what_adds_no_data};
use crate::runtime::state::Phase;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

impl Committer {
    /// Nothing else is sent until the store has said what became of the batch. Callers are not kept waiting for that.
    pub(super) async fn resolve_doubt(
        &mut self,
        batch: &Arc<Batch>,
        replies: &mut Replies,
        doubt: StoreError,
    ) -> Result<Receipt, StoreError> {
        loop {
            let error = match (self.host.store.resolve_doubt(batch.clone()).await, &doubt) {
                (Ok(Some(receipt)), _) => return Ok(receipt),
                (Ok(None), StoreError::InDoubt(cause)) => {
                    return Err(StoreError::Unavailable(cause.to_string().into()));
                }
                (settled, _) => settled.err().unwrap_or(StoreError::LeaseLost),
            };
            replies.refuse(&doubt);
            if matches!(error, StoreError::LeaseLost) {
                return Err(error);
            }
            let error = if let StoreError::InDoubt(cause) = error { StoreError::Unavailable(cause) } else { error };
            self.host.update(|state| state.batcher.refuse(&error));
            if !self.back_off(&error).await {
                return Err(error);
            }
        }
    }

    /// For a batch that was not applied.
    pub(super) async fn fail(&mut self, batch: Batch, mut replies: Replies, error: StoreError) -> StoreError {
        let (now, has_lost_lease) = (self.host.clock.now(), matches!(error, StoreError::LeaseLost));
        // Those who are left unanswered ask again.
        if !has_lost_lease {
            replies.refuse(&error);
        }
        self.host.update(|state| {
            state.batcher.finish();
            batch.claims.iter().for_each(|claim| state.scheduler.claimed(*claim, [], now));
            state.ignore_queue(now);
            state.batcher.put_back(batch, replies.checkpoints);
        });
        if has_lost_lease {
            self.resign().await;
        }
        error
    }

    /// For a batch that found the disk full. Its commands and its purge are sent by themselves, since they may make room.
    pub(super) async fn make_room(&mut self, mut part: Part, error: StoreError) -> StoreError {
        let small = take_what_adds_no_data(&mut part);
        let error = self.fail(part.0, part.1, error).await;
        let Some(small) = small else { return error };
        let has_callers = !small.0.commands.is_empty();
        match self.commit(small).await.map_err(|failed| *failed) {
            // More may follow, and should not wait out a long back-off.
            Ok(()) if has_callers => self.retries = None,
            Ok(()) => {}
            Err(((batch, replies), error)) => return self.fail(batch, replies, error).await,
        }
        error
    }

    /// Gives up its lease and all that it holds. It joins again with its next batch.
    pub(super) async fn resign(&mut self) {
        self.next_timer = None;
        let lease = self.host.update(|state| {
            let lease = state.lease.host();
            state.lose_lease(self.host.clock.now());
            state.batcher.wants_maintenance = true;
            lease
        });
        if let Some(id) = lease {
            // If this fails, the lease runs out.
            _ = self.host.store.leave(id).await;
        }
    }

    /// False if the host has closed, and tries no more.
    pub(super) async fn back_off(&mut self, error: &StoreError) -> bool {
        let (has_lost_lease, period) =
            (matches!(error, StoreError::LeaseLost), self.host.settings.persistence.lock_renewal_period);
        let (is_news, is_closed) = self.host.update(|state| {
            let outage = (!has_lost_lease).then(|| error.to_string());
            let is_news = has_lost_lease || state.outage != outage;
            state.outage = outage;
            (is_news, state.phase == Phase::Closed)
        });
        if is_news {
            tracing::warn!("{error}");
        }
        let gaps = self.retries.get_or_insert_with(|| Backoff::new(FIRST_RETRY, 2.0, LONGEST_RETRY.min(period / 2)));
        if !is_closed {
            sleep(gaps.next_gap()).await;
        }
        !is_closed
    }

    pub(super) fn recover(&mut self) {
        if self.retries.take().is_some() && self.host.state.lock().outage.take().is_some() {
            tracing::info!("the store is available again");
        }
    }
}
