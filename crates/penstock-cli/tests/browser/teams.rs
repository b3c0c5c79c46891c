//! Teams that share a cluster: what each sees, the namespace switch, and the audit log.

use penstock_testing::{Postgres, needs};
use serde_json::json;

use crate::driver::{Browser, ENTER};
use crate::support::{Sandbox, Server, flow};

const REASON: &str = "<u>100% `sure`</u> & déjà vu";

#[needs(chromedriver)]
#[tokio::test]
async fn each_team_sees_and_changes_only_its_own_and_the_log_says_who_did_what() {
    let sandbox = Sandbox::new();
    two_teams_share(sandbox.serve("").await).await;
}

#[needs(postgres, chromedriver)]
#[tokio::test(flavor = "multi_thread")]
async fn teams_stay_apart_on_a_cluster_where_another_host_does_the_work() {
    let (sandbox, postgres) = (Sandbox::new(), Postgres::start(&[]));
    let database = postgres.database();
    let front = sandbox.serve(&format!("--store {} --set queue.workers=0", database.url())).await;
    let _back = sandbox.serve(&format!("--store {}", database.url())).await;
    two_teams_share(front).await;
}

async fn two_teams_share(mut server: Server) {
    let browser = Browser::start().await;
    let admin = server.token.clone();
    let mut tokens = Vec::new();
    for (team, role) in [("billing", "deploy"), ("shop", "admin")] {
        let wanted = json!({ "name": format!("{team}-ops"), "role": role, "namespaces": [team] });
        let (status, made) = server.call("POST /v1/tokens", wanted).await;
        assert_eq!(status, 201, "{made}");
        tokens.push((team, made["token"].as_str().unwrap().to_owned()));
    }
    for (team, token) in &tokens {
        server.token = Some(token.clone());
        populate(&server, team).await;
    }

    let runner =
        json!({ "pool": "workers", "functions": ["pack"], "slots": 1, "free": 1, "sequence": 1, "wait": false });
    assert_eq!(server.call("POST /v1/runners/packer/sync", runner).await.0, 200);

    browser.sign_in(&server).await;
    browser.see(".namespace", "Namespace: shop").await;
    browser.go("runners").await;
    browser.see("[data-label=Namespaces]", "shop").await;
    a_confined_token_gets_every_page_and_nothing_of_another_team(&browser).await;
    assert_eq!(browser.errors().await, [""; 0]);
    the_next_to_sign_in_sees_nothing_that_the_page_had_kept(&browser, &tokens[0].1).await;

    server.token = admin;
    browser.sign_in(&server).await;
    a_bulk_command_stays_within_the_chosen_namespace(&browser, &server).await;
    the_log_is_filtered_and_paged(&browser, &server).await;
}

/// Gives a team a scheduled flow, two instances and an event, each with the team's name in it.
async fn populate(server: &Server, team: &str) {
    let source = flow("nap", "- nap: { wait: P1D }\nschedule: { cron: '0 0 1 1 *' }").replace("test", team);
    assert_eq!(server.call("POST /v1/flows", source).await.0, 201);
    for number in 1..=2 {
        server.start(json!({ "flow": format!("{team}/nap"), "key": format!("{team}-{number}") })).await;
    }
    let event = json!({ "specversion": "1.0", "id": "1", "type": format!("{team}.opened"), "source": "/app" });
    assert_eq!(server.call("POST /v1/events", event).await.0, 202);
}

async fn a_confined_token_gets_every_page_and_nothing_of_another_team(browser: &Browser) {
    browser.see(".caller", "shop-ops").await;
    let pages = [
        ("", "Advice"),
        ("instances", "shop-2"),
        ("flows/shop/nap", "confined to shop"),
        ("schedules", "Backfill…"),
        ("events", "shop.opened"),
        ("limits", "No limit is granted here."),
        ("runners", "The processes that run"),
        ("operations", "There are no operations."),
        ("audit", "shop/nap@1.0.0"),
        ("flows", "A start by name"),
    ];
    for (page, text) in pages {
        browser.go(page).await;
        browser.see("main", text).await;
        assert_eq!(browser.run("document.body.textContent.includes('billing')").await, false, "{page}");
    }

    // A paused page still checks the server, and must do so by a route that a confined token may use.
    browser.click_on(".pulse").await;
    browser.run("performance.clearResourceTimings()").await;
    browser.wait_for("performance.getEntriesByType('resource').length > 0").await;
    browser.see(".pulse", "Paused").await;
    browser.click_on(".pulse").await;
}

async fn the_next_to_sign_in_sees_nothing_that_the_page_had_kept(browser: &Browser, billing_token: &str) {
    browser.go("instances").await;
    browser.click("shop-1").await;
    browser.see("h1", "shop-1").await;
    browser.click("Sign out").await;
    browser.fill("token", &format!("{billing_token}{ENTER}")).await;
    browser.see(".caller", "billing-ops").await;
    browser.see("main [role=alert]", "no instance").await;
    assert_eq!(browser.run("document.body.textContent.includes('shop')").await, false);

    browser.go("audit").await;
    browser.see(".empty", "needs the role").await;
    assert_eq!(browser.count("nav a[href*=audit]").await, 0);
}

async fn a_bulk_command_stays_within_the_chosen_namespace(browser: &Browser, server: &Server) {
    browser.click("Instances").await;
    browser.see("tbody", "billing-1").await;
    browser.click("shop").await;
    browser.wait_for("document.querySelectorAll('tbody tr').length === 2").await;
    browser.click("Overview").await;
    browser.see("[aria-label=Hosts]", "background worker").await;
    browser.click("Instances").await;
    browser.reload().await;
    browser.see(".namespace option:checked", "shop").await;
    for control in ["Select all", "Select all that match", "Cancel…"] {
        browser.click(control).await;
    }
    browser.see("dialog", "namespace = shop").await;
    browser.fill("reason", REASON).await;
    browser.click("Cancel 2 instances").await;
    browser.see(".notice", "2 instances cancelled.").await;
    assert_eq!(server.get("/v1/instances/count?namespace=billing&status=cancelled").await["count"], 0);

    browser.click("shop-1").await;
    browser.see("h1", "shop-1").await;
    browser.click_on(".heading a[href*=audit]").await;
    browser.see("tbody tr:first-child", REASON).await;
    browser.see("tbody tr:nth-child(2):last-child", "shop-ops").await;
    assert_eq!(browser.count("main u").await, 0);

    browser.go("flows/billing/nap?namespace=shop").await;
    browser.click("Look outside shop").await;
    browser.see("h1", "billing/nap").await;
}

async fn the_log_is_filtered_and_paged(browser: &Browser, server: &Server) {
    browser.click("Disable…").await;
    browser.fill("reason", &format!("month end{ENTER}")).await;
    browser.see("h1 .badge", "Disabled").await;
    browser.click_on(".heading a[href*=audit]").await;
    browser.see("tbody tr:first-child", "month end").await;
    assert_eq!(browser.run("document.querySelector('tbody').textContent.includes('shop')").await, false);

    let starts = Vec::from_iter((0..50).map(|_| json!({ "flow": "shop/nap" })));
    assert_eq!(server.call("POST /v1/instances/batch", json!({ "starts": starts })).await.0, 201);
    browser.go("audit?flow=shop/nap").await;
    browser.see("tbody", "shop/nap").await;
    browser.fill("action", &format!("start{ENTER}")).await;
    browser.click_on("footer a[href*='action=start']").await;
    browser.see("tbody tr:nth-child(2):last-child", "shop-ops").await;
}
