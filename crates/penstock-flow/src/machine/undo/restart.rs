//! `onFault: undo`: an error that nothing catches undoes the flow, and a retry then begins at the first undone task.
//!
//! That position is a copy of the tree, taken just before a task begins while nothing is left to undo. A walk cannot copy
//! the tree that it is in, so such a task waits for the end of the walk, and begins in the next.

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::definition::model::{Flow, Kind, Task};
use crate::expr::value::Value;
use crate::fault::Fault;
use crate::machine::mend::walk;
use crate::machine::state::{Body, ChildState, Cursor, Frame, Pending, Root};
use crate::machine::task::mismatch;
use crate::machine::turn::Outlook;
use crate::machine::{Polled, Turn, history};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::machine) struct RestartPoint {
    pub root: Root,
    pub context: Value,
}

/// Whether a cancel would clean up after this task while it is under way, although it has no undo.
fn has_own_cleanup(task: &Task) -> bool {
    match &task.kind {
        Kind::Try(guarded) => guarded.catches_cancel,
        Kind::Child(call) => call.is_awaited,
        _ => false,
    }
}

/// Whether a task is under way that may leave something to undo or to clean up.
pub(in crate::machine) fn has_work_under_way(flow: &Flow, cursor: &Cursor) -> bool {
    let mut found = false;
    history::each_task(flow, cursor, &mut |task: &Task, frame: &Frame, _: &str| {
        let may_take_effect = !frame.failed || matches!(frame.body, Body::Hooks(_));
        found |= has_own_cleanup(task) || (task.undo.is_some() && may_take_effect);
    });
    found
}

impl Turn<'_> {
    /// False for a flow as code, whose SDK undoes it.
    pub(in crate::machine) fn undoes_on_fault(&self) -> bool {
        self.flow.undoes_on_fault && !self.flow.is_code
    }

    /// For a task that is about to begin. True if it must wait for the next walk.
    pub(in crate::machine) fn awaits_restart_point(&mut self, task: &Task) -> bool {
        let is_winding_down = || self.is_cleaning_up || self.is_cancelling || self.is_rolling_back();
        if !self.undoes_on_fault() || is_winding_down() || !(task.undo.is_some() || has_own_cleanup(task)) {
            return false;
        }
        let state = self.undo.get_or_insert_default();
        let must_wait = !state.has_work() && !matches!(state.stage, Stage::AtRestartPoint);
        self.wants_restart_point |= must_wait;
        self.has_used_restart_point |= !must_wait;
        must_wait
    }

    /// For the end of a walk. True if a task has waited for that.
    pub(in crate::machine) fn update_restart_point(&mut self, root: &Option<Root>) -> bool {
        let (Some(state), Some(root)) = (self.undo.as_deref_mut(), root) else { return false };
        let is_wanted = std::mem::take(&mut self.wants_restart_point);
        if is_wanted {
            state.stage = Stage::AtRestartPoint;
        } else if matches!(state.stage, Stage::AtRestartPoint) && std::mem::take(&mut self.has_used_restart_point) {
            state.stage = Stage::Running;
        }
        // Work that begins later gets a new restart point.
        let is_idle = matches!(state.stage, Stage::Running) && !state.has_work();
        if is_idle && state.events.is_any_taken() && !has_work_under_way(self.flow, &root.cursor) {
            state.events.forget_taken();
        }
        if is_wanted && !state.has_work() && !has_work_under_way(self.flow, &root.cursor) {
            // What has been cleaned up since the last roll-back lies before the new point, so only a retry could repeat it.
            let retries = |kind: &Kind, _: &Body| matches!(kind, Kind::Try(guarded) if guarded.retry.is_some());
            if !self.origin.is_repeatable && !history::any_task(self.flow, &root.cursor, retries) {
                [self.origin.cleanups, self.origin.undone_runs] = state.counts_at_roll_back.clone();
            }
            self.set_restart_point(root);
        }
        is_wanted
    }

    /// What other branches have in flight is asked for again after a restart, under the same keys.
    fn set_restart_point(&mut self, root: &Root) {
        let mut root = root.clone();
        root.cursor.slot.bodies(&mut |body| match body {
            Body::Action(pending) => *pending = Pending { context: pending.context.take(), ..Pending::default() },
            Body::Child(child) => *child = ChildState::Unstarted,
            Body::Listen(listening) => listening.is_waiting = false,
            Body::Zone { run } => *run = None,
            _ => {}
        });
        let state = self.undo.get_or_insert_default();
        state.events.forget_taken();
        state.restart_point = Some(RestartPoint { root, context: self.context.clone() });
    }

    /// Polls the flow's tasks, or undoes them once they have faulted.
    pub(in crate::machine) fn poll_or_roll_back(&mut self, root: &mut Root) -> Polled<Value> {
        if self.is_rolling_back() {
            return self.roll_back(root);
        } else if let Some(state) = self.undo.as_deref_mut().filter(|it| matches!(it.stage, Stage::Undone { .. })) {
            state.stage = Stage::Running;
        }
        if !self.undoes_on_fault() {
            return self.poll_root(root);
        } else if self.undo.as_ref().is_none_or(|state| state.restart_point.is_none()) {
            // A rerun or a migration may have put it inside a task that has a clean-up.
            self.set_restart_point(root);
        }
        let fault = match self.poll_root(root) {
            Err(fault) if !self.is_uncatchable => fault,
            polled => return polled,
        };
        let state = self.undo.get_or_insert_default();
        if !state.has_work() && !has_work_under_way(self.flow, &root.cursor) {
            return Err(fault);
        }
        state.stage = Stage::RollingBack { fault: fault.to_value().to_json(), has_skipped_undo: false };
        self.wants_restart_point = false;
        (self.outlook, self.raising_task, self.time_limit) = (Outlook::default(), None, None);
        self.roll_back(root)
    }

    pub(in crate::machine) fn is_rolling_back(&self) -> bool {
        self.undo.as_ref().is_some_and(|state| state.is_rolling_back())
    }

    fn roll_back(&mut self, root: &mut Root) -> Polled<Value> {
        if self.unwind_root(root)?.is_pending() {
            return Ok(None);
        }
        let state = self.undo.get_or_insert_default();
        let (Stage::RollingBack { fault, has_skipped_undo }, Some(point)) =
            (std::mem::take(&mut state.stage), state.restart_point.clone())
        else {
            return Err(mismatch());
        };
        (*root, *self.context, state.stage) = (point.root, point.context, Stage::Undone { has_skipped_undo });
        state.counts_at_roll_back = [self.origin.cleanups.clone(), self.origin.undone_runs.clone()];
        let fault = state.events.give_back(serde_json::from_str::<Fault>(&fault).unwrap_or_else(|_| mismatch()));
        // After a rerun or a migration the point may lie inside a task that has been undone. That begins anew, with new keys.
        walk(self.flow, root, |_, task, slot, place| {
            if task.undo.is_some() && self.undos_of_run(place) > 0 {
                slot.frame = None;
            }
        });
        Err(fault)
    }
}
