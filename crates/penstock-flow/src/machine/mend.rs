//! An operator's changes to an instance that stands still: another input for a task, its output, or another context.

use std::collections::HashSet;
use std::sync::Arc;

use super::code::NO_STEP_INPUT;
use super::code::journal::call_of;
use super::place::{Place, Step};
use super::scope::{Scope, Visit, within_limits};
use super::state::{Body, Branch, Cursor, Frame, Mend, Pass, Pending, Phase, Root, Slot, Spread};
use super::{Effects, Machine, Turn, listen};
use crate::action::Action;
use crate::definition::model::{Flow, Kind, Task, Tasks};
use crate::definition::names::{is_named, task_name};
use crate::expr::value::Value;
use crate::fault::Fault;
use crate::redact::restore_hidden;
use crate::time::Timestamp;

/// Which task an operator means.
#[derive(Clone, Copy, Default)]
pub struct Choice<'a> {
    pub name: Option<&'a str>,
    /// The pointer in the error of a faulted instance.
    pub failed_at: Option<&'a str>,
}

/// A task that is under way or is next, and that has no such subtask.
struct Leaf {
    /// Its number in the order of [`Walk`].
    number: usize,
    pointer: Arc<str>,
    /// `None` if it has no frame, which a task that has failed may not have.
    has_failed: Option<bool>,
    /// Before `input.from`.
    input: Value,
}

/// Visits the slots of the tasks that are under way or are next, each before those inside it.
struct Walk<'a> {
    flow: &'a Flow,
    visit: &'a mut dyn FnMut(&Task, &mut Slot, &Place<'_>),
}

impl Walk<'_> {
    fn list(&mut self, tasks: &Tasks, cursor: &mut Cursor, place: &Place<'_>) {
        if let Some(undoing) = cursor.undoing_mut() {
            if let Some(task) = self.flow.undos.get(&undoing.undo) {
                undoing.enter(place, |slot, place| self.task(task, 0, slot, place));
            }
        } else if let Some(task) = cursor.task.as_ref().and_then(|name| tasks.by_name.get(name)) {
            self.task(task, cursor.visits.get(&task.name).copied().unwrap_or(0), &mut cursor.slot, place);
        }
    }

    fn task(&mut self, task: &Task, visit: u64, slot: &mut Slot, place: &Place<'_>) {
        let own = place.inside(Step::Task { name: &task.name, visit });
        (self.visit)(task, slot, &own);
        let Some(frame) = &mut slot.frame else { return };
        let place = &own.inside(Step::Keyed(frame.key_seed));
        let branch = place.inside(Step::Branch);
        match (&task.kind, &mut frame.body) {
            (_, Body::Hooks(hooks)) => {
                if let Some((tasks, step)) = hooks.current(self.flow) {
                    self.list(tasks, &mut hooks.cursor, &place.inside(step));
                }
            }
            (Kind::Do(tasks), Body::Do(cursor)) => self.list(tasks, cursor, place),
            (Kind::For(each), Body::For(Pass { items, index, cursor, ids })) => {
                if let Some(pass) = Step::pass(each, items, ids, *index) {
                    self.list(&each.tasks, cursor, &place.inside(pass));
                }
            }
            (Kind::For(each), Body::Spread(Spread { items, passes, ids, .. })) => {
                for (pass, cursor) in
                    passes.iter_mut().filter_map(|it| Some((Step::pass(each, items, ids, it.0)?, &mut it.1)))
                {
                    self.list(&each.tasks, cursor, &branch.inside(pass));
                }
            }
            (Kind::Listen(listen), Body::Listen(state)) => {
                if let Some((pass, cursor)) = state.pass(listen) {
                    self.list(&listen.each.tasks, cursor, &place.inside(pass));
                }
            }
            (Kind::Fork { branches, .. }, Body::Fork(states)) => {
                for (name, state) in states {
                    if let (Some(task), Branch::Running(slot)) = (branches.by_name.get(name), state) {
                        self.task(task, 0, slot, &branch);
                    }
                }
            }
            (Kind::Try(guarded), Body::Try(attempts)) => {
                let (trying, handling) =
                    (place.inside(attempts.attempt_step(guarded)), place.inside(attempts.handler_step()));
                match (&mut attempts.phase, &guarded.handler) {
                    (Phase::Trying { cursor, .. }, _) => self.list(&guarded.tasks, cursor, &trying),
                    (Phase::Handling { cursor, error }, Some(handler)) => {
                        self.list(
                            handler,
                            cursor,
                            &handling.inside(Step::Handler { variable: &guarded.variable, error }),
                        );
                    }
                    _ => {}
                }
            }
            (Kind::Call { function, .. }, Body::Call(slot)) => {
                if let Some(function) = self.flow.functions.get(function) {
                    self.task(function, 0, slot, &place.inside(Step::Call { pointer: &own.pointer(task) }));
                }
            }
            (_, Body::Action(Pending { code: Some(code), .. })) => {
                for request in code.requests.iter_mut().filter(|request| request.can_be_skipped()) {
                    if let Ok(task) = request.task() {
                        self.task(&task, 0, &mut request.slot, &branch);
                    }
                }
            }
            _ => {}
        }
    }
}

