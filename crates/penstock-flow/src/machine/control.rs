//! Runs tasks in sequence, in a loop, and side by side.

use super::place::{Place, Step};
use super::scope::{Scope, Visit};
use super::state::{Branch, Cursor, Pass, Slot};
use super::task::{Done, Finished, mismatch};
use super::{Polled, Turn};
use crate::definition::model::{Loop, Name, Tasks, Then};
use crate::expr::value::Value;

impl Turn<'_> {
    /// The result's `then` is `End` if a task ended the flow, and otherwise `None`.
    pub(super) fn poll_list(&mut self, tasks: &Tasks, cursor: &mut Cursor, place: &Place<'_>) -> Polled<Done> {
        let done = self.poll_list_to_exit(tasks, cursor, place)?;
        Ok(done.map(|done| Done { then: done.then.filter(|then| *then == Then::End), ..done }))
    }

    /// As [`Self::poll_list`], but the result also tells of an `exit`.
    pub(super) fn poll_list_to_exit(&mut self, tasks: &Tasks, cursor: &mut Cursor, place: &Place<'_>) -> Polled<Done> {
        let mut then = None;
        while let Some(name) = &cursor.task {
            let (index, name, task) = tasks.by_name.get_full(name).ok_or_else(mismatch)?;
            let visit = cursor.visits.get(name).copied().unwrap_or(0);
            let place = place.inside(Step::Task { name, visit });
            let Some(finished) = self.poll_task(task, &mut cursor.slot, &place)? else { return Ok(None) };
            if tasks.jumps_back && !finished.skipped {
                cursor.visits.insert(name.clone(), visit.saturating_add(1));
            }
            cursor.slot = Slot::new(finished.output);
            cursor.task = match finished.then {
                Then::Continue => tasks.by_name.get_index(index + 1).map(|next| next.0.clone()),
                Then::Goto(name) => Some(name),
                Then::Exit | Then::End => {
                    then = Some(finished.then);
                    None
                }
            };
        }
        Ok(Some(Done { data: cursor.slot.input.clone(), then }))
    }

    pub(super) fn poll_for(&mut self, visit: Visit<'_>, input: &Value, each: &Loop, pass: &mut Pass) -> Polled<Done> {
        let Pass { items, index, cursor, ids } = pass;
        items.as_array().ok_or_else(mismatch)?;
        while let Some(pass) = Step::pass(each, items, ids, *index) {
            let place = visit.place.inside(pass);
            if cursor.task.is_none() {
                if each.tasks.by_name.is_empty() && !self.spend() {
                    return Ok(None);
                }
                let (scope, data) = (Scope { place: &place, ..Scope::of_task(self, visit, input) }, &cursor.slot.input);
                if !each.condition.as_ref().map_or(Ok(true), |condition| scope.test(condition, data))? {
                    break;
                }
                *cursor = Cursor::start(&each.tasks, data.clone());
            }
            match self.poll_list(&each.tasks, cursor, &place)? {
                Some(Done { then: None, .. }) => *index += 1,
                pending_or_ended => return Ok(pending_or_ended),
            }
        }
        Ok(Some(cursor.slot.input.clone().into()))
    }

    pub(super) fn poll_fork(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        branches: &Tasks,
        compete: bool,
        states: &mut [(Name, Branch)],
    ) -> Polled<Done> {
        let inside = visit.place.inside(Step::Branch);
        let share = self.budget.div_ceil(states.len().max(1));
        for (name, state) in states.iter_mut() {
            let Branch::Running(slot) = state else { continue };
            if self.stands_still(&inside, Some(slot)) {
                continue;
            }
            let task = branches.by_name.get(name).ok_or_else(mismatch)?;
            let place = inside.inside(Step::Task { name, visit: 0 });
            let polled = self.with_share(share, |turn| turn.poll_task(task, slot, &place));
            let Some(Finished { output, then, skipped }) = polled? else { continue };
            *state = Branch::Done(output.clone());
            if then == Then::End || (compete && !skipped) {
                return Ok(Some(Done { data: output, then: (then == Then::End).then_some(then) }));
            }
        }
        let outputs =
            states.iter().map(|(_, state)| if let Branch::Done(output) = state { Some(output) } else { None });
        let outputs: Option<Vec<&Value>> = outputs.collect();
        Ok(outputs
            .map(|outputs| if compete { input.clone() } else { Value::array(outputs.into_iter().cloned()) }.into()))
    }
}
