//! What an operator does in the console.

use penstock_testing::needs;
use serde_json::json;

use crate::driver::{Browser, ENTER};
use crate::support::{ECHO, Sandbox, flow};

const NO_ERRORS: [&str; 0] = [];

#[needs(chromedriver)]
#[tokio::test]
async fn a_faulted_instance_is_found_explained_and_retried_to_its_end() {
    let browser = Browser::start().await;
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--allow shell").await;
    let tasks = "
- weigh: { set: { kilos: 3 } }
- print: { run: { shell: { command: 'cat paper || { echo the printer has no paper >&2; exit 1; }' } } }
- done: { set: { shipped: true } }";
    server.deploy("ship", tasks).await;
    server.deploy("echo", ECHO).await;
    let path =
        server.start(json!({ "flow": "test/ship", "key": "order-7", "input": { "to": "Oslo" }, "wait": "1m" })).await;
    server.start(json!({ "flow": "test/echo", "key": "fine", "wait": "1m" })).await;

    browser.sign_in(&server).await;
    browser.click("Instances").await;
    browser.see("tbody", "fine").await;
    browser.click("Faulted").await;
    browser.see(".tabs [aria-current]", "Faulted").await;
    browser.reload().await;
    browser.see("tbody", "order-7").await;
    assert_eq!(browser.count("tbody tr").await, 1);
    browser.click("order-7").await;
    browser.see(".why", "the printer has no paper").await;
    browser.see(".node.current.faulted", "print").await;
    browser.see("[aria-label=Input]", "Oslo").await;
    assert_eq!(browser.count(".node.current").await, 1);

    sandbox.write("paper", "");
    browser.click("Retry").await;

    browser.see("h1 .badge", "Completed").await;
    browser.see("[aria-label=Output]", "\"shipped\": true").await;
    browser.see(".timeline summary", "print faulted").await;
    assert_eq!(server.get(&path).await["status"], "completed");
    assert_eq!(browser.errors().await, NO_ERRORS);
}

#[needs(chromedriver)]
#[tokio::test]
async fn many_instances_are_commanded_by_keyboard_and_by_filter() {
    let browser = Browser::start().await;
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--set queue.workers=0").await;
    server.deploy("echo", ECHO).await;
    server.deploy("other", ECHO).await;
    let start = |number| json!({ "flow": "test/echo", "key": format!("k-{number}") });
    server.call("POST /v1/instances/batch", json!({ "starts": Vec::from_iter((0..60).map(start)) })).await;

    browser.sign_in(&server).await;
    browser.see("h1", "Overview").await;
    browser.press("2").await;
    browser.see("tbody", "k-59").await;
    browser.fill("key", "half-ty").await;
    server.start(json!({ "flow": "test/other", "key": "newcomer" })).await;
    browser.see("tbody", "newcomer").await;
    assert_eq!(browser.run("document.activeElement.value").await, "half-ty");

    // Escape, and then the second and third rows.
    browser.press("\u{e00c}jjxjx").await;
    server.start(json!({ "flow": "test/other", "key": "latecomer" })).await;
    browser.see(".pulse", "Held").await;
    browser.see(".bulk", "2 selected").await;
    browser.click("Priority…").await;
    browser.click("Change priority").await;
    browser.see(".notice", "2 instances moved to high.").await;
    assert_eq!(sandbox.count("ps_instances WHERE priority = 0 AND key IN ('k-59', 'k-58')"), 2);
    assert_eq!(sandbox.count("ps_instances WHERE priority = 0"), 2);
    browser.see("tbody", "latecomer").await;

    browser.click("test/echo").await;
    browser.see(".filters", "Clear").await;
    for control in ["Select all", "Select all that match", "Cancel…", "Cancel 60 instances"] {
        browser.click(control).await;
    }
    browser.see(".notice", "60 instances cancelled.").await;
    assert_eq!(sandbox.count("ps_instances WHERE status = 4"), 60);

    browser.fill("key", &format!(" k-7 {ENTER}")).await;
    browser.see("tbody tr:only-child", "k-7").await;
    browser.press(&format!("\u{e00c}j{ENTER}")).await;
    browser.see("h1", "k-7 Cancelled").await;
    assert_eq!(browser.errors().await, NO_ERRORS);
}

#[needs(chromedriver)]
#[tokio::test]
async fn a_flow_is_started_from_its_form_and_drawn_as_it_was_then() {
    let browser = Browser::start().await;
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let tasks = "
- route: { switch: [{ large: { when: .id > 5, then: approve } }] }
- refuse: { set: { ok: false }, then: end }
- approve:
    listen: { to: { one: { with: { type: decided }, correlate: { order: { from: .subject, expect: o-1 } } } } }";
    server.deploy("review", tasks).await;

    browser.sign_in(&server).await;
    browser.open(&format!("{}/#/flows/test/review", server.url)).await;
    browser.see(".graph .caption", "large").await;
    browser.click("Start…").await;
    browser.fill("input", "{id: 1}").await;
    browser.click("Start").await;
    browser.see("dialog [role=alert]", "The input is not JSON at line 1, column 2.").await;
    browser.fill("input", "{\"id\": 9007199254740993}").await;
    browser.click("Start").await;
    browser.see(".why", "o-1").await;
    browser.see("[aria-label=Input]", "9007199254740993").await;

    assert_eq!(server.call("POST /v1/flows?replace=true", flow("review", ECHO)).await.0, 201);
    browser.reload().await;
    browser.see(".node.current.waiting", "approve").await;
    sandbox.run("send decided --subject o-1").ok();
    browser.see("h1 .badge", "Completed").await;
    assert_eq!(sandbox.count("ps_instances"), 1);
    assert_eq!(browser.errors().await, NO_ERRORS);
}
