//! Changes to a limit's rules.

use crate::support::*;

const SECOND: Micros = 1_000_000;

fn every(seconds: Micros) -> Option<Rate> {
    Some(Rate { count: 1, per: seconds * SECOND })
}

pub async fn adjust(host: &Host<'_, impl Store>, adjustment: Adjustment) -> Rule {
    host.commit(Batch { adjustments: vec![("api".into(), adjustment)], ..host.batch() }).await;
    host.store.limits(false).await.unwrap()[0].rule
}

fn set_rate(rate: Option<Rate>) -> Adjustment {
    Adjustment::Set(RuleChange { rate: Some(rate), concurrency: None })
}

/// Whether a new instance that asks at that time gets a permit. If not, it leaves the line.
pub async fn gets_a_permit(host: &Host<'_, impl Store>, now: Micros) -> bool {
    let id = host.hold().await;
    let added = vec![Permit { number: 1, limit: "api".into(), is_action_scoped: true }];
    let mut asking = checkpoint(id, 0, Next::Hold(Running));
    asking.permits = Some(Permits { added, dropped: vec![], takes: true });
    let taken = host.commit(Batch { checkpoints: vec![asking], now, ..host.batch() }).await.taken;
    assert_eq!(host.save(checkpoint(id, 1, complete())).await, Some(Completed));
    taken == [(id, 1)]
}

async fn a_change_leaves_the_rule_that_it_does_not_name(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let set_concurrency = |it| Adjustment::Set(RuleChange { concurrency: Some(it), rate: None });
    assert_eq!(adjust(&host, set_concurrency(Some(2))).await, Rule { concurrency: Some(2), rate: None });
    assert_eq!(adjust(&host, set_rate(every(1))).await, Rule { concurrency: Some(2), rate: every(1) });
    assert_eq!(adjust(&host, set_concurrency(None)).await, Rule { concurrency: None, rate: every(1) });
    assert_eq!(adjust(&host, set_rate(None)).await, Rule::default());
}

async fn settings_replace_both_rules_and_only_when_they_have_changed(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let (first, second) = (Rule { concurrency: Some(2), rate: None }, Rule { concurrency: None, rate: every(9) });
    assert_eq!(adjust(&host, Adjustment::Introduce(first)).await, first);
    let changed = adjust(&host, set_rate(every(1))).await;
    assert_eq!(adjust(&host, Adjustment::Configure(first)).await, changed);
    assert_eq!(adjust(&host, Adjustment::Introduce(second)).await, changed);
    assert_eq!(adjust(&host, Adjustment::Configure(second)).await, second);
}

async fn a_new_rate_counts_from_the_last_permit(store: &impl Store) {
    let host = Host::join(store, "a").await;
    adjust(&host, set_rate(every(1))).await;
    adjust(&host, set_rate(every(60))).await;
    assert!(gets_a_permit(&host, NOW).await, "there has been none to count from");
    adjust(&host, set_rate(every(10))).await;
    assert!(!gets_a_permit(&host, NOW + 9 * SECOND).await);
    assert!(gets_a_permit(&host, NOW + 10 * SECOND).await);
    adjust(&host, set_rate(every(30))).await;
    assert!(!gets_a_permit(&host, NOW + 39 * SECOND).await);
    assert!(gets_a_permit(&host, NOW + 40 * SECOND).await);
}

async fn a_clock_that_was_ahead_does_not_freeze_a_rate(store: &impl Store) {
    let host = Host::join(store, "a").await;
    adjust(&host, set_rate(every(60))).await;
    assert!(gets_a_permit(&host, NOW + 86_400 * SECOND).await);

    host.maintenance(NOW).await;

    assert!(gets_a_permit(&host, NOW).await);
    host.maintenance(NOW + SECOND).await;
    assert!(!gets_a_permit(&host, NOW + SECOND).await);
}

async fn room_is_kept_for_a_high_waiter_that_has_no_worker_yet(store: &impl Store) {
    for (level, is_overtaken) in [(High, false), (Medium, true)] {
        let host = Host::join(store, "a").await;
        adjust(&host, Adjustment::Configure(Rule { concurrency: Some(1), rate: None })).await;
        let waiter = host.create(Start { priority: level, claimed: true, ..start() }).await;
        let added = vec![Permit { number: 1, limit: "api".into(), is_action_scoped: false }];
        let permits = Some(Permits { added, dropped: vec![], takes: false });
        host.save(Checkpoint { permits, ..checkpoint(waiter, 0, Next::Hold(Waiting)) }).await;

        assert_eq!(gets_a_permit(&host, NOW + 5 * SECOND).await, is_overtaken, "{level}");
        host.save(checkpoint(waiter, 1, complete())).await;
    }
}

async fn a_permit_that_is_granted_and_not_taken_is_announced(store: &impl Store) {
    let host = Host::join(store, "a").await;
    adjust(&host, Adjustment::Configure(Rule { concurrency: Some(1000), rate: None })).await;
    let id = host.hold().await;
    let added = (0..300).map(|number| Permit { number, limit: "api".into(), is_action_scoped: false }).collect();
    let permits = Some(Permits { added, dropped: vec![], takes: true });
    let checkpoints = vec![Checkpoint { permits, ..checkpoint(id, 0, Next::Hold(Running)) }];

    let receipt = host.commit(Batch { checkpoints, queue_poll: Some(1), ..host.batch() }).await;

    assert_eq!(receipt.taken.len(), 256);
    assert_eq!(receipt.queue_poll.unwrap().notifications, [Notification { id, kind: NotificationKind::Granted }]);
}

contract!(
    a_permit_that_is_granted_and_not_taken_is_announced,
    room_is_kept_for_a_high_waiter_that_has_no_worker_yet,
    a_clock_that_was_ahead_does_not_freeze_a_rate,
    a_change_leaves_the_rule_that_it_does_not_name,
    settings_replace_both_rules_and_only_when_they_have_changed,
    a_new_rate_counts_from_the_last_permit,
);
