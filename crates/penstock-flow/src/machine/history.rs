//! What an instance tells of itself: the tasks that have ended, and those that it waits for.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::place::pointer;
use super::scope::Visit;
use super::state::{Attempts, Body, Branch, Cursor, Frame, Listening, Pass, Pending, Phase, Root, Run, Slot};
use super::{Effects, Permit, Turn};
use crate::definition::model::{Flow, Kind, Name, Task, Tasks};
use crate::events::Topic;
use crate::expr::value::Value;
use crate::fault::Fault;
use crate::redact::hide;
use crate::time::Timestamp;

/// The largest output that the history keeps of a task that reaches outside, such as a call's reply.
pub(super) const MAX_RESULT: usize = 64 << 10;
/// The same for other tasks, which pass data on. It keeps a loop over large data from copying that at every task.
const MAX_COPY: usize = 8 << 10;
/// The largest value that is shown of what a `listen` expects.
const MAX_SHOWN: usize = 2 << 10;

/// A task, or an attempt of a `try` task, that has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Its JSON Pointer.
    pub task: Arc<str>,
    pub kind: Cow<'static, str>,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub outcome: Outcome,
    /// What an action was given.
    #[serde(default)]
    pub sent: Option<Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// With an output that is kept.
    Output(Value),
    /// With an output that is large, or that comes from its subtasks.
    Completed,
    Skipped,
    Faulted(Value),
    Retrying {
        at: Timestamp,
        error: Value,
    },
    Cancelled,
    /// The entry is of an operator's command, and not of a task.
    Command {
        actor: String,
        reason: Option<String>,
        /// What it did, or why it could not, in words.
        detail: String,
        has_failed: bool,
    },
}

impl Outcome {
    pub(super) fn completed(task: &Task, output: &Value) -> Self {
        let is_result = matches!(task.kind, Kind::Action { .. } | Kind::Listen(_) | Kind::Child(_));
        // A task that outputs its input, or a part of it, makes a copy like any other.
        let most = if is_result && task.output.transform.is_none() { MAX_RESULT } else { MAX_COPY };
        let is_kept = !task.kind.has_subtasks() && output.size() <= most;
        if is_kept { Self::Output(output.clone()) } else { Self::Completed }
    }
}

/// A task at which an instance waits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub task: Arc<str>,
    pub awaited: Awaited,
    /// Of the nearest `try` task that retries, counted from 1: the one under way, or due next.
    pub attempt: Option<u32>,
    /// Of the task's own `timeout`.
    pub deadline: Option<Timestamp>,
    pub events: Vec<Expected>,
    /// That of the permit that it waits for.
    #[serde(default)]
    pub limit_key: Option<Arc<str>>,
    /// When its task began.
    #[serde(default)]
    pub started_at: Option<Timestamp>,
}

impl Activity {
    pub fn new(task: Arc<str>, awaited: Awaited) -> Self {
        Self { task, awaited, attempt: None, deadline: None, events: Vec::new(), limit_key: None, started_at: None }
    }
}

/// An event that a `listen` still wants, as people are shown it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub kind: Option<String>,
    /// What else its filter asks of the event, by attribute.
    pub attributes: Vec<(Arc<str>, Value)>,
    pub correlations: Vec<(Arc<str>, Value)>,
    /// It is needed besides those before it, and not in their place.
    pub is_also: bool,
    /// For each of the correlations, the expression that reads it from an event.
    #[serde(default)]
    pub read_from: Vec<String>,
}

