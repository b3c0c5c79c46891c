//! Pauses schedules, and corrects those that a wrong clock has set.

use penstock_flow::suggest::did_you_mean;
use penstock_flow::{Schedule, Timestamp};
use penstock_store::{Cause, Overlap, Pause, ScheduleRecord, SystemJob};

use super::Host;
use crate::core::batcher::SystemChange;
use crate::core::schedules::{MAX_SKEW, corrected_due};
use crate::error::Error;

impl Host {
    /// Looks at the schedules when the host starts, and again whenever a clock may have been ahead.
    pub(super) async fn keep_schedules_in_time(&self) {
        loop {
            match self.correct_schedules().await {
                Ok(()) => self.clock_was_ahead.notified().await,
                Err(_) => tokio::time::sleep(MAX_SKEW).await,
            }
        }
    }

    async fn correct_schedules(&self) -> Result<(), Error> {
        let now = self.clock.now();
        for ScheduleRecord { flow, definition, since, due_at, .. } in self.store.schedules().await? {
            let Some(at) = due_at.filter(|at| *at > (now + MAX_SKEW).as_micros()) else { continue };
            let (anchor, due) = (Timestamp::from_micros(since), Timestamp::from_micros(at));
            let compiled = self.flows.by_digest(definition).await?;
            if let Some(next) = compiled.schedule.as_ref().and_then(|it| corrected_due(it, anchor, due, now)) {
                let cause = Cause::Due { definition, at, next_at: Some(next.as_micros()) };
                let job = SystemJob { cause, flow, event: None, start: None, overlap: Overlap::Allow };
                self.change_system(SystemChange::Job(job.into())).await?;
            }
        }
        Ok(())
    }

    pub async fn schedule(&self, flow: &str) -> Result<ScheduleRecord, Error> {
        let schedules = self.store.schedules().await?;
        schedules.iter().find(|it| it.flow == flow).cloned().ok_or_else(|| {
            let help = did_you_mean(flow, schedules.iter().map(|it| it.flow.as_str()));
            let help = help.map(|help| format!("; {help}")).unwrap_or_default();
            Error::NotFound(format!("no deployed flow `{flow}` has a schedule{help}"))
        })
    }

    /// What came due during a pause is not made up for.
    pub async fn pause_schedule(&self, flow: &str, is_paused: bool) -> Result<(), Error> {
        let record = self.schedule(flow).await?;
        let compiled = self.flows.by_digest(record.definition).await?;
        let next = |schedule: &Schedule| schedule.next_after(Timestamp::from_micros(record.since), self.clock.now());
        let due_at = compiled.schedule.as_ref().and_then(next).filter(|_| !is_paused).map(Timestamp::as_micros);
        self.change_system(SystemChange::Pause(Pause { flow: flow.to_owned(), is_paused, due_at })).await
    }
}
