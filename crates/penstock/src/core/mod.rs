//! The decisions of a host, as plain values and state machines.
//!
//! Nothing here waits, does I/O or reads a clock: the time is an argument. So these parts are tested without sleeping,
//! and the runtime only moves values between them, the store and the actions.

pub(crate) mod admission;
pub(crate) mod backoff;
pub(crate) mod batcher;
pub(crate) mod change;
pub(crate) mod ending;
pub(crate) mod exchanges;
pub(crate) mod instance;
pub(crate) mod lease;
pub(crate) mod metrics;
pub(crate) mod operation;
pub(crate) mod plan;
pub(crate) mod precedence;
pub(crate) mod purging;
pub(crate) mod replies;
pub(crate) mod residency;
pub(crate) mod rotation;
pub(crate) mod runner_leases;
pub(crate) mod scheduler;
pub(crate) mod schedules;
pub(crate) mod splitting;
pub(crate) mod versions;
