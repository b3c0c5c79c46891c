//! Pages say what became of things, and stay usable with large data, long names and a narrow screen.

use penstock_testing::needs;
use serde_json::json;

use crate::driver::Browser;
use crate::hosts::Hosts;
use crate::support::{ECHO, Sandbox, Server, flow};

const NAP: &str = "- nap: { wait: P1D }";
const LONG: &str = "wwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwww";

/// `settings` are those of `metadata.penstock`.
async fn deploy_with(server: &Server, name: &str, settings: &str, tasks: &str) {
    let source = flow(name, tasks).replacen("' }\n", &format!("', metadata: {{ penstock: {{ {settings} }} }} }}\n"), 1);
    let (status, body) = server.call("POST /v1/flows", source).await;
    assert_eq!(status, 201, "{body}");
}

#[needs(chromedriver)]
#[tokio::test]
async fn pages_say_what_is_so_and_stay_usable() {
    read_pages(Hosts::OneOnSqlite).await;
}

#[needs(chromedriver, postgres)]
#[tokio::test]
async fn on_postgres_with_two_hosts_too() {
    read_pages(Hosts::TwoOnPostgres).await;
}

async fn read_pages(hosts: Hosts) {
    let (browser, sandbox) = (Browser::start().await, Sandbox::new());
    let (server, _other) = hosts.serve(&sandbox, "").await;
    browser.sign_in(&server).await;
    // The browser's clock is a day fast, and the console must go by the server's.
    browser.run("Date.now = (real => () => real() + 86_400_000)(Date.now)").await;

    events_say_what_became_of_them(&browser, &server).await;
    a_wait_in_a_fork_keeps_its_beginning(&browser, &server).await;
    an_instance_that_is_held_back_says_for_what(&browser, &server).await;
    large_data_is_folded_and_can_be_searched(&browser, &server).await;
    the_graph_shows_loops_conditions_and_long_names(&browser, &server).await;
    a_failing_schedule_says_so_in_its_own_zone(&browser, &server).await;
    assert_eq!(browser.errors().await, [""; 0]);
    an_instance_that_is_deleted_on_completion_shows_its_output(&browser, &server).await;
    a_phone_shows_every_status_and_button(&browser).await;
}

async fn events_say_what_became_of_them(browser: &Browser, server: &Server) {
    server.deploy("greet", &format!("{ECHO}\nschedule: {{ on: {{ one: {{ with: {{ type: hello }} }} }} }}")).await;
    server.deploy("nap", NAP).await;
    let event = |kind: &str| json!({ "specversion": "1.0", "id": kind, "type": kind, "source": "/shop" });
    server.call("POST /v1/events", event("hello")).await;
    let path = server.start(json!({ "flow": "test/nap" })).await;
    server.call(&format!("POST {path}/events"), event("late")).await;
    server.call(&format!("POST {path}/cancel"), "").await;
    server.get(&format!("{path}?wait=1m")).await;

    browser.go("events").await;
    browser.see(".events details:last-child", "Started 1 instance").await;
    browser.see(".events details:first-child", "Not taken by 1 instance").await;
    server.call(&format!("DELETE {path}"), "").await;
    browser.reload().await;
    browser.click_on(".events details:first-child summary").await;
    browser.see(".events details[open]", "ended without taking it, and has been deleted since").await;
}

async fn a_wait_in_a_fork_keeps_its_beginning(browser: &Browser, server: &Server) {
    let tasks = "
- both:
    fork:
      branches:
        - long: { wait: P1D }
        - other: { do: [first: { wait: PT0.1S }, second: { wait: P1D }] }";
    server.deploy("fork", tasks).await;
    let path = server.start(json!({ "flow": "test/fork" })).await;
    browser.go(&path["/v1/".len()..]).await;
    browser.see(".timeline summary", "second waiting in both/other").await;
    browser.see(".timeline summary", "first wait").await;
    // The rows are in the order in which their tasks began.
    let names = "[...document.querySelectorAll('.timeline .clip')].map(it => it.firstChild.data)";
    assert_eq!(browser.run(names).await, json!(["long", "first", "second"]));
}

async fn an_instance_that_is_held_back_says_for_what(browser: &Browser, server: &Server) {
    deploy_with(server, "single", "singleton: { key: '${ .customer }' }", NAP).await;
    deploy_with(server, "burst", "debounce: { for: PT1H }", NAP).await;
    for key in ["ahead", "next"] {
        server.start(json!({ "flow": "test/single", "key": key, "input": { "customer": "c-7" } })).await;
    }
    server.start(json!({ "flow": "test/burst" })).await;
    server.start(json!({ "flow": "test/nap", "start_at": "2999-01-01T00:00:00Z" })).await;

    browser.go("instances").await;
    for text in ["Starts in", "Debounced, starts in", "Behind"] {
        browser.see("td", text).await;
    }
    browser.click("next").await;
    browser.see(".why .pairs", "c-7").await;
    browser.click_on(".why .pairs a").await;
    browser.see("h1", "ahead").await;
}

