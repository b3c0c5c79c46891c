//! Writes the audit entries of the changes that a transaction has made.

use uuid::Uuid;

use super::unit::Unit;
use crate::rows::statements::audit;
use crate::rows::{Answer, Backend, Decode, Outcome, Pipeline};
use crate::{AuditEntry, Audited, Commanded, Namespaces, Receipt, Started, Submitted};

pub(super) fn add<B: Backend>(db: &mut Pipeline<'_, B>, entry: &AuditEntry) {
    let AuditEntry { at, actor, action, target, flow, detail, reason, namespaces } = entry;
    let namespaces = flow.as_deref().map(Namespaces::of_flow).or_else(|| namespaces.clone());
    let (flow, detail, reason) = (flow.as_deref(), detail.as_deref(), reason.as_deref());
    db.send(audit::add(
        *at,
        actor,
        action,
        target,
        flow,
        detail,
        reason,
        namespaces.as_ref().map(Namespaces::as_stored),
    ));
}

/// Ends a transaction whose change was made if this statement gives a row, and gives that row.
pub(super) async fn finish_if_changed<B: Backend, R: Decode>(
    mut db: Pipeline<'_, B>,
    answer: Answer<R>,
    entry: Option<&AuditEntry>,
) -> Outcome<Option<R>> {
    let Some(entry) = entry else {
        db.finish().await?;
        return db.first(answer).await;
    };
    let row = db.first(answer).await?;
    if row.is_some() {
        add(&mut db, entry);
    }
    db.finish().await.map(|()| row)
}

/// `None` if the change was not made. Otherwise the instance that it was made to, if it was made to one.
fn outcome<B>(unit: &Unit<'_, B>, receipt: &Receipt, change: Audited) -> Option<Option<Uuid>> {
    let (batch, is_done) = (unit.batch, |answer: &Commanded| matches!(answer, Commanded::Done | Commanded::Pending));
    match change {
        Audited::Start(at) => match (batch.starts.get(at)?, receipt.starts.get(at)?) {
            (start, Started::Created | Started::HeldBack) => Some(Some(start.id)),
            (_, Started::Joined(id)) => Some(Some(*id)),
            (_, Started::Exists(id)) if unit.starts_with_new_events.contains(&at) => Some(Some(*id)),
            _ => None,
        },
        Audited::Submission(at) => match receipt.submissions.get(at)? {
            Submitted::Published { is_duplicate: false } | Submitted::Sent { is_duplicate: false, .. } => {
                Some(batch.submissions.get(at)?.to)
            }
            _ => None,
        },
        Audited::Command(at) => is_done(receipt.commands.get(at)?).then_some(Some(batch.commands.get(at)?.id)),
        Audited::Amendment(at) => {
            is_done(receipt.amendments.get(at)?.as_ref()?).then_some(Some(batch.amendments.get(at)?.id()))
        }
        Audited::Report(at) => receipt.reports.get(at)?.then_some(Some(batch.reports.get(at)?.token.instance)),
        Audited::Rule => Some(None),
    }
}

/// An entry with no target gets the instance that its change was made to.
pub(super) fn add_for_batch<B: Backend>(unit: &mut Unit<'_, B>, receipt: &Receipt) {
    for (change, entry) in &unit.batch.audit {
        let Some(instance) = outcome(unit, receipt, *change) else { continue };
        let mut entry = AuditEntry { at: unit.now, ..AuditEntry::clone(entry) };
        if let Some(id) = instance {
            let stored = unit.entries.get(&id).map(|entry| entry.record.identity.flow.to_string());
            entry.flow = entry.flow.or(stored);
            if entry.target.is_empty() {
                entry.target = id.to_string();
            }
        }
        add(&mut unit.db, &entry);
    }
}
