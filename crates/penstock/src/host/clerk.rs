//! Does the store's chores: starts flows whose schedules are due, and runs errands. It needs no worker.
//!
//! Every serving host has a clerk. They may all answer the same chore, and the store takes the first answer.

use std::time::Duration;

use penstock_flow::lifecycle::{Announcement, TYPES};
use penstock_flow::machine::{OWN_SOURCE, Origin};
use penstock_flow::{Timestamp, Value};
use penstock_store::{
    Budget, Cause, Chore, Digest, Errand, Group, Overlap, Priority, Purpose, ScheduleRecord, Start, StoreError,
};

use super::core::Phase;
use super::starts::queued;
use super::{Host, Terms, schedules};
use crate::error::Error;
use crate::flows::{Chosen, name_of};

const ERRANDS_PER_GROUP: usize = 64;
const RETRY: Duration = Duration::from_secs(1);

impl Host {
    pub(super) async fn do_chores(&self) {
        let (mut next_chore, up_since) = (self.next_chore.subscribe(), self.clock.now());
        loop {
            let due = next_chore.borrow_and_update().map(Timestamp::from_micros);
            tokio::select! {
                biased;
                _ = next_chore.changed() => continue,
                () = self.clock.sleep_until(due.filter(|_| self.core.lock().phase == Phase::Open)) => {}
            }
            if let Err(error) = self.do_round(up_since).await {
                // The committer reports an outage.
                if self.core.lock().outage.is_none() {
                    tracing::warn!("schedules and lifecycle events must wait: {error}");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// A chore that fails stays for the next round, and does not hold up the others.
    async fn do_round(&self, up_since: Timestamp) -> Result<(), Error> {
        let mut answers = Vec::new();
        for record in self.store.schedules().await? {
            let is_due = |due: &_| *due <= self.clock.now().as_micros() && !record.is_paused && !record.is_put_off;
            if let Some(due) = record.due_at.filter(is_due) {
                answers.push(self.fire(record, Timestamp::from_micros(due), up_since).await);
            }
        }
        let is_urgent = self.core.lock().scheduler.has_urgent_work(self.clock.now());
        let mut budget =
            Budget::new(if is_urgent { ERRANDS_PER_GROUP / 2 } else { ERRANDS_PER_GROUP }, self.settings.queue.weights);
        for level in Priority::ALL {
            for errand in self.store.errands(level, budget.allowance(level)).await? {
                budget.spend(1);
                answers.push(self.run_errand(errand).await);
            }
        }
        let mut failure = Ok(());
        let chores =
            answers.into_iter().filter_map(|answer| answer.map_err(|error| failure = Err(error)).ok()).collect();
        self.commit_chores(chores).await.and(failure)
    }

    /// If the store refuses them, each is sent alone. One that is still refused stays, and is tried in the next round.
    async fn commit_chores(&self, chores: Vec<Chore>) -> Result<(), Error> {
        let commit = |chores| self.commit_aside(Group { chores, ..Group::default() });
        let mut outcome = commit(chores.clone()).await;
        if matches!(outcome, Err(StoreError::Refused(_))) && chores.len() > 1 {
            for chore in chores {
                outcome = commit(vec![chore]).await.or(outcome);
            }
        }
        Ok(outcome?)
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
