//! Makes a new instance stand at one of its tasks, with the data that an earlier instance had there.

use super::bookmarks::{Beginning, Beginnings};
use super::extension::applying;
use super::migration::Versions;
use super::place::{Place, Step, pointer};
use super::scope::{Scope, Visit};
use super::state::{Body, Cursor, Phase, Slot};
use super::undo::{Entered, UndoState};
use super::{Effects, Machine, Turn};
use crate::definition::model::{Flow, Kind, Task, Tasks};
use crate::definition::names::{every_task, is_named, task_name};
use crate::expr::value::Value;
use crate::fault::{Fault, Standard};
use crate::redact::{self, restore_hidden};
use crate::suggest::did_you_mean;
use crate::time::Timestamp;

/// Where to begin, and the data that takes the place of the earlier instance's.
pub struct Rerun<'a> {
    pub from: &'a str,
    /// The version in which the earlier instance ended.
    pub earlier: &'a Flow,
    pub input: Option<Value>,
    pub context: Option<Value>,
    /// The tasks that have other names in the rerun's version.
    pub map: &'a [(String, String)],
    /// The earlier instance, with its effects, if it [has work](Machine::has_work_for_rerun) that the rerun takes over.
    pub original: Option<(&'a mut Machine, &'a mut Effects)>,
}

/// A task on the way to the one at which a rerun begins.
#[derive(Clone)]
struct Stop<'f> {
    task: &'f Task,
    names: String,
    /// How many function calls it is in.
    calls: usize,
    /// It is in the handler of the task before it, and not in its list.
    is_in_handler: bool,
    /// It is the first that runs inside the task before it.
    is_first: bool,
}

/// Finds the ways to the tasks of one name that are outside loops, forks and zones.
struct Search<'f> {
    flow: &'f Flow,
    name: &'f str,
    way: Vec<Stop<'f>>,
    found: Vec<Vec<Stop<'f>>>,
    /// Functions that call each other several times have very many ways through them.
    visits_left: usize,
}

impl<'f> Search<'f> {
    fn list(&mut self, tasks: &'f Tasks, prefix: &str, calls: usize, is_in_handler: bool) {
        tasks.by_name.values().for_each(|task| self.task(task, prefix, calls, is_in_handler));
    }

    fn task(&mut self, task: &'f Task, prefix: &str, calls: usize, is_in_handler: bool) {
        if self.visits_left == 0 || self.way.iter().any(|stop| std::ptr::eq(stop.task, task)) {
            return;
        }
        self.visits_left -= 1;
        let own = pointer(prefix, task);
        let first_inside = |outer: &Stop<'f>| match &outer.task.kind {
            Kind::Do(tasks) => tasks.by_name.values().next(),
            Kind::Try(guarded) => guarded.tasks.by_name.values().next(),
            _ => Some(task),
        };
        let is_first = self.way.last().and_then(first_inside).is_some_and(|first| std::ptr::eq(first, task));
        self.way.push(Stop { task, names: task_name(&own), calls, is_in_handler, is_first });
        if !task.pointer.is_empty() && is_named(&own, self.name) {
            self.found.push(self.way.clone());
        }
        match &task.kind {
            Kind::Do(tasks) => self.list(tasks, prefix, calls, false),
            Kind::Try(guarded) => {
                self.list(&guarded.tasks, prefix, calls, false);
                guarded.handler.iter().for_each(|handler| self.list(handler, prefix, calls, true));
            }
            Kind::Call { function, .. } => {
                self.flow.functions.get(function).into_iter().for_each(|it| self.task(it, &own, calls + 1, false));
            }
            _ => {}
        }
        self.way.pop();
    }
}

