//! The data with which each task outside a loop or a fork began, from which an instance can be run again.
//!
//! Bookmarks are stored with the history. Each gives its values as changes to those of the one before, so data that passes
//! through many tasks is stored once.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::history::{Entry, Outcome};
use super::migration::renamings;
use super::place::{Place, Step};
use super::{Machine, Turn};
use crate::definition::model::{Flow, Name, Task};
use crate::definition::names::{every_task, task_name};
use crate::expr::value::Value;

/// A smaller value is stored whole. A task that runs again and again keeps no larger one that has changed.
const SMALL: usize = 4 << 10;
/// A larger value that has changed is not kept, since it would push the rest out of the history.
const LARGEST: usize = 8 << 20;
/// How many of the latest entries of the history are searched for a task's input.
const NEAR_ENTRIES: usize = 8;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bookmark(Record);

impl Bookmark {
    /// For a migration with this map.
    pub fn of_migration(map: &[(String, String)]) -> Option<Self> {
        Some(renamings(map)).filter(|map| !map.is_empty()).map(|map| Self(Record::Renamed(map)))
    }
}

/// The stored names of its variants, and of a delta's, are short because every task has them.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Record {
    #[serde(rename = "t")]
    Task {
        pointer: Arc<str>,
        /// How many function calls it is in. A function's own task has the pointer of its call.
        calls: usize,
        input: Delta,
        context: Delta,
        /// Of the handlers that it is in, the innermost first.
        errors: Vec<Value>,
        /// In a flow that has undos: how many tasks had noted theirs by then, and the key of this run of the task.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        undos: Option<(u64, Uuid)>,
    },
    /// The undo that was noted with this number has begun, for the task with this pointer.
    #[serde(rename = "u")]
    Undone(u64, Arc<str>),
    /// The `catchCancel` handler of the task with this pointer has run.
    #[serde(rename = "c")]
    CleanedUp(Arc<str>),
    #[serde(rename = "l")]
    Label(String, Option<String>),
    /// A migration has given tasks these names.
    #[serde(rename = "n")]
    Renamed(Vec<(String, String)>),
    /// The bookmarks after this one say nothing of those before it.
    #[serde(rename = "r")]
    Reset,
}

/// A value, given the one that the bookmark before had in its place.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Delta {
    #[serde(rename = "s")]
    Same,
    #[serde(rename = "u")]
    Unknown,
    #[serde(rename = "f")]
    FlowInput,
    /// In a context: the input of the same bookmark.
    #[serde(rename = "i")]
    TaskInput,
    /// That of this entry of the same piece of history.
    #[serde(rename = "o")]
    Output(usize),
    #[serde(rename = "w")]
    Whole(Value),
    /// An object of just these fields.
    #[serde(rename = "k")]
    Fields(Vec<(Name, Delta)>),
    /// The same object, with these fields changed or added.
    #[serde(rename = "c")]
    Changed(Vec<(Name, Delta)>),
    #[serde(rename = "a")]
    Appended(Vec<Value>),
}

/// The input and the context of the last bookmark, where those are known.
pub(super) type Bookmarked = [Option<Value>; 2];

/// The task that begins with the flow's input as it was given, if there is one.
fn first_task(flow: &Flow) -> Option<&Task> {
    flow.tasks.by_name.values().next().filter(|_| flow.input.transform.is_none())
}

/// Values are shared, so one that has not changed has the same address.
fn is_same(a: &Value, b: &Value) -> bool {
    a.address() == b.address() && (a.address().is_some() || a == b)
}

/// The values that a [`Delta`] can name.
struct Sources<'a> {
    flow_input: &'a Value,
    task_input: Option<&'a Value>,
    entries: &'a [Entry],
}

