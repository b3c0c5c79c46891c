//! Users' text stays text, and a role is a bound.

use penstock_testing::needs;
use serde_json::json;

use crate::driver::{Browser, ENTER};
use crate::support::{Sandbox, Server, flow};

const MARKUP: &str = "<img src=x onerror=alert(1)><u>\"&amp;#?%";

#[needs(chromedriver)]
#[tokio::test]
async fn markup_in_names_keys_labels_and_errors_stays_text() {
    let browser = Browser::start().await;
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    let source = json!({
        "document": { "dsl": "1.0.3", "namespace": "test", "name": "marked", "version": "1.0.0",
                      "metadata": { "penstock": { "labels": { "who": "${ .text }" }, "fairnessKey": "${ .text }" } } },
        "do": [{ MARKUP: { "raise": { "error": { "type": "https://example.com/e", "status": 400, "detail": "${ .text }" } } } }],
    });
    assert_eq!(server.call("POST /v1/flows", source).await.0, 201);
    server.start(json!({ "flow": "test/marked", "key": MARKUP, "input": { "text": MARKUP }, "wait": "1m" })).await;
    server.start(json!({ "flow": "test/marked", "input": { "text": "plain" }, "wait": "1m" })).await;
    let event = json!({ "specversion": "1.0", "id": MARKUP, "type": MARKUP, "source": "/shop", "subject": MARKUP });
    assert_eq!(server.call("POST /v1/events", event).await.0, 202);
    let shows_as_text = async |selectors: &[&str]| {
        for selector in selectors {
            browser.see(selector, "<img src=x onerror=alert(1)><u>").await;
        }
        assert_eq!(browser.count("main :is(img, u, script)").await, 0);
    };

    browser.sign_in(&server).await;
    browser.open(&format!("{}/#/instances", server.url)).await;
    shows_as_text(&["td a", "td .chip", "td .alarm"]).await;
    browser.fill("label", &format!("who={MARKUP}{ENTER}")).await;
    shows_as_text(&[".filters .chip", "tbody tr:only-child"]).await;
    browser.click(MARKUP).await;
    shows_as_text(&["h1", ".why", ".facts .chip", ".timeline summary", ".node title", "[aria-label=Input]"]).await;
    browser.click("test/marked").await;
    shows_as_text(&["[aria-label=File]", ".node title"]).await;
    browser.click("Events").await;
    browser.click_on(".events summary").await;
    shows_as_text(&[".events summary", ".events .tree"]).await;
    assert_eq!(browser.errors().await, [""; 0]);

    browser.open(&format!("{}/#/flows/test/<img src=x onerror=alert(1)><u>", server.url)).await;
    shows_as_text(&["[role=alert]"]).await;
    // Should a later change try to write markup, the browser refuses it.
    let attempt = "(() => { try { document.body.innerHTML = '<u>' } catch (error) { return error.name } })()";
    assert_eq!(browser.run(attempt).await, "TypeError");
}

