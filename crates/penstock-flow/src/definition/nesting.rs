//! Which limits are held while others are awaited, and whether that could deadlock.
//!
//! A *holder* is a limit, or a flow by its `namespace/name@version`. A name alone stands for its latest version. A flow stands between a task that awaits it as a child
//! and the limits that it names.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use crate::definition::model::{Flow, Kind, Task, Template};

/// Pairs of holders: the outer, and one that is awaited inside it.
pub type Nestings = BTreeSet<(String, String)>;

pub struct Deadlock {
    pub limit: String,
    /// The holders on the way from it back to itself.
    through: Vec<String>,
}

impl std::fmt::Display for Deadlock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let chain = [&self.limit].into_iter().chain(&self.through).chain([&self.limit]);
        let chain = Vec::from_iter(chain.map(|holder| format!("`{holder}`"))).join(", which waits for ");
        write!(f, "nested limits could deadlock: {}", chain.replacen(", which waits", " waits", 1))
    }
}

fn is_limit(holder: &str) -> bool {
    !holder.contains('/')
}

/// A child whose name is computed is not known.
fn child_of(task: &Task) -> Option<String> {
    let Kind::Child(call) = &task.kind else { return None };
    match (&call.namespace, &call.name) {
        (Template::Literal(namespace), Template::Literal(name)) if call.is_awaited => {
            let name = format!("{}/{}", namespace.as_str()?, name.as_str()?);
            let version = if let Template::Literal(version) = &call.version { version.as_str() } else { None };
            let pinned = version.filter(|version| semver::Version::parse(version).is_ok());
            Some(pinned.map(|version| latest(&name, version).1).unwrap_or(name))
        }
        _ => None,
    }
}

/// Says which version a flow's name alone means.
pub fn latest(name: &str, version: &str) -> (String, String) {
    (name.to_owned(), format!("{name}@{version}"))
}

impl Flow {
    pub fn nestings(&self) -> Nestings {
        let (own, mut nestings) = (format!("{}/{}@{}", self.namespace, self.name, self.version), Nestings::new());
        if self.limits.is_empty() && !self.awaits_children {
            return nestings;
        }
        nestings.extend(self.limit.iter().map(|limit| (own.clone(), limit.name.to_string())));
        let top = self.limit.as_ref().map_or(&*own, |limit| &limit.name);
        let mut left = Vec::from_iter(self.tasks.by_name.values().map(|task| (task, top, false)));
        let mut seen = HashSet::new();
        while let Some((task, outer, is_in_extension)) = left.pop() {
            if !seen.insert((std::ptr::from_ref(task), outer, is_in_extension)) {
                continue;
            }
            let holder = task.limit.as_ref().map_or(outer, |limit| &limit.name);
            nestings.extend(task.limit.iter().map(|limit| (outer.to_owned(), limit.name.to_string())));
            nestings.extend(child_of(task).map(|child| (holder.to_owned(), child)));
            let function =
                if let Kind::Call { function, .. } = &task.kind { self.functions.get(function) } else { None };
            let inner = task.kind.lists().into_iter().flat_map(|list| list.by_name.values()).chain(function);
            left.extend(inner.map(|task| (task, holder, is_in_extension)));
            let undo = task.undo.as_ref().and_then(|undo| self.undos.get(undo));
            left.extend(undo.map(|undo| (undo, outer, is_in_extension)));
            let extensions =
                self.extensions.iter().filter(|it| !is_in_extension && it.keywords.contains(&task.keyword));
            let added = extensions.flat_map(|it| [&it.before, &it.after]).flat_map(|list| list.by_name.values());
            left.extend(added.map(|task| (task, holder, true)));
        }
        nestings
    }
}

/// A limit that is awaited, however indirectly, while it is held.
pub fn deadlock(nestings: &Nestings) -> Option<Deadlock> {
    let mut inside = HashMap::<&str, Vec<&str>>::new();
    nestings.iter().for_each(|(outer, inner)| inside.entry(outer).or_default().push(inner));
    let limits = BTreeSet::from_iter(inside.keys().copied().filter(|holder| is_limit(holder)));
    limits.into_iter().find_map(|limit| {
        let (mut reached_from, mut left) = (HashMap::new(), VecDeque::from([limit]));
        while let Some(outer) = left.pop_front().filter(|_| !reached_from.contains_key(limit)) {
            let inner = inside.get(outer).into_iter().flatten().copied();
            let new = Vec::from_iter(inner.filter(|inner| !reached_from.contains_key(inner)));
            reached_from.extend(new.iter().map(|inner| (*inner, outer)));
            left.extend(new);
        }
        let back = std::iter::successors(Some(*reached_from.get(limit)?), |at| reached_from.get(at).copied());
        let mut through = Vec::from_iter(back.take_while(|at| *at != limit).map(str::to_owned));
        through.retain(|holder| is_limit(holder) || holder.contains('@'));
        through.reverse();
        Some(Deadlock { limit: limit.to_owned(), through })
    })
}
