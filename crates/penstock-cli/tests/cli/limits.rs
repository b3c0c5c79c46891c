//! Limits, fairness keys and labels, as an operator meets them.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn an_operator_sees_who_waits_for_a_limit_and_can_pause_and_change_it() {
    let sandbox = Sandbox::new();
    let tags = "metadata: { penstock: { labels: { shop: '${ .shop }' } } }, version:";
    let source = flow("it", "- call: { metadata: { penstock: { limit: Pay-API } }, set: { a: 1 } }");
    sandbox.write("it.yaml", source.replacen("version:", tags, 1));
    sandbox.run("deploy it.yaml").fails(2, &["no limit `pay-api`", "[limits.pay-api]"]);
    sandbox.write("penstock.toml", "[limits.pay-api]\nconcurrency = 2");
    Ran::of(sandbox.command("deploy it.yaml").env("PENSTOCK_LIMITS_PAY_API_RATE", "600 / min")).ok();
    let paused = sandbox.run("limits pause pay-api --json").json();
    assert_eq!(
        [&paused["concurrency"], &paused["rate"], &paused["paused"]],
        [&json!(2), &json!("600/m"), &json!(true)]
    );

    let start =
        |key: &str| sandbox.run(&format!(r#"start test/it --fairness-key {key} --input '{{"shop": "a&b={key}"}}'"#));
    let ids = ["acme", "acme", "zed"].map(|key| start(key).ok().to_owned());
    assert!(sandbox.run("queue").ok().contains("Deepest fairness keys: acme (2), zed (1)"));
    let server = sandbox.serve("").await;
    eventually(|| sandbox.run("limits --json").json()["limits"][0]["waiting"]["medium"] == 3);
    let (shown, queue) = (sandbox.run(&format!("show {}", ids[2])), sandbox.run("queue"));
    assert!(["limit pay-api", "shop=a&b=zed"].iter().all(|it| shown.ok().replace('`', "").contains(it)), "{shown:?}");
    assert!(["paused", "3 medium", "acme (2)"].iter().all(|it| queue.ok().contains(it)), "{queue:?}");
    sandbox.run("cancel --label 'shop=a&b=zed'").fails(0, &["done for 1 instance"]);
    assert_eq!(sandbox.show(&ids[2])["status"], "cancelled");

    sandbox.run("limits set pay-api --rate fast").fails(2, &["`50/s`"]);
    sandbox.run("limits set pay-api").fails(2, &["--concurrency <N>|--rate"]);
    sandbox.run("limits resume payapi").fails(1, &["did you mean `pay-api`"]);
    let changed = sandbox.run("limits set pay-api --rate none --json").json();
    assert_eq!([&changed["concurrency"], &changed["rate"]], [&json!(2), &json!(null)]);
    sandbox.run("limits resume pay-api").ok();
    assert_eq!(server.get(&format!("/v1/instances/{}?wait=2m", ids[1])).await["status"], "completed");
}

#[test]
fn a_limit_with_no_rule_can_be_declared_and_paused() {
    let sandbox = Sandbox::new();
    sandbox.write("penstock.toml", "[limits.bare]");
    sandbox.flow("it", "- it: { metadata: { penstock: { limit: bare } }, set: {} }");
    sandbox.run("deploy it.yaml").ok();
    assert_eq!(sandbox.run("limits pause bare --json").json()["paused"], true);
}
