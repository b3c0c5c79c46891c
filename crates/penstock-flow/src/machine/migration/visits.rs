//! Carries over how often each task of a list that jumps back has been left. A visit that has had its keys must not come
//! again.

use super::Migration;
use super::matching::Located;
use super::regions::{Level, Move, Visits};
use crate::definition::model::{Task, Tasks};

/// The task at this depth on the route of `task`, if the two routes are the same until there.
fn beside<'f>(task: &Located<'f>, other: &Located<'f>, depth: usize) -> Option<&'f Task> {
    let is_shared = task.route().zip(other.route()).take(depth).all(|(a, b)| std::ptr::eq(a, b));
    task.route().nth(depth).filter(|_| is_shared)
}

fn is_before(list: &Tasks, task: &Task, other: &Task) -> bool {
    list.by_name.get_index_of(&task.name) < list.by_name.get_index_of(&other.name)
}

impl<'m> Migration<'m, '_> {
    /// For the new list in which `current` is the next task on the way. `kept` is the depth of the old list that it was.
    pub(super) fn visits(&self, it: &Move<'_, 'm>, kept: Option<usize>, list: &Tasks, current: &Task) -> Visits {
        let (depth, old_counted, counted) = (it.new_position.len(), &it.standing.counted, &it.found.target.counted);
        // A list that jumps back stays that list when wrappers are put around it or taken away.
        let pairs = || old_counted.iter().copied().zip(counted.iter().copied());
        let paired = pairs().find(|pair| pair.1 == depth).map(|pair| pair.0);
        let old_depth = paired.or(kept.filter(|kept| pairs().all(|pair| pair.0 != *kept)));
        let old = old_depth.and_then(|at| Some((at, it.levels.get(at)?)));
        let mut visits = old.map(|old| old.1.visits.clone()).unwrap_or_default();
        let old_list = old.and_then(|old| old.1.list).filter(|list| list.jumps_back);
        if let Some(((old_depth, Level { task: under_way, visits: old_visits, .. }), old_list)) = old.zip(old_list) {
            for task in it.olds {
                let found = self.versions.find(task, it.olds, it.news).ok().filter(|found| !found.is_jump);
                let to = found.and_then(|found| beside(found.target, it.found.target, depth));
                let Some((from, to)) = beside(task, it.standing, old_depth).zip(to) else { continue };
                let count = old_visits.get(&from.name).copied().unwrap_or(0);
                let count = match (std::ptr::eq(from, *under_way), std::ptr::eq(to, current)) {
                    (false, true) if is_before(old_list, from, under_way) => count.saturating_sub(1),
                    (true, false) if is_before(list, to, current) => count.saturating_add(1),
                    _ => count,
                };
                if count > visits.get(&to.name).copied().unwrap_or(0) {
                    visits.insert(to.name.clone(), count);
                }
            }
        }
        let earlier = list.by_name.keys().take_while(|name| **name != current.name);
        for name in earlier.filter(|_| list.jumps_back && old_list.is_none()) {
            visits.entry(name.clone()).or_insert(1);
        }
        visits
    }
}
