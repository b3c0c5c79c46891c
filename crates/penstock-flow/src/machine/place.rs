//! The way from the root to the task at hand. It gives a task its variables, its pointer and its idempotency key.

use std::sync::Arc;

use uuid::Uuid;

use super::keys::{ItemIds, PassId};
use crate::definition::model::{Loop, Task};
use crate::expr::value::Value;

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
        id: PassId<'a>,
    },
    /// Into a `try` task's list or its handler.
    Try {
        /// Counted from 1, within a list that may be retried.
        attempt: Option<u32>,
        /// How often its `catchCancel` handler had run before this visit.
        cleanups: u32,
        /// Within its list, if the flow has undos.
        scope: Option<Uuid>,
    },
    /// Into an undo, with what its keys derive from.
    Undo {
        seed: Uuid,
    },
    /// Into the body of a task, with the seed that its `idempotencyKey` gives, if it has one.
    Keyed(Option<Uuid>),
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

impl<'a> Step<'a> {
    /// `None` past the last item.
    pub fn pass(each: &'a Loop, items: &'a Value, ids: &'a ItemIds, index: usize) -> Option<Self> {
        let items = items.as_array()?;
        Some(Self::Pass { names: (&each.each, &each.at), index, item: items.get(index)?, id: PassId::Item(ids, items) })
    }
}

impl<'a> Place<'a> {
    pub const ROOT: Place<'static> = Place { parent: None, step: Step::Root };

    pub fn inside(&'a self, step: Step<'a>) -> Self {
        Self { parent: Some(self), step }
    }

    pub fn parent(&self) -> Option<&'a Self> {
        self.parent
    }

    pub fn step(&self) -> Step<'a> {
        self.step
    }

    /// From the innermost outward.
    pub fn steps(&self) -> impl Iterator<Item = Step<'a>> {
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

    /// Of the nearest `try` task around it that retries.
    pub fn attempt(&self) -> Option<u32> {
        self.steps().find_map(|step| if let Step::Try { attempt, .. } = step { attempt } else { None })
    }

    /// Those of the `try` tasks whose lists it is in.
    pub fn scopes(&self) -> impl Iterator<Item = Uuid> {
        self.steps().filter_map(|step| if let Step::Try { scope, .. } = step { scope } else { None })
    }

    /// That of a task itself, given that or the place of its body.
    pub fn of_task(&'a self) -> &'a Self {
        self.parent.filter(|_| matches!(self.step, Step::Keyed(_))).unwrap_or(self)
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
}

pub(super) fn pointer(prefix: &str, task: &Task) -> Arc<str> {
    if prefix.is_empty() { task.pointer.clone() } else { format!("{prefix}{}", task.pointer).into() }
}
