//! Runs a no-persist zone, or a transaction.
//!
//! A snapshot holds nothing of what happens in a zone, and has the `$context` from before it. So whenever one is
//! taken, it shows the zone at its beginning.
//!
//! A transaction begins as an action does: the host answers [`Action::Begin`] once it has the database. From then
//! until the block's task ends, no other branch moves.

use super::place::{Place, Step};
use super::scope::Visit;
use super::state::{Cursor, Run, Slot};
use super::task::Done;
use super::{Polled, Ticket, Turn};
use crate::action::Action;
use crate::definition::model::Tasks;
use crate::expr::value::Value;

/// The outermost zone that the instance is in. A transaction counts once it is open.
#[derive(Clone)]
pub(super) struct Mark {
    pub ticket: Ticket,
    pub context: Value,
    pub is_transaction: bool,
}

impl Turn<'_> {
    pub(super) fn poll_zone(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        (tasks, is_transaction): (&Tasks, bool),
        run: &mut Option<Run>,
    ) -> Polled<Done> {
        run.take_if(|_| self.refresh);
        let run = run.get_or_insert_with(|| {
            let ticket = self.ticket();
            if is_transaction {
                self.request(visit, ticket, Action::Begin, self.key(visit.place).to_string());
            }
            Run { ticket, cursor: Cursor::start(tasks, input.clone()), is_open: false }
        });
        if !run.is_open {
            if is_transaction {
                let Some((_, begun)) = self.result.take_if(|result| result.0 == run.ticket) else { return Ok(None) };
                begun?;
            }
            run.is_open = true;
            if !visit.place.is_in_zone() {
                *self.zone = Some(Mark { ticket: run.ticket, context: self.context.clone(), is_transaction });
            }
        }
        self.poll_list(tasks, &mut run.cursor, &visit.place.inside(Step::Zone))
    }

    /// Whether a branch or a pass at this place must not move, because a transaction is under way beside it.
    pub(super) fn stands_still(&self, place: &Place<'_>, slot: Option<&Slot>) -> bool {
        let is_outside = |zone| !place.is_in_zone() && slot.is_none_or(|slot| !slot.is_in(zone));
        self.has_committed || self.focus().is_some_and(is_outside)
    }

    /// The ticket of the transaction for which all else stands still.
    pub(super) fn focus(&self) -> Option<Ticket> {
        self.zone.as_ref().filter(|zone| zone.is_transaction).map(|zone| zone.ticket)
    }
}
