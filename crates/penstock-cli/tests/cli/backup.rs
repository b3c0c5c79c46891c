//! `backup` of a store that is being written, and its restore.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_new_service_has_no_flows_yet_and_no_directory_for_backups() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("flows")).unwrap();
    let _server = sandbox.serve("--flows flows").await;
    assert_eq!(sandbox.run("backup backups/monday.db").ok(), "backups/monday.db");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_has_all_that_was_acknowledged_and_finishes_it() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let server = sandbox.serve("").await;
    server.deploy("busy", "- again: { call: persist, then: again }").await;
    server.deploy("it", "- hear: { listen: { to: { one: { with: { type: go } } } }, output: { as: $input } }").await;
    server.start(json!({ "flow": "test/busy" })).await;
    let mut paths = Vec::new();
    for n in 0..30 {
        paths.push(server.start(json!({ "flow": "test/it", "input": n })).await);
    }

    sandbox.run(&format!("backup {}", elsewhere.path("penstock.db").display())).ok();

    assert_eq!(std::fs::read_dir(elsewhere.path("")).unwrap().count(), 1);
    server.start(json!({ "flow": "test/it", "input": "later" })).await;
    assert_eq!(elsewhere.count("pragma_integrity_check WHERE integrity_check = 'ok'"), 1);
    let restored = elsewhere.serve("").await;
    for (n, path) in paths.iter().enumerate() {
        restored.call(&format!("POST {path}/events"), json!({ "id": path, "source": "/", "type": "go" })).await;
        assert_eq!(restored.get(&format!("{path}?wait=1m")).await["output"], n);
    }
    assert_eq!((elsewhere.count("ps_instances"), sandbox.count("ps_instances WHERE status = 6")), (31, 0));
}

#[test]
fn a_backup_replaces_nothing_and_leaves_nothing_when_it_fails() {
    let sandbox = Sandbox::new();
    sandbox.run("backup copy.db").fails(1, &["cannot open the store"]);
    sandbox.write("notes.txt", "these are not a store, though they are long enough to be mistaken for one");
    sandbox.run("backup copy.db --store notes.txt").fails(1, &["notes.txt"]);
    sandbox.run("backup notes.txt").fails(2, &["exists"]);
    sandbox.run("backup copy.db --store postgres://localhost/shop").fails(2, &["pg_dump"]);
    sandbox.run("backup copy.db --server 127.0.0.1:1").fails(2, &["--store"]);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}