async fn large_data_is_folded_and_can_be_searched(browser: &Browser, server: &Server) {
    let input = json!({ "text": "say \"hi\" ".repeat(17_000) + "needle", "rows": Vec::from_iter(0..5000) });
    let path = server.start(json!({ "flow": "test/nap", "input": input })).await;
    browser.go(&path["/v1/".len()..]).await;
    browser.see("[aria-label=Input]", "more characters").await;
    let shown = "document.querySelector('[aria-label=Input] .code')";
    assert_eq!(browser.run(&format!("{shown}.textContent.length < 2000")).await, true);
    assert_eq!(browser.run(&format!("{shown}.scrollWidth > {shown}.clientWidth")).await, false);
    browser.click("\"rows\": [5,000 items]").await;
    browser.see("[aria-label=Input]", "4,900 more").await;
    browser.fill("find-input", "NEEDLE").await;
    browser.see("[aria-label=Input] .string", "needle").await;
    browser.fill("find-input", "4999").await;
    browser.see("[aria-label=Input]", ".rows[4999]: 4999").await;
}

async fn the_graph_shows_loops_conditions_and_long_names(browser: &Browser, server: &Server) {
    let condition = ".customer.tier != 3 and .total < 10000 and .country != null and .weight > 20";
    let tasks = format!(
        "- route: {{ switch: [{{ nothing-to-do-for-this-one: {{ when: .done, then: end }} }}] }}
- each: {{ for: {{ in: .items }}, do: [{LONG}: {{ if: '{condition}', wait: P1D }}] }}"
    );
    server.deploy("drawn", &tasks).await;
    browser.go("flows/test/drawn").await;
    browser.see(".graph .caption", "nothing-to-do-for-this-one").await;
    browser.see(".graph .caption", "default").await;
    assert_eq!(browser.count(".wire.loop[marker-end]").await, 1);
    let drawn = browser.run("[...document.querySelectorAll('.node text')].map(it => it.textContent).join('')").await;
    let drawn = drawn.as_str().unwrap().replace(' ', "");
    assert!(drawn.contains(LONG) && drawn.contains(&condition.replace(' ', "")), "{drawn}");
    let spills = "[...document.querySelectorAll('.node text')].some(it => \
        it.getBoundingClientRect().right > it.parentNode.querySelector('rect').getBoundingClientRect().right)";
    assert_eq!(browser.run(spills).await, false);
}

async fn a_failing_schedule_says_so_in_its_own_zone(browser: &Browser, server: &Server) {
    let tasks =
        "- fail: { raise: { error: { type: 'https://example.com/e', status: 400 } } }\nschedule: { cron: '0 9 1 1 *' }";
    deploy_with(server, LONG, "schedule: { timezone: Asia/Tokyo }", tasks).await;
    browser.go("schedules").await;
    browser.see("tbody", "-01-01 09:00:00 Asia/Tokyo").await;
    browser.click("Backfill…").await;
    browser.fill("from", "2020-01-01").await;
    browser.fill("to", "2021-06-01").await;
    browser.click("Backfill").await;
    browser.see(".notice", "2 runs started").await;
    browser.click("Run now…").await;
    browser.click("Run now").await;
    browser.see("h1 .badge", "Faulted").await;
    browser.go("schedules").await;
    browser.see("td .badge.faulted", "Failing").await;
}

async fn an_instance_that_is_deleted_on_completion_shows_its_output(browser: &Browser, server: &Server) {
    deploy_with(server, "brief", "onCompletion: delete", "- answer: { set: { total: 42 } }").await;
    browser.go("flows/test/brief").await;
    browser.see("h1", "test/brief").await;
    browser.click("Start…").await;
    browser.click("Start").await;
    browser.see(".why", "It has completed, and is no longer stored.").await;
    browser.see("[aria-label=Output]", "42").await;
}

async fn a_phone_shows_every_status_and_button(browser: &Browser) {
    browser.resize(375, 800).await;
    let off_screen = "[...document.querySelectorAll('main .badge, main .button, nav a')]\
        .filter(it => it.getBoundingClientRect().right > innerWidth).map(it => it.textContent)";
    let flow = format!("flows/test/{LONG}");
    for (page, title) in [("schedules", "Schedules"), ("instances", "Instances"), ("flows", "Flows"), (&flow, LONG)] {
        browser.go(page).await;
        browser.see("h1", title).await;
        assert_eq!(browser.run(off_screen).await, json!([]), "{page}");
    }
}
