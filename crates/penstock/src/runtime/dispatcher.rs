//! Starts the flows whose schedules are due or whose events have come, and publishes lifecycle events.
//!
//! It needs no worker. Every serving host does this, so several may answer one job; the store takes the first answer.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use penstock_flow::events::lifecycle::{Announcement, TYPES};
use penstock_flow::machine::{OWN_SOURCE, Origin};
use penstock_flow::{Timestamp, Value};
use penstock_store::{
    Audience, Budget, Cause, Digest, Event, Namespaces, Overlap, PendingTrigger, Priority, Purpose, ScheduleRecord,
    Start, StoreError, SystemJob, TriggerFilter,
};
use tokio::time::{Instant, sleep, timeout};

use super::catalog::{Chosen, name_of};
use super::starts::queued;
use super::state::Phase;
use super::{Host, StartOptions};
use crate::actor;
use crate::core::admission::Occasion;
use crate::core::batcher::SystemChange;
use crate::core::schedules;
use crate::error::Error;

const TRIGGERS_PER_ROUND: usize = 64;
const RETRY: Duration = Duration::from_secs(1);
/// A job that has failed stays due, and hides the time of the next one. The dispatcher then looks this often.
const POLL: Duration = Duration::from_millis(50);

/// The jobs that have failed for a reason of their own. They are passed over until it is time to try them again.
#[derive(Default)]
struct Failed {
    /// By priority, as a number: the last such pending trigger.
    last_trigger: [i64; 3],
    /// The flows whose schedules failed.
    schedules: HashSet<String>,
    retry_at: Option<Instant>,
}

/// High triggers have a dispatcher of their own, so that they do not wait for a round of other jobs to be stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Jobs {
    HighTriggers,
    /// Schedules that are due, and the triggers of the lower levels.
    Others,
}

enum Source {
    Schedule(String),
    Trigger(Priority, i64),
}

impl Failed {
    fn add(&mut self, source: Source, error: &Error) {
        if self.retry_at.replace(Instant::now() + RETRY).is_none() {
            tracing::warn!("a scheduled start or a lifecycle event must wait: {error}");
        }
        match source {
            Source::Schedule(flow) => _ = self.schedules.insert(flow),
            Source::Trigger(level, number) => {
                self.last_trigger[level as usize] = self.last_trigger[level as usize].max(number);
            }
        }
    }
}

fn cause_in_store(error: &Error) -> Option<&StoreError> {
    if let Error::Store(cause) = error { cause.downcast_ref() } else { None }
}

