//! The engine's part in the undos of a flow as code. The SDK runs them, as steps.
//!
//! By requests that need no task, the function says that it has work to undo, says what it undoes and where a retry is to
//! begin, and has a child cancelled and waits for its clean-up.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::request::{CodeRequest, Stage};
use super::{CodeState, journal};
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};
use crate::machine::Turn;
use crate::machine::attempt::{outcome, status};
use crate::machine::cleanup::CANCELLED;
use crate::machine::keys::hash_of;
use crate::machine::state::{Body, ChildState, Frame, Pending};

/// A flow has one from its first call that has an undo. A cancel must then run its function, even after a fault.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CodeUndo {
    /// How many entries of the journal still count at the next retry. What came after them has been undone.
    pub restart: Option<u64>,
    /// The function has been run once more for the cancel.
    pub is_run_again: bool,
}

fn scope_of(call: &str) -> Uuid {
    hash_of(["call".into(), call.into()])
}

impl CodeState {
    /// Whether the next retry begins at the first step that was undone.
    pub fn is_undone(&self) -> bool {
        self.undo.as_ref().is_some_and(|undo| undo.restart.is_some())
    }
}

impl CodeRequest {
    /// If it is a `stop`: the id of the child's call, or `None` for all the children that have faulted.
    pub(super) fn stops(&self) -> Option<Option<&str>> {
        let stop = self.begin.get("stop")?;
        stop.as_str().map(Some).or((*stop == Value::Bool(true)).then_some(None))
    }
}

impl Turn<'_> {
    /// Ends each `undoable`, `undone` and `restart`, and begins each `stop`.
    pub(super) fn begin_undo_requests(&mut self, code: &mut CodeState) {
        let is_note = |request: &mut CodeRequest| {
            ["undoable", "undone", "restart"].iter().any(|it| request.begin.get(it).is_some())
        };
        for request in code.requests.extract_if(.., is_note) {
            let ended = self.take_note(&request, code.undo.get_or_insert_default());
            self.effects.add_entry(journal::outcome(&request.id, ended));
        }
        for id in Vec::from_iter(code.requests.iter().filter_map(CodeRequest::stops).map(|id| id.map(str::to_owned))) {
            self.recall_faulted_children(code, |call| id.as_ref().is_none_or(|id| id == call));
            for child in
                code.requests.iter_mut().filter(|it| id.as_deref() == Some(&*it.id) && it.stage != Stage::Abandoned)
            {
                child.stage = Stage::Stopping;
            }
        }
    }

    fn take_note(&mut self, request: &CodeRequest, undo: &mut CodeUndo) -> Result<Value, Fault> {
        if let Some(kept) = request.begin.get("restart") {
            let kept = kept.as_number().and_then(|it| u64::try_from(it.as_int()?).ok());
            undo.restart =
                Some(kept.ok_or_else(|| Standard::Configuration.fault("`restart` must be a count of entries"))?);
            return Ok(Value::Null);
        }
        let undone = request.begin.get("undone").and_then(Value::as_str);
        let count = self.times_undone(undone.unwrap_or(journal::call_of(&request.id)));
        if let Some(call) = undone.filter(|_| self.origin.is_repeatable) {
            self.origin.undone_runs.increment(scope_of(call));
        }
        Ok(count.into())
    }

    /// Only a child keeps this count, for one that takes its place and so has its keys but not its journal.
    pub(super) fn times_undone(&self, call: &str) -> u64 {
        let counts = &self.origin.undone_runs;
        if counts.is_empty() { 0 } else { counts.get(scope_of(call)).map_or(0, u64::from) }
    }

    /// Ends each `stop` whose child has gone.
    pub(super) fn end_stops(&mut self, code: &mut CodeState) {
        while let Some(at) = code.requests.iter().position(|stop| {
            let is_meant =
                |id: Option<&str>, it: &CodeRequest| id.map_or(it.stage == Stage::Stopping, |id| *it.id == *id);
            stop.stops().is_some_and(|id| code.requests.iter().all(|it| !is_meant(id, it) || it.slot.frame.is_none()))
        }) {
            self.effects.add_entry(journal::outcome(&code.requests.remove(at).id, Ok(Value::Null)));
        }
    }

    /// The request of a child that has faulted has gone, so it gets another for as long as it takes to clean up.
    pub(super) fn recall_faulted_children(&mut self, code: &mut CodeState, is_meant: impl Fn(&str) -> bool) {
        let (recalled, others): (VecDeque<_>, _) =
            code.faulted_children.drain(..).partition(|child| is_meant(&child.call));
        code.faulted_children = others;
        for child in recalled {
            let begin = Value::object([(
                "child",
                Value::object([("flow", child.flow.into()), ("redone", child.redone.into())]),
            )]);
            let mut request = CodeRequest::new(child.call, begin);
            let frame = Frame::new(self.now, Value::Null, Body::Child(ChildState::Running(child.id)));
            (request.slot.frame, request.stage) = (Some(frame.into()), Stage::Stopping);
            code.requests.push(request);
        }
    }

    /// A function that has ended just before it would have heard of a cancel has undone nothing, so it runs again.
    pub(super) fn drop_ending_before_cancel(&mut self, pending: &mut Pending) {
        let is_early = pending.ending().is_some_and(|ending| match status(ending) {
            "completed" => self.is_cancelling || self.is_settling,
            "faulted" => self.is_cancelling && outcome(ending).is_err_and(|fault| fault.kind != CANCELLED),
            _ => false,
        });
        if let Some(undo) = pending.code.as_mut().and_then(|code| code.undo.as_mut())
            && is_early
            && !undo.is_run_again
        {
            (undo.is_run_again, pending.attempt) = (self.is_cancelling, None);
        }
    }
}
