//! Runs a `try` task: its attempts, the pauses between them, and its handler.

use std::time::Duration;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::cleanup::{Abandonment, cancellation};
use super::history::Outcome;
use super::place::Step;
use super::scope::{Scope, Visit};
use super::state::{AfterCleanup, Attempts, Cursor, Deadline, Exit, Pacing, Phase};
use super::task::{Done, mismatch};
use super::{Polled, Turn};
use crate::definition::model::{Backoff, Kind, Retry, Span, Try};
use crate::expr::value::Value;
use crate::fault::{Fault, Standard, is_same_kind};
use crate::time::Timestamp;

const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(3600);
/// The `delay` of a policy that has a `backoff` and states none.
const DEFAULT_DELAY: Duration = Duration::from_secs(1);
/// A policy with neither waits this long at first, and doubles that up to the second of these.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) fn begin(scope: &Scope<'_>, guarded: &Try) -> Result<Attempts, Fault> {
    let pacing = guarded.retry.as_ref().map(|retry| pacing(scope, retry)).transpose()?.unwrap_or_default();
    let earlier = &scope.turn.origin.cleanups;
    let key = (guarded.catches_cancel && !earlier.is_empty()).then(|| scope.turn.key(scope.place));
    let cleanups = key.and_then(|key| earlier.get(key)).unwrap_or(0);
    let phase = attempt(Cursor::start(&guarded.tasks, scope.input.clone()), &pacing, scope.now);
    Ok(Attempts {
        retries: 0,
        phase,
        pacing,
        earlier_retries: 0,
        cleanups,
        after_cleanup: None,
        exit: None,
        first: None,
        scope: None,
    })
}

/// For a `try` task that has another policy in a new version. Its pause and its time limits count from when they began.
pub(super) fn repace(scope: &Scope<'_>, old: &Try, new: &Try, state: &mut Attempts) -> Result<(), Fault> {
    if old.retry == new.retry {
        return Ok(());
    }
    let mut paced = new.retry.as_ref().map(|retry| pacing(scope, retry)).transpose()?.unwrap_or_default();
    let since = |old: Option<Deadline>, span| Deadline::new(old.map_or(scope.turn.now, Deadline::began_at), span);
    paced.window = paced.window.map(|window| since(state.pacing.window, window.span));
    match (&mut state.phase, &old.retry, &new.retry) {
        (Phase::Trying { deadline, .. }, ..) => *deadline = paced.attempt.map(|span| since(*deadline, span)),
        (Phase::BackingOff { until }, Some(old), Some(new)) => {
            let length = |retry, pacing| pause(retry, pacing, state.retries.max(1), None, scope.turn.key(scope.place));
            *until = until.before(length(old, &state.pacing)) + length(new, &paced);
        }
        _ => {}
    }
    state.pacing = paced;
    Ok(())
}

impl Attempts {
    /// That of the attempt under way, or due next, counted from 1.
    pub fn number(&self) -> u32 {
        self.retries.saturating_add(self.earlier_retries).saturating_add(1)
    }

    pub fn attempt_step(&self, guarded: &Try) -> Step<'static> {
        Step::Try {
            attempt: guarded.retry.is_some().then(|| self.number()),
            cleanups: self.cleanups,
            scope: self.scope,
        }
    }

    /// Puts the attempt under way at this position. The later ones leave out the tasks before it too.
    pub fn begin_at(&mut self, guarded: &Try, position: Cursor) {
        self.first = guarded.retry.is_some().then(|| position.clone().into());
        if let Phase::Trying { cursor, .. } = &mut self.phase {
            *cursor = position;
        }
    }

    pub fn begin_handler(&mut self, guarded: &Try, input: &Value, error: Value) {
        let start = |tasks| Cursor::start(tasks, input.clone());
        let cursor = guarded.handler.as_ref().map_or_else(|| Cursor::ended(input.clone()), start);
        self.phase = Phase::Handling { cursor, error };
    }

    pub fn handler_step(&self) -> Step<'static> {
        Step::Try { attempt: None, cleanups: self.cleanups, scope: None }
    }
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

fn attempt(cursor: Cursor, pacing: &Pacing, now: Timestamp) -> Phase {
    Phase::Trying { cursor, deadline: pacing.attempt.map(|span| Deadline::new(now, span)) }
}

fn matches(filter: &[(&str, Value)], error: &Value) -> bool {
    filter.iter().all(|(key, wanted)| match (*key, wanted.as_str(), error.get(key)) {
        ("type", Some(wanted), Some(Value::String(kind))) => is_same_kind(wanted, kind),
        (_, _, found) => found == Some(wanted),
    })
}