#[needs(chromedriver)]
#[tokio::test]
async fn a_read_token_sees_everything_and_changes_nothing() {
    let browser = Browser::start().await;
    let sandbox = Sandbox::new();
    let token = |role: &str| sandbox.run(&format!("token create {role} --role {role}")).ok().to_owned();
    let (reader, admin) = (token("read"), token("admin"));
    let tasks =
        "- fail: { raise: { error: { type: 'https://example.com/e', status: 400 } } }\nschedule: { cron: '0 0 1 1 *' }";
    sandbox.write("yearly.yaml", flow("yearly", tasks));
    sandbox.run("deploy yearly.yaml").ok();
    sandbox.run("limits set vendor --concurrency 2").ok();
    let server = sandbox.serve("--require-tokens").await;
    let id = sandbox.run("start test/yearly").ok().to_owned();

    browser.open(&format!("{}/#/instances/{id}", server.url)).await;
    browser.fill("token", &format!("wrong{ENTER}")).await;
    browser.see("[role=alert]", "unknown or revoked").await;
    browser.fill("token", &format!(" {reader} {ENTER}")).await;
    browser.see("h1 .badge", "Faulted").await;
    let before = sandbox.show(&id);

    let instance = format!("instances/{id}");
    let pages = [(&*instance, "Retry"), ("flows", "Start…"), ("schedules", "Pause"), ("limits", "Change…")];
    for (page, button) in pages {
        browser.open(&format!("{}/#/{page}", server.url)).await;
        browser.see("main button:disabled", button).await;
        assert_eq!(browser.count("main button.button:enabled").await, 0, "{page}");
    }
    // It is the server that refuses, and not only the page.
    for (page, button) in [pages[0], pages[2]] {
        browser.open(&format!("{}/#/{page}", server.url)).await;
        browser.see("main button:disabled", button).await;
        browser.run("document.querySelectorAll('main button').forEach(it => it.disabled = false)").await;
        browser.click(button).await;
        browser.see(".notice", "and the token has read.").await;
        browser.click("Dismiss").await;
    }
    browser.click("Instances").await;
    browser.see("tbody", "Faulted").await;
    assert_eq!(browser.count("[type=checkbox]:enabled").await, 0);
    assert_eq!((sandbox.show(&id), sandbox.count("ps_schedules WHERE is_paused")), (before, 0));

    sandbox.run("token revoke read").ok();
    browser.fill("token", &format!("{admin}{ENTER}")).await;
    for (page, table) in [("Schedules", "ps_schedules"), ("Limits", "ps_limits")] {
        browser.click(page).await;
        browser.see("h1", page).await;
        browser.click("Pause").await;
        browser.see("td .badge", "Paused").await;
        assert_eq!(sandbox.count(&format!("{table} WHERE is_paused")), 1);
        browser.click("Resume").await;
        browser.see("td .badge", "Active").await;
    }
    browser.click("Sign out").await;
    browser.reload().await;
    browser.see("h1", "Sign in").await;
}

#[needs(chromedriver)]
#[tokio::test]
async fn a_link_signs_in_without_leaving_its_token_and_a_sign_out_ends_it_everywhere() {
    let (browser, sandbox) = (Browser::start().await, Sandbox::new());
    let server = sandbox.serve("").await;
    let address = format!("{}/#/", server.url);

    browser.open(&format!("{}/#token=pst_wrong", server.url)).await;
    browser.see("[role=alert]", "unknown or revoked").await;
    assert_eq!(browser.run("location.href").await, address);

    // Only the fragment differs from the open page's address, so the page is not loaded again.
    browser.open(sandbox.run("token show --link").ok()).await;
    browser.see(".caller", "Role: admin").await;
    assert_eq!(browser.run("location.href").await, address);
    browser.reload().await;
    browser.see(".caller", "Role: admin").await;

    browser.run("history.back()").await;
    browser.see("h1", "Overview").await;
    assert_eq!(browser.run("location.href").await, address);

    signing_out_reaches_every_tab(&browser, &server).await;
    a_stale_token_does_not_block_a_server_that_needs_none(&browser).await;
}

async fn signing_out_reaches_every_tab(browser: &Browser, server: &Server) {
    let tabs = [browser.new_tab().await, browser.new_tab().await];
    for tab in &tabs {
        browser.switch_to(tab).await;
        browser.sign_in(server).await;
    }
    browser.click("Sign out").await;
    browser.switch_to(&tabs[0]).await;
    browser.see("h1", "Sign in").await;
    browser.reload().await;
    browser.see("h1", "Sign in").await;
}

async fn a_stale_token_does_not_block_a_server_that_needs_none(browser: &Browser) {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--no-auth").await;
    browser.open(&server.url).await;
    browser.run("localStorage.setItem('penstock.token', 'pst_stale')").await;
    browser.reload().await;
    browser.see("h1", "Overview").await;
    assert_eq!(browser.run("localStorage.getItem('penstock.token')").await, json!(null));
}
