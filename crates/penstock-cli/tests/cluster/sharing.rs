//! Events, commands, callers and queued work, whichever host is asked.

use std::net::{TcpListener, TcpStream};

use futures_util::{StreamExt, stream};
use penstock_testing::{Database, Postgres, needs};
use serde_json::json;

use crate::rig::*;
use crate::support::*;

const LISTEN: &str =
    "{ listen: { to: { one: { with: { type: go }, correlate: { n: { from: .data.n, expect: '${ .n }' } } } } } }";

async fn cluster(hosts: &[&str]) -> Cluster {
    let database = Postgres::shared().database();
    Cluster::start(database.clone(), &database.url(), hosts).await
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn a_publish_on_one_host_never_misses_a_listen_on_another() {
    for notifications in NOTIFICATIONS {
        let (stays, unloads) =
            (format!("{notifications} --set queue.workers=256"), "--set persistence.time_to_unload=0s");
        let cluster = cluster(&[&stays, &format!("{stays} {unloads}"), &stays]).await;
        // The start is answered after its first checkpoint, so the event races with the second, which subscribes.
        cluster.hosts[0].deploy("race", &format!("- first: {{ call: persist }}\n- then: {LISTEN}")).await;
        // Some subscriptions linger between their look at the events and their commit, where a publish could slip by.
        cluster.database.sql(
            "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.03); RETURN NULL; END';
             CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON ps_subscriptions INITIALLY DEFERRED
             FOR EACH ROW WHEN (NEW.instance % 25 = 0) EXECUTE FUNCTION linger()",
        );
        let race = async |n: u64| {
            cluster.hosts[n as usize % 3].start(json!({ "flow": "test/race", "input": { "n": n } })).await;
            assert_eq!(post(&cluster.hosts[(n as usize + 1) % 3], "/v1/events", event("go", n)).await.0, 202);
        };

        stream::iter(0..2000).for_each_concurrent(24, race).await;

        cluster.until_completed(2000).await;
        assert_eq!(cluster.database.count("ps_inbox WHERE is_consumed"), 2000);
    }
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn commands_timers_and_callers_work_whichever_host_is_asked() {
    for notifications in NOTIFICATIONS {
        let cluster = cluster(&[notifications, &format!("{notifications} --set queue.workers=0")]).await;
        let [runner, asked] = &cluster.hosts[..] else { unreachable!() };
        runner.deploy("nap", "- nap: { wait: '${ { milliseconds: .ms } }' }").await;

        let napped =
            asked.call("POST /v1/instances", json!({ "flow": "test/nap", "input": { "ms": 50 }, "wait": "2m" })).await;
        assert_eq!(napped.1["status"], "completed");

        let path = runner.start(json!({ "flow": "test/nap", "input": { "ms": 3_600_000 } })).await;
        for (command, status) in [("suspend", "suspended"), ("resume", "waiting"), ("cancel", "cancelled")] {
            assert_eq!(asked.call(&format!("POST {path}/{command}"), "").await.0, 200);
            until(async || runner.get(&path).await["status"] == status).await;
        }
    }
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn a_busy_host_s_work_moves_to_a_free_one_and_keeps_its_priority() {
    let cluster = cluster(&["--set queue.workers=2", ""]).await;
    cluster.hosts[0].deploy("echo", ECHO).await;
    cluster.ledger.is_open.send_replace(false);
    cluster.hosts[0].start(json!({ "flow": "test/steps", "input": { "n": 0 } })).await;

    let (_, moved) = cluster.hosts[0]
        .call("POST /v1/instances", json!({ "flow": "test/echo", "priority": "high", "wait": "20s" }))
        .await;

    assert_eq!((&moved["status"], &moved["priority"]), (&json!("completed"), &json!("high")));
    assert_eq!(cluster.ledger.calls().len(), 1);
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn none_gives_423_and_the_other_locked_actions_succeed_once_the_holder_lets_go() {
    for notifications in NOTIFICATIONS {
        let with = |setting| format!("{notifications} --set persistence.{setting}");
        let hosts =
            ["time_to_unload=1h", "locked_action=none", "locked_action=basic", "locked_action=aggressive"].map(with);
        let cluster = cluster(&hosts.each_ref().map(String::as_str)).await;
        cluster.hosts[0].deploy("ask", &format!("- ask: {LISTEN}")).await;
        for (n, expected) in [(1, (423, json!(423))), (2, (200, json!("completed"))), (3, (200, json!("completed")))] {
            let path = cluster.hosts[0].start(json!({ "flow": "test/ask", "input": { "n": n } })).await;
            let (status, body) =
                post(&cluster.hosts[n as usize], &format!("{path}/events?wait=2m"), event("go", n)).await;
            assert_eq!((status, body["status"].clone()), expected, "{body}");
        }
    }
}

#[needs(postgres, pgbouncer)]
#[tokio::test(flavor = "multi_thread")]
async fn hosts_work_through_a_pooler_in_transaction_mode() {
    let program = penstock_testing::program("pgbouncer").unwrap();
    let (database, files) = (Postgres::shared().database(), Sandbox::new());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={} user=penstock\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
        database.port
    );
    files.write("pooler.ini", settings);
    let _pooler =
        Process::spawn_logged(Postgres::unprivileged(program, &files.path("")).arg("pooler.ini"), &files.path("log"));
    until(async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    let cluster =
        Cluster::start(database.clone(), &Database { port, ..database.clone() }.url(), &[NOTIFICATIONS[1]; 3]).await;
    // Each step meets another enum, which the driver looks up by statements that it has prepared before.
    let enums = (0..5).map(|n| format!("CREATE TYPE mood{n} AS ENUM ('glad');"));
    database.sql(&format!("{} CREATE TABLE booked (n int, tenant text)", String::from_iter(enums)));
    let query = "insert into booked values ($1, current_setting('app.tenant', true)) \
                 returning set_config('app.tenant', 'acme', false), 'glad'::mood";
    let book = format!(
        r#"{{ call: sql, with: {{ query: "${{ \"{query}\" + ($step % 5 | tostring) }}", params: '${{ [$step] }}' }} }}"#
    );
    cluster.hosts[0].deploy("booking", &steps(&format!("book: {book}, call: {}", cluster.call))).await;

    cluster.load("test/booking", 0..60).await;

    cluster.until_completed(60).await;
    assert_eq!((database.count("booked"), cluster.ledger.repeaters(60).len()), (300, 0));
    assert_eq!(database.count("booked WHERE tenant <> ''"), 0);
}

#[needs(postgres)]
#[test]
fn a_statement_that_always_ends_its_connection_reaches_catch() {
    let (database, sandbox) = (Postgres::shared().database(), Sandbox::new());
    database.sql(
        "CREATE TABLE public.fatal (n int);
         CREATE FUNCTION public.disconnect() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON public.fatal INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION public.disconnect()",
    );
    for query in ["select pg_terminate_backend(pg_backend_pid())", "insert into fatal values (1)"] {
        let end = format!("{{ call: sql, with: {{ query: '{query}' }} }}");
        sandbox.flow(
            "end",
            &format!("- it: {{ try: [end: {end}], catch: {{ do: [tell: {{ set: '${{ $error.detail }}' }}] }} }}"),
        );
        let output = sandbox.run(&format!("run end.yaml --store {}", database.url()));
        assert!(output.ok().contains("interrupted 10 times in a row"), "{output:?}");
    }
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn a_store_s_settings_take_effect_and_its_password_is_not_shown() {
    let (database, sandbox) = (Postgres::shared().database(), Sandbox::new());
    let url = database.url().replace('@', ":hunter2@");
    sandbox.write("penstock.toml", format!("store = '{url}'\n[postgres]\nschema = 'Flows'\npool_size = 1\n"));
    assert!(!sandbox.run("config").ok().contains("hunter2"));
    sandbox.flow("echo", ECHO);
    assert_eq!(sandbox.run("run echo.yaml --input 7").ok(), "7");
    assert_eq!(database.count("flows.ps_instances"), 1);

    let server = sandbox.serve("").await;
    stream::iter(0..50).for_each_concurrent(None, async |_| drop(server.get("/v1/queue").await)).await;
    let connections = "pg_stat_activity WHERE datname = current_database() AND application_name = 'penstock'";
    until(async || database.count(connections) == 3).await;
}

#[needs(postgres)]
#[tokio::test(flavor = "multi_thread")]
async fn transactions_that_read_and_then_write_act_as_if_they_ran_one_at_a_time() {
    let cluster = cluster(&[""; 2]).await;
    cluster.database.sql("CREATE TABLE public.counter AS SELECT 0 AS n; CREATE TABLE public.seats (number int)");
    let block = |read: &str, write: &str| {
        let [read, write] = [format!("query: '{read}'"), format!("query: '{write}', params: ['${{ .rows[0].n }}']")];
        format!(
            "{{ metadata: {{ penstock: {{ transaction: true }} }}, \
               do: [ read: {{ call: sql, with: {{ {read} }} }}, write: {{ call: sql, with: {{ {write} }} }} ] }}"
        )
    };
    let count = block("select n from counter", "update counter set n = $1 + 1");
    let seat = block("select count(*)::int as n from seats", "insert into seats values ($1)");
    // The commit that wins this race also cancels a child, so it cannot be made from a snapshot.
    let child = "{ run: { workflow: { namespace: test, name: nap, version: '1.0.0' } } }";
    let race = format!("{{ fork: {{ compete: true, branches: [ child: {child}, count: {count} ] }} }}");
    cluster.hosts[0].deploy("nap", "- nap: { wait: PT1H }").await;
    cluster.hosts[0].deploy("book", &format!("- count: {count}\n- seat: {seat}\n- race: {race}")).await;

    cluster.load("test/book", 0..40).await;

    cluster.until_completed(40).await;
    assert_eq!(cluster.database.sql("SELECT n, (SELECT count(DISTINCT number) FROM seats) FROM counter"), "80|40");
    until(async || cluster.database.count("ps_instances WHERE status = 4") == 40).await;
}