fn way_to<'f>(flow: &'f Flow, name: &'f str) -> Result<Vec<Stop<'f>>, String> {
    let mut search = Search { flow, name, way: Vec::new(), found: Vec::new(), visits_left: 100_000 };
    search.list(&flow.tasks, "", 0, false);
    let names_of = |way: &[Stop<'_>]| way.last().map(|stop| stop.names.clone()).unwrap_or_default();
    // All of a task's names are the only way to tell it from one with the same name further in.
    if search.found.iter().any(|way| names_of(way) == name) {
        search.found.retain(|way| names_of(way) == name);
    }
    let version = &flow.version;
    match &search.found[..] {
        [way] => Ok(way.clone()),
        [] if every_task(flow).iter().any(|task| is_named(&task.pointer, name)) => Err(format!(
            "`{name}` is inside a loop, a fork, a zone or an extension, where no rerun can begin; name the task around it"
        )),
        [] => {
            let help = did_you_mean(name, every_task(flow).iter().map(|task| &*task.name));
            Err(format!(
                "version {version} has no task `{name}`{}",
                help.map(|it| format!("; {it}")).unwrap_or_default()
            ))
        }
        ways => {
            let all = Vec::from_iter(ways.iter().map(|way| format!("`{}`", names_of(way)))).join(", ");
            Err(format!("version {version} has several tasks named `{name}`; name one of {all}"))
        }
    }
}

impl Flow {
    /// Finds what would keep any instance from being run again from this task.
    pub fn check_rerun(&self, from: &str) -> Result<(), String> {
        // Only an instance's journal tells which steps such a flow has.
        if self.is_code { Ok(()) } else { way_to(self, from).map(drop) }
    }
}

/// What a rerun has for the tasks on its way.
struct Known<'a> {
    beginnings: &'a Beginnings,
    versions: [&'a Flow; 2],
    /// Of the task at which it begins.
    input: Value,
    /// Of the handlers that it has yet to enter, the outermost last.
    errors: Vec<Value>,
    entered: Vec<Entered<'a>>,
}

impl Machine {
    /// For a machine that has had no turn. The effects have what tasks had done to the labels by then.
    pub fn begin_at(
        &mut self,
        Rerun { from, earlier, input, context, map, mut original }: Rerun<'_>,
        beginnings: &Beginnings,
        now: Timestamp,
        effects: &mut Effects,
    ) -> Result<(), String> {
        let flow = self.flow.clone();
        let (way, versions) = (way_to(&flow, from)?, [earlier, &flow]);
        let began = way.last().and_then(|stop| beginnings.of(&stop.names, stop.calls, versions));
        let lacking = |what: &str| match began {
            Some(_) => format!("the history does not have the {what} that `{from}` began with, so it must be given"),
            None => format!(
                "the history does not show that `{from}` began, so its input and context must be given; if it had another name, give a map"
            ),
        };
        let Beginning { input: own_input, context: own_context, errors, labels, .. } =
            began.cloned().unwrap_or_default();
        let redactor = self.redactor();
        let chosen = |given: Option<Value>, own: Option<Value>, what| match given {
            Some(given) => redact::during(redactor.as_ref(), || restore_hidden(&given, own.as_ref(), earlier)),
            None => own.ok_or_else(|| lacking(what)),
        };
        let input = chosen(input, own_input, "input")?;
        original.iter_mut().for_each(|(original, _)| self.take_over(original));
        self.note_version_left(earlier);
        // It may have to wait for its singleton key. As after a fault, its time limits then count from its first turn.
        self.state.faulted = flow.singleton.is_some();
        self.state.context = chosen(context, own_context, "context")?;
        let entered = self.in_turn(now, effects, |turn, root| {
            labels.iter().for_each(|(name, value)| turn.set_label(name, value.clone()));
            let mut begun = turn.begin_flow(turn.flow_input).map_err(|fault| fault.to_string())?;
            let mut known = Known { beginnings, versions, input, errors, entered: Vec::new() };
            begun.cursor = turn.enter_list(&flow.tasks, &way, &mut known, &Place::ROOT)?;
            *root = Some(begun);
            Ok::<_, String>(known.entered)
        })?;
        let (Some((original, _)), Some(first)) = (original, way.last()) else { return Ok(()) };
        let versions = Versions { old: earlier, new: &flow, map };
        original.share_undos(self, versions, (&first.names, began), &entered).map_err(|conflict| conflict.to_string())
    }

    /// For a faulted instance. False if another rerun has taken over its work, or if it faulted while it gave its work up.
    pub fn has_work_for_rerun(&self) -> bool {
        // Under `onFault: undo`, work is left only if a clean-up has failed.
        let has_failed_to_undo =
            |undo: &UndoState| undo.is_rolling_back() || self.flow.undoes_on_fault && undo.has_work();
        self.state.continued_by.is_none()
            && !self.state.is_cancelling
            && !self.state.undo.as_deref().is_some_and(has_failed_to_undo)
    }

    /// For a rerun. It takes over the work of its faulted original, so that the two cannot both finish it.
    pub(super) fn take_over(&mut self, original: &mut Self) {
        original.state.continued_by = Some(self.id);
        self.state.left_version.clone_from(&original.state.left_version);
    }

    /// The error with which an instance faults again at once if it is retried after a rerun has taken over its work.
    pub(super) fn refusal_after_rerun(&self) -> Option<Fault> {
        let rerun = self.state.continued_by.filter(|_| !self.state.is_cancelling)?;
        let detail =
            format!("the rerun {rerun} has taken over its work, which a retry would repeat; cancel this instance");
        Some(Standard::Runtime.fault(detail).with_title("The instance has been run again"))
    }
}

impl Turn<'_> {
    fn enter_list<'f>(
        &mut self,
        tasks: &Tasks,
        way: &[Stop<'f>],
        known: &mut Known<'f>,
        place: &Place<'_>,
    ) -> Result<Cursor, String> {
        let slot = self.enter_way(way, known, place)?;
        let task = way.first().map(|stop| stop.task.name.clone());
        // An earlier task that it jumps back to runs for the first time in this instance, so no visits are counted.
        Ok(Cursor { task, slot, ..Cursor::start(tasks, Value::Null) })
    }

    /// The slot of the first task of `way`, with the rest of the way under way in it.
    fn enter_way<'f>(&mut self, way: &[Stop<'f>], known: &mut Known<'f>, place: &Place<'_>) -> Result<Slot, String> {
        let [Stop { task, names, calls, .. }, next, ..] = way else { return Ok(Slot::new(known.input.clone())) };
        let place = place.inside(Step::Task { name: &task.name, visit: 0 });
        let own_input = known.beginnings.of(names, *calls, known.versions).and_then(|began| began.input.clone());
        let (is_own, input) = (own_input.is_some(), own_input.unwrap_or_else(|| known.input.clone()));
        self.bookmark(task, &input, &place);
        let failed = |fault| format!("`{names}` cannot begin: {fault}");
        let mut frame = self.enter(task, &input, is_own, &place).map_err(failed)?;
        let visit = Visit { task, place: &place, raw_input: &input, started_at: self.now };
        frame.extensions = applying(&Scope::of_task(self, visit, &frame.input), task).map_err(failed)?;
        let (inside, way) = (place.inside(Step::Keyed(frame.key_seed)), &way[1..]);
        let (is_partly_done, mut scope) = (way.iter().any(|stop| !stop.is_first), None);
        match (&task.kind, &mut frame.body) {
            (Kind::Do(tasks), Body::Do(cursor)) => *cursor = self.enter_list(tasks, way, known, &inside)?,
            (Kind::Try(guarded), Body::Try(attempts)) => {
                match guarded.handler.as_ref().filter(|_| next.is_in_handler) {
                    Some(handler) => {
                        let unknown = || format!("the history does not have the error that `{names}` caught");
                        let (error, handling) =
                            (known.errors.pop().ok_or_else(unknown)?, inside.inside(attempts.handler_step()));
                        let place = handling.inside(Step::Handler { variable: &guarded.variable, error: &error });
                        let cursor = self.enter_list(handler, way, known, &place)?;
                        attempts.phase = Phase::Handling { cursor, error };
                    }
                    None => {
                        self.open_scope(Visit { place: &inside, ..visit }, attempts);
                        scope = attempts.scope;
                        let cursor = self.enter_list(
                            &guarded.tasks,
                            way,
                            known,
                            &inside.inside(attempts.attempt_step(guarded)),
                        )?;
                        attempts.begin_at(guarded, cursor);
                    }
                }
            }
            (_, Body::Call(slot)) => {
                *slot = self.enter_way(way, known, &inside.inside(Step::Call { pointer: &place.pointer(task) }))?;
            }
            _ => {}
        }
        known.entered.push(Entered { task, names: names.clone(), scope, is_partly_done });
        Ok(Slot { input, frame: Some(frame.into()) })
    }
}
