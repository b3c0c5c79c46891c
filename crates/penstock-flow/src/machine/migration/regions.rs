//! Moves an instance's position within a region, through wrappers that have been added, removed or renamed.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use super::alignment::aligned;
use super::keys::Position;
use super::matching::{Conflict, LATER, Located, Match, function_region, region, wrapped};
use super::order::{MovedStart, Point, Progress};
use super::{Migration, Places, frames};
use crate::definition::model::{Kind, Name, Task, Tasks};
use crate::expr::value::Value;
use crate::machine::place::{Place, Step};
use crate::machine::scope::{Scope, Visit};
use crate::machine::state::{AfterCleanup, Attempts, Body, Branch, Cursor, Frame, Phase, Slot};

pub(super) type Visits = BTreeMap<Name, u64>;

/// A task on the way to where an instance stands in a region.
pub(super) struct Level<'f> {
    pub task: &'f Task,
    /// The list that it is in. A function's own task is in none.
    pub list: Option<&'f Tasks>,
    /// Of that list.
    pub visits: Visits,
    /// A wrapper's has no position within it.
    pub slot: Slot,
}

/// The position within a wrapper that only runs its list. One that pauses, cleans up or handles an error has none.
fn inner(frame: &mut Frame) -> Option<&mut Cursor> {
    match &mut frame.body {
        Body::Do(cursor) | Body::Try(Attempts { phase: Phase::Trying { cursor, .. }, after_cleanup: None, .. }) => {
            Some(cursor)
        }
        _ => None,
    }
}

/// The outermost first.
fn levels(first: Level<'_>) -> Vec<Level<'_>> {
    fn next<'f>(level: &mut Level<'f>) -> Option<Level<'f>> {
        let (list, cursor) = (wrapped(level.task)?, inner(level.slot.frame.as_mut()?)?);
        let task = list.by_name.get(cursor.task.as_ref()?)?;
        let Cursor { visits, slot, .. } = replace(cursor, Cursor::ended(Value::Null));
        Some(Level { task, list: Some(list), visits, slot })
    }
    let mut levels = vec![first];
    while let Some(level) = levels.last_mut().and_then(next) {
        levels.push(level);
    }
    levels
}

/// One position's move.
pub(super) struct Move<'r, 'f> {
    pub olds: &'r [Located<'f>],
    pub news: &'r [Located<'f>],
    /// Only the tasks inside this one are the position's concern, since the region is a fork's.
    branch: Option<&'f Task>,
    /// The old wrappers, and last the task at which it stands.
    pub levels: Vec<Level<'f>>,
    pub standing: &'r Located<'f>,
    pub found: Match<'r, 'f>,
    /// For each new wrapper, the old one whose frame it takes over.
    kept: Vec<Option<usize>>,
    old_position: Vec<Position<'f>>,
    pub new_position: Vec<Position<'f>>,
}

