//! Which task of a new version stands for a task of the old one.
//!
//! Tasks are matched by name within a *region*: a list, together with the lists of the `do` and `try` tasks in it. Those
//! two are *wrappers*, which an edit can add or take away around a running task. A loop, a fork, a handler or a function
//! has state that no task outside it has, so each of their lists is a region of its own.

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::alignment::shared;
use crate::definition::model::{Flow, Kind, Task, Tasks};
use crate::definition::names::every_task;
use crate::suggest::{closest, did_you_mean};

/// Why an instance cannot move from where it stands.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conflict {
    /// The names of the task in the old version, as in `pay/charge`.
    pub task: String,
    /// What keeps it from moving.
    pub problem: String,
    /// What would let it move.
    pub remedy: String,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.problem, self.remedy)
    }
}

impl Conflict {
    pub fn new(task: String, problem: String, remedy: String) -> Self {
        Self { task, problem, remedy }
    }

    /// `problem` follows the task's name.
    pub(super) fn at(task: &Task, problem: impl fmt::Display, remedy: impl Into<String>) -> Self {
        Self::new(task.names(), format!("`{}` {problem}", task.names()), remedy.into())
    }
}

/// Before a name in a map, it says that the task is left for that one, and is not renamed.
const GOTO: &str = "goto:";

fn target_name(to: &str) -> &str {
    to.strip_prefix(GOTO).unwrap_or(to)
}

/// The entries of a map that rename a task.
pub(in crate::machine) fn renamings(map: &[(String, String)]) -> Vec<(String, String)> {
    map.iter().filter(|(_, to)| !to.starts_with(GOTO)).cloned().collect()
}

pub(super) const LATER: &str = "or migrate the instance once it has moved on";

/// A task of a region, with the wrappers around it, the outermost first.
pub(super) struct Located<'f> {
    pub wrappers: Vec<&'f Task>,
    pub task: &'f Task,
    /// The depths on its route at which visits are counted, since the list jumps back.
    pub counted: Vec<usize>,
}

impl<'f> Located<'f> {
    pub fn route(&self) -> impl Iterator<Item = &'f Task> + use<'_, 'f> {
        self.wrappers.iter().copied().chain([self.task])
    }

    pub fn outermost(&self) -> &'f Task {
        self.wrappers.first().copied().unwrap_or(self.task)
    }

    fn with_all_inside(self) -> Vec<Self> {
        let inside = wrapped(self.task).map(|tasks| listed(tasks, &Vec::from_iter(self.route()), &self.counted));
        [self].into_iter().chain(inside.unwrap_or_default()).collect()
    }
}

/// The list of a wrapper.
pub(super) fn wrapped(task: &Task) -> Option<&Tasks> {
    match &task.kind {
        Kind::Do(tasks) => Some(tasks),
        Kind::Try(guarded) => Some(&guarded.tasks),
        _ => None,
    }
}

fn listed<'f>(tasks: &'f Tasks, wrappers: &[&'f Task], counted: &[usize]) -> Vec<Located<'f>> {
    let counted = Vec::from_iter(counted.iter().copied().chain(tasks.jumps_back.then_some(wrappers.len())));
    let located = |task| Located { wrappers: wrappers.to_vec(), task, counted: counted.clone() };
    tasks.by_name.values().flat_map(|task| located(task).with_all_inside()).collect()
}

/// Each task comes before those inside it.
pub(super) fn region(tasks: &Tasks) -> Vec<Located<'_>> {
    listed(tasks, &[], &[])
}

pub(super) fn function_region(task: &Task) -> Vec<Located<'_>> {
    Located { wrappers: Vec::new(), task, counted: Vec::new() }.with_all_inside()
}