/// The visitor is also given each slot's number.
pub(super) fn walk(flow: &Flow, root: &mut Root, mut visit: impl FnMut(usize, &Task, &mut Slot, &Place<'_>)) {
    let mut numbers = 0..;
    let visit =
        &mut |task: &Task, slot: &mut Slot, place: &Place<'_>| visit(numbers.next().unwrap_or(0), task, slot, place);
    Walk { flow, visit }.list(&flow.tasks, &mut root.cursor, &Place::ROOT);
}

fn leaves(flow: &Flow, root: &mut Root) -> Vec<Leaf> {
    let (mut leaves, mut last_depth) = (Vec::new(), 0);
    walk(flow, root, |number, task, slot, place| {
        if std::mem::replace(&mut last_depth, place.depth()) < place.depth() {
            leaves.pop();
        }
        let has_failed = slot.frame.as_ref().map(|frame| frame.failed);
        leaves.push(Leaf { number, pointer: place.pointer(task), has_failed, input: slot.input.clone() });
    });
    leaves
}

impl Choice<'_> {
    fn among(self, mut leaves: Vec<Leaf>) -> Result<Leaf, String> {
        let names = |leaves: &[Leaf]| {
            let mut names = Vec::from_iter(leaves.iter().map(|leaf| format!("`{}`", task_name(&leaf.pointer))));
            names.sort_unstable();
            names.dedup();
            names
        };
        let all = names(&leaves).join(", ");
        leaves.retain(|leaf| self.name.is_none_or(|name| is_named(&leaf.pointer, name)));
        if let Some(failed_at) = self.failed_at.map(|pointer| task_name(pointer) + "/") {
            // A child's error is at a task further in, and a timeout at one further out.
            let is_at_error = |leaf: &Leaf| {
                let own = task_name(&leaf.pointer) + "/";
                own.starts_with(&failed_at) || failed_at.starts_with(&own)
            };
            for test in [&is_at_error as &dyn Fn(&Leaf) -> bool, &|leaf| leaf.has_failed == Some(true), &|leaf| {
                leaf.has_failed.is_none()
            }] {
                if leaves.iter().any(test) {
                    leaves.retain(test);
                }
            }
        }
        match (names(&leaves).len(), self.name) {
            (1, _) if leaves.len() > 1 && self.failed_at.is_none() => Err(format!(
                "{} passes of a loop stand at {}, so no one of them is meant",
                leaves.len(),
                names(&leaves)[0]
            )),
            (1, _) => Ok(leaves.swap_remove(0)),
            (0, Some(name)) if !all.is_empty() => Err(format!("the instance does not stand at `{name}`, but at {all}")),
            (0, _) => Err("the instance stands at no task".to_owned()),
            _ => Err(format!("the instance stands at several tasks, so name one: {}", names(&leaves).join(", "))),
        }
    }
}

/// What a task's arguments are worked out from.
#[derive(Clone, Copy, PartialEq)]
struct Data<'a> {
    raw_input: &'a Value,
    context: &'a Value,
}

