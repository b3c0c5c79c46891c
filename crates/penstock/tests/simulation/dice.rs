//! Chance, from a seed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

pub struct Dice(u64);

impl Dice {
    /// Each part of a run has dice of its own, so that one more throw in one does not change the others.
    pub fn of(seed: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        seed.hash(&mut hasher);
        Self(hasher.finish())
    }

    pub fn within(&mut self, range: Range<u64>) -> u64 {
        *self = Self::of(self.0);
        range.start + self.0 % (range.end - range.start)
    }

    pub fn percent(&mut self, chance: u64) -> bool {
        self.within(0..100) < chance
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..choices.len() as u64) as usize].clone()
    }
}
