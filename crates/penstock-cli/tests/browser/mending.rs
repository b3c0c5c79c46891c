//! From a stuck or faulted instance to a repaired one, in the console alone.

use penstock_testing::needs;
use serde_json::{Value, json};

use crate::driver::Browser;
use crate::hosts::Hosts;
use crate::support::{ECHO, Sandbox, Server, flow};

#[needs(chromedriver)]
#[tokio::test]
async fn instances_are_repaired_in_the_console_alone() {
    repair_instances(Hosts::OneOnSqlite).await;
}

#[needs(chromedriver, postgres)]
#[tokio::test]
async fn on_postgres_with_two_hosts_too() {
    repair_instances(Hosts::TwoOnPostgres).await;
}

async fn repair_instances(hosts: Hosts) {
    let (browser, sandbox) = (Browser::start().await, Sandbox::new());
    let (server, _other) = hosts.serve(&sandbox, "").await;
    browser.sign_in(&server).await;

    a_fault_is_edited_retried_rerun_and_skipped(&browser, &server).await;
    a_migration_follows_its_dry_run_and_the_awaited_event_is_sent(&browser, &server).await;
    two_versions_are_compared(&browser).await;
    a_parent_leads_to_the_children_that_have_ended(&browser, &server).await;
    a_call_that_no_runner_serves_leads_to_its_pool(&browser, &server).await;
    faults_with_one_cause_are_retried_together(&browser, &server).await;
    a_start_form_is_made_from_the_schema(&browser, &server).await;
    assert_eq!(browser.errors().await, [""; 0]);
}

async fn a_fault_is_edited_retried_rerun_and_skipped(browser: &Browser, server: &Server) {
    let tasks = "
- note: { set: '${ . }' }
- charge: { set: '${ if .card then { card, fee: $context.fee } else error(\"no card\") end }' }";
    server.deploy("pay", tasks).await;
    server.start(json!({ "flow": "test/pay", "wait": "1m" })).await;
    let path = server.start(json!({ "flow": "test/pay", "key": "order-7", "wait": "1m" })).await;
    browser.go("instances?status=faulted").await;
    browser.click("Retry all…").await;
    browser.see("dialog", "Retry 2 instances?").await;
    browser.see("dialog", "task = charge").await;
    browser.click("Back").await;

    browser.click("order-7").await;
    browser.click("Edit context…").await;
    browser.fill("context", "{\"fee\": 2.50}").await;
    browser.fill("reason", "agreed by phone").await;
    browser.click("Save").await;
    browser.see("[aria-label=Context]", "2.50").await;
    browser.see(".timeline summary", "Edit by local-admin").await;
    browser.click("Retry with input…").await;
    browser.fill("input", "{\"card\": 7}").await;
    browser.click("Retry with this input").await;
    browser.see("h1 .badge", "Completed").await;
    let output = server.get(&path).await["output"].take();
    assert_eq!((output["card"].as_u64(), output["fee"].as_f64()), (Some(7), Some(2.5)));

    browser.click_on(".node[data-pickable] + .node[data-pickable]").await;
    browser.see("dialog option:checked", "charge").await;
    browser.fill("input", "{}").await;
    browser.click("Rerun").await;
    browser.see(".facts", "Rerun of").await;
    browser.see("h1 .badge", "Faulted").await;
    browser.click("Skip…").await;
    browser.fill("output", "\"waived\"").await;
    browser.click("Skip").await;
    browser.see("[aria-label=Output]", "waived").await;
    browser.go(&path["/v1/".len()..]).await;
    browser.see(".facts", "Reruns").await;

    let mended =
        flow("pay", "- first: { set: 1 }\n- note: { set: 2 }\n- charge: { set: free }").replace("1.0.0", "1.1.0");
    assert_eq!(server.call("POST /v1/flows", mended).await.0, 201);
    browser.click_on(".node[data-pickable] + .node[data-pickable]").await;
    browser.click("1.1.0").await;
    browser.click("Rerun").await;
    browser.see("[aria-label=Output]", "free").await;
    browser.go(&format!("audit?target={}", &path[path.len() - 8..])).await;
    browser.see("table", "agreed by phone").await;
}

async fn a_parent_leads_to_the_children_that_have_ended(browser: &Browser, server: &Server) {
    server.deploy("part", ECHO).await;
    let child = "{ run: { workflow: { namespace: test, name: part, version: 1.0.0 } } }";
    server.deploy("whole", &format!("- each: {{ for: {{ in: '[range(12)]' }}, do: [one: {child}] }}")).await;
    let path = server.start(json!({ "flow": "test/whole", "wait": "1m" })).await;
    browser.go(&path["/v1/".len()..]).await;
    browser.click("List all").await;
    browser.see(".filters .chip", "parent=").await;
    assert_eq!(browser.count("table.instances tbody tr").await, 12);
}

