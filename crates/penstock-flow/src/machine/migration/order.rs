//! Finds the work that a move would do twice or leave out, because the new version has it on the other side of the
//! instance's position.

use std::ptr;

use super::matching::{Conflict, LATER, Located, Versions, wrapped};
use crate::definition::model::{Flow, Kind, Task, Then};

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Behind,
    Ahead,
    /// In another branch of the same fork.
    Beside,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Unbegun,
    Begun,
    /// Only a branch of a fork has a position once it has ended.
    BranchEnded,
}

/// A position in a region of one version.
#[derive(Clone, Copy)]
pub(super) struct Point<'r, 'f> {
    pub region: &'r [Located<'f>],
    /// It is an element of `region`.
    pub at: &'r Located<'f>,
    pub progress: Progress,
    /// The region's outermost tasks run side by side.
    pub is_fork: bool,
}

/// The actions of the regions around a position, and of its own, in the old version and in the new.
#[derive(Default)]
pub(super) struct Surroundings<'f>([Vec<(&'f Task, Side)>; 2]);

fn is_within(task: &Located<'_>, outer: &Task) -> bool {
    task.route().any(|it| ptr::eq(it, outer))
}

/// For two elements of one region.
fn is_before(task: &Located<'_>, other: &Located<'_>) -> bool {
    ptr::from_ref(task) < ptr::from_ref(other)
}

impl<'r, 'f> Point<'r, 'f> {
    /// `None` inside a task that is under way, which has a position of its own.
    fn side(&self, task: &Located<'f>) -> Option<Side> {
        match self.progress {
            _ if self.is_fork && !ptr::eq(task.outermost(), self.at.outermost()) => Some(Side::Beside),
            Progress::BranchEnded => Some(Side::Behind),
            Progress::Begun if is_within(task, self.at.task) => None,
            _ => Some(if is_before(task, self.at) { Side::Behind } else { Side::Ahead }),
        }
    }

    /// Whether any of the region's jumps, or its order, may lead from here to this task.
    fn may_reach(&self, task: &Located<'f>) -> bool {
        let mut reached = vec![self.at];
        for done in 0.. {
            let Some(from) = reached.get(done).copied() else { break };
            let inside = self.region.iter().find(|it| is_before(from, it) && is_within(it, from.task));
            // An error may leave a `try` from any of its tasks, so what follows a wrapper follows its beginning too.
            for next in self.following(from).into_iter().chain(inside) {
                if !reached.iter().any(|it| ptr::eq(*it, next)) {
                    reached.push(next);
                }
            }
        }
        reached.iter().any(|it| ptr::eq(*it, task))
    }

    /// The tasks that may begin once this one has ended.
    fn following(&self, task: &Located<'f>) -> Vec<&'r Located<'f>> {
        let parent = |it: &Located<'f>| it.wrappers.last().map(|wrapper| ptr::from_ref(*wrapper));
        let siblings = || self.region.iter().filter(|it| parent(it) == parent(task));
        let (mut found, mut leaves_list) = (Vec::new(), false);
        for then in task.task.jumps().into_iter().chain(task.task.condition.as_ref().map(|_| &Then::Continue)) {
            let next = match then {
                Then::Continue => siblings().find(|it| is_before(task, it)),
                Then::Goto(name) => siblings().find(|it| it.task.name == *name),
                Then::Exit | Then::End => None,
            };
            leaves_list |= next.is_none() && *then != Then::End;
            found.extend(next);
        }
        let wrapper = self.region.iter().find(|it| leaves_list && Some(ptr::from_ref(it.task)) == parent(task));
        found.into_iter().chain(wrapper.into_iter().flat_map(|wrapper| self.following(wrapper))).collect()
    }

