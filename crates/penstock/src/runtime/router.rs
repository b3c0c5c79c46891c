//! Tells the store which topics an event has.

use parking_lot::Mutex;
use penstock_flow::{Timestamp, Value};
use penstock_store::{Micros, Topic};

/// With the number of the last pattern that it has learnt.
#[derive(Default)]
pub(crate) struct Router(Mutex<(penstock_flow::events::Router, i64)>);

impl std::fmt::Debug for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Router")
    }
}

impl penstock_store::Router for Router {
    fn last_pattern(&self) -> i64 {
        self.0.lock().1
    }

    fn learn(&self, number: i64, pattern: String) {
        let (router, last) = &mut *self.0.lock();
        router.learn(pattern);
        *last = number;
    }

    fn topics(&self, event: &penstock_store::Event, now: Micros) -> Vec<(Topic, bool)> {
        let router = &mut self.0.lock().0;
        let event = (!router.is_empty()).then(|| Value::from_stored(&event.json).ok()).flatten();
        event.map(|event| router.topics(&event, Timestamp::from_micros(now))).unwrap_or_default()
    }
}
