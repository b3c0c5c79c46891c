//! Tells the store which topics an event has.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use penstock_flow::{Timestamp, Value};
use penstock_store::{Micros, Topic};

/// With the number of the last pattern that it has learnt. The patterns of each namespace's confined flows are kept apart,
/// so that one team's expressions do not run on another's events.
#[derive(Default)]
pub(crate) struct Router(Mutex<(BTreeMap<Option<String>, penstock_flow::events::Router>, i64)>);

impl std::fmt::Debug for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Router")
    }
}

impl penstock_store::Router for Router {
    fn last_pattern(&self) -> i64 {
        self.0.lock().1
    }

    fn learn(&self, number: i64, pattern: String, confined_in: Option<String>) {
        let (routers, last) = &mut *self.0.lock();
        routers.entry(confined_in).or_default().learn(pattern);
        *last = number;
    }

    fn topics(&self, event: &penstock_store::Event, now: Micros) -> Vec<(Topic, bool)> {
        let routers = &mut self.0.lock().0;
        let Some(envelope) = (!routers.is_empty()).then(|| Value::from_stored(&event.json).ok()).flatten() else {
            return Vec::new();
        };
        let reached =
            routers.iter_mut().filter(|(team, _)| team.as_ref().is_none_or(|it| event.audience.includes(it, true)));
        let mut topics =
            Vec::from_iter(reached.flat_map(|(_, router)| router.topics(&envelope, Timestamp::from_micros(now))));
        topics.sort_unstable();
        topics.dedup();
        topics
    }
}
