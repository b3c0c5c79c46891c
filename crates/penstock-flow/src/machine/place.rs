//! The way from the root to the task at hand. It gives a task its variables, its pointer and its idempotency key.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::model::Task;
use crate::value::Value;

#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    parent: Option<&'a Place<'a>>,
    step: Step<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Root,
    Task {
        name: &'a str,
        visit: u64,
    },
    Branch,
    Zone,
    Pass {
        /// Of the item and of its index.
        names: (&'a str, &'a str),
        index: usize,
        item: &'a Value,
    },
    Handler {
        variable: &'a str,
        error: &'a Value,
    },
    /// Into a function, from the task with this pointer.
    Call {
        pointer: &'a str,
    },
    /// Into a list of an extension.
    Extension {
        number: usize,
        is_after: bool,
    },
}

impl<'a> Place<'a> {
    pub const ROOT: Place<'static> = Place { parent: None, step: Step::Root };

    pub fn inside(&'a self, step: Step<'a>) -> Self {
        Self { parent: Some(self), step }
    }

    /// From the innermost outward.
    fn steps(&self) -> impl Iterator<Item = Step<'a>> {
        std::iter::successors(Some(*self), |place| place.parent.copied()).map(|place| place.step)
    }

    /// How many tasks enclose it.
    pub fn depth(&self) -> usize {
        self.steps().filter(|step| matches!(step, Step::Task { .. })).count()
    }

    pub fn is_in_branch(&self) -> bool {
        self.steps().any(|step| matches!(step, Step::Branch))
    }

    pub fn is_in_zone(&self) -> bool {
        self.steps().any(|step| matches!(step, Step::Zone))
    }

    pub fn is_in_extension(&self) -> bool {
        self.steps().any(|step| matches!(step, Step::Extension { .. }))
    }

    /// A loop or error variable. A function does not see its caller's, nor an extension those of its task.
    pub fn variable(&self, name: &str) -> Option<Value> {
        self.steps().take_while(|step| !matches!(step, Step::Call { .. } | Step::Extension { .. })).find_map(|step| {
            match step {
                Step::Pass { names, item, .. } if names.0 == name => Some(item.clone()),
                Step::Pass { names, index, .. } if names.1 == name => Some(index.into()),
                Step::Handler { variable, error } if variable == name => Some(error.clone()),
                _ => None,
            }
        })
    }

    /// The pointer of the task that called the function around it, if any.
    pub fn prefix(&self) -> &'a str {
        let prefix = self.steps().find_map(|step| match step {
            Step::Call { pointer } => Some(pointer),
            Step::Extension { .. } => Some(""),
            _ => None,
        });
        prefix.unwrap_or("")
    }

    pub fn pointer(&self, task: &Task) -> Arc<str> {
        pointer(self.prefix(), task)
    }

    /// Differs for each pass of a loop and each jump back, and not for a retry.
    /// Services have seen these keys, so the derivation must never change.
    pub fn key(&self, instance: Uuid) -> Uuid {
        let mut hash = Sha256::new_with_prefix(instance.as_bytes());
        for step in self.steps() {
            let (tag, number, name) = match step {
                Step::Task { name, visit } => (b't', visit, name),
                Step::Pass { index, .. } => (b'p', index as u64, ""),
                Step::Handler { .. } => (b'h', 0, ""),
                Step::Extension { number, is_after } => (if is_after { b'a' } else { b'b' }, number as u64, ""),
                Step::Root | Step::Branch | Step::Zone | Step::Call { .. } => continue,
            };
            hash.update([tag]);
            hash.update(number.to_le_bytes());
            hash.update((name.len() as u64).to_le_bytes());
            hash.update(name);
        }
        let digest = hash.finalize();
        uuid::Builder::from_custom_bytes(std::array::from_fn(|at| digest[at])).into_uuid()
    }
}

pub(super) fn pointer(prefix: &str, task: &Task) -> Arc<str> {
    if prefix.is_empty() { task.pointer.clone() } else { format!("{prefix}{}", task.pointer).into() }
}
