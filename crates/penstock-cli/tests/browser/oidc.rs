//! Signing in to the console through a real OpenID provider.

use penstock_testing::needs;
use serde_json::json;

use crate::driver::{Browser, ENTER};
use crate::identity_provider::{AUDIENCE, IdentityProvider, RIGHTS};
use crate::support::{ECHO, Sandbox};

const BUTTON: &str = "Sign in with your identity provider";

#[needs(chromedriver, oidc_provider)]
#[tokio::test]
async fn a_person_signs_in_through_the_provider_and_again_when_the_token_expires() {
    let (browser, provider, sandbox) = (Browser::start().await, IdentityProvider::start().await, Sandbox::new());
    // With `prompt=login` the provider shows its page each time, so each visit can be seen.
    let client = format!("client_id = 'public'\nparameters = ['resource={AUDIENCE}', 'prompt=login']");
    let server = provider.serve(&sandbox, &format!("audience = '{AUDIENCE}'\n{client}{RIGHTS}")).await;
    server.deploy("echo", ECHO).await;
    server.start(json!({ "flow": "test/echo", "key": "first", "wait": "1m" })).await;
    let console = format!("{}/", server.url);
    let wanted = format!("{console}#/instances?status=completed");
    provider.set(json!({ "redirectUri": console })).await;
    let answer = async |redeemed: u32, field: &str, text: &str| {
        browser.see("h1", &format!("Codes redeemed: {redeemed}")).await;
        browser.fill(field, &format!("{text}{ENTER}")).await;
    };

    // An answer counts only if it has the state of the sign-in that this tab began.
    browser.open(&console).await;
    browser.click(BUTTON).await;
    browser.see("h1", "Codes redeemed: 0").await;
    browser.open(&format!("{console}?code=other&state=other")).await;
    browser.see("[role=alert]", "not begun in this tab").await;
    assert_eq!(browser.run("location.href").await, console);

    browser.open(&wanted).await;
    browser.click(BUTTON).await;
    answer(0, "refusal", "<u>not today</u>").await;
    browser.see("[role=alert]", "access_denied: <u>not today</u>").await;
    browser.click(BUTTON).await;
    answer(0, "login", "staff").await;
    browser.see("[role=alert]", "oidc.namespaces").await;

    provider.set(json!({ "accessTokenSeconds": 4 })).await;
    browser.click(BUTTON).await;
    answer(1, "login", "team-test").await;
    // The console takes that token, and goes back to the provider by itself once it has expired.
    browser.see("h1", "Codes redeemed: 2").await;
    provider.set(json!({ "accessTokenSeconds": 600 })).await;
    answer(2, "login", "team-test").await;
    browser.see("tbody", "first").await;
    assert_eq!(browser.run("location.href").await, wanted);
    browser.reload().await;
    browser.see("tbody", "first").await;

    browser.click("Sign out").await;
    browser.see("button", BUTTON).await;
    browser.fill("token", &format!("{}{ENTER}", server.token.as_ref().unwrap())).await;
    browser.see("tbody", "first").await;
}
