//! Tells the store which topics an event has.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_flow::{Timestamp, Value};
use penstock_store::{Micros, Pattern, Topic};

#[derive(Default)]
pub(crate) struct Router(Mutex<Patterns>);

#[derive(Default)]
struct Patterns {
    /// By the namespace of confined flows, so that one team's expressions do not run on another's events.
    routers: BTreeMap<Option<String>, penstock_flow::events::Router>,
    last_number: i64,
    lacks_newer: bool,
}

impl Router {
    pub fn of_pattern(text: &str, confined_in: Option<String>) -> Arc<dyn penstock_store::Router> {
        let router: Arc<dyn penstock_store::Router> = Arc::new(Self::default());
        router.learn(Pattern { number: 0, text: text.to_owned(), confined_in, format: penstock_store::format() });
        router
    }
}

impl std::fmt::Debug for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Router")
    }
}

impl penstock_store::Router for Router {
    fn last_pattern(&self) -> i64 {
        self.0.lock().last_number
    }

    fn learn(&self, Pattern { number, text, confined_in, format }: Pattern) {
        let patterns = &mut *self.0.lock();
        let is_compiled = patterns.routers.entry(confined_in).or_default().learn(text);
        patterns.lacks_newer |= !is_compiled && format > penstock_store::format();
        patterns.last_number = number;
    }

    fn without_patterns(&self) -> Box<dyn penstock_store::Router> {
        Box::<Self>::default()
    }

    fn lacks_patterns(&self) -> bool {
        self.0.lock().lacks_newer
    }

    fn topics(&self, event: &penstock_store::Event, now: Micros) -> Vec<(Topic, bool)> {
        let routers = &mut self.0.lock().routers;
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

#[cfg(test)]
mod tests {
    use penstock_store::{Audience, Event, Namespaces, Pattern, Router as _};

    #[test]
    fn the_patterns_of_a_confined_flow_run_only_on_events_that_may_reach_it() {
        let source = "document: { dsl: '1.0.3', namespace: shop, name: it, version: '1.0.0' }
do: [{ it: { listen: { to: { one: { with: { type: news } } } } } }]";
        let (router, flow) = (super::Router::default(), penstock_flow::load_stored(source).unwrap());
        for text in flow.patterns.iter().cloned() {
            router.learn(Pattern { number: 1, text, confined_in: Some("shop".to_owned()), format: 2 });
        }
        let has_topics = |audience| {
            let event = Event { json: r#"{"type": "news"}"#.to_owned(), audience, ..Event::default() };
            !router.topics(&event, 0).is_empty()
        };
        let [shop, zebra] = ["shop", "zebra"].map(|name| Namespaces::new([name]).unwrap());

        assert_eq!([Audience::Everyone, Audience::Only(shop)].map(has_topics), [true; 2]);
        assert_eq!([Audience::Only(zebra.clone()), Audience::Unconfined(zebra)].map(has_topics), [false; 2]);
    }
}
