//! The keys that tasks have in place of their own: those from before a migration renamed or moved them, and new ones
//! because an operator has changed their arguments.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Turn;
use super::keys::{KeyPath, Keys};
use super::place::{Place, Step};
use crate::definition::model::Name;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Aliases {
    /// For one run of a task, by the key that it would have.
    pub paths: BTreeMap<Uuid, KeyPath>,
    /// For all runs of a task, in every pass of a loop around it: the tasks that once led to it within its region.
    pub routes: BTreeMap<Site, Vec<Leg>>,
    /// For each extension, the number that its keys have. Empty if each has its own.
    pub extensions: Vec<usize>,
}

impl Aliases {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.routes.is_empty() && self.extensions.is_empty()
    }

    pub fn extension(&self, number: usize) -> usize {
        self.extensions.get(number).copied().unwrap_or(number)
    }
}

/// Identifies a task or a list within a definition.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Site(String);

impl Site {
    pub fn task(self, name: &str) -> Self {
        Self(format!("{}/{name:?}", self.0))
    }

    pub fn handler(self) -> Self {
        Self(self.0 + "/catch")
    }

    pub fn functions() -> Self {
        Self("functions".to_owned())
    }

    pub fn extension(number: usize, is_after: bool) -> Self {
        Self(format!("{}{number}", if is_after { "after" } else { "before" }))
    }
}

/// A task on a route. Its fields give depths in the route that the definition has now.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Leg {
    pub name: Name,
    /// Of the task whose visits count as its own.
    pub visits: Option<usize>,
    /// Of the task whose `idempotencyKey` and clean-ups count as its own.
    pub inside: Option<usize>,
}

/// What a task that is under way adds to keys, besides its name.
#[derive(Clone, Copy, Default)]
struct Run {
    visit: u64,
    seed: Option<Uuid>,
    cleanups: u32,
}

/// A key's path, with what is needed to find the aliases further in.
#[derive(Clone)]
pub(super) struct Trail {
    pub path: KeyPath,
    /// What [`Aliases::paths`] knows the last task by.
    pub own: Uuid,
    site: Site,
    /// The path of the region, and the tasks under way in it. `None` within a task that has a path for an alias.
    region: Option<(KeyPath, Vec<Run>)>,
}

impl Keys<'_> {
    pub fn trail(self, place: &Place<'_>) -> Trail {
        let root = || Trail { path: self.root(), own: Uuid::nil(), site: Site::default(), region: None };
        self.follow(place.parent().map_or_else(root, |parent| self.trail(parent)), place.step())
    }

    pub fn follow(self, Trail { path, mut own, site, mut region }: Trail, step: Step<'_>) -> Trail {
        let (site, step) = match step {
            Step::Task { name, .. } => (site.task(name), step),
            Step::Handler { .. } => (site.handler(), step),
            Step::Call { .. } => (Site::functions(), step),
            Step::Extension { number, is_after } => (
                Site::extension(number, is_after),
                Step::Extension { number: self.aliases.extension(number), is_after },
            ),
            _ => (site, step),
        };
        let mut path = self.extended(path, step);
        match (step, region.as_mut().and_then(|region| region.1.last_mut())) {
            (Step::Task { visit, .. }, _) => {
                own = path.key();
                region.iter_mut().for_each(|region| region.1.push(Run { visit, ..Run::default() }));
                let alias = self.aliases.paths.get(&own);
                region = region.filter(|_| alias.is_none());
                let routed = || self.along(self.aliases.routes.get(&site)?, region.as_ref()?);
                path = alias.cloned().or_else(routed).unwrap_or(path);
            }
            (Step::Keyed(seed), Some(run)) => run.seed = seed.or(run.seed),
            (Step::Try { cleanups, .. }, Some(run)) => run.cleanups = cleanups,
            (Step::Keyed(_) | Step::Try { .. }, None) => {}
            _ => region = Some((path.clone(), Vec::new())),
        }
        Trail { path, own, site, region }
    }

    /// `None` if the route would not tell this run from another.
    fn along(self, route: &[Leg], (region, runs): &(KeyPath, Vec<Run>)) -> Option<KeyPath> {
        let is_told = |(depth, run): (usize, &Run)| {
            (run.visit == 0 || route.iter().any(|leg| leg.visits == Some(depth)))
                && ((run.seed, run.cleanups) == (None, 0) || route.iter().any(|leg| leg.inside == Some(depth)))
        };
        let run = |depth: Option<usize>| depth.and_then(|depth| runs.get(depth).copied()).unwrap_or_default();
        let steps = route.iter().flat_map(|leg| {
            let Run { seed, cleanups, .. } = run(leg.inside);
            let task = Step::Task { name: &leg.name, visit: run(leg.visits).visit };
            [task, Step::Keyed(seed), Step::Try { attempt: None, cleanups, scope: None }]
        });
        runs.iter().enumerate().all(is_told).then(|| steps.fold(region.clone(), |path, step| self.extended(path, step)))
    }
}

impl Turn<'_> {
    /// Gives the task at this place, and those inside it, keys that they have not had.
    pub(super) fn renew_key(&mut self, place: &Place<'_>) {
        let Trail { own, path, .. } = self.keys().trail(place);
        self.aliases.paths.insert(own, path.renewed());
    }
}
