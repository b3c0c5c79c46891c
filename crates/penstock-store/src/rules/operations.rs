//! Keeps the records of commands on many instances.

use super::audit;
use crate::rows::statements::operations;
use crate::rows::{Backend, Outcome, Pipeline};
use crate::{AuditEntry, OperationChange};

/// How many of the latest are kept after they have finished.
const KEPT: usize = 200;

/// Tells whether the operation has been stopped. `None` if the change was not made.
pub(crate) async fn change<B: Backend>(
    backend: &mut B,
    change: &OperationChange,
    entry: Option<&AuditEntry>,
) -> Outcome<Option<bool>> {
    let mut db = Pipeline::new(backend);
    let answer = match change {
        OperationChange::Add(it) => {
            db.send(operations::forget_oldest(KEPT));
            db.send(operations::add(it.id, &it.request, &it.progress, it.held_until, it.created_at))
        }
        OperationChange::Save(it) => {
            db.send(operations::save(it.id, it.revision, &it.progress, it.held_until, it.finished_at))
        }
        OperationChange::Stop(id) => db.send(operations::stop(*id)),
    };
    audit::finish_if_changed(db, answer, entry).await
}
