//! `audit`: who changed what, when and why.

use penstock_server::wire::{AuditEntries, AuditEntry};

use crate::args::Audit;
use crate::client::{Client, with_query};
use crate::failure::Result;
use crate::terminal::{headed, note, say_json};

pub async fn audit(client: &Client, asked: Audit, is_json: bool) -> Result<()> {
    let Audit { actor, action, target, flow, namespace, after, before, limit, cursor } = &asked;
    let parameters = [
        ("actor", actor),
        ("action", action),
        ("target", target),
        ("flow", flow),
        ("namespace", namespace),
        ("after", after),
        ("before", before),
        ("cursor", cursor),
    ];
    let page: AuditEntries =
        client.get(&with_query("/v1/audit", *limit, parameters.map(|it| (it.0, it.1.as_deref())))).await?;
    if is_json {
        return say_json(&page);
    }
    let row = |AuditEntry { at, actor, action, target, flow, detail, reason }: &AuditEntry| {
        let [flow, detail, reason] = [flow, detail, reason].map(|text| text.as_deref().unwrap_or_default());
        [at, actor, action, target, flow, detail, reason].map(str::to_owned)
    };
    headed(["AT", "ACTOR", "ACTION", "TARGET", "FLOW", "DETAIL", "REASON"], page.entries.iter().map(row))?;
    page.next_cursor.inspect(|cursor| note(format_args!("There are more; add --cursor {cursor}")));
    Ok(())
}