async fn a_migration_follows_its_dry_run_and_the_awaited_event_is_sent(browser: &Browser, server: &Server) {
    let tasks = "
- approve:
    listen: { to: { one: { with: { type: decided, source: '${ startswith(\"/desk\") }' }, correlate: {
      order: { from: '.data.of[1][\"order-id\"]', expect: '${ .id }' }, desk: { from: '${ .subject }', expect: north } } } } }";
    server.deploy("review", tasks).await;
    let path = server.start(json!({ "flow": "test/review", "input": { "id": 7 }, "wait": "100ms" })).await;
    let renamed = flow("review", &tasks.replace("approve", "decide")).replace("1.0.0", "1.1.0");
    assert_eq!(server.call("POST /v1/flows", renamed).await.0, 201);

    browser.go("flows/test/review?version=1.0.0").await;
    browser.see(".node title", "approve (1 instance)").await;
    browser.click("Migrate…").await;
    browser.click("Dry run").await;
    browser.see("dialog", "approve is not in 1.1.0").await;
    browser.click("Close").await;
    browser.click("Migrate…").await;
    browser.fill("map", "approve=decide").await;
    browser.click("Dry run").await;
    browser.see("dialog", "1 instance would move to 1.1.0").await;
    assert_eq!(server.get(&path).await["version"], "1.0.0");
    browser.click("Migrate 1 instance").await;
    browser.see("h1", "Operations").await;

    browser.go(&path["/v1/".len()..]).await;
    browser.see(".node.current", "decide").await;
    browser.click("Send…").await;
    browser.see("dialog", "Fill in source so that it matches ${ startswith(").await;
    let mut event: Value = browser.run("JSON.parse(document.querySelector('[name=event]').value)").await;
    assert_eq!(std::mem::replace(&mut event["source"], json!("/desk/7")), "");
    browser.fill("event", &event.to_string()).await;
    browser.click("Send").await;
    browser.see("h1 .badge", "Completed").await;

    browser.go("flows/test/review?version=1.0.0").await;
    for (verb, badge) in [("Promote", "Promoted"), ("Disable", "Disabled")] {
        browser.click(&format!("{verb}…")).await;
        browser.click(verb).await;
        browser.see("h1 .badge", badge).await;
    }
    let promoted = server.get("/v1/flows/test/review").await;
    assert_eq!(json!([promoted["version"], promoted["disabled"]]), json!(["1.0.0", true]));
}

async fn two_versions_are_compared(browser: &Browser) {
    browser.go("flows/test/review?version=1.1.0").await;
    browser.click("Changes from 1.0.0").await;
    browser.see("[aria-label=File]", "From 1.0.0 to 1.1.0: 2 lines added, and 2 removed.").await;
    browser.see(".changes del", "- - approve:").await;
    browser.see(".changes ins", "+ - decide:").await;
    browser.see(".changes span", "listen:").await;
}

async fn faults_with_one_cause_are_retried_together(browser: &Browser, server: &Server) {
    server.deploy("ship", "- book: { set: '${ error(.problem) }' }").await;
    for problem in ["order 17 timed out", "order 2048 timed out", "the address is unknown"] {
        server.start(json!({ "flow": "test/ship", "input": { "problem": problem }, "wait": "1m" })).await;
    }
    browser.go("instances?status=faulted&flow=test/ship").await;
    browser.see(".cause:last-child", "the address is unknown").await;
    browser.click_on(".cause button").await;
    browser.see("dialog", "order # timed out").await;
    browser.fill("reason", "the carrier is back").await;
    browser.click("Retry 2 instances").await;
    browser.see(".notice", "2 instances retried.").await;
    let entries = server.get("/v1/audit?flow=test/ship&action=retry").await["entries"].take();
    let reasons = Vec::from_iter(entries.as_array().unwrap().iter().map(|it| &it["reason"]));
    assert_eq!(reasons, ["the carrier is back"; 2]);
}

async fn a_start_form_is_made_from_the_schema(browser: &Browser, server: &Server) {
    let tasks = "
- echo: { set: '${ . }' }
input:
  schema:
    document:
      type: object
      required: [id, size]
      properties:
        id: { type: integer, title: Order number }
        size: { enum: [small, large] }
        note: { type: string, description: For the packer. }
        gift: { type: boolean, default: false }
        coupon: { type: string }
        tags: { type: array }";
    server.deploy("order", tasks).await;
    browser.go("flows/test/order").await;
    browser.see("h1", "test/order").await;
    browser.click("Start…").await;
    browser.see("dialog", "Optional. For the packer.").await;
    browser.click("Start").await;
    browser.see("dialog [role=alert]", "“Order number” must be filled in").await;
    browser.fill("input.id", "seven").await;
    browser.click("Start").await;
    browser.see("dialog [role=alert]", "must be a number").await;
    browser.fill("input.id", "9007199254740993").await;
    browser.click("large").await;
    browser.fill("input.note", "say \"hi\"").await;
    browser.fill("input.tags", "[1]").await;
    browser.click("Start").await;
    browser.see("h1 .badge", "Completed").await;
    let output = server.get("/v1/instances?flow=test/order").await["instances"][0]["output"].take();
    let wanted =
        json!({ "id": 9_007_199_254_740_993_u64, "size": "large", "note": "say \"hi\"", "gift": false, "tags": [1] });
    assert_eq!(output, wanted);
}

async fn a_call_that_no_runner_serves_leads_to_its_pool(browser: &Browser, server: &Server) {
    let call = "{ metadata: { penstock: { pool: images } }, call: shrink }";
    server.deploy("resize", &format!("- each: {{ for: {{ in: '[1, 2, 3]' }}, do: [one: {call}] }}")).await;
    let path = server.start(json!({ "flow": "test/resize" })).await;
    browser.go(&path["/v1/".len()..]).await;
    browser.see("[aria-label='Tasks under way']", "0 of 3").await;
    browser.click("images").await;
    browser.see("[aria-label=Pools] .alarm", "shrink (1 call)").await;
}
