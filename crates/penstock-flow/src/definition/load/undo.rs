//! Loads `undo`, and makes the task that runs an undo.

use std::collections::HashSet;
use std::time::Duration;

use super::actions::is_built_in;
use super::expressions::is_expression;
use super::tasks::pointer_to;
use super::zones::tasks_of;
use super::{Loader, Node};
use crate::definition::model::{Backoff, Expr, Flow, Kind, Name, Retry, Span, Task, Tasks, Template, Try};
use crate::expr::jq::Program;
use crate::lint::advice::Code;
use crate::suggest::did_you_mean;

/// With pauses that double from `FIRST_PAUSE`, an undo outlasts an outage of half a minute.
const RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// A `try` that retries one call of the function. Its pointers go on from that of the task which it undoes.
fn undo_task(function: &str, call: Kind) -> Task {
    let call = Task::plain(function.into(), pointer_to("", 0, function).into(), "call", call);
    let (delay, backoff) = (Some(Span::Fixed(FIRST_PAUSE)), Some(Backoff::Exponential));
    let guarded = Try {
        tasks: Tasks { by_name: [(call.name.clone(), call)].into(), jumps_back: false },
        retry: Some(Retry { delay, backoff, count: Some(RETRIES), ..Retry::default() }),
        is_undo: true,
        ..Try::default()
    };
    Task::plain("undo".into(), "".into(), "undo", Kind::Try(guarded.into()))
}

fn is_safe_to_repeat(query: &Node) -> bool {
    let text = query.value.as_str().unwrap_or_default().to_ascii_lowercase();
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    ["select", "insert or ignore", "insert or replace"].iter().any(|start| text.starts_with(start))
        || text.contains("on conflict")
}

impl<'a> Loader<'a> {
    /// Gives its key in [`Flow::undos`]. `pool` is that of the task which it undoes.
    pub(super) fn undo(&mut self, node: &'a Node, pool: Option<&'a Node>) -> Option<Name> {
        let help = "declare a function in `use.functions`, and name that; its input is `{input, output}`".to_owned();
        let Some(name) = node.value.as_str().filter(|_| !is_expression(node)) else {
            self.error(node.span(), "`undo` must be the name of a function").help(help);
            return None;
        };
        if is_built_in(name) {
            self.error(node.span(), format!("`{name}` needs arguments of its own, so it cannot be an undo")).help(help);
            return None;
        }
        let program = Program::compile(".", Some(&[])).ok()?;
        let call = self.function_call(node, name, pool, |_| Template::Expr(Expr { code: ".".to_owned(), program }))?;
        // A runner may have a function of any name, so a misspelt one would show only when the undo is due.
        let meant = did_you_mean(name, self.own_functions().iter().map(|function| &*function.key));
        if call.pooled().is_some() && meant.is_some() {
            self.advise(
                Code::LikelyTypo,
                node.span(),
                format!("`{name}` is not in `use.functions`, so it goes to a runner"),
            )
            .help(meant);
        }
        let key: Name = call.pooled().map_or(name.into(), |(pool, _)| format!("{name}@{pool}").into());
        self.undos.insert(key.clone(), undo_task(name, call));
        (self.catches_cancel, self.takes_messages) = (true, true);
        self.first_stored = self.first_stored.take().or_else(|| self.task.clone());
        Some(key)
    }

    pub(super) fn check_on_fault(&mut self, flow: &Flow, root: &'a Node) {
        let node = ["document", "metadata", "penstock", "onFault"].into_iter().try_fold(root, Node::child);
        if let Some(node) = node.filter(|_| flow.undoes_on_fault && !flow.catches_cancel && !flow.awaits_children) {
            self.advise(Code::NoEffect, node.name_span(), "`onFault: undo` has no effect, since no task has an `undo`");
        } else if node.is_some() && flow.undoes_on_fault {
            self.advise_on_repeated_sql(root);
        }
    }

    /// SQL has no idempotency key, so a retry that goes back to the first undone task commits it a second time.
    fn advise_on_repeated_sql(&mut self, root: &'a Node) {
        let (mut left, mut called) = (Vec::from_iter(tasks_of(root.child("do"))), HashSet::new());
        while let Some(task) = left.pop() {
            let at = |path: &[&str]| path.iter().try_fold(task, |node, key| node.child(key));
            if at(&["metadata", "penstock", "undo"]).is_some() {
                continue;
            }
            let call = at(&["call"]).and_then(|call| call.value.as_str());
            if let Some(query) = at(&["with", "query"]).filter(|it| call == Some("sql") && !is_safe_to_repeat(it)) {
                let message = "under `onFault: undo`, a retry may run this SQL again after it has committed";
                let help = "give it or its transaction an `undo`, or make it safe to repeat, as with `ON CONFLICT`";
                self.advise(Code::RepeatedSql, query.span(), message).help(help.to_owned());
            }
            let function = self.own_functions().iter().find(|function| Some(&*function.key) == call);
            left.extend(function.filter(|function| called.insert(&function.key)));
            let lists = [&["do"][..], &["try"], &["catch", "do"], &["foreach", "do"], &["fork", "branches"]];
            left.extend(lists.into_iter().flat_map(|path| tasks_of(at(path))));
        }
    }
}