    /// With those in the region's loops and forks, and in the functions that the other version lacks, but without `crossed`.
    fn actions(&self, (flow, other): (&'f Flow, &Flow), crossed: &[&Task]) -> Vec<(&'f Task, Side)> {
        let mut actions = Vec::new();
        for located in self.region.iter().filter(|it| !crossed.iter().any(|task| ptr::eq(*task, it.task))) {
            let Some(side) = self.side(located) else { continue };
            let mut left = match &located.task.kind {
                // Nothing tells whether a handler that has been passed has run.
                Kind::Try(guarded) if side == Side::Ahead => {
                    guarded.handler.iter().flat_map(|it| it.by_name.values()).collect()
                }
                Kind::Try(_) | Kind::Do(_) => Vec::new(),
                _ => vec![located.task],
            };
            let mut called = Vec::new();
            while let Some(task) = left.pop() {
                match &task.kind {
                    Kind::Action { .. } | Kind::Child(_) => actions.push((task, side)),
                    Kind::Call { function, .. }
                        if other.functions.contains_key(function) || called.contains(&function) =>
                    {
                        actions.push((task, side));
                    }
                    Kind::Call { function, .. } => {
                        called.push(function);
                        left.extend(flow.functions.get(function));
                    }
                    kind => left.extend(kind.lists().into_iter().flat_map(|tasks| tasks.by_name.values())),
                }
            }
        }
        actions
    }

    /// How many of the wrappers that are under way around this task have an undo.
    fn undos_around(&self, task: &Located<'f>) -> usize {
        task.wrappers.iter().filter(|wrapper| wrapper.undo.is_some() && is_within(self.at, wrapper)).count()
    }
}

impl Surroundings<'_> {
    pub fn mark(&self) -> [usize; 2] {
        self.0.each_ref().map(Vec::len)
    }

    /// Forgets the regions that have been entered since the mark.
    pub fn return_to(&mut self, mark: [usize; 2]) {
        self.0.iter_mut().zip(mark).for_each(|(actions, length)| actions.truncate(length));
    }
}

/// How the beginning of a `try` has moved. Either way, its input no longer suits its first task.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MovedStart {
    /// It has taken in a task from before it, which a retry must not run again.
    Earlier,
    /// It has lost its first task to the list before it, so a retry lacks the input of the task that is now its first.
    Later,
}

impl<'f> Versions<'f> {
    /// For a move between two points. It adds their regions to the surroundings, for the positions further in.
    pub(super) fn reordered(
        &self,
        from: Point<'_, 'f>,
        to: Point<'_, 'f>,
        around: &mut Surroundings<'f>,
    ) -> Option<Conflict> {
        let (mut conflict, mut crossed) = (None, Vec::new());
        for old in from.region.iter().filter(|it| wrapped(it.task).is_none()) {
            // A task that only computes counts if the instance's next task would begin by computing it again.
            let counts =
                old.task.kind.has_keys() || (to.progress == Progress::Unbegun && wrapped(to.at.task).is_some());
            let Some(side) = from.side(old).filter(|side| *side != Side::Beside && (counts || old.task.undo.is_some()))
            else {
                continue;
            };
            let found = self.find(old, from.region, to.region).ok();
            let Some(new) = found.filter(|it| !it.is_jump).map(|it| it.target) else { continue };
            let is_position = ptr::eq(new, to.at) && to.progress != Progress::BranchEnded;
            match to.side(new).filter(|_| !is_position) {
                Some(Side::Behind) if side == Side::Behind => {
                    conflict = conflict.or_else(|| self.moved_undo((old, from), (new, to)));
                }
                Some(other) if other != side => {
                    crossed.extend([old.task, new.task]);
                    let acts = old.task.kind.has_keys();
                    let is_repeated = || side == Side::Behind && (acts || is_within(new, to.at.task));
                    // Nothing tells here how far another branch has come.
                    let is_left_out = || {
                        side == Side::Ahead
                            && acts
                            && from.may_reach(old)
                            && (other == Side::Beside || !to.may_reach(new))
                    };
                    conflict =
                        conflict.or_else(|| (is_repeated() || is_left_out()).then(|| self.misplaced(old.task, side)));
                }
                _ => {}
            }
        }
        around.0[0].extend(from.actions((self.old, self.new), &crossed));
        around.0[1].extend(to.actions((self.new, self.old), &crossed));
        conflict.or_else(|| self.moved_to_another_region(around))
    }

