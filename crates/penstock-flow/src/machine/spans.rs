//! The spans of a traced instance's tasks.
//!
//! A span's id is a hash of the instance's own span and of the way from the root to the task. So any host works out the
//! same id for a task, and no snapshot holds it. A span has nothing of the flow's data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::history::Outcome;
use super::mend::walk;
use super::place::{Place, Step};
use super::scope::Visit;
use super::{Machine, Turn};
use crate::definition::model::Task;
use crate::expr::value::Value;
use crate::time::Timestamp;

/// A task that has begun.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskSpan {
    pub id: u64,
    pub parent: u64,
    /// Its JSON Pointer.
    pub task: Arc<str>,
    pub kind: std::borrow::Cow<'static, str>,
    /// Of the nearest `try` task that retries.
    pub attempt: Option<u32>,
    pub started_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SpanEnd {
    Completed,
    Skipped,
    Cancelled,
    /// With the error's status.
    Faulted(u16),
    /// The `try` task goes on, after a pause until this time.
    Retrying(Timestamp),
}

impl SpanEnd {
    pub fn of(outcome: &Outcome) -> Self {
        let status = |error: &Value| u16::try_from(error.get("status")?.as_number()?.as_int()?).ok();
        match outcome {
            Outcome::Output(_) | Outcome::Completed | Outcome::Command { .. } => Self::Completed,
            Outcome::Skipped => Self::Skipped,
            Outcome::Cancelled => Self::Cancelled,
            Outcome::Faulted(error) => Self::Faulted(status(error).unwrap_or(500)),
            Outcome::Retrying { at, .. } => Self::Retrying(*at),
        }
    }
}

/// A span's id is never 0.
pub fn span_id(hash: Sha256) -> u64 {
    let digest = hash.finalize();
    u64::from_be_bytes(std::array::from_fn(|at| digest[at])).max(1)
}

/// The ids of the innermost task of a place, and of the task or the instance around that.
fn ids(instance_span: u64, place: &Place<'_>) -> (u64, u64) {
    let (mut own, mut parent, mut hash) = (instance_span, instance_span, Sha256::new());
    for step in Vec::from_iter(place.steps()).into_iter().rev() {
        let (tag, number, bytes): (u8, u64, &[u8]) = match &step {
            Step::Task { name, visit } => (b't', *visit, name.as_bytes()),
            Step::Pass { index, .. } => (b'p', *index as u64, &[]),
            Step::Try { attempt, .. } => (b'a', attempt.unwrap_or(0).into(), &[]),
            Step::Undo { seed } => (b'u', 0, seed.as_bytes()),
            Step::Handler { .. } => (b'h', 0, &[]),
            Step::Extension { number, is_after } => (b'b' + u8::from(*is_after), *number as u64, &[]),
            Step::Root | Step::Branch | Step::Zone | Step::Keyed(_) | Step::Call { .. } => continue,
        };
        hash = hash.chain_update([tag]).chain_update(number.to_le_bytes()).chain_update(bytes);
        if tag == b't' {
            (parent, own) = (own, span_id(std::mem::take(&mut hash).chain_update(own.to_le_bytes())));
        }
    }
    (own, parent)
}

fn span(instance_span: u64, task: &Task, place: &Place<'_>, started_at: Timestamp) -> TaskSpan {
    let (id, parent) = ids(instance_span, place);
    let (pointer, kind) = (place.pointer(task), task.kind.label().into());
    TaskSpan { id, parent, task: pointer, kind, attempt: place.attempt(), started_at }
}

impl Turn<'_> {
    /// That of a task, if the instance is traced.
    pub(super) fn span_id(&self, visit: Visit<'_>) -> Option<u64> {
        self.instance_span.map(|instance| ids(instance, visit.place).0)
    }

    pub(super) fn end_span(&mut self, visit: Visit<'_>, outcome: &Outcome) {
        let ended = self.instance_span.map(|instance| span(instance, visit.task, visit.place, visit.started_at));
        self.effects.spans.extend(ended.map(|span| (span, self.now, SpanEnd::of(outcome))));
    }
}

impl Machine {
    /// With the id of the instance's own span, its tasks have spans too.
    pub fn with_span(self, instance_span: Option<u64>) -> Self {
        Self { instance_span, ..self }
    }

    /// Those of the tasks under way. One that has failed has had its span already.
    pub fn open_spans(&mut self) -> Vec<TaskSpan> {
        let mut open = Vec::new();
        if let Some((instance, root)) = self.instance_span.zip(self.state.root.as_mut()) {
            walk(&self.flow, root, |_, task, slot, place| {
                let frame = slot.frame.as_ref().filter(|frame| !frame.failed);
                open.extend(frame.map(|frame| span(instance, task, place, frame.started_at)));
            });
        }
        open
    }
}
