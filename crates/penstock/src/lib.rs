//! A durable workflow engine in which priority means something.
//!
//! Flows are Open Workflow YAML, and can call your async Rust functions. Each result is on disk before the next
//! action begins, so after a crash an instance carries on where it was as soon as an engine opens its store again.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), penstock::BoxError> {
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("shop.db");
//! #[derive(serde::Deserialize)]
//! struct Line { cents: u64, quantity: u64 }
//!
//! let engine = penstock::Engine::builder(path)
//!     .function("price", |line: Line, _context| async move { Ok(line.cents * line.quantity) })
//!     .open()
//!     .await?;
//! engine.deploy(r#"
//!     document: { dsl: '1.0.3', namespace: shop, name: quote, version: '1.0.0' }
//!     do:
//!       - total: { call: price, with: { cents: 250, quantity: '${ .quantity }' } }
//! "#).await?;
//! let quote = engine.start("shop/quote", serde_json::json!({ "quantity": 3 })).key("quote-17").await?;
//! assert_eq!(quote.output::<u64>().await?, 750);
//! engine.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! The engine runs on the caller's tokio runtime, and needs `panic = "unwind"`, the default.
//!
//! What is at the root of this crate is stable. Its modules are for programs that serve an engine to others, as the
//! `penstock` binary does. They, and the methods that name their types, may change in any release.

mod actions;
pub mod actor;
pub mod advice;
mod api;
mod clock;
mod core;
mod encoding;
mod environments;
mod error;
mod id;
pub mod insight;
pub mod net;
mod runtime;
mod secrets;
pub mod serving;
pub mod settings;
pub mod store;
pub mod telemetry;

pub use actions::Context;
pub use api::audit::{Audit, AuditEntry, AuditQuery};
pub use api::builder::Builder;
pub use api::command::Command;
pub use api::engine::Engine;
pub use api::event::Event;
pub use api::events::{Delivery, EventQuery, Events, RetainedEvent};
pub use api::flows::{DeployedFlow, Deployment, FlowVersion, Flows};
pub use api::instance::{HistoryEntry, Instance, Page, Wait};
pub use api::json::Json;
pub use api::limits::{Backlog, Limit, LimitChange, LimitKey, Limits};
pub use api::operations::{Group, Operation, Operations};
pub use api::query::{Count, GroupBy, Query};
pub use api::runner_sync::{Assignment, AttemptResult, FlowNews, FlowReport, SyncReply, SyncRequest};
pub use api::runners::{Attempt, Pool, Runner, Runners};
pub use api::schedules::{Schedule, ScheduledRun, Schedules};
pub use api::start::{Handle, Start};
pub use api::state::{Progress, State, TaskState, Undoable};
pub use api::status::{HostStatus, Queue, QueueLevel};
pub use api::tokens::{Rights, Token, Tokens};
#[doc(hidden)]
pub use clock::Clock;
pub use error::{BoxError, Error};
pub use id::InstanceId;
pub use penstock_flow::machine::Conflict;
pub use penstock_flow::{Diagnostic, Fault, InvalidFlow, Severity};
pub use penstock_store::{AttemptStatus, Priority, Role, Status};
pub use runtime::HostMode;
