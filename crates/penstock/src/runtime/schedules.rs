//! Pauses schedules, makes runs that an operator asks for, and corrects those that a wrong clock has set.

use std::sync::Arc;

use futures_util::future::join_all;
use penstock_flow::definition::schedule::Trigger;
use penstock_flow::suggest::did_you_mean;
use penstock_flow::{Schedule, Timestamp};
use penstock_store::{Cause, Overlap, Pause, Priority, ScheduleRecord, SystemJob};

use super::{Accepted, Host, StartOptions, Target};
use crate::core::admission::Occasion;
use crate::core::batcher::SystemChange;
use crate::core::schedules::{MAX_SKEW, corrected_due};
use crate::error::Error;

/// The most runs of one backfill.
const MAX_BACKFILL: usize = 10_000;
/// How many of them are on their way to the store at once.
const BACKFILL_PIECE: usize = 256;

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
                self.change_system(SystemChange::Job(job.into()), None).await?;
            }
        }
        Ok(())
    }

    /// Those that the actor sees.
    pub async fn schedules(&self) -> Result<Vec<ScheduleRecord>, Error> {
        Ok(self.store.schedules().await?.into_iter().filter(|it| crate::actor::sees(&it.flow)).collect())
    }

    pub async fn schedule(&self, flow: &str) -> Result<ScheduleRecord, Error> {
        let schedules = self.schedules().await?;
        schedules.iter().find(|it| it.flow == flow).cloned().ok_or_else(|| {
            let help = did_you_mean(flow, schedules.iter().map(|it| it.flow.as_str()));
            let help = help.map(|help| format!("; {help}")).unwrap_or_default();
            Error::NotFound(format!("no deployed flow `{flow}` has a schedule{help}"))
        })
    }

    /// That of a flow that starts by the clock, with the time that it counts from.
    pub async fn timed_schedule(&self, flow: &str) -> Result<(Schedule, Timestamp), Error> {
        let record = self.schedule(flow).await?;
        let schedule = self.flows.by_digest(record.definition).await?.schedule.clone();
        let problem = || Error::InvalidRequest(format!("{flow} starts on events, so publish one to make it run"));
        let timed = schedule.filter(|it| !matches!(it.trigger, Trigger::On { .. })).ok_or_else(problem)?;
        Ok((timed, Timestamp::from_micros(record.since)))
    }

    /// The input and the occasion of a run that is asked for now.
    pub async fn triggered_run(&self, flow: &str) -> Result<(penstock_flow::Value, Occasion), Error> {
        Ok((self.timed_schedule(flow).await?.0.input, Occasion::Triggered(self.clock.now())))
    }

    /// Makes a run for each of a schedule's times from `from` up to `to` that has none, or none under `key`.
    pub async fn backfill(
        self: &Arc<Self>,
        flow: &str,
        [from, to]: [Timestamp; 2],
        priority: Priority,
        key: Option<&str>,
    ) -> Result<Vec<(Timestamp, Accepted)>, Error> {
        let ((schedule, anchor), now) = (self.timed_schedule(flow).await?, self.clock.now());
        let invalid = |problem: String| Err(Error::InvalidRequest(problem));
        if matches!(schedule.trigger, Trigger::After(_)) {
            return invalid(format!("{flow} runs {schedule}, so it has no set times to make up for"));
        } else if key == Some("") {
            return invalid("`key` is empty".to_owned());
        } else if from > to || from > now {
            return invalid(format!(
                "`from` is {from}, which is {}",
                if from > now { "in the future" } else { "after `to`" }
            ));
        }
        let times = penstock_flow::expr::pace::heavy(usize::MAX, || {
            Vec::from_iter(schedule.times(anchor, from, to.min(now)).take(MAX_BACKFILL + 1))
        });
        if let Some(first_left) = times.get(MAX_BACKFILL) {
            return invalid(format!(
                "a backfill makes up to {MAX_BACKFILL} runs, so this one must end before {first_left}"
            ));
        }
        let (target, mut runs) = (Target::Named(flow.to_owned()), Vec::new());
        for piece in times.chunks(BACKFILL_PIECE) {
            let start = async |at: &Timestamp| {
                let options = StartOptions {
                    priority: Some(priority),
                    occasion: Occasion::Backfill(*at),
                    key: key.map(|key| format!("{key}:{at}")),
                    ..StartOptions::default()
                };
                Ok::<_, Error>((*at, self.start(&target, &schedule.input, &options).await?))
            };
            runs.extend(join_all(piece.iter().map(start)).await.into_iter().collect::<Result<Vec<_>, _>>()?);
        }
        Ok(runs)
    }

    /// What came due during a pause is not made up for.
    pub async fn pause_schedule(&self, flow: &str, is_paused: bool) -> Result<(), Error> {
        let record = self.schedule(flow).await?;
        let compiled = self.flows.by_digest(record.definition).await?;
        let next = |schedule: &Schedule| schedule.next_after(Timestamp::from_micros(record.since), self.clock.now());
        let due_at = compiled.schedule.as_ref().and_then(next).filter(|_| !is_paused).map(Timestamp::as_micros);
        let audit = self.audit_of_flow(if is_paused { "schedule.pause" } else { "schedule.resume" }, flow, None);
        self.change_system(SystemChange::Pause(Pause { flow: flow.to_owned(), is_paused, due_at }), audit).await
    }
}
