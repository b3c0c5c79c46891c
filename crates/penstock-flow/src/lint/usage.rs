//! What a flow's shape says of how it will use a host.

use std::collections::HashSet;
use std::time::Duration;

use crate::definition::model::{Flow, Kind, Span, Task, Tasks};

/// So many actions in a row are too many to repeat.
const LONG_STRETCH: usize = 10;

impl Task {
    pub(crate) fn acts(&self) -> bool {
        matches!(self.kind, Kind::Action { .. })
    }

    pub(crate) fn pauses(&self) -> bool {
        match &self.kind {
            Kind::Wait(_) | Kind::Listen(_) => true,
            Kind::Child(call) => call.is_awaited,
            Kind::Try(guarded) => guarded.retry.as_ref().is_some_and(|retry| retry.delay.is_some()),
            _ => false,
        }
    }

    /// Whether it leads to a checkpoint even under `checkpoint: manual`.
    fn saves(&self) -> bool {
        use Kind::{Child, Emit, Listen, Persist, Wait, Zone};
        matches!(self.kind, Persist | Wait(_) | Listen(_) | Child(_) | Emit(_) | Zone { is_transaction: true, .. })
    }
}

impl Flow {
    /// The tasks of these lists, those within them and those of the functions that they call, in order.
    pub(crate) fn within<'a>(&'a self, lists: Vec<&'a Tasks>) -> Vec<&'a Task> {
        let tasks = |lists: Vec<&'a Tasks>| lists.into_iter().flat_map(|list| list.by_name.values().rev());
        let (mut left, mut found, mut called) = (Vec::from_iter(tasks(lists)), Vec::new(), HashSet::new());
        while let Some(task) = left.pop() {
            found.push(task);
            left.extend(tasks(task.kind.lists()));
            if let Kind::Call { function, .. } = &task.kind {
                left.extend(self.functions.get(function).filter(|_| called.insert(function)));
            }
        }
        found
    }

    /// The name of the first task at which it goes idle.
    pub fn first_pause(&self) -> Option<&str> {
        self.within(vec![&self.tasks]).into_iter().find(|task| task.pauses()).map(|task| &*task.name)
    }

    /// Each `wait` that is not computed, with its task's name.
    pub fn fixed_waits(&self) -> impl Iterator<Item = (&str, Duration)> {
        self.within(vec![&self.tasks]).into_iter().filter_map(|task| match task.kind {
            Kind::Wait(Span::Fixed(span)) => Some((&*task.name, span)),
            _ => None,
        })
    }

    /// Where, under `checkpoint: manual`, it would first have done much and saved nothing: a task's pointer, and how.
    pub fn unsaved_stretch(&self) -> Option<(&str, String)> {
        let (mut actions, mut judged) = (0, HashSet::new());
        self.within(vec![&self.tasks]).into_iter().find_map(|task| {
            actions = if task.saves() { 0 } else { actions + usize::from(task.acts()) };
            // A loop within one that saves is taken for a batch.
            if matches!(task.kind, Kind::For(_)) && !judged.contains(&std::ptr::from_ref(task)) {
                let inside = self.within(task.kind.lists());
                if inside.iter().any(|it| it.acts()) && !inside.iter().any(|it| it.saves()) {
                    return Some((
                        &*task.pointer,
                        format!("the loop `{}` acts in each pass, and saves in none", task.name),
                    ));
                }
                judged.extend(inside.into_iter().map(std::ptr::from_ref));
            }
            let how = || format!("{LONG_STRETCH} actions in a row, up to `{}`, save nothing", task.name);
            (actions >= LONG_STRETCH).then(|| (&*task.pointer, how()))
        })
    }
}
