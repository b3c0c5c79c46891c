//! Notes what transitions do to a record, for a batch's [observations](crate::Observation).

use super::record::Record;
use super::transition::Input;
use crate::{Micros, Next, Observation, Observed, Status};

impl Record {
    pub fn observation(&self, what: Observed) -> Observation {
        let Self { identity, progress, .. } = self;
        Observation {
            id: identity.id,
            flow: identity.flow.clone(),
            priority: progress.priority,
            trace: identity.trace.clone(),
            retried_at: progress.retried_at,
            created_at: identity.created_at,
            what,
        }
    }
}

/// What a record had before a transition.
pub(super) struct Before {
    status: Status,
    has_started: bool,
    preemptions: i64,
    queued_at: Option<Micros>,
    open_spans: Option<Vec<u8>>,
}

impl Before {
    pub fn of(record: &Record, input: Input<'_>) -> Self {
        let keeps_spans = match input {
            Input::Move(next) => !(next.is_final() || matches!(next, Next::Hold(_))),
            other => !matches!(other, Input::Save(_)),
        };
        Self {
            status: record.progress.status,
            has_started: record.progress.started_at.is_some(),
            preemptions: record.progress.preemptions,
            queued_at: record.queued.as_ref().map(|entry| entry.queued_at),
            open_spans: record.run.as_ref().filter(|_| keeps_spans).and_then(|run| run.open_spans.clone()),
        }
    }

    pub fn compare(self, record: &Record, observations: &mut Vec<Observation>) {
        let (progress, mut note) = (&record.progress, |what| observations.push(record.observation(what)));
        if !self.has_started && progress.started_at.is_some() {
            note(Observed::Started);
        }
        if let Some(since) = self.queued_at.filter(|_| record.owner().is_some()) {
            note(Observed::Dequeued { since, is_first: !self.has_started });
        }
        if progress.preemptions > self.preemptions {
            note(Observed::Preempted);
        }
        if progress.status != self.status && progress.status.has_ended() {
            let (status, had_ended) = (progress.status, self.status.has_ended());
            note(Observed::Ended { status, had_ended, open_spans: self.open_spans });
        }
    }
}
