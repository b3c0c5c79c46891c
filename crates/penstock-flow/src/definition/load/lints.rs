//! Advice on a flow's use of priorities and checkpoints, as far as its file shows that.

use std::collections::HashSet;
use std::time::Duration;

use super::{Loader, Node};
use crate::definition::model::{Flow, Kind, Priority, Span, Task};
use crate::lint::advice::{Code, PERSIST_REMEDY, SLOW_ZONE_REMEDY, UNSAVED_REMEDY};
use crate::time::format_duration;

/// Low work is often paused for longer.
const TIGHT_DEADLINE: Duration = Duration::from_secs(60);
const SLOW_ACTION: Duration = Duration::from_secs(60);
/// Judging a loop or a zone reads all that it calls, so a file of thousands would take long.
const MOST_TASKS: usize = 2000;

/// A task of a function has no pointer from the root, and so is not found.
fn node_at<'a>(root: &'a Node, pointer: &str) -> Option<&'a Node> {
    pointer.split('/').skip(1).try_fold(root, |node, step| match node.is_map() {
        true => node.child(&step.replace("~1", "/").replace("~0", "~")),
        false => node.children.get(step.parse::<usize>().ok()?),
    })
}

impl<'a> Loader<'a> {
    pub(super) fn silence(&mut self, node: &'a Node) {
        let items = if node.value.as_str().is_some() { std::slice::from_ref(node) } else { self.items(node) };
        for item in items {
            match self.text(item).map(Code::parse) {
                Some(Ok(code)) => _ = self.silenced.insert(code),
                Some(Err(problem)) => _ = self.error(item.span(), problem),
                None => {}
            }
        }
    }

    pub(super) fn lint(&mut self, flow: &Flow, root: &'a Node) {
        if let (Some(Priority::Low), Some(Span::Fixed(span))) = (flow.priority, &flow.timeout)
            && let Some(node) = root.child("timeout").filter(|_| *span <= TIGHT_DEADLINE)
        {
            let message = format!("a low flow has only {} to finish", format_duration(*span));
            let help = "the time runs on while it is paused for other work; allow longer, or make it medium";
            self.advise(Code::LowTightDeadline, node.name_span(), message).help(help.to_owned());
        }
        let tasks = flow.within(vec![&flow.tasks]);
        if tasks.len() > MOST_TASKS {
            return;
        }
        let homes = flow.functions.iter().filter_map(|(name, task)| {
            let node = root.child("use")?.child("functions")?.child(name)?;
            Some((node, flow.within(task.kind.lists()).into_iter().chain([task]).map(std::ptr::from_ref).collect()))
        });
        let homes: Vec<(&Node, HashSet<_>)> = homes.collect();
        // What is in a function is pointed out at the function.
        let mut advise = |code, task: &Task, message, help: &str| {
            let home = homes.iter().find(|home| home.1.contains(&std::ptr::from_ref(task))).map(|home| home.0);
            if let Some(node) = home.or_else(|| node_at(root, &task.pointer)) {
                self.advise(code, node.name_span(), message).help(help.to_owned());
            }
        };
        if let Some((pointer, how)) = flow.unsaved_stretch().filter(|_| flow.residency.is_manual == Some(true)) {
            let task = tasks.iter().find(|task| std::ptr::eq(&*task.pointer, pointer));
            task.inspect(|task| advise(Code::LongUnsavedStretch, task, how, UNSAVED_REMEDY));
        }
        for task in tasks {
            match &task.kind {
                Kind::Zone { tasks, is_transaction: false } => {
                    for action in flow.within(vec![tasks]).into_iter().filter(|it| it.acts()) {
                        if let Some(Span::Fixed(span)) = action.timeout
                            && span >= SLOW_ACTION
                        {
                            let message = format!("an action in a no-persist zone may take {}", format_duration(span));
                            advise(Code::SlowActionInZone, action, message, SLOW_ZONE_REMEDY);
                        }
                    }
                }
                Kind::For(each) if !flow.within(vec![&each.tasks]).iter().any(|it| it.acts() || it.pauses()) => {
                    let is_sure = |it: &&Task| matches!(it.kind, Kind::Persist) && it.condition.is_none();
                    let message = "each pass of this loop is checkpointed, though none acts".to_owned();
                    let persist = each.tasks.by_name.values().find(is_sure);
                    persist.inspect(|it| advise(Code::FrequentPersist, it, message, PERSIST_REMEDY));
                }
                _ => {}
            }
        }
    }
}
