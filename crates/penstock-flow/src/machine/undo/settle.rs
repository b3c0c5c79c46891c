//! Sees an abandoned task that has an undo to its end, since only a task that has ended can be undone.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Inside;
use crate::definition::model::{Flow, Kind, Task};
use crate::fault::Fault;
use crate::machine::Turn;
use crate::machine::cleanup::{Abandonment, Unwound};
use crate::machine::counts::Counts;
use crate::machine::place::Place;
use crate::machine::state::{Body, Deadline, Frame, Slot};
use crate::time::Timestamp;

/// How long a task that has an undo may still take after a time limit around it has run out, and how long it may still
/// wait after it was abandoned.
const GRACE: Duration = Duration::from_secs(60);

/// What the frame of a task that has an undo keeps for that.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::machine) struct Undoable {
    /// As in [`Inside::Undoable`].
    pub stated_keys: Counts,
    settling: Settling,
}

/// For a task of several steps.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Settling {
    #[default]
    NotAbandoned,
    /// It runs on, and may wait until this deadline.
    RunningOn(Deadline),
    /// It has failed or has waited too long, and is unwound like any other task.
    GivenUp,
}

/// What [`Turn::leave_undoable`] restores.
pub(in crate::machine) struct Outer {
    time_limit: Option<Timestamp>,
    inside: Option<Inside>,
}

/// False for a task that one action or one child ends, or that commits as a whole. Unwinding sees such a task to its end.
fn has_steps(flow: &Flow, task: &Task, frame: &Frame) -> bool {
    match (&task.kind, &frame.body) {
        (_, Body::Unbegun | Body::Skipped(_)) => false,
        (_, Body::Hooks(_)) | (Kind::Zone { is_transaction: true, .. }, _) => false,
        (Kind::Call { function, .. }, Body::Call(slot)) => {
            let inner = flow.functions.get(function).zip(slot.frame.as_deref());
            inner.is_some_and(|(task, frame)| has_steps(flow, task, frame))
        }
        (kind, _) => kind.has_subtasks(),
    }
}

fn may_have_action_in_flight(slot: &mut Slot) -> bool {
    let mut found = false;
    slot.bodies(&mut |body| found |= matches!(body, Body::Action(pending) if pending.may_be_sent));
    found
}

impl Turn<'_> {
    pub(in crate::machine) fn is_undoable(&self) -> bool {
        matches!(self.inside, Inside::Undoable(_))
    }

    /// For the walk's way into a task.
    pub(in crate::machine) fn enter_undoable(&mut self, task: &Task, frame: Option<&Frame>) -> Outer {
        let mut outer = Outer { time_limit: self.time_limit, inside: None };
        if self.undo_of(task).is_some() {
            let sent = frame.and_then(|frame| frame.undoable.as_ref()).map(|it| it.stated_keys.clone());
            outer.inside = Some(std::mem::replace(&mut self.inside, Inside::Undoable(sent.unwrap_or_default())));
            self.time_limit = self.time_limit.map(|limit| limit + GRACE);
        }
        outer
    }

    pub(in crate::machine) fn leave_undoable(&mut self, outer: Outer, frame: Option<&mut Frame>) {
        self.time_limit = outer.time_limit;
        let Some(inside) = outer.inside else { return };
        if let (Inside::Undoable(sent), Some(frame)) = (std::mem::replace(&mut self.inside, inside), frame)
            && !sent.is_empty()
        {
            frame.undoable.get_or_insert_default().stated_keys = sent;
        }
    }

    /// How an abandoned task is unwound, given how those around it are. It must become known whether one that has an
    /// undo has taken effect.
    pub(in crate::machine) fn settle_for_undo(&self, task: &Task, frame: &mut Frame, how: Abandonment) -> Abandonment {
        if self.undo_of(task).is_none() {
            return how;
        }
        let grace = Deadline::new(self.now, GRACE);
        if how.is_overdue && frame.deadline.is_none_or(|own| own.at > grace.at) {
            frame.deadline = Some(grace);
        }
        Abandonment { precedes_handler: true, is_overdue: false, ..how }
    }

    /// Polls an abandoned task of several steps that has an undo as if it were still wanted. `None` if it is no such
    /// task, or has to be unwound after all. `place` is that of the task itself.
    pub(in crate::machine) fn run_on(
        &mut self,
        task: &Task,
        slot: &mut Slot,
        place: &Place<'_>,
        how: Abandonment,
    ) -> Result<Option<Unwound>, Fault> {
        let runs_on =
            |frame: &&mut Frame| self.undo_of(task).is_some() && !frame.failed && has_steps(self.flow, task, frame);
        let Some(frame) = slot.frame.as_deref_mut().filter(runs_on) else { return Ok(None) };
        let mut patience = match frame.undoable.get_or_insert_default().settling {
            Settling::NotAbandoned => Some(Deadline::new(self.now, GRACE)),
            Settling::RunningOn(deadline) => Some(deadline),
            Settling::GivenUp => return Ok(None),
        };
        self.settle_for_undo(task, frame, how);
        if self.stands_still(place, Some(slot)) {
            return Ok(Some(Unwound::Pending));
        }
        let (outlook, time_limit, raising_task) = (self.outlook, self.time_limit, self.raising_task.clone());
        self.outlook.yielded = false;
        let polled = self.poll_task(task, slot, place);
        let is_working = self.outlook.yielded || self.wants_restart_point || may_have_action_in_flight(slot);
        self.outlook.yielded |= outlook.yielded;
        let goes_on = match polled {
            Ok(Some(finished)) => return Ok(Some(Unwound::Completed(finished.output))),
            Ok(None) => is_working || !self.is_past(&mut patience),
            Err(fault) if self.is_uncatchable => return Err(fault),
            Err(_) => false,
        };
        (self.time_limit, self.raising_task) = (time_limit, raising_task);
        if let Some(frame) = &mut slot.frame {
            let settling = patience.filter(|_| goes_on).map_or(Settling::GivenUp, Settling::RunningOn);
            frame.undoable.get_or_insert_default().settling = settling;
        }
        if !goes_on {
            self.outlook = outlook;
        }
        Ok(goes_on.then_some(Unwound::Pending))
    }
}