impl Sources<'_> {
    fn delta(&self, old: Option<&Value>, new: &Value, largest: usize) -> Delta {
        let is_output = |entry: &Entry| matches!(&entry.outcome, Outcome::Output(output) if is_same(output, new));
        let near = self.entries.len().saturating_sub(NEAR_ENTRIES);
        if old.is_some_and(|old| is_same(old, new)) {
            Delta::Same
        } else if is_same(self.flow_input, new) {
            Delta::FlowInput
        } else if self.task_input.is_some_and(|input| is_same(input, new)) {
            Delta::TaskInput
        } else if let Some(at) = self.entries[near..].iter().rposition(is_output) {
            Delta::Output(near + at)
        } else if new.size() > largest {
            Delta::Unknown
        } else {
            let parts = (new.size() > SMALL).then(|| self.delta_of_parts(old, new)).flatten();
            parts.unwrap_or_else(|| Delta::Whole(new.clone()))
        }
    }

    fn delta_of_parts(&self, old: Option<&Value>, new: &Value) -> Option<Delta> {
        if let Some(items) = new.as_array() {
            let (kept, added) = items.split_at_checked(old?.as_array()?.len())?;
            let is_kept = kept.iter().zip(old?.as_array()?).all(|(new, old)| is_same(new, old));
            return is_kept.then(|| Delta::Appended(added.to_vec()));
        }
        let (new, old) = (new.as_object()?, old.and_then(Value::as_object));
        let field =
            |(key, value): (&Name, &Value)| (key.clone(), self.delta(old.and_then(|it| it.get(key)), value, LARGEST));
        let fields = new.iter().map(field);
        Some(match old.filter(|old| old.len() <= new.len() && old.keys().zip(new.keys()).all(|(a, b)| a == b)) {
            Some(_) => Delta::Changed(fields.filter(|field| !matches!(field.1, Delta::Same)).collect()),
            None => Delta::Fields(fields.collect()),
        })
    }

    /// `None` if it was not kept, or follows from a piece of history that has been dropped.
    fn value(&self, old: Option<&Value>, delta: &Delta) -> Option<Value> {
        let field =
            |(key, delta): &(Name, Delta)| Some((key.clone(), self.value(old.and_then(|it| it.get(key)), delta)?));
        match delta {
            Delta::Same => old.cloned(),
            Delta::Unknown => None,
            Delta::FlowInput => Some(self.flow_input.clone()),
            Delta::TaskInput => self.task_input.cloned(),
            Delta::Output(at) => match &self.entries.get(*at)?.outcome {
                Outcome::Output(output) => Some(output.clone()),
                _ => None,
            },
            Delta::Whole(value) => Some(value.clone()),
            Delta::Fields(fields) => fields.iter().map(field).collect::<Option<Vec<_>>>().map(Value::object),
            Delta::Changed(fields) => {
                let mut object = old?.as_object()?.clone();
                for (key, value) in fields.iter().map(field).collect::<Option<Vec<_>>>()? {
                    object.insert(key, value);
                }
                Some(object.into())
            }
            Delta::Appended(added) => Some(Value::array(old?.as_array()?.iter().chain(added).cloned())),
        }
    }
}

