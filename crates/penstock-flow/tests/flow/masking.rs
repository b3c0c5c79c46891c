//! What is hidden of a secret, and what is left alone.

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_flow::redact::{during, hide, hide_in_data};
use penstock_flow::{Environment, Value};

use crate::runner::*;

const TOKEN: &str = "tok_9f8e7D6c5b4a3Z2y1x0wVuTsRqPoNmLk";
const PEM: &str = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASC+BKcwggSj/AgEAAo\nXk9w==\n-----END KEY-----";
const DATABASE: &str = r#"{"host": "db.example.com", "port": 5432, "user": "orders", "database": "payments",
    "pool": 1000, "tenant": "acme", "pin": 7391, "password": "hunter22-Zq81", "other": "Zx81Kq0pLm42Tt"}"#;

fn with(secret: &str, mask: fn(&str) -> String, text: &str) -> String {
    let environment = Environment::new([("s".to_owned(), secret.to_owned())], Value::Null);
    during(environment.redactor(), || mask(text))
}

#[test]
fn a_part_of_a_secret_is_hidden_in_any_shape() {
    for (secret, echo, expected) in [
        (TOKEN, "bad key tok_9f8e7D6c...", "bad key ***..."),
        (TOKEN, "ends in RqPoNmLk!", "ends in ***!"),
        (TOKEN, "<TOK_9F8E7D6C5B4A>", "<***>"),
        (TOKEN, "<tok_9f8e7\n  D6c5b4a3Z2>", "<***>"),
        (TOKEN, "<dG9rXzlmOGU3RDZj>", "<***>"),
        (PEM, "line 3: AQEFAASC+BKcwggSj/AgEAAo?", "line 3: ***?"),
        (PEM, "line 4: Xk9w==", "line 4: ***"),
        (PEM, "<AQEFAASC%2BBKcwggSj%2FAgEAAo%0AXk9w>", "<***>"),
        (PEM, &format!("<{}>", PEM.replace('\n', " ")), "<***>"),
        (PEM, &format!("<{}>", PEM.replace('\n', "")), "<***>"),
        (PEM, &format!("<{}>", PEM.replace('\n', "\\\\n")), "<***>"),
        ("Xk9mQ2vLp7RtZw4NbH6sTTuu=Jd8Fg3KpWq5Ym", "Xk9mQ2vLp7RtZw4NbH6sTTuu=Jd8Fg3K", "***"),
        ("internationalizationable horse battery staple", "internationalizationable horse ba", "***"),
        ("zqxwvuts\nrpnmlkjhgyqx", "zqxwvuts\nrpnmlkj", "***"),
        ("абвгдежзийклмн опрстуфхцчш", "абвгдежзийклмн о", "***"),
        ("it's5", r#"<'it'\''s5'> <'it'"'"'s5'>"#, "<'***'> <'***'>"),
        ("пароль-от-базы", r"<\u043f\u0430\u0440\u043e\u043b\u044c-\320\276\321\202>", "<***>"),
        ("Kx9!it c$7Qm/x", "sh: c$7Qm/x: not found", "sh: ***: not found"),
        ("postgres://app:s3c%40t@db/payments", "payments: bad password s3c@t", "payments: bad password ***"),
        ("host=db password=abc12", "abc12 is wrong", "*** is wrong"),
        ("https://chat.example.com/services/T0A1B2C3D4E5", "example.com: no T0A1B2C3D4E5", "example.com: no ***"),
        (r#"{"username": "sk_live_4eC39HqLyjWD"}"#, "no user sk_live_4eC39H", "no user ***"),
        (DATABASE, "hunter22 Zx81Kq0pL acme pin%207391", "*** *** pin%20***"),
    ] {
        assert_eq!(with(secret, hide, echo), expected, "{echo}");
    }
}

const KEYS: [&str; 4] = [
    "sk_live_4eC39HqLyjWDarjtT1zdp7dcQx81",
    "tok_c3ab8ff13720e8ad9047dd39466b3c8974e592c2",
    "user=app password=Zx81Kq0pLm42TtGh73RwYv95",
    "pin-31415926535897932384626433832795028841",
];

#[test]
fn a_long_part_is_hidden_whole_wherever_it_is_cut_from() {
    for (key, length) in [(TOKEN, 18), (KEYS[0], 18), (KEYS[1], 24), (KEYS[3], 26)] {
        for start in 0..=key.len() - length {
            let shown = with(key, hide, &format!("no {} here", &key[start..start + length]));
            assert_eq!(shown.replace(['_', '-'], ""), "no *** here", "from {start} of {key}");
        }
    }
}

/// A guess is told from another by what is hidden of each. After one block, the next takes eight right guesses at once.
#[test]
fn a_known_prefix_cannot_be_extended_to_the_secret_by_guessing() {
    const GUESSED_AT_ONCE: usize = 4;
    let plain: fn(&str) -> String = str::to_owned;
    let encoded: fn(&str) -> String = |text| BASE64_STANDARD.encode(text);
    for (key, known) in KEYS.into_iter().zip([8, 4, 18, 4]) {
        let environment = Environment::new([("s".to_owned(), key.to_owned())], Value::Null);
        let is_hidden = |text: String| during(environment.redactor(), || hide(&text)) != text;
        let hidden = |guess: &str| [plain, encoded].map(|spell| is_hidden(spell(guess)));
        let is_confirmed = |known: usize, more: usize| {
            let (right, wrong) = (&key[..known + more], format!("{}{}", &key[..known], "u".repeat(more)));
            (0..known).any(|from| hidden(&right[from..]) != hidden(&wrong[from..]))
        };
        let mut learnt = known;
        while let Some(more) =
            (1..=GUESSED_AT_ONCE).find(|more| learnt + more <= key.len() && is_confirmed(learnt, *more))
        {
            learnt += more;
        }
        assert!(learnt - known <= 8, "{} of {key} can be guessed", &key[known..learnt]);
    }
}

#[test]
fn the_settings_in_a_secret_garble_no_message() {
    let message = "orders 154321, 5432, 1000 and 173915 of acmecorp are not in payments at db.example.com";
    assert_eq!(with(DATABASE, hide, message), message);
    assert_eq!(with(PEM, hide, "---------- é"), "---------- é");
}

#[test]
fn data_changes_only_where_it_certainly_holds_a_secret() {
    for (secret, text, expected) in [
        (
            DATABASE,
            "http://db.example.com:5432/orders/173915?p=hunter22-Zq81",
            "http://db.example.com:5432/orders/173915?p=***",
        ),
        ("checkout-key-12345678", "/checkout/orders/12345678", "/checkout/orders/12345678"),
        ("test", "/latest?key=test", "/latest?key=***"),
        (TOKEN, "/a?key=9f8e7D6c5b4a3Z2", "/a?key=***"),
    ] {
        assert_eq!(with(secret, hide_in_data, text), expected);
    }
}

fn caught(secret: &str, error: &str, filter: &str) -> Value {
    let handler = format!("errors: {{with: {filter}}}, do: [b: {{set: '${{ $error }}'}}]");
    let body =
        format!("use: {{secrets: [s]}}\ndo: [t: {{try: [a: {{raise: {{error: {error}}}}}], catch: {{{handler}}}}}]");
    Run::new(&body, "{}").with(&[("s", secret)], "{}").finish().unwrap()
}

#[test]
fn a_secret_is_hidden_in_an_error_s_type_and_instance() {
    let error = r#"{type: '${ "urn:" + $secrets.s }', instance: '${ "/keys/" + $secrets.s[:14] }', status: 400}"#;
    assert_eq!(
        caught(TOKEN, error, "{status: 400}"),
        json(r#"{"type": "urn:***", "status": 400, "instance": "/keys/***"}"#)
    );
}

#[test]
fn an_error_is_caught_by_its_type_even_if_a_secret_resembles_that() {
    let (own, standard) = ("https://shop.test/errors/declined", "https://serverlessworkflow.io/errors/runtime");
    for (secret, kind, shown) in [
        ("declined-Zq81-key", own, own),
        ("https://shop.test/hooks/T0A1B2C3D4E5", own, own),
        ("runtime", standard, standard),
        ("test", own, "https://shop.***/errors/declined"),
    ] {
        let error = caught(secret, &format!("{{type: '{kind}', status: 402}}"), &format!("{{type: '{kind}'}}"));
        assert_eq!(error.get("type"), Some(&shown.into()));
    }
}
