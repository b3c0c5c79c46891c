//! The tasks at which an instance waits, in the form by which listings find it.
//!
//! They are part of an instance's *kind*, with its status, its priority and its definition. A store has few kinds however
//! many instances it has, so a listing matches the kinds, and then reads only their instances from an index.

use std::sync::Arc;

/// It matches every search. It stands for a running instance's tasks, which change too often to be indexed.
pub(crate) const ANY_TASKS: &str = "*";
/// PostgreSQL limits the size of an index entry.
const MAX_BYTES: usize = 1000;

/// The JSON Pointers of some tasks, unescaped, each followed by a space.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tasks(pub(crate) Option<Arc<str>>);

fn unescape(pointer: &str) -> String {
    pointer.replace("~1", "/").replace("~0", "~")
}

impl Tasks {
    pub fn new<'a>(pointers: impl IntoIterator<Item = &'a str>) -> Self {
        let mut pointers = Vec::from_iter(pointers);
        pointers.sort_unstable();
        pointers.dedup();
        let mut text = String::with_capacity(pointers.iter().map(|pointer| pointer.len() + 1).sum());
        for pointer in pointers {
            if pointer.contains('~') {
                text += &unescape(pointer)
            } else {
                text += pointer
            }
            text.push(' ');
        }
        let fits = text.len() <= MAX_BYTES && !text.contains('\0');
        Self(Some(if fits { text.into() } else { ANY_TASKS.into() }))
    }
}

/// A pattern for LIKE, with no escape character, that matches at least the [`Tasks`] that have this task.
/// The task is given as a pointer, or as its last names.
pub(crate) fn pattern(task: &str) -> String {
    let end = &task[(task.len().saturating_sub(MAX_BYTES)..).find(|at| task.is_char_boundary(*at)).unwrap_or(0)..];
    // A name may itself begin with a slash, and then has no escapes.
    let anchored = if task.starts_with('/') { end.replace("~1", "%").replace("~0", "~%") } else { format!("/{end}") };
    format!("%{} %", anchored.replace('/', "%/").replace('\0', "%"))
}