/// What a policy's `delay` and `backoff` give before retry `number`, counted from 1. Only a `delay` that is written as
/// zero gives none, or a failing service would be called as fast as it can answer.
fn back_off(retry: &Retry, delay: Duration, number: u32) -> Duration {
    let doubled = 2u32.saturating_pow(number - 1);
    let has_delay = !delay.is_zero() || matches!(retry.delay, Some(Span::Fixed(_)));
    let factor = match retry.backoff {
        None if !has_delay => return FIRST_PAUSE.saturating_mul(doubled).min(LONGEST_PAUSE),
        None | Some(Backoff::Constant) => 1,
        Some(Backoff::Linear) => number,
        Some(Backoff::Exponential) => doubled,
    };
    if has_delay { delay } else { DEFAULT_DELAY }.saturating_mul(factor)
}

/// The pause before retry `number`, counted from 1.
fn pause(retry: &Retry, pacing: &Pacing, number: u32, asked: Option<Duration>, seed: Uuid) -> Duration {
    let pause = back_off(retry, pacing.delay, number).max(asked.unwrap_or_default()).min(pacing.max_delay);
    let Some((from, to)) = pacing.jitter else { return pause };
    // The machine has no source of chance, and a hash spreads instances just as evenly.
    let hash = Sha256::new_with_prefix(seed.as_bytes()).chain_update(number.to_le_bytes()).finalize();
    let fraction = f64::from(u32::from_le_bytes(std::array::from_fn(|at| hash[at]))) / f64::from(u32::MAX);
    let spread = Duration::try_from_secs_f64(to.saturating_sub(from).as_secs_f64() * fraction).unwrap_or_default();
    pause.saturating_add(from).saturating_add(spread)
}

/// For an attempt that has failed: whether its handler may pass an error to a `try` that retries, with nothing cleaned up.
fn is_retried_further_out(visit: Visit<'_>, guarded: &Try, state: &Attempts) -> bool {
    let mut handler = guarded.handler.iter().flat_map(|tasks| tasks.by_name.values());
    matches!(state.after_cleanup, Some(AfterCleanup::Handle { .. }))
        && !(guarded.catches_cancel || state.scope.is_some())
        && visit.place.attempt().is_some()
        && handler.any(|task| matches!(task.kind, Kind::Raise(_)))
}

