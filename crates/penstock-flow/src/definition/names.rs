//! How people name a task: by its own name, by the names that lead to it, or by its JSON Pointer.

use super::model::{Flow, Task};

/// The names in a task's pointer: `/do/1/pay/try/0/charge` is `pay/charge`.
pub fn task_name(pointer: &str) -> String {
    let (mut names, mut parts) = (Vec::new(), pointer.split('/'));
    while parts.any(|part| part.parse::<usize>().is_ok()) {
        names.extend(parts.next().map(|name| name.replace("~1", "/").replace("~0", "~")));
    }
    names.join("/")
}

/// If a pointer is that of an undo, or of a task in one: the pointer of the task that it undoes.
pub fn undone_task(pointer: &str) -> Option<&str> {
    let (mut length, mut is_name) = (0, false);
    for part in pointer.split('/') {
        if part == "undo" && !is_name && length > 0 {
            return pointer.get(..length - 1);
        }
        (length, is_name) = (length + part.len() + 1, !is_name && part.parse::<usize>().is_ok());
    }
    None
}

/// Whether `name` is this pointer, or the last of its names.
pub fn is_named(pointer: &str, name: &str) -> bool {
    let is_whole = |outer: &str| outer.is_empty() || outer.ends_with('/');
    pointer == name || task_name(pointer).strip_suffix(name).is_some_and(is_whole)
}

impl Task {
    /// A function's own task has no pointer, and goes by the function's name.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        *self.name == *name || (name.contains('/') && is_named(&self.pointer, name))
    }

    /// The names that lead to it, within its function if it is in one.
    pub(crate) fn names(&self) -> String {
        if self.pointer.is_empty() { self.name.to_string() } else { task_name(&self.pointer) }
    }
}

/// Those of its functions and extensions too.
pub(crate) fn every_task(flow: &Flow) -> Vec<&Task> {
    let extended = flow.extensions.iter().flat_map(|extension| [&extension.before, &extension.after]);
    let mut all = Vec::from_iter(extended.chain([&flow.tasks]).flat_map(|tasks| tasks.by_name.values()));
    all.extend(flow.functions.values());
    let mut at = 0;
    while let Some(&task) = all.get(at) {
        all.extend(task.kind.lists().into_iter().flat_map(|tasks| tasks.by_name.values()));
        at += 1;
    }
    all
}