impl Turn<'_> {
    /// For a task that is beginning.
    pub(super) fn bookmark(&mut self, task: &Task, input: &Value, place: &Place<'_>) {
        // `Beginnings` knows this one without a bookmark, which would cost the first checkpoint a piece of history.
        let is_first =
            !std::mem::replace(self.has_begun, true) && first_task(self.flow).is_some_and(|it| std::ptr::eq(it, task));
        if is_first && is_same(input, self.flow_input) && *self.context == Value::empty_object() {
            return;
        }
        let (mut calls, mut errors, mut is_repeat) = (0, Vec::new(), false);
        for step in place.steps() {
            match step {
                Step::Pass { .. } | Step::Branch | Step::Zone | Step::Extension { .. } | Step::Undo { .. } => return,
                Step::Call { .. } => calls += 1,
                Step::Handler { error, .. } => errors.push(error.clone()),
                Step::Task { visit, .. } => is_repeat |= visit > 0,
                Step::Root | Step::Try { .. } | Step::Keyed(_) => {}
            }
        }
        let undos =
            (!self.flow.undos.is_empty()).then(|| (self.undo.as_ref().map_or(0, |it| it.noted), self.key(place)));
        let (largest, context) = (if is_repeat { SMALL } else { LARGEST }, &*self.context);
        let mut sources = Sources { flow_input: self.flow_input, task_input: None, entries: &self.effects.history };
        let describe = |sources: &Sources<'_>, last: &mut Option<Value>, value: &Value| {
            let delta = sources.delta(last.as_ref(), value, largest);
            *last = (!matches!(delta, Delta::Unknown)).then(|| value.clone());
            delta
        };
        let [last_input, last_context] = &mut *self.bookmarked;
        let input = describe(&sources, last_input, input);
        sources.task_input = last_input.as_ref();
        let context = describe(&sources, last_context, context);
        self.effects.bookmarks.push(Bookmark(Record::Task {
            pointer: place.pointer(task),
            calls,
            input,
            context,
            errors,
            undos,
        }));
    }

    pub(super) fn bookmark_undo(&mut self, number: u64, task: Arc<str>) {
        self.effects.bookmarks.push(Bookmark(Record::Undone(number, task)));
    }

    pub(super) fn bookmark_cleanup(&mut self, task: Arc<str>) {
        self.effects.bookmarks.push(Bookmark(Record::CleanedUp(task)));
    }

    pub(super) fn bookmark_label(&mut self, name: &str, value: Option<&str>) {
        self.effects.bookmarks.push(Bookmark(Record::Label(name.to_owned(), value.map(str::to_owned))));
    }
}

impl Machine {
    /// For bookmarks that are stored without a snapshot. After a crash, the next would be read as changes to them.
    pub fn end_bookmarks(&mut self, bookmarks: &mut Vec<Bookmark>) {
        self.state.bookmarked = Bookmarked::default();
        bookmarks.push(Bookmark(Record::Reset));
    }
}

/// What a task began with. A value is `None` if the history does not have it.
#[derive(Clone, Default)]
pub(super) struct Beginning {
    pub input: Option<Value>,
    pub context: Option<Value>,
    pub errors: Vec<Value>,
    /// Its own, in the version that it began in. The flow's first task may lack it.
    pub pointer: Option<Arc<str>>,
    /// How many tasks had noted their undos when this run of it first began. A retry notes the same undos again.
    pub undos: u64,
    run: Option<Uuid>,
    /// The pointer of the first task whose work it built on, and which has been undone or cleaned up since.
    pub undone: Option<Arc<str>>,
    /// What tasks had done to the instance's labels by then.
    pub labels: Arc<BTreeMap<String, Option<String>>>,
}

impl Beginning {
    /// Whether it came after other tasks inside the task with this pointer, which may be of another version.
    pub fn follows_tasks_in(&self, outer: &str) -> bool {
        let (pointer, outer) = (self.pointer.as_deref().unwrap_or_default(), task_name(outer));
        let end = pointer.match_indices('/').map(|slash| slash.0).find(|end| task_name(&pointer[..*end]) == outer);
        let is_later = |step: &str| step == "catch" || step.parse().is_ok_and(|index: u64| index > 0);
        end.is_some_and(|end| pointer[end..].split('/').any(is_later))
    }
}

/// What each task last began with, gathered from an instance's history.
pub struct Beginnings {
    flow_input: Value,
    first: Beginning,
    latest: Beginning,
    /// By the task's names and the number of calls that it is in.
    by_task: BTreeMap<(String, usize), Beginning>,
}

impl Beginnings {
    pub fn new(flow_input: Value) -> Self {
        let (input, context) = (Some(flow_input.clone()), Some(Value::empty_object()));
        let first = Beginning { input, context, ..Beginning::default() };
        Self { flow_input, first, latest: Beginning::default(), by_task: BTreeMap::new() }
    }

