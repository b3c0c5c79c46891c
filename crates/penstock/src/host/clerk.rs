//! Does the store's chores: starts flows whose schedules are due, and runs errands. It needs no worker.
//!
//! Every serving host has a clerk. They may all answer the same chore, and the store takes the first answer.

use std::collections::HashSet;
use std::time::Duration;

use penstock_flow::lifecycle::{Announcement, TYPES};
use penstock_flow::machine::{OWN_SOURCE, Origin};
use penstock_flow::{Timestamp, Value};
use penstock_store::{
    Budget, Cause, Chore, Digest, Errand, Group, Overlap, Priority, Purpose, ScheduleRecord, Start, StoreError,
};
use tokio::time::{Instant, sleep};

use super::core::Phase;
use super::starts::queued;
use super::{Host, Terms, schedules};
use crate::error::Error;
use crate::flows::{Chosen, name_of};

const ERRANDS_PER_GROUP: usize = 64;
const RETRY: Duration = Duration::from_secs(1);
/// While a chore that has failed stays due, the store cannot tell of a new one. The clerk then looks this often.
const POLL: Duration = Duration::from_millis(50);

/// The chores that have failed for a reason of their own. They are passed over until it is time to try them again.
#[derive(Default)]
struct Failed {
    /// By priority, as a number: the last such errand.
    last_errand: [i64; 3],
    /// The flows whose schedules failed.
    schedules: HashSet<String>,
    retry_at: Option<Instant>,
}

enum Source {
    Schedule(String),
    Errand(Priority, i64),
}

impl Failed {
    fn add(&mut self, source: Source, error: &Error) {
        if self.retry_at.replace(Instant::now() + RETRY).is_none() {
            tracing::warn!("a scheduled start or a lifecycle event must wait: {error}");
        }
        match source {
            Source::Schedule(flow) => _ = self.schedules.insert(flow),
            Source::Errand(level, number) => {
                self.last_errand[level as usize] = self.last_errand[level as usize].max(number);
            }
        }
    }
}

/// Whether the store as a whole is at fault, and not the chore.
fn is_outage(error: &Error) -> bool {
    matches!(error, Error::Store(cause) if matches!(cause.downcast_ref(), Some(StoreError::Unavailable(_) | StoreError::InDoubt(_))))
}

impl Host {
    pub(super) async fn do_chores(&self) {
        let (mut next_chore, up_since, mut failed) = (self.next_chore.subscribe(), self.clock.now(), Failed::default());
        loop {
            let due = next_chore.borrow_and_update().map(Timestamp::from_micros);
            tokio::select! {
                biased;
                _ = next_chore.changed() => continue,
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

    /// Gives the number of chores that it tried.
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
        let mut budget =
            Budget::new(if is_urgent { ERRANDS_PER_GROUP / 2 } else { ERRANDS_PER_GROUP }, self.settings.queue.weights);
        for level in Priority::ALL {
            for errand in self.store.errands(level, failed.last_errand[level as usize], budget.allowance(level)).await?
            {
                budget.spend(1);
                answers.push((Source::Errand(level, errand.number), self.run_errand(errand).await));
            }
        }
        let (count, mut chores) = (answers.len(), Vec::new());
        for (source, answer) in answers {
            match answer {
                Ok(chore) => chores.push((source, chore)),
                Err(error) if is_outage(&error) => return Err(error),
                Err(error) => failed.add(source, &error),
            }
        }
        // An empty group brings the time of the next chore, if another host has done this one.
        if !chores.is_empty() || failed.retry_at.is_none() {
            self.commit_chores(chores, failed).await?;
        }
        Ok(count)
    }

    /// If the store refuses them, each is sent alone.
    async fn commit_chores(&self, chores: Vec<(Source, Chore)>, failed: &mut Failed) -> Result<(), StoreError> {
        let commit = |chores| self.commit_aside(Group { chores, ..Group::default() });
        match commit(chores.iter().map(|it| it.1.clone()).collect()).await {
            Err(StoreError::Refused(_)) if !chores.is_empty() => {}
            outcome => return outcome,
        }
        for (source, chore) in chores {
            match commit(vec![chore]).await {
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
        let tags = self.tags(&chosen.flow, input, &Terms::default());
        let tags =
            tags.inspect_err(|error| tracing::warn!("{} starts with no key or labels: {error}", name_of(&chosen.flow)));
        queued(self.clock.new_id(), chosen, input, tags.unwrap_or_default(), self.clock.now())
    }

    async fn fire(&self, record: ScheduleRecord, due: Timestamp, up_since: Timestamp) -> Result<Chore, Error> {
        let ScheduleRecord { flow, definition, since, last_run, .. } = record;
        let last_run_at = last_run.map(|(_, at)| Timestamp::from_micros(at));
        let (chosen, schedule) = self.scheduled(definition).await?;
        let firing =
            schedules::fire(&schedule, Timestamp::from_micros(since), due, last_run_at, up_since, self.clock.now());
        Ok(Chore {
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

    async fn run_errand(
        &self,
        Errand { number, at, flow, version, definition, purpose }: Errand,
    ) -> Result<Chore, Error> {
        let read = |json: String| Value::from_stored(&json).unwrap_or_default();
        let (event, start, overlap) = match purpose {
            Purpose::Announce { milestone, instance, key, error } => {
                let (kind, at, instance) =
                    (crate::plan::type_of(milestone), Timestamp::from_micros(at), instance.to_string());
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
        Ok(Chore { cause: Cause::Errand(number), flow, event, start, overlap })
    }
}
