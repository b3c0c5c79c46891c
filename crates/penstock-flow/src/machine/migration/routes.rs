//! Gives each task that a migration renames, wraps or unwraps the keys that it had, wherever it is in the flow.
//!
//! A retry may run again what has ended long before, such as the passes of a loop, and those must repeat their keys.

use std::collections::{BTreeMap, HashSet};

use super::matching::{Located, Versions, fits, function_region, region, wrapped};
use crate::definition::model::{Kind, Task, Tasks};
use crate::machine::aliases::{Aliases, Leg, Site};

struct Routes<'f> {
    versions: Versions<'f>,
    old: &'f Aliases,
    new: Aliases,
    /// The functions of the new version that have their routes.
    functions: HashSet<&'f str>,
}

fn site_of(region: &Site, task: &Located<'_>) -> Site {
    task.route().fold(region.clone(), |site, task| site.task(&task.name))
}

/// Whether it adds more than its name to the keys inside it.
fn adds_to_keys(task: &Task) -> bool {
    task.key.is_some() || matches!(&task.kind, Kind::Try(guarded) if guarded.catches_cancel)
}

/// The route of a task that has no alias: that of the wrapper around it, and then its own name.
fn own_route(routes: &BTreeMap<Site, Vec<Leg>>, region: &Site, task: &Located<'_>) -> Vec<Leg> {
    let (mut site, mut route) = (region.clone(), Vec::new());
    for (depth, step) in task.route().enumerate() {
        let (visits, inside) = (task.counted.contains(&depth).then_some(depth), adds_to_keys(step).then_some(depth));
        route.push(Leg { name: step.name.clone(), visits, inside });
        site = site.task(&step.name);
        if let Some(alias) = routes.get(&site).filter(|_| depth < task.wrappers.len()) {
            route.clone_from(alias);
        }
    }
    route
}

impl<'f> Routes<'f> {
    fn lists(&mut self, old: &'f Tasks, new: &'f Tasks, sites: (&Site, &Site)) {
        self.region(&region(old), &region(new), sites);
    }

    fn region(&mut self, olds: &[Located<'f>], news: &[Located<'f>], (old_site, new_site): (&Site, &Site)) {
        // A `listen` is known by its key when a retry gives it back its events.
        let has_keys = |it: &&Located<'_>| it.task.kind.derives_ids() || matches!(it.task.kind, Kind::Listen(_));
        let found = Vec::from_iter(olds.iter().filter(has_keys).map(|old| {
            let found = self.versions.find(old, olds, news).ok();
            let new = found.filter(|it| !it.is_jump && fits(old.task, it.target.task)).map(|it| it.target.task);
            let alias = self.old.routes.get(&site_of(old_site, old)).cloned();
            (old, new, alias.unwrap_or_else(|| own_route(&self.old.routes, old_site, old)))
        }));
        let successor = |task: &Task| found.iter().find(|it| std::ptr::eq(it.0.task, task)).and_then(|it| it.1);
        for new in news.iter().filter(has_keys) {
            let is_source = |target: Option<&Task>| target.is_some_and(|target| std::ptr::eq(target, new.task));
            let (source, own) = (found.iter().find(|it| is_source(it.1)), own_route(&self.new.routes, new_site, new));
            let is_taken = |route: &[Leg]| {
                let has_its_names = |other: &[Leg]| other.iter().map(|it| &it.name).eq(route.iter().map(|it| &it.name));
                found.iter().any(|it| it.1.is_some() && !is_source(it.1) && has_its_names(&it.2))
            };
            let route = source.and_then(|(old, _, route)| moved(route, old, new, successor)).unwrap_or_else(|| {
                // A task that takes over a name is another action.
                let mut route = own.clone();
                while let (true, Some(last)) = (is_taken(&route), route.last_mut()) {
                    last.name = format!("{}@{}", last.name, self.versions.new.version).into();
                }
                route
            });
            if route != own {
                self.new.routes.insert(site_of(new_site, new), route);
            }
            if let Some((old, ..)) = source {
                self.inside(old.task, new.task, (&site_of(old_site, old), &site_of(new_site, new)));
            }
        }
    }

    fn inside(&mut self, old: &'f Task, new: &'f Task, sites: (&Site, &Site)) {
        match (&old.kind, &new.kind) {
            (Kind::Try(old), Kind::Try(new)) => {
                if let Some((old, new)) = old.handler.as_ref().zip(new.handler.as_ref()) {
                    self.lists(old, new, (&sites.0.clone().handler(), &sites.1.clone().handler()));
                }
            }
            (Kind::Call { function: old, .. }, Kind::Call { function: new, .. }) if self.functions.insert(new) => {
                let Versions { old: old_flow, new: new_flow, .. } = self.versions;
                if let Some((old, new)) = old_flow.functions.get(old).zip(new_flow.functions.get(new)) {
                    self.region(&function_region(old), &function_region(new), (&Site::functions(), &Site::functions()));
                }
            }
            _ if wrapped(old).is_some() => {}
            (old, new) => old.lists().into_iter().zip(new.lists()).for_each(|(old, new)| self.lists(old, new, sites)),
        }
    }

    fn extensions(&mut self) {
        let (versions, count) = (self.versions, self.versions.old.extensions.len());
        let mut unused = (0..count).map(|number| self.old.extension(number) + 1).max().unwrap_or(0)..;
        for (number, new) in versions.new.extensions.iter().enumerate() {
            let found = (0..count).find(|old| versions.extension(*old) == Some(number));
            self.new.extensions.extend(found.map(|old| self.old.extension(old)).or_else(|| unused.next()));
            let Some((old_number, old)) = found.map(|old| (old, &versions.old.extensions[old])) else { continue };
            for (old, new, is_after) in [(&old.before, &new.before, false), (&old.after, &new.after, true)] {
                self.lists(old, new, (&Site::extension(old_number, is_after), &Site::extension(number, is_after)));
            }
        }
        if self.new.extensions.iter().copied().eq(0..self.new.extensions.len()) {
            self.new.extensions.clear();
        }
    }
}

/// An old task's route, with the depths of the new task's. `None` if a wrapper that adds to its keys is not around it.
fn moved<'f>(
    route: &[Leg],
    old: &Located<'f>,
    new: &Located<'f>,
    successor: impl Fn(&Task) -> Option<&'f Task>,
) -> Option<Vec<Leg>> {
    let counted = |depth| new.counted.get(old.counted.iter().position(|it| *it == depth)?).copied();
    let kept = |depth| {
        let wrapper = successor(old.route().nth(depth)?)?;
        new.route().position(|task| std::ptr::eq(task, wrapper))
    };
    let leg = |leg: &Leg| {
        let inside = match leg.inside {
            Some(depth) => Some(kept(depth)?),
            None => None,
        };
        Some(Leg { name: leg.name.clone(), visits: leg.visits.and_then(counted), inside })
    };
    route.iter().map(leg).collect()
}

/// The aliases that hold for all runs of the new version's tasks.
pub(super) fn aliases(versions: Versions<'_>, old: &Aliases) -> Aliases {
    let mut routes = Routes { versions, old, new: Aliases::default(), functions: HashSet::new() };
    routes.lists(&versions.old.tasks, &versions.new.tasks, (&Site::default(), &Site::default()));
    routes.extensions();
    routes.new
}
