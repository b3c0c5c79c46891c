//! Does the store's jobs: starts flows whose schedules are due, and runs pending triggers. It needs no worker.
//!
//! Every serving host has a dispatcher. They may all answer the same job, and the store takes the first answer.

use std::collections::HashSet;
use std::time::Duration;

use penstock_flow::lifecycle::{Announcement, TYPES};
use penstock_flow::machine::{OWN_SOURCE, Origin};
use penstock_flow::{Timestamp, Value};
use penstock_store::{
    Batch, Budget, Cause, Digest, Overlap, PendingTrigger, Priority, Purpose, ScheduleRecord, Start, StoreError,
    SystemJob,
};
use tokio::time::{Instant, sleep};

use super::core::Phase;
use super::starts::queued;
use super::{Host, StartOptions, schedules};
use crate::error::Error;
use crate::flows::{Chosen, name_of};

const PENDING_TRIGGERS_PER_BATCH: usize = 64;
const RETRY: Duration = Duration::from_secs(1);
/// While a job that has failed stays due, the store cannot tell of a new one. The dispatcher then looks this often.
const POLL: Duration = Duration::from_millis(50);

/// The jobs that have failed for a reason of their own. They are passed over until it is time to try them again.
#[derive(Default)]
struct Failed {
    /// By priority, as a number: the last such pending trigger.
    last_pending_trigger: [i64; 3],
    /// The flows whose schedules failed.
    schedules: HashSet<String>,
    retry_at: Option<Instant>,
}

enum Source {
    Schedule(String),
    PendingTrigger(Priority, i64),
}

impl Failed {
    fn add(&mut self, source: Source, error: &Error) {
        if self.retry_at.replace(Instant::now() + RETRY).is_none() {
            tracing::warn!("a scheduled start or a lifecycle event must wait: {error}");
        }
        match source {
            Source::Schedule(flow) => _ = self.schedules.insert(flow),
            Source::PendingTrigger(level, number) => {
                self.last_pending_trigger[level as usize] = self.last_pending_trigger[level as usize].max(number);
            }
        }
    }
}

/// Whether the store as a whole is at fault, and not the job.
fn is_outage(error: &Error) -> bool {
    matches!(error, Error::Store(cause) if matches!(cause.downcast_ref(), Some(StoreError::Unavailable(_) | StoreError::InDoubt(_))))
}

