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
    pub loaded: [VecDeque<(Uuid, Timestamp)>; 2],
    /// As of the last survey, less the claims made since. It may stop short of the true number.
    pub stored: [usize; 2],
    pub stored_resumed_since: Option<Timestamp>,
    /// Since when some have been waiting without a break.
    pub busy_since: Option<Timestamp>,
    resumed_in_a_row: u32,
    last_new_was_stored: bool,
}

impl Lines {
    fn len_of(&self, line: Line) -> usize {
        self.loaded[line as usize].len() + self.stored[line as usize]
    }

    pub fn len(&self) -> usize {
        self.len_of(Line::Resumed) + self.len_of(Line::New)
    }

    /// Takes a loaded instance out of its line.
    pub fn remove(&mut self, id: Uuid, line: Line) -> Option<Timestamp> {
        let line = &mut self.loaded[line as usize];
        line.remove(line.iter().position(|waiter| waiter.0 == id)?).map(|waiter| waiter.1)
    }

    pub fn pop(&mut self) -> Option<Pick> {
        let is_turn_of_new = self.resumed_in_a_row + 1 >= NEW_ONE_IN;
        let order = if is_turn_of_new { [Line::New, Line::Resumed] } else { [Line::Resumed, Line::New] };
        let line = order.into_iter().find(|line| self.len_of(*line) > 0)?;
        let is_stored = match (self.loaded[line as usize].front(), line) {
            (None, _) => true,
            _ if self.stored[line as usize] == 0 => false,
            (Some((_, since)), Line::Resumed) => self.stored_resumed_since.is_none_or(|stored| stored <= *since),
            // Quick instances take turns with stored ones: memory cannot hold them until a backlog is through.
            (Some(_), Line::New) => !self.last_new_was_stored,
        };
        match line {
            Line::Resumed => self.resumed_in_a_row = self.resumed_in_a_row.saturating_add(1).min(NEW_ONE_IN),
            Line::New => (self.resumed_in_a_row, self.last_new_was_stored) = (0, is_stored),
        }
        if is_stored {
            self.stored[line as usize] -= 1;
            return Some(Pick::Stored(line));
        }
        self.loaded[line as usize].pop_front().map(|waiter| Pick::Loaded(waiter.0))
    }
}