impl Turn<'_> {
    /// What an action's task would send with this data, if that can be worked out.
    fn action_of(&self, task: &Task, Data { raw_input, context }: Data<'_>, place: &Place<'_>) -> Option<Action> {
        let Kind::Action { call, .. } = &task.kind else { return None };
        let visit = Visit { task, place, raw_input, started_at: self.now };
        let scope = Scope { context, ..Scope::of_task(self, visit, raw_input) };
        Scope { input: &scope.read_input(&task.input, raw_input).ok()?, ..scope }.action(call).ok()
    }

    /// A task that would now send something else is another action, and gets a new key. Where that cannot be told, one
    /// that has no frame keeps its key, since it may have succeeded and only have failed to export.
    fn renew_key_if_changed(
        &mut self,
        task: &Task,
        has_frame: bool,
        [old, new]: [Data<'_>; 2],
        place: &Place<'_>,
    ) -> bool {
        let has_changed = match self.action_of(task, old, place).zip(self.action_of(task, new, place)) {
            Some((old, new)) => old != new,
            None => has_frame && old != new,
        };
        if has_changed {
            self.renew_key(place);
        }
        has_changed
    }

    fn remember(&mut self, mend: Mend, place: &Place<'_>) {
        if place.attempt().is_some() {
            self.mends.insert(self.key(place), mend);
        }
    }

    /// For a task that is to begin. A retry must not undo what an operator has done to it in an earlier attempt.
    pub(super) fn repeat_mend(&mut self, task: &Task, slot: &mut Slot, place: &Place<'_>) -> Result<(), Fault> {
        if self.mends.is_empty() {
            return Ok(());
        }
        match self.mends.get(&self.key(place)).cloned() {
            Some(Mend::Input(input)) => slot.input = input,
            Some(Mend::Output(output)) => self.skip(task, slot, place, Some(&output))?,
            Some(Mend::Skip) => self.skip(task, slot, place, None)?,
            None => {}
        }
        Ok(())
    }

    /// Cancels the child that a task awaits, if it has one under way.
    fn give_up(&mut self, slot: &mut Slot) {
        if let Some(Frame { body: Body::Child(child), .. }) = slot.frame.take().as_deref() {
            self.effects.abandoned.extend(child.running());
        }
    }

    fn skip(&mut self, task: &Task, slot: &mut Slot, place: &Place<'_>, output: Option<&Value>) -> Result<(), Fault> {
        let (started_at, input) = slot.frame.as_ref().map_or((self.now, &slot.input), |it| (it.started_at, &it.input));
        let (visit, input) = (Visit { task, place, raw_input: &slot.input, started_at }, input.clone());
        if let Some(output) = output {
            let output = within_limits(output.clone())?;
            self.export(visit, &input, &output, &output)?;
        }
        self.note_skip(visit, slot.frame.as_deref(), &input, output);
        self.give_up(slot);
        let body = Body::Skipped(output.unwrap_or(&slot.input).clone());
        slot.frame = Some(Frame::new(started_at, input, body).into());
        self.remember(output.cloned().map_or(Mend::Skip, Mend::Output), place);
        Ok(())
    }

    fn replace_input(&mut self, task: &Task, slot: &mut Slot, place: &Place<'_>, raw: &Value) -> Result<(), String> {
        let visit = Visit { task, place, raw_input: raw, started_at: self.now };
        let input = Scope::of_task(self, visit, raw).read_input(&task.input, raw);
        input.map_err(|fault| format!("`{}` cannot begin with this input: {fault}", task.name))?;
        let context = &self.context.clone();
        let data = [&slot.input, raw].map(|raw_input| Data { raw_input, context });
        self.renew_key_if_changed(task, slot.frame.is_some(), data, place);
        self.remember(Mend::Input(raw.clone()), place);
        self.give_up(slot);
        slot.input = raw.clone();
        Ok(())
    }

    /// For a task at which the instance stands, once the context has been replaced. An action or a `listen` works out
    /// again what it sends or expects.
    fn follow_context(&mut self, task: &Task, slot: &mut Slot, place: &Place<'_>, before: &Value) -> Result<(), Fault> {
        let (Slot { input: raw_input, frame }, context) = (slot, &self.context.clone());
        self.bookmark(task, raw_input, place);
        if let Kind::Action { reads_context, .. } = task.kind
            && (reads_context || task.input.transform.is_some())
        {
            let own =
                frame.as_ref().and_then(|it| if let Body::Action(it) = &it.body { it.context.as_ref() } else { None });
            let data = [own.unwrap_or(before), context].map(|context| Data { raw_input, context });
            if self.renew_key_if_changed(task, frame.is_some(), data, place)
                && let Some(Frame { body: Body::Action(pending), key_seed, .. }) = frame.as_deref_mut()
            {
                // An action has a seed only if it is done again after its undo.
                (pending.attempt, *key_seed) = (None, key_seed.map(|_| self.key(place)));
            }
        }
        let Some(Frame { body: body @ (Body::Action(_) | Body::Listen(_)), input, started_at, .. }) =
            frame.as_deref_mut()
        else {
            return Ok(());
        };
        let visit = Visit { task, place, raw_input, started_at: *started_at };
        *input = Scope::of_task(self, visit, raw_input).read_input(&task.input, raw_input)?;
        match (&task.kind, body) {
            (Kind::Listen(own), Body::Listen(state)) => {
                listen::refilter(&Scope::of_task(self, visit, input), (own, own), state, true)?
            }
            (_, Body::Action(pending)) => pending.context = pending.context.as_ref().map(|_| context.clone()),
            _ => {}
        }
        Ok(())
    }
}

impl Machine {
    /// An operator who names no task means the one that failed, at which an undone instance no longer stands.
    fn check_choice(&self, choice: Choice<'_>) -> Result<(), String> {
        match self.frameless_failure().filter(|_| self.is_undone() && choice.name.is_none()) {
            Some((task, _)) => Err(format!(
                "its work has been undone, so it stands at `{}` and not at the task that failed; name that task with `--task` if you mean it",
                task_name(&task)
            )),
            None => Ok(()),
        }
    }

