//! The flow language: values and jq, loading, and the machine that runs an instance.
//!
//! Nothing here does I/O or reads a clock. **This crate is internal to Penstock and has no stable API.**

pub mod action;
pub mod advice;
pub mod bounds;
mod cron_ranges;
pub mod envelope;
mod environment;
pub mod events;
mod fault;
mod habits;
pub mod jq;
pub mod lifecycle;
mod load;
pub mod machine;
pub mod media;
mod model;
pub mod nesting;
pub mod outline;
pub mod pace;
pub mod redact;
pub mod rehearsal;
pub mod schedule;
mod shell_syntax;
pub mod suggest;
mod tags;
pub mod time;
pub mod timeouts;
pub mod value;

pub use environment::{Environment, secret_key};
pub use fault::{Fault, Standard};
pub use load::{Diagnostic, Functions, InvalidFlow, Severity, check_limit_name, load, load_stored, parse_yaml, render};
pub use model::{Flow, Need, Priority, Residency};
pub use schedule::Schedule;
pub use tags::{Tags, check_fairness_key, check_label};
pub use time::Timestamp;
pub use value::Value;
