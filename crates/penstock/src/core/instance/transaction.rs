//! A flow's transaction: its statements, and then its checkpoint in the same commit.

use std::mem::{replace, take};

use penstock_flow::action::Action;
use penstock_flow::machine::{Effects, Machine, Progress, Request, Ticket};
use penstock_flow::{Fault, Timestamp, Value};

use super::TASKS_PER_TURN;
use super::protocol::{ActionResult, Output};
use super::working_copy::{PastLimit, Unsaved, WorkingCopy, Written};

pub(super) fn is_sql(request: &Request) -> bool {
    matches!(request.action, Action::Begin | Action::Sql { .. })
}

enum Phase {
    Execute(Request),
    Executing(Ticket),
    Advance(Option<ActionResult>),
    Committing(Progress, Written),
    /// An error has left the block.
    Abandoned(Progress),
}

pub(super) struct Transaction {
    phase: Phase,
    /// Opens the transaction, or is its only statement.
    first: Request,
    /// What other branches have asked for. They stand still meanwhile.
    held_back: Vec<Request>,
    before: (Machine, Effects),
    /// No task begins in the first turn, because the other branches do not stand still until that is over.
    budget: usize,
}

impl Transaction {
    pub fn begin(first: Request, copy: &mut WorkingCopy) -> Self {
        let held_back = take(&mut copy.effects.starts);
        copy.mark(Unsaved::State);
        copy.forget_loaded_snapshot();
        let before = (copy.machine.clone(), copy.effects.clone());
        Self { phase: Phase::Execute(first.clone()), first, held_back, before, budget: 0 }
    }

    pub fn handle_result(&mut self, result: Result<Value, Fault>) {
        if let Phase::Executing(ticket) = self.phase {
            self.phase = Phase::Advance(Some((ticket, result)));
        }
    }

    /// After [`Output::RollBack`], and after an acknowledged [`Output::Commit`], call [`Self::finish`].
    pub fn poll(&mut self, copy: &mut WorkingCopy, now: Timestamp) -> Result<Output, PastLimit> {
        let output;
        (self.phase, output) = match replace(&mut self.phase, Phase::Advance(None)) {
            Phase::Execute(request) => (Phase::Executing(request.ticket), Output::Execute(Some(request.action))),
            Phase::Advance(result) => {
                let progress = copy.advance(result, replace(&mut self.budget, TASKS_PER_TURN), now);
                if take(&mut copy.effects.commits) {
                    let (change, written) = copy.snapshot_of_transaction()?;
                    (Phase::Committing(progress, written), Output::Commit(change))
                } else if copy.machine.zone() != Some(self.first.ticket) {
                    copy.mark(Unsaved::Work);
                    (Phase::Abandoned(progress), Output::RollBack)
                } else if copy.effects.starts.is_empty() {
                    (Phase::Advance(None), Output::Execute(None))
                } else {
                    (Phase::Execute(copy.effects.starts.remove(0)), Output::Continue)
                }
            }
            unanswered => (unanswered, Output::Sleep(None)),
        };
        Ok(output)
    }

    /// Lets the other branches go on, and gives the progress of the block's last turn.
    pub fn finish(mut self, copy: &mut WorkingCopy) -> Option<Progress> {
        self.held_back.retain(|request| !copy.effects.cancels.contains(&request.ticket));
        copy.effects.starts.splice(..0, self.held_back);
        match self.phase {
            Phase::Committing(progress, written) => {
                copy.acknowledge(written);
                Some(progress)
            }
            Phase::Abandoned(progress) => Some(progress),
            _ => None,
        }
    }

    /// Puts the instance back to where it was before the transaction, and gives the request that opened that.
    pub fn undo(self, copy: &mut WorkingCopy) -> Request {
        (copy.machine, copy.effects) = self.before;
        copy.effects.starts = self.held_back;
        self.first
    }
}
