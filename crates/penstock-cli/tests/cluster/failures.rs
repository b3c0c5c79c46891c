//! Hosts that die or stall, and a database that does.

use std::time::Duration;

use penstock_testing::{Cut, Database, Postgres, Proxy, needs};
use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;

async fn three(settings: &str) -> Cluster {
    let database = Postgres::shared().database();
    // So that nothing here rests on the poll for timers.
    let settings = format!("{settings} --set persistence.detection_period=1h");
    Cluster::start(database.clone(), &database.url(), &[settings.as_str(); 3]).await
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn a_killed_host_s_instances_finish_and_only_its_actions_in_flight_repeat() {
    for notifications in NOTIFICATIONS {
        let mut cluster = three(notifications).await;
        cluster.ledger.is_open.send_replace(false);
        cluster.load("test/steps", 0..300).await;
        cluster.ledger.is_open.send_replace(true);
        until(async || cluster.ledger.calls().len() > 200).await;

        drop(cluster.hosts.remove(0));
        let held = cluster.held_by(0);

        cluster.until_completed(300).await;
        assert!(!held.is_empty() && cluster.ledger.repeaters(300).is_subset(&held));
        let listed = cluster.sandbox.run(&format!("hosts --store {}", cluster.database.url()));
        assert_eq!(listed.ok().lines().filter(|line| line.ends_with("shell, sql")).count(), 2);
    }
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_was_stopped_past_its_lease_commits_nothing_and_starts_nothing() {
    for notifications in NOTIFICATIONS {
        let cluster = three(notifications).await;
        // Its actions are answered once it has stopped, so it wakes with results to commit and actions to start.
        cluster.ledger.is_open.send_replace(false);
        cluster.load("test/steps", 0..90).await;
        until(async || cluster.ledger.calls().len() == 21).await;
        cluster.hosts[0].process.signal(Signal::STOP);
        let held = cluster.held_by(0);
        cluster.ledger.is_open.send_replace(true);
        cluster.until_completed(90).await;
        let rows =
            "SELECT (SELECT count(*) FROM ps_history), md5(string_agg(i::text, '' ORDER BY seq)) FROM ps_instances i";
        let before = (cluster.ledger.calls(), cluster.database.sql(rows));

        cluster.hosts[0].process.signal(Signal::CONT);

        until(async || cluster.database.count("ps_hosts WHERE id > 3") == 1).await;
        assert_eq!((cluster.ledger.calls(), cluster.database.sql(rows)), before);
        assert_eq!((cluster.ledger.repeaters(90), held.len()), (held, 7));
        until(async || cluster.hosts[0].call("GET /readyz", "").await.0 == 200).await;
    }
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn through_cut_connections_and_a_crash_of_the_database_nothing_is_lost_or_applied_twice() {
    for notifications in NOTIFICATIONS {
        let server = Postgres::start(&[]);
        let (database, proxy) = (server.database(), Proxy::to(server.port));
        let url = Database { port: proxy.port, ..database.clone() }.url();
        let cluster = Cluster::start(database.clone(), &url, &[notifications; 3]).await;
        database.sql("CREATE TABLE booked (n int, step int)");
        let book = "{ call: sql, with: { query: 'insert into booked values ($1, $2)', params: '${ [$workflow.input.n, $step] }' } }";
        let tasks = format!(
            "book: {{ metadata: {{ penstock: {{ transaction: true }} }}, do: [ row: {book} ] }}, call: {}",
            cluster.call
        );
        cluster.hosts[0].deploy("booking", &steps(&tasks)).await;
        let mut commits = 0;
        proxy.cut(move |request| {
            commits += usize::from(request.contains("COMMIT\0"));
            let is_due = commits % 11 == 10;
            commits += usize::from(is_due);
            is_due.then(|| [Cut::After, Cut::Before, Cut::After, Cut::Late][commits / 11 % 4])
        });

        cluster.load("test/booking", 0..60).await;
        proxy.deliver_late();
        server.crash();
        for host in &cluster.hosts {
            until(async || host.call("GET /readyz", "").await.0 == 503).await;
            assert_eq!(host.call("GET /healthz", "").await.0, 200);
            assert_eq!(host.call("GET /v1/instances", "").await.0, 503);
            assert_eq!(host.call("POST /v1/instances", json!({ "flow": "test/booking" })).await.0, 503);
        }
        // Every lease runs out meanwhile.
        tokio::time::sleep(Duration::from_secs(4)).await;
        assert_eq!(cluster.hosts[0].call("GET /metrics", "").await.0, 200, "a known token still opens the metrics");
        server.resume();
        assert_eq!(database.count("ps_instances"), 60);
        cluster.load("test/booking", 60..120).await;
        proxy.deliver_late();
        cluster.until_completed(120).await;

        assert_eq!(database.sql("SELECT count(*), count(DISTINCT (n, step)) FROM booked"), "600|600");
        assert!(proxy.cuts() > 100 && cluster.ledger.repeaters(120).is_empty());
        assert_eq!(database.sql("SELECT count(*), max(id) FROM ps_hosts"), "3|3", "no host was taken for dead");
    }
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn after_a_stall_or_a_restart_of_the_database_no_host_is_taken_for_dead() {
    let server = Postgres::start(&[]);
    let database = server.database();
    let cluster = Cluster::start(database.clone(), &database.url(), &[""; 3]).await;
    cluster.ledger.is_open.send_replace(false);
    cluster.load("test/steps", 0..9).await;
    let all_have_renewed = async || database.count("ps_hosts WHERE expires_at > ps_clock() + 2000000") == 3;

    server.signal("STOP");
    tokio::time::sleep(Duration::from_millis(3500)).await;
    server.signal("CONT");
    until(all_have_renewed).await;

    // A command is the first to be back, and knows nothing of the outage.
    cluster.hosts.iter().for_each(|host| host.process.signal(Signal::STOP));
    server.crash();
    tokio::time::sleep(Duration::from_millis(3500)).await;
    server.resume();
    cluster.sandbox.run(&format!("hosts --store {}", database.url())).ok();
    cluster.hosts.iter().for_each(|host| host.process.signal(Signal::CONT));

    cluster.ledger.is_open.send_replace(true);
    cluster.until_completed(9).await;
    assert!(cluster.ledger.repeaters(9).is_empty());
    assert_eq!(database.sql("SELECT count(*), max(id) FROM ps_hosts"), "3|3");
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_kills_four_hosts_is_suspended_and_spares_the_fifth() {
    let database = Postgres::shared().database();
    let cluster = Cluster::start(database.clone(), &database.url(), &[""; 5]).await;
    cluster.hosts[0].deploy("deadly", "- kill: { run: { shell: { command: 'kill -9 $PPID' } } }").await;
    let store = format!("--store {}", database.url());

    let id = cluster.sandbox.run(&format!("start test/deadly {store}")).ok().to_owned();

    until(async || database.count("ps_instances WHERE status = 3") == 1).await;
    assert!(cluster.sandbox.run(&format!("show {id} {store}")).ok().contains("four hosts in a row"));
    assert_eq!(cluster.sandbox.run(&format!("hosts --json {store}")).json()["hosts"].as_array().unwrap().len(), 1);
}
