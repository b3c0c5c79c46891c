//! What the engine asks of a database, and the stores for SQLite and PostgreSQL.
//! Snapshots and histories are opaque bytes here.
//!
//! Every change to an instance goes through [`Commits::commit`], as part of a [`Batch`].
//! **This crate is internal to Penstock and has no stable API.**

// The futures of the rules nest deeply.
#![recursion_limit = "256"]

mod admission;
mod amendments;
mod audit;
mod batch;
mod budget;
mod commands;
mod contract;
mod error;
mod events;
mod formats;
mod insight;
mod jobs;
mod journal;
mod limits;
mod lookups;
mod migration;
mod namespaces;
mod observations;
mod operations;
mod options;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
mod rows;
mod rules;
mod runners;
mod sqlite;
mod tasks;
pub mod tls;
mod transaction;

pub use admission::*;
pub use amendments::*;
pub use audit::*;
pub use batch::*;
pub use budget::Budget;
pub use commands::*;
pub use contract::*;
pub use error::StoreError;
pub use events::*;
pub use formats::{FIRST_ROLLING_FORMAT, format, format_need};
pub use insight::*;
pub use jobs::*;
pub use journal::*;
pub use limits::*;
pub use lookups::{ERROR_LABEL, PARENT_LABEL, RERUN_LABEL, cause_in};
pub use namespaces::{Audience, Namespaces, namespace_of, serves};
pub use observations::*;
pub use operations::*;
pub use options::{PostgresOptions, redacted};
#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
pub use records::*;
pub use runners::*;
pub use sqlite::{SqliteStore, backup};
pub use tasks::Tasks;
pub use transaction::{Isolation, Param, SqlError, Transaction};

pub type Result<T> = std::result::Result<T, StoreError>;
