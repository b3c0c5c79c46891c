//! The console shows a flow's numbers as they were written.

use penstock_testing::needs;

use crate::driver::Browser;
use crate::support::Sandbox;

#[needs(chromedriver)]
#[tokio::test]
async fn an_input_and_an_output_are_shown_with_every_digit() {
    let browser = Browser::start().await;
    let sandbox = Sandbox::new();
    let server = sandbox.serve("").await;
    server.deploy("price", "- it: { set: '${ .price }' }").await;
    let input = r#"{"id": 20261229101500123401, "price": 19.90, "rate": 0.12345678901234567890123}"#;
    let start = format!(r#"{{"flow": "test/price", "input": {input}, "wait": "1m"}}"#);
    let (_, instance) = server.call("POST /v1/instances", start).await;

    browser.sign_in(&server).await;
    browser.open(&format!("{}/#/instances/{}", server.url, instance["id"].as_str().unwrap())).await;
    for digits in ["20261229101500123401", "19.90", "0.12345678901234567890123"] {
        browser.see("[aria-label=Input]", digits).await;
    }
    browser.see("[aria-label=Output]", "19.90").await;
    assert_eq!(browser.errors().await, [""; 0]);
}
