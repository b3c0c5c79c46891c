//! Makes a new instance stand at one of its tasks, with the data that an earlier instance had there.

use uuid::Uuid;

use super::bookmarks::{Beginning, Beginnings};
use super::extension::applying;
use super::migration::Versions;
use super::place::{Place, Step, pointer};
use super::scope::{Scope, Visit};
use super::state::{Body, Cursor, Pending, Phase, Slot};
use super::undo::{OpenScope, UndoState};
use super::{Effects, Machine, Turn};
use crate::definition::model::{Flow, Kind, Task, Tasks};
use crate::definition::names::{every_task, is_named, task_name};
use crate::expr::value::Value;
use crate::fault::Fault;
use crate::redact::{self, restore_hidden};
use crate::suggest::did_you_mean;
use crate::time::Timestamp;

/// The type of the error of an instance whose work a rerun has taken over.
pub(super) const TAKEN_OVER: &str = "urn:penstock:taken-over";

pub fn taken_over_by(rerun: Uuid) -> String {
    format!("the rerun {rerun} has taken over its work, so go on with that one")
}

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
        self.way.push(Stop { task, names: task_name(&own), calls, is_in_handler });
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
    scopes: Vec<OpenScope>,
}

impl Machine {
    /// For a machine that has had no turn. The effects have what tasks had done to the labels by then.
    /// Tells whether the earlier instance had come to the task.
    pub fn begin_at(
        &mut self,
        Rerun { from, earlier, input, context, map, mut original }: Rerun<'_>,
        beginnings: &Beginnings,
        now: Timestamp,
        effects: &mut Effects,
    ) -> Result<bool, String> {
        let flow = self.flow.clone();
        let (way, versions) = (way_to(&flow, from)?, [earlier, &flow]);
        let began = way.last().and_then(|stop| beginnings.of(&stop.names, stop.calls, versions));
        // If the earlier instance is a rerun too, it may have undone this very task without having run it.
        let is_other = |undone: &String| began.is_some() || way.last().is_none_or(|stop| stop.names != *undone);
        if let Some(undone) = began.unwrap_or(beginnings.latest()).undone.as_deref().map(task_name).filter(is_other) {
            return Err(format!("`{from}` builds on the work of `{undone}`, which has been undone; rerun from there"));
        }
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
        // It may have to wait for other instances. As after a fault, its time limits then count from its first turn.
        self.state.faulted = self.takes_turns();
        self.state.context = chosen(context, own_context, "context")?;
        let scopes = self.in_turn(now, effects, |turn, root| {
            labels.iter().for_each(|(name, value)| turn.set_label(name, value.clone()));
            let mut begun = turn.begin_flow(turn.flow_input).map_err(|fault| fault.to_string())?;
            let mut known = Known { beginnings, versions, input, errors, scopes: Vec::new() };
            begun.cursor = turn.enter_list(&flow.tasks, &way, &mut known, &Place::ROOT)?;
            *root = Some(begun);
            Ok::<_, String>(known.scopes)
        })?;
        if let Some((original, _)) = original {
            let versions = Versions { old: earlier, new: &flow, map };
            original.share_undos(self, versions, began, &scopes).map_err(|conflict| conflict.to_string())?;
        }
        Ok(began.is_some())
    }

    /// The rerun that has taken over its work.
    pub fn continued_by(&self) -> Option<Uuid> {
        self.state.continued_by
    }

    /// For a faulted instance: whether a rerun can take over its work, or else go on beside it. The error says why not.
    pub fn has_work_for_rerun(&self) -> Result<bool, String> {
        // Under `onFault: undo`, work is left only if a clean-up has failed.
        let has_failed_to_undo =
            |undo: &UndoState| undo.is_rolling_back() || self.flow.undoes_on_fault && undo.has_work();
        if self.state.is_cancelling || self.state.undo.as_deref().is_some_and(has_failed_to_undo) {
            return Err("it has faulted while it undid its work; first `retry` that, or `cancel --force`".to_owned());
        }
        let has_undos =
            |_: &Kind, body: &Body| matches!(body, Body::Action(Pending { code: Some(code), .. }) if code.has_undos());
        let may_undo = if self.flow.is_code { self.has_task(has_undos) } else { self.flow.catches_cancel };
        match self.state.continued_by {
            // The first rerun may undo what a second would build on.
            Some(rerun) if may_undo => Err(taken_over_by(rerun)),
            other => Ok(other.is_none()),
        }
    }

    /// For a rerun. It takes over the work of its faulted original, so that the two cannot both finish it.
    pub(super) fn take_over(&mut self, original: &mut Self) {
        original.state.continued_by = Some(self.id);
        self.state.left_version.clone_from(&original.state.left_version);
    }

    /// The error with which an instance faults again at once if it is retried after a rerun has taken over its work.
    pub fn refusal_after_rerun(&self) -> Option<Fault> {
        let rerun = self.state.continued_by.filter(|_| !self.state.is_cancelling)?;
        Some(
            Fault::new(TAKEN_OVER, 409).with_title("The instance has been run again").with_detail(taken_over_by(rerun)),
        )
    }
}

impl Turn<'_> {
    fn enter_list(
        &mut self,
        tasks: &Tasks,
        way: &[Stop<'_>],
        known: &mut Known<'_>,
        place: &Place<'_>,
    ) -> Result<Cursor, String> {
        let slot = self.enter_way(way, known, place)?;
        let task = way.first().map(|stop| stop.task.name.clone());
        // An earlier task that it jumps back to runs for the first time in this instance, so no visits are counted.
        Ok(Cursor { task, slot, ..Cursor::start(tasks, Value::Null) })
    }

    /// The slot of the first task of `way`, with the rest of the way under way in it.
    fn enter_way(&mut self, way: &[Stop<'_>], known: &mut Known<'_>, place: &Place<'_>) -> Result<Slot, String> {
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
                        known.scopes.extend(attempts.scope.map(|scope| OpenScope { names: names.clone(), scope }));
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
        Ok(Slot { input, frame: Some(frame.into()) })
    }
}
