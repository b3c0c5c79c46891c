//! Rolling flows back and removing them, by command and by changing a served directory.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn versioned(name: &str, version: &str, more: &str) -> String {
    flow(name, &format!("- say: {{ set: {{ version: '{version}' }} }}\n{more}")).replacen("1.0.0", version, 1)
}

fn listed(sandbox: &Sandbox) -> Vec<String> {
    let flows = sandbox.run("flows --json").json()["flows"].take();
    let describe = |it: &serde_json::Value| {
        let [flow, version] = ["flow", "version"].map(|field| it[field].as_str().unwrap());
        format!("{flow}@{version}{}", if it["promoted"] == true { "*" } else { "" })
    };
    flows.as_array().unwrap().iter().map(describe).collect()
}

async fn serve_once(sandbox: &Sandbox, directory: &str) {
    let server = sandbox.serve(&format!("--flows {directory}")).await;
    server.process.signal(Signal::TERM);
    server.process.wait();
}

#[test]
fn an_operator_rolls_a_flow_back_disables_it_and_deletes_it() {
    let sandbox = Sandbox::new();
    for version in ["1.0.0", "1.1.0", "2.0.0-canary"] {
        sandbox.write("mail.yaml", versioned("mail", version, ""));
        assert_eq!(sandbox.run("deploy mail.yaml").ok().contains("not promoted"), version.contains('-'));
    }
    sandbox.run("flows promote test/mail 3.0.0").fails(1, &["its versions are 1.0.0, 1.1.0, 2.0.0-canary"]);
    sandbox.run("flows promote test/mail").fails(2, &["name the version"]);
    sandbox.run("flows disable test/mail@1.1.0").fails(2, &["`test/mail` would name all versions"]);
    sandbox.run("flows disable test/mial").fails(1, &["did you mean `test/mail`"]);
    sandbox.run("flows promote test/mail@1.0.0").ok();
    assert_eq!(listed(&sandbox), ["test/mail@1.0.0*", "test/mail@1.1.0", "test/mail@2.0.0-canary"]);
    assert_eq!(sandbox.run("start test/mail --foreground").json(), json!({ "version": "1.0.0" }));

    let queued = sandbox.run("start test/mail --key first").ok().to_owned();
    assert!(sandbox.run("flows disable test/mail").ok().contains("promoted, disabled"));
    sandbox.run("start test/mail").fails(1, &["test/mail is disabled"]);
    assert_eq!(sandbox.run("start test/mail --key first").ok(), queued);
    sandbox.run("flows delete test/mail").fails(1, &["1 live instance"]);
    sandbox.run(&format!("cancel {queued}")).ok();
    assert_eq!(sandbox.run("flows delete test/mail").ok(), "test/mail deleted");
    assert_eq!(listed(&sandbox), [""; 0]);
}

#[tokio::test]
async fn a_served_directory_is_the_truth_for_its_own_flows_from_the_first_moment() {
    const SCHEDULE: &str = "schedule: { every: PT1H }";
    let sandbox = Sandbox::new();
    sandbox.write("by-hand.yaml", versioned("by-hand", "1.0.0", ""));
    sandbox.run("deploy by-hand.yaml").ok();
    sandbox.write("others/theirs.yaml", versioned("theirs", "1.0.0", ""));
    serve_once(&sandbox, "others").await;
    sandbox.write("flows/mail.yaml", versioned("mail", "1.1.0", SCHEDULE));
    sandbox.write("flows/sweep.yaml", versioned("sweep", "1.0.0", SCHEDULE));
    serve_once(&sandbox, "flows").await;
    let store = rusqlite::Connection::open(sandbox.path("penstock.db")).unwrap();
    assert_eq!(
        store.execute("UPDATE ps_schedules SET since = since - 7200000000, due_at = due_at - 7200000000", []).unwrap(),
        2
    );

    sandbox.write("flows/mail.yaml", versioned("mail", "1.0.0", ""));
    std::fs::remove_file(sandbox.path("flows/sweep.yaml")).unwrap();
    serve_once(&sandbox, "./flows/").await;

    assert_eq!(listed(&sandbox), ["test/by-hand@1.0.0*", "test/mail@1.0.0*", "test/theirs@1.0.0*"]);
    assert_eq!((sandbox.count("ps_instances"), sandbox.count("ps_schedules")), (0, 0));

    sandbox.write("flows/mail.yaml", versioned("mail", "1.2.0", ""));
    serve_once(&sandbox, "flows").await;
    sandbox.run("flows promote test/mail 1.0.0").ok();
    serve_once(&sandbox, "flows").await;
    assert_eq!(listed(&sandbox)[1..3], ["test/mail@1.0.0*", "test/mail@1.2.0"]);

    std::fs::rename(sandbox.path("flows/mail.yaml"), sandbox.path("flows/.gitkeep")).unwrap();
    serve_once(&sandbox, "flows").await;
    assert_eq!(listed(&sandbox), ["test/by-hand@1.0.0*", "test/theirs@1.0.0*"]);
}

