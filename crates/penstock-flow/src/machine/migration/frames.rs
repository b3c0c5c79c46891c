//! Works out again what a task worked out as it began, where its definition has changed: its input, its timer, its
//! deadline, its permit and what it listens for.

use super::matching::{Conflict, LATER, Match, fits};
use super::{Migration, Places};
use crate::definition::model::{Kind, Span, Task, Then, Try};
use crate::expr::value::Value;
use crate::fault::Fault;
use crate::machine::aliases::Trail;
use crate::machine::permit::Wanted;
use crate::machine::place::{Place, Step};
use crate::machine::scope::{Scope, Visit};
use crate::machine::state::{Attempts, Body, ChildState, Cursor, Deadline, Frame, Hooks, Pass, Phase, Slot, Spread};
use crate::machine::{Permit, listen, recovery};
use crate::time::Timestamp;

pub(super) fn unworkable(task: &str, version: &str, fault: &Fault) -> Conflict {
    let cause = fault.detail.as_deref().unwrap_or(&fault.kind);
    let problem = format!("`{task}` fails on the instance's data in {version}: {cause}");
    Conflict::new(task.to_owned(), problem, format!("mend its expressions, {LATER}"))
}

/// A time limit that has changed counts from when the old one began, or else from the start of its task.
pub(super) fn deadline(
    scope: &Scope<'_>,
    (old, new): (&Option<Span>, &Option<Span>),
    current: Option<Deadline>,
    started_at: Timestamp,
) -> Result<Option<Deadline>, Fault> {
    if old == new {
        return Ok(current);
    }
    Ok(scope.optional_duration(new)?.map(|span| Deadline::new(current.map_or(started_at, Deadline::began_at), span)))
}

/// Whether nothing is lost if its task begins again. `is_asked` if the map says to leave it.
fn may_restart(frame: &Frame, is_asked: bool) -> bool {
    match &frame.body {
        Body::Unbegun | Body::Zone { .. } => true,
        Body::Wait(_) => is_asked,
        Body::Listen(state) => is_asked && state.count == 0 && state.handling.is_none(),
        Body::Action(pending) if pending.attempt.is_some() && is_asked => true,
        Body::Action(pending) => pending.ticket.is_none() && (frame.failed || !pending.may_be_sent),
        Body::Child(child) => matches!(child, ChildState::Unstarted | ChildState::Faulted(_)),
        _ => false,
    }
}