/// Whether the state of a task that has begun means anything to the other.
pub(super) fn fits(old: &Task, new: &Task) -> bool {
    match (&old.kind, &new.kind) {
        (Kind::For(old), Kind::For(new)) => old.concurrency.is_some() == new.concurrency.is_some(),
        (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
    }
}

/// Tells among tasks of one name which is the likeliest. An earlier field outweighs the later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    fits: bool,
    is_in_place: bool,
    is_unedited: bool,
    kept_wrappers: usize,
    changed_wrappers: Reverse<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Match<'r, 'f> {
    pub target: &'r Located<'f>,
    /// The map says that the instance leaves the task, and goes on from this one.
    pub is_jump: bool,
}

/// Two versions of a flow, and the names that have changed between them.
#[derive(Clone, Copy)]
pub struct Versions<'f> {
    pub old: &'f Flow,
    pub new: &'f Flow,
    /// Each is a task's name in the old version and in the new, or else the names that lead to it.
    pub map: &'f [(String, String)],
}

/// If none of the flows has the task: the end of a sentence that says so, with a likely name if there is one.
pub fn unknown_task<'f>(name: &str, flows: impl Iterator<Item = &'f Flow>) -> Option<String> {
    let tasks = Vec::from_iter(flows.flat_map(every_task));
    let help = || did_you_mean(name, tasks.iter().map(|task| &*task.name)).map(|help| format!("; {help}"));
    (!tasks.iter().any(|task| task.is_named(name))).then(|| help().unwrap_or_default())
}

/// Each task that the map renames must be in one of the old versions.
pub fn check_map(map: &[(String, String)], old: &[&Flow], new: &Flow) -> Result<(), String> {
    if new.is_code && !map.is_empty() {
        return Err("a flow as code takes no map, since its calls are known by their names".to_owned());
    }
    for (from, to) in map {
        if let Some(help) = unknown_task(from, old.iter().copied()) {
            let versions = Vec::from_iter(old.iter().map(|flow| flow.version.as_str())).join(" or ");
            return Err(format!("the map names `{from}`, which is no task of version {versions}{help}"));
        } else if let Some(help) = unknown_task(target_name(to), [new].into_iter()) {
            return Err(format!("the map names `{to}`, which is no task of version {}{help}", new.version));
        }
    }
    Ok(())
}