impl Host {
    pub(super) async fn do_jobs(&self, jobs: Jobs) {
        _ = self.may_do_jobs.subscribe().wait_for(|may| *may).await;
        let next_job = if jobs == Jobs::HighTriggers { &self.next_high_job } else { &self.next_job };
        let (mut next_job, up_since, mut failed) = (next_job.subscribe(), self.clock.now(), Failed::default());
        loop {
            let due = next_job.borrow_and_update().map(Timestamp::from_micros);
            tokio::select! {
                biased;
                _ = next_job.changed() => continue,
                () = self.clock.sleep_until(due.filter(|_| self.state.lock().phase == Phase::Open)) => {}
            }
            if failed.retry_at.is_some_and(|at| at <= Instant::now()) {
                failed = Failed::default();
            }
            match self.do_round(jobs, up_since, &mut failed).await {
                Ok(0) => {
                    // Another host, or the other dispatcher, has done the job. The next batch brings the time of the next one.
                    let is_for_high = jobs == Jobs::Others && self.next_high_job.borrow().is_some();
                    if failed.retry_at.is_none() && !is_for_high {
                        self.look_again();
                    }
                    _ = timeout(POLL, next_job.changed()).await;
                }
                Ok(_) => {}
                Err(error) => {
                    // The committer reports an outage.
                    if self.state.lock().outage.is_none() {
                        tracing::warn!("schedules and lifecycle events must wait: {error}");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Gives the number of jobs that it tried.
    async fn do_round(&self, jobs: Jobs, up_since: Timestamp, failed: &mut Failed) -> Result<usize, Error> {
        let mut answers = Vec::new();
        let schedules = if jobs == Jobs::Others { self.store.schedules().await? } else { Vec::new() };
        for record in schedules.into_iter().filter(|it| !failed.schedules.contains(&it.flow)) {
            let is_due = |due: &_| *due <= self.clock.now().as_micros() && !record.is_paused && !record.is_put_off;
            if let Some(due) = record.due_at.filter(is_due) {
                let source = Source::Schedule(record.flow.clone());
                answers.push((source, self.fire(record, Timestamp::from_micros(due), up_since).await));
            }
        }
        let is_urgent = self.state.lock().scheduler.has_urgent_work(self.clock.now());
        let mut budget = Budget::new(TRIGGERS_PER_ROUND / if is_urgent { 6 } else { 1 }, self.settings.queue.weights);
        if jobs == Jobs::Others && self.next_high_job.borrow().is_some() {
            budget.spend(budget.allowance(Priority::High));
        }
        let levels = Priority::ALL.into_iter().zip(failed.last_trigger);
        for (level, after) in levels.filter(|(level, _)| (*level == Priority::High) == (jobs == Jobs::HighTriggers)) {
            for trigger in self
                .next_triggers(TriggerFilter { level, namespace: None, after, limit: budget.allowance(level) })
                .await?
            {
                budget.spend(1);
                answers.push((Source::Trigger(level, trigger.number), self.run_trigger(trigger).await));
            }
        }
        let (count, mut changes) = (answers.len(), Vec::new());
        for (source, answer) in answers {
            match answer {
                Ok(job) => {
                    changes.push(async { (source, self.change_system(SystemChange::Job(job.into()), None).await) })
                }
                Err(error) if cause_in_store(&error).is_some() => return Err(error),
                Err(error) => failed.add(source, &error),
            }
        }
        for (source, outcome) in join_all(changes).await {
            match outcome {
                Err(error) if matches!(cause_in_store(&error), Some(StoreError::Refused(_))) => {
                    failed.add(source, &error)
                }
                outcome => outcome?,
            }
        }
        Ok(count)
    }

    /// The oldest. If there are more than a round takes, each namespace gets a share of the round.
    async fn next_triggers(&self, filter: TriggerFilter) -> Result<Vec<PendingTrigger>, Error> {
        let oldest = self.store.pending_triggers(filter.clone()).await?;
        let size = |it: &PendingTrigger| match &it.purpose {
            Purpose::Start { event, .. } => event.len(),
            Purpose::Announce { error, .. } => error.as_ref().map_or(0, String::len),
        };
        let may_have_more = penstock_store::is_full_page(oldest.iter().map(size), filter.limit.max(1));
        let namespaces = if may_have_more { self.store.triggered_namespaces(filter.level).await? } else { Vec::new() };
        if namespaces.len() < 2 {
            return Ok(oldest);
        }
        let (limit, mut shared) = (filter.limit.div_ceil(namespaces.len()), Vec::new());
        for namespace in namespaces {
            shared.extend(
                self.store.pending_triggers(TriggerFilter { namespace: Some(namespace), limit, ..filter }).await?,
            );
        }
        Ok(shared)
    }

    async fn scheduled(&self, digest: Digest) -> Result<(Chosen, penstock_flow::Schedule), Error> {
        let flow = self.flows.by_digest(digest).await?;
        let schedule = flow.schedule.clone().ok_or_else(crate::runtime::catalog::missing)?;
        Ok((Chosen { flow, digest, catalog: None }, schedule))
    }

    /// No caller is there to be refused. So the run is made even if its tags fail, and if a key fails, it is made only to
    /// fault with the reason.
    fn run_of(&self, chosen: &Chosen, input: &Value, occasion: Occasion, mut origin: Option<Origin>) -> Start {
        let options = StartOptions { occasion, ..StartOptions::default() };
        let tags = self.tags(&chosen.flow, input, &options);
        let tags =
            tags.inspect_err(|error| tracing::warn!("{} starts with no key or labels: {error}", name_of(&chosen.flow)));
        let mut start = queued(self.clock.new_id(), chosen, input, tags.unwrap_or_default(), self.clock.now());
        match self.admission(&chosen.flow, input, &options) {
            Ok(admission) => start.admission = admission,
            Err(refusal) => origin = Some(origin.unwrap_or_default().refused(refusal.to_string())),
        }
        start.lineage.origin = origin.map(|origin| origin.to_json());
        start
    }

    async fn fire(&self, record: ScheduleRecord, due: Timestamp, up_since: Timestamp) -> Result<SystemJob, Error> {
        let ScheduleRecord { flow, definition, since, last_run, .. } = record;
        let last_run_at = last_run.map(|(_, at)| Timestamp::from_micros(at));
        let (chosen, schedule) = self.scheduled(definition).await?;
        let firing =
            schedules::fire(&schedule, Timestamp::from_micros(since), due, last_run_at, up_since, self.clock.now());
        let run_for = |time: Timestamp| {
            // `since` tells this store's schedule from that of another store which has the same flow.
            let origin = Origin::scheduled(time).caused_by(&chosen.flow, [format!("{since} {time}").into()]);
            self.run_of(&chosen, &schedule.input, Occasion::Due(time), Some(origin))
        };
        Ok(SystemJob {
            cause: Cause::Due { definition, at: due.as_micros(), next_at: firing.next_at.map(Timestamp::as_micros) },
            flow,
            event: None,
            start: firing.run_for.map(run_for),
            overlap: firing.overlap,
        })
    }

    async fn run_trigger(
        &self,
        PendingTrigger { number, at, flow, version, definition, purpose }: PendingTrigger,
    ) -> Result<SystemJob, Error> {
        let read = |json: String| Value::from_stored(&json).unwrap_or_default();
        let (event, start, overlap) = match purpose {
            Purpose::Announce { lifecycle_event, instance, key, error } => {
                let (kind, at, instance) =
                    (crate::core::plan::type_of(lifecycle_event), Timestamp::from_micros(at), instance.to_string());
                let error = error.map(read);
                let announcement =
                    Announcement { kind, number, at, flow: &flow, version: &version, instance, key, error };
                let event = crate::core::change::stored_event(&announcement.into_event());
                // Whoever runs the cluster may watch every team's instances, and a team only its own.
                let team = self.flows.by_digest(definition).await.ok().and_then(|flow| actor::confinement(&flow));
                let audience = Audience::Unconfined(team.unwrap_or_else(|| Namespaces::of_flow(&flow)));
                (Some(Event { audience, ..event }), None, Overlap::Allow)
            }
            Purpose::Start { event, raw, unique_id } => {
                let ((chosen, schedule), event) = (self.scheduled(definition).await?, read(event));
                let input = schedule.input_for(&event, raw.as_deref());
                // After a restore, the instance that emitted it may have come to other data.
                let data = event.get("data").cloned().unwrap_or_default();
                let origin = unique_id.map(|id| Origin::default().caused_by(&chosen.flow, [id.into(), data]));
                let mut start = self.run_of(&chosen, &input, Occasion::Request, origin);
                // Or a flow that reacts to faults would start itself for ever, once it faulted.
                let text = |name| event.get(name).and_then(Value::as_str).unwrap_or_default();
                start.lineage.is_quiet = text("source") == OWN_SOURCE && TYPES.contains(&text("type"));
                start.lineage.trace = crate::net::trace::context(text("traceparent"), Some(text("tracestate")));
                (None, Some(start), schedules::overlap(&schedule))
            }
        };
        Ok(SystemJob { cause: Cause::PendingTrigger(number), flow, event, start, overlap })
    }
}
