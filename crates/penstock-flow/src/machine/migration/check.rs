//! Tells from two versions alone where an instance of the old one could not move to the new.

use std::collections::HashSet;

use super::matching::{Conflict, Located, Versions, fits, function_region, region};
use super::order::{MovedStart, Point, Progress, Surroundings};
use crate::definition::model::{Kind, Task, Tasks};

/// A task at which an instance can wait.
pub struct Standing {
    /// Its names.
    pub task: String,
    pub conflict: Option<Conflict>,
}

struct Check<'f> {
    versions: Versions<'f>,
    found: Vec<Standing>,
    /// The functions that have been compared, by their names in both versions.
    compared: HashSet<(&'f str, &'f str)>,
    surroundings: Surroundings<'f>,
}

/// Other tasks end at once, so an instance stands at one only if it faulted or was stopped there.
fn can_wait(task: &Task) -> bool {
    match &task.kind {
        Kind::Try(guarded) => guarded.retry.is_some() || guarded.handler.as_ref().is_some_and(has_wait),
        Kind::Wait(_) | Kind::Listen(_) | Kind::Child(_) | Kind::Action { .. } | Kind::Call { .. } => true,
        Kind::For(_) | Kind::Fork { .. } | Kind::Zone { .. } => task.kind.lists().into_iter().any(has_wait),
        _ => task.limit.is_some(),
    }
}

fn has_wait(tasks: &Tasks) -> bool {
    region(tasks).iter().any(|it| can_wait(it.task))
}

impl<'f> Check<'f> {
    fn lists(&mut self, old: &'f Tasks, new: &'f Tasks) {
        self.regions(region(old), region(new), false);
    }

    fn regions(&mut self, olds: Vec<Located<'f>>, news: Vec<Located<'f>>, is_fork: bool) {
        let versions = self.versions;
        for old in olds.iter().filter(|old| can_wait(old.task)) {
            let at = self.found.len();
            self.found.push(Standing { task: old.task.names(), conflict: None });
            let only_waits = matches!(old.task.kind, Kind::Wait(_) | Kind::Listen(_));
            self.found[at].conflict = match versions.find(old, &olds, &news) {
                Err(conflict) => Some(conflict),
                Ok(found) if fits(old.task, found.target.task) && !found.is_jump => {
                    let from = Point { region: &olds, at: old, progress: Progress::Begun, is_fork };
                    let (to, mark) = (Point { region: &news, at: found.target, ..from }, self.surroundings.mark());
                    let reordered = versions.reordered(from, to, &mut self.surroundings);
                    let inside = self.inside(old.task, found.target.task);
                    self.surroundings.return_to(mark);
                    let moved = versions.moved_start((old.task, found.target.task), &olds, &news);
                    inside.or(reordered).or((moved == Some(MovedStart::Later)).then(|| versions.lost_start(old.task)))
                }
                Ok(found) if only_waits && found.is_jump => None,
                Ok(found) => Some(versions.cannot_restart(old.task, found)),
            };
        }
    }

    fn inside(&mut self, old: &'f Task, new: &'f Task) -> Option<Conflict> {
        match (&old.kind, &new.kind) {
            (Kind::For(old), Kind::For(new)) => self.lists(&old.tasks, &new.tasks),
            (Kind::Listen(old), Kind::Listen(new)) => self.lists(&old.each.tasks, &new.each.tasks),
            (Kind::Fork { branches: old, .. }, Kind::Fork { branches: new, .. }) => {
                self.regions(region(old), region(new), true)
            }
            (Kind::Try(guarded), Kind::Try(other)) => match (&guarded.handler, &other.handler) {
                (Some(old), Some(new)) => self.lists(old, new),
                (Some(handler), None) if has_wait(handler) => return Some(self.versions.missing_handler(old)),
                _ => {}
            },
            (Kind::Call { function: old, .. }, Kind::Call { function: new, .. })
                if self.compared.insert((old, new)) =>
            {
                let functions = self.versions.old.functions.get(old).zip(self.versions.new.functions.get(new));
                functions
                    .into_iter()
                    .for_each(|(old, new)| self.regions(function_region(old), function_region(new), false));
            }
            (Kind::Action { .. }, _) => return self.versions.changed_key(old, new),
            _ => {}
        }
        None
    }
}

impl Versions<'_> {
    /// Each task of the old version at which an instance can wait, with what would keep one from moving there.
    pub fn standings(self) -> Vec<Standing> {
        let mut check = Check {
            versions: self,
            found: Vec::new(),
            compared: HashSet::new(),
            surroundings: Surroundings::default(),
        };
        check.lists(&self.old.tasks, &self.new.tasks);
        for (number, old) in self.old.extensions.iter().enumerate() {
            match self.extension(number).map(|number| &self.new.extensions[number]) {
                Some(new) => [(&old.before, &new.before), (&old.after, &new.after)]
                    .into_iter()
                    .for_each(|it| check.lists(it.0, it.1)),
                None if has_wait(&old.before) || has_wait(&old.after) => {
                    check
                        .found
                        .push(Standing { task: old.name.to_string(), conflict: Some(self.missing_extension(number)) });
                }
                None => {}
            }
        }
        check.found
    }
}
