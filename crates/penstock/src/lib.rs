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

mod actions;
mod advice;
mod buffers;
mod builder;
mod clock;
mod content_encoding;
mod encoding;
mod engine;
mod error;
mod event;
mod flows;
mod host;
mod insight;
mod instance;
#[doc(hidden)]
pub mod internal;
mod json;
mod plan;
mod query;
mod scheduler;
mod secrets;
mod settings;
mod start;
mod store;
mod tls;
mod trace;

pub use actions::Context;
pub use builder::Builder;
pub use engine::Engine;
pub use error::{BoxError, Error};
pub use event::Event;
pub use flows::Deployment;
pub use instance::{HistoryEntry, Instance, InstanceId, Page, Wait};
pub use json::Json;
pub use penstock_flow::{Diagnostic, Fault, InvalidFlow, Severity};
pub use penstock_store::{Priority, Status};
pub use query::Query;
pub use start::{Handle, Start};
