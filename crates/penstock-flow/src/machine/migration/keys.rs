//! Keeps the idempotency keys that `routes.rs` cannot: those that depend on what has happened in the lists under way.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::matching::{Located, wrapped};
use super::regions::Level;
use super::{Migration, Places};
use crate::definition::model::{Name, Task};
use crate::machine::aliases::Trail;
use crate::machine::keys::Keys;
use crate::machine::place::Step;
use crate::machine::state::{Body, Slot};

/// What a task on the way to an instance's position adds to the keys inside it.
pub(super) struct Position<'f> {
    task: &'f Task,
    /// Of the list that it is in.
    visits: BTreeMap<Name, u64>,
    key_seed: Option<Uuid>,
    cleanups: u32,
}

impl<'f> Position<'f> {
    pub fn at(task: &'f Task, visits: &BTreeMap<Name, u64>, slot: &Slot) -> Self {
        let frame = slot.frame.as_deref();
        let cleanups = if let Some(Body::Try(attempts)) = frame.map(|it| &it.body) { attempts.cleanups } else { 0 };
        Self { task, visits: visits.clone(), key_seed: frame.and_then(|it| it.key_seed), cleanups }
    }

    pub fn of(level: &Level<'f>) -> Self {
        Self::at(level.task, &level.visits, &level.slot)
    }
}

/// The path of a task's next run, and whether that is its first run in the current lists.
/// With `is_first`, it is taken to be. `None` if that path is not known yet, or is that of work that has been undone.
fn path_to(
    keys: Keys<'_>,
    region: &Trail,
    task: &Located<'_>,
    position: &[Position<'_>],
    is_first: bool,
) -> Option<(Trail, bool)> {
    let (mut path, mut position, mut was_left) = (region.clone(), position, false);
    for step in task.route() {
        let visit = position.first().and_then(|it| it.visits.get(&step.name).copied()).unwrap_or(0);
        let under_way = position.first().filter(|it| std::ptr::eq(it.task, step));
        was_left |= under_way.is_none() && visit > 0;
        path = keys.follow(
            path,
            Step::Task { name: &step.name, visit: if is_first && under_way.is_none() { 0 } else { visit } },
        );
        match under_way {
            _ if std::ptr::eq(step, task.task) => {}
            Some(it) => {
                path = keys.follow(path, Step::Keyed(it.key_seed));
                path = keys.follow(path, Step::Try { attempt: None, cleanups: it.cleanups, scope: None });
            }
            None if step.key.is_some() || keys.origin.cleanups.get(path.path.key()).is_some() => return None,
            None => {}
        }
        position = if under_way.is_some() { &position[1..] } else { &[] };
    }
    Some((path, !was_left))
}

impl<'m> Migration<'m, '_> {
    /// The old path of the task at which a position ends.
    pub(super) fn path_of(&self, region: &Trail, position: &[Position<'m>]) -> Trail {
        let (keys, mut route) = (self.old_keys(), Vec::from_iter(position.iter().map(|it| it.task)));
        let path = route.pop().and_then(|task| {
            path_to(keys, region, &Located { wrappers: route, task, counted: Vec::new() }, position, false)
        });
        path.map_or_else(|| region.clone(), |path| path.0)
    }

    /// For the tasks of a region, or only those in `branch`.
    pub(super) fn keep_keys(
        &mut self,
        (olds, news): (&[Located<'m>], &[Located<'m>]),
        branch: Option<&Task>,
        (old_position, new_position): (&[Position<'m>], &[Position<'m>]),
        places: Places<'_>,
    ) {
        let region = self.turn.keys().trail(places.new);
        let has_keys = |old: &&Located<'_>| wrapped(old.task).is_none() && old.task.kind.derives_ids();
        for old in olds.iter().filter(has_keys).filter(|old| branch.is_none_or(|it| std::ptr::eq(it, old.outermost())))
        {
            let Some(found) = self.versions.find(old, olds, news).ok().filter(|found| !found.is_jump) else { continue };
            // The counts of visits have been carried over, so the task's route tells its runs apart as before.
            let is_standing = old_position.last().is_some_and(|it| std::ptr::eq(it.task, old.task));
            if !is_standing && !old.counted.is_empty() && old.counted.len() == found.target.counted.len() {
                continue;
            }
            let Some((old_path, is_first)) = path_to(self.old_keys(), places.old, old, old_position, false) else {
                continue;
            };
            let Some((new_path, _)) = path_to(self.turn.keys(), &region, found.target, new_position, is_first) else {
                continue;
            };
            if old_path.path != new_path.path && wrapped(found.target.task).is_none() {
                self.turn.aliases.paths.insert(new_path.own, old_path.path);
            }
        }
    }
}
