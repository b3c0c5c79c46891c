//! Definitions, patterns and limits that nothing uses.

use std::sync::{Arc, Mutex};

use crate::limits::adjust;
use crate::support::*;

const HOUR: Micros = 3_600_000_000;

async fn purge_after(host: &Host<'_, impl Store>, hours: i64) {
    let purge = Some(Purge { piece: 1, ..Purge::default() });
    while host.commit(Batch { purge, now: NOW + hours * HOUR, ..host.batch() }).await.has_more_to_purge {}
}

async fn run(store: &impl Store, number: u8, plan: Plan, hours: i64) {
    let definition = definition(number, "shop/order", "1.0.0", &[]);
    store.deploy(definition, Listing::Unlisted, plan, NOW + hours * HOUR).await.unwrap();
}

async fn stored(store: &impl Store) -> Vec<u8> {
    let mut numbers = Vec::new();
    for number in 1..9 {
        numbers.extend(store.definition([number; 32]).await.unwrap().map(|_| number));
    }
    numbers
}

#[derive(Debug, Default)]
struct Learner(Mutex<Vec<(i64, String)>>);

impl Router for Learner {
    fn without_patterns(&self) -> Box<dyn Router> {
        Box::new(Self::default())
    }

    fn last_pattern(&self) -> i64 {
        self.0.lock().unwrap().last().map_or(0, |last| last.0)
    }

    fn learn(&self, pattern: Pattern) {
        self.0.lock().unwrap().push((pattern.number, pattern.text));
    }

    fn topics(&self, _: &Event, _: Micros) -> Vec<(Topic, bool)> {
        vec![]
    }
}

async fn learnt(host: &Host<'_, impl Store>, router: &Arc<Learner>) -> Vec<String> {
    let events = vec![event("s", &Uuid::now_v7().to_string())];
    host.commit(Batch { events, router: Some(router.clone()), ..host.batch() }).await;
    router.0.lock().unwrap().iter().map(|it| it.1.clone()).collect()
}

async fn a_definition_stays_while_it_is_listed_or_has_an_instance(store: &impl Store) {
    let host = Host::join(store, "a").await;
    for number in 2..=4 {
        run(store, number, Plan::default(), 0).await;
    }
    let id = host.create(Start { definition: [2; 32], priority: Low, ..start() }).await;
    host.command(id, CANCEL).await;

    purge_after(&host, 1).await;
    assert_eq!(stored(store).await, [1, 2, 3, 4]);
    assert_eq!(host.starts(vec![Start { definition: [3; 32], ..start() }]).await, [Started::Stale]);
    run(store, 4, Plan::default(), 1).await;
    host.create(Start { definition: [4; 32], ..start() }).await;
    purge_after(&host, 2).await;
    assert_eq!(stored(store).await, [1, 2, 4]);

    host.command(id, Command::Delete).await;
    store
        .deploy(definition(5, "shop/order", "1.0.0", &[]), Listing::Replace, Plan::default(), NOW + 3 * HOUR)
        .await
        .unwrap();
    for (hours, left) in [(3, vec![1, 2, 4, 5]), (4, vec![1, 4, 5]), (5, vec![4, 5])] {
        purge_after(&host, hours).await;
        assert_eq!(stored(store).await, left);
    }
}

async fn patterns_go_with_their_definition_and_their_numbers_are_not_used_again(store: &impl Store) {
    let (host, early) = (Host::join(store, "a").await, Arc::default());
    let listening = |pattern: &str| Plan { patterns: vec![pattern.into()], ..Plan::default() };
    run(store, 1, listening("listed"), 0).await;
    run(store, 2, listening("unused"), 0).await;
    assert_eq!(learnt(&host, &early).await, ["listed", "unused"]);

    purge_after(&host, 1).await;
    purge_after(&host, 2).await;
    run(store, 3, listening("later"), 2).await;

    assert_eq!(learnt(&host, &Arc::default()).await, ["listed", "later"]);
    assert_eq!(learnt(&host, &early).await, ["listed", "unused", "later"]);
}

async fn only_a_limit_that_does_nothing_and_that_no_flow_names_is_removed(store: &impl Store) {
    let host = Host::join(store, "a").await;
    deploy(store, Definition { source: "limit: Named".into(), ..definition(2, "shop/call", "1.0.0", &[]) }).await;
    let set = |name: &str, concurrency| (name.to_owned(), Adjustment::Set(Rule { concurrency, rate: None }.into()));
    let mut adjustments = vec![set("idle", None), set("named", None), set("paused", None), set("ruled", Some(1))];
    adjustments.push(("paused".into(), Adjustment::Pause(true)));
    host.commit(Batch { adjustments, ..host.batch() }).await;
    adjust(&host, Adjustment::Configure(Rule { concurrency: None, rate: None })).await;

    purge_after(&host, 1).await;

    let names = Vec::from_iter(store.limits(false).await.unwrap().into_iter().map(|limit| limit.name));
    assert_eq!(names, ["api", "named", "paused", "ruled"]);
}

async fn a_parent_is_told_of_a_child_whose_definition_is_gone(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let parent = host.hold().await;
    let lineage = Lineage { parent: Some(parent), is_awaited: true, ..Lineage::default() };
    let children = vec![Start { definition: [9; 32], lineage, ..start() }];

    host.save(Checkpoint { children, ..checkpoint(parent, 0, Next::Hold(Waiting)) }).await;

    assert!(store.messages(parent, 0, 9).await.unwrap()[0].json.contains(r#""status":"missing""#));
}

contract!(
    a_definition_stays_while_it_is_listed_or_has_an_instance,
    patterns_go_with_their_definition_and_their_numbers_are_not_used_again,
    only_a_limit_that_does_nothing_and_that_no_flow_names_is_removed,
    a_parent_is_told_of_a_child_whose_definition_is_gone,
);
