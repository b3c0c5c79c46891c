//! The changes of an instance's attempts, other than handing one to a runner.

use super::{AttemptInput, Change, Message};
use crate::rows::statements::attempts::AttemptRow;
use crate::rules::record::UNPLACED;
use crate::{AttemptStatus, Micros, State, Status, Stop};

/// An attempt fails when this many runners have died with it. The machine's error names the number.
const MAX_CRASHES: u32 = 3;
const CRASHED: &str = r#"{"status":"crashed"}"#;
const CANCELLED: &str = r#"{"status":"cancelled"}"#;
const UNSENT: &str = r#"{"status":"unsent"}"#;

/// One more death would fail it. So it runs apart from other suspects, one of which may be what kills the runners.
pub(in crate::rules) fn is_suspect_attempt(crashes: u32) -> bool {
    crashes + 1 >= MAX_CRASHES
}

pub(in crate::rules) fn must_stop(is_stopping: bool, stops_at: Option<Micros>, now: Micros) -> bool {
    is_stopping || stops_at.is_some_and(|at| at <= now)
}

impl<'a> Change<'_, 'a> {
    pub(super) fn save_attempts(&mut self, state: &'a State) {
        let (attempts, priority) = (&mut self.record.attempts, self.record.progress.priority);
        attempts.retain(|number, attempt| {
            state.attempts.binary_search_by_key(number, |awaited| awaited.number).is_ok()
                || attempt.status == AttemptStatus::Deferred && state.withdrawn_attempts.contains(number)
        });
        for new in &state.new_attempts {
            let attempt = AttemptRow {
                number: new.number,
                status: AttemptStatus::Waiting,
                priority,
                place: UNPLACED,
                runner: None,
                sequence: 0,
                secret: None,
                crashes: 0,
                is_stopping: false,
                stops_at: None,
                stops_on_cancel: false,
                // `journal::add_from_checkpoints` finds out the length.
                journal: new.is_flow.then_some(0),
                saved: 0,
                is_yielding: false,
                asked_at: self.now,
                pool: new.pool.clone(),
                function: new.function.clone(),
                limit_name: new.limit.clone(),
                namespace: crate::namespace_of(if new.is_for_team { &self.record.identity.flow } else { "" }).into(),
                is_confined: new.is_confined,
                span: new.span,
                given_at: 0,
            };
            attempts.entry(new.number).or_insert(attempt);
            self.unwritten.new_attempts.insert(new.number, new);
        }
        for awaited in &state.attempts {
            let Some(attempt) = self.record.attempts.get_mut(&awaited.number) else { continue };
            (attempt.stops_at, attempt.stops_on_cancel) = (awaited.stops_at, awaited.stops_on_cancel);
            let has_never_run = attempt.sequence == 0 && !self.unwritten.new_attempts.contains_key(&awaited.number);
            match attempt.journal {
                None if awaited.ends_if_unsent && attempt.sequence == 0 => {
                    self.end_attempt(awaited.number, UNSENT, false)
                }
                _ if !awaited.is_stopping => {}
                None if attempt.status == AttemptStatus::Running => attempt.is_stopping = true,
                // A flow as code goes on, to clean up, unless it has done nothing.
                Some(length) if length > 0 || !has_never_run => {}
                _ => self.end_attempt(awaited.number, CANCELLED, false),
            }
        }
        self.pause_attempts(self.is_stopped());
    }

    /// Tells runners at once. The instance's own turn might have to wait for a worker, or for its actions in flight.
    pub(super) fn stop_attempts(&mut self, stop: Stop) {
        let is_first_cancel = stop == Stop::Cancel && self.record.run.as_ref().is_some_and(|run| !run.cancelling);
        for attempt in self.record.attempts.values_mut().filter(|it| it.status == AttemptStatus::Running) {
            attempt.is_stopping |= is_first_cancel && attempt.stops_on_cancel;
        }
    }

    fn is_stopped(&self) -> bool {
        matches!(self.status(), Status::Suspended | Status::Faulted)
    }

    /// Those that runners have go on.
    pub(super) fn pause_attempts(&mut self, is_paused: bool) {
        let is_unassigned = |it: &&mut AttemptRow| matches!(it.status, AttemptStatus::Waiting | AttemptStatus::Paused);
        for attempt in self.record.attempts.values_mut().filter(is_unassigned) {
            attempt.status = if is_paused { AttemptStatus::Paused } else { AttemptStatus::Waiting };
        }
    }

    fn end_attempt(&mut self, number: u64, ending: &'a str, is_reported: bool) {
        if let Some(attempt) = self.record.attempts.remove(&number) {
            self.messages.push(Message::AttemptEnded {
                number,
                secret: attempt.secret.filter(|_| is_reported),
                ending,
            });
        }
    }

    pub(super) fn change_attempt(&mut self, number: u64, input: AttemptInput<'a>) {
        let Some(attempt) = self.record.attempts.get_mut(&number) else { return };
        let is_idle = attempt.status == AttemptStatus::Idle;
        match input {
            AttemptInput::Ended(ending) => self.end_attempt(number, ending, true),
            _ if must_stop(attempt.is_stopping, attempt.stops_at, self.now) => {
                self.end_attempt(number, CANCELLED, false)
            }
            AttemptInput::Deferred => (attempt.status, attempt.runner) = (AttemptStatus::Deferred, None),
            AttemptInput::RunnerDied if is_suspect_attempt(attempt.crashes) => self.end_attempt(number, CRASHED, false),
            AttemptInput::TakenBack | AttemptInput::RunnerDied => {
                attempt.crashes += u32::from(matches!(input, AttemptInput::RunnerDied));
                self.return_to_line(number);
            }
            AttemptInput::Idle => {
                (attempt.status, attempt.runner, attempt.is_yielding) = (AttemptStatus::Idle, None, false)
            }
            AttemptInput::Yielded => {
                self.record.progress.preemptions += i64::from(attempt.is_yielding);
                self.return_to_line(number);
            }
            AttemptInput::Preempted => attempt.is_yielding = true,
            AttemptInput::Grown(length) => {
                attempt.journal = Some(length);
                if is_idle {
                    self.return_to_line(number);
                }
            }
            // A flow that gets somewhere is not what kills its runners.
            AttemptInput::Saved(count) => {
                (attempt.saved, attempt.crashes) = (attempt.saved + count, 0);
                attempt.journal = attempt.journal.map(|length| length + count);
            }
        }
    }

    /// It keeps its place, which is now at the head of its line.
    fn return_to_line(&mut self, number: u64) {
        let status = if self.is_stopped() { AttemptStatus::Paused } else { AttemptStatus::Waiting };
        let Some(attempt) = self.record.attempts.get_mut(&number) else { return };
        (attempt.status, attempt.runner, attempt.secret, attempt.is_yielding) = (status, None, None, false);
        if attempt.journal.is_some() {
            attempt.asked_at = self.now;
        }
    }
}