impl<'m> Migration<'m, '_> {
    pub(super) fn list(&mut self, old: &'m Tasks, new: &'m Tasks, cursor: &mut Cursor, places: Places<'_>) {
        if let Some(undoing) = cursor.undoing_mut() {
            self.undoing(undoing, places);
        }
        let (olds, news) = (region(old), region(new));
        let Some(task) = cursor.task.as_ref().and_then(|name| old.by_name.get(name)) else {
            return self.keep_keys((&olds, &news), None, (&[], &[]), places);
        };
        let Cursor { visits, slot, .. } = replace(cursor, Cursor::ended(Value::Null));
        if let Some(moved) = self.position(
            (&olds, &news),
            None,
            (Level { task, list: Some(old), visits, slot }, None),
            Some(new),
            places,
        ) {
            *cursor = moved;
        }
    }

    pub(super) fn function(
        &mut self,
        old: &'m Task,
        new: &'m Task,
        slot: &mut Slot,
        given: Option<Value>,
        places: Places<'_>,
    ) {
        let level = Level { task: old, list: None, visits: Visits::new(), slot: replace(slot, Slot::new(Value::Null)) };
        if let Some(moved) =
            self.position((&function_region(old), &function_region(new)), None, (level, given), None, places)
        {
            *slot = moved.slot;
        }
    }

    /// A branch that is new begins with the fork's input.
    pub(super) fn fork(
        &mut self,
        fork: &Task,
        (old, new): (&'m Tasks, &'m Tasks),
        states: &mut Vec<(Name, Branch)>,
        input: &Value,
        places: Places<'_>,
    ) {
        let (olds, news) = (region(old), region(new));
        let (mut moved, mut lost) = (BTreeMap::new(), None);
        for (task, state) in take(states).into_iter().filter_map(|(name, state)| Some((old.by_name.get(&name)?, state)))
        {
            let (name, state) = match state {
                Branch::Running(slot) => {
                    let level = Level { task, list: None, visits: Visits::new(), slot };
                    let Some(cursor) = self.position((&olds, &news), Some(task), (level, None), None, places) else {
                        continue;
                    };
                    (cursor.task, Branch::Running(cursor.slot))
                }
                done => {
                    self.keep_keys((&olds, &news), Some(task), (&[], &[]), places);
                    let mut own = olds.iter().filter(|it| std::ptr::eq(it.outermost(), task));
                    let found = own.find_map(|it| Some((it, self.versions.find(it, &olds, &news).ok()?.target)));
                    lost = lost.or(found.is_none().then_some(task));
                    if let Some((old, new)) = found {
                        let from = Point { region: &olds, at: old, progress: Progress::BranchEnded, is_fork: true };
                        let (to, mark) = (Point { region: &news, at: new, ..from }, self.surroundings.mark());
                        self.conflicts.extend(self.versions.reordered(from, to, &mut self.surroundings));
                        self.surroundings.return_to(mark);
                    }
                    (found.map(|(_, new)| new.outermost().name.clone()), done)
                }
            };
            if let Some(name) = name.filter(|name| moved.insert(name.clone(), state).is_some()) {
                let problem =
                    format_args!("has two branches that are both in `{name}` in {}", self.versions.new.version);
                self.conflicts.push(Conflict::at(fork, problem, format!("keep them apart, {LATER}")));
            }
        }
        // A branch that has ended must not run again merely because it was renamed.
        if let Some((lost, added)) = lost.zip(new.by_name.keys().find(|name| !moved.contains_key(*name))) {
            let problem =
                format_args!("has ended and is not in {}, which has a new branch `{added}`", self.versions.new.version);
            self.conflicts.push(Conflict::at(
                lost,
                problem,
                format!("if it was renamed, add `--map {}={added}`; else keep it, {LATER}", lost.name),
            ));
        }
        let state = |name: &Name| {
            (name.clone(), moved.remove(name).unwrap_or_else(|| Branch::Running(Slot::new(input.clone()))))
        };
        *states = new.by_name.keys().map(state).collect();
    }

    /// Gives the position in `list`, which is that of the new region. `given` replaces the input of `first`. `None` after a conflict.
    fn position(
        &mut self,
        (olds, news): (&[Located<'m>], &[Located<'m>]),
        branch: Option<&'m Task>,
        (first, given): (Level<'m>, Option<Value>),
        list: Option<&'m Tasks>,
        places: Places<'_>,
    ) -> Option<Cursor> {
        let levels = levels(first);
        let (standing, wrappers) = levels.split_last()?;
        let old = olds.iter().find(|old| std::ptr::eq(old.task, standing.task))?;
        let has_begun = standing.slot.frame.is_some();
        let old = if has_begun { old } else { self.versions.next_to_begin(old, olds, news) };
        let found = self.versions.find(old, olds, news).map_err(|conflict| self.conflicts.push(conflict)).ok()?;
        let progress = if has_begun { Progress::Begun } else { Progress::Unbegun };
        let from = Point { region: olds, at: old, progress, is_fork: branch.is_some() };
        let (to, mark) = (Point { region: news, at: found.target, ..from }, self.surroundings.mark());
        if !found.is_jump {
            self.conflicts.extend(self.versions.reordered(from, to, &mut self.surroundings));
        }
        let (kept, old_position) =
            (self.kept_wrappers(wrappers, found.target), levels.iter().map(Position::of).collect());
        let mut it =
            Move { olds, news, branch, levels, standing: old, found, kept, old_position, new_position: Vec::new() };
        let moved = self.descend(&mut it, Some(0), list, given, places, places.new);
        self.surroundings.return_to(mark);
        moved
    }

    /// For the old task at `level` and the one that takes over its frame. The retries of a `try` begin at its first task
    /// with its input, so if the new version moves that beginning, they are given a position of their own.
    fn keep_start(&mut self, it: &Move<'_, 'm>, level: usize, new: &Task, slot: &mut Slot) {
        let old = it.levels[level].task;
        let (Some(tasks), Some(Frame { input, body: Body::Try(attempts @ Attempts { first: None, .. }), .. })) =
            (wrapped(old), slot.frame.as_deref_mut())
        else {
            return;
        };
        let retries_next = matches!(attempts.phase, Phase::BackingOff { .. })
            || matches!(attempts.after_cleanup, Some(AfterCleanup::Retry { .. }));
        match (self.versions.moved_start((old, new), it.olds, it.news), it.levels.get(level + 1)) {
            (Some(MovedStart::Earlier), _) => attempts.first = Some(Cursor::start(tasks, input.clone()).into()),
            (Some(MovedStart::Later), Some(Level { task, slot, .. })) => {
                attempts.first =
                    Some(Cursor { task: Some(task.name.clone()), ..Cursor::ended(slot.input.clone()) }.into());
            }
            (Some(MovedStart::Later), None) if retries_next => self.conflicts.push(self.versions.lost_start(old)),
            _ => {}
        }
    }

    /// A wrapper is kept if it has its old name, or else has only been renamed: it is alike, and is at the same depth.
    fn kept_wrappers(&self, old: &[Level<'_>], new: &Located<'_>) -> Vec<Option<usize>> {
        let is_alike = |at: usize, depth: usize| old[at].task.keyword == new.wrappers[depth].keyword;
        let has_name = |at: usize, task: &Task| self.versions.is_same_name(old[at].task, task);
        // A `try` has its attempts to lose, so it outweighs all the `do` tasks that have changed places with it.
        let weight = |at: usize, depth: usize| match old[at].task.kind {
            _ if !is_alike(at, depth) || !has_name(at, new.wrappers[depth]) => 0,
            Kind::Try(_) => old.len(),
            _ => 1,
        };
        let mut kept = aligned(old.len(), new.wrappers.len(), weight);
        for depth in 0..kept.len().min(old.len()) {
            let (outer, inner) = kept.split_at(depth);
            let is_in_order =
                outer.iter().flatten().all(|at| *at < depth) && inner.iter().flatten().all(|at| *at > depth);
            if is_in_order && is_alike(depth, depth) && !new.wrappers.iter().any(|other| has_name(depth, other)) {
                kept[depth].get_or_insert(depth);
            }
        }
        kept
    }

    /// Makes the position in one new list. `old_list` is the level whose list that was, and `given` the input that a new or
    /// changed wrapper hands to its first task.
    fn descend(
        &mut self,
        it: &mut Move<'_, 'm>,
        old_list: Option<usize>,
        list: Option<&'m Tasks>,
        given: Option<Value>,
        region: Places<'_>,
        place: &Place<'_>,
    ) -> Option<Cursor> {
        let depth = it.new_position.len();
        let task = it.found.target.route().nth(depth)?;
        let visits = list.map(|list| self.visits(it, old_list, list, task)).unwrap_or_default();
        let place = &place.inside(Step::Task { name: &task.name, visit: visits.get(&task.name).copied().unwrap_or(0) });
        let is_standing = depth == it.found.target.wrappers.len();
        // The input of a new wrapper is that of the first task inside it that was there before.
        let source = it.kept.iter().skip(depth).find_map(|kept| *kept).unwrap_or(it.levels.len() - 1);
        let is_new = !is_standing && it.kept[depth].is_none();
        let has_new_input = given.as_ref().is_some_and(|given| *given != it.levels[source].slot.input);
        let input = given.unwrap_or_else(|| it.levels[source].slot.input.clone());
        let mut slot = Slot { input, frame: if is_new { None } else { it.levels[source].slot.frame.take() } };
        self.keep_start(it, source, task, &mut slot);
        if is_standing {
            it.new_position.push(Position::at(task, &visits, &slot));
            self.keep_keys((it.olds, it.news), it.branch, (&it.old_position, &it.new_position), region);
            let old = self.path_of(region.old, &it.old_position);
            self.task(it.levels[source].task, it.found, &mut slot, has_new_input, Places { old: &old, new: place });
            return Some(Cursor { task: Some(task.name.clone()), slot, visits });
        }
        let (tasks, next) = (wrapped(task)?, it.found.target.route().nth(depth + 1)?);
        let is_first = tasks.by_name.keys().next() == Some(&next.name);
        let mut begins_there = is_new && is_first;
        if matches!(task.kind, Kind::Try(_)) && !self.undoable.is_empty() {
            self.check_scope(it, it.kept[depth].map(|at| it.levels[at].task), task);
        }
        if is_new {
            let entered = self.turn.enter(task, &slot.input, begins_there, place);
            let unworkable =
                |fault| self.conflicts.push(frames::unworkable(&task.names(), &self.versions.new.version, &fault));
            slot.frame = Some(entered.map_err(unworkable).ok()?.into());
        } else {
            let before = self.frame(it.levels[source].task, task, &mut slot, has_new_input, place);
            begins_there = is_first && before.is_some_and(|before| it.levels[source + 1].slot.input == before);
        }
        it.new_position.push(Position::at(task, &visits, &slot));
        let frame = slot.frame.as_mut()?;
        let (keyed, given) = (place.inside(Step::Keyed(frame.key_seed)), begins_there.then(|| frame.input.clone()));
        let step = match (&task.kind, &frame.body) {
            (Kind::Try(guarded), Body::Try(attempts)) => attempts.attempt_step(guarded),
            _ => Step::Keyed(None),
        };
        let old_list = (!is_new).then_some(source + 1);
        let mut cursor = self.descend(it, old_list, Some(tasks), given, region, &keyed.inside(step))?;
        if is_new && cursor.slot.has_action_in_flight() {
            frame.permit = None;
        } else if !is_new {
            let visit = Visit { task, place, raw_input: &slot.input, started_at: frame.started_at };
            let wanted = Scope::of_task(self.turn, visit, &frame.input).wanted(&task.limit);
            self.permit(&mut frame.permit, (&task.names(), wanted), false, cursor.slot.has_action_in_flight());
        }
        frame.failed |= is_new && cursor.slot.frame.as_ref().is_some_and(|inner| inner.failed);
        match (&task.kind, &mut frame.body) {
            (Kind::Try(guarded), Body::Try(attempts)) if is_new => {
                self.check_new_try(task, it.found.target, depth);
                attempts.begin_at(guarded, cursor);
                // The task at which it stands begins afresh in each later attempt.
                attempts.first.iter_mut().for_each(|first| (first.slot.frame, first.visits) = Default::default());
            }
            _ => *inner(frame)? = cursor,
        }
        Some(Cursor { task: Some(task.name.clone()), slot, visits })
    }

    /// A new `try` retries from the task of its own list at which the instance stands. If that is a wrapper, it would
    /// run the tasks that have ended in it again.
    fn check_new_try(&mut self, task: &Task, target: &Located<'_>, depth: usize) {
        let is_first = |(outer, inner): (&Task, &Task)| {
            wrapped(outer).and_then(|it| it.by_name.keys().next()) == Some(&inner.name)
        };
        let retries = matches!(&task.kind, Kind::Try(guarded) if guarded.retry.is_some());
        if retries && !target.route().zip(target.route().skip(1)).skip(depth + 1).all(is_first) {
            let problem = format_args!(
                "is inside a new `try`, `{}`, whose retries would repeat tasks that have ended",
                task.name
            );
            self.conflicts.push(Conflict::at(
                target.task,
                problem,
                format!("put the `try` around fewer tasks, {LATER}"),
            ));
        }
    }
}
