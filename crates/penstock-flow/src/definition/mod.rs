//! A flow as its author wrote it: loading, the compiled form, and what can be told from that without running it.

pub mod admission;
mod cron_ranges;
pub(crate) mod load;
pub(crate) mod model;
pub mod names;
pub mod nesting;
pub mod outline;
pub mod schedule;
pub(crate) mod tags;
