//! Runs a `try` task: its attempts, the pauses between them, and its handler.

use std::time::Duration;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::cancel::handling;
use super::history::Outcome;
use super::place::Step;
use super::scope::{Scope, Visit};
use super::state::{Attempts, Cursor, Deadline, Pacing, Phase};
use super::task::{Done, mismatch};
use super::{Polled, Turn};
use crate::fault::{Fault, is_same_kind};
use crate::model::{Backoff, Retry, Try};
use crate::time::Timestamp;
use crate::value::Value;

const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(3600);

pub(super) fn begin(scope: &Scope<'_>, guarded: &Try) -> Result<Attempts, Fault> {
    let pacing = guarded.retry.as_ref().map(|retry| pacing(scope, retry)).transpose()?.unwrap_or_default();
    Ok(Attempts { retries: 0, phase: attempt(guarded, scope.input, &pacing, scope.now), pacing })
}

fn pacing(scope: &Scope<'_>, retry: &Retry) -> Result<Pacing, Fault> {
    let delay = scope.optional_duration(&retry.delay)?.unwrap_or_default();
    let jitter = retry.jitter.as_ref().map(|(from, to)| Ok::<_, Fault>((scope.duration(from)?, scope.duration(to)?)));
    Ok(Pacing {
        delay,
        max_delay: scope.optional_duration(&retry.max_delay)?.unwrap_or(DEFAULT_MAX_DELAY.max(delay)),
        jitter: jitter.transpose()?,
        attempt: scope.optional_duration(&retry.attempt_duration)?,
        window: scope.optional_duration(&retry.duration)?.map(|span| Deadline::new(scope.now, span)),
    })
}

fn attempt(guarded: &Try, input: &Value, pacing: &Pacing, now: Timestamp) -> Phase {
    let deadline = pacing.attempt.map(|span| Deadline::new(now, span));
    Phase::Trying { cursor: Cursor::start(&guarded.tasks, input.clone()), deadline }
}

fn matches(filter: &[(&str, Value)], error: &Value) -> bool {
    filter.iter().all(|(key, wanted)| match (*key, wanted.as_str(), error.get(key)) {
        ("type", Some(wanted), Some(Value::String(kind))) => is_same_kind(wanted, kind),
        (_, _, found) => found == Some(wanted),
    })
}

/// The pause before retry `number`, counted from 1.
fn pause(backoff: Backoff, pacing: &Pacing, number: u32, asked: Option<Duration>, seed: Uuid) -> Duration {
    let factor = match backoff {
        Backoff::Constant => 1,
        Backoff::Linear => number,
        Backoff::Exponential => 2u32.saturating_pow(number - 1),
    };
    let pause = pacing.delay.saturating_mul(factor).max(asked.unwrap_or_default()).min(pacing.max_delay);
    let Some((from, to)) = pacing.jitter else { return pause };
    // The machine has no source of chance, and a hash spreads instances just as evenly.
    let hash = Sha256::new_with_prefix(seed.as_bytes()).chain_update(number.to_le_bytes()).finalize();
    let fraction = f64::from(u32::from_le_bytes(std::array::from_fn(|at| hash[at]))) / f64::from(u32::MAX);
    let spread = Duration::try_from_secs_f64(to.saturating_sub(from).as_secs_f64() * fraction).unwrap_or_default();
    pause.saturating_add(from).saturating_add(spread)
}

impl Turn<'_> {
    pub(super) fn poll_try(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        guarded: &Try,
        state: &mut Attempts,
    ) -> Polled<Done> {
        if self.refresh {
            state.retries = 0;
            state.pacing.window = state.pacing.window.map(|window| Deadline::new(self.now, window.span));
        }
        loop {
            match &mut state.phase {
                Phase::BackingOff { until } if !self.is_over(*until) => return Ok(None),
                Phase::BackingOff { .. } => {
                    // An attempt may time out before any task begins, so it costs something itself.
                    if !self.spend() {
                        return Ok(None);
                    }
                    state.phase = attempt(guarded, input, &state.pacing, self.now);
                }
                Phase::Handling { cursor, error } => {
                    let place = visit.place.inside(Step::Handler { variable: &guarded.variable, error });
                    let done = self.poll_list(guarded.handler.as_ref().ok_or_else(mismatch)?, cursor, &place)?;
                    return Ok(done.map(|done| Done { then: done.then.or_else(|| guarded.then.clone()), ..done }));
                }
                Phase::Trying { cursor, deadline } => {
                    let outlook = self.outlook;
                    let polled = self.check_deadline(deadline, "the attempt");
                    let polled = polled.and_then(|()| self.poll_list(&guarded.tasks, cursor, visit.place));
                    let is_held_back = self.is_settling && guarded.catches_cancel && !matches!(polled, Ok(None));
                    if let Some(handler) = guarded.handler.as_ref().filter(|_| is_held_back) {
                        self.outlook = outlook;
                        self.abandon_list(&guarded.tasks, cursor, visit.place);
                        state.phase = handling(visit, input, handler);
                        continue;
                    }
                    let mut fault = match polled {
                        Ok(done) => return Ok(done),
                        Err(fault) => fault,
                    };
                    self.outlook = outlook;
                    fault.instance.get_or_insert_with(|| visit.place.pointer(visit.task).to_string());
                    let next = self.catch(visit, input, guarded, (state.retries, &state.pacing), fault)?;
                    self.abandon_list(&guarded.tasks, cursor, visit.place);
                    let Some(next) = next else {
                        return Ok(Some(Done { data: input.clone(), then: guarded.then.clone() }));
                    };
                    state.retries = state.retries.saturating_add(matches!(next, Phase::BackingOff { .. }).into());
                    state.phase = next;
                }
            }
        }
    }

    /// Gives the phase that follows an error, `None` if it is caught with no more to do, or the error if it is not caught.
    fn catch(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        guarded: &Try,
        (retries, pacing): (u32, &Pacing),
        fault: Fault,
    ) -> Result<Option<Phase>, Fault> {
        let error = fault.to_value();
        let place = visit.place.inside(Step::Handler { variable: &guarded.variable, error: &error });
        let scope = Scope { place: &place, ..Scope::of_task(self, visit, input) };
        if !matches(&guarded.filter, &error) || !scope.allows(&guarded.guard, &error)? {
            return Err(fault);
        }
        if let Some(retry) = &guarded.retry {
            let seed = visit.place.key(self.id);
            let until = self.now + pause(retry.backoff, pacing, retries.saturating_add(1), fault.retry_after, seed);
            let is_within_limits = retry.count.is_none_or(|count| retries < count)
                && pacing.window.is_none_or(|window| until <= window.at);
            if is_within_limits && scope.allows(&retry.guard, &error)? {
                self.record(visit, Outcome::Retrying { at: until, error });
                return Ok(Some(Phase::BackingOff { until }));
            } else if guarded.handler.is_none() && guarded.then.is_none() {
                return Err(fault);
            }
        }
        Ok(guarded.handler.as_ref().map(|tasks| Phase::Handling { cursor: Cursor::start(tasks, input.clone()), error }))
    }
}