#[tokio::test]
async fn a_directory_can_be_rolled_back_to_a_version_that_takes_its_limits_in_the_other_order() {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.toml", "[limits.a]\nconcurrency = 1\n[limits.b]\nconcurrency = 1\n");
    let under = |limit: &str, task: &str| format!("it: {{ metadata: {{ penstock: {{ limit: {limit} }} }}, {task} }}");
    for (version, outer, inner) in [("1.0.0", "a", "b"), ("1.1.0", "b", "a"), ("1.0.0", "a", "b")] {
        let nested = format!("- {}", under(outer, &format!("do: [ {} ]", under(inner, "wait: PT1S"))));
        sandbox.write("flows/mail.yaml", versioned("mail", version, &nested));
        serve_once(&sandbox, "flows").await;
    }
    assert_eq!(listed(&sandbox), ["test/mail@1.0.0*"]);
}

#[tokio::test]
async fn a_release_whose_file_returns_is_promoted_if_no_other_is() {
    let sandbox = Sandbox::new();
    sandbox.write("old.yaml", versioned("mail", "1.0.0", ""));
    sandbox.run("deploy old.yaml").ok();
    sandbox.write("flows/mail.yaml", versioned("mail", "1.1.0", ""));
    serve_once(&sandbox, "flows").await;
    std::fs::remove_file(sandbox.path("flows/mail.yaml")).unwrap();
    serve_once(&sandbox, "flows").await;
    assert_eq!(listed(&sandbox), ["test/mail@1.0.0"]);

    sandbox.write("flows/mail.yaml", versioned("mail", "1.0.0", ""));
    serve_once(&sandbox, "flows").await;

    assert_eq!(listed(&sandbox), ["test/mail@1.0.0*"]);
}

#[tokio::test]
async fn a_route_that_takes_no_body_refuses_one_and_does_nothing() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    server.deploy("nap", "- nap: { wait: PT1H }").await;
    let path = server.start(json!({ "flow": "test/nap" })).await;
    for route in ["/v1/flows/test/nap/disable".to_owned(), format!("{path}/cancel"), format!("{path}/resume")] {
        assert_eq!(server.call(&format!("POST {route}"), json!({ "version": "1.0.0" })).await.0, 400);
    }
    assert_eq!(server.get("/v1/flows/test/nap").await["disabled"], false);
    assert_eq!(server.get(&path).await["cancelling"], false);

    assert_eq!(server.call("POST /v1/flows/test/nap/disable", "{ }").await.0, 200);
    assert_eq!(server.call(&format!("POST {path}/cancel?force=true"), "").await.0, 200);
    server.get(&format!("{path}?wait=30s")).await;
    assert_eq!(server.request("DELETE /v1/flows/test/nap", "").send().await.unwrap().status(), 204);
}

#[tokio::test]
async fn a_flow_whose_file_was_missing_for_one_start_returns_with_its_versions_and_its_roll_back() {
    let sandbox = Sandbox::new();
    for version in ["1.0.0", "1.1.0"] {
        sandbox.write("flows/mail.yaml", versioned("mail", version, ""));
        serve_once(&sandbox, "flows").await;
    }
    sandbox.run("flows promote test/mail 1.0.0").ok();
    std::fs::rename(sandbox.path("flows/mail.yaml"), sandbox.path("flows/.aside")).unwrap();
    serve_once(&sandbox, "flows").await;
    assert_eq!(listed(&sandbox), [""; 0]);
    std::fs::rename(sandbox.path("flows/.aside"), sandbox.path("flows/mail.yaml")).unwrap();
    serve_once(&sandbox, "flows").await;
    assert_eq!(listed(&sandbox), ["test/mail@1.0.0*", "test/mail@1.1.0"]);
}

#[test]
fn a_release_with_an_edited_version_deploys_none_of_its_flows() {
    let sandbox = Sandbox::new();
    ["a", "b"].iter().for_each(|name| sandbox.write(&format!("flows/{name}.yaml"), flow(name, "- it: { set: {} }")));
    sandbox.run("deploy flows").ok();
    sandbox.write("flows/a.yaml", flow("a", "- it: { set: {} }").replace("1.0.0", "1.1.0"));
    sandbox.write("flows/b.yaml", flow("b", "- edited: { set: {} }"));

    sandbox.run("deploy flows").fails(1, &["b.yaml", "other content"]);

    assert_eq!(sandbox.count("ps_catalog"), 2);
}

#[test]
fn a_linked_directory_is_searched_once_unless_it_is_around_the_link() {
    let sandbox = Sandbox::new();
    sandbox.write("flows/own/a.yaml", flow("a", "- it: { set: {} }"));
    sandbox.write("shared/b.yaml", flow("b", "- it: { set: {} }"));
    sandbox.write("other.yaml", "no flow");
    for (target, link) in [("../shared", "flows/linked"), ("own", "flows/same"), ("..", "flows/up")] {
        std::os::unix::fs::symlink(target, sandbox.path(link)).unwrap();
    }
    assert_eq!(sandbox.run("deploy flows").ok(), "test/b@1.0.0 deployed\ntest/a@1.0.0 deployed");
}

#[tokio::test]
async fn a_served_directory_is_the_same_by_any_way_to_it() {
    let sandbox = Sandbox::new();
    ["a", "b"].iter().for_each(|name| sandbox.write(&format!("flows/{name}.yaml"), flow(name, "- it: { set: {} }")));
    drop(sandbox.serve("--flows flows").await);
    std::fs::remove_file(sandbox.path("flows/b.yaml")).unwrap();

    let server = sandbox.serve("--flows flows/../flows/").await;

    assert_eq!(server.get("/v1/flows").await["flows"].as_array().unwrap().len(), 1);
}
