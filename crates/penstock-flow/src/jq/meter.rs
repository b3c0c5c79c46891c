//! Bounds an expression's work, stack and values, so that a mistake faults one instance and not the host.
//!
//! jaq's hooks cannot return an error, and jq's own `try` must not swallow a limit. So a limit unwinds
//! the stack, and [`metered`] catches it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;

use crate::value::{MAX_DEPTH, MAX_SIZE, Oversized, Value};

#[cfg(panic = "abort")]
compile_error!("Penstock needs `panic = \"unwind\"` to stop a runaway expression or a panicking function");

const MAX_STEPS: usize = 50_000_000;
/// An evaluation that takes more is begun again in the slow lane.
const QUICK_STEPS: usize = 30_000;
const MAX_WAITING: usize = 500_000;
/// Copying or comparing this many bytes counts as one step.
const BYTES_PER_STEP: usize = 256;
/// Kept free for built-ins, which recurse over a value without asking.
const STACK_RESERVE: usize = 256 << 10;
const MAX_STACK: usize = 64 << 20;

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum Stop {
    #[error("it takes more than the limit of {MAX_STEPS} steps")]
    Steps,
    #[error("it recurses deeper than the limit of {} MiB of stack", MAX_STACK >> 20)]
    Stack,
    #[error("it recurses with more than the limit of {MAX_WAITING} calls unfinished")]
    Waiting,
    #[error(transparent)]
    Value(Oversized),
    #[error("a built-in function failed on this data")]
    Panic,
}

thread_local! {
    /// The steps left, or `None` outside an expression.
    static STEPS: Cell<Option<usize>> = const { Cell::new(None) };
    /// All the steps that this thread has taken.
    static SPENT: Cell<usize> = const { Cell::new(0) };
    /// How much stack must stay free.
    static FLOOR: Cell<usize> = const { Cell::new(0) };
}

type Lane = fn(&mut dyn FnMut());

static SLOW_LANE: OnceLock<Lane> = OnceLock::new();

/// Has long evaluations run through `lane`, so that an async runtime can move its other work off their thread.
pub fn set_slow_lane(lane: Lane) {
    _ = SLOW_LANE.set(lane);
}

/// The steps taken on this thread since the last call.
pub(crate) fn take_spent() -> usize {
    SPENT.take()
}

/// Runs `evaluate`, which must be free of side effects, within the limits.
pub(super) fn metered<T>(evaluate: impl Fn() -> T) -> Result<T, Stop> {
    let mut result = within(QUICK_STEPS, &evaluate);
    if let Err(Stop::Steps) = result {
        SLOW_LANE.get().copied().unwrap_or(|work| work())(&mut || result = within(MAX_STEPS, &evaluate));
    }
    result
}

fn within<T>(steps: usize, evaluate: &impl Fn() -> T) -> Result<T, Stop> {
    let attempt = || {
        STEPS.set(Some(steps));
        // Half is kept, because dropping what a deep recursion built recurses as deeply, from where it stopped.
        FLOOR.set(STACK_RESERVE.max(stacker::remaining_stack().unwrap_or(0) / 2));
        let result = catch_unwind(AssertUnwindSafe(evaluate));
        SPENT.set(SPENT.get().saturating_add(steps - STEPS.take().unwrap_or(0)));
        result.map_err(|payload| payload.downcast_ref().copied().unwrap_or(Stop::Panic))
    };
    match attempt() {
        // The result must not depend on how much stack the caller happened to have left.
        Err(Stop::Stack) => stacker::grow(2 * MAX_STACK, attempt),
        result => result,
    }
}

fn stop(reason: Stop) {
    if STEPS.get().is_some() {
        resume_unwind(Box::new(reason));
    }
}

pub(crate) fn charge(steps: usize) {
    match STEPS.get().map(|left| left.checked_sub(steps)) {
        Some(None) => stop(Stop::Steps),
        left => STEPS.set(left.flatten()),
    }
}

/// Accounts for one term of the program, while so many others wait to be resumed.
pub(super) fn step(waiting: usize) {
    charge(1);
    if waiting > MAX_WAITING {
        stop(Stop::Waiting);
    }
    if stacker::remaining_stack().is_some_and(|left| left < FLOOR.get()) {
        stop(Stop::Stack);
    }
}

/// Accounts for reading or copying so many bytes.
pub(crate) fn touch(bytes: usize) {
    charge(bytes / BYTES_PER_STEP);
}

/// Stops before a value of this size is built.
pub(super) fn fit(size: usize) {
    if size > MAX_SIZE {
        stop(Stop::Value(Oversized::Size));
    }
}

/// Stops a path that no value could have. jaq drops a path by recursion, so a long one would overflow the stack.
pub(super) fn follow(path_length: usize) {
    if path_length > MAX_DEPTH {
        stop(Stop::Value(Oversized::Depth));
    }
}

/// Passes a newly built value if it is within the limits.
pub(super) fn admit(value: impl Into<Value>) -> Value {
    let value = value.into();
    if let Err(oversized) = value.check_limits() {
        stop(Stop::Value(oversized));
    }
    if let Value::String(text) = &value {
        touch(text.len());
    }
    value
}
