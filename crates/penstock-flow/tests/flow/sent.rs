//! The history keeps what each call sent, without credentials.

use crate::runner::Run;

fn sent(body: &str) -> String {
    let mut run = Run::new(body, r#"{"order": 7}"#).with(&[("apiKey", "hunter2-hunter2")], "{}");
    _ = run.finish();
    String::from_iter(run.seen.history.iter().filter_map(|entry| Some(entry.sent.as_ref()?.to_json())))
}

#[test]
fn a_call_that_fails_shows_its_arguments_too() {
    for fails in [0, 1] {
        let sent = sent(&format!("- pay: {{call: act, with: {{order: '${{ .order }}', fails: {fails}}}}}"));
        assert!(sent.contains(r#""order":7"#), "{sent}");
    }
}

#[test]
fn no_credential_is_kept_in_any_place_or_spelling() {
    let sent = sent(
        r#"
        use: {secrets: [apiKey]}
        do:
          - pay:
              call: http
              with:
                method: post
                endpoint:
                  uri: https://shop.example/pay?token=plain-one&page=2
                  authentication: {bearer: {token: plain-two}}
                headers: {X-Api-Key: plain-three, X-Note: '${ $secrets.apiKey | @base64 }', X-Shop: north, Ocp-Apim-Subscription-Key: plain-eight}
                query: {sig: plain-five}
                body: {privateKey: plain-six, form: 'a=b&client_secret=plain-seven', order: '${ .order }', password: plain-four, note: '${ $secrets.apiKey | ascii_upcase }'}"#,
    );
    for hidden in ["plain-", "hunter2", "HUNTER2", "aHVudGVy"] {
        assert!(!sent.contains(hidden), "{sent}");
    }
    assert!(["north", "page=2", r#""order":7"#].iter().all(|kept| sent.contains(kept)), "{sent}");
}

#[test]
fn a_large_argument_is_left_out_and_the_others_are_kept() {
    let sent = sent("- pay: {call: act, with: {order: '${ .order }', rows: '${ [range(9999)] }'}}");
    assert!(sent.len() < 200 && sent.contains(r#""order":7"#), "{sent}");
}

#[test]
fn a_form_that_holds_a_url_keeps_no_credential() {
    let form = "client_secret=plain-one&redirect_uri=https://shop.example/back&password=plain-two";
    let sent = sent(&format!("- pay: {{call: act, with: {{form: '{form}'}}}}"));
    assert!(!sent.contains("plain-") && sent.contains("https://shop.example/back"), "{sent}");
}
