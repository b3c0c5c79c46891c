//! The changes of an instance's attempts, other than handing one to a runner.

use super::{AttemptInput, Change, Message};
use crate::rows::statements::attempts::AttemptRow;
use crate::rules::record::UNPLACED;
use crate::{AttemptStatus, State, Status};

/// An attempt fails when this many runners have died with it. The machine's error names the number.
const MAX_CRASHES: u32 = 3;
const CRASHED: &str = r#"{"status":"crashed"}"#;
const CANCELLED: &str = r#"{"status":"cancelled"}"#;

/// One more death would fail it. So it runs apart from other suspects, one of which may be what kills the runners.
pub(in crate::rules) fn is_suspect_attempt(crashes: u32) -> bool {
    crashes + 1 >= MAX_CRASHES
}

impl<'a> Change<'_, 'a> {
    pub(super) fn save_attempts(&mut self, state: &'a State) {
        let (attempts, priority) = (&mut self.record.attempts, self.record.progress.priority);
        attempts.retain(|number, _| state.attempts.binary_search_by_key(number, |awaited| awaited.0).is_ok());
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
                pool: new.pool.clone(),
                function: new.function.clone(),
                limit_name: new.limit.clone(),
            };
            attempts.entry(new.number).or_insert(attempt);
            self.unwritten.new_attempts.insert(new.number, new);
        }
        for (number, _) in state.attempts.iter().filter(|(_, is_stopping)| *is_stopping) {
            match self.record.attempts.get_mut(number) {
                Some(attempt) if attempt.status == AttemptStatus::Running => attempt.is_stopping = true,
                _ => self.end_attempt(*number, CANCELLED, false),
            }
        }
        self.pause_attempts(self.is_stopped());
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
        let status = if self.is_stopped() { AttemptStatus::Paused } else { AttemptStatus::Waiting };
        let Some(attempt) = self.record.attempts.get_mut(&number) else { return };
        match input {
            AttemptInput::Ended(ending) => self.end_attempt(number, ending, true),
            _ if attempt.is_stopping => self.end_attempt(number, CANCELLED, false),
            AttemptInput::Deferred => (attempt.status, attempt.runner) = (AttemptStatus::Deferred, None),
            AttemptInput::RunnerDied if is_suspect_attempt(attempt.crashes) => self.end_attempt(number, CRASHED, false),
            // It keeps its place, which is now at the head of its line.
            AttemptInput::TakenBack | AttemptInput::RunnerDied => {
                attempt.crashes += u32::from(matches!(input, AttemptInput::RunnerDied));
                (attempt.status, attempt.runner, attempt.secret) = (status, None, None);
            }
        }
    }
}
