//! The flow language: values and jq, loading, and the machine that runs an instance.
//!
//! Nothing here does I/O or reads a clock. **This crate is internal to Penstock and has no stable API.**

pub mod action;
pub mod definition;
pub mod events;
pub mod expr;
mod fault;
pub mod lint;
pub mod machine;
pub mod redact;
pub mod suggest;
pub mod testkit;
pub mod time;

pub use definition::load::{
    Diagnostic, Functions, InvalidFlow, Severity, check_function_name, check_limit_name, check_pool_name, code_source,
    load, load_code, load_stored, parse_yaml, render,
};
pub use definition::model::{Flow, Follow, Need, Priority, Residency};
pub use definition::names::{is_named, task_name, undone_task};
pub use definition::schedule::Schedule;
pub use definition::tags::{Tags, check_fairness_key, check_fairness_weight, check_label};
pub use expr::environment::{Environment, secret_key};
pub use expr::value::Value;
pub use fault::{Fault, Standard};
pub use time::Timestamp;
