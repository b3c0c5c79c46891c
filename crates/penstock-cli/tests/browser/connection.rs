//! The console tells the truth about a cluster, and about its own connection to it.

use penstock_testing::{Postgres, needs};
use serde_json::json;

use crate::driver::Browser;
use crate::proxy::{Mode, Proxy};
use crate::support::{ECHO, Sandbox};

#[needs(postgres, chromedriver)]
#[tokio::test(flavor = "multi_thread")]
async fn the_overview_counts_for_all_hosts_and_a_held_page_notices_every_outage() {
    let (browser, sandbox, postgres) = (Browser::start().await, Sandbox::new(), Postgres::start(&[]));
    let database = postgres.database();
    let store = format!("--store {}", database.url());
    // The host that serves the console takes nothing from the queue, so it has completed nothing itself.
    let front = sandbox.serve(&format!("{store} --set queue.workers=0")).await;
    let back = sandbox.serve(&store).await;
    back.deploy("echo", ECHO).await;
    for _ in 0..3 {
        back.start(json!({ "flow": "test/echo", "priority": "low", "wait": "1m" })).await;
    }
    let event = json!({ "specversion": "1.0", "id": "1", "type": "unheard", "source": "/shop" });
    assert_eq!(back.call("POST /v1/events", event).await.0, 202);
    let reader = sandbox.run(&format!("token create reader --role read {store}")).ok().to_owned();
    let proxy = Proxy::start(&front).await;

    browser.open(&format!("{}/#token={reader}", proxy.url)).await;
    browser.see("[aria-label=Low]", "Last 15m: 3 completed").await;
    assert_eq!(browser.count("[aria-label=Hosts] tbody tr").await, 2);

    browser.go("events").await;
    browser.click_on(".events summary").await;
    browser.see(".pulse", "Held").await;
    proxy.set(Mode::BadGateway);
    browser.see(".pulse", "Offline").await;
    browser.see(".banner", "a proxy gave 502").await;
    browser.see(".age", "s ago").await;
    proxy.set(Mode::Forward);
    browser.see(".pulse", "Held").await;
    assert_eq!(browser.count(".banner").await, 0);

    proxy.set(Mode::Hang);
    postgres.crash();
    browser.see(".pulse", "No answer").await;
    proxy.set(Mode::Forward);
    browser.see(".pulse", "Unavailable").await;
    postgres.resume();
    browser.see(".pulse", "Held").await;
    assert_eq!(browser.count(".events > [data-rows] > details[open]").await, 1);

    sandbox.run(&format!("token revoke reader {store}")).ok();
    browser.see("h1", "Sign in").await;
}
