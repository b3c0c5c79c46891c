//! The instances of one level that wait for a worker: those in this host's memory, and those in the store.

use std::collections::VecDeque;

use penstock_flow::Timestamp;
use penstock_store::Line;
use uuid::Uuid;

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
    pub loaded: [VecDeque<(Uuid, Timestamp)>; 3],
    /// As of the last queue poll, less the claims made since. It may stop short of the true number.
    pub stored: [usize; 3],
    pub stored_resumed_since: Option<Timestamp>,
    /// Since when some have been waiting without a break.
    pub busy_since: Option<Timestamp>,
    resumed_in_a_row: u32,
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

    /// Takes a loaded instance out of its line.
    pub fn remove(&mut self, id: Uuid, line: Line) -> Option<Timestamp> {
        let line = &mut self.loaded[line as usize];
        line.remove(line.iter().position(|waiter| waiter.0 == id)?).map(|waiter| waiter.1)
    }

    pub fn pop(&mut self) -> Option<Pick> {
        let is_turn_of_new = self.resumed_in_a_row + 1 >= NEW_ONE_IN;
        // Instances with no fairness key take every other turn.
        let [new, other] = if self.last_new_was_keyed { [Line::New, Line::Keyed] } else { [Line::Keyed, Line::New] };
        let order = if is_turn_of_new { [new, other, Line::Resumed] } else { [Line::Resumed, new, other] };
        let line = order.into_iter().find(|line| self.len_of(*line) > 0)?;
        let is_stored = match (self.loaded[line as usize].front(), line) {
            (None, _) => true,
            _ if self.stored[line as usize] == 0 => false,
            (Some((_, since)), Line::Resumed) => self.stored_resumed_since.is_none_or(|stored| stored <= *since),
            // Quick instances take turns with stored ones: memory cannot hold them until a backlog is through.
            (Some(_), Line::New | Line::Keyed) => !self.last_new_was_stored,
        };
        match line {
            Line::Resumed => self.resumed_in_a_row = self.resumed_in_a_row.saturating_add(1).min(NEW_ONE_IN),
            Line::New => {
                (self.resumed_in_a_row, self.last_new_was_keyed, self.last_new_was_stored) = (0, false, is_stored)
            }
            Line::Keyed => (self.resumed_in_a_row, self.last_new_was_keyed) = (0, true),
        }
        if is_stored {
            self.stored[line as usize] -= 1;
            return Some(Pick::Stored(line));
        }
        self.loaded[line as usize].pop_front().map(|waiter| Pick::Loaded(waiter.0))
    }
}
