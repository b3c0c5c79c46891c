//! What may stand in a no-persist zone or a transaction, and where those may stand.
//!
//! A function or an extension is judged from each kind of place that reaches it, so this is a walk of its own.

use std::collections::HashSet;

use super::extensions::FAMILIES;
use super::tasks::keyword_of;
use super::{Loader, Node};
use crate::expr::value::Value;
use crate::lint::advice::Code;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Within {
    zone: bool,
    transaction: bool,
    /// Or a parallel loop.
    fork: bool,
    extension: bool,
}

fn setting<'a>(task: &'a Node, name: &str, value: bool) -> Option<&'a Node> {
    task.child("metadata")?.child("penstock")?.child(name).filter(|node| node.value == Value::Bool(value))
}

pub(super) fn tasks_of(list: Option<&Node>) -> impl Iterator<Item = &Node> {
    list.into_iter().flat_map(|list| &list.children).filter_map(|item| item.children.first())
}

fn extends(extension: &Node, task: &Node) -> bool {
    let word = extension.child("extend").and_then(|word| word.value.as_str()).unwrap_or_default().trim();
    let family = FAMILIES.iter().find(|family| family.0.eq_ignore_ascii_case(word));
    family.zip(keyword_of(task)).is_some_and(|(family, keyword)| family.1.contains(&keyword))
}

impl<'a> Loader<'a> {
    pub(super) fn check_zones(&mut self, root: &'a Node) {
        let mut left: Vec<_> = tasks_of(root.child("do")).map(|task| (task, Within::default())).collect();
        let (mut called, mut extended) = (HashSet::new(), HashSet::new());
        let extensions = root.child("use").and_then(|declared| declared.child("extensions"));
        while let Some((task, outer)) = left.pop() {
            self.task = Some(task.key.clone());
            let name = task.child("call").and_then(|call| call.value.as_str());
            let declared = |name| self.declared.get("functions")?.child(name);
            let function = name.filter(|name| !super::actions::is_built_in(name)).and_then(declared);
            let settings = task.child("metadata").and_then(|metadata| metadata.child("penstock"));
            let undo = settings.and_then(|it| it.child("undo"));
            let undo_function = undo.and_then(|undo| undo.value.as_str()).and_then(declared);
            let inner = self.enter(task, outer);
            if let Some(undo) = undo.filter(|_| outer.zone) {
                self.error(undo.name_span(), "`undo` cannot stand in a no-persist zone or a transaction")
                    .help("it needs a checkpoint; put it on the zone's or the transaction's own task".to_owned());
            } else if let Some(function) = undo_function.filter(|it| called.insert((&it.key, outer))) {
                left.push((function, outer));
            }
            if let Some(limit) = settings.and_then(|it| it.child("limit")).filter(|_| outer.transaction) {
                self.error(limit.name_span(), "`limit` cannot stand in a transaction, where nothing may wait")
                    .help("put it on the transaction's own task".to_owned());
            }
            match function {
                Some(function) if called.insert((&function.key, inner)) => left.push((function, inner)),
                Some(_) => {}
                None => self.check_contents(task, name, outer),
            }
            for extension in tasks_of(extensions).filter(|it| !outer.extension && extends(it, task)) {
                if extended.insert((&extension.key, outer)) {
                    let tasks = ["before", "after"].into_iter().flat_map(|list| tasks_of(extension.child(list)));
                    left.extend(tasks.map(|task| (task, Within { extension: true, ..outer })));
                }
            }
            let inner =
                Within { fork: inner.fork || settings.is_some_and(|it| it.child("concurrency").is_some()), ..inner };
            let below = |key, list| task.child(key).and_then(|node| node.child(list));
            let lists = [task.child("do"), task.child("try"), below("catch", "do"), below("foreach", "do")];
            left.extend(lists.into_iter().flat_map(tasks_of).map(|task| (task, inner)));
            left.extend(tasks_of(below("fork", "branches")).map(|task| (task, Within { fork: true, ..inner })));
        }
        self.task = None;
    }

    fn enter(&mut self, task: &'a Node, outer: Within) -> Within {
        let (transaction, zone) = (setting(task, "transaction", true), setting(task, "persist", false));
        let Some(node) = transaction.or(zone) else { return outer };
        let problem = match (transaction, outer) {
            (_, Within { transaction: true, .. }) => Some("a transaction cannot hold another zone or transaction"),
            (Some(_), Within { zone: true, .. }) => {
                Some("a transaction ends with a checkpoint, so a zone cannot hold one")
            }
            (None, Within { fork: true, zone: false, .. }) => Some(
                "a no-persist zone cannot stand under a fork or a parallel loop, whose other branches need their checkpoints",
            ),
            _ => None,
        };
        problem.map(|problem| self.error(node.name_span(), problem));
        Within { zone: true, transaction: transaction.is_some(), ..outer }
    }

    fn has_pool(&self, task: &Node, call: &str) -> bool {
        let own = task.child("metadata").and_then(|metadata| metadata.child("penstock")?.child("pool"));
        !super::actions::is_built_in(call) && (own.is_some() || self.default_pool.is_some())
    }

    fn check_contents(&mut self, task: &'a Node, call: Option<&str>, within: Within) {
        let retry = task.child("catch").and_then(|catch| catch.child("retry"));
        let found = ["listen", "emit", "wait", "run", "call"].into_iter().find_map(|key| task.child(key)).or(retry);
        let child = task.child("run").and_then(|run| run.child("workflow"));
        let Some(node) = child.or(setting(task, "catchCancel", true)).or(found).filter(|_| within.zone) else { return };
        let mut what = call.map_or_else(|| format!("`{}`", node.key), |name| format!("`call: {name}`"));
        if within.extension {
            what += ", which an extension adds,";
        }
        match (&*node.key, call, within.transaction) {
            (_, Some("sql"), true) => {}
            (_, _, true) => {
                let help =
                    "a transaction holds the store's writer, so only `call: sql` may act in it, and nothing wait";
                self.error(node.name_span(), format!("{what} cannot stand in a transaction")).help(help.to_owned());
            }
            ("listen" | "emit" | "workflow" | "catchCancel", ..) | (_, Some("persist" | "sql"), _) => {
                self.error(node.name_span(), format!("{what} cannot stand in a no-persist zone"))
                    .help("it needs a checkpoint, and a zone has none".to_owned());
            }
            (_, Some(name), _) if self.has_pool(task, name) => {
                self.error(
                    node.name_span(),
                    format!("{what} goes to a runner, so it cannot stand in a no-persist zone"),
                )
                .help("it needs a checkpoint, and a zone has none".to_owned());
            }
            ("wait", ..) => {
                self.advise(
                    Code::WaitInZone,
                    node.name_span(),
                    "a `wait` in a no-persist zone keeps the instance in memory",
                )
                .help("after a crash or a shutdown, the zone begins again".to_owned());
            }
            _ => {}
        }
    }
}
