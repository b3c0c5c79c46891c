//! Promises that take SQL to provoke or to check.

use std::sync::Arc;

use penstock_testing::{Database, Postgres, needs};

use super::{fresh, open, options};
use crate::random::{misplaced, shuffle};
use crate::support::*;

#[needs(postgres)]
#[tokio::test]
async fn random_changes_keep_each_row_in_its_place() {
    let (database, store) = fresh().await;
    // A row that is misplaced stays so, and each look starts a process.
    shuffle(&store, 1, |at| assert!(!at.ends_with('9') || database.count(&misplaced()) == 0, "{at}")).await;
}

#[needs(postgres)]
#[tokio::test]
async fn text_may_be_long_and_have_nul_in_it() {
    let (_database, store) = fresh().await;
    let host = Host::join(&store, "a").await;
    let long: String = (0..2000).map(|_| Uuid::now_v7().to_string() + "\0").collect();
    let (odd, id) = (Event { kind: long.clone(), ..event(&long, &long) }, host.create(keyed("a\0b")).await);

    host.commit(Batch { events: vec![odd.clone()], ..host.batch() }).await;

    assert_eq!((events(&store, 9).await, record(&store, id).await.key), (vec![odd], Some("a\0b".into())));
    assert_eq!(store.instances(Filter { flow: Some("a\0".into()), ..any() }).await.unwrap(), []);
    assert_eq!(store.catalog(Some("a\0".into())).await.unwrap().versions, []);
}

#[needs(postgres)]
#[tokio::test]
async fn hosts_that_start_the_same_keys_at_once_agree() {
    let (database, one) = fresh().await;
    let two = open(&database).await;
    let (a, b) = (Host::join(&one, "a").await, Host::join(&two, "b").await);
    for round in 0..20 {
        let starts = || (0..50).map(|key| keyed(&format!("{round} {key}")));
        let (ours, mut theirs): (Vec<_>, Vec<_>) = (starts().collect(), starts().rev().collect());
        let (first, mut second) = tokio::join!(a.starts(ours.clone()), b.starts(theirs.clone()));
        theirs.reverse();
        second.reverse();
        for ((ours, theirs), answers) in ours.iter().zip(theirs).zip(first.into_iter().zip(second)) {
            let (won, lost) =
                ((Started::Created, Started::Exists(ours.id)), (Started::Exists(theirs.id), Started::Created));
            assert!(answers == won || answers == lost, "{answers:?}");
        }
    }
}

#[needs(postgres)]
#[tokio::test]
async fn a_host_is_woken_only_for_what_concerns_it_and_only_if_notifications_are_on() {
    let (database, one) = fresh().await;
    let (two, mute) = (open(&database).await, PostgresOptions { notifies: false, ..options() });
    let mute = PostgresStore::open(&database.url(), &mute).await.unwrap();
    let (a, b, c) = (Host::join(&one, "a").await, Host::join(&two, "b").await, Host::join(&mute, "c").await);
    let held = b.hold().await;
    let (client, mut connection) = tokio_postgres::connect(&database.url(), tokio_postgres::NoTls).await.unwrap();
    let (heard, mut payloads) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(tokio_postgres::AsyncMessage::Notification(it))) =
            std::future::poll_fn(|cx| connection.poll_message(cx)).await
        {
            _ = heard.send(it.payload().parse::<HostId>().unwrap());
        }
    });
    client.batch_execute("LISTEN penstock").await.unwrap();

    a.save(checkpoint(a.hold().await, 0, complete())).await;
    a.sleeper(LATER).await;
    c.create(start()).await;
    a.command(held, SUSPEND).await;
    b.create(start()).await;

    for expected in [b.id, a.id, c.id] {
        assert_eq!(payloads.recv().await, Some(expected));
    }
    // Once as it begins to listen, and then for what it is sent.
    for _ in 0..2 {
        two.changed().await;
        a.create(start()).await;
    }
}

/// The server's counts of a database's work, which a connection hands in as it closes.
async fn counted(database: &Database, store: PostgresStore, sql: &str) -> i64 {
    drop(store);
    while database.count("pg_stat_activity WHERE datname = current_database() AND application_name = 'penstock'") > 0 {
        tokio::task::yield_now().await;
    }
    // PostgreSQL 14 gathers them in another process.
    tokio::time::sleep(std::time::Duration::from_millis(600)).await;
    database.sql(sql).parse().unwrap()
}

#[needs(postgres)]
#[tokio::test]
async fn steps_reuse_their_pages_and_leave_the_indexes_alone() {
    // A transaction in any database of the server can keep old rows from being reclaimed.
    let server = Postgres::start(&[("postgresql.conf", "autovacuum = off")]);
    let database = server.database();
    let store = open(&database).await;
    let host = Host::join(&store, "a").await;
    let starts: Vec<_> = (0..64).map(|_| Start { claimed: true, ..start() }).collect();
    host.starts(starts.clone()).await;
    for revision in 0..200 {
        let step =
            |id| Checkpoint { state: state(&"x".repeat(150), None), ..checkpoint(id, revision, Next::Hold(Running)) };
        host.commit(Batch { checkpoints: starts.iter().map(|it| step(it.id)).collect(), ..host.batch() }).await;
    }

    let sql = "SELECT 100 * n_tup_hot_upd / n_tup_upd FROM pg_stat_user_tables WHERE relname = 'ps_checkpoints'";
    assert!(counted(&database, store, sql).await >= 98);
    // With nothing reclaimed it would be 600.
    assert!(database.sql("SELECT pg_relation_size('ps_checkpoints') / 8192").parse::<u32>().unwrap() < 20);
}

