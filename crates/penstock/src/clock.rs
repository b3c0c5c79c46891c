//! The engine's time of day.

use std::time::{Duration, SystemTime};

use penstock_flow::Timestamp;
use tokio::time::Instant;

/// Sleeps count monotonic time, which misses a suspended machine and a corrected clock. So long ones are cut up.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub enum Clock {
    System,
    /// Follows tokio's clock, which a test can pause and move.
    Virtual {
        began: Instant,
        at: Timestamp,
    },
}

impl Clock {
    pub fn now(self) -> Timestamp {
        match self {
            Self::System => SystemTime::now().into(),
            Self::Virtual { began, at } => at + began.elapsed(),
        }
    }

    /// Never returns early, and with no time never returns.
    pub(crate) async fn sleep_until(self, time: Option<Timestamp>) {
        let Some(time) = time else { return std::future::pending().await };
        while self.now() < time {
            tokio::time::sleep(time.since(self.now()).min(LONGEST_SLEEP)).await;
        }
    }
}
