//! Runs an extended task: the `before` lists, its own body, and the `after` lists.

use super::place::Step;
use super::scope::{Scope, Visit};
use super::state::{Body, Cursor, Frame, Hooks};
use super::task::{Begun, Done, mismatch};
use super::{Polled, Turn};
use crate::definition::model::{Extension, Flow, Task, Tasks, Then};
use crate::expr::value::Value;
use crate::fault::Fault;

/// The numbers of the extensions that apply to a task that is beginning.
pub(super) fn applying(scope: &Scope<'_>, task: &Task) -> Result<Vec<usize>, Fault> {
    let mut numbers = Vec::new();
    for (number, Extension { keywords, when, .. }) in scope.turn.flow.extensions.iter().enumerate() {
        let scope_of_it = Scope { place: &scope.place.inside(Step::Extension { number, is_after: false }), ..*scope };
        if keywords.contains(&task.keyword)
            && !scope.place.is_in_extension()
            && when.as_ref().map_or(Ok(true), |when| scope_of_it.test(when, scope.input))?
        {
            numbers.push(number);
        }
    }
    Ok(numbers)
}

impl Hooks {
    pub fn before(flow: &Flow, numbers: &[usize], input: &Value) -> Self {
        Self::of(flow, numbers.iter().rev().copied().collect(), input, None)
    }

    fn after(flow: &Flow, numbers: &[usize], done: Done) -> Self {
        Self::of(flow, numbers.to_vec(), &done.data.clone(), Some((done.data, done.then)))
    }

    fn of(flow: &Flow, left: Vec<usize>, data: &Value, done: Option<(Value, Option<Then>)>) -> Self {
        let mut hooks = Self { left, cursor: Cursor::ended(Value::Null), done, sent: None };
        if let Some((tasks, _)) = hooks.current(flow) {
            hooks.cursor = Cursor::start(tasks, data.clone());
        }
        hooks
    }

    /// The list that is under way, and the step into it.
    pub fn current<'f>(&self, flow: &'f Flow) -> Option<(&'f Tasks, Step<'static>)> {
        let (number, is_after) = (*self.left.last()?, self.done.is_some());
        let extension = flow.extensions.get(number)?;
        Some((if is_after { &extension.after } else { &extension.before }, Step::Extension { number, is_after }))
    }
}

impl Turn<'_> {
    pub(super) fn poll_extended(&mut self, visit: Visit<'_>, frame: &mut Frame) -> Polled<Done> {
        let flow = self.flow;
        loop {
            let Frame { input, body, extensions, .. } = &mut *frame;
            let done = match &mut *body {
                Body::Hooks(hooks) if !hooks.left.is_empty() => {
                    let (tasks, step) = hooks.current(flow).ok_or_else(mismatch)?;
                    let polled = self.poll_list_to_exit(tasks, &mut hooks.cursor, &visit.place.inside(step))?;
                    let Some(ended) = polled else { return Ok(None) };
                    let sent = hooks.sent.take();
                    *hooks = match ended.then {
                        Some(Then::End) => Hooks::after(flow, &[], ended),
                        Some(_) if hooks.done.is_none() => Hooks::after(flow, extensions, ended.data.into()),
                        _ => {
                            hooks.left.pop();
                            let data = hooks.done.as_ref().map_or(&*input, |done| &done.0);
                            Hooks::of(flow, hooks.left.clone(), data, hooks.done.clone())
                        }
                    };
                    hooks.sent = sent;
                    continue;
                }
                Body::Hooks(Hooks { done: Some((data, then)), .. }) => {
                    return Ok(Some(Done { data: data.clone(), then: then.clone() }));
                }
                Body::Hooks(_) if !self.spend() => return Ok(None),
                Body::Hooks(_) => match self.begin(visit, input)? {
                    Begun::Done(done) => done,
                    Begun::Running(own) => {
                        *body = own;
                        continue;
                    }
                },
                _ => match self.poll_body(visit, frame)? {
                    Some(done) => done,
                    None => return Ok(None),
                },
            };
            // What the body did stands before the `after` lists begin, because they may wait or fail.
            let raw = self.checked_output(visit, &frame.input, done.data.clone())?;
            self.publish(visit.task, &raw);
            self.ask_for_commit(visit);
            let has_ended = done.then == Some(Then::End) && visit.task.kind.has_subtasks();
            let hooks = Hooks::after(flow, if has_ended { &[] } else { &frame.extensions }, done);
            frame.body = Body::Hooks(Hooks { sent: frame.sent.clone(), ..hooks });
        }
    }
}
