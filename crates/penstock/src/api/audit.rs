//! Reading the audit log.

use std::time::SystemTime;

use penstock_flow::Timestamp;
use penstock_store::AuditFilter;

use super::engine::Engine;
use super::instance::{Page, time};
use super::query::{page, page_limit, position};
use crate::actor;
use crate::error::Error;
use crate::runtime::Host;

/// Which entries to list. Begin with the default, which matches all, and set the fields that matter.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct AuditQuery {
    /// Who made the change.
    pub actor: Option<String>,
    /// What they did, such as `cancel`.
    pub action: Option<String>,
    /// What they did it to.
    pub target: Option<String>,
    /// As `namespace/name`.
    pub flow: Option<String>,
    /// Only changes within these.
    pub namespaces: Vec<String>,
    /// Only changes made at this time or later.
    pub after: Option<SystemTime>,
    /// Only changes made before this time.
    pub before: Option<SystemTime>,
    /// The most that a page holds: 100 by default, and up to 1,000.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

/// One change that was made.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When it was made.
    pub at: SystemTime,
    /// Who made it.
    pub actor: String,
    /// What they did, such as `cancel`.
    pub action: String,
    /// What they did it to: the id of an instance, an event or an operation, or the name of anything else.
    pub target: String,
    /// The flow that it concerns.
    pub flow: Option<String>,
    /// More about the change, such as a new level. It has no flow data.
    pub detail: Option<String>,
    /// Why, if they said.
    pub reason: Option<String>,
}

fn entry((_, stored): (i64, penstock_store::AuditEntry)) -> AuditEntry {
    let penstock_store::AuditEntry { at, actor, action, target, flow, detail, reason, .. } = stored;
    AuditEntry { at: time(at), actor, action, target, flow, detail, reason }
}

/// The changes that were made through the HTTP API and the command line. [`Engine::audit`] gives it.
pub struct Audit<'a>(&'a Host);

impl Audit<'_> {
    /// Those that match, the newest first.
    pub async fn list(&self, query: AuditQuery) -> Result<Page<AuditEntry>, Error> {
        let limit = page_limit(query.limit)?;
        let filter = AuditFilter {
            namespaces: actor::common(actor::named(&query.namespaces)?, actor::namespaces()),
            actor: query.actor,
            action: query.action.map(|action| action.to_ascii_lowercase()),
            target: query.target,
            flow: query.flow,
            at: [query.after, query.before].map(|time| Some(Timestamp::from(time?).as_micros())),
            before: query.cursor.as_deref().map(position).transpose()?,
            limit: limit + 1,
        };
        Ok(page(self.0.store.audit(filter).await?, limit, |it| it.0, entry))
    }
}

impl Engine {
    /// The audit log.
    pub fn audit(&self) -> Audit<'_> {
        Audit(self.host())
    }
}
