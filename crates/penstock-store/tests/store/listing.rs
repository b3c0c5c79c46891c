//! Listings and the overview.

use crate::support::*;

async fn list(store: &impl Store, filter: Filter) -> Vec<Uuid> {
    store.instances(filter).await.unwrap().iter().map(|record| record.id).collect()
}

async fn filters_select_alone_and_together(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let newer = deploy(store, definition(2, "shop/order", "2.0.0", &[])).await;
    let refund = deploy(store, definition(3, "shop/refund", "1.0.0", &[])).await;
    let a = host.create(keyed("k")).await;
    let b = host.create(Start { definition: newer, priority: High, claimed: true, ..start() }).await;
    let c = host.create(Start { definition: refund, priority: High, ..keyed("k") }).await;
    let text = |text: &str| Some(text.to_owned());

    assert_eq!(list(store, Filter { limit: usize::MAX, ..any() }).await, [c, b, a]);
    assert_eq!(list(store, Filter { flow: text("shop/order"), ..any() }).await, [b, a]);
    assert_eq!(list(store, Filter { version: text("1.0.0"), ..any() }).await, [c, a]);
    assert_eq!(list(store, Filter { key: text("k"), ..any() }).await, [c, a]);
    assert_eq!(list(store, Filter { status: Some(Running), ..any() }).await, [b]);
    assert_eq!(list(store, Filter { priority: Some(High), ..any() }).await, [c, b]);
    assert_eq!(list(store, Filter { flow: text("shop/order"), key: text("k"), ..any() }).await, [a]);
    assert_eq!(list(store, Filter { status: Some(Pending), priority: Some(High), ..any() }).await, [c]);
    assert!(list(store, Filter { flow: text("shop/%"), ..any() }).await.is_empty());
}

async fn paging_neither_skips_nor_repeats_while_instances_arrive(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let starts: Vec<_> = (0..7).map(|_| start()).collect();
    let newest_first: Vec<_> = starts.iter().rev().map(|start| start.id).collect();
    host.starts(starts).await;

    let mut before = None;
    for expected in newest_first.chunks(3) {
        let page = store.instances(Filter { before, limit: 3, ..any() }).await.unwrap();
        assert_eq!(page.iter().map(|record| record.id).collect::<Vec<_>>(), expected);
        before = page.last().map(|record| record.position);
        host.create(start()).await;
    }

    assert!(list(store, Filter { before, ..any() }).await.is_empty());
}

async fn every_mix_of_conditions_pages_through_just_what_matches(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let definitions = [start().definition, deploy(store, definition(2, "shop/refund", "1.0.0", &[])).await];
    let label = |name: &str, value: usize| (name.to_owned(), value.to_string());
    let starts = Vec::from_iter((0..120).map(|n| Start {
        definition: definitions[n % 2],
        priority: [High, Medium, Low][n % 3],
        claimed: n % 5 == 0,
        labels: vec![label("day", n % 7), label("half", n / 60)],
        ..start()
    }));
    host.starts(starts.clone()).await;

    for mix in 0..32 {
        let has = |bit: u32| mix >> bit & 1 == 1;
        let labels = [(3, label("day", 1)), (4, label("half", 0))].into_iter().filter(|it| has(it.0));
        let mut filter = Filter {
            flow: has(0).then(|| "shop/refund".to_owned()),
            priority: has(1).then_some(Medium),
            status: has(2).then_some(Pending),
            labels: labels.map(|it| it.1).collect(),
            limit: 7,
            ..any()
        };
        let holds = |n: usize| [n % 2 == 1, n % 3 == 1, !n.is_multiple_of(5), n % 7 == 1, n < 60];
        let matching = (0..120).rev().filter(|n| (0..5).all(|bit| !has(bit) || holds(*n)[bit as usize]));
        for expected in Vec::from_iter(matching.map(|n| starts[n].id)).chunks(7).chain([&[][..]]) {
            let page = store.instances(filter.clone()).await.unwrap();
            assert_eq!(Vec::from_iter(page.iter().map(|record| record.id)), expected, "{filter:?}");
            filter.before = page.last().map(|record| record.position);
        }
    }
}

