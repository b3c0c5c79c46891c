//! Every statement that changes the store, or that a change depends on.
//!
//! PostgreSQL plans each once, perhaps while the tables are empty, and the plan must hold when they are full. So a join
//! is written there as LATERAL with a LIMIT, a subquery has `OFFSET 0`, and `x + 0` chooses the index that is spelt so.

pub(crate) mod admissions;
pub(crate) mod attempts;
pub(crate) mod audit;
pub(crate) mod catalog;
pub(crate) mod events;
pub(crate) mod hosts;
pub(crate) mod instances;
pub(crate) mod journal;
pub(crate) mod limits;
pub(crate) mod locks;
pub(crate) mod operations;
pub(crate) mod purge;
pub(crate) mod queue;
pub(crate) mod schedules;

/// An instance's row number.
pub(crate) type Seq = i64;

#[cfg(feature = "postgres")]
pub(crate) fn all() -> Vec<&'static super::Statement> {
    [
        admissions::ALL,
        attempts::ALL,
        audit::ALL,
        catalog::ALL,
        events::ALL,
        hosts::ALL,
        instances::ALL,
        journal::ALL,
        limits::ALL,
        locks::ALL,
        operations::ALL,
        purge::ALL,
        queue::ALL,
        schedules::ALL,
    ]
    .concat()
}