/// A value that is large, or that holds a secret, is replaced by text about it.
pub(super) fn shown(name: &Name, value: &Value) -> (Name, Value) {
    let value = match (value.size() <= MAX_SHOWN).then(|| value.to_text()) {
        Some(text) => Some(hide(&text)).filter(|hidden| *hidden != text).map_or(value.clone(), Value::from),
        None => "(too large to show)".into(),
    };
    (name.clone(), value)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Awaited {
    Action,
    Timer(Timestamp),
    Retry(Timestamp),
    Event,
    Child(Uuid),
    /// A permit of this limit.
    Limit(Arc<str>),
    /// Nothing: the instance has faulted at this `raise` task, and a retry would run only that again.
    Raise,
    /// Nothing: the instance has faulted at this task, which failed as it began or as it ended.
    Failure,
    /// A runner's function.
    Attempt {
        pool: Arc<str>,
        function: Arc<str>,
        number: u64,
        /// It runs a flow as code.
        is_flow: bool,
    },
    /// Nothing: the instance has faulted and has been undone, and a retry begins at this task. In a flow as code, only
    /// the SDK knows that task.
    Undone,
    /// As [`Self::Undone`], but an operator has left out an undo.
    PartlyUndone,
}

pub(super) fn activities(flow: &Flow, root: &Root, held: &HashSet<u64>) -> Vec<Activity> {
    let lacking = |permit: &Option<Permit>| {
        permit.as_ref().filter(|it| !held.contains(&it.number)).map(|it| Awaited::Limit(it.limit.clone()))
    };
    let limit_key = |permit: &Option<Permit>| permit.as_ref().filter(|_| lacking(permit).is_some())?.key.clone();
    let of_flow = |awaited| Activity { limit_key: limit_key(&root.permit), ..Activity::new("".into(), awaited) };
    let mut found = Vec::from_iter(lacking(&root.permit).map(of_flow));
    let visit = &mut |task: &Task, frame: &Frame, prefix: &str| {
        let awaited = match (lacking(&frame.permit), &frame.body) {
            (Some(permit), _) => Some(permit),
            (_, Body::Action(pending)) => Some(match task.kind.pooled().zip(pending.attempt.as_ref()) {
                Some(((pool, function), attempt)) => {
                    let (pool, function) = (pool.clone(), function.clone());
                    Awaited::Attempt { pool, function, number: attempt.number, is_flow: flow.is_code }
                }
                None => Awaited::Action,
            }),
            (_, Body::Listen(Listening { handling: None, .. })) => Some(Awaited::Event),
            (_, Body::Child(child)) => child.awaited().map(Awaited::Child),
            (_, Body::Wait(until)) => Some(Awaited::Timer(*until)),
            (_, Body::Try(Attempts { phase: Phase::BackingOff { until }, .. })) => Some(Awaited::Retry(*until)),
            _ => None,
        };
        found.extend(awaited.map(|awaited| {
            let events = match (&task.kind, &frame.body) {
                (Kind::Listen(listen), Body::Listen(state)) => super::listen::expected(listen, state),
                _ => Vec::new(),
            };
            Activity {
                deadline: frame.deadline.map(|it| it.at),
                events,
                limit_key: limit_key(&frame.permit),
                started_at: Some(frame.started_at),
                ..Activity::new(pointer(prefix, task), awaited)
            }
        }));
        if let (Kind::Try(guarded), Body::Try(state)) = (&task.kind, &frame.body)
            && guarded.retry.is_some()
            && !matches!(state.phase, Phase::Handling { .. })
        {
            // Its subtasks were visited just before it.
            let own = pointer(prefix, task);
            let is_inside =
                |it: &&mut Activity| it.task.strip_prefix(&*own).is_some_and(|it| it.is_empty() || it.starts_with('/'));
            let inside = found.iter_mut().rev().take_while(is_inside);
            inside.take_while(|it| it.attempt.is_none()).for_each(|it| it.attempt = Some(state.number()));
        }
    };
    each_task(flow, &root.cursor, visit);
    found
}

/// Visits each task under way, with the prefix of its pointer. The innermost comes first.
pub(super) fn each_task(flow: &Flow, cursor: &Cursor, visit: &mut dyn FnMut(&Task, &Frame, &str)) {
    Walk { flow, visit }.list(&flow.tasks, cursor, "");
}

/// Whether any task under way passes the test.
pub(super) fn any_task(flow: &Flow, cursor: &Cursor, test: impl Fn(&Kind, &Body) -> bool) -> bool {
    let mut found = false;
    let visit = &mut |task: &Task, frame: &Frame, _: &str| found |= test(&task.kind, &frame.body);
    each_task(flow, cursor, visit);
    found
}

pub(super) fn topics(flow: &Flow, cursor: &Cursor) -> Vec<(Topic, bool)> {
    let mut found = Vec::new();
    let visit = &mut |task: &Task, frame: &Frame, _: &str| {
        if let (Kind::Listen(listen), Body::Listen(state)) = (&task.kind, &frame.body) {
            found.extend(super::listen::topics(listen, state));
        }
    };
    each_task(flow, cursor, visit);
    found
}

impl Effects {
    /// Withdraws or cancels the request that a frame waits on, if any.
    pub(super) fn cancel_request(&mut self, frame: &Frame) {
        self.persists |= matches!(frame.body, Body::Action(Pending { attempt: Some(_), .. }));
        let (Body::Action(Pending { ticket: Some(ticket), .. })
        | Body::Zone { run: Some(Run { ticket, is_open: false, .. }) }) = frame.body
        else {
            return;
        };
        match self.starts.iter().position(|request| request.ticket == ticket) {
            Some(unstarted) => _ = self.starts.remove(unstarted),
            None => self.cancels.push(ticket),
        }
    }
}

impl Turn<'_> {
    pub(super) fn record(&mut self, visit: Visit<'_>, outcome: Outcome) {
        self.end_span(visit, &outcome);
        let (task, kind) = (visit.place.pointer(visit.task), visit.task.kind.label().into());
        let (started_at, finished_at, sent) = (visit.started_at, self.now, self.sent.take());
        self.effects.history.push(Entry { task, kind, started_at, finished_at, outcome, sent });
    }

    /// An error that names no task yet is this one's.
    pub(super) fn record_fault(&mut self, visit: Visit<'_>, fault: &mut Fault) {
        fault.instance.get_or_insert_with(|| visit.place.pointer(visit.task).to_string());
        self.record(visit, Outcome::Faulted(fault.to_value()));
    }

    /// Stops the actions of a faulted instance. Their frames stay, for a retry.
    pub(super) fn cancel_actions(&mut self, root: &Cursor) {
        let visit = &mut |_: &Task, frame: &Frame, _: &str| self.effects.cancel_request(frame);
        each_task(self.flow, root, visit);
    }
}

