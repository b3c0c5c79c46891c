//! Shares out among the levels the backlog that one batch works off: due timers, deliveries or event starts.
//!
//! The levels are served from high to low. Each may use all that is left, less the shares of those below it. So high
//! work never waits behind a backlog of lower work, and no level is starved.

use crate::Priority;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    pub(crate) left: usize,
    /// By priority, as a number: what is kept for the levels below.
    pub(crate) kept: [usize; 3],
}

impl Budget {
    /// `weights` are by priority, as a number.
    pub fn new(total: usize, weights: [u64; 3]) -> Self {
        let sum = weights.iter().sum::<u64>().max(1);
        let [high, medium, low] = weights.map(|weight| (total * weight as usize / sum as usize).max(1));
        Self { left: total.max(high + medium + low), kept: [medium + low, low, 0] }
    }

    pub fn allowance(&self, level: Priority) -> usize {
        self.left.saturating_sub(self.kept[level as usize])
    }

    pub fn spend(&mut self, count: usize) {
        self.left = self.left.saturating_sub(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn served(weights: [u64; 3], backlog: [usize; 3]) -> [usize; 3] {
        let mut budget = Budget::new(42, weights);
        Priority::ALL.map(|level| {
            let count = budget.allowance(level).min(backlog[level as usize]);
            budget.spend(count);
            count
        })
    }

    #[test]
    fn backlogs_share_by_weight_and_lower_ones_get_what_higher_ones_leave() {
        assert_eq!(served([16, 4, 1], [99, 99, 99]), [32, 8, 2]);
        assert_eq!(served([16, 4, 1], [1, 0, 99]), [1, 0, 41]);
        assert_eq!(served([1, 1, 1000], [99, 99, 99]), [1, 1, 41]);
    }
}
