//! Bad flows, inputs and stores, and good ones as people save them.

use serde_json::json;

use crate::support::*;

#[test]
fn every_error_of_a_flow_comes_at_once_with_its_place_and_a_suggestion() {
    let sandbox = Sandbox::new();
    sandbox.flow("bad", "- first:\n    set: { a: 1 }\n    thne: end\n- second:\n    wait: PT1S\n    then: frist\n");
    let causes =
        ["bad.yaml:5:5", "thne: end", "did you mean `then`", "bad.yaml:8:11", "did you mean `first`", "2 errors"];
    for command in ["run", "check", "deploy"] {
        assert_eq!(sandbox.run(&format!("{command} bad.yaml")).fails(2, &causes).out, "");
    }
    let report: serde_json::Value = serde_json::from_str(&sandbox.run("check bad.yaml --json").out).unwrap();
    assert_eq!(
        (&report["files"][0]["valid"], &report["files"][0]["diagnostics"][1]["line"]),
        (&json!(false), &json!(8))
    );
    assert!(!sandbox.path("penstock.db").exists());
}

#[test]
fn check_walks_directories_and_advice_alone_is_no_failure() {
    let sandbox = Sandbox::new();
    sandbox.write("flows/a/advised.YML", flow("advised", "- it: { set: { text: 'Hello ${ .name }' } }"));
    sandbox.write("flows/notes.txt", "not a flow");
    assert_eq!(sandbox.run("check flows").fails(0, &["advice"]).ok(), "flows/a/advised.YML: ok");
    sandbox.flow("custom", "- it: { call: charge }");
    sandbox.run("check flows custom.yaml missing.yaml").fails(2, &["charge", "cannot read missing.yaml"]);
    sandbox.run("check custom.yaml --function charge").ok();
}

#[test]
fn bad_input_is_named_and_nothing_is_stored() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    sandbox.write("broken.json", "{\n  \"a\": 1,\n}");
    sandbox.write("wide.json", b"\xff\xfe{\0}\0");
    sandbox.write("deep.json", "[".repeat(100_000));
    for (input, cause) in [
        ("'{a: 1}'", "--input is not valid JSON"),
        ("@broken.json", "line 3"),
        ("broken.json", "@broken.json"),
        ("@missing.json", "cannot read missing.json"),
        ("@wide.json", "UTF-8"),
        ("@deep.json", "deep.json"),
        ("-", "stdin"),
    ] {
        sandbox.run(&format!("run echo.yaml --input {input}")).fails(2, &[cause]);
    }
    assert!(!sandbox.path("penstock.db").exists());
}

#[test]
fn files_may_have_a_bom_and_crlf_and_any_json_value_is_input() {
    let sandbox = Sandbox::new();
    sandbox.write("echo.yaml", format!("\u{feff}{}\r\n", flow("echo", ECHO).replace('\n', "\r\n")));
    sandbox.write("input.json", "\u{feff}{\r\n\"id\": 18446744073709551615}\r\n");
    let from_stdin = Ran::of(
        sandbox.command("run echo.yaml --input -").stdin(std::fs::File::open(sandbox.path("input.json")).unwrap()),
    );
    assert_eq!(from_stdin.ok(), r#"{"id":18446744073709551615}"#);
    for value in ["null", "false", "-1", "[]"] {
        assert_eq!(sandbox.run(&format!("run echo.yaml --input {value}")).ok(), value);
    }
    assert_eq!(sandbox.run("run echo.yaml").ok(), "{}");
}

#[test]
fn a_store_that_cannot_be_used_is_named_and_left_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    rusqlite::Connection::open(sandbox.path("other.db")).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    sandbox.run("run echo.yaml --store newer.db").ok();
    rusqlite::Connection::open(sandbox.path("newer.db")).unwrap().pragma_update(None, "user_version", 999).unwrap();
    for (store, cause) in [
        ("echo.yaml", "not a SQLite database"),
        ("other.db", "another program"),
        ("newer.db", "upgrade Penstock"),
        ("missing/a.db", "missing/a.db"),
        ("echo.yaml/a.db", "echo.yaml/a.db"),
        (".", "directory"),
        ("mysql://user:hush@localhost/db", "not supported"),
    ] {
        let before = std::fs::read(sandbox.path(store)).ok();
        assert!(!sandbox.run(&format!("run echo.yaml --store {store}")).fails(2, &[cause]).err.contains("hush"));
        assert_eq!(std::fs::read(sandbox.path(store)).ok(), before, "{store}");
    }
}

#[test]
fn a_store_that_is_not_writable_is_named_and_left_as_it_was() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    sandbox.run("run echo.yaml").ok();
    let mode =
        |name, mode| std::fs::set_permissions(sandbox.path(name), std::fs::Permissions::from_mode(mode)).unwrap();
    let before = std::fs::read(sandbox.path("penstock.db")).unwrap();
    // Root ignores permissions, and another user may not be able to reach the binary where it was built.
    let binary = sandbox.path("penstock");
    Ran::of(std::process::Command::new("cp").arg(env!("CARGO_BIN_EXE_penstock")).arg(&binary)).ok();
    mode("penstock.db", 0o444);
    mode(".", 0o555);
    for (store, cause) in [("penstock.db", "not writable"), ("new.db", "ermission denied")] {
        let mut command = std::process::Command::new(&binary);
        command.current_dir(sandbox.path(".")).env_clear().args(["run", "echo.yaml", "--store", store]);
        if rustix::process::geteuid().is_root() {
            command.uid(65_534).gid(65_534);
        }
        Ran::of(&mut command).fails(2, &[store, cause]);
    }
    mode(".", 0o755);
    assert_eq!(std::fs::read(sandbox.path("penstock.db")).unwrap(), before);
}

#[test]
fn a_key_with_another_input_is_refused_and_a_quick_run_leaves_no_store() {
    let sandbox = Sandbox::new();
    sandbox.flow("echo", ECHO);
    assert_eq!(sandbox.run("run echo.yaml --quick --input 7").ok(), "7");
    sandbox.flow("nap", "- nap: { wait: PT1S }");
    sandbox.run("run nap.yaml --quick").fails(2, &["task `nap`"]);
    assert!(!sandbox.path("penstock.db").exists());
    sandbox.run("run echo.yaml --key k --input 1").ok();
    sandbox.run("run echo.yaml --key k --input 2").fails(1, &["another input"]);
}

#[tokio::test]
async fn an_event_that_the_database_refuses_is_not_answered_as_an_outage() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let trigger = "CREATE TRIGGER refusing BEFORE INSERT ON ps_events BEGIN SELECT RAISE(ABORT, 'it is audited'); END";
    rusqlite::Connection::open(sandbox.path("penstock.db")).unwrap().execute_batch(trigger).unwrap();

    let (status, problem) =
        server.call("POST /v1/events", json!({ "type": "paid", "source": "/bank", "id": "1" })).await;

    assert_eq!(status, 422);
    assert!(problem["detail"].as_str().unwrap().contains("it is audited"), "{problem}");
}

#[test]
fn an_empty_key_and_a_label_with_two_values_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.flow("it", "- it: { set: {} }");
    sandbox.write("rows.jsonl", "{}\n");
    sandbox.run("deploy it.yaml").ok();
    sandbox.run("start test/it --inputs rows.jsonl --key=").fails(2, &["--key", "empty"]);
    sandbox.run("list --count --label a=1 --label a=2").fails(2, &["`a` two values"]);
}