    /// Takes in the next piece of the history.
    pub fn read(&mut self, entries: &[Entry], bookmarks: Vec<Bookmark>) {
        for Bookmark(record) in bookmarks {
            let latest = &mut self.latest;
            match record {
                Record::Renamed(map) => self.rename(&map),
                Record::Reset => (latest.input, latest.context) = (None, None),
                Record::Label(name, value) => _ = Arc::make_mut(&mut latest.labels).insert(name, value),
                Record::Task { pointer, calls, input, context, errors, undos } => {
                    let mut sources = Sources { flow_input: &self.flow_input, task_input: None, entries };
                    latest.input = sources.value(latest.input.as_ref(), &input);
                    sources.task_input = latest.input.as_ref();
                    latest.context = sources.value(latest.context.as_ref(), &context);
                    let (task, (noted, run)) = ((task_name(&pointer), calls), undos.unzip());
                    let earlier = self.by_task.get(&task).filter(|it| it.run == run && it.undone.is_none());
                    latest.undos = earlier.map_or(noted.unwrap_or(0), |earlier| earlier.undos);
                    (latest.errors, latest.pointer, latest.run, latest.undone) = (errors, Some(pointer), run, None);
                    self.by_task.insert(task, latest.clone());
                }
                Record::Undone(number, task) => self.note_undone(&task, |it| it.undos >= number),
                Record::CleanedUp(task) => {
                    let in_handler = format!("{task}/catch/");
                    self.note_undone(&task, |it| {
                        it.follows_tasks_in(&task)
                            && it.pointer.as_ref().is_some_and(|own| !own.starts_with(&in_handler))
                    });
                }
            }
        }
    }

    fn note_undone(&mut self, task: &Arc<str>, builds_on_it: impl Fn(&Beginning) -> bool) {
        for beginning in self.by_task.values_mut().chain([&mut self.latest]).filter(|it| builds_on_it(it)) {
            beginning.undone = Some(task.clone());
        }
    }

    /// That of the last task to begin.
    pub(super) fn latest(&self) -> &Beginning {
        &self.latest
    }

    /// Knows the tasks by the names that a map gives them.
    pub fn rename(&mut self, map: &[(String, String)]) {
        let renamed = |names: &str| {
            let ends = names.match_indices('/').map(|slash| slash.0).chain([names.len()]);
            let name = |way: &str| {
                let leads_here =
                    |from: &str| way.strip_suffix(from).is_some_and(|it| it.is_empty() || it.ends_with('/'));
                let entry = map.iter().filter(|(from, _)| leads_here(from)).max_by_key(|(from, _)| from.len());
                entry.map_or(way, |entry| &entry.1).rsplit('/').next().unwrap_or_default().to_owned()
            };
            Vec::from_iter(ends.map(|end| name(&names[..end]))).join("/")
        };
        let tasks = std::mem::take(&mut self.by_task).into_iter();
        self.by_task = tasks.map(|((names, calls), began)| ((renamed(&names), calls), began)).collect();
    }

    /// Of the task with these names. In another version it may have been inside other tasks, so the one with its own
    /// name does as well, unless either version, its own or the new, has several of that name.
    pub(super) fn of(&self, names: &str, calls: usize, versions: [&Flow; 2]) -> Option<&Beginning> {
        let own = |names: &str| names.rsplit('/').next().map(str::to_owned);
        let mut alike = self.by_task.iter().filter(|(task, _)| task.1 == calls && own(&task.0) == own(names));
        let has_namesakes = |flow| every_task(flow).iter().filter(|task| own(&task.name) == own(names)).count() > 1;
        let is_unique = !versions.into_iter().any(has_namesakes);
        let only = alike.next().filter(|_| is_unique && alike.next().is_none()).map(|found| found.1);
        let is_first =
            |first: &Task| calls == 0 && (first.names() == names || is_unique && own(&first.name) == own(names));
        let first = versions.into_iter().filter_map(first_task).any(is_first).then_some(&self.first);
        self.by_task.get(&(names.to_owned(), calls)).or(only).or(first)
    }
}