impl<'f> Versions<'f> {
    /// The entry that names more of the way to a task wins.
    fn entry(&self, old: &Task) -> Option<&'f (String, String)> {
        self.map.iter().filter(|(from, _)| old.is_named(from)).max_by_key(|(from, _)| from.len())
    }

    fn renamed(&self, old: &Task) -> Option<&'f str> {
        self.entry(old).map(|(_, to)| target_name(to))
    }

    fn is_sent_on(&self, old: &Task) -> bool {
        self.entry(old).is_some_and(|(_, to)| to.starts_with(GOTO))
    }

    /// Whether `new` has the name that `old` has in the new version.
    pub(super) fn is_same_name(&self, old: &Task, new: &Task) -> bool {
        !self.is_sent_on(old) && self.renamed(old).map_or(old.name == new.name, |name| new.is_named(name))
    }

    /// Whether `other` could be the task `new` too. An entry of the map that is for `old` alone leaves no doubt.
    pub(super) fn is_rival(&self, old: &Task, other: &Task, new: &Task) -> bool {
        !std::ptr::eq(old, other)
            && self.is_same_name(other, new)
            && (!self.is_mapped(old) || self.entry(other) == self.entry(old))
    }

    fn score(&self, old: &Located<'_>, new: &Located<'_>) -> Likeness {
        let is_same = |at: usize, other: usize| self.is_same_name(old.wrappers[at], new.wrappers[other]);
        let (kept, changed_wrappers) = shared(old.wrappers.len(), new.wrappers.len(), is_same);
        Likeness {
            fits: fits(old.task, new.task),
            is_in_place: changed_wrappers == 0,
            is_unedited: changed_wrappers > 0 && old.task.definition == new.task.definition,
            kept_wrappers: kept,
            changed_wrappers: Reverse(changed_wrappers),
        }
    }

    pub(super) fn find<'r>(
        &self,
        old: &Located<'f>,
        olds: &[Located<'f>],
        news: &'r [Located<'f>],
    ) -> Result<Match<'r, 'f>, Conflict> {
        let (renamed, version) = (self.renamed(old.task), &self.new.version);
        let is_namesake =
            |new: &&Located<'f>| renamed.map_or(old.task.name == new.task.name, |name| new.task.is_named(name));
        // Of two tasks that shared a name, the one that was removed must not be taken for the other.
        let is_taken = |(score, new): &(Likeness, &Located<'f>)| {
            olds.iter().filter(|other| self.is_rival(old.task, other.task, new.task)).any(|rival| {
                let claim = self.score(rival, new);
                let mut choices = news.iter().filter(|it| self.is_same_name(rival.task, it.task));
                claim > *score && choices.all(|it| self.score(rival, it) <= claim)
            })
        };
        let mut namesakes = Vec::from_iter(news.iter().filter(is_namesake).map(|new| (self.score(old, new), new)));
        namesakes.sort_by(|one, other| other.0.cmp(&one.0));
        let free = |equals: &[_]| Vec::from_iter(equals.iter().filter(|it| !is_taken(it)).map(|it| it.1));
        let mut by_likeness = namesakes.chunk_by(|one, other| one.0 == other.0).map(free);
        let found = by_likeness.find(|free| !free.is_empty()).unwrap_or_default();
        let target = match found[..] {
            [target] => target,
            [] => return Err(self.missing(old.task, olds, news)),
            [first, ..] => {
                let all = Vec::from_iter(found.iter().map(|new| format!("`{}`", new.task.names()))).join(" or ");
                let remedy = format!("say which, as in `--map {}={}`", old.task.names(), first.task.names());
                return Err(Conflict::at(old.task, format_args!("could be {all} in {version}"), remedy));
            }
        };
        let is_jump = self.is_sent_on(old.task);
        let is_another = renamed.is_some()
            && !is_jump
            && olds.iter().any(|other| {
                !std::ptr::eq(other.task, old.task)
                    && other.task.name == target.task.name
                    && self.renamed(other.task).is_none()
                    && fits(other.task, target.task)
                    && other.wrappers.len() == target.wrappers.len()
            });
        if is_another {
            let (from, to) = (old.task.names(), target.task.names());
            let problem = format_args!("is mapped to `{to}`, which is another task of {} too", self.old.version);
            return Err(Conflict::at(
                old.task,
                problem,
                format!("correct the map; to leave it and go on there, write `--map {from}={GOTO}{to}`"),
            ));
        }
        // A wrapper may have taken over the name of the one task that it was put around.
        let mut inside = news
            .iter()
            .filter(|it| it.wrappers.iter().any(|it| std::ptr::eq(*it, target.task)) && wrapped(it.task).is_none());
        let only = inside.next().filter(|only| inside.next().is_none() && fits(old.task, only.task));
        Ok(Match { target: only.filter(|_| !is_jump).unwrap_or(target), is_jump })
    }

    /// For a task that has not begun. A wrapper that only leads to its first task stands for that task if it is gone, has
    /// changed its place, has lost that task to the list before it, or has taken in one that has been passed.
    pub(super) fn next_to_begin<'r>(
        &self,
        old: &'r Located<'f>,
        olds: &'r [Located<'f>],
        news: &[Located<'f>],
    ) -> &'r Located<'f> {
        let is_replaced = self.is_mapped(old.task)
            && !self.find(old, olds, news).is_ok_and(|found| !found.is_jump && wrapped(found.target.task).is_some());
        let only_leads = old.task.condition.is_none() && old.task.input.transform.is_none() && !is_replaced;
        let first = wrapped(old.task).filter(|_| only_leads).and_then(|it| it.by_name.values().next());
        let Some(first) = first.and_then(|first| olds.iter().find(|it| std::ptr::eq(it.task, first))) else {
            return old;
        };
        let inner = self.next_to_begin(first, olds, news);
        let Ok(found_inner) = self.find(inner, olds, news) else { return old };
        let index = |found: Match<'_, '_>| news.iter().position(|it| std::ptr::eq(it.task, found.target.task));
        let passed = olds.iter().take_while(|it| !std::ptr::eq(it.task, old.task));
        let mut passed = passed.filter(|it| wrapped(it.task).is_none()).filter_map(|it| self.find(it, olds, news).ok());
        let stays = self.find(old, olds, news).is_ok_and(|found| {
            self.score(old, found.target).is_in_place
                && index(found) <= index(found_inner)
                && !passed.any(|it| it.target.wrappers.iter().any(|it| std::ptr::eq(*it, found.target.task)))
        });
        if stays { old } else { inner }
    }

    fn missing(&self, old: &Task, olds: &[Located<'_>], news: &[Located<'_>]) -> Conflict {
        let version = &self.new.version;
        let is_added =
            |new: &&Task| olds.iter().all(|old| old.task.name != new.name && !self.is_same_name(old.task, new));
        let is_here = |task: &Task| news.iter().any(|new| std::ptr::eq(new.task, task));
        let stays_apart =
            |task: &Task| every_task(self.old).iter().any(|it| !std::ptr::eq(*it, old) && it.names() == task.names());
        if every_task(self.new).iter().any(|task| self.is_same_name(old, task) && !is_here(task) && !stays_apart(task))
        {
            let problem = format_args!("is in another loop, fork, handler, zone or function in {version}");
            return Conflict::at(old, problem, format!("leave it where it was, {LATER}"));
        }
        let added = Vec::from_iter(news.iter().map(|new| new.task).filter(is_added).filter(|new| fits(old, new)));
        let likely = closest(&old.name, added.iter().map(|task| &*task.name)).or(added.first().map(|task| &*task.name));
        let is_named_with_others = self.is_mapped(old) && !old.pointer.is_empty();
        let remedy = format!(
            "name the task that takes its place, as in `--map {}={}`, {LATER}",
            if is_named_with_others { &*old.pointer } else { &*old.name },
            likely.unwrap_or("NEW")
        );
        Conflict::at(old, format_args!("is not in {version}"), remedy)
    }

    /// For a task that has begun, and whose match would have to begin afresh.
    pub(super) fn cannot_restart(&self, old: &Task, found: Match<'_, '_>) -> Conflict {
        let (new, version) = (found.target.task, &self.new.version);
        if found.is_jump {
            let problem = format_args!("is under way, and cannot be left for `{}`", new.names());
            return Conflict::at(old, problem, format!("skip it first, {LATER}"));
        } else if let (Kind::For(_), Kind::For(_)) = (&old.kind, &new.kind) {
            let problem =
                format_args!("gains or loses its `concurrency` in {version}, which changes what each pass is given");
            return Conflict::at(old, problem, format!("leave that as it was, {LATER}"));
        }
        let (was, is) = (old.kind.label(), new.kind.label());
        let remedy = format!(
            "keep its type or correct the map; if it only waits, `--map {}={GOTO}{}` gives that wait up",
            old.name, new.name
        );
        Conflict::at(
            old,
            format_args!("is under way as a task of type `{was}`, and `{}` in {version} has the type `{is}`", new.name),
            remedy,
        )
    }

    pub(super) fn is_mapped(&self, old: &Task) -> bool {
        self.renamed(old).is_some()
    }

    /// The number in the new version of an extension of the old.
    pub(super) fn extension(&self, number: usize) -> Option<usize> {
        let name = &self.old.extensions.get(number)?.name;
        self.new.extensions.iter().position(|extension| extension.name == *name)
    }

    pub(super) fn missing_extension(&self, number: usize) -> Conflict {
        let name = self.old.extensions.get(number).map(|it| it.name.to_string()).unwrap_or_default();
        let problem = format!("the extension `{name}` is under way, and is not in {}", self.new.version);
        Conflict::new(name, problem, format!("keep it, {LATER}"))
    }

    pub(super) fn missing_handler(&self, old: &Task) -> Conflict {
        let problem = format_args!("is in its handler, and has no `catch.do` in {}", self.new.version);
        Conflict::at(old, problem, format!("keep the handler, {LATER}"))
    }

    /// For an action that may have been sent, and that has a key of its own in either version.
    pub(super) fn changed_key(&self, old: &Task, new: &Task) -> Option<Conflict> {
        let problem = format_args!("may have been sent, and has another `idempotencyKey` in {}", self.new.version);
        (old.key != new.key).then(|| Conflict::at(old, problem, format!("keep the key, {LATER}")))
    }
}
