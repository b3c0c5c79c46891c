//! A flow's own SQL, which commits together with its checkpoint.

use async_trait::async_trait;

use crate::{Group, Receipt};

/// Dropping it rolls it back.
#[async_trait]
pub trait Transaction: Send {
    /// Runs one statement, and gives `{"rows": [...], "affected": N}`.
    /// It can neither end the transaction nor touch the engine's tables.
    async fn execute(&mut self, query: String, params: Vec<serde_json::Value>) -> Result<String, SqlError>;

    /// Applies the group too. If one of its checkpoints is refused, nothing is committed.
    async fn commit(self: Box<Self>, group: Group) -> Result<Receipt, SqlError>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SqlError {
    /// The statement had no effect, and the transaction goes on.
    Statement(String),
    /// The transaction is rolled back, for this reason.
    RolledBack(String),
    /// It is rolled back, because its time ran out.
    TimedOut,
    /// It is rolled back, because the host no longer holds the instance.
    NotHeld,
}
