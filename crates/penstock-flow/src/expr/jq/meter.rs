//! Bounds an expression's work, stack and memory, so that a mistake faults one instance and not the host.
//!
//! Comparing or reading a value cannot return an error, and jq's own `try` must not swallow a limit. So a limit unwinds
//! the stack, and [`metered`] catches it.
//!
//! An evaluation begins with few steps, on its caller's thread. If it runs out it begins again with more, in the
//! host's [lane](crate::expr::pace). So one that waits for its turn holds no memory, and a short one waits for no long one.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::held;
use crate::expr::bounds::{Bounds, format_size};
use crate::expr::pace::{self, Abandoned};
use crate::expr::value::{Oversized, Text, Value};

#[cfg(panic = "abort")]
compile_error!("Penstock needs `panic = \"unwind\"` to stop a runaway expression or a panicking function");

const QUICK_STEPS: usize = 30_000;
const SHORT_STEPS: usize = 1_000_000;
/// Once an instance has taken this many steps between two waits, its further evaluations go straight to the lane.
const QUICK_STEPS_BETWEEN_WAITS: u64 = 200_000;
/// What a brief evaluation may take, beside two steps for each byte of its input.
const BRIEF_STEPS: usize = 100_000;
/// How often the lane is asked whether the result is still wanted.
const CANCEL_CHECK_STEPS: u64 = 1 << 16;
/// Copying or comparing this many bytes counts as one step.
pub(crate) const BYTES_PER_STEP: usize = 256;
/// Kept free for built-ins, which recurse over a value without asking.
const STACK_RESERVE: usize = 256 << 10;

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(crate) enum Stop {
    #[error("it takes more than the limit of {0} steps (`max.expression_steps`)")]
    Steps(usize),
    #[error("it takes more than the limit of {0} steps for a filter, label, key or hook on data of this size")]
    NotBrief(usize),
    #[error("it recurses deeper than the limit of {} (`max.expression_stack`)", format_size(*.0))]
    Stack(usize),
    #[error("it holds more than the limit of {} (`max.expression_memory`)", format_size(*.0))]
    Memory(usize),
    #[error("it seeks every match in a text that is over the limit of {}", format_size(*.0))]
    Searched(usize),
    #[error(transparent)]
    Value(Oversized),
    #[error("a built-in function failed on this data")]
    Panic,
}

