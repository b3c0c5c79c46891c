//! The engine's time of day.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use penstock_flow::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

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

    /// It tells the time at which it was made. A virtual clock's are the same in each run, which has its own thread.
    pub(crate) fn new_id(self) -> Uuid {
        thread_local!(static MADE: Cell<u128> = const { Cell::new(0) });
        if matches!(self, Self::System) {
            return Uuid::now_v7();
        }
        let [.., a, b, c, d, e, f, g, h, i, j] = MADE.replace(MADE.get() + 1).to_be_bytes();
        let millis = self.now().since(Timestamp::MIN).as_millis() as u64;
        uuid::Builder::from_unix_timestamp_millis(millis, &[a, b, c, d, e, f, g, h, i, j]).into_uuid()
    }

    /// One that cannot be guessed, unless the clock is virtual.
    pub(crate) fn new_secret(self) -> Uuid {
        if matches!(self, Self::System) { Uuid::from_u128(rand::random()) } else { self.new_id() }
    }

    /// Never returns early, and with no time never returns.
    pub(crate) async fn sleep_until(self, time: Option<Timestamp>) {
        let Some(time) = time else { return std::future::pending().await };
        while self.now() < time {
            tokio::time::sleep(time.since(self.now()).min(LONGEST_SLEEP)).await;
        }
    }
}