#[derive(Debug)]
struct BySource;

impl Router for BySource {
    fn without_patterns(&self) -> Box<dyn Router> {
        Box::new(Self)
    }

    fn last_pattern(&self) -> i64 {
        0
    }

    fn learn(&self, _: Pattern) {}

    fn topics(&self, event: &Event, _: Micros) -> Vec<(Topic, bool)> {
        vec![(event.source.parse::<Uuid>().unwrap().into_bytes(), true)]
    }
}

/// Uses every path that must cost the same behind any backlog, and leaves `count` instances in each place.
async fn work(host: &Host<'_, PostgresStore>, count: usize) {
    let (routed, new) =
        (Batch { router: Some(Arc::new(BySource)), ..host.batch() }, || keyed(&Uuid::now_v7().to_string()));
    let mut batch = routed.clone();
    let vanish = Next::Vanish { output: "1".into() };
    let nexts = [Next::Release, Next::Preempt, Next::Hold(Running), complete(), fault(), vanish];
    for next in nexts.iter().cycle().take(count * nexts.len()) {
        let (id, wake_at) = (Uuid::now_v7(), (*next == Next::Release).then_some(NEVER - 1));
        batch.starts.extend([new(), Start { id, claimed: true, ..new() }]);
        batch.checkpoints.push(Checkpoint {
            state: Some(State { wake_at, parts: vec![(1, vec![])], dropped_parts: vec![2], ..State::default() }),
            history: Some(vec![]),
            topics: Some(vec![(id.into_bytes(), true)]),
            inbox_seen: Some(i64::MAX),
            consumed: vec![0],
            events: vec![event(&id.to_string(), "1")],
            ..checkpoint(id, 0, next.clone())
        });
    }
    let ([sleeper, _, held, ended], again) = ([0, 1, 2, 3].map(|at| batch.checkpoints[at].id), batch.starts[0].clone());
    host.commit(batch).await;
    host.sleeper(NOW + 1).await;
    host.commit(Batch {
        now: LATER,
        renew_lease: true,
        maintenance: true,
        purge: Some(Purge { audit: None, ended: Some(LATER), faulted: Some(LATER), events: Some(LATER), piece: 4 }),
        starts: vec![Start { id: Uuid::nil(), ..again }],
        submissions: [None, Some(sleeper)]
            .map(|to| Submission { event: event(&sleeper.to_string(), &format!("{to:?}")), to })
            .into(),
        commands: vec![Command::SetPriority(High).to(sleeper), SUSPEND.to(held), Command::Delete.to(ended)],
        adoptions: vec![sleeper],
        claims: Line::ALL.map(|line| Claim { priority: Medium, line, count: 2 }).into(),
        queue_poll: Some(3),
        ..routed
    })
    .await;
}

#[needs(postgres)]
#[tokio::test]
async fn plans_made_on_empty_tables_read_no_more_behind_a_backlog() {
    let server = Postgres::start(&[("postgresql.conf", "autovacuum = off")]);
    let (mut reads, backlog) = (Vec::new(), 300);
    for rounds in [0, 20] {
        let database = server.database();
        let store = open(&database).await;
        database.sql("VACUUM ANALYZE");
        let host = Host::join(&store, "a").await;
        work(&host, 1).await;
        work(&host, backlog).await;
        // Its events have left notifications, which are told a page at a time.
        while host.queue_poll().await.is_behind {}
        for _ in 0..rounds {
            work(&host, 1).await;
        }
        let sql =
            "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + sum(idx_tup_read) FROM pg_stat_user_indexes";
        reads.push(counted(&database, store, sql).await);
    }
    // One scan of the smallest table in each round would add as many rows as the backlog has.
    assert!(reads[0] > 0 && reads[0] < backlog as i64 * 400 && (reads[1] - reads[0]) / 20 < 500, "{reads:?}");
}

#[needs(postgres)]
#[tokio::test]
async fn a_page_of_triggers_or_messages_reads_no_more_of_a_backlog_that_the_planner_does_not_know_of() {
    let server = Postgres::start(&[("postgresql.conf", "autovacuum = off")]);
    let database = server.database();
    let store = open(&database).await;
    let id = Host::join(&store, "a").await.hold().await;
    database.sql("VACUUM ANALYZE");
    database.sql(
        "INSERT INTO ps_pending_triggers (at, definition, body) SELECT 0, 1, '{}' FROM generate_series(1, 20000);
         INSERT INTO ps_events (received_at, kept_from, is_published, source, id, type, event)
         SELECT 0, 0, true, 's', n::text::bytea, 't', '{}' FROM generate_series(1, 20000) n;
         INSERT INTO ps_inbox (instance, event, at, is_direct) SELECT 1, n, 0, false FROM generate_series(1, 20000) n",
    );

    let pages = (
        store
            .pending_triggers(penstock_store::TriggerFilter { level: Medium, namespace: None, after: 0, limit: 64 })
            .await
            .unwrap(),
        store.messages(id, 0, 256).await.unwrap(),
    );

    let sql =
        "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + sum(idx_tup_read) FROM pg_stat_user_indexes";
    assert_eq!((pages.0.len(), pages.1.len()), (64, 256));
    assert!((320..2000).contains(&counted(&database, store, sql).await));
}
