//! An instance's data as people and programs are shown it.

use std::sync::Arc;

use super::state::{Body, Frame};
use super::{Machine, history, place};
use crate::definition::model::Task;
use crate::expr::value::Value;
use crate::redact::{during, hide_in_value};

/// The most bytes of inputs that are shown. Nested tasks and parallel passes often each hold the same large value.
const MAX_INPUTS: usize = 4 << 20;

pub struct View {
    pub context: Value,
    /// Each comes before the task that it is in.
    pub tasks: Vec<TaskView>,
    /// The pointer of each task that a cancel would undo, with how many of its runs.
    pub undos: Vec<(Arc<str>, u64)>,
}

/// A task that has begun and not ended.
pub struct TaskView {
    /// Its JSON Pointer.
    pub task: Arc<str>,
    /// After `input.from`, unless the task failed as it began or ended. `None` if there was no more room.
    pub input: Option<Value>,
    /// Of a loop: the passes that have ended, and its items.
    pub progress: Option<(usize, usize)>,
    /// The number of the attempt that it awaits.
    pub attempt: Option<u64>,
}

fn progress(body: &Body) -> Option<(usize, usize)> {
    let (done, items) = match body {
        Body::For(pass) => (pass.index, &pass.items),
        Body::Spread(spread) => (spread.next.saturating_sub(spread.passes.len()), &spread.items),
        _ => return None,
    };
    Some((done, items.as_array()?.len()))
}

impl Machine {
    /// Its host's secrets are hidden, even where the flow has copied one into its data.
    pub fn view(&self) -> View {
        during(self.redactor().as_ref(), || {
            let (mut tasks, mut room) = (Vec::new(), MAX_INPUTS);
            tasks.extend(self.frameless_failure().map(|(task, input)| {
                let input = room.checked_sub(input.size()).map(|left| (left, hide_in_value(&input)));
                room = input.as_ref().map_or(room, |it| it.0);
                TaskView { task, input: input.map(|it| it.1), progress: None, attempt: None }
            }));
            let visit = &mut |task: &Task, frame: &Frame, prefix: &str| {
                let left = room.checked_sub(frame.input.size());
                room = left.unwrap_or(room);
                let input = left.map(|_| hide_in_value(&frame.input));
                let pending = if let Body::Action(pending) = &frame.body { pending.attempt.as_ref() } else { None };
                let (progress, attempt) = (progress(&frame.body), pending.map(|attempt| attempt.number));
                tasks.push(TaskView { task: place::pointer(prefix, task), input, progress, attempt });
            };
            if let Some(root) = &self.state.root {
                history::each_task(&self.flow, &root.cursor, visit);
            }
            let logged = self.state.undo.iter().flat_map(|undo| &undo.log.tasks).filter(|task| task.entries > 0);
            let undos = logged.map(|task| (task.pointer.clone(), task.entries)).collect();
            View { context: hide_in_value(&self.state.context), tasks, undos }
        })
    }
}
