//! `penstock demo`, and the overview of its load.

use penstock_testing::needs;
use rustix::process::Signal;

use crate::driver::Browser;
use crate::support::{Process, Sandbox, eventually};

#[needs(chromedriver)]
#[tokio::test]
async fn the_demo_shows_urgent_work_passing_a_backlog_and_leaves_nothing_behind() {
    let browser = Browser::start().await;
    let sandbox = Sandbox::new();
    sandbox.run("demo --store mine.db").fails(2, &["temporary store"]);
    let demo = Process::spawn_logged(&mut sandbox.command("demo --listen 127.0.0.1:0"), &sandbox.path("log"));
    let url = || sandbox.lines("log").iter().find_map(|line| Some(line.strip_prefix("The console is at ")?.to_owned()));
    eventually(|| url().is_some() && sandbox.lines("log").len() > 1);
    let link = url().unwrap();
    let url = link.split_once("/#token=").unwrap().0;

    browser.open(&link).await;
    browser.see(".caller", "Role: admin").await;
    browser.open(&format!("{url}/#/instances?flow=shop/order&status=completed&priority=high")).await;
    browser.see("tbody", "order-1000").await;
    browser.open(&format!("{url}/#/instances?status=pending&priority=low")).await;
    browser.see("tbody", "catalog/reindex").await;
    browser.open(&format!("{url}/#/?window=5m")).await;
    browser.see("[aria-label=Limits]", "carrier").await;
    browser.see("[aria-label=Hosts]", "of 16").await;
    browser.see("[aria-label='Queue depth'] .legend", "Low").await;
    assert_eq!(browser.count(".plot polyline").await, 12);
    assert_eq!(browser.errors().await, [""; 0]);

    demo.signal(Signal::INT);
    demo.wait().ok();
    browser.see(".banner", "The server does not answer").await;
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1, "only the log is left");
}
