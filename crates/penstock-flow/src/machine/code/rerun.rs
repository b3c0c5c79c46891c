//! Gives a new instance of a flow as code the outcomes that an earlier one had before one of its calls.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::journal::{UNDO, call_of, count, name};
use super::undo::CodeUndo;
use super::{CodeState, NO_STEP_INPUT};
use crate::expr::value::Value;
use crate::machine::state::{Body, Frame, Pending};
use crate::machine::{Effects, Machine, Rerun};
use crate::suggest::did_you_mean;
use crate::time::Timestamp;

const MOST_NAMES: usize = 20;

fn id(entry: &Value) -> Option<&str> {
    entry.get("id")?.as_str()
}

/// The call that `from` means: that id, or else the last call with that name.
fn find_call<'a>(journal: &'a [Value], from: &str) -> Result<&'a str, String> {
    let calls = || journal.iter().filter_map(id).map(call_of);
    let found = calls().find(|call| *call == from).or(calls().filter(|it| name(it) == from).max_by_key(|it| count(it)));
    found.ok_or_else(|| {
        let names = IndexSet::<_>::from_iter(calls().map(name));
        let listed = || {
            let first = Vec::from_iter(names.iter().take(MOST_NAMES).map(|name| format!("`{name}`")));
            (!first.is_empty()).then(|| format!("it began with {}", first.join(", ")))
        };
        let help = did_you_mean(from, names.iter().copied()).or_else(listed);
        format!(
            "the instance has saved no step or wait named `{from}`{}",
            help.map(|it| format!("; {it}")).unwrap_or_default()
        )
    })
}

/// The journal without the entries that a restart has taken back.
fn after_restarts(journal: &[Value]) -> Vec<Value> {
    let (mut kept, mut left) = (journal.len(), Vec::new());
    for (at, entry) in journal.iter().enumerate().rev() {
        if at < kept {
            left.push(entry.clone());
        }
        let from = entry.get("from").and_then(|from| usize::try_from(from.as_number()?.as_int()?).ok());
        kept = from.map_or(kept, |from| from.min(kept));
    }
    left.reverse();
    left
}

/// The entries before a call, and before any cancel, that are of calls that had ended by then and have not been undone.
fn ended_before<'a>(journal: &'a [Value], call: &str) -> Vec<&'a Value> {
    let retries = journal.iter().enumerate().filter_map(|(at, entry)| Some((entry.get("retry")?.as_str()?, at)));
    let retried_at = HashMap::<_, _>::from_iter(retries);
    let is_before = |entry: &&Value| entry.get("cancel").is_none() && id(entry).is_none_or(|id| call_of(id) != call);
    let counts = |at: usize, id: &str| [id, call_of(id)].iter().all(|id| retried_at.get(id).is_none_or(|it| *it < at));
    let earlier = journal.iter().take_while(is_before).enumerate();
    let earlier = Vec::from_iter(earlier.filter(|(at, it)| id(it).is_some_and(|id| counts(*at, id))).map(|it| it.1));
    let is_end = |entry: &&&Value| entry.get("begin").is_none() && entry.get("retry_in").is_none();
    let mut ended = HashSet::<&str>::from_iter(earlier.iter().filter(is_end).filter_map(|entry| id(entry)));
    for undo in journal.iter().filter(|entry| entry.get("output").is_some()).filter_map(id) {
        if let Some(undone) = undo.strip_prefix(UNDO) {
            ended.remove(undo);
            ended.remove(undone);
        }
    }
    let has_ended =
        |entry: &&Value| entry.get("retry_in").is_none() && id(entry).is_some_and(|it| ended.contains(call_of(it)));
    earlier.into_iter().filter(has_ended).collect()
}

/// The calls among these entries that may have an undo.
fn undoable_calls<'a>(entries: impl IntoIterator<Item = &'a Value>) -> IndexSet<&'a str> {
    let has_undo = |begin: &Value| begin.get("child").unwrap_or(begin).get("undoable").is_some_and(Value::is_truthy);
    let undoable = entries.into_iter().filter(|entry| entry.get("begin").is_some_and(has_undo));
    undoable.filter_map(id).map(call_of).filter(|call| !call.starts_with(UNDO)).collect()
}

/// The entry which says that another instance is the one to undo a call.
fn leave(call: &str) -> Value {
    Value::object([("leave", call.into())])
}

impl Machine {
    /// For a machine that has had no turn. It undoes the calls that it copies only if it takes over its original's work.
    pub fn begin_after(
        &mut self,
        mut rerun: Rerun<'_>,
        journal: &[Value],
        now: Timestamp,
        effects: &mut Effects,
    ) -> Result<(), String> {
        if !(self.flow.is_code && rerun.earlier.is_code) {
            return Err("one of the versions is written as code, and the other in YAML".to_owned());
        } else if rerun.input.is_some() {
            return Err(NO_STEP_INPUT.to_owned());
        }
        rerun.original.iter_mut().for_each(|(original, _)| self.take_over(original));
        self.note_version_left(rerun.earlier);
        let current = after_restarts(journal);
        let entries = ended_before(&current, find_call(journal, rerun.from)?);
        let published = entries.iter().rev().find_map(|entry| entry.get("begin")?.get("state").cloned());
        self.state.context = rerun.context.or(published).unwrap_or_else(Value::empty_object);
        // Without `took` they are not in the new instance's history, which has only what it ran itself.
        for fields in entries.iter().filter_map(|entry| entry.as_object()) {
            let copied = fields.iter().filter(|(key, _)| &***key != "took").map(|(key, it)| (key.clone(), it.clone()));
            effects.add_entry(Value::object(copied));
        }
        let left_before = HashSet::<&str>::from_iter(journal.iter().filter_map(|entry| entry.get("leave")?.as_str()));
        let (own, left): (Vec<_>, Vec<_>) = undoable_calls(entries)
            .into_iter()
            .partition(|call| rerun.original.is_some() && !left_before.contains(call));
        left.into_iter().for_each(|call| effects.add_entry(leave(call)));
        if let Some((_, effects_of_original)) = rerun.original {
            own.iter().for_each(|call| effects_of_original.add_entry(leave(call)));
        }
        if own.is_empty() { Ok(()) } else { self.begin_with_undos(now, effects) }
    }

    /// Begins the flow, so that a cancel has the function run for its undos even if no runner has had it yet.
    fn begin_with_undos(&mut self, now: Timestamp, effects: &mut Effects) -> Result<(), String> {
        // It may have to wait for other instances. As after a fault, its time limits then count from its first turn.
        self.state.faulted = self.takes_turns();
        self.in_turn(now, effects, |turn, root| {
            let mut begun = turn.begin_flow(turn.flow_input).map_err(|fault| fault.to_string())?;
            let code = CodeState { undo: Some(CodeUndo::default()), ..turn.new_code_state() };
            let body = Body::Action(Pending { code: Some(code.into()), ..Pending::default() });
            begun.cursor.slot.frame = Some(Frame::new(now, begun.input.clone(), body).into());
            *root = Some(begun);
            Ok(())
        })
    }
}
