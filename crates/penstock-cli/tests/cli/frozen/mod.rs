//! Stores that earlier releases wrote, with instances in every state, open and finish.
//!
//! A frozen store is never made again. For a new format, add its number to `FORMATS` and run
//! `cargo test --workspace --test cli frozen -- --ignored`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use penstock_testing::{Postgres, needs};
use serde_json::{Value, json};

use crate::support::*;

const FORMATS: [u32; 2] = [1, 2];
const KEEP: &str = "--set persistence.retain=forever --set persistence.retain_faulted=forever \
                    --set persistence.retain_events=forever";

/// By its key, which is also its input, the status in which each is frozen.
const STATES: [(&str, &str); 12] = [
    ("completed", "completed"),
    ("cancelled", "cancelled"),
    ("faulted", "faulted"),
    ("suspended", "suspended"),
    ("acting", "running"),
    ("timer", "waiting"),
    ("backoff", "waiting"),
    ("event", "waiting"),
    ("parent", "waiting"),
    ("permit", "waiting"),
    ("undoing", "waiting"),
    ("queued", "pending"),
];

const STATES_FLOW: &str = r#"
- load: { set: '${ [range(500) | "row \(.) " * 8] }', export: { as: '{ rows: . }' } }
- note: { run: { shell: { command: 'echo "$KEY" >> noted', environment: { KEY: '${ $workflow.input }' } } } }
- fault: { if: $workflow.input == "faulted", run: { shell: { command: test -e thawed } } }
- act: { if: $workflow.input == "acting", run: { shell: { command: 'touch acting; test -e thawed || sleep 60' } } }
- nap: { if: $workflow.input == "timer", wait: PT20S }
- insist:
    if: $workflow.input == "backoff"
    try: [ it: { run: { shell: { command: test -e thawed } } } ]
    catch: { retry: { delay: PT20S } }
- guard:
    if: $workflow.input | IN("event", "suspended", "cancelled", "undoing", "child")
    metadata: { penstock: { catchCancel: true } }
    try:
      - both:
          fork:
            branches:
              - hear: { listen: { to: { one: { with: { type: go }, correlate: { it: { from: .data, expect: '${ $workflow.input }' } } } } } }
              - other: { set: { done: true } }
    catch: { do: [ undo: { if: $workflow.input == "undoing", wait: PT20S } ] }
- beget: { if: $workflow.input == "parent", run: { workflow: { namespace: test, name: states, version: '1.0.0', input: '${ "child" }' } } }
- pass: { if: $workflow.input == "permit", metadata: { penstock: { limit: gate } }, set: {} }
- tell: { set: '${ [$workflow.input, $context.rows[499][:7]] }' }"#;

/// The freezing host may not run SQL, so this stays in the queue.
const QUEUED_FLOW: &str = r#"
- book: { metadata: { penstock: { transaction: true } }, do: [ it: { call: sql, with: { query: select 1 } } ] }
- tell: { set: [queued, row 499] }"#;

fn file(format: u32, extension: &str) -> PathBuf {
    root().join(format!("crates/penstock-cli/tests/cli/frozen/format-{format}.{extension}.gz"))
}

async fn by_key(server: &Server) -> BTreeMap<String, Value> {
    let instances = server.get("/v1/instances").await["instances"].as_array().unwrap().clone();
    instances.into_iter().map(|it| (it["key"].as_str().unwrap_or("child").to_owned(), it)).collect()
}

