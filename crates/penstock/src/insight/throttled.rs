//! Keeps a costly read to a small share of the time, however often it is asked for and however long it takes.

use std::time::{Duration, Instant};

use crate::error::Error;

/// After a read, its answer stands for this many times as long as it took.
const REST: u32 = 200;

pub(crate) struct Throttled<T>(Option<(T, Instant)>);

impl<T> Default for Throttled<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone> Throttled<T> {
    /// The answer is no older than `longest`, whatever that costs.
    pub async fn get(&mut self, longest: Duration, read: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let began = Instant::now();
        match &self.0 {
            Some((answer, until)) if began < *until => Ok(answer.clone()),
            _ => Ok(self.0.insert((read.await?, began + (began.elapsed() * REST).min(longest))).0.clone()),
        }
    }
}
