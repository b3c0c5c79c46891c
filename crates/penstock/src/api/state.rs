//! An instance's data, read from its last checkpoint.

use std::collections::HashMap;

use penstock_flow::Value;
use penstock_flow::machine::View;
use penstock_store::AttemptRecord;

use super::engine::Engine;
use super::json::Json;
use super::runners::Attempt;
use crate::encoding::restore;
use crate::error::Error;
use crate::id::InstanceId;

/// An instance's data as of its last checkpoint, with the host's secrets hidden.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct State {
    /// Its `$context`. `None` once it has completed or been cancelled, when that is no longer kept.
    pub context: Option<Json>,
    /// The tasks that are under way. Each comes before the task that it is in.
    pub tasks: Vec<TaskState>,
    /// The completed tasks whose undos have not begun.
    pub undoable: Vec<Undoable>,
}

/// A task that has completed, and that a cancel would undo.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Undoable {
    /// Its JSON Pointer.
    pub task: String,
    /// How many of its runs are to be undone. In a loop that is one for each pass.
    pub count: u64,
}

/// A task that has begun and not ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TaskState {
    /// Its JSON Pointer.
    pub task: String,
    /// After `input.from`. `None` if it would take the inputs of all the tasks past 4 MiB.
    pub input: Option<Json>,
    /// Only a loop has it.
    pub progress: Option<Progress>,
    /// Only a call that awaits a runner has it.
    pub attempt: Option<Attempt>,
}

/// How far a loop has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// The passes that have ended.
    pub done: usize,
    /// Its items.
    pub total: usize,
}

fn state(View { context, tasks, undos }: View, attempts: Vec<AttemptRecord>) -> State {
    let mut attempts = HashMap::<_, _>::from_iter(attempts.into_iter().map(|it| (it.number, it)));
    let tasks = tasks.into_iter().map(|it| TaskState {
        task: it.task.to_string(),
        input: it.input.map(|input| Json(input.to_json())),
        progress: it.progress.map(|(done, total)| Progress { done, total }),
        attempt: it.attempt.and_then(|number| attempts.remove(&number)).map(Attempt::from),
    });
    let undoable = undos.into_iter().map(|(task, count)| Undoable { task: task.to_string(), count }).collect();
    State { context: Some(Json(context.to_json())), tasks: tasks.collect(), undoable }
}

impl Engine {
    /// An instance's `$context`, and the input and progress of each task under way. It takes no lock and wakes nothing.
    pub async fn state(&self, id: InstanceId) -> Result<State, Error> {
        let host = self.host().clone();
        let stored = host.store.state(id.0).await?.ok_or(Error::InstanceNotFound(id))?;
        let Some(snapshot) = stored.snapshot else {
            let context = (!stored.status.has_ended()).then(|| Json(Value::empty_object().to_json()));
            return Ok(State { context, ..State::default() });
        };
        let flow = host.flows.by_digest(stored.definition).await?;
        let attempts = if flow.pooled_calls.is_empty() { Vec::new() } else { host.store.attempts(id.0).await? };
        let read = tokio::task::spawn_blocking(move || {
            let mut machine = host.machine_of(flow, id.0, &stored.input, None)?;
            restore(&mut machine, &snapshot, &stored.parts).map(|_| state(machine.view(), attempts))
        });
        read.await
            .map_err(|error| Error::Store(error.into()))?
            .map_err(|it| it.into_error(|damage| Error::Store(damage.into())))
    }
}