thread_local! {
    /// All the steps that this thread has ever taken.
    static TAKEN: Cell<u64> = const { Cell::new(0) };
    /// The value of `TAKEN` at which the evaluation runs out of steps. `None` outside an expression.
    static UNTIL: Cell<Option<u64>> = const { Cell::new(None) };
    /// The value of `TAKEN` when [`take_spent`] last reported it.
    static REPORTED_AT: Cell<u64> = const { Cell::new(0) };
    /// The value of `TAKEN` at the last [`begin_afresh`].
    static RESET_AT: Cell<u64> = const { Cell::new(0) };
    /// The value of `TAKEN` when memory was last weighed.
    static WEIGHED_AT: Cell<u64> = const { Cell::new(0) };
    /// The value of `TAKEN` when the lane was last asked whether the result is still wanted.
    static CANCEL_CHECKED_AT: Cell<u64> = const { Cell::new(0) };
    /// The bytes that were held when they were last weighed.
    static HELD: Cell<usize> = const { Cell::new(0) };
    /// How much stack must stay free.
    static MIN_FREE_STACK: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn taken() -> u64 {
    TAKEN.get()
}

/// The steps taken on this thread since the last call.
pub(crate) fn take_spent() -> usize {
    (TAKEN.get() - REPORTED_AT.replace(TAKEN.get())).try_into().unwrap_or(usize::MAX)
}

/// What was made so far is no longer counted.
pub(crate) fn begin_afresh() {
    if RESET_AT.replace(TAKEN.get()) != TAKEN.get() {
        WEIGHED_AT.set(TAKEN.get());
        HELD.set(0);
        held::forget();
    }
}

/// Runs `evaluate`, which must be free of side effects, within the limits.
pub(super) fn metered<T>(evaluate: impl Fn() -> T) -> Result<T, Stop> {
    let (most, lane) = (Bounds::current().expression_steps, pace::lane());
    let Some(lane) = lane else { return alone(most, &evaluate) };
    let mut result = Err(Stop::Steps(0));
    if TAKEN.get() - RESET_AT.get() < QUICK_STEPS_BETWEEN_WAITS {
        result = within(QUICK_STEPS.min(most), &evaluate);
    }
    if let Err(Stop::Steps(_) | Stop::Stack(_)) = result {
        lane.in_turn(false, &mut || result = with_stack(SHORT_STEPS.min(most), &evaluate));
    }
    if matches!(result, Err(Stop::Steps(steps)) if steps < most) {
        lane.in_turn(true, &mut || result = with_stack(most, &evaluate));
    }
    result
}

/// For an evaluation that others wait for, and that so cannot wait for a turn. The size of its input bounds it.
pub(super) fn metered_briefly<T>(size: usize, evaluate: impl Fn() -> T) -> Result<T, Stop> {
    let steps = size.saturating_mul(2).saturating_add(BRIEF_STEPS);
    let result = pace::heavy(size, || alone(steps.min(Bounds::current().expression_steps), &evaluate));
    result.map_err(|stop| if matches!(stop, Stop::Steps(at) if at == steps) { Stop::NotBrief(steps) } else { stop })
}

fn alone<T>(steps: usize, evaluate: &impl Fn() -> T) -> Result<T, Stop> {
    let result = with_stack(steps, evaluate);
    if pace::lane().is_none() {
        begin_afresh();
    }
    result
}

fn with_stack<T>(steps: usize, evaluate: &impl Fn() -> T) -> Result<T, Stop> {
    match within(steps, evaluate) {
        // The result must not depend on how much stack the caller happened to have left.
        Err(Stop::Stack(most)) => stacker::grow(2 * (most + STACK_RESERVE), || within(steps, evaluate)),
        result => result,
    }
}

fn within<T>(steps: usize, evaluate: &impl Fn() -> T) -> Result<T, Stop> {
    let (left, until) = (stacker::remaining_stack().unwrap_or(0), TAKEN.get() + steps as u64);
    // Half is kept, because dropping what a deep recursion built recurses as deeply, from where it stopped.
    MIN_FREE_STACK.set(STACK_RESERVE.max(left / 2).max(left.saturating_sub(Bounds::current().expression_stack)));
    CANCEL_CHECKED_AT.set(TAKEN.get());
    UNTIL.set(Some(until));
    let result = catch_unwind(AssertUnwindSafe(evaluate));
    UNTIL.set(None);
    result.map_err(|payload| match payload.downcast_ref() {
        Some(Stop::Steps(_)) => Stop::Steps(steps),
        Some(stop) => *stop,
        None if payload.is::<Abandoned>() => resume_unwind(payload),
        None => Stop::Panic,
    })
}

/// Ends the evaluation, past any `try`. Outside an expression it does nothing.
pub(crate) fn stop(reason: Stop) {
    if UNTIL.get().is_some() {
        resume_unwind(Box::new(reason));
    }
}

pub(crate) fn charge(steps: usize) {
    let Some(until) = UNTIL.get() else { return };
    let taken = TAKEN.get().saturating_add(steps as u64);
    TAKEN.set(taken.min(until));
    if taken > until {
        stop(Stop::Steps(0));
    }
}

/// Accounts for one term of the program.
pub(super) fn step() {
    charge(1);
    if stacker::remaining_stack().is_some_and(|left| left < MIN_FREE_STACK.get()) {
        stop(Stop::Stack(Bounds::current().expression_stack));
    }
    if TAKEN.get() - CANCEL_CHECKED_AT.get() > CANCEL_CHECK_STEPS {
        CANCEL_CHECKED_AT.set(TAKEN.get());
        if pace::lane().is_some_and(|lane| lane.is_unwanted()) {
            pace::abandon();
        }
        weigh();
    }
}

/// Stops the evaluation if it holds too much memory. Weighing reads every large value, so it waits until the steps
/// since the last weighing could have filled the room that was left, and at least a quarter of the limit.
fn weigh() {
    let most = Bounds::current().expression_memory;
    let room = most.saturating_sub(HELD.get()).max(most / 4);
    if TAKEN.get() - WEIGHED_AT.get() > (room / BYTES_PER_STEP) as u64 {
        WEIGHED_AT.set(TAKEN.get());
        HELD.set(held::total());
        if HELD.get() > most {
            stop(Stop::Memory(most));
        }
    }
}

/// Accounts for reading or copying so many bytes.
pub(crate) fn charge_bytes(bytes: usize) {
    charge(bytes / BYTES_PER_STEP);
}

/// Takes a collection for changing, and charges for the copy if it is shared.
pub(super) fn owned<T: Clone>(shared: Arc<T>, len: fn(&T) -> usize) -> T {
    Arc::try_unwrap(shared).unwrap_or_else(|shared| {
        charge(len(&shared) / 8);
        T::clone(&shared)
    })
}

/// Stops before a value of this size is built.
pub(super) fn check_size(size: usize) {
    let most = Bounds::current().value;
    if size > most {
        stop(Stop::Value(Oversized::Size(most)));
    }
}

/// Makes a string of about this length, if it fits. It is paid for first, so that a long one is made in the lane.
pub(super) fn text(length: usize, make: impl FnOnce() -> String) -> Value {
    check_size(length);
    charge_bytes(length);
    let text = make();
    check_size(text.len());
    charge_bytes(text.len().saturating_sub(length));
    check_and_track(text.into())
}

/// Stops a path that no value could have. A path is followed and dropped by recursion, so a long one would overflow the stack.
pub(super) fn check_path_length(path_length: usize) {
    let most = Bounds::current().nesting;
    if path_length > most {
        stop(Stop::Value(Oversized::Depth(most)));
    }
}

/// Charges for a newly built value, checks it against the limits, and counts it as held memory.
pub(super) fn account_for(value: impl Into<Value>) -> Value {
    let value = value.into();
    if let Value::String(Text::Whole(text)) = &value {
        charge_bytes(text.len());
    }
    check_and_track(value)
}

fn check_and_track(value: Value) -> Value {
    if let Err(oversized) = value.check_limits() {
        stop(Stop::Value(oversized));
    }
    if UNTIL.get().is_some() && held::note(&value) {
        weigh();
    }
    value
}
