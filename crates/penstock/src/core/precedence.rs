//! Keeps a backlog of lower work out of the batch that high work waits for.
//!
//! Working off even a few items of a backlog takes many statements, and on PostgreSQL many round trips.

/// So many batches in a row may leave the backlog out. The next has it, so that it is not starved.
const MAX_IN_A_ROW: u8 = 2;

#[derive(Default)]
pub(crate) struct Precedence {
    in_a_row: u8,
}

impl Precedence {
    /// Whether the next batch is to leave the backlog out.
    pub fn skips_backlog(&mut self, has_high_work: bool) -> bool {
        let skips_backlog = has_high_work && self.in_a_row < MAX_IN_A_ROW;
        self.in_a_row = if skips_backlog { self.in_a_row + 1 } else { 0 };
        skips_backlog
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_high_work_leaves_every_third_batch_to_the_backlog() {
        let mut precedence = Precedence::default();
        let batches = [true, true, true, true, false, true, true, true].map(|it| precedence.skips_backlog(it));
        assert_eq!(batches, [true, true, false, true, false, true, true, false]);
    }
}
