//! The audit log. An entry is written in the transaction that makes its change, and only if that is made.

use std::sync::Arc;

use crate::namespaces::Namespaces;
use crate::records::Micros;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct AuditEntry {
    pub at: Micros,
    pub actor: String,
    pub action: String,
    pub target: String,
    /// For a change to an instance, the store fills it in.
    pub flow: Option<String>,
    pub detail: Option<String>,
    pub reason: Option<String>,
    /// Those that the change concerns. With a flow, the store fills them in.
    pub namespaces: Option<Namespaces>,
}

/// The change of a batch that an entry is about, by its place in its list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audited {
    Start(usize),
    Submission(usize),
    Command(usize),
    Amendment(usize),
    Report(usize),
    /// A pause or an adjustment, which a batch always makes.
    Rule,
}

pub type AuditedChange = (Audited, Arc<AuditEntry>);

#[derive(Debug, Clone, Default)]
pub struct AuditFilter {
    pub actor: Option<String>,
    pub action: Option<String>,
    pub target: Option<String>,
    pub flow: Option<String>,
    /// Only entries that concern these and no others.
    pub namespaces: Option<Namespaces>,
    /// From the first of these times, and before the second.
    pub at: [Option<Micros>; 2],
    /// Only entries before this position.
    pub before: Option<i64>,
    pub limit: usize,
}
