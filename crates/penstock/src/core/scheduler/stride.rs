//! Chooses the level whose instance starts next.
//!
//! Levels take turns in proportion to their weights, because under strict priority steady urgent work
//! would starve everything else.

use penstock_store::Priority;

pub(super) struct Stride {
    /// What one start costs each level: the inverse of its weight, scaled to a whole number.
    costs: [u64; 3],
    /// What each level has spent.
    passes: [u64; 3],
    /// The pass at which the last start was made.
    present: u64,
}

impl Stride {
    pub fn new(weights: [u64; 3]) -> Self {
        let round: u64 = weights.iter().product();
        Self { costs: weights.map(|weight| round / weight), passes: [0; 3], present: 0 }
    }

    /// A level that was away keeps its debt, and comes back with no credit.
    fn pass(&self, level: Priority) -> u64 {
        self.passes[level as usize].max(self.present)
    }

    /// Chooses among `levels`, the higher on a tie, and charges it for one start.
    pub fn choose(&mut self, levels: impl Iterator<Item = Priority>) -> Option<Priority> {
        let level = levels.min_by_key(|level| self.pass(*level))?;
        self.present = self.pass(level);
        self.passes[level as usize] = self.present + self.costs[level as usize];
        Some(level)
    }
}
