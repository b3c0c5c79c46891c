//! Commands on many instances. What they ask and how far they have come are opaque to the store.

use uuid::Uuid;

use crate::records::Micros;

#[derive(Debug, Clone, PartialEq)]
pub struct OperationRecord {
    pub id: Uuid,
    pub request: String,
    pub progress: String,
    /// Grows with each save, so that only one process carries the operation out.
    pub revision: i64,
    /// No other process takes it over before this time.
    pub held_until: Micros,
    pub is_stopped: bool,
    pub created_at: Micros,
    pub finished_at: Option<Micros>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OperationFilter {
    Id(Uuid),
    Unfinished,
    All,
}

#[derive(Debug, Clone)]
pub enum OperationChange {
    /// Also forgets the oldest of those that have finished.
    Add(OperationRecord),
    /// Its progress, its hold and its end, if its stored revision is this record's. That then grows by one.
    Save(OperationRecord),
    /// Unless it has finished.
    Stop(Uuid),
}