    /// The pointer and the input of the task at which it has faulted, if that has no frame to show it.
    pub(super) fn frameless_failure(&self) -> Option<(Arc<str>, Value)> {
        let leaves = leaves(&self.flow, &mut self.state.root.as_ref().filter(|_| self.state.faulted)?.clone());
        let has_framed = leaves.iter().any(|leaf| leaf.has_failed == Some(true));
        leaves.into_iter().find(|leaf| leaf.has_failed.is_none() && !has_framed).map(|leaf| (leaf.pointer, leaf.input))
    }
}

/// These leave the machine in no state to go on if they fail. They give the pointer of the task that they changed.
impl Machine {
    /// Ends a task as if it had given this output, after `output.as`. With none, its input passes through, and it
    /// exports nothing.
    pub fn skip(
        &mut self,
        choice: Choice<'_>,
        output: Option<&Value>,
        now: Timestamp,
        effects: &mut Effects,
    ) -> Result<Arc<str>, String> {
        let flow = self.flow.clone();
        self.check_choice(choice)?;
        output.map(|output| restore_hidden(output, None, &flow)).transpose()?;
        if let Some(step) = self.skip_failed_call(choice, output, effects)? {
            return Ok(step);
        }
        self.in_turn(now, effects, |turn, root| {
            let awaits_first_permit =
                |root: &Root| root.permit.is_some() && !*turn.has_begun && root.cursor.slot.frame.is_none();
            let root =
                root.as_mut().filter(|root| !awaits_first_permit(root)).ok_or("the instance has not begun any task")?;
            let (leaf, mut skipped) = (choice.among(leaves(&flow, root))?, Ok(()));
            if flow.is_code && leaf.number == 0 {
                return Err("in a flow as code, only a failed step or a wait can be skipped".to_owned());
            }
            walk(&flow, root, |number, task, slot, place| {
                if number == leaf.number && flow.is_code && output.is_some() && call_of(&task.name) != &*task.name {
                    let name = task_name(&task.pointer);
                    skipped = Err(format!("`{name}` pauses before another try; `skip` with no output ends that pause"));
                } else if number == leaf.number {
                    skipped = turn
                        .skip(task, slot, place, output)
                        .map_err(|fault| format!("`{}` cannot end with this output: {fault}", task.name));
                }
            });
            skipped.map(|()| leaf.pointer)
        })
    }

    /// Has a failed task begin again with this input, before `input.from`. If it was the flow's own `input` that failed,
    /// the flow begins with it.
    pub fn replace_input(
        &mut self,
        choice: Choice<'_>,
        input: &Value,
        now: Timestamp,
        effects: &mut Effects,
    ) -> Result<Arc<str>, String> {
        let flow = self.flow.clone();
        self.check_choice(choice)?;
        self.in_turn(now, effects, |turn, root| {
            let Some(root) = root else {
                if turn.origin.refusal.is_some() {
                    return Err("its start was refused for want of a key; make a new start with this input".to_owned());
                }
                *root = Some(
                    turn.begin_flow(&restore_hidden(input, Some(turn.flow_input), &flow)?)
                        .map_err(|fault| format!("the flow cannot begin with this input: {fault}"))?,
                );
                return Ok("".into());
            };
            if flow.is_code {
                return Err(NO_STEP_INPUT.to_owned());
            }
            let (leaf, mut replaced) = (choice.among(leaves(&flow, root))?, Ok(()));
            let input = &restore_hidden(input, Some(&leaf.input), &flow)?;
            walk(&flow, root, |number, task, slot, place| {
                if number == leaf.number {
                    replaced = turn.replace_input(task, slot, place, input);
                }
            });
            replaced.map(|()| leaf.pointer)
        })
    }

    pub fn replace_context(&mut self, context: &Value, now: Timestamp, effects: &mut Effects) -> Result<(), String> {
        let (flow, context) = (self.flow.clone(), within_limits(context.clone()).map_err(|it| it.to_string())?);
        self.in_turn(now, effects, |turn, root| {
            let context = restore_hidden(&context, Some(turn.context), &flow)?;
            let (before, mut problem) = (std::mem::replace(turn.context, context), None);
            let Some(root) = root else { return Ok(()) };
            let numbers = HashSet::<usize>::from_iter(leaves(&flow, root).iter().map(|leaf| leaf.number));
            walk(&flow, root, |number, task, slot, place| {
                if numbers.contains(&number)
                    && let Err(fault) = turn.follow_context(task, slot, place, &before)
                {
                    problem = Some(format!("`{}` cannot go on with this context: {fault}", task.name));
                }
            });
            problem.map_or(Ok(()), Err)
        })
    }
}