impl Turn<'_> {
    pub(super) fn poll_try(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        guarded: &Try,
        state: &mut Attempts,
    ) -> Polled<Done> {
        self.open_scope(visit, state);
        if self.refresh {
            state.earlier_retries = state.earlier_retries.saturating_add(std::mem::take(&mut state.retries));
            state.pacing.window = state.pacing.window.map(|window| Deadline::new(self.now, window.span));
        }
        let polled = self.run_attempts(visit, input, guarded, state);
        // An attempt that has run out of time is cut off like any other abandoned work.
        let is_cut_off =
            matches!(state.phase, Phase::Trying { deadline: Some(deadline), .. } if deadline.at <= self.expiry);
        state.exit = (polled.is_err() && !self.is_uncatchable && !is_cut_off).then_some(Exit::Raised);
        polled
    }

    fn run_attempts(&mut self, visit: Visit<'_>, input: &Value, guarded: &Try, state: &mut Attempts) -> Polled<Done> {
        // A task that has an undo runs to its end in spite of a cancel.
        let is_held_back = self.is_settling && guarded.catches_cancel && !self.is_undoable();
        loop {
            let is_retried = matches!(state.after_cleanup, Some(AfterCleanup::Retry { .. }));
            let retried_by = is_retried.then(|| self.key(visit.place));
            let keeps_listens =
                retried_by.or_else(|| is_retried_further_out(visit, guarded, state).then(|| self.key(visit.place)));
            let how = Abandonment { retried_by, keeps_listens, is_cancel: is_held_back, ..Abandonment::default() };
            let how = how.inside_try(guarded.catches_cancel);
            if state.after_cleanup.is_some() {
                self.pass_on_listens(visit, keeps_listens);
                if self.unwind_attempt(visit, guarded, state, how, false)?.is_pending() {
                    return Ok(None);
                }
            }
            match state.after_cleanup.take() {
                Some(AfterCleanup::Retry { at }) => {
                    (state.retries, state.phase) = (state.retries.saturating_add(1), Phase::BackingOff { until: at });
                }
                Some(AfterCleanup::Handle { error }) => state.begin_handler(guarded, input, error),
                Some(AfterCleanup::Finish) => {
                    return Ok(Some(Done { data: input.clone(), then: guarded.then.clone() }));
                }
                None => {}
            }
            let (in_attempt, in_handler) = (state.attempt_step(guarded), state.handler_step());
            match &mut state.phase {
                Phase::BackingOff { until } if !self.is_over(*until) => return Ok(None),
                Phase::BackingOff { .. } => {
                    // An attempt may time out before any task begins, so it costs something itself.
                    if !self.spend() {
                        return Ok(None);
                    }
                    let cursor = match &state.first {
                        Some(first) => self.enter_again(&guarded.tasks, first, &visit.place.inside(in_attempt))?,
                        None => Cursor::start(&guarded.tasks, input.clone()),
                    };
                    state.phase = attempt(cursor, &state.pacing, self.now);
                }
                Phase::Handling { cursor, error } => {
                    let inside = visit.place.inside(in_handler);
                    let place = inside.inside(Step::Handler { variable: &guarded.variable, error });
                    // If its `try` is abandoned, a clean-up outlasts the time limits around it, so its calls need the host's.
                    self.time_limit.take_if(|_| guarded.catches_cancel);
                    let polled = self.poll_list(guarded.handler.as_ref().ok_or_else(mismatch)?, cursor, &place);
                    match &polled {
                        _ if !guarded.catches_cancel => {}
                        Ok(None) => {}
                        // With the work partly undone, a retry around it could neither repeat its keys nor take new ones.
                        Err(_) if !self.is_raised() => self.is_uncatchable |= visit.place.attempt().is_some(),
                        Ok(Some(_)) | Err(_) => self.note_cleanup(visit, state.cleanups),
                    }
                    if matches!(polled, Ok(Some(_))) {
                        self.pass_on_listens(visit, None);
                    }
                    return Ok(polled?.map(|done| Done { then: done.then.or_else(|| guarded.then.clone()), ..done }));
                }
                Phase::Trying { cursor, deadline } => {
                    let (outlook, outer_limit) = (self.outlook, self.time_limit);
                    let polled = match self.is_past(deadline) {
                        true => Err(self.timed_out("the attempt", deadline, &None, &mut cursor.slot)),
                        false => self.poll_list(&guarded.tasks, cursor, &visit.place.inside(in_attempt)),
                    };
                    self.time_limit = outer_limit;
                    state.after_cleanup = Some(match polled {
                        Ok(None) => return Ok(None),
                        Err(fault) if self.is_uncatchable => return Err(fault),
                        _ if is_held_back => AfterCleanup::Handle { error: cancellation(visit, true) },
                        Ok(done) => {
                            self.pass_on_listens(visit, None);
                            return self.unwind_faulted_children(visit, Abandonment::default()).map(|_| done);
                        }
                        Err(fault) => self.catch(visit, input, guarded, state, fault)?,
                    });
                    (self.outlook, self.raising_task) = (outlook, None);
                }
            }
        }
    }

    /// Gives what follows an error, or the error if it is not caught.
    fn catch(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        guarded: &Try,
        state: &Attempts,
        mut fault: Fault,
    ) -> Result<AfterCleanup, Fault> {
        fault.instance.get_or_insert_with(|| visit.place.pointer(visit.task).to_string());
        if guarded.is_undo && Standard::Expression.is_type_of(&fault) {
            // Another attempt would evaluate the same expression on the same data.
            let detail = fault.detail.take().unwrap_or_default();
            return Err(fault.with_detail(format!("{detail}; the input of an undo is `{{input, output}}` of its task")));
        }
        let (error, inside) = (fault.to_value(), visit.place.inside(state.attempt_step(guarded)));
        let place = inside.inside(Step::Handler { variable: &guarded.variable, error: &error });
        let scope = Scope { place: &place, ..Scope::of_task(self, visit, input) };
        if !matches(&guarded.filter, &error) || !scope.allows(&guarded.guard, &error)? {
            return Err(fault);
        }
        if let Some(retry) = &guarded.retry {
            let (Attempts { retries, pacing, .. }, seed) = (state, self.key(visit.place));
            let at = self.now + pause(retry, pacing, retries.saturating_add(1), fault.retry_after, seed);
            let is_within_limits =
                retry.count.is_none_or(|count| *retries < count) && pacing.window.is_none_or(|window| at <= window.at);
            if is_within_limits && scope.allows(&retry.guard, &error)? {
                self.record(visit, Outcome::Retrying { at, error });
                return Ok(AfterCleanup::Retry { at });
            } else if guarded.handler.is_none() && guarded.then.is_none() {
                // An operator's retry renews the limits, and so runs this list again.
                self.raising_task.take_if(|_| !is_within_limits && *retries > 0);
                return Err(fault);
            }
        }
        Ok(if guarded.handler.is_some() { AfterCleanup::Handle { error } } else { AfterCleanup::Finish })
    }
}
