//! The actions that an instance has started, until it has taken their results.

use std::collections::{BTreeSet, VecDeque};

use penstock_flow::machine::Ticket;

use super::protocol::ActionResult;

#[derive(Default)]
pub(super) struct InFlight {
    running: BTreeSet<Ticket>,
    results: VecDeque<ActionResult>,
    /// Those that the host has yet to stop.
    cancelled: Vec<Ticket>,
}

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.results.is_empty()
    }

    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn has_results(&self) -> bool {
        !self.results.is_empty()
    }

    pub fn start(&mut self, ticket: Ticket) {
        self.running.insert(ticket);
    }

    /// The result of an action that has been cancelled is dropped.
    pub fn end(&mut self, result: ActionResult) {
        if self.running.remove(&result.0) {
            self.results.push_back(result);
        }
    }

    /// For a transaction that has failed. Other branches have stood still since it began, so it comes first.
    pub fn end_first(&mut self, result: ActionResult) {
        self.results.push_front(result);
    }

    pub fn take_result(&mut self) -> Option<ActionResult> {
        self.results.pop_front()
    }

    pub fn cancel(&mut self, tickets: impl IntoIterator<Item = Ticket>) {
        for ticket in tickets {
            if self.running.remove(&ticket) {
                self.cancelled.push(ticket);
            } else {
                self.results.retain(|result| result.0 != ticket);
            }
        }
    }

    pub fn take_cancelled(&mut self) -> Option<Vec<Ticket>> {
        (!self.cancelled.is_empty()).then(|| std::mem::take(&mut self.cancelled))
    }
}