    /// Nothing matches tasks across regions, so one counts as moved if a side has lost it and another has gained its copy.
    fn moved_to_another_region(&self, Surroundings([olds, news]): &Surroundings<'f>) -> Option<Conflict> {
        let has_moved = |(task, side): &&(&Task, Side)| {
            let before = Vec::from_iter(olds.iter().filter(|it| it.0.name == task.name));
            let after = Vec::from_iter(news.iter().filter(|it| self.is_same_name(task, it.0)));
            let on_its_side = |namesakes: &[&(&Task, Side)]| namesakes.iter().filter(|it| it.1 == *side).count();
            let copies_across = |namesakes: &[&(&Task, Side)]| {
                let across = namesakes.iter().filter(|it| (it.1 == Side::Behind) != (*side == Side::Behind));
                across.filter(|it| it.0.definition == task.definition).count()
            };
            *side != Side::Beside
                && on_its_side(&after) < on_its_side(&before)
                && copies_across(&after) > copies_across(&before)
        };
        olds.iter().find(has_moved).map(|(task, side)| self.misplaced(task, *side))
    }

    fn misplaced(&self, task: &Task, side: Side) -> Conflict {
        let version = &self.new.version;
        let (problem, intent) = match side {
            Side::Behind => (format!("has been passed, and would run again where {version} has it"), "run again"),
            _ => (format!("has yet to run, and would be left out where {version} has it"), "be left out"),
        };
        Conflict::at(task, problem, format!("keep its place, or give it a new name if it is to {intent}, {LATER}"))
    }

    /// For a task that has been passed. It has noted its undo or not, and so will a wrapper that is under way as it ends.
    fn moved_undo(
        &self,
        (old, from): (&Located<'f>, Point<'_, 'f>),
        (new, to): (&Located<'f>, Point<'_, 'f>),
    ) -> Option<Conflict> {
        let (before, after) = (from.undos_around(old), to.undos_around(new));
        let outcome = match (&old.task.undo, &new.task.undo) {
            (None, Some(_)) if after < before => "not be undone",
            (Some(_), None) if after > before => "be undone twice",
            _ => return None,
        };
        let version = &self.new.version;
        let problem = format_args!("would {outcome}, since {version} moves the `undo` between it and a task around it");
        Some(Conflict::at(old.task, problem, format!("leave the `undo` where it was, {LATER}")))
    }

    /// For a task of the old region and the `try` that it has become. `None` if that does not retry.
    pub(super) fn moved_start(
        &self,
        (old, new): (&Task, &Task),
        olds: &[Located<'f>],
        news: &[Located<'f>],
    ) -> Option<MovedStart> {
        if !matches!(&new.kind, Kind::Try(guarded) if guarded.retry.is_some()) || old.definition == new.definition {
            return None;
        }
        let old_try = olds.iter().find(|it| ptr::eq(it.task, old))?;
        let new_try = news.iter().find(|it| ptr::eq(it.task, new))?;
        let mut moved = None;
        for task in
            olds.iter().filter(|it| wrapped(it.task).is_none() && (is_before(it, old_try) || is_within(it, old)))
        {
            let Ok(found) = self.find(task, olds, news) else { continue };
            if is_within(task, old) && is_before(found.target, new_try) {
                return Some(MovedStart::Later);
            } else if !is_within(task, old) && is_within(found.target, new) {
                moved = Some(MovedStart::Earlier);
            }
        }
        moved
    }

    /// For a `try` task that is between two attempts.
    pub(super) fn lost_start(&self, old: &Task) -> Conflict {
        let problem = format_args!("is about to retry, and {} has moved its first tasks out of it", self.new.version);
        Conflict::at(old, problem, format!("keep them in it, {LATER}"))
    }
}
