//! The route that reads the audit log.

use axum::Json;
use axum::extract::State;
use penstock::AuditQuery;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::extract::{Query, parameter};
use crate::problem::Result;
use crate::wire::{AuditEntries, Problem};
use crate::{App, listing, times};

/// A parameter that is empty counts as left out.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Listing {
    actor: Option<String>,
    action: Option<String>,
    target: Option<String>,
    /// `namespace/name`.
    flow: Option<String>,
    /// One, or several with commas between them.
    namespace: Option<String>,
    /// Only changes made at this time or later: RFC 3339, a date in UTC, or a duration before now, as in `2h`.
    after: Option<String>,
    before: Option<String>,
    /// 100 by default.
    #[param(value_type = Option<u16>, minimum = 1, maximum = 1000)]
    limit: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// Lists the changes that were made through the API, the newest first.
#[utoipa::path(get, path = "/v1/audit", operation_id = "list_audit_entries", tag = "audit", params(Listing),
    responses((status = 200, description = "A page of entries.", body = AuditEntries), Problem))]
pub(crate) async fn list(State(app): State<App>, Query(asked): Query<Listing>) -> Result<Json<AuditEntries>> {
    let time = |name, text| parameter::<String>(name, text)?.map(|text| times::past(name, &text)).transpose();
    let mut query = AuditQuery::default();
    (query.actor, query.action) = (parameter("actor", asked.actor)?, parameter("action", asked.action)?);
    (query.target, query.flow) = (parameter("target", asked.target)?, parameter("flow", asked.flow)?);
    query.namespaces = listing::namespaces(parameter("namespace", asked.namespace)?);
    (query.after, query.before) = (time("after", asked.after)?, time("before", asked.before)?);
    (query.limit, query.cursor) = (parameter("limit", asked.limit)?, parameter("cursor", asked.cursor)?);
    let page = app.engine.audit().list(query).await?;
    Ok(Json(AuditEntries { entries: page.items.into_iter().map(Into::into).collect(), next_cursor: page.next_cursor }))
}
