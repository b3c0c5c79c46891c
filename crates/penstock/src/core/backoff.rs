//! The gaps between repeated tries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Each gap is longer than the last by a factor, up to the longest.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, factor: f32, longest: Duration) -> Self {
        let gaps = ExponentialBuilder::new().with_min_delay(first.min(longest)).with_factor(factor);
        Self(gaps.with_max_delay(longest).without_max_times().build())
    }

    pub fn next_gap(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }
}