async fn a_search_by_task_reads_only_those_that_wait_there_or_run(store: &impl Store) {
    let host = Host::join(store, "a").await;
    let at = async |pointers: &[&str], next: Next| {
        let id = host.create(Start { claimed: true, labels: vec![("all".into(), "x".into())], ..start() }).await;
        let state =
            Some(State { tasks: Tasks::new(pointers.iter().copied()), wake_at: Some(NEVER), ..State::default() });
        host.save(Checkpoint { state, ..checkpoint(id, 0, next) }).await;
        id
    };
    let charge = at(&["/do/0/pay/try/0/charge"], Next::Release).await;
    let refund = at(&["/do/1/refund/try/0/charge"], Next::Hold(Waiting)).await;
    let fork = at(&["/do/2/both/fork/branches/0/a~1b~0", "/do/2/both/fork/branches/1/recharge"], Next::Preempt).await;
    let faulted = at(&["/do/0/pay/try/0/charge"], fault()).await;
    let running = at(&["/do/3/ship"], Next::Hold(Running)).await;
    at(&["/do/0/pay/try/0/charge"], complete()).await;
    host.create(start()).await;
    let find = async |task: &str, status| {
        let filter = Filter { task: Some(task.into()), status, ..any() };
        let found = list(store, filter.clone()).await;
        assert_eq!(list(store, Filter { labels: vec![("all".into(), "x".into())], ..filter }).await, found);
        found
    };

    assert_eq!(find("charge", None).await, [running, refund, charge]);
    assert_eq!(find("pay/charge", None).await, [running, charge]);
    assert_eq!(find("/do/1/refund/try/0/charge", Some(Waiting)).await, [refund]);
    assert_eq!(find("charge", Some(Faulted)).await, [faulted]);
    for task in ["recharge", "a/b~", "both/a/b~", "/do/2/both/fork/branches/0/a~1b~0"] {
        assert_eq!(find(task, None).await, [running, fork], "{task}");
    }
    assert_eq!(find(&"é".repeat(60_000), None).await, [running]);

    // Its host lets go of it with no new snapshot.
    host.save(checkpoint(running, 1, Next::Release)).await;
    assert_eq!((find("ship", None).await, find("pay/charge", None).await), (vec![running], vec![charge]));
}

async fn the_overview_counts_each_level(store: &impl Store) {
    assert_eq!(store.overview(None).await.unwrap(), Overview::default());
    let host = Host::join(store, "a").await;
    let beyond_the_host = deploy(store, definition(2, "shop/pack", "1.0.0", &["shell"])).await;
    host.create(Start { priority: Low, created_at: 20, ..start() }).await;
    host.create(Start { priority: Low, created_at: 10, definition: beyond_the_host, ..start() }).await;
    for status in Status::ALL {
        host.instance_that_is(status).await;
    }

    let medium = Level { queued: 1, running: 1, oldest: Some(NOW) };
    let low = Level { queued: 2, running: 0, oldest: Some(10) };
    assert_eq!(store.overview(None).await.unwrap().levels, [Level::default(), medium, low]);
}

async fn the_overview_counts_only_the_workers_of_live_hosts(store: &impl Store) {
    let first = Host::join(store, "a").await;
    Host::join_as(store, NewHost { background_workers: 3, ..new_host("b") }).await;
    Host::join_expired(store, "c").await;
    assert_eq!(store.overview(None).await.unwrap().background_workers, 7);

    store.leave(first.id).await.unwrap();

    assert_eq!(store.overview(None).await.unwrap().background_workers, 3);
    let hosts = store.hosts().await.unwrap();
    assert_eq!(hosts.iter().map(|host| (host.name.as_str(), host.background_workers)).collect::<Vec<_>>(), [("b", 3)]);
}

contract!(
    filters_select_alone_and_together,
    paging_neither_skips_nor_repeats_while_instances_arrive,
    every_mix_of_conditions_pages_through_just_what_matches,
    a_search_by_task_reads_only_those_that_wait_there_or_run,
    the_overview_counts_each_level,
    the_overview_counts_only_the_workers_of_live_hosts,
);