impl<'m> Migration<'m, '_> {
    /// A limit that is new does not hold back what has an action in flight, whose result must be taken in.
    pub(super) fn permit(
        &mut self,
        permit: &mut Option<Permit>,
        (task, wanted): (&str, Result<Wanted, Fault>),
        is_action_scoped: bool,
        is_acting: bool,
    ) {
        let wanted = match wanted {
            Ok(wanted) => wanted,
            Err(fault) => return self.conflicts.push(unworkable(task, &self.versions.new.version, &fault)),
        };
        let has_new_scope = permit.as_ref().is_some_and(|it| it.is_action_scoped != is_action_scoped && !is_acting);
        // A key is worked out once, since the data that it reads may have changed while the permit was held.
        let is_same = permit.as_ref().map(|it| (&it.limit, it.key.is_some()))
            == wanted.as_ref().map(|(limit, key)| (limit, key.is_some()));
        if has_new_scope || !is_same {
            *permit = if is_acting { None } else { self.turn.permit(wanted, is_action_scoped) };
        }
    }

    /// For the task at which the instance stands in a region.
    pub(super) fn task(
        &mut self,
        old: &'m Task,
        found: Match<'_, 'm>,
        slot: &mut Slot,
        has_new_input: bool,
        places: Places<'_>,
    ) {
        let (new, versions) = (found.target.task, self.versions);
        let Some(frame) = &slot.frame else { return };
        let has_no_body = matches!(frame.body, Body::Hooks(_) | Body::Skipped(_));
        if found.is_jump || !(has_no_body || fits(old, new)) {
            if !may_restart(frame, found.is_jump) {
                self.conflicts.push(versions.cannot_restart(old, found));
            }
            slot.frame = None;
            return;
        }
        let has_new_input = self.frame(old, new, slot, has_new_input, places.new).is_some();
        let Slot { input: raw_input, frame: Some(frame) } = slot else { return };
        let keyed = Step::Keyed(frame.key_seed);
        let (old_path, place) = (self.old_keys().follow(places.old.clone(), keyed), &places.new.inside(keyed));
        let visit = Visit { task: new, place, raw_input, started_at: frame.started_at };
        if let Err(fault) = self.body((old, new), visit, frame, has_new_input, &old_path) {
            self.conflicts.push(unworkable(&new.names(), &versions.new.version, &fault));
        }
        let wanted = Scope::of_task(self.turn, visit, &frame.input).wanted(&new.limit);
        let is_acting = slot.has_action_in_flight();
        if let Some(frame) = slot.frame.as_mut().filter(|frame| !matches!(frame.body, Body::Skipped(_))) {
            self.permit(&mut frame.permit, (&new.names(), wanted), new.kind.acts_on_host(), is_acting);
        }
    }

    /// What all tasks have, and a `try` task's pacing. Gives the input that it had, if that has changed.
    pub(super) fn frame(
        &mut self,
        old: &'m Task,
        new: &'m Task,
        slot: &mut Slot,
        has_new_input: bool,
        place: &Place<'_>,
    ) -> Option<Value> {
        let (raw_input, frame) = (&slot.input, slot.frame.as_mut()?);
        let before = frame.input.clone();
        let (visit, versions) = (Visit { task: new, place, raw_input, started_at: frame.started_at }, self.versions);
        let mut work_out = || {
            if has_new_input || old.input.transform != new.input.transform {
                frame.input = Scope::of_task(self.turn, visit, raw_input).read_input(&new.input, raw_input)?;
            }
            let scope = Scope { now: frame.started_at, ..Scope::of_task(self.turn, visit, &frame.input) };
            frame.deadline = deadline(&scope, (&old.timeout, &new.timeout), frame.deadline, frame.started_at)?;
            match (&old.kind, &new.kind, &mut frame.body) {
                (Kind::Try(old), Kind::Try(new), Body::Try(attempts)) => recovery::repace(&scope, old, new, attempts),
                _ => Ok(()),
            }
        };
        if let Err(fault) = work_out() {
            self.conflicts.push(unworkable(&new.names(), &versions.new.version, &fault));
        }
        frame.extensions = frame.extensions.iter().filter_map(|number| versions.extension(*number)).collect();
        if let (Kind::Try(old), Kind::Try(new), Body::Try(Attempts { first: Some(first), .. })) =
            (&old.kind, &new.kind, &mut frame.body)
        {
            // It is no position that the instance is at, so it has no keys to keep.
            let (aliases, trail) = (self.turn.aliases.clone(), self.turn.keys().trail(place));
            self.list(&old.tasks, &new.tasks, first, Places { old: &trail, new: place });
            *self.turn.aliases = aliases;
        }
        (before != frame.input).then_some(before)
    }

    pub(super) fn inside(&self, old: &Trail, steps: &[Step<'_>]) -> Trail {
        steps.iter().fold(old.clone(), |path, step| self.old_keys().follow(path, *step))
    }

    /// `path` is that of the old task's body.
    fn body(
        &mut self,
        (old, task): (&'m Task, &'m Task),
        visit: Visit<'_>,
        frame: &mut Frame,
        has_new_input: bool,
        path: &Trail,
    ) -> Result<(), Fault> {
        let (place, Frame { input, body, .. }) = (visit.place, frame);
        let (branch, old_branch) = (place.inside(Step::Branch), self.inside(path, &[Step::Branch]));
        let scope = Scope { now: visit.started_at, ..Scope::of_task(self.turn, visit, input) };
        match (&old.kind, &task.kind, body) {
            (_, _, Body::Hooks(hooks)) => self.hooks((old, task), hooks, Places { old: path, new: place }),
            (Kind::Wait(old), Kind::Wait(new), Body::Wait(until)) if old != new || has_new_input => {
                *until = scope.now + scope.duration(new)?
            }
            (_, Kind::Action { reads_context, .. }, Body::Action(pending)) => {
                if *reads_context && place.is_in_branch() && pending.context.is_none() {
                    pending.context = Some(scope.context.clone());
                }
                // Its attempt may be waiting for a pool or a function that no runner has.
                pending.attempt.take_if(|attempt| attempt.ending.is_none() && old.kind.pooled() != task.kind.pooled());
                // The next turn works out the new version's time limit.
                pending.attempt.iter_mut().for_each(|attempt| attempt.stops_at = None);
                self.conflicts.extend(self.versions.changed_key(old, task).filter(|_| pending.may_be_sent));
            }
            (Kind::Listen(old), Kind::Listen(new), Body::Listen(state)) => {
                listen::refilter(&scope, (old, new), state, has_new_input)?;
                if let Some((pass, cursor)) = state.pass(new) {
                    let path = self.inside(path, &[pass]);
                    self.list(
                        &old.each.tasks,
                        &new.each.tasks,
                        cursor,
                        Places { old: &path, new: &place.inside(pass) },
                    );
                }
            }
            (Kind::Do(old), Kind::Do(new), Body::Do(cursor)) => {
                self.list(old, new, cursor, Places { old: path, new: place })
            }
            (Kind::For(old), Kind::For(new), Body::For(Pass { items, index, cursor, ids })) => {
                if let Some(pass) = Step::pass(new, items, ids, *index) {
                    let path = self.inside(path, &[pass]);
                    self.list(&old.tasks, &new.tasks, cursor, Places { old: &path, new: &place.inside(pass) });
                }
            }
            (Kind::For(old), Kind::For(new), Body::Spread(Spread { items, passes, ids, .. })) => {
                for (pass, cursor) in
                    passes.iter_mut().filter_map(|it| Some((Step::pass(new, items, ids, it.0)?, &mut it.1)))
                {
                    let path = self.inside(path, &[pass]);
                    self.list(&old.tasks, &new.tasks, cursor, Places { old: &path, new: &branch.inside(pass) });
                }
            }
            (Kind::Fork { branches: old_branches, .. }, Kind::Fork { branches, .. }, Body::Fork(states)) => {
                self.fork(old, (old_branches, branches), states, input, Places { old: &old_branch, new: &branch });
            }
            (Kind::Try(guarded), Kind::Try(new), Body::Try(attempts)) => {
                self.attempts(old, (guarded, new), attempts, Places { old: path, new: place });
            }
            (Kind::Call { function: old, with: old_with }, Kind::Call { function: new, with }, Body::Call(slot)) => {
                let given = (has_new_input || old_with != with).then(|| scope.value(with)).transpose()?;
                let functions = self.versions.old.functions.get(old).zip(self.versions.new.functions.get(new));
                if let Some((old, new)) = functions {
                    let step = Step::Call { pointer: &place.pointer(task) };
                    self.function(
                        old,
                        new,
                        slot,
                        given,
                        Places { old: &self.inside(path, &[step]), new: &place.inside(step) },
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// For a `try` task that pauses, cleans up after an attempt, or handles an error.
    fn attempts(&mut self, task: &Task, (old, new): (&'m Try, &'m Try), attempts: &mut Attempts, places: Places<'_>) {
        let (trying, handling) = (attempts.attempt_step(new), attempts.handler_step());
        let (path, mut between) = (self.inside(places.old, &[trying]), Cursor::ended(Default::default()));
        let cursor = if let Phase::Trying { cursor, .. } = &mut attempts.phase { cursor } else { &mut between };
        self.list(&old.tasks, &new.tasks, cursor, Places { old: &path, new: &places.new.inside(trying) });
        match (&mut attempts.phase, &old.handler, &new.handler) {
            (Phase::Handling { cursor, error }, Some(old), Some(handler)) => {
                let (step, outer) = (Step::Handler { variable: &new.variable, error }, places.new.inside(handling));
                let path = self.inside(places.old, &[handling, step]);
                self.list(old, handler, cursor, Places { old: &path, new: &outer.inside(step) });
            }
            (Phase::Handling { .. }, Some(_), None) => self.conflicts.push(self.versions.missing_handler(task)),
            (_, Some(_), None) if attempts.after_cleanup.is_some() => {
                self.conflicts.push(self.versions.missing_handler(task))
            }
            _ => {}
        }
    }

    fn hooks(&mut self, (task, new_task): (&Task, &Task), hooks: &mut Hooks, places: Places<'_>) {
        let versions = self.versions;
        let (old, under_way) = (hooks.current(versions.old), hooks.left.last().copied());
        if let Some(number) = under_way.filter(|number| versions.extension(*number).is_none()) {
            return self.conflicts.push(versions.missing_extension(number));
        }
        hooks.left = hooks.left.iter().filter_map(|number| versions.extension(*number)).collect();
        if let Some(((old, old_step), (new, step))) = old.zip(hooks.current(versions.new)) {
            let path = self.inside(places.old, &[old_step]);
            self.list(old, new, &mut hooks.cursor, Places { old: &path, new: &places.new.inside(step) });
        }
        if let Some((_, Some(then @ Then::Goto(name)))) = &hooks.done
            && !new_task.jumps().contains(&then)
        {
            let problem = format_args!("has chosen to go to `{name}`, which it cannot do in {}", versions.new.version);
            self.conflicts.push(Conflict::at(task, problem, format!("keep that task's name and place, {LATER}")));
        }
    }
}