/// Visits frames with their tasks and the prefixes of their pointers, the innermost first.
struct Walk<'a> {
    flow: &'a Flow,
    visit: &'a mut dyn FnMut(&Task, &Frame, &str),
}

impl Walk<'_> {
    fn list(&mut self, tasks: &Tasks, cursor: &Cursor, prefix: &str) {
        if let Some(undoing) = cursor.undoing() {
            return self.slot(self.flow.undos.get(&undoing.undo), &undoing.slot, &undoing.pointer);
        }
        self.slot(cursor.task.as_ref().and_then(|name| tasks.by_name.get(name)), &cursor.slot, prefix);
    }

    fn branches(&mut self, branches: &Tasks, states: &[(Name, Branch)], prefix: &str) {
        for (name, state) in states {
            if let Branch::Running(slot) = state {
                self.slot(branches.by_name.get(name), slot, prefix);
            }
        }
    }

    fn slot(&mut self, task: Option<&Task>, slot: &Slot, prefix: &str) {
        let (Some(task), Some(frame)) = (task, &slot.frame) else { return };
        match (&task.kind, &frame.body) {
            (Kind::Do(tasks), Body::Do(cursor)) => self.list(tasks, cursor, prefix),
            (Kind::Zone { tasks, .. }, Body::Zone { run: Some(run) }) => self.list(tasks, &run.cursor, prefix),
            (Kind::Listen(listen), Body::Listen(Listening { handling: Some((_, cursor)), .. })) => {
                self.list(&listen.each.tasks, cursor, prefix);
            }
            (Kind::For(each), Body::For(Pass { cursor, .. })) => self.list(&each.tasks, cursor, prefix),
            (Kind::For(each), Body::Spread(spread)) => {
                spread.passes.iter().for_each(|pass| self.list(&each.tasks, &pass.1, prefix));
            }
            (_, Body::Hooks(hooks)) => {
                hooks.current(self.flow).into_iter().for_each(|(tasks, _)| self.list(tasks, &hooks.cursor, ""));
            }
            (Kind::Fork { branches, .. }, Body::Fork(states)) => self.branches(branches, states, prefix),
            (Kind::Try(guarded), Body::Try(attempts)) => match (&attempts.phase, &guarded.handler) {
                (Phase::Trying { cursor, .. }, _) => self.list(&guarded.tasks, cursor, prefix),
                (Phase::Handling { cursor, .. }, Some(handler)) => self.list(handler, cursor, prefix),
                _ => {}
            },
            (Kind::Call { function, .. }, Body::Call(slot)) => {
                self.slot(self.flow.functions.get(function), slot, &pointer(prefix, task));
            }
            (_, Body::Action(Pending { code: Some(code), .. })) => {
                for request in &code.requests {
                    self.slot(request.task().as_deref().ok(), &request.slot, prefix);
                }
            }
            _ => {}
        }
        (self.visit)(task, frame, prefix);
    }
}
