//! The shape of a flow, for drawing it: its tasks, what each holds, and where each leads.

use serde::Serialize;

use crate::definition::model::{Flow, Kind, Task, Tasks, Then};
use crate::expr::value::Value;

#[derive(Debug, Serialize)]
pub struct Node {
    /// Its JSON Pointer, as histories give it. Those of a function's tasks begin with that of its call.
    pub task: String,
    pub name: String,
    pub kind: &'static str,
    /// What it calls, awaits or loops over.
    pub detail: Option<String>,
    /// Its `if`.
    pub condition: Option<String>,
    pub lists: Vec<List>,
    /// Every way on from it.
    pub edges: Vec<Edge>,
}

#[derive(Debug, Serialize)]
pub struct List {
    /// `do`, `branch`, `try` or `catch`.
    pub role: &'static str,
    pub tasks: Vec<Node>,
}

#[derive(Debug, Serialize)]
pub struct Edge {
    /// `continue`, `exit`, `end` or the name of a task in the same list.
    pub to: String,
    /// The name of a switch's case, or `caught`.
    pub label: Option<String>,
}

impl Flow {
    pub fn outline(&self) -> Vec<Node> {
        nodes(&self.tasks)
    }

    /// The JSON Schema of its input, as JSON.
    pub fn input_schema(&self) -> Option<String> {
        at(&self.definition, "input/schema/document").map(Value::to_json)
    }
}

fn at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('/').try_fold(value, Value::get)
}

fn nodes(tasks: &Tasks) -> Vec<Node> {
    tasks.by_name.values().map(node).collect()
}

fn node(task: &Task) -> Node {
    let list = |role, tasks: &Tasks| List { role, tasks: nodes(tasks) };
    let mut lists: Vec<_> = match &task.kind {
        Kind::Fork { branches, .. } => {
            branches.by_name.values().map(|branch| List { role: "branch", tasks: vec![node(branch)] }).collect()
        }
        Kind::Try(guarded) => [list("try", &guarded.tasks)]
            .into_iter()
            .chain(guarded.handler.iter().map(|it| list("catch", it)))
            .collect(),
        kind => kind.lists().into_iter().map(|tasks| list("do", tasks)).collect(),
    };
    lists.retain(|list| !list.tasks.is_empty());
    Node {
        task: task.pointer.to_string(),
        name: task.name.to_string(),
        kind: task.kind.label(),
        detail: detail(task),
        condition: task.condition.as_ref().map(|it| it.code.trim().to_owned()),
        lists,
        edges: edges(task),
    }
}

fn detail(task: &Task) -> Option<String> {
    let text = |path: &str| at(&task.definition, path).map(Value::to_text);
    match &task.kind {
        Kind::Fork { compete, .. } => compete.then(|| "the first wins".to_owned()),
        Kind::Try(guarded) => guarded.retry.as_ref().map(|_| "with retries".to_owned()),
        Kind::For(_) => text("for/in"),
        Kind::Wait(crate::definition::model::Span::Fixed(duration)) => Some(crate::time::format_duration(*duration)),
        Kind::Wait(_) => text("wait"),
        Kind::Emit(_) => text("emit/event/with/type"),
        Kind::Listen(_) => text("listen/to/one/with/type"),
        Kind::Child(_) => text("run/workflow/name"),
        Kind::Raise(_) => text("raise/error/title"),
        // Not an endpoint or a command, which may have credentials written in it.
        kind if kind.label() == "http" => text("with/method").map(|method| method.to_uppercase()),
        kind if matches!(kind.label(), "call" | "function") => text("call"),
        _ => text("with/operationId"),
    }
}

fn edges(task: &Task) -> Vec<Edge> {
    let edge = |then: &Then, label: Option<&str>| {
        let to = match then {
            Then::Continue => "continue",
            Then::Exit => "exit",
            Then::End => "end",
            Then::Goto(name) => name,
        };
        Edge { to: to.to_owned(), label: label.map(str::to_owned) }
    };
    let mut edges = match &task.kind {
        Kind::Switch { cases, default } => {
            let written = task.definition.get("switch").and_then(Value::as_array).unwrap_or_default();
            let written = written.iter().filter_map(|case| case.as_object()?.iter().next());
            let names = written.filter(|case| case.1.get("when").is_some()).map(|case| case.0);
            let cases = cases.iter().zip(names).map(|(case, name)| edge(&case.1, Some(name)));
            cases.chain([edge(default.as_ref().unwrap_or(&task.then), None)]).collect()
        }
        Kind::Raise(_) => Vec::new(),
        Kind::Try(guarded) => {
            [edge(&task.then, None)].into_iter().chain(guarded.then.iter().map(|it| edge(it, Some("caught")))).collect()
        }
        _ => vec![edge(&task.then, None)],
    };
    if task.condition.is_some() && edges.iter().all(|edge| edge.to != "continue") {
        edges.push(edge(&Then::Continue, Some("skipped")));
    }
    edges
}
