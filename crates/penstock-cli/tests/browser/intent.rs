//! A command does what was meant: once, and to the instances that were on screen.

use penstock_testing::needs;
use serde_json::json;

use crate::driver::{Browser, ENTER};
use crate::hosts::Hosts;
use crate::proxy::{Mode, Proxy};
use crate::support::{Sandbox, Server};

#[needs(chromedriver)]
#[tokio::test]
async fn commands_act_once_and_on_what_was_meant() {
    give_commands(Hosts::OneOnSqlite).await;
}

#[needs(chromedriver, postgres)]
#[tokio::test]
async fn on_postgres_with_two_hosts_too() {
    give_commands(Hosts::TwoOnPostgres).await;
}

async fn give_commands(hosts: Hosts) {
    let (browser, sandbox) = (Browser::start().await, Sandbox::new());
    let (server, _other) = hosts.serve(&sandbox, "--allow shell").await;
    server.deploy("nap", "- nap: { wait: P1D }").await;
    let proxy = Proxy::start(&server).await;
    browser.open(&format!("{}/#token={}", proxy.url, server.token.as_ref().unwrap())).await;
    browser.see("h1", "Overview").await;

    a_start_whose_reply_was_lost_is_made_once(&browser, &server, &proxy).await;
    a_dialog_ends_with_its_page(&browser, &server).await;
    an_id_is_found_within_the_other_filters(&browser, &server).await;
    a_limit_changes_only_as_it_was_edited(&browser, &server).await;
    those_with_an_action_in_flight_are_resumed_too(&browser, &sandbox, &server).await;
}

async fn a_start_whose_reply_was_lost_is_made_once(browser: &Browser, server: &Server, proxy: &Proxy) {
    browser.go("flows").await;
    browser.see("tbody", "test/nap").await;
    browser.double_click("Start…").await;
    browser.see("dialog", "Start test/nap").await;
    assert_eq!(browser.count("dialog").await, 1);

    proxy.set(Mode::LoseReplies);
    browser.click("Start").await;
    browser.see("dialog [role=alert]", "may or may not have been made").await;
    assert_eq!(server.get("/v1/instances/count").await["count"], 1);
    proxy.set(Mode::Forward);
    browser.click("Start").await;
    browser.see(".why", "nap").await;
    assert_eq!(server.get("/v1/instances/count").await["count"], 1);
}

async fn a_dialog_ends_with_its_page(browser: &Browser, server: &Server) {
    let path = server.start(json!({ "flow": "test/nap", "key": "second" })).await;
    browser.go(&path["/v1/".len()..]).await;
    browser.see("h1", "second").await;
    browser.double_click("Suspend").await;
    browser.see("h1 .badge", "Suspended").await;
    assert_eq!(browser.run("document.activeElement.textContent").await, "Resume");

    browser.click("Cancel…").await;
    browser.see("dialog", "second").await;
    browser.run("history.back()").await;
    browser.see("h1", "console-").await;
    assert_eq!(browser.count("dialog[open]").await, 0);
    assert_eq!(server.get(&path).await["status"], "suspended");
}

async fn an_id_is_found_within_the_other_filters(browser: &Browser, server: &Server) {
    let path = server.start(json!({ "flow": "test/nap", "priority": "low" })).await;
    let id = path.rsplit('/').next().unwrap();
    let short = format!("…{}", &id[id.len() - 8..]);
    browser.go("instances").await;
    browser.see("tbody", &short).await;
    browser.fill("key", &format!("{short}{ENTER}")).await;
    browser.see("tbody tr:only-child", &short).await;

    browser.go(&format!("instances?key={id}&priority=high")).await;
    browser.see(".empty", "No instance matches").await;
    browser.go(&format!("instances?key={id}&priority=low")).await;
    browser.see("tbody tr:only-child", &short).await;
}

async fn a_limit_changes_only_as_it_was_edited(browser: &Browser, server: &Server) {
    server.call("PATCH /v1/limits/vendor", json!({ "concurrency": 2 })).await;
    browser.go("limits").await;
    browser.see("tbody", "vendor").await;
    browser.double_click("Pause").await;
    browser.see("td .badge", "Paused").await;

    browser.click("Change…").await;
    server.call("PATCH /v1/limits/vendor", json!({ "rate": "5/s" })).await;
    browser.fill("concurrency", &format!("ten{ENTER}")).await;
    browser.see("dialog [role=alert]", "whole number").await;
    browser.fill("concurrency", &format!("3{ENTER}")).await;
    browser.see("tbody", "0 of 3").await;
    let limit = server.get("/v1/limits").await["limits"][0].take();
    assert_eq!(json!([limit["concurrency"], limit["rate"], limit["paused"]]), json!([3, "5/s", true]));
}

async fn those_with_an_action_in_flight_are_resumed_too(browser: &Browser, sandbox: &Sandbox, server: &Server) {
    // The action lasts until the test removes the file, or the sandbox with it.
    sandbox.write("busy", "");
    let tasks = "
- nap: { if: .naps, wait: P1D }
- work: { run: { shell: { command: 'while [ -e busy ]; do sleep 0.2; done' } } }";
    server.deploy("work", tasks).await;
    let idle = server.start(json!({ "flow": "test/work", "input": { "naps": true } })).await;
    let busy = server.start(json!({ "flow": "test/work" })).await;
    browser.go("instances?flow=test/work").await;
    browser.see("td a.plain", "work").await;
    for control in ["Select all", "Select all that match", "Suspend"] {
        browser.click(control).await;
    }
    browser.see("dialog", "flow = test/work").await;
    browser.click("Suspend 2 instances").await;
    browser.see(".notice", "2 instances suspended. Any with an action in flight").await;
    browser.see("td .badge", "Suspending").await;

    browser.go("instances?flow=test/work&status=suspended").await;
    browser.see("tbody tr:only-child", "Suspended").await;
    for control in ["Select all", "Select all that match", "Resume", "Resume 2 instances"] {
        browser.click(control).await;
    }
    browser.see(".notice", "2 instances resumed.").await;
    assert_eq!(browser.run("document.activeElement === document.body").await, false);
    assert_ne!(server.get(&idle).await["status"], "suspended");
    assert_eq!(server.get(&busy).await["suspending"], false);
    browser.go("operations").await;
    browser.see("tbody tr:last-child", "2 of 2").await;

    browser.go(&busy["/v1/".len()..]).await;
    browser.see("h1 .badge", "Running").await;
    browser.click("Cancel…").await;
    browser.click("Cancel this instance").await;
    browser.see(".notice", "Cancelling.").await;
    browser.see("h1 .badge", "Cancelling").await;
    std::fs::remove_file(sandbox.path("busy")).unwrap();
    assert_eq!(server.get(&format!("{busy}?wait=1m")).await["status"], "cancelled");
}
