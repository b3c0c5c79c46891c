//! The audit log.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::time;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntries {
    /// The newest first.
    pub entries: Vec<AuditEntry>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub at: String,
    /// The name of a token, `oidc:` and a person's, `hook:` and a hook's, or `local`.
    pub actor: String,
    /// Such as `start`, `cancel`, `deploy` or `token.create`.
    pub action: String,
    /// The id of an instance, an event or an operation, or the name of anything else.
    pub target: String,
    pub flow: Option<String>,
    pub detail: Option<String>,
    pub reason: Option<String>,
}

impl From<penstock::AuditEntry> for AuditEntry {
    fn from(
        penstock::AuditEntry { at, actor, action, target, flow, detail, reason, .. }: penstock::AuditEntry,
    ) -> Self {
        Self { at: time(at), actor, action, target, flow, detail, reason }
    }
}
