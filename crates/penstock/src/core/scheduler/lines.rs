//! The instances of one level that wait for a worker: those in this host's memory, and those in the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use penstock_flow::Timestamp;
use penstock_store::Line;
use uuid::Uuid;

use crate::core::rotation::Rotation;

/// Of so many starts, one goes to a new instance even while others wait to resume.
const NEW_ONE_IN: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Pick {
    Loaded(Uuid),
    Stored(Line),
}

/// Each array is by line, as a number.
#[derive(Default)]
pub(super) struct Lines {
    pub loaded: [Rotation<(Uuid, Timestamp)>; 3],
    /// As of the last queue poll, less the claims made since. It may stop short of the true number.
    pub stored: [usize; 3],
    pub stored_resumed_since: Option<Timestamp>,
    /// The namespaces that have stored instances waiting to resume.
    pub stored_resuming: BTreeSet<Arc<str>>,
    /// Since when some have been waiting without a break.
    pub busy_since: Option<Timestamp>,
    resumed_in_a_row: u32,
    last_resumed_was_stored: bool,
    last_new_was_stored: bool,
    last_new_was_keyed: bool,
}

impl Lines {
    fn len_of(&self, line: Line) -> usize {
        self.loaded[line as usize].len() + self.stored[line as usize]
    }

    pub fn len(&self) -> usize {
        Line::ALL.into_iter().map(|line| self.len_of(line)).sum()
    }

    /// Takes a loaded instance out of its line. Gives its namespace, and when it joined.
    pub fn remove(&mut self, id: Uuid, line: Line) -> Option<(Arc<str>, Timestamp)> {
        self.loaded[line as usize].remove(|waiter| waiter.0 == id).map(|(namespace, (_, since))| (namespace, since))
    }

    fn several_namespaces_resume(&self) -> bool {
        let loaded = self.loaded[Line::Resumed as usize].namespaces().map(|(namespace, _)| namespace);
        let mut all = loaded.chain(&self.stored_resuming);
        all.next().is_some_and(|first| all.any(|other| other != first))
    }

    pub fn pop(&mut self) -> Option<Pick> {
        let is_turn_of_new = self.resumed_in_a_row + 1 >= NEW_ONE_IN;
        // Instances with no fairness key take every other turn.
        let [new, other] = if self.last_new_was_keyed { [Line::New, Line::Keyed] } else { [Line::Keyed, Line::New] };
        let order = if is_turn_of_new { [new, other, Line::Resumed] } else { [Line::Resumed, new, other] };
        let line = order.into_iter().find(|line| self.len_of(*line) > 0)?;
        let is_stored = match (self.loaded[line as usize].iter().next(), line) {
            (None, _) => true,
            _ if self.stored[line as usize] == 0 => false,
            // By age, one namespace's backlog on either side would come before all that others have on the other.
            (Some(_), Line::Resumed) if self.several_namespaces_resume() => !self.last_resumed_was_stored,
            (Some((_, since)), Line::Resumed) => self.stored_resumed_since.is_none_or(|stored| stored <= *since),
            // Quick instances take turns with stored ones: memory cannot hold them until a backlog is through.
            (Some(_), Line::New | Line::Keyed) => !self.last_new_was_stored,
        };
        match line {
            Line::Resumed => {
                self.resumed_in_a_row = self.resumed_in_a_row.saturating_add(1).min(NEW_ONE_IN);
                self.last_resumed_was_stored = is_stored;
            }
            Line::New => {
                (self.resumed_in_a_row, self.last_new_was_keyed, self.last_new_was_stored) = (0, false, is_stored)
            }
            Line::Keyed => (self.resumed_in_a_row, self.last_new_was_keyed) = (0, true),
        }
        if is_stored {
            self.stored[line as usize] -= 1;
            return Some(Pick::Stored(line));
        }
        self.loaded[line as usize].pop().map(|waiter| Pick::Loaded(waiter.0))
    }
}