impl Host {
    pub(super) async fn do_jobs(&self) {
        let (mut next_job, up_since, mut failed) = (self.next_job.subscribe(), self.clock.now(), Failed::default());
        loop {
            let due = next_job.borrow_and_update().map(Timestamp::from_micros);
            tokio::select! {
                biased;
                _ = next_job.changed() => continue,
                () = self.clock.sleep_until(due.filter(|_| self.core.lock().phase == Phase::Open)) => {}
            }
            if failed.retry_at.is_some_and(|at| at <= Instant::now()) {
                failed = Failed::default();
            }
            match self.do_round(up_since, &mut failed).await {
                Ok(0) if failed.retry_at.is_some() => sleep(POLL).await,
                Ok(_) => {}
                Err(error) => {
                    // The committer reports an outage.
                    if self.core.lock().outage.is_none() {
                        tracing::warn!("schedules and lifecycle events must wait: {error}");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Gives the number of jobs that it tried.
    async fn do_round(&self, up_since: Timestamp, failed: &mut Failed) -> Result<usize, Error> {
        let mut answers = Vec::new();
        for record in self.store.schedules().await?.into_iter().filter(|it| !failed.schedules.contains(&it.flow)) {
            let is_due = |due: &_| *due <= self.clock.now().as_micros() && !record.is_paused && !record.is_put_off;
            if let Some(due) = record.due_at.filter(is_due) {
                let source = Source::Schedule(record.flow.clone());
                answers.push((source, self.fire(record, Timestamp::from_micros(due), up_since).await));
            }
        }
        let is_urgent = self.core.lock().scheduler.has_urgent_work(self.clock.now());
        let mut budget = Budget::new(
            if is_urgent { PENDING_TRIGGERS_PER_BATCH / 2 } else { PENDING_TRIGGERS_PER_BATCH },
            self.settings.queue.weights,
        );
        for level in Priority::ALL {
            for pending_trigger in self
                .store
                .pending_triggers(level, failed.last_pending_trigger[level as usize], budget.allowance(level))
                .await?
            {
                budget.spend(1);
                answers.push((
                    Source::PendingTrigger(level, pending_trigger.number),
                    self.run_pending_trigger(pending_trigger).await,
                ));
            }
        }
        let (count, mut jobs) = (answers.len(), Vec::new());
        for (source, answer) in answers {
            match answer {
                Ok(job) => jobs.push((source, job)),
                Err(error) if is_outage(&error) => return Err(error),
                Err(error) => failed.add(source, &error),
            }
        }
        // An empty batch brings the time of the next job, if another host has done this one.
        if !jobs.is_empty() || failed.retry_at.is_none() {
            self.commit_jobs(jobs, failed).await?;
        }
        Ok(count)
    }

    /// If the store refuses them, each is sent alone.
    async fn commit_jobs(&self, jobs: Vec<(Source, SystemJob)>, failed: &mut Failed) -> Result<(), StoreError> {
        let commit = |jobs| self.commit_aside(Batch { jobs, ..Batch::default() });
        match commit(jobs.iter().map(|it| it.1.clone()).collect()).await {
            Err(StoreError::Refused(_)) if !jobs.is_empty() => {}
            outcome => return outcome,
        }
        for (source, job) in jobs {
            match commit(vec![job]).await {
                Err(refusal @ StoreError::Refused(_)) => failed.add(source, &refusal.into()),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn scheduled(&self, digest: Digest) -> Result<(Chosen, penstock_flow::Schedule), Error> {
        let flow = self.flows.by_digest(digest).await?;
        let schedule = flow.schedule.clone().ok_or_else(crate::flows::missing)?;
        Ok((Chosen { flow, digest, catalog: None }, schedule))
    }

    /// No caller is there to be refused, so the run is made even if its tags fail.
    fn run_of(&self, chosen: &Chosen, input: &Value) -> Start {
        let tags = self.tags(&chosen.flow, input, &StartOptions::default());
        let tags =
            tags.inspect_err(|error| tracing::warn!("{} starts with no key or labels: {error}", name_of(&chosen.flow)));
        queued(self.clock.new_id(), chosen, input, tags.unwrap_or_default(), self.clock.now())
    }

    async fn fire(&self, record: ScheduleRecord, due: Timestamp, up_since: Timestamp) -> Result<SystemJob, Error> {
        let ScheduleRecord { flow, definition, since, last_run, .. } = record;
        let last_run_at = last_run.map(|(_, at)| Timestamp::from_micros(at));
        let (chosen, schedule) = self.scheduled(definition).await?;
        let firing =
            schedules::fire(&schedule, Timestamp::from_micros(since), due, last_run_at, up_since, self.clock.now());
        Ok(SystemJob {
            cause: Cause::Due { definition, at: due.as_micros(), next_at: firing.next_at.map(Timestamp::as_micros) },
            flow,
            event: None,
            start: firing.run_for.map(|time| {
                let mut start = self.run_of(&chosen, &schedule.input);
                start.lineage.origin = Some(Origin::scheduled(time).to_json());
                start
            }),
            overlap: firing.overlap,
        })
    }

    async fn run_pending_trigger(
        &self,
        PendingTrigger { number, at, flow, version, definition, purpose }: PendingTrigger,
    ) -> Result<SystemJob, Error> {
        let read = |json: String| Value::from_stored(&json).unwrap_or_default();
        let (event, start, overlap) = match purpose {
            Purpose::Announce { lifecycle_event, instance, key, error } => {
                let (kind, at, instance) =
                    (crate::plan::type_of(lifecycle_event), Timestamp::from_micros(at), instance.to_string());
                let error = error.map(read);
                let announcement =
                    Announcement { kind, number, at, flow: &flow, version: &version, instance, key, error };
                (Some(crate::event::stored(&announcement.into_event())), None, Overlap::Allow)
            }
            Purpose::Start { event, raw } => {
                let ((chosen, schedule), event) = (self.scheduled(definition).await?, read(event));
                let mut start = self.run_of(&chosen, &schedule.input_for(&event, raw.as_deref()));
                // Or a flow that reacts to faults would start itself for ever, once it faulted.
                let text = |name| event.get(name).and_then(Value::as_str).unwrap_or_default();
                start.lineage.is_quiet = text("source") == OWN_SOURCE && TYPES.contains(&text("type"));
                start.lineage.trace = crate::trace::context(text("traceparent"), Some(text("tracestate")));
                (None, Some(start), schedules::overlap(&schedule))
            }
        };
        Ok(SystemJob { cause: Cause::PendingTrigger(number), flow, event, start, overlap })
    }
}