async fn fill(sandbox: &Sandbox, store: &str) {
    let run = |command: &str| sandbox.run(&format!("{command} --store {store}"));
    let server = sandbox.serve(&format!("--store {store} --allow shell --set persistence.time_to_unload=0s")).await;
    for command in ["limits set gate --concurrency 1", "limits pause gate", "token create keeper --role read"] {
        run(command).ok();
    }
    server.deploy("states", STATES_FLOW).await;
    sandbox.flow("queued", QUEUED_FLOW);
    run("deploy queued.yaml").ok();
    for (key, _) in STATES {
        let flow = if key == "queued" { "test/queued" } else { "test/states" };
        run(&format!(r#"start {flow} --key {key} --input '"{key}"' --priority low --fairness-key acme"#)).ok();
    }
    eventually(|| run("list --task hear --json").json()["instances"].as_array().unwrap().len() == 5);
    for command in ["suspend --key suspended", "cancel --key cancelled", "cancel --key undoing"] {
        run(command).ok();
    }
    run(r#"send go --id early --data '"suspended"'"#).ok();
    eventually(|| {
        let has = |(key, status)| run(&format!("list --key {key} --status {status}")).ok().contains("test/");
        STATES.into_iter().all(has) && sandbox.path("acting").exists()
    });
}

#[tokio::test]
#[ignore = "it writes the frozen stores of a new format"]
async fn freeze() {
    let pack = |extension, bytes: &[u8]| {
        let path = file(FORMATS[FORMATS.len() - 1], extension);
        GzEncoder::new(File::create_new(path).unwrap(), Compression::best()).write_all(bytes).unwrap();
    };
    let sandbox = Sandbox::new();
    fill(&sandbox, "penstock.db").await;
    sandbox.run("backup frozen.db").ok();
    let unname = "UPDATE ps_hosts SET name = 'frozen'";
    rusqlite::Connection::open(sandbox.path("frozen.db")).unwrap().execute_batch(&format!("{unname}; VACUUM")).unwrap();
    pack("db", &std::fs::read(sandbox.path("frozen.db")).unwrap());
    let database = Postgres::shared().database();
    fill(&Sandbox::new(), &database.url()).await;
    database.sql(unname);
    pack("sql", database.dump().as_bytes());
}

fn unpack(format: u32, extension: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(file(format, extension)).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

async fn finish(sandbox: &Sandbox, store: &str) {
    sandbox.write("thawed", "");
    let server = sandbox.serve(&format!("--store {store} --allow shell,sql {KEEP}")).await;
    let run = |command: &str| sandbox.run(&format!("{command} --server {}", server.url));
    assert!(run("token list").ok().contains("keeper") && run("events").ok().contains("early"));
    let found = by_key(&server).await;
    for key in ["completed", "cancelled", "faulted", "suspended", "event", "parent", "permit"] {
        assert!(STATES.contains(&(key, found[key]["status"].as_str().unwrap())), "{}", found[key]);
    }

    let keys_at = |task: &str| {
        let found = run(&format!("list --task {task} --json")).json()["instances"].as_array().unwrap().clone();
        BTreeSet::from_iter(found.iter().map(|it| it["key"].as_str().unwrap_or("child").to_owned()))
    };
    assert_eq!(keys_at("both/hear"), ["child", "event", "suspended"].map(String::from).into());
    assert_eq!((keys_at("beget"), keys_at("pass")), (["parent".into()].into(), ["permit".into()].into()));

    let errors = server.get("/v1/instances/count?group_by=error").await;
    assert_eq!(errors["groups"], json!({ "500 Command failed: the command exited with code #": 1 }));
    let child = run(&format!("list --parent {} --json", found["parent"]["id"].as_str().unwrap())).json();
    assert_eq!(child["instances"][0]["id"], found["child"]["id"]);

    let sends = [r#"send go --data '"event"'"#, r#"send go --data '"child"'"#];
    for command in sends.into_iter().chain(["resume --key suspended", "retry --key faulted", "limits resume gate"]) {
        run(command).ok();
    }

    assert_eq!(found.len(), STATES.len() + 1);
    for (key, instance) in found {
        let path = format!("/v1/instances/{}", instance["id"].as_str().unwrap());
        let ended = server.get(&format!("{path}?wait=2m")).await;
        match key.as_str() {
            "cancelled" | "undoing" => assert_eq!(ended["status"], "cancelled"),
            _ => assert_eq!(ended["output"], json!([key, "row 499"]), "{ended}"),
        }
        let history = server.get(&format!("{path}/history")).await.to_string();
        assert!(history.contains(if key == "queued" { "book" } else { "note" }), "{history}");
    }
    assert!(sandbox.lines("noted").is_empty(), "what was done is not done again");
}

#[tokio::test]
async fn every_sqlite_format_opens_and_its_instances_finish() {
    for format in FORMATS {
        let sandbox = Sandbox::new();
        sandbox.write("penstock.db", unpack(format, "db"));
        let own = "CREATE TABLE orders AS SELECT 7 AS id; CREATE VIEW invalid AS SELECT * FROM dropped";
        rusqlite::Connection::open(sandbox.path("penstock.db")).unwrap().execute_batch(own).unwrap();
        finish(&sandbox, "penstock.db").await;
        assert_eq!(sandbox.count("orders WHERE id = 7"), 1);
    }
}

/// It lacks the instances whose tasks the migration could not tell, which every search would have to read.
const KNOWN_TASKS: &str =
    "ps_instances WHERE tasks IN ('/do/7/beget ', '/do/6/guard/try/0/both/fork/branches/0/hear ')";

#[needs(postgres)]
#[tokio::test]
async fn every_postgresql_format_too() {
    for format in FORMATS {
        let (sandbox, database) = (Sandbox::new(), Postgres::shared().database());
        sandbox.write("dump.sql", unpack(format, "sql"));
        database.sql(&format!("\\i {}", sandbox.path("dump.sql").display()));
        finish(&sandbox, &database.url()).await;
    }
}

#[test]
fn a_migrated_sqlite_store_has_the_columns_and_indexes_of_a_new_one() {
    let sql = "SELECT concat_ws(' ', t.name, c.name, c.type, c.\"notnull\", c.pk) FROM sqlite_schema t, pragma_table_info(t.name) c
               UNION ALL SELECT sql FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL ORDER BY 1";
    let [migrated, new] = [unpack(1, "db"), Vec::new()].map(|bytes| {
        let (sandbox, is_new) = (Sandbox::new(), bytes.is_empty());
        sandbox.write("penstock.db", bytes);
        sandbox.run("token create first --role read").ok();
        assert_eq!(sandbox.count(KNOWN_TASKS), if is_new { 0 } else { 4 });
        let store = rusqlite::Connection::open(sandbox.path("penstock.db")).unwrap();
        let mut statement = store.prepare(sql).unwrap();
        Vec::from_iter(
            statement.query_map([], |row| row.get::<_, String>(0)).unwrap().map(|it| it.unwrap().replace('"', "")),
        )
    });
    assert_eq!(migrated, new);
}

#[needs(postgres)]
#[test]
fn a_migrated_postgresql_store_has_the_columns_and_indexes_of_a_new_one() {
    let sql = "SELECT concat_ws(' ', table_name, rank() OVER (PARTITION BY table_name ORDER BY ordinal_position), column_name, data_type, is_nullable)
               FROM information_schema.columns WHERE table_schema = 'penstock'
               UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'penstock' ORDER BY 1";
    let [migrated, new] = [unpack(1, "sql"), Vec::new()].map(|dump| {
        let (sandbox, database) = (Sandbox::new(), Postgres::shared().database());
        sandbox.write("dump.sql", &dump);
        database.sql(&format!("\\i {}", sandbox.path("dump.sql").display()));
        sandbox.run(&format!("token create first --role read --store {}", database.url())).ok();
        assert_eq!(database.count(KNOWN_TASKS), if dump.is_empty() { 0 } else { 4 });
        database.sql(sql)
    });
    assert_eq!(Vec::from_iter(migrated.lines()), Vec::from_iter(new.lines()));
}

#[test]
fn a_sqlite_store_is_not_migrated_while_an_older_host_runs_on_it() {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.db", unpack(1, "db"));
    let store = rusqlite::Connection::open(sandbox.path("penstock.db")).unwrap();
    let renew = "UPDATE ps_hosts SET expires_at = (unixepoch() + 3600) * 1000000 RETURNING id";
    let host: i64 = store.query_row(renew, [], |row| row.get(0)).unwrap();
    let lock = File::create(sandbox.path(&format!("penstock.db-host-{host}"))).unwrap();
    lock.lock().unwrap();

    let refused = sandbox.run("list");
    assert!(refused.code != 0 && refused.err.contains("the host frozen still runs"), "{refused:?}");
    assert_eq!(sandbox.count("pragma_user_version WHERE user_version = 1"), 1);

    drop(lock);
    assert!(sandbox.run("list").ok().contains("test/states"));
}

#[needs(postgres)]
#[test]
fn a_postgresql_store_is_not_migrated_until_the_older_hosts_leases_have_ended() {
    let (sandbox, database) = (Sandbox::new(), Postgres::shared().database());
    sandbox.write("dump.sql", unpack(1, "sql"));
    database.sql(&format!("\\i {}", sandbox.path("dump.sql").display()));
    let list_with_lease = |seconds, settings| {
        database.sql(&format!("UPDATE ps_hosts SET expires_at = ps_clock() + {seconds} * 1000000::bigint"));
        sandbox.run(&format!("list --store {} {settings}", database.url()))
    };

    let refused = list_with_lease(3600, "--set postgres.timeout=2s");
    assert!(refused.code != 0 && refused.err.contains("the host frozen still runs"), "{refused:?}");
    assert_eq!(database.sql("SELECT version FROM ps_version"), "1");

    assert!(list_with_lease(1, "").ok().contains("test/states"));
}
